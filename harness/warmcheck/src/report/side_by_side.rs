//! What differs between the sides of a comparison, and their numbers beside each other.

use judge::rules::median;
use log::count_tokens_differently;
use model::support::groups::grouped;
use model::support::text::{count, duration, excerpts_from_word, listed, one_line};
use model::{
    CaseComparison, CaseResult, Claim, Figure, KV_CACHE_TOKENS, MAX_CONCURRENCY, ProbeRule,
    Reading, SPEED_PROBE, Subject,
};
use serde::Serialize;

use super::wording::{self, percent};

const VALUE_LIMIT: usize = 120;

/// One measurement on both sides.
#[derive(Debug, Serialize)]
pub struct NumberPair {
    pub what: String,
    pub old: String,
    pub new: String,
    /// The smallest loss that the measurement could have shown.
    pub visible_loss: Option<String>,
}

/// Returns a line for each way in which the sides were set up differently. It names the cases unless
/// it holds for all.
pub fn setup_lines(cases: &[CaseComparison]) -> Vec<String> {
    let has_setups =
        |case: &&CaseComparison| case.old.is_some() && case.new.is_some() && !case.is_skipped();
    let compared: Vec<&CaseComparison> = cases.iter().filter(has_setups).collect();
    let changes =
        compared.iter().flat_map(|case| case.setup.iter().map(|it| (it, case.name.clone())));
    let mut lines = Vec::new();
    for (change, mut names) in grouped(changes) {
        let [old, new] = [&change.old, &change.new].map(|it| it.as_deref().unwrap_or("not set"));
        let (old, new) = if old.len().max(new.len()) > VALUE_LIMIT {
            excerpts_from_word(old, new)
        } else {
            (old.to_owned(), new.to_owned())
        };
        let mut line =
            format!("{}: {} -> {}", change.what, one_line(&old, 200), one_line(&new, 200));
        if names.len() < compared.len() {
            names.dedup();
            line += &format!(" (in {})", listed(names, 3));
        }
        lines.push(line);
    }
    if let Some(most) = cases.iter().map(|case| case.packages.len()).max().filter(|most| *most > 0)
    {
        lines.push(count(most, "package"));
    }
    let mut sides = compared.iter().flat_map(|case| case.old.iter().chain(&case.new));
    if sides.any(|side| side.server.is_none() && side.status.is_judged()) {
        lines.push(
            "a side is from a warmcheck that did not record the model and the flags".to_owned(),
        );
    } else if lines.is_empty() && !compared.is_empty() {
        lines.push("nothing in version, engine, model, flags, variables or packages".to_owned());
    }
    lines
}

pub fn numbers(case: &CaseComparison) -> Vec<NumberPair> {
    let (Some(old), Some(new)) = (&case.old, &case.new) else { return Vec::new() };
    let mut pairs = Vec::new();
    let mut add = |what: String, measure: &dyn Fn(&CaseResult) -> Option<String>| {
        let (old, new) = (measure(old), measure(new));
        if old.is_some() || new.is_some() {
            let [old, new] = [old, new].map(|it| it.unwrap_or_else(|| "none".to_owned()));
            pairs.push(NumberPair { what, old, new, visible_loss: None });
        }
    };
    for name in new.checks.iter().map(|check| &check.name) {
        add(format!("word errors in {name}"), &|side| Some(percent(side.check(name)?.wer?)));
        add(format!("a request of {name}"), &|side| {
            side.check(name)?.latency.steady_seconds.map(seconds)
        });
    }
    if !old.was_running() && !new.was_running() {
        add("first request".to_owned(), &|side| side.first_request_seconds().map(seconds));
        add("boot".to_owned(), &|side| side.timings.boot.map(duration));
    }
    let [old_version, new_version] = [old, new].map(|side| side.log.as_ref()?.version.as_deref());
    let logged = |side: &CaseResult, name: &str| {
        Some(side.log.as_ref()?.measurements.get(name)?.to_string())
    };
    let mut tokens = "KV cache, tokens as logged".to_owned();
    if count_tokens_differently(old_version, new_version) {
        add("KV cache, requests of full length".to_owned(), &|side| logged(side, MAX_CONCURRENCY));
        tokens += " (counted differently)";
    }
    add(tokens, &|side| logged(side, KV_CACHE_TOKENS));
    for change in &case.load {
        let what = format!("{} in {} at {}", change.figure.label(), change.check, change.step);
        pairs.push(NumberPair {
            what,
            old: change.figure.show(change.old),
            new: change.figure.show(change.new),
            visible_loss: None,
        });
    }
    // Of a command's answers, only its scores have a cost.
    let scores = case.claims.iter().filter(|it| it.subject == Subject::Answer && it.cost.is_some());
    pairs.extend(scores.filter_map(numbers_of_claim));
    pairs.extend(speed_probe_numbers(&case.claims, new));
    pairs
}

fn numbers_of_claim(claim: &Claim) -> Option<NumberPair> {
    Some(NumberPair {
        what: claim.name.clone(),
        old: claim.old.clone()?,
        new: claim.new.clone()?,
        visible_loss: claim.visible_loss.map(|share| format!("{:.0}%", share * 100.0)),
    })
}

/// Returns each time that the speed probe measured, as it was judged or else by itself.
pub fn speed_probe_numbers(claims: &[Claim], result: &CaseResult) -> Vec<NumberPair> {
    let probes = result.probes.iter().filter(|probe| probe.name == SPEED_PROBE);
    let pair = |rule: &ProbeRule| {
        let Reading::Times { rounds, .. } = &rule.reading else { return None };
        let what = format!("{SPEED_PROBE}: {}", rule.name);
        claims.iter().filter(|claim| claim.name == what).find_map(numbers_of_claim).or_else(|| {
            let new = Figure::LatencyP50.show(median(rounds.iter().copied())?);
            Some(NumberPair { what, old: "none".to_owned(), new, visible_loss: None })
        })
    };
    probes.flat_map(|probe| &probe.rules).filter_map(pair).collect()
}

fn seconds(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.0} ms", seconds * 1e3) } else { duration(seconds) }
}

/// Returns the lines that a terminal shows: word errors, and the answers that moved at all.
pub fn quality_lines(cases: &[CaseComparison]) -> Vec<String> {
    let mut lines = Vec::new();
    for case in cases {
        let title = wording::title(&case.name, case.gpu.as_deref());
        for check in case.new.iter().flat_map(|new| &new.checks) {
            let before = case.old.as_ref().and_then(|old| old.check(&check.name)?.wer);
            if let Some([old, new]) =
                before.zip(check.wer).map(|(old, new)| [old, new].map(percent))
            {
                lines.push((
                    old == new,
                    format!("{title}: word errors in {}: {old} -> {new}", check.name),
                ));
            }
        }
        for summary in case.answer_summaries.iter().filter(|summary| summary.moved) {
            lines.push((false, format!("{title}: {}: {}", summary.check, summary.text)));
        }
    }
    lines.sort_by_key(|(is_unchanged, _)| *is_unchanged);
    lines.into_iter().map(|(_, line)| line).collect()
}
