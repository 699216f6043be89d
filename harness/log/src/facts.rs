//! Collects what a boot states: its version, facts and measurements.

use std::collections::BTreeMap;

use model::{CompileCache, FITTED_MAX_MODEL_LEN, Facts, MAX_MODEL_LEN};

use super::prefix::{Header, Level};
use super::release::has_only_v2_runner;
use super::settings::LoggedSettings;
use super::wording::Table;
use super::wording::facts::{
    ATTENTION, ENCODER_ATTENTION, MODEL_RUNNER, SETTINGS, STATEMENTS, Statement, is_encoder_module,
    is_platform, spelled,
};

/// No real boot gives a fact more values than this, but a damaged log may.
const MAX_VALUES: usize = 32;
const MAX_VALUE_BYTES: usize = 100;
const MAX_UNREAD_BYTES: usize = 256 << 10;

/// Keeps the lines that state something and parses them late, as only a log's last boot needs it.
#[derive(Clone, Default)]
pub struct Statements {
    unread: Vec<StatingLine>,
    unread_bytes: usize,
    stated: Stated,
}

#[derive(Clone)]
struct StatingLine {
    text: String,
    origin: String,
    is_debug: bool,
}

#[derive(Clone, Default)]
pub struct Stated {
    pub version: Option<String>,
    pub facts: Facts,
    pub digest_1_facts: Facts,
    pub settings: LoggedSettings,
    pub measurements: BTreeMap<String, f64>,
    pub compile_cache: Option<CompileCache>,
    /// These count only where no other line states the fact.
    fallback_facts: Facts,
    /// These replace the earlier estimates of the same name.
    final_measurements: BTreeMap<String, f64>,
    has_configured_length: bool,
}

impl Statements {
    pub fn note(&mut self, text: &str, header: Option<Header>) {
        if STATEMENTS.is_match(text) {
            let origin = header.map_or("", |header| header.origin);
            self.unread.push(StatingLine {
                text: text.to_owned(),
                origin: origin.to_owned(),
                is_debug: header.is_some_and(|header| header.level == Level::Debug),
            });
            self.unread_bytes += text.len() + origin.len();
            if self.unread_bytes > MAX_UNREAD_BYTES {
                self.read();
            }
        }
    }

    pub fn finish(mut self) -> Stated {
        self.read();
        let mut stated = self.stated;
        let is_on_gpu = stated.facts.get("device").is_some_and(|device| device.contains("cuda"));
        if is_on_gpu && stated.version.as_deref().is_some_and(has_only_v2_runner) {
            add(&mut stated.fallback_facts, MODEL_RUNNER, "V2");
        }
        for (name, values) in std::mem::take(&mut stated.fallback_facts) {
            stated.facts.entry(name).or_insert(values);
        }
        stated.measurements.append(&mut stated.final_measurements);
        if let Some(length) = stated.measurements.get(FITTED_MAX_MODEL_LEN) {
            stated.facts.insert(MAX_MODEL_LEN.to_owned(), [length.to_string()].into());
        }
        stated
    }

    fn read(&mut self) {
        self.unread_bytes = 0;
        for line in self.unread.drain(..) {
            self.stated.read(&STATEMENTS, &line);
        }
    }
}

impl Stated {
    fn read(&mut self, table: &'static Table<Statement>, line: &StatingLine) {
        for found in table.all(&line.text) {
            self.note(*found.meaning, found.value(), line);
        }
    }

    fn note(&mut self, statement: Statement, value: &str, line: &StatingLine) {
        match statement {
            Statement::Settings => {
                self.read(&SETTINGS, line);
                self.settings.read(&line.text);
            }
            Statement::Version => {
                self.version.get_or_insert_with(|| value.to_owned());
            }
            Statement::PlatformFact(_) if !is_platform(&line.origin) => {}
            Statement::Fact(name) | Statement::PlatformFact(name) => {
                self.add_to_both_digests(name, value, line);
            }
            Statement::Fixed(name, value) => self.add_to_both_digests(name, value, line),
            Statement::List(name) => {
                quoted_items(value).for_each(|item| self.add_to_both_digests(name, item, line));
            }
            Statement::AddedList(name) => {
                quoted_items(value).for_each(|item| self.add_fact(name, item, line));
            }
            Statement::Layers(name) => {
                // In a snapshot, commas part a fact's values.
                self.add_fact(name, &value.trim().replace(" | ", " x ").replace(',', ""), line);
            }
            Statement::ConfiguredLength => {
                add(&mut self.digest_1_facts, MAX_MODEL_LEN, value);
                // A draft model states its own limit after the served model.
                if !self.has_configured_length {
                    add(&mut self.facts, MAX_MODEL_LEN, value);
                }
                self.has_configured_length = true;
            }
            Statement::AddedFileFact(_, file) if !line.origin.contains(file) => {}
            Statement::AddedFact(name) | Statement::AddedFileFact(name, _) => {
                self.add_fact(name, value, line);
            }
            Statement::FallbackFact(name) => add(&mut self.fallback_facts, name, value),
            Statement::AttentionLayers => {
                let modules = line.text.rsplit('|').next().unwrap_or_default();
                for module in modules.split(", ") {
                    let name =
                        if is_encoder_module(module) { ENCODER_ATTENTION } else { ATTENTION };
                    self.add_fact(name, value, line);
                }
            }
            Statement::Least(name) => measure(&mut self.measurements, name, value, f64::min),
            Statement::Most(name) => measure(&mut self.measurements, name, value, f64::max),
            Statement::FinalLeast(name) => {
                measure(&mut self.final_measurements, name, value, f64::min);
            }
            Statement::Cache(state) => {
                // One graph compiled afresh makes the boot a cold one.
                if self.compile_cache != Some(CompileCache::Cold) {
                    self.compile_cache = Some(state);
                }
            }
        }
    }

    fn add_to_both_digests(&mut self, name: &str, value: &str, line: &StatingLine) {
        add(&mut self.digest_1_facts, name, value);
        self.add_fact(name, value, line);
    }

    fn add_fact(&mut self, name: &str, value: &str, line: &StatingLine) {
        // DEBUG lines name the same kernels in other words, and the log level must change no fact.
        let facts = if line.is_debug { &mut self.fallback_facts } else { &mut self.facts };
        add(facts, name, value);
    }
}

/// Returns the strings of a Python list or set.
pub fn quoted_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(['\'', '"']).skip(1).step_by(2)
}

fn add(facts: &mut Facts, name: &str, value: &str) {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_-.& [=]".contains(c);
    if (1..MAX_VALUE_BYTES).contains(&value.len()) && value.chars().all(is_word) {
        let values = facts.entry(name.to_owned()).or_default();
        if values.len() < MAX_VALUES {
            values.insert(spelled(name, value.trim()));
        }
    }
}

fn measure(all: &mut BTreeMap<String, f64>, name: &str, value: &str, pick: fn(f64, f64) -> f64) {
    if let Ok(value) = value.replace(',', "").parse::<f64>()
        && value.is_finite()
    {
        let known = all.entry(name.to_owned()).or_insert(value);
        *known = pick(*known, value);
    }
}
