//! What the person who signs a comparison must know: what was approved, what was loosened, and how to approve.

use std::collections::BTreeMap;
use std::path::Path;

use judge::compare::approvals::open_claims;
use model::support::text::one_line;
use model::{Comparison, Conclusion, Outcome, Signature, Tolerances};
use serde::Serialize;
use serde_json::json;
use shell_words::quote;

use super::wording;

const NAMES_IN_A_COMMAND: usize = 5;
const MAX_NAME_CHARS: usize = 160;

#[derive(Debug, Default, Serialize)]
pub struct SignOff {
    pub approvals: Vec<SignedClaims>,
    pub unused_approvals: Vec<String>,
    /// Each line names a tolerance that is not the default.
    pub tolerances: Vec<String>,
    /// This command approves what is open, if anything can be approved.
    pub command: Option<String>,
}

/// All that one person approved on one day, for one reason.
#[derive(Debug, Serialize)]
pub struct SignedClaims {
    pub signature: Signature,
    pub claims: Vec<String>,
}

/// Returns the start of the command that approves the comparisons in `folders`.
pub fn approve_command(folders: &[impl AsRef<Path>], suite: &Path) -> String {
    let mut words = vec!["warmcheck".into(), "approve".into()];
    words.extend(folders.iter().map(|folder| folder.as_ref().to_string_lossy()));
    if suite != Path::new("cases") {
        words.extend(["--suite".into(), suite.to_string_lossy()]);
    }
    shell_words::join(words)
}

impl SignOff {
    /// `approve` is the comparison's [`approve_command`].
    pub fn of(comparison: &Comparison, approve: &str) -> Self {
        Self {
            approvals: approvals(comparison),
            unused_approvals: comparison.unused_approvals.clone(),
            tolerances: tolerances(comparison),
            command: command(comparison, approve),
        }
    }
}

fn approvals(comparison: &Comparison) -> Vec<SignedClaims> {
    let mut signed: BTreeMap<&Signature, Vec<String>> = BTreeMap::new();
    for case in &comparison.cases {
        let title = wording::title(&case.name, case.gpu.as_deref());
        for claim in &case.claims {
            if let Some(signature) = &claim.approval {
                signed.entry(signature).or_default().push(format!("{title}: {}", claim.text()));
            }
        }
    }
    signed.into_iter().map(|(it, claims)| SignedClaims { signature: it.clone(), claims }).collect()
}

fn tolerances(comparison: &Comparison) -> Vec<String> {
    let defaults = json!(Tolerances::default());
    let differences = |own: &Tolerances, base: &Tolerances, place: &str| -> Vec<String> {
        let (own, base) = (json!(own), json!(base));
        let differing = own.as_object().into_iter().flatten().filter(|(key, it)| base[key] != **it);
        differing
            .map(|(key, it)| format!("{key} = {it} {place} (default {})", defaults[key]))
            .collect()
    };
    let mut lines = differences(&comparison.tolerances, &Tolerances::default(), "in the suite");
    for case in comparison.cases.iter().filter(|case| !case.is_skipped()) {
        if let Some(own) = case.new.as_ref().and_then(|new| new.tolerances.as_ref()) {
            let place = format!("in {}", wording::title(&case.name, case.gpu.as_deref()));
            lines.extend(differences(own, &comparison.tolerances, &place));
        }
    }
    lines
}

/// Claims that are worse must be approved by name, so the command names only those if there are any.
/// The next ticket then has the command for the rest.
fn command(comparison: &Comparison, approve: &str) -> Option<String> {
    let open: Vec<_> = comparison.cases.iter().flat_map(open_claims).collect();
    if open.is_empty() || comparison.conclusion == Conclusion::NotProven {
        return None;
    }
    let mut options: Vec<String> = Vec::new();
    for claim in open.iter().filter(|claim| claim.outcome == Outcome::Worse) {
        let name: String = one_line(&claim.name, usize::MAX).chars().take(MAX_NAME_CHARS).collect();
        let option = format!(" --only {}", quote(&name));
        if options.len() < NAMES_IN_A_COMMAND && !options.contains(&option) {
            options.push(option);
        }
    }
    Some(format!("{approve}{} --why '...'", options.concat()))
}
