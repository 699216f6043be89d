//! Reads the rows of a JSON or CSV file, each with its line.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::files::InputError;

/// Spreadsheets have titles and notes above their header.
const MAX_LINES_BEFORE_HEADER: usize = 20;

/// Each entry is a line number, and the row there or what is wrong with it.
pub type Rows<T> = Vec<(usize, Result<T, InputError>)>;

/// Returns false for a blank line, a comment, or the fence of a block pasted from Markdown.
pub fn is_content(line: &str) -> bool {
    !line.is_empty() && !["#", "// ", "```"].iter().any(|mark| line.starts_with(mark))
}

pub fn first_content_line(text: &str) -> &str {
    text.lines().map(str::trim).find(|line| is_content(line)).unwrap_or_default()
}

/// Returns a column's name without letter case, spaces or punctuation.
pub fn column_key(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// Returns each line's number and its trimmed text.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Files that were joined with `cat` have a byte order mark where each began.
    (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()))
}

/// Returns what `convert` makes of the first `max_rows` values of JSON Lines, or of one JSON list.
pub fn json_rows<T>(
    text: &str,
    max_rows: usize,
    convert: impl Fn(usize, Value) -> Result<T, InputError>,
) -> Result<Rows<T>, InputError> {
    let parse = |(line, item): (usize, &str)| {
        let json = serde_json::from_str(item).map_err(|error| {
            let message = format!("this is not JSON, at column {}", error.column());
            InputError::new(message, "write one JSON object on each line")
        });
        (line, json.and_then(|json| convert(line, json)))
    };
    if text.trim_start().starts_with('[') {
        serde_json::from_str::<IgnoredAny>(text).map_err(|error| {
            InputError::new(format!("this is not JSON: {error}"), "correct it there")
        })?;
        return Ok(list_items(text).take(max_rows).map(parse).collect());
    }
    let lines = numbered_lines(text).filter(|(_, line)| is_content(line));
    Ok(lines.take(max_rows).map(parse).collect())
}

/// Returns each item of a valid JSON list, with the line on which it begins.
fn list_items(list: &str) -> impl Iterator<Item = (usize, &str)> {
    let (mut rest, mut line) = (list, 1);
    std::iter::from_fn(move || {
        let item = rest.trim_start().strip_prefix(['[', ','])?.trim_start();
        let mut values = serde_json::Deserializer::from_str(item).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (value, after) = item.split_at(values.byte_offset());
        let start = line + rest[..rest.len() - item.len()].matches('\n').count();
        (rest, line) = (after, start + value.matches('\n').count());
        Some((start, value))
    })
}

/// The first row of a table.
pub struct Header {
    /// How many lines come before it.
    pub skipped_lines: usize,
    pub delimiter: char,
    pub names: Vec<String>,
}

/// One row of a table.
pub struct Record<'a> {
    pub line: usize,
    pub cells: Vec<String>,
    /// The row as the file has it, with its quotes.
    pub written: &'a str,
}

impl Header {
    /// Returns each line near the top of `text` that names one of the `known` columns.
    pub fn candidates(text: &str, known: &[&str]) -> impl Iterator<Item = Self> {
        text.lines().take(MAX_LINES_BEFORE_HEADER).enumerate().filter_map(
            |(skipped_lines, line)| {
                let split_at = |delimiter| Self {
                    skipped_lines,
                    delimiter,
                    names: line.split(delimiter).map(column_key).collect(),
                };
                let headers = ['|', '\t', ';', ','].into_iter().map(split_at);
                headers
                    .filter(|header| header.names.iter().any(|name| known.contains(&name.as_str())))
                    .max_by_key(|header| header.names.len())
            },
        )
    }

    /// Returns `text` from this header on, without any space between a delimiter and a quote.
    pub fn table_in(&self, text: &str) -> String {
        let start: usize = text.split_inclusive('\n').take(self.skipped_lines).map(str::len).sum();
        let mut table = String::new();
        // csv sees a quote only at the very start of a cell. Every other piece is inside quotes.
        for (at, piece) in text[start..].split_inclusive('"').enumerate() {
            match piece.strip_suffix(" \"") {
                Some(before) if at % 2 == 0 && before.ends_with(self.delimiter) => {
                    table.extend([before, "\""]);
                }
                _ => table += piece,
            }
        }
        table
    }

    /// Reads the records of `table` one at a time. The first is the header's own.
    pub fn records<'a>(&self, table: &'a str, quoting: bool) -> impl Iterator<Item = Record<'a>> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).quoting(quoting).delimiter(self.delimiter as u8);
        let mut records = builder.from_reader(table.as_bytes()).into_records();
        std::iter::from_fn(move || {
            // Reading valid UTF-8 from memory, with rows of any length, cannot fail.
            let record = records.next()?.ok()?;
            let (start, end) = (record.position()?, records.reader().position());
            let written = table.get(start.byte() as usize..end.byte() as usize)?;
            // A record's position is where the search for it began, before any blank lines.
            let blank_lines = written.bytes().take_while(|byte| *byte == b'\n').count();
            let line = self.skipped_lines + start.line() as usize + blank_lines;
            Some(Record { line, cells: record.iter().map(str::to_owned).collect(), written })
        })
    }

    /// Returns true for the header itself, which files that were joined have several times.
    pub fn matches(&self, cells: &[String]) -> bool {
        cells.iter().map(|cell| column_key(cell)).eq(self.names.iter().cloned())
    }

    pub fn require_no_extra_cell(&self, cells: &[String]) -> Result<(), InputError> {
        if cells.iter().skip(self.names.len()).all(|cell| cell.trim().is_empty()) {
            return Ok(());
        }
        Err(InputError::new(
            format!("the row has {} cells, and the header {}", cells.len(), self.names.len()),
            format!("put quotes around a cell that holds {:?}", self.delimiter),
        ))
    }
}
