//! The engine stops working on requests whose clients have left, long before they could have ended.

use futures_util::future::join_all;
use model::{Reading, RuleKind};
use serde_json::json;

use super::burst::queue_empties;
use super::material::STORY;
use super::prober::Prober;

const REQUESTS: usize = 8;
const MAX_TOKENS: usize = 1000;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    queue_empties(p, 1.0).await?.then_some(())?;
    let tokens = MAX_TOKENS.min(p.can.context / 2);
    let call = p.write(STORY, json!({"max_tokens": tokens, "ignore_eos": true, "stream": true}));
    let begin = async |_| {
        let mut reply =
            p.server.client.post_json(&call.path, call.json_text()?.into()).await.ok()?;
        reply.chunk().await.ok()?;
        Some(reply)
    };
    // A request that waits for a place in the batch sends nothing yet.
    drop(join_all((0..REQUESTS.min(p.flag("--max-num-seqs", REQUESTS))).map(begin)).await);

    let patience = (tokens as f64 * p.can.seconds_a_token / 3.0).min(10.0);
    tokio::time::sleep(std::time::Duration::from_secs_f64(
        (8.0 * p.can.seconds_a_token).min(patience / 4.0),
    ))
    .await;
    let what = "the engine goes on with requests whose clients have left".to_owned();
    let breaks = Reading::Breaks { kind: RuleKind::Exact, what, cause: None };
    p.note(
        "a dropped request ends",
        Some(&call),
        if queue_empties(p, patience).await? { Reading::Holds } else { breaks },
    );
    Some(())
}
