//! How far two transcripts are apart. They have no logprobs, so a tolerance stands in for near ties.

use model::{AnswerContent, Transcript};

use super::likeness::Attempt;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Distance {
    /// The words that differ as they are written, with their letter case and punctuation.
    pub written: usize,
    /// The words that differ once they are normalised.
    pub spoken: usize,
    /// True if the words are private and have no reference, so that these are only the least it can be.
    pub is_unmeasured: bool,
}

pub fn transcript<'a>(attempt: &Attempt<'a>) -> Option<&'a Transcript> {
    if let AnswerContent::Transcript(it) = &attempt.recorded.content { Some(it) } else { None }
}

/// Returns the text as the server wrote it, or its hash if it is private. Format 1 has neither.
fn written<'a>(attempt: &'a Attempt) -> Option<&'a str> {
    let reply = attempt.reply.as_ref()?;
    reply["text"].as_str().or(reply["choices"][0]["message"]["content"].as_str())
}

/// Returns the two texts in the fullest form that both have, unless one is private.
pub fn shown(old: &Attempt, new: &Attempt) -> Option<(String, String)> {
    let words = transcript(old)?.words.as_deref().zip(transcript(new)?.words.as_deref())?;
    let (old, new) = written(old).zip(written(new)).unwrap_or(words);
    Some((old.trim().to_owned(), new.trim().to_owned()))
}

fn word_distance(old: &str, new: &str) -> usize {
    let [old, new] = [old, new].map(|text| text.split_whitespace().collect::<Vec<_>>());
    if old == new { 0 } else { strsim::generic_levenshtein(&old, &new) }
}

pub fn distance(old: &Attempt, new: &Attempt) -> Distance {
    let Some((before, after)) = transcript(old).zip(transcript(new)) else {
        return Distance::default();
    };
    let words = before.words.as_ref().zip(after.words.as_ref());
    let spoken = match words {
        _ if before.hash == after.hash => 0,
        Some((before, after)) => word_distance(before, after),
        None => {
            let errors = before.errors.zip(after.errors).map_or(0, |(a, b)| a.abs_diff(b));
            errors.max(before.length.abs_diff(after.length)).max(1)
        }
    };
    // A stream joins the windows of a long clip with other spaces, which a hash would show.
    let is_comparable = words.is_some()
        || old.recorded.streamed == new.recorded.streamed && old.has_a_reply_like(new);
    let texts = if is_comparable { written(old).zip(written(new)) } else { None };
    let written = texts.map_or(0, |(old, new)| word_distance(old, new)).max(spoken);
    Distance {
        written,
        spoken,
        is_unmeasured: words.is_none() && spoken > 0 && after.errors.is_none(),
    }
}
