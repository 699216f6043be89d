//! Finds the request fields that a server does not know, from its own /openapi.json.
//!
//! vLLM accepts any field. Up to 0.17 at least it warns of those that it ignores, but 0.35 says so
//! only at DEBUG level, so the log is not enough.

use serde_json::Value;

use super::Problem;

/// Only vLLM's document is known to list every field. A gateway's lists a few.
pub const VLLM_MARK: &str = "vllm_xargs";

/// Fails if the route lacks one of `fields`. Returns false if the document does not list its fields.
pub fn judge(document: &Value, route: &str, fields: &[String]) -> Result<bool, Problem> {
    let kinds = document["paths"][route]["post"]["requestBody"]["content"].as_object();
    let schemas = kinds.into_iter().flatten().map(|(_, kind)| &kind["schema"]);
    let forms: Vec<&Value> = schemas
        .flat_map(|schema| {
            schema["anyOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice)
        })
        .map(|form| &resolved(document, form)["properties"])
        .collect();
    if forms.is_empty() || forms.iter().any(|known| !known.is_object()) {
        return Ok(false);
    }
    let is_unknown = |field: &&str| forms.iter().all(|known| known.get(field).is_none());
    let unknown: Vec<&str> = fields.iter().map(String::as_str).filter(is_unknown).collect();
    if unknown.is_empty() {
        return Ok(true);
    }
    let names = unknown.join(", ");
    Err(Problem::wrong_answer(format!(
        "the server ignored the request's field {names}, which its /openapi.json lacks"
    )))
}

fn resolved<'a>(document: &'a Value, schema: &'a Value) -> &'a Value {
    let target = schema["$ref"]
        .as_str()
        .and_then(|reference| document.pointer(reference.strip_prefix('#')?));
    target.unwrap_or(schema)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_unknown_only_if_every_form_of_the_route_lacks_it() {
        let route = |schema| json!({"post": {"requestBody": {"content": {"application/json": {"schema": schema}}}}});
        let (text, chat) = (json!({"$ref": "#/text"}), json!({"properties": {"messages": {}}}));
        let document = json!({
            "text": {"properties": {"input": {}}},
            "paths": {
                "/one": route(text.clone()),
                "/either": route(json!({"anyOf": [text, chat]})),
                "/free": route(json!({"anyOf": [text, {"type": "object"}]})),
            },
        });
        let passes = |route, field: &str| judge(&document, route, &[field.to_owned()]).is_ok();
        assert!(passes("/one", "input") && !passes("/one", "messages"));
        assert!(passes("/either", "messages") && !passes("/either", "inptu"));
        for route in ["/free", "/undocumented"] {
            assert_eq!(judge(&document, route, &["inptu".to_owned()]), Ok(false));
        }
    }
}
