//! A case with its suite's defaults applied.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use model::support::secrets::values_in_settings;
use model::{ExpectedError, NewWarnings, ProbeChoice, Tolerances};
use pep440_rs::Version;

use super::args::ServeArgs;
use super::checks::CheckSpec;
use super::choice::EngineChoice;
use super::diagnostic::Span;
use super::engine::{Engine, Kind};
use super::file::When;
use super::gpu::GpuNeed;
use super::headers::Headers;
use super::{api_key, secrets};

#[derive(Debug, Clone)]
pub struct Case {
    /// The file's path in the suite, without the extension.
    pub name: String,
    pub span: Span,
    /// A model id or an absolute path. `None` if the launcher or the server knows the model.
    pub model: Option<String>,
    pub args: ServeArgs,
    pub env: BTreeMap<String, String>,
    pub tags: Vec<String>,
    pub api_key: Option<String>,
    pub headers: Headers,
    pub timeouts: Timeouts,
    /// `None` unless they differ from the suite's.
    pub tolerances: Option<Tolerances>,
    pub engine: Engine,
    pub gpu: Option<GpuNeed>,
    pub allow: Vec<ExpectedError>,
    pub new_warnings: NewWarnings,
    pub known_failure: Option<ExpectedError>,
    pub when: Vec<When>,
    pub checks: Vec<Check>,
    /// `None` leaves the choice to the command.
    pub probes: Option<ProbeChoice>,
    /// True if an import replaced the deployment's engine or left out its GPU.
    pub differs_from_source: bool,
}

#[derive(Debug, Clone)]
pub struct Check {
    pub spec: CheckSpec,
    pub span: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timeouts {
    pub boot: Duration,
    pub stall: Duration,
    pub request: Duration,
    pub settle: Duration,
    pub probes: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(count * 60);
        Self {
            boot: minutes(30),
            stall: minutes(10),
            request: minutes(2),
            settle: Duration::from_millis(500),
            probes: minutes(3),
        }
    }
}

impl Case {
    /// Returns the flags that reach vLLM, with those written into a launcher.
    pub fn all_flags(&self) -> ServeArgs {
        let launcher = self.engine.command.iter().flatten();
        // A launcher may hold a whole command line in one word, as `bash -c` does.
        let words = launcher.flat_map(|word| shell_words::split(word).unwrap_or_default());
        ServeArgs(words.chain(self.args.0.iter().cloned()).collect())
    }

    /// How many GPUs the case takes.
    pub fn gpu_count(&self) -> u32 {
        self.gpu
            .as_ref()
            .map_or(0, |need| need.count.unwrap_or_else(|| self.all_flags().gpu_count()))
    }

    pub fn local_model(&self) -> Option<&Path> {
        self.model.as_deref().map(Path::new).filter(|path| path.is_absolute())
    }

    /// Returns the key that a server which warmcheck starts must be given in `VLLM_API_KEY`.
    pub fn stated_api_key(&self) -> Option<&str> {
        if self.env.contains_key(api_key::VARIABLE) {
            return self.written_api_key();
        }
        // The server would inherit a padded key, which no request can match.
        let padded = self.inherited_api_key().filter(|key| api_key::trimmed(key) != *key);
        self.written_api_key().or(padded.map(api_key::trimmed))
    }

    /// Returns the key to send with requests.
    pub fn request_key(&self) -> Option<String> {
        let flags = self.all_flags();
        let key = self
            .written_api_key()
            .or(flags.value(&["--api-key"]))
            .or(self.env.get(api_key::VARIABLE).map(String::as_str))
            .or(self.inherited_api_key().map(api_key::trimmed));
        key.filter(|key| !key.is_empty()).map(str::to_owned)
    }

    pub fn request_headers(&self) -> Headers {
        self.engine.headers.with(&self.headers)
    }

    /// Moves the case to the engine that the command line names.
    pub fn move_to(&mut self, choice: &EngineChoice) -> anyhow::Result<()> {
        self.engine = choice.applied_to(&self.engine)?;
        if let EngineChoice::Url(_) = choice {
            // The case's time for a boot would be spent waiting for a server that is down.
            self.timeouts.boot = Timeouts::default().boot;
            let inherited = api_key::INHERITED.as_deref().map(api_key::trimmed);
            self.api_key = self.request_key().or(inherited.map(str::to_owned));
        }
        Ok(())
    }

    fn written_api_key(&self) -> Option<&str> {
        self.api_key.as_deref().or(self.engine.api_key.as_deref()).filter(|key| !key.is_empty())
    }

    fn inherited_api_key(&self) -> Option<&str> {
        let is_process = matches!(self.engine.kind, Kind::Environment | Kind::Command);
        if is_process { api_key::INHERITED.as_deref() } else { None }
    }

    pub(super) fn trim_api_keys(&mut self) {
        let in_whens = self.when.iter_mut().filter_map(|when| when.env.get_mut(api_key::VARIABLE));
        let keys = self.api_key.iter_mut().chain(self.env.get_mut(api_key::VARIABLE));
        keys.chain(in_whens.map(|key| &mut key.0)).for_each(api_key::trim);
        api_key::trim_flags(&mut self.args.0);
        for words in self.when.iter_mut().filter_map(|when| when.args.as_mut()) {
            api_key::trim_flags(&mut words.0);
        }
    }

    /// Returns every secret that the case holds, under any `[[when]]`.
    pub fn secrets(&self) -> Vec<String> {
        let mut found = secrets::in_variable_defaults(self.span.file_text());
        found.extend(self.api_key.clone().into_iter().chain(self.headers.secrets()));
        found.extend(secrets::in_engine(&self.engine));
        for launch in self.launches() {
            found.extend(secrets::in_launch(&launch.model, &launch.all_flags(), &launch.env));
        }
        for check in &self.checks {
            if let CheckSpec::Request(request) = &check.spec {
                found.extend(values_in_settings(&request.path));
            }
        }
        found
    }

    pub fn has_load(&self) -> bool {
        self.checks.iter().any(|check| matches!(check.spec, CheckSpec::Load(_)))
    }

    pub fn is_probed(&self) -> bool {
        self.probes.as_ref().is_some_and(|chosen| !chosen.0.is_empty())
    }

    pub fn depends_on_version(&self) -> bool {
        self.when.iter().any(|when| when.vllm.is_some())
    }

    /// The case under each `[[when]]` that holds for this version and GPU.
    pub fn on(&self, version: Option<&Version>, is_gpu: impl Fn(&str) -> bool) -> Self {
        // A nightly of 0.17 has 0.17's flags, though PEP 440 sorts it before the release.
        let release = version.map(Version::only_release);
        let holds = |when: &&When| {
            let in_range = when.vllm.as_ref().is_none_or(|range| {
                let names_a_nightly = range.0.iter().any(|limit| limit.version().any_prerelease());
                let version = if names_a_nightly { version } else { release.as_ref() };
                version.is_some_and(|version| range.0.contains(version))
            });
            in_range && (when.gpu.is_empty() || when.gpu.iter().any(|model| is_gpu(model)))
        };
        let mut case = self.clone();
        for when in self.when.iter().filter(holds) {
            case.change_launch(when);
            case.known_failure = when.known_failure.clone().or(case.known_failure);
            for check in &mut case.checks {
                if let CheckSpec::Load(load) = &mut check.spec
                    && (when.limits_for.is_empty()
                        || load.name.as_ref().is_some_and(|name| when.limits_for.contains(name)))
                {
                    load.limits.0.extend(&when.limits.0);
                }
            }
        }
        case
    }

    fn change_launch(&mut self, when: &When) {
        if let Some(words) = &when.args {
            self.args = ServeArgs(words.0.clone());
        }
        self.env.extend(when.env.iter().map(|(name, value)| (name.clone(), value.0.clone())));
    }

    /// Returns each way in which the server may be launched: as written, and under each `[[when]]`.
    /// A rule on `args` or `env` has to hold for all of them. They have no checks.
    pub(super) fn launches(&self) -> impl Iterator<Item = Self> {
        let written = Self { when: Vec::new(), checks: Vec::new(), ..self.clone() };
        std::iter::once(written.clone()).chain(self.when.iter().map(move |when| {
            let mut launch = written.clone();
            launch.span = when.span.clone().unwrap_or(launch.span);
            launch.change_launch(when);
            launch
        }))
    }
}
