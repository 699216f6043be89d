//! How the executor hands what it saw to its caller.

use std::path::PathBuf;

use judge::compare::Doubt;
use model::support::hash;
use model::support::secrets::{MASK, is_secret_name};
use model::{
    CaseAnswers, Expectations, NotRun, Observation, ServerRun, ServerSetup, Timings, Tolerances,
};
use suite::{Case, Engine, ImageSource, Kind};

/// What a job's boots are for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// A case that failed is tried again. With `--cold`, each such boot starts with no compiled graphs.
    Retry,
    /// Each boot starts with no compiled graphs.
    Compare,
}

/// Receives a job's observations as its cases end. `side` is an index into the job's sides.
pub trait Observer: Send {
    /// Returns where to write the log of a boot whose first case is `case`.
    fn log_path(&self, side: usize, case: &str) -> PathBuf;

    /// Returns the answers that those of `case` will be compared with: the baseline's, or the other side's.
    fn earlier_answers(&self, side: usize, case: &str, gpu: Option<&str>) -> CaseAnswers;

    /// Returns OLD or NEW, if the side is one of a comparison.
    fn side_name(&self, side: usize) -> Option<&'static str>;

    fn tolerances(&self) -> Tolerances;

    /// Returns true if anything went wrong in `observation`, expected or not.
    fn finds_failures(&self, observation: &Observation) -> bool;

    /// Returns true if the case is red.
    fn observe(&mut self, side: usize, observation: Observation) -> bool;

    /// Is asked after every side has run. If anything is in doubt, all run again on the same hardware.
    fn doubt(&mut self) -> Option<Doubt>;
}

/// Makes an observation that holds nothing yet but the case's expectations and `run`.
pub fn observation_of(case: &Case, run: Result<ServerRun, NotRun>) -> Observation {
    Observation {
        name: case.name.clone(),
        file: case.span.path().to_owned(),
        expectations: Expectations {
            allow: case.allow.clone(),
            known_failure: case.known_failure.clone(),
            new_warnings: case.new_warnings,
            check_count: case.checks.len(),
            has_load: case.has_load(),
            has_private_checks: false,
            tolerances: case.tolerances,
            differs_from_source: case.differs_from_source,
        },
        gpus: Vec::new(),
        build: None,
        setup: ServerSetup {
            model: case.model.clone(),
            revision: case.all_flags().value(&["--revision"]).map(str::to_owned),
            flags: case.args.described(),
            launcher: Some(launcher_hash(&case.engine)),
            variables: case.env.iter().map(without_secret).collect(),
        },
        seconds: 0.0,
        timings: Timings::default(),
        notes: Vec::new(),
        private_texts: Vec::new(),
        run,
    }
}

/// Hashes all of `engine` but the name of its image or wheel, of which one build can have several.
fn launcher_hash(engine: &Engine) -> String {
    let mut engine = Engine { api_key: None, ..engine.clone() };
    engine.install.wheel = None;
    if let Kind::Container(image) = &mut engine.kind {
        image.source = ImageSource::Reference(String::new());
    }
    hash::key([serde_json::to_string(&engine).unwrap_or_default()])
}

fn without_secret((name, value): (&String, &String)) -> (String, String) {
    (name.clone(), if is_secret_name(name) { MASK.to_owned() } else { value.clone() })
}
