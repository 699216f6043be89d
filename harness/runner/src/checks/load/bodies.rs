//! Builds the JSON of a load's requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::plan::{SyntheticPlan, TextApi};

pub type Fields = Map<String, Value>;

/// vLLM shares cached prompts only among requests in which this field is equal.
pub const CACHE_SALT: &str = "cache_salt";

pub fn synthetic(plan: &SyntheticPlan, model: &str, prompt: String) -> anyhow::Result<Fields> {
    let text = match plan.api {
        TextApi::Chat if plan.images > 0 => {
            let mut parts = Vec::new();
            for _ in 0..plan.images {
                let url = random_picture(plan.image_size)?;
                parts.push(json!({"type": "image_url", "image_url": {"url": url}}));
            }
            parts.push(json!({"type": "text", "text": prompt}));
            json!([{"role": "user", "content": parts}])
        }
        TextApi::Chat => json!([{"role": "user", "content": prompt}]),
        TextApi::Completions | TextApi::Embeddings => prompt.into(),
    };
    let mut body = Fields::new();
    body.insert("model".into(), model.into());
    body.insert(plan.api.text_field().into(), text);
    if plan.api.generates() {
        body.insert("max_tokens".into(), plan.output_tokens.into());
        body.insert("ignore_eos".into(), true.into());
        body.insert("temperature".into(), 0.into());
        ask_for_stream(&mut body);
    }
    body.extend(plan.body.clone());
    Ok(body)
}

/// Only a stream shows when the first token came, and only its usage says how many there were.
pub fn ask_for_stream(body: &mut Fields) {
    body.insert("stream".into(), true.into());
    body.insert("stream_options".into(), json!({"include_usage": true}));
}

/// Makes a request that was sent before look new to vLLM's caches, without changing its answer.
pub fn make_unique(body: &mut Fields, with_salt: bool) {
    let unique = || Value::from(format!("{:032x}", fastrand::u128(..)));
    if with_salt {
        body.insert(CACHE_SALT.into(), unique());
    }
    let messages = body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
    let contents = messages.filter_map(|message| message.get_mut("content")?.as_array_mut());
    for part in contents.flatten().filter_map(Value::as_object_mut) {
        // vLLM knows a picture or a clip by its `uuid`, if it has one, and not by its content.
        if ["image_url", "audio_url", "video_url", "input_audio"]
            .iter()
            .any(|it| part.contains_key(*it))
        {
            part.insert("uuid".into(), unique());
        }
    }
}

/// Returns the data URL of a square PNG of random pixels.
fn random_picture(size: usize) -> anyhow::Result<String> {
    let (mut file, mut pixels) = (Vec::new(), vec![0; 3 * size * size]);
    fastrand::fill(&mut pixels);
    let mut encoder = png::Encoder::new(&mut file, size.try_into()?, size.try_into()?);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::NoCompression);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    let mut url = "data:image/png;base64,".to_owned();
    BASE64_STANDARD.encode_string(file, &mut url);
    Ok(url)
}
