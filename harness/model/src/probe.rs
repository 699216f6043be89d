//! The built-in probes: what each asks, and what one found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::CheckAnswers;
use crate::support::text::closest;

#[derive(Serialize)]
pub struct ProbeInfo {
    pub name: &'static str,
    pub asks: &'static str,
    pub applies: &'static str,
    /// True if it sends no load and nothing that is known to kill a server.
    pub is_gentle: bool,
    /// Its share of the time budget, beside the other probes that apply.
    #[serde(skip)]
    pub weight: u32,
}

/// This probe finds out what the server can do, so it runs before any other.
pub const BASICS: &str = "basics";
pub const SPEED_PROBE: &str = "speed";

const fn probe(
    name: &'static str,
    weight: u32,
    is_gentle: bool,
    applies: &'static str,
    asks: &'static str,
) -> ProbeInfo {
    ProbeInfo { name, asks, applies, is_gentle, weight }
}

/// The probes run in this order, with those that may kill a server last.
#[rustfmt::skip]
pub const PROBES: [ProbeInfo; 21] = [
    probe(BASICS, 0, true, "always", "Which of chat, text, pictures, speech, vectors and scores does the model answer? Does it hear the sample clip?"),
    probe("access", 1, true, "always", "Does each served name answer? Are browsers let in as before? Is a request without the API key refused?"),
    probe("prompt", 2, true, "chat", "Do twenty conversations become the same prompts? Does /tokenize count as before?"),
    probe("stream", 4, true, "text", "Does a stream equal the plain reply? Do `max_tokens`, `n`, `stop`, `seed` and `usage` hold?"),
    probe("accepted", 6, true, "text", "Are the requests that real clients send still accepted, and does each field keep its effect in a chat, a stream and a completion?"),
    probe("defaults", 2, true, "text", "Is a request without sampling fields sampled as before?"),
    probe("dialects", 2, true, "chat", "Do /v1/responses and /v1/messages answer as chat does, with the same events and fields?"),
    probe("schema", 4, true, "chat", "Does an answer obey a choice, a pattern and a JSON schema, alone and among free requests?"),
    probe("tools", 6, true, "chat", "Do `none`, `auto`, `required` and a named tool work, streamed and not?"),
    probe("reasoning", 6, true, "a reasoning parser", "Is thinking split from the answer? Do its switch and its budget work?"),
    probe("vectors", 4, true, "vectors or scores", "Does an input get the same result alone, in a batch, in base64 and when it is truncated?"),
    probe("pictures", 20, true, "pictures", "Are pictures of several shapes seen as before, and counted as the same tokens? Does each leave memory behind?"),
    probe("audio", 40, true, "speech", "Are other formats and long clips heard as the plain clip is? Do timestamps rise?"),
    probe("adapters", 3, true, "LoRA adapters", "Does each adapter still change the model's answer, alone and in a batch?"),
    probe("long", 12, false, "text or vectors", "Is a long input still read to its start? Does the prefix cache serve it again, with the same answer?"),
    probe("fingerprint", 14, false, "text", "Does the model score fixed passages as before, and solve as many small tasks?"),
    probe(SPEED_PROBE, 25, false, "always", "Is it as fast alone, with many requests at once, and beside a long prompt?"),
    probe("burst", 14, false, "always", "Do twice as many requests as fit in a batch all finish, each with its own answer, and leave no memory behind?"),
    probe("cancel", 2, false, "text", "Does the engine stop working on a request whose client has left?"),
    probe("refusals", 2, false, "always", "Do bad requests get a 4xx with a message, and leave the server working?"),
    probe("logprobs", 2, false, "text", "Are logprobs whole and finite, and do they spell the answer, even for the highest token id?"),
];

/// Some of the probes, by name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeChoice(pub BTreeSet<String>);

impl ProbeChoice {
    pub fn all() -> Self {
        Self(PROBES.iter().map(|probe| probe.name.to_owned()).collect())
    }

    /// Keeps what a further boot needs: the first request, and the speed if that is in doubt.
    pub fn for_further_boot(&self, with_speed: bool) -> Self {
        let speed = (with_speed && self.0.contains(SPEED_PROBE)).then_some(SPEED_PROBE);
        Self(self.0.first().map(|_| BASICS).into_iter().chain(speed).map(str::to_owned).collect())
    }

    /// Takes names of probes, `all` and `none`.
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let (known, mut chosen) = (PROBES.map(|probe| probe.name), BTreeSet::new());
        for name in names.into_iter().map(|name| name.trim().to_lowercase()) {
            match name.as_str() {
                "all" | "true" => chosen = Self::all().0,
                "none" | "false" => {}
                name if known.contains(&name) => drop(chosen.insert(name.to_owned())),
                name => {
                    let guess = closest(name, known).map(|it| format!(" (did you mean `{it}`?)"));
                    let (guess, known) = (guess.unwrap_or_default(), known.join(", "));
                    return Err(format!(
                        "there is no probe `{name}`{guess}; the probes are {known}"
                    ));
                }
            }
        }
        Ok(Self(chosen))
    }
}

/// What one probe found on one boot. It holds no verdict, since a rule counts only beside OLD's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProbeResult {
    pub name: String,
    pub end: ProbeEnd,
    pub seconds: f64,
    /// The time of the first request after boot, if this probe sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_request_seconds: Option<f64>,
    /// True if the model gave a good answer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub model_answered: bool,
    /// How the requests were sized to the budget. The other side takes the same sizes. Zero means left out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sizes: BTreeMap<String, usize>,
    /// The budget in seconds for which those sizes were chosen.
    pub budget: u64,
    /// The fingerprints of the warnings that the server logged meanwhile.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub warnings: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<ProbeRule>,
    /// The answers that are compared with OLD's. They are stored with the case's other answers.
    #[serde(skip)]
    pub recorded: Option<Arc<CheckAnswers>>,
}

impl ProbeResult {
    pub fn rule(&self, name: &str) -> Option<&ProbeRule> {
        self.rules.iter().find(|rule| rule.name == name)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeEnd {
    #[default]
    Finished,
    DoesNotApply,
    /// It is not gentle, and the server is someone else's.
    NotAllowed,
    OutOfTime,
    KilledTheServer,
    /// An earlier probe killed the server, and no new one came up.
    Prevented,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProbeRule {
    /// It says what was asked. With `request`, it is unique within its probe.
    pub name: String,
    /// A rule that is put to several requests has a reading for each, so that one cannot excuse another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    pub reading: Reading,
    /// This shell command shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub curl: Option<String>,
}

impl ProbeRule {
    pub fn new(name: impl Into<String>, reading: Reading) -> Self {
        Self { name: name.into(), request: None, reading, curl: None }
    }

    pub fn asks_the_same(&self, other: &Self) -> bool {
        self.name == other.name && self.request == other.request
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Holds,
    Breaks {
        kind: RuleKind,
        /// One plain sentence on what broke.
        what: String,
        /// The server's error, which several rules may have in common.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<String>,
    },
    /// It must equal OLD's.
    Value(String),
    /// None of OLD's may be missing.
    Members(BTreeSet<String>),
    /// More is worse. It may be up to `leeway` above OLD's.
    Cost {
        value: f64,
        leeway: f64,
    },
    /// Each task is `1` if it was solved, and `0` if not.
    Tasks(String),
    /// One time in seconds for each round. Less than `floor` more is nothing that a user would notice.
    Times {
        rounds: Vec<f64>,
        floor: f64,
    },
    /// The answer is in the probe's record, under the rule's name.
    Recorded,
}

impl Reading {
    /// `broken` says in one sentence what is wrong if the rule does not hold.
    pub fn of(kind: RuleKind, holds: bool, broken: impl Into<String>) -> Self {
        if holds { Self::Holds } else { Self::broken(kind, broken) }
    }

    pub fn broken(kind: RuleKind, what: impl Into<String>) -> Self {
        Self::Breaks { kind, what: what.into(), cause: None }
    }

    pub fn is_broken(&self) -> bool {
        matches!(self, Self::Breaks { .. })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleKind {
    /// No server may break it, so it needs no OLD.
    Essential,
    /// It holds for any weights: a status, a count, a shape, a living server.
    Exact,
    /// Two paths through one model agree, numeric noise aside.
    Numeric,
    /// It needs a capable model.
    Ability,
    /// The request is accepted. A refusal may be deliberate.
    Accepted,
}
