//! Draft cases, and the checks that every draft passes before it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use model::support::secrets::{Secrets, is_secret_name};
use model::support::text::closest;
use suite::{Mount, is_variable_name};

use super::dropped::{Dropped, FORWARDED_TOKEN, NO_SERVER, OWN_GPUS};
use super::host_bound::HostBound;
use super::input::Input;
use super::options::ReplacedEngine;
use super::placeholders::{self, for_message, unknown_parts, unwritable_parts};
use super::shell::Files;
use super::{flags, templates};

const MAX_REFUSALS: usize = 50;
const MAX_CASES: usize = 500;

/// Everything that was imported from one input.
#[derive(Debug, Default)]
pub struct Import {
    pub cases: Vec<CaseDraft>,
    /// These parts were left out, and belong to no case.
    pub dropped: Dropped,
    /// All the reasons why the input cannot be imported, each with its place.
    refusals: Vec<String>,
    /// The input has these services, whether or not they were wanted.
    services: Vec<String>,
}

impl Import {
    pub(super) fn of(case: CaseDraft) -> Self {
        Self { cases: vec![case], ..Self::default() }
    }

    /// Adds what was read at `place`: a case, no server, or the reasons to refuse it.
    pub(super) fn add(&mut self, place: &str, read: Result<Option<CaseDraft>>) {
        match read {
            Ok(Some(case)) => {
                let case = CaseDraft { place: place.to_owned(), ..case };
                // A loop that restarts one server gives one case.
                let is_same = |it: &CaseDraft| {
                    (&it.place, &it.model, &it.args, &it.env, &it.engine)
                        == (&case.place, &case.model, &case.args, &case.env, &case.engine)
                };
                if !self.is_over_limit() && !self.cases.iter().any(is_same) {
                    self.cases.push(case);
                }
            }
            Ok(None) => self.dropped.add(place, NO_SERVER),
            Err(error) => {
                for reason in format!("{error:#}").lines() {
                    let refusal = for_message(&format!("{place}: {reason}"));
                    if self.refusals.len() <= MAX_REFUSALS && !self.refusals.contains(&refusal) {
                        self.refusals.push(refusal);
                    }
                }
            }
        }
    }

    /// Adds a named service, unless `--service` leaves it out.
    pub(super) fn add_service(
        &mut self,
        name: &str,
        place: &str,
        input: &Input,
        read: impl FnOnce() -> Result<Option<CaseDraft>>,
    ) {
        self.services.push(name.to_owned());
        if input.wants(name) && !self.is_over_limit() {
            let named = |case| CaseDraft { name: Some(name.to_owned()), ..case };
            self.add(place, read().map(|case| case.map(named)));
        }
    }

    /// Returns true once the input has too many servers, so that the rest need not be read.
    pub(super) fn is_over_limit(&self) -> bool {
        self.cases.len() > MAX_CASES
    }

    pub(super) fn require_nothing_refused(&self) -> Result<()> {
        ensure!(!self.is_over_limit(), "it has more than {MAX_CASES} servers; split it");
        match &self.refusals[..] {
            [] => Ok(()),
            [one] => bail!("{one}"),
            all if all.len() > MAX_REFUSALS => {
                bail!("\n  {}\n  and perhaps more", all.join("\n  "))
            }
            all => bail!("{} things stand in the way:\n  {}", all.len(), all.join("\n  ")),
        }
    }

    /// Keeps only the cases of the `wanted` services, if it names any.
    pub(super) fn narrow_to(&mut self, wanted: &[String]) -> Result<()> {
        if self.services.is_empty() {
            self.services = self.cases.iter().filter_map(|case| case.name.clone()).collect();
        }
        if let Some(unknown) = wanted.iter().find(|name| !self.services.contains(name)) {
            ensure!(!self.services.is_empty(), "its servers have no names; leave out --service");
            let similar = closest(unknown, self.services.iter().map(String::as_str));
            let advice = match similar {
                Some(name) => format!("did you mean {}?", for_message(name)),
                None => format!("it has {}", for_message(&self.services.join(", "))),
            };
            bail!("it has no service `{unknown}`; {advice}");
        }
        if !wanted.is_empty() {
            self.cases.retain(|case| case.name.as_ref().is_some_and(|name| wanted.contains(name)));
        }
        Ok(())
    }
}

/// A case that has not been written yet. Paths on the host are absolute.
#[derive(Debug, Clone, Default)]
pub struct CaseDraft {
    /// The name of the service or the container.
    pub name: Option<String>,
    /// Where the case stands in the input.
    pub place: String,
    /// `None` if only a launcher or an unreadable `--config` knows the model.
    pub model: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub wants_api_key: bool,
    pub engine: EngineDraft,
    /// How many GPUs the input names, or 0 if it asks for some without a number.
    /// [`CaseDraft::finish`] changes it to the number that the case takes.
    pub gpus: Option<u32>,
    pub gpu_models: Vec<String>,
    /// True for a container that could have asked for a GPU, and did not.
    pub asks_for_no_gpu: bool,
    /// A Dockerfile that is kept as it is starts from this image.
    pub base_image: Option<String>,
    /// The image sets these variables, so the case need not.
    pub image_env: BTreeMap<String, String>,
    pub files: Files,
    pub host_bound: HostBound,
    /// Set once `--engine` has replaced the input's own engine.
    pub replaced: Option<ReplacedEngine>,
    /// The user has to know these things before the case is of use.
    pub notes: Vec<String>,
    pub dropped: Dropped,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct EngineDraft {
    /// If set, this engine of the suite replaces all other fields.
    pub named: Option<String>,
    /// If set, this engine of the suite has the image, and the other fields are added to it.
    pub shared: Option<String>,
    pub image: Option<String>,
    /// The Dockerfile and its context.
    pub dockerfile: Option<(PathBuf, PathBuf)>,
    pub wheel: Option<String>,
    pub extras: Vec<String>,
    pub install: Vec<String>,
    /// The input asks for the newest version of these packages of `install`.
    pub upgraded: Vec<String>,
    pub index: Vec<String>,
    pub torch_backend: Option<String>,
    pub apt: Vec<String>,
    pub setup: Vec<String>,
    pub mounts: Vec<Mount>,
    pub workdir: Option<String>,
    pub command: Vec<String>,
}

impl EngineDraft {
    pub fn is_container(&self) -> bool {
        self.image.is_some() || self.dockerfile.is_some()
    }

    /// Returns true if a program such as `uv run` stands before the server's own command.
    pub fn has_runner(&self) -> bool {
        self.command.len() > 2
    }

    /// Returns where a path of the server's lies on the host.
    pub fn on_host(&self, path: &Path) -> Option<PathBuf> {
        if !self.is_container() {
            return Some(path.to_owned());
        }
        let holding = self.mounts.iter().filter(|mount| path.starts_with(&mount.container));
        let mount =
            holding.max_by_key(|mount| mount.container.len()).filter(|it| !it.is_volume())?;
        Some(
            Path::new(&mount.host)
                .iter()
                .chain(path.strip_prefix(&mount.container).ok()?)
                .collect(),
        )
    }
}

const HOLDS_SECRET: &str = "it holds a secret; add it back with ${NAME} in the secret's place";

/// Returns true if `text` shows a token or a password by its shape.
pub fn contains_secret(text: &str) -> bool {
    let text = placeholders::for_case(text);
    let text = for_message(&text);
    Secrets::default().mask(&text) != text
}

impl CaseDraft {
    /// Counts the GPUs, takes out every secret and what belongs to production's host, and refuses what is still unknown.
    pub fn finish(mut self) -> Result<Self> {
        self.choose_gpu_count();
        self.drop_host_bound();
        for (name, value) in std::mem::take(&mut self.env) {
            self.keep_or_drop_variable(name, placeholders::off_path(&value).to_owned());
        }
        for list in [&mut self.engine.install, &mut self.engine.index, &mut self.engine.setup] {
            for item in list.extract_if(.., |item| contains_secret(item)) {
                self.dropped.add(item, HOLDS_SECRET);
            }
        }
        let engine = &self.engine;
        let mounts: Vec<String> = engine.mounts.iter().map(Mount::to_string).collect();
        let mut refusals = Vec::new();
        let values = [
            ("the model", self.model.as_slice()),
            ("the image", engine.image.as_slice()),
            ("the working folder", engine.workdir.as_slice()),
            ("the wheel", engine.wheel.as_slice()),
            ("a mount", &mounts),
        ];
        for (what, value) in
            values.iter().flat_map(|(what, all)| all.iter().map(move |it| (what, it)))
        {
            refusals.extend(unknown_parts(value, what));
            if contains_secret(value) {
                refusals.push(format!("{what} holds a secret; take it out"));
            }
        }
        for (what, word) in flags::described([&engine.command[..], &self.args].concat()) {
            refusals.extend(unwritable_parts(&word, &what));
            if contains_secret(&word) {
                refusals.push(format!("{what} holds a secret; put $MY_TOKEN in its place"));
            }
        }
        for (what, value) in &values[..2] {
            refusals.extend(value.iter().filter_map(|it| templates::unfilled_name(it, what)));
        }
        refusals.extend(templates::unfilled_flags(&self.args));
        ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
        if let Some(image) = &engine.image {
            let is_name = !image.is_empty() && !image.contains(char::is_whitespace);
            ensure!(is_name && !image.ends_with(':'), "{image:?} is not an image's name");
        }
        Ok(self)
    }

    fn keep_or_drop_variable(&mut self, name: String, value: String) {
        let why = match name.as_str() {
            "CUDA_VISIBLE_DEVICES" | "NVIDIA_VISIBLE_DEVICES" | "CUDA_DEVICE_ORDER" => {
                OWN_GPUS.into()
            }
            "HF_TOKEN" | "HUGGING_FACE_HUB_TOKEN" | "HUGGINGFACE_HUB_TOKEN" => {
                FORWARDED_TOKEN.into()
            }
            "VLLM_API_KEY" => return self.replace_api_key(&name),
            _ if !is_variable_name(&name) => "not a name that a case can set".into(),
            _ if is_secret_name(&name) => {
                self.env.insert(name.clone(), placeholders::deferred(&name));
                return self.dropped.add_secret(&name, &name);
            }
            _ if contains_secret(&value) => HOLDS_SECRET.into(),
            _ => match unwritable_parts(&value, "it").pop() {
                None => return self.env.extend([(name, value)]),
                Some(why) => why,
            },
        };
        self.dropped.add(name, why);
    }

    pub fn replace_api_key(&mut self, given_by: &str) {
        self.wants_api_key = true;
        self.dropped.add(given_by, "a secret's value; `api_key` reads $VLLM_API_KEY, if it is set");
    }
}
