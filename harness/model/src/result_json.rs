//! The JSON of a result. Beside its claims, it has the lists that schema 1 promises to other tools.
//!
//! Those lists are derived from the claims as a result is written. A result from before there were
//! claims gets them from its lists as it is read.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Value, json};

use crate::support::json::{items, text};
use crate::support::text::one_line;
use crate::{
    BaselineFile, CaseComparison, CaseResult, Claim, Fault, Outcome, Subject, Verdict, not_checked,
};

/// What a snapshot's `changes` call each kind of claim, and whether it has an old and a new value.
const CHANGE_KINDS: [(&str, Subject, bool, bool); 8] = [
    ("fact_changed", Subject::Setting, true, true),
    ("fact_vanished", Subject::Setting, true, false),
    ("new_fact", Subject::Setting, false, true),
    ("kv_cache_shrank", Subject::KvCapacity, true, true),
    ("new_error", Subject::Error, false, true),
    ("new_warning", Subject::Warning, false, true),
    ("finding_vanished", Subject::Warning, true, false),
    ("finding_vanished", Subject::Error, true, false),
];

impl Serialize for CaseResult {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut json =
            Self::serialize(self, serde_json::value::Serializer).map_err(ser::Error::custom)?;
        json["not_checked"] = not_checked_list(&self.claims);
        if self.snapshot.is_some() {
            let changes = self.differences_from(BaselineFile::Snapshot);
            json["snapshot"]["changes"] = changes.map(snapshot_change).collect();
        }
        if self.answer_baseline.is_some() {
            let changes =
                self.differences_from(BaselineFile::Answers).filter(|it| it.is_a_change());
            json["answer_baseline"]["changes"] = changes.map(Claim::text).collect();
        }
        json.serialize(out)
    }
}

impl Serialize for CaseComparison {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut json =
            Self::serialize(self, serde_json::value::Serializer).map_err(ser::Error::custom)?;
        json["not_checked"] = not_checked_list(&self.claims);
        json["differences"] = self.claims.iter().filter_map(difference).collect();
        json.serialize(out)
    }
}

fn not_checked_list(claims: &[Claim]) -> Value {
    not_checked(claims).map(|claim| json!({"what": claim.name, "why": claim.why})).collect()
}

fn snapshot_change(claim: &Claim) -> Value {
    let form = (claim.subject, claim.old.is_some(), claim.new.is_some());
    let row = CHANGE_KINDS.iter().find(|(_, subject, old, new)| (*subject, *old, *new) == form);
    json!({"kind": row.unwrap_or(&CHANGE_KINDS[0]).0, "text": claim.why})
}

fn difference(claim: &Claim) -> Option<Value> {
    let effect = match claim.outcome {
        Outcome::Same if claim.subject == Subject::Answer && claim.old != claim.new => "note",
        Outcome::Same => return None,
        Outcome::NotChecked if !claim.owed => return None,
        _ if !claim.owed => "note",
        Outcome::Worse => "worse",
        Outcome::Changed | Outcome::NotChecked => "changed",
        Outcome::Better => "better",
    };
    Some(json!({"effect": effect, "text": claim.text()}))
}

impl<'de> Deserialize<'de> for CaseResult {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(input)?;
        let mut result = Self::deserialize(&json).map_err(de::Error::custom)?;
        if json.get("claims").is_none() {
            upgrade_result(&mut result, &json);
        }
        Ok(result)
    }
}

impl<'de> Deserialize<'de> for CaseComparison {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(input)?;
        let mut case = Self::deserialize(&json).map_err(de::Error::custom)?;
        if json.get("claims").is_none() {
            case.claims = items(&json["differences"]).map(upgrade_difference).collect();
            for mut claim in items(&json["not_checked"]).map(upgrade_not_checked) {
                // What was owed stood among the differences too.
                let listed = case.claims.iter().position(|it| it.why == claim.text());
                claim.owed = listed.map(|at| case.claims.remove(at)).is_some();
                case.claims.push(claim);
            }
            upgrade_faults(&mut case);
        }
        Ok(case)
    }
}

/// The lists left out NEW's faults. Without their claims, approving the rest would make the case green.
fn upgrade_faults(case: &mut CaseComparison) {
    let texts_of = |side: &Option<CaseResult>| -> Vec<String> {
        side.iter().flat_map(|it| &it.faults).map(Fault::text).collect()
    };
    let (on_old, mut on_new) = (texts_of(&case.old), texts_of(&case.new));
    // The cause may be from a repeated boot, whose result is not stored.
    let cause = case.cause.as_ref().map(Fault::text);
    on_new.extend(cause.clone().filter(|it| !on_new.contains(it)));
    let is_regressed = case.verdict == Verdict::Regressed;
    for text in on_new.into_iter().rev() {
        let is_cause = cause.as_ref() == Some(&text);
        let outcome = match (is_regressed, on_old.contains(&text)) {
            (true, is_known) if is_cause || !is_known => Outcome::Worse,
            (_, true) => Outcome::Same,
            (_, false) => Outcome::Changed,
        };
        let why = if is_cause { case.reason.clone() } else { one_line(&text, 400) };
        case.claims
            .insert(0, Claim { fails: true, ..Claim::new(Subject::Check, &why, outcome, &why) });
    }
    case.claims.sort_by_key(|claim| claim.outcome);
}

fn upgrade_result(result: &mut CaseResult, json: &Value) {
    for change in items(&json["snapshot"]["changes"]) {
        let row = CHANGE_KINDS.iter().find(|row| change["kind"] == row.0);
        let (_, subject, has_old, has_new) = *row.unwrap_or(&CHANGE_KINDS[0]);
        let why = text(&change["text"]);
        result.claims.push(Claim {
            old: has_old.then(|| why.to_owned()),
            new: has_new.then(|| why.to_owned()),
            baseline: Some(BaselineFile::Snapshot),
            ..Claim::new(subject, "warm-up", Outcome::Changed, why)
        });
    }
    for change in items(&json["answer_baseline"]["changes"]) {
        let claim = Claim::new(Subject::Answer, "answers", Outcome::Changed, text(change));
        result.claims.push(Claim { baseline: Some(BaselineFile::Answers), ..claim });
    }
    result.claims.extend(items(&json["not_checked"]).map(upgrade_not_checked));
    // The reason began with the fault that it was about.
    let is_told =
        |it: &Fault| result.reason.starts_with(one_line(&it.text(), 200).trim_end_matches('.'));
    result.cause = result.faults.iter().position(is_told).unwrap_or(0);
    for check in &mut result.checks {
        let only_reads = check.curl.as_ref().is_some_and(|curl| !curl.contains("/v1/"))
            || check.name.starts_with("GET ");
        check.model_answered = check.passed && !only_reads;
    }
}

fn upgrade_not_checked(item: &Value) -> Claim {
    let what = text(&item["what"]);
    let (subject, baseline) = match what {
        "warm-up changes" => (Subject::WarmUp, Some(BaselineFile::Snapshot)),
        "KV capacity" => (Subject::KvCapacity, Some(BaselineFile::Snapshot)),
        "answer changes" => (Subject::Answer, Some(BaselineFile::Answers)),
        "production itself" | "answers" | "speed" | "warm-up" => (Subject::Setup, None),
        _ => (Subject::Check, None),
    };
    Claim { baseline, ..Claim::left_out(subject, what, text(&item["why"])) }
}

fn upgrade_difference(item: &Value) -> Claim {
    let outcome = serde_json::from_value(item["effect"].clone()).ok();
    let why = text(&item["text"]);
    let claim = Claim::new(Subject::Check, why, outcome.unwrap_or(Outcome::Changed), why);
    Claim { owed: outcome.is_some(), ..claim }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_case(report: &str) -> Value {
        serde_json::from_str::<Value>(report).unwrap()["cases"][0].take()
    }

    fn run() -> Value {
        first_case(include_str!("../../tests/fixtures/before-claims/run.json"))
    }

    #[track_caller]
    fn assert_same_lists(written: &Value, stored: &Value, pointers: &[&str]) {
        for pointer in pointers {
            let [written, stored] = [written, stored].map(|json| {
                let mut list: Vec<_> =
                    items(json.pointer(pointer).unwrap()).map(Value::to_string).collect();
                list.sort();
                list
            });
            assert!(!stored.is_empty(), "{pointer}");
            assert_eq!(written, stored, "{pointer}");
        }
    }

    #[test]
    fn a_result_from_before_claims_keeps_its_lists_whole() {
        let result: CaseResult = serde_json::from_value(run()).unwrap();
        let written = serde_json::to_value(&result).unwrap();
        let lists = ["/not_checked", "/snapshot/changes", "/answer_baseline/changes"];
        assert_same_lists(&written, &run(), &lists);
        assert!(result.checks[0].model_answered);
        assert_eq!(serde_json::from_value::<CaseResult>(written).unwrap(), result);
    }

    #[test]
    fn a_comparison_from_before_claims_keeps_its_lists_whole() {
        let stored = first_case(include_str!("../../tests/fixtures/before-claims/comparison.json"));
        let case: CaseComparison = serde_json::from_value(stored.clone()).unwrap();
        let lists = ["/not_checked", "/differences", "/new/not_checked"];
        assert_same_lists(&serde_json::to_value(&case).unwrap(), &stored, &lists);
        let owed = not_checked(&case.claims).map(|claim| (claim.name.as_str(), claim.owed));
        assert_eq!(Vec::from_iter(owed), [("kernels", true), ("speed", false)]);
    }

    #[test]
    fn a_result_from_before_claims_knows_which_fault_its_reason_is_about() {
        let mut stored = run();
        stored["faults"] = json!([{"message": "known"}, {"message": "a surprise"}]);
        stored["reason"] = "a surprise (at boot)".into();
        assert_eq!(serde_json::from_value::<CaseResult>(stored).unwrap().cause, 1);
    }
}
