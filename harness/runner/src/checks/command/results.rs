//! Reads the JUnit files and the lm-eval results that a command has written.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use model::support::text::{count, read_text};
use model::{Score, TestResult, pattern};
use regex::Regex;
use roxmltree::{Document, ParsingOptions};
use serde_json::Value;
use walkdir::WalkDir;

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct CommandResults {
    pub tests: Vec<TestResult>,
    pub scores: BTreeMap<String, Score>,
    pub has_skipped_tests: bool,
}

/// The failure of each test that ran, if it has one, by the test's name.
type Failures = BTreeMap<String, Option<String>>;

impl CommandResults {
    /// Returns a line on the tests, and one on each score.
    pub fn summary(&self) -> String {
        let tests = (!self.tests.is_empty()).then(|| count(self.tests.len(), "test"));
        let scores = self.scores.iter().map(|(name, score)| format!("{name}: {:.4}", score.value));
        Vec::from_iter(tests.into_iter().chain(scores)).join("\n")
    }
}

pub fn read(folder: &Path) -> Result<CommandResults> {
    let (mut failures, mut scores) = (Failures::new(), BTreeMap::new());
    let mut has_skipped_tests = false;
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    for file in entries.filter(|entry| entry.file_type().is_file()) {
        let name = file.file_name().to_string_lossy().to_lowercase();
        let damaged = || format!("the command's {} cannot be read", file.file_name().display());
        let text = || read_text(file.path(), MAX_FILE_BYTES);
        if name.ends_with(".xml") {
            let (tests, skipped) =
                text().and_then(|text| junit_tests(&text)).with_context(damaged)?;
            has_skipped_tests |= skipped;
            for (name, failure) in tests {
                failures.insert(unused_name(name, &failures), failure);
            }
        } else if name.ends_with(".json") {
            match text().and_then(|text| python_json(&text)) {
                Ok(json) => {
                    // A task that ran twice, as with other options, has two scores.
                    for (name, score) in lm_eval_scores(&json) {
                        let name = unused_name(name, &scores);
                        match score {
                            Some(score) => drop(scores.insert(name, score)),
                            None => drop(failures.insert(name, Some("it is no number".to_owned()))),
                        }
                    }
                }
                Err(error) if name.starts_with("results") => return Err(error.context(damaged())),
                Err(_) => {}
            }
        }
    }
    let tests = failures.into_iter().map(|(name, failure)| TestResult { name, failure }).collect();
    Ok(CommandResults { tests, scores, has_skipped_tests })
}

fn unused_name<T>(mut name: String, taken: &BTreeMap<String, T>) -> String {
    while taken.contains_key(&name) {
        name += " again";
    }
    name
}

/// Python writes `NaN` and `Infinity`, which JSON does not have.
fn python_json(text: &str) -> Result<Value> {
    static NO_NUMBER: LazyLock<Regex> = pattern!(r"([:,\[]\s*)(NaN|-?Infinity)\b");
    Ok(serde_json::from_str(&NO_NUMBER.replace_all(text, "${1}null"))?)
}

/// Also returns whether any test was skipped.
fn junit_tests(xml: &str) -> Result<(Failures, bool)> {
    // A coverage report beside it may have a DTD.
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_start(), options)?;
    let (mut tests, mut has_skipped) = (Failures::new(), false);
    for case in document.descendants().filter(|it| it.has_tag_name("testcase")) {
        let part =
            |names: &[&str]| case.children().find(|it| names.contains(&it.tag_name().name()));
        let failure = part(&["failure", "error"])
            .map(|it| it.attribute("message").or(it.text()).unwrap_or_default().trim().to_owned());
        let names = ["classname", "name"].into_iter().filter_map(|key| case.attribute(key));
        let name = Vec::from_iter(names.filter(|name| !name.is_empty())).join("::");
        if failure.is_none() && part(&["skipped"]).is_some() {
            has_skipped = true;
        } else {
            // A test that is tried again is listed twice, and its pass must not hide its failure.
            let known = tests.entry(name).or_default();
            *known = known.take().or(failure);
        }
    }
    Ok((tests, has_skipped))
}

/// Each task has keys such as `acc,none` and `acc_stderr,none`, where the second part names a filter.
/// A score that is no number, such as a perplexity of NaN, is `None`.
fn lm_eval_scores(json: &Value) -> Vec<(String, Option<Score>)> {
    let mut scores = Vec::new();
    for (task, results) in json["results"].as_object().into_iter().flatten() {
        for (key, value) in results.as_object().into_iter().flatten() {
            if let Some((metric, filter)) = key.split_once(',')
                && !metric.ends_with("_stderr")
            {
                let standard_error = results[format!("{metric}_stderr,{filter}")].as_f64();
                let higher_is_better = json["higher_is_better"][task][metric] != false;
                let score =
                    value.as_f64().map(|value| Score { value, standard_error, higher_is_better });
                scores.push((format!("{task} {}", key.trim_end_matches(",none")), score));
            }
        }
    }
    scores
}
