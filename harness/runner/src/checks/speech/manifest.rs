//! Reads a list of clips, as NeMo, Common Voice, Hugging Face and spreadsheets write it.

use std::path::Path;

use serde_json::Value;

use crate::checks::inputs::files::InputError;
use crate::checks::inputs::media::has_audio_extension;
use crate::checks::inputs::rows::{
    Header, Record, Rows, column_key, first_content_line, is_content, json_rows,
};

// Names are compared without case, spaces or punctuation. Of two in one manifest, the earlier wins.
const AUDIO: &[&str] = &[
    "audiofilepath",
    "audiopath",
    "audiofile",
    "audio",
    "filename",
    "filepath",
    "wavfilename",
    "wavpath",
    "path",
    "file",
    "wav",
    "clip",
];
const TEXT: &[&str] = &[
    "text",
    "sentence",
    "transcription",
    "transcript",
    "reference",
    "normalizedtext",
    "rawtranscription",
    "rawtext",
    "groundtruth",
];
const TRANSLATION: &[&str] = &["translation", "targettext", "tgttext"];
const LANGUAGE: &[&str] = &["language", "lang", "locale", "sourcelang"];
const OFFSET: &[&str] = &["offset"];

/// A value is `None` where its column is missing.
#[derive(Debug, Default, PartialEq)]
pub struct ManifestRow {
    pub audio: String,
    pub text: Option<String>,
    pub translation: Option<String>,
    pub language: Option<String>,
}

pub fn parse(text: &str) -> Result<Rows<ManifestRow>, InputError> {
    let first = first_content_line(text);
    let rows = if first.starts_with(['{', '[']) {
        json_rows(text, usize::MAX, |_, json| json_row(&json))?
    } else if first.is_empty() {
        Vec::new()
    } else {
        table(text)?
    };
    if rows.is_empty() {
        return Err(InputError::new("it lists no clips", "add a row for each clip"));
    }
    Ok(rows)
}

fn row(names: &[String], cells: &[String]) -> Result<ManifestRow, InputError> {
    let cell = |known: &[&str]| {
        let at = known.iter().find_map(|known| names.iter().position(|name| name == known))?;
        Some(cells.get(at).map_or("", |cell| cell.trim()).to_owned())
    };
    let offset = cell(OFFSET).and_then(|offset| offset.replace(',', ".").parse::<f64>().ok());
    if offset.is_some_and(|offset| offset > 0.0) {
        let message = "the row has an `offset`, but clips are sent whole";
        return Err(InputError::new(message, "cut that part into a file of its own"));
    }
    let audio = cell(AUDIO).filter(|audio| !audio.is_empty());
    let audio = audio
        .ok_or_else(|| InputError::new("the row names no clip", "put its path under `audio`"))?;
    Ok(ManifestRow {
        audio,
        text: cell(TEXT),
        translation: cell(TRANSLATION),
        language: cell(LANGUAGE),
    })
}

fn json_row(json: &Value) -> Result<ManifestRow, InputError> {
    // Hugging Face nests the path: {"audio": {"path": ..}}.
    let cell = |value: &Value| match value.get("path").unwrap_or(value) {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    };
    let fields = json.as_object().into_iter().flatten();
    let (names, cells): (Vec<_>, Vec<_>) =
        fields.map(|(name, value)| (column_key(name), cell(value))).unzip();
    row(&names, &cells)
}

fn table(text: &str) -> Result<Rows<ManifestRow>, InputError> {
    // A title may be the lone word "Audio".
    let is_title = |header: &Header| header.names.iter().filter(|it| !it.is_empty()).count() < 2;
    let Some(mut header) = Header::candidates(text, AUDIO).min_by_key(is_title) else {
        let fix = "begin with a header such as `audio,text`; `path`, `file_name` and `audio_filepath` work too";
        return Err(InputError::new("no column is named `audio`", fix));
    };
    let table = header.table_in(text);
    // A quoted name may hold the delimiter.
    let names = header.records(&table, true).take(1).flat_map(|record| record.cells);
    header.names = names.map(|name| column_key(&name)).collect();
    // Common Voice and LJ Speech quote nothing, and their sentences have lone quotes.
    let quotes_nothing = matches!(header.delimiter, '\t' | '|')
        && header.records(&table, true).any(|record| has_open_quote(&record.cells, &header));

    let is_row = |Record { cells, .. }: &Record| {
        let first = cells.iter().map(|cell| cell.trim()).find(|cell| !cell.is_empty());
        !header.matches(cells)
            && (first.is_some_and(is_content) || cells.iter().any(|cell| names_a_clip(cell)))
    };
    let read = |cells: &[String]| {
        if has_open_quote(cells, &header) {
            let fix = "close it; write a quote in a cell as \"\"";
            return Err(InputError::new("a quote is never closed", fix));
        }
        header.require_no_extra_cell(cells)?;
        row(&header.names, cells)
    };
    let records = header.records(&table, !quotes_nothing).filter(is_row);
    Ok(records.map(|record| (record.line, read(&record.cells))).collect())
}

fn names_a_clip(cell: &str) -> bool {
    has_audio_extension(Path::new(cell.trim()))
}

/// Returns true if an unclosed quote made a cell take in the cells beside it or the rows below.
fn has_open_quote(cells: &[String], header: &Header) -> bool {
    cells.iter().any(|cell| {
        (cells.len() < header.names.len() && cell.contains(header.delimiter))
            || cell.lines().skip(1).flat_map(|line| line.split(header.delimiter)).any(names_a_clip)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<String> {
        let show = |(line, row): (usize, Result<ManifestRow, InputError>)| match row {
            Ok(row) => format!("{}={}", row.audio, row.text.unwrap_or_default()),
            Err(error) => format!("{line}: {}", error.message),
        };
        parse(text)
            .map_or_else(|error| vec![error.message], |rows| rows.into_iter().map(show).collect())
    }

    #[test]
    fn every_usual_layout_gives_the_same_rows() {
        for text in [
            "audio,text\na.wav,\"yes, sir\"\nb.wav,no",
            "sep=;\nAudio;;\n;;\nFile Name;Transcription;\na.wav;yes, sir;\n;;\n\n b.wav ;no;\n",
            "# my clips\n\"text\",\"AUDIO\"\n\"yes, sir\",a.wav\ntext,audio\n# more\nno,b.wav\n",
            "client_id\tpath\tsentence\tlocale\n1\ta.wav\t\"yes, sir\"\ten\n2\tb.wav\tno\ten\n",
            "```\n// pasted\n{\"audio\": \"a.wav\", \"text\": \"yes, sir\"}\n{\"audio\": \"b.wav\", \"text\": \"no\"}\n```",
            "wav|transcript\na.wav|yes, sir\nb.wav|no\n",
            "{\"audio_filepath\": \"a.wav\", \"offset\": 0, \"text\": \"yes, sir\"}\n\n{\"Audio\": {\"path\": \"b.wav\"}, \"Text\": \"no\"}",
            "[\n {\"file_name\": \"a.wav\", \"text\": \"yes, sir\"},\n {\"file_name\": \"b.wav\", \"text\": \"no\"}\n]",
        ] {
            assert_eq!(read(text), ["a.wav=yes, sir", "b.wav=no"], "{text}");
        }
    }

    #[test]
    fn common_voices_lone_quotes_lose_no_row() {
        assert_eq!(
            read("path\tsentence\na.mp3\t\"Yes\nb.mp3\tno\"\n"),
            ["a.mp3=\"Yes", "b.mp3=no\""]
        );
    }

    #[test]
    fn a_quoted_cell_may_hold_a_line_break() {
        assert_eq!(read("audio\ttext\na.wav\t\"yes\nsir\"\n"), ["a.wav=yes\nsir"]);
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        for (text, expected) in [
            ("title\naudio,text\n\n\na.wav,yes, sir", "5: the row has 3 cells, and the header 2"),
            ("audio,text,language\na.wav,\"yes,en", "2: a quote is never closed"),
            ("audio,text\n,yes", "2: the row names no clip"),
            ("audio,text\na.wav,\"yes\nb.wav,no\n", "2: a quote is never closed"),
            ("\n{\"audio\": \"a.wav\",", "2: this is not JSON"),
            ("{\"audio\": \"a.wav\", \"offset\": 2.5}", "1: the row has an `offset`"),
            ("[\n\n7]", "3: the row names no clip"),
            ("a.wav,yes", "no column is named `audio`"),
            ("audio,text\n", "it lists no clips"),
            ("", "it lists no clips"),
        ] {
            assert!(read(text)[0].starts_with(expected), "{:?}", read(text));
        }
    }
}
