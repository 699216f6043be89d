//! Reads vLLM's flags as its own parser does.

use model::support::secrets::{MASK, is_secret_name};
use pep440_rs::Version;

/// What follows `vllm serve MODEL`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ServeArgs(pub Vec<String>);

/// Each of these sizes multiplies the number of GPUs. Decode context parallelism reuses GPUs.
const PARALLELISM: [&[&str]; 4] = [
    &["--tensor-parallel-size", "-tp"],
    &["--pipeline-parallel-size", "-pp"],
    &["--data-parallel-size", "-dp"],
    &["--prefill-context-parallel-size", "-pcp"],
];

/// The driver always keeps some memory, so no GPU ever has a larger share than this free.
const MAX_FREE_SHARE: f64 = 0.97;

/// Returns a word's flag, spelled with hyphens, and the value that `=` joins to it.
fn split_flag(word: &str) -> Option<(String, Option<&str>)> {
    let is_flag = word.strip_prefix('-')?.starts_with(|c: char| c == '-' || c.is_alphabetic());
    let (name, value) = word.split_once('=').map_or((word, None), |(name, v)| (name, Some(v)));
    is_flag.then(|| (name.replace('_', "-"), value))
}

const UTILIZATION: &[&str] = &["--gpu-memory-utilization", "--device-memory-utilization"];

/// These flags have a second name, as do those of [`PARALLELISM`].
const ALIASES: [&[&str]; 4] = [
    &["--quantization", "-q"],
    &["--compilation-config", "-cc"],
    &["--decode-context-parallel-size", "-dcp"],
    UTILIZATION,
];

/// Returns one name for all spellings of a flag.
fn long_name(flag: &str) -> String {
    // A flag such as `-cc.mode` sets one key of its JSON value.
    let (flag, key) = flag.split_at(flag.find('.').unwrap_or(flag.len()));
    let mut spellings = PARALLELISM.iter().chain(&ALIASES);
    spellings.find(|names| names.contains(&flag)).map_or(flag, |names| names[0]).to_owned() + key
}

impl ServeArgs {
    /// Returns true if the first word is a flag, or there is none.
    pub fn begins_with_flag(&self) -> bool {
        self.0.first().is_none_or(|word| split_flag(word).is_some())
    }

    /// Returns these arguments without the flags that `other` has, and without their values.
    pub fn without(&self, other: &Self) -> Self {
        let removed: Vec<String> = other.flags().into_iter().map(|(name, _)| name).collect();
        let mut is_kept = true;
        let kept = self.0.iter().filter(|word| {
            if let Some((name, _)) = split_flag(word) {
                is_kept = removed.iter().all(|other| long_name(other) != long_name(&name));
            }
            is_kept
        });
        Self(kept.cloned().collect())
    }

    /// Returns these arguments with `other` added. Its flags replace their namesakes and their opposites.
    pub fn with(&self, other: &Self) -> Self {
        let opposite = |(name, _): (String, _)| match name.strip_prefix("--no-") {
            Some(rest) => format!("--{rest}"),
            None => name.replacen("--", "--no-", 1),
        };
        let opposites = Self(other.flags().into_iter().map(opposite).collect());
        Self([self.without(other).without(&opposites).0, other.0.clone()].concat())
    }

    /// Returns each flag under its long name and with its values, as in a shell. Secrets are left out.
    pub fn described(&self) -> Vec<String> {
        let describe = |(name, values): (String, Vec<&str>)| {
            let is_secret = is_secret_name(&name) && !values.is_empty();
            let values = if is_secret { MASK.to_owned() } else { shell_words::join(values) };
            format!("{} {values}", long_name(&name)).trim_end().to_owned()
        };
        self.flags().into_iter().map(describe).collect()
    }

    /// Returns each flag with the values that follow it.
    pub fn flags(&self) -> Vec<(String, Vec<&str>)> {
        let mut flags: Vec<(String, Vec<&str>)> = Vec::new();
        for word in &self.0 {
            match (split_flag(word), flags.last_mut()) {
                (Some((name, value)), _) => flags.push((name, value.into_iter().collect())),
                (None, Some((_, values))) => values.push(word),
                (None, None) => {}
            }
        }
        flags
    }

    /// Returns the first value of the last flag with one of these names.
    pub fn value(&self, names: &[&str]) -> Option<&str> {
        let (_, values) = self.flags().into_iter().rfind(|flag| names.contains(&&*flag.0))?;
        values.first().copied()
    }

    /// Returns true if there is a flag with one of these names.
    pub fn has(&self, names: &[&str]) -> bool {
        self.flags().iter().any(|(name, _)| names.contains(&name.as_str()))
    }

    pub fn has_parallelism(&self) -> bool {
        self.has(&PARALLELISM.concat())
    }

    /// Returns how many GPUs the parallelism flags need.
    pub fn gpu_count(&self) -> u32 {
        let size = |names: &&[&str]| self.value(names).and_then(|size| size.parse().ok());
        PARALLELISM.iter().filter_map(size).fold(1, u32::saturating_mul).max(1)
    }

    /// Returns the share of each GPU's memory that must be free before this `version` starts.
    pub fn utilization(&self, version: Option<&Version>) -> f64 {
        // Current releases take all that is free, and fall back on 0.92 where they cannot measure it.
        let is_old = version.is_some_and(|version| version.release()[..] < [0, 20][..]);
        let default = if is_old { 0.9 } else { 0.92 };
        let stated = self.value(UTILIZATION);
        // vLLM refuses any other value at once, in its own words.
        let stated: Option<f64> =
            stated.and_then(|share| share.parse().ok()).filter(|share| (0.0..=1.0).contains(share));
        stated.unwrap_or(default).min(MAX_FREE_SHARE)
    }

    pub fn secrets(&self) -> Vec<String> {
        let secret = self.flags().into_iter().filter(|(name, _)| is_secret_name(name));
        secret.flat_map(|(_, values)| values).map(str::to_owned).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn args(line: &str) -> ServeArgs {
        ServeArgs(shell_words::split(line).unwrap())
    }

    #[test]
    fn one_key_of_a_json_flag_is_replaced_in_any_spelling() {
        let own = args("--compilation-config.mode 3 -cc.backend x");
        assert_eq!(own.with(&args("-cc.mode=0")), args("-cc.backend x -cc.mode=0"));
    }

    #[test]
    fn gpus_are_counted_from_every_spelling() {
        let table = [
            ("", 1),
            ("--tensor-parallel-size 2", 2),
            ("--tensor_parallel_size=4 -pp 2", 8),
            ("-tp 2 -pcp 2 -dcp 2", 4),
            ("-tp 2 --seed -1 --tensor-parallel-size 4 -dp=2", 8),
        ];
        for (line, gpus) in table {
            assert_eq!(args(line).gpu_count(), gpus, "{line}");
        }
    }

    #[test]
    fn the_share_that_must_be_free_follows_the_release_and_can_be_reached() {
        let table = [
            ("", Some("0.19.1"), 0.9),
            ("", Some("0.20.0"), 0.92),
            ("", None, 0.92),
            ("--device-memory-utilization 0.4", Some("0.35.0"), 0.4),
            ("--gpu-memory-utilization 1.0", Some("0.35.0"), 0.97),
        ];
        for (line, version, share) in table {
            let version = version.map(|version| version.parse().unwrap());
            assert_eq!(args(line).utilization(version.as_ref()), share, "{line}");
        }
    }

    #[test]
    fn every_api_key_is_a_secret() {
        assert_eq!(args("--api_key a b --port 1 --hf-token=c").secrets(), ["a", "b", "c"]);
    }
}
