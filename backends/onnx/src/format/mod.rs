//! ONNX models, read into a [`Document`] and written from one. `docs/onnx.md` says how the two correspond.

mod attr;
mod carried;
mod decode;
mod export;
mod import;
mod inline;
mod proto;
mod shorthand;
mod skimmed;
mod sources;
mod types;
mod wrapper;

use std::mem::take;

use bytes::Bytes;
use lowtide_core::format::{FormatDef, Reading, Writing};
use lowtide_core::ir::{Graph, ValueId};
use lowtide_core::op::Repertoire;
use lowtide_core::{Error, Result, Target, ensure, register_format};
use lowtide_formats::branches::replace_untaken_faults;
use lowtide_formats::document::Document;
use lowtide_formats::limits::MAX_FILE_BYTES;
use lowtide_formats::text::Segment;
use lowtide_formats::weights::{Embedding, place_weights};
use lowtide_formats::{dump, load};
use prost::Message;

use crate::onnxruntime::{unpattern, unplan};

register_format!(
    FormatDef::new("onnx", &["onnx"], read, write)
        .recognized_by(decode::looks_like_onnx)
        .with_default_target("onnxruntime")
);

/// From this version of the IR on, an initializer that is also an input is only a default.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;

/// An op's domain, and its name within that.
fn split_op(op: &str) -> (&str, &str) {
    op.rsplit_once('.').unwrap_or(("", op))
}

/// The graph shares the file's bytes for its weights.
fn read(reading: &mut Reading) -> Result<Graph> {
    let mut model = decode::decode(reading.bytes)?;
    match model.graph.as_ref().and_then(wrapper::unwrapped) {
        Some(graph) => model.graph = Some(graph),
        None => model.metadata_props.retain(|entry| entry.key != unpattern::ENTRY.0),
    }
    inline::inline_functions(&mut model)?;
    let mut document = import::import(model, reading.sizes, reading.path)?;
    sources::add(&mut document);
    let mut graph = load(&mut document, reading, |document, fault| {
        blame(document, &fault.path, fault.error)
    })?;
    import::keep_declared_types(&mut graph, &document);
    Ok(graph)
}

fn write(graph: &Graph, writing: &mut Writing) -> Result<()> {
    let graph = lowered(graph)?;
    let mut document = dump(&graph);
    sources::forget_evident(&mut document);
    place_weights(&mut document, writing, Embedding::Binary)?;
    writing.pieces = encode(document, &graph)?;
    Ok(())
}

/// The graph in the ops that ONNX has. That can fail for a plan that was made for another target.
fn lowered(graph: &Graph) -> Result<Graph> {
    let advise = |error: Error| error.with_help("plan with `--target onnxruntime`, which knows what ONNX can take");
    let mut lowered = graph.clone();
    if unplan(&mut lowered.edit()).map_err(advise)? > 0 {
        Repertoire::of(graph, Target::arena())
            .require_all(&lowered)
            .map_err(advise)?;
    }
    replace_untaken_faults(&mut lowered.edit());
    lowered.edit().clear_storage();
    Ok(lowered)
}

/// The model in pieces, so that its weights need not be copied. `graph` is the one that the document describes.
fn encode(document: Document, graph: &Graph) -> Result<Vec<Bytes>> {
    let mut model = export::export(document, graph)?;
    let mut graph = model.graph.take().unwrap_or_default();
    let initializers = take(&mut graph.initializer);
    let mut graph = vec![graph.encode_to_vec().into()];
    for mut tensor in initializers {
        let data = tensor
            .raw_data
            .take()
            .map(|data| field(proto::Tensor::RAW_DATA, vec![data]));
        let pieces = [tensor.encode_to_vec().into()]
            .into_iter()
            .chain(data.into_iter().flatten());
        graph.extend(field(proto::Graph::INITIALIZER, pieces.collect()));
    }
    // The opsets go last, as other writers have them, so that a file that is cut short lacks them.
    let end = proto::Model {
        opset_import: take(&mut model.opset_import),
        ..Default::default()
    };
    let [start, end] = [model, end].map(|part| vec![Bytes::from(part.encode_to_vec())]);
    let pieces = [start, field(proto::Model::GRAPH, graph), end].concat();
    ensure!(
        length(&pieces) <= MAX_FILE_BYTES,
        "the nodes alone take more than the 2 GiB that a model may have"
    );
    Ok(pieces)
}

fn length(pieces: &[Bytes]) -> u64 {
    pieces.iter().map(|piece| piece.len() as u64).sum()
}

/// The pieces as one length-delimited field, whose number is below 16.
fn field(number: u8, mut pieces: Vec<Bytes>) -> Vec<Bytes> {
    let mut head = vec![number << 3 | 2];
    prost::encoding::encode_varint(length(&pieces), &mut head);
    pieces.insert(0, head.into());
    pieces
}

/// The error, with the nodes and weights on the way to it. They stand in for the lines of a text file.
fn blame(document: &Document, path: &[Segment], error: Error) -> Error {
    let Some((Segment::Key(list), [Segment::Index(index), rest @ ..])) = path.split_first() else {
        return error;
    };
    match (list.as_str(), rest) {
        ("weights", _) => error.within(format!("the initializer `{}`", document.weights[*index].name)),
        ("nodes", _) => {
            let node = &document.nodes[*index];
            let error = match rest {
                [Segment::Key(_), Segment::Key(body), path @ ..] if node.bodies.0.contains_key(body) => {
                    blame(&node.bodies.0[body], path, error).within(body)
                }
                _ => error,
            };
            error.within(format!(
                "node `{}`",
                node.name.as_ref().or(node.outputs.first()).unwrap_or(&node.op)
            ))
        }
        _ => error,
    }
}

/// Whether the file names the dimensions of a value of its main graph, so that a runtime knows them ahead.
pub(crate) fn is_declared(graph: &Graph, value: ValueId) -> bool {
    let declared = graph.metadata().get(&format!("onnx.type.{}", graph.name_of(value)));
    declared.is_some_and(|text| !text.contains('?'))
}
