//! Copies nodes, within a graph and from one to another, and puts new nodes in the place of old ones.

use std::ops::Index;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Editor, Graph, Node, NodeId, Origin, Output, ValueId, Weight};
use crate::{Error, Result};

/// What stands for each value of some original nodes where they are copied to.
#[derive(Clone, Debug, Default)]
pub struct ValueMap(FxHashMap<ValueId, ValueId>);

impl ValueMap {
    /// Says that `copy` stands for `original`.
    pub fn insert(&mut self, original: ValueId, copy: ValueId) {
        self.0.insert(original, copy);
    }

    /// What stands for a value, if anything does yet.
    pub fn get(&self, original: ValueId) -> Option<ValueId> {
        self.0.get(&original).copied()
    }

    /// Says that each result of `copy` stands for the one that `original` has in its position.
    pub fn insert_results(&mut self, original: &Node, copy: &Node) {
        for (index, value) in original.results() {
            if let Some(result) = copy.output(index) {
                self.insert(value, result);
            }
        }
    }
}

impl Index<ValueId> for ValueMap {
    type Output = ValueId;

    fn index(&self, original: ValueId) -> &ValueId {
        &self.0[&original]
    }
}

impl FromIterator<(ValueId, ValueId)> for ValueMap {
    fn from_iter<I: IntoIterator<Item = (ValueId, ValueId)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

/// Some nodes of a graph, as a graph of their own.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outlined {
    /// The copies, with an input for each value that they read from outside.
    pub graph: Graph,
    /// Those values, in the order of the inputs.
    pub operands: Vec<ValueId>,
    /// What stands for the operands and for the nodes' results.
    pub values: ValueMap,
}

/// The nodes of a subgraph, as they were copied into a graph.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inlined {
    /// The copies, in order.
    pub nodes: Vec<NodeId>,
    /// What stands for the subgraph's outputs.
    pub outputs: Vec<ValueId>,
}

impl Graph {
    /// A graph with nothing in it, but with this one's opset and all that it knows of the sizes and spaces.
    pub fn empty_like(&self, name: &str) -> Self {
        let mut graph = Self::new(name, self.opset, self.sizes.clone());
        graph.least_sizes = self.least_sizes.clone();
        graph.spaces.declared = self.spaces.for_body();
        graph
    }

    /// The names, types and metadata of a node's outputs, for adding a copy of it.
    pub fn outputs_like(&self, id: NodeId) -> Vec<Output> {
        let like = |value| Output {
            name: self.name_of(value).into(),
            ty: Some(self.type_of(value).clone()),
            metadata: self.values[value].metadata.clone(),
        };
        self.node(id)
            .outputs()
            .iter()
            .map(|output| output.map_or("".into(), like))
            .collect()
    }

    /// A node as it would be in another graph, where `values` stand for all that it reads.
    pub fn mapped_node(&self, id: NodeId, values: &ValueMap) -> Result<Node> {
        let mut node = self.node(id).clone();
        for (slot, value) in self.node(id).reads() {
            let missing = || Error::new(format!("nothing stands for `{}` in the copy", self.name_of(value)));
            node.set_operand(slot, values.get(value).ok_or_else(missing)?);
        }
        Ok(node)
    }

    /// Copies these nodes, which are in order, into a new graph that gives these of their results.
    pub fn outline(&self, nodes: &[NodeId], outputs: &[ValueId]) -> Result<Outlined> {
        let mut graph = self.empty_like("");
        let mut edit = graph.edit();
        let mut operands = Vec::new();
        let mut values = ValueMap::default();
        for &id in nodes {
            for (_, value) in self.node(id).reads() {
                if values.get(value).is_none() {
                    values.insert(value, edit.add_input(self.name_of(value), self.type_of(value).clone()));
                    edit.copy_value_metadata(self, value, values[value]);
                    operands.push(value);
                }
            }
            edit.clone_node(self, id, &mut values, None)?;
        }
        for &output in outputs {
            let missing = || Error::new(format!("`{}` is no result of the nodes", self.name_of(output)));
            edit.add_output(values.get(output).ok_or_else(missing)?);
        }
        Ok(Outlined {
            graph,
            operands,
            values,
        })
    }
}

/// Copying and replacing. Where `before` is `None`, the new nodes go last.
impl Editor<'_> {
    /// Adds a copy of a node of another graph, and notes in `values` what stands for its results.
    pub fn clone_node(
        &mut self,
        from: &Graph,
        id: NodeId,
        values: &mut ValueMap,
        before: Option<NodeId>,
    ) -> Result<NodeId> {
        let copy = self.add(before, from.mapped_node(id, values)?, from.outputs_like(id))?;
        values.insert_results(from.node(id), self.graph.node(copy));
        Ok(copy)
    }

    /// Adds a [recomputed](Node::recomputed) copy of a node as it is in `from`, which is this graph or an earlier clone.
    ///
    /// What `values` does not map, the copy reads as the original does.
    pub fn repeat_node(
        &mut self,
        from: &Graph,
        id: NodeId,
        values: &mut ValueMap,
        before: Option<NodeId>,
    ) -> Result<NodeId> {
        let mut node = from.node(id).clone();
        node.recomputed = true;
        for (slot, value) in from.node(id).reads() {
            node.set_operand(slot, values.get(value).unwrap_or(value));
        }
        let copy = self.add(before, node, from.outputs_like(id))?;
        values.insert_results(from.node(id), self.graph.node(copy));
        Ok(copy)
    }

    /// Adds copies of all the nodes and weights of `body`.
    ///
    /// `operands` stand for its inputs and then for its captures.
    pub fn inline(&mut self, body: &Graph, operands: &[ValueId], before: Option<NodeId>) -> Result<Inlined> {
        let sources = body.inputs().iter().chain(body.captures());
        let mut values: ValueMap = sources.copied().zip(operands.iter().copied()).collect();
        for &value in body.weights() {
            if let Origin::Weight(weight) = body.origin(value) {
                let copy = self.add_weight(body.name_of(value), body.type_of(value).clone(), Weight::clone(weight));
                self.copy_value_metadata(body, value, copy);
                values.insert(value, copy);
            }
        }
        let mut nodes = Vec::new();
        for (id, _) in body.nodes() {
            nodes.push(self.clone_node(body, id, &mut values, before)?);
        }
        let missing = || Error::new("the subgraph takes more operands than it was given");
        let outputs = body
            .outputs()
            .iter()
            .map(|&output| values.get(output).ok_or_else(missing));
        Ok(Inlined {
            nodes,
            outputs: outputs.collect::<Result<_>>()?,
        })
    }

    /// Removes nodes, once the second value of each pair has taken the uses of the first, which is one of their results.
    ///
    /// A result of a node that is newer than those also takes the name of the value that it replaces, and its metadata.
    pub fn replace_nodes(&mut self, old: &[NodeId], replacements: &[(ValueId, ValueId)]) -> Result<()> {
        let newest = old.iter().max().copied();
        let mut renamed = FxHashSet::default();
        let mut names = Vec::new();
        for &(old, new) in replacements {
            if self.graph.producer(new) > newest && renamed.insert(new) {
                names.push((new, self.graph.name_of(old).to_owned()));
                if let Some(metadata) = self.graph.values[old].metadata.clone() {
                    self.graph.values[new].metadata = Some(metadata);
                }
            }
            self.replace_value(old, new)?;
        }
        for &id in old {
            self.remove(id);
        }
        for (value, name) in names {
            self.rename(value, &name);
        }
        Ok(())
    }

    /// Gives a value of this graph the metadata of one in another.
    pub fn copy_value_metadata(&mut self, from: &Graph, original: ValueId, copy: ValueId) {
        self.graph.values[copy].metadata = from.values[original].metadata.clone();
    }
}
