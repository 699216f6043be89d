//! The tables and charts of a case's loads. In a comparison, OLD and NEW share each of them.

use model::support::text::duration;
use model::{Figure, FigureChange, LoadStep, TimeSlice, Trend};
use serde::Serialize;

use super::PageSide;
use super::plot::{HEADROOM, percent};

const COLUMNS: [Figure; 6] = [
    Figure::TtftP50,
    Figure::TtftP95,
    Figure::TpotP50,
    Figure::LatencyP50,
    Figure::LatencyP95,
    Figure::MemoryGrowth,
];

#[derive(Serialize)]
pub struct LoadView {
    name: String,
    throughput: &'static str,
    /// Each row is a step, a side's name, and its cells.
    rows: Vec<(String, &'static str, Vec<String>)>,
    changes: Vec<ChangeRow>,
    charts: Vec<Chart>,
}

#[derive(Serialize)]
struct ChangeRow {
    step: String,
    figure: &'static str,
    old: String,
    new: String,
    noise: String,
    trend: Trend,
}

#[derive(Serialize)]
struct Chart {
    title: String,
    highest: String,
    from: String,
    to: String,
    lines: Vec<ChartLine>,
}

#[derive(Serialize)]
struct ChartLine {
    side: &'static str,
    /// Each is a position in percent of the box, and a caption.
    points: Vec<(f64, f64, String)>,
}

/// The steps of one load on one side.
type SideSteps<'a> = (&'static str, &'a [LoadStep]);
/// A place from 0 to 1 along the chart, a value, and words for the place.
type Reading = (f64, f64, String);

/// `changes` are the figures that a comparison has judged.
pub fn views(sides: &[PageSide], changes: &[FigureChange]) -> Vec<LoadView> {
    let mut views: Vec<LoadView> = Vec::new();
    for check in sides.iter().flat_map(|side| &side.case.checks).filter(|it| !it.load.is_empty()) {
        if views.iter().any(|view| view.name == check.name) {
            continue;
        }
        let mut steps: Vec<SideSteps> = Vec::new();
        for side in sides.iter().rev() {
            let same = side.case.checks.iter().find(|it| it.name == check.name);
            steps.extend(same.map(|it| (side.name, it.load.as_slice())));
        }
        views.push(view(&check.name, &steps, changes));
    }
    views
}

fn view(name: &str, sides: &[SideSteps], changes: &[FigureChange]) -> LoadView {
    let longest =
        sides.iter().map(|(_, steps)| *steps).max_by_key(|steps| steps.len()).unwrap_or_default();
    let labels: Vec<String> = longest.iter().map(LoadStep::label).collect();
    let throughput = longest.first().map_or(Figure::RequestsPerSecond, LoadStep::throughput_figure);
    let mut rows = Vec::new();
    for label in &labels {
        for (side, steps) in sides {
            rows.extend(
                steps
                    .iter()
                    .find(|it| it.label() == *label)
                    .map(|step| (label.clone(), *side, cells(step, throughput))),
            );
        }
    }
    let mut charts = Vec::new();
    for figure in [Figure::LatencyP50, Figure::LatencyP95, throughput] {
        charts.extend(over_steps(figure, &labels, sides));
    }
    for label in &labels {
        charts.extend(over_time(Figure::LatencyP50, "mean latency", label, sides, |slice| {
            Some(slice.mean_latency_seconds)
        }));
    }
    if let Some(label) = labels.last() {
        charts.extend(over_time(Figure::MemoryGrowth, "memory", label, sides, |slice| {
            Some(slice.memory_bytes? as f64)
        }));
    }
    let changes = changes.iter().filter(|change| change.check == name).map(change_row).collect();
    LoadView { name: name.to_owned(), throughput: throughput.label(), rows, changes, charts }
}

fn cells(step: &LoadStep, throughput: Figure) -> Vec<String> {
    let failed = if step.failed > 0 { format!(" ({} failed)", step.failed) } else { String::new() };
    let mut cells = vec![format!("{}{failed}", step.requests)];
    for figure in [throughput].into_iter().chain(COLUMNS) {
        cells.push(figure.of(step).map(|value| figure.show(value)).unwrap_or_default());
    }
    let engine = &step.engine;
    for count in [engine.preemptions, engine.most_waiting] {
        cells.push(count.map(|count| count.to_string()).unwrap_or_default());
    }
    for share in [engine.prefix_cache_hit_rate, engine.media_cache_hit_rate] {
        cells.push(share.map(|share| format!("{:.0}%", share * 100.0)).unwrap_or_default());
    }
    cells
}

fn change_row(change: &FigureChange) -> ChangeRow {
    let FigureChange { figure, boots, .. } = *change;
    ChangeRow {
        step: change.step.clone(),
        figure: figure.label(),
        old: figure.show(change.old),
        new: figure.show(change.new),
        noise: change.noise.map_or("unknown".to_owned(), |noise| {
            format!("{:.1}% over {boots} boots", noise * 100.0)
        }),
        trend: change.trend,
    }
}

fn over_steps(figure: Figure, labels: &[String], sides: &[SideSteps]) -> Option<Chart> {
    let [first, .., last] = labels else { return None };
    let reading = |step: &LoadStep| {
        let position = labels.iter().position(|label| *label == step.label())?;
        Some((
            position as f64 / (labels.len() - 1) as f64,
            figure.of(step).filter(|_| step.complete)?,
            step.label(),
        ))
    };
    let lines =
        sides.iter().map(|(side, steps)| (*side, steps.iter().filter_map(reading).collect()));
    chart(figure.label().to_owned(), figure, (first.clone(), last.clone()), lines.collect())
}

/// `figure` only says how to show the values.
fn over_time(
    figure: Figure,
    what: &str,
    label: &str,
    sides: &[SideSteps],
    value: fn(&TimeSlice) -> Option<f64>,
) -> Option<Chart> {
    let steps: Vec<(&'static str, &LoadStep)> = sides
        .iter()
        .filter_map(|(side, steps)| Some((*side, steps.iter().find(|it| it.label() == label)?)))
        .collect();
    let seconds = steps.iter().map(|(_, step)| step.seconds).fold(f64::MIN_POSITIVE, f64::max);
    let reading =
        |slice: &TimeSlice| Some((slice.seconds / seconds, value(slice)?, duration(slice.seconds)));
    let lines = steps
        .iter()
        .map(|(side, step)| (*side, step.timeline.iter().filter_map(reading).collect()));
    chart(
        format!("{what} over time, at {label}"),
        figure,
        ("0s".to_owned(), duration(seconds)),
        lines.collect(),
    )
}

/// Returns `None` if there is no line to draw. The axis starts at zero, so that noise looks like noise.
fn chart(
    title: String,
    figure: Figure,
    (from, to): (String, String),
    lines: Vec<(&'static str, Vec<Reading>)>,
) -> Option<Chart> {
    lines.iter().find(|(_, readings)| readings.len() > 1)?;
    let highest = lines
        .iter()
        .flat_map(|(_, readings)| readings)
        .map(|it| it.1)
        .fold(f64::MIN_POSITIVE, f64::max);
    let line = |(side, readings): (&'static str, Vec<Reading>)| {
        let point = |(x, value, place): Reading| {
            (
                percent(0.03 + 0.94 * x),
                percent(1.0 - value / (highest * HEADROOM)),
                format!("{side} {place}: {}", figure.show(value)).trim().to_owned(),
            )
        };
        ChartLine { side, points: readings.into_iter().map(point).collect() }
    };
    Some(Chart {
        title,
        highest: figure.show(highest),
        from,
        to,
        lines: lines.into_iter().map(line).collect(),
    })
}
