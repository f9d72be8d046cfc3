//! Replaces each call of a local function with the function's nodes, as runtimes do, so that their memory is seen.

use std::mem::take;

use lowtide_core::{Result, ensure};
use lowtide_formats::limits::require_nodes;
use rustc_hash::FxHashMap;

use super::proto::{Attribute, Function, Graph, Model, Node, ValueInfo};

/// How deep calls and subgraphs may nest.
const MAX_DEPTH: usize = 100;

pub fn inline_functions(model: &mut Model) -> Result<()> {
    let functions = take(&mut model.functions);
    for import in functions.iter().flat_map(|function| &function.opset_import) {
        if model.opset_import.iter().all(|own| own.domain != import.domain) {
            // The standard domain has two names, and the model's own version of it must come last.
            model.opset_import.insert(0, import.clone());
        }
    }
    let functions: FxHashMap<_, _> = functions
        .iter()
        .map(|f| ([&f.domain, &f.name, &f.overload], f))
        .collect();
    let mut inliner = Inliner {
        functions,
        calls: 0,
        nodes: 0,
    };
    if let Some(graph) = &mut model.graph {
        inliner.expand(graph, 0)?;
    }
    Ok(())
}

struct Inliner<'a> {
    functions: FxHashMap<[&'a String; 3], &'a Function>,
    calls: usize,
    nodes: usize,
}

impl Inliner<'_> {
    fn expand(&mut self, graph: &mut Graph, depth: usize) -> Result<()> {
        let mut pending: Vec<_> = take(&mut graph.node)
            .into_iter()
            .rev()
            .map(|node| (node, depth))
            .collect();
        while let Some((mut node, depth)) = pending.pop() {
            let Some(&function) = self.functions.get(&[&node.domain, &node.op_type, &node.overload]) else {
                let bodies = node.attribute.iter_mut().flat_map(|attribute| &mut attribute.g);
                for body in bodies {
                    self.expand(body, depth + 1)?;
                }
                graph.node.push(node);
                continue;
            };
            let name = &function.name;
            ensure!(
                depth < MAX_DEPTH,
                "the function `{name}` calls itself, or is nested over {MAX_DEPTH} deep"
            );
            self.calls += 1;
            self.nodes += function.node.len();
            // A few functions that each call the next twice would otherwise fill any memory.
            require_nodes(self.nodes).map_err(|error| error.within("with its functions inlined"))?;
            let body = Call::body(function, &node, format!("{name}#{}/", self.calls));
            pending.extend(body.node.into_iter().rev().map(|node| (node, depth + 1)));
            graph.value_info.extend(body.value_info);
        }
        Ok(())
    }
}

/// One call, which puts its own names and attributes into a copy of the function.
struct Call<'a> {
    names: FxHashMap<&'a str, &'a str>,
    attributes: FxHashMap<&'a str, &'a Attribute>,
    prefix: String,
}

impl<'a> Call<'a> {
    fn body(function: &'a Function, node: &'a Node, prefix: String) -> Graph {
        let given = node.input.iter().map(String::as_str).chain(std::iter::repeat(""));
        let mut names: FxHashMap<_, _> = function.input.iter().map(String::as_str).zip(given).collect();
        let mut copies = Vec::new();
        for (formal, actual) in function
            .output
            .iter()
            .zip(&node.output)
            .filter(|(_, actual)| !actual.is_empty())
        {
            let source = *names.entry(formal).or_insert(actual);
            if source != actual {
                copies.push(Node::identity(source.into(), actual.clone()));
            }
        }
        let attributes = function
            .attribute_proto
            .iter()
            .chain(&node.attribute)
            .map(|a| (a.name.as_str(), a))
            .collect();
        let is_inner = |info: &&ValueInfo| !function.input.contains(&info.name);
        let value_info = function.value_info.iter().filter(is_inner).cloned().collect();
        let mut body = Graph {
            node: function.node.clone(),
            value_info,
            ..Graph::default()
        };
        Self {
            names,
            attributes,
            prefix,
        }
        .apply(&mut body);
        body.node.extend(copies);
        body
    }

    fn rename(&self, name: &mut String) {
        match self.names.get(name.as_str()) {
            Some(&actual) => *name = actual.into(),
            None if name.is_empty() => {}
            None => name.insert_str(0, &self.prefix),
        }
    }

    fn apply(&self, graph: &mut Graph) {
        // What a function names `n` may have another size at each call.
        let infos = graph
            .input
            .iter_mut()
            .chain(&mut graph.output)
            .chain(&mut graph.value_info);
        let shapes = infos.filter_map(|info| info.ty.as_mut()?.tensor.as_mut()?.shape.as_mut());
        for dim in shapes.flat_map(|shape| &mut shape.dim) {
            dim.dim_param.clear();
        }

        let infos = graph
            .input
            .iter_mut()
            .chain(&mut graph.output)
            .chain(&mut graph.value_info);
        let sparse = graph.sparse_initializer.iter_mut().map(|sparse| &mut sparse.values);
        let weights = graph
            .initializer
            .iter_mut()
            .chain(sparse)
            .map(|tensor| &mut tensor.name);
        for name in infos.map(|info| &mut info.name).chain(weights) {
            self.rename(name);
        }
        for node in &mut graph.node {
            for name in node.input.iter_mut().chain(&mut node.output) {
                self.rename(name);
            }
            if !node.name.is_empty() {
                node.name.insert_str(0, &self.prefix);
            }
            let resolve = |mut attribute: Attribute| {
                if attribute.ref_attr_name.is_empty() {
                    if let Some(body) = &mut attribute.g {
                        self.apply(body);
                    }
                    return Some(attribute);
                }
                let given = *self.attributes.get(attribute.ref_attr_name.as_str())?;
                Some(Attribute {
                    name: attribute.name,
                    ..given.clone()
                })
            };
            node.attribute = take(&mut node.attribute).into_iter().filter_map(resolve).collect();
        }
    }
}
