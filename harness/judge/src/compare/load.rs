//! Holds the throughput, the times and the memory growth of NEW's loads against OLD's.

use model::{
    CaseResult, Difference, Effect, Figure, FigureChange, FigureUnit, LoadStep, SPEED, Tolerances,
    Trend,
};
use statrs::statistics::Statistics;

use super::gaps::Gap;
use super::noise::{MOST_BOOTS, estimate};

/// Smaller losses than these are nothing that a user would notice, whatever their share.
const LEAST_SECONDS: f64 = 0.005;
const LEAST_SECONDS_A_TOKEN: f64 = 0.001;
const LEAST_BYTES: f64 = 32e6;
/// A p95 of fewer requests is that of a handful.
const FEWEST_FOR_A_TAIL: u64 = 100;
/// Steps whose prompts or answers differ in length by a larger share did not do the same work.
const SAME_LENGTH: f64 = 0.05;

#[derive(Default)]
pub struct LoadComparison {
    pub changes: Vec<FigureChange>,
    /// The steps that could not be compared.
    gaps: Vec<Gap>,
    /// Losses that are certain without any statistics.
    plain_losses: Vec<String>,
}

/// One step, as each boot of each side ran it to its end. Neither side is empty.
struct StepPair<'a> {
    check: &'a str,
    old: Vec<&'a LoadStep>,
    new: Vec<&'a LoadStep>,
}

/// Each slice holds one side's boots, the main one first.
pub fn compare_loads(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> LoadComparison {
    let mut compared = LoadComparison::default();
    let mains = || old.first().into_iter().chain(new.first());
    let mut seen = Vec::new();
    for check in mains().flat_map(|main| &main.checks) {
        for label in check.load.iter().map(LoadStep::label) {
            if seen.contains(&(&check.name, label.clone())) {
                continue;
            }
            let pair = StepPair {
                check: &check.name,
                old: runs_of(old, &check.name, &label),
                new: runs_of(new, &check.name, &label),
            };
            // A step that failed is reported as a fault, and ends its load.
            let has_failed = mains()
                .flat_map(|main| &main.checks)
                .any(|it| it.name == check.name && it.load.iter().any(|step| !step.complete));
            if !pair.old.is_empty() && !pair.new.is_empty() {
                compared.add(&pair, tolerances);
            } else if !has_failed {
                let side = if pair.new.is_empty() { "OLD" } else { "NEW" };
                compared.gaps.push(Gap::for_review(
                    SPEED,
                    format!("only {side} ran {} at {label}", check.name),
                ));
            }
            seen.push((&check.name, label));
        }
    }
    compared
}

/// Returns true if NEW failed at a step of a load that OLD always got through.
pub fn fails_at_lower_load(old: &[&CaseResult], new: &CaseResult) -> bool {
    new.checks.iter().any(|check| {
        let failed = check.load.iter().find(|step| !step.complete);
        failed.is_some_and(|step| runs_of(old, &check.name, &step.label()).len() == old.len())
    })
}

fn runs_of<'a>(boots: &[&'a CaseResult], check: &str, label: &str) -> Vec<&'a LoadStep> {
    let checks = boots.iter().flat_map(|boot| &boot.checks).filter(|it| it.name == check);
    checks.flat_map(|it| &it.load).filter(|step| step.complete && step.label() == label).collect()
}

impl LoadComparison {
    fn add(&mut self, pair: &StepPair, tolerances: &Tolerances) {
        if let Some(loss) = pair.cut_answers() {
            self.plain_losses.push(loss);
            return;
        }
        match pair.with_comparable_times() {
            Ok(timed) => {
                let figures = timed.speed_figures();
                self.changes.extend(
                    figures.into_iter().filter_map(|figure| timed.change(figure, tolerances.speed)),
                );
            }
            Err(why) => self.gaps.push(Gap::for_review(SPEED, why)),
        }
        let growths = [Figure::MemoryGrowth, Figure::GpuMemoryGrowth];
        self.changes
            .extend(growths.into_iter().filter_map(|figure| pair.change(figure, tolerances.speed)));
        if !self.has(Trend::Worse) {
            self.gaps.extend(pair.unexplained_memory());
        }
    }

    fn has(&self, trend: Trend) -> bool {
        self.changes.iter().any(|change| change.trend == trend)
    }

    /// Returns true if another boot of each side could settle a doubt. `boots` have been made so far.
    pub fn needs_more_boots(&self, boots: usize) -> bool {
        let is_settled =
            self.changes.iter().any(|it| it.trend == Trend::Worse && it.noise.is_some());
        boots < MOST_BOOTS
            && !is_settled
            && self.plain_losses.is_empty()
            && (self.has(Trend::Unclear) || self.has(Trend::Worse))
    }

    /// Returns the figures that are worse or better, the largest loss of throughput first.
    pub fn differences(&self) -> Vec<Difference> {
        let mut changes: Vec<&FigureChange> = self.changes.iter().collect();
        let kept = |change: &FigureChange| {
            if change.figure.unit() == FigureUnit::PerSecond {
                change.new / change.old
            } else {
                f64::MAX
            }
        };
        changes.sort_by(|a, b| kept(a).total_cmp(&kept(b)));
        let difference = |change: &FigureChange| {
            let effect = match change.trend {
                Trend::Worse => Effect::Worse,
                Trend::Better => Effect::Better,
                Trend::Unclear | Trend::NoWorse => return None,
            };
            Some(Difference { effect, text: change.text() })
        };
        let plain = self
            .plain_losses
            .iter()
            .map(|text| Difference { effect: Effect::Worse, text: text.clone() });
        plain.chain(changes.into_iter().filter_map(difference)).collect()
    }

    /// Returns what could not be told. Beside a certain loss, a doubtful one is not worth a line.
    pub fn take_gaps(&mut self) -> Vec<Gap> {
        let mut gaps = std::mem::take(&mut self.gaps);
        gaps.dedup_by(|a, b| a.not_checked == b.not_checked);
        for change in
            self.changes.iter().filter(|it| it.trend == Trend::Unclear && !self.has(Trend::Worse))
        {
            let what = if change.figure.unit() == FigureUnit::Bytes {
                change.figure.label()
            } else {
                SPEED
            };
            let why = if change.noise.is_some() {
                "too noisy to tell"
            } else {
                "measured too few times to tell"
            };
            gaps.push(Gap::for_review(what, format!("{why}: {}", change.text())));
        }
        gaps
    }
}

impl<'a> StepPair<'a> {
    /// Describes synthetic answers that NEW ends sooner than OLD, although both were told their length.
    fn cut_answers(&self) -> Option<String> {
        let (old, new) = (self.old[0], self.new[0]);
        let (before, after) = (old.output_tokens?, new.output_tokens?);
        let was_told_the_same =
            old.asked_output_tokens.is_some() && old.asked_output_tokens == new.asked_output_tokens;
        let were_whole = old.asked_output_tokens.is_some_and(|asked| before >= asked as f64);
        (was_told_the_same && were_whole && after < (1.0 - SAME_LENGTH) * before).then(|| {
            format!("answers end too soon: {after:.0} tokens of {before:.0}, despite ignore_eos ({} at {})", self.check, old.label())
        })
    }

    /// Describes memory that rose much further on every boot of NEW, but too unevenly to be called a leak.
    fn unexplained_memory(&self) -> Option<Gap> {
        let old = self.old.iter().filter_map(|step| step.memory_rise_bytes).max()? as f64;
        let new = self.new.iter().filter_map(|step| step.memory_rise_bytes).min()? as f64;
        let more_requests =
            (self.new[0].requests as f64 / self.old[0].requests.max(1) as f64).max(1.0);
        let figure = Figure::MemoryGrowth;
        (new > 2.0 * (old * more_requests + LEAST_BYTES)).then(|| {
            let (old, new, step) = (figure.show(old), figure.show(new), self.old[0].label());
            let why = format!("memory rose {old} on OLD and {new} on NEW, but not steadily; a longer {} at {step} may tell", self.check);
            Gap::for_review(figure.label(), why)
        })
    }

    /// Leaves out the boots whose times are not the server's own. Fails if that leaves nothing to compare.
    fn with_comparable_times(&self) -> Result<Self, String> {
        let timed = |steps: &[&'a LoadStep]| {
            let timed: Vec<_> =
                steps.iter().copied().filter(|it| it.speed_not_judged.is_none()).collect();
            if timed.is_empty() {
                Err(steps[0].speed_not_judged.clone().unwrap_or_default())
            } else {
                Ok(timed)
            }
        };
        let pair = Self { check: self.check, old: timed(&self.old)?, new: timed(&self.new)? };
        let (old, new) = (pair.old[0], pair.new[0]);
        // Under a duration a slower side gets less far into a file, so its mean lengths differ by themselves.
        let sent_the_same = old.requests == new.requests
            || old.asked_output_tokens.and(new.asked_output_tokens).is_some();
        for (what, before, after) in [
            ("prompts", old.input_tokens, new.input_tokens),
            ("answers", old.output_tokens, new.output_tokens),
        ] {
            if let (Some(before), Some(after), true) = (before, after, sent_the_same)
                && (after - before).abs() > SAME_LENGTH * before
            {
                return Err(format!(
                    "the {what} of {} had {before:.0} tokens on OLD and {after:.0} on NEW",
                    self.check
                ));
            }
        }
        Ok(pair)
    }

    fn speed_figures(&self) -> Vec<Figure> {
        let mut figures = Vec::new();
        // At a rate, the throughput is that rate, and a slower server shows in its times.
        if self.old[0].concurrency.is_some() {
            let figure = self.old[0].throughput_figure();
            figures.push(if figure == self.new[0].throughput_figure() {
                figure
            } else {
                Figure::RequestsPerSecond
            });
        }
        figures.extend([Figure::LatencyP50, Figure::TtftP50, Figure::TpotP50]);
        // A few requests that stall move no median.
        figures.push(Figure::MeanRequest);
        if self.old.iter().chain(&self.new).all(|step| step.requests >= FEWEST_FOR_A_TAIL) {
            figures.extend([Figure::LatencyP95, Figure::TtftP95]);
        }
        figures
    }

    fn change(&self, figure: Figure, tolerance: f64) -> Option<FigureChange> {
        // A faster side sends more requests in the same time, so growth is taken over as many as NEW's.
        let requests = self.new.iter().map(|step| step.requests as f64).mean();
        let value = |step: &&LoadStep| match figure.unit() {
            FigureUnit::Bytes => Some(figure.of(step)? * requests / step.requests.max(1) as f64),
            _ => figure.of(step).filter(|value| *value > 0.0),
        };
        let values = |steps: &[&LoadStep]| {
            Some(steps.iter().filter_map(value).collect::<Vec<_>>()).filter(|it| !it.is_empty())
        };
        let (old, new) = (values(&self.old)?, values(&self.new)?);
        let (before, after) = (old.iter().mean(), new.iter().mean());

        let tolerance_of_memory = tolerance.max(0.01);
        let cost = |value: &f64| match figure.unit() {
            FigureUnit::PerSecond => 1.0 / value,
            FigureUnit::Seconds => *value,
            // Growth is often zero. With this added, the tolerance of zero is the least that counts.
            FigureUnit::Bytes => value + LEAST_BYTES / tolerance_of_memory,
        };
        let allowed = match figure.unit() {
            FigureUnit::PerSecond => {
                let seconds_a_request =
                    self.old[0].concurrency.unwrap_or(1) as f64 / self.old[0].requests_per_second;
                (1.0 / (1.0 - tolerance)).max(1.0 + LEAST_SECONDS / seconds_a_request)
            }
            FigureUnit::Seconds if figure == Figure::TpotP50 => {
                1.0 + tolerance.max(LEAST_SECONDS_A_TOKEN / before)
            }
            FigureUnit::Seconds => 1.0 + tolerance.max(LEAST_SECONDS / before),
            FigureUnit::Bytes => 1.0 + tolerance_of_memory,
        };
        let costs = |values: &[f64]| values.iter().map(cost).collect::<Vec<_>>();
        let is_steady =
            ![Figure::LatencyP95, Figure::TtftP95, Figure::MeanRequest].contains(&figure);
        let found = estimate(&costs(&old), &costs(&new), allowed, is_steady);
        Some(FigureChange {
            check: self.check.to_owned(),
            step: self.old[0].label(),
            figure,
            old: before,
            new: after,
            noise: found.noise,
            boots: old.len().min(new.len()),
            trend: found.trend,
        })
    }
}
