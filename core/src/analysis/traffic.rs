//! What is moved between the spaces, how long the steps wait for it, and how full each space gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Analyses, Analysis, Flights, Timeline};
use crate::ir::{Graph, Layer, Space};

/// Estimates of the bytes that go in and out of each further space in one run, and of the time lost to that.
///
/// One engine makes the moves, one after another, while the steps go on. What a node transfers itself, as a chunked
/// region does its windows, overlaps nothing. A subgraph counts once, or once for each chunk.
pub struct Traffic {
    bytes: BTreeMap<Arc<str>, u64>,
    stall: f64,
}

crate::register_analysis!(
    "traffic",
    Traffic,
    "the bytes moved in and out of each further space, and the stall that remains"
);

impl Traffic {
    /// The bytes that are moved into a space and out of it.
    pub fn bytes(&self, space: &str) -> u64 {
        self.bytes.get(space).copied().unwrap_or(0)
    }

    /// How long the steps wait for transfers, in the unit of cost.
    pub fn stall(&self) -> f64 {
        self.stall
    }

    fn add(&mut self, space: &Arc<str>, bytes: u64) {
        let total = self.bytes.entry(space.clone()).or_default();
        *total = total.saturating_add(bytes);
    }
}

impl Analysis for Traffic {
    const READS: Layer = Layer::Sharing;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let mut this = Self {
            bytes: BTreeMap::new(),
            stall: 0.0,
        };
        if !graph.has_several_spaces() {
            return this;
        }
        let flights = analyses.get::<Flights>();
        let mut flights = flights.all().iter().peekable();
        let order = graph.order();
        // For each step, the time at which all that it waits for has arrived.
        let mut arrivals = vec![0.0_f64; order.len() + 1];
        let mut now = 0.0_f64;
        let mut engine_free = 0.0_f64;
        for (step, &id) in order.iter().enumerate() {
            this.stall += (arrivals[step] - now).max(0.0);
            now = now.max(arrivals[step]);
            let site = graph.site(id).on(analyses.settings().target);
            for transfer in site.transfers() {
                this.add(&transfer.space.name, transfer.bytes);
            }
            let cost = site.cost().unwrap_or(0.0);
            if let Some(flight) = flights.next_if(|flight| flight.start == step) {
                engine_free = engine_free.max(now) + cost;
                arrivals[flight.due] = engine_free;
                continue;
            }
            now += cost;
            this.stall += site.transfer_cost();
            let trips = site.trips().unwrap_or(1);
            for body in site.node().bodies.values().filter(|_| site.group().is_none()) {
                let inner = Analyses::new(body, &analyses.settings().for_body()).get::<Self>();
                this.stall += inner.stall * trips as f64;
                for (space, bytes) in &inner.bytes {
                    this.add(space, bytes.saturating_mul(trips));
                }
            }
        }
        this.stall += (arrivals[order.len()] - now).max(0.0);
        // New state is copied to where the old lies.
        for (&output, &state) in graph.updates() {
            let home = graph.space(graph.space_of(state));
            if let Some(home) = home.filter(|home| *home.name != *graph.space_of(output)) {
                this.add(&home.name, graph.bytes(state));
                this.stall += home.transfer_cost(graph.bytes(state), 1, analyses.settings().target.prices());
            }
        }
        this
    }

    fn describe(&self, _: &Graph) -> String {
        let lines = self
            .bytes
            .iter()
            .map(|(space, bytes)| format!("{space}: {bytes} bytes\n"));
        lines.chain([format!("stall: {}\n", self.stall)]).collect()
    }

    fn to_json(&self, _: &Graph) -> Value {
        let bytes: BTreeMap<_, _> = self.bytes.iter().map(|(space, bytes)| (&**space, bytes)).collect();
        json!({"bytes": bytes, "stall": self.stall})
    }
}

/// The figures of one space besides the main one.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SpaceFigures {
    /// Its declaration.
    pub space: Space,
    /// The most bytes that are live in it at once.
    pub peak: u64,
    /// The size of its arena, once there is one.
    pub arena: Option<u64>,
    /// The bytes that are moved in and out, as [`Traffic`] estimates them.
    pub traffic: u64,
}

impl Analyses<'_> {
    /// The figures of each declared space besides the main one.
    #[doc(hidden)]
    pub fn further_spaces(&self) -> Vec<SpaceFigures> {
        let graph = self.graph();
        let mut all = Vec::new();
        for space in graph.spaces().iter().filter(|space| &*space.name != Space::MAIN) {
            let peak = if space.is_backing() {
                let settings = self.settings().in_space(&space.name);
                Analyses::new(graph, &settings).get::<Timeline>().peak()
            } else {
                graph.with_bodies().into_iter().map(stored_bytes).sum()
            };
            all.push(SpaceFigures {
                space: space.clone(),
                peak,
                arena: graph.arena_in(&space.name).map(|arena| arena.bytes),
                traffic: self.get::<Traffic>().bytes(&space.name),
            });
        }
        all
    }
}

/// The bytes of a graph's own weights and constants that lie in no arena.
fn stored_bytes(graph: &Graph) -> u64 {
    let results = graph
        .nodes()
        .flat_map(|(_, node)| node.results().map(|(_, value)| value));
    let own = graph.weights().iter().copied().chain(results);
    let stored = own.filter(|&value| graph.space_of(value) == Space::WEIGHTS);
    stored.map(|value| graph.bytes(value)).sum()
}
