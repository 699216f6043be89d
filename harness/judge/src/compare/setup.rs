//! How the two servers of a case were set up differently.

use std::collections::{BTreeMap, BTreeSet};

use model::{CaseComparison, CaseResult, ServerSetup, SetupChange};

pub fn setup_changes(old: &CaseResult, new: &CaseResult) -> Vec<SetupChange> {
    let mut changes = Vec::new();
    let mut add = |what: &str, old: Option<&String>, new: Option<&String>| {
        if old != new {
            let (old, new) = (old.cloned(), new.cloned());
            changes.push(SetupChange { what: what.to_owned(), old, new });
        }
    };
    if let (Some(old), Some(new)) = (&old.engine, &new.engine) {
        // A server that never came up may not have told its version.
        if old.version.is_some() && new.version.is_some() {
            add("vLLM", old.version.as_ref(), new.version.as_ref());
        }
        add("engine", Some(&old.requested), Some(&new.requested));
        if old.resolved != old.version && new.resolved != new.version {
            add("build", old.resolved.as_ref(), new.resolved.as_ref());
        }
    }
    let (Some(old), Some(new)) = (&old.server, &new.server) else { return changes };
    add("model", old.model.as_ref(), new.model.as_ref());
    add("revision", old.revision.as_ref(), new.revision.as_ref());
    for (old, new) in [(&flags(old), &flags(new)), (&old.variables, &new.variables)] {
        for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            add(name, old.get(name), new.get(name));
        }
    }
    changes
}

/// Returns a model's name on the hub, or its folder's name. The path differs from runner to runner.
pub fn short_model_name(model: &str) -> &str {
    let folder = model.strip_prefix('/').and_then(|it| it.rsplit('/').find(|it| !it.is_empty()));
    folder.unwrap_or(model)
}

/// Returns true if both sides of `case` ran the very same server, whatever they were called.
pub fn is_one_setup(case: &CaseComparison) -> bool {
    let (Some(old), Some(new)) = (&case.old, &case.new) else { return false };
    let launchers = [old, new].map(|side| side.server.as_ref()?.launcher.as_ref());
    // Two tags of one image are one build, but two commands of one version need not be.
    let is_one_build = old.engine.as_ref().zip(new.engine.as_ref()).is_some_and(|(old, new)| {
        old.requested == new.requested
            || old.resolved == new.resolved && old.resolved != old.version
    });
    is_one_build
        && launchers[0].zip(launchers[1]).is_none_or(|(old, new)| old == new)
        && case.setup.iter().all(|change| change.what == "engine")
        && case.packages.is_empty()
        && (&old.gpu, old.gpu_uuids.len()) == (&new.gpu, new.gpu_uuids.len())
}

/// Returns each flag's value, which is `on` for a switch. The values of a repeated flag are joined.
fn flags(setup: &ServerSetup) -> BTreeMap<String, String> {
    let mut flags: BTreeMap<String, String> = BTreeMap::new();
    for flag in &setup.flags {
        let (name, value) = flag.split_once(' ').unwrap_or((flag, "on"));
        let joined = flags.entry(name.to_owned()).or_default();
        *joined = format!("{joined} {value}").trim_start().to_owned();
    }
    flags
}
