//! A draft as the settings of a case, and as the text of its file.

use std::path::{Path, PathBuf};

use suite::{Mount, SourceTable};
use toml_edit::{Array, DocumentMut, Item, Value};

use super::draft::CaseDraft;
use super::dropped::safe_line;
use super::placeholders::{self, for_case};

const MAX_LIST_LINE_BYTES: usize = 80;

const OWN_CHECKS: &str = r#"
# The probes need nothing from you. To test with your own data too, add checks like these.
#
# [[chat]]
# prompt = "What is the capital of France?"
# contains = ["Paris"]
#
# [[transcribe]]
# audio = "clips/"  # each clip is scored against the .txt beside it
#
# [[embed]]
# inputs = ["How do I reset my password?"]
"#;

/// Where a case is written, so that its paths are right from there. All paths are absolute.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    /// The case's file lies in this folder.
    pub folder: PathBuf,
    /// The folder above the suite. Paths within it are written relative, so that they move with it.
    pub project: Option<PathBuf>,
    pub home: Option<PathBuf>,
}

impl Destination {
    pub fn path(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        let top = self.project.as_ref().unwrap_or(&self.folder);
        let mut bases = Vec::new();
        for (levels, base) in self.folder.ancestors().enumerate().filter(|it| it.1.starts_with(top))
        {
            bases.push((base, if levels == 0 { "./".to_owned() } else { "../".repeat(levels) }));
        }
        bases.extend(self.home.as_deref().map(|home| (home, "~/".to_owned())));
        for (base, lead) in bases {
            if let Ok(rest) = path.strip_prefix(base)
                && base.parent().is_some()
            {
                return format!("{lead}{}", rest.display());
            }
        }
        path.display().to_string()
    }
}

/// The value of one key, spelled as in a case file.
#[derive(Debug, Clone, PartialEq)]
pub enum Setting {
    Text(String),
    List(Vec<String>),
    Count(u32),
}

/// Each key is dotted, as in `engine.image`.
pub type Settings = Vec<(String, Setting)>;

impl Setting {
    pub fn to_toml(&self) -> Value {
        match self {
            Self::Text(text) => text.into(),
            Self::Count(count) => i64::from(*count).into(),
            Self::List(items) => list(items).into(),
        }
    }
}

/// Writes a list on one line if it fits. Otherwise each flag starts a line, or each item if there
/// are no flags.
fn list(items: &[String]) -> Array {
    let mut array: Array = items.iter().collect();
    if array.to_string().len() > MAX_LIST_LINE_BYTES {
        for (value, lead) in array.iter_mut().zip(item_prefixes(items)) {
            value.decor_mut().set_prefix(lead);
        }
        array.set_trailing_comma(true);
        array.set_trailing("\n");
    }
    array
}

/// Returns the space before each item of a list that takes several lines.
pub fn item_prefixes(items: &[String]) -> Vec<&'static str> {
    let has_flags = items.iter().any(|item| item.starts_with('-'));
    let is_value = |at, item: &String| at > 0 && has_flags && !item.starts_with('-');
    items.iter().enumerate().map(|(at, it)| if is_value(at, it) { " " } else { "\n    " }).collect()
}

impl CaseDraft {
    /// Returns a name for the case's file: the service's or the container's, or else the model's.
    pub fn file_stem(&self) -> String {
        let model =
            self.model.as_deref().and_then(|model| model.rsplit('/').find(|it| !it.is_empty()));
        let stem = |name: &str| {
            let words = name.split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
            let words: Vec<&str> =
                words.map(|it| it.trim_matches('.')).filter(|it| !it.is_empty()).collect();
            (!words.is_empty()).then(|| words.join("-").to_lowercase().chars().take(60).collect())
        };
        self.service().and_then(stem).or(model.and_then(stem)).unwrap_or("imported".to_owned())
    }

    /// Returns what the user has to know or do before the case is of use.
    pub fn advice(&self) -> Vec<String> {
        let mut advice: Vec<String> = self.notes.iter().map(|note| safe_line(note, 400)).collect();
        if self.model.is_none() {
            let note =
                "The model is unknown: it is named inside the container. Add a check that fits it.";
            advice.push(note.to_owned());
        }
        if self.engine.command.iter().any(|word| word == "PORT={port}") {
            advice.push("The launcher has no --port: make it listen on $PORT.".to_owned());
        }
        if self.is_offline() && self.model.as_ref().is_some_and(|model| !model.starts_with('/')) {
            advice.push("HF_HUB_OFFLINE is set, so the model must be in the cache already.".into());
        }
        if !self.engine.upgraded.is_empty() {
            let packages = safe_line(&self.engine.upgraded.join(", "), 200);
            advice.push(format!(
                "The input upgrades {packages}, but `install` keeps a version that is there \
                 already. Name the version that production has."
            ));
        }
        advice.dedup();
        advice
    }

    /// Returns the name by which a case finds this service again.
    pub fn service(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| placeholders::is_known(name))
    }

    /// Returns the image or the wheel of the input, if `--engine` has replaced it.
    pub(super) fn replaced_image(&self) -> Option<&str> {
        self.replaced.as_ref()?.image.as_deref()
    }

    /// Returns all that the input decides about the case, in the order in which it is written.
    pub(super) fn settings(&self, to: &Destination) -> Settings {
        let engine = &self.engine;
        // A container's paths are its own, and a process's are this machine's.
        let path = |text: &String| {
            if text.starts_with('/') && !engine.is_container() {
                to.path(text)
            } else {
                text.clone()
            }
        };
        let mount = |mount: &Mount| {
            let host = if mount.is_volume() { mount.host.clone() } else { to.path(&mount.host) };
            Mount { host, ..mount.clone() }.to_string()
        };
        let mut command = engine.command.clone();
        if let Some(program) = command.first_mut() {
            *program = path(program);
        }
        let text = |text: Option<String>| text.map(|text| Setting::Text(for_case(&text)));
        let all = |items: &[String]| Setting::List(items.iter().map(|it| for_case(it)).collect());
        let some = |items: &[String]| (!items.is_empty()).then(|| all(items));
        let replaced = self.replaced.as_ref();
        let args = replaced.map_or(self.args.clone(), |it| it.args_on_host(&self.args, to));
        let fixed = [
            ("model", text(self.model.as_ref().map(path))),
            ("args", Some(all(&args))),
            ("api_key", text(self.wants_api_key.then(|| placeholders::deferred("VLLM_API_KEY")))),
            ("engine.image", text(engine.image.clone())),
            ("engine.dockerfile", text(engine.dockerfile.as_ref().map(|it| to.path(&it.0)))),
            ("engine.context", text(engine.dockerfile.as_ref().map(|it| to.path(&it.1)))),
            ("engine.wheel", text(engine.wheel.clone())),
            ("engine.torch_backend", text(engine.torch_backend.clone())),
            ("engine.workdir", text(engine.workdir.as_ref().map(path))),
            ("engine.extras", some(&engine.extras)),
            ("engine.install", some(&engine.install)),
            ("engine.index", some(&engine.index)),
            ("engine.apt", some(&engine.apt)),
            ("engine.setup", some(&engine.setup)),
            ("engine.mounts", some(&engine.mounts.iter().map(mount).collect::<Vec<_>>())),
            ("engine.command", some(&command)),
        ];
        let mut settings: Settings =
            fixed.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        for (name, value) in &self.env {
            let value = replaced.map_or(value.clone(), |it| it.value_on_host(value, to));
            settings.push((format!("env.{name}"), Setting::Text(for_case(&value))));
        }
        if let Some(count) = self.gpus {
            settings.push(("gpu.count".to_owned(), Setting::Count(count)));
            settings.extend(some(&self.gpu_models).map(|models| ("gpu.models".to_owned(), models)));
        }
        settings
    }

    /// Returns the text of a new case file.
    pub fn render(&self, source: &SourceTable, to: &Destination) -> String {
        let mut case = DocumentMut::new();
        let mut settings = self.settings(to);
        let mut name = self.engine.named.as_ref();
        if let Some(shared) = &self.engine.shared {
            settings.retain(|(key, _)| key != "engine.image");
            match settings.iter().position(|(key, _)| key.starts_with("engine.")) {
                Some(at) => {
                    settings.insert(at, ("engine.from".into(), Setting::Text(for_case(shared))))
                }
                None => name = Some(shared),
            }
        }
        settings.extend(name.map(|name| ("engine".to_owned(), Setting::Text(for_case(name)))));
        let origin = [
            ("file", Some(source.file.as_str())),
            ("service", self.service()),
            ("engine", source.engine.as_deref()),
            ("image", self.replaced_image()),
        ];
        for (key, text) in origin {
            settings.extend(text.map(|it| (format!("source.{key}"), Setting::Text(for_case(it)))));
        }
        for (key, setting) in settings {
            let value = Item::Value(setting.to_toml());
            match key.split_once('.') {
                Some((table, key)) => case.entry(table).or_insert(toml_edit::table())[key] = value,
                None => case[&key] = value,
            }
        }
        if source.no_gpu {
            case["source"]["no_gpu"] = toml_edit::value(true);
        }
        case["probes"] = toml_edit::value(true);
        if let Some(probes) = case["probes"].as_value_mut() {
            probes
                .decor_mut()
                .set_suffix("  # the built-in checks, which `warmcheck list --probes` describes");
        }
        let comments = [
            ("gpu", "  # without this table the case runs on the CPU"),
            ("source", "  # `warmcheck import --check` compares the case with this"),
        ];
        for (table, comment) in comments {
            if let Some(table) = case.get_mut(table).and_then(Item::as_table_mut) {
                table.decor_mut().set_suffix(comment);
            }
        }
        format!("{}{case}{OWN_CHECKS}", self.heading(source))
    }

    fn heading(&self, source: &SourceTable) -> String {
        let file = if source.file == "-" { "standard input" } else { &source.file };
        let origin: Vec<&str> =
            [file, &self.place].into_iter().filter(|it| !it.is_empty()).collect();
        let mut text = format!("# Imported from {}.\n", safe_line(&origin.join(", "), 200));
        let dropped = self.dropped.lines();
        if !dropped.is_empty() {
            text += "# Left out:\n";
            text.extend(dropped.iter().map(|line| format!("#   {line}\n")));
        }
        text.push('\n');
        text.extend(self.advice().iter().map(|advice| format!("# {advice}\n")));
        text
    }
}
