//! Resolves what each node of a document reads, and sorts the nodes that are listed too early.

use lowtide_core::Error;
use lowtide_core::op::OpDef;
use lowtide_core::petgraph::graph::{DiGraph, NodeIndex};
use lowtide_core::petgraph::visit::DfsPostOrder;
use rustc_hash::{FxHashMap, FxHashSet};

use super::document::{At, Document, Fault, NodeEntry, route};
use super::op_entry::Declarations;
use super::text::Segment;

/// The most nodes of a cycle that its error names.
const MAX_NAMED: usize = 8;

impl NodeEntry {
    /// The names that its subgraphs use without defining them, in the order of first use.
    pub(crate) fn captured_names(&self) -> Vec<&str> {
        let mut captured = Vec::new();
        let mut seen = FxHashSet::default();
        for body in self.bodies.0.values() {
            let defined: FxHashSet<_> = body
                .source_names()
                .chain(body.nodes.iter().flat_map(Self::output_names))
                .collect();
            let used = body
                .nodes
                .iter()
                .flat_map(Self::used_names)
                .chain(body.outputs.iter().map(String::as_str));
            captured.extend(used.filter(|name| !defined.contains(name) && seen.insert(*name)));
        }
        captured
    }

    pub(crate) fn used_names(&self) -> Vec<&str> {
        self.inputs
            .iter()
            .map(String::as_str)
            .filter(|name| !name.is_empty())
            .chain(self.captured_names())
            .collect()
    }

    fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }
}

/// The names that a document defines.
#[derive(Default)]
pub(crate) struct Definitions<'a> {
    /// The node that first defines each; `None` for inputs and weights.
    pub producers: FxHashMap<&'a str, Option<usize>>,
    /// Those that are empty or repeated, with the fault.
    pub faults: Vec<(&'a str, Fault)>,
}

impl<'a> Definitions<'a> {
    fn add(&mut self, name: &'a str, node: Option<usize>, path: impl IntoIterator<Item = Segment>) {
        let error = if name.is_empty() {
            Error::new("an input or a weight needs a name")
        } else if self.producers.contains_key(name) {
            Error::new(format!("the value `{name}` is defined twice"))
        } else {
            self.producers.insert(name, node);
            return;
        };
        self.faults
            .push((name, Fault::from(error).within(&Vec::from_iter(path))));
    }
}

impl Document {
    fn source_names(&self) -> impl Iterator<Item = &str> {
        self.inputs
            .iter()
            .map(|input| input.name.as_str())
            .chain(self.weights.iter().map(|weight| weight.name.as_str()))
    }

    pub(crate) fn definitions(&self) -> Definitions<'_> {
        let mut definitions = Definitions::default();
        definitions.producers.reserve(self.weights.len() + self.nodes.len());
        for (index, input) in self.inputs.iter().enumerate() {
            definitions.add(&input.name, None, route!["inputs", index, "name"]);
        }
        for (index, weight) in self.weights.iter().enumerate() {
            definitions.add(&weight.name, None, route!["weights", index, "name"]);
        }
        for (index, node) in self.nodes.iter().enumerate() {
            for (output, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
                definitions.add(name, Some(index), route!["nodes", index, "out", output]);
            }
        }
        definitions
    }

    /// The positions of the nodes in an order in which they can run, as near to the listed one as can be.
    pub(crate) fn sorted_nodes(
        &self,
        definitions: &FxHashMap<&str, Option<usize>>,
        ops: Declarations,
    ) -> Result<Vec<usize>, Fault> {
        let reads_only_earlier = |(index, node): (usize, &NodeEntry)| {
            let is_earlier = |name: &&str| definitions.get(name).is_none_or(|&producer| producer < Some(index));
            node.used_names().iter().all(is_earlier)
        };
        if self.nodes.iter().enumerate().all(reads_only_earlier) {
            return Ok((0..self.nodes.len()).collect());
        }
        let producers = |node: &NodeEntry| {
            node.used_names()
                .into_iter()
                .filter_map(|name| *definitions.get(name)?)
                .collect()
        };
        let needs: Vec<Vec<usize>> = self.nodes.iter().map(producers).collect();
        // Nodes that may have effects keep their listed order, if the dataflow lets them.
        let mut with_effects = needs.clone();
        let mut last_effect = None;
        for (index, node) in self.nodes.iter().enumerate() {
            let is_standard = || matches!(OpDef::named(&node.op), Ok(Some(_))) && !node.inputs.is_empty();
            if !node.pure.or(ops.get(&node.op).pure).unwrap_or_else(is_standard) {
                with_effects[index].extend(last_effect);
                last_effect = Some(index);
            }
        }
        sort(&with_effects)
            .or_else(|_| sort(&needs))
            .or_else(|cycle| self.refuse(&cycle))
    }

    fn refuse<T>(&self, cycle: &[usize]) -> Result<T, Fault> {
        let name = |&index: &usize| format!("`{}`", self.nodes[index].output_names().next().unwrap_or_default());
        let mut names: Vec<_> = cycle.iter().take(MAX_NAMED).map(name).collect();
        if cycle.len() > MAX_NAMED {
            names.push("...".into());
        }
        names.push(name(&cycle[0]));
        Err(Error::new(format!("the graph has a cycle: {}", names.join(" needs ")))).at(route!["nodes", cycle[0], "in"])
    }
}

/// Each node in turn, after whatever it needs and is still missing; or else a cycle.
fn sort(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::new();
    let vertices: Vec<NodeIndex> = needs.iter().map(|_| graph.add_node(())).collect();
    for (node, needed) in needs.iter().enumerate() {
        graph.extend_with_edges(needed.iter().map(|&other| (vertices[node], vertices[other])));
    }
    let mut order = Vec::new();
    let mut is_placed = vec![false; needs.len()];
    let mut search = DfsPostOrder::empty(&graph);
    for &start in &vertices {
        search.move_to(start);
        while let Some(vertex) = search.next(&graph) {
            let node = vertex.index();
            if needs[node].iter().all(|&other| is_placed[other]) {
                is_placed[node] = true;
                order.push(node);
            }
        }
        if !is_placed[start.index()] {
            return Err(cycle_from(start.index(), needs, &is_placed));
        }
    }
    Ok(order)
}

/// A node that could not be placed needs another such node, so following those leads into a cycle.
fn cycle_from(start: usize, needs: &[Vec<usize>], is_placed: &[bool]) -> Vec<usize> {
    let mut path = Vec::new();
    let mut position_in_path = vec![None; needs.len()];
    let mut node = start;
    loop {
        if let Some(position) = position_in_path[node] {
            return path.split_off(position);
        }
        position_in_path[node] = Some(path.len());
        path.push(node);
        node = needs[node]
            .iter()
            .copied()
            .find(|&other| !is_placed[other])
            .unwrap_or(node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_node_needs_comes_before_it_in_the_order_of_its_operands() {
        assert_eq!(
            sort(&[vec![3, 1, 3], vec![4], vec![], vec![4], vec![]]),
            Ok(vec![4, 3, 1, 0, 2])
        );
    }

    #[test]
    fn a_cycle_is_named_without_the_way_to_it() {
        assert_eq!(sort(&[vec![], vec![0, 3], vec![0, 3], vec![2]]), Err(vec![3, 2]));
    }

    #[test]
    fn a_long_chain_may_be_listed_backwards() {
        let length = 200_000;
        let mut needs: Vec<_> = (1..length).map(|next| vec![next]).collect();
        needs.push(Vec::new());
        assert_eq!(sort(&needs), Ok((0..length).rev().collect()));
    }
}
