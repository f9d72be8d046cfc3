//! The wrapper with which a file switches off ONNX Runtime's memory patterns, and keeps its inputs and outputs.
//!
//! The runtime has no patterns in a subgraph whose node captures a value without a shape. So the whole graph becomes the
//! branch of an `If` that is always taken, and the other branch reads an empty sequence. So does each subgraph, for its own sake.
//! Weights stay outside, where the runtime holds them once. A convolution reads them through a `Reshape`, as in a loop.
//! Single numbers go inside, since some fusions look for them nowhere else.

use std::mem::take;

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{Attribute, Graph, Node, Tensor, TensorType, Type, ValueInfo};
use crate::onnxruntime::unpattern::MARK;

/// ONNX's numbers for element types.
const INT64: i32 = 7;
const BOOL: i32 = 9;

fn marked(kind: &str, name: &str) -> String {
    format!("{MARK}{kind}/{name}")
}

fn node(op: &str, inputs: &[&str], output: &str, attribute: Vec<Attribute>) -> Node {
    Node {
        op_type: op.into(),
        input: inputs.iter().map(|&name| name.into()).collect(),
        output: vec![output.into()],
        attribute,
        ..Node::default()
    }
}

fn attribute(name: &str, kind: i32) -> Attribute {
    Attribute {
        name: name.into(),
        kind,
        ..Attribute::default()
    }
}

fn cast(input: &str, output: &str, to: i32) -> Node {
    let to = Attribute {
        i: Some(to.into()),
        ..attribute("to", Attribute::INT)
    };
    node("Cast", &[input], output, vec![to])
}

fn branch(name: &str, graph: Graph) -> Attribute {
    Attribute {
        g: Some(graph.into()),
        ..attribute(name, Attribute::GRAPH)
    }
}

fn bodies(node: &mut Node) -> impl Iterator<Item = &mut Graph> {
    node.attribute
        .iter_mut()
        .filter_map(|attribute| attribute.g.as_deref_mut())
}

/// Renames values wherever they are written or read.
fn rename(graph: &mut Graph, renamed: &dyn Fn(&str) -> Option<String>) {
    let infos = graph
        .input
        .iter_mut()
        .chain(&mut graph.output)
        .chain(&mut graph.value_info);
    let mut names: Vec<_> = infos.map(|info| &mut info.name).collect();
    for Node {
        input,
        output,
        attribute,
        ..
    } in &mut graph.node
    {
        names.extend(input.iter_mut().chain(output));
        for body in attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
            rename(body, renamed);
        }
    }
    for name in names {
        if let Some(new) = renamed(name) {
            *name = new;
        }
    }
}

fn read_in_bodies(graph: &mut Graph, sequence: &str, count: &mut usize) {
    for owner in &mut graph.node {
        let is_control_flow = matches!(owner.op_type.as_str(), "If" | "Loop" | "Scan");
        for body in bodies(owner) {
            read_in_bodies(body, sequence, count);
            if is_control_flow {
                *count += 1;
                body.node.push(node(
                    "SequenceLength",
                    &[sequence],
                    &marked("length", &count.to_string()),
                    Vec::new(),
                ));
            }
        }
    }
}

/// The nodes, with a `Reshape` before each convolution's weights.
fn with_own_filters(nodes: Vec<Node>, weights: &[Tensor]) -> Vec<Node> {
    let shapes: FxHashMap<_, _> = weights
        .iter()
        .map(|weight| (weight.name.as_str(), &weight.dims))
        .collect();
    let mut owned = FxHashSet::default();
    let mut result = Vec::new();
    for mut reader in nodes {
        for name in reader.input.iter_mut().skip(1).filter(|_| reader.op_type == "Conv") {
            let Some(dims) = shapes.get(name.as_str()) else {
                continue;
            };
            let own = marked("own", name);
            if owned.insert(own.clone()) {
                let list = Tensor {
                    dims: vec![dims.len() as i64],
                    data_type: INT64,
                    int64_data: dims.to_vec(),
                    ..Tensor::default()
                };
                let value = Attribute {
                    t: Some(list.into()),
                    ..attribute("value", Attribute::TENSOR)
                };
                let shape = marked("shape", name);
                result.push(node("Constant", &[], &shape, vec![value]));
                result.push(node("Reshape", &[name, &shape], &own, Vec::new()));
            }
            *name = own;
        }
        result.push(reader);
    }
    result
}

pub fn wrap(graph: &mut Graph) {
    let mut computed: FxHashSet<_> = graph.node.iter().flat_map(|node| &node.output).collect();
    let outputs: Vec<_> = graph
        .output
        .iter()
        .filter(|output| computed.remove(&output.name))
        .cloned()
        .collect();
    let names: Vec<_> = outputs.iter().map(|output| output.name.clone()).collect();
    if names.is_empty() {
        return;
    }
    let [sequence, length, unused, is_long] =
        ["sequence", "length", "unused", "is_long"].map(|name| format!("{MARK}{name}"));

    let mut never = Graph {
        name: "never".into(),
        node: vec![node("SequenceLength", &[&sequence], &unused, Vec::new())],
        ..Graph::default()
    };
    for output in &outputs {
        let elem_type = output
            .ty
            .as_ref()
            .and_then(|ty| ty.tensor.as_ref())
            .map_or(0, |tensor| tensor.elem_type);
        let name = marked("never", &output.name);
        never.node.push(cast(&unused, &name, elem_type));
        let ty = Type {
            tensor: Some(TensorType { elem_type, shape: None }),
            ..Type::default()
        };
        never.output.push(ValueInfo {
            name,
            ty: Some(ty),
            ..ValueInfo::default()
        });
    }

    let nodes = with_own_filters(take(&mut graph.node), &graph.initializer);
    let listed: FxHashSet<_> = graph.input.iter().chain(&graph.output).map(|info| &info.name).collect();
    let is_number = |weight: &Tensor| {
        weight.dims.iter().all(|&size| size == 1) && !weight.is_external && !listed.contains(&weight.name)
    };
    let (numbers, weights) = take(&mut graph.initializer).into_iter().partition(is_number);
    graph.initializer = weights;
    let stored: FxHashSet<_> = graph.initializer.iter().map(|weight| &weight.name).collect();
    let (outer_infos, inner_infos) = take(&mut graph.value_info)
        .into_iter()
        .partition(|info| stored.contains(&info.name));
    let mut always = Graph {
        name: "model".into(),
        node: nodes,
        initializer: numbers,
        output: outputs,
        value_info: inner_infos,
        ..Graph::default()
    };
    rename(&mut always, &|name| {
        names
            .iter()
            .any(|output| output == name)
            .then(|| marked("result", name))
    });
    read_in_bodies(&mut always, &sequence, &mut 0);

    let mut choice = node(
        "If",
        &[&is_long],
        "",
        vec![branch("then_branch", never), branch("else_branch", always)],
    );
    choice.output = names;
    graph.value_info = outer_infos;
    graph.node = vec![
        node("SequenceEmpty", &[], &sequence, Vec::new()),
        node("SequenceLength", &[&sequence], &length, Vec::new()),
        cast(&length, &is_long, BOOL),
        choice,
    ];
}

/// The graph within the wrapper, if wrapping that gives just this graph.
pub fn unwrapped(wrapped: &Graph) -> Option<Graph> {
    wrapped.node.first()?.output.first()?.strip_prefix(MARK)?;
    let mut inner = Graph::clone(wrapped.node.last()?.attribute.last()?.g.as_deref()?);
    let results = marked("result", "");
    rename(&mut inner, &|name| Some(name.strip_prefix(&results)?.into()));
    strip(&mut inner);
    let filters = marked("own", "");
    rename(&mut inner, &|name| Some(name.strip_prefix(&filters)?.into()));
    let mut graph = wrapped.clone();
    graph.node = inner.node;
    graph.initializer.extend(inner.initializer);
    graph.value_info.extend(inner.value_info);

    let mut again = graph.clone();
    wrap(&mut again);
    // A NaN among the attributes is not equal to itself, but is written alike.
    let written = |graph: &Graph| graph.node.iter().map(Node::encode_to_vec).collect::<Vec<_>>();
    (written(&again) == written(wrapped)).then_some(graph)
}

fn strip(graph: &mut Graph) {
    graph
        .node
        .retain(|node| !node.output.iter().any(|name| name.starts_with(MARK)));
    for body in graph.node.iter_mut().flat_map(bodies) {
        strip(body);
    }
}
