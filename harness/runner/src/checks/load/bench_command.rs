//! The `vllm bench serve` commands that come nearest to a load's steps.

use shell_words::quote;

use super::plan::{LoadPlan, Pace, StepLength, SyntheticPlan, TextApi, TrafficPlan};

/// `vllm bench serve` has no duration, so a closed loop is given this many rounds.
const ROUNDS: usize = 10;

/// Returns a command for each step, after any remark. They read `$BASE_URL` and `$API_KEY`.
pub fn commands(plan: &LoadPlan, served_name: &str, model: &str, has_api_key: bool) -> Vec<String> {
    let (remark, traffic) = match &plan.traffic {
        TrafficPlan::Synthetic(synthetic) => ("", traffic_flags(synthetic)),
        _ => (
            "# vllm bench serve cannot send this load's own requests, so this is random chat at its pace.\n",
            format!(
                "--backend openai-chat --endpoint {} --dataset-name random --random-input-len 128 --random-output-len 128 --ignore-eos",
                TextApi::Chat.route()
            ),
        ),
    };
    let key = if has_api_key { "OPENAI_API_KEY=\"$API_KEY\" " } else { "" };
    let command = |pace: &Pace| {
        let requests = match (plan.length, *pace) {
            (StepLength::Requests(requests), _) => requests,
            (StepLength::Duration(_), Pace::Concurrency(concurrency)) => ROUNDS * concurrency,
            (StepLength::Duration(duration), Pace::Rate(rate)) => {
                (rate * duration.as_secs_f64()).ceil() as usize
            }
        };
        let pace = match pace {
            Pace::Concurrency(concurrency) => format!("--max-concurrency {concurrency}"),
            Pace::Rate(rate) => format!("--request-rate {rate}"),
        };
        format!(
            "{remark}{key}vllm bench serve --base-url \"$BASE_URL\" --model {} --served-model-name {} \\\n  {traffic} \\\n  {pace} --num-prompts {requests} --seed \"$RANDOM\"",
            quote(model),
            quote(served_name)
        )
    };
    plan.paces.iter().map(command).collect()
}

fn traffic_flags(plan: &SyntheticPlan) -> String {
    let backend = match plan.api {
        TextApi::Chat => "openai-chat",
        TextApi::Completions => "openai",
        TextApi::Embeddings => "openai-embeddings",
    };
    let dataset = if plan.images > 0 { "random-mm" } else { "random" };
    let mut flags = format!(
        "--backend {backend} --endpoint {} --dataset-name {dataset} --random-input-len {}",
        plan.api.route(),
        plan.input_tokens - plan.shared_prefix_tokens
    );
    if plan.shared_prefix_tokens > 0 {
        flags += &format!(" --random-prefix-len {}", plan.shared_prefix_tokens);
    }
    if plan.api.generates() {
        flags +=
            &format!(" --random-output-len {} --ignore-eos --temperature 0", plan.output_tokens);
    }
    if plan.images > 0 {
        let SyntheticPlan { images, image_size: size, .. } = plan;
        flags += &format!(
            " --random-mm-base-items-per-request {images} --random-mm-limit-mm-per-prompt '{{\"image\": {images}, \"video\": 0}}' --random-mm-bucket-config '{{({size}, {size}, 1): 1.0}}'"
        );
    }
    flags
}
