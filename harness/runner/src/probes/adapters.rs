//! Each LoRA adapter changes the model's answer as it did on OLD, alone and in a batch with the others.

use futures_util::future::join_all;
use model::{Reading, RuleKind};
use serde_json::json;

use super::material::STORY;
use super::prober::Prober;
use super::target::scored;

pub async fn run(p: &Prober<'_>) -> Option<()> {
    p.note("the adapters", None, Reading::Members(p.can.adapters.iter().cloned().collect()));
    let ask = async |model: &String| {
        let name = if *model == p.server.model {
            "the base model".to_owned()
        } else {
            format!("the adapter {model}")
        };
        p.send(&name, p.write(STORY, scored(json!({"model": model, "max_tokens": 8})))).await
    };
    let fitting = (p.seconds_left() / 2.0 / p.can.cost(1, 40, 8)) as usize;
    let adapters = p.can.adapters.iter().take(p.size("adapters", fitting.max(1)));
    let models: Vec<&String> = [&p.server.model].into_iter().chain(adapters).collect();
    let mut alone = Vec::new();
    for model in &models {
        alone.push(ask(model).await);
    }
    let base = alone[0].as_ref()?;
    for (alone, together) in
        alone.iter().zip(join_all(models.iter().copied().map(ask)).await).skip(1)
    {
        let (Some(alone), Some(together)) = (alone, together) else { continue };
        p.record(alone);
        let differs = alone.reply["choices"] != base.reply["choices"];
        p.rule(
            RuleKind::Numeric,
            alone,
            differs,
            &format!("{} answers exactly as the base model does", alone.name),
        );
        p.same_answer(
            alone,
            &together,
            &format!("{} gives another answer in a batch with the base model", alone.name),
        );
    }
    Some(())
}
