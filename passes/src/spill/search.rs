//! Solves a [`Problem`]: evicts what is used furthest ahead, and then ruins and repairs that answer while work lasts.

use std::collections::BinaryHeap;
use std::ops::Range;

use lowtide_core::Work;
use lowtide_core::ir::IdMap;
use oorandom::Rand32;

use super::problem::{Choice, Gap, GapId, Problem, VariableId};

/// A repair judges a gap by up to this many of the rows that are too high.
const SAMPLED_ROWS: usize = 16;
/// A ruin gives up to this many gaps back.
const MOST_RUINED: u32 = 4;
/// A repair multiplies each price by up to one more than this, so that it does not always choose alike.
const NOISE: f64 = 0.6;
/// At first a worse answer is accepted, if by less than this share of the mean cost of a gap. That falls to nothing.
const TOLERANCE: f64 = 0.5;
/// The rounds for each gap after which a small problem has nothing more to give.
const ROUNDS_PER_GAP: u64 = 60;

/// The cheapest gaps that were found to keep every level at `limit`, or else as low as it goes.
pub fn solve(problem: &Problem, limit: u64, work: &mut Work) -> Choice {
    let (search, mut answer) = Search::new(problem, limit);
    search.evict_furthest(&mut answer);
    search.prune(&mut answer, 0..search.rows, None, work);
    if answer.taken.is_empty() {
        return answer.choice;
    }
    let mut random = Rand32::new(0);
    let mut best = answer.clone();
    let granted = work.left() as f64;
    let rounds = ROUNDS_PER_GAP * search.useful.len() as u64;
    for round in 0..rounds {
        if !work.spend((search.gaps.len() + search.rows) as u64 / 4) {
            break;
        }
        let left = (work.left() as f64 / granted).min(1.0 - round as f64 / rounds as f64);
        let tolerance = TOLERANCE * left * f64::from(random.rand_float()) * answer.cost / answer.taken.len() as f64;
        let mut next = answer.clone();
        if search.vary(&mut next, &mut random, work) && next.cost <= answer.cost + tolerance {
            answer = next;
            if answer.cost < best.cost {
                best = answer.clone();
            }
        }
    }
    best.choice
}

/// The problem over *rows*: the times that are too high, where neighbours with the same gaps count as one.
struct Search<'a> {
    store_costs: &'a IdMap<VariableId, f64>,
    /// With rows for times.
    gaps: IdMap<GapId, Gap>,
    /// The gaps that have any row, by their first.
    useful: Vec<GapId>,
    rows: usize,
}

#[derive(Clone)]
struct Answer {
    choice: Choice,
    taken: Vec<GapId>,
    /// How many gaps each variable sits out.
    absences: IdMap<VariableId, u32>,
    /// The bytes by which each row is too high.
    excess: Vec<i64>,
    cost: f64,
}

impl<'a> Search<'a> {
    /// The search, and the answer in which nothing leaves.
    fn new(problem: &'a Problem, limit: u64) -> (Self, Answer) {
        let mut is_border = vec![false; problem.levels.len() + 1];
        for gap in problem.gaps.values() {
            is_border[gap.times.start] = true;
            is_border[gap.times.end] = true;
        }
        let mut excess = Vec::<i64>::new();
        let mut rows_before = vec![0];
        let mut needs_row = true;
        for ((&level, floor), &is_border) in problem.levels.iter().zip(problem.floors()).zip(&is_border) {
            needs_row |= is_border;
            let over = level.saturating_sub(limit.max(floor)) as i64;
            if over > 0 && needs_row {
                excess.push(over);
                needs_row = false;
            } else if let Some(last) = excess.last_mut() {
                *last = over.max(*last);
            }
            rows_before.push(excess.len());
        }
        let over_rows = |gap: &Gap| Gap {
            times: rows_before[gap.times.start]..rows_before[gap.times.end],
            ..*gap
        };
        let gaps: IdMap<GapId, Gap> = problem.gaps.values().map(over_rows).collect();
        let mut useful: Vec<_> = gaps.ids().filter(|&id| !gaps[id].times.is_empty()).collect();
        useful.sort_by_key(|&id| gaps[id].times.start);
        let search = Self {
            store_costs: &problem.store_costs,
            rows: excess.len(),
            useful,
            gaps,
        };
        let answer = Answer {
            choice: problem.gaps.with_all(false),
            taken: Vec::new(),
            absences: problem.store_costs.with_all(0),
            excess,
            cost: 0.0,
        };
        (search, answer)
    }

    /// What a gap adds to the cost, whether it is taken or not.
    fn price(&self, answer: &Answer, id: GapId) -> f64 {
        let Gap { variable, cost, .. } = self.gaps[id];
        let is_only_one = answer.absences[variable] == u32::from(answer.choice[id]);
        cost + if is_only_one { self.store_costs[variable] } else { 0.0 }
    }

    fn take(&self, answer: &mut Answer, id: GapId) {
        self.note_taken(answer, id);
        for excess in &mut answer.excess[self.gaps[id].times.clone()] {
            *excess -= self.gaps[id].bytes as i64;
        }
    }

    fn note_taken(&self, answer: &mut Answer, id: GapId) {
        answer.cost += self.price(answer, id);
        answer.choice[id] = true;
        answer.absences[self.gaps[id].variable] += 1;
        answer.taken.push(id);
    }

    fn give_back(&self, answer: &mut Answer, id: GapId) {
        let gap = &self.gaps[id];
        answer.cost -= self.price(answer, id);
        answer.choice[id] = false;
        answer.absences[gap.variable] -= 1;
        answer.taken.retain(|&other| other != id);
        for excess in &mut answer.excess[gap.times.clone()] {
            *excess += gap.bytes as i64;
        }
    }

    /// Belady's rule, which takes near-linear time and so serves a graph of any size.
    fn evict_furthest(&self, answer: &mut Answer) {
        let mut waiting = self.useful.iter().copied().peekable();
        let mut open = BinaryHeap::new();
        let mut returns = vec![0; self.rows + 1];
        let mut away = 0;
        for row in 0..self.rows {
            while let Some(id) = waiting.next_if(|&id| self.gaps[id].times.start == row) {
                open.push((self.gaps[id].times.end, id));
            }
            away -= returns[row];
            while answer.excess[row] > away {
                let Some((end, id)) = open.pop() else { break };
                self.note_taken(answer, id);
                away += self.gaps[id].bytes as i64;
                returns[end] += self.gaps[id].bytes as i64;
            }
        }
        let mut changes = vec![0; self.rows + 1];
        for gap in answer.taken.iter().map(|&id| &self.gaps[id]) {
            changes[gap.times.start] += gap.bytes as i64;
            changes[gap.times.end] -= gap.bytes as i64;
        }
        away = 0;
        for (excess, change) in answer.excess.iter_mut().zip(changes) {
            away += change;
            *excess -= away;
        }
    }

    /// Gives back, dearest first, the gaps that meet `rows` and that no row needs, but not the one that is `spared`.
    fn prune(&self, answer: &mut Answer, rows: Range<usize>, spared: Option<GapId>, work: &mut Work) {
        let is_needless = |answer: &Answer, id: GapId, work: &mut Work| {
            let gap = &self.gaps[id];
            let excess = &answer.excess[gap.times.clone()];
            let needy = excess.iter().position(|&excess| excess + gap.bytes as i64 > 0);
            work.spend(4 + needy.unwrap_or(excess.len()) as u64) && needy.is_none()
        };
        let mut needless = answer.taken.clone();
        needless.retain(|&id| {
            let own = &self.gaps[id].times;
            own.start < rows.end && rows.start < own.end && Some(id) != spared && is_needless(answer, id, work)
        });
        needless.sort_by(|&a, &b| self.price(answer, b).total_cmp(&self.price(answer, a)));
        for id in needless {
            if is_needless(answer, id, work) {
                work.spend(answer.taken.len() as u64);
                self.give_back(answer, id);
            }
        }
    }

    /// Makes a neighbour of an answer, and says whether that keeps to the limit.
    fn vary(&self, answer: &mut Answer, random: &mut Rand32, work: &mut Work) -> bool {
        let mut below = |count: usize| random.rand_range(0..count as u32) as usize;
        let lead = self.useful[below(self.useful.len())];
        let rows = self.gaps[lead].times.clone();
        let row = rows.start + below(rows.len());
        let mut ruined = Vec::new();
        let mut rivals = answer.taken.clone();
        rivals.retain(|&id| self.gaps[id].times.contains(&row));
        for _ in 0..rivals.len().min(1 + below(MOST_RUINED as usize)) {
            ruined.push(rivals.swap_remove(below(rivals.len())));
        }
        // Only giving back all of a variable's gaps saves its store.
        if let Some(&first) = ruined.first().filter(|_| below(2) == 0) {
            let variable = self.gaps[first].variable;
            ruined.extend(answer.taken.iter().filter(|&&id| self.gaps[id].variable == variable));
        }
        let mut spared = None;
        if !answer.choice[lead] && below(2) == 0 {
            self.take(answer, lead);
            spared = Some(lead);
        }
        let mut changed = rows;
        for &id in &ruined {
            if answer.choice[id] {
                self.give_back(answer, id);
                changed = hull(&changed, &self.gaps[id].times);
            }
        }
        work.spend((answer.taken.len() * (2 + ruined.len())) as u64);
        let mut high: Vec<_> = changed.clone().collect();
        loop {
            high.retain(|&row| answer.excess[row] > 0);
            if high.is_empty() {
                break;
            }
            let Some(id) = self.best_remedy(answer, &high, ruined.first().copied(), random, work) else {
                return false;
            };
            self.take(answer, id);
            changed = hull(&changed, &self.gaps[id].times);
        }
        self.prune(answer, changed.clone(), spared, work);
        if spared.is_some() {
            self.prune(answer, changed, None, work);
        }
        true
    }

    /// The gap, other than the `banned` one, that lowers the highest of the `high` rows at the best price for all of them.
    fn best_remedy(
        &self,
        answer: &Answer,
        high: &[usize],
        banned: Option<GapId>,
        random: &mut Rand32,
        work: &mut Work,
    ) -> Option<GapId> {
        let row = *high.iter().max_by_key(|&&row| answer.excess[row])?;
        let sample = high.iter().copied().step_by(high.len().div_ceil(SAMPLED_ROWS));
        let sample: Vec<_> = sample.chain([row]).map(|row| (row, answer.excess[row])).collect();
        let begun = self.useful.partition_point(|&id| self.gaps[id].times.start <= row);
        let mut best = None;
        let mut best_rate = f64::INFINITY;
        let mut judged = 0;
        for &id in &self.useful[..begun] {
            let gap = &self.gaps[id];
            if gap.times.end <= row || answer.choice[id] || Some(id) == banned {
                continue;
            }
            let mut relief = 0.0;
            for &(row, excess) in &sample {
                if gap.times.contains(&row) {
                    relief += excess.min(gap.bytes as i64) as f64;
                }
            }
            let rate = self.price(answer, id) / relief * (1.0 + NOISE * f64::from(random.rand_float()));
            if rate < best_rate {
                best = Some(id);
                best_rate = rate;
            }
            judged += 10 + 2 * sample.len();
        }
        work.spend((2 * begun + 2 * high.len() + judged) as u64);
        best
    }
}

fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

#[cfg(test)]
mod tests {
    use lowtide_core::ir::Id;

    use super::*;

    fn random_problem(random: &mut Rand32) -> Problem {
        let mut problem = Problem {
            levels: vec![0; 10],
            ..Problem::default()
        };
        while problem.gaps.len() < 10 {
            let bytes = u64::from(random.rand_range(1..20));
            let variable = problem.store_costs.push(bytes as f64);
            let mut uses: Vec<_> = (0..3).map(|_| random.rand_range(0..10) as usize).collect();
            uses.sort_unstable();
            for level in &mut problem.levels[uses[0]..=uses[2]] {
                *level += bytes;
            }
            for pair in uses.windows(2).filter(|pair| pair[0] + 1 < pair[1]) {
                problem.gaps.push(Gap {
                    variable,
                    times: pair[0] + 1..pair[1],
                    bytes,
                    cost: bytes as f64,
                });
            }
        }
        problem
    }

    /// The cost of a choice that keeps to the limit.
    fn cost(problem: &Problem, choice: &Choice, limit: u64) -> Option<f64> {
        let mut stores = problem.store_costs.with_all(0.0);
        let mut loads = 0.0;
        for (_, gap) in problem.gaps.iter().filter(|&(id, _)| choice[id]) {
            stores[gap.variable] = problem.store_costs[gap.variable];
            loads += gap.cost;
        }
        let fits = problem.levels_with(choice).iter().all(|&level| level <= limit);
        fits.then(|| loads + stores.values().sum::<f64>())
    }

    #[test]
    fn small_problems_get_the_cheapest_of_all_choices() {
        let mut random = Rand32::new(3);
        for round in 0..100 {
            let problem = random_problem(&mut random);
            let floor = problem.floors().into_iter().max().unwrap();
            let limit = floor.midpoint(*problem.levels.iter().max().unwrap());
            let choice = |bits: u32| problem.gaps.ids().map(|id| bits >> id.index() & 1 == 1).collect();
            let all = (0..1 << problem.gaps.len()).filter_map(|bits| cost(&problem, &choice(bits), limit));
            let found = solve(&problem, limit, &mut Work::new(100_000_000));
            assert_eq!(cost(&problem, &found, limit), all.reduce(f64::min), "round {round}");
            let hasty = solve(&problem, limit, &mut Work::new(0));
            assert!(cost(&problem, &hasty, limit).is_some(), "round {round}");
        }
    }
}
