//! `[[transcribe]]`, `[[translate]]` and `[[realtime]]`.

mod clips;
mod manifest;
mod prepare;

use std::path::PathBuf;

use async_trait::async_trait;
use judge::answers::Recorder;
use judge::rules::sanity::Spoken;
use judge::rules::{Answer, AnswerRules, Problem, TextStyle, WordErrors, WordLimits, align};
use model::support::hash;
use model::support::text::sanitize;
use model::{Alignment, RecordedAnswer};
pub use prepare::prepare;

use super::kind::{Ask, CheckKind, Outline, Sampling, file_hash};
use super::wire::call::{Body, Call};
use super::wire::shell::Address;
use super::wire::{Connection, Received, Reply};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpeechTask {
    Transcribe,
    Translate,
    Realtime,
}

impl SpeechTask {
    pub fn route(self) -> &'static str {
        match self {
            Self::Transcribe => "/v1/audio/transcriptions",
            Self::Translate => "/v1/audio/translations",
            Self::Realtime => "/v1/realtime",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Clip {
    /// The clip's name in the case or the manifest.
    pub name: String,
    pub path: PathBuf,
    pub reference: Option<String>,
    /// The code of the spoken language.
    pub language: Option<String>,
}

#[derive(Debug)]
pub struct SpeechCheck {
    pub task: SpeechTask,
    /// There is always at least one clip.
    pub clips: Vec<Clip>,
    pub to_language: Option<String>,
    /// These form fields replace the ones that warmcheck would send.
    pub fields: Vec<(String, String)>,
    pub max_wer: f64,
    pub max_clip_wer: Option<f64>,
    pub repeat: usize,
    pub concurrency: usize,
    pub stream: bool,
}

impl SpeechCheck {
    fn settings(&self) -> String {
        serde_json::json!((self.task.route(), &self.to_language, &self.fields, self.repeat))
            .to_string()
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn reference(&self, item: usize) -> Option<String> {
        Some(vec![self.clips[item].reference.as_deref()?; self.repeat].join(" "))
    }

    /// Returns how to split a transcript into words. Without a reference, `heard` shows its script.
    fn style(&self, item: usize, heard: &str) -> TextStyle {
        let clip = &self.clips[item];
        let language = match self.task {
            SpeechTask::Translate => self.to_language.as_deref().or(Some("en")),
            _ => clip.language.as_deref(),
        };
        TextStyle::of(language, clip.reference.as_deref().unwrap_or(heard))
    }
}

#[async_trait]
impl CheckKind for SpeechCheck {
    fn outline(&self) -> Outline<'_> {
        let is_sampled = self.field("temperature").is_some_and(|it| it.parse() != Ok(0.0));
        let by_character =
            (0..self.clips.len()).all(|it| self.style(it, "") == TextStyle::Characters);
        let unit = if by_character { "character" } else { "word" };
        Outline {
            items: self.clips.len(),
            noun: "clip",
            concurrency: self.concurrency,
            streams: self.stream,
            has_first_token: self.stream || self.task == SpeechTask::Realtime,
            sampling: if is_sampled { Sampling::Sampled } else { Sampling::Greedy },
            word_limits: Some(WordLimits {
                max_wer: self.max_wer,
                max_clip_wer: self.max_clip_wer,
                unit,
            }),
            ..Outline::new(self.task.route(), &[&self.settings(), &self.stream.to_string()])
        }
    }

    fn subject(&self, item: usize) -> &str {
        &self.clips[item].name
    }

    fn id(&self, item: usize) -> Result<String, Problem> {
        let Clip { language, path, .. } = &self.clips[item];
        Ok(hash::key([self.settings(), language.clone().unwrap_or_default(), file_hash(path)?]))
    }

    fn call(&self, model: &str, ask: &Ask) -> Call {
        let clip = &self.clips[ask.items.start];
        let ours = [
            ("model", Some(model)),
            ("language", clip.language.as_deref()),
            ("to_language", self.to_language.as_deref()),
            ("temperature", Some("0")),
            ("stream", ask.streamed.then_some("true")),
        ];
        let fields = ours
            .into_iter()
            .filter(|(name, _)| self.field(name).is_none())
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .chain(self.fields.iter().cloned())
            .collect();
        let is_varied = ask.under_load.is_some_and(|unique| unique.media);
        Call::post(
            self.task.route(),
            Body::Form { fields, clip: clip.path.clone(), repeat: self.repeat, is_varied },
        )
    }

    async fn send(
        &self,
        server: &Connection,
        _: &AnswerRules,
        ask: &Ask,
    ) -> Result<Received, Problem> {
        let Connection { client, model, .. } = server;
        if self.task == SpeechTask::Realtime {
            let clip = &self.clips[ask.items.start].path;
            let (answer, timing) =
                client.transcribe_live(self.task.route(), model, clip, self.repeat).await?;
            return Ok(Received {
                answer,
                reply: Reply { timing, ..Reply::default() },
                ..Received::default()
            });
        }
        let reply = client.send(&self.call(model, ask)).await?;
        let may_be_text = self.field("response_format").is_some_and(|it| !it.ends_with("json"));
        if ask.streamed { reply.read_stream(true) } else { reply.read_generated(may_be_text) }
    }

    fn judge(
        &self,
        _: &Connection,
        rules: &AnswerRules,
        ask: &Ask,
        received: &Received,
    ) -> Result<(), Problem> {
        let (answer, reference) = (&received.answer, self.reference(ask.items.start));
        rules
            .judge_sanity(answer, Spoken { reference: reference.as_deref(), times: self.repeat })
            .and_then(|()| rules.judge_content(&answer.text))
            .map_err(|problem| problem.blame_token_limit(answer.reached_token_limit()))
    }

    fn record(&self, recorder: Recorder, ask: &Ask, answer: &Answer) -> Vec<RecordedAnswer> {
        let (item, heard) = (ask.items.start, answer.text.trim());
        vec![recorder.of_transcript(answer, self.style(item, heard), self.word_errors(item, heard))]
    }

    fn expected(&self, item: usize, _: &str) -> Vec<String> {
        self.reference(item).into_iter().collect()
    }

    fn command(
        &self,
        address: Address,
        model: &str,
        ask: &Ask,
        is_private: bool,
    ) -> Option<String> {
        if self.task == SpeechTask::Realtime {
            let clip = &self.clips[ask.items.start].path;
            return Some(address.realtime(self.task.route(), model, clip, self.repeat));
        }
        let mut call = self.call(model, ask);
        if let Body::Form { fields, .. } = &mut call.body {
            fields.retain(|(name, _)| !(is_private && name == "prompt"));
        }
        Some(address.curl(&call))
    }

    fn media(&self, item: usize) -> Vec<PathBuf> {
        vec![self.clips[item].path.clone()]
    }

    fn word_errors(&self, item: usize, heard: &str) -> Option<WordErrors> {
        let (reference, style) = (self.reference(item)?, self.style(item, heard));
        Some(WordErrors::between(&style.units(&reference), &style.units(heard)))
    }

    fn alignment(&self, server: &Connection, item: usize, heard: &str) -> Option<Alignment> {
        // It is made from masked text, because normalising would take a secret apart.
        let safe = |text: &str| sanitize(&server.secrets.mask(text));
        let [expected, heard] =
            [&self.reference(item)?, heard].map(|it| self.style(item, heard).units(&safe(it)));
        Some(Alignment { clip: safe(self.subject(item)), words: align(&expected, &heard) })
    }
}
