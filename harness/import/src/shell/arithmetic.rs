//! `$((...))` and `((...))`.

use anyhow::Result;
use brush_parser::ast::{
    ArithmeticExpr as Expr, ArithmeticTarget, BinaryOperator as Binary,
    UnaryAssignmentOperator as Step, UnaryOperator as Unary,
};
use model::support::secrets::is_secret_name;

use super::Shell;
use super::words::ExpandAs;
use crate::placeholders::{self, first_in};

/// The parser recurses at each operator, and tries each bracket in several ways.
const MAX_EXPRESSION_BYTES: usize = 200;
const MAX_BRACKETS: usize = 8;

/// A number, or the placeholder that stands for it.
type Number = std::result::Result<i64, String>;

impl Shell<'_> {
    pub(super) fn arithmetic(&mut self, written: &str) -> Result<Number> {
        let text = self.deeper(|shell| shell.expand(written, ExpandAs::Text, true))?;
        let is_short =
            text.len() <= MAX_EXPRESSION_BYTES && text.matches(['(', '[']).count() <= MAX_BRACKETS;
        let cause = first_in(&text);
        if cause.is_none()
            && is_short
            && let Ok(expr) = brush_parser::arithmetic::parse(&text)
        {
            return Ok(self.evaluate(&expr));
        }
        let cause = cause.unwrap_or_else(|| self.unknown_sum());
        // It may have assigned to the variable that it starts with.
        let name = text.trim_start().split(|c: char| c != '_' && !c.is_alphanumeric()).next();
        let without_comparisons =
            ["==", "<=", ">=", "!="].iter().fold(text.clone(), |text, it| text.replace(it, ""));
        if without_comparisons.contains('=')
            && let Some(name) = name.filter(|it| suite::is_variable_name(it))
        {
            self.state.set(name, cause.clone());
        }
        Ok(Err(cause))
    }

    pub(super) fn arithmetic_text(&mut self, written: &str) -> Result<String> {
        Ok(self.arithmetic(written)?.map_or_else(|cause| cause, |number| number.to_string()))
    }

    pub(super) fn arithmetic_truth(&mut self, written: &str) -> Result<Option<bool>> {
        Ok(self.arithmetic(written)?.ok().map(|number| number != 0))
    }

    fn unknown_sum(&self) -> String {
        self.unknown("the arithmetic")
    }

    fn evaluate(&mut self, expr: &Expr) -> Number {
        match expr {
            Expr::Literal(number) => Ok(*number),
            Expr::Reference(target) => self.number_in(target),
            Expr::UnaryOp(operator, inner) => self.evaluate(inner).map(|number| match operator {
                Unary::UnaryPlus => number,
                Unary::UnaryMinus => number.wrapping_neg(),
                Unary::BitwiseNot => !number,
                Unary::LogicalNot => i64::from(number == 0),
            }),
            Expr::BinaryOp(operator, left, right) => {
                let left = self.evaluate(left);
                match (operator, &left) {
                    (Binary::LogicalAnd, Ok(0)) => Ok(0),
                    (Binary::LogicalOr, Ok(1..)) => Ok(1),
                    _ => {
                        let right = self.evaluate(right);
                        apply(operator, left?, right?).ok_or_else(|| self.unknown_sum())
                    }
                }
            }
            Expr::Conditional(condition, yes, no) => {
                let chosen = if self.evaluate(condition)? != 0 { yes } else { no };
                self.evaluate(chosen)
            }
            Expr::Assignment(target, value) => {
                let value = self.evaluate(value);
                self.store(target, value)
            }
            Expr::BinaryAssignment(operator, target, value) => {
                let value = match (self.number_in(target), self.evaluate(value)) {
                    (Ok(old), Ok(by)) => apply(operator, old, by).ok_or_else(|| self.unknown_sum()),
                    (Err(cause), _) | (_, Err(cause)) => Err(cause),
                };
                self.store(target, value)
            }
            Expr::UnaryAssignment(step, target) => {
                let old = self.number_in(target);
                let rises = matches!(step, Step::PrefixIncrement | Step::PostfixIncrement);
                let new = old.clone().map(|old| old.wrapping_add(if rises { 1 } else { -1 }));
                let new = self.store(target, new);
                let is_prefix = matches!(step, Step::PrefixIncrement | Step::PrefixDecrement);
                if is_prefix { new } else { old }
            }
        }
    }

    fn number_in(&self, target: &ArithmeticTarget) -> Number {
        let name = match target {
            ArithmeticTarget::Variable(name) if !is_secret_name(name) => name,
            _ => return Err(self.unknown_sum()),
        };
        let variable = self.lookup(name).ok_or_else(|| placeholders::unset(name))?;
        match variable.get("0").map_or("", |text| text.trim()) {
            "" | "0" => Ok(0),
            // A leading zero would mean base 8.
            text => match text.parse() {
                Ok(number) if !text.starts_with('0') => Ok(number),
                _ => Err(first_in(text).unwrap_or_else(|| self.unknown_sum())),
            },
        }
    }

    fn store(&mut self, target: &ArithmeticTarget, value: Number) -> Number {
        match target {
            ArithmeticTarget::Variable(name) => {
                self.state.set(name, value.clone().map_or_else(|cause| cause, |it| it.to_string()));
            }
            ArithmeticTarget::ArrayElement(name, _) => {
                self.state.make_unknown(name, self.unknown_sum());
            }
        }
        value
    }
}

fn apply(operator: &Binary, left: i64, right: i64) -> Option<i64> {
    match operator {
        Binary::Power => left.checked_pow(right.try_into().ok()?),
        Binary::Multiply => left.checked_mul(right),
        Binary::Divide => left.checked_div(right),
        Binary::Modulo => left.checked_rem(right),
        Binary::Add => left.checked_add(right),
        Binary::Subtract => left.checked_sub(right),
        Binary::ShiftLeft => left.checked_shl(right.try_into().ok()?),
        Binary::ShiftRight => left.checked_shr(right.try_into().ok()?),
        Binary::Comma => Some(right),
        Binary::BitwiseAnd => Some(left & right),
        Binary::BitwiseXor => Some(left ^ right),
        Binary::BitwiseOr => Some(left | right),
        Binary::LessThan => Some((left < right).into()),
        Binary::LessThanOrEqualTo => Some((left <= right).into()),
        Binary::GreaterThan => Some((left > right).into()),
        Binary::GreaterThanOrEqualTo => Some((left >= right).into()),
        Binary::Equals => Some((left == right).into()),
        Binary::NotEquals => Some((left != right).into()),
        Binary::LogicalAnd => Some((left != 0 && right != 0).into()),
        Binary::LogicalOr => Some((left != 0 || right != 0).into()),
    }
}
