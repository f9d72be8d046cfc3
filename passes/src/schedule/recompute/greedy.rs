//! Greedy eviction: a first plan for a budget, however tight.
//!
//! A pass goes to the first step that is over the budget, which is called *crowded*, and evicts the idle variable with
//! the lowest *weighted price*: the price of its [recipe](super::recipe), lowered by a long wait for its next read. The
//! recipe lands further on, where the pass will make room for it in turn. So recipes nest, and a chain of layers ends
//! up with checkpoints within checkpoints. Afterwards, the repeats that later choices made needless are taken back.

use std::cmp::Reverse;

use lowtide_core::Work;
use lowtide_core::ir::IdMap;
use rustc_hash::FxHashMap;

use super::recipe::{IdleVariable, RecipeFinder, Request};
use super::strategy::EvictionStrategy;
use crate::schedule::charge;
use crate::schedule::problem::{Dag, PlanEditor, RunId, TaskId, Ticks, VariableId};
use crate::schedule::random::Random;

/// How many idle variables are compared for one eviction.
const SAMPLE_SIZE: usize = 48;
/// Variables can push each other out for ever, so each is evicted only this often for one reading task.
const MAX_EVICTIONS: u8 = 12;
/// A plan has one repeat for each task at most, and this many more. That bounds the size of the graph it becomes.
const SPARE_REPEATS: i64 = 20_000;
/// A recipe is priced up to this many times what would win, so that its quote rules it out for a while.
const QUOTE_HEADROOM: f64 = 2.0;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The peak to reach.
    pub budget: i64,
    /// The extra cost at which to give up.
    pub max_ticks: Ticks,
    /// The work after which to give up.
    pub allowance: u64,
}

/// Adds repeats until no step is above the budget, or as near to that as it gets.
pub fn evict_greedily(editor: &mut PlanEditor, limits: Limits, strategy: EvictionStrategy, work: &mut Work) {
    let stop_at = work.left().saturating_sub(limits.allowance);
    let max_repeats = editor.dag.task_count() as i64 + SPARE_REPEATS;
    loop {
        let target = if strategy.is_gradual() {
            limits.budget.max(editor.sequence.peak() / 2)
        } else {
            limits.budget
        };
        let mut pass = EvictionPass::new(editor.dag, strategy);
        let mut limit = target;
        while let Some((crowded, usage)) = editor.sequence.first_above(limit) {
            editor.pay(work);
            if work.left() <= stop_at || editor.extra_ticks() > limits.max_ticks || editor.repeats() > max_repeats {
                return;
            }
            // If this step can go no lower, there is no point in taking others under it.
            if !pass.evict_one(editor, crowded) {
                limit = usage;
            }
        }
        remove_needless_repeats(editor, limit, work);
        if target == limits.budget || limit > target {
            return;
        }
    }
}

/// Removes every repeat that `limit` can do without: the dearest first, and of equals the latest.
fn remove_needless_repeats(editor: &mut PlanEditor, limit: i64, work: &mut Work) {
    let mut runs: Vec<_> = editor.sequence.runs().filter(|&run| editor.is_repeated(run)).collect();
    runs.reverse();
    runs.sort_by_key(|&run| Reverse(editor.dag.ticks[editor.task_id(run)]));
    for run in runs {
        editor.pay(work);
        if work.is_spent() {
            return;
        }
        let Some(repeat) = editor.next_repeat(run) else {
            continue;
        };
        editor.remove(repeat);
        editor.finish_edits();
        if editor.sequence.peak() <= limit {
            editor.commit();
        } else {
            editor.roll_back();
        }
    }
}

/// What one pass over the plan remembers.
struct EvictionPass {
    strategy: EvictionStrategy,
    random: Random,
    recipes: RecipeFinder,
    residents: Residents,
    /// How often each variable was evicted for each reading task.
    evictions: FxHashMap<(VariableId, TaskId), u8>,
    quotes: IdMap<VariableId, Option<Quote>>,
    /// A factor on each variable's price, from the strategy's noise.
    noise: IdMap<VariableId, f64>,
}

/// The price of a variable's last recipe. Prices mostly rise, so a high one needs no second look.
#[derive(Clone, Copy)]
struct Quote {
    reader: RunId,
    price: f64,
}

/// A variable that could be evicted.
struct Victim {
    idle: IdleVariable,
    /// The factor on its price, from its wait and the noise.
    weight: f64,
    /// Its quote times that, or zero without one.
    weighted_quote: f64,
}

impl EvictionPass {
    fn new(dag: &Dag, strategy: EvictionStrategy) -> Self {
        let variables = &dag.problem.variables;
        let mut random = Random::new(strategy.seed);
        let noise = variables
            .ids()
            .map(|_| 1.0 + strategy.noise.0 * random.fraction())
            .collect();
        Self {
            strategy,
            random,
            recipes: RecipeFinder::new(dag),
            residents: Residents::new(dag),
            evictions: FxHashMap::default(),
            quotes: variables.with_all(None),
            noise,
        }
    }

    /// Evicts one variable from the step `crowded`, and says whether any could be.
    fn evict_one(&mut self, editor: &mut PlanEditor, crowded: RunId) -> bool {
        self.residents.move_to(editor, crowded);
        let request = Request {
            crowded,
            wanted_bytes: i64::MAX,
            max_ticks: Ticks::MAX,
            burden: self.strategy.burden,
        };
        loop {
            let sample = self.draw_sample(editor);
            if sample.is_empty() {
                return false;
            }
            let Some(idle) = self.cheapest_victim(editor, request, sample) else {
                continue;
            };
            let reader = editor.task_id(idle.next_reader);
            *self.evictions.entry((idle.variable, reader)).or_default() += 1;
            // The finder may have gone on to a loser's recipe since.
            self.recipes.find(editor, request, idle, f64::INFINITY);
            self.recipes.apply(editor, self.strategy.later_run);
            self.residents.follow_edits(editor);
            editor.commit();
            return true;
        }
    }

    fn draw_sample(&mut self, editor: &PlanEditor) -> Vec<Victim> {
        let mut sample = Vec::with_capacity(SAMPLE_SIZE);
        while sample.len() < SAMPLE_SIZE {
            let Some(idle) = self.residents.draw(editor, &mut self.random) else {
                break;
            };
            let wait = editor.span(self.residents.at, idle.next_reader);
            let weight = self.noise[idle.variable] * libm::pow(wait, -self.strategy.foresight.0);
            let quote = self.quotes[idle.variable].filter(|quote| quote.reader == idle.next_reader);
            sample.push(Victim {
                idle,
                weight,
                weighted_quote: quote.map_or(0.0, |quote| weight * quote.price),
            });
        }
        sample
    }

    /// The victim with the lowest weighted price. Going by their quotes spares finding a recipe for most of them.
    fn cheapest_victim(
        &mut self,
        editor: &PlanEditor,
        request: Request,
        mut sample: Vec<Victim>,
    ) -> Option<IdleVariable> {
        sample.sort_by(|a, b| a.weighted_quote.total_cmp(&b.weighted_quote));
        let mut best = None;
        let mut lowest = f64::INFINITY;
        for victim in sample {
            let Victim { idle, weight, .. } = victim;
            if victim.weighted_quote > lowest || self.is_evicted_too_often(editor, idle) {
                continue;
            }
            let ceiling = QUOTE_HEADROOM * lowest / weight;
            let price = self.recipes.find(editor, request, idle, ceiling).unwrap_or(ceiling);
            self.quotes[idle.variable] = Some(Quote {
                reader: idle.next_reader,
                price,
            });
            if weight * price < lowest {
                best = Some(idle);
                lowest = weight * price;
            }
        }
        best
    }

    fn is_evicted_too_often(&self, editor: &PlanEditor, idle: IdleVariable) -> bool {
        self.evictions.get(&(idle.variable, editor.task_id(idle.next_reader))) == Some(&MAX_EVICTIONS)
    }
}

/// A list that includes every variable that is idle at the step `at`. Others are dropped from it as they are drawn.
struct Residents {
    at: RunId,
    variables: Vec<VariableId>,
    is_listed: IdMap<VariableId, bool>,
    /// How many have been drawn at this step. They are at the front of the list.
    drawn: usize,
}

impl Residents {
    fn new(dag: &Dag) -> Self {
        let is_listed = dag.problem.variables.with_all(false);
        Self {
            at: PlanEditor::entry_run(),
            variables: Vec::new(),
            is_listed,
            drawn: 0,
        }
    }

    /// A variable that is idle at only one of two steps is used by one of them, or between them.
    fn move_to(&mut self, editor: &PlanEditor, run: RunId) {
        let (first, last) = if editor.is_before(self.at, run) {
            (self.at, run)
        } else {
            (run, self.at)
        };
        for passed in editor.sequence.runs_from(first) {
            if editor.is_before(last, passed) {
                break;
            }
            self.add_variables_of(editor, passed);
        }
        self.at = run;
        self.drawn = 0;
    }

    /// Follows the uncommitted edits, which may bring variables back to life or remove the run `at`.
    fn follow_edits(&mut self, editor: &PlanEditor) {
        for run in editor.edited_runs() {
            self.add_variables_of(editor, run);
        }
        if !editor.is_movable(self.at) {
            self.at = editor
                .sequence
                .run_not_after(editor.position(self.at))
                .unwrap_or(PlanEditor::entry_run());
        }
    }

    fn add_variables_of(&mut self, editor: &PlanEditor, run: RunId) {
        let task = editor.task(run);
        editor.charge(charge::list_residents_of_run(task.variable_count()));
        for variable in task.variables() {
            if editor.dag.bytes(variable) > 0 && !self.is_listed[variable] {
                self.is_listed[variable] = true;
                self.variables.push(variable);
            }
        }
    }

    /// A random idle variable that has not yet been drawn at this step. The draws make a Fisher-Yates shuffle.
    fn draw(&mut self, editor: &PlanEditor, random: &mut Random) -> Option<IdleVariable> {
        while self.drawn < self.variables.len() {
            editor.charge(charge::DRAW_RESIDENT);
            let pick = self.drawn + random.below(self.variables.len() - self.drawn);
            self.variables.swap(self.drawn, pick);
            let variable = self.variables[self.drawn];
            if let Some(idle) = IdleVariable::at(editor, variable, self.at) {
                self.drawn += 1;
                return Some(idle);
            }
            self.variables.swap_remove(self.drawn);
            self.is_listed[variable] = false;
        }
        None
    }
}
