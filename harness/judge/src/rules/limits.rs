//! Compares the steps of a load with its `limits`.

use model::{Claim, Figure, FigureUnit, LoadStep, Subject};
use suite::LoadLimits;

/// Returns a line for each limit that is broken, and the limits that could not be judged.
pub fn judge(limits: &LoadLimits, steps: &[LoadStep]) -> (Vec<String>, Vec<Claim>) {
    let (mut broken, mut not_checked) = (Vec::new(), Vec::new());
    for (&figure, &limit) in &limits.0 {
        let judged =
            steps.iter().filter(|step| figure.unit() == FigureUnit::Bytes || step.shows_speed());
        let values: Vec<(f64, &LoadStep)> =
            judged.filter_map(|step| Some((figure.of(step)?, step))).collect();
        let name = format!("the limit on {}", figure.key());
        let is_whole = values.len() == steps.len();
        let highest = values.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
        let is_floor = figure.unit() == FigureUnit::PerSecond;
        // One step is enough to reach a throughput, and one is enough to break any other limit.
        let is_reached = is_floor && highest.is_some_and(|(value, _)| value >= limit);
        let breaks_it = |(value, _): &(f64, &LoadStep)| {
            if is_floor { is_whole && !is_reached } else { *value > limit }
        };
        if let Some((value, step)) = highest.filter(breaks_it) {
            let side = if is_floor { "under" } else { "over" };
            let (value, limit) = (figure.show(value), figure.show(limit));
            let (key, step) = (figure.key(), step.label());
            broken.push(format!("{key} is {value}, {side} the limit of {limit} (at {step})"));
        } else if let Some(rise) =
            steps.iter().filter_map(|it| late_rise(figure, it)).find(|it| *it > limit)
        {
            let why = format!(
                "memory rose by {} in steps; a longer load may tell if that goes on",
                figure.show(rise)
            );
            not_checked.push(Claim::not_checked(Subject::Figure, name, why));
        } else if !is_whole && !is_reached {
            let why = match steps.iter().find(|step| !step.shows_speed()) {
                Some(step) if figure.unit() != FigureUnit::Bytes => step
                    .speed_not_judged
                    .as_deref()
                    .unwrap_or("a step's answers had another length than `output_tokens`"),
                _ => "a step gave no value for it",
            };
            not_checked.push(Claim::not_checked(Subject::Figure, name, why));
        }
    }
    (broken, not_checked)
}

fn late_rise(figure: Figure, step: &LoadStep) -> Option<f64> {
    match figure {
        Figure::MemoryGrowth => Some(step.late_rise_bytes? as f64),
        Figure::GpuMemoryGrowth => Some(step.late_gpu_rise_bytes? as f64),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use model::{Figure, Percentiles};

    use super::*;

    /// Returns how many limits `step` breaks, and how many it leaves unchecked.
    fn judged(figure: Figure, limit: f64, step: LoadStep) -> (usize, usize) {
        let (broken, not_checked) = judge(&LoadLimits([(figure, limit)].into()), &[step]);
        (broken.len(), not_checked.len())
    }

    #[test]
    fn answers_of_another_length_meet_no_limit() {
        let step = |tokens| LoadStep {
            output_tokens: Some(tokens),
            asked_output_tokens: Some(100),
            output_tokens_per_second: Some(500.0),
            mean_request_seconds: Some(0.5),
            ..LoadStep::default()
        };
        for (figure, limit) in [(Figure::MeanRequest, 1.0), (Figure::OutputTokensPerSecond, 400.0)]
        {
            let found = [2.0, 100.0, 1000.0].map(|tokens| judged(figure, limit, step(tokens)));
            assert_eq!(found, [(0, 1), (0, 0), (0, 1)], "{figure:?}");
        }
    }

    #[test]
    fn memory_that_rises_in_steps_beyond_the_limit_is_not_checked() {
        let step = |late| LoadStep {
            memory_growth_bytes: Some(0),
            gpu_memory_growth_bytes: Some(0),
            late_rise_bytes: Some(late),
            late_gpu_rise_bytes: Some(late),
            ..LoadStep::default()
        };
        for figure in [Figure::MemoryGrowth, Figure::GpuMemoryGrowth] {
            assert_eq!([30, 31].map(|late| judged(figure, 30.0, step(late))), [(0, 0), (0, 1)]);
        }
    }

    #[test]
    fn a_time_holds_at_every_step_and_a_throughput_at_the_best() {
        let step = |concurrency, tokens, ttft| LoadStep {
            concurrency: Some(concurrency),
            output_tokens_per_second: Some(tokens),
            ttft_seconds: Percentiles { p95: Some(ttft), ..Percentiles::default() },
            ..LoadStep::default()
        };
        let sound = [step(1, 100.0, 0.1), step(16, 900.0, 0.5)];
        let unjudged = [
            sound[0].clone(),
            LoadStep { speed_not_judged: Some("busy".into()), ..sound[1].clone() },
        ];
        for (steps, figure, limit, problem, is_judged) in [
            (&sound, Figure::OutputTokensPerSecond, 900.0, "", true),
            (
                &sound,
                Figure::OutputTokensPerSecond,
                901.0,
                "output_tokens_per_second is 900, under the limit of 901 (at concurrency 16)",
                true,
            ),
            (&sound, Figure::TtftP95, 0.5, "", true),
            (
                &sound,
                Figure::TtftP95,
                0.2,
                "ttft_p95 is 500 ms, over the limit of 200 ms (at concurrency 16)",
                true,
            ),
            (&sound, Figure::MemoryGrowth, 1e6, "", false),
            (&unjudged, Figure::OutputTokensPerSecond, 500.0, "", false),
            (&unjudged, Figure::OutputTokensPerSecond, 50.0, "", true),
            (&unjudged, Figure::TtftP95, 0.2, "", false),
            (
                &unjudged,
                Figure::TtftP95,
                0.05,
                "ttft_p95 is 100 ms, over the limit of 50.0 ms (at concurrency 1)",
                true,
            ),
        ] {
            let (found, not_checked) = judge(&LoadLimits([(figure, limit)].into()), steps);
            assert_eq!(found.concat(), problem);
            assert_eq!(not_checked.is_empty(), is_judged, "{figure:?} {limit}");
        }
    }
}
