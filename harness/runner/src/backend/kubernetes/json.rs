//! Reads the JSON of Kubernetes, which leaves out what is empty.

pub use model::support::json::text;
use serde_json::Value;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
