//! From a graph to a [`Model`]. Its arena becomes the plan, and each [loop](crate::ops::Loop) a `WHILE`.

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{Attr, Attrs, DType, Graph, IdMap, Node, NodeId, Origin, ValueId};
use lowtide_core::op::UNPADDED;
use lowtide_core::{Error, Result, Settings, bail, ensure};
use rustc_hash::FxHashMap;

use super::carried::{self, Remainder};
use super::model::{Model, Operator, Subgraph, Tensor};
use super::{codes, schema, table};
use crate::ops::{self, LOOP, Loop, PREFIX};

pub fn export(graph: &Graph) -> Result<Model> {
    ensure!(graph.updates().is_empty(), "TFLite has no place for `updates`");
    let Remainder {
        mut model,
        spare,
        structure,
    } = Remainder::of(graph)?;
    let carried = std::mem::take(&mut model.subgraphs[0]);
    let mut main = Scope::new(graph, graph.arena().map(|_| 0));
    main.spare = spare.into_iter().zip(carried.tensors).collect();
    main.keeps_offsets = graph.arena().is_none();
    main.subgraph.rest = carried.rest;
    main.subgraph.inputs = main.tensors(graph.inputs())?;
    let earlier = model.subgraphs.len();
    main.add_nodes(&mut model)?;
    main.subgraph.outputs = main.tensors(graph.outputs())?;
    // Each tensor takes room in the arena, so a planned model goes without those that nothing uses.
    if graph.arena().is_none() {
        let mut unused: Vec<_> = main.spare.keys().copied().collect();
        unused.sort_unstable();
        for index in unused {
            main.spare_tensor(index)?;
        }
    }
    let positions = main.restore_order();
    renumber_signatures(&mut model.rest, &positions)?;

    // The file's own plan holds for as long as nothing that it rests on has changed.
    let is_as_read = graph.arena().is_none() && carried::structure(&main.subgraph) == structure;
    model.subgraphs[0] = main.subgraph;
    if !is_as_read {
        let stale = if graph.arena().is_some() {
            1..earlier
        } else {
            0..model.subgraphs.len()
        };
        for tensor in model.subgraphs[stale]
            .iter_mut()
            .flat_map(|subgraph| &mut subgraph.tensors)
        {
            tensor.offset = None;
        }
    }
    Ok(model)
}

/// Points the signatures of the first subgraph at the tensors' new positions.
fn renumber_signatures(model: &mut Attrs, positions: &FxHashMap<usize, usize>) -> Result<()> {
    let mut signatures = table::take_tables(model, "signature_defs");
    for signature in signatures
        .iter_mut()
        .filter(|signature| table::int(signature, "subgraph_index") == 0)
    {
        for side in ["inputs", "outputs"] {
            let mut entries = table::take_tables(signature, side);
            for entry in &mut entries {
                let Some(&position) = positions.get(&(table::int(entry, "tensor_index") as usize)) else {
                    bail!("the tensor of `{}` in a signature is gone", table::text(entry, "name"))
                };
                entry.insert("tensor_index".into(), (position as i64).into());
            }
            signature.insert(side.into(), table::list(entries));
        }
    }
    if !signatures.is_empty() {
        model.insert("signature_defs".into(), table::list(signatures));
    }
    Ok(())
}

/// A graph on its way to being a subgraph.
struct Scope<'a> {
    graph: &'a Graph,
    subgraph: Subgraph,
    offsets: IdMap<ValueId, Option<u64>>,
    /// Whether tensors get the offsets that they had in the file.
    keeps_offsets: bool,
    indices: IdMap<ValueId, Option<usize>>,
    /// For each tensor, the position that it had in the file.
    origins: Vec<Option<usize>>,
    /// The tensors that no value stands for and that are still to be added, by their position in the file.
    spare: FxHashMap<usize, Tensor>,
}

impl<'a> Scope<'a> {
    /// `base` is where the graph's arena starts in the interpreter's.
    fn new(graph: &'a Graph, base: Option<u64>) -> Self {
        let settings = Settings::default();
        let analyses = Analyses::new(graph, &settings);
        let mut offsets = graph.value_map(None);
        if let Some(base) = base {
            for value in graph.values() {
                offsets[value] = analyses.address(value).map(|address| base + address.offset);
            }
        }
        Self {
            graph,
            subgraph: Subgraph::default(),
            offsets,
            keeps_offsets: false,
            indices: graph.value_map(None),
            origins: Vec::new(),
            spare: FxHashMap::default(),
        }
    }

    fn push(&mut self, tensor: Tensor) -> usize {
        self.origins.push(None);
        self.subgraph.tensors.push(tensor);
        self.origins.len() - 1
    }

    fn tensor(&mut self, value: ValueId) -> Result<usize> {
        if let Some(index) = self.indices[value] {
            return Ok(index);
        }
        let mut tensor = carried::tensor(self.graph, value)?;
        if !self.keeps_offsets {
            tensor.offset = self.offsets[value].filter(|_| !tensor.is_variable());
        }
        let index = self.push(tensor);
        self.origins[index] = carried::index(self.graph, value);
        self.indices[value] = Some(index);
        Ok(index)
    }

    fn tensors(&mut self, values: &[ValueId]) -> Result<Vec<usize>> {
        values.iter().map(|&value| self.tensor(value)).collect()
    }

    fn spare_tensor(&mut self, origin: usize) -> Result<usize> {
        if let Some(mut tensor) = self.spare.remove(&origin) {
            tensor.offset = tensor.offset.filter(|_| self.keeps_offsets);
            let index = self.push(tensor);
            self.origins[index] = Some(origin);
        }
        let index = self.origins.iter().position(|&other| other == Some(origin));
        index.ok_or_else(|| Error::new(format!("there is no intermediate tensor {origin}")))
    }

    fn add_nodes(&mut self, model: &mut Model) -> Result<()> {
        for (id, node) in self.graph.nodes() {
            let operator = if node.op == LOOP {
                self.while_for(id, model)
            } else {
                self.operator(node)
            };
            let blame = |error: Error| error.within(format!("`{}`", self.graph.label(id)));
            self.subgraph.operators.push(operator.map_err(blame)?);
        }
        Ok(())
    }

    fn operator(&mut self, node: &Node) -> Result<Operator> {
        let name = node
            .op
            .strip_prefix(PREFIX)
            .filter(|name| codes::op_code(name).is_some());
        let Some(name) = name.filter(|_| node.bodies.is_empty() && !node.attrs.contains_key(UNPADDED)) else {
            let help = if node.bodies.is_empty() {
                "lowtide does not convert models: start from a .tflite"
            } else {
                "the target `tflite-micro` turns chunked regions into TFLite's ops"
            };
            return Err(Error::new(format!("TFLite has no op `{}`", node.op)).with_help(help));
        };
        let fields = |name| match node.attrs.get(name) {
            Some(Attr::Map(fields)) => fields.clone(),
            _ => Attrs::new(),
        };
        let mut operator = Operator {
            name: name.into(),
            options: fields(ops::OPTIONS),
            rest: fields(ops::FIELDS),
            ..Operator::default()
        };
        for &input in &node.inputs {
            operator.inputs.push(input.map(|value| self.tensor(value)).transpose()?);
        }
        for (_, value) in node.results() {
            operator.outputs.push(self.tensor(value)?);
        }
        for origin in node
            .attrs
            .get(ops::INTERMEDIATES)
            .and_then(Attr::as_ints)
            .unwrap_or_default()
        {
            operator.intermediates.push(self.spare_tensor(origin as usize)?);
        }
        Ok(operator)
    }

    /// A `WHILE` carries the states, the operands and the results. It copies each between five tensors on every trip,
    /// which costs nothing where the plan puts them all in one place.
    fn while_for(&mut self, id: NodeId, model: &mut Model) -> Result<Operator> {
        let graph = self.graph;
        let node = graph.node(id);
        let form = Loop::of(&graph.site(id))?;
        let base = graph.arena().and_then(|arena| arena.workspaces.get(&id).copied());
        let mut body = Scope::new(form.body, base);
        body.subgraph.inputs = body.tensors(form.body.inputs())?;
        let mut inputs = Vec::new();
        for &initial in node.inputs.iter().flatten() {
            inputs.push(self.tensor(initial)?);
        }
        let states = inputs.len();
        let mut outputs = Vec::new();
        for &state in &body.subgraph.inputs {
            outputs.push(self.push(alias(&body.subgraph.tensors[state])));
        }

        for (&outer, &inner) in node.captures.iter().zip(form.body.captures()) {
            let constant = match graph.origin(outer) {
                Origin::Weight(_) => Some(carried::tensor(graph, outer)?).filter(|tensor| !tensor.data.is_empty()),
                _ => None,
            };
            if let Some(constant) = constant {
                body.indices[inner] = Some(body.push(Tensor {
                    offset: None,
                    ..constant
                }));
                continue;
            }
            let operand = self.tensor(outer)?;
            let copy = alias(&self.subgraph.tensors[operand]);
            let index = body.push(copy.clone());
            body.indices[inner] = Some(index);
            body.subgraph.inputs.push(index);
            inputs.push(operand);
            outputs.push(self.push(copy));
        }
        body.add_nodes(model)?;
        body.subgraph.outputs = body.tensors(form.next_states())?;
        body.subgraph.outputs.extend(&body.subgraph.inputs[states..]);

        let mut flag_offset = None;
        for ((_, result), &[piece, position]) in node.results().zip(form.pieces()) {
            let result = self.tensor(result)?;
            let whole = alias(&self.subgraph.tensors[result]);
            // A constant to start from would cost flash, and its copy would destroy an operand in the same bytes.
            inputs.push(self.push(Tensor {
                rest: table::of([("is_variable", 1.into())]),
                ..whole.clone()
            }));
            outputs.push(result);
            let operands = [body.push(whole.clone()), body.tensor(piece)?, body.tensor(position)?];
            let updated = body.push(whole);
            body.subgraph.inputs.push(operands[0]);
            body.subgraph.outputs.push(updated);
            body.subgraph
                .operators
                .push(plain("DYNAMIC_UPDATE_SLICE", &operands, vec![updated]));
            // Between trips, nothing needs these bytes.
            flag_offset = body.offsets[position];
        }

        let condition = condition(&body.subgraph, form.limit, flag_offset)?;
        let first = model.subgraphs.len() as i64;
        model.subgraphs.extend([condition, body.subgraph]);
        Ok(Operator {
            options: table::of([("cond_subgraph", first.into()), ("body_subgraph", (first + 1).into())]),
            rest: table::of([("options_type", schema::WHILE_OPTIONS.into())]),
            ..plain("WHILE", &inputs, outputs)
        })
    }

    /// Puts the tensors in the file's order, by which the interpreter's planner breaks ties. Gives the new position of
    /// each old one.
    fn restore_order(&mut self) -> FxHashMap<usize, usize> {
        let subgraph = &mut self.subgraph;
        let mut tensors: Vec<_> = subgraph.tensors.drain(..).enumerate().collect();
        tensors.sort_by_key(|&(index, _)| self.origins[index].unwrap_or(usize::MAX));
        let mut moved = vec![0; tensors.len()];
        for (position, (index, tensor)) in tensors.into_iter().enumerate() {
            moved[index] = position;
            subgraph.tensors.push(tensor);
        }
        // The pieces of a tensor have its origin too, so the inputs and outputs go last and win.
        let indices = (0..moved.len()).chain(subgraph.inputs.iter().chain(&subgraph.outputs).copied());
        let positions = indices
            .filter_map(|index| Some((self.origins[index]?, moved[index])))
            .collect();

        for index in subgraph.inputs.iter_mut().chain(&mut subgraph.outputs) {
            *index = moved[*index];
        }
        for operator in &mut subgraph.operators {
            let operands = operator.inputs.iter_mut().flatten();
            for index in operands.chain(&mut operator.outputs).chain(&mut operator.intermediates) {
                *index = moved[*index];
            }
        }
        positions
    }
}

/// A nameless tensor in the same place.
fn alias(tensor: &Tensor) -> Tensor {
    Tensor {
        rest: Attrs::new(),
        ..tensor.clone()
    }
}

fn plain(name: &str, inputs: &[usize], outputs: Vec<usize>) -> Operator {
    Operator {
        name: name.into(),
        inputs: inputs.iter().copied().map(Some).collect(),
        outputs,
        ..Operator::default()
    }
}

/// The subgraph that says whether the counter, which is the body's first input, is below the limit.
fn condition(body: &Subgraph, limit: i64, flag_offset: Option<u64>) -> Result<Subgraph> {
    let single = |dtype| Tensor {
        shape: vec![1],
        type_code: codes::dtype_code(dtype).unwrap_or_default(),
        ..Tensor::default()
    };
    let count = body.inputs.len();
    let mut tensors: Vec<_> = body.inputs.iter().map(|&index| alias(&body.tensors[index])).collect();
    tensors.push(Tensor {
        data: table::ints([limit])?.bytes().clone(),
        ..single(DType::I32)
    });
    tensors.push(Tensor {
        offset: flag_offset,
        ..single(DType::Bool)
    });
    Ok(Subgraph {
        tensors,
        inputs: (0..count).collect(),
        outputs: vec![count + 1],
        operators: vec![plain("LESS", &[0, count], vec![count + 1])],
        rest: Attrs::new(),
    })
}
