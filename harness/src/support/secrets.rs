//! Keeps secrets out of everything that warmcheck prints or writes.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const MASK: &str = "***";

/// Shorter values would also hit ordinary text, so they are masked only beside their name.
const SHORTEST_ANYWHERE: usize = 8;
const SHORTEST_AS_A_WORD: usize = 4;

/// Secrets known by their shape or their company. The one group of each alternative is masked.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"\b(hf_[A-Za-z0-9]{20,})",
        r"://([^/\s:@'\x22]*:[^/\s'\x22]+|[A-Za-z0-9_-]{20,})@",
        r"\bBearer ([A-Za-z0-9._~+/=-]{8,})",
        r"(?:api[_-]key|hf[_-]token)['\x22]?(?::|\s*=)\s*(\[['\x22][^\]\n]*\]|'[^'\n$]+'|\x22[^\x22\n$]+\x22)",
        r"--(?:api[_-]key|hf[_-]token)[= ]['\x22]?([^\s'\x22$`-][^\s'\x22`]*)",
        r"_(?:TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)(?:=|['\x22]?\s*[:=]\s*['\x22])([^\s'\x22$][^\s'\x22]{3,})",
        r"[?&](?:token|access_token|api_key|key|sig|[Ss]ignature|X-Amz-(?:Signature|Credential|Security-Token))=([^\s&'\x22$]+)",
    ];
    RegexBuilder::new(&shapes.join("|")).unicode(false).build().expect("the shapes are valid")
});

/// A cheap test for [`SHAPES`], so that logs are read at full speed.
static CLUES: LazyLock<Regex> = LazyLock::new(|| {
    let clues = r"hf[_-]|@|Bearer |api[_-]key|_TOKEN|_SECRET|_PASSWORD|_KEY|token=|key=|sig=|ignature=|X-Amz-";
    RegexBuilder::new(clues).unicode(false).build().expect("the clues are valid")
});

/// The secret values of a run. The default knows none, and still masks by shape.
#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeSet<String>,
    known: Option<Regex>,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Secrets({})", self.values.len())
    }
}

/// Whether a variable or flag of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_uppercase();
    let words: Vec<&str> = name.split(['_', '-']).filter(|word| !word.is_empty()).collect();
    let names_a_secret = |word: &&str| {
        ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "APIKEY"]
            .iter()
            .any(|secret| word.ends_with(secret))
    };
    match words.last() {
        Some(&("PATH" | "FILE" | "DIR" | "URL")) | None => false,
        Some(&("TOKEN" | "KEY" | "PASS" | "PAT" | "AUTH")) => true,
        _ => words.iter().any(names_a_secret),
    }
}

impl Secrets {
    /// The values of this process's variables with secret-like names.
    pub fn from_env() -> Self {
        let variables = super::places::variables();
        Self::default().with(variables.filter(|(name, _)| is_secret_name(name)).map(|pair| pair.1))
    }

    /// These secrets and `more`.
    pub fn with(&self, more: impl IntoIterator<Item = String>) -> Self {
        let mut values = self.values.clone();
        values.extend(more.into_iter().flat_map(|value| spellings(&value)));
        if values.len() == self.values.len() {
            return self.clone();
        }
        let mut longest_first: Vec<&String> = values.iter().collect();
        longest_first.sort_by_key(|value| std::cmp::Reverse(value.len()));
        let patterns: Vec<String> = longest_first.into_iter().filter_map(|v| pattern(v)).collect();
        let known = (!patterns.is_empty()).then(|| {
            RegexBuilder::new(&patterns.join("|"))
                .size_limit(usize::MAX)
                .build()
                .expect("escaped text is a valid pattern")
        });
        Self { values, known }
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// `text` must hold whole lines, or a secret could lie across its edge.
    pub fn mask_bytes<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let text = match &self.known {
            Some(known) => known.replace_all(text, MASK.as_bytes()),
            None => Cow::Borrowed(text),
        };
        mask_shapes(&text).map_or(text, Cow::Owned)
    }

    /// `value` with every string in it masked.
    pub fn mask_all<T: Serialize + DeserializeOwned>(&self, value: &T) -> serde_json::Result<T> {
        let mut tree = serde_json::to_value(value)?;
        self.mask_tree(&mut tree);
        serde_json::from_value(tree)
    }

    fn mask_tree(&self, tree: &mut Value) {
        match tree {
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_tree(item)),
            Value::Object(fields) => fields
                .iter_mut()
                // These hold our own words and paths, which a key such as "warning" must not destroy.
                .filter(|(name, _)| !OWN_FIELDS.contains(&name.as_str()))
                .for_each(|(_, field)| self.mask_tree(field)),
            _ => {}
        }
    }
}

/// Masks a stream that arrives in arbitrary pieces, by holding back its unfinished line.
#[derive(Debug)]
pub struct LineMasker {
    secrets: Secrets,
    unfinished: Vec<u8>,
}

impl LineMasker {
    const LONGEST_LINE: usize = 1 << 20;

    pub fn new(secrets: Secrets) -> Self {
        Self { secrets, unfinished: Vec::new() }
    }

    /// The lines that `piece` completes. A progress bar's carriage return ends a line too.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut end = memchr::memrchr2(b'\n', b'\r', piece);
        if end.is_none() && self.unfinished.len() > Self::LONGEST_LINE {
            end = memchr::memrchr(b' ', piece).or(piece.len().checked_sub(1));
        }
        let (complete, rest) = piece.split_at(end.map_or(0, |at| at + 1));
        self.unfinished.extend_from_slice(complete);
        let masked = if end.is_some() { self.finish() } else { Vec::new() };
        self.unfinished.extend_from_slice(rest);
        masked
    }

    /// Whatever is still held back.
    pub fn finish(&mut self) -> Vec<u8> {
        let lines = std::mem::take(&mut self.unfinished);
        match self.secrets.mask_bytes(&lines) {
            Cow::Owned(masked) => masked,
            Cow::Borrowed(_) => lines,
        }
    }
}

const OWN_FIELDS: [&str; 11] = [
    "status",
    "stage",
    "kind",
    "severity",
    "phase",
    "boot_phase",
    "outcome",
    "path",
    "file",
    "folder",
    "media",
];

/// The ways in which a log may spell `value`: as it is, escaped as in JSON, and line by line.
fn spellings(value: &str) -> Vec<String> {
    let quoted = Value::from(value).to_string();
    let mut all = vec![quoted[1..quoted.len() - 1].to_owned()];
    all.extend(value.lines().map(|line| line.trim().to_owned()));
    all
}

fn pattern(value: &str) -> Option<String> {
    let escaped = regex::escape(value);
    let is_plain = value.chars().all(char::is_alphabetic) || value.parse::<f64>().is_ok();
    let edge = |c: Option<char>| match c {
        Some(c) if c.is_ascii_alphanumeric() => r"(?-u:\b)",
        _ => "",
    };
    // A CACHE_KEY may hold a version, and a log without its version cannot be judged.
    if value.contains('.')
        && value.trim_start_matches('v').chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        None
    } else if value.len() >= SHORTEST_ANYWHERE {
        Some(escaped)
    } else if value.len() >= SHORTEST_AS_A_WORD && !is_plain {
        Some(format!("{}{escaped}{}", edge(value.chars().next()), edge(value.chars().last())))
    } else {
        None
    }
}

/// `None` when there is nothing to mask.
fn mask_shapes(text: &[u8]) -> Option<Vec<u8>> {
    let mut masked = Vec::new();
    let (mut copied, mut searched) = (0, 0);
    while let Some(clue) = CLUES.find_at(text, searched) {
        let start = memchr::memrchr(b'\n', &text[..clue.start()]).map_or(0, |at| at + 1);
        searched =
            memchr::memchr(b'\n', &text[clue.end()..]).map_or(text.len(), |at| clue.end() + at);
        for found in SHAPES.captures_iter(&text[start..searched]) {
            let Some(secret) = found.iter().skip(1).flatten().next() else { continue };
            masked.extend_from_slice(&text[copied..start + secret.start()]);
            masked.extend_from_slice(match secret.as_bytes()[0] {
                b'[' => b"['***']",
                b'\'' => b"'***'",
                b'"' => b"\"***\"",
                _ => MASK.as_bytes(),
            });
            copied = start + secret.end();
        }
    }
    (copied > 0).then(|| [&masked, &text[copied..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_by_shape() {
        let table = [
            ("args: {'api_key': ['a', 'b'], 'port': 1}", "args: {'api_key': ['***'], 'port': 1}"),
            ("Namespace(api_key='abc', hf_token=None)", "Namespace(api_key='***', hf_token=None)"),
            ("api_key = \"abc\"", "api_key = \"***\""),
            ("vllm serve m --api-key abc --port 1", "vllm serve m --api-key *** --port 1"),
            ("from https://me:p@ss@example.com/simple", "from https://***@example.com/simple"),
            ("got hf_abcdefghijklmnopqrstuvwx.", "got ***."),
            ("AWS_SECRET_ACCESS_KEY=abcdef ok", "AWS_SECRET_ACCESS_KEY=*** ok"),
            ("GET https://h/w.whl?a=1&token=abc&b=2", "GET https://h/w.whl?a=1&token=***&b=2"),
        ];
        for (text, expected) in table {
            assert_eq!(Secrets::default().mask(text), expected);
            assert_eq!(Secrets::default().mask(expected), expected);
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        let secrets = Secrets::default().with(["test", "1", "", "0.14.1"].map(String::from));
        for text in [
            "the latest test of 0.14.1 took 1 s",
            "-H \"Authorization: Bearer $API_KEY\"",
            "set HF_TOKEN to a token, or HF_TOKEN=\"$HF_TOKEN\"",
            "vllm/vllm-openai@sha256:abc at http://127.0.0.1:8000/v1",
        ] {
            assert_eq!(secrets.mask(text), text);
        }
    }

    #[test]
    fn known_values_are_masked_wherever_they_stand() {
        let secrets = Secrets::default().with(["pa\"ssword".to_owned(), "k3y-1".to_owned()]);
        assert_eq!(secrets.mask(r#"xpa"sswordx pa\"ssword k3y-1 k3y-12"#), "x***x *** *** k3y-12");
    }

    #[test]
    fn a_secret_split_between_pieces_is_masked() {
        let text = b"one s3cret-value\ntwo s3cret-value";
        for size in 1..text.len() {
            let mut masker = LineMasker::new(Secrets::default().with(["s3cret-value".to_owned()]));
            let mut masked: Vec<u8> =
                text.chunks(size).flat_map(|piece| masker.push(piece)).collect();
            masked.extend(masker.finish());
            assert_eq!(masked, b"one ***\ntwo ***");
        }
    }

    #[test]
    fn names_are_judged_by_whole_words() {
        for name in
            ["HF_TOKEN", "VLLM_API_KEY", "db_password", "AWS_SECRET_ACCESS_KEY", "--api-key"]
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in
            ["TOKENIZERS_PARALLELISM", "MAX_TOKENS", "HF_TOKEN_PATH", "SSH_AUTH_SOCK", "PWD"]
        {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
