//! Runs one job on this machine, and judges and stores each of its cases as it ends.

use std::path::PathBuf;

use anyhow::Result;
use judge::compare::{Doubt, doubt};
use judge::{Baseline, JudgedCase};
use model::{
    CaseAnswers, CaseResult, Event, MachineFault, NotRun, Observation, ProbeRun, Status, Tolerances,
};
use runner::execute::{Executor, Observer, Purpose, execute, observation_of};
use runner::plan::{Job, is_remote};

use super::mode::Mode;
use crate::store::{RunFolder, answers, snapshots};

/// Returns the results of each side. `folders` has one run folder for each.
pub async fn run_job(
    executor: &Executor,
    job: &Job,
    mode: &Mode,
    folders: &[RunFolder],
) -> Vec<Vec<CaseResult>> {
    let mut recorder = Recorder::new(executor, mode, folders);
    execute(executor, job, mode.purpose(), &mut recorder).await;
    while let Some((judged, script)) = recorder.to_retry.pop() {
        let CaseResult { name, reason, earlier_attempts, .. } = &judged.result;
        let planned = job.sides[0].iter().find(|planned| planned.name() == name);
        let Some(planned) = planned.filter(|_| !executor.interrupt.is_cancelled()) else {
            recorder.store(0, judged, script);
            continue;
        };
        recorder.is_second_boot = judged.slow_figure.is_some();
        recorder.earlier_attempts.clone_from(earlier_attempts);
        folders[0].set_log_aside(name, earlier_attempts.len() + 1);
        let (purpose, planned) = if let Some(figure) = &judged.slow_figure {
            let again = if is_remote(&planned.case) { "is measured" } else { "boots" };
            executor
                .notice(&format!("{name} {again} again, to tell noise from a change in {figure}"));
            (Purpose::Run, planned.for_further_boot(true, true))
        } else {
            recorder.earlier_attempts.push(reason.clone());
            (Purpose::Retry, planned.clone())
        };
        let alone = Job { rank: job.rank, sides: vec![vec![planned]] };
        execute(executor, &alone, purpose, &mut recorder).await;
    }
    recorder.results
}

/// Returns the results of a job that did not run, stored and reported like any other.
pub fn not_run(
    executor: &Executor,
    job: &Job,
    mode: &Mode,
    folders: &[RunFolder],
    why: &NotRun,
) -> Vec<Vec<CaseResult>> {
    let mut recorder = Recorder::new(executor, mode, folders);
    for (side, cases) in job.sides.iter().enumerate() {
        for planned in cases {
            let observation = observation_of(&planned.case, Err(why.clone()));
            recorder.store(
                side,
                judge::judge_case(&observation, None, &[], &executor.secrets),
                None,
            );
        }
    }
    recorder.results
}

/// Reports a stored result. In a comparison, only both sides together say anything.
pub fn announce(executor: &Executor, mode: &Mode, result: &CaseResult, folder: &RunFolder) {
    if let Mode::Run { .. } = mode {
        let (result, run_folder) = (Box::new(result.clone()), folder.path.clone());
        executor.emit(Event::Finished { result, run_folder });
    }
}

struct Recorder<'a> {
    executor: &'a Executor,
    mode: &'a Mode,
    folders: &'a [RunFolder],
    round: usize,
    /// Why the case that runs now was tried again, if it was.
    earlier_attempts: Vec<String>,
    /// True if that case boots again because it was slow.
    is_second_boot: bool,
    /// The probes of the boot before this one.
    probes: Vec<ProbeRun>,
    /// The results that are not final, each with its script.
    to_retry: Vec<(JudgedCase, Option<String>)>,
    results: Vec<Vec<CaseResult>>,
}

impl Observer for Recorder<'_> {
    fn log_path(&self, side: usize, case: &str) -> PathBuf {
        self.folders[side].log_of(case, self.round)
    }

    fn earlier_answers(&self, side: usize, case: &str, gpu: Option<&str>) -> CaseAnswers {
        let loaded = match self.mode {
            Mode::Run { snapshots, .. } => snapshots.baseline(case, gpu).map(|it| it.answers),
            Mode::Compare { .. } if side > 0 => answers::load(&self.folders[0].answers_of(case, 0)),
            // A further boot of OLD sends what its first one did.
            Mode::Compare { .. } if self.round > 0 => {
                let first = answers::load(&self.folders[0].answers_of(case, 0));
                first.map(|it| CaseAnswers { probes: it.probes, ..CaseAnswers::default() })
            }
            Mode::Compare { other_answers, .. } => match other_answers.get(case) {
                Some(file) => answers::load(file),
                None => return CaseAnswers::default(),
            },
        };
        // The file is read again when the answers are judged, and an error is reported then.
        loaded.unwrap_or_default()
    }

    fn side_name(&self, side: usize) -> Option<&'static str> {
        let Mode::Compare { boots_old, .. } = self.mode else { return None };
        Some(if side == 0 && *boots_old { "OLD" } else { "NEW" })
    }

    fn tolerances(&self) -> Tolerances {
        match self.mode {
            Mode::Run { snapshots, .. } => snapshots.tolerances,
            Mode::Compare { tolerances, .. } => *tolerances,
        }
    }

    fn finds_failures(&self, observation: &Observation) -> bool {
        judge::has_failures(observation)
    }

    fn observe(&mut self, side: usize, mut observation: Observation) -> bool {
        if let Ok(run) = &mut observation.run {
            if self.is_second_boot && !run.probes.is_empty() {
                // A second boot runs only the probes that measure a time.
                let latest = |first: &ProbeRun| {
                    let again = run.probes.iter().find(|it| it.result.name == first.result.name);
                    again.unwrap_or(first).clone()
                };
                run.probes = self.probes.iter().map(latest).collect();
            }
            self.probes.clone_from(&run.probes);
        }
        let baseline =
            self.share_log(side, &observation).and_then(|()| self.load_baseline(&observation));
        let baseline = baseline.unwrap_or_else(|error| {
            observation.run = Err(MachineFault::of(error).into());
            None
        });
        let judged = judge::judge_case(
            &observation,
            baseline.as_ref(),
            &self.earlier_attempts,
            &self.executor.secrets,
        );
        let is_red = judged.slow_figure.is_none()
            && matches!(judged.result.status, Status::Failed | Status::Changed);
        let script = observation.run.ok().map(|run| run.script);
        let may_retry = matches!(self.mode, Mode::Run { retries, .. } if self.earlier_attempts.len() < *retries);
        if judged.slow_figure.is_some()
            || may_retry && matches!(judged.result.status, Status::Failed | Status::Error)
        {
            self.to_retry.push((judged, script));
        } else {
            self.store(side, judged, script);
        }
        is_red
    }

    fn doubt(&mut self) -> Option<Doubt> {
        let (Mode::Compare { tolerances, .. }, [old, new]) = (self.mode, &self.results[..]) else {
            return None;
        };
        self.round += 1;
        doubt(old, new, tolerances)
    }
}

impl<'a> Recorder<'a> {
    fn new(executor: &'a Executor, mode: &'a Mode, folders: &'a [RunFolder]) -> Self {
        let results = vec![Vec::new(); folders.len()];
        Self {
            executor,
            mode,
            folders,
            round: 0,
            earlier_attempts: Vec::new(),
            is_second_boot: false,
            probes: Vec::new(),
            to_retry: Vec::new(),
            results,
        }
    }

    /// Gives a case that shared a boot the log of that boot.
    fn share_log(&self, side: usize, observation: &Observation) -> Result<()> {
        match observation.run.as_ref().ok().and_then(|run| run.shared_with.as_ref()) {
            Some(first) => self.folders[side].share_log(first, &observation.name),
            None => Ok(()),
        }
    }

    fn load_baseline(&self, observation: &Observation) -> Result<Option<Baseline>> {
        let (Ok(_), Mode::Run { snapshots, .. }) = (&observation.run, self.mode) else {
            return Ok(None);
        };
        let gpu = observation.gpus.first().map(|gpu| gpu.name.as_str());
        Ok(Some(Baseline {
            is_second_boot: self.is_second_boot,
            tolerances: observation.expectations.tolerances.unwrap_or(snapshots.tolerances),
            ..snapshots.baseline(&observation.name, gpu)?
        }))
    }

    fn store(&mut self, side: usize, judged: JudgedCase, script: Option<String>) {
        let JudgedCase { mut result, candidate, answers, answers_candidate, .. } = judged;
        let folder = &self.folders[side];
        let path = snapshots::path_of(&result.name, result.gpu.as_deref());
        let mut stored = Ok(());
        if let Some(candidate) = &candidate {
            stored = snapshots::write_candidate(&folder.path, &path, candidate);
        }
        if let Some(candidate) = &answers_candidate {
            let file = folder.path.join(snapshots::candidate_path(&snapshots::answers_path(&path)));
            stored = stored.and(answers::save(&file, candidate));
        }
        if result.has_answers {
            stored =
                stored.and(answers::save(&folder.answers_of(&result.name, self.round), &answers));
        }
        let new_snapshot = if result.has_new_snapshot() { candidate.as_ref() } else { None };
        let new_answers = if result.has_new_answers() { answers_candidate.as_ref() } else { None };
        if let Mode::Run { snapshots, .. } = self.mode
            && result.status != Status::Skipped
            && let Err(error) = snapshots.propose(&path, new_snapshot, new_answers)
        {
            result.notes.push(format!(
                "{error:#}; take this run's snapshots with `warmcheck accept --from`"
            ));
        }
        if stored.is_err() {
            // The folder may hold an earlier run's candidates under these names.
            result.snapshot.iter_mut().for_each(|it| it.candidate = false);
            result.answer_baseline.iter_mut().for_each(|it| it.candidate = false);
        }
        if result.status != Status::Skipped {
            stored = stored.and(folder.save(&mut result, self.round, script.as_deref()));
        }
        if let Err(error) = stored {
            result.mark_unsaved(format!("{error:#}"));
        }
        announce(self.executor, self.mode, &result, folder);
        self.results[side].push(result);
    }
}
