//! Whether one server answers one request alike each time: alone, in a batch, again, and as a stream.

use model::{AnswerContent, CheckAnswers, RecordedAnswer};

use super::likeness::{Attempt, Evidence, Likeness, describe};
use super::noise::{Noise, Shifts};
use super::{fields, transcripts, vectors};
use crate::rules::{Problem, is_far};

/// Batching moves no vector further than this, even where `min_cosine` is stricter between builds.
const MIN_OWN_COSINE: f64 = 0.99;

/// Two attempts for one request that differ.
pub struct Inconsistency {
    pub id: String,
    /// It is `None` if nothing shows that this is more than noise. Asking again may tell.
    pub problem: Option<Problem>,
    pub streamed: bool,
}

/// Returns true if the attempts for some request generated different texts.
pub fn text_varies(record: &CheckAnswers) -> bool {
    record
        .by_request()
        .map(Attempt::all)
        .any(|all| all.iter().any(|it| !it.says_the_same_as(&all[0])))
}

pub fn inconsistencies(record: &CheckAnswers) -> Vec<Inconsistency> {
    let repeated: Vec<_> = record.by_request().filter(|attempts| attempts.len() > 1).collect();
    let mut own = Shifts::default();
    repeated.iter().for_each(|attempts| own.add_own(attempts));
    let evidence = Evidence { noise: Noise::measure(&own, &own), records: [record; 2] };
    repeated.into_iter().filter_map(|attempts| inconsistency(attempts, &evidence)).collect()
}

fn inconsistency(recorded: &[RecordedAnswer], evidence: &Evidence) -> Option<Inconsistency> {
    let mut attempts = Attempt::all(recorded);
    // The reference is a plain attempt, with logprobs if there is one.
    attempts.sort_by_key(|it| (it.recorded.streamed, it.tokens.is_empty()));
    let (reference, others) = attempts.split_first()?;
    let holds_still = attempts.len() == 2 && attempts.iter().all(|it| it.recorded.repeated);
    let mut doubt = None;
    for other in others {
        let streamed = other.recorded.streamed;
        let how = match difference(reference, other, evidence) {
            Likeness::Different(how) => how,
            // Without logprobs, a stream is at fault only if both it and the plain answer hold still.
            Likeness::Unexplained if streamed && holds_still => describe(reference, other),
            Likeness::Unexplained => {
                doubt = Some(Inconsistency { id: recorded[0].id.clone(), problem: None, streamed });
                continue;
            }
            _ => continue,
        };
        let summary = if streamed {
            "the answer differs from the plain one"
        } else {
            "the same request got another answer, beyond numeric noise"
        };
        let problem = Some(Problem::wrong_answer(summary).quoting(how));
        return Some(Inconsistency { id: recorded[0].id.clone(), problem, streamed });
    }
    doubt
}

fn difference(reference: &Attempt, other: &Attempt, evidence: &Evidence) -> Likeness {
    use AnswerContent::{Ranking, Transcript, Vector};
    let different = |how: Option<String>| how.map_or(Likeness::Same, Likeness::Different);
    match (&reference.recorded.content, &other.recorded.content) {
        (Vector { values: a }, Vector { values: b }) => {
            let limit = evidence.records[0].limit.unwrap_or(1.0).min(MIN_OWN_COSINE);
            different(vectors::vector_change(a, b, limit))
        }
        (Ranking { scores: a, .. }, Ranking { scores: b, .. }) => {
            different(vectors::ranking_change(a, b, 0, 0.0))
        }
        (Transcript(first), _) => match transcripts::distance(reference, other) {
            apart if is_far(apart.spoken, first.length) => {
                different(Some(describe(reference, other)))
            }
            apart if apart.written > 0 => Likeness::Unexplained,
            _ => Likeness::Same,
        },
        _ => match evidence.nearest(std::slice::from_ref(reference), other).0 {
            Likeness::Same if other.recorded.streamed => different(stream_change(reference, other)),
            likeness => likeness,
        },
    }
}

/// Describes a field that a stream has otherwise than the plain reply. Its frames may leave fields out.
fn stream_change(plain: &Attempt, streamed: &Attempt) -> Option<String> {
    let changes = fields::changes(plain.reply.as_ref()?, streamed.reply.as_ref()?);
    let counts = |it: &&fields::FieldChange| {
        !it.is_one_sided && it.path != "object" && !it.path.contains(".message.")
    };
    changes.iter().find(counts).map(|it| format!("{} {} -> {}", it.path, it.old, it.new))
}
