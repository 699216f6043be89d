//! `warmcheck import`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use import::{
    self, CaseDraft, Destination, Dropped, Input, LARGEST_FILE, SharedEngines, StarterCheck,
};
use model::Exit;
use model::support::files::{folder_of, write_durably, write_new};
use model::support::places::{absolute, find_program};
use model::support::text::{read_limited, read_text, sanitize};
use runner::gpu::Inventory;
use suite::{GpuNeed, NEVER_CASES, SUITE_FILE, SourceTable};

use super::import_drift::{self, CaseFile};
use super::init::{emit, run_command};
use crate::output::out;
use crate::starter;

#[derive(Debug, clap::Args)]
pub struct ImportArgs {
    /// A Kubernetes manifest, production-stack's values, a compose file, a Dockerfile, a systemd
    /// unit, a script, a recipe, vLLM's config file, or - for standard input
    #[arg(required_unless_present_any = ["check", "update"])]
    file: Option<PathBuf>,
    /// Import only this service
    #[arg(long, value_name = "NAME")]
    service: Vec<String>,
    /// Use this engine of warmcheck.toml in place of the input's image or command
    #[arg(long, value_name = "NAME", conflicts_with_all = ["check", "update"])]
    engine: Option<String>,
    /// Write the case for the CPU
    #[arg(long, conflicts_with_all = ["check", "update"])]
    no_gpu: bool,
    /// Say how the imported cases differ from their sources, and exit 1 if any does
    #[arg(long, conflicts_with = "update")]
    check: bool,
    /// Bring the imported cases up to date, keeping their checks and comments
    #[arg(long)]
    update: bool,
}

pub fn run(args: ImportArgs, suite: &Path) -> Result<Exit> {
    let Some(file) = args.file.as_deref().filter(|_| !args.check && !args.update) else {
        return import_drift::run(args.file.as_deref(), &args.service, args.update, suite);
    };
    let input = Input { services: args.service.clone(), ..read_input(file)? };
    let cannot_import = || format!("cannot import {}", shown(file));
    let mut import = import::read(input.clone()).with_context(cannot_import)?;
    args.engine.as_deref().map(|name| require_engine(name, suite)).transpose()?;
    let mut to = destination(suite, suite);
    let file_key = if is_piped(file) { "-".to_owned() } else { to.path(&input.path) };
    let source = SourceTable {
        file: file_key,
        engine: args.engine,
        no_gpu: args.no_gpu,
        ..SourceTable::default()
    };
    for case in &mut import.cases {
        apply_options(case, &source).with_context(cannot_import)?;
    }

    let mut engines = read_engines(suite)?;
    let known = imported_before(suite, &input.path, &source, &import.cases)?;
    let mut new: Vec<&mut CaseDraft> = Vec::new();
    for (case, known) in import.cases.iter_mut().zip(&known) {
        new.extend(known.is_none().then_some(case));
    }
    engines.share(&mut new)?;
    let mut checks = new.iter().flat_map(|case| StarterCheck::fitting(case));
    if checks.any(StarterCheck::needs_samples) {
        let samples = starter::write_samples(&to.folder)?;
        to.clip = samples.clip;
        to.picture = samples.picture;
    }
    write_engines(suite, &engines)?;
    let inventory = Inventory::discover(None)?;
    for (case, known) in import.cases.iter().zip(known) {
        if let Some(known) = known {
            emit(&(known.path.clone(), false));
            if !known.differences(case, suite, &engines).is_empty() {
                out(format_args!(
                    "  note: It differs from its source; `import --update` changes it."
                ));
            }
            continue;
        }
        emit(&write_case(suite, &case.file_stem(), &case.render(&source, &to))?);
        list(&case.dropped, "  ");
        for note in case.advice().into_iter().chain(obstacle(case, &inventory)) {
            out(format_args!("  note: {}", sanitize(&note)));
        }
    }
    list(&import.dropped, "");
    out(format_args!("\nNext: read the starter checks, then {}", run_command(suite)));
    Ok(Exit::Green)
}

pub(super) fn is_piped(file: &Path) -> bool {
    file == Path::new("-")
}

pub(super) fn shown(file: &Path) -> String {
    if is_piped(file) { "standard input".to_owned() } else { sanitize(&file.to_string_lossy()) }
}

pub(super) fn read_input(file: &Path) -> Result<Input> {
    let text = match is_piped(file) {
        true => read_limited(std::io::stdin(), LARGEST_FILE)?,
        false => read_text(file, LARGEST_FILE)?,
    };
    Ok(Input { text, path: absolute(file), services: Vec::new() })
}

/// Applies `--engine` and `--no-gpu`, as `source` remembers them.
pub(super) fn apply_options(case: &mut CaseDraft, source: &SourceTable) -> Result<()> {
    case.gpus = case.gpus.filter(|_| !source.no_gpu);
    source.engine.as_deref().map_or(Ok(()), |name| case.use_engine(name))
}

/// Returns for each draft the case that an earlier import with the same options made of it.
fn imported_before(
    suite: &Path,
    path: &Path,
    source: &SourceTable,
    drafts: &[CaseDraft],
) -> Result<Vec<Option<CaseFile>>> {
    let mut known: Vec<Option<CaseFile>> = drafts.iter().map(|_| None).collect();
    if !suite.is_dir() || source.file == "-" {
        return Ok(known);
    }
    let mut files = import_drift::read_cases(suite)?.0;
    files.retain(|file| {
        let has_options =
            |own: &SourceTable| own.engine == source.engine && own.no_gpu == source.no_gpu;
        file.source_path().as_deref() == Some(path)
            && file.case.source.as_ref().is_some_and(has_options)
    });
    // A script that serves another model with each value of a variable gives a case for each.
    let pairs =
        import::pair_up(&files.iter().map(|it| &it.case).collect::<Vec<_>>(), drafts, false);
    for (file, pair) in files.into_iter().zip(pairs) {
        if let Some(at) = pair.filter(|at| {
            file.case.is_for_model_of(&drafts[*at], &destination(suite, folder_of(&file.path)))
        }) {
            known[at] = Some(file);
        }
    }
    Ok(known)
}

pub(super) fn read_engines(suite: &Path) -> Result<SharedEngines> {
    let path = suite.join(SUITE_FILE);
    SharedEngines::parse(&if path.exists() {
        read_text(&path, LARGEST_FILE)?
    } else {
        String::new()
    })
}

pub(super) fn write_engines(suite: &Path, engines: &SharedEngines) -> Result<()> {
    let Some(text) = engines.changed_text() else { return Ok(()) };
    let path = suite.join(SUITE_FILE);
    write_durably(&path, &text)?;
    out(format_args!("updated the engines of {}", path.display()));
    Ok(())
}

fn require_engine(name: &str, suite: &Path) -> Result<()> {
    let engines = suite::load(suite)?.0.engines;
    if !engines.contains_key(name) {
        let known: Vec<&str> = engines.keys().map(String::as_str).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        bail!("{} has no engine `{name}`; it has {known}", suite.join(suite::SUITE_FILE).display());
    }
    Ok(())
}

/// Describes the place of a case that lies in `folder`.
pub(super) fn destination(suite: &Path, folder: &Path) -> Destination {
    let suite = absolute(suite);
    // Above a link, `..` is not the folder that holds it.
    let project = suite.parent().filter(|_| !suite.is_symlink()).unwrap_or(&suite).to_owned();
    let project = Some(project);
    Destination {
        folder: absolute(folder),
        project,
        home: std::env::home_dir(),
        ..Destination::default()
    }
}

/// Writes under the first name that is free, unless the same text is there already.
fn write_case(suite: &Path, stem: &str, text: &str) -> Result<starter::Written> {
    let (mut name, mut number) = (format!("{stem}.toml"), 1);
    loop {
        let path = suite.join(&name);
        if !NEVER_CASES.contains(&name.as_str()) {
            let is_new = write_new(&path, text)?;
            if is_new || read_text(&path, LARGEST_FILE).is_ok_and(|known| known == text) {
                return Ok((path, is_new));
            }
        }
        number += 1;
        name = format!("{stem}-{number}.toml");
    }
}

fn list(dropped: &Dropped, indent: &str) {
    dropped.lines().iter().for_each(|line| out(format_args!("{indent}dropped {line}")));
}

/// Returns why the case would not run on this machine.
fn obstacle(case: &CaseDraft, inventory: &Inventory) -> Option<String> {
    let fits = |count: u32| {
        inventory.suitable(&GpuNeed::default()).iter().any(|same| same.len() >= count as usize)
    };
    if let Some(count) = case.gpus.filter(|count| !fits(*count)) {
        let need = GpuNeed { count: Some(count), ..GpuNeed::default() };
        let misfit = format!("needs {need}; here: {}", inventory.describe());
        return Some(format!(
            "This machine would skip it ({misfit}). To run it on the CPU, remove its [gpu] table, \
             or import with --no-gpu and, for a CPU build of vLLM, --engine NAME."
        ));
    }
    let program = case.engine.command.first().filter(|_| !case.engine.is_container())?;
    let fix = "install it, correct `command`, or import with --engine NAME";
    find_program(program).is_none().then(|| format!("This machine has no `{program}`; {fix}."))
}
