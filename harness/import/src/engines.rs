//! The named engines of `warmcheck.toml`, which imported services share by their image.

use anyhow::{Context, Result, anyhow};
use model::support::groups::grouped;
use suite::{Mount, SUITE_FILE, split_reference};
use toml_edit::{DocumentMut, Item, Table, Value};

use super::draft::CaseDraft;
use super::placeholders::for_case;
use super::shell::base_name;

pub const MAX_ENGINE_LAYERS: usize = 16;

/// `warmcheck.toml`, which is edited without losing its comments.
pub struct SharedEngines {
    document: DocumentMut,
    is_changed: bool,
}

/// Parses TOML for editing. The parser's own message is left out, since it quotes the line.
pub fn parse_toml(text: &str) -> Result<DocumentMut> {
    text.parse().map_err(|_| anyhow!("it is not valid TOML; `warmcheck list` says where"))
}

impl SharedEngines {
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self { document: parse_toml(text).context(SUITE_FILE)?, is_changed: false })
    }

    /// Returns the file's new text, if anything was changed.
    pub fn changed_text(&self) -> Option<String> {
        self.is_changed.then(|| self.document.to_string())
    }

    pub(super) fn get(&self, name: &str) -> Option<&Item> {
        self.document.get("engines")?.get(name)
    }

    /// Returns the mounts of a named engine, which may be those of one that it starts from.
    pub(super) fn mounts_of(&self, name: &str) -> Vec<Mount> {
        let layers = std::iter::successors(self.get(name), |engine| self.get(base_of(engine)?));
        let list = layers.take(MAX_ENGINE_LAYERS).find_map(|it| it.get("mounts")?.as_array());
        list.into_iter().flatten().filter_map(|it| Some(Mount::split(it.as_str()?)?.0)).collect()
    }

    /// Returns a key of `[defaults]`.
    pub(super) fn default(&self, key: &str) -> Option<&Item> {
        self.document.get("defaults")?.get(key)
    }

    /// Gives each case the engine that is just its image. One is added where two cases share an
    /// image that has none.
    pub fn share(&mut self, cases: &mut [&mut CaseDraft]) -> Result<()> {
        let with_images = cases.iter_mut().filter_map(|it| Some((it.engine.image.clone()?, it)));
        for (image, users) in grouped(with_images) {
            let mut name = self.with_only(&image);
            if name.is_none() && users.len() > 1 {
                name = Some(self.add(&image)?);
            }
            for case in users {
                case.engine.shared = name.clone();
            }
        }
        Ok(())
    }

    fn with_only(&self, image: &str) -> Option<String> {
        let mut engines = self.document.get("engines")?.as_table_like()?.iter();
        let (name, _) = engines.find(|(_, engine)| {
            engine.as_table_like().is_some_and(|table| table.len() == 1)
                && engine.get("image").and_then(Item::as_str) == Some(&for_case(image))
        })?;
        Some(name.to_owned())
    }

    /// The name has no version in it, so that it stays right after an upgrade.
    fn add(&mut self, image: &str) -> Result<String> {
        let stem = base_name(split_reference(image).0).replace(|c: char| !c.is_alphanumeric(), "-");
        let is_taken = |name: &str| {
            let is_in = |table| self.document.get(table).is_some_and(|it| it.get(name).is_some());
            is_in("engines") || is_in("variants")
        };
        let (mut name, mut number) = (stem.clone(), 1);
        while is_taken(&name) {
            number += 1;
            name = format!("{stem}-{number}");
        }
        let mut engine = Table::new();
        engine["image"] = toml_edit::value(for_case(image));
        let mut heading = Table::new();
        heading.set_implicit(true);
        let engines = self.document.entry("engines").or_insert(Item::Table(heading));
        let engines = engines.as_table_like_mut().context("`engines` is not a table")?;
        engines.insert(&name, Item::Table(engine));
        self.is_changed = true;
        Ok(name)
    }

    /// Returns true if a default, a variant or another engine refers to the engine `name`.
    pub(super) fn refers_to(&self, name: &str) -> bool {
        let mut users: Vec<&Item> = self.document.get("defaults").into_iter().collect();
        for table in ["engines", "variants"] {
            let table = self.document.get(table).and_then(Item::as_table_like);
            users.extend(table.into_iter().flat_map(|table| table.iter().map(|it| it.1)));
        }
        users.iter().any(|user| base_of(user.get("engine").unwrap_or(user)) == Some(name))
    }

    pub(super) fn set_image(&mut self, name: &str, image: &str) {
        let engine = self.document.get_mut("engines").and_then(|engines| engines.get_mut(name));
        if let Some(item) = engine.and_then(|engine| engine.get_mut("image")) {
            replace_value(item, image.into());
            self.is_changed = true;
        }
    }
}

/// Replaces a value, and keeps the comment after it.
pub fn replace_value(item: &mut Item, mut value: Value) {
    if let Some(old) = item.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *item = Item::Value(value);
}

/// Returns the named engine that an `engine` key is, or starts from.
pub fn base_of(engine: &Item) -> Option<&str> {
    engine.as_str().or_else(|| engine.get("from")?.as_str())
}
