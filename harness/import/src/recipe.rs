//! A model's file in vLLM's recipes.

use anyhow::Result;
use serde_json::Value;

use super::draft::{CaseDraft, Import};
use super::input::{HostEnv, Input};
use super::shell::{Start, base_name};
use super::yaml::{entries, is_true, items, text, words};

/// Makes a case of the default variant, or of those that `--service` names.
pub fn read(root: &Value, input: &Input, host_env: &dyn HostEnv) -> Import {
    let slug = base_name(text(&root["model"]["model_id"])).to_lowercase();
    let mut import = Import::default();
    let default = &root["variants"]["default"];
    import.add_service(&slug, "its default variant", input, || case(root, default, host_env));
    for (key, variant) in entries(&root["variants"]).filter(|(key, _)| *key != "default") {
        let name = format!("{slug}-{key}");
        if input.services.is_empty() {
            import.dropped.add(&name, "another variant; import it with --service");
        } else {
            let place = format!("variant {key}");
            import.add_service(&name, &place, input, || case(root, variant, host_env));
        }
    }
    import
}

fn case(root: &Value, variant: &Value, host_env: &dyn HostEnv) -> Result<Option<CaseDraft>> {
    let (model, strategy) = (&root["model"], &root["strategy_overrides"]["single_node_tp"]);
    let own = |key: &str| variant.get(key).unwrap_or(&model[key]);
    let mut draft = CaseDraft::default();
    let mut args = vec![text(own("model_id")).to_owned()];
    args.extend(words(&model["base_args"])?);
    args.extend(words(&variant["extra_args"])?);
    if let Some(size) = variant["tp"].as_str().or(strategy["tp"].as_str()) {
        args.extend(["--tensor-parallel-size".to_owned(), size.to_owned()]);
    } else if !args.iter().any(|word| word.starts_with("--tensor-parallel") || word == "-tp") {
        let memory =
            variant["vram_minimum_gb"].as_str().map(|size| format!(", for {size} GB in all"));
        draft.notes.push(format!(
            "The recipe leaves the number of GPUs to your hardware{}. Add --tensor-parallel-size \
             and raise [gpu] count if one is too small.",
            memory.unwrap_or_default()
        ));
    }
    args.extend(words(&strategy["extra_args"])?);
    let mut variables = vec![&model["base_env"], &variant["extra_env"], &strategy["extra_env"]];
    for (name, feature) in entries(&root["features"]) {
        if items(&root["opt_in_features"]).iter().any(|it| it == name) {
            draft.dropped.add(format!("feature {name}"), "the recipe has it off by default");
        } else if feature.get("args").is_none() {
            draft.dropped.add(format!("feature {name}"), "it has no plain `args`; add yours");
        } else {
            args.extend(words(&feature["args"])?);
            variables.push(&feature["env"]);
        }
    }
    if own("default_frontend") == "rust" {
        draft.env.insert("VLLM_USE_RUST_FRONTEND".to_owned(), "1".to_owned());
    }
    for (name, value) in variables.into_iter().flat_map(entries) {
        draft.env.insert(name.clone(), text(value).to_owned());
    }
    for (name, _) in
        entries(&root["hardware_overrides"]).chain(entries(&variant["hardware_overrides"]))
    {
        draft.dropped.add(format!("the overrides for {name}"), "add those of your GPU by hand");
    }
    let image = own("docker_image");
    draft.engine.image = image.as_str().or(image["nvidia"].as_str()).map(str::to_owned);
    add_dependencies(&mut draft, root);
    if draft.engine.image.is_none() {
        let least =
            own("min_vllm_version").as_str().filter(|it| it.parse::<pep440_rs::Version>().is_ok());
        let wanted = draft.engine.wheel.take().filter(|wheel| wheel != "vllm");
        draft.engine.wheel =
            wanted.or(Some(least.map_or("vllm".into(), |it| format!("vllm>={it}"))));
    }
    if is_true(own("nightly_required")) {
        draft.notes.push("The recipe needs a nightly build of vLLM. Check [engine].".to_owned());
    }
    draft.read_args(args, std::path::Path::new("/nowhere"), host_env)?;
    draft.finish().map(Some)
}

fn add_dependencies(draft: &mut CaseDraft, root: &Value) {
    for (dependency, number) in items(&root["dependencies"]).iter().zip(1..) {
        let brands = items(&dependency["brand"]);
        let is_for_nvidia =
            brands.is_empty() || brands.iter().any(|it| text(it).eq_ignore_ascii_case("nvidia"));
        let what = format!("dependency {number}");
        if is_true(&dependency["optional"]) || !is_for_nvidia {
            draft.dropped.add(what, "it is optional, or for other hardware");
            continue;
        }
        let trace = Start::default().script(text(&dependency["command"]));
        if !trace
            .is_ok_and(|trace| trace.steps.iter().all(|step| draft.engine.take_over_install(step)))
        {
            draft.dropped.add(what, "it is more than a plain install; put it in `setup` by hand");
        }
    }
}
