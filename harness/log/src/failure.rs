//! What one error record means: which of its exceptions matters, and whether a process died of it.

use model::{Finding, Frame, RootCause, Severity, cause_text};

use super::prefix::{Level, Writer};
use super::record::Record;
use super::traceback::Link;
use super::wording::failures::{
    CrashKind, OPTIONAL_MODULES, Role, cuda_fault, reworded, role_of, says_model_is_text_only,
    says_warm_up_failed,
};
use super::wording::frames::{self, FrameActivity};

const FRAMES_SHOWN: usize = 3;

/// Says whether the server ends with this failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fatality {
    /// The server is known to go on.
    Never,
    /// The failure may explain a death that a later record reports.
    Perhaps,
    /// A worker failed: that ends a boot, but a running server may answer with an error and go on.
    InBoot,
    /// The server is dead unless the log shows it going on.
    Probably,
    Certainly,
}

/// Says how well a failure explains a death. The best comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CauseRank {
    /// An exception or a signal took a process down.
    Fatal,
    /// C++ gave up, usually over an error that Python reports better.
    Abort,
    /// An exception was raised, and nothing says that it was fatal.
    OtherException,
    /// A process is gone or silent, and the log does not say why.
    ProcessGone,
    /// The death of another process caused this error.
    Consequence,
    /// An error was logged with no exception.
    NoException,
    /// The error only says that something else failed.
    Wrapper,
    /// The error came while a process was cleaning up.
    Cleanup,
}

#[derive(Debug, Clone)]
pub struct LoggedError {
    pub finding: Finding,
    pub cause: RootCause,
    /// The chain's other messages may give a hint where the chosen one gives none.
    pub context: String,
    pub fatality: Fatality,
    pub cause_rank: CauseRank,
    pub writer: Writer,
    pub last_line: u64,
    /// True if its frames or wording belong to a server that was answering requests.
    pub while_serving: bool,
    /// True if a program around vLLM raised it, such as a launch script.
    pub is_from_other_program: bool,
    pub role: Option<Role>,
}

/// Returns true if this record is an error, whatever its level says.
pub fn is_error(record: &Record) -> bool {
    // At DEBUG, vLLM logs the exceptions that it expects and handles.
    let is_handled = record.level == Some(Level::Debug) && !record.trace.has_cuda_fault();
    record.level == Some(Level::Error)
        || record.crash.is_some()
        || record.has_traceback() && !is_handled
        || says_model_is_text_only(&record.text)
        || says_warm_up_failed(&record.text)
        || record.level.is_some() && role_of(&record.text) == Some(Role::ProcessGone)
}

/// Returns true if this record says that vLLM goes on without a module that it could not import.
pub fn is_optional_module(record: &Record) -> bool {
    // Before vLLM configures its logging, the traceback has no header that ties it to its warning.
    let says_so = OPTIONAL_MODULES.first(&record.text).is_some()
        || record.frames().next().is_some_and(frames::is_trial_import);
    says_so && !record.trace.has_cuda_fault()
}

/// Returns true if this error stopped a server before it could log its version.
pub fn precedes_launch(record: &Record) -> bool {
    let is_early = |link: &Link| {
        frames::is_server(&link.frames)
            && link.frames.iter().all(|frame| !frame.function.starts_with("run_server"))
    };
    let is_import =
        |link: &Link| matches!(link.class.as_deref(), Some("ImportError" | "ModuleNotFoundError"));
    record.crash == Some(CrashKind::Usage)
        || record.trace.links.iter().any(|link| is_import(link) && is_early(link))
}

pub fn fatality(record: &Record) -> Fatality {
    if let Some(crash) = record.crash {
        let is_certain = matches!(crash, CrashKind::Signal | CrashKind::Abort | CrashKind::Usage);
        return if is_certain { Fatality::Certainly } else { Fatality::Probably };
    }
    let headline = role_of(&record.text);
    let links = &record.trace.links;
    let is_mild = record.level.is_some_and(|level| level < Level::Error);
    let has_raised = links.iter().any(|link| link.class.is_some());
    let says_so = |role| matches!(role, Some(Role::Fatal | Role::BindFailure | Role::ProcessGone));
    if headline == Some(Role::Ignored) {
        Fatality::Never
    } else if says_so(headline)
        || links.iter().any(|link| link.class.is_some() && says_so(link.role()))
        || has_raised && !is_mild && record.frames().any(frames::is_engine_loop)
    {
        Fatality::Certainly
    } else if headline == Some(Role::WorkerError) {
        Fatality::InBoot
    } else if let Some(link) =
        record.trace.link_from_entry().filter(|_| has_raised || record.level.is_none())
    {
        let is_vllm =
            frames::is_server(&link.frames) || frames::failed_while_spawning(&link.frames);
        if is_vllm && link.class.is_some() { Fatality::Certainly } else { Fatality::Probably }
    } else if is_mild || headline == Some(Role::Request) || says_warm_up_failed(&record.text) {
        Fatality::Never
    } else {
        Fatality::Perhaps
    }
}

impl LoggedError {
    pub fn of(mut record: Record) -> Self {
        let fatality = fatality(&record);
        let headline = role_of(&record.text);
        // A warm-up runs the model too, so the outermost frame decides.
        let while_serving = headline == Some(Role::Request)
            || record.frames().find_map(frames::activity) == Some(FrameActivity::Serving);
        let is_from_other_program = record.level.is_none()
            && record.process.is_none()
            && record.trace.links.last().is_some_and(|link| frames::is_other_program(&link.frames));
        let absent_from_digest_1 =
            record.stamp.since_digest > 1 || says_model_is_text_only(&record.text);
        let is_optional_module = is_optional_module(&record);
        // If the engine fails to log its fatal error, Python prints that error as one that it ignores.
        let is_ignored =
            headline == Some(Role::Ignored) && !record.frames().any(frames::is_engine_step);
        let mut links = std::mem::take(&mut record.trace.links);
        let root = root_link(&links);
        let other_errors = root.map(|at| chained_errors(&links, at)).unwrap_or_default();
        let link = root.map(|at| links.remove(at));
        let role = link.as_ref().map_or(headline, Link::role);
        let cause_rank = cause_rank(&record, fatality, role, link.is_some());
        let (exception, message, line, all_frames) = match link {
            Some(link) => {
                let message = link.message_or_source().to_owned();
                (link.class, message, link.line, link.frames)
            }
            None => {
                record.dump.reverse();
                let frames = links.pop().map_or(record.dump, |link| link.frames);
                let text = std::mem::take(&mut record.text);
                let text =
                    if text.is_empty() { "a traceback that is cut off" } else { text.trim() };
                (None, reworded(text).to_owned(), record.stamp.line, frames)
            }
        };
        let packages = frames::packages(&all_frames);
        let boot_phase = all_frames.iter().rev().find_map(|frame| match frames::activity(frame) {
            Some(FrameActivity::Booting(phase)) => Some(phase),
            _ => None,
        });
        let finding = Finding {
            severity: Severity::Error,
            phase: record.stamp.phase,
            message: message.clone(),
            exception: exception.clone(),
            headline: Some(record.text.trim().to_owned()).filter(|text| !text.is_empty()),
            count: 1,
            line: record.stamp.line,
            packages: packages.clone(),
            other_errors: other_errors.clone(),
            absent_from_digest_1,
            absent_from_digest_2: record.stamp.since_digest > 2,
            is_optional_module,
            is_consequence: matches!(
                cause_rank,
                CauseRank::Consequence | CauseRank::Wrapper | CauseRank::Cleanup
            ),
            section: record.stamp.section,
            ..Finding::default()
        };
        let cause = RootCause {
            exception,
            message,
            line,
            frames: frames_that_matter(all_frames),
            packages,
            // Whoever notices that a process is gone is not that process.
            process: if role == Some(Role::ProcessGone) { None } else { record.process },
            rank: record.rank,
            boot_phase: boot_phase.or(record.stamp.boot_phase),
            other_errors,
            ..RootCause::default()
        };
        Self {
            finding,
            cause,
            context: links.iter().map(|link| link.message.as_str()).collect::<Vec<_>>().join("\n"),
            fatality,
            cause_rank: if is_ignored { CauseRank::Cleanup } else { cause_rank },
            writer: record.writer,
            last_line: record.last_line,
            while_serving,
            is_from_other_program,
            role,
        }
    }
}

fn cause_rank(
    record: &Record,
    fatality: Fatality,
    role: Option<Role>,
    has_exception: bool,
) -> CauseRank {
    match (record.crash, role) {
        (Some(CrashKind::Signal | CrashKind::Usage), _) | (_, Some(Role::BindFailure)) => {
            CauseRank::Fatal
        }
        (Some(CrashKind::Abort | CrashKind::NativeError), _) => CauseRank::Abort,
        (Some(CrashKind::Launcher), _) => CauseRank::OtherException,
        (Some(CrashKind::Killed), _) | (_, Some(Role::ProcessGone | Role::Timeout)) => {
            CauseRank::ProcessGone
        }
        (Some(CrashKind::Exit), _)
        | (_, Some(Role::Fatal | Role::Wrapper | Role::Dump | Role::WorkerError)) => {
            CauseRank::Wrapper
        }
        (_, Some(Role::Teardown)) => CauseRank::Cleanup,
        (_, Some(Role::Consequence | Role::Interrupt)) => CauseRank::Consequence,
        _ if !has_exception && record.text.is_empty() => CauseRank::Cleanup,
        _ if !has_exception => CauseRank::NoException,
        _ if fatality >= Fatality::InBoot => CauseRank::Fatal,
        _ => CauseRank::OtherException,
    }
}

/// Finds the innermost exception that is informative. One that quotes another, or was handled by
/// raising another on purpose, gives way to that one.
fn root_link(links: &[Link]) -> Option<usize> {
    let roles: Vec<_> = links.iter().map(Link::role).collect();
    let raised = || (0..links.len()).filter(|at| links[*at].class.is_some());
    let is_informative = |at: &usize| links[*at].class.is_some() && roles[*at].is_none();
    let is_replaced = |at: usize| {
        links.get(at + 1).is_some_and(|next| {
            let source = next.frames.last().and_then(|frame| frame.source.as_deref());
            let is_deliberate = source.is_some_and(|source| source.starts_with("raise "));
            is_informative(&(at + 1)) && (next.is_nested || next.is_incidental && is_deliberate)
        })
    };
    let with_role = |wanted: &[Role]| {
        raised().rev().find(|at| roles[*at].is_some_and(|role| wanted.contains(&role)))
    };
    raised()
        .find(|at| is_informative(at) && !is_replaced(*at))
        .or_else(|| with_role(&[Role::ProcessGone, Role::Timeout, Role::Interrupt]))
        .or_else(|| with_role(&[Role::Vague, Role::Consequence]))
        .or_else(|| raised().next_back())
}

/// Returns the exceptions of a chain that say something new beside the one at `root`. Those
/// before it were handled on the way, so of them only a CUDA fault counts.
fn chained_errors(links: &[Link], root: usize) -> Vec<String> {
    let root_message = links[root].message_or_source();
    let mut errors = Vec::new();
    for (at, link) in links.iter().enumerate() {
        let text = cause_text(link.class.as_deref(), link.message_or_source());
        let is_wrapper =
            link.role().is_some_and(|role| !matches!(role, Role::Vague | Role::Timeout));
        let is_new = link.class.is_some() && !quotes(link.message_or_source(), root_message);
        if at != root && is_new && (at > root && !is_wrapper || cuda_fault(&text).is_some()) {
            errors.push(text);
        }
    }
    errors
}

/// Returns true if `message` repeats the first line of `other`, as a wrapper does.
pub fn quotes(message: &str, other: &str) -> bool {
    other.lines().next().is_some_and(|line| !line.is_empty() && message.contains(line))
}

/// Keeps the innermost frames that do real work, the raising one, and vLLM's last one.
fn frames_that_matter(frames: Vec<Frame>) -> Vec<Frame> {
    let last = frames.len().saturating_sub(1);
    let matters = |at: &usize| *at == last || !frames::is_pass_through(&frames[*at]);
    let mut kept: Vec<_> = (0..frames.len()).rev().filter(matters).take(FRAMES_SHOWN).collect();
    let in_vllm = |at: &usize| frames::package(&frames[*at].file) == Some("vllm");
    kept.extend((0..frames.len()).rev().filter(matters).find(in_vllm));
    frames.into_iter().enumerate().filter(|(at, _)| kept.contains(at)).map(|(_, f)| f).collect()
}
