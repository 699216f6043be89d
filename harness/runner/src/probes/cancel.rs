//! The engine stops working on requests whose clients have left, long before they could have ended.

use std::time::Duration;

use futures_util::future::join_all;
use model::{Reading, RuleKind};
use serde_json::json;

use super::burst::queue_empties;
use super::material::STORY;
use super::prober::Prober;

const STREAMS: usize = 8;
const MAX_TOKENS: usize = 1000;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    let tokens = MAX_TOKENS.min(p.can.context / 2);
    let patience = (tokens as f64 * p.can.seconds_a_token / 3.0).min(10.0);
    let a_few_tokens = Duration::from_secs_f64((8.0 * p.can.seconds_a_token).min(patience / 4.0));
    for (what, stream) in [("streams", true), ("plain requests", false)] {
        queue_empties(p, 1.0).await?.then_some(())?;
        let call =
            p.write(STORY, json!({"max_tokens": tokens, "ignore_eos": true, "stream": stream}));
        let begin = async |_| {
            let mut reply =
                p.server.client.post_json(&call.path, call.json_text()?.into()).await.ok()?;
            reply.chunk().await.ok()?;
            Some(reply)
        };
        if stream {
            // A request that waits for a place in the batch sends nothing yet.
            drop(join_all((0..STREAMS.min(p.flag("--max-num-seqs", STREAMS))).map(begin)).await);
        } else {
            // A plain request sends nothing before its end.
            drop(tokio::time::timeout(a_few_tokens, begin(0)).await);
        }
        tokio::time::sleep(a_few_tokens).await;
        let broken = format!("the engine goes on with {what} whose clients have left");
        let reading = Reading::of(RuleKind::Exact, queue_empties(p, patience).await?, broken);
        p.note(&format!("dropped {what} end"), Some(&call), reading);
    }
    Some(())
}
