//! Which of the shipped Role's rights an account lacks.

use anyhow::Result;
use futures_util::future::try_join_all;

use super::api::Api;

/// Each right, and whether no case can run without it.
const RIGHTS: [(&str, &str, bool); 11] = [
    ("create", "pods", true),
    ("get", "pods", true),
    ("delete", "pods", true),
    ("get", "pods/log", true),
    ("get", "pods/portforward", true),
    ("create", "pods/portforward", false),
    ("list", "pods", false),
    ("watch", "pods", false),
    ("list", "events", false),
    ("create", "secrets", false),
    ("delete", "secrets", false),
];

/// Returns a sentence that names the missing rights and the fix, if any is missing.
pub async fn missing_rights(api: &Api, only_essential: bool) -> Result<Option<String>> {
    let wanted = RIGHTS.into_iter().filter(|(_, _, is_essential)| *is_essential || !only_essential);
    let mut questions = Vec::new();
    for (verb, resource, _) in wanted {
        questions.push(async move {
            let is_allowed = api.is_allowed(verb, resource).await?;
            anyhow::Ok((!is_allowed).then(|| format!("{verb} {resource}")))
        });
    }
    let missing: Vec<String> = try_join_all(questions).await?.into_iter().flatten().collect();
    if missing.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!(
        "this account may not {} in the namespace {}; apply the Role that `warmcheck init --kubernetes` writes",
        missing.join(", "),
        api.namespace
    )))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use crate::backend::kubernetes::json::{items, text};

    #[test]
    fn the_shipped_role_grants_these_rights_and_no_other() {
        let documents =
            include_str!("../../../../warmcheck/templates/kubernetes/role.yaml").split("\n---\n");
        let mut granted = BTreeSet::new();
        for document in documents {
            let object: Value = serde_saphyr::from_str(document).unwrap();
            for rule in items(&object["rules"]) {
                for resource in items(&rule["resources"]) {
                    let verbs = items(&rule["verbs"]).iter();
                    granted.extend(verbs.map(|verb| format!("{} {}", text(verb), text(resource))));
                }
            }
        }
        assert_eq!(
            granted,
            super::RIGHTS.map(|(verb, resource, _)| format!("{verb} {resource}")).into()
        );
    }
}
