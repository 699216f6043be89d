//! The file of answers: JSON Lines, with one fact a line, so that a diff shows what changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{AnswerContent, CaseAnswers, CheckAnswers, RecordedAnswer, ScoredToken};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    /// The first line gives the version of the format.
    WarmcheckAnswers(u32),
    /// The lines that follow belong to this check.
    Check(CheckAnswers),
    Field(String, BTreeSet<String>),
    Answer(RecordedAnswer),
    /// These belong to the answer on the line before.
    Tokens(Vec<ScoredToken>),
    /// Without this last line, the file was cut short.
    End(bool),
}

pub fn render(checks: &CaseAnswers) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let mut write = |line: Line| {
        serde_json::to_writer(&mut text, &line)?;
        text.push(b'\n');
        anyhow::Ok(())
    };
    write(Line::WarmcheckAnswers(VERSION))?;
    for check in checks {
        let (name, request) = (check.name.clone(), check.request.clone());
        write(Line::Check(CheckAnswers {
            name,
            request,
            shape: Default::default(),
            answers: Vec::new(),
            ..**check
        }))?;
        for (path, types) in &check.shape {
            write(Line::Field(path.clone(), types.clone()))?;
        }
        for answer in &check.answers {
            write(Line::Answer(answer.clone()))?;
            if let AnswerContent::Text(text) = &answer.content
                && !text.tokens.is_empty()
            {
                write(Line::Tokens(text.tokens.clone()))?;
            }
        }
    }
    write(Line::End(true))?;
    Ok(text)
}

pub fn parse(text: &str) -> Result<CaseAnswers> {
    let mut checks: Vec<CheckAnswers> = Vec::new();
    let (mut has_begun, mut has_ended) = (false, false);
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let damaged = || format!("line {number} is damaged");
        let line: Line = serde_json::from_str(line).ok().with_context(damaged)?;
        match (line, checks.last_mut()) {
            (Line::WarmcheckAnswers(version), _) if version > VERSION => {
                bail!(
                    "it has format {version}, and this warmcheck reads {VERSION}; upgrade warmcheck"
                )
            }
            (Line::WarmcheckAnswers(_), _) if !has_begun => has_begun = true,
            _ if !has_begun || has_ended => bail!(damaged()),
            (Line::Check(check), _) => checks.push(check),
            (Line::Field(path, types), Some(check)) => drop(check.shape.insert(path, types)),
            (Line::Answer(answer), Some(check)) => check.answers.push(answer),
            (Line::Tokens(tokens), Some(check)) => {
                match check.answers.last_mut().map(|answer| &mut answer.content) {
                    Some(AnswerContent::Text(text)) if text.tokens.is_empty() => {
                        text.tokens = tokens
                    }
                    _ => bail!(damaged()),
                }
            }
            (Line::End(_), _) => has_ended = true,
            _ => bail!(damaged()),
        }
    }
    ensure!(has_ended, "its end is missing");
    Ok(checks.into_iter().map(Arc::new).collect())
}
