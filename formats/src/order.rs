//! Resolves what each node of a document reads, and sorts the nodes that are listed too early.

use lowtide_core::Error;
use lowtide_core::op::OpDef;
use rustc_hash::{FxHashMap, FxHashSet};

use super::document::{At, Document, Fault, NodeEntry, route};

impl NodeEntry {
    /// The names that its subgraphs use without defining them, in the order of first use.
    pub(crate) fn captured_names(&self) -> Vec<&str> {
        let (mut captured, mut seen) = (Vec::new(), FxHashSet::default());
        for body in self.bodies.0.values() {
            let defined: FxHashSet<_> =
                body.source_names().chain(body.nodes.iter().flat_map(Self::output_names)).collect();
            let used = body.nodes.iter().flat_map(Self::used_names).chain(body.outputs.iter().map(String::as_str));
            captured.extend(used.filter(|name| !defined.contains(name) && seen.insert(*name)));
        }
        captured
    }

    fn used_names(&self) -> Vec<&str> {
        self.inputs.iter().map(String::as_str).filter(|name| !name.is_empty()).chain(self.captured_names()).collect()
    }

    fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }
}

impl Document {
    fn source_names(&self) -> impl Iterator<Item = &str> {
        self.inputs
            .iter()
            .map(|input| input.name.as_str())
            .chain(self.weights.iter().map(|weight| weight.name.as_str()))
    }

    /// The node that defines each name; `None` for inputs and weights.
    pub(crate) fn definitions(&self) -> Result<FxHashMap<&str, Option<usize>>, Fault> {
        let mut definitions = FxHashMap::default();
        let mut define = |name, node| match definitions.insert(name, node) {
            _ if str::is_empty(name) => Err(Error::new("an input or a weight needs a name")),
            Some(_) => Err(Error::new(format!("the value `{name}` is defined twice"))),
            None => Ok(()),
        };
        for (index, input) in self.inputs.iter().enumerate() {
            define(input.name.as_str(), None).at(route!["inputs", index, "name"])?;
        }
        for (index, weight) in self.weights.iter().enumerate() {
            define(weight.name.as_str(), None).at(route!["weights", index, "name"])?;
        }
        for (index, node) in self.nodes.iter().enumerate() {
            for (output, name) in node.outputs.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
                define(name.as_str(), Some(index)).at(route!["nodes", index, "out", output])?;
            }
        }
        Ok(definitions)
    }

    /// The positions of the nodes in an order in which they can run, as near to the listed one as can be.
    pub(crate) fn sorted_nodes(&self, definitions: &FxHashMap<&str, Option<usize>>) -> Result<Vec<usize>, Fault> {
        let producers =
            |node: &NodeEntry| node.used_names().into_iter().filter_map(|name| *definitions.get(name)?).collect();
        let needs: Vec<Vec<usize>> = self.nodes.iter().map(producers).collect();
        // Nodes that may have effects keep their listed order, if the dataflow lets them.
        let (mut with_effects, mut last_effect) = (needs.clone(), None);
        for (index, node) in self.nodes.iter().enumerate() {
            if !node.pure.unwrap_or_else(|| matches!(OpDef::named(&node.op), Ok(Some(_))) && !node.inputs.is_empty()) {
                with_effects[index].extend(last_effect.replace(index));
            }
        }
        sort(&with_effects).or_else(|_| sort(&needs)).or_else(|cycle| {
            let name = |&index: &usize| format!("`{}`", self.nodes[index].output_names().next().unwrap_or_default());
            let mut names: Vec<_> = cycle.iter().take(8).map(name).collect();
            names.extend((cycle.len() > 8).then(|| "...".into()).into_iter().chain([name(&cycle[0])]));
            Err(Error::new(format!("the graph has a cycle: {}", names.join(" needs "))))
                .at(route!["nodes", cycle[0], "in"])
        })
    }
}

/// Each node in turn, after whatever it needs and is still missing; or else a cycle.
fn sort(needs: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    let (mut order, mut is_seen, mut is_done) = (Vec::new(), vec![false; needs.len()], vec![false; needs.len()]);
    for start in 0..needs.len() {
        let mut stack =
            Vec::from_iter((!std::mem::replace(&mut is_seen[start], true)).then(|| (start, needs[start].iter())));
        while let Some((node, rest)) = stack.last_mut() {
            match rest.find(|&&needed| !is_done[needed]) {
                Some(&needed) if std::mem::replace(&mut is_seen[needed], true) => {
                    return Err(stack.into_iter().map(|(node, _)| node).skip_while(|&node| node != needed).collect());
                }
                Some(&needed) => stack.push((needed, needs[needed].iter())),
                None => {
                    is_done[*node] = true;
                    order.push(*node);
                    stack.pop();
                }
            }
        }
    }
    Ok(order)
}
