//! Shrinks a graph while a test still accepts it.
//!
//! It cuts out runs of nodes, first long and then ever shorter ones, so that one node among a thousand is found in about
//! twenty tests. What the other nodes read of them becomes an input. Then it tries, one at a time, the changes that keep
//! a path whole: a subgraph in the place of the graph, a node bypassed, an output dropped.

use std::collections::BTreeSet;

use lowtide_core::Result;
use lowtide_core::check::check_storage;
use lowtide_core::ir::{Editor, Graph, NodeId, Origin, ValueId, ValueMap, Weight};

/// What a test says of a graph.
pub enum Answer {
    Accepted,
    Refused,
    /// Refused, and the search is to end with what it has.
    Enough,
}

impl From<bool> for Answer {
    fn from(is_accepted: bool) -> Self {
        if is_accepted { Self::Accepted } else { Self::Refused }
    }
}

/// The smallest graph found that `test` accepts, given that it accepts `graph`. Each one that it is shown is valid.
pub fn reduce(graph: &Graph, test: impl FnMut(&Graph) -> Result<Answer>) -> Result<Graph> {
    let mut search = Search {
        best: graph.clone(),
        test,
        is_over: false,
    };
    loop {
        let before = size(&search.best);
        search.cut_runs()?;
        search.try_each(body_alone)?;
        search.try_each(bypassed)?;
        search.try_each(without_output)?;
        if search.is_over || size(&search.best) == before {
            return Ok(search.best);
        }
    }
}

/// Smaller graphs sort first.
fn size(graph: &Graph) -> (usize, usize) {
    let interface = graph.inputs().len() + graph.weights().len() + graph.outputs().len();
    (graph.node_count(), interface)
}

struct Search<Test> {
    best: Graph,
    test: Test,
    is_over: bool,
}

impl<Test: FnMut(&Graph) -> Result<Answer>> Search<Test> {
    /// Moves on to a candidate if it is valid, smaller and accepted, and says whether it did.
    fn offer(&mut self, candidate: Result<Graph>) -> Result<bool> {
        let Some(candidate) = candidate.ok().filter(|candidate| size(candidate) < size(&self.best)) else {
            return Ok(false);
        };
        match (self.test)(&candidate)? {
            Answer::Accepted => {
                self.best = candidate;
                return Ok(true);
            }
            Answer::Refused => {}
            Answer::Enough => self.is_over = true,
        }
        Ok(false)
    }

    fn cut_runs(&mut self) -> Result<()> {
        let mut length = self.best.nodes().count();
        while length > 0 {
            // From the end, since what comes last is what no other node needs.
            let mut end = self.best.nodes().count();
            while end > 0 && !self.is_over {
                let start = end.saturating_sub(length);
                let mut kept = self.best.order();
                kept.drain(start..end);
                self.offer(excerpt(&self.best, &kept, self.best.outputs()))?;
                end = start;
            }
            length = if length == 1 { 0 } else { length.div_ceil(2) };
        }
        Ok(())
    }

    /// `change` makes the candidate of this number, until there are no more.
    fn try_each(&mut self, change: fn(&Graph, usize) -> Option<Result<Graph>>) -> Result<()> {
        let mut index = 0;
        while let Some(candidate) = change(&self.best, index).filter(|_| !self.is_over) {
            if !self.offer(candidate)? {
                index += 1;
            }
        }
        Ok(())
    }
}

fn body_alone(graph: &Graph, index: usize) -> Option<Result<Graph>> {
    let body = *graph.with_bodies().get(index + 1)?;
    Some(excerpt(body, &body.order(), body.outputs()).map(|mut alone| {
        alone.edit().set_metadata(graph.metadata().clone());
        alone
    }))
}

fn without_output(graph: &Graph, index: usize) -> Option<Result<Graph>> {
    let mut outputs = graph.outputs().to_vec();
    outputs.get(index)?;
    outputs.remove(index);
    Some(excerpt(graph, &graph.order(), &outputs))
}

/// The graph in which a node's readers read one of its operands instead. The nodes of subgraphs are counted too.
fn bypassed(graph: &Graph, index: usize) -> Option<Result<Graph>> {
    let mut changed = graph.clone();
    let mut countdown = Some(index);
    bypass_within(&mut changed.edit(), &mut countdown);
    if countdown.is_some() {
        return None;
    }
    let finished = changed.edit().finish();
    Some(finished.and_then(|()| excerpt(&changed, &changed.order(), changed.outputs())))
}

/// Passes over as many nodes as `countdown` says, and bypasses the next one if it can. Then the countdown is over.
fn bypass_within(edit: &mut Editor, countdown: &mut Option<usize>) {
    for id in edit.graph().order() {
        let Some(left) = *countdown else { return };
        *countdown = left.checked_sub(1);
        if left == 0 {
            bypass(edit, id);
        } else {
            edit.edit_bodies(id, |body| bypass_within(body, countdown));
        }
    }
}

/// Removes a node, if each of its results that is needed has an operand of its type to stand for it.
fn bypass(edit: &mut Editor, id: NodeId) {
    let graph = edit.graph();
    let node = graph.node(id);
    let mut replacements = Vec::new();
    for (_, result) in node.results() {
        let mut operands = node.reads().map(|(_, operand)| operand);
        let fits =
            |&operand: &ValueId| graph.type_of(operand) == graph.type_of(result) && graph.can_replace(result, operand);
        let mut reads = graph.nodes().flat_map(|(_, reader)| reader.reads());
        match operands.find(fits) {
            Some(operand) => replacements.push((result, operand)),
            None if graph.is_output(result) || reads.any(|(_, value)| value == result) => return,
            None => {}
        }
    }
    // A failure leaves the node in place, and so the candidate no smaller.
    _ = edit.replace_nodes(&[id], &replacements);
}

/// These nodes as a graph of their own. It returns those of `outputs` that they compute, and the results of each node
/// that nothing else would need.
fn excerpt(graph: &Graph, nodes: &[NodeId], outputs: &[ValueId]) -> Result<Graph> {
    let mut part = Graph::new(graph.name(), graph.opset(), graph.given_sizes());
    let mut edit = part.edit();
    edit.set_metadata(graph.metadata().clone());
    let kept = BTreeSet::from_iter(nodes);
    let is_computed = |value| graph.producer(value).is_some_and(|id| kept.contains(&id));
    let reads = nodes.iter().flat_map(|&id| graph.node(id).reads());
    let mut needed: BTreeSet<_> = reads.map(|(_, value)| value).collect();

    let mut values = ValueMap::default();
    for value in graph
        .values()
        .filter(|value| needed.contains(value) && !is_computed(*value))
    {
        values.insert(value, add_source(&mut edit, graph, value));
    }
    for &id in nodes {
        edit.clone_node(graph, id, &mut values, None)?;
    }
    let mut returned: Vec<_> = outputs.iter().copied().filter(|&value| is_computed(value)).collect();
    needed.extend(&returned);
    for &id in nodes {
        let results: Vec<_> = graph.node(id).results().map(|(_, value)| value).collect();
        if !results.iter().any(|value| needed.contains(value)) {
            returned.extend(results.first());
        }
    }
    for &output in &returned {
        edit.add_output(values[output]);
    }
    for (output, &state) in graph.updates() {
        if let Some(state) = values.get(state).filter(|_| returned.contains(output)) {
            edit.add_update(values[*output], state);
        }
    }
    edit.finish()?;
    part.edit().derive_sizes();
    keep_sharing(&mut part, graph, nodes);
    Ok(part)
}

/// A value whose data is known becomes a weight, since shapes may hang on it.
fn add_source(edit: &mut Editor, graph: &Graph, value: ValueId) -> ValueId {
    let name = graph.name_of(value);
    let ty = graph.type_of(value).clone();
    let source = match (graph.origin(value), graph.fact(value).data()) {
        (Origin::Weight(weight), _) => edit.add_weight(name, ty, Weight::clone(weight)),
        (_, Some(data)) => {
            let mut weight = Weight::default();
            weight.data = Some(data.clone());
            edit.add_weight(name, ty, weight)
        }
        _ => edit.add_input(name, ty),
    };
    edit.copy_value_metadata(graph, value, source);
    source
}

/// Gives the copies of `nodes` the sharing of their originals, if that is still sound.
fn keep_sharing(part: &mut Graph, graph: &Graph, nodes: &[NodeId]) {
    let mut shared = part.clone();
    for (copy, &id) in part.order().into_iter().zip(nodes) {
        let node = graph.node(id);
        let shares = node
            .results()
            .filter_map(|(index, _)| Some((index, node.decided_share(index)?)));
        shared
            .edit()
            .set_sharing(copy, shares.collect(), node.assembled().iter().copied());
    }
    let is_valid = shared.verify().is_ok() && shared.require_sizes().is_ok();
    if is_valid && check_storage(&shared, &Default::default()).is_ok() {
        *part = shared;
    }
}
