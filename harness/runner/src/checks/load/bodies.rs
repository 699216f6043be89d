//! Builds the JSON of a load's requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::plan::{SyntheticPlan, TextApi};
use crate::checks::wire::call::ask_for_stream;

pub type Fields = Map<String, Value>;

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
