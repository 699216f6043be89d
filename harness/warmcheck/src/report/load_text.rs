//! A load's figures as lines of text.

use model::{CaseComparison, CaseResult, Figure, FigureUnit, LoadStep};

/// Returns a line for each step of each of the case's loads.
pub fn of_result(case: &CaseResult) -> Vec<String> {
    let mut lines = Vec::new();
    for check in &case.checks {
        for step in check.load.iter().filter(|step| step.requests > 0) {
            lines.push(format!("{} at {}: {}", check.name, step.label(), figures(step)));
        }
    }
    lines
}

fn figures(step: &LoadStep) -> String {
    let mut parts = Vec::new();
    let throughput = step.throughput_figure();
    parts.extend(
        throughput
            .of(step)
            .map(|value| format!("{} {}", throughput.show(value), throughput.label())),
    );
    for (figure, name) in [
        (Figure::TtftP50, "first token"),
        (Figure::TpotP50, "per token"),
        (Figure::LatencyP50, "latency"),
    ] {
        parts.extend(figure.of(step).map(|value| format!("{name} {}", figure.show(value))));
    }
    for figure in [Figure::MemoryGrowth, Figure::GpuMemoryGrowth] {
        let growth = figure.of(step).filter(|bytes| *bytes >= 1e6);
        parts.extend(growth.map(|bytes| format!("{} {}", figure.label(), figure.show(bytes))));
    }
    parts
        .extend(step.engine.preemptions.filter(|it| *it > 0.0).map(|it| format!("{it} preempted")));
    if step.failed > 0 {
        parts.push(format!("{} of {} requests failed", step.failed, step.requests));
    }
    let remark = if step.speed_not_judged.is_some() { " (not judged)" } else { "" };
    parts.join(", ") + remark
}

/// Returns a line for each step, with its main figure.
pub fn of_comparison(case: &CaseComparison) -> Vec<String> {
    let steps = case.load.chunk_by(|a, b| (&a.check, &a.step) == (&b.check, &b.step));
    let leading = steps
        .filter_map(|figures| figures.first().filter(|it| it.figure.unit() != FigureUnit::Bytes));
    leading.map(|change| change.text()).collect()
}
