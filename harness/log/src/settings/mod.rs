//! Reads every setting of the engine's configuration by its structure, so that none needs a row.

mod syntax;
mod value;

use std::collections::{BTreeMap, BTreeSet};

use model::Settings;
use model::support::secrets::is_secret_name;
use syntax::{field, group, is_balanced, items};

use super::traceback::cut;
use super::wording::prefixes::ANCHORS;
use super::wording::settings::{IGNORED_SETTINGS, is_ranking};

/// A real line has about 6 kB, 140 settings and 4 levels. These limits bound a damaged one.
const MAX_LINE_BYTES: usize = 128 << 10;
const MAX_SETTINGS: usize = 2000;
const MAX_DEPTH: usize = 12;
const MAX_NAME_BYTES: usize = 200;
const MAX_VALUE_BYTES: usize = 8 << 10;
const MAX_VALUES: usize = 16;

/// Each engine of a boot logs its configuration, in no fixed order. So all of their values are kept.
#[derive(Clone, Default)]
pub struct LoggedSettings(BTreeMap<String, BTreeSet<String>>);

impl LoggedSettings {
    pub fn read(&mut self, line: &str) {
        let Some((_, whole)) = line.split_once(" with config: ") else { return };
        // The line is longer than a pipe's atomic write, so another process may write into it.
        let text = cut(whole, ANCHORS.earliest(whole).unwrap_or(usize::MAX).min(MAX_LINE_BYTES));
        self.read_fields("", text, '(', text.len() < whole.len() || !is_balanced(text), 0);
    }

    pub fn finish(self) -> Settings {
        let joined = |(name, values): (_, BTreeSet<_>)| (name, Vec::from_iter(values).join(" | "));
        self.0.into_iter().map(joined).collect()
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
                syntax::items(inner.inside)
                    .first()
                    .is_some_and(|it| field(it, inner.bracket).is_some())
            };
            if let Some(inner) = group(value).filter(|inner| depth < MAX_DEPTH && has_fields(inner))
            {
                self.read_fields(
                    &(name + "."),
                    inner.inside,
                    inner.bracket,
                    !inner.is_closed,
                    depth + 1,
                );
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
        if !is_ignored && self.0.len() < MAX_SETTINGS {
            let values = self.0.entry(name).or_default();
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
