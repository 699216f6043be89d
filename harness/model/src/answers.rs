//! What a server answered, in the form in which two builds or two nights are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The subject of a `NotChecked` about answers that could not be held against others.
pub const ANSWER_CHANGES: &str = "answer changes";

/// The answers of each check of a case that passed.
pub type CaseAnswers = Vec<Arc<CheckAnswers>>;

/// The JSON types that were seen at each path of a reply, such as `choices[].index`.
pub type ReplyShape = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckAnswers {
    pub name: String,
    /// The hash of what all of the check's requests have in common.
    pub request: String,
    /// True if the same request may rightly get another answer. Only the shape is kept then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_sampled: bool,
    /// True if the reply holds generated text that is not among `answers`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_other_text: bool,
    /// The check's `min_same`, `min_cosine` or `same_top`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<f64>,
    /// How many answers differed from the earlier ones at first, and not when asked for again.
    #[serde(skip_serializing_if = "is_zero")]
    pub unrepeated: usize,
    #[serde(skip)]
    pub shape: ReplyShape,
    #[serde(skip)]
    pub answers: Vec<RecordedAnswer>,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordedAnswer {
    /// This names the prompt, the clip or the input for a reader.
    pub to: String,
    /// The hash of the request. Answers are compared only if it is equal.
    pub id: String,
    #[serde(flatten)]
    pub content: AnswerContent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum AnswerContent {
    Text(TextAnswer),
    Transcript(Transcript),
    Vector {
        #[serde(with = "packed")]
        values: Vec<f32>,
    },
    /// The scores are in the order of the documents. `best` lists the top ones, counted from 1.
    Ranking {
        best: Vec<usize>,
        scores: Vec<f64>,
    },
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
    /// True if the server answered the same request in more than one way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub varies: bool,
    /// True if `tokens` holds only numbers, since the text is private or has a secret.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hides_tokens: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescored: Option<Rescored>,
    #[serde(skip)]
    pub tokens: Vec<ScoredToken>,
}

/// A generated token and its logprob, and the same for each of the model's top choices there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScoredToken(pub String, pub f64, pub Vec<(String, f64)>);

/// How this server scores another server's answer, token by token.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rescored {
    /// The hash of that answer.
    pub hash: String,
    pub tokens: usize,
    /// The mean distance between the two servers' logprobs of those tokens.
    pub mean_shift: f64,
    /// The most by which this server prefers another token to one of those.
    pub largest_lead: f64,
}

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
    /// Each of these differences makes the case `changed`.
    pub changes: Vec<String>,
    /// True if the run folder holds a candidate that `accept` may take.
    pub candidate: bool,
    /// True if accepting the candidate would change the baseline.
    pub candidate_differs: bool,
}

/// A vector is stored as OpenAI's API packs it: little-endian 32-bit floats, in base64.
pub mod packed {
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

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<f32>, D::Error> {
        let values = unpack(&String::deserialize(input)?);
        values.ok_or_else(|| Error::custom("a vector is not 32-bit floats in base64"))
    }
}

impl ScoredToken {
    /// Returns by how much this token was preferred to `other`, if that is among the top choices.
    pub fn lead_over(&self, other: &str) -> Option<f64> {
        self.2.iter().find(|(token, _)| token == other).map(|(_, logprob)| self.1 - logprob)
    }

    pub fn is_unreadable(&self) -> bool {
        self.0.is_empty() || self.0.contains('\u{fffd}')
    }
}
