//! YAML within limits.

use anyhow::{Context, Result, anyhow};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{Spanned, Tagged};

const MAX_DEPTH: usize = 32;
/// Values are counted after aliases are expanded.
const MAX_NODES: usize = 100_000;

fn options() -> serde_saphyr::Options {
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_nodes: MAX_NODES,
        max_total_scalar_bytes: 16 << 20,
        enforce_alias_anchor_ratio: false,
    };
    // A snippet could show a secret.
    serde_saphyr::options! { budget: budget, with_snippet: false }
}

fn explain(error: serde_saphyr::Error) -> anyhow::Error {
    // The parser has a limit of its own on brackets, which it meets before the budget is asked.
    if error.budget_breach().is_some() || error.to_string().contains("recursion limit") {
        anyhow!(
            "it is beyond the limits for YAML ({MAX_DEPTH} levels, and {MAX_NODES} values or 16 MB \
             once aliases are expanded); import a part of it"
        )
    } else {
        anyhow!("it is not valid YAML: {error}")
    }
}

/// Parses YAML with its numbers and booleans, which is how vLLM reads its `--config`.
pub fn typed<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_saphyr::from_str_with_options(text, options()).map_err(explain)
}

/// Parses each document of a file, and leaves out the empty ones. Every scalar is the text that was
/// written, so that `0.90` and `no` stay as they are.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    let roots: Vec<Spanned<Node>> =
        serde_saphyr::from_multiple_with_options(text, options()).map_err(explain)?;
    Ok(roots
        .into_iter()
        .map(|root| with_written_scalars(root, text))
        .filter(|it| !it.is_null())
        .collect())
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns a list's items, or the one value that stands for a list.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Adds each item of `over` to the list `base`, in place of an earlier one that `is_same`.
pub fn merge_items(base: &mut Value, over: &Value, is_same: impl Fn(&Value, &Value) -> bool) {
    let mut all = items(base).to_vec();
    for item in items(over) {
        match all.iter_mut().find(|known| is_same(known, item)) {
            Some(known) => *known = item.clone(),
            None => all.push(item.clone()),
        }
    }
    *base = all.into();
}

/// Returns every text within `value`, at any depth.
pub fn texts_in(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(texts_in).collect(),
        Value::Object(pairs) => pairs.values_mut().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

/// Returns the words of a list.
pub fn words(value: &Value) -> Result<Vec<String>> {
    let word = |item: &Value| {
        item.as_str().map(str::to_owned).context("an item is not text; put it in quotes")
    };
    items(value).iter().map(word).collect()
}

pub fn is_true(value: &Value) -> bool {
    ["true", "yes", "on", "1"].contains(&text(value).to_lowercase().as_str())
}

/// The keys that lead from the top of a document to one value.
pub type KeyPath = Vec<String>;

/// Parses one document as [`documents`] does. Also returns each key whose value has a tag, with the tag.
pub fn with_tags(text: &str) -> Result<(Value, Vec<(KeyPath, String)>)> {
    let root: Spanned<Node> = typed(text)?;
    let tags = tags_in(&root.value);
    Ok((with_written_scalars(root, text), tags))
}

fn tags_in(node: &Node) -> Vec<(KeyPath, String)> {
    let Node::Map(pairs) = node else { return Vec::new() };
    let mut tags = Vec::new();
    for (key, Tagged(item, tag)) in pairs {
        tags.extend(tag.clone().map(|tag| (vec![key.clone()], tag)));
        for (mut path, tag) in tags_in(&item.value) {
            path.insert(0, key.clone());
            tags.push((path, tag));
        }
    }
    tags
}

/// Removes the value at `path`, if there is one.
pub fn remove(value: &mut Value, path: &[String]) {
    match (path, value) {
        ([], value) => *value = Value::Null,
        ([key], Value::Object(pairs)) => drop(pairs.shift_remove(key)),
        ([key, rest @ ..], value) => {
            if let Some(inner) = value.get_mut(key) {
                remove(inner, rest);
            }
        }
    }
}

enum Node {
    Null,
    Text(String),
    /// A number or a boolean.
    Other(String),
    List(Vec<Spanned<Node>>),
    Map(Vec<(String, Tagged<Spanned<Node>>)>),
}

fn with_written_scalars(node: Spanned<Node>, source: &str) -> Value {
    match node.value {
        Node::Null => Value::Null,
        Node::Text(text) => text.into(),
        Node::Other(parsed) => {
            let span = node.defined.span();
            let range = span.byte_offset().zip(span.byte_len());
            let written =
                range.and_then(|(at, length)| source.get(at as usize..(at + length) as usize));
            written.unwrap_or(&parsed).into()
        }
        Node::List(items) => {
            items.into_iter().map(|item| with_written_scalars(item, source)).collect()
        }
        Node::Map(pairs) => pairs
            .into_iter()
            .map(|(key, item)| (key, with_written_scalars(item.0, source)))
            .collect(),
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Other(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Other(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Other(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::Other(value.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| pairs.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_keep_their_spelling_through_anchors_and_merges() {
        let text = "é: &a {n: 0.90, m: 1}\nb: {<<: *a, m: [no, 010, ~]}";
        let expected = serde_json::json!({"n": "0.90", "m": ["no", "010", null]});
        assert_eq!(documents(text).unwrap()[0]["b"], expected);
    }

    #[test]
    fn an_alias_bomb_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x]\n".to_owned();
        for level in 1..12 {
            bomb += &format!(
                "a{level}: &a{level} [{}]\n",
                vec![format!("*a{}", level - 1); 9].join(",")
            );
        }
        for text in [bomb, format!("{}{}", "[".repeat(200), "]".repeat(200))] {
            let error = documents(&text).unwrap_err().to_string();
            assert!(error.contains("beyond the limits"), "{error}");
        }
    }
}
