//! Describes an ONNX model as a document.

use std::mem::take;
use std::path::Path;

use lowtide_core::ir::{DType, Dim, Graph, Sizes, Type};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, bail, ensure};
use lowtide_formats::document::{AttrValue, Document, InputEntry, Map, NodeEntry, TypeText, WeightEntry};
use lowtide_formats::hints::untyped;
use lowtide_formats::weights::MAX_BYTES_IN_TEXT;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::attr::read_attr;
use super::carried::{Carrier, GraphExtras, pack};
use super::proto::{self, ValueInfo};
use super::types::{fixed_type, numeric, read_type, read_weight, write_tensor};
use super::{FIRST_IR_WITH_DEFAULTS, split_op};

/// `sizes` are those that the user gave, and `path` is where the model is.
pub fn import(mut model: proto::Model, sizes: &Sizes, path: &Path) -> Result<Document> {
    let graph = model.graph.take().unwrap_or_default();
    let input_types = graph.input.iter().filter_map(|input| read_type(input, &Sizes::new()));
    let names = |ty: Type| {
        ty.shape
            .iter()
            .filter_map(|dim| Some((dim.name()?.to_owned(), 1)))
            .collect::<Vec<_>>()
    };
    let input_dims = input_types.flat_map(names).collect();
    let importer = Importer {
        ir_version: model.ir_version,
        input_dims,
        path,
    };
    let mut document = importer.graph(graph, true)?;
    derive_sizes(&mut document.dims.0, sizes, importer.input_dims.keys());

    document.opset = model.opset_import.is_empty().then_some(1);
    let metadata = &mut document.metadata;
    for proto::Opset { domain, version } in take(&mut model.opset_import) {
        ensure!((0..=u32::MAX.into()).contains(&version), "there is no opset {version}");
        match domain.as_str() {
            "" | "ai.onnx" => document.opset = Some(version as u32),
            _ => metadata.keep(&format!("opset.{domain}"), version.to_string()),
        }
    }
    metadata.0.extend(Map::from_props(take(&mut model.metadata_props)).0);
    metadata.keep("ir_version", take(&mut model.ir_version).to_string());
    metadata.keep("producer_name", take(&mut model.producer_name));
    metadata.keep("producer_version", take(&mut model.producer_version));
    metadata.keep("doc_string", take(&mut model.doc_string));
    metadata.keep("model", pack(&model));
    Ok(document)
}

/// Gives a size to each name that reads as an expression, such as `past + 1`, whose own names have sizes.
///
/// It stays a name of its own, since exporters write such names also where callers may break the relation.
fn derive_sizes<'a>(written: &mut Sizes, given: &Sizes, names: impl Iterator<Item = &'a String>) {
    let sizes: Sizes = written.clone().into_iter().chain(given.clone()).collect();
    for name in names.filter(|name| !given.is_empty() || !(sizes.is_empty() || sizes.contains_key(*name))) {
        let size = name.parse::<Dim>().ok().and_then(|dim| dim.at(&sizes)?.try_into().ok());
        written.extend(size.map(|size| (name.clone(), size)));
    }
}

/// Notes the types that the file gives its values, so that they are written back.
///
/// A runtime chooses what to fuse by the names of dimensions. Only the fixed shapes it can work out by itself.
pub fn keep_declared_types(graph: &mut Graph, document: &Document) {
    let mut metadata = Map(graph.metadata().clone());
    for (name, declared) in document
        .nodes
        .iter()
        .flat_map(|node| node.outputs.iter().zip(node.types.iter().flatten()))
    {
        let (Some(value), Some(declared)) = (graph.find(name), &declared.0) else {
            continue;
        };
        let is_worth_keeping = if graph.is_output(value) {
            declared != graph.type_of(value)
        } else {
            declared.fixed_shape().is_none() && graph.producer(value).is_some_and(|id| graph.node(id).def().is_some())
        };
        if is_worth_keeping {
            metadata.keep(&format!("type.{name}"), declared.to_string());
        }
    }
    graph.edit().set_metadata(metadata.0);
}

struct Importer<'a> {
    ir_version: i64,
    path: &'a Path,
    /// The names of the inputs' dimensions, each at some size.
    input_dims: Sizes,
}

impl Importer<'_> {
    fn graph(&self, mut graph: proto::Graph, is_main: bool) -> Result<Document> {
        let mut props = Map::from_props(take(&mut graph.metadata_props));
        let GraphExtras { dims, updates } = props.take_ours()?;
        let mut document = Document::default();
        document.name = take(&mut graph.name);
        document.dims = dims;
        document.updates = updates;
        document.types_are_hints = true;
        for (key, value) in props.0 {
            document.metadata.keep(&format!("graph.{key}"), value);
        }
        if self.ir_version >= FIRST_IR_WITH_DEFAULTS {
            carry_resizable_defaults(&mut graph, &mut document);
        }
        add_weights(&mut graph, &mut document)?;

        let inputs = take(&mut graph.input);
        let outputs = take(&mut graph.output);
        let others = take(&mut graph.value_info);
        let mut types = FxHashMap::default();
        for info in others.iter().chain(&inputs).chain(&outputs) {
            let ty = read_type(info, &self.input_dims);
            document
                .metadata
                .keep(&format!("value.{}", info.name), pack(&remainder(info, ty.is_some())));
            if !info.metadata_props.is_empty() {
                let metadata = document.value_metadata.0.entry(info.name.clone()).or_default();
                metadata.0.extend(Map::from_props(info.metadata_props.clone()).0);
            }
            types.extend(ty.map(|ty| (info.name.as_str(), ty)));
        }
        self.add_inputs(&inputs, &mut document, is_main);
        document.outputs = outputs.iter().map(|output| output.name.clone()).collect();
        for weight in document
            .weights
            .iter()
            .filter(|weight| is_main && document.outputs.contains(&weight.name))
        {
            if let Some(declared) = types.get(weight.name.as_str()).filter(|ty| ty.fixed_shape().is_none()) {
                document
                    .metadata
                    .keep(&format!("type.{}", weight.name), declared.to_string());
            }
        }

        forget_default_shapes(&graph, &document, &mut types)?;
        for node in take(&mut graph.node) {
            let label = node
                .output
                .iter()
                .chain([&node.name])
                .find(|name| !name.is_empty())
                .cloned();
            let place = format!("{} `{}`", node.op_type, label.unwrap_or_default());
            match large_constant(&node).filter(|_| !document.outputs.contains(&node.output[0])) {
                Some(tensor) => read_weight(node.output[0].clone(), tensor).map(|weight| document.weights.push(weight)),
                None => self.node(node, &types).map(|node| document.nodes.push(node)),
            }
            .map_err(|error| error.within(place))?;
        }
        document.metadata.keep("graph", pack(&graph));
        Ok(document)
    }

    fn add_inputs(&self, inputs: &[ValueInfo], document: &mut Document, is_main: bool) {
        let listed: FxHashSet<_> = inputs.iter().map(|input| &input.name).collect();
        let mut stored = FxHashSet::default();
        for weight in document
            .weights
            .iter_mut()
            .filter(|weight| listed.contains(&weight.name))
        {
            weight.overridable = self.ir_version >= FIRST_IR_WITH_DEFAULTS;
            stored.insert(weight.name.clone());
        }
        let known = if is_main { &Sizes::new() } else { &self.input_dims };
        for input in inputs.iter().filter(|input| !stored.contains(&input.name)) {
            document.inputs.push(InputEntry::new(
                &input.name,
                read_type(input, known).unwrap_or_else(untyped),
            ));
        }
        // The writer lists weights after the true inputs, unless it is told otherwise.
        for (position, input) in inputs.iter().enumerate().filter(|_| !stored.is_empty()) {
            if !stored.contains(&input.name) {
                document
                    .metadata
                    .keep(&format!("position.{}", input.name), position.to_string());
            }
        }
    }

    /// Brings a tensor from a file into its message, since an attribute cannot stay on disk as a weight can.
    fn internalize(&self, tensor: &mut proto::Tensor) -> Result<()> {
        let weight = read_weight(String::new(), tensor)?;
        let Some(data) = weight.map_file(self.path)? else {
            bail!(
                "its data is in the file `{}`, which is missing",
                weight.file.unwrap_or_default()
            );
        };
        *tensor = write_tensor(&data)?;
        Ok(())
    }

    fn node(&self, mut node: proto::Node, types: &FxHashMap<&str, Type>) -> Result<NodeEntry> {
        let mut metadata = Map::from_props(take(&mut node.metadata_props));
        let mut entry: NodeEntry = metadata.take_ours()?;
        let op_type = take(&mut node.op_type);
        let domain = Some(take(&mut node.domain))
            .filter(|domain| domain != "ai.onnx")
            .unwrap_or_default();
        entry.op = if domain.is_empty() {
            op_type.clone()
        } else {
            format!("{domain}.{op_type}")
        };
        if split_op(&entry.op) != (&domain, &op_type) {
            metadata.keep("op_type", op_type);
        }
        entry.name = Some(take(&mut node.name)).filter(|name| !name.is_empty());
        entry.inputs = take(&mut node.input);
        entry.outputs = take(&mut node.output);
        entry.types = Some(
            entry
                .outputs
                .iter()
                .map(|name| TypeText(types.get(name.as_str()).cloned()))
                .collect(),
        );
        let def = OpDef::named(&entry.op)?;
        for mut attribute in take(&mut node.attribute) {
            let name = take(&mut attribute.name);
            let within = |error: Error| error.within(format!("the attribute `{name}`"));
            for tensor in attribute.t.as_deref_mut().into_iter().chain(&mut attribute.tensors) {
                if tensor.is_external {
                    self.internalize(tensor).map_err(within)?;
                }
            }
            let is_repeated = match attribute.g.take() {
                Some(body) => entry
                    .bodies
                    .0
                    .insert(name.clone(), self.graph(*body, false).map_err(within)?)
                    .is_some(),
                None => {
                    let attr = read_attr(&attribute, def.and_then(|def| def.attr_kind(&name))).map_err(within)?;
                    entry.attrs.0.insert(name.clone(), AttrValue(attr)).is_some()
                }
            };
            ensure!(!is_repeated, "the attribute `{name}` is repeated");
        }
        metadata.keep("doc_string", take(&mut node.doc_string));
        metadata.keep("node", pack(&node));
        entry.metadata = metadata;
        Ok(entry)
    }
}

/// Drops the sizes of results that follow from a list which callers may override. Tools infer them from its default.
fn forget_default_shapes(graph: &proto::Graph, document: &Document, types: &mut FxHashMap<&str, Type>) -> Result<()> {
    let is_list = |ty: &Type| ty.dtype.is_integer() && ty.rank() <= 1;
    let overridable = document
        .weights
        .iter()
        .filter(|weight| weight.overridable)
        .map(|weight| weight.name.as_str());
    let mut lists: FxHashSet<&str> = overridable
        .filter(|name| types.get(name).is_some_and(is_list))
        .collect();
    for node in &graph.node {
        let reads_list = node.input.iter().any(|name| lists.contains(name.as_str()));
        // An unknown op has nothing else to go by.
        if !reads_list || !node.domain.is_empty() || OpDef::named(&node.op_type)?.is_none() {
            continue;
        }
        for name in node.output.iter().filter(|name| !document.outputs.contains(name)) {
            let Some(ty) = types.get_mut(name.as_str()) else {
                continue;
            };
            if is_list(ty) {
                lists.insert(name);
            }
            *ty = Type::new(ty.dtype, vec![Dim::UNKNOWN; ty.rank()]);
        }
    }
    Ok(())
}

/// A default that callers may replace with data of another shape is no weight. It only gives its input a size to plan for.
fn carry_resizable_defaults(graph: &mut proto::Graph, document: &mut Document) {
    let types = graph
        .input
        .iter()
        .filter_map(|input| Some((&input.name, read_type(input, &Sizes::new())?)));
    let resizable: FxHashMap<_, _> = types.filter(|(_, ty)| ty.fixed_shape().is_none()).collect();
    for tensor in graph
        .initializer
        .extract_if(.., |tensor| resizable.contains_key(&tensor.name) && !tensor.is_external)
    {
        let axes = resizable[&tensor.name].shape.iter().zip(&tensor.dims).enumerate();
        for (axis, (dim, &size)) in axes.filter(|(_, (dim, _))| dim.fixed().is_none()) {
            let name = dim
                .name()
                .map_or_else(|| format!("{}.{axis}", tensor.name), String::from);
            document.dims.0.entry(name).or_insert(size.unsigned_abs());
        }
        let key = format!("weight.{}", tensor.name);
        document.metadata.keep(
            &key,
            pack(&proto::Graph {
                initializer: vec![tensor],
                ..Default::default()
            }),
        );
    }
}

/// Sparse tensors and those of strings are carried as they are, and their data is not looked at.
fn add_weights(graph: &mut proto::Graph, document: &mut Document) -> Result<()> {
    let carry = |document: &mut Document, name: String, ty: Type, holder: proto::Graph| {
        document.metadata.keep(&format!("weight.{name}"), pack(&holder));
        document.weights.push(WeightEntry::new(name, ty));
    };
    for tensor in take(&mut graph.initializer) {
        let name = tensor.name.clone();
        if numeric(tensor.data_type).is_some() || tensor.is_external || tensor.data_type <= 0 {
            let within = |error: Error| error.within(format!("the initializer `{}`", tensor.name));
            document.weights.push(read_weight(name, &tensor).map_err(within)?);
            let proto::Tensor {
                name,
                doc_string,
                metadata_props,
                ..
            } = tensor;
            let notes = proto::Tensor {
                doc_string,
                metadata_props,
                ..Default::default()
            };
            document.metadata.keep(&format!("tensor.{name}"), pack(&notes));
        } else {
            let ty = Type::new(DType::Opaque, [tensor.encoded_len() as i64]);
            carry(
                document,
                name,
                ty,
                proto::Graph {
                    initializer: vec![tensor],
                    ..Default::default()
                },
            );
        }
    }
    for sparse in take(&mut graph.sparse_initializer) {
        let name = sparse.values.name.clone();
        let within = |error: Error| error.within(format!("the sparse initializer `{name}`"));
        ensure!(
            !sparse.values.is_external && !sparse.indices.is_external,
            "`{name}` is both sparse and external"
        );
        let ty = fixed_type(sparse.values.data_type, &sparse.dims).map_err(within)?;
        carry(
            document,
            name,
            ty,
            proto::Graph {
                sparse_initializer: vec![sparse],
                ..Default::default()
            },
        );
    }
    Ok(())
}

/// The tensor of a `Constant` that is better held as a weight, which can stay in a file.
fn large_constant(node: &proto::Node) -> Option<&proto::Tensor> {
    let ([attribute], [_], "Constant", "") = (&node.attribute[..], &node.output[..], &*node.op_type, &*node.domain)
    else {
        return None;
    };
    let is_large = |tensor: &proto::Tensor| tensor.encoded_len() as u64 > MAX_BYTES_IN_TEXT;
    attribute
        .t
        .as_deref()
        .filter(|tensor| numeric(tensor.data_type).is_some() && (tensor.is_external || is_large(tensor)))
}

/// What a value's description says besides its name, its metadata and, if `is_typed`, its type.
fn remainder(info: &ValueInfo, is_typed: bool) -> ValueInfo {
    let has_denotation = |ty: &proto::Type| {
        let mut dims = ty
            .tensor
            .iter()
            .flat_map(|tensor| &tensor.shape)
            .flat_map(|shape| &shape.dim);
        !ty.denotation.is_empty() || dims.any(|dim| !dim.denotation.is_empty())
    };
    let ty = info.ty.clone().filter(|ty| !is_typed || has_denotation(ty));
    ValueInfo {
        ty,
        doc_string: info.doc_string.clone(),
        ..ValueInfo::default()
    }
}
