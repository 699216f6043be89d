//! What a case has tested and what it has not, by subject. The ticket and the page show it as one table.

use model::{CaseResult, Claim, Outcome, ProbeEnd, Subject};
use serde::Serialize;

use super::overview::Attention;

pub const COLUMNS: [(&str, &[Subject]); 8] = [
    ("Server", &[Subject::Boot, Subject::Serving]),
    ("Warm-up", &[Subject::WarmUp, Subject::Error, Subject::Warning]),
    ("Settings", &[Subject::Setting, Subject::KvCapacity]),
    ("API", &[Subject::Api]),
    ("Checks", &[Subject::Check]),
    ("Answers", &[Subject::Answer]),
    ("Probes", &[Subject::Probe]),
    ("Figures", &[Subject::Figure]),
];

#[derive(Debug, Default, Serialize)]
pub struct Tested {
    /// There is one for each column, or none if the case did not run or its claims were not stored.
    pub cells: Vec<Cell>,
    pub model: Option<String>,
    /// The model with its flags.
    pub server: Option<String>,
    /// The names of the probes that ran to their end.
    pub probes: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Cell {
    pub attention: Attention,
    pub text: String,
}

/// What one claim adds to its cell. A cell shows the first of these that any of its claims has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Worse,
    Changed,
    StillFailing,
    NotChecked,
    Approved,
    Better,
    Same,
    NoBaseline,
    NotTested,
}

impl Tested {
    /// `result` is a run's, or NEW's.
    pub fn of(claims: &[Claim], result: Option<&CaseResult>) -> Self {
        let probes =
            result.iter().flat_map(|it| &it.probes).filter(|it| it.end == ProbeEnd::Finished);
        let probes = Vec::from_iter(probes.map(|probe| probe.name.as_str())).join(", ");
        let has_claims = claims.iter().any(|claim| claim.subject == Subject::Boot);
        let columns = if has_claims { &COLUMNS[..] } else { &[] };
        let has_load = result.iter().flat_map(|it| &it.checks).any(|check| !check.load.is_empty());
        let has_run = |subjects: &[Subject]| match subjects {
            [Subject::Probe | Subject::Answer] => !probes.is_empty(),
            [Subject::Figure] => has_load,
            _ => false,
        };
        Self {
            cells: columns.iter().map(|(_, it)| cell(claims, it, has_run(it))).collect(),
            model: result.and_then(|it| it.server.as_ref()?.model.clone()),
            server: result.and_then(server),
            probes: (!probes.is_empty()).then_some(probes),
        }
    }
}

/// `has_run` is true if something was measured, whether or not it could be compared.
fn cell(claims: &[Claim], subjects: &[Subject], has_run: bool) -> Cell {
    let states: Vec<State> =
        claims.iter().filter(|claim| subjects.contains(&claim.subject)).map(state).collect();
    let worst = states.iter().copied().min().unwrap_or(State::NotTested);
    let number = states.iter().filter(|state| **state == worst).count();
    let is_any_failure =
        claims.iter().any(|it| it.fails && subjects.contains(&it.subject) && state(it) == worst);
    let is_any_ok = states.iter().any(|state| matches!(state, State::Better | State::Same));
    let [no_baseline, not_tested] = match subjects {
        _ if !has_run => ["no baseline", "not tested"],
        // The answers to probes are judged in the column of the probes.
        [Subject::Answer] => ["no baseline", "see Probes"],
        _ => ["not compared"; 2],
    };
    let (attention, text) = match worst {
        State::Worse if is_any_failure => (Attention::Red, format!("{number} failed")),
        State::Worse => (Attention::Red, format!("{number} worse")),
        State::Changed => (Attention::Notice, format!("{number} changed")),
        State::StillFailing => (Attention::Notice, format!("{number} still failing")),
        State::NotChecked if is_any_ok => (Attention::Notice, "not all checked".to_owned()),
        State::NotChecked => (Attention::Notice, "not checked".to_owned()),
        State::Approved => (Attention::Expected, format!("{number} approved")),
        State::Better => (Attention::Green, format!("{number} better")),
        State::Same if subjects == [Subject::Check] => (Attention::Green, format!("{number} ok")),
        State::Same => (Attention::Green, "ok".to_owned()),
        State::NoBaseline => (Attention::Skipped, no_baseline.to_owned()),
        State::NotTested => (Attention::Skipped, not_tested.to_owned()),
    };
    Cell { attention, text }
}

fn state(claim: &Claim) -> State {
    match claim.outcome {
        _ if claim.approval.is_some() => State::Approved,
        _ if !claim.owed && !claim.fails => State::NotTested,
        Outcome::Worse if claim.owed => State::Worse,
        Outcome::Changed if claim.owed => State::Changed,
        _ if claim.fails => State::StillFailing,
        Outcome::NotChecked if claim.baseline.is_some() => State::NoBaseline,
        Outcome::NotChecked => State::NotChecked,
        Outcome::Better => State::Better,
        _ => State::Same,
    }
}

fn server(result: &CaseResult) -> Option<String> {
    let setup = result.server.as_ref()?;
    let model = setup.model.as_deref().unwrap_or("an unknown model");
    Some(if result.was_running() {
        format!("{model} (running already, so its flags are unknown)")
    } else {
        setup.flags.iter().fold(model.to_owned(), |line, flag| format!("{line} {flag}"))
    })
}

#[cfg(test)]
mod tests {
    use model::{BaselineFile, Signature};

    use super::*;

    #[test]
    fn a_cell_shows_the_claim_that_needs_most_attention() {
        let claim = |outcome| Claim::new(Subject::Answer, "a", outcome, "");
        let signature = Signature { why: "w".into(), by: "b".into(), when: Default::default() };
        let approved = Claim { approval: Some(signature), ..claim(Outcome::Worse) };
        let (same, unchecked) = (claim(Outcome::Same), claim(Outcome::NotChecked));
        let table = [
            (vec![], "not tested"),
            (vec![same.clone().not_owed(), unchecked.clone().not_owed()], "not tested"),
            (
                vec![Claim { baseline: Some(BaselineFile::Answers), ..unchecked.clone() }],
                "no baseline",
            ),
            (vec![same.clone()], "ok"),
            (vec![unchecked.clone()], "not checked"),
            (vec![same.clone(), unchecked], "not all checked"),
            (vec![same.clone(), approved.clone()], "1 approved"),
            (vec![approved, claim(Outcome::Changed)], "1 changed"),
            (vec![Claim { fails: true, ..same }], "1 still failing"),
            (
                vec![claim(Outcome::Changed), claim(Outcome::Worse), claim(Outcome::Worse)],
                "2 worse",
            ),
        ];
        for (claims, expected) in table {
            assert_eq!(cell(&claims, &[Subject::Answer], false).text, expected);
        }
    }

    #[test]
    fn a_result_whose_claims_were_not_stored_is_not_called_untested() {
        assert!(Tested::of(&[], Some(&CaseResult::default())).cells.is_empty());
    }
}
