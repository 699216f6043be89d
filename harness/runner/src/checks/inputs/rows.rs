//! Reads the rows of a JSON or CSV file, each with its line.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::media::InputError;

/// Each entry is a line number, and the row there or what is wrong with it.
pub type Rows<T> = Vec<(usize, Result<T, InputError>)>;

/// Returns false for a blank line, a comment, or the fence of a block pasted from Markdown.
pub fn is_content(line: &str) -> bool {
    !line.is_empty() && !["#", "// ", "```"].iter().any(|mark| line.starts_with(mark))
}

/// Returns a column's name without letter case, spaces or punctuation.
pub fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// Reads JSON Lines, or one JSON list.
pub fn json_values(text: &str) -> Result<Rows<Value>, InputError> {
    let not_json =
        |error: serde_json::Error, fix| InputError::new(format!("this is not JSON: {error}"), fix);
    if text.trim_start().starts_with('[') {
        let items: Vec<Value> =
            serde_json::from_str(text).map_err(|error| not_json(error, "correct it there"))?;
        return Ok(item_lines(text).zip(items.into_iter().map(Ok)).collect());
    }
    let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()));
    let parse = |line| {
        serde_json::from_str(line)
            .map_err(|error| not_json(error, "write one JSON object on each line"))
    };
    let lines = lines.filter(|(_, line)| is_content(line));
    Ok(lines.map(|(number, line)| (number, parse(line))).collect())
}

/// Returns the line on which each item of a valid JSON list begins.
pub fn item_lines(list: &str) -> impl Iterator<Item = usize> {
    let (mut rest, mut line) = (list, 1);
    std::iter::from_fn(move || {
        let item = rest.trim_start().strip_prefix(['[', ','])?.trim_start();
        let mut values = serde_json::Deserializer::from_str(item).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (value, after) = item.split_at(values.byte_offset());
        let start = line + rest[..rest.len() - item.len()].matches('\n').count();
        (rest, line) = (after, start + value.matches('\n').count());
        Some(start)
    })
}

/// Returns each record's line number and cells.
pub fn split(text: &str, delimiter: char, quoting: bool) -> Vec<(usize, Vec<String>)> {
    // csv takes a quote for one only at the very start of a cell. Every other piece is inside quotes.
    let mut pieces: Vec<&str> = text.split('"').collect();
    for outside in pieces.iter_mut().step_by(2) {
        let piece = *outside;
        *outside = piece.strip_suffix(' ').filter(|it| it.ends_with(delimiter)).unwrap_or(piece);
    }
    let text = pieces.join("\"");
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).quoting(quoting).delimiter(delimiter as u8);
    let numbered = |record: csv::StringRecord| {
        // A record's position is where the search for it began, before any blank lines.
        let (line, byte) =
            record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        let blank = text.as_bytes()[byte..].iter().take_while(|byte| **byte == b'\n').count();
        (line + blank, record.iter().map(str::to_owned).collect())
    };
    // Reading valid UTF-8 from memory, with rows of any length, cannot fail.
    builder.from_reader(text.as_bytes()).into_records().flatten().map(numbered).collect()
}
