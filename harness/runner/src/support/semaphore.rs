//! Limits how many installs or downloads run at once, and lets the lowest rank go first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

/// A rank, and the order of arrival among equal ranks.
type Position = (usize, u64);

#[derive(Debug, Default)]
struct Permits {
    limit: usize,
    arrivals: u64,
    waiting: BTreeSet<Position>,
    held: usize,
    /// How many permits have been given out since none was held.
    given: usize,
}

#[derive(Debug, Clone)]
pub struct Semaphore(Arc<watch::Sender<Permits>>);

/// Dropping it gives the permit back, or leaves the queue if none was given yet.
#[derive(Debug)]
pub struct Permit {
    semaphore: Semaphore,
    position: Position,
    /// How many permits were given out before this one, since none was held.
    pub ahead: usize,
}

impl Semaphore {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(watch::Sender::new(Permits { limit, ..Permits::default() })))
    }

    /// Waits until a permit is free and no lower rank waits for one.
    pub async fn acquire(&self, rank: usize) -> Permit {
        let mut permit = Permit { semaphore: self.clone(), position: (rank, 0), ahead: 0 };
        let mut changes = self.0.subscribe();
        self.0.send_modify(|permits| {
            permits.arrivals += 1;
            permit.position.1 = permits.arrivals;
            permits.waiting.insert(permit.position);
        });
        // Cases that start together arrive in any order, so this waits for the rest.
        tokio::time::sleep(Duration::from_millis(2)).await;
        while !self.0.send_if_modified(|permits| permit.try_take(permits)) {
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
        permit
    }
}

impl Permit {
    fn try_take(&mut self, permits: &mut Permits) -> bool {
        if permits.held == permits.limit || permits.waiting.first() != Some(&self.position) {
            return false;
        }
        permits.waiting.remove(&self.position);
        self.ahead = if permits.held == 0 { 0 } else { permits.given };
        permits.given = self.ahead + 1;
        permits.held += 1;
        true
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.0.send_modify(|permits| {
            if !permits.waiting.remove(&self.position) {
                permits.held -= 1;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn permits_go_by_rank_then_by_arrival_and_never_exceed_the_limit() {
        let semaphore = Semaphore::new(4);
        let permits = join_all([5, 1, 5, 0].map(|rank| semaphore.acquire(rank))).await;
        assert_eq!(Vec::from_iter(permits.iter().map(|permit| permit.ahead)), [2, 1, 3, 0]);
        assert!(semaphore.acquire(0).now_or_never().is_none());
        assert_eq!(semaphore.0.borrow().held, 4);
        drop(permits);
        assert_eq!(semaphore.acquire(7).await.ahead, 0);
    }
}
