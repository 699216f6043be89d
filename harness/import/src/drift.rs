//! How a stored case differs from what its source says now. Nothing is read or written here.

use std::fmt;

use anyhow::{Context, Result};
use model::support::secrets::{MASK, Secrets, is_secret_name};
use model::support::text::one_line;
use suite::{ServeArgs, SourceTable};
use toml_edit::{DocumentMut, Item};

use super::draft::CaseDraft;
use super::engines::{SharedEngines, base_of, parse_toml};
use super::render::{Destination, Setting, Settings};

const ENGINE_TEXTS: [&str; 6] =
    ["image", "dockerfile", "context", "wheel", "torch_backend", "workdir"];
const ENGINE_LISTS: [&str; 7] = ["extras", "install", "index", "apt", "setup", "mounts", "command"];
const LONGEST_FROM: usize = 16;

/// This is a case file as it is written, with no variable expanded.
pub struct StoredCase {
    pub(super) document: DocumentMut,
    pub source: Option<SourceTable>,
}

#[derive(Debug, PartialEq)]
pub struct ChangedSetting {
    pub(super) key: String,
    pub(super) in_case: Option<Setting>,
    pub(super) in_source: Option<Setting>,
}

impl StoredCase {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct OnlySource {
            source: Option<SourceTable>,
        }
        let document = parse_toml(text)?;
        let only: Option<OnlySource> = toml::from_str(text).ok();
        let mut source =
            only.context("its [source] is not valid; `warmcheck list` says why")?.source;
        if let Some(source) = &mut source {
            for text in [&mut source.file].into_iter().chain(&mut source.service) {
                *text = text.replace("$${", "${");
            }
        }
        Ok(Self { document, source })
    }

    pub fn text(&self) -> String {
        self.document.to_string()
    }

    /// Returns what `draft` says otherwise, leaving out the keys that the case keeps.
    pub fn differences(
        &self,
        draft: &CaseDraft,
        to: &Destination,
        suite: &SharedEngines,
    ) -> Vec<ChangedSetting> {
        let (stored, fresh) = (self.settings(suite), draft.settings(to));
        let find = |settings: &Settings, key: &str| {
            settings.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone())
        };
        let mut keys: Vec<&String> = fresh.iter().map(|(key, _)| key).collect();
        keys.extend(stored.iter().map(|(key, _)| key).filter(|key| find(&fresh, key).is_none()));
        let mut differences = Vec::new();
        for key in keys.into_iter().filter(|key| !self.keeps(key)) {
            let (mut in_case, in_source) = (find(&stored, key), find(&fresh, key));
            if let Some(name) = key.strip_prefix("env.") {
                let default =
                    || suite.document.get("defaults")?.get("env")?.get(name).and_then(text);
                in_case = in_case.or_else(|| default().map(Setting::Text));
            }
            let is_same = match (key.as_str(), &in_case, &in_source) {
                ("args", Some(Setting::List(old)), Some(Setting::List(new))) => {
                    flags(old) == flags(new)
                }
                // The source has only one way to spell a key.
                ("api_key", Some(_), Some(_)) => true,
                _ => in_case == in_source,
            };
            if !is_same {
                differences.push(ChangedSetting { key: key.clone(), in_case, in_source });
            }
        }
        differences
    }

    /// Returns true if the case serves the draft's model, or keeps a model of its own.
    pub fn is_for_model_of(&self, draft: &CaseDraft, to: &Destination) -> bool {
        let model = draft.settings(to).into_iter().find(|(key, _)| key == "model");
        let own = self.document.get("model").and_then(text).map(Setting::Text);
        self.keeps("model") || model.map(|(_, model)| model) == own
    }

    fn keeps(&self, key: &str) -> bool {
        let Some(source) = &self.source else { return false };
        let table = key.split('.').next().unwrap_or(key);
        source.keep.iter().any(|kept| kept == key || kept == table)
            || (table == "engine" && source.engine.is_some())
            || (table == "gpu" && source.no_gpu)
    }

    /// Returns the case's own engine table, and then each one that it is laid over.
    pub(super) fn engines<'a>(&'a self, suite: &'a SharedEngines) -> Vec<&'a Item> {
        let default = suite.document.get("defaults").and_then(|it| it.get("engine"));
        let mut layers: Vec<&Item> = self.document.get("engine").into_iter().collect();
        let stands_alone = |engine: &&Item| {
            let keys = ["from", "image", "dockerfile", "wheel", "command", "url"];
            engine.is_str() || keys.iter().any(|key| engine.get(key).is_some())
        };
        if !layers.iter().any(stands_alone) {
            layers.extend(default);
        }
        while let Some(base) = layers.last().and_then(|last| suite.get(base_of(last)?))
            && layers.len() < LONGEST_FROM
        {
            layers.push(base);
        }
        layers
    }

    /// Returns the case's values for the keys that an import writes.
    pub(super) fn settings(&self, suite: &SharedEngines) -> Settings {
        let mut settings = Settings::new();
        let mut add =
            |key: String, value: Option<Setting>| settings.extend(value.map(|it| (key, it)));
        let own = |key: &str| self.document.get(key);
        for key in ["model", "api_key"] {
            add(key.to_owned(), own(key).and_then(text).map(Setting::Text));
        }
        let args = own("args").map(|args| list(args, true)).unwrap_or_default();
        add("args".to_owned(), Some(Setting::List(args.clone())));
        let engines = self.engines(suite);
        let of_engine = |key: &str| engines.iter().find_map(|engine| engine.get(key));
        for key in ENGINE_TEXTS {
            add(format!("engine.{key}"), of_engine(key).and_then(text).map(Setting::Text));
        }
        for key in ENGINE_LISTS {
            let items = of_engine(key).map(|items| list(items, key == "command"));
            add(format!("engine.{key}"), items.filter(|it| !it.is_empty()).map(Setting::List));
        }
        for (name, value) in
            own("env").and_then(Item::as_table_like).iter().flat_map(|it| it.iter())
        {
            add(format!("env.{name}"), text(value).map(Setting::Text));
        }
        if let Some(gpu) = own("gpu") {
            let count =
                gpu.get("count").and_then(Item::as_integer).and_then(|it| it.try_into().ok());
            let count = count.unwrap_or(ServeArgs(args).gpu_count());
            add("gpu.count".to_owned(), Some(Setting::Count(count)));
            add(
                "gpu.models".to_owned(),
                gpu.get("models").map(|it| Setting::List(list(it, false))),
            );
        }
        settings
    }
}

fn text(item: &Item) -> Option<String> {
    let value = item.as_value()?;
    Some(value.as_str().map_or_else(|| value.clone().decorated("", "").to_string(), str::to_owned))
}

/// Reads a list, or the one text that stands for it. That text is shell words if `is_line` is set.
fn list(item: &Item, is_line: bool) -> Vec<String> {
    match (item.as_array(), item.as_str()) {
        (Some(items), _) => items.iter().filter_map(|it| text(&Item::Value(it.clone()))).collect(),
        (_, Some(line)) if is_line => shell_words::split(line).unwrap_or_default(),
        (_, one) => one.into_iter().map(str::to_owned).collect(),
    }
}

/// Returns each flag with its values, in one spelling and one order.
fn flags(words: &[String]) -> Vec<String> {
    let mut flags = ServeArgs(words.to_vec()).described();
    flags.extend(words.iter().take_while(|word| !word.starts_with('-')).cloned());
    // The sort is stable, since the last wins of two equal flags, or of a flag and its opposite.
    flags.sort_by_key(|flag| flag.split(' ').next().map(|name| name.replacen("--no-", "--", 1)));
    flags
}

impl fmt::Display for ChangedSetting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_secret = is_secret_name(self.key.rsplit('.').next().unwrap_or_default());
        let parts = |setting: &Option<Setting>| match setting {
            None => Vec::new(),
            Some(_) if is_secret => vec![MASK.to_owned()],
            Some(Setting::List(words)) if self.key == "args" => flags(words),
            Some(Setting::List(words)) if self.key == "engine.command" => vec![words.join(" ")],
            Some(Setting::List(items)) => items.clone(),
            Some(Setting::Text(text)) => vec![text.clone()],
            Some(Setting::Count(count)) => vec![count.to_string()],
        };
        let (old, new) = (parts(&self.in_case), parts(&self.in_source));
        let only = |own: &[String], other: &[String]| {
            let own = own.iter().filter(|part| !other.contains(part));
            let shown = own.map(|it| format!("`{}`", one_line(&Secrets::from_env().mask(it), 200)));
            shown.collect::<Vec<_>>().join(", ")
        };
        write!(out, "{}: ", one_line(&self.key, 100))?;
        match (only(&old, &new).as_str(), only(&new, &old).as_str()) {
            ("", "") => out.write_str("the source has it in another form or order"),
            (old, "") => write!(out, "only the case has {old}"),
            ("", new) => write!(out, "only the source has {new}"),
            (old, new) => write!(out, "the case has {old}, the source has {new}"),
        }
    }
}

/// Finds for each case the draft that is the same server, if there still is one.
///
/// A server with a name is found by it. Others are found by their model, and last by their order,
/// unless the input may be another one than theirs.
pub fn pair_up(
    cases: &[&StoredCase],
    drafts: &[CaseDraft],
    is_their_source: bool,
) -> Vec<Option<usize>> {
    let mut pairs = vec![None; cases.len()];
    for round in 0..3 {
        for (at, case) in cases.iter().enumerate() {
            let service = case.source.as_ref().and_then(|source| source.service.as_deref());
            let model = case.document.get("model").and_then(Item::as_str);
            let args = case.document.get("args").map(|args| list(args, true)).unwrap_or_default();
            let fits = |draft: &CaseDraft| match round {
                _ if draft.service() != service => false,
                0 => draft.model.as_deref() == model && draft.args == args,
                1 => draft.model.as_deref() == model,
                _ => service.is_some() || is_their_source || (cases.len(), drafts.len()) == (1, 1),
            };
            if pairs[at].is_some() {
                continue;
            }
            // Several cases may be of one server, as for the CPU and the GPU.
            let is_shared = |other: usize| cases[other].source == case.source;
            let is_taken =
                |index| (0..cases.len()).any(|it| pairs[it] == Some(index) && is_shared(it));
            let fitting: Vec<usize> =
                (0..drafts.len()).filter(|index| fits(&drafts[*index])).collect();
            let may_repeat = round < 2 || service.is_some();
            let free = fitting.iter().find(|index| !is_taken(**index));
            pairs[at] = free.or(fitting.first().filter(|_| may_repeat && round != 1)).copied();
        }
    }
    pairs
}
