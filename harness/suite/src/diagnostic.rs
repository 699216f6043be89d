//! Reports mistakes in a suite, each with the file and the line.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use model::support::secrets::Secrets;
use model::support::text::{closest, count};
use model::support::{files, places};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::secrets;

/// No more than this many mistakes are reported for one file.
pub const MAX_DIAGNOSTICS: usize = 50;

/// A file of the suite, as it was read.
#[derive(Debug)]
pub struct Source {
    /// The path is relative to the working folder.
    pub path: PathBuf,
    pub text: String,
    folder: PathBuf,
    /// The file's secrets, and its text without them. Set when the first mistake is shown.
    masked: OnceLock<(Secrets, String)>,
}

impl Source {
    pub fn new(path: PathBuf, text: String) -> Arc<Self> {
        let folder = places::absolute(files::folder_of(&path));
        Arc::new(Self { folder, path, text, masked: OnceLock::new() })
    }
}

/// A span points at a table, a key or a value in a suite's file.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    range: Range<usize>,
    /// These keys lead on from `range`. They are looked up only when a diagnostic is shown.
    keys: Vec<String>,
}

impl std::fmt::Debug for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.path().display(), self.line())
    }
}

impl Span {
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        Self { source: Arc::clone(source), range, keys: Vec::new() }
    }

    pub fn whole(source: &Arc<Source>) -> Self {
        Self::new(source, 0..0)
    }

    pub fn path(&self) -> &Path {
        &self.source.path
    }

    /// Returns the absolute folder that paths in this file are relative to.
    pub fn folder(&self) -> &Path {
        &self.source.folder
    }

    pub fn file_text(&self) -> &str {
        &self.source.text
    }

    /// Returns the line number, counted from 1.
    pub fn line(&self) -> usize {
        let before = &self.source.text.as_bytes()[..self.narrowed().start];
        memchr::memchr_iter(b'\n', before).count() + 1
    }

    /// Returns the span of `name` in this table, or this span if the table lacks it.
    pub fn key(&self, name: &str) -> Self {
        let mut narrower = self.clone();
        narrower.keys.push(name.to_owned());
        narrower
    }

    /// Describes a mistake at `key` in this table, and its fix.
    pub fn mistake(
        &self,
        key: &str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Diagnostic {
        Diagnostic::new(self.key(key), message).help(fix)
    }

    /// Describes a use of the engine or the variant `name`, which is not among the `known` ones.
    pub fn undefined(self, kind: &str, name: &str, known: &[&str]) -> Diagnostic {
        let diagnostic = Diagnostic::new(self, format!("warmcheck.toml has no {kind} `{name}`"));
        diagnostic.help(format!("add [{kind}s.{name}] to it")).suggest(name, known)
    }

    fn narrowed(&self) -> Range<usize> {
        let mut span = self.range.clone();
        if !self.keys.is_empty() {
            let root = DeValue::Table(DeTable::parse_recoverable(&self.source.text).0.into_inner());
            let root = Spanned::new(0..0, root);
            let mut here = table_at(&root, &self.range);
            for key in &self.keys {
                here = here.and_then(|table| table.get_ref().get(key.as_str()));
                span = here.map_or(span, Spanned::span);
            }
        }
        let end = self.source.text.len();
        span.start.min(end)..span.end.min(end)
    }
}

fn table_at<'a, 'i>(
    node: &'a Spanned<DeValue<'i>>,
    span: &Range<usize>,
) -> Option<&'a Spanned<DeValue<'i>>> {
    match node.get_ref() {
        DeValue::Table(_) if node.span() == *span => Some(node),
        DeValue::Table(table) => table.values().find_map(|value| table_at(value, span)),
        DeValue::Array(items) => items.iter().find_map(|item| table_at(item, span)),
        _ => None,
    }
}

#[derive(Debug, Clone)]
pub struct Diagnostic {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub fn help(mut self, fix: impl Into<String>) -> Self {
        self.help = Some(fix.into());
        self
    }

    /// Suggests the nearest of `known`, or else lists all of them.
    pub fn suggest(self, typed: &str, known: &[&str]) -> Self {
        match closest(typed, known.iter().copied()) {
            Some(nearest) => self.help(format!("did you mean `{nearest}`?")),
            None if known.is_empty() => self,
            None => self.help(format!("use one of: {}", known.join(", "))),
        }
    }

    fn render(&self) -> String {
        let Span { source, .. } = &self.span;
        let (secrets, shown_text) = source.masked.get_or_init(|| {
            let found = secrets::in_file(&source.text);
            let shown_text = secrets::blank_out(&source.text, &found);
            (Secrets::default().with(found), shown_text)
        });
        let message = secrets.mask(&self.message);
        let headline = format!("{}:{}: {message}", source.path.display(), self.span.line());
        let mut report = Group::with_title(Level::ERROR.primary_title(headline));
        let span = self.span.narrowed();
        // A caret under the first line says enough, and a huge line would flood the screen.
        let first_line = source.text[span.start..].lines().next().unwrap_or_default();
        let underline = span.start..span.end.min(span.start + first_line.len());
        if span != (0..0)
            && shown_text.get(underline.clone()).is_some()
            && source.text.lines().all(|line| line.len() < 2000)
        {
            let caret = AnnotationKind::Primary.span(underline);
            report = report.element(Snippet::source(shown_text).annotation(caret));
        }
        report = report.elements(self.help.iter().map(|help| Level::HELP.message(help)));
        Renderer::plain().render(&[report])
    }
}

/// All of a suite's diagnostics, as one error.
#[derive(Debug)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl std::error::Error for Diagnostics {}

impl std::fmt::Display for Diagnostics {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Finding a key parses its file again, so each file's list is cut first.
        let mut by_file: HashMap<&Path, Vec<&Diagnostic>> = HashMap::new();
        for new in &self.0 {
            let kept = by_file.entry(new.span.path()).or_default();
            // A mistake in the defaults is met again in every case.
            let is_same = |old: &&Diagnostic| {
                (&old.span.range, &old.span.keys, &old.message)
                    == (&new.span.range, &new.span.keys, &new.message)
            };
            if kept.len() < MAX_DIAGNOSTICS && !kept.iter().any(is_same) {
                kept.push(new);
            }
        }
        let mut sorted: Vec<&Diagnostic> = by_file.into_values().flatten().collect();
        sorted.sort_by_cached_key(|each| {
            (each.span.path(), each.span.narrowed().start, &each.message)
        });
        for diagnostic in &sorted {
            writeln!(out, "{}\n", diagnostic.render())?;
        }
        write!(out, "{} in the suite; nothing was started", count(sorted.len(), "mistake"))
    }
}
