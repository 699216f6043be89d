//! Short rounds of a load, whose sizes the caller chooses as it goes.

use std::path::PathBuf;
use std::sync::Arc;

use judge::rules::{AnswerRules, Problem};
use model::LoadStep;

use super::driver::drive;
use super::plan::{LoadPlan, MixEntry, Pace, StepLength, TrafficPlan};
use super::sender::SenderThread;
use super::tally::SharedTally;
use super::traffic::Traffic;
use crate::checks::speech::{Clip, SpeechCheck, SpeechTask};
use crate::checks::wire::{Connection, machine_fault};

pub struct Rounds {
    thread: SenderThread,
    traffic: Arc<Traffic>,
}

impl Rounds {
    pub async fn start(server: &Connection, traffic: TrafficPlan) -> Result<Self, Problem> {
        let plan = LoadPlan {
            paces: Vec::new(),
            length: StepLength::Requests(1),
            traffic,
            use_caches: false,
        };
        // Only times are wanted, and a model that is forced past its end may write anything.
        let server =
            Connection { has_dummy_weights: true, ..server.for_load().map_err(machine_fault)? };
        let thread = SenderThread::start().map_err(machine_fault)?;
        let traffic = thread.run(Traffic::new(server, plan)).await.map_err(machine_fault)?;
        Ok(Self { thread, traffic: Arc::new(traffic) })
    }

    pub async fn send(&self, at_once: usize, requests: usize) -> Result<LoadStep, Problem> {
        let (tally, length) = (SharedTally::default(), StepLength::Requests(requests));
        let round =
            drive(Arc::clone(&self.traffic), tally.clone(), Pace::Concurrency(at_once), length);
        self.thread.run(round).await.map_err(machine_fault)?;
        let tally = tally.lock();
        tally.problem.clone().map_or_else(|| Ok(tally.figures()), Err)
    }
}

/// Sends one English clip over and over, whatever is heard in it.
pub fn clip_traffic(path: PathBuf) -> TrafficPlan {
    let clip = Clip {
        name: "the sample clip".to_owned(),
        path,
        reference: None,
        language: Some("en".to_owned()),
    };
    let check = SpeechCheck {
        task: SpeechTask::Transcribe,
        clips: vec![clip],
        to_language: None,
        fields: Vec::new(),
        max_wer: f64::INFINITY,
        max_clip_wer: None,
        repeat: 1,
        concurrency: 1,
        stream: false,
    };
    let rules = Arc::new(AnswerRules::default());
    TrafficPlan::Mix(vec![MixEntry { name: None, weight: 1.0, kind: Arc::new(check), rules }])
}
