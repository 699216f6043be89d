//! Pictures are seen as on OLD: the same tokens, and the same logprobs for the first words.

use model::Reading;
use serde_json::{Value, json};

use super::material::{BLUE, RED, WHITE, about_pictures, disc, fresh_picture, picture};
use super::prober::{Got, Prober};
use super::target::scored;

const WHERE: &str = "In which corner is the circle? Answer with two words.";
const COLOR: &str = "What color is the circle in the first picture? Answer with one word.";
const MIN_PICTURES_FOR_GROWTH: usize = 4;
/// A small picture may leave this many MB more than on OLD. That is room for a copy in another cache.
const LEEWAY_A_PICTURE: f64 = 10.0;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    // A word changes if a picture is mirrored or turned, which no question about colour would show.
    let word = picture(448, 448, word);
    let read = look(
        p,
        "a picture of a word",
        about_pictures(&[&word], "Which word is this? Answer with that word."),
    )
    .await?;
    let again = p.send("the same picture again", read.call.clone()).await?;
    p.same_answer(&read, &again, "a picture gets another answer when it comes from the cache");
    counted_first(p).await;
    let fields = json!({"max_tokens": 1, "mm_processor_kwargs": {"do_rescale": true}});
    p.send("a picture with `mm_processor_kwargs`", p.chat(about_pictures(&[&word], COLOR), fields))
        .await;

    let square = |left, top, colour| picture(448, 448, disc(left, top, colour, WHITE));
    let (red, blue) = (square(0.75, 0.25, RED), square(0.25, 0.75, BLUE));
    let frames =
        [0.2, 0.4, 0.6, 0.8].map(|left| picture(224, 224, disc(left, 0.5, RED, WHITE))).join(",");
    let video = json!({"type": "video_url", "video_url": {"url": format!("data:video/jpeg;base64,{frames}")}});
    let one = |picture: &String, question| about_pictures(&[picture], question);
    // Each has its cost, in small pictures.
    let conversations = [
        ("a circle at the top right", 1.0, one(&red, WHERE)),
        ("a circle at the bottom left", 1.0, one(&blue, WHERE)),
        (
            "a picture with transparency",
            1.0,
            one(
                &picture(448, 448, disc(0.5, 0.5, BLUE, [0, 255, 0, 0])),
                "What color is the background?",
            ),
        ),
        ("a thin picture", 1.0, one(&picture(960, 48, disc(0.5, 0.5, RED, WHITE)), COLOR)),
        ("two pictures", 2.0, about_pictures(&[&red, &blue], COLOR)),
        ("two pictures the other way round", 2.0, about_pictures(&[&blue, &red], COLOR)),
        ("a circle at the top left", 1.0, one(&square(0.25, 0.25, RED), WHERE)),
        ("a circle at the bottom right", 1.0, one(&square(0.75, 0.75, RED), WHERE)),
        ("a large picture", 4.0, one(&picture(1600, 1200, disc(0.5, 0.5, BLUE, WHITE)), COLOR)),
        (
            "a video",
            4.0,
            json!([{"role": "user", "content": [video, {"type": "text", "text": "Which way does the circle move?"}]}]),
        ),
    ];
    let mut growth = Vec::new();
    for (name, cost, messages) in conversations {
        if p.affords(name, cost * p.can.seconds_a_picture) {
            let before = p.memory().await;
            look(p, name, messages).await;
            if cost == 1.0
                && let Some((before, after)) = before.zip(p.memory().await)
            {
                growth.push((after as f64 - before as f64) / 1e6);
            }
        }
    }
    note_growth(p, growth)
}

/// A leak grows with every picture. A healthy server's memory jumps now and then, so the lower quartile counts.
fn note_growth(p: &Prober, mut megabytes: Vec<f64>) -> Option<()> {
    (megabytes.len() >= MIN_PICTURES_FOR_GROWTH).then_some(())?;
    megabytes.sort_by(f64::total_cmp);
    let value = megabytes[megabytes.len() / 4].max(0.0);
    let reading = Reading::Cost { value, leeway: LEEWAY_A_PICTURE + value };
    p.note("the MB of memory that each new picture leaves behind", None, reading);
    Some(())
}

async fn look(p: &Prober<'_>, name: &str, messages: Value) -> Option<Got> {
    let got = p.send(name, p.chat(messages, scored(json!({"max_tokens": 4})))).await?;
    p.value(&got, &format!("the prompt tokens for {name}"), got.prompt_tokens());
    p.record(&got);
    Some(got)
}

/// Counting a new picture's tokens must not leave it half in a cache.
async fn counted_first(p: &Prober<'_>) -> Option<()> {
    let messages = about_pictures(&[&fresh_picture(2)], COLOR);
    if p.send(
        "counting a picture's tokens",
        p.post("/tokenize", json!({"messages": messages}), json!({})),
    )
    .await
    .is_some()
    {
        p.send(
            "a chat with a picture that was sent to /tokenize first",
            p.chat(messages, json!({"max_tokens": 1})),
        )
        .await;
    }
    const COUNT: &str = "/v1/messages/count_tokens";
    p.has_route(COUNT).then_some(())?;
    let source = json!({"type": "base64", "media_type": "image/png", "data": fresh_picture(3)});
    let body = json!({"messages": [{"role": "user", "content": [{"type": "image", "source": source}, {"type": "text", "text": COLOR}]}]});
    p.send("counting a picture's tokens for /v1/messages", p.post(COUNT, body.clone(), json!({})))
        .await?;
    p.send(
        "a message with a picture whose tokens were counted first",
        p.post("/v1/messages", body, json!({"max_tokens": 1})),
    )
    .await;
    Some(())
}

/// Paints the word LEFT, in block letters.
fn word(x: f64, y: f64) -> [u8; 4] {
    const ROWS: [&[u8; 17]; 5] = [
        b" #   ### ### ### ",
        b" #   #   #    #  ",
        b" #   ##  ##   #  ",
        b" #   #   #    #  ",
        b" ### ### #    #  ",
    ];
    let row = ROWS.get(((y * 17.0) as usize).wrapping_sub(6));
    if row.is_some_and(|row| row[(x * 17.0) as usize] == b'#') { [0, 0, 0, 255] } else { WHITE }
}
