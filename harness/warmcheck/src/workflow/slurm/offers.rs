//! The GPUs that a cluster offers, and how to ask it for those that a case needs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use model::gpu::{name_matches, slug};
use model::pattern;
use regex::Regex;
use suite::GpuNeed;

/// What `sinfo` is to print: each kind of node's GRES and features.
pub const SINFO_FORMAT: &str = "--format=%G|%f";

/// How a site tells one model of GPU from another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum GpuLabel {
    Type(String),
    /// Of a node whose GPUs have no type.
    Feature(String),
    None,
}

impl GpuLabel {
    fn name(&self) -> &str {
        match self {
            Self::Type(name) | Self::Feature(name) => name,
            Self::None => "",
        }
    }

    fn request(&self, count: u32) -> Vec<String> {
        match self {
            Self::Type(name) => vec![format!("--gres=gpu:{name}:{count}")],
            Self::Feature(name) => {
                vec![format!("--gres=gpu:{count}"), format!("--constraint={name}")]
            }
            Self::None => vec![format!("--gres=gpu:{count}")],
        }
    }
}

pub struct SlurmOffers<'a> {
    /// The most GPUs that one node has.
    max_per_node: BTreeMap<GpuLabel, u32>,
    site_names: &'a BTreeMap<String, String>,
}

impl<'a> SlurmOffers<'a> {
    pub fn parse(sinfo: &str, site_names: &'a BTreeMap<String, String>) -> Self {
        static GRES: LazyLock<Regex> = pattern!(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)");
        static MIG: LazyLock<Regex> = pattern!(r"\dg\.\d+gb");
        let mut max_per_node = BTreeMap::new();
        for (gres, features) in sinfo.lines().filter_map(|line| line.trim().split_once('|')) {
            let mut node: BTreeMap<GpuLabel, u32> = BTreeMap::new();
            for found in GRES.captures_iter(gres) {
                let labels = match found.get(1).map(|name| name.as_str()) {
                    Some(name) if MIG.is_match(name) => Vec::new(),
                    Some(name) => vec![GpuLabel::Type(name.to_owned())],
                    None => {
                        let named = features.split(',').filter(|name| *name != "(null)");
                        let named = named.map(|name| GpuLabel::Feature(name.into()));
                        named.chain([GpuLabel::None]).collect()
                    }
                };
                for label in labels {
                    *node.entry(label).or_default() += found[2].parse::<u16>().map_or(0, u32::from);
                }
            }
            for (label, count) in node {
                let most = max_per_node.entry(label).or_default();
                *most = count.max(*most);
            }
        }
        Self { max_per_node, site_names }
    }

    /// Returns the `sbatch` options that could get fitting GPUs, the best first, or what is needed
    /// and what is there. Slurm knows no GPU's memory, so only the node can confirm a fit.
    /// `count_on` says how many GPUs the case needs of the model that its argument accepts.
    pub fn requests(
        &self,
        need: &GpuNeed,
        count_on: impl Fn(&dyn Fn(&str) -> bool) -> u32,
        only: Option<&str>,
    ) -> Result<Vec<Vec<String>>, String> {
        let count = |label: &GpuLabel| count_on(&|model| self.is_model(model, label));
        let mut usable: Vec<&GpuLabel> = self.max_per_node.keys().collect();
        usable.retain(|label| self.max_per_node[label] >= count(label));
        usable.retain(|label| only.is_none_or(|model| self.is_model(model, label)));
        let mut labels: Vec<&GpuLabel> = Vec::new();
        for model in &need.models {
            let is_new_match =
                |label: &&&GpuLabel| self.is_model(model, label) && !labels.contains(label);
            labels.extend(usable.iter().filter(is_new_match).collect::<Vec<_>>());
        }
        if need.models.is_empty() {
            // The order never varies, since each kind of GPU has a snapshot of its own.
            let is_gpu =
                |label: &&GpuLabel| only.is_some() || !matches!(label, GpuLabel::Feature(_));
            labels.extend(usable.into_iter().filter(is_gpu));
        }
        if labels.is_empty() {
            let is_first =
                |model: &str| need.models.first().is_some_and(|it| name_matches(model, it));
            let need = GpuNeed { count: Some(count_on(&is_first)), ..need.clone() };
            let limit = only.map(|model| format!(", and --slurm-gpu is {model}"));
            return Err(format!(
                "needs {need}; Slurm offers {}{}; [slurm] gres maps a model to the site's name",
                self.describe(),
                limit.unwrap_or_default()
            ));
        }
        Ok(labels.into_iter().map(|label| label.request(count(label))).collect())
    }

    fn is_model(&self, model: &str, label: &GpuLabel) -> bool {
        let joined = |name: &str| slug(name).replace('-', "");
        let mapped = self.site_names.iter().find(|(ours, _)| joined(ours) == joined(model));
        match mapped {
            Some((_, theirs)) => {
                theirs.trim_start_matches("gpu:").eq_ignore_ascii_case(label.name())
            }
            None => [model, &joined(model)].iter().any(|name| name_matches(name, label.name())),
        }
    }

    fn describe(&self) -> String {
        let offers = self.max_per_node.iter().filter_map(|(label, most)| match label {
            GpuLabel::Type(name) => Some(format!("gpu:{name}:{most}")),
            GpuLabel::Feature(_) => None,
            GpuLabel::None => Some(format!("gpu:{most}")),
        });
        offers.reduce(|all, next| format!("{all}, {next}")).unwrap_or_else(|| "no GPU".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SINFO: &str = "\
        sinfo: a warning\n(null)|(null)\ngpu:l40s:4(S:0-1)|ib\ngpu:l40s:1|(null)\n\
        gpu:nvidia_h200:4(S:0,2),gpu:nvidia_h200:4(S:1),shard:nvidia_h200:64|(null)\n\
        gpu:rtx5090:1,gpu:gh200:1|(null)\ngpu:a100_3g.20gb:2|(null)\ngpu:big:2|x\ngpu:2(S:0)|ib,v100\n";

    fn requests(need: &str, count: u32, only: Option<&str>) -> Result<String, String> {
        let names = [("b200".to_owned(), "big".to_owned())].into();
        let found = SlurmOffers::parse(SINFO, &names).requests(
            &toml::from_str(need).unwrap(),
            |_| count,
            only,
        );
        Ok(found?.concat().join(" ").replace("--gres=gpu:", ""))
    }

    #[test]
    fn a_need_becomes_typed_gres() {
        let table = [
            ("models = ['L40S', 'H200']", 1, None, "l40s:1 nvidia_h200:1"),
            ("models = ['L40S', 'H200']", 8, None, "nvidia_h200:8"),
            ("models = ['L40S', 'H200']", 1, Some("h200"), "nvidia_h200:1"),
            ("models = ['RTX 5090']", 1, None, "rtx5090:1"),
            ("models = ['B200']", 2, None, "big:2"),
            ("models = ['V100']", 2, None, "2 --constraint=v100"),
            ("memory = '40 GB'", 2, None, "big:2 l40s:2 nvidia_h200:2 2"),
            ("", 1, Some("L40S"), "l40s:1"),
        ];
        for (need, count, only, expected) in table {
            assert_eq!(requests(need, count, only).as_deref(), Ok(expected), "{need}");
        }
    }

    #[test]
    fn a_misfit_says_what_is_needed_and_what_is_there() {
        for (model, count) in [("L4", 1), ("H20", 1), ("A100", 1), ("L40S", 5)] {
            let why = requests(&format!("models = ['{model}']"), count, None).unwrap_err();
            assert!(
                why.contains(&format!("{model}; Slurm offers gpu:big:2, gpu:gh200:1")),
                "{why}"
            );
        }
    }
}
