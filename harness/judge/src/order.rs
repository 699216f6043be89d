//! Puts claims in the order of what they cost the user, so that a report leads with what matters.

use log::is_deprecation;
use model::{Claim, Subject};

/// Sorts by outcome, and within one outcome by cost. Claims that cost the same keep their order.
pub fn sort_by_cost(claims: &mut [Claim]) {
    claims.sort_by_key(|claim| (claim.outcome, !claim.owed, rank(claim)));
}

fn rank(claim: &Claim) -> u8 {
    match claim.subject {
        _ if claim.fails => 0,
        Subject::Api => 1,
        Subject::Answer => 2,
        Subject::Setting | Subject::KvCapacity => 3,
        Subject::Figure => 4,
        // A warning's claim is named by vLLM's own words.
        Subject::Warning if is_deprecation(&claim.name) => 6,
        Subject::Warning => 5,
        _ => 0,
    }
}
