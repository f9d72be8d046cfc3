//! Search effort, counted in work rather than in seconds so that results repeat.

use std::sync::Arc;

/// Hears which pass is searching and what share of its allowance it has spent. Returning `false` ends the search.
pub type Watcher = Arc<dyn Fn(&str, f64) -> bool + Send + Sync>;

/// Units between two calls of a watcher.
const WATCH_INTERVAL: u64 = 20_000_000;

/// An allowance for one search. A unit is roughly a nanosecond.
pub struct Work {
    granted: u64,
    left: u64,
    watcher: Option<(String, Watcher)>,
}

impl Work {
    /// An allowance of this many units.
    pub fn new(units: u64) -> Self {
        Self {
            granted: units,
            left: units,
            watcher: None,
        }
    }

    pub(crate) fn watched(units: u64, name: &str, watcher: Option<&Watcher>) -> Self {
        let mut work = Self {
            watcher: watcher.map(|watcher| (name.into(), watcher.clone())),
            ..Self::new(units)
        };
        work.tell_watcher();
        work
    }

    /// Records work done, and says whether the search may go on.
    #[inline]
    pub fn spend(&mut self, units: u64) -> bool {
        let before = self.left;
        self.left = before.saturating_sub(units);
        if before / WATCH_INTERVAL != self.left / WATCH_INTERVAL {
            self.tell_watcher();
        }
        self.left > 0
    }

    /// The units not yet spent.
    pub fn left(&self) -> u64 {
        self.left
    }

    /// Whether the search must stop.
    pub fn is_spent(&self) -> bool {
        self.left == 0
    }

    #[cold]
    fn tell_watcher(&mut self) {
        let spent = 1.0 - self.left as f64 / self.granted.max(1) as f64;
        if self
            .watcher
            .as_ref()
            .is_some_and(|(name, watcher)| !watcher(name, spent))
        {
            self.left = 0;
        }
    }
}
