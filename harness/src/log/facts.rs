//! Collects what a boot states: its version, facts and measurements.

use std::collections::BTreeMap;

use super::prefix::Header;
use super::wording::facts::{SETTINGS, STATEMENTS, Statement, is_platform, spelled};
use crate::outcome::{CompileCache, Facts};

/// No real boot has more; a damaged log may.
const VALUE_LIMIT: usize = 32;
const VALUE_LENGTH_LIMIT: usize = 100;

#[derive(Default)]
pub struct Stated {
    pub version: Option<String>,
    pub facts: Facts,
    pub measurements: BTreeMap<String, f64>,
    pub compile_cache: Option<CompileCache>,
}

impl Stated {
    pub fn read(&mut self, text: &str, header: Option<Header>) {
        for found in STATEMENTS.all(text) {
            if *found.meaning == Statement::Settings {
                for setting in SETTINGS.all(text) {
                    self.note(*setting.meaning, setting.value(), header);
                }
            }
            self.note(*found.meaning, found.value(), header);
        }
    }

    fn note(&mut self, statement: Statement, value: &str, header: Option<Header>) {
        let number = || value.replace(',', "").parse::<f64>().ok().filter(|n| n.is_finite());
        match statement {
            Statement::Settings => {}
            Statement::Version => {
                self.version.get_or_insert_with(|| value.to_owned());
            }
            Statement::Fact(name) => self.add(name, value),
            Statement::Fixed(name, value) => self.add(name, value),
            Statement::List(name) => {
                value.split(['\'', '"']).skip(1).step_by(2).for_each(|item| self.add(name, item));
            }
            Statement::PlatformFact(name) => {
                if header.is_some_and(|header| is_platform(header.origin)) {
                    self.add(name, value);
                }
            }
            Statement::Least(name) => self.measure(name, number(), f64::min),
            Statement::Most(name) => self.measure(name, number(), f64::max),
            Statement::Cache(state) => {
                // One graph compiled afresh makes the boot a cold one.
                if self.compile_cache != Some(CompileCache::Cold) {
                    self.compile_cache = Some(state);
                }
            }
        }
    }

    fn add(&mut self, name: &str, value: &str) {
        let is_word = |c: char| c.is_ascii_alphanumeric() || "_-.& ".contains(c);
        if (1..VALUE_LENGTH_LIMIT).contains(&value.len()) && value.chars().all(is_word) {
            let values = self.facts.entry(name.to_owned()).or_default();
            if values.len() < VALUE_LIMIT {
                values.insert(spelled(name, value.trim()));
            }
        }
    }

    fn measure(&mut self, name: &str, value: Option<f64>, pick: fn(f64, f64) -> f64) {
        if let Some(value) = value {
            let known = self.measurements.entry(name.to_owned()).or_insert(value);
            *known = pick(*known, value);
        }
    }
}
