//! The geometry of the boot timeline and of the plots over nights, in percent of their boxes.

use model::support::text::duration;
use model::{BootPhase, CaseHistory, CaseResult, Figure, PastFigure, PastResult, Status};
use serde::Serialize;

use super::axis::{Axis, percent};
use crate::report::wording;

const NIGHTS_SHOWN: usize = 14;
const DAYS_LABELLED: usize = 3;

#[derive(Serialize)]
pub struct TimelineBar {
    /// This is `None` for the time that the log does not account for.
    phase: Option<BootPhase>,
    label: &'static str,
    seconds: f64,
    width: f64,
}

fn phases(case: &CaseResult) -> impl Iterator<Item = (BootPhase, f64)> {
    let spans = case.log.iter().flat_map(|log| &log.timeline);
    spans.filter_map(|span| Some((span.phase, span.seconds.filter(|&seconds| seconds > 0.0)?)))
}

pub fn boot_seconds(case: &CaseResult) -> f64 {
    phases(case).map(|(_, seconds)| seconds).sum::<f64>().max(case.timings.boot.unwrap_or(0.0))
}

/// Returns the phases of a boot, on a scale where `longest` seconds fill the width.
pub fn timeline(case: &CaseResult, longest: f64) -> Vec<TimelineBar> {
    let logged: f64 = phases(case).map(|(_, seconds)| seconds).sum();
    let bar = |phase, label, seconds: f64| TimelineBar {
        phase,
        label,
        seconds,
        width: percent(seconds / longest),
    };
    // Python imports for many seconds before vLLM logs its first time.
    let silent =
        Some(boot_seconds(case) - logged).filter(|&seconds| logged > 0.0 && seconds >= 1.0);
    let silent = silent.map(|seconds| bar(None, "before the log begins", seconds));
    silent
        .into_iter()
        .chain(phases(case).map(|(phase, seconds)| bar(Some(phase), phase.label(), seconds)))
        .collect()
}

#[derive(Serialize)]
pub struct NightMark {
    status: Status,
    title: String,
}

pub fn nights(history: &CaseHistory) -> Vec<NightMark> {
    let recent = &history.results[history.results.len().saturating_sub(NIGHTS_SHOWN)..];
    let night = |result: &PastResult| NightMark {
        status: result.status,
        title: caption(result, result.status.label()),
    };
    if recent.len() > 1 { recent.iter().map(night).collect() } else { Vec::new() }
}

#[derive(Serialize)]
pub struct Plot {
    title: String,
    latest: String,
    x: Axis,
    y: Axis,
    points: Vec<Point>,
    /// The build changed at these positions.
    new_builds: Vec<f64>,
}

#[derive(Serialize)]
struct Point {
    x: f64,
    y: f64,
    status: Status,
    title: String,
}

type Measure = (&'static str, fn(&PastResult) -> Option<f64>, fn(f64) -> String);

const MEASURES: [Measure; 4] = [
    ("Boot time", |result| result.boot_seconds, duration),
    ("KV cache, tokens", |result| result.kv_cache_tokens, |tokens| format!("{tokens:.0}")),
    ("Word errors", |result| result.wer, wording::percent),
    ("First request", |result| result.first_request_seconds, |it| Figure::LatencyP50.show(it)),
];

/// Returns a plot for each measure.
pub fn plots(history: &CaseHistory) -> Vec<Plot> {
    let results = &history.results;
    let days = Vec::from_iter(results.iter().map(|it| it.started.strftime("%b %-d").to_string()));
    let plot = |title: String,
                measure: &dyn Fn(&PastResult) -> Option<f64>,
                show: &dyn Fn(f64) -> String| {
        let values: Vec<(usize, f64)> = results
            .iter()
            .enumerate()
            .filter_map(|(index, result)| Some((index, measure(result)?)))
            .collect();
        let [_, .., (_, latest)] = values[..] else { return None };
        let highest = values.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        let (x, y) = (Axis::of_labels(&days, DAYS_LABELLED), Axis::up_to(highest, show));
        let point = |&(index, value): &(usize, f64)| Point {
            x: x.position(index as f64 + 0.5),
            y: y.position(value),
            status: results[index].status,
            title: caption(&results[index], &show(value)),
        };
        let builds: Vec<(usize, &String)> = results
            .iter()
            .enumerate()
            .filter_map(|(index, result)| Some((index, result.build.as_ref()?)))
            .collect();
        let changes = builds.windows(2).filter(|pair| pair[0].1 != pair[1].1);
        Some(Plot {
            title,
            latest: show(latest),
            points: values.iter().map(point).collect(),
            new_builds: changes.map(|pair| x.position(pair[1].0 as f64)).collect(),
            x,
            y,
        })
    };
    let mut plots: Vec<Plot> = MEASURES
        .iter()
        .filter_map(|(title, measure, show)| plot((*title).to_owned(), measure, show))
        .collect();
    let last_measured = results.iter().rev().find(|result| !result.load.is_empty());
    for PastFigure { check, step, figure, .. } in
        last_measured.into_iter().flat_map(|result| &result.load)
    {
        let measure = |result: &PastResult| {
            let same = result
                .load
                .iter()
                .find(|it| (&it.check, &it.step, &it.figure) == (check, step, figure));
            same.map(|it| it.value)
        };
        plots.extend(plot(format!("{check} at {step}: {}", figure.label()), &measure, &|value| {
            figure.show(value)
        }));
    }
    plots
}

fn caption(result: &PastResult, what: &str) -> String {
    let build = result.build.as_ref().map(|build| format!(", {build}")).unwrap_or_default();
    format!("{what}: {}{build}", wording::moment(result.started))
}
