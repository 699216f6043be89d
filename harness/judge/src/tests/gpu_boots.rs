//! Nights and comparisons of boots in a GPU's words.

use model::{Claim, Drafts, Outcome, Subject, Tolerances};

use super::*;
use crate::compare::compare_case;

fn fixture(name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/gpu-logs");
    std::fs::read_to_string(format!("{folder}/{name}")).unwrap()
}

fn night(name: &str) -> Scene {
    boots(fixture(name)).check(passing(), "")
}

/// Returns the claims that stand in the way of SAFE, in the order of the report.
fn reviewed(old: &Observation, new: &Observation) -> Vec<Claim> {
    let [old, new] = [old, new].map(|it| judge_case(it, None, &[], &Secrets::default()).result);
    let claims = compare_case(&[old], &[new], &Tolerances::default()).claims;
    claims.into_iter().filter(|it| it.needs_review() && it.subject != Subject::Answer).collect()
}

#[test]
fn each_night_gets_its_status() {
    let rows: Vec<serde_json::Value> = serde_json::from_str(&fixture("nights.json")).unwrap();
    for row in rows {
        let [accepted, tonight] =
            ["accepted", "tonight"].map(|key| night(row[key].as_str().unwrap()));
        let baseline = Baseline { stored: accepted.judge().candidate, ..Baseline::default() };
        let result = Scene { baseline, ..tonight }.judge().result;
        assert_eq!(result.status.label(), row["status"], "{row}: {}", result.reason);
    }
}

#[test]
fn a_newly_lost_module_says_what_it_costs() {
    let result = night("optional-module-headerless.log").after(night("healthy.log")).judge().result;
    assert!(result.hint.unwrap().contains("FP8 and MoE kernels"));
}

#[test]
fn kernels_come_before_settings_and_a_deprecation_comes_last() {
    let old = night("33-deprecation-leads-1.log");
    let mut new = night("33-deprecation-leads-2.log");
    let slow = line("WARNING", "Slow kernel");
    new.boot_log = slow + &new.boot_log.replace("seed=0", "seed=1");
    let names: Vec<_> =
        reviewed(&old.observe(), &new.observe()).into_iter().map(|it| it.name).collect();
    assert_eq!(names[..3], ["model_runner", "seed", "Slow kernel"]);
    assert!(names[3].starts_with("FutureWarning"), "{names:?}");
}

#[test]
fn being_newer_than_warmcheck_needs_no_review() {
    let newer = healthy().with(|run| log_of(run).report.version = Some("0.99.0".to_owned()));
    assert_eq!(reviewed(&healthy().observe(), &newer.observe()), []);
    assert_eq!(reviewed(&newer.observe(), &healthy().observe()), []);
}

#[test]
fn a_run_from_before_settings_leaves_them_not_checked() {
    let earlier = night("speculation-3-tokens.log").with(|run| {
        let report = &mut log_of(run).report;
        report.facts = log::Digest::in_version(report, 2).facts;
        report.settings = None;
    });
    let claims = reviewed(&earlier.observe(), &night("speculation-1-token.log").observe());
    assert_eq!(Vec::from_iter(claims.iter().map(|it| it.outcome)), [Outcome::NotChecked]);
}

#[test]
fn a_secret_in_a_setting_is_neither_stored_nor_a_change() {
    let with_secret = || night("healthy.log").secret("VLLM_COMPILE");
    assert!(!with_secret().judge().candidate.unwrap().body().contains("VLLM_COMPILE"));
    assert_eq!(with_secret().after(night("healthy.log")).judge().result.status, Status::Passed);
}

#[test]
fn a_dead_drafter_is_worse_than_old_and_than_the_baseline() {
    const GOOD: Option<Drafts> = Some(Drafts { drafted: 600, accepted: 420 });
    let good = healthy().with(|run| run.surface.drafts = GOOD);
    let similar =
        healthy().with(|run| run.surface.drafts = Some(Drafts { drafted: 600, accepted: 400 }));
    let dead =
        healthy().with(|run| run.surface.drafts = Some(Drafts { drafted: 600, accepted: 0 }));
    assert_eq!(reviewed(&good.observe(), &dead.observe())[0].outcome, Outcome::Worse);

    let answers = good.judge().answers_candidate.unwrap();
    let baseline = Baseline { answers, ..Baseline::default() };
    let [similar, dead] =
        [similar, dead].map(|it| Scene { baseline: baseline.clone(), ..it }.judge());
    assert_eq!(
        (similar.result.status, similar.answers_candidate.unwrap().drafts),
        (Status::Passed, GOOD)
    );
    assert_eq!(dead.result.status, Status::Changed);
    assert!(dead.result.reason.starts_with("draft acceptance: 70.0% -> 0.0%"));
}
