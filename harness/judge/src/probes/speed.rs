//! Judges the speed probe's times. Its rounds show the noise within a boot, and a time that looks
//! worse is measured on further boots.

use std::f64::consts::LN_2;

use model::{Claim, Figure, Outcome, ProbeResult, Reading, SPEED_PROBE, Tolerances};
use statrs::statistics::Statistics;

use super::{Boot, claim, results};
use crate::compare::BOOTS_NEEDED;
use crate::rules::median;

/// A loss must be this many standard errors to be beyond noise.
const STANDARD_ERRORS: f64 = 2.0;
/// Boots differ about as much as single rounds do, and three boots may agree by chance. So a loss
/// must also be this many standard errors as OLD's rounds predict them.
const PREDICTED_ERRORS: f64 = 3.0;
/// Two nights differ more than two boots in a row, so `run` has this many times the tolerance.
const TOLERANCES_A_NIGHT: f64 = 3.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SpeedJudge {
    Compare,
    /// Tonight's first boot is compared with the baseline.
    FirstBoot,
    /// The boot before this one looked slower too.
    SecondBoot,
}

/// One time on both sides. Each side has the rounds of each of its boots.
struct Times<'a> {
    name: &'a str,
    floor: f64,
    old: Vec<&'a [f64]>,
    new: Vec<&'a [f64]>,
    /// Gives a boot's time from its rounds.
    average: fn(&[f64]) -> f64,
}

#[derive(PartialEq)]
enum Finding {
    NoLoss,
    /// Another boot would tell.
    InDoubt,
    Loss,
    /// The noise could hide a halving.
    TooNoisy,
}

impl SpeedJudge {
    /// Names a time that looks worse, if another boot would tell.
    pub fn doubt(self, old: &[Boot], new: &[Boot], tolerances: &Tolerances) -> Option<String> {
        let (old, new) = (results(old, SPEED_PROBE), results(new, SPEED_PROBE));
        let doubted =
            times(&old, &new).into_iter().find(|it| self.judge(it, tolerances) == Finding::InDoubt);
        doubted.map(|it| it.name.to_owned())
    }

    pub(super) fn claims(
        self,
        old: &[&ProbeResult],
        new: &[&ProbeResult],
        tolerances: &Tolerances,
    ) -> Vec<Claim> {
        let of_times = |times: &Times| {
            let [before, after] =
                [&times.old, &times.new].map(|boots| Figure::LatencyP50.show(times.typical(boots)));
            let values = format!("{}: {before} -> {after}", times.name);
            let [loss, visible] =
                [times.loss(), self.visible_loss(times, tolerances)].map(|it| 100.0 * it.exp_m1());
            let (outcome, why) = match self.judge(times, tolerances) {
                Finding::NoLoss => {
                    (Outcome::Same, format!("{values}; a loss of {visible:.0}% would have shown"))
                }
                Finding::InDoubt => {
                    (Outcome::NotChecked, format!("measured too few times to tell: {values}"))
                }
                Finding::TooNoisy => {
                    (Outcome::NotChecked, format!("too noisy to rule out half the speed: {values}"))
                }
                Finding::Loss => (
                    Outcome::Worse,
                    format!("{values}, {loss:.0}% slower on every boot (speed probe)"),
                ),
            };
            claim(&new[0].name, times.name, outcome, why)
                .between(before, after)
                .costing(times.typical(&times.new))
                .showing_a_loss_of(visible / 100.0)
        };
        times(old, new).iter().map(of_times).collect()
    }

    fn tolerance(self, times: &Times, tolerances: &Tolerances) -> f64 {
        let share = tolerances.speed * if self == Self::Compare { 1.0 } else { TOLERANCES_A_NIGHT };
        share.max(times.floor / times.typical(&times.old)).ln_1p()
    }

    /// Returns the standard error that OLD's rounds predict once all boots are made.
    fn predicted_error(self, times: &Times) -> f64 {
        let boots = if self == Self::Compare { BOOTS_NEEDED } else { 1 };
        times.scatter() * (2.0 / boots as f64).sqrt()
    }

    /// Returns the smallest loss that counts.
    fn visible_loss(self, times: &Times, tolerances: &Tolerances) -> f64 {
        let tolerance = self.tolerance(times, tolerances);
        // A prediction never excuses half the speed.
        let predicted = (PREDICTED_ERRORS * self.predicted_error(times)).min(LN_2);
        let on_every_boot = times.loss() - times.least_loss() + tolerance / 2.0;
        tolerance.max(predicted).max(STANDARD_ERRORS * times.error()).max(on_every_boot)
    }

    fn judge(self, times: &Times, tolerances: &Tolerances) -> Finding {
        let (loss, error) = (times.loss(), times.error());
        let tolerance = self.tolerance(times, tolerances);
        let is_loss = loss > self.visible_loss(times, tolerances);
        let most = loss + STANDARD_ERRORS * error.max(self.predicted_error(times));
        let could_hide_a_halving = most > LN_2.max(tolerance) || !loss.is_finite();
        let may_boot_again = match self {
            Self::Compare => times.new.len() < BOOTS_NEEDED,
            Self::FirstBoot => is_loss,
            Self::SecondBoot => false,
        };
        if may_boot_again && (loss > tolerance.max(error) || could_hide_a_halving) {
            Finding::InDoubt
        } else if is_loss {
            Finding::Loss
        } else if could_hide_a_halving {
            Finding::TooNoisy
        } else {
            Finding::NoLoss
        }
    }
}

fn times<'a>(old: &[&'a ProbeResult], new: &[&'a ProbeResult]) -> Vec<Times<'a>> {
    let rounds_of = |boots: &[&'a ProbeResult], name: &str| -> Vec<&'a [f64]> {
        let readings = boots.iter().filter_map(|boot| Some(&boot.rule(name)?.reading));
        readings
            .filter_map(|it| {
                if let Reading::Times { rounds, .. } = it { Some(&rounds[..]) } else { None }
            })
            .collect()
    };
    let mut all = Vec::new();
    for rule in new.iter().take(1).flat_map(|result| &result.rules) {
        if let Reading::Times { floor, .. } = rule.reading {
            let [old, new] = [old, new].map(|boots| rounds_of(boots, &rule.name));
            let means = Times { name: &rule.name, floor, old, new, average: |it| it.mean() };
            // A median forgives a busy moment, but not stalls that halve the speed of every boot.
            let stalls = means.least_loss() > LN_2;
            all.push(if stalls { means } else { Times { average: middle, ..means } });
        }
    }
    all.retain(|times| !times.old.is_empty());
    all
}

fn middle(rounds: &[f64]) -> f64 {
    median(rounds.iter().copied()).unwrap_or(f64::NAN)
}

// Boots and rounds differ by a share of the time, so all of this is done on logarithms.
impl Times<'_> {
    fn logs(&self, boots: &[&[f64]]) -> Vec<f64> {
        boots.iter().map(|rounds| (self.average)(rounds).ln()).collect()
    }

    fn typical(&self, boots: &[&[f64]]) -> f64 {
        self.logs(boots).mean().exp()
    }

    fn loss(&self) -> f64 {
        self.logs(&self.new).mean() - self.logs(&self.old).mean()
    }

    /// Returns the loss from OLD's slowest boot to NEW's fastest.
    fn least_loss(&self) -> f64 {
        Statistics::min(self.logs(&self.new)) - Statistics::max(self.logs(&self.old))
    }

    /// Returns the standard error of the loss: that of the rounds, or that of the boots if it is larger.
    fn error(&self) -> f64 {
        let variance = |boots: &[&[f64]]| {
            let of_rounds = |rounds: &&[f64]| {
                // The median deviation is not moved by one round in which the machine was busy.
                let middle = middle(rounds);
                let deviation =
                    median(rounds.iter().map(|it| (it / middle).ln().abs())).unwrap_or(0.0);
                (1.86 * deviation).powi(2) / rounds.len() as f64
            };
            let between_boots = if boots.len() > 1 { self.logs(boots).variance() } else { 0.0 };
            boots.iter().map(of_rounds).mean().max(between_boots) / boots.len() as f64
        };
        (variance(&self.old) + variance(&self.new)).sqrt()
    }

    /// Returns the median gap between two rounds of one boot, which is near their standard deviation.
    /// Only OLD's count, so that an erratic NEW does not excuse itself.
    fn scatter(&self) -> f64 {
        let mut gaps = Vec::new();
        for rounds in &self.old {
            for (at, round) in rounds.iter().enumerate() {
                gaps.extend(rounds[..at].iter().map(|earlier| (round / earlier).ln().abs()));
            }
        }
        median(gaps.into_iter()).unwrap_or(0.0)
    }
}
