//! The cases that the tests of a comparison are built from.

mod changes;
mod failures;
mod figures;
mod whole_runs;

use model::FaultStage::{Boot, Check, Serving, Warmup};
use model::Verdict::*;
use model::*;
use proptest::prelude::*;

use super::packages::package_diff;
use super::*;

/// A case with the checks `a` and `b` that suffered `faults`. A check's fault names its check.
fn case(faults: &[(FaultStage, &str)]) -> CaseResult {
    let booted = faults.iter().all(|(stage, _)| *stage != Boot);
    let check = |name: &str| CheckResult {
        name: name.to_owned(),
        passed: !faults.contains(&(Check, name)),
        model_answered: !faults.contains(&(Check, name)),
        actual: Some("Paris".to_owned()),
        ..Default::default()
    };
    let fault = |&(stage, text): &(FaultStage, &str)| Fault {
        stage,
        message: text.to_owned(),
        check: (stage == Check).then(|| text.to_owned()),
        ..Default::default()
    };
    CaseResult {
        name: "whisper".to_owned(),
        status: if faults.is_empty() { Status::Passed } else { Status::Failed },
        faults: faults.iter().map(fault).collect(),
        checks: if booted { vec![check("a"), check("b")] } else { Vec::new() },
        log: Some(LogReport::default()),
        ..Default::default()
    }
}

fn with(change: impl FnOnce(&mut CaseResult)) -> CaseResult {
    let mut case = case(&[]);
    change(&mut case);
    case
}

fn log(change: impl FnOnce(&mut LogReport)) -> CaseResult {
    with(|case| change(case.log.get_or_insert_default()))
}

fn pair(old: CaseResult, new: CaseResult) -> CaseComparison {
    compare_case(&[old], &[new], &Tolerances::default())
}

/// Returns the lines on what differs, the worst first.
fn differences(case: &CaseComparison) -> Vec<&str> {
    case.claims.iter().filter(|it| it.is_a_difference()).map(|it| it.why.as_str()).collect()
}

fn compare(old: Vec<CaseResult>, new: Vec<CaseResult>) -> Comparison {
    let report = |cases| RunReport { cases, ..Default::default() };
    compare_runs(&report(old), &report(new), &Tolerances::default(), FailOn::Failed)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_build_compared_with_itself_never_regresses(
        attempts in prop::collection::vec(
            (prop::collection::vec((prop::sample::select(vec![Boot, Warmup, Serving, Check]), "[ab]"), 0..3), 0.0..30.0),
            1..5,
        )
    ) {
        let attempts: Vec<CaseResult> = attempts.iter().map(|(faults, measured)| {
            let mut case = case(&faults.iter().map(|(stage, text)| (*stage, text.as_str())).collect::<Vec<_>>());
            for check in &mut case.checks {
                check.wer = Some(*measured / 30.0);
                check.latency.first_request_seconds = Some(*measured);
            }
            case
        }).collect();
        let reversed = attempts.iter().rev().cloned().collect();
        prop_assert_ne!(compare(attempts, reversed).conclusion, Conclusion::NotSafe);
    }
}
