//! Turns a [`Survey`] into a [`Problem`], with each transfer at its price.

use std::ops::Range;

use lowtide_core::ir::Space;
use lowtide_core::op::Prices;

use super::job::Job;
use super::problem::{Gap, Problem, VariableId};
use super::survey::{Need, Survey, Variable};

/// Added to the price of each byte, so that traffic still counts where it costs nothing.
const LEAST_PRICE: f64 = 1e-9;

pub fn translate(job: &Job, survey: &Survey, budget: u64) -> Problem {
    let mut problem = Problem::default();
    let mut changes = vec![0_i64; survey.end() + 2];
    let mut occupy = |times: Range<usize>, bytes: i64| {
        changes[times.start] += bytes;
        changes[times.end] -= bytes;
    };
    let prices = job.settings.target.prices();
    let cheapest = job.backing_spaces(survey.graph).into_iter().next();
    for (id, variable) in survey.variables.iter() {
        let home = variable
            .home
            .and_then(|home| survey.graph.space(survey.graph.space_of(home)));
        let pricing = home.or(cheapest).map(|space| Pricing { space, prices });
        let needs_store = variable.home.is_none() && !variable.is_needed_elsewhere();
        let store = pricing.filter(|_| needs_store);
        let bytes = survey.graph.bytes(variable.value);
        problem
            .store_costs
            .push(store.map_or(0.0, |pricing| pricing.cost(bytes, 1)));
        let Some(stay) = variable.stay() else { continue };
        occupy(*stay.start()..*stay.end() + 1, variable.bytes as i64);
        if let Some(pricing) = pricing {
            add_gaps(&mut problem, id, variable, pricing, bytes);
        }
    }
    for (id, _) in survey.graph.nodes() {
        let time = survey.time(id);
        if !survey.oversized.contains(&id) {
            occupy(time..time + 1, survey.workspace(id) as i64);
        }
        if job.sharing.is_some() {
            occupy(time..time + 1, -(survey.reused_bytes(id) as i64));
        }
    }
    let mut level = 0;
    for change in &changes[..=survey.end()] {
        level += change;
        problem.levels.push(level as u64);
    }
    // A subgraph that is too large gets all the room that can be made.
    let floors = problem.floors();
    for &id in &survey.oversized {
        let time = survey.time(id);
        problem.levels[time] += budget.saturating_sub(floors[time]);
    }
    problem
}

#[derive(Clone, Copy)]
struct Pricing<'a> {
    space: &'a Space,
    prices: Prices,
}

impl Pricing<'_> {
    fn cost(self, bytes: u64, pieces: u64) -> f64 {
        self.space.transfer_cost(bytes, pieces, self.prices) + LEAST_PRICE * bytes as f64
    }
}

/// Adds the stretches between the uses that need a variable in the main space. The uses within one are streamed.
fn add_gaps(problem: &mut Problem, id: VariableId, variable: &Variable, pricing: Pricing, bytes: u64) {
    let Some(stay) = variable.stay() else { return };
    let mut add = |times: Range<usize>, cost: f64| {
        let is_held = variable
            .held
            .iter()
            .any(|held| held.start < times.end && times.start < held.end);
        if !times.is_empty() && !is_held && variable.bytes > 0 {
            problem.gaps.push(Gap {
                variable: id,
                times,
                bytes: variable.bytes,
                cost,
            });
        }
    };
    let mut start = *stay.start();
    let mut streaming = 0.0;
    for &(time, need) in variable.uses.iter().filter(|(time, _)| stay.contains(time)) {
        match need {
            Need::Main => {
                add(start..time, streaming + pricing.cost(bytes, 1));
                start = time + 1;
                streaming = 0.0;
            }
            Need::Either(bytes, pieces) if time >= start => streaming += pricing.cost(bytes, pieces),
            _ => {}
        }
    }
    add(start..*stay.end() + 1, streaming);
}
