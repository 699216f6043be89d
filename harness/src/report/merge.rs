//! Shards, runners and nights as one result.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::load::StoredRun;
use super::wording;
use crate::gpu::name_matches;
use crate::outcome::{
    CaseResult, FailOn, History, KV_CACHE_TOKENS, Merged, PastResult, RedSince, RunReport, SCHEMA,
    Status,
};

/// A night takes in what starts within this time of its first run: late runners, and re-runs on
/// the next morning.
const NIGHT: SignedDuration = SignedDuration::from_hours(20);
/// Runs this close to the last one are of its night, wherever the one before began.
const SAME_NIGHT: SignedDuration = SignedDuration::from_hours(6);

#[derive(Clone, Copy)]
struct Entry<'a> {
    run: &'a StoredRun,
    case: &'a CaseResult,
    gpu: Option<&'a str>,
}

impl Entry<'_> {
    fn started(&self) -> Timestamp {
        self.run.report.started
    }
}

/// Also returns the run that each of the merged cases came from.
pub fn merge<'a>(runs: &'a [StoredRun], required: &[String]) -> (Merged, Vec<&'a StoredRun>) {
    let mut runs: Vec<&StoredRun> = runs.iter().collect();
    runs.sort_by_key(|run| run.report.started);
    let (nights, dusk) = nights(&runs);
    let tonight: Vec<&StoredRun> =
        runs.iter().copied().filter(|run| run.report.started >= dusk).collect();
    let lenient =
        !tonight.is_empty() && tonight.iter().all(|run| run.report.fail_on == FailOn::Failed);
    let fail_on = if lenient { FailOn::Failed } else { FailOn::Changed };

    let series = series(&runs, dusk);
    let latest: Vec<Entry> = series.iter().filter_map(|entries| entries.last().copied()).collect();
    let fresh: Vec<Entry> =
        latest.iter().copied().filter(|entry| entry.started() >= dusk).collect();
    let mut runners = Vec::new();
    for runner in tonight.iter().map(|run| &run.report.runner) {
        if !runners.contains(runner) && *runner != Default::default() {
            runners.push(runner.clone());
        }
    }
    let mut unmet: Vec<String> =
        required.iter().filter_map(|wanted| absence(wanted, &tonight, &latest, &fresh)).collect();
    if !required.is_empty() {
        unmet.extend(differing_builds(&fresh));
    }
    let merged = Merged {
        latest: RunReport {
            schema: SCHEMA,
            warmcheck: env!("CARGO_PKG_VERSION").to_owned(),
            started: tonight.first().map(|run| run.report.started).unwrap_or_default(),
            seconds: tonight.iter().map(|run| run.report.seconds).sum(),
            fail_on,
            problems: problems(&tonight),
            cases: latest
                .iter()
                .map(|entry| CaseResult { gpu: entry.gpu.map(str::to_owned), ..entry.case.clone() })
                .collect(),
            ..Default::default()
        },
        unmet,
        runners,
        nights,
        history: series.iter().filter_map(|entries| history(entries, fail_on, dusk)).collect(),
    };
    (merged, latest.iter().map(|entry| entry.run).collect())
}

/// How many nights the sorted `runs` span, and when the last of them began.
fn nights(runs: &[&StoredRun]) -> (usize, Timestamp) {
    let mut first_starts: Vec<Timestamp> = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        let started = run.report.started;
        let later = first_starts.last().is_none_or(|&first| started.duration_since(first) >= NIGHT);
        if later && !is_rerun(&run.report, &runs[..index]) {
            first_starts.push(started);
        }
    }
    let last = first_starts.last().copied().unwrap_or_default();
    (first_starts.len(), last.checked_sub(SAME_NIGHT).unwrap_or(last))
}

/// Whether a run holds only cases that had gone wrong on its cards, and leaves out others that had not.
fn is_rerun(report: &RunReport, earlier: &[&StoredRun]) -> bool {
    let alike = earlier.iter().filter(|run| cards(&run.report) == cards(report));
    let mut before: BTreeMap<&str, Status> = alike
        .flat_map(|run| &run.report.cases)
        .map(|case| (case.name.as_str(), case.status))
        .collect();
    let went_wrong = |status| FailOn::Changed.is_red(status) || status == Status::Error;
    !report.cases.is_empty()
        && !report.interrupted
        && report.cases.iter().all(|case| before.remove(case.name.as_str()).is_some_and(went_wrong))
        && !before.is_empty()
}

fn cards(report: &RunReport) -> BTreeSet<&str> {
    report.runner.gpus.iter().map(String::as_str).collect()
}

/// The results of each case on each kind of hardware, the one that gives the verdict last.
fn series<'a>(runs: &[&'a StoredRun], dusk: Timestamp) -> Vec<Vec<Entry<'a>>> {
    let mut by_name: BTreeMap<&str, Vec<Entry>> = BTreeMap::new();
    for &run in runs {
        for case in &run.report.cases {
            by_name.entry(&case.name).or_default().push(Entry {
                run,
                case,
                gpu: case.gpu.as_deref(),
            });
        }
    }
    let mut series = Vec::new();
    for mut entries in by_name.into_values() {
        // Each runner skips the cases of the others.
        if entries.iter().any(|entry| entry.case.status != Status::Skipped) {
            entries.retain(|entry| entry.case.status != Status::Skipped);
        }
        let used: Vec<(BTreeSet<&str>, &str)> = entries
            .iter()
            .filter_map(|entry| Some((cards(&entry.run.report), entry.gpu?)))
            .collect();
        let mut by_card: BTreeMap<Option<&str>, Vec<Entry>> = BTreeMap::new();
        for mut entry in entries {
            // A case that ended before it was given a card belongs to the one that it would have had.
            if entry.gpu.is_none() && !used.is_empty() && entry.case.timings.boot.is_none() {
                let own = cards(&entry.run.report);
                let mut alike: BTreeSet<&str> =
                    used.iter().filter(|(cards, _)| *cards == own).map(|(_, card)| *card).collect();
                if alike.is_empty() {
                    alike = own;
                }
                entry.gpu = alike.first().copied().filter(|_| alike.len() == 1);
            }
            by_card.entry(entry.gpu).or_default().push(entry);
        }
        if let Some(cardless) = by_card.get_mut(&None) {
            put_worst_runner_last(cardless, dusk);
        }
        // What ended without a card on an earlier night says nothing once the case has had one.
        let is_stale = |entries: &Vec<Entry>| entries.iter().all(|entry| entry.started() < dusk);
        if by_card.get(&None).is_some_and(is_stale) && !by_card.values().all(is_stale) {
            by_card.remove(&None);
        }
        series.extend(by_card.into_values());
    }
    series
}

/// Every runner runs a case that needs no GPU, and one's pass must not hide another's failure.
fn put_worst_runner_last(entries: &mut Vec<Entry>, dusk: Timestamp) {
    let tonight = entries.iter().enumerate().filter(|(_, entry)| entry.started() >= dusk);
    let last_of_each: BTreeMap<_, _> =
        tonight.map(|(index, entry)| (cards(&entry.run.report), index)).collect();
    let worst = last_of_each
        .into_values()
        .min_by_key(|&index| (entries[index].case.status, std::cmp::Reverse(index)));
    if let Some(worst) = worst {
        let worst = entries.remove(worst);
        entries.retain(|entry| {
            entry.started() < dusk || cards(&entry.run.report) == cards(&worst.run.report)
        });
        entries.push(worst);
    }
}

/// The faults of tonight's runs, but for those of a run that was done again.
fn problems(tonight: &[&StoredRun]) -> Vec<String> {
    let mut problems = Vec::new();
    for (index, run) in tonight.iter().enumerate() {
        let report = &run.report;
        let repeats = |later: &&StoredRun| {
            let has =
                |case: &CaseResult| later.report.cases.iter().any(|other| other.name == case.name);
            let same_runner = cards(&later.report) == cards(report)
                || later.report.runner.host == report.runner.host;
            same_runner && !report.cases.is_empty() && report.cases.iter().all(has)
        };
        if tonight[index + 1..].iter().any(repeats) {
            continue;
        }
        let interrupted = report
            .interrupted
            .then(|| "the run was interrupted, so cases may be missing".to_owned());
        let place = if report.runner.host.is_empty() {
            run.folder.display().to_string()
        } else {
            report.runner.host.clone()
        };
        problems.extend(
            report
                .problems
                .iter()
                .cloned()
                .chain(interrupted)
                .map(|problem| format!("{place}: {problem}")),
        );
    }
    problems
}

fn absence(
    wanted: &str,
    tonight: &[&StoredRun],
    latest: &[Entry],
    fresh: &[Entry],
) -> Option<String> {
    let ran_there = |entry: &&Entry| {
        let is_wanted = match entry.case.gpu.as_deref() {
            Some(card) => name_matches(wanted, card),
            None => wanted.eq_ignore_ascii_case("cpu"),
        };
        is_wanted && entry.case.status.is_judged()
    };
    if fresh.iter().any(|entry| ran_there(&entry)) {
        return None;
    }
    let reported =
        tonight.iter().any(|run| cards(&run.report).iter().any(|card| name_matches(wanted, card)));
    let last_seen = latest.iter().filter(ran_there).map(Entry::started).max();
    Some(match last_seen {
        _ if reported => format!("the {wanted} runner ran no case on its GPU"),
        Some(time) => format!(
            "the {wanted} runner is absent; its last results are of {}",
            wording::moment(time)
        ),
        None => format!("the {wanted} runner is absent"),
    })
}

/// One line for each way in which the runners disagree, however many cases it touches.
fn differing_builds(fresh: &[Entry]) -> Vec<String> {
    let mut cases_by_disagreement: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for same_case in fresh.chunk_by(|a, b| a.case.name == b.case.name) {
        let builds: Vec<(&str, &str)> = same_case
            .iter()
            .filter_map(|entry| {
                Some((entry.gpu.unwrap_or("cpu"), entry.case.engine.as_ref()?.resolved.as_deref()?))
            })
            .collect();
        if builds.iter().any(|(_, build)| *build != builds[0].1) {
            let each: Vec<String> =
                builds.iter().map(|(card, build)| format!("{build} on {card}")).collect();
            cases_by_disagreement
                .entry(each.join(", "))
                .or_default()
                .push(same_case[0].case.name.clone());
        }
    }
    let line = |(builds, cases)| {
        format!("the runners tested different builds in {}: {builds}", wording::listed(cases, 3))
    };
    cases_by_disagreement.into_iter().map(line).collect()
}

fn history(entries: &[Entry], fail_on: FailOn, dusk: Timestamp) -> Option<History> {
    let last = entries.last()?;
    let results: Vec<PastResult> = entries.iter().map(past_result).collect();
    // A night lost to the machine neither breaks a streak nor starts one.
    let judged: Vec<&PastResult> =
        results.iter().filter(|result| result.status.is_judged()).collect();
    let streak = judged.iter().rev().take_while(|result| fail_on.is_red(result.status)).count();
    let (before, red) = judged.split_at(judged.len() - streak);
    let red_since = red
        .first()
        .filter(|_| judged.len() > 1 && fail_on.is_red(last.case.status))
        .map(|&first| RedSince {
            first_red: first.clone(),
            last_green: before.last().map(|&green| green.clone()),
        });
    Some(History {
        name: last.case.name.clone(),
        gpu: last.gpu.map(str::to_owned),
        stale: last.started() < dusk,
        red_since,
        results,
    })
}

fn past_result(entry: &Entry) -> PastResult {
    let case = entry.case;
    let rates: Vec<f64> = case.checks.iter().filter_map(|check| check.wer).collect();
    PastResult {
        started: entry.started(),
        status: case.status,
        build: case.engine.as_ref().map(wording::build),
        boot_seconds: case.timings.boot,
        kv_cache_tokens: case
            .log
            .as_ref()
            .and_then(|log| log.measurements.get(KV_CACHE_TOKENS).copied()),
        wer: (!rates.is_empty()).then(|| rates.iter().sum::<f64>() / rates.len() as f64),
        first_request_seconds: case.first_request_seconds(),
    }
}
