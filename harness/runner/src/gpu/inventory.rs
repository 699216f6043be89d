//! The GPUs that this run may use, and which of them could serve a case.

use std::sync::Arc;

use anyhow::Result;
use model::gpu::{Gpu, name_matches};
use model::support::groups::grouped;
use suite::gpu::{GpuNeed, dotted};

use super::nvml::Library;
use super::selection::{Choice, visible};

#[derive(Debug, Clone, Default)]
pub struct Inventory {
    pub(super) library: Option<Arc<Library>>,
    gpus: Vec<Gpu>,
    driver: Option<String>,
    cuda: Option<(u32, u32)>,
    absence: Option<String>,
}

impl Inventory {
    /// Asks the driver for its GPUs. `only` is the value of `--gpus`; only a bad value is an error.
    pub fn discover(only: Option<&str>) -> Result<Self> {
        let choice = only.map(Choice::parse).transpose()?.flatten();
        let library = match Library::open() {
            Ok(library) => library,
            Err(absence) => return Ok(Self { absence: Some(absence), ..Self::default() }),
        };
        let (gpus, absence) = match (usable_gpus(&library), choice) {
            (Err(absence), _) => (Vec::new(), Some(absence)),
            (Ok(gpus), None) => (gpus, None),
            (Ok(gpus), Some(choice)) => {
                let chosen = choice.apply(&gpus)?;
                let absence = chosen.is_empty().then(|| "--gpus leaves no GPU; drop it".to_owned());
                (chosen, absence)
            }
        };
        let (driver, cuda) = (library.driver(), library.cuda());
        Ok(Self { library: Some(Arc::new(library)), gpus, driver, cuda, absence })
    }

    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    pub fn driver(&self) -> Option<&str> {
        self.driver.as_deref()
    }

    /// Returns the newest CUDA version that the driver supports.
    pub fn cuda(&self) -> Option<(u32, u32)> {
        self.cuda
    }

    /// Returns the bytes in use on `gpus` together, unless one of them does not tell.
    pub fn used_memory(&self, gpus: &[Gpu]) -> Option<u64> {
        let library = self.library.as_ref()?;
        let used =
            |gpu| library.usage(gpu).ok()?.map(|usage| usage.total.saturating_sub(usage.free));
        if gpus.is_empty() { None } else { gpus.iter().map(used).sum() }
    }

    /// Returns why there are no GPUs, with the fix.
    pub fn absence(&self) -> Option<&str> {
        self.absence.as_deref()
    }

    /// Returns a text such as `8 x NVIDIA H200 (140 GiB, capability 9.0), driver 570.133.20`, or `no GPU`.
    pub fn describe(&self) -> String {
        if self.gpus.is_empty() {
            return "no GPU".to_owned();
        }
        let kinds = grouped(self.gpus.iter().map(|gpu| (gpu.kind(), gpu)));
        let kinds = kinds.iter().map(|(kind, gpus)| format!("{} x {kind}", gpus.len()));
        let driver = self.driver().map(|version| format!("driver {version}"));
        kinds.chain(driver).collect::<Vec<_>>().join(", ")
    }

    /// Returns the GPUs that suit `need`, grouped by name, however busy they are now. A property
    /// that the driver does not report rules no GPU out.
    pub fn suitable(&self, need: &GpuNeed) -> Vec<Vec<Gpu>> {
        let suitable = self.gpus.iter().filter(|gpu| fits(gpu, self.driver(), need));
        let by_name = grouped(suitable.map(|gpu| (&gpu.name, gpu.clone())));
        by_name.into_iter().map(|(_, gpus)| gpus).collect()
    }

    #[cfg(test)]
    pub fn sample(gpus: Vec<Gpu>, driver: &str, cuda: (u32, u32)) -> Self {
        Self { gpus, driver: Some(driver.to_owned()), cuda: Some(cuda), ..Self::default() }
    }
}

/// Returns true unless something that is known of the GPU or its `driver` rules it out.
pub fn fits(gpu: &Gpu, driver: Option<&str>, need: &GpuNeed) -> bool {
    let driver = need.driver.as_ref().zip(driver.and_then(dotted));
    let memory = need.memory.as_ref().zip(gpu.memory);
    let capability = need.capability.as_ref().zip(gpu.capability);
    (need.models.is_empty() || need.models.iter().any(|model| name_matches(model, &gpu.name)))
        && driver.is_none_or(|(range, version)| range.admits(&version))
        && memory.is_none_or(|(least, bytes)| bytes >= least.bytes)
        && capability.is_none_or(|(range, (major, minor))| range.admits(&[major, minor]))
}

/// Returns at least one GPU, or the reason why there is none.
fn usable_gpus(library: &Library) -> Result<Vec<Gpu>, String> {
    let found = library.gpus()?;
    let mut gpus: Vec<Gpu> = found.iter().map(|found| found.gpu.clone()).collect();
    let mig = "warmcheck uses whole GPUs, not MIG instances";
    // NVML shows every GPU whatever this variable says.
    if let Some(variable) = std::env::var_os("CUDA_VISIBLE_DEVICES") {
        let variable = variable.to_string_lossy();
        gpus = visible(&gpus, &variable);
        if gpus.is_empty() {
            let why = if variable.starts_with("MIG-") { mig } else { "it hides every GPU" };
            return Err(format!(
                "CUDA_VISIBLE_DEVICES is {variable:?}: {why}; unset it, or name a GPU in it"
            ));
        }
    }
    gpus.retain(|gpu| !found.iter().any(|found| found.partitioned && found.gpu == *gpu));
    if gpus.is_empty() {
        return Err(format!("every GPU is in MIG mode, and {mig}; turn MIG off on one"));
    }
    Ok(gpus)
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
        let gpus = kinds.into_iter().zip(0..).map(|((name, mebibytes, capability), index)| Gpu {
            memory: mebibytes.map(|mebibytes: u64| mebibytes << 20),
            capability: Some(capability),
            ..Gpu::sample(index, name)
        });
        Inventory::sample(gpus.collect(), "570.133.20", (12, 8))
    }

    fn suitable(need: &str) -> Vec<u32> {
        let groups = machine().suitable(&toml::from_str(need).unwrap());
        groups.concat().iter().map(|gpu| gpu.index).collect()
    }

    #[test]
    fn gpus_suit_by_model_memory_capability_and_driver() {
        let table: [(&str, &[u32]); 8] = [
            ("models = ['L4', 'RTX 5090']", &[0, 4]),
            ("memory = '48 GB'", &[1, 2, 3, 5]),
            ("memory = '48 GiB'", &[2, 3, 5]),
            ("memory = '141 GB'", &[2, 3, 5]),
            ("capability = 9.0", &[2, 3, 4, 5]),
            ("capability = '>=9, <12'", &[2, 3]),
            ("driver = '570.26'", &[0, 1, 2, 3, 4, 5]),
            ("driver = '580'", &[]),
        ];
        for (need, expected) in table {
            assert_eq!(suitable(need), expected, "{need}");
        }
    }
}
