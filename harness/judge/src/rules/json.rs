//! Expectations about JSON: values at paths, and schemas.

use model::support::text::excerpts_from_word;
use serde_json::{Map, Value};

use super::Problem;

/// A longer complaint quotes so much of the answer that the broken rule would be cut off.
const MAX_COMPLAINT_BYTES: usize = 200;

/// Describes the first of `expected` that `actual` lacks. A table may have more keys than expected,
/// but a list must have exactly the expected items.
pub fn mismatch(expected: &Map<String, Value>, actual: &Value) -> Option<String> {
    fields_mismatch(expected, actual, "")
}

fn fields_mismatch(expected: &Map<String, Value>, actual: &Value, parent: &str) -> Option<String> {
    expected.iter().find_map(|(key, wanted)| {
        let path = if parent.is_empty() { key.clone() } else { format!("{parent}.{key}") };
        match find(actual, key) {
            Some(found) => value_mismatch(wanted, found, &path),
            None => Some(format!("{path} is missing, expected {wanted}")),
        }
    })
}

fn value_mismatch(wanted: &Value, found: &Value, path: &str) -> Option<String> {
    match (wanted, found) {
        (Value::Object(fields), Value::Object(_) | Value::Array(_)) => {
            fields_mismatch(fields, found, path)
        }
        (Value::Array(wanted), Value::Array(found)) if wanted.len() == found.len() => {
            let mut items = wanted.iter().zip(found).enumerate();
            items.find_map(|(at, (wanted, found))| {
                value_mismatch(wanted, found, &format!("{path}.{at}"))
            })
        }
        // 1 is 1.0.
        _ if (wanted.is_f64() || found.is_f64()) && wanted.as_f64() == found.as_f64() => None,
        _ if wanted == found => None,
        (Value::Array(wanted), Value::Array(found)) => {
            Some(format!("{path} has {} items, expected {}", found.len(), wanted.len()))
        }
        _ => {
            let (found, wanted) = excerpts_from_word(&found.to_string(), &wanted.to_string());
            Some(format!("{path} is {found}, expected {wanted}"))
        }
    }
}

/// `key` is a key, a JSON Pointer, or a path such as `data.0.id` or `data[0].id`.
fn find<'a>(json: &'a Value, key: &str) -> Option<&'a Value> {
    let step = |json: &'a Value, step: &str| match json {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => json.get(step),
    };
    let steps = key.strip_prefix("$.").unwrap_or(key).split(['.', '[', ']']);
    step(json, key)
        .or_else(|| json.pointer(key))
        .or_else(|| steps.filter(|step| !step.is_empty()).try_fold(json, step))
}

pub fn parse(answer: &str) -> Result<Value, Problem> {
    serde_json::from_str(answer).map_err(|_| {
        Problem::wrong_answer("the answer is not JSON").quoting(answer.trim()).incomplete()
    })
}

#[derive(Debug)]
pub struct AnswerSchema {
    pub source: Value,
    validator: jsonschema::Validator,
}

impl AnswerSchema {
    pub fn new(source: Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&source).map_err(|error| located(&error))?;
        Ok(Self { source, validator })
    }

    pub fn judge(&self, answer: &str) -> Result<(), Problem> {
        let broken = Problem::wrong_answer("the answer breaks its JSON Schema");
        self.complaint(&parse(answer)?).map_or(Ok(()), |complaint| Err(broken.quoting(complaint)))
    }

    /// Says how `json` breaks the schema, if it does.
    pub fn complaint(&self, json: &Value) -> Option<String> {
        self.validator.validate(json).err().map(|error| located(&error))
    }

    pub fn describe(&self) -> String {
        format!("obeys the JSON Schema {}", self.source)
    }
}

fn located(error: &jsonschema::ValidationError) -> String {
    let mut complaint = error.to_string();
    if complaint.len() > MAX_COMPLAINT_BYTES {
        complaint = error.masked().to_string();
    }
    match error.instance_path().as_str() {
        "" => complaint,
        path => format!("at {path}, {complaint}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_found_however_their_path_is_written() {
        let actual = json!({"data": [{"id": "m", "len": 448}], "a.b": true});
        let check = |expected: Value| mismatch(expected.as_object().unwrap(), &actual);
        for expected in [
            json!({"data.0.id": "m", "data[0].len": 448.0, "/data/0/id": "m", "$.data[0].id": "m"}),
            json!({"data": [{"id": "m"}], "a.b": true}),
            json!({"data": {"0": {"id": "m"}}}),
        ] {
            assert_eq!(check(expected), None);
        }
        assert_eq!(
            check(json!({"data": [{"len": "448"}]})).unwrap(),
            r#"data.0.len is 448, expected "448""#
        );
        assert_eq!(
            check(json!({"data.1.id": "m"})).unwrap(),
            r#"data.1.id is missing, expected "m""#
        );
        assert!(check(json!({"data": []})).is_some());
    }

    #[test]
    fn a_schema_names_the_place_that_breaks_it() {
        let schema =
            AnswerSchema::new(json!({"properties": {"color": {"enum": ["red"]}}})).unwrap();
        assert_eq!(schema.judge(r#" {"color": "red"}"#), Ok(()));
        assert!(
            schema.judge(r#"{"color": "blue"}"#).unwrap_err().describe(false).contains("at /color")
        );
        assert_eq!(schema.judge(r#"{"color": "#).unwrap_err().summary, "the answer is not JSON");
        assert!(AnswerSchema::new(json!({"type": "objct"})).is_err());
    }
}
