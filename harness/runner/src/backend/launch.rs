//! What every back end is told about the server to start, and the words and variables they share.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use model::Progress;
use model::gpu::Gpu;
use model::support::secrets::Secrets;
use suite::Case;
use tokio_util::sync::CancellationToken;

/// The variables that place compile caches, each with its folder.
pub const COMPILE_CACHES: [(&str, &str); 4] = [
    ("VLLM_CACHE_ROOT", "vllm"),
    ("TORCHINDUCTOR_CACHE_DIR", "inductor"),
    ("TRITON_CACHE_DIR", "triton"),
    ("FLASHINFER_WORKSPACE_BASE", "flashinfer"),
];

/// Where the compile caches are if no variable places them.
pub const USUAL_COMPILE_CACHES: [&str; 4] =
    ["~/.cache/vllm", "~/.cache/flashinfer", "~/.triton", "/tmp/torchinductor_*"];

pub struct Launch<'a> {
    /// The case, with its `[[when]]` tables applied.
    pub case: &'a Case,
    pub gpus: &'a [Gpu],
    /// The kind of GPU that the job has, even if this side of a comparison uses none.
    pub job_gpu: Option<&'a Gpu>,
    /// True if the server is compared with others of the same case, which must have the same machine.
    pub is_compared: bool,
    /// warmcheck's own time-outs end the server within this time.
    pub longest_life: Duration,
    /// True if the server starts with no compiled graphs, and keeps none.
    pub empty_compile_cache: bool,
    pub offline: bool,
    pub secrets: &'a Secrets,
    pub progress: &'a Progress,
    pub interrupt: &'a CancellationToken,
}

impl Launch<'_> {
    /// Returns the variables that warmcheck sets for every server. The case's own override them.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let mut variables = vec![("PYTHONUNBUFFERED", "1"), ("VLLM_NO_USAGE_STATS", "1")];
        if self.offline {
            variables.push(("HF_HUB_OFFLINE", "1"));
        }
        if let Some(key) = self.case.stated_api_key() {
            variables.push(("VLLM_API_KEY", key));
        }
        variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// Returns remarks on settings of the case that will not reach the server.
    pub fn notes(&self) -> Vec<String> {
        let engine = &self.case.engine;
        let places_args = engine.command.iter().flatten().any(|word| word.contains("{args}"));
        if engine.places_port() && !places_args && !self.case.args.0.is_empty() {
            let note = "`args` did not reach the server; place {args} in the engine's `command`";
            return vec![note.to_owned()];
        }
        Vec::new()
    }
}

/// Returns the server's command. Every image from 0.8 on understands the default, `vllm serve`.
pub fn command_line(case: &Case, host: &str, port: u16) -> Vec<String> {
    let mut words =
        case.engine.command.clone().unwrap_or_else(|| vec!["vllm".into(), "serve".into()]);
    let port = port.to_string();
    if case.engine.places_port() {
        let model = case.model.as_deref().unwrap_or_default();
        let fill_placeholders = |word: String| match word.as_str() {
            "{args}" => case.args.0.clone(),
            _ => {
                let word =
                    word.replace("{port}", &port).replace("{host}", host).replace("{model}", model);
                vec![word.replace("{args}", &shell_words::join(&case.args.0))]
            }
        };
        return words.into_iter().flat_map(fill_placeholders).collect();
    }
    // The old module takes the model only as a flag.
    let is_module = words
        .last()
        .is_some_and(|word| word.starts_with("vllm.entrypoints.") && word.ends_with("api_server"));
    words.extend((is_module && case.model.is_some()).then(|| "--model".to_owned()));
    words.extend(case.model.clone());
    words.extend(["--host", host, "--port", &port].map(String::from));
    words.extend(case.args.0.clone());
    words
}

/// Fails if the case's model is a path that does not exist, unless a setup command may make it.
pub fn verify_local_model(case: &Case) -> Result<()> {
    if let Some(model) = case.local_model()
        && case.engine.setup.is_empty()
        && !model.exists()
    {
        let model = model.display();
        bail!("the model {model} does not exist on this machine; put it there, or correct `model`");
    }
    Ok(())
}
