//! Reads every setting of the engine's configuration by its structure, so that none needs a row.

mod syntax;
mod value;

use std::collections::{BTreeMap, BTreeSet};

use model::Settings;
use model::support::secrets::is_secret_name;
use syntax::{field, group, is_balanced, items};

use super::traceback::cut;
use super::wording::prefixes::ANCHORS;
use super::wording::settings::{IGNORED_SETTINGS, NATIVE_LINES, is_ranking};

/// A real line has about 6 kB, 140 settings and 4 levels. These limits bound a damaged one.
const MAX_LINE_BYTES: usize = 128 << 10;
const MAX_SETTINGS: usize = 2000;
const MAX_DEPTH: usize = 12;
const MAX_NAME_BYTES: usize = 200;
const MAX_VALUE_BYTES: usize = 8 << 10;
const MAX_VALUES: usize = 16;

/// Each engine of a boot logs its configuration, in no fixed order. So all of their values are kept.
#[derive(Clone, Default)]
pub struct LoggedSettings {
    values: BTreeMap<String, BTreeSet<String>>,
    has_whole_line: bool,
}

/// A boot has this among its settings if no line of its configuration was read to its end.
pub const CUT_SHORT: &str = "cut_short_in_the_log";

impl LoggedSettings {
    pub fn read(&mut self, line: &str) {
        let Some((_, whole)) = line.split_once(" with config: ") else { return };
        // The line is longer than a pipe's atomic write, so another process may write into it.
        let starts = [ANCHORS.earliest(whole), NATIVE_LINES.earliest(whole), Some(MAX_LINE_BYTES)];
        let text = cut(whole, starts.into_iter().flatten().min().unwrap_or_default());
        let is_cut = text.len() < whole.len() || !is_balanced(text);
        self.has_whole_line |= !is_cut;
        self.read_fields("", text, '(', is_cut, 0);
    }

    pub fn finish(mut self) -> Settings {
        if !self.has_whole_line && !self.values.is_empty() {
            self.add(CUT_SHORT.to_owned(), "true");
        }
        let joined = |(name, values): (_, BTreeSet<_>)| (name, Vec::from_iter(values).join(" | "));
        self.values.into_iter().map(joined).collect()
    }

    /// `is_cut` is true if the last of the fields in `text` may be incomplete.
    fn read_fields(&mut self, prefix: &str, text: &str, bracket: char, is_cut: bool, depth: usize) {
        let items = items(text);
        for (at, item) in items.iter().enumerate() {
            let Some((key, value)) = field(item, bracket) else { continue };
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
            let name = prefix.to_owned() + &key.replace(|c| !is_plain(c), "_");
            if key.is_empty() || name.len() > MAX_NAME_BYTES {
                continue;
            }
            let has_fields = |inner: &syntax::Group| {
                let inner_items = syntax::items(inner.inside);
                inner_items.first().is_some_and(|it| field(it, inner.bracket).is_some())
            };
            if let Some(inner) = group(value).filter(|inner| depth < MAX_DEPTH && has_fields(inner))
            {
                let is_cut = !inner.is_closed;
                self.read_fields(&(name + "."), inner.inside, inner.bracket, is_cut, depth + 1);
            } else if !is_cut || at + 1 < items.len() {
                let value = value::normalised(value, is_ranking(&name), depth);
                self.add(name, cut(&value, MAX_VALUE_BYTES).trim_end());
            }
        }
    }

    fn add(&mut self, name: String, value: &str) {
        let key = name.rsplit('.').next().unwrap_or_default();
        let is_switch = matches!(value, "true" | "false");
        let is_ignored = !is_switch && (IGNORED_SETTINGS.is_match(&name) || is_secret_name(key));
        if !is_ignored && self.values.len() < MAX_SETTINGS {
            let values = self.values.entry(name).or_default();
            if values.len() < MAX_VALUES {
                values.insert(value.to_owned());
            }
        }
    }
}

/// Returns the members of a value that is a list.
pub fn list_members(value: &str) -> Option<Vec<&str>> {
    group(value).filter(|list| list.bracket == '[' && list.is_closed).map(|list| items(list.inside))
}
