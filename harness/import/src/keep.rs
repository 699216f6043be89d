//! The keys and flags of a case that its `keep` takes out of the comparison with its source.

use suite::{ServeArgs, SourceTable};

use super::flags::group;

pub fn keeps_key(source: &SourceTable, key: &str) -> bool {
    let table = key.split('.').next().unwrap_or(key);
    source.keep.iter().any(|kept| kept == key || kept == table)
        || (table == "engine" && source.engine.is_some())
        || (table == "gpu" && source.no_gpu)
}

/// Returns `args` without the flags that `keep` names, in any spelling, and without their opposites.
pub fn without_kept_flags(source: &SourceTable, args: &[String]) -> Vec<String> {
    let names = source.keep.iter().map(|kept| kept.trim_start_matches("args."));
    let kept = ServeArgs(names.filter(|it| it.starts_with('-')).map(str::to_owned).collect());
    ServeArgs(args.to_vec()).with(&kept).without(&kept).0
}

/// Returns the source's `args`, with each kept flag as the case's `own` have it, and in its place.
pub fn with_own_flags(source: &SourceTable, args: &[String], own: &[String]) -> Vec<String> {
    let mut flags = group(without_kept_flags(source, args));
    for (at, flag) in group(own.to_vec()).into_iter().enumerate() {
        if without_kept_flags(source, &flag.1) != flag.1 {
            flags.insert(at.min(flags.len()), flag);
        }
    }
    flags.into_iter().flat_map(|(_, words)| words).collect()
}
