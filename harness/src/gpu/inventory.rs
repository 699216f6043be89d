//! The cards that this run may use, and which of them could serve a case.

use std::sync::Arc;

use anyhow::Result;

use super::card::{Card, grouped, name_matches};
use super::nvml::Library;
use super::selection::{Choice, visible};
use crate::suite::gpu::{GpuNeed, dotted};

#[derive(Debug, Clone, Default)]
pub struct Inventory {
    pub(super) library: Option<Arc<Library>>,
    cards: Vec<Card>,
    driver: Option<String>,
    cuda: Option<(u32, u32)>,
    absence: Option<String>,
}

impl Inventory {
    /// Asks the driver. `only` is the value of `--gpus`, and a bad one is the only error.
    pub fn discover(only: Option<&str>) -> Result<Self> {
        let choice = only.map(Choice::parse).transpose()?.flatten();
        let library = match Library::open() {
            Ok(library) => library,
            Err(absence) => return Ok(Self { absence: Some(absence), ..Self::default() }),
        };
        let (cards, absence) = match (usable_cards(&library), choice) {
            (Err(absence), _) => (Vec::new(), Some(absence)),
            (Ok(cards), None) => (cards, None),
            (Ok(cards), Some(choice)) => {
                let chosen = choice.apply(&cards)?;
                let absence = chosen.is_empty().then(|| "--gpus leaves no GPU; drop it".to_owned());
                (chosen, absence)
            }
        };
        let (driver, cuda) = (library.driver(), library.cuda());
        Ok(Self { library: Some(Arc::new(library)), cards, driver, cuda, absence })
    }

    pub fn cards(&self) -> &[Card] {
        &self.cards
    }

    pub fn driver(&self) -> Option<&str> {
        self.driver.as_deref()
    }

    /// The newest CUDA that the driver supports.
    pub fn cuda(&self) -> Option<(u32, u32)> {
        self.cuda
    }

    /// Why there are no cards, and the fix.
    pub fn absence(&self) -> Option<&str> {
        self.absence.as_deref()
    }

    /// `8 x NVIDIA H200 (140 GiB, capability 9.0), driver 570.133.20`, or `no GPU`.
    pub fn describe(&self) -> String {
        if self.cards.is_empty() {
            return "no GPU".to_owned();
        }
        let kinds = grouped(self.cards.iter().map(Card::kind), String::clone);
        let kinds = kinds.iter().map(|same| format!("{} x {}", same.len(), same[0]));
        let driver = self.driver().map(|version| format!("driver {version}"));
        kinds.chain(driver).collect::<Vec<_>>().join(", ")
    }

    /// Every card that could serve a case needing `count` of one name, however busy it is now.
    /// What the driver does not tell rules no card out.
    pub fn fitting(&self, need: &GpuNeed, count: u32) -> Result<Vec<Card>, String> {
        let driver = need.driver.as_ref().zip(self.driver().and_then(dotted));
        let driver_fits = driver.is_none_or(|(range, version)| range.admits(&version));
        let suitable = self.cards.iter().filter(|card| driver_fits && suits(card, need));
        let mut groups = grouped(suitable.cloned(), |card| card.name.clone());
        groups.retain(|same| same.len() >= count as usize);
        if groups.is_empty() {
            let need = GpuNeed { count: Some(count), ..need.clone() };
            return Err(format!("needs {need}; here: {}", self.describe()));
        }
        Ok(groups.concat())
    }

    #[cfg(test)]
    pub(super) fn sample(cards: Vec<Card>, driver: &str, cuda: (u32, u32)) -> Self {
        Self { cards, driver: Some(driver.to_owned()), cuda: Some(cuda), ..Self::default() }
    }
}

fn suits(card: &Card, need: &GpuNeed) -> bool {
    let memory = need.memory.as_ref().zip(card.memory);
    let capability = need.capability.as_ref().zip(card.capability);
    (need.models.is_empty() || need.models.iter().any(|model| name_matches(model, &card.name)))
        && memory.is_none_or(|(least, bytes)| bytes >= least.bytes)
        && capability.is_none_or(|(range, (major, minor))| range.admits(&[major, minor]))
}

/// At least one card, or why there is none.
fn usable_cards(library: &Library) -> Result<Vec<Card>, String> {
    let found = library.cards()?;
    let mut cards: Vec<Card> = found.iter().map(|found| found.card.clone()).collect();
    let mig = "warmcheck uses whole cards, not MIG instances";
    // NVML shows every card whatever this variable says.
    if let Some(variable) = std::env::var_os("CUDA_VISIBLE_DEVICES") {
        let variable = variable.to_string_lossy();
        cards = visible(&cards, &variable);
        if cards.is_empty() {
            let why = if variable.starts_with("MIG-") { mig } else { "it hides every GPU" };
            return Err(format!(
                "CUDA_VISIBLE_DEVICES is {variable:?}: {why}; unset it, or name a card in it"
            ));
        }
    }
    cards.retain(|card| !found.iter().any(|found| found.partitioned && found.card == *card));
    if cards.is_empty() {
        return Err(format!("every GPU is in MIG mode, and {mig}; turn MIG off on one"));
    }
    Ok(cards)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Inventory {
        let kinds = [
            ("NVIDIA L4", Some(23034), (8, 9)),
            ("NVIDIA L40S", Some(46068), (8, 9)),
            ("NVIDIA H200", Some(143_771), (9, 0)),
            ("NVIDIA H200", Some(143_771), (9, 0)),
            ("NVIDIA GeForce RTX 5090", Some(32607), (12, 0)),
            ("NVIDIA GB10", None, (12, 1)),
        ];
        let cards = kinds.into_iter().zip(0..).map(|((name, mebibytes, capability), index)| Card {
            memory: mebibytes.map(|mebibytes: u64| mebibytes << 20),
            capability: Some(capability),
            ..Card::sample(index, name)
        });
        Inventory::sample(cards.collect(), "570.133.20", (12, 8))
    }

    fn fitting(inventory: &Inventory, need: &str, count: u32) -> Result<Vec<u32>, String> {
        let cards = inventory.fitting(&toml::from_str(need).unwrap(), count)?;
        Ok(cards.iter().map(|card| card.index).collect())
    }

    #[test]
    fn cards_fit_by_model_memory_capability_driver_and_count() {
        let table: [(&str, u32, &[u32]); 9] = [
            ("models = ['L4', 'RTX 5090']", 1, &[0, 4]),
            ("memory = '48 GB'", 1, &[1, 2, 3, 5]),
            ("memory = '48 GiB'", 1, &[2, 3, 5]),
            ("memory = '141 GB'", 1, &[2, 3, 5]),
            ("capability = 9.0", 1, &[2, 3, 4, 5]),
            ("capability = '>=9, <12'", 1, &[2, 3]),
            ("driver = '570.26'", 2, &[2, 3]),
            ("driver = '580'", 1, &[]),
            ("", 3, &[]),
        ];
        for (need, count, expected) in table {
            assert_eq!(fitting(&machine(), need, count).unwrap_or_default(), expected, "{need}");
        }
    }

    #[test]
    fn a_misfit_says_what_is_needed_and_what_is_here() {
        let pair = Inventory::sample(machine().cards[2..4].to_vec(), "570.133.20", (12, 8));
        assert_eq!(
            fitting(&pair, "models = ['H200']", 4).unwrap_err(),
            "needs 4 x H200; here: 2 x NVIDIA H200 (140 GiB, capability 9.0), driver 570.133.20"
        );
        assert_eq!(fitting(&Inventory::default(), "", 1).unwrap_err(), "needs a GPU; here: no GPU");
    }
}
