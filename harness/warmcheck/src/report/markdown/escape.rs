//! Text from a server or a user, as Markdown that stays text.

use model::support::text::{one_line, sanitize};

use crate::report::text::LINE_LIMIT;

/// A server's flags and a person's reasons must not be cut where other lines are.
const LONG_LINE_LIMIT: usize = 4000;

/// Wraps text in `code`, where GitHub makes no mention of `@name` and no link of `#123`.
pub fn code(text: &str) -> String {
    format!("<code>{}</code>", escape(text))
}

pub fn long_code(text: &str) -> String {
    format!("<code>{}</code>", long_text(text))
}

/// An HTML block that starts with `pre` runs to its closing tag, with no Markdown inside.
pub fn block(text: &str) -> String {
    format!("\n<pre>\n{}\n</pre>\n", entities(&sanitize(text)))
}

/// Returns one line that forms no tag, link, emphasis, formula or table cell.
pub fn escape(text: &str) -> String {
    long_text(&one_line(text, LINE_LIMIT))
}

pub fn long_text(text: &str) -> String {
    let characters: Vec<char> = entities(&one_line(text, LONG_LINE_LIMIT)).chars().collect();
    let mut escaped = String::new();
    for (index, &character) in characters.iter().enumerate() {
        let (before, after) = (&characters[..index], &characters[index + 1..]);
        let in_a_word = before.last().is_some_and(|c| c.is_alphanumeric())
            && after.first().is_some_and(|c| c.is_alphanumeric());
        let special = match character {
            '\\' | '`' | '*' | '[' | ']' | '|' | '~' | '$' | '#' => true,
            '_' => !in_a_word,
            ':' => after.starts_with(&['/', '/']),
            '.' => before.ends_with(&['w', 'w', 'w']),
            _ => false,
        };
        if special {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// Escapes HTML. The `>` of an arrow stays, since alone it closes nothing.
fn entities(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(" -&gt; ", " -> ")
}
