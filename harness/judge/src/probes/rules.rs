//! Compares each rule of one probe with the same rule on OLD.

use std::collections::BTreeSet;

use model::support::text::{listed, short_excerpts};
use model::{Claim, Outcome, ProbeResult, ProbeRule, Reading, RuleKind};
use statrs::distribution::{Binomial, DiscreteCDF};

use super::{Found, claim};

/// Tasks that only OLD solves count if chance would give so many less often than this.
const MAX_CHANCE: f64 = 0.01;

/// Each slice holds the probe's results on one side's boots. Every boot of NEW counts.
pub fn compare(old: &[&ProbeResult], new: &[&ProbeResult]) -> Vec<Found> {
    let mut found: Vec<Found> = Vec::new();
    for (result, rule) in
        new.iter().flat_map(|result| result.rules.iter().map(move |rule| (result, rule)))
    {
        let Some(claim) = rule_claim(&result.name, rule, on_old(old, rule)) else { continue };
        let cause = match &rule.reading {
            Reading::Breaks { cause, .. } => cause.clone(),
            _ => None,
        };
        let claim = Claim { curl: rule.curl.clone(), ..claim };
        found.push(Found { probe: result.name.clone(), claim, cause });
    }
    // Each rule gets one claim: the one that needs most attention.
    found.sort_by_key(Found::urgency);
    let mut named = BTreeSet::new();
    found.retain(|it| named.insert(it.claim.name.clone()));
    found
}

/// Returns OLD's reading of `rule` for the same request, or else for any.
fn on_old<'a>(old: &[&'a ProbeResult], rule: &ProbeRule) -> Option<&'a Reading> {
    let readings = old.iter().flat_map(|old| &old.rules).filter(|it| it.name == rule.name);
    // A rule that broke on any of OLD's boots does not hold there.
    readings
        .min_by_key(|it| (it.request != rule.request, !it.reading.is_broken()))
        .map(|it| &it.reading)
}

/// A refusal on OLD does not excuse a server's error on NEW.
fn excuses(old: &Reading, new: RuleKind) -> bool {
    match old {
        Reading::Breaks { kind: RuleKind::Accepted, .. } => new != RuleKind::Exact,
        other => other.is_broken(),
    }
}

/// Returns true if `new` has a reading that `old` lacks, or keeps a rule for a request that broke it.
pub fn shows_more(old: &ProbeResult, new: &ProbeResult) -> bool {
    new.rules.iter().any(|rule| {
        let claim = rule_claim(&new.name, rule, on_old(&[old], rule));
        let is_mended = claim.is_some_and(|it| it.outcome == Outcome::Better);
        is_mended || !old.rules.iter().any(|it| it.asks_the_same(rule))
    })
}

/// Returns claims on the rules that OLD has a reading of and NEW does not.
pub fn unread(old: &ProbeResult, new: &ProbeResult) -> impl Iterator<Item = Claim> {
    fn only_in(side: &ProbeResult, other: &ProbeResult, kind: fn(&Reading) -> bool) -> String {
        let of_kind = side.rules.iter().filter(|rule| kind(&rule.reading));
        let lost = of_kind.filter(|rule| other.rule(&rule.name).is_none());
        listed(BTreeSet::from_iter(lost.map(|rule| rule.name.clone())), 4)
    }
    let is_measured = |it: &Reading| !matches!(it, Reading::Holds | Reading::Breaks { .. });
    // On another day or with another budget, NEW has readings of other requests in their place.
    let is_owed = only_in(new, old, is_measured).is_empty() && old.sizes == new.sizes;
    let measured = (only_in(old, new, is_measured), is_owed);
    // Some rules need a word or a draw from the model's own answer, which chance may withhold.
    let held = (only_in(old, new, |it| *it == Reading::Holds), false);
    [measured, held].into_iter().filter(|(names, _)| !names.is_empty()).map(|(names, owed)| {
        let why = "only OLD has a reading".to_owned();
        Claim { owed, ..claim(&new.name, &names, Outcome::NotChecked, why) }
    })
}

/// Returns `None` if there is nothing to say beyond the probe's own claim.
fn rule_claim(probe: &str, rule: &ProbeRule, old: Option<&Reading>) -> Option<Claim> {
    let name = &rule.name;
    let said =
        |outcome, text: String| claim(probe, name, outcome, format!("{text} ({probe} probe)"));
    Some(match (old, &rule.reading) {
        (Some(old), Reading::Breaks { kind, what, .. }) if !excuses(old, *kind) => {
            let (outcome, kind) = match kind {
                RuleKind::Essential | RuleKind::Exact => (Outcome::Worse, "an exact rule"),
                RuleKind::Numeric => (Outcome::Worse, "a numeric rule"),
                RuleKind::Ability => (Outcome::Changed, "an ability"),
                RuleKind::Accepted => (Outcome::Changed, "a request that OLD accepts"),
            };
            let broken = claim(probe, name, outcome, format!("{what} ({probe} probe, {kind})"));
            let before = if let Reading::Breaks { what, .. } = old { what } else { "holds" };
            broken.between(before, what)
        }
        (_, Reading::Breaks { kind: RuleKind::Essential, what, .. }) => Claim {
            fails: true,
            ..said(if old.is_some() { Outcome::Same } else { Outcome::NotChecked }, what.clone())
        },
        // A weak model is never red for being weak, nor a server for what it does not offer.
        (_, Reading::Breaks { kind: RuleKind::Ability | RuleKind::Accepted, .. }) => return None,
        (old, Reading::Breaks { what, .. }) => {
            let when = if old.is_some() {
                "it breaks on OLD too"
            } else {
                "it is broken, but no baseline shows that it ever worked"
            };
            // Most rules are named by the start of that sentence, which a report shows already.
            let detail = what.strip_prefix(name).filter(|it| it.is_empty() || it.starts_with(':'));
            let why = detail.map_or_else(|| format!("{when}: {what}"), |it| format!("{when}{it}"));
            claim(probe, name, Outcome::NotChecked, why).not_owed()
        }
        (Some(Reading::Breaks { kind, what, .. }), Reading::Holds) => {
            if [RuleKind::Ability, RuleKind::Accepted].contains(kind) {
                return None;
            }
            said(Outcome::Better, format!("no longer so: {what}"))
        }
        (Some(Reading::Value(before)), Reading::Value(after)) if before != after => {
            let (was, is) = short_excerpts(before, after);
            said(Outcome::Changed, format!("{name}: {was} -> {is}")).between(before, after)
        }
        (Some(Reading::Members(before)), Reading::Members(after)) if !before.is_subset(after) => {
            let lost = || before.difference(after).cloned();
            let text = format!("{name}: lost {}", listed(lost(), 12));
            Claim { old: Some(listed(lost(), usize::MAX)), ..said(Outcome::Changed, text) }
        }
        (Some(Reading::Cost { value: before, leeway }), Reading::Cost { value: after, .. })
            if after - before > *leeway =>
        {
            said(Outcome::Worse, format!("{name}: {before:.2} -> {after:.2}"))
                .between(format!("{before:.2}"), format!("{after:.2}"))
                .costing(after - before)
        }
        (Some(Reading::Tasks(before)), Reading::Tasks(after)) if is_a_loss(before, after) => {
            let [was, is] = [before, after].map(|tasks| tasks.matches('1').count());
            said(Outcome::Worse, format!("{name}: {was} -> {is} of {}", after.len()))
                .between(was, is)
        }
        _ => return None,
    })
}

/// A sign test. Tasks that both sides solve, or neither, cancel out.
fn is_a_loss(old: &str, new: &str) -> bool {
    let only =
        |sides: (char, char)| old.chars().zip(new.chars()).filter(|it| *it == sides).count() as u64;
    let (lost, gained) = (only(('1', '0')), only(('0', '1')));
    Binomial::new(0.5, lost + gained).is_ok_and(|chance| chance.cdf(gained) < MAX_CHANCE)
}
