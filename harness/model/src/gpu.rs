//! One GPU, and its name.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    /// NVML's index, which nvidia-smi shows.
    pub index: u32,
    /// What CUDA calls the GPU under `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    pub pci_index: u32,
    pub uuid: String,
    pub name: String,
    /// The size in bytes. It is unknown on a GPU that shares the system's memory.
    pub memory: Option<u64>,
    pub capability: Option<(u32, u32)>,
}

impl Gpu {
    /// Describes a GPU of another machine, of which only the model is known.
    pub fn named(name: String) -> Self {
        Self { index: 0, pci_index: 0, uuid: String::new(), name, memory: None, capability: None }
    }

    /// Returns a text such as `NVIDIA H200 (140 GiB, capability 9.0)`.
    pub fn kind(&self) -> String {
        let memory = self.memory.map_or("memory unknown".to_owned(), size);
        match self.capability {
            Some((major, minor)) => format!("{} ({memory}, capability {major}.{minor})", self.name),
            None => format!("{} ({memory})", self.name),
        }
    }

    /// Makes up a GPU for a test.
    pub fn sample(index: u32, name: &str) -> Self {
        let (uuid, name) = (format!("GPU-{index}abc"), name.to_owned());
        Self { index, pci_index: index, uuid, name, memory: None, capability: None }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "GPU {} ({})", self.index, self.name)
    }
}

/// Formats a size, as in `140 GiB` or `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let gibibytes = bytes as f64 / f64::from(1 << 30);
    format!("{gibibytes:.*} GiB", usize::from(gibibytes < 10.0))
}

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Returns true if every word of `wanted` is a whole word of the GPU's name, or two of them run together.
pub fn name_matches(wanted: &str, gpu_name: &str) -> bool {
    let (wanted, name) = (words(wanted), words(gpu_name));
    let present =
        |word: &String| name.contains(word) || name.windows(2).any(|pair| pair.concat() == *word);
    !wanted.is_empty() && wanted.iter().all(present)
}

/// Returns the name as it stands in a snapshot's file name, such as `nvidia-l40s`.
pub fn slug(gpu_name: &str) -> String {
    words(gpu_name).join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_matches_by_whole_words() {
        let table = [
            ("L4", "NVIDIA L4", true),
            ("L4", "NVIDIA L40S", false),
            ("L40", "NVIDIA L40S", false),
            ("l40s", "NVIDIA L40S", true),
            ("H20", "NVIDIA H200", false),
            ("H200", "NVIDIA GH200 480GB", false),
            ("H200", "NVIDIA H200 NVL", true),
            ("B200", "NVIDIA GB200", false),
            ("A10", "NVIDIA A100-SXM4-80GB", false),
            ("A100", "NVIDIA RTX A1000", false),
            ("A100 80GB", "NVIDIA A100-SXM4-80GB", true),
            ("A100-80GB", "NVIDIA A100-SXM4-40GB", false),
            ("T4", "NVIDIA T400", false),
            ("T4", "Tesla T4", true),
            ("RTX 5090", "NVIDIA GeForce RTX 5090", true),
            ("RTX5090", "NVIDIA GeForce RTX 5090", true),
            ("", "NVIDIA L4", false),
        ];
        for (wanted, name, matches) in table {
            assert_eq!(name_matches(wanted, name), matches, "{wanted} against {name}");
        }
    }

    #[test]
    fn a_slug_is_fit_for_a_file_name() {
        assert_eq!(slug("NVIDIA A100-SXM4-80GB"), "nvidia-a100-sxm4-80gb");
        assert_eq!(slug("Orin (nvgpu) / x"), "orin-nvgpu-x");
    }
}
