//! `pip install` and `apt-get install`, as the keys of an engine.

use std::sync::LazyLock;

use model::pattern;
use regex::Regex;

use super::draft::EngineDraft;
use super::placeholders::is_known;
use super::shell::Step;

/// These options of pip and uv do not change what is installed.
const HARMLESS_PIP_OPTIONS: [&str; 12] = [
    "-q",
    "--quiet",
    "-U",
    "--upgrade",
    "--system",
    "--no-cache",
    "--no-cache-dir",
    "--break-system-packages",
    "--root-user-action=ignore",
    "--disable-pip-version-check",
    "--user",
    "-v",
];

static VLLM: LazyLock<Regex> = pattern!(r"^(?i:vllm)(?:\[([^\]]*)\])?\s*([=<>~!].*)?$");

impl EngineDraft {
    /// Takes `step` over if it only installs packages or tidies up after that, and says whether it did.
    pub fn take_over_install(&mut self, step: &Step) -> bool {
        if step.condition.is_some() || !step.words.iter().all(|word| is_known(word)) {
            return false;
        }
        let rest: Vec<&str> = step.words[1..].iter().map(String::as_str).collect();
        let is_python = step.program().starts_with("python");
        match (step.program(), &rest[..]) {
            ("pip" | "pip3", ["install", words @ ..]) | ("uv", ["pip", "install", words @ ..]) => {
                self.pip(words)
            }
            (_, ["-m", "pip", "install", words @ ..]) if is_python => self.pip(words),
            ("apt" | "apt-get", words) => self.apt(words),
            ("pip" | "pip3" | "uv", ["cache", ..]) => true,
            ("rm", words) => {
                let caches = ["-", "/var/lib/apt", "/var/cache", "/root/.cache/pip", "/tmp/*"];
                words.iter().all(|word| caches.iter().any(|start| word.starts_with(start)))
            }
            _ => false,
        }
    }

    fn apt(&mut self, words: &[&str]) -> bool {
        let mut named = words.iter().filter(|word| !word.starts_with('-'));
        match named.next() {
            Some(&"install")
                if !words.iter().any(|it| it.contains('/') || ["-o", "-t"].contains(it)) =>
            {
                self.apt.extend(named.map(|name| name.to_string()));
                true
            }
            other => matches!(other, Some(&("update" | "clean"))),
        }
    }

    fn pip(&mut self, words: &[&str]) -> bool {
        let mut engine = self.clone();
        let upgrades = words.contains(&"-U") || words.contains(&"--upgrade");
        let is_path =
            |it: &str| it.contains('/') || it.ends_with(".whl") || it.ends_with(".tar.gz");
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            let (option, joined) = word.split_once('=').unzip();
            let mut value = || joined.or_else(|| words.next()).map(str::to_owned);
            match option.unwrap_or(word) {
                _ if HARMLESS_PIP_OPTIONS.contains(&word) || word == "pip" => {}
                "-i" | "--index-url" | "--extra-index-url" | "--index" => {
                    engine.index.extend(value())
                }
                "--torch-backend" => engine.torch_backend = value(),
                _ if VLLM.is_match(word) => {
                    engine.vllm(&VLLM.replace(word, "$1"), &VLLM.replace(word, "$2"), upgrades);
                }
                _ if word.contains("://") && word.contains("/vllm-") && word.ends_with(".whl") => {
                    engine.wheel = Some(word.to_owned());
                }
                // A path is the container's, where `install` would look on the host.
                _ if !word.starts_with(char::is_alphanumeric) => return false,
                _ if !word.contains("://") && is_path(word) => return false,
                _ => {
                    engine.install.push(word.to_owned());
                    if upgrades && !word.contains(['=', '<', '>', ':']) {
                        engine.upgraded.push(word.to_owned());
                    }
                }
            }
        }
        *self = engine;
        true
    }

    fn vllm(&mut self, extras: &str, versions: &str, upgrades: bool) {
        let extras = extras.split(',').map(str::trim).filter(|it| !it.is_empty());
        self.extras.extend(extras.map(str::to_owned));
        let image = self.image.as_deref().unwrap_or_default();
        // A pin to the image's own version would hold every later image back at it.
        let is_image_version = versions
            .strip_prefix("==")
            .is_some_and(|version| image.ends_with(&format!(":v{version}")));
        let has_vllm = image.contains("vllm") || self.dockerfile.is_some();
        if !has_vllm || (!is_image_version && (upgrades || !versions.is_empty())) {
            self.wheel = Some(format!("vllm{versions}"));
        }
    }
}
