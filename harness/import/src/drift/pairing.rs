//! Finds which server of a source each stored case was made from.

use std::collections::{HashMap, HashSet};

use model::support::groups::grouped;
use suite::SourceTable;
use toml_edit::Item;

use super::StoredCase;
use crate::draft::CaseDraft;

/// What a case and a draft have in common. The strongest comes first.
#[derive(Clone, Copy, PartialEq)]
enum Clue {
    ModelAndArgs,
    Model,
    Order,
}

/// A server's name, model and flags, as far as a clue looks at them.
type Key<'a> = (Option<&'a str>, Option<&'a str>, Vec<String>);

impl Clue {
    fn key<'a>(self, service: Option<&'a str>, model: Option<&'a str>, args: &[String]) -> Key<'a> {
        match self {
            Self::ModelAndArgs => (service, model, args.to_vec()),
            Self::Model => (service, model, Vec::new()),
            Self::Order => (service, None, Vec::new()),
        }
    }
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
    let (mut pairs, mut taken) = (vec![None; cases.len()], HashSet::new());
    let may_go_by_order = is_their_source || (cases.len(), drafts.len()) == (1, 1);
    for clue in [Clue::ModelAndArgs, Clue::Model, Clue::Order] {
        let keys = drafts.iter().map(|it| clue.key(it.service(), it.model.as_deref(), &it.args));
        let drafts_by_key: HashMap<_, _> = grouped(keys.zip(0..)).into_iter().collect();
        let mut untried = HashMap::new();
        for (case, pair) in cases.iter().zip(&mut pairs) {
            let service = case.service();
            if pair.is_some() || clue == Clue::Order && service.is_none() && !may_go_by_order {
                continue;
            }
            let model = case.document.get("model").and_then(Item::as_str);
            let key = clue.key(service, model, &case.args());
            let Some(fitting) = drafts_by_key.get(&key) else { continue };
            // Several cases may be of one server, as for the CPU and the GPU.
            let options = case.source.clone().map(|source| SourceTable { image: None, ..source });
            let untried = untried.entry((options.clone(), key)).or_insert(fitting.iter().copied());
            let free = untried.find(|index| taken.insert((options.clone(), *index)));
            *pair = match (clue, service) {
                (Clue::ModelAndArgs, _) | (Clue::Order, Some(_)) => free.or(Some(fitting[0])),
                _ => free,
            };
        }
    }
    pairs
}
