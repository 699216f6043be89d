//! The claims on a case's probes. OLD is the judge: a rule counts only if it holds there.

mod logged;
mod rules;
mod speed;

use std::collections::BTreeSet;

use log::fingerprint;
use log::snapshot::finding_changes;
pub use logged::with_log;
use model::support::text::{count, duration, listed};
use model::{
    BASICS, Claim, Fault, FaultStage, Outcome, PROBES, ProbeEnd, ProbeResult, ProbeRule, Reading,
    RuleKind, SPEED_PROBE, Subject, Tolerances,
};
pub(crate) use rules::shows_more;
pub use speed::SpeedJudge;

use crate::answers;

/// A claim on all probes together has this name.
pub const ALL: &str = "probes";
const NO_CONTROL: &str = "there is no earlier result to compare with";

/// The probes of one boot.
pub type Boot<'a> = &'a [ProbeResult];

/// What NEW's probes are compared with.
pub struct Control<'a> {
    /// OLD's boots, the main one first. In `run` that is the baseline, which may be empty.
    pub boots: &'a [Boot<'a>],
    /// The warnings that OLD is known to log.
    pub warnings: &'a BTreeSet<String>,
    pub speed: SpeedJudge,
    pub tolerances: &'a Tolerances,
}

/// A claim, and the server's error behind it, if any.
struct Found {
    probe: String,
    claim: Claim,
    cause: Option<String>,
}

impl Found {
    /// What needs most attention sorts first.
    fn urgency(&self) -> (bool, Outcome) {
        (!self.claim.fails, self.claim.outcome)
    }
}

fn results<'a>(boots: &[Boot<'a>], probe: &str) -> Vec<&'a ProbeResult> {
    boots.iter().copied().flatten().filter(|result| result.name == probe).collect()
}

fn claim(probe: &str, rule: &str, outcome: Outcome, why: String) -> Claim {
    let name = if rule.is_empty() { probe.to_owned() } else { format!("{probe}: {rule}") };
    Claim::new(Subject::Probe, name, outcome, why)
}

/// Returns the claims on every probe that either side was to run. `new` has NEW's boots, the main one first.
pub fn probe_claims(control: &Control, new: &[Boot]) -> Vec<Claim> {
    let mut found = Vec::new();
    for probe in PROBES.map(|probe| probe.name) {
        let (old, new) = (results(control.boots, probe), results(new, probe));
        let whole = |claim| Found { probe: probe.to_owned(), claim, cause: None };
        let Some(after) = new.first() else { continue };
        let before = found.len();
        found.extend(rules::compare(&old, &new));
        if let Some(earlier) = old.first() {
            found.extend(
                control.speed.claims(&old, &new, control.tolerances).into_iter().map(whole),
            );
            found.extend(answer_claims(earlier, after, control.tolerances).into_iter().map(whole));
            found.extend(warning_claims(control.warnings, after).into_iter().map(whole));
        }
        let is_red = found[before..].iter().any(|it| it.claim.is_a_change());
        if let Some(earlier) = old.first()
            && after.end == ProbeEnd::Finished
        {
            // Beside a change these are only listed, so that an approval of that change is enough.
            let unread = rules::unread(earlier, after);
            found.extend(unread.map(|it| whole(Claim { owed: it.owed && !is_red, ..it })));
        }
        found.extend(ending_claims(old.first().copied(), after, is_red).into_iter().map(whole));
    }
    // The user chose other probes, and `basics` ran only to serve them.
    let is_a_subset = new.first().is_some_and(|boot| boot.len() < PROBES.len());
    found.retain(|it| {
        !(is_a_subset && it.probe == BASICS && it.claim.outcome == Outcome::Same && !it.claim.fails)
    });
    one_claim_for_each_cause(found)
}

/// Returns the claims on a probe as a whole. `is_red` is true if one of its rules has a change already.
fn ending_claims(old: Option<&ProbeResult>, new: &ProbeResult, is_red: bool) -> Vec<Claim> {
    let not_checked = |why: &str| claim(&new.name, "", Outcome::NotChecked, why.to_owned());
    let ran = |result: &ProbeResult| matches!(result.end, ProbeEnd::Finished | ProbeEnd::OutOfTime);
    let ran_on_old = old.is_some_and(ran);
    let mut claims = Vec::new();
    match new.end {
        ProbeEnd::DoesNotApply if ran_on_old => {
            claims.push(not_checked("it applies to OLD, and not to NEW"))
        }
        ProbeEnd::DoesNotApply | ProbeEnd::KilledTheServer => {}
        ProbeEnd::NotAllowed => {
            let why = "warmcheck did not start this server; `--probes all` sends these too";
            claims.push(Claim {
                name: "probes that load a server or may kill it".to_owned(),
                ..not_checked(why).not_owed()
            });
        }
        ProbeEnd::Prevented => {
            claims.push(Claim {
                owed: ran_on_old,
                ..not_checked("an earlier probe killed the server")
            });
        }
        ProbeEnd::OutOfTime => {
            let took =
                old.filter(|old| old.end == ProbeEnd::Finished).map(|old| duration(old.seconds));
            let why = format!("it was stopped after {}", duration(new.seconds));
            claims.push(match took {
                Some(took) => not_checked(&format!("{why}, where OLD took {took}")),
                None => not_checked(&format!("{why}; raise `timeouts.probes`")).not_owed(),
            });
        }
        ProbeEnd::Finished if is_red => {}
        ProbeEnd::Finished => claims.push(match old {
            Some(_) if ran_on_old => {
                claim(&new.name, "", Outcome::Same, "what holds on OLD holds on NEW".to_owned())
            }
            Some(_) => not_checked("it could not run on OLD").not_owed(),
            None => Claim { name: ALL.to_owned(), ..not_checked(NO_CONTROL) },
        }),
    }
    if old.is_some_and(|old| {
        new.sizes.iter().any(|(what, size)| old.sizes.get(what).is_some_and(|it| it != size))
    }) {
        claims.push(
            claim(
                &new.name,
                "what depends on its sizes",
                Outcome::NotChecked,
                "each side fitted its requests into its own budget".to_owned(),
            )
            .not_owed(),
        );
    }
    let cut = new.sizes.iter().filter(|(_, size)| **size == 0).map(|(what, _)| what.clone());
    let cut = listed(cut, 6);
    if !cut.is_empty() {
        claims.push(
            claim(
                &new.name,
                &cut,
                Outcome::NotChecked,
                "the budget had no room; raise `timeouts.probes` in a case".to_owned(),
            )
            .not_owed(),
        );
    }
    claims
}

fn answer_claims(old: &ProbeResult, new: &ProbeResult, tolerances: &Tolerances) -> Vec<Claim> {
    let (Some(before), Some(after)) = (&old.recorded, &new.recorded) else { return Vec::new() };
    let diff = answers::diff(before, after, tolerances.wer);
    let curl = diff.changed.first().and_then(|id| new.rule(id)?.curl.clone());
    // A probe asks about the first few tokens, so what follows a near tie is not owed.
    let changes = diff.claims.into_iter().filter(Claim::is_a_change);
    let of_probe = |found: Claim| Claim {
        old: found.old,
        new: found.new,
        digest: found.digest,
        curl: curl.clone(),
        ..claim(&new.name, "answers", found.outcome, found.why)
    };
    changes.map(of_probe).collect()
}

fn warning_claims(known: &BTreeSet<String>, new: &ProbeResult) -> Vec<Claim> {
    // Under load, warnings depend on how batches happen to fall. And an odd request may rightly be warned of.
    let owed =
        ![SPEED_PROBE, "burst", "fingerprint", "accepted", "refusals"].contains(&new.name.as_str());
    let added = finding_changes(Subject::Warning, "warning while serving", known, &new.warnings)
        .into_iter();
    added.filter(|it| it.new.is_some()).map(|it| Claim { owed, ..it }).collect()
}

/// One error that breaks five probes is one problem.
fn one_claim_for_each_cause(mut found: Vec<Found>) -> Vec<Claim> {
    found.sort_by_key(Found::urgency);
    let mut groups: Vec<Vec<Found>> = Vec::new();
    for each in found {
        let is_same_problem = |first: &Found| match (&first.cause, &each.cause) {
            (Some(a), Some(b)) => {
                first.claim.is_a_change() == each.claim.is_a_change()
                    && fingerprint(a) == fingerprint(b)
            }
            _ => first.claim == each.claim,
        };
        match groups.iter_mut().find(|group| is_same_problem(&group[0])) {
            Some(group) => group.push(each),
            None => groups.push(vec![each]),
        }
    }
    let join = |group: Vec<Found>| {
        let mut claim = group[0].claim.clone();
        let others =
            group.iter().filter(|it| it.claim.name != claim.name).map(|it| it.claim.name.clone());
        let others = listed(others, 4);
        if !others.is_empty() {
            claim.why += &format!("; the same goes for {others}");
        }
        claim
    };
    groups.into_iter().map(join).collect()
}

/// Returns a fault for each thing that a probe found and that no server may do.
pub fn essential_faults(probes: Boot) -> Vec<Fault> {
    let of_rule = |probe: &ProbeResult, rule: &ProbeRule| {
        let Reading::Breaks { kind: RuleKind::Essential, what, .. } = &rule.reading else {
            return None;
        };
        let (check, hint) = (Some(format!("the {} probe", probe.name)), rule.curl.clone());
        Some(Fault {
            stage: FaultStage::Check,
            message: what.clone(),
            check,
            hint,
            ..Fault::default()
        })
    };
    probes
        .iter()
        .flat_map(|probe| probe.rules.iter().filter_map(move |rule| of_rule(probe, rule)))
        .collect()
}

/// Returns a text such as "2 checks and 14 probes".
pub fn what_was_sent<'a>(
    checks: usize,
    probes: impl IntoIterator<Item = &'a ProbeResult>,
) -> String {
    match (checks, probes.into_iter().filter(|it| it.end == ProbeEnd::Finished).count()) {
        (_, 0) => count(checks, "check"),
        (0, probes) => count(probes, "probe"),
        (_, probes) => format!("{} and {}", count(checks, "check"), count(probes, "probe")),
    }
}
