//! What a graph has no place for travels in its metadata, so that it survives passes and other formats.

use std::hash::{Hash, Hasher};

use lowtide_core::ir::{Attrs, DType, Editor, Graph, Origin, ValueId};
use lowtide_core::{Error, Result, bail};

use super::model::{Model, Subgraph, Tensor};
use super::table::{self, Schema};
use super::{codes, decode, encode, schema};

/// On a value: its tensor's position in the file, its quantization, its offset, and its other fields.
const INDEX: &str = "tflite.index";
const QUANTIZATION: &str = "tflite.quantization";
const OFFSET: &str = "tflite.offset";
const FIELDS: &str = "tflite.fields";
/// On the graph: the fields of a [`Remainder`].
const MODEL: &str = "tflite.model";
const SPARE: &str = "tflite.spare";
const STRUCTURE: &str = "tflite.structure";
const FILE_BYTES: &str = "tflite.bytes";

/// A hash that is the same in every build, since files store it. This is FNV-1a.
struct Digest(u64);

impl Hasher for Digest {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }

    fn write_usize(&mut self, number: usize) {
        self.write(&(number as u64).to_le_bytes());
    }
}

pub fn digest(items: impl IntoIterator<Item = impl Hash>) -> String {
    let mut digest = Digest(0xcbf2_9ce4_8422_2325);
    for item in items {
        item.hash(&mut digest);
    }
    format!("{:016x}", digest.finish())
}

/// A digest of all that a plan for this subgraph rests on.
pub fn structure(subgraph: &Subgraph) -> String {
    let sizes = digest(subgraph.tensors.iter().map(Tensor::bytes));
    let steps = digest(
        subgraph
            .operators
            .iter()
            .map(|step| (&step.name, &step.inputs, &step.outputs)),
    );
    digest([(sizes, steps, &subgraph.inputs, &subgraph.outputs)])
}

/// The part of a file that is not in its graph.
pub struct Remainder {
    /// The first subgraph has only the spare tensors, which no value stands for.
    pub model: Model,
    /// Their positions in the file.
    pub spare: Vec<usize>,
    /// The [`structure`] that the first subgraph had.
    pub structure: String,
}

impl Remainder {
    pub fn store(&self, edit: &mut Editor, file_bytes: usize) -> Result<()> {
        let spare: Vec<_> = self.spare.iter().map(usize::to_string).collect();
        let entries = [
            (MODEL, hex::encode(encode::encode(&self.model)?)),
            (SPARE, spare.join(" ")),
            (STRUCTURE, self.structure.clone()),
            (FILE_BYTES, file_bytes.to_string()),
        ];
        edit.set_metadata(entries.into_iter().map(|(key, text)| (key.into(), text)).collect());
        Ok(())
    }

    pub fn of(graph: &Graph) -> Result<Self> {
        let entry = |key| graph.metadata().get(key).map_or("", String::as_str);
        let mut model = Model {
            subgraphs: vec![Subgraph::default()],
            rest: table::of([("version", 3.into())]),
            ..Model::default()
        };
        if !entry(MODEL).is_empty() {
            let bytes = hex::decode(entry(MODEL)).map_err(Error::new);
            model = bytes
                .and_then(|bytes| decode::decode(&bytes.into()))
                .map_err(|error| error.within(MODEL))?;
        }
        Ok(Self {
            model,
            spare: entry(SPARE).split(' ').filter_map(|index| index.parse().ok()).collect(),
            structure: entry(STRUCTURE).into(),
        })
    }
}

/// The size of the file that a graph was read from.
pub fn file_bytes(graph: &Graph) -> Option<u64> {
    graph.metadata().get(FILE_BYTES)?.parse().ok()
}

/// Whether a value's type says all of a tensor's shape, type and data. If not, it is a list of opaque bytes.
pub fn is_plain(tensor: &Tensor) -> bool {
    tensor.dtype() != DType::Opaque && (tensor.data.is_empty() || tensor.data.len() as u64 == tensor.bytes())
}

pub fn describe(edit: &mut Editor, value: ValueId, tensor: &Tensor, index: usize) -> Result<()> {
    let mut fields = tensor.rest.clone();
    if tensor.name() == edit.graph().name_of(value) {
        fields.remove("name");
    } else {
        fields.entry("name".into()).or_insert("".into());
    }
    if !is_plain(tensor) {
        let shape = table::ints(tensor.shape.iter().map(|&size| size as i64))?;
        fields.extend(table::of([("shape", shape.into()), ("type", tensor.type_code.into())]));
    }
    for (key, fields, schema) in [
        (FIELDS, &fields, schema::TENSOR),
        (QUANTIZATION, &tensor.quantization, schema::QUANTIZATION),
    ] {
        if !fields.is_empty() {
            edit.set_value_metadata(value, key, &hex::encode(table::write(fields, schema, None)?));
        }
    }
    if let Some(offset) = tensor.offset {
        edit.set_value_metadata(value, OFFSET, &offset.to_string());
    }
    edit.set_value_metadata(value, INDEX, &index.to_string());
    Ok(())
}

/// The position that a value's tensor had in the file.
pub fn index(graph: &Graph, value: ValueId) -> Option<usize> {
    graph.metadata_of(value).get(INDEX)?.parse().ok()
}

/// A value's quantization, in the form that [`quantize`] takes.
pub fn quantization(graph: &Graph, value: ValueId) -> Option<String> {
    graph.metadata_of(value).get(QUANTIZATION).cloned()
}

pub fn quantize(edit: &mut Editor, value: ValueId, quantization: Option<&str>) {
    if let Some(quantization) = quantization {
        edit.set_value_metadata(value, QUANTIZATION, quantization);
    }
}

/// The tensor for a value, with the offset that it had in the file. One that lowtide has added gets no name, to save flash.
pub fn tensor(graph: &Graph, value: ValueId) -> Result<Tensor> {
    let metadata = graph.metadata_of(value);
    let unpack = |key: &str, schema: Schema| match metadata.get(key) {
        Some(text) => table::read(&hex::decode(text).map_err(Error::new)?.into(), schema),
        None => Ok(Attrs::new()),
    };
    let name = graph.name_of(value);
    let ty = graph.type_of(value);
    let (Some(shape), Some(type_code)) = (ty.fixed_shape(), codes::dtype_code(ty.dtype)) else {
        bail!("`{name}` is {ty}, which TFLite cannot hold")
    };
    let mut tensor = Tensor {
        shape,
        type_code,
        quantization: unpack(QUANTIZATION, schema::QUANTIZATION)?,
        offset: metadata
            .get(OFFSET)
            .and_then(|offset| offset.parse::<u32>().ok())
            .map(u64::from),
        rest: unpack(FIELDS, schema::TENSOR)?,
        ..Tensor::default()
    };
    if tensor.rest.contains_key("type") {
        tensor.type_code = table::take_int(&mut tensor.rest, "type");
        let shape = table::take_ints(&mut tensor.rest, "shape");
        tensor.shape = shape.into_iter().map(|size| size.max(0) as usize).collect();
    }
    if metadata.contains_key(INDEX) {
        tensor.rest.entry("name".into()).or_insert(name.into());
    }
    if let Origin::Weight(weight) = graph.origin(value) {
        match &weight.data {
            Some(data) => tensor.data = data.bytes().clone(),
            None if weight.file.is_none() && metadata.contains_key(INDEX) => {}
            None => bail!("the weight `{name}` has no data"),
        }
    }
    Ok(tensor)
}
