//! Improves an order by simulated annealing on [shifts](Shifter).
//!
//! The peak itself would be a poor energy, since few moves change it. The energy is the overflow instead: the bytes
//! above a limit, summed over the steps. The limit lies a margin under the best peak, and follows it down.

use lowtide_core::Work;

use crate::schedule::charge;
use crate::schedule::problem::{Dag, Plan, PlanEditor, Shifter, TaskId};
use crate::schedule::random::Random;

/// Moves between two updates of the temperature and the limit.
const MOVES_PER_UPDATE: u64 = 256;
const TEMPERATURE: Decay = Decay {
    start: 2.0,
    share_at_end: 0.02,
};
const MARGIN: Decay = Decay {
    start: 3.0,
    share_at_end: 0.1,
};

/// A number of bytes that falls geometrically while the allowance is spent.
struct Decay {
    /// In sizes of a mean variable.
    start: f64,
    share_at_end: f64,
}

impl Decay {
    fn bytes_at(&self, progress: f64, mean_bytes: f64) -> f64 {
        mean_bytes * self.start * libm::pow(self.share_at_end, progress)
    }
}

/// Anneals from `start` for `allowance` units of `work`, or until the peak is down to `lower_bound`.
///
/// Returns the best order that it saved on the way, if any, and then the one that it ended on.
pub fn anneal_order(
    dag: &Dag,
    start: &Plan,
    lower_bound: u64,
    work: &mut Work,
    allowance: u64,
    seed: u64,
) -> Vec<Vec<TaskId>> {
    let variables = &dag.problem.variables;
    let mean_bytes = variables.values().map(|variable| variable.bytes).sum::<u64>() as f64 / variables.len() as f64;
    let mut annealer = OrderAnnealer {
        editor: PlanEditor::new(dag, &start.steps),
        shifter: Shifter::default(),
        random: Random::new(seed),
        temperature: 0.0,
        limit: 0,
        overflow: 0.0,
    };
    let mut best_order = None;
    let mut best_peak = start.peak as i64;
    let mut next_save = 0;

    let work_at_start = work.left();
    for round in 0u64.. {
        let spent = work_at_start - work.left();
        annealer.editor.pay(work);
        if work.is_spent() || spent >= allowance || best_peak <= lower_bound as i64 {
            break;
        }
        if round % MOVES_PER_UPDATE == 0 {
            annealer.cool(spent as f64 / allowance as f64, mean_bytes, best_peak);
        }
        if !annealer.try_shift() {
            continue;
        }
        // Saving every new best order would take most of the time on a large graph.
        let peak = annealer.editor.sequence.peak();
        if peak < best_peak && spent >= next_save {
            best_order = Some(annealer.editor.steps());
            best_peak = peak;
            next_save += charge::moves_per_save(dag.task_count());
        }
    }
    best_order.into_iter().chain([annealer.editor.steps()]).collect()
}

struct OrderAnnealer<'a> {
    editor: PlanEditor<'a>,
    shifter: Shifter,
    random: Random,
    temperature: f64,
    limit: i64,
    /// The energy of the present order.
    overflow: f64,
}

impl OrderAnnealer<'_> {
    /// Sets the temperature and the limit for a `progress` between zero and one.
    fn cool(&mut self, progress: f64, mean_bytes: f64, best_peak: i64) {
        self.temperature = TEMPERATURE.bytes_at(progress, mean_bytes);
        let margin = 1 + MARGIN.bytes_at(progress, mean_bytes) as i64;
        let peak = best_peak.min(self.editor.sequence.peak());
        self.limit = (peak - margin).max(0);
        self.overflow = self.editor.sequence.overflow(self.limit, f64::INFINITY);
    }

    /// Tries one move, and says whether it stays.
    fn try_shift(&mut self) -> bool {
        if !self.shifter.shift(&mut self.editor, &mut self.random) {
            return false;
        }
        let threshold = self.overflow + self.random.tolerance(self.temperature);
        let overflow = self.editor.sequence.overflow(self.limit, threshold);
        if overflow > threshold {
            self.editor.roll_back();
            return false;
        }
        self.overflow = overflow;
        self.editor.commit();
        true
    }
}
