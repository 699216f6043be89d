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
                [&times.old, &times.new].map(|boots| Figure::LatencyP50.show(typical(boots)));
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
                .costing(typical(&times.new))
                .showing_a_loss_of(visible / 100.0)
        };
        times(old, new).iter().map(of_times).collect()
    }

    fn tolerance(self, times: &Times, tolerances: &Tolerances) -> f64 {
        let share = tolerances.speed * if self == Self::Compare { 1.0 } else { TOLERANCES_A_NIGHT };
        share.max(times.floor / typical(&times.old)).ln_1p()
    }

    /// Returns the smallest loss that counts.
    fn visible_loss(self, times: &Times, tolerances: &Tolerances) -> f64 {
        let boots = if self == Self::Compare { BOOTS_NEEDED } else { 1 };
        let predicted = PREDICTED_ERRORS * times.scatter() * (2.0 / boots as f64).sqrt();
        // A prediction never excuses half the speed.
        let noise = predicted.min(LN_2).max(STANDARD_ERRORS * times.error());
        noise.max(self.tolerance(times, tolerances))
    }

    fn judge(self, times: &Times, tolerances: &Tolerances) -> Finding {
        let (loss, error) = (times.loss(), STANDARD_ERRORS * times.error());
        let tolerance = self.tolerance(times, tolerances);
        let looks_worse = loss > self.visible_loss(times, tolerances);
        let could_hide_a_halving = loss + error > LN_2.max(tolerance);
        let may_boot_again = match self {
            Self::Compare => times.new.len() < BOOTS_NEEDED,
            Self::FirstBoot => looks_worse,
            Self::SecondBoot => false,
        };
        let slowest_old = medians(&times.old).fold(0.0, f64::max);
        if may_boot_again && (loss > tolerance && loss > error / 2.0 || could_hide_a_halving) {
            Finding::InDoubt
        } else if looks_worse
            && medians(&times.new).all(|new| (new / slowest_old).ln() > tolerance / 2.0)
        {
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
            all.push(Times {
                name: &rule.name,
                floor,
                old: rounds_of(old, &rule.name),
                new: rounds_of(new, &rule.name),
            });
        }
    }
    all.retain(|times| !times.old.is_empty());
    all
}

fn medians(boots: &[&[f64]]) -> impl Iterator<Item = f64> {
    boots.iter().filter_map(|rounds| median(rounds.iter().copied()))
}

fn typical(boots: &[&[f64]]) -> f64 {
    medians(boots).geometric_mean()
}

// Boots and rounds differ by a share of the time, so all of this is done on logarithms.
impl Times<'_> {
    fn loss(&self) -> f64 {
        (typical(&self.new) / typical(&self.old)).ln()
    }

    /// Returns the standard error of the loss: that of the rounds, or that of the boots if it is larger.
    fn error(&self) -> f64 {
        let variance = |boots: &[&[f64]]| {
            let of_rounds = |rounds: &&[f64]| {
                // The median deviation is not moved by one round in which the machine was busy.
                let middle = median(rounds.iter().copied()).unwrap_or(1.0);
                let deviation =
                    median(rounds.iter().map(|it| (it / middle).ln().abs())).unwrap_or(0.0);
                (1.86 * deviation).powi(2) / rounds.len() as f64
            };
            let between_boots =
                if boots.len() > 1 { medians(boots).map(f64::ln).variance() } else { 0.0 };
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
