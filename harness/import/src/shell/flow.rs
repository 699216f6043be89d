//! Lists, pipes, branches and subshells.

use std::rc::Rc;

use anyhow::Result;
use brush_parser::ast::{self, AndOr, Command, CompoundCommand, CompoundList, SourceLocation};

use super::Shell;
use super::state::State;
use crate::placeholders::unknown;

/// These programs are run for their effect, so `&&` after one is not a condition.
const ACTIONS: [&str; 14] = [
    "mkdir", "touch", "chmod", "cp", "ln", "rm", "sleep", "pip", "pip3", "uv", "apt", "apt-get",
    "module", "conda",
];
/// In `program && command`, the program counts as a condition if the command is one of these.
const CHOICES: [&str; 10] =
    ["export", "declare", "local", "set", "echo", "printf", "return", "break", "continue", "exit"];

/// Where the shell goes after a command. Each variant skips more of the script than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Next,
    Continue,
    Break,
    Return,
    Exec,
    Exit,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CommandStatus {
    #[default]
    True,
    False,
    /// A program ran. It is expected to succeed, but a condition on it is undecided.
    Ran,
    Unknown,
}

impl CommandStatus {
    pub fn of(truth: Option<bool>) -> Self {
        match truth {
            Some(true) => Self::True,
            Some(false) => Self::False,
            None => Self::Unknown,
        }
    }

    pub fn truth(self) -> Option<bool> {
        match self {
            Self::True => Some(true),
            Self::False => Some(false),
            Self::Ran | Self::Unknown => None,
        }
    }
}

type Branch<'b, 'a> = &'b dyn Fn(&mut Shell<'a>) -> Result<Flow>;

impl<'a> Shell<'a> {
    pub(super) fn program(&mut self, program: &ast::Program) -> Result<Flow> {
        for list in &program.complete_commands {
            let flow = self.list(list)?;
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    pub(super) fn list(&mut self, list: &CompoundList) -> Result<Flow> {
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let flow = match separator {
                ast::SeparatorOperator::Sequence => self.chain(chain)?,
                ast::SeparatorOperator::Async => {
                    self.subshell(|shell| shell.chain(chain))?;
                    Flow::Next
                }
            };
            if flow != Flow::Next {
                return Ok(flow);
            }
        }
        Ok(Flow::Next)
    }

    /// Follows commands that `&&` and `||` join.
    fn chain(&mut self, chain: &ast::AndOrList) -> Result<Flow> {
        self.is_assumed = false;
        let last_and = chain.additional.iter().rfind(|next| matches!(next, AndOr::And(_)));
        let chooses = matches!(last_and, Some(AndOr::And(last)) if is_choice(last));
        let mut flow = self.pipeline(&chain.first)?;
        for next in &chain.additional {
            if flow != Flow::Next {
                break;
            }
            let acted = self.trace.steps.last().is_some_and(|it| ACTIONS.contains(&it.program()));
            let truth = self.status.truth();
            flow = match next {
                AndOr::And(next) if self.status == CommandStatus::Ran && (acted || !chooses) => {
                    let flow = self.pipeline(next)?;
                    if self.status == CommandStatus::True {
                        self.status = CommandStatus::Ran;
                    }
                    flow
                }
                AndOr::And(next) => {
                    self.branch(truth, &|it| it.pipeline(next), &|it| it.end(CommandStatus::False))?
                }
                AndOr::Or(next) => {
                    self.branch(truth, &|it| it.end(CommandStatus::True), &|it| it.pipeline(next))?
                }
            };
        }
        Ok(flow)
    }

    pub(super) fn end(&mut self, status: CommandStatus) -> Result<Flow> {
        self.status = status;
        Ok(Flow::Next)
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> Result<Flow> {
        let mut flow = Flow::Next;
        if let [command] = &pipeline.seq[..] {
            flow = self.command(command)?;
        } else if let Some((last, others)) = pipeline.seq.split_last() {
            let (first_step, input) = (self.trace.steps.len(), self.input.clone());
            for command in others {
                let output = self.capture(|it| it.subshell(|it| it.command(command)))?.1;
                self.input = Some(output);
            }
            self.subshell(|shell| shell.command(last))?;
            self.input = input;
            self.mark_more_than_words(first_step);
        }
        if pipeline.bang {
            self.status = CommandStatus::of(self.status.truth().map(|truth| !truth));
        }
        Ok(flow)
    }

    fn command(&mut self, command: &Command) -> Result<Flow> {
        if !self.is_nested_text
            && let Some(span) = command.location()
        {
            self.line = span.start.line;
        }
        self.deeper(|shell| match command {
            Command::Simple(simple) => shell.simple(simple),
            Command::Compound(compound, redirects) => shell.compound(compound, redirects.as_ref()),
            Command::Function(function) => {
                let body = Some(Rc::new(function.body.clone()));
                shell.state.functions.insert(function.fname.value.clone(), body);
                shell.end(CommandStatus::True)
            }
            Command::ExtendedTest(test, _) => {
                let truth = shell.extended_test(&test.expr)?;
                shell.end(CommandStatus::of(truth))
            }
        })
    }

    pub(super) fn compound(
        &mut self,
        compound: &CompoundCommand,
        redirects: Option<&ast::RedirectList>,
    ) -> Result<Flow> {
        let redirects: Vec<_> = redirects.iter().flat_map(|list| &list.0).collect();
        self.redirected(&redirects, |shell| match compound {
            CompoundCommand::BraceGroup(group) => shell.list(&group.list),
            CompoundCommand::Subshell(group) => shell.subshell(|it| it.list(&group.list)),
            CompoundCommand::Coprocess(group) => shell.subshell(|it| it.command(&group.body)),
            CompoundCommand::Arithmetic(sum) => {
                let truth = shell.arithmetic_truth(&sum.expr.value)?;
                shell.end(CommandStatus::of(truth))
            }
            CompoundCommand::IfClause(clause) => {
                let elses = clause.elses.as_deref().unwrap_or_default();
                shell.if_clause(&clause.condition, &clause.then, elses)
            }
            CompoundCommand::CaseClause(clause) => {
                shell.is_assumed = false;
                let value = shell.text(&clause.value.value)?;
                let value = shell.assume_unset_is_empty(&value);
                shell.case_items(&value, &clause.cases)
            }
            CompoundCommand::ForClause(clause) => shell.for_clause(clause),
            CompoundCommand::ArithmeticForClause(clause) => shell.counting_loop(clause),
            CompoundCommand::WhileClause(clause) => shell.while_clause(clause, true),
            CompoundCommand::UntilClause(clause) => shell.while_clause(clause, false),
        })
    }

    fn if_clause(
        &mut self,
        condition: &CompoundList,
        then: &CompoundList,
        elses: &[ast::ElseClause],
    ) -> Result<Flow> {
        let flow = self.list(condition)?;
        if flow != Flow::Next {
            return Ok(flow);
        }
        self.branch(self.status.truth(), &|it| it.list(then), &|shell| match elses {
            [] => shell.end(CommandStatus::True),
            [ast::ElseClause { condition: Some(condition), body }, rest @ ..] => {
                shell.deeper(|shell| shell.if_clause(condition, body, rest))
            }
            [last, ..] => shell.list(&last.body),
        })
    }

    fn case_items(&mut self, value: &str, items: &[ast::CaseItem]) -> Result<Flow> {
        for (at, item) in items.iter().enumerate() {
            let truth = self.matches_any(value, &item.patterns)?;
            if truth != Some(false) {
                return self.branch(truth, &|it| it.case_body(value, &items[at..]), &|shell| {
                    shell.deeper(|shell| shell.case_items(value, &items[at + 1..]))
                });
            }
        }
        self.end(CommandStatus::True)
    }

    /// Follows the body of the first item, and those that it falls through to.
    fn case_body(&mut self, value: &str, items: &[ast::CaseItem]) -> Result<Flow> {
        for (at, item) in items.iter().enumerate() {
            let flow = match &item.cmd {
                Some(body) => self.list(body)?,
                None => Flow::Next,
            };
            match item.post_action {
                _ if flow != Flow::Next => return Ok(flow),
                ast::CaseItemPostAction::ExitCase => break,
                ast::CaseItemPostAction::UnconditionallyExecuteNextCaseItem => {}
                ast::CaseItemPostAction::ContinueEvaluatingCases => {
                    return self.deeper(|shell| shell.case_items(value, &items[at + 1..]));
                }
            }
        }
        Ok(Flow::Next)
    }

    /// Ends a construct that `left_by` leaves, and merges the paths that left it early.
    pub(super) fn rejoin(&mut self, first_early: usize, left_by: Flow, mut flow: Flow) -> Flow {
        if flow == left_by {
            flow = Flow::Next;
        }
        let unknown = unknown(&format!("a condition before line {}", self.line + 1));
        let early = self.left_early.extract_if(first_early.., |(own, _)| *own == left_by);
        for (_, state) in early.collect::<Vec<_>>() {
            match flow {
                Flow::Next => self.state.merge(state, &unknown),
                _ => {
                    let left = std::mem::replace(&mut self.state, state);
                    self.left_early.push((flow, left));
                }
            }
            flow = Flow::Next;
            self.status = CommandStatus::Unknown;
        }
        flow
    }

    fn branch(
        &mut self,
        truth: Option<bool>,
        yes: Branch<'_, 'a>,
        no: Branch<'_, 'a>,
    ) -> Result<Flow> {
        let Some(truth) = truth else { return self.both_ways(yes, no) };
        let chosen = if truth { yes } else { no };
        if !self.is_assumed {
            return chosen(self);
        }
        let (before, line) = (self.copy_of_state()?, self.line);
        let (first_step, first_early) = (self.trace.steps.len(), self.left_early.len());
        let flow = chosen(self)?;
        if flow != Flow::Exit && (flow != Flow::Return || self.status != CommandStatus::False) {
            return Ok(flow);
        }
        // The script gives up without the variable, so in production it must be set.
        self.state = before;
        self.line = line;
        self.trace.steps.truncate(first_step);
        self.left_early.truncate(first_early);
        self.both_ways(yes, no)
    }

    pub(super) fn both_ways(&mut self, yes: Branch<'_, 'a>, no: Branch<'_, 'a>) -> Result<Flow> {
        let (before, line) = (self.copy_of_state()?, self.line);
        let first_step = self.trace.steps.len();
        let yes_flow = yes(self)?;
        let (yes_status, middle) = (self.status, self.trace.steps.len());
        let mut other = std::mem::replace(&mut self.state, before);
        let no_flow = no(self)?;

        // If one way gives up, the other is the way to the server.
        let gives_up = |flow| flow == Flow::Exit || flow == Flow::Return;
        for (at, step) in self.trace.steps.iter_mut().enumerate().skip(first_step) {
            let (own, opposite) =
                if at < middle { (yes_flow, no_flow) } else { (no_flow, yes_flow) };
            if gives_up(own) || !gives_up(opposite) {
                step.condition.get_or_insert(line);
            }
        }
        if yes_flow == no_flow {
            self.state.merge(other, &unknown(&format!("the condition on line {line}")));
            let succeeds = |status| matches!(status, CommandStatus::True | CommandStatus::Ran);
            self.status = match (yes_status, self.status) {
                (yes, no) if yes == no => yes,
                (yes, no) if succeeds(yes) && succeeds(no) => CommandStatus::Ran,
                _ => CommandStatus::Unknown,
            };
            return Ok(yes_flow);
        }
        let mut other_status = yes_status;
        if yes_flow < no_flow {
            std::mem::swap(&mut self.state, &mut other);
            std::mem::swap(&mut self.status, &mut other_status);
        }
        let other_flow = yes_flow.max(no_flow);
        if other_flow != Flow::Exit || other_status != CommandStatus::False {
            self.left_early.push((other_flow, other));
        }
        Ok(yes_flow.min(no_flow))
    }

    fn copy_of_state(&mut self) -> Result<State> {
        self.expanded.add(self.state.size())?;
        Ok(self.state.clone())
    }

    /// Follows `body` in a shell of its own, which changes only files and output for this one.
    pub(super) fn subshell(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<Flow>,
    ) -> Result<Flow> {
        let (parent, first_early) = (self.copy_of_state()?, self.left_early.len());
        let locals = std::mem::take(&mut self.locals);
        body(self)?;
        for (_, state) in self.left_early.split_off(first_early) {
            self.state.merge(state, &self.unknown("a condition"));
            self.status = CommandStatus::Unknown;
        }
        self.locals = locals;
        let child = std::mem::replace(&mut self.state, parent);
        self.state.files = child.files;
        self.state.output = child.output;
        Ok(Flow::Next)
    }

    /// Follows `body` and returns what it prints.
    pub(super) fn capture(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<Flow>,
    ) -> Result<(Flow, String)> {
        let outer = self.state.output.replace(String::new());
        let first_early = self.left_early.len();
        let flow = body(self)?;
        for (_, state) in self.left_early.iter_mut().skip(first_early) {
            state.output = outer.clone();
        }
        Ok((flow, std::mem::replace(&mut self.state.output, outer).unwrap_or_default()))
    }
}

fn is_choice(pipeline: &ast::Pipeline) -> bool {
    match pipeline.seq.first() {
        Some(Command::Simple(simple)) => {
            simple.word_or_name.as_ref().is_none_or(|name| CHOICES.contains(&name.value.as_str()))
        }
        _ => true,
    }
}
