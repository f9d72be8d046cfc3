//! How plans with repeats are compared.

use crate::schedule::problem::{PlanEditor, TaskId, Ticks};

/// What a plan takes.
#[derive(Clone, Copy)]
pub struct Score {
    pub peak: i64,
    pub extra_ticks: Ticks,
    pub repeats: i64,
}

impl Score {
    pub fn of(editor: &mut PlanEditor) -> Self {
        Self {
            peak: editor.sequence.peak(),
            extra_ticks: editor.extra_ticks(),
            repeats: editor.repeats(),
        }
    }

    pub fn expense(self) -> Ticks {
        expense(self.extra_ticks, self.repeats)
    }
}

/// The cost that the searches minimize. Each repeat counts one tick more than it costs, so free ones do not pile up.
pub fn expense(extra_ticks: Ticks, repeats: i64) -> Ticks {
    extra_ticks + repeats
}

/// A plan that is not being edited.
#[derive(Clone)]
pub struct Contender {
    pub steps: Vec<TaskId>,
    pub score: Score,
}

impl Contender {
    pub fn of(editor: &mut PlanEditor) -> Self {
        Self {
            score: Score::of(editor),
            steps: editor.steps(),
        }
    }
}

/// First stay within `max_ticks`, then get the peak down to `budget`, then spend little.
#[derive(Clone, Copy)]
pub struct Objective {
    pub max_ticks: Ticks,
    pub budget: i64,
    /// A peak that ends the search, whatever it costs.
    pub stop_at_peak: Option<i64>,
}

/// Better plans sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_too_dear: bool,
    bytes_over_budget: i64,
    expense: Ticks,
}

impl Objective {
    pub fn rank(self, score: Score) -> Rank {
        Rank {
            is_too_dear: score.extra_ticks > self.max_ticks,
            bytes_over_budget: (score.peak - self.budget).max(0),
            expense: score.expense(),
        }
    }

    pub fn stops_at(self, peak: i64) -> bool {
        self.stop_at_peak.is_some_and(|low_enough| peak <= low_enough)
    }

    /// Whether there is nothing more to search for.
    pub fn is_met_by(self, score: Score) -> bool {
        self.stops_at(score.peak) || (score.peak <= self.budget && score.repeats == 0)
    }
}

/// The best few plans for an objective, best first, and no two of equal rank.
pub struct Shortlist {
    pub objective: Objective,
    max_length: usize,
    contenders: Vec<Contender>,
}

impl Shortlist {
    pub fn new(objective: Objective, max_length: usize, first: Contender) -> Self {
        Self {
            objective,
            max_length,
            contenders: vec![first],
        }
    }

    pub fn offer(&mut self, contender: Contender) {
        let rank = |contender: &Contender| self.objective.rank(contender.score);
        if let Err(index) = self.contenders.binary_search_by_key(&rank(&contender), rank) {
            self.contenders.insert(index, contender);
            self.contenders.truncate(self.max_length);
        }
    }

    pub fn contenders(&self) -> &[Contender] {
        &self.contenders
    }

    pub fn best(&self) -> &Contender {
        &self.contenders[0]
    }

    pub fn into_best(mut self) -> Contender {
        self.contenders.swap_remove(0)
    }
}
