//! Works out which layer each node belongs to, and where it was written. ONNX has no field for either.
//!
//! A scope comes from the exporter's metadata, else from the node's name, else from the name of a weight that it is the
//! first to read. A node that has none of these follows the last node that it reads from.

use lowtide_formats::document::{Document, NodeEntry};
use rustc_hash::{FxHashMap, FxHashSet};

/// Gives each node the scope and the location that the model shows, unless it states its own.
pub fn add(document: &mut Document) {
    Finder::default().visit(document, &|node, scope, location| {
        node.scope = node.scope.take().or(scope);
        node.location = node.location.take().or(location);
    });
}

/// Drops those that [`add`] will find again, so that a model is written as it was read.
pub fn forget_evident(document: &mut Document) {
    Finder::default().visit(document, &|node, scope, location| {
        node.scope.take_if(|own| Some(&*own) == scope.as_ref());
        node.location.take_if(|own| Some(&*own) == location.as_ref());
    });
}

/// Takes a node with the scope and the location that were found for it.
type Visitor = dyn Fn(&mut NodeEntry, Option<String>, Option<String>);

#[derive(Default)]
struct Finder {
    /// A weight that several layers share is named after the first.
    unread_weights: FxHashSet<String>,
    /// For each result, how many nodes came before it, and the scope that its readers follow it into.
    trail: FxHashMap<String, (usize, String)>,
    nodes_seen: usize,
}

impl Finder {
    fn visit(&mut self, document: &mut Document, visitor: &Visitor) {
        self.unread_weights
            .extend(document.weights.iter().map(|weight| weight.name.clone()));
        for node in &mut document.nodes {
            let scope = self.scope(node).filter(|scope| !scope.is_empty());
            let location = location(node);
            visitor(node, scope, location);
            for body in node.bodies.0.values_mut() {
                self.visit(body, visitor);
            }
        }
    }

    /// The empty scope is that of the model itself.
    fn scope(&mut self, node: &NodeEntry) -> Option<String> {
        let of_weight = self.scope_of_weights(node);
        let (scope, for_readers) = match scope_in_metadata(node).or_else(|| scope_in_names(node)).or(of_weight) {
            Some(scope) => (scope.clone(), around(&scope).to_owned()),
            None => {
                let (_, scope) = node.inputs.iter().filter_map(|name| self.trail.get(name)).max()?;
                (scope.clone(), scope.clone())
            }
        };
        self.nodes_seen += 1;
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            self.trail.insert(name.clone(), (self.nodes_seen, for_readers.clone()));
        }
        Some(scope)
    }

    fn scope_of_weights(&mut self, node: &NodeEntry) -> Option<String> {
        let mut scope = None;
        for name in &node.inputs {
            if self.unread_weights.remove(name) && scope.is_none() {
                // In `input.3`, the number only tells two values apart.
                let dotted = name.rsplit_once('.').filter(|(_, role)| role.parse::<u64>().is_err());
                let dotted = dotted.map(|(layer, _)| layer.to_owned());
                scope = scope_of_path(name).or(dotted).filter(|scope| !scope.is_empty());
            }
        }
        scope
    }
}

/// What comes after `block.0.conv` without a name of its own is an activation or a sum in `block.0`. So is what comes
/// after `block.0.shortcut.1`, since the list that ends there has no node of its own.
fn around(scope: &str) -> &str {
    let is_numbered = |scope: &str| scope.rsplit('.').next().is_some_and(|last| last.parse::<u64>().is_ok());
    let parent = |scope| str::rsplit_once(scope, '.').map_or(scope, |(parent, _)| parent);
    let grandparent = parent(parent(scope));
    if is_numbered(scope) && !is_numbered(parent(scope)) && is_numbered(grandparent) {
        grandparent
    } else {
        parent(scope)
    }
}

/// PyTorch lists the modules around a node, and then the node: `['', 'block', 'block.conv', 'conv2d']`, and likewise
/// `: Net/block: Block/block.conv: Conv2d/conv2d: aten.conv2d`.
fn scope_in_metadata(node: &NodeEntry) -> Option<String> {
    let metadata = &node.metadata.0;
    let listed = || metadata.get("pkg.torch.onnx.name_scopes")?.rsplit(", ").nth(1);
    let nested = || Some(metadata.get("namespace")?.rsplit('/').nth(1)?.split_once(": ")?.0);
    let module = listed().or_else(nested)?;
    Some(module.trim_matches(['[', '\'', '"']).into())
}

/// An optimizer that renames a node leaves its result the name that the exporter gave it.
fn scope_in_names(node: &NodeEntry) -> Option<String> {
    let result = node.outputs.first().filter(|name| name.starts_with('/'));
    node.name.iter().chain(result).find_map(|name| scope_of_path(name))
}

/// The layer in a path such as `/features/features.7/conv/Conv`, in which a list's name is repeated before each index.
fn scope_of_path(name: &str) -> Option<String> {
    // TensorFlow joins the names of the nodes that it has fused.
    let first = name.split(';').next()?;
    let (path, _) = first.rsplit_once('/')?;
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/').filter(|part| !part.is_empty()) {
        parts.pop_if(|list| part.strip_prefix(*list).is_some_and(|index| index.starts_with('.')));
        parts.push(part);
    }
    Some(parts.join("."))
}

/// The innermost frame of the node's stack trace that is not within PyTorch, as `model.py:15`.
fn location(node: &NodeEntry) -> Option<String> {
    let lines = |key| node.metadata.0.get(key).into_iter().flat_map(|trace| trace.lines());
    let traced = lines("pkg.torch.onnx.stack_trace").rev().filter_map(python_frame);
    let scripted = lines("onnx.doc_string").filter_map(script_frame);
    let (path, line) = traced
        .chain(scripted)
        .find(|(path, _)| !path.split(['/', '\\']).any(|folder| folder == "torch"))?;
    Some(format!("{}:{line}", path.rsplit(['/', '\\']).next()?))
}

/// `File "model.py", line 15, in forward`
fn python_frame(text: &str) -> Option<(&str, u32)> {
    let (path, rest) = text.trim().strip_prefix("File \"")?.split_once("\", line ")?;
    Some((path, rest.split(',').next()?.parse().ok()?))
}

/// `model.py(15): forward`
fn script_frame(text: &str) -> Option<(&str, u32)> {
    let (path, line) = text.split_once("): ")?.0.rsplit_once('(')?;
    Some((path, line.parse().ok()?))
}
