//! Every attempt of one check, gathered into its record and into what its report shows.

use std::collections::{BTreeMap, HashMap};

use judge::answers::{Recorder, merge_attempts, shape};
use judge::rules::{Pooling, Problem, Transcripts};
use model::support::hash;
use model::support::text::count;
use model::{CheckAnswers, RecordedAnswer, ScoredToken, TokenChoice};

use super::kind::{Ask, CheckKind, Effect, Outline, Sampling};
use super::output::CheckOutput;
use super::prepared::PreparedCheck;
use super::wire::{Connection, Received};

const MAX_ITEMS_LISTED: usize = 50;
const MAX_CLIPS_ALIGNED: usize = 5;

pub struct Attempts<'a> {
    pub server: &'a Connection,
    pub check: &'a PreparedCheck,
    pub kind: &'a dyn CheckKind,
    pub outline: Outline<'a>,
    /// The record, apart from its answers.
    pub header: CheckAnswers,
    ids: HashMap<usize, String>,
    /// The first item that has each id. Two prompts that are the same are one request, asked twice.
    items: HashMap<String, usize>,
    answers: HashMap<String, Vec<RecordedAnswer>>,
    /// What a report shows of the first items' answers.
    shown: BTreeMap<usize, String>,
    /// The worst failure of each item.
    failures: BTreeMap<usize, Failure>,
    transcripts: Transcripts,
}

struct Failure {
    ask: Ask,
    problem: Problem,
    said: Option<String>,
}

impl<'a> Attempts<'a> {
    pub fn new(server: &'a Connection, check: &'a PreparedCheck, kind: &'a dyn CheckKind) -> Self {
        let outline = kind.outline();
        let header = CheckAnswers {
            name: server.secrets.mask(&check.name),
            request: outline.request.clone(),
            is_sampled: outline.sampling == Sampling::Sampled,
            limit: outline.limit,
            ignored: outline.ignored.to_vec(),
            ..CheckAnswers::default()
        };
        let (ids, items, answers, shown, failures, transcripts) = Default::default();
        Self {
            server,
            check,
            kind,
            outline,
            header,
            ids,
            items,
            answers,
            shown,
            failures,
            transcripts,
        }
    }

    fn recorder(&self) -> Recorder<'a> {
        let Connection { secrets, model, .. } = self.server;
        let is_sampled = self.outline.sampling == Sampling::Sampled;
        Recorder { secrets, model, is_private: self.check.rules.private, is_sampled }
    }

    fn label(&self, item: usize) -> String {
        // A clip's name is no part of what it says.
        let is_private = self.check.rules.private && self.outline.word_limits.is_none();
        Recorder { is_private, ..self.recorder() }.label(self.kind.subject(item), item)
    }

    /// Has the rules judge an answer, and records it whether or not it passes.
    pub fn add(&mut self, ask: &Ask, received: Received) -> Result<(), Problem> {
        let (kind, first) = (self.kind, ask.items.start);
        let verdict = kind.judge(self.server, &self.check.rules, ask, &received);
        let mut ids = Vec::new();
        for item in ask.items.clone() {
            let id = self.ids.get(&item).cloned().map_or_else(|| kind.id(item), Ok)?;
            self.ids.insert(item, id.clone());
            ids.push(id);
        }
        for (at, answer) in
            kind.record(self.recorder(), ask, &received.answer).into_iter().enumerate()
        {
            let (id, item) =
                ids.get(at).map_or_else(|| (hash::key(&ids), first), |id| (id.clone(), first + at));
            let item =
                *self.items.entry(id.clone()).and_modify(|it| *it = item.min(*it)).or_insert(item);
            let (to, streamed, is_wrong) = (self.label(item), ask.streamed, verdict.is_err());
            let attempts = self.answers.entry(id.clone()).or_default();
            merge_attempts(attempts, RecordedAnswer { to, id, streamed, is_wrong, ..answer });
        }
        let heard = received.answer.text.trim();
        if let Some(errors) = kind.word_errors(first, heard) {
            self.transcripts.add(first, kind.subject(first), errors, heard);
        }
        if let Err(problem) = verdict {
            self.add_failure(ask, problem, Some(kind.actual(self.server, &received)));
        } else if first / self.outline.items_per_request < MAX_ITEMS_LISTED
            && first % self.outline.items_per_request == 0
        {
            self.shown.entry(first).or_insert_with(|| kind.actual(self.server, &received));
        }
        shape::merge(&mut self.header.shape, received.shape);
        Ok(())
    }

    pub fn add_failure(&mut self, ask: &Ask, problem: Problem, said: Option<String>) {
        let known = self.failures.get(&ask.items.start);
        if known.is_none_or(|known| problem.severity() > known.problem.severity()) {
            self.failures.insert(ask.items.start, Failure { ask: ask.clone(), problem, said });
        }
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn item_of(&self, id: &str) -> usize {
        self.items[id]
    }

    pub fn has_every_item(&self) -> bool {
        self.ids.len() + self.failures.keys().filter(|it| !self.ids.contains_key(it)).count()
            >= self.outline.items
    }

    pub fn record(&self) -> CheckAnswers {
        let mut ids: Vec<_> =
            self.items.iter().map(|(id, item)| (item, *id != self.ids[item], id)).collect();
        ids.sort();
        let answers = ids.into_iter().flat_map(|(.., id)| self.answers[id].clone()).collect();
        let mut record = CheckAnswers { answers, ..self.header.clone() };
        record.shape.retain(|path, _| self.server.secrets.mask(path) == *path);
        record
    }

    /// `changed` has the items whose answers differ from the earlier ones.
    pub fn into_output(self, changed: Vec<usize>) -> CheckOutput {
        let Self { server, kind, outline, check, .. } = &self;
        let mut failures: Vec<&Failure> = self.failures.values().collect();
        failures.sort_by_key(|it| std::cmp::Reverse(it.problem.severity()));
        let mut record = self.record();
        let first_tokens =
            record.answers.iter().find_map(|it| it.tokens.as_ref().filter(|_| outline.items == 1));
        let mut output = CheckOutput {
            wer: self.transcripts.rate(Pooling::Worst),
            actual: Some(self.listing()),
            tokens: first_tokens.iter().flat_map(|it| it.unpack()).map(choice).collect(),
            runs_the_model: outline.effect == Effect::RunsTheModel && !outline.expects_refusal,
            items_to_show: if failures.is_empty() {
                changed
            } else {
                failures.iter().map(|it| it.ask.items.start).collect()
            },
            ..CheckOutput::default()
        };
        let mut ask = Ask::item(output.items_to_show.first().copied().unwrap_or(0));
        if let Some(worst) = failures.first() {
            ask = worst.ask.clone();
            output.actual =
                Some(worst.said.clone().unwrap_or_else(|| worst.problem.describe(false)));
            output.problem = Some(self.named(worst, failures.len() - 1));
            output.media = kind.media(ask.items.start);
        }
        if let Some(limits) = outline.word_limits {
            let mut clips = self.transcripts.worst_first(limits);
            clips.retain(|(_, clip)| clip.worst.wrong > 0);
            let verdict = self.transcripts.judge(limits, Pooling::Worst);
            // A clip that could not be read must not hide that others were heard wrongly.
            let may_decide = output
                .problem
                .as_ref()
                .is_none_or(|it| it.machine_fault && limits.max_clip_wer.is_some());
            if let (Err(problem), Some((item, clip)), true) = (verdict, clips.first(), may_decide) {
                (ask, output.actual, output.problem) =
                    (Ask::item(*item), Some(clip.worst_text.clone()), Some(problem));
                output.items_to_show = clips.iter().map(|(item, _)| *item).collect();
                let is_misheard =
                    |it: &&mut RecordedAnswer| output.items_to_show.contains(&self.items[&it.id]);
                record.answers.iter_mut().filter(is_misheard).for_each(|it| it.is_wrong = true);
            }
            for (item, clip) in clips.iter().take(MAX_CLIPS_ALIGNED) {
                output.alignments.extend(kind.alignment(server, *item, &clip.worst_text));
                output.media.extend(
                    kind.media(*item)
                        .into_iter()
                        .filter(|it| !output.media.contains(it))
                        .collect::<Vec<_>>(),
                );
            }
        }
        let is_about_one = outline.items == 1 || output.problem.is_some();
        let own =
            if is_about_one { kind.expected(ask.items.start, &server.model) } else { Vec::new() };
        output.expected = Some(check.rules.describe(own));
        output.curl =
            kind.command(server.client.address(), &server.model, &ask, check.rules.private);
        output.recorded = Some(record).filter(|record| !record.answers.is_empty());
        output
    }

    /// Says which request the problem is about, and how many `others` have one too.
    fn named(&self, failure: &Failure, others: usize) -> Problem {
        let mut problem = failure.problem.clone();
        if failure.ask.streamed {
            problem = problem.about("streaming");
        }
        if self.outline.items == 1 || failure.ask.items.len() > 1 {
            return problem;
        }
        let label = self.label(failure.ask.items.start);
        let mut subject =
            if self.outline.word_limits.is_some() { label } else { format!("\"{label}\"") };
        if others > 0 {
            subject +=
                &format!(" (and {})", count(others, &format!("other {}", self.outline.noun)));
        }
        problem.about(&subject)
    }

    fn listing(&self) -> String {
        let requests = self.outline.items.div_ceil(self.outline.items_per_request);
        let line = |(item, said): (&usize, &String)| {
            if requests == 1 { said.clone() } else { format!("{}: {said}", self.label(*item)) }
        };
        let more = (requests > MAX_ITEMS_LISTED)
            .then(|| format!("and {} more", requests - MAX_ITEMS_LISTED));
        self.shown.iter().map(line).chain(more).collect::<Vec<_>>().join("\n")
    }
}

fn choice(ScoredToken(token, _, top): ScoredToken) -> TokenChoice {
    TokenChoice { token, top: top.into_iter().map(|(token, _)| token).collect() }
}
