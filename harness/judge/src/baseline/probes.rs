//! Compares tonight's probes with the baseline's, which plays the part of OLD.

use std::collections::BTreeSet;
use std::slice::from_ref;

use model::{Claim, Outcome, ProbeEnd, ProbeResult, ProbeRule, Subject};

use super::Baseline;
use super::answers::AnswerComparison;
use crate::probes::{ALL, Control, SpeedJudge, probe_claims, shows_more};

impl AnswerComparison {
    pub(super) fn add_probes(&mut self, baseline: &Baseline, tonight: &[ProbeResult]) {
        let stored = &baseline.answers.probes[..];
        let at_boot = baseline.stored.iter().flat_map(|it| &it.digest.warnings);
        let serving =
            baseline.answers.warnings.iter().chain(stored.iter().map(|it| &it.warnings)).flatten();
        let warnings: BTreeSet<String> = at_boot.chain(serving).cloned().collect();
        let speed =
            if baseline.is_second_boot { SpeedJudge::SecondBoot } else { SpeedJudge::FirstBoot };
        let control = Control {
            boots: &[stored],
            warnings: &warnings,
            speed,
            tolerances: &baseline.tolerances,
        };
        self.slow_figure =
            self.slow_figure.take().or(speed.doubt(&[stored], &[tonight], &baseline.tolerances));
        for mut claim in probe_claims(&control, &[tonight]) {
            if claim.name == ALL {
                claim.why += "; `accept` adds it";
            }
            // What no server may do stands among the case's faults.
            self.claims.extend((!claim.fails).then_some(claim));
        }

        // A probe that did not run tonight keeps its baseline.
        self.candidate.probes = stored.to_vec();
        for new in tonight
            .iter()
            .filter(|it| !matches!(it.end, ProbeEnd::Prevented | ProbeEnd::NotAllowed))
        {
            let rules =
                new.rules.iter().map(|rule| ProbeRule { curl: None, ..rule.clone() }).collect();
            let mut next = ProbeResult { rules, seconds: new.seconds.ceil(), ..new.clone() };
            let Some(at) = stored.iter().position(|old| old.name == new.name) else {
                self.candidate.probes.push(next);
                continue;
            };
            let old = &stored[at];
            let first_request_seconds = match (old.first_request_seconds, new.first_request_seconds)
            {
                (Some(before), Some(after)) => Some(self.add_time(baseline, before, after)),
                (before, after) => before.or(after),
            };
            let is_news = |it: &Claim| {
                it.subject == Subject::Probe
                    && it.outcome != Outcome::Same
                    && (it.owed || it.is_a_difference())
            };
            let is_lacking = old.budget != new.budget || shows_more(old, new);
            // What has not changed stays, so that noise neither shows in Git nor adds up.
            if !is_lacking && !probe_claims(&control, &[from_ref(new)]).iter().any(is_news) {
                next = old.clone();
            }
            let warnings = &old.warnings | &new.warnings;
            self.candidate.probes[at] = ProbeResult { first_request_seconds, warnings, ..next };
        }
    }
}
