//! Changes a stored case to match its source, and keeps its checks and comments.

use model::support::groups::grouped;
use similar::{Algorithm, DiffTag};
use toml_edit::{Array, Decor, Item, RawString, TableLike, Value};

use super::draft::CaseDraft;
use super::drift::{ChangedSetting, Drift, StoredCase};
use super::engines::{SharedEngines, base_of, replace_value};
use super::render::{Setting, item_prefixes};

impl SharedEngines {
    /// Changes the image of each engine whose cases have all moved to one new image. `cases` are
    /// all those of the suite, each with its drift.
    pub fn update_images(&mut self, cases: &[(&StoredCase, &Drift)]) {
        let engine_of = |case: &StoredCase| {
            let engine = case.document.get("engine").filter(|it| it.get("image").is_none())?;
            base_of(engine).map(str::to_owned)
        };
        let new_image = |drift: &Drift| match &drift
            .changes
            .iter()
            .find(|it| it.key == "engine.image")?
            .in_source
        {
            Some(Setting::Text(image)) => Some(image.clone()),
            _ => None,
        };
        let users = cases.iter().filter_map(|(case, it)| Some((engine_of(case)?, new_image(it))));
        for (name, images) in grouped(users) {
            if let Some(image) = &images[0]
                && images.iter().all(|it| *it == images[0])
                && !self.refers_to(&name)
            {
                self.set_image(&name, image);
            }
        }
    }
}

impl StoredCase {
    /// Returns true if that changed anything.
    pub fn update(&mut self, draft: &CaseDraft, suite: &SharedEngines) -> bool {
        let differences = self.differences(draft, suite);
        for ChangedSetting { key, in_source, .. } in &differences {
            match (key.split_once('.'), in_source) {
                (Some(("engine", name)), _) => self.change_engine(name, in_source.as_ref(), suite),
                (Some(("gpu", "count")), None) => self.remove(None, "gpu"),
                (Some((table, name)), Some(value)) => self.set(Some(table), name, value),
                (Some((table, name)), None) => self.remove(Some(table), name),
                (None, Some(value)) => self.set(None, key, value),
                (None, None) => self.remove(None, key),
            }
        }
        let image = self.unrecorded_image(draft);
        if let Some(image) = &image {
            self.set(Some("source"), "image", image);
        }
        image.is_some() || !differences.is_empty()
    }

    fn change_engine(&mut self, key: &str, value: Option<&Setting>, suite: &SharedEngines) {
        if let Some(name) = self.document.get("engine").and_then(Item::as_str).map(str::to_owned) {
            self.remove(None, "engine");
            self.set(Some("engine"), "from", &Setting::Text(name));
        }
        if let Some(value) = value {
            return self.set(Some("engine"), key, value);
        }
        self.remove(Some("engine"), key);
        let dotted = format!("engine.{key}");
        let settings = self.settings(suite);
        match settings.iter().find(|(own, _)| *own == dotted) {
            None => {}
            Some((_, Setting::List(_))) => {
                self.set(Some("engine"), key, &Setting::List(Vec::new()))
            }
            // A case cannot take a text away from a named engine, so it stops using that engine.
            Some(_) => {
                self.remove(Some("engine"), "from");
                for (own, value) in settings.iter().filter(|(own, _)| *own != dotted) {
                    if let Some(name) = own.strip_prefix("engine.") {
                        self.set(Some("engine"), name, value);
                    }
                }
            }
        }
    }

    fn set(&mut self, table: Option<&str>, key: &str, setting: &Setting) {
        let parent = match table {
            Some(name) => self.document.entry(name).or_insert(toml_edit::table()),
            None => self.document.as_item_mut(),
        };
        let Some(parent) = parent.as_table_like_mut() else { return };
        let Some(item) = parent.get_mut(key) else {
            parent.insert(key, Item::Value(setting.to_toml()));
            return;
        };
        let value = match (item.as_array(), setting) {
            (Some(old), Setting::List(new)) if old.to_string().contains('\n') => {
                edited(old, new).into()
            }
            _ => setting.to_toml(),
        };
        replace_value(item, value);
    }

    /// Removes a key. Its comments move to the end of the file.
    fn remove(&mut self, table: Option<&str>, key: &str) {
        let parent = match table {
            Some(name) => self.document.get_mut(name),
            None => Some(self.document.as_item_mut()),
        };
        let Some(parent) = parent.and_then(Item::as_table_like_mut) else { return };
        let comments = comments_of(parent, key);
        parent.remove(key);
        let trailing = format!("{}{comments}", raw(Some(self.document.trailing())));
        self.document.set_trailing(trailing);
    }
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

fn around(decor: &Decor) -> String {
    format!("{}\n{}\n", raw(decor.prefix()), raw(decor.suffix()))
}

/// Returns the comments above, beside and within a key, one a line.
fn comments_of(parent: &dyn TableLike, key: &str) -> String {
    let Some((key, item)) = parent.get_key_value(key) else { return String::new() };
    let mut text = around(key.leaf_decor());
    text.extend(item.as_value().map(|value| around(value.decor())));
    if let Some(array) = item.as_array() {
        text.extend(array.iter().map(|value| around(value.decor())));
        text += raw(Some(array.trailing()));
    }
    if let Some(table) = item.as_table() {
        text += &around(table.decor());
        text.extend(table.iter().map(|(key, _)| comments_of(table, key)));
    }
    text.lines().map(str::trim).filter(|it| !it.is_empty()).map(|it| format!("{it}\n")).collect()
}

/// Returns a list of several lines with the items `new`, and with all the comments of `old`.
fn edited(old: &Array, new: &[String]) -> Array {
    let values: Vec<&Value> = old.iter().collect();
    let texts: Vec<String> =
        values.iter().map(|it| it.as_str().unwrap_or_default().into()).collect();
    let item_prefixes = item_prefixes(new);
    let mut array = Array::new();
    // A comment is stored with the item after it, so it waits here if that item goes.
    let mut waiting = String::new();
    let keep_comment = |waiting: &mut String, space: &str| {
        if space.contains('#') {
            *waiting += space.trim_end();
            *waiting += "\n    ";
        }
    };
    for change in similar::capture_diff_slices(Algorithm::Myers, &texts, new) {
        let (tag, before, after) = change.as_tag_tuple();
        let mut replaced = values[before].iter();
        for at in after {
            let mut value = Value::from(&new[at]);
            let mut lead = item_prefixes[at];
            if let Some(own) = replaced.next() {
                keep_comment(&mut waiting, raw(own.decor().prefix()));
                if tag == DiffTag::Equal {
                    value = (*own).clone();
                    lead = raw(own.decor().prefix());
                }
            }
            let prefix =
                if waiting.is_empty() { lead.to_owned() } else { std::mem::take(&mut waiting) };
            array.push_formatted(value.decorated(prefix, ""));
        }
        for gone in replaced {
            keep_comment(&mut waiting, raw(gone.decor().prefix()));
        }
    }
    for value in &values {
        keep_comment(&mut waiting, raw(value.decor().suffix()));
    }
    keep_comment(&mut waiting, raw(Some(old.trailing())));
    array.set_trailing(format!("{}\n", waiting.trim_end()));
    array.set_trailing_comma(true);
    array
}
