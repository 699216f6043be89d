//! Loads what a page shows from a case's folder: parts of its log, pictures and clips.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use base64::Engine;
use log::WarmupLines;
use model::{CaseComparison, CaseResult, Status, case_files};
use serde::Serialize;

use super::wording;

const LINES_BEFORE: u64 = 16;
/// An error that the server survived points at its first line, so its traceback comes after.
const LINES_AFTER: u64 = 40;
const MAX_TRACEBACK_LINES: u64 = 150;
const TAIL_LINES: usize = 30;
const CAUSES_SHOWN: usize = 4;
const MAX_LINE_BYTES: u64 = 1200;
const LOG_BUDGET: usize = 4 << 20;
const MEDIA_BUDGET: u64 = 12 << 20;
const MEDIA_FILE_LIMIT: u64 = 3 << 20;

/// Each entry is an offset, the bytes there, and a media type. Only such content is embedded, so
/// that a stored result cannot pull in other files of this machine.
const MEDIA_TYPES: [(usize, &[u8], &str); 11] = [
    (0, b"\x89PNG", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF8", "image/gif"),
    (8, b"WEBP", "image/webp"),
    (8, b"WAVE", "audio/wav"),
    (0, b"fLaC", "audio/flac"),
    (0, b"OggS", "audio/ogg"),
    (0, b"ID3", "audio/mpeg"),
    (0, b"\xff\xfb", "audio/mpeg"),
    (0, b"\xff\xf3", "audio/mpeg"),
    (0, b"\xff\xe3", "audio/mpeg"),
];

#[derive(Debug, Default, Serialize)]
pub struct Attachments {
    pub log: Vec<LogLine>,
    /// There is one list for each of the case's checks.
    pub media: Vec<Vec<Media>>,
    /// These files exist in the case's folder.
    pub files: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct LogLine {
    pub number: u64,
    pub text: String,
    /// True if a fault points at this line.
    pub marked: bool,
}

#[derive(Debug, Serialize)]
pub struct Media {
    pub name: String,
    /// This is the media type and the content in base64, or `None` if the file is missing or too
    /// large.
    pub content: Option<(&'static str, String)>,
}

/// Loads the attachments of one page, within that page's budget.
pub struct Loader {
    log_bytes_left: usize,
    media_bytes_left: u64,
}

impl Loader {
    pub fn new() -> Self {
        Self { log_bytes_left: LOG_BUDGET, media_bytes_left: MEDIA_BUDGET }
    }

    pub fn load(&mut self, case: &CaseResult, run_folder: &Path) -> Attachments {
        let path = |file: &str| {
            wording::case_file(case, file)
                .map(|path| run_folder.join(path))
                .filter(|path| path.is_file())
        };
        let mut log = Vec::new();
        let went_wrong =
            !case.faults.is_empty() || matches!(case.status, Status::Failed | Status::Error);
        if went_wrong
            && !case.log_is_private
            && self.log_bytes_left > 0
            && let Some(file) = path(case_files::SERVER_LOG).and_then(|path| File::open(path).ok())
        {
            let lines = case.faults.iter().filter_map(|fault| fault.log_line);
            let cause_lines: Vec<u64> =
                wording::cause_line(case).into_iter().chain(lines).collect();
            log = excerpt(
                BufReader::new(file),
                &cause_lines[..cause_lines.len().min(CAUSES_SHOWN + 1)],
                LINES_BEFORE,
            );
            let size = log.iter().map(|line| line.text.len()).sum();
            self.log_bytes_left = self.log_bytes_left.saturating_sub(size);
        }
        let media = case.checks.iter().map(|check| {
            let files = check.media.iter().filter(|_| !check.passed);
            files.map(|file| self.media(&run_folder.join(file))).collect()
        });
        let files = [case_files::SERVER_LOG, case_files::REPRODUCE, case_files::PACKAGES];
        let files = files.into_iter().chain(case.checks.iter().filter_map(wording::output_file));
        Attachments {
            log,
            media: media.collect(),
            files: files.filter(|file| path(file).is_some()).map(str::to_owned).collect(),
        }
    }

    /// Returns the warm-up lines that only OLD logged, and those that only NEW did, if both booted.
    pub fn own_lines(
        &mut self,
        case: &CaseComparison,
        old_folder: &Path,
        new_folder: &Path,
    ) -> Option<[Vec<String>; 2]> {
        let read = |side: Option<&CaseResult>, run_folder: &Path| {
            let side =
                side.filter(|side| side.timings.boot.is_some() && self.log_bytes_left > 0)?;
            let path = run_folder.join(wording::case_file(side, case_files::SERVER_LOG)?);
            WarmupLines::read(File::open(path.is_file().then_some(path)?).ok()?).ok()
        };
        let (old, new) =
            (read(case.old.as_ref(), old_folder)?, read(case.new.as_ref(), new_folder)?);
        let lines = [old.not_in(&new), new.not_in(&old)];
        let size = lines.iter().flatten().map(String::len).sum();
        self.log_bytes_left = self.log_bytes_left.saturating_sub(size);
        Some(lines)
    }

    fn media(&mut self, path: &Path) -> Media {
        let limit = self.media_bytes_left.min(MEDIA_FILE_LIMIT);
        let fits = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= limit);
        let content = fits.then(|| std::fs::read(path).ok()).flatten().and_then(|bytes| {
            let holds = |offset: usize, mark| {
                bytes.get(offset..).is_some_and(|rest| rest.starts_with(mark))
            };
            let (_, _, kind) = MEDIA_TYPES.iter().find(|(offset, mark, _)| holds(*offset, mark))?;
            self.media_bytes_left = self.media_bytes_left.saturating_sub(bytes.len() as u64);
            Some((*kind, base64::engine::general_purpose::STANDARD.encode(&bytes)))
        });
        Media { name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(), content }
    }
}

/// Returns the lines of the case's log from the start of the traceback that holds its cause, or its
/// last lines if the server failed without one.
pub fn traceback(case: &CaseResult, run_folder: &Path) -> Vec<String> {
    let cause_line = wording::cause_line(case);
    let has_failed = cause_line.is_some() || case.server_failed || case.timings.boot.is_none();
    let path = wording::case_file(case, case_files::SERVER_LOG)
        .filter(|_| has_failed && !case.log_is_private);
    let Some(Ok(file)) = path.map(|path| File::open(run_folder.join(path))) else {
        return Vec::new();
    };
    let mut lines = excerpt(BufReader::new(file), cause_line.as_slice(), MAX_TRACEBACK_LINES);
    if let Some(cause) = lines.iter().position(|line| line.marked) {
        let is_frame = |line: &LogLine| line.text.contains("File \"");
        let ends_traceback = lines[cause.saturating_sub(5)..cause].iter().any(is_frame);
        let start =
            lines[..=cause].iter().rposition(|line| line.text.contains("Traceback (most recent"));
        lines.drain(..start.filter(|_| ends_traceback).unwrap_or(cause));
    }
    lines.into_iter().map(|line| line.text).collect()
}

/// Returns the lines around `cause_lines`, or the last ones if there is none. Memory does not grow
/// with the log.
fn excerpt(mut log: impl BufRead, cause_lines: &[u64], lines_before: u64) -> Vec<LogLine> {
    let last_wanted =
        cause_lines.iter().max().map_or(u64::MAX, |last| last.saturating_add(LINES_AFTER));
    let mut kept = std::collections::VecDeque::new();
    for number in 1..=last_wanted {
        let mut bytes = Vec::new();
        if !log
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut bytes)
            .is_ok_and(|read| read > 0)
        {
            break;
        }
        if !bytes.ends_with(b"\n") && log.skip_until(b'\n').is_ok_and(|skipped| skipped > 1) {
            bytes.extend(b" ...");
        }
        let near = |&cause_line: &u64| {
            cause_line.saturating_sub(lines_before) <= number
                && number <= cause_line.saturating_add(LINES_AFTER)
        };
        if cause_lines.is_empty() || cause_lines.iter().any(near) {
            kept.push_back((number, bytes));
        }
        if cause_lines.is_empty() && kept.len() > TAIL_LINES {
            kept.pop_front();
        }
    }
    let line = |(number, bytes): (u64, Vec<u8>)| LogLine {
        number,
        text: String::from_utf8_lossy(&bytes).trim_end().replace('\r', " "),
        marked: cause_lines.contains(&number),
    };
    kept.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(lines: &[LogLine]) -> (u64, u64) {
        (lines[0].number, lines[lines.len() - 1].number)
    }

    #[test]
    fn an_excerpt_keeps_line_numbers_past_huge_lines_and_progress_bars() {
        let mut log = format!("{}\n10%\r20%\r\n", "x".repeat(100_000));
        log.extend((3..=500).map(|number| format!("line {number}\n")));

        let around = excerpt(log.as_bytes(), &[100], LINES_BEFORE);
        assert_eq!(numbers(&around), (84, 140));
        assert_eq!(around[16], LogLine { number: 100, text: "line 100".into(), marked: true });
        assert_eq!(numbers(&excerpt(log.as_bytes(), &[], LINES_BEFORE)), (471, 500));

        let start = excerpt(log.as_bytes(), &[1], LINES_BEFORE);
        assert_eq!(start[0].text.len(), MAX_LINE_BYTES as usize + " ...".len());
        assert_eq!(start[1].text, "10% 20%");
    }

    #[test]
    fn only_real_media_within_the_budget_is_embedded() {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, content: &[u8]| {
            std::fs::write(folder.path().join(name), content).unwrap();
            folder.path().join(name)
        };
        let mut loader = Loader { media_bytes_left: 20, ..Loader::new() };
        assert_eq!(loader.media(&file("key.png", b"private key")).content, None);
        let clip = file("clip.bin", b"RIFF....WAVE");
        assert_eq!(loader.media(&clip).content.unwrap().0, "audio/wav");
        assert_eq!(loader.media(&clip).content, None);
    }
}
