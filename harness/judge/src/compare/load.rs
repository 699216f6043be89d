//! The claims on a case's loads: their speed, their memory, their answers and the engine's counters.

use model::support::hash;
use model::{
    CaseResult, Claim, Figure, FigureChange, FigureUnit, LoadStep, Outcome, SPEED, Subject,
    Tolerances, Trend, add_distinct, is_same_length,
};
use statrs::statistics::Statistics;

use super::load_figures::{self, MIN_GROWTH_BYTES};
use super::noise::{MAX_BOOTS, error_between_shares};

/// NEW's share of defective answers is this many standard errors above OLD's when it is worth another
/// boot, when it is reported as not checked, and when it is worse.
const DEFECT_ERRORS: [f64; 3] = [1.4, 2.3, 3.3];
/// A share of requests that are preempted, or served from a cache, has changed if it moves this far.
const MAX_SHARE_CHANGE: f64 = 0.2;

#[derive(Default)]
pub struct LoadComparison {
    pub changes: Vec<FigureChange>,
    /// The claims that do not come from `changes`.
    other_claims: Vec<Claim>,
    may_have_more_defects: bool,
}

/// One step, as each boot of each side ran it to its end. Neither side is empty.
pub struct StepPair<'a> {
    pub check: &'a str,
    pub old: Vec<&'a LoadStep>,
    pub new: Vec<&'a LoadStep>,
}

/// Each slice holds one side's boots, the main one first.
pub fn compare_loads(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> LoadComparison {
    let mut compared = LoadComparison::default();
    let mut seen = Vec::new();
    for check in old[0].checks.iter().chain(&new[0].checks) {
        let sides = || [old[0], new[0]].into_iter().filter_map(|side| side.check(&check.name));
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
            let has_failed = sides().any(|it| it.load.iter().any(|step| !step.complete));
            let mut traffic =
                sides().filter_map(|it| it.traffic.as_ref().zip(check.traffic.as_ref()));
            if traffic.any(|(a, b)| a != b) {
                let why = format!("the two sides of {} sent other traffic", check.name);
                compared.add_doubt(pair.check, SPEED, why);
            } else if !pair.old.is_empty() && !pair.new.is_empty() {
                compared.add(&pair, tolerances);
            } else if !has_failed {
                let side = if pair.new.is_empty() { "OLD" } else { "NEW" };
                let why = format!("only {side} ran {} at {label}", check.name);
                compared.add_doubt(pair.check, SPEED, why);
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
        if let Some(claim) = pair.new.iter().find_map(|new| pair.cut_answers(new)) {
            return self.other_claims.push(claim);
        }
        match pair.with_comparable_times() {
            Ok(timed) => self.changes.extend(load_figures::speed(&timed, tolerances.speed)),
            Err(why) => self.add_doubt(pair.check, SPEED, why),
        }
        self.changes.extend(load_figures::memory(pair, tolerances.speed));
        if let Some(why) = pair.unexplained_memory().filter(|_| !self.has(Trend::Worse)) {
            self.add_doubt(pair.check, Figure::MemoryGrowth.label(), why);
        }
        self.add_defects(pair);
        self.other_claims.extend(pair.engine_claims());
    }

    /// Random prompts make a healthy model loop now and then, so only a larger share counts.
    fn add_defects(&mut self, pair: &StepPair) {
        let totals = |steps: &[&LoadStep]| {
            let sum = |of: fn(&&LoadStep) -> u64| steps.iter().map(of).sum::<u64>() as f64;
            (sum(|it| it.defective_answers), sum(|it| it.answers_read))
        };
        let ((old, old_read), (new, new_read)) = (totals(&pair.old), totals(&pair.new));
        if old_read == 0.0 || new_read == 0.0 {
            return;
        }
        let error = error_between_shares((old, old_read), (new, new_read));
        let [may_be, is_in_doubt, is_certain] =
            DEFECT_ERRORS.map(|it| new / new_read - old / old_read > it * error);
        self.may_have_more_defects |= may_be;
        let outcome = if is_certain {
            Outcome::Worse
        } else if is_in_doubt {
            Outcome::NotChecked
        } else {
            Outcome::Same
        };
        let values = (format!("{old} of {old_read}"), format!("{new} of {new_read}"));
        let what = "answers that are empty, a loop or garbage";
        self.other_claims.push(pair.claim(what, outcome, values));
    }

    fn add_doubt(&mut self, check: &str, name: &str, why: String) {
        let claim = Claim::not_checked(Subject::Figure, name, why).of_check(check);
        add_distinct(&mut self.other_claims, [claim]);
    }

    fn has(&self, trend: Trend) -> bool {
        self.changes.iter().any(|change| change.trend == trend)
    }

    /// Returns true if another boot of each side could settle a doubt. `boots` have been made so far.
    pub fn needs_more_boots(&self, boots: usize) -> bool {
        let is_settled =
            self.changes.iter().any(|it| it.trend == Trend::Worse && it.noise.is_some())
                || self.other_claims.iter().any(|claim| claim.outcome == Outcome::Worse);
        let is_in_doubt =
            self.has(Trend::Unclear) || self.has(Trend::Worse) || self.may_have_more_defects;
        boots < MAX_BOOTS && is_in_doubt && !is_settled
    }

    /// Returns a claim for every figure, the largest loss of throughput first.
    pub fn claims(&self) -> Vec<Claim> {
        let mut changes: Vec<&FigureChange> = self.changes.iter().collect();
        let kept = |it: &FigureChange| {
            if it.figure.unit() == FigureUnit::PerSecond { it.new / it.old } else { f64::MAX }
        };
        changes.sort_by(|a, b| kept(a).total_cmp(&kept(b)));
        let mut claims = self.other_claims.clone();
        for change in changes {
            let FigureChange { check, step, figure, .. } = change;
            let name = format!("{} in {check} at {step}", figure.label());
            let is_rate = figure.unit() == FigureUnit::PerSecond;
            let cost = if is_rate { change.new.recip() } else { change.new };
            let claim = match change.trend {
                Trend::Worse => Claim::new(Subject::Figure, name, Outcome::Worse, change.text()),
                Trend::Better => Claim::new(Subject::Figure, name, Outcome::Better, change.text()),
                Trend::NoWorse => Claim::new(Subject::Figure, name, Outcome::Same, change.text()),
                // A figure that is too noisy to judge is left out if another has clearly regressed.
                Trend::Unclear if self.has(Trend::Worse) => continue,
                Trend::Unclear => {
                    // All such claims have one of two names, so an approval needs the digest too.
                    let digest = Some(hash::key([name]));
                    let name = if figure.unit() == FigureUnit::Bytes { "memory" } else { SPEED };
                    let why =
                        if change.noise.is_some() { "too noisy" } else { "measured too few times" };
                    let why = format!("{why} to tell: {}", change.text());
                    Claim { digest, ..Claim::not_checked(Subject::Figure, name, why) }
                }
            };
            let claim = claim.between(figure.show(change.old), figure.show(change.new));
            claims.push(claim.costing(cost).of_check(check));
        }
        claims
    }
}

impl<'a> StepPair<'a> {
    fn claim(&self, what: &str, outcome: Outcome, (old, new): (String, String)) -> Claim {
        let place = format!("{} at {}", self.check, self.old[0].label());
        let why = format!("{what}: {old} -> {new} ({place})");
        Claim::new(Subject::Figure, format!("{what} in {place}"), outcome, why)
            .between(old, new)
            .of_check(self.check)
    }

    /// Finds synthetic answers that NEW ends sooner than OLD, although both were told their length.
    fn cut_answers(&self, new: &LoadStep) -> Option<Claim> {
        let old = self.old[0];
        let (before, after, asked) =
            (old.output_tokens?, new.output_tokens?, old.asked_output_tokens?);
        let is_cut = new.asked_output_tokens == Some(asked)
            && before >= asked as f64
            && after < before
            && !is_same_length(before, after);
        let values = (format!("{before:.0} tokens"), format!("{after:.0}"));
        is_cut
            .then(|| self.claim("answers end too soon, despite ignore_eos", Outcome::Worse, values))
    }

    fn engine_claims(&self) -> Vec<Claim> {
        type Share = fn(&LoadStep) -> Option<f64>;
        // More is worse where the sign is 1.
        let shares: [(&str, Share, f64); 3] = [
            ("preemptions a request", |it| Some(it.engine.preemptions? / it.requests as f64), 1.0),
            ("prefix cache hit rate", |it| it.engine.prefix_cache_hit_rate, -1.0),
            ("media cache hit rate", |it| it.engine.media_cache_hit_rate, -1.0),
        ];
        let claim = |(what, share, sign): (&str, Share, f64)| {
            let worst = |steps: &[&LoadStep]| {
                let shares = steps.iter().filter_map(|it| share(it));
                shares.max_by(|a, b| (sign * a).total_cmp(&(sign * b)))
            };
            let (before, after) = (worst(&self.old)?, worst(&self.new)?);
            let is_changed = sign * (after - before) > MAX_SHARE_CHANGE * before.max(1.0);
            let outcome = if is_changed { Outcome::Changed } else { Outcome::Same };
            Some(self.claim(what, outcome, (format!("{before:.2}"), format!("{after:.2}"))))
        };
        shares.into_iter().filter_map(claim).collect()
    }

    /// Describes memory that rose much further on every boot of NEW, but too unevenly to be called a leak.
    fn unexplained_memory(&self) -> Option<String> {
        let old = self.old.iter().filter_map(|step| step.memory_rise_bytes).max()? as f64;
        let new = self.new.iter().filter_map(|step| step.memory_rise_bytes).min()? as f64;
        let more_requests =
            (self.new[0].requests as f64 / self.old[0].requests.max(1) as f64).max(1.0);
        if new <= 2.0 * (old * more_requests + MIN_GROWTH_BYTES) {
            return None;
        }
        let [old, new] = [old, new].map(|it| Figure::MemoryGrowth.show(it));
        let (check, step) = (self.check, self.old[0].label());
        Some(format!(
            "memory rose {old} on OLD and {new} on NEW, but not steadily; a longer {check} at {step} may tell"
        ))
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
        match pair.new.iter().find_map(|new| other_lengths(pair.old[0], new)) {
            Some((what, before, after)) => Err(format!(
                "the {what} of {} had {before:.0} tokens on OLD and {after:.0} on NEW",
                self.check
            )),
            None => Ok(pair),
        }
    }
}

/// Returns what is not as long in the two steps, and its mean length in each.
fn other_lengths(old: &LoadStep, new: &LoadStep) -> Option<(&'static str, f64, f64)> {
    // Under a duration a slower side gets less far into a file, so its mean lengths differ by themselves.
    let sent_the_same = old.requests == new.requests
        || old.asked_output_tokens.and(new.asked_output_tokens).is_some();
    let lengths = [
        ("prompts", old.input_tokens.zip(new.input_tokens).filter(|_| sent_the_same)),
        ("answers", old.output_tokens.zip(new.output_tokens).filter(|_| sent_the_same)),
        ("answers", lengths_that_moved(old, new)),
    ];
    let mut known = lengths.into_iter().filter_map(|(what, it)| Some((what, it?.0, it?.1)));
    known.find(|(_, before, after)| !is_same_length(*before, *after))
}

/// Returns the mean lengths of the answers to the requests that both steps sent, unless they differ
/// only as sampled answers do.
fn lengths_that_moved(old: &LoadStep, new: &LoadStep) -> Option<(f64, f64)> {
    let both = |(request, before): (_, &u64)| {
        Some((*before as f64, *new.output_tokens_by_request.get(request)? as f64))
    };
    let lengths: Vec<(f64, f64)> = old.output_tokens_by_request.iter().filter_map(both).collect();
    let moves = || lengths.iter().map(|(before, after)| after - before);
    let error = moves().population_std_dev() / (lengths.len() as f64).sqrt();
    let before = lengths.iter().map(|it| it.0).mean();
    (moves().mean().abs() > 3.0 * error).then(|| (before, before + moves().mean()))
}
