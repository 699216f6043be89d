//! The rules of vectors, and of a reranker's scores.

use model::base64_floats;
use model::support::json::items;
use model::support::text::count;
use serde_json::Value;

use super::Problem;

/// Inputs that begin alike may be cut to the same tokens, and so rightly get the same vector.
const DISTINCT_PREFIX_CHARS: usize = 64;

/// Returns the items of a reply's `list` in the order of the request's `wanted` texts.
pub fn by_index<'a>(
    reply: &'a Value,
    list: &str,
    wanted: usize,
) -> Result<Vec<&'a Value>, Problem> {
    let Some(items) = reply[list].as_array() else {
        return Err(
            Problem::garbage(format!("the reply has no list `{list}`")).quoting(reply.to_string())
        );
    };
    let mut indexed: Vec<(u64, &Value)> =
        (0..).zip(items).map(|(at, item)| (item["index"].as_u64().unwrap_or(at), item)).collect();
    indexed.sort_by_key(|(index, _)| *index);
    if !indexed.iter().map(|(index, _)| *index).eq(0..wanted as u64) {
        let (got, sent) = (count(items.len(), "result"), count(wanted, "text"));
        return Err(Problem::garbage(format!(
            "the reply's {got} do not match the {sent} one to one"
        )));
    }
    Ok(indexed.into_iter().map(|(_, item)| item).collect())
}

/// Returns the numbers of a list, or those that a text packs in base64.
pub fn floats(json: &Value) -> Option<Vec<f32>> {
    match json {
        Value::String(text) => base64_floats::unpack(text),
        Value::Array(numbers) => numbers.iter().map(|it| Some(it.as_f64()? as f32)).collect(),
        _ => None,
    }
}

/// Returns the vector of one item of an embeddings reply, unless nobody could use it.
pub fn vector(item: &Value) -> Result<Vec<f32>, Problem> {
    // JSON has no NaN, so a vector that overflowed may also come with nulls in it.
    let fault = match floats(&item["embedding"]) {
        None => "is missing, or holds something that is not a number",
        Some(values) if values.iter().any(|value| !value.is_finite()) => "holds NaN or infinity",
        Some(values) if values.iter().all(|value| *value == 0.0) => "is empty or all zeros",
        Some(values) => return Ok(values),
    };
    Err(Problem::garbage(format!("a vector {fault}")))
}

/// Returns a vector for each of `inputs`.
pub fn vectors(reply: &Value, inputs: &[String]) -> Result<Vec<Vec<f32>>, Problem> {
    let mut vectors: Vec<Vec<f32>> = Vec::new();
    for (input, item) in inputs.iter().zip(by_index(reply, "data", inputs.len())?) {
        let about_input = |problem: Problem| problem.quoting(format!("for \"{input}\""));
        let values = vector(item).map_err(about_input)?;
        if vectors.first().is_some_and(|first| first.len() != values.len()) {
            let summary = "a vector has a different number of dimensions from the first";
            return Err(about_input(Problem::garbage(summary)));
        }
        vectors.push(values);
    }
    Ok(vectors)
}

/// Returns a score for each of the `documents`.
pub fn scores(reply: &Value, documents: usize) -> Result<Vec<f64>, Problem> {
    let score = |result: &Value| {
        let missing =
            || Problem::garbage("a document's `relevance_score` is missing or not a number");
        result["relevance_score"].as_f64().ok_or_else(missing)
    };
    let scores = by_index(reply, "results", documents)?.into_iter().map(score).collect();
    if !items(&reply["results"]).flat_map(score).is_sorted_by(|a, b| a >= b) {
        return Err(Problem::wrong_answer("the results are not in the order of their scores"));
    }
    scores
}

/// Fails if `texts` that clearly differ all got the same result. `noun` names such a result.
pub fn judge_distinct<T: PartialEq>(
    results: &[T],
    texts: &[String],
    noun: &str,
) -> Result<(), Problem> {
    let start = |text: &String| -> String {
        let letters = text.chars().filter(char::is_ascii_alphanumeric);
        letters.take(DISTINCT_PREFIX_CHARS).map(|it| it.to_ascii_lowercase()).collect()
    };
    let texts_differ = || texts.iter().any(|text| start(text) != start(&texts[0]));
    if results.iter().all(|result| *result == results[0]) && texts_differ() {
        let texts = count(texts.len(), "different text");
        return Err(Problem::garbage(format!("{texts} all got the same {noun}")));
    }
    Ok(())
}
