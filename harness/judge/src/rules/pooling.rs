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
        let letters = text.chars().filter(|it| it.is_alphanumeric());
        letters.take(DISTINCT_PREFIX_CHARS).flat_map(char::to_lowercase).collect()
    };
    let texts_differ = || texts.iter().any(|text| start(text) != start(&texts[0]));
    if results.iter().all(|result| *result == results[0]) && texts_differ() {
        let texts = count(texts.len(), "different text");
        return Err(Problem::garbage(format!("{texts} all got the same {noun}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn texts(texts: &[&str]) -> Vec<String> {
        texts.iter().map(|text| (*text).to_owned()).collect()
    }

    #[test]
    fn only_a_vector_that_can_be_used_passes() {
        for (name, embedding, is_sound) in [
            ("numbers", json!([0.0, 0.5]), true),
            ("base64", json!("AACAPwAAAAA="), true),
            ("NaN in base64", json!("AADAfwAAwH8="), false),
            ("null among numbers", json!([0.5, null]), false),
            ("zeros", json!([0.0, 0.0]), false),
            ("empty", json!([]), false),
            ("another length than the first", json!([0.5]), false),
        ] {
            let reply = json!({"data": [{"embedding": [1.0, 0.0]}, {"embedding": embedding}]});
            assert_eq!(vectors(&reply, &texts(&["a", "b"])).is_ok(), is_sound, "{name}");
        }
    }

    #[test]
    fn each_document_has_one_score_and_the_best_comes_first() {
        let read = |results: &[(u64, f64)]| {
            let results = results
                .iter()
                .map(|(index, score)| json!({"index": index, "relevance_score": score}));
            scores(&json!({"results": Value::from_iter(results)}), 2).ok()
        };
        assert_eq!(read(&[(1, 0.9), (0, 0.1)]), Some(vec![0.1, 0.9]));
        assert_eq!(read(&[(0, 0.5), (1, 0.5)]), Some(vec![0.5, 0.5]));
        assert_eq!(read(&[(0, 0.1), (1, 0.9)]), None);
        assert_eq!(read(&[(1, 0.9), (1, 0.1)]), None);
        assert_eq!(read(&[(0, 0.9)]), None);
    }

    #[test]
    fn one_result_for_all_texts_fails_unless_they_are_alike() {
        let passes =
            |results: &[u8], inputs| judge_distinct(results, &texts(inputs), "vector").is_ok();
        assert!(!passes(&[1, 1], &["a cat", "tax law"]));
        assert!(!passes(&[1, 1], &["кошка", "налог"]) && !passes(&[1, 1], &["猫", "税法"]));
        assert!(passes(&[1, 2], &["a cat", "tax law"]));
        assert!(passes(&[1, 1], &["a cat", "A cat!"]));
    }
}
