//! Reads the JUnit files and the lm-eval results that a command has written.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use model::support::text::read_text;
use model::{Score, TestResult};
use roxmltree::{Document, Node};
use serde_json::Value;
use walkdir::WalkDir;

const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct CommandResults {
    pub tests: Vec<TestResult>,
    pub scores: BTreeMap<String, Score>,
}

pub fn read(folder: &Path) -> Result<CommandResults> {
    let (mut failures, mut scores) = (BTreeMap::<String, Option<String>>::new(), BTreeMap::new());
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    for file in entries.filter(|entry| entry.file_type().is_file()) {
        let name = file.file_name().to_string_lossy().to_lowercase();
        let damaged = || format!("the command's {} cannot be read", file.file_name().display());
        let text = || read_text(file.path(), MAX_FILE_BYTES);
        if name.ends_with(".xml") {
            for test in text().and_then(|text| junit_tests(&text)).with_context(damaged)? {
                // Of several tests with one name, a pass must not hide a failure.
                let known = failures.entry(test.name).or_default();
                *known = known.take().or(test.failure);
            }
        } else if name.ends_with(".json") {
            match text().and_then(|text| Ok(serde_json::from_str(&text)?)) {
                Ok(json) => scores.extend(lm_eval_scores(&json)),
                Err(error) if name.starts_with("results") => return Err(error.context(damaged())),
                Err(_) => {}
            }
        }
    }
    let tests = failures.into_iter().map(|(name, failure)| TestResult { name, failure }).collect();
    Ok(CommandResults { tests, scores })
}

fn junit_tests(xml: &str) -> Result<Vec<TestResult>> {
    let document = Document::parse(xml.trim_start())?;
    let test = |case: Node| {
        let part =
            |names: &[&str]| case.children().find(|it| names.contains(&it.tag_name().name()));
        let failure = part(&["failure", "error"])
            .map(|it| it.attribute("message").or(it.text()).unwrap_or_default().trim().to_owned());
        let names = ["classname", "name"].into_iter().filter_map(|key| case.attribute(key));
        let name = Vec::from_iter(names.filter(|name| !name.is_empty())).join("::");
        (failure.is_some() || part(&["skipped"]).is_none()).then_some(TestResult { name, failure })
    };
    Ok(document.descendants().filter(|it| it.has_tag_name("testcase")).filter_map(test).collect())
}

/// Each task has keys such as `acc,none` and `acc_stderr,none`, where the second part names a filter.
fn lm_eval_scores(json: &Value) -> Vec<(String, Score)> {
    let mut scores = Vec::new();
    for (task, results) in json["results"].as_object().into_iter().flatten() {
        for (key, value) in results.as_object().into_iter().flatten() {
            let (Some((metric, filter)), Some(value)) = (key.split_once(','), value.as_f64())
            else {
                continue;
            };
            if !metric.ends_with("_stderr") {
                let standard_error = results[format!("{metric}_stderr,{filter}")].as_f64();
                let higher_is_better = json["higher_is_better"][task][metric] != false;
                let name = format!("{task} {}", key.trim_end_matches(",none"));
                scores.push((name, Score { value, standard_error, higher_is_better }));
            }
        }
    }
    scores
}
