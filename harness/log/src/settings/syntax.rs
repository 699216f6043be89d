//! Takes apart what Python's `repr` or JSON printed. The text may be damaged or cut off anywhere.

/// A text that ends in brackets, such as `Config(a=1)`, `{'a': 1}` or `[1, 2]`.
pub struct Group<'a> {
    /// The class's name before the bracket, which may be empty.
    pub class: &'a str,
    pub bracket: char,
    pub inside: &'a str,
    /// False if the text ends before the closing bracket.
    pub is_closed: bool,
}

/// Where a text has bytes outside all brackets and quotes.
struct Outline {
    places: Vec<usize>,
    /// The place of a closing bracket that was never opened. The outline stops there.
    end: Option<usize>,
    is_balanced: bool,
}

fn outline(text: &str) -> Outline {
    let (mut places, mut closers) = (Vec::new(), Vec::new());
    let (mut is_escaped, mut previous) = (false, b' ');
    for (at, byte) in text.bytes().enumerate() {
        // A value without quotes may hold an apostrophe or a `<`.
        let starts_a_word = !previous.is_ascii_alphanumeric();
        match (closers.last().copied(), byte) {
            (Some(b'\'' | b'"'), _) if is_escaped => is_escaped = false,
            (Some(b'\'' | b'"'), b'\\') => is_escaped = true,
            (Some(closer), _) if byte == closer => drop(closers.pop()),
            (Some(b'\'' | b'"'), _) => {}
            (_, b'\'' | b'"') if starts_a_word => closers.push(byte),
            (_, b'<') if starts_a_word => closers.push(b'>'),
            (_, b'(') => closers.push(b')'),
            (_, b'[') => closers.push(b']'),
            (_, b'{') => closers.push(b'}'),
            (None, b')' | b']' | b'}') => {
                return Outline { places, end: Some(at), is_balanced: true };
            }
            (None, _) => places.push(at),
            (Some(_), _) => {}
        }
        previous = byte;
    }
    Outline { places, end: None, is_balanced: closers.is_empty() }
}

pub fn is_balanced(text: &str) -> bool {
    outline(text).is_balanced
}

/// Returns the parts between the commas. Old releases forget a comma before some `name=`.
pub fn items(text: &str) -> Vec<&str> {
    let Outline { places, end, .. } = outline(text);
    let is_boundary = |at: &usize| match text.as_bytes()[*at] {
        b',' => true,
        b' ' => after_name(&text[at + 1..]).is_some_and(|rest| rest.starts_with('=')),
        _ => false,
    };
    let (mut items, mut start) = (Vec::new(), 0);
    for at in places.into_iter().filter(is_boundary).chain([end.unwrap_or(text.len())]) {
        items.push(text[start..at].trim());
        start = at + 1;
    }
    items.retain(|item| !item.is_empty());
    items
}

/// Returns what follows the dotted name with which `text` begins, if it begins with one.
fn after_name(text: &str) -> Option<&str> {
    let rest =
        text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'));
    (rest.len() < text.len()).then_some(rest)
}

/// Splits an item of a group with this bracket into its name and its value.
pub fn field(item: &str, bracket: char) -> Option<(&str, &str)> {
    let at = match bracket {
        '(' => item.len() - after_name(item).filter(|rest| rest.starts_with('='))?.len(),
        '{' => outline(item).places.into_iter().find(|at| item.as_bytes()[*at] == b':')?,
        _ => return None,
    };
    Some((unquoted(item[..at].trim()), item[at + 1..].trim()))
}

pub fn group(text: &str) -> Option<Group<'_>> {
    let rest = after_name(text).unwrap_or(text);
    let bracket = rest.chars().next().filter(|c| matches!(c, '(' | '[' | '{'))?;
    let (class, inside) = (&text[..text.len() - rest.len()], &rest[1..]);
    match outline(inside).end {
        None => Some(Group { class, bracket, inside, is_closed: false }),
        Some(end) if end + 1 == inside.len() => {
            Some(Group { class, bracket, inside: &inside[..end], is_closed: true })
        }
        Some(_) => None,
    }
}

pub fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or(inside('"')).unwrap_or(text)
}
