//! `for`, `while` and `until`.

use anyhow::Result;
use brush_parser::ast::{self, CompoundList};

use super::Shell;
use super::flow::{CommandStatus, Flow};
use super::tools::MAX_ROUNDS;
use crate::placeholders::first_in;

impl Shell<'_> {
    pub(super) fn for_clause(&mut self, clause: &ast::ForClauseCommand) -> Result<Flow> {
        let mut values = Vec::new();
        let mut has_wildcard = false;
        match &clause.values {
            None => values = self.state.arguments.clone().unwrap_or_default(),
            Some(words) => {
                for word in words {
                    has_wildcard |= super::words::has_wildcard(&word.value);
                    values.extend(self.fields(&word.value)?);
                }
            }
        }
        let is_unlisted = has_wildcard || values.len() > MAX_ROUNDS;
        let stand_in = first_in(&values.concat()).or(is_unlisted.then(|| self.unknown("the loop")));
        let next_value = |shell: &mut Self, round: usize| {
            let Some(value) = stand_in.as_ref().or(values.get(round)) else {
                return Ok(Some(false));
            };
            shell.state.set(&clause.variable_name, value.clone());
            Ok(stand_in.is_none().then_some(true))
        };
        self.repeat(&next_value, &clause.body.list)
    }

    pub(super) fn counting_loop(
        &mut self,
        clause: &ast::ArithmeticForClauseCommand,
    ) -> Result<Flow> {
        let count = |shell: &mut Self, round: usize| {
            if let Some(change) = if round == 0 { &clause.initializer } else { &clause.updater } {
                let _ = shell.arithmetic(&change.value)?;
            }
            match &clause.condition {
                Some(condition) => shell.arithmetic_truth(&condition.value),
                None => Ok(Some(true)),
            }
        };
        self.repeat(&count, &clause.body.list)
    }

    pub(super) fn while_clause(
        &mut self,
        clause: &ast::WhileOrUntilClauseCommand,
        on: bool,
    ) -> Result<Flow> {
        let test = |shell: &mut Self, _| {
            shell.list(&clause.0)?;
            Ok(shell.status.truth().map(|truth| truth == on))
        };
        self.repeat(&test, &clause.1.list)
    }

    /// Follows a loop. `goes_on` says whether the round of that number runs.
    fn repeat(
        &mut self,
        goes_on: &dyn Fn(&mut Self, usize) -> Result<Option<bool>>,
        body: &CompoundList,
    ) -> Result<Flow> {
        let first_early = self.left_early.len();
        let round_of = |shell: &mut Self| {
            let flow = shell.list(body)?;
            Ok(shell.rejoin(first_early, Flow::Continue, flow))
        };
        let (mut flow, mut undecided_rounds) = (Flow::Next, 0);
        for round in 0.. {
            let truth = goes_on(self, round)?;
            // A second undecided round shows what depends on the first.
            if truth == Some(false) || undecided_rounds == 2 {
                break;
            }
            flow = if truth == Some(true) && round < MAX_ROUNDS {
                round_of(self)?
            } else {
                undecided_rounds += 1;
                let first_step = self.trace.steps.len();
                let flow = self.both_ways(&round_of, &|shell| shell.end(CommandStatus::True))?;
                if truth == Some(true) {
                    self.forget_repeated_steps(first_step);
                }
                flow
            };
            if flow != Flow::Next {
                break;
            }
        }
        Ok(self.rejoin(first_early, Flow::Break, flow))
    }

    /// An endless loop that restarts a server adds nothing new in its later rounds.
    fn forget_repeated_steps(&mut self, first: usize) {
        for step in self.trace.steps.split_off(first) {
            let mut earlier = self.trace.steps.iter().rev().take(1000);
            if !earlier.any(|it| it.line == step.line && it.words == step.words) {
                self.trace.steps.push(step);
            }
        }
    }
}
