//! Folds warnings that vLLM repeats for each tensor or layer, so that they crowd out nothing else.

const PREFIX: &str = "new warning: ";
const FEWEST_FOLDED: usize = 4;

/// Shortens each long run of warnings that differ in one word to its first line and a count.
pub fn fold(lines: &[String]) -> Vec<String> {
    let mut folded = Vec::new();
    for run in lines.chunk_by(|a, b| are_alike(a, b)) {
        if run.len() < FEWEST_FOLDED {
            folded.extend_from_slice(run);
        } else {
            // The count goes first, since a long line is cut at its end.
            folded.push(run[0].replacen(PREFIX, &format!("{} new warnings like: ", run.len()), 1));
        }
    }
    folded
}

fn are_alike(a: &str, b: &str) -> bool {
    let [Some(a), Some(b)] = [a, b].map(|line| line.trim_start().strip_prefix(PREFIX)) else {
        return false;
    };
    let (a, b): (Vec<_>, Vec<_>) = (a.split(' ').collect(), b.split(' ').collect());
    let differing = a.iter().zip(&b).filter(|(a, b)| a != b).count();
    a.len() == b.len() && a.len() > 2 && differing == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(line: &str, count: usize) -> Vec<String> {
        (0..count).map(|number| line.replace('N', &number.to_string())).collect()
    }

    #[test]
    fn only_a_long_run_of_warnings_is_folded() {
        let kept = [
            numbered("new error: cannot load layers.N at all", 5),
            numbered("new warning: rank N is slow", 3),
            numbered("new warning: rank N waits for rank N", 5),
            numbered("factN: 1 -> 2", 5),
        ]
        .concat();
        let all = [numbered("new warning: cast layers.N to bfloat16", 115), kept.clone()].concat();
        let folded = fold(&all);
        assert_eq!(folded[0], "115 new warnings like: cast layers.0 to bfloat16");
        assert_eq!(folded[1..], kept);
    }
}
