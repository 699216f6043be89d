//! A named change to a case: its flags, variables, model, engine or need of a GPU.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use model::support::secrets::values_in_settings;

use super::args::ServeArgs;
use super::case::Case;
use super::choice::EngineChoice;
use super::contradictions::contradictions;
use super::engine::Kind;
use super::secrets;

#[derive(Debug, Clone, Default)]
pub struct Variant {
    pub set_args: ServeArgs,
    pub remove_args: ServeArgs,
    pub env: BTreeMap<String, String>,
    pub model: Option<String>,
    pub engine: Option<EngineChoice>,
    pub drops_gpu: bool,
}

impl Variant {
    pub fn applied_to(&self, own: &Case) -> Result<Case> {
        let mut case = own.clone();
        if let Some(choice) = &self.engine {
            case.move_to(choice)?;
        }
        let changes_launch =
            !self.set_args.0.is_empty() || !self.remove_args.0.is_empty() || !self.env.is_empty();
        ensure!(
            !changes_launch || !matches!(case.engine.kind, Kind::Remote { .. }),
            "a server at `url` is running already, so its flags and variables cannot be changed"
        );
        // A launcher that places the port is given nothing more, so the change could have no effect.
        let needed = [("{model}", self.model.is_some()), ("{args}", !self.set_args.0.is_empty())];
        for (placeholder, is_needed) in needed {
            ensure!(
                !is_needed || !case.engine.places_port() || case.engine.places(placeholder),
                "the change would not reach the server; place {placeholder} in the engine's `command`"
            );
        }
        let changed = |args: &ServeArgs| args.without(&self.remove_args).with(&self.set_args);
        case.args = ServeArgs::default();
        let in_launcher = case.all_flags();
        ensure!(
            in_launcher.without(&self.remove_args) == in_launcher,
            "`remove_args` names a flag of the engine's `command`; move it to the case's `args`"
        );
        case.args = changed(&own.args);
        case.env.extend(self.env.clone());
        for when in &mut case.when {
            when.env.retain(|name, _| !self.env.contains_key(name));
            if let Some(words) = &mut when.args {
                words.0 = changed(&ServeArgs(words.0.clone())).0;
            }
        }
        case.model = self.model.clone().or(case.model);
        if self.drops_gpu {
            case.gpu = None;
        }
        case.trim_api_keys();
        if let Some(first) = contradictions(&case).first() {
            bail!("{}; {}", first.message, first.help.as_deref().unwrap_or_default());
        }
        Ok(case)
    }

    /// Returns a flag of `remove_args` that none of `cases` has, which is likely a typo.
    pub fn unused_removal(&self, cases: &[Case]) -> Option<String> {
        let all_flags: Vec<ServeArgs> =
            cases.iter().flat_map(Case::launches).map(|launch| launch.all_flags()).collect();
        let is_unused = |name: &String| {
            all_flags.iter().all(|flags| flags.without(&ServeArgs(vec![name.clone()])) == *flags)
        };
        self.remove_args.flags().into_iter().map(|(name, _)| name).find(is_unused)
    }

    pub fn secrets(&self) -> Vec<String> {
        let in_engine = match &self.engine {
            Some(EngineChoice::Named(engine)) => secrets::in_engine(engine),
            Some(
                EngineChoice::Image(text) | EngineChoice::Wheel(text) | EngineChoice::Url(text),
            ) => values_in_settings(text),
            Some(EngineChoice::Version(_)) | None => Vec::new(),
        };
        [in_engine, secrets::in_launch(&self.model, &self.set_args, &self.env)].concat()
    }
}
