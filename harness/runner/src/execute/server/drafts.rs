//! Counts the tokens of speculative decoding for each case, though several may share a server.

use std::sync::{Mutex, PoisonError};

use model::Drafts;

use crate::support::metrics::{ACCEPTED_DRAFTS, DRAFTS, total};

/// Holds the server's counters as they were last read.
#[derive(Default)]
pub struct DraftCounter(Mutex<Drafts>);

impl DraftCounter {
    /// Returns how far the counters in `exposition` have risen since the last call, if it has them.
    pub fn rise(&self, exposition: &str) -> Option<Drafts> {
        let drafted = total(exposition, DRAFTS)? as u64;
        let accepted = total(exposition, ACCEPTED_DRAFTS).unwrap_or_default() as u64;
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::replace(&mut *latest, Drafts { drafted, accepted });
        Some(Drafts {
            drafted: drafted.saturating_sub(before.drafted),
            accepted: accepted.saturating_sub(before.accepted),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_case_gets_its_own_tokens_of_all_engines() {
        let counters = |drafted: u32, accepted: u32| {
            let of_engine = |engine| {
                format!(
                    "vllm:spec_decode_num_draft_tokens_total{{engine=\"{engine}\"}} {drafted}.0
vllm:spec_decode_num_accepted_tokens_total{{engine=\"{engine}\"}} {accepted}.0
vllm:spec_decode_num_accepted_tokens_per_pos_total{{engine=\"{engine}\"}} 9.0\n"
                )
            };
            of_engine(0) + &of_engine(1)
        };
        let counter = DraftCounter::default();
        assert_eq!(counter.rise("vllm:num_requests_waiting 0.0"), None);
        assert_eq!(counter.rise(&counters(300, 200)), Some(Drafts { drafted: 600, accepted: 400 }));
        assert_eq!(counter.rise(&counters(350, 200)), Some(Drafts { drafted: 100, accepted: 0 }));
    }
}
