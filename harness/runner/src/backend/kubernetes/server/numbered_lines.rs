//! Turns the numbered lines of `supervisor.py` back into the server's output, and notices gaps. Pure.

use model::support::text::count;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    Prepared { port: u16 },
    Failed(SetupFailure),
    Exited(ExitEvent),
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct SetupFailure {
    pub step: String,
    pub output: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct ExitEvent {
    /// A negative status is the signal that killed the server.
    pub status: i32,
    /// True if Kubernetes had asked the Pod to stop.
    pub is_terminated: bool,
    pub is_out_of_memory: bool,
}

/// What the log has told so far.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LogState {
    /// The number of the latest line.
    pub latest: u64,
    /// How many lines before the latest never came.
    pub lost: u64,
    /// The supervisor's port, once it has installed everything.
    pub port: Option<u16>,
    pub failure: Option<SetupFailure>,
    pub exit: Option<ExitEvent>,
    /// The latest line that has no number, such as an error of the supervisor itself.
    pub stray_line: Option<String>,
    /// True once nothing more will be read.
    pub is_closed: bool,
}

impl LogState {
    pub fn is_complete(&self) -> bool {
        self.exit.is_some() || self.failure.is_some()
    }
}

/// Reads one connection's lines. Each connection repeats the lines that the node still has.
#[derive(Default)]
pub struct NumberedLineReader {
    unfinished: Vec<u8>,
    /// True if the last numbered line was new, so that what follows it is new too.
    is_at_head: bool,
}

impl NumberedLineReader {
    /// Returns the server's output that is new in `bytes`.
    pub fn feed(&mut self, bytes: &[u8], state: &mut LogState) -> Vec<u8> {
        self.unfinished.extend_from_slice(bytes);
        let whole = memchr::memrchr(b'\n', &self.unfinished).map_or(0, |at| at + 1);
        let lines: Vec<u8> = self.unfinished.drain(..whole).collect();
        let mut output = Vec::new();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            self.take(line, state, &mut output);
        }
        output
    }

    fn take(&mut self, line: &[u8], state: &mut LogState, output: &mut Vec<u8>) {
        let Some((number, kind, text)) = split(line) else {
            // A process can write to the container's output directly, and its errors count too.
            if self.is_at_head {
                output.extend_from_slice(line);
            }
            state.stray_line = Some(String::from_utf8_lossy(line).trim().to_owned());
            return;
        };
        self.is_at_head = number >= state.latest;
        if number <= state.latest {
            return;
        }
        let lost = number - state.latest - 1;
        if lost > 0 {
            state.lost += lost;
            let lost = count(usize::try_from(lost).unwrap_or(usize::MAX), "line");
            output.extend(format!("\n[warmcheck: Kubernetes lost {lost} here]\n").bytes());
        }
        state.latest = number;
        if kind != b'!' {
            output.extend_from_slice(text);
        }
        match kind {
            b'|' => output.push(b'\n'),
            b'<' => output.push(b'\r'),
            b'!' => match serde_json::from_slice(text) {
                Ok(Event::Prepared { port }) => state.port = Some(port),
                Ok(Event::Failed(failure)) => state.failure = Some(failure),
                Ok(Event::Exited(exit)) => state.exit = Some(exit),
                Err(_) => state.lost += 1,
            },
            _ => {}
        }
    }
}

/// Returns a line's number, its kind and its text.
fn split(line: &[u8]) -> Option<(u64, u8, &[u8])> {
    let (number, rest) = line.split_at(memchr::memchr(b' ', line)?);
    let [b' ', kind @ (b'|' | b'<' | b'+' | b'!'), b' ', text @ .., b'\n'] = rest else {
        return None;
    };
    Some((str::from_utf8(number).ok()?.parse().ok()?, *kind, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads each text as a connection of its own, a few bytes at a time.
    fn read(connections: &[&str]) -> (String, LogState) {
        let (mut output, mut state) = (Vec::new(), LogState::default());
        for text in connections {
            let mut reader = NumberedLineReader::default();
            for piece in text.as_bytes().chunks(3) {
                output.extend(reader.feed(piece, &mut state));
            }
        }
        (String::from_utf8(output).unwrap(), state)
    }

    #[test]
    fn the_output_comes_back_as_it_was_written() {
        let (output, state) = read(&[
            "1 ! {\"event\":\"prepared\",\"port\":7}\n2 < 10%\n3 + do\n4 | ne\n5 | \nraw\n",
        ]);
        assert_eq!(output, "10%\rdone\n\nraw\n");
        assert_eq!((state.port, state.lost, state.is_complete()), (Some(7), 0, false));
    }

    #[test]
    fn a_dropped_connection_neither_loses_nor_repeats_a_line() {
        let (output, state) =
            read(&["1 | a\nraw\n2 | b\n3 | cut sh", "1 | a\nraw\n2 | b\n3 | cut short\n"]);
        assert_eq!((output.as_str(), state.lost), ("a\nraw\nb\ncut short\n", 0));
    }

    #[test]
    fn lines_that_were_rotated_away_are_counted_and_marked() {
        let (output, state) = read(&["1 | a\n", "unable to retrieve container logs\n", "5 | e\n"]);
        assert_eq!(
            (output.as_str(), state.lost),
            ("a\n\n[warmcheck: Kubernetes lost 3 lines here]\ne\n", 3)
        );
        assert_eq!(read(&["2 | b\n"]).1.lost, 1);
    }
}
