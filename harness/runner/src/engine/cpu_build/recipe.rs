//! What the CPU build does differently for each vLLM release.

use anyhow::{Context, Result, bail};
use pep440_rs::Version;

const TORCH_CONFIG: &str = include_str!("TorchConfig.cmake");
const AVX2_KERNELS: &str = include_str!("avx2_kernels.cmake");

/// The name and text of each file of the platform plugin.
const PLUGIN: [(&str, &str); 3] = [
    ("pyproject.toml", include_str!("plugin/pyproject.toml")),
    ("warmcheck_cpu.py", include_str!("plugin/warmcheck_cpu.py")),
    ("warmcheck_cpu_platform.py", include_str!("plugin/warmcheck_cpu_platform.py")),
];

#[derive(Debug, Clone, Copy)]
pub struct Recipe {
    /// From 0.17 on, the build makes kernels for three instruction sets and fetches oneDNN.
    builds_every_instruction_set: bool,
    /// From 0.34 on, vLLM on x86 refuses to start without triton-cpu.
    demands_triton_cpu: bool,
}

impl Recipe {
    pub fn for_release(version: &Version) -> Self {
        let release = version.release();
        Self {
            builds_every_instruction_set: release[..] >= [0, 17][..],
            demands_triton_cpu: release[..] >= [0, 34][..],
        }
    }

    /// Returns the CMake file that takes the place of torch's own package.
    pub fn torch_config(self) -> String {
        if self.builds_every_instruction_set {
            format!("{TORCH_CONFIG}\n{AVX2_KERNELS}")
        } else {
            TORCH_CONFIG.to_owned()
        }
    }

    /// Returns the files of the plugin to install beside vLLM, or none if it needs no plugin.
    pub fn plugin(self) -> &'static [(&'static str, &'static str)] {
        if self.demands_triton_cpu { &PLUGIN } else { &[] }
    }

    /// Returns the texts that an environment's key must cover beyond what the case says.
    pub fn key_parts(self) -> Vec<&'static str> {
        let mut parts: Vec<&str> = self.plugin().iter().map(|(_, text)| *text).collect();
        if self.builds_every_instruction_set {
            parts.push(AVX2_KERNELS);
        }
        parts
    }

    /// Returns uv's overrides: PyPI's torch, and the packages that go with it.
    ///
    /// `cuda_requirements` is the text of the release's requirements/cuda.txt.
    pub fn overrides(
        self,
        build_requirements: &[String],
        cuda_requirements: &str,
    ) -> Result<String> {
        let torch = build_requirements.iter().find_map(|it| it.strip_prefix("torch=="));
        let torch: Version = torch.context("the release pins no torch")?.parse()?;
        let [2, minor @ (4..), patch] = torch.release()[..] else {
            bail!("the CPU build does not know which packages go with torch {torch}");
        };
        let left_out = |name: &str| format!("{name}; sys_platform == 'never'");
        // Intel's extension refuses to load beside any torch but the CPU one.
        let mut lines = vec![format!("torch=={torch}"), left_out("intel-extension-for-pytorch")];
        if self.builds_every_instruction_set {
            // Their versions no longer follow torch's. The CUDA build pins those for PyPI's torch.
            for name in ["torchaudio", "torchvision"] {
                let mut words =
                    cuda_requirements.lines().flat_map(|it| it.split([' ', ';']).next());
                let pin = words.find(|word| word.starts_with(&format!("{name}==")));
                lines.push(pin.unwrap_or(name).to_owned());
            }
            lines.push(left_out("triton"));
            lines.push(left_out("intel-openmp"));
        } else {
            lines.push(format!("torchaudio=={torch}"));
            lines.push(format!("torchvision==0.{}.{patch}", minor + 15));
            lines.push(format!("triton==3.{}.{patch}", minor - 4));
        }
        Ok(lines.join("\n") + "\n")
    }
}

/// Returns the requirements that a release's pyproject.toml names for building it.
pub fn build_requirements(pyproject: &str) -> Result<Vec<String>> {
    let project: toml::Table = pyproject.parse()?;
    let listed = project.get("build-system").and_then(|system| system.get("requires"));
    let listed: Vec<String> =
        listed.context("the release names no build tools")?.clone().try_into()?;
    Ok(listed.iter().map(|requirement| requirement.replace(' ', "")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn torch_brings_the_packages_released_with_it() {
        let table = [
            ("0.9.2", "2.7.0", ["torchvision==0.22.0", "torchaudio==2.7.0", "triton==3.3.0"]),
            ("0.14.1", "2.9.1", ["torchvision==0.24.1", "torchaudio==2.9.1", "triton==3.5.1"]),
            ("0.35.0", "2.14.0", ["torchvision==0.29.2\n", "torchaudio\n", "triton; sys_"]),
        ];
        for (vllm, torch, expected) in table {
            let pyproject = format!("[build-system]\nrequires = ['ninja', 'torch == {torch}']");
            let recipe = Recipe::for_release(&vllm.parse().unwrap());
            let requirements = build_requirements(&pyproject).unwrap();
            let written =
                recipe.overrides(&requirements, "torchvision==0.29.2 # for phi3v").unwrap();
            assert!(expected.iter().all(|line| written.contains(line)), "{written}");
        }
    }

    #[test]
    fn an_old_release_keeps_the_keys_that_users_have_in_their_caches() {
        let recipe = Recipe::for_release(&"0.16.0".parse().unwrap());
        assert_eq!(recipe.torch_config(), TORCH_CONFIG);
        assert!(recipe.key_parts().is_empty());
    }
}
