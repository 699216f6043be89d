//! Random prompts of a given length in tokens.
//!
//! A prompt is made of words that the server's tokenizer takes as one token each. So the server
//! counts only a few samples, before the load, and every prompt still has the exact length.

use serde_json::{Value, json};

use super::plan::{SyntheticPlan, TextApi};
use crate::checks::wire::Client;
use crate::checks::wire::call::{Body, Call};

const WORDS: &str = include_str!("words.txt");
/// Every prompt begins with this, since a word with no space before it is tokenized differently.
const OPENING: &str = "Go";
/// Fewer words would make too many prompts begin alike.
const MIN_WORDS: usize = 32;
/// A prompt has at least this many random words, even if the chat template alone is too long.
const MIN_PROMPT_WORDS: usize = 1;

pub struct Prompts {
    words: Vec<&'static str>,
    /// The text with which every prompt begins.
    prefix: String,
    random_words: usize,
    /// Why the lengths are not exact, if they are not.
    pub inexact: Option<&'static str>,
}

impl Prompts {
    pub async fn measure(client: &Client, model: &str, plan: &SyntheticPlan) -> Self {
        let all: Vec<&str> = WORDS.split_whitespace().collect();
        let counter = TokenCounter { client, model, plan };
        let (Some(overhead), Some(with_all)) =
            (counter.count(&[]).await, counter.count(&all).await)
        else {
            return Self::new(plan, all, 1, 1.0, Some("the server's /tokenize gives no count"));
        };
        let singles = counter.single_tokens(&all, overhead).await;
        if singles.len() < MIN_WORDS {
            let tokens_a_word = with_all.saturating_sub(overhead).max(1) as f64 / all.len() as f64;
            let why = "the model's tokenizer has too few English words";
            return Self::new(plan, all, overhead, tokens_a_word, Some(why));
        }
        let is_too_short = plan.input_tokens < overhead + MIN_PROMPT_WORDS;
        let why = is_too_short.then_some("the chat template alone is as long as `input_tokens`");
        Self::new(plan, singles, overhead, 1.0, why)
    }

    /// `overhead` is the length in tokens of a prompt with no random word.
    fn new(
        plan: &SyntheticPlan,
        words: Vec<&'static str>,
        overhead: usize,
        tokens_a_word: f64,
        inexact: Option<&'static str>,
    ) -> Self {
        let in_words = |tokens: usize| (tokens as f64 / tokens_a_word) as usize;
        let length = in_words(plan.input_tokens.saturating_sub(overhead)).max(MIN_PROMPT_WORDS);
        let shared = in_words(plan.shared_prefix_tokens).min(length - MIN_PROMPT_WORDS);
        let mut prompts = Self { words, prefix: OPENING.to_owned(), random_words: shared, inexact };
        prompts.prefix = prompts.next();
        prompts.random_words = length - shared;
        prompts
    }

    /// The words are not seeded, or a second run on one server would be served from its cache.
    pub fn next(&self) -> String {
        let mut random = fastrand::Rng::new();
        let mut text = String::with_capacity(self.prefix.len() + 8 * self.random_words);
        text.push_str(&self.prefix);
        for _ in 0..self.random_words {
            text.push(' ');
            text.push_str(self.words[random.usize(..self.words.len())]);
        }
        text
    }
}

struct TokenCounter<'a> {
    client: &'a Client,
    model: &'a str,
    plan: &'a SyntheticPlan,
}

impl TokenCounter<'_> {
    /// Returns the length of the whole prompt that has these words after its opening.
    async fn count(&self, words: &[&str]) -> Option<usize> {
        let text = [&[OPENING], words].concat().join(" ");
        let mut body = match self.plan.api {
            TextApi::Chat => json!({"messages": [{"role": "user", "content": text}]}),
            _ => json!({"prompt": text}),
        };
        body["model"] = self.model.into();
        for field in ["chat_template_kwargs", "add_special_tokens", "tools"] {
            if let Some(value) = self.plan.body.get(field) {
                body[field] = value.clone();
            }
        }
        let reply =
            self.client.send(&Call::post("/tokenize", Body::json(&body, &[]))).await.ok()?;
        serde_json::from_str::<Value>(&reply.body).ok()?["count"].as_u64()?.try_into().ok()
    }

    /// Returns the words that are one token each, by halving every group in which one is not.
    async fn single_tokens(&self, words: &[&'static str], overhead: usize) -> Vec<&'static str> {
        let (mut singles, mut groups) = (Vec::new(), vec![words]);
        while let Some(group) = groups.pop() {
            let tokens = self.count(group).await.map(|count| count.saturating_sub(overhead));
            if tokens == Some(group.len()) {
                singles.extend(group);
            } else if group.len() > 1 && tokens.is_some_and(|tokens| tokens < 2 * group.len()) {
                let (left, right) = group.split_at(group.len() / 2);
                groups.extend([left, right]);
            }
        }
        singles
    }
}
