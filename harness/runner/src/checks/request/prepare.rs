//! Prepares a `[[request]]` check.

use std::sync::Arc;

use judge::rules::AnswerRules;
use reqwest::Method;
use serde_json::{Map, Value};
use suite::checks::Request;

use super::RequestCheck;
use crate::checks::inputs::validator::Validator;
use crate::checks::prepared::{CheckDraft, Plan};

const METHODS: [Method; 7] = [
    Method::GET,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
    Method::HEAD,
    Method::OPTIONS,
];

pub fn prepare(validator: &mut Validator, spec: &Request) -> CheckDraft {
    let implied = if spec.body.is_some() { "POST" } else { "GET" };
    let written = spec.method.as_deref().unwrap_or(implied);
    let method = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(written));
    if method.is_none() {
        validator.reject(
            "method",
            format!("`{written}` is not an HTTP method"),
            "write GET, POST, PUT, PATCH or DELETE",
        );
    }
    // Appended to the server's address, anything else could name another host.
    if !spec.path.starts_with('/')
        || spec.path.contains(|c: char| c.is_whitespace() || c.is_control())
    {
        validator.reject(
            "path",
            "a path begins with / and has no spaces",
            "write the route alone, such as \"/v1/models\"",
        );
    }
    if spec.status.is_some_and(|status| !(100..600).contains(&status)) {
        validator.reject(
            "status",
            "this is not an HTTP status",
            "write a number such as 200 or 404",
        );
    }
    let body = spec
        .body
        .as_ref()
        .map(|body| body.as_str().map_or_else(|| body.to_string(), str::to_owned));
    let plan = RequestCheck {
        method: method.unwrap_or_default(),
        path: spec.path.clone(),
        fields: body
            .as_deref()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default(),
        body,
        ignore: spec.ignore.to_vec(),
        sends_api_key: !spec.without_api_key,
        status: spec.status,
        json: spec.json.clone(),
    };
    let table = spec.body.as_ref().and_then(Value::as_object);
    CheckDraft {
        given_name: spec.name.clone(),
        default_name: format!("{} {}", plan.method, plan.path),
        plan: Plan::Ask(Arc::new(plan)),
        rules: AnswerRules {
            phrases: validator.phrases(&spec.contains, &spec.not_contains, &spec.matches),
            schema: validator.schema(spec.json_schema.as_ref()),
            allowed: spec.allow.to_vec(),
            limits: validator.limits(spec.max_seconds, spec.max_first_request_seconds),
            private: false,
            written_fields: table.into_iter().flat_map(Map::keys).cloned().collect(),
        },
    }
}
