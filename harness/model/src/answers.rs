//! What a server answered, in the form in which two builds or two nights are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::json::Packed;
use crate::{Drafts, ProbeResult, Score};

/// What a server did once it was ready.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CaseAnswers {
    pub checks: Vec<Arc<CheckAnswers>>,
    pub probes: Vec<ProbeResult>,
    /// The fingerprints of the warnings that it logged meanwhile. Format 1 does not have them.
    pub warnings: Option<BTreeSet<String>>,
    pub drafts: Option<Drafts>,
}

impl CaseAnswers {
    pub fn is_empty(&self) -> bool {
        self.checks.is_empty() && self.probes.is_empty()
    }
}

/// The JSON types that were seen at each path of a reply, such as `choices[].index`.
pub type ReplyShape = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckAnswers {
    pub name: String,
    /// The hash of what all of the check's requests have in common.
    pub request: String,
    /// True if the same request may rightly get another text, so that no text is kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_sampled: bool,
    /// The fields of the reply that the check's `ignore` names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
    /// In a baseline, the time of the first request after boot, if this check sent it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_request_seconds: Option<f64>,
    /// The check's `min_same`, `min_cosine` or `same_top`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<f64>,
    /// A `[[command]]` has these in place of answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scores: Option<BTreeMap<String, Score>>,
    /// How many answers a run of format 1 threw away, because they came right when asked again.
    #[serde(skip_serializing)]
    pub unrepeated: usize,
    #[serde(skip)]
    pub shape: ReplyShape,
    /// Every attempt, with those for one request next to each other.
    #[serde(skip)]
    pub answers: Vec<RecordedAnswer>,
    /// How the server scored whole texts, by the hash of the request and the text.
    #[serde(skip)]
    pub scored_texts: BTreeMap<String, Tokens>,
}

impl CheckAnswers {
    /// Returns the attempts for each request.
    pub fn by_request(&self) -> impl Iterator<Item = &[RecordedAnswer]> {
        self.answers.chunk_by(|a, b| a.id == b.id)
    }
}

/// One attempt, or several that got the very same reply.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordedAnswer {
    /// Names the prompt, the clip or the input for a reader.
    pub to: String,
    /// The hash of the request. Answers are compared only if it is equal.
    pub id: String,
    #[serde(flatten)]
    pub content: AnswerContent,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub streamed: bool,
    /// True if the same reply came more than once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
    /// True if the answer broke its check's rules.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_wrong: bool,
    /// True if the texts in `reply` are hashes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
    /// The whole reply, without what is ignored by name. Format 1 does not have it.
    #[serde(skip)]
    pub reply: Option<Packed<Value>>,
    /// The generated tokens, if logprobs were asked for and given.
    #[serde(skip)]
    pub tokens: Option<Tokens>,
}

pub type Tokens = Packed<Vec<ScoredToken>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum AnswerContent {
    Text(TextAnswer),
    Transcript(Transcript),
    Vector {
        #[serde(with = "base64_floats")]
        values: Arc<[f32]>,
    },
    /// The scores are in the order of the documents. `best` lists the top ones, counted from 1.
    Ranking {
        best: Vec<usize>,
        scores: Vec<f64>,
    },
    /// The reply has nothing but its fields.
    Fields,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TextAnswer {
    /// The masked text, or `None` for a private check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// The hash of the text and the tool calls, before masking.
    pub hash: String,
    /// True if a run of format 1 got more than one answer, and kept only this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub varies: bool,
    /// True if the tokens are only numbers, since the text is private or has a secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hides_tokens: bool,
}

/// A generated token and its logprob, and the same for each of the model's top choices there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScoredToken(pub String, pub f64, pub Vec<(String, f64)>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    /// The normalised words with spaces between them, or `None` for a private check.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words: Option<String>,
    /// The hash of the normalised words.
    pub hash: String,
    pub length: usize,
    /// The word errors against the clip's reference, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<usize>,
}

/// How a run's answers compare with the suite's baseline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AnswerBaselineResult {
    /// The path in the suite. A candidate has the same path in the run folder, with `.new` added.
    pub path: PathBuf,
    /// True if the run folder holds a candidate that `accept` may take.
    pub candidate: bool,
    /// True if accepting the candidate would change the baseline.
    pub candidate_differs: bool,
}

/// A vector is stored as OpenAI's API packs it: little-endian 32-bit floats, in base64.
pub mod base64_floats {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn unpack(text: &str) -> Option<Vec<f32>> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        let (floats, rest) = bytes.as_chunks::<4>();
        rest.is_empty().then(|| floats.iter().map(|float| f32::from_le_bytes(*float)).collect())
    }

    pub fn serialize<S: Serializer>(values: &[f32], out: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<std::sync::Arc<[f32]>, D::Error> {
        let values = unpack(&String::deserialize(input)?);
        values
            .map(Into::into)
            .ok_or_else(|| Error::custom("a vector is not 32-bit floats in base64"))
    }
}
