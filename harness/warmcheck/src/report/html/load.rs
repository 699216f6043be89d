//! The tables and charts of a case's loads. In a comparison, OLD and NEW share each of them.

use model::support::text::duration;
use model::{Figure, FigureChange, LoadStep, TimeSlice, Trend};
use serde::Serialize;

use super::PageSide;
use super::axis::Axis;

const STEPS_LABELLED: usize = 6;
const FIGURE_COLUMNS: [(&str, Figure); 6] = [
    ("first token", Figure::TtftP50),
    ("first token, p95", Figure::TtftP95),
    ("per token", Figure::TpotP50),
    ("latency", Figure::LatencyP50),
    ("latency, p95", Figure::LatencyP95),
    ("memory growth", Figure::MemoryGrowth),
];

#[derive(Serialize)]
pub struct LoadView {
    name: String,
    /// The headings of the cells. A figure that no step has gets no column.
    columns: Vec<&'static str>,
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
    x: Axis,
    x_title: &'static str,
    y: Axis,
    lines: Vec<ChartLine>,
}

#[derive(Serialize)]
struct ChartLine {
    side: &'static str,
    /// Each is a position on both axes, and a caption.
    points: Vec<(f64, f64, String)>,
}

/// The steps of one load on one side.
type SideSteps<'a> = (&'static str, &'a [LoadStep]);
/// A heading, and the value below it.
type Cell = (&'static str, Option<String>);
/// A place along the chart, a value, and words for the place.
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
            steps.extend(side.case.check(&check.name).map(|it| (side.name, it.load.as_slice())));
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
    let has_values =
        |heading| rows.iter().flat_map(|row| &row.2).any(|it| it.0 == heading && it.1.is_some());
    let columns = rows.iter().take(1).flat_map(|row| &row.2).map(|(heading, _)| *heading);
    let columns: Vec<&str> = columns.filter(|heading| has_values(*heading)).collect();
    let shown = |cells: Vec<Cell>| {
        let cells = cells.into_iter().filter(|(heading, _)| columns.contains(heading));
        cells.map(|(_, value)| value.unwrap_or_default()).collect()
    };
    let rows = rows.into_iter().map(|(step, side, cells)| (step, side, shown(cells))).collect();
    let mut charts = Vec::new();
    for figure in [throughput, Figure::LatencyP50, Figure::LatencyP95] {
        charts.extend(over_steps(figure, longest, sides));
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
    LoadView { name: name.to_owned(), columns, rows, changes, charts }
}

fn cells(step: &LoadStep, throughput: Figure) -> Vec<Cell> {
    let failed = if step.failed > 0 { format!(" ({} failed)", step.failed) } else { String::new() };
    let mut cells = vec![("requests", Some(format!("{}{failed}", step.requests)))];
    for (heading, figure) in [(throughput.label(), throughput)].into_iter().chain(FIGURE_COLUMNS) {
        cells.push((heading, figure.of(step).map(|value| figure.show(value))));
    }
    let (engine, share) = (&step.engine, |share: f64| format!("{:.0}%", share * 100.0));
    cells.extend([
        ("preempted", engine.preemptions.map(|count| count.to_string())),
        ("most waiting", engine.most_waiting.map(|count| count.to_string())),
        ("prefix cache hits", engine.prefix_cache_hit_rate.map(share)),
        ("media cache hits", engine.media_cache_hit_rate.map(share)),
    ]);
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

fn over_steps(figure: Figure, all: &[LoadStep], sides: &[SideSteps]) -> Option<Chart> {
    let reading = |step: &LoadStep| {
        let index = all.iter().position(|it| it.label() == step.label())?;
        Some((index as f64 + 0.5, figure.of(step).filter(|_| step.complete)?, step.label()))
    };
    let lines =
        sides.iter().map(|(side, steps)| (*side, steps.iter().filter_map(reading).collect()));
    let pace =
        |step: &LoadStep| step.concurrency.map_or(step.rate.unwrap_or_default(), |it| it as f64);
    let labels = Vec::from_iter(all.iter().map(|step| pace(step).to_string()));
    let x_title =
        if all.first()?.rate.is_some() { "requests sent a second" } else { "concurrency" };
    let x = (Axis::of_labels(&labels, STEPS_LABELLED), x_title);
    chart(figure.label().to_owned(), figure, x, lines.collect())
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
    let seconds = steps.iter().map(|(_, step)| step.seconds).fold(0.0, f64::max);
    let reading = |slice: &TimeSlice| {
        Some((slice.seconds.min(seconds), value(slice)?, duration(slice.seconds)))
    };
    let lines = steps
        .iter()
        .map(|(side, step)| (*side, step.timeline.iter().filter_map(reading).collect()));
    let x = (Axis::up_to(seconds, |it| ((it * 1e6).round() / 1e6).to_string()), "seconds");
    chart(format!("{what} over time, at {label}"), figure, x, lines.collect())
}

/// Returns `None` if there is no line to draw.
fn chart(
    title: String,
    figure: Figure,
    (x, x_title): (Axis, &'static str),
    lines: Vec<(&'static str, Vec<Reading>)>,
) -> Option<Chart> {
    lines.iter().find(|(_, readings)| readings.len() > 1)?;
    let highest =
        lines.iter().flat_map(|(_, readings)| readings).map(|it| it.1).fold(0.0, f64::max);
    let y = Axis::up_to(highest, |value| figure.show(value));
    let line = |(side, readings): (&'static str, Vec<Reading>)| {
        let point = |(place, value, words): Reading| {
            let caption = format!("{side} {words}: {}", figure.show(value));
            (x.position(place), y.position(value), caption.trim().to_owned())
        };
        ChartLine { side, points: readings.into_iter().map(point).collect() }
    };
    let lines = lines.into_iter().map(line).collect();
    Some(Chart { title, x, x_title, y, lines })
}
