//! The runners that a suite asks for, and which cases each would run.

use std::collections::BTreeMap;

use model::gpu::{name_matches, slug};
use model::support::text::count;
use serde_json::{Value, json};

use super::case::PlannedCase;
use super::hardware::max_gpus;

/// Lists a runner for each GPU in the comma list `named`, or else for each that the cases name. `label`
/// picks the runner, and `require` is what `report --require` calls it.
pub fn matrix(plan: &[PlannedCase], named: &str) -> Value {
    let runner = |(label, require): (String, &str)| json!({ "label": label, "require": require, "gpu": label != "cpu" });
    json!({ "include": runners(plan, named).into_iter().map(runner).collect::<Vec<_>>() })
}

/// Returns a table with a line for each case and a column for each runner. It begins with its header.
pub fn cases_by_gpu(plan: &[PlannedCase], named: &str) -> Vec<Vec<String>> {
    let runners = runners(plan, named);
    let titles = runners.values().map(|model| if model.is_empty() { "any GPU" } else { model });
    let mut table = vec![["case"].into_iter().chain(titles).map(str::to_owned).collect()];
    for PlannedCase { case, .. } in plan {
        let cell = |gpu: &&str| {
            let is_model = |model: &str| name_matches(model, gpu) || name_matches(gpu, model);
            let Some(need) = &case.gpu else { return "on the CPU".to_owned() };
            if *gpu == "cpu"
                || !need.models.is_empty() && !need.models.iter().any(|it| is_model(it))
            {
                return "-".to_owned();
            }
            let gpus = count(max_gpus(case, None, is_model) as usize, "GPU");
            // Only the runner knows its GPU's memory, capability and driver.
            let asks_more =
                need.memory.is_some() || need.capability.is_some() || need.driver.is_some();
            if asks_more { format!("{gpus}, if it fits") } else { gpus }
        };
        table.push([case.name.clone()].into_iter().chain(runners.values().map(cell)).collect());
    }
    table
}

/// Returns each runner's model of GPU, by its label.
fn runners<'a>(plan: &'a [PlannedCase], named: &'a str) -> BTreeMap<String, &'a str> {
    let needs = || plan.iter().filter_map(|planned| planned.case.gpu.as_ref());
    let mut models = distinct(named.split(','));
    if models.is_empty() {
        let all = distinct(needs().flat_map(|need| &need.models).map(String::as_str));
        // The runner for "RTX 5090" serves the cases that say "5090" too.
        let serves = |other: &str, model: &str| {
            name_matches(model, other) && (!name_matches(other, model) || other < model)
        };
        models = all.clone();
        models.retain(|_, model| !all.values().any(|other| serves(other, model)));
    }
    if models.is_empty() {
        let (label, require) = if needs().next().is_some() { ("gpu", "") } else { ("cpu", "cpu") };
        models.insert(label.to_owned(), require);
    }
    models
}

/// Returns the models by their labels, once each.
fn distinct<'a>(models: impl Iterator<Item = &'a str>) -> BTreeMap<String, &'a str> {
    let labelled = models.map(|model| (slug(model), model.trim()));
    labelled.filter(|(label, _)| !label.is_empty()).collect()
}
