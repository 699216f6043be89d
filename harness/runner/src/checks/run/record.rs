//! Makes the record of a check's answers, and asks again for those that differ from the earlier ones.

use std::collections::HashMap;
use std::path::Path;

use judge::answers::{is_within_noise, text, word_distance};
use judge::rules::Problem;
use model::support::hash;
use model::support::secrets::Secrets;
use model::support::text::one_line;
use model::{AnswerContent, CaseAnswers, CheckAnswers, NotChecked};

use crate::checks::plan::TIMES_ASKED_AGAIN;

/// Once this many differences in a row have held, the rest would only cost GPU time.
pub const ENOUGH_DIFFERENCES: usize = 20;

/// The answers of the baseline or of OLD, by their ids.
#[derive(Default)]
pub struct EarlierAnswers<'a>(HashMap<&'a str, &'a AnswerContent>);

impl<'a> EarlierAnswers<'a> {
    /// An edit can rename a check, so the answers of all `checks` count. Those under `name` win.
    pub fn of(checks: &'a CaseAnswers, name: &str) -> Self {
        let own = checks.iter().filter(|check| check.name == name);
        let answers = checks.iter().chain(own).flat_map(|check| &check.answers);
        Self(answers.map(|answer| (answer.id.as_str(), &answer.content)).collect())
    }

    pub fn get(&self, id: &str) -> Option<&'a AnswerContent> {
        self.0.get(id).copied()
    }

    /// A GPU tips tokens by itself, so a difference stays in `record` only if it comes again. `ask`
    /// gives another answer for an index into the record's answers.
    pub async fn confirm<Asked: Future<Output = Result<AnswerContent, Problem>>>(
        &self,
        record: &mut CheckAnswers,
        ask: impl Fn(usize) -> Asked,
    ) -> Result<(), Problem> {
        let (limit, mut held_in_a_row) = (record.limit, 0);
        for (index, answer) in record.answers.iter_mut().enumerate() {
            let Some(earlier) = self.get(&answer.id) else { continue };
            if is_within_noise(earlier, &answer.content, limit) {
                continue;
            }
            held_in_a_row += 1;
            for _ in 0..TIMES_ASKED_AGAIN {
                let again = ask(index).await.map_err(|problem| problem.about("asked again"))?;
                if is_within_noise(earlier, &again, limit) {
                    answer.content = again;
                    record.unrepeated += 1;
                    held_in_a_row = 0;
                    break;
                }
                keep_the_nearer(earlier, &mut answer.content, again);
            }
            if held_in_a_row == ENOUGH_DIFFERENCES {
                break;
            }
        }
        Ok(())
    }
}

fn keep_the_nearer(earlier: &AnswerContent, kept: &mut AnswerContent, again: AnswerContent) {
    use AnswerContent::{Text, Transcript};
    match (earlier, kept, again) {
        (Text(earlier), Text(kept), Text(again)) => {
            let varies = kept.varies || kept.hash != again.hash;
            if !text::likeness(earlier, &again).is_a_change() {
                *kept = again;
            }
            kept.varies = varies;
        }
        (Transcript(earlier), Transcript(kept), Transcript(again))
            if word_distance(earlier, &again) < word_distance(earlier, kept) =>
        {
            *kept = again;
        }
        _ => {}
    }
}

pub fn sampled() -> NotChecked {
    NotChecked::new(
        "changes to sampled answers",
        "a check has a temperature, so only the reply's shape is compared",
    )
}

/// Names a prompt or an input by its start. A private one has only its number.
pub fn label(text: &str, index: usize, private: bool, secrets: &Secrets) -> String {
    if private || text.is_empty() {
        format!("#{}", index + 1)
    } else {
        one_line(&secrets.mask(text), 60)
    }
}

/// A file is known by its content, since its path differs from runner to runner.
pub fn file_hash(path: &Path) -> Result<String, Problem> {
    hash::of_file(path).map_err(|error| Problem::machine_fault(format!("{error:#}")))
}
