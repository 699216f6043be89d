//! `warmcheck import --check` and `--update`.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use import::{CaseDraft, Drift, Input, StoredCase};
use model::Exit;
use model::support::files::write_durably;
use model::support::text::{count, sanitize};

use super::files::{self, CaseFile, cannot_import, is_piped, read_input};
use crate::output::out;

/// What a case's source says about it now.
#[derive(Clone)]
enum SourceState {
    Server(Box<CaseDraft>),
    Gone,
    /// It could not be compared, for this reason.
    NotChecked(String),
}

/// The state of each chosen case's source, by the case's position in the suite.
type SourceStates = BTreeMap<usize, SourceState>;

pub fn run(file: Option<&Path>, services: &[String], updates: bool, suite: &Path) -> Result<Exit> {
    suite::require_folder(suite)?;
    let mut engines = files::read_engines(suite)?;
    let (mut files, unreadable) = files::read_cases(suite)?;
    let is_chosen = |case: &StoredCase| {
        case.source.is_some()
            && (services.is_empty() || services.iter().any(|name| case.service() == Some(name)))
    };
    let chosen: Vec<usize> = (0..files.len()).filter(|at| is_chosen(&files[*at].case)).collect();
    let mut states = match file {
        Some(file) => look_up_in_file(file, &files, chosen)?,
        None => look_up_in_own_sources(&files, chosen),
    };
    for (at, state) in &mut states {
        let source = files[*at].case.source.clone().unwrap_or_default();
        if let SourceState::Server(draft) = state
            && let Err(error) = draft.apply_options(&source, &engines)
        {
            *state = SourceState::NotChecked(format!("{error:#}"));
        }
    }
    let draft_of = |at: usize| match states.get(&at) {
        Some(SourceState::Server(draft)) => Some(draft),
        _ => None,
    };
    let drift_of = |(at, file): (usize, &CaseFile)| {
        draft_of(at).map(|draft| file.case.drift(draft, &engines)).unwrap_or_default()
    };
    let drifts: Vec<Drift> = files.iter().enumerate().map(drift_of).collect();
    if updates {
        // A case that cannot be read may use a shared engine too.
        if unreadable.is_empty() {
            engines.update_images(&Vec::from_iter(files.iter().map(|it| &it.case).zip(&drifts)));
        }
        files::write_engines(suite, &engines)?;
        for (at, file) in files.iter_mut().enumerate() {
            if draft_of(at).is_some_and(|draft| file.case.update(draft, &engines)) {
                write_durably(&file.path, file.case.text())?;
            }
        }
    }
    for message in &unreadable {
        out(format_args!("not checked {}", sanitize(message)));
    }
    let mut tally = Tally { not_checked: unreadable.len(), ..Tally::default() };
    for (at, state) in &states {
        tally.report(&files[*at].path, state, &drifts[*at], updates);
    }
    tally.conclude()
}

fn look_up_in_own_sources(files: &[CaseFile], chosen: Vec<usize>) -> SourceStates {
    let mut by_source: BTreeMap<Option<PathBuf>, Vec<usize>> = BTreeMap::new();
    for at in chosen {
        by_source.entry(files[at].source_path()).or_default().push(at);
    }
    let read = |path: Option<PathBuf>| {
        let fix = "pipe its source into `warmcheck import --check -`";
        let path = path.with_context(|| format!("it came from standard input; {fix}"))?;
        // Opening a pipe would wait for ever.
        ensure!(path.is_file(), "there is no file {}; correct `file` in [source]", path.display());
        read_input(&path)
    };
    let mut states = SourceStates::new();
    for (path, group) in by_source {
        match read(path) {
            Ok(input) => states.extend(look_up(&input, files, &group, true)),
            Err(error) => {
                let state = SourceState::NotChecked(format!("{error:#}"));
                states.extend(group.into_iter().map(|at| (at, state.clone())));
            }
        }
    }
    states
}

/// Looks up the cases that came from `file`. If none did, it stands in for the sources of the services
/// that it has, as the output of `kubectl get` or `helm template` does.
fn look_up_in_file(file: &Path, files: &[CaseFile], chosen: Vec<usize>) -> Result<SourceStates> {
    let input = read_input(file)?;
    let is_from_file = |at: &usize| files[*at].source_path().as_ref() == Some(&input.path);
    let own: Vec<usize> = chosen.iter().copied().filter(is_from_file).collect();
    if !is_piped(file) && !own.is_empty() {
        return Ok(look_up(&input, files, &own, true));
    }
    import::read(input.clone()).with_context(|| cannot_import(file))?;
    let mut states = look_up(&input, files, &chosen, false);
    // A server that the text lacks may be gone, or may belong to another source.
    states.retain(|at, state| {
        if !matches!(state, SourceState::Gone) {
            return true;
        }
        let why = "the piped text lacks its server; if that is gone, remove the case, or else \
                   choose cases with --service";
        *state = SourceState::NotChecked(why.to_owned());
        is_piped(file)
            && (files[*at].source_path().is_none() || files[*at].case.service().is_some())
    });
    Ok(states)
}

/// Finds the server of each case of `group` in `input`.
fn look_up(input: &Input, files: &[CaseFile], group: &[usize], is_source: bool) -> SourceStates {
    let whole = import::read(input.clone());
    let drafts = whole.as_ref().map_or(&[][..], |import| &import.cases);
    let cases: Vec<&StoredCase> = group.iter().map(|at| &files[*at].case).collect();
    let pairs = import::pair_up(&cases, drafts, is_source);
    let mut states = SourceStates::new();
    for ((at, case), pair) in group.iter().zip(cases).zip(&pairs) {
        let mut draft = pair.map(|index| drafts[index].clone());
        // A service may be read by itself where others are refused, or only when it is asked for.
        if draft.is_none()
            && is_source
            && let Some(service) = case.service()
        {
            let alone = Input { services: vec![service.to_owned()], ..input.clone() };
            draft = import::read(alone).ok().and_then(|mut import| import.cases.pop());
        }
        let state = match (draft, &whole) {
            (Some(draft), _) => SourceState::Server(Box::new(draft)),
            (None, Err(error)) if !error.is::<import::NoServer>() => {
                SourceState::NotChecked(format!("{}: {error:#}", cannot_import(&input.path)))
            }
            (None, _) => SourceState::Gone,
        };
        states.insert(*at, state);
    }
    let paired: HashSet<usize> = pairs.into_iter().flatten().collect();
    let unpaired = drafts.iter().enumerate().filter(|(index, _)| !paired.contains(index));
    let services =
        LazyCell::new(|| HashSet::<_>::from_iter(files.iter().map(|it| it.case.service())));
    for (_, draft) in unpaired {
        if draft.service().is_none() || !services.contains(&draft.service()) {
            let place = sanitize(&format!("{}, {}", input.path.display(), draft.place));
            out(format_args!("note: {place} has no case; `warmcheck import` writes one"));
        }
    }
    states
}

#[derive(Default)]
struct Tally {
    same: usize,
    drifted: usize,
    updated: usize,
    not_checked: usize,
    /// True if `--update` would change a case.
    needs_update: bool,
}

impl Tally {
    fn report(&mut self, path: &Path, state: &SourceState, drift: &Drift, updates: bool) {
        let path = sanitize(&path.to_string_lossy());
        let draft = match state {
            SourceState::Server(draft) => draft,
            SourceState::Gone => {
                self.drifted += 1;
                let fix = "remove the case, or its [source]";
                return out(format_args!(
                    "drifted {path}\n  its source no longer has this server; {fix}"
                ));
            }
            SourceState::NotChecked(why) => {
                self.not_checked += 1;
                return out(format_args!("not checked {path}: {}", sanitize(why)));
            }
        };
        let has_changed = !drift.changes.is_empty();
        self.needs_update |= has_changed && !updates;
        if has_changed && updates {
            self.updated += 1;
            out(format_args!("updated {path}"));
            drift.changes.iter().for_each(|change| out(format_args!("  {}", change.as_update())));
            draft.dropped.lines().iter().for_each(|line| out(format_args!("  dropped {line}")));
            draft.advice().iter().for_each(|note| out(format_args!("  note: {note}")));
        }
        if has_changed && !updates || !drift.hidden.is_empty() {
            self.drifted += 1;
            out(format_args!("drifted {path}"));
            if !updates {
                drift.changes.iter().for_each(|change| out(format_args!("  {change}")));
            }
            for change in &drift.hidden {
                out(format_args!(
                    "  {change}; edit it by hand, or list \"when\" in `keep` of [source]"
                ));
            }
        } else if !has_changed {
            self.same += 1;
        }
        drift.overridden.iter().for_each(|change| out(format_args!("note: {path}: {change}")));
        drift.notes.iter().for_each(|note| out(format_args!("note: {path}: {}", sanitize(note))));
    }

    fn conclude(&self) -> Result<Exit> {
        ensure!(
            self.same + self.drifted + self.updated + self.not_checked > 0,
            "no case of the suite has that source; `warmcheck import FILE` writes cases that remember theirs"
        );
        let mut line = format!("{} up to date", count(self.same, "case"));
        let others = [
            (self.drifted, "drifted"),
            (self.updated, "updated"),
            (self.not_checked, "not checked"),
        ];
        for (number, what) in others.into_iter().filter(|(number, _)| *number > 0) {
            line += &format!(", {number} {what}");
        }
        out(line);
        if self.needs_update {
            out("Next: warmcheck import --update, or list a key of yours in `keep` of [source]");
        }
        Ok(match self.drifted {
            1.. => Exit::Red,
            0 if self.not_checked > 0 => Exit::Usage,
            0 => Exit::Green,
        })
    }
}
