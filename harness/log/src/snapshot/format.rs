//! A snapshot as a file in insta's format. What is not compared stands under `info`, which insta
//! keeps when it saves the file again.
//!
//! insta's own reader takes only UTF-8 without a mark and names no line, so it serves in the tests.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use model::CompileCache;
use model::support::text::{one_line, read_text};
use serde::Deserialize;

use super::warmup::{Measurements, Snapshot};
use crate::{DIGEST_VERSION, Digest};

const MAX_FILE_BYTES: u64 = 16 << 20;
const METADATA: &str = "YAML with `info`, holding a `digest` number and numeric `measurements`";
const FIX: &str = "restore the file from git, or delete it, run the case and `warmcheck accept`";

#[derive(Deserialize)]
struct Metadata {
    info: Info,
}

#[derive(Deserialize)]
struct Info {
    digest: u32,
    vllm: Option<String>,
    compile_cache: Option<CompileCache>,
    #[serde(default)]
    measurements: Measurements,
    #[serde(default)]
    other_boots: BTreeMap<String, Measurements>,
}

impl Snapshot {
    pub fn render(&self, case_name: &str) -> String {
        // JSON's scalars are YAML too.
        let quoted = |text: &str| serde_json::json!(one_line(text, usize::MAX));
        let mut lines = vec![
            "---".to_owned(),
            "source: warmcheck".to_owned(),
            format!("description: {}", quoted(&format!("The warm-up of {case_name}"))),
            "info:".to_owned(),
            format!("  digest: {}", self.digest_version),
        ];
        lines
            .extend(self.vllm_version.iter().map(|version| format!("  vllm: {}", quoted(version))));
        let cache = self.compile_cache.map(|state| serde_json::json!(state));
        lines.extend(cache.map(|state| format!("  compile_cache: {state}")));
        if !self.measurements.is_empty() {
            lines.push("  measurements:".to_owned());
            lines.extend(
                self.measurements.iter().map(|(name, value)| format!("    {name}: {value}")),
            );
        }
        if !self.other_boots.is_empty() {
            lines.push("  other_boots:".to_owned());
        }
        for (state, measurements) in &self.other_boots {
            lines.push(format!("    {state}:"));
            lines.extend(measurements.iter().map(|(name, value)| format!("      {name}: {value}")));
        }
        lines.extend(["---".to_owned(), self.body(), String::new()]);
        lines.join("\n")
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path, MAX_FILE_BYTES)?)
            .map_err(|problem| anyhow!("{}:{problem}", path.display()))
    }

    /// An error starts with its line number.
    fn parse(text: &str) -> Result<Self> {
        let lines: Vec<_> = text.lines().map(str::trim_end).collect();
        let is_conflict = |line: &&str| line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>");
        if let Some(at) = lines.iter().position(is_conflict) {
            bail!("{}: this snapshot has a merge conflict; keep one side, or {FIX}", at + 1);
        }
        let mut fences = (0..lines.len()).filter(|at| lines[*at] == "---");
        let (Some(start), Some(end)) = (fences.next(), fences.next()) else {
            bail!("1: expected a snapshot, with its metadata between two lines of `---`; {FIX}");
        };
        let Metadata { info } = serde_saphyr::from_str(&lines[start + 1..end].join("\n")).map_err(
            |error: serde_saphyr::Error| {
                let line = start as u64 + 1 + error.location().map_or(1, |place| place.line());
                anyhow!("{line}: cannot read the metadata, which should be {METADATA}; {FIX}")
            },
        )?;
        if info.digest > DIGEST_VERSION {
            bail!(
                "{}: this snapshot was written by a newer warmcheck (digest {}, and this one reads up \
                 to {DIGEST_VERSION}); upgrade warmcheck",
                lines.iter().position(|line| line.contains("digest:")).unwrap_or(start) + 1,
                info.digest
            );
        }
        let digest = Digest::parse(&lines[end + 1..].join("\n"))
            .map_err(|error| anyhow!("{}: {error}; {FIX}", end + 1 + error.line))?;
        Ok(Self {
            digest,
            digest_version: info.digest,
            earlier_digests: Default::default(),
            vllm_version: info.vllm,
            measurements: info.measurements,
            compile_cache: info.compile_cache,
            other_boots: info.other_boots,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Snapshot {
        let body = "[facts]\ntasks: a, b\n[errors]\n- TypeError: é\n[warnings]\n- ---\n- [facts]";
        Snapshot {
            digest: Digest::parse(body).unwrap(),
            digest_version: DIGEST_VERSION,
            earlier_digests: Default::default(),
            vllm_version: Some("0.10".into()),
            measurements: [("kv_cache_tokens".into(), 68768.0), ("gib".into(), 0.25)].into(),
            compile_cache: Some(CompileCache::Warm),
            other_boots: [("cold".into(), [("kv_cache_tokens".into(), 40000.0)].into())].into(),
        }
    }

    fn load(bytes: &[u8]) -> Result<Snapshot> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("case@cpu.snap");
        std::fs::write(&path, bytes)?;
        Snapshot::load(&path)
    }

    #[test]
    fn insta_reads_the_file_and_saves_it_without_loss() {
        let folder = tempfile::tempdir().unwrap();
        let (ours, theirs) = (folder.path().join("a.snap.new"), folder.path().join("a.snap"));
        std::fs::write(&ours, sample().render("gpu/\"odd\": #name\n---")).unwrap();
        let read = insta::Snapshot::from_file(&ours).unwrap();
        assert_eq!(read.as_text().unwrap().to_string(), sample().body());
        read.save(&theirs).unwrap();
        assert_eq!(Snapshot::load(&theirs).unwrap(), sample());
    }

    #[test]
    fn a_windows_editor_changes_nothing() {
        let text = format!("\u{feff}{}\n\n", sample().render("a")).replace('\n', " \r\n");
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(load(text.as_bytes()).unwrap(), sample());
        assert_eq!(load(&utf16).unwrap(), sample());
    }

    #[test]
    fn a_damaged_file_is_refused_with_its_place_and_a_fix() {
        let good = sample().render("a");
        for (text, expected) in [
            (String::new(), "case@cpu.snap:1: expected a snapshot"),
            (
                good.replace("tasks:", "<<<<<<< HEAD\ntasks:"),
                ":16: this snapshot has a merge conflict",
            ),
            (good.replace("digest: ", "digest: 9"), ":5: this snapshot was written by a newer"),
            (good.replace("0.25", "much"), ":9: cannot read the metadata"),
            (good.replace("- TypeError", "TypeError"), ":19: expected `- ` and a message"),
            (good.split("[errors]").next().unwrap().to_owned(), "expected the sections"),
        ] {
            let error = load(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected) && error.contains("warmcheck"), "{error}");
        }
    }
}
