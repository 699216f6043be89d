//! The texts, pictures and clips that probes send. They are generated or ship with warmcheck, and are
//! the same on every run.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};

pub const CLIP: &[u8] = include_bytes!("../../../../audio-samples/austen-0880.wav");
pub const CLIP_TEXT: &str = include_str!("../../../../audio-samples/austen-0880.txt");
pub const CLIP_RATE: usize = 16_000;
pub const QUESTION: &str = "What is the capital of France?";
/// Any text soon has one of these stop strings, so an answer without a limit still ends.
pub const EARLY_STOPS: [&str; 4] = [" ", "\n", "e", "1"];
/// Models answer this at length, and are unsure of each word.
pub const STORY: &str = "Tell me a long, strange story about a lighthouse keeper.";
pub const DOCUMENTS: [&str; 6] = [
    "The sea was calm that morning.",
    "Click on \"Forgot password\", and follow the link in the e-mail.",
    "Passwords must have at least twelve characters.",
    "Bake the bread for forty minutes, then let it cool on a rack before you cut it.",
    "La contraseña se puede cambiar en la página de ajustes.",
    "如何重置密码 🔑",
];
/// A sentence of `prose` has about this many tokens.
pub const TOKENS_A_SENTENCE: usize = 13;

/// Returns plain sentences that differ for each `seed`.
pub fn prose(seed: u64, sentences: usize) -> String {
    const PARTS: [&[&str]; 4] = [
        &[
            "The farmer",
            "A young doctor",
            "My neighbor",
            "The old captain",
            "Her brother",
            "A tired student",
            "The baker",
        ],
        &["painted", "found", "sold", "carried", "repaired", "borrowed", "lost", "cleaned"],
        &[
            "a wooden chair",
            "the red boat",
            "an empty box",
            "a heavy book",
            "the broken clock",
            "a small lamp",
        ],
        &[
            "before the rain came",
            "on a cold morning",
            "near the river bank",
            "after the long meeting",
            "for the third time",
        ],
    ];
    let mut random = Rng::with_seed(seed);
    let sentence = |_| PARTS.map(|choices| choices[random.usize(..choices.len())]).join(" ") + ".";
    (0..sentences).map(sentence).collect::<Vec<_>>().join(" ")
}

/// Returns a code that differs for each `seed`, and that no model says by chance.
pub fn code(seed: u64) -> String {
    (100_000 + (seed * 7919 + 31_337) % 900_000).to_string()
}

/// Returns a prompt that even a small model continues with `code`.
pub fn copy_task(code: &str) -> String {
    format!("Repeat this number, and say nothing else: {code}\nThe number is")
}

pub fn weather_tool() -> Value {
    // With only these choices, even a weak model must finish its call.
    let city = json!({"type": "string", "enum": ["Paris", "Tokyo"]});
    let parameters = json!({"type": "object", "properties": {"city": city}, "required": ["city"], "additionalProperties": false});
    json!({"type": "function", "function": {"name": "get_weather", "description": "Gives the weather in a city.", "parameters": parameters, "strict": true}})
}

/// Returns a conversation in which the assistant has called the weather tool, and got its result.
pub fn tool_turns() -> Value {
    let function = json!({"name": "get_weather", "arguments": "{\"city\": \"Paris\"}"});
    json!([
        {"role": "user", "content": "What is the weather in Paris?"},
        {"role": "assistant", "content": null, "tool_calls": [{"id": "call12345", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "call12345", "content": "Sunny, 21 degrees"},
    ])
}

pub const RED: [u8; 4] = [220, 30, 30, 255];
pub const BLUE: [u8; 4] = [30, 60, 220, 255];
pub const WHITE: [u8; 4] = [255; 4];

/// Returns a PNG in base64. `paint` gives the colour at a place, whose coordinates run from 0 to 1.
pub fn picture(width: u32, height: u32, paint: impl Fn(f64, f64) -> [u8; 4]) -> String {
    let places = (0..height).flat_map(|y| (0..width).map(move |x| (x, y)));
    let pixels: Vec<[u8; 4]> = places
        .map(|(x, y)| paint(f64::from(x) / f64::from(width), f64::from(y) / f64::from(height)))
        .collect();
    let channels = if pixels.iter().all(|pixel| pixel[3] == 255) { 3 } else { 4 };
    let bytes: Vec<u8> = pixels.iter().flat_map(|pixel| &pixel[..channels]).copied().collect();
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(if channels == 3 { png::ColorType::Rgb } else { png::ColorType::Rgba });
    encoder
        .write_header()
        .and_then(|mut it| it.write_image_data(&bytes))
        .expect("the size fits the pixels");
    BASE64_STANDARD.encode(file)
}

/// Paints a disc with its centre at `(left, top)`.
pub fn disc(left: f64, top: f64, colour: [u8; 4], ground: [u8; 4]) -> impl Fn(f64, f64) -> [u8; 4] {
    move |x, y| if (x - left).hypot(y - top) < 0.2 { colour } else { ground }
}

/// Returns a small picture that differs for each `seed`, so that no cache knows it.
pub fn fresh_picture(seed: u64) -> String {
    picture(224, 224, disc(0.5, 0.5, [220, (seed % 64) as u8, (seed / 64 % 64) as u8, 255], WHITE))
}

/// Returns a conversation that asks `question` about `pictures`.
pub fn about_pictures(pictures: &[&String], question: &str) -> Value {
    let part = |it: &&String| json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{it}")}});
    let parts: Value =
        pictures.iter().map(part).chain([json!({"type": "text", "text": question})]).collect();
    json!([{"role": "user", "content": parts}])
}

/// Returns the sample clip as a WAV: said `times` times over `seconds`, with silence between, at `rate`.
pub fn clip(times: usize, seconds: usize, rate: usize, channels: u16) -> Vec<u8> {
    let write = || -> hound::Result<Vec<u8>> {
        let said: Vec<i16> =
            hound::WavReader::new(CLIP)?.into_samples().collect::<Result<_, _>>()?;
        let mut samples = said.clone();
        samples.resize(said.len().max(seconds * CLIP_RATE), 0);
        for turn in 1..times {
            let start = (samples.len() - said.len()) * turn / (times - 1);
            samples[start..][..said.len()].copy_from_slice(&said);
        }
        let spec = hound::WavSpec {
            channels,
            sample_rate: rate as u32,
            bits_per_sample: 16,
            sample_format: hound::SampleFormat::Int,
        };
        let mut file = Cursor::new(Vec::new());
        let mut writer = hound::WavWriter::new(&mut file, spec)?;
        for at in 0..samples.len() * rate / CLIP_RATE {
            (0..channels).try_for_each(|_| writer.write_sample(samples[at * CLIP_RATE / rate]))?;
        }
        writer.finalize()?;
        Ok(file.into_inner())
    };
    write().expect("the sample is a WAV")
}
