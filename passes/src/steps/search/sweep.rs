//! A first plan for a budget, however deep.
//!
//! The sweep goes to the first step that is over budget and frees the idle tensor whose recipe costs least, for its
//! size and for how long it would wait. The recipe lands further on, where the sweep will make room for it in turn.
//! So recipes nest, and a chain of layers ends up with checkpoints within checkpoints. A last pass takes back the
//! repeats that later choices made needless.

use std::cmp::Reverse;

use lowtide_core::Work;
use rustc_hash::FxHashMap;

use super::moves::Dice;
use super::recipe::{Need, Recipes, awaited_by};
use super::timeline::{START, Timeline};

/// The idle tensors compared for one eviction.
const CANDIDATES: usize = 48;
/// Tensors can push each other out for ever, so each is freed only this often for one reading task.
const MAX_EVICTIONS: u8 = 12;
/// A plan has one repeat for each task at most, and this many more. That bounds the size of the graph it becomes.
const SPARE_REPEATS: i64 = 20_000;

/// The choices on which no setting suits every graph.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// Halve the peak pass by pass. That keeps recipes short, where one pass would be quadratic on a long chain.
    pub is_gradual: bool,
    merge_reach: usize,
    weighs_time: bool,
    /// How much a long wait speaks for freeing a tensor, as an exponent.
    patience: f64,
    /// Each tensor's price rises by a random share of itself, up to this, which leads to other valleys.
    pub whim: f64,
    seed: u64,
}

impl Style {
    /// The styles in the order to try them.
    pub fn nth(index: u64) -> Self {
        let i = (index % 60) as usize;
        Self {
            is_gradual: i.is_multiple_of(3),
            merge_reach: if i.is_multiple_of(2) { 2 } else { 0 },
            weighs_time: i % 5 / 2 == 1,
            patience: [0.5, 0.5, 0.5, 0.25, 1.0, 0.0, 0.75][i % 7],
            whim: 0.0,
            seed: index,
        }
    }
}

/// Adds repeats until no step is above `budget`, or as near to that as it gets.
/// Gives up beyond `max_ticks` of extra cost, or after `allowance` units of `work`.
pub(super) fn sweep(
    timeline: &mut Timeline,
    budget: i64,
    max_ticks: i64,
    style: Style,
    work: &mut Work,
    allowance: u64,
) {
    let reserve = work.left().saturating_sub(allowance);
    let max_repeats = timeline.graph.len() as i64 + SPARE_REPEATS;
    loop {
        let target = if style.is_gradual { budget.max(timeline.profile.peak() / 2) } else { budget };
        let mut pass = Pass::new(timeline, style);
        let mut limit = target;
        while let Some((at, usage)) = timeline.profile.first_above(limit) {
            let is_bloated = timeline.extra_ticks > max_ticks || timeline.repeats > max_repeats;
            if !timeline.pay(work) || work.left() <= reserve || is_bloated {
                return;
            }
            if !pass.evict(timeline, at) {
                limit = usage;
            }
        }
        trim(timeline, limit, work);
        if target == budget || limit > target {
            return;
        }
    }
}

/// Removes every repeat that `limit` can do without, the dearest first.
fn trim(timeline: &mut Timeline, limit: i64, work: &mut Work) {
    let mut runs: Vec<_> = timeline.profile.steps().filter(|&step| timeline.is_repeated(step)).collect();
    runs.reverse();
    runs.sort_by_key(|&step| Reverse(timeline.graph.ticks[timeline.task(step)]));
    for step in runs {
        if timeline.pay(work)
            && let Some(repeat) = timeline.next_run(step)
        {
            timeline.remove(repeat);
            timeline.settle();
            if timeline.profile.peak() > limit { timeline.roll_back() } else { timeline.commit() }
        }
    }
}

struct Pass {
    style: Style,
    dice: Dice,
    recipes: Recipes,
    residents: Residents,
    /// By tensor and reading task.
    evictions: FxHashMap<(usize, usize), u8>,
    /// Per tensor: the reader and price of its last recipe. Prices mostly rise, so a high one needs no second look.
    quotes: Vec<(usize, f64)>,
    /// Per tensor: a factor on its price.
    whims: Vec<f64>,
}

/// A tensor that could be freed.
#[derive(Clone, Copy)]
struct Idle {
    tensor: usize,
    reader: usize,
    /// Turns a price into a score.
    weight: f64,
    quoted_score: f64,
}

impl Pass {
    fn new(timeline: &Timeline, style: Style) -> Self {
        let tensors = timeline.graph.writer.len();
        let mut dice = Dice::new(style.seed);
        Self {
            style,
            whims: (0..tensors).map(|_| 1.0 + style.whim * dice.fraction()).collect(),
            dice,
            recipes: Recipes::new(timeline),
            residents: Residents { tensors: Vec::new(), is_listed: vec![false; tensors], at: START },
            evictions: FxHashMap::default(),
            quotes: vec![(START, 0.0); tensors],
        }
    }

    /// Frees one tensor at the step `at`, if any can be.
    fn evict(&mut self, timeline: &mut Timeline, at: usize) -> bool {
        self.residents.move_to(timeline, at);
        let need = Need { at, bytes: i64::MAX, max_ticks: i64::MAX, weighs_time: self.style.weighs_time };
        let mut drawn = 0;
        while drawn < self.residents.tensors.len() {
            let candidates = self.draw(timeline, &mut drawn);
            if let Some(Idle { tensor, reader, .. }) = self.cheapest(timeline, need, candidates) {
                *self.evictions.entry((tensor, timeline.task(reader))).or_default() += 1;
                self.recipes.find(timeline, need, tensor, reader, f64::INFINITY);
                self.recipes.apply(timeline, self.style.merge_reach);
                self.residents.follow_edits(timeline);
                timeline.commit();
                return true;
            }
        }
        false
    }

    /// Continues a shuffle of the residents, of which `drawn` are done, and forgets those that are not idle.
    fn draw(&mut self, timeline: &Timeline, drawn: &mut usize) -> Vec<Idle> {
        let Residents { tensors, is_listed, at } = &mut self.residents;
        let mut candidates = Vec::with_capacity(CANDIDATES);
        while *drawn < tensors.len() && candidates.len() < CANDIDATES {
            timeline.profile.charge(40);
            let pick = *drawn + self.dice.below(tensors.len() - *drawn);
            tensors.swap(*drawn, pick);
            let tensor = tensors[*drawn];
            let Some(reader) = awaited_by(timeline, tensor, *at) else {
                is_listed[tensors.swap_remove(*drawn)] = false;
                continue;
            };
            *drawn += 1;
            let weight = self.whims[tensor] * libm::pow(timeline.distance(*at, reader), -self.style.patience);
            let (quoted_reader, price) = self.quotes[tensor];
            let quoted_score = if quoted_reader == reader { weight * price } else { 0.0 };
            candidates.push(Idle { tensor, reader, weight, quoted_score });
        }
        candidates
    }

    fn cheapest(&mut self, timeline: &Timeline, need: Need, mut candidates: Vec<Idle>) -> Option<Idle> {
        candidates.sort_by(|a, b| a.quoted_score.total_cmp(&b.quoted_score));
        let (mut best, mut best_score) = (None, f64::INFINITY);
        for idle @ Idle { tensor, reader, weight, quoted_score } in candidates {
            if quoted_score > best_score || self.evictions.get(&(tensor, timeline.task(reader))) == Some(&MAX_EVICTIONS)
            {
                continue;
            }
            // Looking past the best score makes a quote that lasts.
            let ceiling = 2.0 * best_score / weight;
            let price = self.recipes.find(timeline, need, tensor, reader, ceiling).unwrap_or(ceiling);
            self.quotes[tensor] = (reader, price);
            if weight * price < best_score {
                (best, best_score) = (Some(idle), weight * price);
            }
        }
        best
    }
}

/// A list that includes every tensor idle at the step `at`.
struct Residents {
    tensors: Vec<usize>,
    is_listed: Vec<bool>,
    at: usize,
}

impl Residents {
    /// A tensor that is idle at only one of two steps is used by one of them, or between them.
    fn move_to(&mut self, timeline: &Timeline, to: usize) {
        let (first, last) = if timeline.place(self.at) < timeline.place(to) { (self.at, to) } else { (to, self.at) };
        for step in timeline.profile.steps_from(first).take_while(|&step| timeline.place(step) <= timeline.place(last))
        {
            self.add(timeline, step);
        }
        self.at = to;
    }

    fn add(&mut self, timeline: &Timeline, step: usize) {
        let task = timeline.graph.task(timeline.task(step));
        timeline.profile.charge(10 + 3 * (task.reads.len() + task.writes.len()));
        for &tensor in task.reads.iter().chain(&task.writes) {
            if timeline.graph.bytes(tensor) > 0 && !std::mem::replace(&mut self.is_listed[tensor], true) {
                self.tensors.push(tensor);
            }
        }
    }

    /// Follows the uncommitted edits, which may revive tensors or remove the step `at`.
    fn follow_edits(&mut self, timeline: &Timeline) {
        for step in timeline.edited_steps() {
            self.add(timeline, step);
        }
        if !timeline.is_movable(self.at) {
            self.at = timeline.profile.last_before(timeline.place(self.at));
        }
    }
}
