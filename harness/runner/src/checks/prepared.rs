//! A check that is ready to run: its values are valid and its files exist. It holds no media.

use std::sync::Arc;
use std::time::Duration;

use judge::rules::{AnswerRules, LatencyLimits};
use suite::checks::AnswerDefect;

use super::command::CommandPlan;
use super::kind::{Ask, CheckKind, Effect, Outline};
use super::load::bench_command;
use super::load::plan::LoadPlan;
use super::wire::shell::Address;

/// The reproducing script sends this many of a check's clips, prompts or inputs.
const ITEMS_REPRODUCED: usize = 5;
/// No item is sent more often than this, with its stream, its repeats and the scoring of its answers.
const MAX_REQUESTS_AN_ITEM: usize = 10;

/// A check that has been validated, and has no unique name yet.
pub struct CheckDraft {
    pub given_name: Option<String>,
    pub default_name: String,
    pub plan: Plan,
    pub rules: AnswerRules,
}

#[derive(Debug, Clone)]
pub enum Plan {
    Ask(Arc<dyn CheckKind>),
    Load(Arc<LoadPlan>),
    Command(Arc<CommandPlan>),
}

#[derive(Debug, Clone)]
pub struct PreparedCheck {
    pub(super) name: String,
    pub(super) line: usize,
    pub(super) rules: Arc<AnswerRules>,
    pub(super) plan: Plan,
}

impl PreparedCheck {
    /// Returns the name, which is unique within its case.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn outline(&self) -> Option<Outline<'_>> {
        if let Plan::Ask(kind) = &self.plan { Some(kind.outline()) } else { None }
    }

    pub(super) fn route(&self) -> &str {
        match &self.plan {
            Plan::Ask(kind) => kind.outline().route,
            Plan::Load(load) => load.route(),
            Plan::Command(_) => "",
        }
    }

    /// Returns the most requests that the check sends one after another.
    pub fn max_requests(&self) -> usize {
        match &self.plan {
            Plan::Ask(kind) => match kind.outline() {
                Outline { effect: Effect::Unknown, .. } => 1,
                outline => outline.items.div_ceil(outline.items_per_request) * MAX_REQUESTS_AN_ITEM,
            },
            Plan::Load(load) => load.max_requests(),
            Plan::Command(_) => 0,
        }
    }

    /// Returns how long the check keeps sending, however fast the server is.
    pub fn sending_time(&self) -> Duration {
        match &self.plan {
            Plan::Ask(_) => Duration::ZERO,
            Plan::Load(load) => load.sending_time(),
            Plan::Command(command) => command.timeout,
        }
    }

    pub fn is_command(&self) -> bool {
        matches!(self.plan, Plan::Command(_))
    }

    pub fn is_private(&self) -> bool {
        self.rules.private
    }

    pub fn is_load(&self) -> bool {
        matches!(self.plan, Plan::Load(_))
    }

    /// Returns true if the server is meant to refuse this request. It may log an error as it does.
    pub fn expects_refusal(&self) -> bool {
        self.outline().is_some_and(|outline| outline.expects_refusal)
    }

    /// Returns true if the check fails when the server ignores one of the request's fields.
    pub fn rejects_ignored_fields(&self) -> bool {
        // A load adds `cache_salt` to replayed and mixed requests, which older versions ignore.
        let has_only_our_fields =
            self.is_load() && self.rules.written_fields.is_empty() || self.is_command();
        !has_only_our_fields && !self.rules.allowed.contains(&AnswerDefect::IgnoredFields)
    }

    /// Returns true if the check's times are judged, which depend on what the server did before.
    pub fn is_timed(&self) -> bool {
        let LatencyLimits { seconds, first_request_seconds } = self.rules.limits;
        self.is_load() || first_request_seconds.is_some() || seconds.is_some()
    }

    /// Returns true if the check only sends a GET request, which leaves the server as it was.
    pub fn only_reads(&self) -> bool {
        self.outline().is_some_and(|outline| outline.effect == Effect::OnlyReads)
    }

    /// Returns true if it may leave the server changed, as loading an adapter does. Any command may.
    pub fn may_change_the_server(&self) -> bool {
        matches!(self.plan, Plan::Command(_))
            || self.outline().is_some_and(|outline| outline.effect == Effect::Unknown)
    }

    /// Returns the check's private prompts or inputs that stand in `text`.
    pub fn private_texts_in(&self, text: &str) -> Vec<String> {
        let (Plan::Ask(kind), true) = (&self.plan, self.rules.private) else { return Vec::new() };
        let subjects = (0..kind.outline().items).map(|item| kind.subject(item));
        // A log escapes line breaks, so a prompt may stand there only line by line.
        subjects
            .flat_map(str::lines)
            .filter(|line| text.contains(line))
            .map(str::to_owned)
            .collect()
    }

    /// Returns shell commands that send this check's requests to `$BASE_URL`, with `$API_KEY`, beginning
    /// with the items in `first`. `model` is the name that the server gives it, and `weights` its id or folder.
    pub fn reproduce(
        &self,
        first: &[usize],
        model: &str,
        weights: &str,
        address: Address,
    ) -> Vec<String> {
        let kind = match &self.plan {
            Plan::Ask(kind) => kind,
            Plan::Load(load) => {
                return bench_command::commands(load, model, weights, address.has_api_key);
            }
            Plan::Command(command) => return vec![command.reproduce(model)],
        };
        let outline = kind.outline();
        let others = (0..outline.items).filter(|item| !first.contains(item));
        let mut commands = Vec::new();
        for item in first.iter().copied().chain(others).take(ITEMS_REPRODUCED) {
            for streamed in [false, true].into_iter().take(1 + usize::from(outline.streams)) {
                let ask = Ask { streamed, ..Ask::item(item) };
                commands.extend(kind.command(address, model, &ask, self.rules.private));
            }
        }
        commands
    }
}
