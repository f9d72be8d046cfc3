//! The whole plan as JSON, for a code generator that does no analysis of its own. `docs/spaces.md` has the schema.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use lowtide_core::analysis::{Aliasing, Analyses, Analysis, Flights};
use lowtide_core::ir::{Graph, Layout, NodeId, Origin, Share, Space, ValueId};
use lowtide_core::op::{Part, Site, Tiling};
use lowtide_core::serde_json::{Value, json};
use lowtide_core::{Settings, register_analysis};

use super::attr::AttrValue;

struct Plan(Value);

register_analysis!(
    "plan",
    Plan,
    "every step, and every value's space, offset and size, for a code generator"
);

impl Analysis for Plan {
    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let mut spaces = BTreeMap::new();
        for name in graph.arena_spaces() {
            let arena = graph.arena_in(&name);
            let entry = json!({
                "arena_bytes": arena.map(|arena| arena.bytes),
                "alignment": arena.map(|arena| arena.alignment),
            });
            spaces.insert(name.to_string(), entry);
        }
        let bases = graph.arena_spaces().into_iter().map(|space| (space, 0)).collect();
        let scope = Scope {
            analyses: Analyses::new(graph, analyses.settings()),
            planned: graph,
            bases,
            lent: BTreeMap::new(),
            tiling: None,
        };
        let mut plan = scope.to_json();
        plan["spaces"] = json!(spaces);
        plan["dims"] = json!(graph.sizes());
        Self(plan)
    }

    fn describe(&self, _: &Graph) -> String {
        format!("{:#}\n", self.0)
    }

    fn to_json(&self, _: &Graph) -> Value {
        self.0.clone()
    }
}

/// Where a value lies.
#[derive(Clone)]
struct Place {
    space: Arc<str>,
    /// The weight or constant from whose start the offset counts, if it lies in no arena.
    stored_in: Option<String>,
    /// In the first chunk of each region around it.
    offset: Option<u64>,
    /// For each region around it that it moves with, by the name of the window's length, the bytes to a unit.
    advances: BTreeMap<String, i64>,
    /// In elements, unless they are not known.
    strides: Option<Vec<i64>>,
}

/// Where the arena of each space starts.
type Bases = BTreeMap<Arc<str>, u64>;

/// A graph or subgraph, with the places of all that it is given.
struct Scope<'a> {
    /// Of the graph at the lengths of the windows around it.
    analyses: Analyses<'a>,
    /// The graph at its longest windows, for which the offsets were planned.
    planned: &'a Graph,
    bases: Bases,
    /// The places of the buffers that belong to a graph around this one, by their openers.
    lent: BTreeMap<ValueId, Place>,
    tiling: Option<&'a Tiling>,
}

impl<'a> Scope<'a> {
    fn graph(&self) -> &'a Graph {
        self.analyses.graph()
    }

    fn to_json(&self) -> Value {
        let graph = self.graph();
        let values: BTreeMap<_, _> = graph
            .values()
            .map(|value| (graph.name_of(value), self.value(value)))
            .collect();
        let updates = graph.updates().iter();
        let updates: BTreeMap<_, _> = updates
            .map(|(&new, &old)| (graph.name_of(new), graph.name_of(old)))
            .collect();
        let mut waits = vec![Vec::new(); graph.nodes().count() + 1];
        for flight in self.analyses.get::<Flights>().all() {
            waits[flight.due].push(flight.start);
        }
        let steps: Vec<_> = graph
            .nodes()
            .zip(&waits)
            .map(|((id, _), waits)| self.step(id, waits))
            .collect();
        json!({
            "inputs": self.names(graph.inputs().iter().copied().map(Some)),
            "captures": self.names(graph.captures().iter().copied().map(Some)),
            "outputs": self.names(graph.outputs().iter().copied().map(Some)),
            "updates": updates,
            "values": values,
            "steps": steps,
            "waits_for": waits.last(),
        })
    }

    fn names(&self, values: impl Iterator<Item = Option<ValueId>>) -> Value {
        values
            .map(|value| json!(value.map(|value| self.graph().name_of(value))))
            .collect()
    }

    fn place(&self, value: ValueId) -> Place {
        let graph = self.graph();
        let aliasing = self.analyses.get::<Aliasing>();
        let storage = aliasing.storage(value);
        let buffer = aliasing.buffer_of(value);
        let mut place = self.lent.get(&buffer.opener).cloned().unwrap_or_else(|| {
            let is_stored = &*buffer.space == Space::WEIGHTS;
            let in_arena = || {
                Some(
                    self.bases.get(&buffer.space)?
                        + self.planned.arena_in(&buffer.space)?.offsets.get(&buffer.opener)?,
                )
            };
            Place {
                space: buffer.space.clone(),
                stored_in: is_stored.then(|| graph.name_of(buffer.opener).into()),
                offset: if is_stored { Some(0) } else { in_arena() },
                advances: BTreeMap::new(),
                strides: None,
            }
        });
        place.offset = place.offset.zip(storage.offset).map(|(base, within)| base + within);
        if value != buffer.opener || place.strides.is_none() {
            place.strides = strides_of(graph, value, &storage.layout);
        }
        place
    }

    fn value(&self, value: ValueId) -> Value {
        let graph = self.graph();
        let ty = graph.type_of(value);
        let place = self.place(value);
        let shape: Vec<_> = ty.shape.iter().map(|dim| dim.at(graph.sizes())).collect();
        let mut entry = json!({
            "dtype": ty.dtype.to_string(),
            "shape": shape,
            "bytes": graph.bytes(value),
            "space": &*place.space,
            "offset": place.offset,
            "strides": place.strides,
        });
        if let Some(stored_in) = place.stored_in {
            entry["stored_in"] = stored_in.into();
        }
        if !place.advances.is_empty() {
            entry["advances"] = json!(place.advances);
        }
        if let Some((axis, pace)) = self.tiling.and_then(|tiling| tiling.cut(ty)) {
            entry["cut"] = json!({"axis": axis, "pace": pace.at(graph.sizes())});
        }
        if let Origin::Weight(weight) = graph.origin(value)
            && let Some(file) = &weight.file
        {
            entry["file"] = json!({"path": file.path, "offset": file.offset});
        }
        if let Some(data) = graph.fact(value).data().filter(|_| graph.is_immediate(value)) {
            entry["data"] = data
                .ints()
                .map_or_else(|| json!(data.floats()), |ints| ints.iter().map(|&n| n as i64).collect());
        }
        entry
    }

    fn step(&self, id: NodeId, waits: &[usize]) -> Value {
        let graph = self.graph();
        let site = graph.site(id);
        let node = site.node();
        let attrs: BTreeMap<_, _> = node
            .attrs
            .iter()
            .map(|(name, attr)| (name, AttrValue(attr.clone())))
            .collect();
        let mut bases = BTreeMap::new();
        let mut workspaces = BTreeMap::new();
        for space in graph.arena_spaces() {
            let settings = self.analyses.settings().in_space(&space);
            let bytes = Analyses::new(self.planned, &settings).workspace_room(id);
            let arena = self.planned.arena_in(&space);
            let offset = arena.and_then(|arena| Some(self.bases.get(&space)? + arena.workspaces.get(&id)?));
            if bytes > 0 {
                workspaces.insert(space.to_string(), json!({"offset": offset, "bytes": bytes}));
            }
            bases.extend(offset.or((bytes == 0).then_some(0)).map(|offset| (space, offset)));
        }
        let is_view = |(index, _)| matches!(node.share(index), Some(Share::View(_)));
        let mut entry = json!({
            "name": graph.label(id),
            "op": node.op,
            "attrs": attrs,
            "in": self.names(node.inputs.iter().copied()),
            "out": self.names(node.outputs().iter().copied()),
            "is_free": site.is_constant() || (site.is_pure() && node.results().all(is_view)),
            "assembled": node.assembled(),
            "workspaces": workspaces,
            "waits_for": waits,
        });
        // The values of a sweep take no memory.
        if site.is_elementwise() {
            bases.clear();
        }
        for (name, body) in &node.bodies {
            let planned = &self.planned.node(id).bodies[name];
            let Some((tiling, _)) = site.tiling() else {
                entry["bodies"][name] = self.body(&site, [body, planned], &bases, None);
                continue;
            };
            let trips = trips(&site, &tiling);
            // A shorter window gets a listing of its own, with its own shapes and strides.
            for length in trips.iter().map(Trip::length).collect::<BTreeSet<_>>() {
                let mut sizes = body.sizes().clone();
                sizes.insert(tiling.dim.clone(), length);
                let mut resized = Graph::clone(body);
                resized.edit().set_sizes(&sizes);
                entry["bodies"][length.to_string()] = self.body(&site, [&resized, planned], &bases, Some(&tiling));
            }
            entry["tiling"] = tiling_json(&tiling, &trips);
        }
        entry
    }

    fn body(&self, site: &Site, [body, planned]: [&Graph; 2], bases: &Bases, tiling: Option<&Tiling>) -> Value {
        let settings = self.analyses.settings().for_body();
        let scope = Scope {
            analyses: Analyses::new(body, &settings),
            planned,
            bases: bases.clone(),
            lent: self.loans(site, body, tiling, &settings),
            tiling,
        };
        scope.to_json()
    }

    /// The places of a body's captures, of its windows on operands, and of its slices of results.
    fn loans(
        &self,
        site: &Site,
        body: &Graph,
        tiling: Option<&Tiling>,
        settings: &Settings,
    ) -> BTreeMap<ValueId, Place> {
        let node = site.node();
        let mut lent = BTreeMap::new();
        for (&inner, &outer) in body.captures().iter().zip(&node.captures) {
            lent.insert(inner, self.place(outer));
        }
        let Some(tiling) = tiling else { return lent };
        let moving = |inner: ValueId, outer: ValueId| {
            let mut place = self.place(outer);
            let ty = body.type_of(inner);
            let advance = tiling.cut(ty).and_then(|(axis, pace)| {
                Some(place.strides.as_ref()?[axis] * pace.at(body.sizes())? * i64::from(ty.dtype.bits()) / 8)
            });
            place.advances.extend(advance.map(|bytes| (tiling.dim.clone(), bytes)));
            place
        };
        for (&input, operand) in body.inputs().iter().zip(&node.inputs) {
            if let Some(operand) = operand.filter(|_| body.is_window_on_operand(input)) {
                lent.insert(input, moving(input, operand));
            }
        }
        let aliasing = Analyses::new(body, settings).get::<Aliasing>();
        for (&output, result) in body.outputs().iter().zip(node.outputs()) {
            if let Some(result) = result.filter(|_| body.slices().contains(&output)) {
                let place = Place {
                    strides: None,
                    ..moving(output, result)
                };
                lent.insert(aliasing.buffer_of(output).opener, place);
            }
        }
        lent
    }
}

fn strides_of(graph: &Graph, value: ValueId, layout: &Layout) -> Option<Vec<i64>> {
    let strides = layout.strides(&graph.type_of(value).shape)?;
    strides.iter().map(|stride| stride.at(graph.sizes())).collect()
}

/// One run of a region's body, in units of its axis.
struct Trip {
    window: Range<i64>,
    /// The part of the window whose results count.
    chunk: Range<i64>,
}

impl Trip {
    fn length(&self) -> u64 {
        self.window.start.abs_diff(self.window.end)
    }
}

fn trips(site: &Site, tiling: &Tiling) -> Vec<Trip> {
    let length = tiling.length.at(site.sizes()).unwrap_or(0).max(0) as usize;
    if let Some(kept) = &tiling.kept {
        let trip = |trip: u64| {
            let first = (trip * tiling.size) as i64 - kept.warm_up as i64;
            let window = first..first + tiling.size as i64;
            Trip {
                chunk: window.clone(),
                window,
            }
        };
        return (0..tiling.trips(length as u64)).map(trip).collect();
    }
    let trip = |first: usize| {
        let window = tiling.window_at(first, length);
        Trip {
            window: window.start as i64..window.end as i64,
            chunk: first as i64..length.min(first + tiling.size as usize) as i64,
        }
    };
    (0..length.max(1)).step_by(tiling.size as usize).map(trip).collect()
}

fn tiling_json(tiling: &Tiling, trips: &[Trip]) -> Value {
    let combine = tiling.parts.iter().map(|part| match part {
        Part::Along(_) => "concat".into(),
        part => format!("{part:?}").to_lowercase(),
    });
    let entry = |trip: &Trip| {
        let Trip { window, chunk } = trip;
        json!({"body": trip.length().to_string(), "window": [window.start, window.end], "chunk": [chunk.start, chunk.end]})
    };
    json!({
        "dim": tiling.dim,
        "leads": tiling.kept.as_ref().map(|kept| json!({"in": kept.operand_leads, "out": kept.result_leads})),
        "combine": combine.collect::<Vec<_>>(),
        "trips": trips.iter().map(entry).collect::<Vec<_>>(),
    })
}
