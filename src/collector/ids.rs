//! The keys of the latest events, by which a retry is known.

use std::collections::HashSet;

/// At least this many keys are remembered, and at most twice as many.
pub const WINDOW: usize = 1_500_000;

#[derive(Default)]
pub struct RecentIds {
    newer: HashSet<u128>,
    older: HashSet<u128>,
}

impl RecentIds {
    /// Whether the key is new.
    pub fn insert(&mut self, key: u128) -> bool {
        if self.newer.len() >= WINDOW {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        !self.older.contains(&key) && self.newer.insert(key)
    }

    pub fn remove(&mut self, key: &u128) {
        self.newer.remove(key);
        self.older.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_slides() {
        let (mut ids, window) = (RecentIds::default(), WINDOW as u128);
        assert!((0..=2 * window).all(|key| ids.insert(key)));
        assert!(!ids.insert(window) && ids.insert(0));
    }
}
