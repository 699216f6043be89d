//! The starter suite, carried inside the binary. Its files are this project's own CPU cases.

use std::path::{Path, PathBuf};

use anyhow::Result;
use model::support::files::write_new;

/// Embeds files from `$folder`, each with its path in a starter suite.
macro_rules! embedded {
    ($folder:literal: $($path:literal),+ $(,)?) => {
        [$(($path, include_bytes!(concat!("../../../", $folder, $path)) as &[u8])),+]
    };
}

const AUDIO: &[(&str, &[u8])] = &embedded!("":
    "audio-samples/README.md",
    "audio-samples/austen-0880.txt",
    "audio-samples/austen-0880.wav",
    "audio-samples/austen-0930.txt",
    "audio-samples/austen-0930.wav",
);
const PICTURES: &[(&str, &[u8])] =
    &embedded!("cases/": "images/blue-circle.png", "images/red-circle.png");
const CASES: &[(&str, &[u8])] = &embedded!("cases/":
    "warmcheck.toml",
    "cpu/smolvlm.toml",
    "cpu/whisper-tiny.toml",
    "snapshots/cpu/smolvlm@cpu.snap",
    "snapshots/cpu/whisper-tiny@cpu.snap",
);

/// This is a file's path, and true if it was written because none was there.
pub type Written = (PathBuf, bool);

/// Writes the starter suite, replacing nothing.
pub fn write_suite(suite: &Path) -> Result<Vec<Written>> {
    let samples =
        AUDIO.iter().chain(PICTURES).map(|(name, content)| write(suite.join(name), content));
    let mut written = samples.collect::<Result<Vec<_>>>()?;
    for (name, content) in CASES {
        // In this project the clips lie beside the suite; a new suite keeps them inside.
        let text =
            String::from_utf8_lossy(content).replace("../../audio-samples", "../audio-samples");
        let probes =
            "probes = true  # the built-in checks, which `warmcheck list --probes` describes";
        let text = text.replace("\ntags = ", &format!("\n{probes}\ntags = "));
        written.push(write(suite.join(name), text)?);
    }
    Ok(written)
}

pub fn write(path: PathBuf, content: impl AsRef<[u8]>) -> Result<Written> {
    write_new(&path, content).map(|is_new| (path, is_new))
}
