//! The outcome of a clean-up.

/// Names what a clean-up removed, and what it had to keep.
#[derive(Debug, Default)]
pub struct Cleanup {
    pub removed: Vec<String>,
    pub in_use: Vec<String>,
    /// Each path that could not be judged, with the reason.
    pub unreadable: Vec<(String, String)>,
}

impl Cleanup {
    pub fn add(&mut self, name: String, is_removed: bool) {
        if is_removed { self.removed.push(name) } else { self.in_use.push(name) }
    }
}
