//! Why a check failed.

use model::CheckFailure;

#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    /// The summary holds nothing that `private` hides.
    pub summary: String,
    /// The quote is text from the case or the server, and is not masked yet.
    pub quote: Option<String>,
    pub kind: CheckFailure,
    /// True if the request timed out, or the connection broke.
    pub unanswered: bool,
    /// True if the server replied with an error in place of an answer.
    pub server_error: bool,
    /// True if that error has a status from 400 to 499.
    pub refused: bool,
    /// True if this machine failed, so that nothing is known about the server.
    pub machine_fault: bool,
    /// True if the answer lacks something that a longer one might have had.
    pub incomplete: bool,
    /// True if the token limit is the cause.
    pub cut_off: bool,
}

impl Problem {
    fn new(kind: CheckFailure, summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            quote: None,
            kind,
            unanswered: false,
            server_error: false,
            refused: false,
            machine_fault: false,
            incomplete: false,
            cut_off: false,
        }
    }

    pub fn too_slow(summary: impl Into<String>) -> Self {
        Self::new(CheckFailure::TooSlow, summary)
    }

    pub fn wrong_answer(summary: impl Into<String>) -> Self {
        Self::new(CheckFailure::WrongAnswer, summary)
    }

    pub fn garbage(summary: impl Into<String>) -> Self {
        Self::new(CheckFailure::Garbage, summary)
    }

    pub fn server_error(summary: impl Into<String>) -> Self {
        Self { server_error: true, ..Self::new(CheckFailure::Error, summary) }
    }

    pub fn broken_connection(summary: impl Into<String>) -> Self {
        Self { unanswered: true, ..Self::new(CheckFailure::Error, summary) }
    }

    pub fn timed_out(summary: impl Into<String>) -> Self {
        Self { unanswered: true, ..Self::new(CheckFailure::TimedOut, summary) }
    }

    pub fn machine_fault(summary: impl Into<String>) -> Self {
        Self { machine_fault: true, ..Self::new(CheckFailure::Error, summary) }
    }

    /// Marks a problem that the token limit may have caused.
    pub fn incomplete(self) -> Self {
        Self { incomplete: true, ..self }
    }

    /// Leads with the token limit, if the answer ran into it and that explains the problem.
    pub fn blame_token_limit(self, reached_limit: bool) -> Self {
        if reached_limit && self.incomplete {
            Self { cut_off: true, ..self.about("cut off by max_tokens") }
        } else {
            self
        }
    }

    /// Orders problems from mild to bad. A fault of the machine never hides one of the server.
    pub fn severity(&self) -> (bool, CheckFailure) {
        (!self.machine_fault, self.kind)
    }

    pub fn quoting(self, quote: impl Into<String>) -> Self {
        Self { quote: Some(quote.into()).filter(|quote| !quote.trim().is_empty()), ..self }
    }

    /// Says which clip, or which of two answers, has the problem.
    pub fn about(self, subject: &str) -> Self {
        Self { summary: format!("{subject}: {}", self.summary), ..self }
    }

    /// Returns the server's own words, if it replied with an error.
    pub fn server_message(&self) -> Option<String> {
        self.server_error.then(|| self.quote.clone().unwrap_or_default())
    }

    pub fn describe(&self, private: bool) -> String {
        match &self.quote {
            Some(quote) if !private => format!("{}: {quote}", self.summary),
            _ => self.summary.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn problems_go_from_mild_to_bad_and_say_whose_they_are() {
        let problems = [
            (Problem::machine_fault(""), [true, false, false]),
            (Problem::too_slow(""), [false; 3]),
            (Problem::wrong_answer(""), [false; 3]),
            (Problem::garbage(""), [false; 3]),
            (Problem::server_error(""), [false, true, false]),
            (Problem::broken_connection(""), [false, false, true]),
            (Problem::timed_out(""), [false, false, true]),
        ];
        assert!(problems.is_sorted_by_key(|(problem, _)| problem.severity()));
        assert!(problems[0].0.severity() < problems[1].0.severity());
        for (problem, expected) in problems {
            assert_eq!([problem.machine_fault, problem.server_error, problem.unanswered], expected);
            assert_eq!(
                problem.quoting("no").server_message(),
                expected[1].then(|| "no".to_owned())
            );
        }
    }

    #[test]
    fn the_token_limit_is_blamed_only_for_an_incomplete_answer_that_reached_it() {
        let is_blamed = |problem: Problem, reached| problem.blame_token_limit(reached).cut_off;
        let wrong = || Problem::wrong_answer("wrong");
        assert!(is_blamed(wrong().incomplete(), true));
        assert!(!is_blamed(wrong().incomplete(), false) && !is_blamed(wrong(), true));
    }

    #[test]
    fn a_private_problem_is_described_without_its_quote() {
        let problem = Problem::wrong_answer("wrong").quoting("gout");
        assert_eq!(
            [false, true].map(|private| problem.describe(private)),
            ["wrong: gout", "wrong"]
        );
    }
}
