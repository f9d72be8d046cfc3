//! From a [`Model`] to the bytes of a file.

use bytes::Bytes;
use lowtide_core::ir::{self, Attr, Attrs, DType};
use lowtide_core::{Result, bail};
use rustc_hash::FxHashMap;

use super::model::{Model, Operator, Subgraph, Tensor};
use super::table::{self, list};
use super::{IDENTIFIER, PLAN, codes, schema};

/// The largest code that fits the field of one byte, which old interpreters read.
const LAST_SHORT_CODE: i64 = 127;

pub fn encode(model: &Model) -> Result<Vec<u8>> {
    let mut file = File {
        buffers: vec![Attrs::new()],
        positions: FxHashMap::from_iter([(Bytes::new(), 0)]),
        codes: Vec::new(),
    };
    let mut fields = model.rest.clone();
    let subgraphs = model.subgraphs.iter().map(|subgraph| file.subgraph(subgraph));
    fields.insert("subgraphs".into(), list(subgraphs.collect::<Result<_>>()?));

    let mut entries = model.metadata.clone();
    if model.has_plan() {
        let heading = [0, model.subgraphs.len() as i64, model.tensors().count() as i64];
        let offsets = model
            .tensors()
            .map(|tensor| tensor.offset.map_or(-1, |offset| offset as i64));
        let plan = table::ints(heading.into_iter().chain(offsets)).map_err(|error| error.within("the arena"))?;
        entries.push((table::of([("name", PLAN.into())]), plan.bytes().clone()));
    }
    let mut metadata = Vec::new();
    for (mut entry, data) in entries {
        entry.insert("buffer".into(), file.buffer(&data)?.into());
        metadata.push(entry);
    }
    if !metadata.is_empty() {
        fields.insert("metadata".into(), list(metadata));
    }
    if !model.unnamed_metadata.is_empty() {
        let buffers: Result<Vec<_>> = model.unnamed_metadata.iter().map(|data| file.buffer(data)).collect();
        fields.insert("metadata_buffer".into(), table::ints(buffers?)?.into());
    }
    fields.insert("buffers".into(), list(file.buffers));
    fields.insert("operator_codes".into(), list(file.codes));
    table::write(&fields, schema::MODEL, Some(IDENTIFIER))
}

fn indices(indices: &[usize]) -> Result<Attr> {
    Ok(table::ints(indices.iter().map(|&index| index as i64))?.into())
}

struct File {
    buffers: Vec<Attrs>,
    /// The buffer that holds each piece of data, so that none is stored twice.
    positions: FxHashMap<Bytes, i64>,
    codes: Vec<Attrs>,
}

impl File {
    fn buffer(&mut self, data: &Bytes) -> Result<i64> {
        let next = self.buffers.len() as i64;
        let position = *self.positions.entry(data.clone()).or_insert(next);
        if position == next {
            let data = ir::Tensor::new(DType::U8, vec![data.len()], data.clone())?;
            self.buffers.push(table::of([("data", data.into())]));
        }
        Ok(position)
    }

    fn subgraph(&mut self, subgraph: &Subgraph) -> Result<Attrs> {
        let tensors: Result<_> = subgraph.tensors.iter().map(|tensor| self.tensor(tensor)).collect();
        let operators: Result<_> = subgraph
            .operators
            .iter()
            .map(|operator| self.operator(operator))
            .collect();
        let mut fields = table::of([
            ("tensors", list(tensors?)),
            ("inputs", indices(&subgraph.inputs)?),
            ("outputs", indices(&subgraph.outputs)?),
            ("operators", list(operators?)),
        ]);
        fields.extend(subgraph.rest.clone());
        Ok(fields)
    }

    fn tensor(&mut self, tensor: &Tensor) -> Result<Attrs> {
        let mut fields = table::of([
            ("shape", indices(&tensor.shape)?),
            ("type", tensor.type_code.into()),
            ("buffer", self.buffer(&tensor.data)?.into()),
        ]);
        if !tensor.quantization.is_empty() {
            let mut quantization = tensor.quantization.clone();
            // Old converters gave a bias the axis of its filter, which LiteRT now refuses.
            if tensor.shape.len() == 1 {
                quantization.remove("quantized_dimension");
            }
            fields.insert("quantization".into(), Attr::Map(quantization));
        }
        fields.extend(tensor.rest.clone());
        Ok(fields)
    }

    fn operator(&mut self, operator: &Operator) -> Result<Attrs> {
        let Some((builtin, custom_name)) = codes::op_code(&operator.name) else {
            bail!("TFLite has no op `{}`", operator.name)
        };
        let mut fields = operator.rest.clone();
        let mut code = table::of([
            ("builtin_code", builtin.into()),
            ("deprecated_builtin_code", builtin.min(LAST_SHORT_CODE).into()),
        ]);
        code.extend(fields.remove_entry("version"));
        if let Some(name) = custom_name {
            code.insert("custom_code".into(), name.into());
        }
        let position = self
            .codes
            .iter()
            .position(|known| *known == code)
            .unwrap_or(self.codes.len());
        if position == self.codes.len() {
            self.codes.push(code);
        }

        let inputs = operator
            .inputs
            .iter()
            .map(|input| input.map_or(-1, |index| index as i64));
        fields.insert("opcode_index".into(), (position as i64).into());
        fields.insert("inputs".into(), table::ints(inputs)?.into());
        fields.insert("outputs".into(), indices(&operator.outputs)?);
        if !operator.intermediates.is_empty() {
            fields.insert("intermediates".into(), indices(&operator.intermediates)?);
        }
        if table::int(&fields, "options_type") != 0 {
            fields.insert("options".into(), Attr::Map(operator.options.clone()));
        }
        Ok(fields)
    }
}
