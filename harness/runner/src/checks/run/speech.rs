//! Runs a `[[transcribe]]`, `[[translate]]` or `[[realtime]]` check.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use judge::answers::shape;
use judge::rules::sanity::Spoken;
use judge::rules::{Problem, TextStyle, Timing, WordErrors, align};
use model::support::hash;
use model::support::text::{count, sanitize};
use model::{
    Alignment, AnswerContent, CheckAnswers, CheckFailure, NotChecked, RecordedAnswer, ReplyShape,
    Transcript,
};

use super::connection::Connection;
use super::exchange::{Exchange, Question};
use super::output::CheckOutput;
use super::record::{self, EarlierAnswers};
use crate::checks::call::Body;
use crate::checks::plan::{AnswerRules, Clip, SpeechPlan, SpeechTask};
use crate::checks::wire::Answer;

const CLIPS_ALIGNED: usize = 5;
const CLIPS_LISTED: usize = 50;

/// This is the outcome of sending one clip.
struct ClipResult {
    text: Option<String>,
    errors: Option<WordErrors>,
    problem: Option<Problem>,
    failed_in_stream: bool,
}

impl ClipResult {
    fn wrong_words(&self) -> usize {
        self.errors.map_or(0, |errors| errors.wrong)
    }

    /// Returns how the server failed on this clip, word errors aside.
    fn failure(&self) -> Option<CheckFailure> {
        self.problem.as_ref().filter(|problem| !problem.machine_fault).map(|problem| problem.kind)
    }

    fn badness(&self) -> (Option<CheckFailure>, bool, usize) {
        (self.failure(), self.problem.is_some(), self.wrong_words())
    }
}

struct SpeechCheck<'a> {
    server: &'a Connection,
    plan: &'a SpeechPlan,
    rules: &'a AnswerRules,
}

pub async fn run(
    server: &Connection,
    plan: &SpeechPlan,
    rules: &AnswerRules,
    earlier: &EarlierAnswers<'_>,
) -> CheckOutput {
    let check = SpeechCheck { server, plan, rules };
    let (heard, timings, shape) = check.send_all().await;
    let mut output = CheckOutput { timings, ..check.conclude(&heard) };
    if output.problem.is_none() {
        match check.record(&heard, earlier).await {
            Ok(record) => output.recorded = Some(CheckAnswers { shape, ..record }),
            Err(problem) => output.problem = Some(problem),
        }
        if plan.is_sampled() {
            output.not_checked.push(record::sampled());
        }
    }
    output
}

/// Sends the clip at `index` once, as a stream if the check has one. It judges all but the word
/// errors, which it returns. A clip that `is_varied` is one that no cache knows.
pub async fn ask_once(
    server: &Connection,
    plan: &SpeechPlan,
    rules: &AnswerRules,
    index: usize,
    is_varied: bool,
) -> Result<(Answer, Timing, Option<WordErrors>), Problem> {
    let (check, clip) = (SpeechCheck { server, plan, rules }, &plan.clips[index]);
    let reference = check.reference(clip);
    let judge = |answer: &Answer| check.judge(answer, reference.as_deref());
    let heard = if plan.task == SpeechTask::Realtime {
        let live = server.client.transcribe_live(
            plan.task.route(),
            &server.model,
            &clip.path,
            plan.repeat,
        );
        live.await.and_then(|(answer, timing)| judge(&answer).map(|()| (answer, timing)))
    } else {
        let mut call = plan.call(&server.model, clip, plan.stream);
        if let Body::Form { is_varied: varied, .. } = &mut call.body {
            *varied = is_varied;
        }
        Exchange::once(&server.client, &call, plan.stream, judge).await
    };
    let (answer, timing) = heard.map_err(|problem| problem.about(&clip.name))?;
    let errors = check.word_errors(clip, reference.as_deref(), &answer);
    Ok((answer, timing, errors))
}

impl SpeechCheck<'_> {
    fn judge(&self, answer: &Answer, reference: Option<&str>) -> Result<(), Problem> {
        (self.rules.judge_sanity(answer, Spoken { reference, times: self.plan.repeat }))
            .and_then(|()| self.rules.judge_content(&answer.text))
            .map_err(|problem| problem.blame_token_limit(answer.reached_token_limit))
    }

    fn word_errors(
        &self,
        clip: &Clip,
        reference: Option<&str>,
        answer: &Answer,
    ) -> Option<WordErrors> {
        let (expected, heard) = self.units(clip, reference?, &answer.text);
        Some(WordErrors::between(&expected, &heard))
    }

    async fn record(
        &self,
        heard: &BTreeMap<usize, ClipResult>,
        earlier: &EarlierAnswers<'_>,
    ) -> Result<CheckAnswers, Problem> {
        let Self { server, plan, rules } = self;
        let settings = (plan.task.route(), &plan.to_language, &plan.fields, plan.repeat);
        let settings = serde_json::json!(settings).to_string();
        let request = hash::key([&settings, &plan.stream.to_string()]);
        let mut record =
            CheckAnswers { request, is_sampled: plan.is_sampled(), ..CheckAnswers::default() };
        for (&index, heard) in heard.iter().filter(|_| !plan.is_sampled()) {
            let clip = &plan.clips[index];
            let language = clip.language.clone().unwrap_or_default();
            record.answers.push(RecordedAnswer {
                to: record::label(&clip.name, index, false, &server.secrets),
                id: hash::key([&settings, &language, &record::file_hash(&clip.path)?]),
                content: self.transcript(
                    clip,
                    heard.text.as_deref().unwrap_or_default(),
                    heard.errors,
                ),
            });
        }
        let ask = |index: usize| async move {
            let (answer, _, errors) = ask_once(server, plan, rules, index, false).await?;
            Ok(self.transcript(&plan.clips[index], &answer.text, errors))
        };
        earlier.confirm(&mut record, ask).await?;
        Ok(record)
    }

    fn transcript(&self, clip: &Clip, heard: &str, errors: Option<WordErrors>) -> AnswerContent {
        let style =
            TextStyle::of(self.language_heard(clip), clip.reference.as_deref().unwrap_or(heard));
        let words = style.units(heard);
        // Normalising would take a secret apart, so a transcript that has one is kept as a private one.
        let is_shown = !self.rules.private && self.server.secrets.mask(heard) == heard;
        AnswerContent::Transcript(Transcript {
            words: is_shown.then(|| words.join(" ")),
            hash: hash::key(&words),
            length: words.len(),
            errors: errors.map(|errors| errors.wrong),
        })
    }

    /// Sends every clip, and returns the worst result for each by its index.
    async fn send_all(&self) -> (BTreeMap<usize, ClipResult>, Vec<Timing>, ReplyShape) {
        let Self { server, plan, rules } = self;
        let is_cold = || server.client.first_request().is_none();
        // Clips are sent again if that is what it takes to fill `concurrency`, or to see the steady
        // state that `max_seconds` is about.
        let needs_steady = plan.concurrency > 1 || rules.limits.seconds.is_some();
        let least = if needs_steady { plan.concurrency + usize::from(is_cold()) } else { 0 };
        let mut queue = (0..plan.clips.len()).cycle().take(plan.clips.len().max(least));

        let (mut worst, mut timings) = (BTreeMap::<usize, ClipResult>::new(), Vec::new());
        let mut shape = ReplyShape::new();
        let (mut in_flight, mut stopped) = (FuturesUnordered::new(), false);
        loop {
            let room = if is_cold() { 1 } else { plan.concurrency };
            let free = if stopped { 0 } else { room.saturating_sub(in_flight.len()) };
            in_flight.extend(queue.by_ref().take(free).map(|index| self.send_clip(index)));
            let Some((index, heard, taken, seen)) = in_flight.next().await else {
                return (worst, timings, shape);
            };
            timings.extend(taken);
            shape::merge(&mut shape, seen);
            // A server that fails or hangs would do so for thousands of clips more.
            stopped |= heard.text.is_none()
                || heard.problem.as_ref().is_some_and(|problem| problem.unanswered);
            if worst.get(&index).is_none_or(|earlier| heard.badness() > earlier.badness()) {
                worst.insert(index, heard);
            }
        }
    }

    async fn send_clip(&self, index: usize) -> (usize, ClipResult, Vec<Timing>, ReplyShape) {
        let clip = &self.plan.clips[index];
        let reference = self.reference(clip);
        let exchange = self.exchange(clip, reference.as_deref()).await;
        let errors = |answer: &Answer| self.word_errors(clip, reference.as_deref(), answer);
        let mut scored =
            exchange.answers.iter().map(|answer| (answer.text.trim().to_owned(), errors(answer)));
        let shown = match exchange.problem {
            Some(_) => scored.next_back(),
            None => scored.max_by_key(|(_, errors)| errors.map(|errors| errors.wrong)),
        };
        let (text, errors) = shown.unzip();
        let Exchange { problem, failed_in_stream, timings, shape, .. } = exchange;
        (
            index,
            ClipResult { text, errors: errors.flatten(), problem, failed_in_stream },
            timings,
            shape.unwrap_or_default(),
        )
    }

    async fn exchange(&self, clip: &Clip, reference: Option<&str>) -> Exchange {
        let Self { server: Connection { client, model, .. }, plan, .. } = self;
        let judge = |answer: &Answer| self.judge(answer, reference);
        if plan.task == SpeechTask::Realtime {
            let mut exchange = Exchange::default();
            let live =
                client.transcribe_live(plan.task.route(), model, &clip.path, plan.repeat).await;
            match live {
                Ok((answer, timing)) => {
                    exchange.timings.push(timing);
                    exchange.problem = exchange.keep(answer, judge).err();
                }
                Err(problem) => exchange.problem = Some(problem),
            }
            return exchange;
        }
        let question = Question {
            plain: plan.call(model, clip, false),
            streamed: plan.stream.then(|| plan.call(model, clip, true)),
            is_sampled: plan.is_sampled(),
        };
        Exchange::run(client, &question, judge).await
    }

    fn reference(&self, clip: &Clip) -> Option<String> {
        Some(vec![clip.reference.as_deref()?; self.plan.repeat].join(" "))
    }

    /// Returns the language that the answer is in, if that is known.
    fn language_heard<'a>(&'a self, clip: &'a Clip) -> Option<&'a str> {
        match self.plan.task {
            SpeechTask::Translate => self.plan.to_language.as_deref().or(Some("en")),
            _ => clip.language.as_deref(),
        }
    }

    fn style(&self, clip: &Clip) -> TextStyle {
        TextStyle::of(self.language_heard(clip), clip.reference.as_deref().unwrap_or_default())
    }

    fn units(&self, clip: &Clip, reference: &str, heard: &str) -> (Vec<String>, Vec<String>) {
        let style = self.style(clip);
        (style.units(reference), style.units(heard))
    }

    fn conclude(&self, heard: &BTreeMap<usize, ClipResult>) -> CheckOutput {
        let Self { server, plan, rules } = self;
        let mut ranked: Vec<(&Clip, &ClipResult)> =
            heard.iter().map(|(at, heard)| (&plan.clips[*at], heard)).collect();
        let listing = self.listing(&ranked);
        let over_clip_limit = |heard: &ClipResult| {
            heard.errors.zip(plan.max_clip_wer).is_some_and(|(errors, limit)| errors.rate() > limit)
        };
        ranked.sort_by_key(|(_, heard)| {
            Reverse((heard.failure(), over_clip_limit(heard), heard.badness()))
        });
        let scores = || ranked.iter().filter_map(|(_, heard)| heard.errors);
        let pooled = scores().next().map(|_| scores().sum::<WordErrors>());
        let problem = self.problem(&ranked, pooled);

        let failed = ranked.first().filter(|_| problem.is_some());
        let clip = failed.map_or(&plan.clips[0], |(clip, _)| clip);
        let stream = failed.is_some_and(|(_, heard)| heard.failed_in_stream);
        let reference = self.reference(clip).filter(|_| failed.is_some() || plan.clips.len() == 1);
        let limit = pooled
            .filter(|_| reference.is_none())
            .map(|_| format!("error rate at most {}", plan.max_wer));
        let wrong =
            ranked.iter().filter(|(_, heard)| heard.problem.is_some() || heard.wrong_words() > 0);
        let wrong: Vec<_> = wrong.take(CLIPS_ALIGNED).collect();
        let mut not_checked = Vec::new();
        if heard.len() < plan.clips.len() {
            not_checked
                .push(NotChecked::new("the remaining clips", "an earlier clip got no answer"));
        }
        CheckOutput {
            not_checked,
            wer: pooled.map(WordErrors::rate),
            expected: Some(rules.describe(reference.into_iter().chain(limit))),
            actual: match failed {
                Some((_, heard)) => {
                    heard.text.clone().or_else(|| Some(heard.problem.as_ref()?.describe(false)))
                }
                None => Some(listing),
            },
            alignments: wrong
                .iter()
                .filter_map(|(clip, heard)| self.alignment(clip, heard))
                .collect(),
            media: wrong.iter().map(|(clip, _)| clip.path.clone()).collect(),
            curl: Some(plan.command(server.client.address(), &server.model, clip, stream, rules)),
            problem,
            ..CheckOutput::default()
        }
    }

    /// Returns why the check fails, if it does. `ranked` has the worst clip first.
    fn problem(
        &self,
        ranked: &[(&Clip, &ClipResult)],
        pooled: Option<WordErrors>,
    ) -> Option<Problem> {
        let (plan, (clip, worst)) = (self.plan, ranked.first()?);
        let named = |problem: Problem| {
            let others = ranked[1..].iter().filter(|(_, heard)| heard.problem.is_some()).count();
            match (plan.clips.len(), others) {
                (1, _) => problem,
                (_, 0) => problem.about(&clip.name),
                _ => problem.about(&format!("{} (and {})", clip.name, count(others, "other clip"))),
            }
        };
        let by_character = ranked.iter().all(|(clip, _)| self.style(clip) == TextStyle::Characters);
        let unit = if by_character { "character" } else { "word" };
        let over = |errors: Option<WordErrors>, key: &str, limit: f64| {
            let errors = errors.filter(|errors| errors.rate() > limit)?;
            let tally = format!("{} in {}", count(errors.wrong, "error"), count(errors.of, unit));
            let source =
                if plan.clips.len() > 1 { format!("in {} ", clip.name) } else { String::new() };
            let summary =
                format!("{unit} error rate {:.3} is over {key} = {limit} ({tally})", errors.rate());
            Some(
                Problem::wrong_answer(summary)
                    .quoting(format!("{source}heard \"{}\"", worst.text.as_deref()?)),
            )
        };
        if worst.failure().is_some() {
            return worst.problem.clone().map(named);
        }
        // Clips that were never sent might have brought the pooled rate down.
        let machine_fault = ranked.iter().find_map(|(_, heard)| heard.problem.clone());
        let over_clip_limit = || over(worst.errors, "max_clip_wer", plan.max_clip_wer?);
        match machine_fault {
            Some(problem) => over_clip_limit().or(Some(problem)),
            None => over(pooled, "max_wer", plan.max_wer).or_else(over_clip_limit),
        }
    }

    fn listing(&self, clips: &[(&Clip, &ClipResult)]) -> String {
        let line = |(clip, heard): &(&Clip, &ClipResult)| {
            let text = heard.text.clone().unwrap_or_default();
            if clips.len() == 1 { text } else { format!("{}: {text}", clip.name) }
        };
        let mut lines: Vec<String> = clips.iter().map(line).collect();
        if lines.len() > CLIPS_LISTED {
            // The hash lets `compare` see a change in a clip that is not listed.
            let rest = lines.split_off(CLIPS_LISTED);
            lines.push(format!(
                "and {}, with the hash {}",
                count(rest.len(), "more clip"),
                hash::key(&rest)
            ));
        }
        lines.join("\n")
    }

    fn alignment(&self, clip: &Clip, heard: &ClipResult) -> Option<Alignment> {
        let safe = |text: &str| sanitize(&self.server.secrets.mask(text));
        let (expected, heard) =
            self.units(clip, &safe(&self.reference(clip)?), &safe(heard.text.as_ref()?));
        Some(Alignment { clip: safe(&clip.name), words: align(&expected, &heard) })
    }
}
