//! Reads the JSON of Kubernetes, which leaves out what is empty.

use serde_json::Value;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}
