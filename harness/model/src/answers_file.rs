//! The file of answers: JSON Lines, with one fact a line, so that a diff shows what changed.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::json::Packed;
use crate::{CaseAnswers, CheckAnswers, Drafts, ProbeResult, ProbeRule, RecordedAnswer, Tokens};

/// Format 2 only adds to format 1: further attempts, whole replies, scored texts, warnings, drafts and probes.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<'a> {
    /// The first line gives the version of the format.
    WarmcheckAnswers(u32),
    Warnings(BTreeSet<String>),
    Drafts(Drafts),
    /// The probes come last. The rules and the check that follow belong to this one.
    Probe(ProbeResult),
    Rule(Cow<'a, ProbeRule>),
    /// The lines that follow belong to this check.
    Check(Cow<'a, CheckAnswers>),
    Field(String, BTreeSet<String>),
    Answer(Cow<'a, RecordedAnswer>),
    /// This and the tokens belong to the answer before them.
    Reply(Packed<Value>),
    Tokens(Tokens),
    Scored(String, Tokens),
    /// Without this last line, the file was cut short.
    End(bool),
}

pub fn write(record: &CaseAnswers, out: &mut impl Write) -> io::Result<()> {
    let mut lines = vec![Line::WarmcheckAnswers(VERSION)];
    lines.extend(record.warnings.clone().map(Line::Warnings));
    lines.extend(record.drafts.map(Line::Drafts));
    lines.extend(record.checks.iter().flat_map(|check| lines_of(check)));
    for probe in &record.probes {
        lines.push(Line::Probe(ProbeResult { rules: Vec::new(), ..probe.clone() }));
        lines.extend(probe.rules.iter().map(|rule| Line::Rule(Cow::Borrowed(rule))));
        lines.extend(probe.recorded.iter().flat_map(|check| lines_of(check)));
    }
    lines.push(Line::End(true));
    for line in lines {
        serde_json::to_writer(&mut *out, &line)?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

pub fn render(record: &CaseAnswers) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    write(record, &mut text).map(|()| text)
}

fn lines_of(check: &CheckAnswers) -> Vec<Line<'_>> {
    let mut lines = vec![Line::Check(Cow::Borrowed(check))];
    lines.extend(check.shape.clone().into_iter().map(|(path, types)| Line::Field(path, types)));
    for answer in &check.answers {
        lines.push(Line::Answer(Cow::Borrowed(answer)));
        lines.extend(answer.reply.clone().map(Line::Reply));
        lines.extend(answer.tokens.clone().map(Line::Tokens));
    }
    let scored = check.scored_texts.clone().into_iter();
    lines.extend(scored.map(|(key, tokens)| Line::Scored(key, tokens)));
    lines
}

pub fn parse(text: &str) -> Result<CaseAnswers> {
    let (mut checks, mut warnings, mut drafts) = (Vec::<CheckAnswers>::new(), None, None);
    let mut probes = Vec::<ProbeResult>::new();
    let (mut has_begun, mut has_ended) = (false, false);
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let damaged = || format!("line {number} is damaged");
        let line: Line = serde_json::from_str(line).ok().with_context(damaged)?;
        let check = match probes.last_mut() {
            Some(probe) => probe.recorded.as_mut().map(Arc::make_mut),
            None => checks.last_mut(),
        };
        match (line, check) {
            (Line::WarmcheckAnswers(version), _) if version > VERSION => {
                bail!(
                    "it has format {version}, and this warmcheck reads {VERSION}; upgrade warmcheck"
                )
            }
            (Line::WarmcheckAnswers(_), _) if !has_begun => has_begun = true,
            _ if !has_begun || has_ended => bail!(damaged()),
            (Line::Warnings(logged), _) => warnings = Some(logged),
            (Line::Drafts(counted), _) => drafts = Some(counted),
            (Line::Probe(probe), _) => probes.push(probe),
            (Line::Rule(rule), _) => {
                probes.last_mut().with_context(damaged)?.rules.push(rule.into_owned())
            }
            (Line::Check(check), _) => match probes.last_mut() {
                Some(probe) => probe.recorded = Some(Arc::new(check.into_owned())),
                None => checks.push(check.into_owned()),
            },
            (Line::Field(path, types), Some(check)) => drop(check.shape.insert(path, types)),
            (Line::Answer(answer), Some(check)) => check.answers.push(answer.into_owned()),
            (Line::Reply(reply), Some(check)) => {
                let answer = check.answers.last_mut().with_context(damaged)?;
                ensure!(answer.reply.replace(reply).is_none(), damaged());
            }
            (Line::Tokens(tokens), Some(check)) => {
                let answer = check.answers.last_mut().with_context(damaged)?;
                ensure!(answer.tokens.replace(tokens).is_none(), damaged());
            }
            (Line::Scored(key, tokens), Some(check)) => {
                drop(check.scored_texts.insert(key, tokens))
            }
            (Line::End(_), _) => has_ended = true,
            _ => bail!(damaged()),
        }
    }
    ensure!(has_ended, "its end is missing");
    Ok(CaseAnswers { checks: checks.into_iter().map(Arc::new).collect(), probes, warnings, drafts })
}
