//! Reads prompts, inputs and documents: a list in the case, or a file of JSON, CSV or plain lines.

use std::path::Path;

use model::support::text::read_text;
use serde_json::{Map, Value};
use suite::TextOr;

use super::files::{InputError, extension};
use super::rows::{
    Header, Record, Rows, column_key, first_content_line, is_content, json_rows, numbered_lines,
};
use super::validator::Validator;

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TEXTS: usize = 100_000;
/// One row too many shows that a file is past the limit, so the rest is not parsed.
const MAX_ROWS_PARSED: usize = MAX_TEXTS + 1;
const MISTAKES_SHOWN: usize = 10;
/// A row's text is in the first of these columns that it has.
const TEXT_COLUMNS: [&str; 9] = [
    "prompt",
    "question",
    "instruction",
    "text",
    "input",
    "document",
    "sentence",
    "query",
    "content",
];
const MESSAGES: &str = "messages";
const LIST_COLUMNS: [&str; 3] = ["contains", "notcontains", MESSAGES];

/// One text, with whatever else its row holds. The columns have [`column_key`] names.
#[derive(Debug, Default, PartialEq)]
pub struct TextRow {
    /// Empty if the row has `messages` in its place.
    pub text: String,
    pub columns: Map<String, Value>,
}

/// Returns what `convert` makes of each row, and reports each row that is wrong at `key`.
pub fn read<T>(
    validator: &mut Validator,
    key: &str,
    written: &TextOr<Vec<String>>,
    mut convert: impl FnMut(TextRow) -> Result<T, InputError>,
) -> Vec<T> {
    let (place, rows) = match written {
        TextOr::Other(texts) => {
            let rows = (1..=MAX_ROWS_PARSED).zip(texts.iter().map(|text| row(text.clone().into())));
            ("item ".to_owned(), Ok(rows.collect()))
        }
        TextOr::Text(name) => {
            let path = validator.path(Path::new(name));
            let text = read_text(&path, MAX_FILE_BYTES).map_err(|error| match path.extension() {
                None if !path.exists() => InputError::new(
                    format!("there is no file `{name}`"),
                    "name a file, or write the texts as a list in [brackets]",
                ),
                _ => InputError::unreadable(&path, &error),
            });
            let shown = path.display().to_string();
            let parsed = |text: String| parse(&text, &extension(&path)).map_err(|it| it.at(&shown));
            (format!("{shown}:"), text.and_then(parsed))
        }
    };
    let Some(rows): Option<Rows<TextRow>> = validator.accept(key, rows) else { return Vec::new() };
    if !(1..=MAX_TEXTS).contains(&rows.len()) {
        let amount = if rows.is_empty() { "0".into() } else { format!("more than {MAX_TEXTS}") };
        let message = format!("`{key}` has {amount} texts");
        validator.reject(key, message, format!("give it from 1 to {MAX_TEXTS}"));
        return Vec::new();
    }
    let (mut converted, mut mistakes) = (Vec::new(), 0);
    for (line, row) in rows {
        let row = row.and_then(&mut convert).map_err(|error| error.at(&format!("{place}{line}")));
        mistakes += usize::from(row.is_err());
        converted.extend(validator.accept(key, row));
        if mistakes == MISTAKES_SHOWN {
            break;
        }
    }
    converted
}

/// Returns a row's text, for a check that takes no `messages`.
pub fn only_text(row: TextRow) -> Result<String, InputError> {
    if row.text.is_empty() { Err(no_text()) } else { Ok(row.text) }
}

/// Returns a chat's messages, unless there are none or one lacks a `role`.
pub fn chat_messages(json: &Value) -> Option<&Vec<Value>> {
    json.as_array().filter(|list| !list.is_empty() && list.iter().all(|it| it["role"].is_string()))
}

fn no_text() -> InputError {
    InputError::new("the row has no text", "put it under `prompt` or `text`")
}

fn parse(text: &str, extension: &str) -> Result<Rows<TextRow>, InputError> {
    let first = first_content_line(text);
    let is_json = ["json", "jsonl", "ndjson"].contains(&extension)
        || extension != "txt" && serde_json::from_str::<Map<String, Value>>(first).is_ok();
    if is_json {
        return json_rows(text, MAX_ROWS_PARSED, |_, json| row(json));
    }
    if ["csv", "tsv"].contains(&extension) {
        return table(text);
    }
    let lines = numbered_lines(text).filter(|(_, line)| !line.is_empty());
    Ok(lines.take(MAX_ROWS_PARSED).map(|(at, line)| (at, row(line.into()))).collect())
}

fn row(json: Value) -> Result<TextRow, InputError> {
    let fields = match json {
        Value::String(text) => Map::from_iter([(TEXT_COLUMNS[0].to_owned(), text.into())]),
        Value::Object(fields) => fields,
        _ => {
            let fix = r#"write it like {"prompt": "Hello"}"#;
            return Err(InputError::new("the row is neither text nor an object", fix));
        }
    };
    let mut columns: Map<String, Value> =
        fields.into_iter().map(|(name, it)| (column_key(&name), it)).collect();
    // This is the form of OpenAI's batch files.
    if let Some(Value::Object(body)) = columns.remove("body") {
        columns.extend(body.into_iter().map(|(name, it)| (column_key(&name), it)));
    }
    columns.retain(|_, value| {
        !value.is_null() && value.as_str().is_none_or(|it| !it.trim().is_empty())
    });
    let found = TEXT_COLUMNS.iter().find_map(|name| Some((*name, columns.get(*name)?.as_str()?)));
    let text = match (found, columns.get("input").and_then(Value::as_str)) {
        _ if columns.contains_key(MESSAGES) => String::new(),
        // This is the form of Alpaca and the data sets that follow it.
        (Some(("instruction", text)), Some(input)) => format!("{text}\n\n{input}"),
        (Some((_, text)), _) => text.to_owned(),
        (None, _) => return Err(no_text()),
    };
    Ok(TextRow { text, columns })
}

fn header(text: &str) -> Option<Header> {
    let header = Header::candidates(text, &TEXT_COLUMNS).next()?;
    // Below a full row, the line is data that happens to hold a word such as `text`.
    let is_full_row = |line: &str| {
        let filled = line.split(header.delimiter).filter(|cell| !cell.trim().is_empty()).count();
        is_content(line) && filled > 1 && filled == header.names.len()
    };
    (!text.lines().take(header.skipped_lines).any(is_full_row)).then_some(header)
}

fn table(text: &str) -> Result<Rows<TextRow>, InputError> {
    let Some(header) = header(text) else {
        let message = "no column is named `prompt` or `text`";
        return Err(InputError::new(message, "begin the file with a header"));
    };
    for name in TEXT_COLUMNS.iter().chain(&LIST_COLUMNS).chain(&["matches"]) {
        if header.names.iter().filter(|it| it == name).count() > 1 {
            let message = format!("two columns are named `{name}`");
            return Err(InputError::new(message, "keep one of them"));
        }
    }
    let is_row = |Record { cells, .. }: &Record| {
        !header.matches(cells) && cells.iter().any(|cell| !cell.trim().is_empty())
    };
    let table = header.table_in(text);
    let records = header.records(&table, true).filter(is_row).take(MAX_ROWS_PARSED);
    Ok(records.map(|record| (record.line, table_row(&header, &record))).collect())
}

fn table_row(header: &Header, record: &Record) -> Result<TextRow, InputError> {
    let lacks_its_quotes = |cell: &String| {
        cell.contains([header.delimiter, '\n'])
            && !record.written.contains(&format!("\"{}\"", cell.replace('"', "\"\"")))
    };
    if record.cells.iter().any(lacks_its_quotes) {
        let fix = "put quotes around the whole cell, and double each quote inside it";
        return Err(InputError::new("a quote is not closed at the end of its cell", fix));
    }
    header.require_no_extra_cell(&record.cells)?;
    let cells = header.names.iter().zip(&record.cells);
    row(cells.map(|(name, cell)| (name, cell_value(name, cell))).collect())
}

/// A cell may hold a list, as JSON or as Python prints one.
fn cell_value(column: &str, cell: &str) -> Value {
    let cell = cell.trim();
    if LIST_COLUMNS.contains(&column) {
        for spelling in [cell, &cell.replace('\'', "\"")] {
            if let Ok(list @ Value::Array(_)) = serde_json::from_str(spelling) {
                return list;
            }
        }
    }
    cell.into()
}

#[cfg(test)]
mod tests {
    use model::support::text::decode;

    use super::*;

    fn texts(file: &[u8], extension: &str) -> Result<Vec<String>, String> {
        let rows = parse(&decode(file), extension).map_err(|error| error.message)?;
        let text = |(line, row): (usize, Result<TextRow, InputError>)| {
            row.map(|row| row.text).map_err(|error| format!("{line}: {}", error.message))
        };
        rows.into_iter().map(text).collect()
    }

    #[test]
    fn files_as_people_save_them_give_the_same_texts() {
        let files: [(&str, &[u8]); 9] = [
            ("txt", b"one, two\n# three"),
            ("txt", b"\xef\xbb\xbfone, two \r\n\r\n\xef\xbb\xbf# three\r\n"),
            ("jsonl", b"{\"prompt\": \"one, two\"}\r\n\r\n{\"id\": 7, \"Prompt \": \"# three\"}"),
            (
                "jsonl",
                b"\"one, two\"\n{\"url\": \"/v1/embeddings\", \"body\": {\"input\": \"# three\"}}",
            ),
            ("json", b"[\n  \"one, two\",\n  {\"question\": \"# three\"}\n]"),
            ("", b"{\"text\": \"one, two\"}\n{\"text\": \"# three\"}"),
            ("csv", b"sep=;\r\nID;PROMPT;\r\n1;one, two;\r\n;;\r\n2;# three;\r\n"),
            ("csv", b"prompt\n\"one, two\"\n\n# three\n"),
            ("tsv", b"Golden set\n\ntext\tcontains\none, two\tx\n# three\t\n"),
        ];
        for (extension, file) in files {
            let read = texts(file, extension);
            assert_eq!(read, Ok(vec!["one, two".into(), "# three".into()]), "{}", decode(file));
        }
    }

    #[test]
    fn parsing_stops_one_row_past_the_limit() {
        let rows = MAX_TEXTS + 10;
        let files = [
            ("txt", "a\n".repeat(rows)),
            ("jsonl", "\"a\"\n".repeat(rows)),
            ("json", format!("[{}\"a\"]", "\"a\",".repeat(rows))),
            ("csv", format!("prompt,id\n{}", "a,1\n,\n".repeat(rows))),
        ];
        for (extension, file) in files {
            assert_eq!(parse(&file, extension).unwrap().len(), MAX_TEXTS + 1, "{extension}");
        }
    }

    #[test]
    fn no_part_of_a_row_is_lost() {
        let files = [
            ("csv", "prompt,not_contains\n\"a, \"\"b\"\"\n\nc\", \"['x', 'y']\""),
            ("jsonl", r#"{"instruction": "a, \"b\"", "input": "c", "not_contains": ["x", "y"]}"#),
            ("jsonl", r#"{"not_contains": ["x", "y"], "body": {"prompt": "a, \"b\"\n\nc"}}"#),
        ];
        for (extension, file) in files {
            let row = parse(file, extension).ok().unwrap().remove(0).1.ok().unwrap();
            assert_eq!(row.text, "a, \"b\"\n\nc");
            assert_eq!(row.columns["notcontains"], serde_json::json!(["x", "y"]));
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        let files: [(&str, &[u8], &str); 9] = [
            ("csv", b"prompt,contains\na,b\n\"c,d\ne,f\n", "3: a quote is not closed"),
            ("tsv", b"prompt\tcontains\n\"a\tb\n\"c\td\n", "2: a quote is not closed"),
            ("csv", b"User prompt,type\na,text\nb,code", "no column is named"),
            ("csv", b"prompt,contains,Contains\na,b,c", "two columns are named"),
            ("jsonl", b"\"a\"\n\n{\"promt\": \"b\"}", "3: the row has no text"),
            ("jsonl", b"\"a\"\nb", "2: this is not JSON"),
            ("json", b"[\"a\",\n 7]", "2: the row is neither"),
            ("csv", b"prompt\none, two", "2: the row has 2 cells"),
            ("csv", b"one\ntwo", "no column is named"),
        ];
        for (extension, file, start) in files {
            let error = texts(file, extension).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
