//! Finds the objects of one input by their kind and name.

use serde_json::Value;

use crate::input::HostEnv;
use crate::yaml::text;

/// What one object can refer to: the others of its namespace, and this machine.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    pub all: &'a [&'a Value],
    pub namespace: Option<&'a str>,
    pub host_env: &'a dyn HostEnv,
}

impl<'a> Objects<'a> {
    pub fn of_kind(self, kind: &str) -> impl DoubleEndedIterator<Item = &'a Value> {
        self.all.iter().copied().filter(move |object| {
            let namespaces = object["metadata"]["namespace"].as_str().zip(self.namespace);
            object["kind"] == kind && namespaces.is_none_or(|(theirs, ours)| theirs == ours)
        })
    }

    pub fn find(self, kind: &str, name: &str) -> Option<&'a Value> {
        self.of_kind(kind).rfind(|object| name_of(object) == name)
    }
}

pub fn name_of(object: &Value) -> &str {
    let metadata = &object["metadata"];
    text(metadata.get("name").unwrap_or(&metadata["generateName"])).trim_end_matches('-')
}
