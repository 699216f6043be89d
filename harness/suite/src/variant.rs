//! A named change to a case: its flags, variables, model, engine or need of a GPU.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::api_key;
use super::args::ServeArgs;
use super::case::Case;
use super::choice::EngineChoice;
use super::contradictions::contradictions;
use super::engine::Kind;
use super::engine_table::EngineTable;
use super::values::{Scalar, TextOr, Words};

/// Changes any case. A table with no keys stands for the case as it is written.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct VariantTable {
    /// These flags are added, and replace the case's flags of the same names.
    pub set_args: Words,
    /// These flags are removed with their values.
    pub remove_args: Words,
    /// These variables are laid over the case's `env`.
    pub env: BTreeMap<String, Scalar>,
    /// Replaces the case's `model`.
    pub model: Option<String>,
    /// Replaces the case's engine: a name, a version, image:REFERENCE, wheel:REQUIREMENT or a table.
    pub engine: Option<TextOr<EngineTable>>,
    /// `false` drops the case's `[gpu]`, so that it runs on a machine that has none.
    pub gpu: Option<bool>,
}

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
            case.engine = choice.applied_to(&own.engine)?;
        }
        let changes_launch =
            !self.set_args.0.is_empty() || !self.remove_args.0.is_empty() || !self.env.is_empty();
        ensure!(
            !changes_launch || !matches!(case.engine.kind, Kind::Remote { .. }),
            "a server at `url` is running already, so its flags and variables cannot be changed"
        );
        // A launcher that places the port is given nothing more, so the change could have no effect.
        for (placeholder, is_needed) in
            [("{model}", self.model.is_some()), ("{args}", !self.set_args.0.is_empty())]
        {
            let is_placed =
                case.engine.command.iter().flatten().any(|word| word.contains(placeholder));
            if is_needed && case.engine.places_port() && !is_placed {
                bail!(
                    "the change would not reach the server; place {placeholder} in the engine's `command`"
                );
            }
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
        api_key::trim_case(&mut case);
        if let Some(contradiction) = contradictions(&case).first() {
            bail!("{}", contradiction.message);
        }
        Ok(case)
    }

    /// Returns a flag of `remove_args` that none of `cases` has, which is likely a typo.
    pub fn unused_removal(&self, cases: &[Case]) -> Option<String> {
        let has = |case: &Case, flag: &ServeArgs| {
            let conditional = case.when.iter().filter_map(|when| when.args.as_ref());
            let mut forms =
                conditional.map(|words| ServeArgs(words.0.clone())).chain([case.all_flags()]);
            forms.any(|args| args.without(flag) != args)
        };
        let mut names = self.remove_args.flags().into_iter().map(|(name, _)| name);
        names.find(|name| !cases.iter().any(|case| has(case, &ServeArgs(vec![name.clone()]))))
    }
}
