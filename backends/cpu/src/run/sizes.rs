//! The sizes to plan a run for: from the shapes of its inputs, and where those do not tell, from their values.

use std::cell::RefCell;
use std::collections::BTreeSet;

use lowtide_core::ir::{DType, Dim, Fact, Graph, IdMap, Node, NodeId, Sizes, Tensor, Type, ValueId};
use lowtide_core::op::{Instance, Kernel, OnTensors, Operand, Site};
use lowtide_core::{Error, Result};

use super::Arrays;
use super::memory::Block;
use super::program::{blame, data_of};
use super::values::{byte_count, copy};

/// The room for an output whose size only its subgraph decides. The system provides just the pages that are written.
const SPARE_ROOM: usize = 1 << 30;

/// The graph's sizes, changed to those that the given arrays have.
pub(super) fn from_shapes(graph: &Graph, given: &Arrays) -> Sizes {
    let sources = graph.inputs().iter().chain(graph.weights());
    let shapes =
        sources.filter_map(|&value| Some((&graph.type_of(value).shape, given.get(graph.name_of(value))?.shape())));
    let mut axes: Vec<_> = shapes
        .filter(|(dims, shape)| dims.len() == shape.len())
        .flat_map(|(dims, shape)| dims.iter().zip(shape))
        .collect();
    axes.sort_by_key(|(dim, _)| dim.name().is_none());
    let mut found = Sizes::new();
    for (dim, &size) in axes {
        found.extend(solve(dim, size as i64, &found));
    }
    graph.sizes().clone().into_iter().chain(found).collect()
}

/// The one name in `dim` that is not `known`, and the size for it that makes `dim` come to `size`.
fn solve(dim: &Dim, size: i64, known: &Sizes) -> Option<(String, u64)> {
    let open = RefCell::new(BTreeSet::new());
    let at = |guess: i64| {
        let fill = |name: &str| {
            if !known.contains_key(name) {
                open.borrow_mut().insert(name.to_owned());
            }
            Some(known.get(name).map_or(guess, |&size| size as i64).into())
        };
        dim.substitute(&fill).fixed()
    };
    // Dimensions grow with their names.
    let mut low = 0;
    let mut high = 1 << 48;
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = if at(middle).is_some_and(|found| found < size) {
            (middle + 1, high)
        } else {
            (low, middle)
        };
    }
    let is_solved = at(low) == Some(size);
    let mut open = open.take();
    open.pop_first()
        .filter(|_| is_solved && open.is_empty())
        .map(|name| (name, low as u64))
}

/// Checks that an array is what a value's type comes to at the graph's sizes.
pub(super) fn require_type(graph: &Graph, value: ValueId, array: &Tensor) -> Result<()> {
    let ty = graph.type_of(value);
    let sized = Type::new(
        ty.dtype,
        ty.shape
            .iter()
            .map(|dim| dim.at(graph.sizes()).map_or(dim.clone(), Dim::from)),
    );
    if sized == array.ty() {
        return Ok(());
    }
    let here = if sized == *ty {
        String::new()
    } else {
        format!(", here {sized}")
    };
    Err(Error::new(format!(
        "`{}` must be {ty}{here}, but the array is {}",
        graph.name_of(value),
        array.ty()
    )))
}

/// The graph's sizes, with one for each name that has none: the largest that it takes on these inputs.
///
/// The nodes that decide those sizes are run for it, without a plan.
pub(super) fn from_values(graph: &Graph, inputs: &[Tensor]) -> Result<Sizes> {
    let (mut open, _) = graph.dimension_names();
    open.retain(|name| !graph.sizes().contains_key(name));
    let sizes = graph
        .sizes()
        .clone()
        .into_iter()
        .chain(open.iter().map(|name| (name.clone(), 1)))
        .collect();
    let mut rehearsal = Rehearsal { open, sizes };
    if !rehearsal.open.is_empty() {
        let nodes = rehearsal.deciding_nodes(graph);
        rehearsal.run(graph, &nodes, inputs.to_vec())?;
    }
    Ok(rehearsal.sizes)
}

struct Rehearsal {
    open: BTreeSet<String>,
    sizes: Sizes,
}

impl Rehearsal {
    fn open_names<'a>(&self, ty: &'a Type) -> impl Iterator<Item = &'a str> {
        ty.shape
            .iter()
            .filter_map(Dim::name)
            .filter(|name| self.open.contains(*name))
    }

    /// The nodes that bring in an open name, and all that they depend on.
    fn deciding_nodes(&self, graph: &Graph) -> Vec<NodeId> {
        let mut is_needed = graph.value_map(false);
        let mut nodes = graph.order();
        nodes.reverse();
        nodes.retain(|&id| {
            let node = graph.node(id);
            let read: Vec<_> = node
                .reads()
                .flat_map(|(_, value)| self.open_names(graph.type_of(value)))
                .collect();
            let decides = |value| self.open_names(graph.type_of(value)).any(|name| !read.contains(&name));
            let is_kept = node.results().any(|(_, value)| is_needed[value] || decides(value))
                || node
                    .bodies
                    .values()
                    .any(|body| !body.dimension_names().0.is_disjoint(&self.open));
            for (_, value) in node.reads() {
                is_needed[value] |= is_kept;
            }
            is_kept
        });
        nodes.reverse();
        nodes
    }

    fn observe(&mut self, ty: &Type, data: &Tensor) {
        for (dim, &size) in ty.shape.iter().zip(data.shape()) {
            let name = dim.name().filter(|name| self.open.contains(*name));
            if let Some(most) = name.and_then(|name| self.sizes.get_mut(name)) {
                *most = (size as u64).max(*most);
            }
        }
    }

    /// Runs these nodes on the inputs and captures, and gives back those outputs that they reach.
    fn run(&mut self, graph: &Graph, nodes: &[NodeId], operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let mut values = graph.value_map(None);
        let mut last_readers = graph.value_map(None);
        let mut facts = graph.value_map(Fact::from(Type::new(DType::Opaque, [0])));
        for value in graph.values() {
            facts[value] = graph.fact(value).clone();
        }
        for &weight in graph.weights() {
            values[weight] = data_of(graph, weight).cloned();
        }
        for &id in nodes {
            for (_, value) in graph.node(id).reads() {
                last_readers[value] = Some(id);
            }
        }
        for (&value, data) in graph.inputs().iter().chain(graph.captures()).zip(operands) {
            self.observe(graph.type_of(value), &data);
            values[value] = Some(data);
        }
        for &id in nodes {
            let node = graph.node(id);
            let sizes = self.sizes.clone();
            let site = Site::new(node, &facts, graph.opset(), &sizes);
            let mut results = self.evaluate(&site, node, &values).map_err(blame(graph, id))?;
            for (index, value) in node.results() {
                values[value] = results[index]
                    .take()
                    .inspect(|data| self.observe(graph.type_of(value), data));
            }
            let dead = node
                .reads()
                .filter(|&(_, value)| last_readers[value] == Some(id) && !graph.is_output(value));
            for (_, value) in dead {
                values[value] = None;
            }
        }
        Ok(graph
            .outputs()
            .iter()
            .filter_map(|&output| values[output].clone())
            .collect())
    }

    fn evaluate(
        &mut self,
        site: &Site,
        node: &Node,
        values: &IdMap<ValueId, Option<Tensor>>,
    ) -> Result<Vec<Option<Tensor>>> {
        let slots = 0..node.inputs.len() + node.captures.len();
        let tensors = slots.map(|slot| {
            node.operand(slot)
                .and_then(|value| values[value].as_ref())
                .map(Tensor::aligned)
                .transpose()
        });
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        if node.bodies.is_empty() {
            return site.evaluate(&tensors);
        }
        let operands: Vec<_> = tensors
            .iter()
            .map(|tensor| tensor.as_ref().map(Operand::from))
            .collect();
        let instance = Instance::new(site, &operands)?;
        let kernel = Kernel::of(site)?;
        let room = |index| Some(byte_count(site.output(index)?.dtype, &instance.shape(index)?).max(SPARE_ROOM));
        let rooms = (0..node.outputs().len()).map(|index| room(index).map(Block::new).transpose());
        let mut rooms = rooms.collect::<Result<Vec<_>>>()?;
        let shapes = kernel.run(
            &instance,
            &operands,
            rooms.iter_mut().map(|room| room.as_mut().map(Block::bytes)).collect(),
            Block::new((kernel.scratch_bytes() as usize).max(SPARE_ROOM))?.bytes(),
            &mut OnTensors::new(|name, mut inputs| {
                inputs.extend(tensors.iter().skip(node.inputs.len()).flatten().cloned());
                self.run(&node.bodies[name], &node.bodies[name].order(), inputs)
            }),
        )?;
        let result = |(index, (room, shape)): (usize, (&mut Option<Block>, Option<Vec<usize>>))| {
            Some(copy(&Operand::dense(
                site.output(index)?.dtype,
                shape?,
                room.as_mut()?.bytes(),
            )))
        };
        rooms
            .iter_mut()
            .zip(shapes)
            .enumerate()
            .map(|output| result(output).transpose())
            .collect()
    }
}
