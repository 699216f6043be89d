//! Logs that are wrapped in JSON: by Docker's `json-file` driver, by vLLM's own JSON formatter, or
//! by a cloud's log export.

use serde::Deserialize;

use super::lines::without_colour;

/// An export is put in order in pieces of this many bytes.
const MAX_EXPORT_BYTES: usize = 32 << 20;
/// This is roughly what an entry costs beside its text.
const ENTRY_OVERHEAD_BYTES: usize = 64;

#[derive(Deserialize)]
struct JsonRecord {
    #[serde(alias = "log", alias = "MESSAGE", alias = "textPayload")]
    message: String,
    #[serde(alias = "level")]
    levelname: Option<String>,
    #[serde(alias = "exception")]
    exc_info: Option<String>,
}

/// Returns the plain lines that `line` stands for, if it is a log entry in JSON.
pub fn unwrap(line: &str) -> Option<String> {
    if !line.starts_with("{\"") {
        return None;
    }
    let entry: JsonRecord = serde_json::from_str(line).ok()?;
    let level = entry.levelname.map(|level| level.to_uppercase() + ": ").unwrap_or_default();
    let trace = entry.exc_info.map(|trace| format!("\n{trace}")).unwrap_or_default();
    Some(without_codes(&format!("{level}{}{trace}", entry.message.trim_end_matches(['\r', '\n']))))
}

fn without_codes(text: &str) -> String {
    String::from_utf8_lossy(without_colour(text.as_bytes(), &mut Vec::new())).into_owned()
}

/// The entries of an indented JSON document, such as `gcloud logging read --format=json` prints.
/// They are held back because an export usually lists the newest entry first.
#[derive(Default)]
pub struct JsonExport {
    line_numbers: Vec<u64>,
    texts: Vec<String>,
    bytes: usize,
    first_time: Option<String>,
    last_time: Option<String>,
}

impl JsonExport {
    /// Starts an export if `line` opens an indented document.
    pub fn opened_by(line: &str) -> Option<Self> {
        matches!(line.trim_end(), "[" | "{").then(Self::default)
    }

    /// Takes a line of the document. Returns false if the line is not inside it.
    pub fn push(&mut self, number: u64, line: &str) -> bool {
        let member = line.trim_start();
        if member.len() == line.len() && !line.is_empty() {
            return false;
        }
        let Some((key, value)) = member.split_once("\": ") else { return true };
        let value = value.trim_end().trim_end_matches(',');
        match key.trim_start_matches('"') {
            "textPayload" | "message" | "log" => {
                if let Ok(text) = serde_json::from_str::<String>(value) {
                    self.bytes += text.len() + ENTRY_OVERHEAD_BYTES;
                    self.line_numbers.push(number);
                    self.texts.push(without_codes(text.trim_end_matches(['\r', '\n'])));
                }
            }
            "timestamp" => {
                self.first_time.get_or_insert_with(|| value.to_owned());
                self.last_time = Some(value.to_owned());
            }
            _ => {}
        }
        true
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_EXPORT_BYTES
    }

    /// Returns the entries, oldest first. Line numbers always rise, as the reader relies on that.
    pub fn into_entries(mut self) -> impl Iterator<Item = (u64, String)> {
        if self.last_time < self.first_time {
            self.texts.reverse();
        }
        self.line_numbers.into_iter().zip(self.texts)
    }
}
