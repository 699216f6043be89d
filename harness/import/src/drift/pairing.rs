//! Finds which server of a source each stored case was made from.

use std::collections::HashSet;

use suite::SourceTable;
use toml_edit::Item;

use super::StoredCase;
use crate::draft::CaseDraft;

/// What a case and a draft have in common. The strongest comes first.
#[derive(Clone, Copy)]
enum Clue {
    ModelAndArgs,
    Model,
    Order,
}

/// Finds for each case the draft that is the same server, if there still is one.
///
/// A server with a name is found by it. Others are found by their model, and last by their order,
/// unless the input may be another one than theirs.
pub fn pair_up(
    cases: &[&StoredCase],
    drafts: &[CaseDraft],
    is_their_source: bool,
) -> Vec<Option<usize>> {
    let mut pairs = vec![None; cases.len()];
    for clue in [Clue::ModelAndArgs, Clue::Model, Clue::Order] {
        for (at, case) in cases.iter().enumerate() {
            if pairs[at].is_some() {
                continue;
            }
            let service = case.service();
            let model = case.document.get("model").and_then(Item::as_str);
            let args = case.args();
            let fits = |draft: &CaseDraft| match clue {
                _ if draft.service() != service => false,
                Clue::ModelAndArgs => draft.model.as_deref() == model && draft.args == args,
                Clue::Model => draft.model.as_deref() == model,
                Clue::Order => {
                    service.is_some() || is_their_source || (cases.len(), drafts.len()) == (1, 1)
                }
            };
            // Several cases may be of one server, as for the CPU and the GPU.
            let options = |case: &StoredCase| {
                case.source.clone().map(|source| SourceTable { image: None, ..source })
            };
            let own = options(case);
            let alike = cases.iter().zip(&pairs).filter(|(other, _)| options(other) == own);
            let taken: HashSet<usize> = alike.filter_map(|(_, pair)| *pair).collect();
            let mut fitting = (0..drafts.len()).filter(|index| fits(&drafts[*index]));
            let free = fitting.clone().find(|index| !taken.contains(index));
            pairs[at] = match (clue, service) {
                (Clue::ModelAndArgs, _) | (Clue::Order, Some(_)) => free.or(fitting.next()),
                _ => free,
            };
        }
    }
    pairs
}
