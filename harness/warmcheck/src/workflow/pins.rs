//! Resolves floating engines once, so that every machine tests the same build.

use std::collections::HashSet;
use std::sync::Arc;

use model::Progress;
use runner::engine::{Cache, Pins};
use runner::plan::PlannedCase;

/// Pins the engines of `plan`, and returns a note for each that cannot be pinned. That is no error:
/// an image may exist on the runners alone, and a merged report notices builds that differ.
pub async fn pin_all(pins: &mut Pins, cache: &Cache, plan: &[&PlannedCase]) -> Vec<String> {
    let silent: Progress = Arc::new(drop);
    let (mut seen, mut notes) = (HashSet::new(), Vec::new());
    for planned in plan {
        if seen.insert(&planned.case.engine) {
            for why in pins.add(cache, &planned.case.engine, &silent).await {
                notes.push(format!("{why}; each machine resolves it for itself"));
            }
        }
    }
    notes.dedup();
    notes
}
