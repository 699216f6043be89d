//! Lets a run's waiting cases in by rank, as many as there is room for.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;

#[derive(Debug)]
struct Room {
    free: usize,
    waiting: BTreeSet<usize>,
    is_blocked: bool,
}

#[derive(Debug, Clone)]
pub struct Gate(Arc<watch::Sender<Room>>);

/// A place in the queue, and then the room that was given; dropping it frees either.
#[derive(Debug)]
pub struct Pass {
    gate: Gate,
    rank: usize,
    held: usize,
}

impl Gate {
    pub fn new(room: usize) -> Self {
        Self(Arc::new(watch::Sender::new(Room {
            free: room,
            waiting: BTreeSet::new(),
            is_blocked: false,
        })))
    }

    /// Whether the last case to pass gave up on hardware that others hold.
    pub fn is_blocked(&self) -> bool {
        self.0.borrow().is_blocked
    }

    pub fn set_blocked(&self, is_blocked: bool) {
        self.0.send_modify(|room| room.is_blocked = is_blocked);
    }

    /// Waits until `size` is free and no lower rank waits, so that a large case is never overtaken
    /// for ever. Each waiter needs a rank of its own.
    pub async fn enter(&self, rank: usize, size: usize) -> Pass {
        let mut pass = Pass { gate: self.clone(), rank, held: 0 };
        let mut changes = self.0.subscribe();
        self.0.send_modify(|room| room.waiting.extend([rank]));
        // Cases that waited for one engine arrive together, in any order.
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        let admit = |room: &mut Room| {
            let is_next = room.waiting.first() == Some(&rank) && room.free >= size;
            if is_next {
                room.waiting.remove(&rank);
                room.free -= size;
            }
            is_next
        };
        while !self.0.send_if_modified(admit) {
            // The sender lives as long as `self`.
            let _ = changes.changed().await;
        }
        pass.held = size;
        pass
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.gate.0.send_modify(|room| {
            room.waiting.remove(&self.rank);
            room.free += self.held;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_lowest_rank_goes_first_even_when_a_smaller_case_would_fit() {
        let gate = Gate::new(2);
        let first = gate.enter(9, 1).await;
        let order = std::sync::Mutex::new(Vec::new());
        let visit = async |rank, size| {
            let _pass = gate.enter(rank, size).await;
            order.lock().unwrap().push(rank);
        };
        let leave = async {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            drop(first);
        };
        tokio::join!(visit(2, 1), visit(1, 2), leave);
        assert_eq!(*order.lock().unwrap(), [1, 2]);
    }
}
