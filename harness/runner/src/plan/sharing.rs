//! Which cases would launch the very same server.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use model::support::hash;
use serde::Serialize;
use suite::{Engine, Kind};

use super::case::PlannedCase;
use super::hardware::is_remote;
use crate::checks::PreparedCheck;

/// Everything that decides how a case's server boots.
#[derive(Serialize)]
struct ServerSpec<'a> {
    engine: &'a Engine,
    model: Option<&'a str>,
    args: &'a [String],
    env: &'a BTreeMap<String, String>,
    api_key: Option<&'a str>,
    when: Vec<WhenSpec<'a>>,
    gpu: Option<String>,
    boot_timeout: Duration,
    stall_timeout: Duration,
    /// The server's working folder, if the server may read from it.
    folder: Option<&'a Path>,
}

#[derive(Serialize)]
struct WhenSpec<'a> {
    vllm: Option<String>,
    gpu: &'a [String],
    args: Option<&'a [String]>,
    env: BTreeMap<&'a str, &'a str>,
}

/// Returns a key that is equal for cases that launch the same server. Returns `None` if a path
/// of the case is not UTF-8.
pub fn server_key(planned: &PlannedCase) -> Option<String> {
    let case = &planned.case;
    let mut when = Vec::new();
    for table in &case.when {
        when.push(WhenSpec {
            vllm: table.vllm.as_ref().map(|range| range.0.to_string()),
            gpu: &table.gpu,
            args: table.args.as_ref().map(|words| words.0.as_slice()),
            env: table.env.iter().map(|(name, value)| (name.as_str(), value.0.as_str())).collect(),
        });
    }
    let engine = &case.engine;
    let starts_in_folder =
        matches!(engine.kind, Kind::Environment | Kind::Command) && engine.workdir.is_none();
    // A launcher or a setup command can read any file there, whether or not it names one.
    let may_read_it =
        planned.names_local_file || engine.command.is_some() || !engine.setup.is_empty();
    let spec = ServerSpec {
        engine,
        model: case.model.as_deref(),
        args: &case.args.0,
        env: &case.env,
        api_key: case.api_key.as_deref(),
        when,
        gpu: case.gpu.as_ref().map(ToString::to_string),
        boot_timeout: case.timeouts.boot,
        stall_timeout: case.timeouts.stall,
        folder: (starts_in_folder && may_read_it).then(|| case.span.folder()),
    };
    Some(hash::key([serde_json::to_vec(&spec).ok()?]))
}

/// Returns the key under which the case may share a boot, or `None` if it needs one of its own.
pub fn sharing_key(planned: &PlannedCase) -> Option<String> {
    let is_timed = planned.case.is_probed() || planned.checks.iter().any(PreparedCheck::is_timed);
    if is_remote(&planned.case) || !planned.runs_here() || is_timed {
        return None;
    }
    server_key(planned)
}
