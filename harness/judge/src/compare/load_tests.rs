use model::{
    CaseComparison, CaseResult, CheckResult, Conclusion, LoadStep, Percentiles, Status, Tolerances,
};
use statrs::distribution::{ContinuousCDF, Normal};

use super::{approvals, compare_case, doubt};

/// A step of 200 requests, of two seconds each.
fn step() -> LoadStep {
    let times =
        |p50: f64| Percentiles { p50: Some(p50), p95: Some(1.5 * p50), p99: Some(2.0 * p50) };
    LoadStep {
        concurrency: Some(16),
        requests: 200,
        requests_per_second: 8.0,
        output_tokens_per_second: Some(800.0),
        memory_growth_bytes: Some(0),
        ttft_seconds: times(0.2),
        tpot_seconds: times(0.018),
        latency_seconds: times(2.0),
        output_tokens: Some(100.0),
        asked_output_tokens: Some(100),
        memory_rise_bytes: Some(1_000_000),
        mean_request_seconds: Some(2.0),
        complete: true,
        ..LoadStep::default()
    }
}

fn scale(times: &mut Percentiles, factor: f64) {
    for time in [&mut times.p50, &mut times.p95, &mut times.p99].into_iter().flatten() {
        *time *= factor;
    }
}

/// Returns [`step`] on a server that has `speed` times the speed.
fn at_speed(speed: f64) -> LoadStep {
    let mut step = step();
    step.requests_per_second *= speed;
    step.output_tokens_per_second = Some(800.0 * speed);
    step.mean_request_seconds = Some(2.0 / speed);
    for times in [&mut step.ttft_seconds, &mut step.tpot_seconds, &mut step.latency_seconds] {
        scale(times, 1.0 / speed);
    }
    step
}

fn boot(step: LoadStep) -> CaseResult {
    let check = CheckResult {
        name: "load".into(),
        passed: true,
        model_answered: true,
        load: vec![step],
        ..CheckResult::default()
    };
    CaseResult { status: Status::Passed, checks: vec![check], ..CaseResult::default() }
}

/// Boots both sides for as long as `compare` would, and returns the comparison and the boots a side.
fn compare(
    mut old: impl FnMut(usize) -> LoadStep,
    mut new: impl FnMut(usize) -> LoadStep,
) -> (CaseComparison, usize) {
    let (mut before, mut after, tolerances) = (Vec::new(), Vec::new(), Tolerances::default());
    while before.is_empty() || doubt(&before, &after, &tolerances).is_some() {
        before.push(boot(old(before.len())));
        after.push(boot(new(after.len())));
    }
    (compare_case(&before, &after, &tolerances), before.len())
}

#[test]
fn times_under_the_floor_are_never_in_doubt() {
    let with_token = |seconds| {
        let tpot_seconds = Percentiles { p50: Some(seconds), ..Percentiles::default() };
        LoadStep { tpot_seconds, ..step() }
    };
    let verdict = |seconds| compare(|_| with_token(1e-5), |_| with_token(seconds));
    let (compared, boots) = verdict(9e-4);
    assert_eq!((compared.conclusion, boots), (Conclusion::Safe, 1));
    assert_eq!(verdict(2e-3).0.conclusion, Conclusion::NotSafe);
}

#[test]
fn an_approval_of_one_unclear_figure_covers_no_other() {
    let once = |new| compare_case(&[boot(step())], &[boot(new)], &Tolerances::default());
    let (mut slow_start, mut slow_tokens) = (step(), step());
    scale(&mut slow_start.ttft_seconds, 1.3);
    scale(&mut slow_tokens.tpot_seconds, 1.3);
    let (why, by, when) = Default::default();
    let signature = model::Signature { why, by, when };
    let approval = approvals::propose(&once(slow_start.clone()), |_| true, &signature).unwrap();
    let conclusions = [slow_start, slow_tokens].map(|new| {
        let comparison = model::Comparison { cases: vec![once(new)], ..Default::default() };
        approvals::apply(comparison, std::slice::from_ref(&approval)).conclusion
    });
    assert_eq!(conclusions, [Conclusion::Approved, Conclusion::Review]);
}

#[test]
fn a_loss_counts_over_the_tolerance_the_noise_and_the_floor() {
    use Conclusion::{NotSafe, Review, Safe};
    type Side = fn(usize) -> LoadStep;
    fn leaking(megabytes: u64, requests: u64) -> LoadStep {
        LoadStep { memory_growth_bytes: Some(megabytes * 1_000_000), requests, ..step() }
    }
    fn slow_tail(requests: u64) -> LoadStep {
        let mut step = LoadStep { requests, ..step() };
        step.latency_seconds.p95 = Some(9.0);
        step
    }
    let same: Side = |_| step();
    let rows: [(&str, Side, Side, Conclusion, usize, &str); 21] = [
        ("the same", same, same, Safe, 1, "passed on both"),
        ("faster", same, |_| at_speed(1.5), Safe, 1, "passed on both"),
        ("within the tolerance", same, |_| at_speed(0.93), Safe, 2, "passed on both"),
        (
            "over the tolerance",
            same,
            |_| at_speed(0.85),
            NotSafe,
            2,
            "output tokens a second fell 15%: 800 -> 680 (load at concurrency 16; noise 0.0% over 2 boots a side)",
        ),
        // One slow boot is no regression, and no proof of none.
        (
            "one slow boot",
            same,
            |boot| at_speed(if boot == 0 { 0.3 } else { 1.0 }),
            Review,
            5,
            "too noisy to tell",
        ),
        (
            "noisy boots",
            same,
            |boot| at_speed([0.6, 1.3][boot % 2]),
            Review,
            5,
            "too noisy to tell",
        ),
        // From 2 ms to 4 ms a request.
        ("under the floor", |_| at_speed(1000.0), |_| at_speed(500.0), Safe, 2, "passed on both"),
        ("a slow tail", same, |_| slow_tail(200), NotSafe, 2, "p95 latency rose 200%"),
        ("a tail of two requests", same, |_| slow_tail(50), Safe, 1, "passed on both"),
        ("a leak", same, |_| leaking(200, 200), NotSafe, 2, "memory growth rose: 0 MB -> 200 MB"),
        ("a small leak", same, |_| leaking(10, 200), Safe, 1, "passed on both"),
        // Both fill a cache at 5 MB a request, and NEW gets further.
        (
            "a cache that fills",
            |_| leaking(1000, 200),
            |_| leaking(2000, 400),
            Safe,
            1,
            "passed on both",
        ),
        (
            "a busy machine",
            same,
            |_| LoadStep { speed_not_judged: Some("busy".into()), ..at_speed(0.1) },
            Review,
            1,
            "speed (busy)",
        ),
        (
            "a leak on a busy machine",
            |_| LoadStep { speed_not_judged: Some("busy".into()), ..step() },
            |_| leaking(200, 200),
            NotSafe,
            2,
            "memory growth",
        ),
        (
            "other lengths",
            same,
            |_| LoadStep {
                output_tokens: Some(10.0),
                asked_output_tokens: Some(10),
                ..at_speed(3.0)
            },
            Review,
            1,
            "100 tokens on OLD and 10 on NEW",
        ),
        (
            "another concurrency",
            same,
            |_| LoadStep { concurrency: Some(8), ..step() },
            Review,
            1,
            "only OLD ran load at concurrency 16",
        ),
        (
            "slower at a rate",
            |_| LoadStep { concurrency: None, rate: Some(5.0), ..step() },
            |_| LoadStep { concurrency: None, rate: Some(5.0), ..at_speed(0.5) },
            NotSafe,
            2,
            "median latency rose 100%: 2.00 s -> 4.00 s (load at rate 5/s",
        ),
        (
            "answers that end too soon",
            same,
            |_| LoadStep { output_tokens: Some(80.0), ..step() },
            NotSafe,
            1,
            "answers end too soon, despite ignore_eos: 100 tokens -> 80",
        ),
        (
            "requests that stall",
            same,
            |_| LoadStep { mean_request_seconds: Some(2.6), ..step() },
            NotSafe,
            2,
            "mean time a request rose 30%",
        ),
        (
            "memory that rises unevenly",
            same,
            |_| LoadStep { memory_rise_bytes: Some(120_000_000), ..step() },
            Review,
            1,
            "1 MB on OLD and 120 MB on NEW",
        ),
        ("OLD was slower", |_| at_speed(0.5), same, Safe, 1, "passed on both"),
    ];
    for (name, old, new, conclusion, boots, reason) in rows {
        let (found, used) = compare(old, new);
        assert_eq!((found.conclusion, used), (conclusion, boots), "{name}: {}", found.reason);
        assert!(found.reason.contains(reason), "{name}: {}", found.reason);
    }
}

fn compare_once(old: LoadStep, new: LoadStep) -> CaseComparison {
    compare_case(&[boot(old)], &[boot(new)], &Tolerances::default())
}

#[test]
fn a_tail_that_only_p99_shows_is_judged() {
    let with_p99 = |seconds| {
        let mut step = LoadStep { requests: 600, ..step() };
        step.ttft_seconds.p99 = Some(seconds);
        move |_| step.clone()
    };
    let (found, _) = compare(with_p99(0.4), with_p99(1.0));
    assert!(
        found.conclusion == Conclusion::NotSafe && found.reason.starts_with("p99 time to first")
    );
    assert_eq!(compare(with_p99(0.4), with_p99(0.55)).0.conclusion, Conclusion::Safe);
}

#[test]
fn more_defective_answers_count_once_chance_cannot_explain_them() {
    use Conclusion::{NotSafe, Review, Safe};
    let with = |defective_answers| LoadStep { answers_read: 64, defective_answers, ..step() };
    let found = [0, 3, 7, 14, 64].map(|defects| compare_once(with(0), with(defects)).conclusion);
    assert_eq!(found, [Safe, Safe, Review, NotSafe, NotSafe]);
    assert_eq!(compare_once(with(14), with(14)).conclusion, Safe);
    let (found, boots) = compare(|_| with(0), |_| with(3));
    assert_eq!((found.conclusion, boots), (NotSafe, 4));
}

#[test]
fn a_replay_whose_answers_shrink_shows_no_speed_even_under_a_duration() {
    let replay = |requests, lengths: [u64; 4]| LoadStep {
        requests,
        asked_output_tokens: None,
        output_tokens_by_request: (0..)
            .zip(lengths)
            .map(|(at, it): (u8, _)| (at.to_string(), it))
            .collect(),
        ..step()
    };
    let found = compare_once(replay(200, [40; 4]), replay(800, [10; 4]));
    assert!(
        found.conclusion == Conclusion::Review && found.reason.contains("40 tokens on OLD and 10")
    );
    let sampled = compare_once(replay(200, [40; 4]), replay(210, [10, 60, 20, 55]));
    assert_eq!(sampled.conclusion, Conclusion::Safe);
}

#[test]
fn loads_that_sent_other_traffic_are_not_compared() {
    let sending = |traffic: &str| {
        let mut case = boot(step());
        case.checks[0].traffic = Some(traffic.to_owned());
        [case]
    };
    let conclusion =
        |new| compare_case(&sending("a"), &sending(new), &Tolerances::default()).conclusion;
    assert_eq!(["a", "b"].map(conclusion), [Conclusion::Safe, Conclusion::Review]);
}

#[test]
fn each_figure_has_its_own_limit() {
    type Setter = fn(&mut LoadStep, f64);
    // Each row has OLD's value, one of NEW's within the limit and one beyond it, over so many requests.
    let rows: [(&str, Setter, [f64; 3], u64); 13] = [
        ("audio", |it, value| it.audio_seconds_per_second = Some(value), [100.0, 92.0, 89.0], 200),
        ("a median", |it, value| it.ttft_seconds.p50 = Some(value), [0.2, 0.215, 0.225], 200),
        ("a tiny median", |it, value| it.ttft_seconds.p50 = Some(value), [0.01, 0.014, 0.016], 200),
        (
            "a tiny time a token",
            |it, value| it.tpot_seconds.p50 = Some(value),
            [0.002, 0.0028, 0.0032],
            200,
        ),
        ("p95", |it, value| it.ttft_seconds.p95 = Some(value), [1.0, 1.08, 1.12], 100),
        ("p95 of few requests", |it, value| it.ttft_seconds.p95 = Some(value), [1.0, 2.9, 3.1], 99),
        ("p95 a token", |it, value| it.tpot_seconds.p95 = Some(value), [0.1, 0.145, 0.155], 100),
        (
            "a tiny p95 a token",
            |it, value| it.tpot_seconds.p95 = Some(value),
            [0.01, 0.019, 0.021],
            100,
        ),
        ("p99", |it, value| it.latency_seconds.p99 = Some(value), [1.0, 1.45, 1.55], 500),
        ("a tiny p99", |it, value| it.latency_seconds.p99 = Some(value), [0.05, 0.095, 0.105], 500),
        (
            "a tiny p99 of few requests",
            |it, value| it.latency_seconds.p99 = Some(value),
            [0.1, 0.34, 0.36],
            499,
        ),
        (
            "peak memory",
            |it, value| it.peak_memory_bytes = Some(value as u64),
            [1e10, 1.19e10, 1.21e10],
            200,
        ),
        (
            "peak GPU memory",
            |it, value| it.peak_gpu_memory_bytes = Some(value as u64),
            [1e10, 1.09e10, 1.11e10],
            200,
        ),
    ];
    for (name, set, [before, within, beyond], requests) in rows {
        let side = |value| {
            move |_| {
                let mut step = LoadStep { requests, ..step() };
                set(&mut step, value);
                step
            }
        };
        let found = [within, beyond].map(|after| compare(side(before), side(after)).0.conclusion);
        assert_eq!(found, [Conclusion::Safe, Conclusion::NotSafe], "{name}");
    }
}

#[test]
fn a_load_without_tokens_is_judged_by_its_requests_a_second() {
    let side = |requests_per_second| {
        move |_| LoadStep { requests_per_second, output_tokens_per_second: None, ..step() }
    };
    let found = [7.5, 7.0].map(|after| compare(side(8.0), side(after)).0.conclusion);
    assert_eq!(found, [Conclusion::Safe, Conclusion::NotSafe]);
}

#[test]
fn the_engines_counters_may_get_a_fifth_worse() {
    type Setter = fn(&mut LoadStep, f64);
    let rows: [(&str, Setter, [f64; 4]); 4] = [
        (
            "rare preemptions",
            |it, value| it.engine.preemptions = Some(value),
            [20.0, 0.0, 58.0, 62.0],
        ),
        (
            "frequent preemptions",
            |it, value| it.engine.preemptions = Some(value),
            [1000.0, 0.0, 1190.0, 1210.0],
        ),
        (
            "the prefix cache",
            |it, value| it.engine.prefix_cache_hit_rate = Some(value),
            [0.6, 1.0, 0.41, 0.39],
        ),
        (
            "the media cache",
            |it, value| it.engine.media_cache_hit_rate = Some(value),
            [0.6, 1.0, 0.41, 0.39],
        ),
    ];
    for (name, set, values) in rows {
        let with = |value| {
            let mut step = step();
            set(&mut step, value);
            step
        };
        let is_safe =
            |after| compare_once(with(values[0]), with(after)).conclusion == Conclusion::Safe;
        assert_eq!(values.map(is_safe), [true, true, true, false], "{name}");
    }
}

#[test]
fn memory_that_rises_unevenly_may_double_for_as_many_requests() {
    let rising = |megabytes: u64, requests| LoadStep {
        memory_rise_bytes: Some(megabytes * 1_000_000),
        requests,
        ..step()
    };
    let is_safe = |(megabytes, requests)| {
        compare_once(rising(100, 200), rising(megabytes, requests)).conclusion == Conclusion::Safe
    };
    assert_eq!(
        [(264, 200), (265, 200), (464, 400), (465, 400), (264, 100)].map(is_safe),
        [true, false, true, false, true]
    );
}

#[test]
fn answers_are_cut_only_if_old_had_the_asked_length_and_new_is_clearly_shorter() {
    use Conclusion::{NotSafe, Review, Safe};
    let with = |tokens| LoadStep { output_tokens: Some(tokens), ..step() };
    let found = [(100.0, 96.0), (100.0, 94.0), (100.0, 120.0), (90.0, 50.0)];
    let found = found.map(|(old, new)| compare_once(with(old), with(new)).conclusion);
    assert_eq!(found, [Safe, NotSafe, Review, Review]);
}

#[test]
fn prompts_of_other_lengths_are_other_work_unless_one_side_got_further_into_a_file() {
    let is_safe = |(asked_output_tokens, requests)| {
        let sending = |tokens, requests| LoadStep {
            input_tokens: Some(tokens),
            asked_output_tokens,
            requests,
            ..step()
        };
        compare_once(sending(100.0, 200), sending(50.0, requests)).conclusion == Conclusion::Safe
    };
    assert_eq!([(None, 200), (Some(100), 210), (None, 210)].map(is_safe), [false, false, true]);
}

#[test]
fn a_load_that_fails_on_both_sides_is_worse_if_it_fails_at_an_earlier_step() {
    let failing_at = |steps: usize| {
        let mut case = boot(step());
        let at = |at| LoadStep { concurrency: Some(at), complete: at < steps, ..step() };
        case.checks[0] = CheckResult {
            passed: false,
            load: (1..=steps).map(at).collect(),
            ..case.checks[0].clone()
        };
        [case]
    };
    let conclusion =
        |steps| compare_case(&failing_at(2), &failing_at(steps), &Tolerances::default()).conclusion;
    assert_eq!(
        [1, 2, 3].map(conclusion),
        [Conclusion::NotSafe, Conclusion::Review, Conclusion::Review]
    );
}

#[test]
fn a_bisection_skips_a_build_whose_lost_figure_is_in_doubt() {
    use crate::bisection::BuildState::{Bad, Good, Skipped};
    let tokens = |rate| LoadStep { output_tokens_per_second: Some(rate), ..step() };
    let (good, tolerances) = ([boot(step())], Tolerances::default());
    let sought = compare_once(step(), tokens(200.0));
    for (name, tried, expected) in [
        ("as fast", step(), Good),
        ("as slow", tokens(200.0), Bad),
        ("in doubt", tokens(700.0), Skipped),
        (
            "in doubt about another figure",
            LoadStep { mean_request_seconds: Some(2.3), ..step() },
            Good,
        ),
        ("without the figure", LoadStep { output_tokens_per_second: None, ..step() }, Skipped),
        ("without another figure", LoadStep { mean_request_seconds: None, ..step() }, Good),
    ] {
        let state = crate::bisection::build_state(&good, &sought, &[boot(tried)], &tolerances);
        assert_eq!(state, expected, "{name}");
    }
}

#[test]
fn two_stored_runs_prove_only_a_loss_of_half_the_speed() {
    let conclusion = |speed| {
        compare_case(&[boot(step())], &[boot(at_speed(speed))], &Tolerances::default()).conclusion
    };
    assert_eq!(
        [0.97, 0.8, 0.4].map(conclusion),
        [Conclusion::Safe, Conclusion::Review, Conclusion::NotSafe]
    );
}

/// Returns how many of 1,000 comparisons end in NOT SAFE and in REVIEW, and the mean boots a side.
/// Each figure of each boot is off by 3%, by one draw for all if they `move_together`.
fn simulate(new: &LoadStep, move_together: bool) -> (usize, usize, f64) {
    let random = std::cell::RefCell::new(fastrand::Rng::with_seed(14));
    let draw = || Normal::new(1.0, 0.03).unwrap().inverse_cdf(random.borrow_mut().f64());
    let noisy = |mut step: LoadStep| {
        let common = draw();
        let factor = || if move_together { common } else { draw() };
        step.output_tokens_per_second = step.output_tokens_per_second.map(|it| it * factor());
        step.mean_request_seconds = step.mean_request_seconds.map(|it| it / factor());
        for times in [&mut step.ttft_seconds, &mut step.tpot_seconds, &mut step.latency_seconds] {
            scale(times, 1.0 / factor());
        }
        step
    };
    let ends: Vec<_> =
        (0..1000).map(|_| compare(|_| noisy(step()), |_| noisy(new.clone()))).collect();
    let share = |wanted| ends.iter().filter(|(case, _)| case.conclusion == wanted).count();
    let boots: usize = ends.iter().map(|(_, boots)| boots).sum();
    (share(Conclusion::NotSafe), share(Conclusion::Review), boots as f64 / 1000.0)
}

#[test]
fn with_3_percent_noise_equal_builds_pass_and_a_15_percent_loss_is_caught() {
    let less_throughput = LoadStep { output_tokens_per_second: Some(680.0), ..step() };
    let mut more_latency = step();
    scale(&mut more_latency.latency_seconds, 1.15);
    for move_together in [true, false] {
        for (name, new, wanted) in [
            ("equal builds", step(), 0..=10),
            ("15% slower in all", at_speed(0.85), 950..=1000),
            ("15% less throughput alone", less_throughput.clone(), 950..=1000),
            ("15% more latency alone", more_latency.clone(), 950..=1000),
        ] {
            let (not_safe, review, boots) = simulate(&new, move_together);
            let noise = if move_together { "shared" } else { "independent" };
            println!(
                "{name}, {noise} noise: of 1,000, {not_safe} NOT SAFE and {review} REVIEW, after {boots:.1} boots a side"
            );
            assert!(wanted.contains(&not_safe), "{name}: {not_safe}");
        }
    }
}
