//! What the readings of probes make of a comparison, and of a night.

use model::Conclusion::{self, NotProven, NotSafe, Review, Safe};
use model::{
    BASICS, CaseComparison, Finding, Outcome, ProbeEnd, ProbeResult, ProbeRule, ProbeRun, Reading,
    RuleKind, SPEED_PROBE, Severity, Subject, Tolerances,
};

use super::*;
use crate::compare::{compare_case, doubt};

fn probe(name: &str, reading: Reading) -> ProbeRun {
    let rules = vec![ProbeRule::new("it", reading)];
    let result =
        ProbeResult { name: name.into(), model_answered: true, rules, ..Default::default() };
    ProbeRun { result, ..ProbeRun::default() }
}

fn holds() -> ProbeRun {
    probe("stream", Reading::Holds)
}

fn breaks(kind: RuleKind) -> Reading {
    Reading::Breaks { kind, what: "it breaks".into(), cause: None }
}

fn probed(probes: &[ProbeRun], baseline: Option<&Baseline>) -> JudgedCase {
    let mut observation = healthy().allow("harmless").observe();
    let run = observation.run.as_mut().unwrap();
    run.probes = probes.to_vec();
    run.checks[0].result.actual = Some("Paris".into());
    run.checks[0].result.model_answered = probes.is_empty();
    judge_case(&observation, baseline, &[], &Secrets::default())
}

fn boot(probe: ProbeRun) -> CaseResult {
    probed(&[probe], None).result
}

fn compare(old: ProbeRun, new: ProbeRun) -> CaseComparison {
    compare_case(&[boot(old)], &[boot(new)], &Tolerances::default())
}

fn accepted(probes: &[ProbeRun], before: Option<&Baseline>) -> Baseline {
    let judged = probed(probes, Some(before.unwrap_or(&Baseline::default())));
    Baseline {
        stored: judged.candidate,
        answers: judged.answers_candidate.unwrap(),
        ..Default::default()
    }
}

#[test]
fn a_rule_counts_only_if_it_holds_on_old() {
    use Reading::Holds;
    use RuleKind::*;
    let value = |text: &str| Reading::Value(text.into());
    let members = |names: &str| Reading::Members(names.split(' ').map(String::from).collect());
    let cost = |value| Reading::Cost { value, leeway: 1.0 };
    let tasks = |solved: &str| Reading::Tasks(solved.into());
    for (name, old, new, expected) in [
        ("it holds", Holds, Holds, Safe),
        ("an exact rule breaks", Holds, breaks(Exact), NotSafe),
        ("a numeric rule breaks", Holds, breaks(Numeric), NotSafe),
        ("an ability is lost", Holds, breaks(Ability), Review),
        ("a request is refused", Holds, breaks(Accepted), Review),
        ("it breaks where OLD gave a value", value("a"), breaks(Exact), NotSafe),
        ("it breaks on both", breaks(Exact), breaks(Exact), Safe),
        ("a refusal becomes a failure", breaks(Accepted), breaks(Exact), NotSafe),
        ("a failure becomes a refusal", breaks(Exact), breaks(Accepted), Safe),
        ("both are weak", breaks(Ability), breaks(Ability), Safe),
        ("both break what no server may", breaks(Essential), breaks(Essential), Review),
        ("it is mended", breaks(Exact), Holds, Safe),
        ("the same value", value("a"), value("a"), Safe),
        ("another value", value("a"), value("b"), Review),
        ("a new member", members("a"), members("a b"), Safe),
        ("a lost member", members("a b"), members("a"), Review),
        ("a cost at its leeway", cost(2.0), cost(3.0), Safe),
        ("a cost beyond it", cost(2.0), cost(3.1), NotSafe),
        ("six tasks are lost", tasks("11111111"), tasks("11000000"), Safe),
        ("seven are lost", tasks("11111111"), tasks("10000000"), NotSafe),
        ("seven are lost and one gained", tasks("01111111"), tasks("10000000"), Safe),
        ("all are gained", tasks("00000000"), tasks("11111111"), Safe),
    ] {
        assert_eq!(
            compare(probe("stream", old), probe("stream", new)).conclusion,
            expected,
            "{name}"
        );
    }
}

/// Each letter is a request. A capital one breaks the rule.
fn asking(requests: &str) -> ProbeRun {
    let rule = |request: char| {
        let reading = if request.is_uppercase() { breaks(RuleKind::Exact) } else { Reading::Holds };
        let request = Some(request.to_lowercase().to_string());
        ProbeRule { request, ..ProbeRule::new("it", reading) }
    };
    let mut run = holds();
    run.result.rules = requests.chars().map(rule).collect();
    run
}

#[test]
fn a_baseline_learns_that_one_more_request_keeps_a_rule() {
    for first in ["AB", "A"] {
        let baseline = accepted(&[asking("Ab")], Some(&accepted(&[asking(first)], None)));
        let night = probed(&[asking("AB")], Some(&baseline)).result;
        assert!(night.claims.iter().any(|it| it.outcome == Outcome::Worse), "after {first}");
    }
}

#[test]
fn a_rule_that_breaks_on_old_is_excused_only_for_that_request() {
    for (old, new, expected) in [
        ("Ab", "AB", NotSafe),
        ("Ab", "aB", NotSafe),
        ("Ab", "bA", Safe),
        ("AB", "Ab", Safe),
        ("Ab", "AbC", Safe),
        ("ab", "abC", NotSafe),
    ] {
        assert_eq!(compare(asking(old), asking(new)).conclusion, expected, "{old} -> {new}");
        let night = probed(&[asking(new)], Some(&accepted(&[asking(old)], None))).result;
        let is_worse = night.claims.iter().any(|it| it.outcome == Outcome::Worse);
        assert_eq!(is_worse, expected == NotSafe, "the nights {old} -> {new}");
    }
}

#[test]
fn every_boot_of_new_counts_and_one_of_old_excuses() {
    let sometimes = [boot(holds()), boot(probe("stream", breaks(RuleKind::Exact)))];
    let conclusion =
        |old: &[CaseResult]| compare_case(old, &sometimes, &Tolerances::default()).conclusion;
    assert_eq!([conclusion(&sometimes[..1]), conclusion(&sometimes)], [NotSafe, Safe]);
}

#[test]
fn a_probe_is_owed_if_it_ran_on_old() {
    use ProbeEnd::*;
    let ending = |end| {
        let mut run = holds();
        run.result.end = end;
        run
    };
    for (old, new, expected) in [
        (Finished, DoesNotApply, Review),
        (Finished, Prevented, Review),
        (Finished, OutOfTime, Review),
        (OutOfTime, OutOfTime, Safe),
        (DoesNotApply, DoesNotApply, Safe),
        (DoesNotApply, Finished, Safe),
        (Prevented, Prevented, Safe),
        (NotAllowed, NotAllowed, Safe),
    ] {
        assert_eq!(compare(ending(old), ending(new)).conclusion, expected, "{old:?} -> {new:?}");
    }
    let sides = [boot(holds()), probed(&[], None).result];
    for (old, new) in [(&sides[..1], &sides[1..]), (&sides[1..], &sides[..1])] {
        assert_eq!(compare_case(old, new, &Tolerances::default()).conclusion, Review);
    }
    let mut unanswered = holds();
    unanswered.result.model_answered = false;
    assert_eq!(compare(unanswered.clone(), holds()).conclusion, Review);
    assert_eq!(compare(unanswered.clone(), unanswered).conclusion, NotProven);
}

#[test]
fn a_reading_that_only_old_has_is_owed_unless_other_requests_took_its_place() {
    let with = |name: &str| {
        let mut run = holds();
        let reading = Reading::Value("12".into());
        run.result.rules.push(ProbeRule::new(name, reading));
        run
    };
    assert_eq!(compare(with("the prompt"), holds()).conclusion, Review);
    assert_eq!(compare(holds(), with("the prompt")).conclusion, Safe);
    assert_eq!(
        compare(with("the prompt, on Monday"), with("the prompt, on Friday")).conclusion,
        Safe
    );
}

#[test]
fn a_rule_that_was_put_only_to_old_is_listed_as_not_checked() {
    let mut old = holds();
    old.result.rules.push(ProbeRule::new("a stop string", Reading::Holds));
    let compared = compare(old, holds());
    let listed = compared.claims.iter().find(|it| it.name == "stream: a stop string").unwrap();
    assert_eq!((compared.conclusion, listed.outcome), (Safe, Outcome::NotChecked));
}

#[test]
fn the_cost_that_an_approval_bounds_is_the_rise_and_not_the_level() {
    let loss = |value| probe("fingerprint", Reading::Cost { value, leeway: 0.1 });
    assert_eq!(compare(loss(3.0), loss(3.25)).claims[0].cost, Some(0.25));
}

fn logging(name: &str, severity: Severity, message: &str) -> ProbeRun {
    let findings = vec![Finding { severity, message: message.into(), ..Finding::default() }];
    ProbeRun { findings, ..probe(name, Reading::Holds) }
}

#[test]
fn what_the_server_logs_or_suffers_during_a_probe_counts() {
    use Severity::{Error, Warning};
    let refused = |message| ProbeRun { has_errors: true, ..logging("stream", Error, message) };
    let mut of_the_host = logging("stream", Warning, "Slow disk");
    of_the_host.findings[0].host_noise = true;
    let table: [(&str, ProbeRun, Conclusion); 8] = [
        ("a death", ProbeRun { death: Some("it exited".into()), ..holds() }, NotSafe),
        ("an error", logging("stream", Error, "Lost a frame"), NotSafe),
        ("an allowed error", logging("stream", Error, "A harmless error"), Safe),
        ("an error for a refused request", refused("Bad request"), Safe),
        ("a CUDA fault for a refused request", refused(CUDA), NotSafe),
        ("a warning", logging("stream", Warning, "Slow kernel"), Review),
        ("a warning under load", logging("burst", Warning, "Slow kernel"), Safe),
        ("a warning about the host", of_the_host, Safe),
    ];
    for (name, new, expected) in table {
        let old = probe(&new.result.name, Reading::Holds);
        assert_eq!(compare(old, new.clone()).conclusion, expected, "{name}");
        assert_eq!(compare(new.clone(), new).conclusion, Safe, "{name}, on both sides");
    }
}

#[test]
fn one_error_that_breaks_two_probes_is_one_claim() {
    let failing = |name, cause: &str| {
        probe(
            name,
            Reading::Breaks {
                kind: RuleKind::Exact,
                what: "it fails".into(),
                cause: Some(cause.into()),
            },
        )
    };
    let old = [probed(&[holds(), probe("tools", Reading::Holds)], None).result];
    let worse = |cause| {
        let new = probed(&[failing("stream", "KeyError"), failing("tools", cause)], None).result;
        let claims = compare_case(&old, &[new], &Tolerances::default()).claims;
        claims
            .iter()
            .filter(|it| it.subject == Subject::Probe && it.outcome == Outcome::Worse)
            .count()
    };
    assert_eq!(["KeyError", "TypeError"].map(worse), [1, 2]);
}

/// Five rounds whose median is `seconds`, with the others `spread` times as long or short.
fn timed(seconds: f64, spread: f64) -> ProbeRun {
    in_rounds(&[-1, -1, 0, 1, 1].map(|power| seconds * spread.powi(power)))
}

fn in_rounds(seconds: &[f64]) -> ProbeRun {
    probe(SPEED_PROBE, Reading::Times { rounds: seconds.to_vec(), floor: 0.01 })
}

/// Returns the conclusion, and the boots that each side had. `sides` gives OLD's and NEW's next one.
fn boot_until_sure(sides: impl Fn(usize) -> [ProbeRun; 2]) -> (Conclusion, usize) {
    let (mut old, mut new, tolerances) = (Vec::new(), Vec::new(), Tolerances::default());
    while new.is_empty() || doubt(&old, &new, &tolerances).is_some() {
        let [before, after] = sides(new.len()).map(boot);
        old.push(before);
        new.push(after);
    }
    (compare_case(&old, &new, &tolerances).conclusion, new.len())
}

#[test]
fn a_loss_of_speed_must_be_beyond_the_tolerance_the_noise_and_the_floor_on_every_boot() {
    for (name, before, after, spread, expected) in [
        ("the same", 1.0, [1.0; 3], 1.01, (Safe, 1)),
        ("faster", 1.0, [0.3; 3], 1.01, (Safe, 1)),
        ("within the tolerance", 1.0, [1.09; 3], 1.01, (Safe, 1)),
        ("just beyond it", 1.0, [1.11; 3], 1.01, (NotSafe, 3)),
        ("under the floor", 0.02, [0.029; 3], 1.01, (Safe, 1)),
        ("over the floor", 0.02, [0.031; 3], 1.01, (NotSafe, 3)),
        ("one slow boot", 1.0, [1.15, 1.0, 1.0], 1.01, (Safe, 2)),
        ("one boot that is hardly slower", 1.0, [1.2, 1.2, 1.04], 1.01, (Safe, 3)),
        ("each boot over half the tolerance", 1.0, [1.2, 1.2, 1.06], 1.01, (NotSafe, 3)),
        ("far within the noise", 1.0, [1.2; 3], 1.2, (Safe, 1)),
        ("just within the noise", 1.0, [1.25; 3], 1.1, (Safe, 3)),
        ("just beyond the noise", 1.0, [1.28; 3], 1.1, (NotSafe, 3)),
        ("half the speed, in much noise", 1.0, [2.1; 3], 1.4, (NotSafe, 3)),
        ("noise that further boots settle", 1.0, [1.0; 3], 1.4, (Safe, 2)),
        ("noise that could hide a halving", 1.0, [1.0; 3], 1.7, (Review, 3)),
        ("boots that could hide a halving", 1.0, [4.0, 1.0, 1.0], 1.01, (Review, 3)),
    ] {
        let found = boot_until_sure(|at| [timed(before, spread), timed(after[at], spread)]);
        assert_eq!(found, expected, "{name}");
    }
}

/// These are the milliseconds to the first token of one vLLM 0.36.0 on a CPU, as OLD and as NEW.
#[test]
fn boots_that_agree_by_chance_show_no_loss_within_the_scatter_of_olds_rounds() {
    let old: [&[u32]; 3] = [
        &[148, 217, 200, 155, 156],
        &[248, 220, 191, 175, 217, 192, 196, 209],
        &[225, 184, 179, 160, 148, 149, 222, 223],
    ];
    let new: [&[u32]; 3] = [&[187, 237, 237], &[240, 243, 217], &[230, 213, 234]];
    let times = |rounds: &[u32], factor: f64| {
        in_rounds(&Vec::from_iter(rounds.iter().map(|it| f64::from(*it) / 1000.0 * factor)))
    };
    let slowed = |factor| boot_until_sure(|at| [times(old[at], 1.0), times(new[at], factor)]).0;
    assert_eq!([slowed(1.0), slowed(1.25)], [Safe, NotSafe]);
}

#[test]
fn uneven_rounds_hide_no_halving_and_one_busy_moment_is_no_loss() {
    let (even, stalling): (&[f64], &[f64]) = (&[1.0, 1.01, 0.99], &[1.0, 6.0, 1.01]);
    let two_paces: &[f64] = &[0.18, 0.239, 0.24, 0.238, 0.178];
    for (name, old, new, expected) in [
        ("an erratic NEW", even, [&[1.1, 1.3, 1.3, 1.6, 1.5][..]; 3], NotSafe),
        ("stalls on every boot", even, [stalling; 3], NotSafe),
        ("stalls on one boot", even, [stalling, even, even], Safe),
        ("stalls on both sides", &[1.0, 6.0, 1.01, 1.0, 1.0], [stalling; 3], Safe),
        ("two paces", two_paces, [&[0.24, 0.18, 0.239]; 3], Safe),
        ("two paces, each doubled", two_paces, [&[0.36, 0.478, 0.356]; 3], Review),
        ("an OLD that is mostly busy", &[3.0, 3.03, 1.0], [&[3.1, 3.1, 3.1]; 3], Review),
        ("no rounds", even, [&[]; 3], Review),
    ] {
        let found = boot_until_sure(|at| [in_rounds(old), in_rounds(new[at])]);
        assert_eq!(found.0, expected, "{name}");
    }
}

#[test]
fn a_loss_that_passes_is_within_the_stated_limit() {
    let side = |times: [f64; 3]| times.map(|it| boot(timed(it, 1.01)));
    for (old, new) in [([1.0, 1.6, 1.0], [1.66; 3]), ([1.0, 1.0, 1.08], [1.13, 1.2, 1.2])] {
        let compared = compare_case(&side(old), &side(new), &Tolerances::default());
        let loss = (new.iter().product::<f64>() / old.iter().product::<f64>()).cbrt() - 1.0;
        let limit = compared.claims.iter().find_map(|it| it.visible_loss).unwrap();
        assert!(compared.conclusion == Safe && loss <= limit, "{loss} is beyond {limit}");
    }
}

#[test]
fn a_further_boot_measures_only_the_speed_and_only_while_the_verdict_is_open() {
    let side =
        |seconds, reading| [probed(&[probe("stream", reading), timed(seconds, 1.01)], None).result];
    let wanted = |old: &[CaseResult], new: &[CaseResult]| {
        doubt(old, new, &Tolerances::default()).map(|it| (it.checks, it.speed))
    };
    let (mut old, mut slow) = (side(1.0, Reading::Holds), side(2.0, Reading::Holds));
    assert_eq!(wanted(&old, &slow), Some((false, true)));
    assert_eq!(wanted(&old, &side(2.0, breaks(RuleKind::Exact))), None);
    // A boot without its checks would seem to have mended them.
    old[0].checks[0].passed = false;
    assert_eq!(wanted(&old, &slow), Some((true, true)));
    slow[0].checks[0].passed = false;
    assert_eq!(wanted(&old, &slow), Some((true, true)));
    assert_eq!(wanted(&side(1.0, Reading::Holds), &slow), None);
}

#[test]
fn a_night_has_three_times_the_tolerance_and_confirms_a_loss_on_a_second_boot() {
    let mut baseline = accepted(&[timed(1.0, 1.01)], None);
    let night = |seconds, baseline: &Baseline| {
        let judged = probed(&[timed(seconds, 1.01)], Some(baseline));
        (judged.result.status, judged.slow_figure.is_some())
    };
    assert_eq!([night(1.29, &baseline), night(1.31, &baseline)], [(Passed, false), (Passed, true)]);
    let noisy = accepted(&[timed(1.0, 1.1)], None);
    assert_eq!([night(1.45, &noisy), night(1.55, &noisy)], [(Passed, false), (Passed, true)]);
    assert_eq!(night(1.2, &accepted(&[timed(1.0, 1.4)], None)), (Passed, false));
    assert!(!probed(&[timed(1.29, 1.01)], Some(&baseline)).result.has_new_answers());
    baseline.is_second_boot = true;
    assert_eq!(
        [night(1.29, &baseline), night(1.31, &baseline)],
        [(Passed, false), (Changed, false)]
    );
}

#[test]
fn the_baseline_plays_the_part_of_old() {
    let (sound, broken) = ([holds()], [probe("stream", breaks(RuleKind::Exact))]);
    let night = |probes: &[ProbeRun], baseline: &Baseline| {
        let result = probed(probes, Some(baseline)).result;
        (result.status, result.has_new_answers())
    };
    let baseline = accepted(&sound, None);
    assert_eq!(night(&broken, &Baseline::default()), (Passed, true));
    assert_eq!(night(&sound, &baseline), (Passed, false));
    assert_eq!(night(&broken, &baseline), (Changed, true));
    let lowered = accepted(&broken, Some(&baseline));
    assert_eq!(night(&broken, &lowered), (Passed, false));
    assert_eq!(night(&sound, &lowered), (Passed, true));
    assert_eq!(night(&[probe(BASICS, breaks(RuleKind::Essential))], &baseline).0, Failed);

    let warns = [logging("stream", Severity::Warning, "Slow kernel")];
    assert_eq!(night(&warns, &baseline), (Changed, true));
    assert_eq!(
        night(&warns, &accepted(&sound, Some(&accepted(&warns, Some(&baseline))))),
        (Passed, false)
    );

    // A probe that did not run keeps its baseline, and one that asks more brings it up to date.
    let [mut prevented, mut with_more_time, mut with_another_rule] = [(); 3].map(|()| holds());
    prevented.result.end = ProbeEnd::Prevented;
    with_more_time.result.budget += 1;
    with_another_rule.result.rules[0].name = "another".into();
    assert_eq!(night(&[prevented], &baseline), (Passed, false));
    assert_eq!(night(&[with_more_time], &baseline), (Passed, true));
    assert_eq!(night(&[with_another_rule], &baseline), (Passed, true));
}
