//! The claims on the probes of two sides that both came up.

use model::{CaseResult, Claim, Subject, Tolerances};

use super::claims::known_warnings;
use super::faults::was_cut_short;
use crate::probes::{ALL, Boot, Control, SpeedJudge, probe_claims};

fn boots<'a>(side: &[&'a CaseResult]) -> Vec<Boot<'a>> {
    side.iter().map(|boot| &boot.probes[..]).collect()
}

/// A good answer to a check does not count, since it cannot stand in for a probe's reading.
fn answered_a_probe(boot: &CaseResult) -> bool {
    boot.probes.iter().any(|probe| probe.model_answered)
}

pub fn claims(old: &[&CaseResult], new: &[&CaseResult], tolerances: &Tolerances) -> Vec<Claim> {
    match (&old[0].probes[..], &new[0].probes[..]) {
        (_, []) if was_cut_short(new[0]) => Vec::new(),
        ([], []) => vec![Claim::left_out(Subject::Probe, ALL, "they were turned off")],
        (_, []) => vec![Claim::not_checked(Subject::Probe, ALL, "only OLD has a reading")],
        _ => {
            let control = Control {
                boots: &boots(old),
                warnings: &known_warnings(old),
                speed: SpeedJudge::Compare,
                tolerances,
            };
            let mut claims = probe_claims(&control, &boots(new));
            if answered_a_probe(new[0]) && !answered_a_probe(old[0]) && !old[0].probes.is_empty() {
                let why = "OLD's model gave no good answer, so it could not judge NEW's";
                claims.push(Claim::not_checked(Subject::Probe, ALL, why));
            }
            claims
        }
    }
}

/// Names a time of the speed probe's that looks worse, if another boot would tell.
pub fn speed_in_doubt(
    old: &[&CaseResult],
    new: &[&CaseResult],
    tolerances: &Tolerances,
) -> Option<String> {
    SpeedJudge::Compare.doubt(&boots(old), &boots(new), tolerances)
}
