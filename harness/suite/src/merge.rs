//! Lays a case file over its suite's defaults and named engines.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::Tolerances;
use model::support::places::resolve;
use toml::Spanned;

use super::api_key;
use super::args::ServeArgs;
use super::case::{Case, Check, Timeouts};
use super::choice::EngineChoice;
use super::contradictions::contradictions;
use super::diagnostic::{Diagnostic, Source, Span};
use super::engine::Engine;
use super::engine_table::EngineTable;
use super::file::{CaseFile, SuiteFile, VariantTable, When};
use super::values::{Period, TextOr};
use super::variant::Variant;

/// The defaults and the engines of `warmcheck.toml`, which cases build on.
pub struct SuiteDefaults {
    defaults: CaseFile,
    tolerances: Tolerances,
    source: Arc<Source>,
    tables: BTreeMap<String, LocatedEngine>,
    default_engine: Option<LocatedEngine>,
}

/// An engine table whose paths are absolute, and its span.
type LocatedEngine = (EngineTable, Span);

impl SuiteDefaults {
    pub fn new(file: &SuiteFile, source: Arc<Source>, diagnostics: &mut Vec<Diagnostic>) -> Self {
        let root = Span::whole(&source);
        let defaults = file.defaults.clone();
        let mut shared = Self {
            defaults,
            tolerances: file.compare,
            source,
            tables: BTreeMap::new(),
            default_engine: None,
        };
        // An engine with `from` is resolved after the one that it starts from.
        let mut waiting: Vec<(&String, &EngineTable)> = file.engines.iter().collect();
        while !waiting.is_empty() {
            let is_waiting = |name: &String| waiting.iter().any(|(other, _)| *other == name);
            let next = waiting.iter().position(|(_, t)| !t.from.as_ref().is_some_and(is_waiting));
            let (name, table) = waiting.remove(next.unwrap_or(0));
            let written = TextOr::Other(table.clone());
            let located = shared.resolve_table(written, root.key("engines").key(name), diagnostics);
            shared.tables.extend(located.map(|located| (name.clone(), located)));
        }
        shared.default_engine = file.defaults.engine.clone().and_then(|written| {
            shared.resolve_table(written, root.key("defaults").key("engine"), diagnostics)
        });
        shared
    }

    pub fn engines(&self, diagnostics: &mut Vec<Diagnostic>) -> BTreeMap<String, Engine> {
        let mut engines = BTreeMap::new();
        for (name, (table, span)) in &self.tables {
            let Some(engine) = table.resolve(span, diagnostics) else { continue };
            diagnostics
                .extend(engine.api_key.as_ref().and_then(|key| api_key::validate(key, span)));
            engines.insert(name.clone(), engine);
        }
        engines
    }

    /// Resolves a `[variants.NAME]` table, or returns `None` if its engine cannot be resolved.
    pub fn variant(
        &self,
        name: &str,
        table: &VariantTable,
        engines: &BTreeMap<String, Engine>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Variant> {
        let span = Span::whole(&self.source).key("variants").key(name);
        if self.tables.contains_key(name) {
            let message = format!("an engine has the name `{name}` too");
            diagnostics.push(span.mistake("", message, "rename one of them"));
        }
        if name.trim().is_empty() || name.contains(['/', '[', ']', '@']) {
            let message = format!("`{name}` cannot be part of a case's name");
            diagnostics.push(span.mistake("", message, "leave out / [ ] and @"));
        }
        if table.gpu == Some(true) {
            let message = "a variant can only drop a case's [gpu]";
            diagnostics.push(span.mistake("gpu", message, "write `gpu = false`, or remove it"));
        }
        let [set_args, remove_args] =
            [&table.set_args, &table.remove_args].map(|it| ServeArgs(it.0.clone()));
        for (key, args) in [("set_args", &set_args), ("remove_args", &remove_args)] {
            if !args.begins_with_flag() {
                let message = format!("`{key}` does not begin with a flag");
                diagnostics.push(span.mistake(key, message, "write it like \"--dtype float32\""));
            }
        }
        let engine = match table.engine.clone() {
            None => None,
            Some(TextOr::Text(text)) => match EngineChoice::parse(&text, engines, &[]) {
                Ok(choice) => Some(choice),
                Err(error) => {
                    diagnostics.push(Diagnostic::new(span.key("engine"), error.to_string()));
                    return None;
                }
            },
            Some(written) => {
                let (table, span) = self.resolve_table(written, span.key("engine"), diagnostics)?;
                Some(EngineChoice::Named(Box::new(table.resolve(&span, diagnostics)?)))
            }
        };
        Some(Variant {
            set_args,
            remove_args,
            env: table.env.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect(),
            model: table.model.as_ref().and_then(|model| anchor_model(model, &span)),
            engine,
            drops_gpu: table.gpu == Some(false),
        })
    }

    fn named(
        &self,
        name: &str,
        span: Span,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<&LocatedEngine> {
        let found = self.tables.get(name);
        if found.is_none() {
            let known: Vec<&str> = self.tables.keys().map(String::as_str).collect();
            diagnostics.push(span.undefined("engine", name, &known));
        }
        found
    }

    fn resolve_table(
        &self,
        written: TextOr<EngineTable>,
        span: Span,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<LocatedEngine> {
        let table = match written {
            TextOr::Text(name) => return self.named(&name, span, diagnostics).cloned(),
            TextOr::Other(table) => table.anchored(span.folder()),
        };
        let base = match &table.from {
            Some(name) => Some(self.named(name, span.key("from"), diagnostics)?),
            None if table.stands_alone() => None,
            None => self.default_engine.as_ref(),
        };
        Some(match base {
            Some((base, base_span)) => (table.over(&base.launched_from(base_span.folder())), span),
            None => (table, span),
        })
    }

    /// Builds the case, or returns `None` if its engine cannot be resolved.
    pub fn case(
        &self,
        name: String,
        file: CaseFile,
        source: &Arc<Source>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<Case> {
        let span = Span::whole(source);
        let defaults = &self.defaults;
        let own_when = when_tables_of(&file, source);
        let mut checks = checks_of(defaults, &self.source);
        checks.extend(checks_of(&file, source));
        let located = match file.engine {
            Some(written) => self.resolve_table(written, span.key("engine"), diagnostics),
            None if defaults.engine.is_some() => self.default_engine.clone(),
            None => Some((EngineTable::default(), span.clone())),
        };
        let (table, engine_span) = located?;
        let engine = table.resolve(&engine_span, diagnostics)?;
        let model = match (&file.model, &defaults.model) {
            (Some(model), _) => anchor_model(model, &span),
            (None, Some(model)) => anchor_model(model, &Span::whole(&self.source)),
            (None, None) => None,
        };
        let usual = Timeouts::default();
        let period = |own: Option<Period>, shared: Option<Period>| own.or(shared).map(|p| p.0);
        let (own, shared) = (&file.timeouts, &defaults.timeouts);
        let has_own_limits = own_when.iter().any(|when| !when.limits.0.is_empty());
        let new_warnings = file.warmup.new_warnings.or(defaults.warmup.new_warnings);
        let mut case = Case {
            name,
            model,
            args: ServeArgs(file.args.or_else(|| defaults.args.clone()).unwrap_or_default().0),
            env: defaults.env.clone().into_iter().chain(file.env).map(|(k, v)| (k, v.0)).collect(),
            tags: [&defaults.tags[..], &file.tags].concat(),
            api_key: file.api_key.or_else(|| defaults.api_key.clone()),
            headers: defaults.headers.with(&file.headers),
            tolerances: [&defaults.compare, &file.compare]
                .into_iter()
                .flatten()
                .fold(None, |base, own| Some(own.over(base.unwrap_or(self.tolerances)))),
            timeouts: Timeouts {
                boot: period(own.boot, shared.boot).unwrap_or(usual.boot),
                stall: period(own.stall, shared.stall).unwrap_or(usual.stall),
                request: period(own.request, shared.request).unwrap_or(usual.request),
                settle: own.settle.or(shared.settle).map_or(usual.settle, |pause| pause.0),
                probes: period(own.probes, shared.probes).unwrap_or(usual.probes),
            },
            engine,
            gpu: file.gpu.or_else(|| defaults.gpu.clone()),
            allow: [&defaults.warmup.allow[..], &file.warmup.allow].concat(),
            new_warnings: new_warnings.unwrap_or_default(),
            known_failure: file.known_failure.or_else(|| defaults.known_failure.clone()),
            when: [when_tables_of(defaults, &self.source), own_when].concat(),
            checks,
            probes: file.probes.or_else(|| defaults.probes.clone()).map(|it| it.0),
            differs_from_source: file.source.is_some_and(|it| it.engine.is_some() || it.no_gpu),
            span,
        };
        // The suite's own [[when]] tables apply to cases with and without a load.
        if has_own_limits && !case.has_load() {
            let message = "a [[when]] has `limits`, but the case has no [[load]]";
            diagnostics.push(case.span.mistake("when", message, "add one, or remove them"));
        }
        case.trim_api_keys();
        diagnostics.extend(contradictions(&case));
        Some(case)
    }
}

/// Makes a model's folder absolute. An empty text stands for no model.
fn anchor_model(model: &str, span: &Span) -> Option<String> {
    let model = Some(model.trim()).filter(|model| !model.is_empty())?;
    let path = resolve(span.folder(), model);
    let is_local = model.starts_with(['/', '.', '~']) || path.exists();
    Some(if is_local { path.display().to_string() } else { model.to_owned() })
}

fn when_tables_of(file: &CaseFile, source: &Arc<Source>) -> Vec<When> {
    let locate = |table: &Spanned<When>| When {
        span: Some(Span::new(source, table.span())),
        ..table.get_ref().clone()
    };
    file.when.iter().map(locate).collect()
}

/// Returns the file's checks in the order in which they are written.
fn checks_of(file: &CaseFile, source: &Arc<Source>) -> Vec<Check> {
    let mut specs = file.check_tables();
    specs.sort_by_key(|spec| spec.span().start);
    let check =
        |spec: Spanned<_>| Check { span: Span::new(source, spec.span()), spec: spec.into_inner() };
    specs.into_iter().map(check).collect()
}
