//! An input gets the same vector or score whichever way it is sent, and the same as on OLD.

use judge::answers::ranked;
use judge::rules::{Problem, pooling};
use model::AnswerContent;
use model::support::json::{items, without};
use serde_json::{Value, json};

use super::material::{DOCUMENTS, prose};
use super::prober::{Got, Prober};

pub async fn run(p: &Prober<'_>) -> Option<()> {
    if p.can.embed {
        embeddings(p).await;
    }
    if p.can.rerank {
        reranking(p).await;
    }
    if p.can.classify {
        classes(p).await;
    }
    Some(())
}

/// Returns the vector at `index`, and notes the rule that the reply has a sound one.
pub fn vector(p: &Prober, got: &Got, index: usize) -> Option<AnswerContent> {
    let item = items(&got.reply["data"]).find(|item| item["index"] == index);
    let values = sound(p, got, pooling::vector(item.unwrap_or(&Value::Null)))?;
    Some(AnswerContent::Vector { values: values.into() })
}

fn sound<T>(p: &Prober, got: &Got, read: Result<T, Problem>) -> Option<T> {
    let why = read.as_ref().err().map(|it| it.describe(false)).unwrap_or_default();
    p.exact(got, read.is_ok(), &format!("the reply to {} is unusable: {why}", got.name));
    read.ok()
}

pub fn same(p: &Prober, got: &Got, contents: [AnswerContent; 2], broken: &str) {
    p.same(got, contents.map(|content| p.recorder().of_content(content, Value::Null)), broken);
}

fn ranking(scores: Vec<f64>) -> AnswerContent {
    AnswerContent::Ranking { best: ranked(&scores), scores }
}

/// Keeps all of the reply but its `list`, such as its `usage`.
fn record_the_rest(p: &Prober, got: &Got, list: &str) {
    p.record_as(
        &got.name,
        got,
        p.recorder().of_content(AnswerContent::Fields, without(&got.reply, &[list])),
    );
    p.members(
        got,
        &format!("the fields in the reply to {}", got.name),
        got.received.shape.keys().cloned(),
    );
}

async fn embeddings(p: &Prober<'_>) -> Option<()> {
    let batch = p.send("a batch of inputs", p.embed(json!(DOCUMENTS), json!({}))).await?;
    record_the_rest(p, &batch, "data");
    for (index, input) in DOCUMENTS.into_iter().enumerate() {
        let alone = p.send("one input", p.embed(input, json!({}))).await?;
        p.record_content(input, &alone, vector(p, &alone, 0)?);
        same(
            p,
            &batch,
            [vector(p, &alone, 0)?, vector(p, &batch, index)?],
            "an input gets another vector in a batch than alone",
        );
    }
    if let Some(got) = p
        .send("a request for base64", p.embed(DOCUMENTS[0], json!({"encoding_format": "base64"})))
        .await
    {
        p.exact(
            &got,
            got.reply["data"][0]["embedding"].is_string(),
            "a request for base64 gets a list of numbers",
        );
        same(
            p,
            &got,
            [vector(p, &batch, 0)?, vector(p, &got, 0)?],
            "a vector in base64 differs from the plain one",
        );
    }
    let long = prose(1, 4);
    let cut = |side: Value| {
        p.embed(&*long, json!({"truncate_prompt_tokens": 5, "truncation_side": side}))
    };
    let (short, usual, right) = tokio::join!(
        p.send("a request with `dimensions`", p.embed(DOCUMENTS[0], json!({"dimensions": 32}))),
        p.send("a request with `truncate_prompt_tokens`", cut(Value::Null)),
        p.send("a request with `truncation_side`", cut(json!("right"))),
    );
    // The third is judged by the second, so that a release which mends it is not red for that.
    for got in short.iter().chain(&usual) {
        p.record_content(&got.name, got, vector(p, got, 0)?);
    }
    let (usual, right) = usual.zip(right)?;
    same(
        p,
        &right,
        [vector(p, &usual, 0)?, vector(p, &right, 0)?],
        "`truncation_side` right gives another vector than plain truncation",
    );
    Some(())
}

async fn reranking(p: &Prober<'_>) -> Option<()> {
    let batch = p.send("a reranking of several documents", p.rerank(&DOCUMENTS)).await?;
    let together = sound(p, &batch, pooling::scores(&batch.reply, DOCUMENTS.len()))?;
    record_the_rest(p, &batch, "results");
    p.record_content("the documents to rerank", &batch, ranking(together.clone()));
    let mut alone = Vec::new();
    for document in DOCUMENTS {
        let got = p.send("a reranking of one document", p.rerank(&[document])).await?;
        alone.extend(sound(p, &got, pooling::scores(&got.reply, 1))?);
    }
    same(
        p,
        &batch,
        [ranking(alone), ranking(together)],
        "documents get other scores in a batch than alone",
    );
    let body = json!({"query": "How do I reset my password?", "documents": DOCUMENTS});
    let got = p
        .send("a reranking with `top_n`", p.post(&batch.call.path, body, json!({"top_n": 2})))
        .await?;
    p.exact(&got, items(&got.reply["results"]).count() == 2, "`top_n` has no effect");
    Some(())
}

async fn classes(p: &Prober<'_>) -> Option<()> {
    let first_class = |got: &Got| -> Vec<f64> {
        items(&got.reply["data"]).filter_map(|it| it["probs"][0].as_f64()).collect()
    };
    let batch = p.send("a classification of several texts", p.classify(json!(DOCUMENTS))).await?;
    record_the_rest(p, &batch, "data");
    p.record_content("the texts to classify", &batch, ranking(first_class(&batch)));
    let mut alone = Vec::new();
    for document in DOCUMENTS {
        alone.extend(first_class(
            &p.send("a classification of one text", p.classify(document)).await?,
        ));
    }
    same(
        p,
        &batch,
        [ranking(alone), ranking(first_class(&batch))],
        "texts get other probabilities in a batch than alone",
    );
    Some(())
}
