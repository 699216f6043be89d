//! Judges speculative decoding by the share of drafted tokens that the model accepts. A rejected draft
//! leaves the answer right, so no check can notice a broken drafter.

use model::{Claim, Drafts, Outcome, Subject, Tolerances};

use crate::compare::error_between_shares;

pub const ACCEPTANCE: &str = "draft acceptance";
/// Fewer tokens than this say more about the prompt than about the drafter.
const MIN_DRAFTED: u64 = 100;
/// A move counts only if it is this many standard errors, since a near tie changes the text that is drafted.
const STANDARD_ERRORS: f64 = 3.0;

/// Returns true if enough tokens were drafted to judge their rate.
pub fn are_enough(drafts: Option<Drafts>) -> bool {
    drafts.is_some_and(|it| it.drafted >= MIN_DRAFTED)
}

/// Returns `None` if neither side speculates. `old` and `new` must be counted over the same requests.
pub fn acceptance_claim(
    old: Option<Drafts>,
    new: Option<Drafts>,
    tolerances: &Tolerances,
) -> Option<Claim> {
    if old.is_none() && new.is_none() {
        return None;
    }
    let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
    let claim = |outcome, why: String| Claim::new(Subject::Figure, ACCEPTANCE, outcome, why);
    if old.drafted >= MIN_DRAFTED && new.drafted == 0 {
        let why = format!("{ACCEPTANCE}: {} -> nothing was drafted", percent(rate(old)));
        return Some(claim(Outcome::Changed, why).between(percent(rate(old)), "none"));
    }
    if old.drafted.min(new.drafted) < MIN_DRAFTED {
        let why = format!(
            "{} and {} tokens were drafted, and it takes {MIN_DRAFTED} of each; ask for longer answers",
            old.drafted, new.drafted
        );
        return Some(Claim::left_out(Subject::Figure, ACCEPTANCE, why));
    }
    let (before, after) = (rate(old), rate(new));
    let rates = format!("{} -> {}", percent(before), percent(after));
    let counts = |it: Drafts| (it.accepted as f64, it.drafted as f64);
    let moved = (after - before).abs();
    let claim = if moved <= tolerances.acceptance * before {
        claim(Outcome::Same, format!("{ACCEPTANCE}: {rates}"))
    } else if moved <= STANDARD_ERRORS * error_between_shares(counts(old), counts(new)) {
        claim(Outcome::NotChecked, format!("{rates}, over too few tokens to judge")).not_owed()
    } else {
        let outcome = if after < before { Outcome::Worse } else { Outcome::Better };
        let Drafts { accepted, drafted } = new;
        claim(outcome, format!("{ACCEPTANCE}: {rates} ({accepted} of {drafted} tokens)"))
    };
    Some(claim.between(percent(before), percent(after)).costing(after.recip()))
}

fn rate(drafts: Drafts) -> f64 {
    drafts.accepted as f64 / drafts.drafted as f64
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loss_beyond_the_tolerance_and_beyond_chance_is_worse() {
        let of = |accepted, drafted| Some(Drafts { drafted, accepted });
        for (name, old, new, expected) in [
            ("no speculation", None, None, None),
            ("a dead drafter", of(420, 600), of(0, 600), Some((Outcome::Worse, true))),
            ("a weaker one", of(7000, 10000), of(6200, 10000), Some((Outcome::Worse, true))),
            ("within the tolerance", of(7000, 10000), of(6400, 10000), Some((Outcome::Same, true))),
            ("within chance", of(70, 100), of(58, 100), Some((Outcome::NotChecked, false))),
            ("a better one", of(300, 600), of(480, 600), Some((Outcome::Better, true))),
            ("dead on both sides", of(0, 600), of(0, 600), Some((Outcome::Same, true))),
            ("short answers", of(6, 6), of(0, 6), Some((Outcome::NotChecked, false))),
            ("a silent drafter", of(420, 600), of(0, 0), Some((Outcome::Changed, true))),
            ("speculation is lost", of(420, 600), None, Some((Outcome::Changed, true))),
            ("speculation is new", None, of(420, 600), Some((Outcome::NotChecked, false))),
        ] {
            let claim = acceptance_claim(old, new, &Tolerances::default());
            assert_eq!(claim.map(|it| (it.outcome, it.owed)), expected, "{name}");
        }
    }
}
