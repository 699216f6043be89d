//! Asks the server what it can do, by trying. A refusal means that the probes for it do not apply.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use judge::rules::{TextStyle, WordErrors, is_far, pooling, sanity};
use model::support::json::{items, text};
use model::{Reading, RuleKind, pattern};
use regex::Regex;
use serde_json::json;

use super::material::{
    CLIP, CLIP_TEXT, DOCUMENTS, QUESTION, STORY, about_pictures, fresh_picture, prose,
};
use super::prober::{Got, Prober};
use super::target::{Abilities, Target, scored};
use crate::checks::wire::call::Call;

const CHAT_WITH_CLIP: &str = "a chat with the sample clip";
const ANSWERS: &str = "the model answers";

pub async fn run(p: &Prober<'_>) -> Abilities {
    let mut can = Abilities { context: 2048, ..Abilities::default() };
    read_models(p, &mut can).await;
    let is_first_request = p.server.client.first_request().is_none();
    let mut answered: Vec<Got> = Vec::new();
    let mut attempt = async |name: &str, call: Call, is_an_answer: fn(&Got) -> bool| {
        if !p.has_route(&call.path) {
            return false;
        }
        let sent = p.try_send(name, &call).await;
        let is_served = sent
            .as_ref()
            .map_or_else(|problem| problem.server_error || problem.unanswered, is_an_answer);
        p.note_answered(
            name,
            Some(&call),
            sent.as_ref().err(),
            if is_served { RuleKind::Essential } else { RuleKind::Exact },
        );
        let Ok(got) = sent else { return false };
        p.rule(
            RuleKind::Accepted,
            &got,
            is_served,
            &format!("the reply to {name} holds no answer"),
        );
        answered.extend(is_served.then_some(got));
        is_served
    };

    let (clip, one_token) = (p.file("sample.wav", CLIP), json!({"max_tokens": 1}));
    can.transcribe =
        attempt("the sample clip", p.transcribe(&clip, &[]), |got| got.reply["text"].is_string())
            .await;
    can.chat = attempt("a chat", p.chat(QUESTION, one_token.clone()), |got| {
        got.reply["choices"][0].is_object()
    })
    .await;
    can.complete = attempt("a completion", p.completion(QUESTION, one_token.clone()), |got| {
        got.reply["choices"][0]["text"].is_string()
    })
    .await;
    can.embed = attempt("an embedding", p.embed(QUESTION, json!({})), |got| {
        !got.reply["data"][0]["embedding"].is_null()
    })
    .await;
    can.rerank = attempt("a reranking", p.rerank(&DOCUMENTS[..2]), |got| {
        got.reply["results"][0].is_object()
    })
    .await;
    can.classify = attempt("a classification", p.classify(QUESTION), |got| {
        got.reply["data"][0]["probs"].is_array()
    })
    .await;
    let look =
        |seed| p.chat(about_pictures(&[&fresh_picture(seed)], "What is this?"), one_token.clone());
    if can.chat {
        can.see = attempt("a chat with a picture", look(0), |got| got.is_generated()).await;
        let audio = json!({"type": "audio_url", "audio_url": {"url": format!("data:audio/wav;base64,{}", BASE64_STANDARD.encode(CLIP))}});
        let messages = json!([{"role": "user", "content": [audio, {"type": "text", "text": "Transcribe this audio."}]}]);
        attempt(CHAT_WITH_CLIP, p.chat(messages, scored(json!({}))), |got| got.is_generated())
            .await;
    }
    let mut has_answered = false;
    if p.routes.contains("/v1/realtime") {
        let heard =
            p.server.client.transcribe_live("/v1/realtime", &p.server.model, &clip, 1).await;
        p.note_answered(
            "the sample clip over /v1/realtime",
            None,
            heard.as_ref().err(),
            RuleKind::Exact,
        );
        has_answered = heard.is_ok();
    }
    if answered.is_empty() && !has_answered {
        let what =
            "the model answers no chat, completion, clip, embedding, reranking or classification";
        p.note(ANSWERS, None, Reading::broken(RuleKind::Essential, what));
        return can;
    }
    p.note(ANSWERS, None, Reading::Holds);
    can.first_call = answered.first().map(|got| got.call.clone());
    let story = measure_pace(p, &mut can, look(1)).await;
    let unsound = answered.iter().chain(&story).filter(|got| !is_sound(p, got)).count();
    p.note_first_answer(
        unsound == 0,
        answered.first().map(Got::seconds).filter(|_| is_first_request),
    );
    can
}

async fn read_models(p: &Prober<'_>, can: &mut Abilities) {
    let Some(models) = p.send("the list of models", Call::get("/v1/models")).await else { return };
    for model in items(&models.reply["data"]) {
        let names = if model["parent"].is_string() { &mut can.adapters } else { &mut can.names };
        names.push(text(&model["id"]).to_owned());
        can.context = model["max_model_len"].as_u64().map_or(can.context, |it| it as usize);
    }
}

/// Notes what no model may answer, however weak it is. Returns false if it did.
fn is_sound(p: &Prober, got: &Got) -> bool {
    let broken = if p.server.has_dummy_weights {
        None
    } else if got.call.path.contains("audio") {
        let [said, heard] =
            [CLIP_TEXT, &got.text].map(|it| TextStyle::of(Some("en"), "").units(it));
        p.record(got);
        is_far(WordErrors::between(&said, &heard).wrong, said.len())
            .then(|| format!("it heard \"{got}\""))
    } else if !got.reply["data"][0]["embedding"].is_null() {
        pooling::vector(&got.reply["data"][0]).err().map(|problem| problem.describe(false))
    } else {
        // A model that takes a clip in a chat need not transcribe it, so only OLD can judge its answer.
        if got.name == CHAT_WITH_CLIP {
            p.record(got);
        }
        sanity::judge_stuck(&got.text).err().map(|problem| problem.describe(false))
    };
    let what =
        format!("the answer to {} is wrong: {}", got.name, broken.as_deref().unwrap_or_default());
    p.rule(RuleKind::Essential, got, broken.is_none(), &what)
}

/// Times a few more requests, now that nothing is done for the first time. The budget is spent by these.
/// Returns the longest answer.
async fn measure_pace(p: &Prober<'_>, can: &mut Abilities, picture: Call) -> Option<Got> {
    let mut story = None;
    let seconds = async |name, call| p.send(name, call).await.map_or(1.0, |got: Got| got.seconds());
    let text = prose(0, 20.min(can.context / 20));
    if can.writes() {
        let known = can.clone();
        let target = Target { can: &known, folder: p.folder.clone(), ..**p };
        if let Some(got) = p
            .send("a story", target.write(STORY, json!({"max_tokens": 16, "ignore_eos": true})))
            .await
        {
            can.seconds_a_token = got.seconds() / 16.0;
            can.reason =
                p.flags.has(&["--reasoning-parser"]) || got.reasoning().any(|it| !it.is_empty());
            story = Some(got);
        }
        can.seconds_a_prompt_token =
            seconds("a page of text", target.write(&text, json!({"max_tokens": 1}))).await / 260.0;
    } else if can.embed || can.rerank || can.classify {
        let call = if can.embed {
            p.embed(&*text, json!({}))
        } else if can.rerank {
            p.rerank(&[&text])
        } else {
            p.classify(&*text)
        };
        can.seconds_a_prompt_token = seconds("a page of text", call).await / 260.0;
    }
    if can.see {
        can.seconds_a_picture = seconds("a second picture", picture).await;
    }
    if can.transcribe {
        can.seconds_a_clip =
            seconds("the sample clip again", p.transcribe(&p.folder.join("sample.wav"), &[])).await;
    }
    if can.chat {
        can.date = date_in_template(p).await;
    }
    story
}

async fn date_in_template(p: &Prober<'_>) -> Option<String> {
    static DATE: LazyLock<Regex> =
        pattern!(r"\d{4}-\d\d-\d\d|\d{1,2} [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d{1,2}, \d{4}");
    let messages = json!({"messages": [{"role": "user", "content": "Hi"}]});
    let tokens = p.try_send("", &p.post("/tokenize", messages, json!({}))).await.ok()?;
    let prompt = super::prompt::text_of(p, &tokens.reply["tokens"]).await?;
    // A template may also print the fixed date up to which the model was trained.
    let this_year = jiff::Zoned::now().year().to_string();
    DATE.find_iter(&prompt)
        .map(|date| date.as_str().to_owned())
        .find(|date| date.contains(&this_year))
}
