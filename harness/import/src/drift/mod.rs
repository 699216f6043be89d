//! How a stored case differs from what its source says now. Nothing is read or written here.

mod pairing;

use std::fmt;

use anyhow::{Context, Result};
use model::support::secrets::{MASK, Secrets, is_secret_name};
use model::support::text::one_line;
pub use pairing::pair_up;
use suite::{Mount, ServeArgs, SourceTable};
use toml_edit::{DocumentMut, Item};

use super::draft::CaseDraft;
use super::engines::{MAX_ENGINE_LAYERS, SharedEngines, base_of, parse_toml};
use super::keep;
use super::placeholders::for_case;
use super::render::{Destination, Setting, Settings};

const ENGINE_TEXTS: [&str; 6] =
    ["image", "dockerfile", "context", "wheel", "torch_backend", "workdir"];
const ENGINE_LISTS: [&str; 7] = ["extras", "install", "index", "apt", "setup", "mounts", "command"];
/// This key records the image that `--engine` has replaced.
const RECORDED_IMAGE: &str = "source.image";

/// A case file as it is written, with no variable expanded.
pub struct StoredCase {
    pub(super) document: DocumentMut,
    pub source: Option<SourceTable>,
    place: Destination,
}

/// How a case differs from its source.
#[derive(Default)]
pub struct Drift {
    /// `--update` can change these.
    pub changes: Vec<ChangedSetting>,
    /// Each of these is a `[[when]]` that lacks a flag of the source, so that the flag goes untested.
    pub hidden: Vec<ChangedSetting>,
    /// Here a `[[when]]` differs from the source in another way, which is what it is for.
    pub overridden: Vec<ChangedSetting>,
    /// The user should know these things, but they are not drift.
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct ChangedSetting {
    /// Names the `[[when]]` that holds the key. Empty for a key of the case itself.
    table: String,
    pub(super) key: String,
    in_case: Option<Setting>,
    pub(super) in_source: Option<Setting>,
}

impl StoredCase {
    pub fn parse(text: &str, place: Destination) -> Result<Self> {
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
        Ok(Self { document, source, place })
    }

    pub fn text(&self) -> String {
        self.document.to_string()
    }

    pub fn service(&self) -> Option<&str> {
        self.source.as_ref()?.service.as_deref()
    }

    pub fn drift(&self, draft: &CaseDraft, suite: &SharedEngines) -> Drift {
        let (stored, mut fresh) = (self.settings(suite), draft.settings(&self.place));
        let changes = self.differences(draft, suite);
        let mut drift =
            Drift { notes: self.notes(draft, &stored, &changes), changes, ..Drift::default() };
        let source = self.source.clone().unwrap_or_default();
        if let Some(args) = list_in(&mut fresh, "args") {
            *args = keep::without_kept_flags(&source, args);
        }
        for (table, when) in self.when_tables(suite) {
            let args =
                when.get("args").map(|it| keep::without_kept_flags(&source, &list(it, true)));
            let args = args.map(|args| ("args".to_owned(), Setting::List(args)));
            for (key, value) in args.into_iter().chain(variables_of(when)) {
                let (in_case, in_source) = (Some(value), find(&fresh, &key));
                // A variable that only the [[when]] sets overrides nothing.
                let is_added = in_source.is_none() && find(&stored, &key).is_none();
                if is_added || self.keeps(&key) || is_same(&key, &in_case, &in_source) {
                    continue;
                }
                let is_hidden = !self.keeps("when") && lacks_a_flag(&in_case, &in_source);
                let list = if is_hidden { &mut drift.hidden } else { &mut drift.overridden };
                list.push(ChangedSetting { table: table.clone(), key, in_case, in_source });
            }
        }
        drift
    }

    fn notes(
        &self,
        draft: &CaseDraft,
        stored: &Settings,
        changes: &[ChangedSetting],
    ) -> Vec<String> {
        let mut copied = Vec::new();
        for (name, value) in &draft.host_bound.env {
            let key = format!("env.{name}");
            if !self.keeps(&key) && find(stored, &key) == Some(Setting::Text(for_case(value))) {
                copied.push(key);
            }
        }
        if !self.keeps("engine.mounts") {
            let mounts = list_of(stored, "engine.mounts");
            let bound = mounts.iter().filter(|mount| is_host_bound(mount, draft));
            copied.extend(bound.map(|mount| format!("the mount {}", one_line(mount, 200))));
        }
        let fix = "remove it, or list it in `keep` of [source]";
        let mut notes: Vec<String> =
            copied.iter().map(|it| format!("{it} belongs to production's host; {fix}")).collect();
        if self.unrecorded_image(draft).is_some() {
            notes.push("`import --update` records production's image in [source], so that a new one is noticed".into());
        }
        if changes.iter().any(|change| change.key == RECORDED_IMAGE) {
            notes.push(
                "`import --update` leaves its engine as it is; give that the new version".into(),
            );
        }
        notes
    }

    /// Returns the image that `--engine` has replaced, if the case records none to compare it with.
    pub(super) fn unrecorded_image(&self, draft: &CaseDraft) -> Option<Setting> {
        let is_recorded = self.source.as_ref()?.image.is_some() || self.keeps(RECORDED_IMAGE);
        if is_recorded {
            None
        } else {
            draft.replaced_image().map(|it| Setting::Text(for_case(it)))
        }
    }

    /// Returns the suite's `[[when]]` tables and the case's own, each with what a message calls it.
    fn when_tables<'a>(&'a self, suite: &'a SharedEngines) -> Vec<(String, &'a Item)> {
        let mut tables = Vec::new();
        let lists = [("defaults.when", suite.default("when")), ("when", self.document.get("when"))];
        for (name, list) in lists {
            let items = (0..).map_while(|at: usize| list?.get(at)).zip(1..);
            tables.extend(items.map(|(when, number)| (format!("[[{name}]] {number}, "), when)));
        }
        tables
    }

    /// Returns what `draft` says otherwise, leaving out the keys that the case keeps.
    pub fn differences(&self, draft: &CaseDraft, suite: &SharedEngines) -> Vec<ChangedSetting> {
        let (mut stored, mut fresh) = (self.settings(suite), draft.settings(&self.place));
        let source = self.source.clone().unwrap_or_default();
        if let Some(args) = list_in(&mut fresh, "args") {
            *args = keep::with_own_flags(&source, args, &list_of(&stored, "args"));
        }
        if let Some(image) = source.image {
            let recorded = |image| (RECORDED_IMAGE.to_owned(), Setting::Text(image));
            stored.push(recorded(image));
            fresh.extend(draft.replaced_image().map(for_case).map(recorded));
        }
        leave_host_bound(&mut stored, &mut fresh, draft);
        let mut keys: Vec<&String> = fresh.iter().map(|(key, _)| key).collect();
        keys.extend(stored.iter().map(|(key, _)| key).filter(|key| find(&fresh, key).is_none()));
        let mut differences = Vec::new();
        for key in keys.into_iter().filter(|key| !self.keeps(key)) {
            let (mut in_case, in_source) = (find(&stored, key), find(&fresh, key));
            if let Some(name) = key.strip_prefix("env.") {
                let default = suite.default("env").and_then(|env| text(env.get(name)?));
                in_case = in_case.or(default.map(Setting::Text));
            }
            if !is_same(key, &in_case, &in_source) {
                let (table, key) = (String::new(), key.clone());
                differences.push(ChangedSetting { table, key, in_case, in_source });
            }
        }
        differences
    }

    /// Returns true if the case serves the draft's model, or keeps a model of its own.
    pub fn is_for_model_of(&self, draft: &CaseDraft) -> bool {
        let own = self.document.get("model").and_then(text).map(Setting::Text);
        self.keeps("model") || find(&draft.settings(&self.place), "model") == own
    }

    fn args(&self) -> Vec<String> {
        self.document.get("args").map(|args| list(args, true)).unwrap_or_default()
    }

    fn keeps(&self, key: &str) -> bool {
        self.source.as_ref().is_some_and(|source| keep::keeps_key(source, key))
    }

    /// Returns the case's own engine table, and then each one that it is laid over.
    fn engines<'a>(&'a self, suite: &'a SharedEngines) -> Vec<&'a Item> {
        let mut layers: Vec<&Item> = self.document.get("engine").into_iter().collect();
        let stands_alone = |engine: &&Item| {
            let keys = ["from", "image", "dockerfile", "wheel", "command", "url"];
            engine.is_str() || keys.iter().any(|key| engine.get(key).is_some())
        };
        if !layers.iter().any(stands_alone) {
            layers.extend(suite.default("engine"));
        }
        while let Some(base) = layers.last().and_then(|last| suite.get(base_of(last)?))
            && layers.len() < MAX_ENGINE_LAYERS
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
        add("args".to_owned(), Some(Setting::List(self.args())));
        let engines = self.engines(suite);
        let of_engine = |key: &str| engines.iter().find_map(|engine| engine.get(key));
        for key in ENGINE_TEXTS {
            add(format!("engine.{key}"), of_engine(key).and_then(text).map(Setting::Text));
        }
        for key in ENGINE_LISTS {
            let items = of_engine(key).map(|items| list(items, key == "command"));
            add(format!("engine.{key}"), items.filter(|it| !it.is_empty()).map(Setting::List));
        }
        for (key, value) in variables_of(self.document.as_item()) {
            add(key, Some(value));
        }
        if let Some(gpu) = own("gpu") {
            let count =
                gpu.get("count").and_then(Item::as_integer).and_then(|it| it.try_into().ok());
            let count = count.unwrap_or(ServeArgs(self.args()).gpu_count());
            add("gpu.count".to_owned(), Some(Setting::Count(count)));
            add(
                "gpu.models".to_owned(),
                gpu.get("models").map(|it| Setting::List(list(it, false))),
            );
        }
        settings
    }
}

fn find(settings: &Settings, key: &str) -> Option<Setting> {
    settings.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone())
}

fn list_of(settings: &Settings, key: &str) -> Vec<String> {
    match find(settings, key) {
        Some(Setting::List(items)) => items,
        _ => Vec::new(),
    }
}

fn list_in<'s>(settings: &'s mut Settings, key: &str) -> Option<&'s mut Vec<String>> {
    match settings.iter_mut().find(|(own, _)| own == key)? {
        (_, Setting::List(items)) => Some(items),
        _ => None,
    }
}

fn is_host_bound(mount: &str, draft: &CaseDraft) -> bool {
    let Some((own, _)) = Mount::split(mount) else { return false };
    draft.host_bound.mounts.iter().any(|bound| bound.container == own.container)
}

/// A case may have its own value for whatever belongs to production's host, and an update keeps it.
fn leave_host_bound(stored: &mut Settings, fresh: &mut Settings, draft: &CaseDraft) {
    let bound = &draft.host_bound.env;
    stored.retain(|(key, _)| key.strip_prefix("env.").is_none_or(|it| !bound.contains_key(it)));
    let Some(mounts) = list_in(stored, "engine.mounts") else { return };
    let own: Vec<String> = mounts.extract_if(.., |mount| is_host_bound(mount, draft)).collect();
    mounts.extend(own.clone());
    match list_in(fresh, "engine.mounts") {
        Some(mounts) => mounts.extend(own),
        None if own.is_empty() => {}
        None => fresh.push(("engine.mounts".to_owned(), Setting::List(own))),
    }
}

fn is_same(key: &str, in_case: &Option<Setting>, in_source: &Option<Setting>) -> bool {
    match (key, in_case, in_source) {
        ("args", Some(Setting::List(old)), Some(Setting::List(new))) => flags(old) == flags(new),
        // The source has only one way to spell a key.
        ("api_key", Some(_), Some(_)) => true,
        _ => in_case == in_source,
    }
}

fn lacks_a_flag(in_case: &Option<Setting>, in_source: &Option<Setting>) -> bool {
    let (Some(Setting::List(own)), Some(Setting::List(wanted))) = (in_case, in_source) else {
        return false;
    };
    let own = ServeArgs(own.clone());
    ServeArgs(wanted.clone()).with(&own) != own
}

/// Returns the `env` of a case or of a `[[when]]`.
fn variables_of(table: &Item) -> impl Iterator<Item = (String, Setting)> {
    let env = table.get("env").and_then(Item::as_table_like).into_iter().flat_map(|it| it.iter());
    env.filter_map(|(name, value)| Some((format!("env.{name}"), Setting::Text(text(value)?))))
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

impl ChangedSetting {
    /// Says what `--update` has done.
    pub fn as_update(&self) -> String {
        let change = match self.own_parts().each_ref().map(String::as_str) {
            ["", ""] => "rewritten as the source has it".to_owned(),
            [old, ""] => format!("removed {old}"),
            ["", new] => format!("added {new}"),
            [old, new] => format!("{old} -> {new}"),
        };
        format!("{}: {change}", one_line(&self.key, 100))
    }

    /// Returns what only the case has, and what only the source has.
    fn own_parts(&self) -> [String; 2] {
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
        [only(&old, &new), only(&new, &old)]
    }
}

impl fmt::Display for ChangedSetting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}: ", self.table, one_line(&self.key, 100))?;
        match self.own_parts().each_ref().map(String::as_str) {
            ["", ""] => out.write_str("the source has it in another form or order"),
            [old, ""] => write!(out, "only the case has {old}"),
            ["", new] => write!(out, "only the source has {new}"),
            [old, new] => write!(out, "the case has {old}, the source has {new}"),
        }
    }
}
