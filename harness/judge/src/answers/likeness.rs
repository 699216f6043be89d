//! Whether two attempts say the same, numeric noise aside. Plain and streamed texts share this rule.

use model::support::text::short_excerpts;
use model::{AnswerContent, CheckAnswers, RecordedAnswer, ScoredToken, TextAnswer};
use serde_json::Value;

use super::fields::{Generated, generated};
use super::noise::{Noise, agreeing, lead};
use super::scoring::{deviations, scoring_key};
use super::ties::{self, Tie, spelt};

/// After a tie, a model that is this much less sure of its own tokens has lost its way.
const MAX_LOSS_OF_CONFIDENCE: f64 = 3.0;

/// The mildest comes first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Same,
    /// A token flipped at a near tie, and what follows is sound.
    Noise,
    /// A token may have flipped at a near tie. What follows is unknown until these texts are scored.
    Unscored(Vec<String>),
    /// This says how they differ, in words that follow a colon.
    Different(String),
    /// The texts differ, and no logprobs say why.
    Unexplained,
}

/// A recorded attempt, unpacked.
pub struct Attempt<'a> {
    pub recorded: &'a RecordedAnswer,
    pub reply: Option<Value>,
    pub generated: Vec<Generated>,
    pub tokens: Vec<ScoredToken>,
}

impl<'a> Attempt<'a> {
    pub fn all(attempts: &'a [RecordedAnswer]) -> Vec<Self> {
        attempts.iter().map(Self::of).collect()
    }

    fn of(recorded: &'a RecordedAnswer) -> Self {
        let reply = recorded.reply.as_ref().map(|reply| reply.unpack());
        let generated = match (&reply, &recorded.content) {
            (Some(reply), _) => generated(reply),
            (None, AnswerContent::Text(TextAnswer { text: Some(text), .. })) => {
                vec![Generated { key: "content", text: text.clone() }]
            }
            (None, _) => Vec::new(),
        };
        let tokens = recorded.tokens.as_ref().map(|it| it.unpack()).unwrap_or_default();
        Self { recorded, reply, generated, tokens }
    }

    pub fn text_answer(&self) -> Option<&'a TextAnswer> {
        if let AnswerContent::Text(text) = &self.recorded.content { Some(text) } else { None }
    }

    /// Returns false if one is of format 1, which has no whole reply, or if only one is private.
    pub fn has_a_reply_like(&self, other: &Self) -> bool {
        self.reply.is_some()
            && other.reply.is_some()
            && self.recorded.is_private == other.recorded.is_private
    }

    pub fn says_the_same_as(&self, other: &Self) -> bool {
        match self.text_answer().zip(other.text_answer()) {
            Some((a, b)) if !self.has_a_reply_like(other) => {
                let reasons = a.finish_reason.as_ref().zip(b.finish_reason.as_ref());
                a.hash == b.hash && reasons.is_none_or(|(a, b)| a == b)
            }
            _ => self.generated == other.generated,
        }
    }

    /// Returns all that was generated, as a server can score it. It is `None` if a part of the reply is
    /// not in that text, or if the text is hidden.
    fn text_to_score(&self) -> Option<String> {
        let mut parts = self.generated.iter().filter(|it| it.key != "finish_reason");
        let shown = self.text_answer()?.text.as_ref()?;
        if self.tokens.is_empty() {
            let untrimmed = self.reply.as_ref()?["choices"][0]["message"]["content"].as_str()?;
            return (parts.count() == 1 && untrimmed.trim() == shown).then(|| untrimmed.to_owned());
        }
        let letters = |text: &str| text.replace(|c: char| !c.is_alphanumeric(), "");
        let whole = spelt(&self.tokens);
        // A parser may change the marks and spaces of a call, but nothing in a text.
        let is_spelt = |part: &Generated| {
            whole.contains(&part.text)
                || part.key == "arguments" && letters(&whole).contains(&letters(&part.text))
        };
        parts.all(is_spelt).then_some(whole)
    }

    fn first_text(&self) -> &str {
        self.generated.iter().find(|it| it.key != "finish_reason").map_or("", |it| &it.text)
    }

    fn calls(&self) -> impl Iterator<Item = &Generated> {
        self.generated.iter().filter(|it| ["name", "arguments"].contains(&it.key))
    }

    fn confidence(&self) -> f64 {
        self.tokens.iter().map(|token| token.1).sum::<f64>() / self.tokens.len() as f64
    }
}

/// Leaves out each attempt without logprobs for which another has the same text with them.
pub fn telling<'a, 'b>(attempts: &'a [Attempt<'b>]) -> impl Iterator<Item = &'a Attempt<'b>> {
    attempts.iter().filter(|attempt| {
        let tells_more =
            |other: &Attempt| !other.tokens.is_empty() && other.says_the_same_as(attempt);
        !attempt.tokens.is_empty() || !attempts.iter().any(tells_more)
    })
}

/// Says how what two attempts generated differs.
pub fn describe(old: &Attempt, new: &Attempt) -> String {
    let same = old.generated.iter().zip(&new.generated).take_while(|(a, b)| a == b).count();
    let [before, after] = [old, new].map(|it| it.generated.get(same));
    let key =
        [before, after].into_iter().flatten().map(|it| it.key).find(|it| *it != "finish_reason");
    let key = key.unwrap_or("finish_reason");
    let [before, after] = [old, new].map(|side| {
        let mut texts = side.generated[same..].iter().filter(|it| it.key == key);
        texts.next().map_or("", |it| &it.text)
    });
    let field = if ["content", "text"].contains(&key) { String::new() } else { format!("{key} ") };
    if key == "finish_reason" {
        format!("{field}{before} -> {after}")
    } else if before.split_whitespace().eq(after.split_whitespace()) {
        "the same words, with other spaces or line breaks".to_owned()
    } else {
        let (before, after) = short_excerpts(before, after);
        format!("{field}\"{before}\" -> \"{after}\"")
    }
}

/// What is known of one check beside the attempts themselves.
pub struct Evidence<'a> {
    pub noise: Noise,
    /// The records of OLD and of NEW, which hold the texts that each has scored.
    pub records: [&'a CheckAnswers; 2],
}

impl Evidence<'_> {
    /// Returns how like the nearest of `old` the attempt `new` is, and which one that is.
    pub fn nearest<'a, 'b>(
        &self,
        old: &'a [Attempt<'b>],
        new: &Attempt,
    ) -> (Likeness, &'a Attempt<'b>) {
        let judged = telling(old).map(|old| (self.likeness(old, new), old));
        judged.min_by(|a, b| a.0.cmp(&b.0)).expect("a request has an attempt")
    }

    fn likeness(&self, old: &Attempt, new: &Attempt) -> Likeness {
        let is_same = old.says_the_same_as(new);
        let different = || Likeness::Different(describe(old, new));
        let shifts: Vec<f64> = agreeing(&old.tokens, &new.tokens).map(shift).collect();
        match self.noise.excess(&shifts) {
            Some(excess) if is_same => {
                return Likeness::Different(format!("the same text, but {excess}"));
            }
            Some(_) => return different(),
            None => {}
        }
        let tie = match (&old.tokens[..], &new.tokens[..]) {
            ([], _) | (_, []) if is_same => return Likeness::Same,
            (before, after) if is_same && shifts.len() == before.len().max(after.len()) => {
                return Likeness::Same;
            }
            ([], []) => return Likeness::Unexplained,
            (tokens, []) => ties::by_one_side(tokens, &old.generated, &new.generated, &self.noise),
            ([], tokens) => ties::by_one_side(tokens, &new.generated, &old.generated, &self.noise),
            (before, after) => {
                let texts = [old, new].map(Attempt::first_text);
                let alike = if is_same { 0 } else { ties::spelt_alike([before, after], texts) };
                ties::between_tokens(&before[alike..], &after[alike..], &self.noise)
            }
        };
        match tie {
            Tie::RuledOut if is_same => {
                Likeness::Different("the same text, in other tokens".to_owned())
            }
            Tie::RuledOut => different(),
            _ if is_same => self.after_tie_in_one_text(old, new),
            // Only a runner-up can show a tie.
            _ if old.tokens.iter().chain(&new.tokens).all(|it| it.2.len() < 2) => {
                Likeness::Unexplained
            }
            _ if old.confidence() - new.confidence() > MAX_LOSS_OF_CONFIDENCE => different(),
            _ => match self.after_tie(tie, old, new) {
                // A client acts on a call, so another one needs proof that it is noise.
                Some(Likeness::Unscored(texts))
                    if texts.is_empty() && old.calls().ne(new.calls()) =>
                {
                    different()
                }
                Some(likeness) => likeness,
                None => different(),
            },
        }
    }

    /// The tokens after such a tie cannot be paired, but the model must be as sure of them on the whole.
    fn after_tie_in_one_text(&self, old: &Attempt, new: &Attempt) -> Likeness {
        let moved = (old.confidence() - new.confidence()).abs();
        let tokens = old.tokens.len().min(new.tokens.len()) as f64;
        if moved > self.noise.mean + self.noise.gap / tokens.sqrt() {
            Likeness::Different(format!("the same text, but logprobs moved by {moved:.2}"))
        } else {
            Likeness::Same
        }
    }

    /// Returns `None` if what follows the tie is wrong.
    fn after_tie(&self, tie: Tie, old: &Attempt, new: &Attempt) -> Option<Likeness> {
        let Some((old_text, new_text)) = old.text_to_score().zip(new.text_to_score()) else {
            return Some(Likeness::Unscored(Vec::new()));
        };
        if tie == Tie::OnlyDifference {
            return Some(Likeness::Noise);
        }
        // It is `None` if the scores are beyond noise, and false if there are none for the whole text.
        let is_sound = |scorer: &CheckAnswers, attempt: &Attempt, text: &str| {
            let Some(scored) = scorer.scored_texts.get(&scoring_key(&attempt.recorded.id, text))
            else {
                return Some(false);
            };
            let (deviations, is_whole) =
                deviations(text, &attempt.tokens, &scored.unpack(), &self.noise);
            self.noise.excess(&deviations).is_none().then_some(is_whole)
        };
        // One server scores both texts: the other's shows the same model, and its own a sound decoding.
        for scorer in self.records {
            if is_sound(scorer, old, &old_text)? & is_sound(scorer, new, &new_text)? {
                return Some(Likeness::Noise);
            }
        }
        Some(Likeness::Unscored(vec![old_text, new_text]))
    }
}

/// Returns how far one position moved. A runner-up is noisier than the chosen token, and counts less.
fn shift((before, after): (&ScoredToken, &ScoredToken)) -> f64 {
    let readable = before.2.iter().filter(|(token, _)| !token.is_empty());
    let others =
        readable.filter_map(|(token, _)| Some((lead(before, token)? - lead(after, token)?).abs()));
    others.fold((before.1 - after.1).abs(), |largest, other| largest.max(other / 3.0))
}
