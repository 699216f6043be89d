//! A simulated model on a noisy GPU. Equal builds must not be red, and real faults must be.

use fastrand::Rng;

use super::super::noise::Shifts;
use super::texts::{recorded, reply};
use super::*;

const VOCABULARY: u64 = 900;
/// Each position has this many plausible tokens, of which a reply lists the likeliest five.
const CANDIDATES: usize = 8;
const IMPLAUSIBLE: f64 = -20.0;

#[derive(Debug, Clone, Copy)]
enum Tails {
    Normal,
    /// Each logit is off by a Laplace draw.
    Exponential,
    /// One position in twenty is three times as noisy, as where a router picks another expert.
    Bursts,
}

/// The noises are standard deviations of a logit. They are set for a mean shift of just over 0.15 in logprob.
#[derive(Debug, Clone, Copy)]
struct Gpu {
    name: &'static str,
    /// A build rounds the same way each time.
    of_build: f64,
    /// A batch of another size rounds differently.
    of_request: f64,
    tails: Tails,
    tokens: usize,
}

const fn gpu(
    name: &'static str,
    [of_build, of_request]: [f64; 2],
    tails: Tails,
    tokens: usize,
) -> Gpu {
    Gpu { name, of_build, of_request, tails, tokens }
}

const GPUS: [Gpu; 8] = [
    gpu("exact builds, long answers", [0.5, 0.0], Tails::Normal, 64),
    gpu("exact builds, exponential tails", [0.55, 0.0], Tails::Exponential, 16),
    gpu("noisy requests, one token", [0.0, 0.5], Tails::Normal, 1),
    gpu("noisy requests, bursts", [0.0, 0.48], Tails::Bursts, 16),
    gpu("both, long answers", [0.36, 0.36], Tails::Normal, 64),
    gpu("both, short answers, bursts", [0.34, 0.34], Tails::Bursts, 4),
    gpu("both, exponential tails", [0.38, 0.38], Tails::Exponential, 16),
    gpu("a fifth as much, bursts", [0.07, 0.07], Tails::Bursts, 16),
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    /// One prompt always gets the answer to another.
    OneWrongAnswer,
    /// A fifth of the prompts get the answer to another, but only the first time.
    SwappedAtFirst,
    /// In a tenth of the answers the second half is nonsense, although its logprobs look sound.
    LosesItsWay,
    /// At one position in fifty, an unlikely token gets a far higher logit.
    CorruptLogits,
    OtherWeights,
}

struct Server {
    gpu: Gpu,
    model: u64,
    build: u64,
    fault: Option<Fault>,
    random: Rng,
}

fn mixed(a: u64, b: u64) -> u64 {
    Rng::with_seed(a ^ b.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..)
}

fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

fn normal(random: &mut Rng) -> f64 {
    (2.0 * exponential(random)).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

impl Tails {
    fn draw(self, random: &mut Rng) -> [f64; CANDIDATES] {
        let scale = if matches!(self, Self::Bursts) && random.u8(..20) == 0 { 3.0 } else { 1.0 };
        std::array::from_fn(|_| match self {
            Self::Exponential => (exponential(random) - exponential(random)) / 2f64.sqrt(),
            _ => scale * normal(random),
        })
    }
}

/// A context is the hash of the prompt and of the tokens so far.
fn after(context: u64, token: &str) -> u64 {
    mixed(context, token.trim().parse().unwrap())
}

impl Server {
    /// Returns the plausible tokens and their logprobs, the likeliest first.
    fn choices(&mut self, context: u64) -> Vec<(String, f64)> {
        let Gpu { of_build, of_request, tails, .. } = self.gpu;
        let (mut model, mut build) =
            (Rng::with_seed(context), Rng::with_seed(mixed(context, self.build)));
        let (steady, fresh) = (tails.draw(&mut build), tails.draw(&mut self.random));
        let (first, mut logit, mut choices) = (model.u64(..VOCABULARY), 0.0, Vec::new());
        for at in 0..CANDIDATES {
            let error = match self.fault {
                Some(Fault::OtherWeights) => 4.0 * normal(&mut build),
                Some(Fault::CorruptLogits) if at == 4 && build.u8(..50) == 0 => 25.0,
                _ => 0.0,
            };
            let token = format!(" {}", 100 + (first + at as u64) % VOCABULARY);
            choices.push((token, logit + of_build * steady[at] + of_request * fresh[at] + error));
            logit -= exponential(&mut model) * if at == 0 { 1.6 } else { 1.0 };
        }
        let total = choices.iter().map(|it| it.1.exp()).sum::<f64>().ln();
        choices.iter_mut().for_each(|it| it.1 = ((it.1 - total) * 1e3).round() / 1e3);
        choices.sort_by(|a, b| b.1.total_cmp(&a.1));
        choices
    }

    fn answer(&mut self, prompt: usize, is_first: bool, has_logprobs: bool) -> RecordedAnswer {
        let is_swapped = match self.fault {
            Some(Fault::OneWrongAnswer) => prompt == 7,
            Some(Fault::SwappedAtFirst) => is_first && prompt % 5 == 4,
            _ => false,
        };
        let mut context = mixed(self.model, (prompt + usize::from(is_swapped)) as u64);
        let mut tokens = Vec::new();
        for at in 0..self.gpu.tokens {
            if self.fault == Some(Fault::LosesItsWay)
                && prompt % 10 == 9
                && at >= self.gpu.tokens / 2
            {
                context += 1;
            }
            let mut top = self.choices(context);
            top.truncate(5);
            context = after(context, &top[0].0);
            tokens.push(ScoredToken(top[0].0.clone(), top[0].1, top));
        }
        let text: String = tokens.iter().map(|token| token.0.as_str()).collect();
        let tokens = has_logprobs.then(|| Packed::new(&tokens));
        RecordedAnswer { tokens, ..recorded(reply(&text, &[])) }
    }

    /// Scores `text` as vLLM does, with each token's own logprob and the likeliest one's.
    fn score(&mut self, prompt: usize, text: &str) -> Vec<ScoredToken> {
        let mut context = mixed(self.model, prompt as u64);
        let score = |word| {
            let (token, choices) = (format!(" {word}"), self.choices(context));
            let logprob = choices.iter().find(|it| it.0 == token).map_or(IMPLAUSIBLE, |it| it.1);
            context = after(context, &token);
            ScoredToken(token.clone(), logprob, vec![(token, logprob), choices[0].clone()])
        };
        text.split_whitespace().map(score).collect()
    }

    /// Sends what the runner does for a check with `stream = true`. Returns the record, and false if
    /// the server contradicts itself.
    fn check(mut self, prompts: usize, old: Option<&CheckAnswers>) -> (CheckAnswers, bool) {
        let mut ask = |prompt| {
            let as_written = self.answer(prompt, true, false);
            let stream = RecordedAnswer { streamed: true, ..self.answer(prompt, false, false) };
            let mut attempts = vec![as_written, stream, self.answer(prompt, false, true)];
            attempts.extend((prompt < 4).then(|| self.answer(prompt, false, true)));
            attempts
        };
        let mut requests: Vec<_> = (0..prompts).map(&mut ask).collect();
        let mut record = check_of(requests.clone());
        let mut doubts = inconsistencies(&record);
        if !doubts.is_empty() {
            for (prompt, attempts) in requests.iter_mut().enumerate() {
                attempts.push(self.answer(prompt, false, true));
            }
            for prompt in doubts.iter().take(20).flat_map(|it| [it.id.parse().unwrap(); 2]) {
                let stream = RecordedAnswer { streamed: true, ..self.answer(prompt, false, false) };
                requests[prompt].extend([self.answer(prompt, false, true), stream]);
            }
            record = check_of(requests);
            doubts = inconsistencies(&record);
        }
        for (id, text) in old.map(|old| diff(old, &record, WER).to_score).unwrap_or_default() {
            let scores = Packed::new(&self.score(id.parse().unwrap(), &text));
            record.scored_texts.insert(scoring_key(&id, &text), scores);
        }
        (record, doubts.iter().all(|it| it.problem.is_none()))
    }
}

struct Trial {
    claim: Claim,
    /// Whether OLD and NEW each agree with themselves.
    is_consistent: [bool; 2],
    mean_shift: f64,
}

fn trial(gpu: Gpu, prompts: usize, seed: u64, fault: Option<Fault>) -> Trial {
    let mut random = Rng::with_seed(seed);
    let model = random.u64(..);
    let mut server =
        |fault| Server { gpu, model, build: random.u64(..), fault, random: random.fork() };
    let (old, is_old_consistent) = server(None).check(prompts, None);
    let (new, is_new_consistent) = server(fault).check(prompts, Some(&old));
    let mut shifts = Shifts::default();
    old.by_request().zip(new.by_request()).for_each(|(old, new)| shifts.add(old, new));
    let is_consistent = [is_old_consistent, is_new_consistent];
    Trial { claim: worst(&old, &new), is_consistent, mean_shift: shifts.mean() }
}

/// Returns how many of `trials` between equal builds are red in any way.
fn false_reds(gpu: Gpu, prompts: usize, trials: u64) -> usize {
    let all: Vec<Trial> = (0..trials).map(|seed| trial(gpu, prompts, seed, None)).collect();
    let differs = |it: &&Trial| it.claim.outcome != Outcome::Same;
    let contradicts = |it: &&Trial| it.is_consistent != [true; 2];
    println!(
        "{}: mean shift {:.3}; of {trials}, {} red in compare and {} in the consistency rule {}",
        gpu.name,
        all.iter().map(|it| it.mean_shift).sum::<f64>() / trials as f64,
        all.iter().filter(differs).count(),
        all.iter().filter(contradicts).count(),
        all.iter().find(differs).map_or("", |it| &it.claim.why),
    );
    all.iter().filter(|it| differs(it) || contradicts(it)).count()
}

/// Returns the faults that would leave some of `trials` nights green.
fn missed_faults(gpu: Gpu, prompts: usize, trials: u64) -> Vec<(Fault, usize)> {
    use Fault::*;
    let missed = |fault| {
        let is_missed = |it: &Trial| it.is_consistent[1] && !it.claim.is_a_change();
        (
            fault,
            (0..trials)
                .map(|seed| trial(gpu, prompts, seed, Some(fault)))
                .filter(is_missed)
                .count(),
        )
    };
    let faults = [OneWrongAnswer, SwappedAtFirst, LosesItsWay, CorruptLogits, OtherWeights];
    faults.into_iter().map(missed).filter(|(_, times)| *times > 0).collect()
}

#[test]
fn equal_builds_are_not_red() {
    for gpu in GPUS {
        assert_eq!(false_reds(gpu, (1600 / gpu.tokens).min(300), 1), 0, "{}", gpu.name);
    }
}

#[test]
fn real_faults_are_red_among_the_noise() {
    for gpu in [Gpu { tokens: 8, ..GPUS[4] }, GPUS[7]] {
        assert_eq!(missed_faults(gpu, 40, 1), [], "{}", gpu.name);
    }
}

#[test]
#[ignore = "takes many minutes, even with --release"]
fn over_1000_prompts_equal_builds_are_red_at_most_once_in_100() {
    let reds = GPUS.map(|gpu| false_reds(gpu, 1000, 100));
    assert!(reds.iter().all(|times| *times <= 1), "{reds:?}");
}

#[test]
#[ignore = "takes minutes, even with --release"]
fn over_1000_prompts_real_faults_are_red() {
    let missed = GPUS.map(|gpu| (gpu.name, missed_faults(gpu, 1000, 3)));
    assert!(missed.iter().all(|(_, faults)| faults.is_empty()), "{missed:?}");
}
