use model::{
    CaseComparison, CaseResult, CheckResult, Conclusion, LoadStep, Percentiles, Status, Tolerances,
};
use statrs::distribution::{ContinuousCDF, Normal};

use super::{compare_case, needs_more_boots};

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
    while before.is_empty() || needs_more_boots(&before, &after, &tolerances) {
        before.push(boot(old(before.len())));
        after.push(boot(new(after.len())));
    }
    (compare_case(&before, &after, &tolerances), before.len())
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
