//! What an installation holds, read from its files: importing vLLM takes ten seconds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use model::pattern;
use regex::Regex;
use serde::{Deserialize, Serialize};
use suite::ServeArgs;

/// vLLM declares its variables in the first of these files, and its flags in the others.
pub const OPTION_SOURCES: [&str; 7] = [
    "vllm/envs.py",
    "vllm/engine/arg_utils.py",
    "vllm/entrypoints/cli/serve.py",
    "vllm/entrypoints/common/cli_args.py",
    "vllm/entrypoints/openai/cli_args.py",
    "vllm/utils.py",
    "vllm/utils/argparse_utils.py",
];

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Installed {
    /// Maps each package's normalised name to its version.
    pub packages: BTreeMap<String, String>,
    flags: BTreeSet<String>,
    variables: BTreeSet<String>,
}

impl Installed {
    /// Reads the Python installation under `prefix`. The result is empty unless vLLM is in it.
    pub fn in_prefix(prefix: &Path) -> Self {
        let names = |folder: &Path| {
            let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter_map(|entry| entry.file_name().into_string().ok())
        };
        let lib = prefix.join("lib");
        let pythons = names(&lib).filter(|name| name.starts_with("python3"));
        let sites = pythons.flat_map(|python| {
            ["site-packages", "dist-packages"].map(|site| lib.join(&python).join(site))
        });
        let read = |site: std::path::PathBuf| {
            let source = |file: &&str| {
                Some((file.to_string(), std::fs::read_to_string(site.join(file)).ok()?))
            };
            Self::parse(names(&site), &OPTION_SOURCES.iter().filter_map(source).collect())
        };
        sites.map(read).find(|installed| installed.vllm().is_some()).unwrap_or_default()
    }

    /// `names` lists what lies in site-packages, in the order of the import path. `sources` has the
    /// text of each of the [`OPTION_SOURCES`] that exists.
    pub fn parse(
        names: impl IntoIterator<Item = String>,
        sources: &BTreeMap<String, String>,
    ) -> Self {
        static FLAG: LazyLock<Regex> = pattern!(r#"["'](--[a-z][a-z0-9_-]*)"#);
        // The server's own flags are generated from the fields of a dataclass.
        static FIELD: LazyLock<Regex> = pattern!(r"(?m)^    ([a-z0-9_]+): ");
        static VARIABLE: LazyLock<Regex> = pattern!(r#""(VLLM_[A-Z0-9_]+)""#);
        let mut installed = Self::default();
        for name in names {
            if let Some((name, version)) =
                name.strip_suffix(".dist-info").and_then(|it| it.rsplit_once('-'))
            {
                let name = name.to_lowercase().replace(['_', '.'], "-");
                installed.packages.entry(name).or_insert_with(|| version.to_owned());
            }
        }
        for (file, text) in sources {
            let found = |pattern: &Regex| -> Vec<String> {
                pattern.captures_iter(text).map(|found| found[1].to_owned()).collect()
            };
            if file == OPTION_SOURCES[0] {
                installed.variables.extend(found(&VARIABLE));
                continue;
            }
            let fields = if file.ends_with("cli_args.py") { found(&FIELD) } else { Vec::new() };
            let flags =
                found(&FLAG).into_iter().chain(fields.iter().map(|field| format!("--{field}")));
            installed.flags.extend(flags.map(|flag| flag.replace('_', "-")));
        }
        if !sources.keys().any(|file| file.ends_with("cli_args.py")) {
            // The sources have moved, and half a list would call good flags unknown.
            installed.flags.clear();
        }
        installed
    }

    pub fn vllm(&self) -> Option<&str> {
        self.packages.get("vllm").map(String::as_str)
    }

    /// Returns the given flags and `VLLM_*` variables that this vLLM does not declare.
    pub fn unknown_options<'a>(
        &self,
        args: &ServeArgs,
        variables: impl Iterator<Item = &'a String>,
    ) -> Vec<String> {
        let knows_flag = |flag: &str| {
            // argparse takes any unique beginning; a dot leads into a JSON value.
            let flag = flag.split('.').next().unwrap_or(flag);
            let positive = flag.replacen("--no-", "--", 1);
            self.flags.iter().any(|known| known.starts_with(flag) || *known == positive)
        };
        let flags = args.flags().into_iter().map(|(flag, _)| flag);
        let flags = flags
            .filter(|flag| flag.starts_with("--") && !self.flags.is_empty() && !knows_flag(flag));
        let is_unknown = |name: &&String| {
            name.starts_with("VLLM_")
                && !self.variables.is_empty()
                && !self.variables.contains(*name)
        };
        flags.chain(variables.filter(is_unknown).cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_a_build_does_not_declare_are_named() {
        let sources = [
            ("vllm/envs.py", r#""VLLM_HOST_IP": lambda: 1"#),
            ("vllm/engine/arg_utils.py", "add('--enforce-eager')\nadd(\"--compilation-config\")"),
            ("vllm/entrypoints/openai/cli_args.py", "class FrontendArgs:\n    api_key: str\n"),
        ];
        let sources = sources.map(|(file, text)| (file.to_owned(), text.to_owned())).into();
        let names = ["vllm-0.9.2+cpu.dist-info", "Mistral_Common-1.9.0.dist-info", "torch"];
        let installed = Installed::parse(names.map(String::from), &sources);
        assert_eq!(installed.vllm(), Some("0.9.2+cpu"));
        assert_eq!(installed.packages["mistral-common"], "1.9.0");

        let line =
            "--no-enforce-eager --api_key=k --compilation_config.level 3 -tp 2 --swap-space 5";
        let args = ServeArgs(shell_words::split(line).unwrap());
        let variables = ["VLLM_HOST_IP", "VLLM_USE_V1", "HOME"].map(String::from);
        assert_eq!(
            installed.unknown_options(&args, variables.iter()),
            ["--swap-space", "VLLM_USE_V1"]
        );
        assert!(Installed::default().unknown_options(&args, variables.iter()).is_empty());
    }
}
