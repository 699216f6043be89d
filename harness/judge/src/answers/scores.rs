//! Judges the scores of an outside benchmark by their standard errors.

use std::collections::BTreeMap;

use model::{Claim, Outcome, Score, Subject};

const STANDARD_ERRORS: f64 = 2.0;
/// NEW's standard error may be this many times OLD's, and still excuse a loss.
const MAX_GROWTH_OF_ERROR: f64 = 3.0;
/// A score that has no standard error may move by this share.
const LEEWAY: f64 = 0.01;

type Scores = BTreeMap<String, Score>;

pub fn claims(check: &str, old: &Scores, new: &Scores) -> Vec<Claim> {
    let lost = old.keys().filter(|name| !new.contains_key(*name));
    let lost = lost.map(|name| {
        Claim::not_checked(Subject::Answer, name, "only the earlier run has this score")
    });
    let judged = new.iter().map(|(name, after)| match old.get(name) {
        Some(before) => claim(name, before, after),
        None => Claim::not_checked(Subject::Answer, name, "the earlier run lacks this score"),
    });
    let none = (old.is_empty() && new.is_empty()).then(|| {
        Claim::new(Subject::Answer, check, Outcome::Same, "it gives no scores").not_owed()
    });
    lost.chain(judged).chain(none).map(|claim| claim.of_check(check)).collect()
}

/// Returns how far apart two scores with these standard errors may be by chance.
fn explained_by_chance(old_error: f64, new_error: f64) -> f64 {
    STANDARD_ERRORS * old_error.hypot(new_error)
}

fn claim(name: &str, old: &Score, new: &Score) -> Claim {
    let gain = (new.value - old.value) * if new.higher_is_better { 1.0 } else { -1.0 };
    let errors = old.standard_error.zip(new.standard_error);
    let chance = errors.map(|(before, after)| explained_by_chance(before, after));
    // NEW must not pass by being measured on far fewer items.
    let is_excused_by_few_items = errors.zip(chance).is_some_and(|((before, _), chance)| {
        before > 0.0
            && -gain > explained_by_chance(before, MAX_GROWTH_OF_ERROR * before)
            && -gain <= chance
    });
    let outcome = match chance {
        _ if is_excused_by_few_items => Outcome::NotChecked,
        _ if gain.abs() <= chance.unwrap_or(LEEWAY * old.value.abs()) + 1e-9 => Outcome::Same,
        _ if gain > 0.0 => Outcome::Better,
        Some(_) => Outcome::Worse,
        None => Outcome::Changed,
    };
    let [before, after] = [old, new].map(|it| format!("{:.4}", it.value));
    let noise = chance.map_or("it has no standard error".to_owned(), |it| {
        format!("chance explains up to {it:.4}")
    });
    Claim::new(Subject::Answer, name, outcome, format!("{name}: {before} -> {after} ({noise})"))
        .between(before, after)
        .costing(-gain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_loss_is_not_excused_by_a_much_smaller_sample() {
        let score =
            |value, error| Score { value, standard_error: Some(error), higher_is_better: true };
        let outcome = |value, error| claim("acc", &score(0.8, 0.012), &score(value, error)).outcome;
        assert_eq!(outcome(0.5, 0.167), Outcome::NotChecked);
        assert_eq!(outcome(0.5, 0.016), Outcome::Worse);
        assert_eq!(outcome(0.78, 0.167), Outcome::Same);
    }
}
