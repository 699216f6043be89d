//! Where a command's cases come from: a suite, `--serve`, `--import`, or a running server.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use import::{CaseDraft, Input, SharedEngines};
use model::support::places::absolute;
use model::support::text::{is_url, sanitize};
use pep440_rs::Version;
use runner::engine::docker;
use runner::execute::reach;
use runner::gpu::Inventory;
use suite::{EngineChoice, Headers, SourceTable, SuiteTexts, WHICH_CASES};

use super::import::files::{cannot_import, destination, read_input};
use super::options::{HOW_TO_TEST, SiteOptions};
use super::runtime::runtime;
use crate::output::err;
use crate::workflow::Workspace;

/// The settings that stand in for warmcheck.toml give their engine this name.
const ENGINE: &str = "vllm";

#[derive(Debug, clap::Args)]
pub struct SourceOptions {
    /// In place of a suite, test this model with these flags, written as after `vllm serve`
    #[arg(long, value_name = "MODEL FLAGS", allow_hyphen_values = true, help_heading = WHICH_CASES)]
    serve: Option<String>,
    /// In place of a suite, test the servers of this deployment file, read as by `warmcheck import`
    #[arg(long, value_name = "FILE", conflicts_with = "serve", help_heading = WHICH_CASES)]
    import: Option<PathBuf>,
    /// Send this header with every request, such as 'X-Team: search'. The API key comes from VLLM_API_KEY
    #[arg(long, value_name = "NAME: VALUE", conflicts_with = "slurm", help_heading = HOW_TO_TEST)]
    header: Vec<String>,
}

/// What a bare version stands for on this machine.
#[derive(Clone, Copy, PartialEq)]
enum Packaging {
    Image,
    Wheel,
    CpuBuild,
}

impl SourceOptions {
    /// `engines` are those that the command line names.
    pub fn open(&self, root: &Path, engines: &[&str], site: &SiteOptions) -> Result<Workspace> {
        let mut headers = Headers::default();
        for line in &self.header {
            // clap would repeat a faulty value, and it may be a secret.
            headers = headers
                .with(&line.parse().map_err(anyhow::Error::msg).context("--header is malformed")?);
        }
        let has_cases = || suite::case_files(root).is_ok_and(|files| !files.is_empty());
        let imported =
            |input, failure: &str| self.imported(input, engines, site).context(failure.to_owned());
        let texts = match (&self.serve, &self.import, engines.iter().find(|it| is_url(it))) {
            (Some(line), ..) => Some(imported(serve_input(line), "cannot read --serve")?),
            (_, Some(file), _) => Some(imported(read_input(file)?, &cannot_import(file))?),
            (.., Some(url)) if !has_cases() => {
                let model = served_model(url, &headers)?;
                if engines.iter().all(|it| is_url(it)) {
                    Some(running_server(&model, url))
                } else {
                    Some(imported(
                        serve_input(&shell_words::quote(&model)),
                        "cannot boot the server's model",
                    )?)
                }
            }
            _ => None,
        };
        ensure!(
            texts.is_some() || root.is_dir(),
            "there is no suite at {}; name a model with --serve, or write a suite with `warmcheck import` or `warmcheck init`",
            root.display()
        );
        Workspace::of(root, texts, &headers, Inventory::discover(site.machine.gpus.as_deref()))
    }

    fn imported(&self, input: Input, engines: &[&str], site: &SiteOptions) -> Result<SuiteTexts> {
        let packaging = Packaging::here(site)?;
        let versions: Vec<&str> =
            engines.iter().copied().filter(|it| it.parse::<Version>().is_ok()).collect();
        let needs_vllm = !versions.is_empty() || engines.is_empty() && self.import.is_none();
        // An image that the user names is tested as it is.
        let with_audio = needs_vllm || !engines.iter().any(|it| it.starts_with("image:"));
        let mut texts =
            SuiteTexts { settings: packaging.settings(with_audio), ..SuiteTexts::default() };
        let (shared, here) = (SharedEngines::parse(&texts.settings)?, Path::new("."));
        let mut notes = Vec::new();
        for mut case in import::read(input)?.cases {
            let keeps_image = case.engine.is_container() && packaging == Packaging::Image;
            let is_replaced = self.import.is_none() || needs_vllm && !keeps_image;
            let mut source = SourceTable { file: "-".to_owned(), ..SourceTable::default() };
            if is_replaced {
                (source.engine, source.no_gpu) =
                    (Some(ENGINE.to_owned()), packaging == Packaging::CpuBuild);
                case.apply_options(&source, &shared)?;
            }
            // With --serve nothing was deployed, so the case records no replaced engine.
            if self.import.is_none() {
                (source.engine, source.no_gpu) = (None, false);
            }
            notes.extend(remarks(&case, self.import.is_some()));
            let stem = case.file_stem();
            let mut names =
                [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
            let name = names.find(|name| !texts.cases.contains_key(name)).unwrap_or_default();
            texts.cases.insert(name, case.render(&source, &destination(here, here)));
        }
        if needs_vllm {
            err(packaging.describe(&versions, site));
        }
        notes.iter().for_each(|note| err(sanitize(&format!("note: {note}"))));
        Ok(texts)
    }
}

fn remarks(case: &CaseDraft, is_deployment: bool) -> Vec<String> {
    let dropped = case.dropped.lines().into_iter().map(|line| format!("left out {line}"));
    let is_about_flags = |line: &String| line.starts_with("left out -");
    dropped.filter(|line| is_deployment || is_about_flags(line)).chain(case.advice()).collect()
}

/// Takes a line with or without its `vllm serve`.
fn serve_input(line: &str) -> Input {
    let text = if line.contains("vllm serve ") {
        line.to_owned()
    } else {
        format!("vllm serve {}", line.trim())
    };
    Input { text, path: absolute(Path::new("-")), services: Vec::new() }
}

/// Makes a case that takes whichever model its server has.
fn running_server(model: &str, url: &str) -> SuiteTexts {
    let name = CaseDraft { model: Some(model.to_owned()), ..CaseDraft::default() }.file_stem();
    let url = toml::Value::from(url.trim().replace("${", "$${"));
    SuiteTexts {
        cases: [(name, format!("probes = true\nengine.url = {url}"))].into(),
        ..SuiteTexts::default()
    }
}

fn served_model(url: &str, headers: &Headers) -> Result<String> {
    let choice = EngineChoice::parse(url, &Default::default(), &[])?;
    let mut case = running_server("", url).load().0.cases.pop().context("the URL is malformed")?;
    case.move_to(&choice)?;
    case.headers = headers.clone();
    Ok(runtime()?.block_on(reach(&case))?.unwrap_or_default())
}

impl Packaging {
    fn here(site: &SiteOptions) -> Result<Self> {
        let inventory = Inventory::discover(site.machine.gpus.as_deref())?;
        let has_docker = || {
            anyhow::Ok(
                runtime()?
                    .block_on(docker::examine())
                    .is_ok_and(|it| it.verify_gpu_requests().is_ok()),
            )
        };
        Ok(match (site.kubernetes, site.slurm, inventory.gpus().is_empty()) {
            (true, ..) => Self::Image,
            (_, true, _) => Self::Wheel,
            (.., true) => Self::CpuBuild,
            _ if has_docker()? => Self::Image,
            _ => Self::Wheel,
        })
    }

    /// Says what `versions` stand for, and why.
    fn describe(self, versions: &[&str], site: &SiteOptions) -> String {
        let (what, why) = match self {
            Self::Image => ("image", ""),
            Self::Wheel if site.slurm => ("wheel", ""),
            Self::Wheel => ("wheel", ", since there is no usable Docker here"),
            Self::CpuBuild => ("CPU build", ", since there is no GPU here"),
        };
        let versions =
            if versions.is_empty() { "(the newest)".to_owned() } else { versions.join(" and ") };
        format!("using the {what} of vLLM {versions}{why}")
    }

    /// Nobody knows before the boot whether the model takes speech, so vLLM gets what that needs.
    fn settings(self, with_audio: bool) -> String {
        let extras = if with_audio { "extras = 'audio'" } else { "" };
        let source = match self {
            Self::Image => "image = 'vllm/vllm-openai:latest'",
            Self::Wheel => "wheel = 'vllm'",
            // By itself, a CPU build takes most of the free memory for its KV cache.
            Self::CpuBuild => {
                "wheel = 'vllm'\nbuild = 'cpu'\n[defaults.env]\n\
                VLLM_CPU_KVCACHE_SPACE = '${VLLM_CPU_KVCACHE_SPACE:-4}'\nVLLM_HOST_IP = '127.0.0.1'"
            }
        };
        format!("[engines.{ENGINE}]\n{extras}\n{source}\n")
    }
}
