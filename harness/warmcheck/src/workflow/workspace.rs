//! A suite that has no errors, and the machine that it is about to run on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use model::support::secrets::Secrets;
use runner::checks::{self, PreparedCheck, Replays};
use runner::gpu::Inventory;
use runner::plan::{self, PlannedCase};
use suite::{Case, Diagnostics, EngineChoice, Headers, Suite, SuiteTexts, Variant};

pub struct Workspace {
    pub root: PathBuf,
    pub suite: Suite,
    /// The suite's text if it came from the command line. The files in `root` are then not read.
    pub texts: Option<SuiteTexts>,
    pub secrets: Secrets,
    pub inventory: Inventory,
    /// The checks of each of the suite's cases.
    checks: Vec<Vec<PreparedCheck>>,
}

impl Workspace {
    /// Fails with all of the suite's errors at once, as [`Diagnostics`]. `gpus` is the value of `--gpus`.
    pub fn open(root: &Path, gpus: Option<&str>) -> Result<Self> {
        Self::of(root, None, &Headers::default(), Inventory::discover(gpus))
    }

    /// Opens the suite that `texts` describe, or else the one in `root`. Every case sends `headers`.
    pub fn of(
        root: &Path,
        texts: Option<SuiteTexts>,
        headers: &Headers,
        inventory: Result<Inventory>,
    ) -> Result<Self> {
        let (mut suite, mut diagnostics) =
            texts.as_ref().map_or_else(|| suite::load(root), |it| Ok(it.load()))?;
        suite.cases.iter_mut().for_each(|case| case.headers = case.headers.with(headers));
        let (mut checks, mut replays) = (Vec::new(), Replays::default());
        for case in &suite.cases {
            match checks::prepare(&case.checks, &mut replays) {
                Ok(prepared) => checks.push(prepared),
                Err(found) => diagnostics.extend(found),
            }
        }
        if !diagnostics.is_empty() {
            return Err(Diagnostics(diagnostics).into());
        }
        let engine_keys =
            suite.engines.values().flat_map(|it| it.headers.secrets().chain(it.api_key.clone()));
        let in_variants = suite.variants.values().flat_map(Variant::secrets);
        let in_cases = suite.cases.iter().flat_map(Case::secrets);
        let secrets = Secrets::from_env().with(in_cases.chain(engine_keys).chain(in_variants));
        Ok(Self { root: root.to_owned(), suite, secrets, texts, inventory: inventory?, checks })
    }

    /// Plans the cases that `is_wanted` accepts, in the order of their names.
    pub fn plan(&self, is_wanted: impl Fn(&Case) -> bool) -> Vec<PlannedCase> {
        let wanted = self.suite.cases.iter().zip(&self.checks).filter(|(case, _)| is_wanted(case));
        let planned = wanted.map(|(case, checks)| PlannedCase {
            case: case.clone(),
            checks: checks.clone(),
            skip_reason: plan::skip_reason(case, &self.inventory),
            names_local_file: names_local_file(case),
        });
        planned.collect()
    }

    /// Moves the cases that can run to the engine or the variant that `choice` names, if it names one.
    pub fn on_engine(
        &self,
        mut plan: Vec<PlannedCase>,
        choice: Option<&str>,
    ) -> Result<Vec<PlannedCase>> {
        let Some(choice) = choice else { return Ok(plan) };
        if let Some(variant) = self.suite.variants.get(choice.trim()) {
            return self.in_variant(plan, choice, variant);
        }
        let variants: Vec<&str> = self.suite.variants.keys().map(String::as_str).collect();
        let choice = EngineChoice::parse(choice, &self.suite.engines, &variants)?;
        // A server that is running already needs none of this machine's GPUs.
        let is_url = matches!(choice, EngineChoice::Url(_));
        for planned in plan.iter_mut().filter(|planned| planned.runs_here() || is_url) {
            planned.case.move_to(&choice).with_context(|| planned.name().to_owned())?;
            planned.skip_reason = None;
        }
        Ok(plan)
    }

    fn in_variant(
        &self,
        mut plan: Vec<PlannedCase>,
        name: &str,
        variant: &Variant,
    ) -> Result<Vec<PlannedCase>> {
        if let Some(flag) = variant.unused_removal(&self.suite.cases) {
            bail!(
                "the variant `{name}` removes {flag}, which no case has; correct its `remove_args`"
            );
        }
        for planned in &mut plan {
            // A variant can change what a case needs, and so whether it runs here.
            match variant.applied_to(&planned.case) {
                Ok(case) => planned.case = case,
                Err(_) if !planned.runs_here() && !variant.drops_gpu => continue,
                Err(error) => bail!("{}, in the variant `{name}`: {error:#}", planned.name()),
            }
            planned.skip_reason = plan::skip_reason(&planned.case, &self.inventory);
            planned.names_local_file = names_local_file(&planned.case);
        }
        Ok(plan)
    }

    /// Like [`Self::on_engine`], for cases that are to run on other machines. None is skipped.
    pub fn on_any_machine(
        &self,
        mut plan: Vec<PlannedCase>,
        choice: Option<&str>,
    ) -> Result<Vec<PlannedCase>> {
        plan.iter_mut().for_each(|planned| planned.skip_reason = None);
        plan = self.on_engine(plan, choice)?;
        // A variant may have brought a reason back.
        plan.iter_mut().for_each(|planned| planned.skip_reason = None);
        Ok(plan)
    }

    /// Returns the GPU models that each case names, leaving out the cases that name none.
    pub fn named_gpus(&self) -> BTreeMap<String, Vec<String>> {
        let mut named = BTreeMap::new();
        for case in &self.suite.cases {
            if let Some(need) = case.gpu.as_ref().filter(|need| !need.models.is_empty()) {
                named.insert(case.name.clone(), need.models.clone());
            }
        }
        named
    }
}

/// Returns true if any part of a flag or a variable is the name of something in the case's folder.
fn names_local_file(case: &Case) -> bool {
    let mut words: Vec<&String> = case.args.0.iter().chain(case.env.values()).collect();
    for when in &case.when {
        words.extend(when.args.iter().flat_map(|args| &args.0));
        words.extend(when.env.values().map(|value| &value.0));
    }
    let mut parts = words.iter().flat_map(|word| word.split(['=', ',', ':', '"', '\'']));
    parts.any(|part| {
        !part.is_empty() && !part.starts_with(['/', '-']) && case.span.folder().join(part).exists()
    })
}
