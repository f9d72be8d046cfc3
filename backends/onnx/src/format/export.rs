//! Describes a document as an ONNX model.

use std::mem::take;

use lowtide_core::ir::{DType, Dim, Graph, Type, ValueId};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result};
use lowtide_formats::document::{Document, Map, NodeEntry};
use lowtide_formats::hints::UNREAD;
use rustc_hash::FxHashSet;

use super::attr::write_attr;
use super::carried::{Carrier, GraphExtras, unpack};
use super::proto::{self, Attribute, ValueInfo};
use super::shorthand::{spell_constant, spell_out};
use super::types::{write_type, write_weight};
use super::{FIRST_IR_WITH_DEFAULTS, split_op, wrapper};
use crate::onnxruntime::{overwritten_in_chunks, unpattern};

/// The first opset of each version of the IR, for a graph that does not come from ONNX.
const IR_VERSIONS: [(u32, i64); 7] = [(0, 8), (19, 9), (21, 10), (23, 11), (24, 12), (25, 13), (28, 14)];

/// `graph` is the one that the document describes.
pub fn export(mut document: Document, graph: &Graph) -> Result<proto::Model> {
    let opset = graph.opset();
    let mut metadata = take(&mut document.metadata);
    let mut model: proto::Model = metadata.take_message("model")?;
    model.producer_name = metadata.take("producer_name");
    model.producer_version = metadata.take("producer_version");
    model.doc_string = metadata.take("doc_string");
    let fitting = IR_VERSIONS
        .iter()
        .rfind(|(first, _)| opset >= *first)
        .map_or(0, |(_, version)| *version);
    model.ir_version = metadata.take("ir_version").parse().unwrap_or(fitting);
    if graph.with_bodies()[1..].iter().any(|body| !body.weights().is_empty()) {
        model.ir_version = model.ir_version.max(FIRST_IR_WITH_DEFAULTS);
    }

    let names = graph
        .with_bodies()
        .into_iter()
        .flat_map(|graph| graph.values().map(|v| graph.name_of(v).to_owned()));
    let mut domains = metadata.take_all("opset");
    let mut exporter = Exporter {
        opset,
        lists_weights: model.ir_version < FIRST_IR_WITH_DEFAULTS,
        values: names.collect(),
        labels: FxHashSet::default(),
    };
    let mut main = exporter.graph(document, graph, &mut metadata, true)?;
    if unpattern::is_wrapped(graph) {
        wrapper::wrap(&mut main);
    }
    import_domains(&main, &mut domains);
    model.graph = Some(main);
    // A model of other domains alone must not gain an opset that its version of the IR does not know.
    if domains.is_empty() || opset != Graph::DEFAULT_OPSET || domains.0.contains_key("") {
        domains.0.insert(String::new(), opset.to_string());
    }
    for (domain, version) in domains.0 {
        let invalid = |_| Error::new(format!("the version `{version}` of `{domain}` is not a whole number"));
        model.opset_import.push(proto::Opset {
            version: version.parse().map_err(invalid)?,
            domain,
        });
    }
    model.metadata_props = metadata.into_props();
    Ok(model)
}

/// Adds the domain of each node that is written, whoever made it.
fn import_domains(graph: &proto::Graph, domains: &mut Map<String>) {
    for node in &graph.node {
        domains.0.entry(node.domain.clone()).or_insert_with(|| "1".into());
        for body in node.attribute.iter().filter_map(|attribute| attribute.g.as_deref()) {
            import_domains(body, domains);
        }
    }
}

struct Exporter {
    opset: u32,
    /// Whether every initializer must also be an input.
    lists_weights: bool,
    values: FxHashSet<String>,
    labels: FxHashSet<String>,
}

/// Takes `wanted`, with a suffix if it has been taken before.
fn claim(taken: &mut FxHashSet<String>, wanted: &str) -> String {
    let mut name = wanted.to_owned();
    for suffix in taken.len().. {
        if taken.insert(name.clone()) {
            break;
        }
        name = format!("{wanted}#{suffix}");
    }
    name
}

/// Whether a declared type holds at every size at which the inferred one does.
fn allows(declared: &Type, inferred: &Type) -> bool {
    let mut dims = declared.shape.iter().zip(inferred.shape.iter());
    (declared.dtype, declared.rank()) == (inferred.dtype, inferred.rank())
        && dims.all(|(declared, inferred)| declared.fixed().is_none() || declared == inferred)
}

/// The `V` operands of `Attention`, here or in a subgraph. Where ONNX cannot infer the width of one, it takes it for 0.
fn attended_values(graph: &Graph) -> FxHashSet<ValueId> {
    let mut attended = FxHashSet::default();
    for (_, node) in graph.nodes() {
        if node.op == "Attention" {
            attended.extend(node.operand(2));
        }
        for body in node.bodies.values() {
            let inner = attended_values(body);
            let captures = body.captures().iter().zip(&node.captures);
            attended.extend(
                captures
                    .filter(|(capture, _)| inner.contains(capture))
                    .map(|(_, &outer)| outer),
            );
        }
    }
    attended
}

impl Exporter {
    /// Takes from `metadata` what belongs to the graph, and leaves the rest.
    fn graph(
        &mut self,
        document: Document,
        graph: &Graph,
        metadata: &mut Map<String>,
        is_main: bool,
    ) -> Result<proto::Graph> {
        let mut out: proto::Graph = metadata.take_message("graph")?;
        out.name = if document.name.is_empty() {
            "graph".into()
        } else {
            document.name
        };
        let [mut props, infos, carried, notes, positions, declared] =
            ["graph", "value", "weight", "tensor", "position", "type"].map(|family| metadata.take_all(family));
        props.keep_ours(&GraphExtras {
            dims: document.dims,
            updates: document.updates,
        })?;
        out.metadata_props = props.into_props();
        let value_metadata = &document.value_metadata.0;
        let bare_info = |name: &str| -> Result<ValueInfo> {
            let mut info = ValueInfo {
                name: name.into(),
                ..infos.message(name)?
            };
            if let Some(own) = value_metadata.get(name) {
                info.metadata_props.retain(|entry| !own.0.contains_key(&entry.key));
                info.metadata_props.extend(own.clone().into_props());
            }
            Ok(info)
        };
        let info = |name: &str, ty: &Type| -> Result<ValueInfo> {
            let mut info = bare_info(name)?;
            write_type(&mut info, ty);
            Ok(info)
        };

        let declared = |name: &str| declared.0.get(name).map(|text| text.parse::<Type>()).transpose();

        for (weight, &value) in document.weights.iter().zip(graph.weights()) {
            let within = |error: Error| error.within(format!("the weight `{}`", weight.name));
            if !carried.0.contains_key(&weight.name) {
                let proto::Tensor {
                    doc_string,
                    metadata_props,
                    ..
                } = notes.message(&weight.name)?;
                let tensor = write_weight(weight, graph.type_of(value)).map_err(within)?;
                out.initializer.push(proto::Tensor {
                    doc_string,
                    metadata_props,
                    ..tensor
                });
            }
            if weight.overridable || self.lists_weights {
                out.input.push(info(&weight.name, graph.type_of(value))?);
            } else if value_metadata.contains_key(&weight.name) {
                out.value_info.push(info(&weight.name, graph.type_of(value))?);
            }
        }
        for (_, holder) in carried.0.iter().filter(|(name, _)| graph.find(name).is_some()) {
            let holder: proto::Graph = unpack(holder)?;
            out.initializer.extend(holder.initializer);
            out.sparse_initializer.extend(holder.sparse_initializer);
        }
        for (index, (input, &value)) in document.inputs.iter().zip(graph.inputs()).enumerate() {
            let position = positions
                .0
                .get(&input.name)
                .and_then(|position| position.parse().ok())
                .unwrap_or(index);
            out.input
                .insert(position.min(out.input.len()), info(&input.name, graph.type_of(value))?);
        }

        let attended = attended_values(graph);
        let overwritten = overwritten_in_chunks(graph);
        for (mut entry, (id, node)) in document.nodes.into_iter().zip(graph.nodes()) {
            // Types that follow from the op are left for the runtime to infer, since it would trust ours at every size.
            for (index, value) in node.results().filter(|&(_, value)| !graph.is_output(value)) {
                let name = &entry.outputs[index];
                let ty = graph.type_of(value);
                if let Some(declared) = declared(name)?.filter(|declared| allows(declared, ty)) {
                    out.value_info.push(info(name, &declared)?);
                } else if ty.dtype != DType::Opaque
                    && !graph.fact(value).is_provisional
                    && (overwritten.contains(&value) || !graph.infers_types(id))
                {
                    out.value_info.push(info(name, ty)?);
                } else if attended.contains(&value) && ty.rank() == 3 && !graph.fact(value).is_provisional {
                    let fixed = ty.shape.iter().map(|dim| dim.fixed().map_or(Dim::UNKNOWN, Dim::from));
                    out.value_info.push(info(name, &Type::new(ty.dtype, fixed))?);
                } else if infos.0.contains_key(name) || value_metadata.contains_key(name) {
                    out.value_info.push(bare_info(name)?);
                }
            }
            let within = |error: Error| error.within(format!("{} `{}`", node.op, graph.label(id)));
            spell_constant(&mut entry, node.output(0).and_then(|value| graph.fact(value).data())).map_err(within)?;
            self.add_node(entry, node.bodies.values().map(AsRef::as_ref), &mut out)
                .map_err(within)?;
        }

        let mut returned = FxHashSet::default();
        for (name, &value) in document.outputs.iter().zip(graph.outputs()) {
            let mut output = match declared(name)? {
                Some(declared) => info(name, &declared)?,
                // A runtime would take the shape to hold at every size.
                None if graph.fact(value).is_provisional && !is_main => bare_info(name)?,
                None => info(name, graph.type_of(value))?,
            };
            // Runtimes want each output of a subgraph from a node of its own.
            if !is_main && (graph.captures().contains(&value) || !returned.insert(value)) {
                output.name = claim(&mut self.values, name);
                out.node.push(proto::Node::identity(name.clone(), output.name.clone()));
            }
            out.output.push(output);
        }
        Ok(out)
    }

    fn add_node<'g>(
        &mut self,
        mut entry: NodeEntry,
        bodies: impl Iterator<Item = &'g Graph>,
        out: &mut proto::Graph,
    ) -> Result<()> {
        for (slot, name, tensor) in spell_out(&mut entry, self.opset)? {
            let name = claim(&mut self.values, &format!("{}.{name}", entry.outputs.concat()));
            entry.inputs.resize(entry.inputs.len().max(slot + 1), String::new());
            entry.inputs[slot].clone_from(&name);
            let attribute = vec![write_attr("value", &tensor.into(), None)?];
            out.node.push(proto::Node {
                op_type: "Constant".into(),
                output: vec![name],
                attribute,
                ..Default::default()
            });
        }
        let mut metadata = take(&mut entry.metadata);
        let op = take(&mut entry.op);
        let mut node: proto::Node = metadata.take_message("node")?;
        let op = op.strip_prefix(UNREAD).unwrap_or(&op);
        let dotted = metadata.take("op_type");
        let (domain, op_type) = match op.strip_suffix(&dotted).filter(|_| !dotted.is_empty()) {
            Some(domain) => (domain.strip_suffix('.').unwrap_or(domain), dotted.as_str()),
            None => split_op(op),
        };
        node.domain = domain.into();
        node.op_type = op_type.into();
        node.name = entry
            .name
            .take()
            .map(|label| claim(&mut self.labels, &label))
            .unwrap_or_default();
        node.input = take(&mut entry.inputs);
        node.output = take(&mut entry.outputs);
        node.doc_string = metadata.take("doc_string");

        let def = OpDef::named(op)?;
        for (name, attr) in take(&mut entry.attrs).0 {
            node.attribute
                .push(write_attr(&name, &attr.0, def.and_then(|def| def.attr_kind(&name)))?);
        }
        for ((name, mut document), body) in take(&mut entry.bodies).0.into_iter().zip(bodies) {
            let mut metadata = take(&mut document.metadata);
            let mut body = self.graph(document, body, &mut metadata, false)?;
            body.metadata_props.extend(metadata.into_props());
            node.attribute.push(Attribute {
                name,
                kind: Attribute::GRAPH,
                g: Some(body.into()),
                ..Default::default()
            });
        }
        entry.types = None;
        metadata.keep_ours(&entry)?;
        node.metadata_props = metadata.into_props();
        out.node.push(node);
        Ok(())
    }
}
