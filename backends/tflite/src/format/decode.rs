//! From the bytes of a file to a [`Model`], in which every index is in range.

use bytes::Bytes;
use lowtide_core::ir::{Attr, Attrs, DType, Type};
use lowtide_core::{Error, Result, bail, ensure};

use super::model::{Model, Operator, Subgraph, Tensor};
use super::table::{self, take_int, take_ints, take_table, take_tables};
use super::{PLAN, codes, is_tflite, schema};

/// The interpreter counts a tensor's bytes in 32 bits.
const MAX_TENSOR_BYTES: u64 = i32::MAX as u64;

pub fn decode(bytes: &Bytes) -> Result<Model> {
    ensure!(is_tflite(bytes), "it is no TFLite model: bytes 4 to 7 are not `TFL3`");
    let mut rest = table::read(bytes, schema::MODEL)?;
    let mut file = File {
        bytes,
        buffers: Vec::new(),
        codes: take_tables(&mut rest, "operator_codes"),
    };
    file.buffers = each(take_tables(&mut rest, "buffers"), "buffer", |buffer| file.data(buffer))?;
    let subgraphs = each(take_tables(&mut rest, "subgraphs"), "subgraph", |table| {
        file.subgraph(table)
    })?;
    ensure!(!subgraphs.is_empty(), "it has no subgraph");
    let unnamed = take_ints(&mut rest, "metadata_buffer");
    let mut model = Model {
        subgraphs,
        unnamed_metadata: each(unnamed, "metadata", |index| file.buffer(index))?,
        ..Model::default()
    };
    for mut entry in take_tables(&mut rest, "metadata") {
        let buffer = take_int(&mut entry, "buffer");
        let name = table::text(&entry, "name");
        let data = file
            .buffer(buffer)
            .map_err(|error| error.within(format!("metadata `{name}`")))?;
        match name {
            PLAN => apply_plan(&mut model, &data)?,
            "COMPRESSION_METADATA" => {
                return Err(
                    Error::new("its weights are compressed").with_help("plan the model first, and then compress it")
                );
            }
            _ => model.metadata.push((entry, data)),
        }
    }
    for (_, operator) in model.operators() {
        let is_there = operator.callees().iter().all(|&callee| callee < model.subgraphs.len());
        ensure!(is_there, "a {} runs a subgraph that the file lacks", operator.name);
    }
    Ok(Model { rest, ..model })
}

/// Converts each item, and names the one that fails.
fn each<T, U>(items: Vec<T>, what: &str, convert: impl Fn(T) -> Result<U>) -> Result<Vec<U>> {
    let mut converted = Vec::new();
    for (index, item) in items.into_iter().enumerate() {
        converted.push(convert(item).map_err(|error| error.within(format!("{what} {index}")))?);
    }
    Ok(converted)
}

fn in_range(index: i64, count: usize, what: &str) -> Result<usize> {
    match usize::try_from(index) {
        Ok(index) if index < count => Ok(index),
        _ => bail!("there is no {what} {index}"),
    }
}

/// The plan has three words of heading, and then one for each tensor of each subgraph.
fn apply_plan(model: &mut Model, data: &[u8]) -> Result<()> {
    let words = data.as_chunks().0.get(3..).unwrap_or_default();
    let count = model.tensors().count();
    ensure!(
        words.len() >= count,
        "`{PLAN}` has {} offsets for {count} tensors",
        words.len()
    );
    let tensors = model.subgraphs.iter_mut().flat_map(|subgraph| &mut subgraph.tensors);
    for (tensor, &word) in tensors.zip(words) {
        tensor.offset = u64::try_from(i32::from_le_bytes(word)).ok();
    }
    Ok(())
}

struct File<'a> {
    bytes: &'a Bytes,
    buffers: Vec<Bytes>,
    codes: Vec<Attrs>,
}

impl File<'_> {
    /// Data that lies after the flatbuffer. Offsets 0 and 1 mean that there is none.
    fn appended(&self, offset: i64, size: i64) -> Result<Option<Bytes>> {
        if offset <= 1 {
            return Ok(None);
        }
        let end = offset.saturating_add(size) as usize;
        ensure!(
            end <= self.bytes.len(),
            "the file is cut short: its data ends at byte {end}"
        );
        Ok(Some(self.bytes.slice(offset as usize..end)))
    }

    fn data(&self, mut buffer: Attrs) -> Result<Bytes> {
        let appended = self.appended(take_int(&mut buffer, "offset"), take_int(&mut buffer, "size"))?;
        let inline = buffer
            .get("data")
            .and_then(Attr::as_tensor)
            .map(|data| data.bytes().clone());
        Ok(appended.or(inline).unwrap_or_default())
    }

    fn buffer(&self, index: i64) -> Result<Bytes> {
        if index == 0 && self.buffers.is_empty() {
            return Ok(Bytes::new());
        }
        Ok(self.buffers[in_range(index, self.buffers.len(), "buffer")?].clone())
    }

    fn subgraph(&self, mut rest: Attrs) -> Result<Subgraph> {
        let tensors = each(take_tables(&mut rest, "tensors"), "tensor", |table| self.tensor(table))?;
        let count = tensors.len();
        let tensor = |index| in_range(index, count, "tensor");
        Ok(Subgraph {
            tensors,
            inputs: each(take_ints(&mut rest, "inputs"), "input", tensor)?,
            outputs: each(take_ints(&mut rest, "outputs"), "output", tensor)?,
            operators: each(take_tables(&mut rest, "operators"), "operator", |table| {
                self.operator(table, count)
            })?,
            rest,
        })
    }

    fn tensor(&self, mut rest: Attrs) -> Result<Tensor> {
        let shape = take_ints(&mut rest, "shape");
        ensure!(shape.iter().all(|&size| size >= 0), "its shape is {shape:?}");
        ensure!(shape.len() <= Type::MAX_RANK, "it has {} axes", shape.len());
        let tensor = Tensor {
            shape: shape.iter().map(|&size| size as usize).collect(),
            type_code: take_int(&mut rest, "type"),
            data: self.buffer(take_int(&mut rest, "buffer"))?,
            quantization: take_table(&mut rest, "quantization"),
            offset: None,
            rest,
        };
        let volume = tensor
            .shape
            .iter()
            .fold(1_u64, |product, &size| product.saturating_mul(size.max(1) as u64));
        ensure!(
            volume.max(tensor.bytes()) <= MAX_TENSOR_BYTES,
            "its shape {shape:?} is too large"
        );
        ensure!(
            table::int(&tensor.quantization, "details_type") <= 1,
            "it is quantized in blocks, which TFLite Micro does not run"
        );
        let is_packed = tensor.dtype() == DType::Opaque || tensor.rest.contains_key("sparsity");
        let found = tensor.data.len() as u64;
        ensure!(
            found == 0 || found >= tensor.bytes() || is_packed,
            "it takes {} bytes, but its buffer has {found}",
            tensor.bytes()
        );
        Ok(tensor)
    }

    fn operator(&self, mut rest: Attrs, tensors: usize) -> Result<Operator> {
        let code = &self.codes[in_range(take_int(&mut rest, "opcode_index"), self.codes.len(), "op code")?];
        let builtin = table::int(code, "builtin_code").max(table::int(code, "deprecated_builtin_code"));
        if let Some(version) = code.get("version").filter(|version| version.as_int() != Some(1)) {
            rest.insert("version".into(), version.clone());
        }
        let [offset, size] =
            ["offset", "size"].map(|part| take_int(&mut rest, &format!("large_custom_options_{part}")));
        if let Some(options) = self.appended(offset, size)? {
            let options = lowtide_core::ir::Tensor::new(DType::U8, vec![options.len()], options)?;
            rest.insert("custom_options".into(), options.into());
        }
        let tensor = |index| in_range(index, tensors, "tensor");
        let optional = |index| if index == -1 { Ok(None) } else { tensor(index).map(Some) };
        Ok(Operator {
            name: codes::op_name(builtin, table::text(code, "custom_code")),
            inputs: each(take_ints(&mut rest, "inputs"), "input", optional)?,
            outputs: each(take_ints(&mut rest, "outputs"), "output", tensor)?,
            intermediates: each(take_ints(&mut rest, "intermediates"), "intermediate", tensor)?,
            options: take_table(&mut rest, "options"),
            rest,
        })
    }
}
