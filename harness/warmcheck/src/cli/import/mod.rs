//! `warmcheck import`.

mod drift;
pub mod files;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use files::{CaseFile, cannot_import, is_piped};
use import::{CaseDraft, Dropped, Input, MAX_FILE_BYTES};
use model::Exit;
use model::support::files::write_new;
use model::support::places::find_program;
use model::support::text::{read_text, sanitize};
use runner::gpu::Inventory;
use suite::{GpuNeed, NEVER_CASES, SUITE_FILE, SourceTable};

use super::init::{print_written, run_command};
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
    match args.file.clone() {
        Some(file) if !args.check && !args.update => write_cases(&file, args, suite),
        file => drift::run(file.as_deref(), &args.service, args.update, suite),
    }
}

fn write_cases(file: &Path, args: ImportArgs, suite: &Path) -> Result<Exit> {
    let input = Input { services: args.service, ..files::read_input(file)? };
    let mut import = import::read(input.clone()).with_context(|| cannot_import(file))?;
    if let Some(name) = &args.engine {
        require_engine(name, suite)?;
    }
    let to = files::destination(suite, suite);
    let source = SourceTable {
        file: if is_piped(file) { "-".to_owned() } else { to.path(&input.path) },
        engine: args.engine,
        no_gpu: args.no_gpu,
        ..SourceTable::default()
    };
    let mut engines = files::read_engines(suite)?;
    for case in &mut import.cases {
        case.apply_options(&source, &engines).with_context(|| cannot_import(file))?;
    }

    let known = imported_before(suite, &input.path, &source, &import.cases)?;
    let mut new: Vec<&mut CaseDraft> = Vec::new();
    for (case, known) in import.cases.iter_mut().zip(&known) {
        new.extend(known.is_none().then_some(case));
    }
    engines.share(&mut new)?;
    files::write_engines(suite, &engines)?;
    let inventory = Inventory::discover(None)?;
    let mut writer = CaseWriter::default();
    for (case, known) in import.cases.iter().zip(known) {
        if let Some(known) = known {
            print_written(&(known.path, false));
            if !known.case.differences(case, &engines).is_empty() {
                out("  note: It differs from its source; `import --update` changes it.");
            }
            continue;
        }
        print_written(&writer.write(suite, &case.file_stem(), &case.render(&source, &to))?);
        print_dropped(&case.dropped, "  ");
        for note in case.advice().into_iter().chain(why_not_here(case, &inventory)) {
            out(format_args!("  note: {}", sanitize(&note)));
        }
    }
    print_dropped(&import.dropped, "");
    out(format_args!("\nNext: {}", run_command(suite)));
    Ok(Exit::Green)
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
    let mut files = files::read_cases(suite)?.0;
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
        if let Some(at) = pair.filter(|at| file.case.is_for_model_of(&drafts[*at])) {
            known[at] = Some(file);
        }
    }
    Ok(known)
}

fn require_engine(name: &str, suite: &Path) -> Result<()> {
    let engines = suite::load(suite)?.0.engines;
    if !engines.contains_key(name) {
        let known: Vec<&str> = engines.keys().map(String::as_str).collect();
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        bail!("{} has no engine `{name}`; it has {known}", suite.join(SUITE_FILE).display());
    }
    Ok(())
}

/// Remembers the names that it has tried, since hundreds of servers may share one.
#[derive(Default)]
struct CaseWriter {
    last_numbers: HashMap<String, usize>,
    paths_by_text: HashMap<String, PathBuf>,
}

impl CaseWriter {
    /// Writes under the first name that is free, unless the same text is there already.
    fn write(&mut self, suite: &Path, stem: &str, text: &str) -> Result<starter::Written> {
        let number = self.last_numbers.entry(stem.to_owned()).or_default();
        while !self.paths_by_text.contains_key(text) {
            *number += 1;
            let suffix = if *number > 1 { format!("-{number}") } else { String::new() };
            let name = format!("{stem}{suffix}.toml");
            let path = suite.join(&name);
            if NEVER_CASES.contains(&name.as_str()) {
                continue;
            }
            if write_new(&path, text)? {
                self.paths_by_text.insert(text.to_owned(), path.clone());
                return Ok((path, true));
            }
            if let Ok(known) = read_text(&path, MAX_FILE_BYTES) {
                self.paths_by_text.insert(known, path);
            }
        }
        Ok((self.paths_by_text[text].clone(), false))
    }
}

fn print_dropped(dropped: &Dropped, indent: &str) {
    dropped.lines().iter().for_each(|line| out(format_args!("{indent}dropped {line}")));
}

/// Returns why the case would not run on this machine.
fn why_not_here(case: &CaseDraft, inventory: &Inventory) -> Option<String> {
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
    let program = case.engine.command.first()?;
    let fix = "install it, correct `command`, or import with --engine NAME";
    let is_missing = !case.engine.is_container() && find_program(program).is_none();
    is_missing.then(|| format!("This machine has no `{program}`; {fix}."))
}
