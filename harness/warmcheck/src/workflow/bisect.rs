//! Searches a list of builds for the first on which a case is worse.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use judge::bisection::{Bisection, BuildState, build_state};
use judge::compare::{compare_case, doubt};
use model::support::text::count;
use model::support::{files, hash, places};
use model::{CaseComparison, CaseResult, PackageChange, Status, Tolerances, Verdict};
use runner::execute::Executor;
use runner::plan::{self, PlannedCase};
use suite::SUITE_FILE;

use super::batch::{Batch, Side, run_batch};
use super::mode::Mode;
use crate::store::{self, RunFolder};

/// This file is in a search's folder until the search has come to an answer.
const UNFINISHED: &str = "unfinished";

pub struct Bisect<'a> {
    pub executor: &'a Arc<Executor>,
    pub batch: &'a Batch,
    pub tolerances: &'a Tolerances,
    /// Each build's name, with the case on it. The first is GOOD and the last is BAD.
    pub builds: Vec<(String, PlannedCase)>,
    pub folder: &'a Path,
}

/// How a search ended. Builds are given by their names, masked.
pub enum BisectOutcome {
    Found {
        /// The builds that may be the first bad one. All but the last were skipped.
        suspects: Vec<String>,
        last_good: String,
        cause: String,
        packages: Vec<PackageChange>,
        /// The run folder of the first build that is known to be bad.
        bad_run: PathBuf,
    },
    NotWorse {
        good: String,
        bad: String,
        compared: Box<CaseComparison>,
    },
    EndNotJudged {
        build: String,
        reason: String,
    },
    Interrupted,
}

impl Bisect<'_> {
    /// Runs the search. If an earlier one in the same folder came to no answer, its results are reused.
    pub async fn run(&self) -> Result<BisectOutcome> {
        let marker = self.folder.join(UNFINISHED);
        let resumes = !files::write_new(&marker, "")?;
        let outcome = self.search(resumes).await?;
        if self.executor.interrupt.is_cancelled() {
            return Ok(BisectOutcome::Interrupted);
        }
        let is_answer = match &outcome {
            BisectOutcome::Found { suspects, .. } => suspects.len() == 1,
            other => matches!(other, BisectOutcome::NotWorse { .. }),
        };
        if is_answer {
            std::fs::remove_file(&marker)
                .with_context(|| format!("cannot remove {}", marker.display()))?;
        }
        Ok(outcome)
    }

    async fn search(&self, resumes: bool) -> Result<BisectOutcome> {
        let compare =
            |old: &[CaseResult], new: &[CaseResult]| compare_case(old, new, self.tolerances);
        let mut search = Bisection::new(self.builds.len());
        let mut results = BTreeMap::new();
        for end in [search.good, search.bad] {
            let result = self.result_of(end, 0, resumes).await?;
            if !result.status.is_judged() {
                let (build, reason) = (self.name(end), result.reason);
                return Ok(BisectOutcome::EndNotJudged { build, reason });
            }
            results.insert(end, vec![result]);
        }
        self.boot_again_if_in_doubt(search.bad, &mut results, resumes).await?;
        let regression = compare(&results[&0], &results[&search.bad]);
        let (good, bad) = (self.name(0), self.name(search.bad));
        if regression.verdict != Verdict::Regressed {
            return Ok(BisectOutcome::NotWorse { good, bad, compared: Box::new(regression) });
        }
        let between = count(search.bad - 1, "build");
        let cause = regression.reason.clone();
        self.executor
            .notice(&format!("good     {good}\nbad      {bad}: {cause}\n{between} between"));
        while let Some(build) = search.next() {
            results.insert(build, vec![self.result_of(build, 0, resumes).await?]);
            self.boot_again_if_in_doubt(build, &mut results, resumes).await?;
            if self.executor.interrupt.is_cancelled() {
                return Ok(BisectOutcome::Interrupted);
            }
            let state = build_state(&results[&0], &regression, &results[&build], self.tolerances);
            self.executor.notice(&match state {
                BuildState::Good => format!("good     {}", self.name(build)),
                BuildState::Bad => format!("bad      {}", self.name(build)),
                BuildState::Skipped => {
                    let result = &results[&build][0];
                    let why = match result.status {
                        Status::Passed => compare(&results[&0], &results[&build]).reason,
                        _ => result.reason.clone(),
                    };
                    format!("skipped  {}: {why}", self.name(build))
                }
            });
            search.record(build, state);
        }
        Ok(BisectOutcome::Found {
            suspects: search.suspects().map(|build| self.name(build)).collect(),
            last_good: self.name(search.good),
            cause,
            packages: compare(&results[&search.good], &results[&search.bad]).packages,
            bad_run: self.step_folder(search.bad, 0)?,
        })
    }

    /// Boots `build` again, and the good end as often, for as long as their speeds cannot be told apart.
    async fn boot_again_if_in_doubt(
        &self,
        build: usize,
        results: &mut BTreeMap<usize, Vec<CaseResult>>,
        resumes: bool,
    ) -> Result<()> {
        loop {
            let boots = results[&build].len();
            if self.executor.interrupt.is_cancelled()
                || doubt(&results[&0], &results[&build], self.tolerances).is_none()
            {
                return Ok(());
            }
            for side in if boots % 2 == 1 { [build, 0] } else { [0, build] } {
                if results[&side].len() == boots {
                    let result = self.result_of(side, boots, resumes).await?;
                    results.entry(side).or_default().push(result);
                }
            }
        }
    }

    fn name(&self, build: usize) -> String {
        self.executor.secrets.mask(&self.builds[build].0)
    }

    /// The name depends on the case as it is now, so that an edited case does not resume from stale results.
    fn step_folder(&self, build: usize, repeat: usize) -> Result<PathBuf> {
        let planned = &self.builds[build].1;
        let settings = self.batch.suite.join(SUITE_FILE);
        let key = hash::key([
            planned.case.span.file_text().to_owned(),
            if settings.exists() { hash::of_file(&settings)? } else { String::new() },
            plan::server_key(planned).context("a path in the case is not UTF-8; rename it")?,
        ]);
        let for_file_name = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
        let label: String = self.name(build).chars().map(for_file_name).collect();
        let repeat = if repeat == 0 { String::new() } else { format!("-repeat-{repeat}") };
        let label = &label[label.len().saturating_sub(60)..];
        Ok(self.folder.join(format!("{label}-{}{repeat}", &key[..8])))
    }

    async fn result_of(&self, build: usize, repeat: usize, resumes: bool) -> Result<CaseResult> {
        let path = self.step_folder(build, repeat)?;
        let mut result = self.stored_or_run(build, &path, resumes).await?;
        store::answers::attach(&mut result, &path)?;
        Ok(result)
    }

    async fn stored_or_run(&self, build: usize, path: &Path, resumes: bool) -> Result<CaseResult> {
        if resumes
            && let Ok(mut stored) = store::load_run(path)
            && let Some(result) = stored.cases.pop().filter(|result| result.status.is_judged())
        {
            return Ok(result);
        }
        let (engine, planned) = self.builds[build].clone();
        let good = RunFolder::at(places::absolute(&self.step_folder(0, 0)?));
        let good_answers = (planned.name().to_owned(), good.answers_of(planned.name(), 0));
        let other_answers = [good_answers].into();
        let mode = Mode::Compare {
            tolerances: *self.tolerances,
            other_answers,
            boots_old: build == 0,
            unprobed: Default::default(),
        };
        let batch = Batch { mode, ..self.batch.clone() };
        let folder = RunFolder::open(Some(path.to_owned()))?;
        let side = Side { cases: vec![planned], engine: Some(engine), folder };
        let [mut report] = run_batch(self.executor, &batch, [side]).await?;
        report.cases.pop().context("the case left no result")
    }
}
