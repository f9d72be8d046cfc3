//! Starts each load early enough for the steps in between to hide it, as far as there is room for its result.

use lowtide_core::Result;
use lowtide_core::analysis::{Analyses, Flight, Flights, Levels, Liveness};
use lowtide_core::ir::{Graph, NodeId};
use lowtide_core::pass::Change;

use super::job::Job;

/// Reorders the loads of a graph within `limit`, or else its peak, and counts those that it moves.
pub fn prefetch(job: &Job, graph: &mut Graph, limit: u64) -> Result<usize> {
    let shared = job.with_sharing(graph, Change::Peak);
    let analyses = Analyses::new(&shared, &job.settings);
    let flights = analyses.get::<Flights>();
    let loads: Vec<_> = flights.all().iter().filter(|flight| flight.is_load).collect();
    if loads.is_empty() {
        return Ok(0);
    }
    let liveness = analyses.get::<Liveness>();
    let live = job.padded_levels(&liveness);
    let limit = live.iter().copied().fold(limit, u64::max).min(i64::MAX as u64) as i64;
    let mut levels = Levels::new(&live);
    let clock = clock(&analyses);
    // Each node goes before the step in its key, or stays, where it comes after those that arrive.
    let mut keys: Vec<(usize, bool, NodeId)> = liveness
        .order()
        .iter()
        .map(|&id| (liveness.step(id), true, id))
        .collect();
    for (load, wanted) in loads.iter().zip(latest_starts(&analyses, &loads, &clock)) {
        let bytes = job.padded(shared.bytes(load.source)) as i64;
        let source = shared.producer(load.source).map_or(0, |id| liveness.step(id) + 1);
        let in_time = clock.partition_point(|&time| time <= wanted).saturating_sub(1);
        let mut earliest = in_time.max(source).min(load.start);
        let mut latest = load.start;
        while earliest < latest {
            let middle = earliest.midpoint(latest);
            if levels.highest(middle..load.start).unwrap_or(0) + bytes <= limit {
                latest = middle;
            } else {
                earliest = middle + 1;
            }
        }
        // It gains nothing by passing steps that take no time.
        let step = clock.partition_point(|&time| time <= clock[earliest]) - 1;
        if step < load.start {
            levels.add(step..load.start, bytes);
            keys[load.start] = (step, false, load.id);
        }
    }
    let moved = keys.iter().filter(|(_, stays, _)| !stays).count();
    keys.sort_by_key(|&(step, stays, _)| (step, stays));
    let order: Vec<_> = keys.into_iter().map(|(.., id)| id).collect();
    graph.edit().set_order(&order)?;
    Ok(moved)
}

/// The time at which each step starts, and at which the last one ends, if none waits.
fn clock(analyses: &Analyses) -> Vec<f64> {
    let graph = analyses.graph();
    let mut clock = vec![0.0];
    for (step, (id, _)) in graph.nodes().enumerate() {
        let cost = analyses.cost(id).filter(|_| !graph.site(id).is_move());
        clock.push(clock[step] + cost.unwrap_or(0.0));
    }
    clock
}

/// The time by which each load must start, if one engine is to make them all, one after another, before they are due.
fn latest_starts(analyses: &Analyses, loads: &[&Flight], clock: &[f64]) -> Vec<f64> {
    let mut by_urgency: Vec<_> = (0..loads.len()).collect();
    by_urgency.sort_by_key(|&position| loads[position].due);
    let mut starts = vec![0.0; loads.len()];
    let mut next = f64::INFINITY;
    for position in by_urgency.into_iter().rev() {
        let load = loads[position];
        next = next.min(clock[load.due]) - analyses.cost(load.id).unwrap_or(0.0);
        starts[position] = next;
    }
    starts
}
