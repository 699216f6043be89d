//! The scale of a chart. Positions are in percent of the axis, from its origin.

use serde::Serialize;

const MAX_INTERVALS: f64 = 4.0;

#[derive(Serialize)]
pub struct Tick {
    pub at: f64,
    pub label: String,
}

#[derive(Serialize)]
pub struct Axis {
    pub ticks: Vec<Tick>,
    #[serde(skip)]
    end: f64,
}

impl Axis {
    /// Runs in round steps to `highest` or just above. It starts at zero, so that noise looks like noise.
    pub fn up_to(highest: f64, show: impl Fn(f64) -> String) -> Self {
        let highest = if highest.is_normal() { highest.abs() } else { 1.0 };
        let unit = 10_f64.powf((highest / MAX_INTERVALS).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * unit);
        let step =
            steps.into_iter().find(|it| it * MAX_INTERVALS >= highest).unwrap_or(10.0 * unit);
        let intervals = (highest / step).ceil();
        let tick = |number: u32| Tick {
            at: percent(f64::from(number) / intervals),
            label: if number == 0 { "0".to_owned() } else { show(f64::from(number) * step) },
        };
        Self { ticks: (0..=intervals as u32).map(tick).collect(), end: intervals * step }
    }

    /// Gives each of `labels` a place of the same width, whose middle is at the label's index plus a half.
    pub fn of_labels(labels: &[String], max_shown: usize) -> Self {
        let end = labels.len() as f64;
        // The last one is always shown, since it is the latest night or the highest load.
        let shown =
            labels.iter().enumerate().rev().step_by(labels.len().div_ceil(max_shown).max(1));
        let tick = |(index, label): (usize, &String)| Tick {
            at: percent((index as f64 + 0.5) / end),
            label: label.clone(),
        };
        Self { ticks: shown.map(tick).collect(), end }
    }

    pub fn position(&self, value: f64) -> f64 {
        percent(value / self.end)
    }
}

pub fn percent(share: f64) -> f64 {
    (share * 1000.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_numbers_that_reach_the_highest_value() {
        let table =
            [(875.0, "0 500 1000"), (40.0, "0 10 20 30 40"), (5.1, "0 2 4 6"), (0.0, "0 0.5 1")];
        for (highest, expected) in table {
            let ticks = Axis::up_to(highest, |value| value.to_string()).ticks;
            assert_eq!(Vec::from_iter(ticks.into_iter().map(|it| it.label)).join(" "), expected);
        }
    }
}
