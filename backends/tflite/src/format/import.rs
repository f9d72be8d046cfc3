//! From a [`Model`] to a graph. The first subgraph becomes the graph, and the others are [carried](super::carried).

use bytes::Bytes;
use lowtide_core::ir::{self, Attr, DType, Editor, Graph, Node, Output, Sizes, Type, ValueId, Weight};
use lowtide_core::op::OpDef;
use lowtide_core::{Result, bail, ensure};

use super::carried::{self, Remainder};
use super::model::{Model, Operator, Subgraph, Tensor};
use super::table;
use crate::ops::{self, PREFIX};

pub fn import(mut model: Model, name: &str, sizes: &Sizes, file_bytes: usize) -> Result<Graph> {
    let mut graph = Graph::new(name, Graph::DEFAULT_OPSET, sizes.clone());
    let main = &model.subgraphs[0];
    let mut importer = Importer {
        edit: graph.edit(),
        model: &model,
        main,
        values: vec![None; main.tensors.len()],
    };
    importer.run()?;

    let spare: Vec<_> = (0..main.tensors.len())
        .filter(|&index| importer.values[index].is_none())
        .collect();
    let structure = carried::structure(main);
    model.subgraphs[0] = Subgraph {
        tensors: spare.iter().map(|&index| main.tensors[index].clone()).collect(),
        rest: main.rest.clone(),
        ..Subgraph::default()
    };
    Remainder {
        model,
        spare,
        structure,
    }
    .store(&mut graph.edit(), file_bytes)?;
    Ok(graph)
}

struct Importer<'a> {
    edit: Editor<'a>,
    model: &'a Model,
    main: &'a Subgraph,
    /// The value of each tensor that has been written or read so far.
    values: Vec<Option<ValueId>>,
}

impl Importer<'_> {
    fn run(&mut self) -> Result<()> {
        for &index in &self.main.inputs {
            ensure!(self.values[index].is_none(), "`{}` is an input twice", self.name(index));
            ensure!(
                self.main.tensors[index].data.is_empty(),
                "the input `{}` is a constant",
                self.name(index)
            );
            let value = self
                .edit
                .add_input(&self.name(index), type_of(&self.main.tensors[index]));
            self.define(index, value)?;
        }
        for (position, operator) in self.main.operators.iter().enumerate() {
            let place = format!("operator {position} ({})", operator.name);
            self.add(operator).map_err(|error| error.within(place))?;
        }
        for &index in &self.main.outputs {
            let value = self.value(index)?;
            self.edit.add_output(value);
        }
        Ok(())
    }

    fn name(&self, index: usize) -> String {
        match self.main.tensors[index].name() {
            "" => format!("tensor{index}"),
            name => name.into(),
        }
    }

    fn define(&mut self, index: usize, value: ValueId) -> Result<()> {
        self.values[index] = Some(value);
        carried::describe(&mut self.edit, value, &self.main.tensors[index], index)
    }

    /// A tensor that nothing has written becomes a weight. A variable is one without data: it lies outside the plan too.
    fn value(&mut self, index: usize) -> Result<ValueId> {
        if let Some(value) = self.values[index] {
            return Ok(value);
        }
        let tensor = &self.main.tensors[index];
        let ty = type_of(tensor);
        let mut weight = Weight::default();
        weight.overridable = tensor.is_variable();
        if !tensor.data.is_empty() {
            let shape = ty.fixed_shape().unwrap_or_default();
            weight.data = Some(ir::Tensor::new(ty.dtype, shape, Bytes::clone(&tensor.data))?);
        } else if !tensor.is_variable() && tensor.bytes() > 0 && table::int(&tensor.rest, "external_buffer") == 0 {
            bail!("`{}` is read before anything writes it", self.name(index));
        }
        let value = self.edit.add_weight(&self.name(index), ty, weight);
        self.define(index, value)?;
        Ok(value)
    }

    fn add(&mut self, operator: &Operator) -> Result<()> {
        let tensors = &self.main.tensors;
        let mut inputs = Vec::new();
        for &input in &operator.inputs {
            inputs.push(input.map(|index| self.value(index)).transpose()?);
        }
        let mut node = Node::new(format!("{PREFIX}{}", operator.name), inputs);
        for (name, fields) in [(ops::OPTIONS, &operator.options), (ops::FIELDS, &operator.rest)] {
            if !fields.is_empty() {
                node.attrs.insert(name.into(), Attr::Map(fields.clone()));
            }
        }
        if !operator.intermediates.is_empty() {
            let indices: Vec<_> = operator.intermediates.iter().map(|&index| index as i64).collect();
            node = node.with_attr(ops::INTERMEDIATES, indices);
        }
        // Types say nothing of scales, so without this the checker would take two models for one that differ in them.
        if operator.tensors().any(|index| tensors[index].scales() > 0) {
            let parameters = |index: usize| {
                let list = |name| tensors[index].quantization.get(name).and_then(Attr::as_tensor);
                ["scale", "zero_point"].map(|name| list(name).map(ir::Tensor::bytes))
            };
            node = node.with_attr(ops::QUANTIZATION, carried::digest(operator.tensors().map(parameters)));
        }
        if let (Some(&Some(input)), Some(&output)) = (operator.inputs.first(), operator.outputs.first()) {
            ops::annotate(&mut node, &tensors[input], &tensors[output]);
        }
        // An op without a definition is impure anyway.
        if operator.tensors().any(|index| tensors[index].is_variable()) && OpDef::named(&node.op)?.is_some() {
            node.claims.pure = Some(false);
        }
        if !operator.outputs.is_empty() {
            let callees = operator
                .callees()
                .into_iter()
                .map(|callee| &self.model.subgraphs[callee]);
            node.claims.workspace = callees.map(temporaries).max().unwrap_or(0);
        }

        let output = |&index: &usize| Output::from((self.name(index), type_of(&tensors[index])));
        let outputs: Vec<_> = operator.outputs.iter().map(output).collect();
        let id = self.edit.push(node, outputs)?;
        let results: Vec<_> = self.edit.graph().node(id).results().collect();
        for (position, value) in results {
            let index = operator.outputs[position];
            let is_fresh = self.values[index].is_none() && tensors[index].data.is_empty();
            ensure!(is_fresh, "it writes `{}`, which already has a value", self.name(index));
            self.define(index, value)?;
        }
        Ok(())
    }
}

fn type_of(tensor: &Tensor) -> Type {
    if carried::is_plain(tensor) {
        Type::new(tensor.dtype(), tensor.shape.iter().map(|&size| size as i64))
    } else if tensor.data.is_empty() {
        Type::new(DType::Opaque, [tensor.bytes() as i64])
    } else {
        Type::new(DType::Opaque, [tensor.data.len() as i64])
    }
}

/// The peak of a subgraph's own tensors, without those that it takes and gives.
fn temporaries(subgraph: &Subgraph) -> u64 {
    let mut is_live = vec![false; subgraph.tensors.len()];
    for &index in subgraph.inputs.iter().chain(&subgraph.outputs) {
        is_live[index] = true;
    }
    let is_outside = is_live.clone();
    let mut live = 0;
    let mut peak = 0;
    for operator in subgraph.operators.iter().rev() {
        for index in operator.tensors() {
            if !is_live[index] && subgraph.tensors[index].data.is_empty() {
                is_live[index] = true;
                live += subgraph.tensors[index].bytes();
            }
        }
        peak = peak.max(live);
        for &index in &operator.outputs {
            if is_live[index] && !is_outside[index] {
                is_live[index] = false;
                live -= subgraph.tensors[index].bytes();
            }
        }
    }
    peak
}
