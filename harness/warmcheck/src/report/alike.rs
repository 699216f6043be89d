//! Folds warnings that vLLM repeats for each tensor or layer, so that they crowd out nothing else.

use model::{Claim, Subject};

const MIN_FOLDED: usize = 4;

/// Returns a line for each claim. A long run of new warnings that differ in one word gets one, with a count.
pub fn lines(claims: &[&Claim]) -> Vec<String> {
    let mut lines = Vec::new();
    for run in claims.chunk_by(|a, b| are_alike(a, b)) {
        if run.len() < MIN_FOLDED {
            lines.extend(run.iter().map(|claim| claim.text()));
        } else {
            // The count goes first, since a long line is cut at its end.
            lines.push(format!("{} new warnings like: {}", run.len(), run[0].name));
        }
    }
    lines
}

fn are_alike(a: &Claim, b: &Claim) -> bool {
    let is_new_warning = |claim: &Claim| claim.subject == Subject::Warning && claim.new.is_some();
    let [left, right] = [a, b].map(|claim| claim.name.split(' ').collect::<Vec<_>>());
    let differing = left.iter().zip(&right).filter(|(a, b)| a != b).count();
    is_new_warning(a)
        && is_new_warning(b)
        && left.len() == right.len()
        && left.len() > 2
        && differing == 1
}

#[cfg(test)]
mod tests {
    use model::Outcome;

    use super::*;

    #[test]
    fn only_a_long_run_of_warnings_is_folded() {
        let lines_of = |subject, count: usize| {
            let claim = |layer| {
                let text = format!("no kernel for layer{layer}");
                Claim::new(subject, &text, Outcome::Changed, &text).between("", &text)
            };
            lines(&Vec::from_iter(&Vec::from_iter((0..count).map(claim))))
        };
        assert_eq!(lines_of(Subject::Warning, 4), ["4 new warnings like: no kernel for layer0"]);
        assert_eq!(lines_of(Subject::Warning, 3).len(), 3);
        assert_eq!(lines_of(Subject::Setting, 4).len(), 4);
    }
}
