//! Tells from an input's text what kind of file it is.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use model::pattern;
use regex::Regex;
use serde_json::Value;

use super::input::Input;
use super::{config, yaml};

const RENDER_THE_CHART: &str =
    "import what the chart makes of it: `helm template CHART -f VALUES | warmcheck import -`";

/// This matches a first line, after comments, that only YAML or JSON starts with.
static YAML: LazyLock<Regex> =
    pattern!(r#"^(\s*#.*\n)*\s*(---|%YAML|\{\s*"|["']?[\w.-]+["']?[ \t]*:(\s|$))"#);
static DOCKERFILE: LazyLock<Regex> = pattern!(r"^(\s*#.*\n)*\s*(?i:FROM|ARG)[ \t]+\S");
static UNIT: LazyLock<Regex> = pattern!(r"^(\s*[#;].*\n)*\s*\[(Unit|Service|Install)\][ \t]*\n");
static CHART_TEMPLATE: LazyLock<Regex> =
    pattern!(r"(?m)^[^#\n]*\{\{[^}\n]*\.(Values|Release|Chart)\b");
static STACK_VALUES: LazyLock<Regex> = pattern!(r#"\bservingEngineSpec["']?\s*:"#);

pub enum Format {
    Compose,
    Kubernetes(Vec<Value>),
    /// The chart's `servingEngineSpec`.
    ProductionStack(Value),
    Recipe(Value),
    Config,
    Dockerfile,
    Unit,
    Script,
}

impl Format {
    pub fn of(input: &Input) -> Result<Self> {
        let text = &input.text;
        // production-stack's own values hold a few such marks, which its chart fills in later.
        ensure!(
            !CHART_TEMPLATE.is_match(text) || STACK_VALUES.is_match(text),
            "it is a template of a Helm chart; {RENDER_THE_CHART}"
        );
        if DOCKERFILE.is_match(text) {
            return Ok(Self::Dockerfile);
        }
        if UNIT.is_match(text) {
            return Ok(Self::Unit);
        }
        if !YAML.is_match(text) {
            return Ok(Self::Script);
        }
        let mut documents = yaml::documents(text)?;
        if documents.iter().any(|it| it["kind"].is_string() && it["apiVersion"].is_string()) {
            return Ok(Self::Kubernetes(documents));
        }
        ensure!(
            documents.len() <= 1,
            "it has several YAML documents, and none is a Kubernetes object; import each by itself"
        );
        let root = documents.pop().unwrap_or_default();
        // As a dependency of another chart, production-stack has its values one level down.
        let levels = yaml::entries(&root).map(|(_, value)| value);
        let stack = [&root].into_iter().chain(levels).find_map(|it| it.get("servingEngineSpec"));
        if let Some(values) = stack {
            return Ok(Self::ProductionStack(values.clone()));
        }
        if root.get("services").is_some() {
            return Ok(Self::Compose);
        }
        if root["model"]["model_id"].is_string() && root["meta"].is_object() {
            return Ok(Self::Recipe(root));
        }
        match config::foreign_key(&root) {
            Some(key) => bail!(
                "it is no manifest, compose file or recipe, and its `{key}` is not one of vLLM's \
                 flags; if it holds a Helm chart's values, {RENDER_THE_CHART}"
            ),
            None if root["model"].is_string() => Ok(Self::Config),
            None => bail!(
                "it names no `model`. If it is for vLLM's --config, import a line such as \
                 `vllm serve MODEL --config FILE`; if it holds a Helm chart's values, \
                 {RENDER_THE_CHART}"
            ),
        }
    }
}
