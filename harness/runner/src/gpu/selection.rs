//! Narrowing the machine's GPUs by `CUDA_VISIBLE_DEVICES` and `--gpus`.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use model::gpu::Gpu;

/// The GPUs that CUDA would show, in its order: an entry that names none hides all after it.
pub fn visible(gpus: &[Gpu], variable: &str) -> Vec<Gpu> {
    let named = variable.split(',').map(str::trim).map_while(|entry| match entry.parse::<u32>() {
        Ok(position) => gpus.iter().find(|gpu| gpu.pci_index == position),
        Err(_) => by_uuid(gpus, entry),
    });
    distinct(named)
}

fn distinct<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> Vec<Gpu> {
    let mut seen = HashSet::new();
    gpus.into_iter().filter(|gpu| seen.insert((gpu.index, &gpu.uuid))).cloned().collect()
}

/// The only GPU whose UUID starts with `prefix`.
fn by_uuid<'a>(gpus: &'a [Gpu], prefix: &str) -> Option<&'a Gpu> {
    let prefix = prefix.to_lowercase();
    let mut matching = gpus.iter().filter(|gpu| gpu.uuid.to_lowercase().starts_with(&prefix));
    let first = matching.next()?;
    (prefix.starts_with("gpu-") && matching.next().is_none()).then_some(first)
}

/// A value of `--gpus` other than `all`.
pub struct Choice(Vec<GpuSelector>);

enum GpuSelector {
    Indices(RangeInclusive<u32>),
    Uuid(String),
}

impl Choice {
    pub fn parse(value: &str) -> Result<Option<Self>> {
        let list = value.trim().trim_matches('"').trim_start_matches("device=");
        match list.to_lowercase().as_str() {
            "all" => return Ok(None),
            "none" => return Ok(Some(Self(Vec::new()))),
            _ => {}
        }
        let entry = |text: &str| {
            if text.to_lowercase().starts_with("gpu-") {
                return Some(GpuSelector::Uuid(text.to_owned()));
            }
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let indices = first.parse().ok()?..=last.parse().ok()?;
            (!indices.is_empty()).then_some(GpuSelector::Indices(indices))
        };
        let entries = list.split([',', ' ']).filter(|text| !text.is_empty()).map(entry);
        match entries.collect::<Option<Vec<_>>>() {
            Some(entries) if !entries.is_empty() => Ok(Some(Self(entries))),
            _ => bail!(
                "--gpus {value:?} is not a list of GPUs; write indices or UUIDs as `nvidia-smi -L` \
                 shows them (0,2 or 0-3 or GPU-5fd4), `all` or `none`"
            ),
        }
    }

    /// The chosen GPUs. Naming one that is not among `gpus` is an error.
    pub fn apply(&self, gpus: &[Gpu]) -> Result<Vec<Gpu>> {
        let unknown = |name: String| {
            let known: Vec<_> =
                gpus.iter().map(|it| format!("{} ({})", it.index, it.uuid)).collect();
            anyhow::anyhow!(
                "--gpus names {name}, which is not one GPU that this process may use; choose from {}",
                known.join(", ")
            )
        };
        let mut chosen = Vec::new();
        for entry in &self.0 {
            match entry {
                GpuSelector::Uuid(prefix) => {
                    chosen.push(by_uuid(gpus, prefix).ok_or_else(|| unknown(prefix.clone()))?);
                }
                GpuSelector::Indices(indices) => {
                    for index in indices.clone() {
                        let gpu = gpus.iter().find(|gpu| gpu.index == index);
                        chosen.push(gpu.ok_or_else(|| unknown(index.to_string()))?);
                    }
                }
            }
        }
        Ok(distinct(chosen))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// NVML's order is the reverse of the bus's.
    fn gpus() -> Vec<Gpu> {
        (0..4).map(|index| Gpu { pci_index: 3 - index, ..Gpu::sample(index, "L4") }).collect()
    }

    fn indices(gpus: Vec<Gpu>) -> Vec<u32> {
        gpus.iter().map(|gpu| gpu.index).collect()
    }

    #[test]
    fn the_variable_is_read_as_cuda_reads_it() {
        let table: [(&str, &[u32]); 8] = [
            ("", &[]),
            ("-1", &[]),
            ("0", &[3]),
            ("2, 0,2", &[1, 3]),
            ("0,9,1", &[3]),
            ("GPU-2abc,GPU-0", &[2, 0]),
            ("GPU-", &[]),
            ("MIG-0abc", &[]),
        ];
        for (variable, expected) in table {
            assert_eq!(indices(visible(&gpus(), variable)), expected, "{variable:?}");
        }
    }

    #[test]
    fn the_flag_takes_what_nvidia_smi_shows() {
        let choose = |value| Choice::parse(value)?.unwrap().apply(&gpus()).map(indices);
        assert_eq!(choose("3,0-1,1").unwrap(), [3, 0, 1]);
        assert_eq!(choose("\"device=gpu-2\"").unwrap(), [2]);
        assert!(choose("none").unwrap().is_empty());
        assert!(Choice::parse("all").unwrap().is_none());
        for absent in ["4", "0-4000000000", "GPU-"] {
            assert!(choose(absent).unwrap_err().to_string().contains("choose from 0 (GPU-0abc)"));
        }
        for malformed in ["", "first", "3-1", "-1"] {
            assert!(choose(malformed).unwrap_err().to_string().contains("not a list of GPUs"));
        }
    }
}
