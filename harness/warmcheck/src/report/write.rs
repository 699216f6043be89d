//! Writing the four reports of a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use model::support::files::{folder_of, stays_inside, write_atomically};
use model::{CaseResult, Comparison, Merged, RunReport, case_files};
use serde::Serialize;
use walkdir::WalkDir;

use super::attachments::Loader;
use super::html::{self, PageSide, Section};
use super::overview::Overview;
use super::{comparison_overview, junit, markdown, run_overview, wording};
use crate::store::{StoredRun, files};

pub fn write_run(report: &RunReport, run_folder: &Path) -> Result<()> {
    let overview = run_overview::of_run(report, run_folder);
    write_all(run_folder, report, &overview, &run_sections(report, run_folder))
}

/// `approve` is the start of the command that approves the comparison.
pub fn write_comparison(
    comparison: &Comparison,
    approve: &str,
    folder: &Path,
    old_folder: &Path,
    new_folder: &Path,
) -> Result<()> {
    let mut loader = Loader::new();
    let sections = comparison.cases.iter().map(|case| {
        let sides = [("NEW", &case.new, new_folder), ("OLD", &case.old, old_folder)];
        let sides = sides.into_iter().filter_map(|(name, result, run_folder)| {
            Some(PageSide { name, ..side(result.as_ref()?, run_folder, folder, &mut loader) })
        });
        let sides = sides.collect();
        let own_lines = loader.own_lines(case, old_folder, new_folder).unwrap_or_default();
        Section { sides, comparison: Some(case), history: None, own_lines }
    });
    write_all(
        folder,
        comparison,
        &comparison_overview::of_comparison(comparison, approve),
        &sections.collect::<Vec<_>>(),
    )
}

/// Copies the folder of each case from the run that `sources` names for it, so that `folder`
/// stands alone, and returns `merged` with its paths leading to the copies.
pub fn write_merged(mut merged: Merged, sources: &[&StoredRun], folder: &Path) -> Result<Merged> {
    for (number, (case, run)) in (1..).zip(merged.latest.cases.iter_mut().zip(sources)) {
        copy_case_folder(
            case,
            &run.folder,
            folder,
            &Path::new("results").join(number.to_string()),
        )?;
    }
    let mut sections = run_sections(&merged.latest, folder);
    for (section, history) in sections.iter_mut().zip(&merged.history) {
        section.history = Some(history);
    }
    write_all(folder, &merged, &run_overview::of_merged(&merged, folder), &sections)?;
    Ok(merged)
}

/// Writes a merged comparison. `sources` has the folder of the comparison that each case is from,
/// whose logs are copied so that `folder` stands alone.
pub fn write_sign_off(
    mut merged: Comparison,
    approve: &str,
    sources: &[Option<&Path>],
    folder: &Path,
) -> Result<Comparison> {
    for (number, (case, source)) in (1..).zip(merged.cases.iter_mut().zip(sources)) {
        for (side, result) in [("old", &mut case.old), ("new", &mut case.new)] {
            if let (Some(source), Some(result)) = (source, result) {
                let subfolder = Path::new("results").join(format!("{number}-{side}"));
                copy_case_folder(result, &source.join(side), folder, &subfolder)?;
            }
        }
    }
    write_comparison(&merged, approve, folder, folder, folder)?;
    Ok(merged)
}

fn copy_case_folder(
    case: &mut CaseResult,
    run_folder: &Path,
    folder: &Path,
    subfolder: &Path,
) -> Result<()> {
    // The candidate stays in the runner's folder, which is where `accept --from` must look.
    if case.has_new_snapshot() || case.has_new_answers() {
        case.notes.push(format!("to accept its results: {}", wording::accept_command(run_folder)));
    }
    if let Some(snapshot) = &mut case.snapshot {
        snapshot.candidate = false;
    }
    if let Some(answers) = &mut case.answer_baseline {
        answers.candidate = false;
    }
    let Some(own) = case.folder.take().filter(|own| stays_inside(own)) else {
        return Ok(());
    };
    let source = run_folder.join(&own);
    // The log of an earlier merge into this folder must not pass for that of a case that has none.
    let _ = std::fs::remove_file(folder.join(subfolder).join(&own).join(case_files::SERVER_LOG));
    // Links are not followed: an artifact must not bring this machine's files into the report.
    let entries = WalkDir::new(&source).into_iter().flatten();
    // The result is in the merged report; a copy of it would read as a run that was killed.
    let wanted = |path: &Path| {
        path.symlink_metadata().is_ok_and(|file| file.is_file())
            && !path.ends_with(case_files::RESULT)
    };
    for entry in entries.filter(|entry| wanted(entry.path())) {
        let copy = folder.join(subfolder).join(&own).join(entry.path().strip_prefix(&source)?);
        std::fs::create_dir_all(folder_of(&copy))
            .and_then(|()| std::fs::copy(entry.path(), &copy))
            .with_context(|| {
                format!("cannot copy {} to {}", entry.path().display(), copy.display())
            })?;
    }
    for media in case.checks.iter_mut().flat_map(|check| &mut check.media) {
        *media =
            if media.starts_with(&own) { subfolder.join(&media) } else { run_folder.join(&media) };
    }
    case.folder = Some(subfolder.join(own));
    Ok(())
}

fn run_sections<'a>(report: &'a RunReport, folder: &Path) -> Vec<Section<'a>> {
    let mut loader = Loader::new();
    let section = |case| Section {
        sides: vec![side(case, folder, folder, &mut loader)],
        comparison: None,
        history: None,
        own_lines: Default::default(),
    };
    report.cases.iter().map(section).collect()
}

/// Gathers what the page shows of one result. A page links only inside its own folder, which is
/// what gets uploaded.
fn side<'a>(
    case: &'a CaseResult,
    run_folder: &Path,
    page_folder: &Path,
    loader: &mut Loader,
) -> PageSide<'a> {
    let from_page = run_folder.strip_prefix(page_folder).ok().filter(|path| stays_inside(path));
    let link: Option<PathBuf> =
        from_page.zip(wording::case_file(case, "")).map(|(run, own)| run.join(own));
    PageSide { name: "", case, attachments: loader.load(case, run_folder), link }
}

/// Writes all four reports. The JSON goes first, because the others can be made again from it.
fn write_all(
    folder: &Path,
    data: &impl Serialize,
    overview: &Overview,
    sections: &[Section],
) -> Result<()> {
    write_atomically(&folder.join(files::JSON), serde_json::to_string_pretty(data)? + "\n")?;
    write_atomically(&folder.join(files::JUNIT), junit::render(overview)?)?;
    write_atomically(&folder.join(files::SUMMARY), markdown::render(overview))?;
    write_atomically(&folder.join(files::PAGE), html::render(overview, sections)?)
}
