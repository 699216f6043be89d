//! `warmcheck import --check` and `--update`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use import::{self, CaseDraft, ChangedSetting, Input, LARGEST_FILE, SharedEngines, StoredCase};
use model::Exit;
use model::support::files::{folder_of, write_durably};
use model::support::places::{absolute, resolve};
use model::support::text::{count, read_text, sanitize};

use super::import::{
    apply_options, destination, is_piped, read_engines, read_input, shown, write_engines,
};
use crate::output::out;

pub(super) struct CaseFile {
    pub path: PathBuf,
    pub case: StoredCase,
}

impl CaseFile {
    /// Returns `None` if the case was not imported from a file.
    pub fn source_path(&self) -> Option<PathBuf> {
        let file = self.case.source.as_ref().map(|it| &it.file).filter(|file| *file != "-")?;
        Some(resolve(folder_of(&self.path), file))
    }

    fn service(&self) -> Option<&String> {
        self.case.source.as_ref()?.service.as_ref()
    }

    pub fn differences(
        &self,
        draft: &CaseDraft,
        suite: &Path,
        engines: &SharedEngines,
    ) -> Vec<ChangedSetting> {
        self.case.differences(draft, &destination(suite, folder_of(&self.path)), engines)
    }
}

/// This is what a case's source says about it now.
enum SourceState {
    Server(Box<CaseDraft>),
    Gone,
    Unreadable(String),
    /// It came through a pipe, and this run was not given that text.
    NotGiven,
    /// The piped text lacks it. It may be gone, or belong to another source.
    NotInPipe,
}

/// Returns the suite's cases, and a message for each file that could not be read.
pub(super) fn read_cases(suite: &Path) -> Result<(Vec<CaseFile>, Vec<String>)> {
    let (mut files, mut unreadable) = (Vec::new(), Vec::new());
    for (_, path) in suite::case_files(suite)? {
        match read_text(&path, LARGEST_FILE).and_then(|text| StoredCase::parse(&text)) {
            Ok(case) => files.push(CaseFile { path, case }),
            Err(error) => unreadable.push(format!("{}: {error:#}", path.display())),
        }
    }
    Ok((files, unreadable))
}

pub fn run(file: Option<&Path>, services: &[String], updates: bool, suite: &Path) -> Result<Exit> {
    suite::require_folder(suite)?;
    let mut engines = read_engines(suite)?;
    let (mut files, unreadable) = read_cases(suite)?;
    let is_wanted = |file: &CaseFile| match services.is_empty() {
        true => file.case.source.is_some(),
        false => file.service().is_some_and(|name| services.contains(name)),
    };
    let wanted: Vec<usize> = (0..files.len()).filter(|at| is_wanted(&files[*at])).collect();
    let findings = match file {
        Some(file) => findings_in(file, &files, wanted)?,
        None => findings_in_own_sources(&files, wanted),
    };
    let differences =
        |files: &[CaseFile], at: usize, engines: &SharedEngines| match findings.get(&at) {
            Some(SourceState::Server(draft)) => files[at].differences(draft, suite, engines),
            _ => Vec::new(),
        };
    let found: Vec<_> = (0..files.len()).map(|at| differences(&files, at, &engines)).collect();
    if updates {
        // A case that cannot be read may use a shared engine too.
        if unreadable.is_empty() {
            engines.follow(
                &files.iter().zip(&found).map(|(it, all)| (&it.case, &all[..])).collect::<Vec<_>>(),
            );
        }
        write_engines(suite, &engines)?;
        for at in 0..files.len() {
            let left = differences(&files, at, &engines);
            if !left.is_empty() {
                files[at].case.apply(&left, &engines);
                write_durably(&files[at].path, files[at].case.text())?;
            }
        }
    }
    for message in &unreadable {
        out(format_args!("not checked {}", sanitize(message)));
    }
    let mut tally = Tally { unreadable: unreadable.len(), ..Tally::default() };
    for (at, finding) in &findings {
        tally.report(&files[*at], finding, &found[*at], updates);
    }
    tally.conclude(updates)
}

fn findings_in_own_sources(files: &[CaseFile], wanted: Vec<usize>) -> BTreeMap<usize, SourceState> {
    let mut by_source: BTreeMap<Option<PathBuf>, Vec<usize>> = BTreeMap::new();
    for at in wanted {
        by_source.entry(files[at].source_path()).or_default().push(at);
    }
    let mut findings = BTreeMap::new();
    for (path, group) in by_source {
        // Opening a pipe would wait for ever.
        let read = |path: PathBuf| match path.is_file() {
            true => read_input(&path),
            false => bail!("there is no file {}; correct `file` in [source]", path.display()),
        };
        match path.map(read) {
            Some(Ok(input)) => findings.extend(look_up(&input, files, &group, true)),
            Some(Err(error)) => {
                findings.extend(
                    group.iter().map(|at| (*at, SourceState::Unreadable(format!("{error:#}")))),
                );
            }
            None => findings.extend(group.iter().map(|at| (*at, SourceState::NotGiven))),
        }
    }
    findings
}

/// Holds the cases that came from `file` against it. If none did, it stands in for the sources of
/// the services that it has, as the output of `kubectl get` or `helm template` does.
fn findings_in(
    file: &Path,
    files: &[CaseFile],
    mut wanted: Vec<usize>,
) -> Result<BTreeMap<usize, SourceState>> {
    let input = read_input(file)?;
    let path = Some(absolute(file));
    let is_their_source =
        !is_piped(file) && wanted.iter().any(|at| files[*at].source_path() == path);
    if is_their_source {
        wanted.retain(|at| files[*at].source_path() == path);
    } else {
        import::read(input.clone()).with_context(|| format!("cannot import {}", shown(file)))?;
    }
    let mut findings = look_up(&input, files, &wanted, is_their_source);
    if !is_their_source {
        findings.retain(|at, it| {
            let could_be_there =
                files[*at].source_path().is_none() || files[*at].service().is_some();
            !matches!(it, SourceState::Gone) || (is_piped(file) && could_be_there)
        });
        for finding in findings.values_mut().filter(|it| matches!(it, SourceState::Gone)) {
            *finding = SourceState::NotInPipe;
        }
    }
    Ok(findings)
}

/// Finds the server of each case of `group` in `input`.
fn look_up(
    input: &Input,
    files: &[CaseFile],
    group: &[usize],
    is_their_source: bool,
) -> BTreeMap<usize, SourceState> {
    let whole = import::read(input.clone());
    let drafts = whole.as_ref().map_or(&[][..], |import| &import.cases);
    let cases: Vec<&StoredCase> = group.iter().map(|at| &files[*at].case).collect();
    let pairs = import::pair_up(&cases, drafts, is_their_source);
    let mut findings = BTreeMap::new();
    for (at, pair) in group.iter().zip(&pairs) {
        // A service may be read by itself where others are refused, or only when it is asked for.
        let alone = || {
            let services = vec![files[*at].service().filter(|_| is_their_source)?.clone()];
            import::read(Input { services, ..input.clone() }).ok()?.cases.pop()
        };
        let finding = match (pair.map(|index| drafts[index].clone()).or_else(alone), &whole) {
            (Some(mut draft), _) => {
                let source = files[*at].case.source.clone().unwrap_or_default();
                match apply_options(&mut draft, &source) {
                    Ok(()) => SourceState::Server(Box::new(draft)),
                    Err(error) => SourceState::Unreadable(format!("{error:#}")),
                }
            }
            (None, Err(error)) if !error.is::<import::NoServer>() => SourceState::Unreadable(
                format!("cannot import {}: {error:#}", input.path.display()),
            ),
            (None, _) => SourceState::Gone,
        };
        findings.insert(*at, finding);
    }
    for (_, draft) in drafts.iter().enumerate().filter(|(index, _)| !pairs.contains(&Some(*index)))
    {
        let is_elsewhere = draft
            .service()
            .is_some_and(|name| files.iter().any(|it| it.service().is_some_and(|own| own == name)));
        if !is_elsewhere {
            let place = format!("{}, {}", input.path.display(), draft.place);
            out(format_args!(
                "note: {} has no case; `warmcheck import` writes one",
                sanitize(&place)
            ));
        }
    }
    findings
}

#[derive(Default)]
struct Tally {
    same: usize,
    different: usize,
    gone: usize,
    unreadable: usize,
    not_given: usize,
}

impl Tally {
    fn report(
        &mut self,
        file: &CaseFile,
        finding: &SourceState,
        differences: &[ChangedSetting],
        updates: bool,
    ) {
        let path = sanitize(&file.path.to_string_lossy());
        match finding {
            SourceState::Server(_) if differences.is_empty() => self.same += 1,
            SourceState::Server(draft) => {
                self.different += 1;
                out(format_args!("{} {path}", if updates { "updated" } else { "drifted" }));
                for difference in differences {
                    out(format_args!("  {difference}"));
                }
                if updates {
                    for line in draft.dropped.lines() {
                        out(format_args!("  dropped {line}"));
                    }
                    for note in draft.advice() {
                        out(format_args!("  note: {note}"));
                    }
                }
            }
            SourceState::Gone => {
                self.gone += 1;
                out(format_args!(
                    "drifted {path}\n  its source no longer has this server; remove the case, or its [source]"
                ));
            }
            SourceState::Unreadable(why) => {
                self.unreadable += 1;
                out(format_args!("not checked {path}: {}", sanitize(why)));
            }
            SourceState::NotInPipe => {
                self.not_given += 1;
                out(format_args!(
                    "not checked {path}: the piped text lacks its server; if that is gone, remove the case, or else choose cases with --service"
                ));
            }
            SourceState::NotGiven => {
                self.not_given += 1;
                out(format_args!(
                    "not checked {path}: it came from standard input; pipe its source into `warmcheck import --check -`"
                ));
            }
        }
    }

    fn conclude(&self, updates: bool) -> Result<Exit> {
        let compared = self.same + self.different + self.gone;
        let not_checked = self.unreadable + self.not_given;
        if compared + not_checked == 0 {
            bail!(
                "no case of the suite has that source; `warmcheck import FILE` writes cases that remember theirs"
            );
        }
        let drifted = self.gone + if updates { 0 } else { self.different };
        let mut parts = vec![format!("{} up to date", count(self.same, "case"))];
        let others = [
            (drifted, "drifted"),
            (self.different * usize::from(updates), "updated"),
            (not_checked, "not checked"),
        ];
        parts.extend(
            others.iter().filter(|it| it.0 > 0).map(|(number, what)| format!("{number} {what}")),
        );
        out(format_args!("{}", parts.join(", ")));
        if self.different > 0 && !updates {
            out(format_args!(
                "Next: warmcheck import --update, or list a key of yours in `keep` of [source]"
            ));
        }
        Ok(match drifted {
            1.. => Exit::Red,
            0 if not_checked > 0 => Exit::Usage,
            0 => Exit::Green,
        })
    }
}
