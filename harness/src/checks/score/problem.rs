//! Why a check failed.

#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    /// Holds nothing that `private` hides.
    pub summary: String,
    /// Text from the case or the server, whole and unmasked.
    pub quote: Option<String>,
    /// The request timed out, or the connection broke.
    pub unanswered: bool,
    /// The server replied with an error in place of an answer.
    pub server_error: bool,
}

impl Problem {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), quote: None, unanswered: false, server_error: false }
    }

    pub fn unanswered(summary: impl Into<String>) -> Self {
        Self { unanswered: true, ..Self::new(summary) }
    }

    pub fn server_error(summary: impl Into<String>) -> Self {
        Self { server_error: true, ..Self::new(summary) }
    }

    pub fn quoting(self, quote: impl Into<String>) -> Self {
        Self { quote: Some(quote.into()).filter(|quote| !quote.trim().is_empty()), ..self }
    }

    /// Says which clip, or which of two answers, has the problem.
    pub fn about(self, subject: &str) -> Self {
        Self { summary: format!("{subject}: {}", self.summary), ..self }
    }

    pub fn describe(&self, private: bool) -> String {
        match &self.quote {
            Some(quote) if !private => format!("{}: {quote}", self.summary),
            _ => self.summary.clone(),
        }
    }
}
