//! The verifier. In a valid graph:
//!
//! - every value is defined before it is read, and every output is defined;
//! - claims and decisions name operands and outputs that exist;
//! - every subgraph is valid, and has one capture of the right type for each of its node's;
//! - every node's output types are those that its op infers;
//! - each state is updated by one output of its own type.
//!
//! Whether the decisions on storage are *sound* is for the [checker](crate::check) to say.

use std::collections::BTreeSet;

use super::{DType, Dim, Graph, Node, NodeId, Origin, Share, ValueId};
use crate::op::infer;
use crate::{Error, Result, bail, ensure};

/// The most bytes that all values together may take, which leaves sums and differences of sizes room in an `i64`.
const MAX_TOTAL_BYTES: u64 = 1 << 61;
/// The most unbound dimensions that an error explains.
const MAX_EXPLAINED: usize = 10;

impl Graph {
    /// Checks the structure of the graph. [`Editor::finish`](super::Editor::finish) checks its types as well.
    pub fn verify(&self) -> Result<()> {
        let mut is_defined = self.value_map(false);
        self.inputs.iter().chain(&self.weights).chain(&self.captures).for_each(|&value| is_defined[value] = true);
        for (id, node) in self.nodes() {
            for (_, value) in node.reads() {
                ensure!(is_defined.contains(value), "`{}` reads a value of another graph", self.label(id));
                ensure!(
                    is_defined[value],
                    "`{}` reads `{}`, {}",
                    self.label(id),
                    self.name_of(value),
                    self.absence(value)
                );
            }
            self.verify_node(node).map_err(|error| self.blame(id, error))?;
            node.results().for_each(|(_, value)| is_defined[value] = true);
        }
        if let Some(&output) = self.outputs.iter().find(|&&output| !is_defined[output]) {
            bail!("the output `{}` was removed", self.name_of(output));
        }
        let mut updated = BTreeSet::new();
        for (&output, &state) in &self.updates {
            let (new, old) = (self.name_of(output), self.name_of(state));
            ensure!(self.is_output(output), "`{new}` updates `{old}`, but is not an output");
            let is_source = matches!(self.origin(state), Origin::Input | Origin::Weight(_)) && is_defined[state];
            ensure!(is_source, "`{new}` updates `{old}`, which is neither an input nor a weight");
            ensure!(updated.insert(state), "`{old}` is updated twice");
            let (new_type, old_type) = (self.type_of(output), self.type_of(state));
            ensure!(new_type == old_type, "`{new}` is {new_type}, and cannot update `{old}`, which is {old_type}");
        }
        Ok(())
    }

    fn absence(&self, value: ValueId) -> &'static str {
        match self.producer(value) {
            Some(node) if !self.steps[node].is_removed => "which is computed later",
            _ => "which was removed",
        }
    }

    fn blame(&self, id: NodeId, error: Error) -> Error {
        error.within(format!("{} `{}`", self.node(id).op, self.label(id)))
    }

    fn verify_node(&self, node: &Node) -> Result<()> {
        let views = node.claims.views.iter().map(|(&output, &slot)| (output, Share::View(slot)));
        let overwrites =
            node.claims.may_overwrite.iter().chain(&node.assembled).map(|&slot| (0, Share::Overwrite(slot)));
        for (output, share) in
            views.chain(overwrites).chain(node.shares.iter().map(|(&output, &share)| (output, share)))
        {
            let Some(value) = node.output(output) else { bail!("it has no output {output} to share bytes") };
            let has_partner = match share {
                Share::View(slot) | Share::Overwrite(slot) => node.operand(slot).is_some(),
                Share::State => self.updates.contains_key(&value),
            };
            ensure!(has_partner, "`{}` shares bytes with a value that is not an operand", self.name_of(value));
        }
        ensure!(
            node.claims.cost.is_none_or(|cost| cost.is_finite() && cost >= 0.0),
            "its cost is negative or not finite"
        );
        ensure!(
            (node.claims.workspace == 0 && node.bodies.is_empty()) || node.results().next().is_some(),
            "a node with a workspace or a subgraph needs an output"
        );
        for (name, body) in &node.bodies {
            let inner = body.captures.iter().map(|&value| body.type_of(value));
            let outer = node.captures.iter().map(|&value| self.type_of(value));
            ensure!(inner.eq(outer), "the captures of `{name}` are not those of its node");
            body.verify().map_err(|error| error.within(name))?;
        }
        Ok(())
    }

    /// Holds each node's types to its op's rule, and renews the known contents, which an edit may have outdated.
    pub(super) fn infer_again(&mut self) -> Result<()> {
        for id in self.order() {
            self.renew_bodies(id).map_err(|error| self.blame(id, error))?;
            let node = self.steps[id].node.clone();
            if node.def.is_none() {
                continue;
            }
            let facts = infer(self.site(id), &self.outputs_like(id)).map_err(|error| self.blame(id, error))?;
            for (value, fact) in node.outputs.iter().flatten().zip(facts.into_iter().flatten()) {
                self.facts[*value] = fact;
            }
        }
        Ok(())
    }

    /// Whether a node's op derives all of its outputs' types, so that a file need not give them.
    #[doc(hidden)]
    pub fn infers_types(&self, id: NodeId) -> bool {
        let outputs = self.node(id).outputs();
        let names: Vec<_> =
            outputs.iter().map(|output| output.map_or("", |value| self.name_of(value)).into()).collect();
        let Ok(facts) = infer(self.site(id), &names) else { return false };
        outputs.iter().flatten().zip(facts.iter().flatten()).all(|(&value, fact)| *self.type_of(value) == fact.ty)
    }

    fn renew_bodies(&mut self, id: NodeId) -> Result<()> {
        let node = self.steps[id].node.clone();
        for (name, body) in &node.bodies {
            let pairs = || body.captures.iter().zip(&node.captures);
            if pairs().any(|(&inner, &outer)| body.facts[inner] != self.facts[outer]) {
                let mut renewed = Graph::clone(body);
                pairs().for_each(|(&inner, &outer)| renewed.facts[inner] = self.facts[outer].clone());
                renewed.infer_again().map_err(|error| error.within(name))?;
                std::sync::Arc::make_mut(&mut self.steps[id].node).bodies.insert(name.clone(), renewed.into());
            }
        }
        Ok(())
    }

    /// The names of the dimensions, here and in subgraphs: those that need a size, and those with an upper bound.
    pub fn dimension_names(&self) -> (BTreeSet<String>, BTreeSet<String>) {
        let (mut plain, mut bounded) = Default::default();
        for graph in self.with_bodies() {
            let dims = graph.values().flat_map(|value| graph.type_of(value).shape.iter());
            dims.for_each(|dim| dim.collect_names(&mut plain, &mut bounded));
        }
        (plain, bounded)
    }

    /// Checks that every value has a size, and that all of them together fit in 64 bits with room to spare.
    ///
    /// The error comes with the value at fault, which may belong to a subgraph.
    pub fn require_sizes(&self) -> Result<(), (String, Error)> {
        let mut total = 0_u64;
        for graph in self.with_bodies() {
            for value in graph.values() {
                let workspace = graph.producer(value).map_or(0, |node| graph.node(node).claims.workspace);
                let bytes = graph.type_of(value).bytes_at(&graph.sizes).unwrap_or(u64::MAX);
                total = total.saturating_add(bytes).saturating_add(workspace);
                if total > MAX_TOTAL_BYTES {
                    return Err((graph.name_of(value).into(), self.why_unsized(graph, value)));
                }
            }
        }
        Ok(())
    }

    /// A line on each of these dimensions that no input's shape names, in the order in which they arise.
    fn explain_dimensions(&self, dims: &[String]) -> Vec<String> {
        let (mut open, mut lines): (BTreeSet<_>, _) = (dims.iter().map(String::as_str).collect(), Vec::new());
        for (graph, value) in self.with_bodies().into_iter().flat_map(|graph| graph.values().map(move |v| (graph, v))) {
            let (name, ty) = (graph.name_of(value), graph.type_of(value));
            for (axis, dim) in ty.shape.iter().enumerate() {
                let Some(dim) = dim.name().filter(|dim| open.remove(dim)) else { continue };
                let from = graph.producer(value).map(|id| format!(" (from {})", graph.node(id).op)).unwrap_or_default();
                let meaning = if ty.dtype == DType::Opaque {
                    format!("the size in bytes of `{name}`{from}, which the file does not type as an array of numbers")
                } else if !from.is_empty() || !std::ptr::eq(graph, self) {
                    format!("axis {axis} of `{name}`{from}, known only when the graph runs: give its upper bound")
                } else if dim == format!("{name}.{axis}") {
                    format!("axis {axis} of `{name}`, which has no name")
                } else {
                    continue;
                };
                lines.push(format!("\n  `{dim}` is {meaning}"));
            }
        }
        lines
    }

    /// The unbound dimensions to ask for now, and the number of others, which the answer may settle.
    fn dimensions_to_ask_for(&self) -> (Vec<String>, usize) {
        let mut unbound = self.dimension_names().0;
        unbound.retain(|dim| !self.sizes.contains_key(dim));
        let names_in = |dim: &Dim| {
            let mut plain = BTreeSet::new();
            dim.collect_names(&mut plain, &mut BTreeSet::new());
            plain
        };
        // Exporters name dimensions by formulas, such as `past + 1`.
        let is_formula = |name: &String| {
            let parts = name.parse().map(|dim| names_in(&dim)).unwrap_or_default();
            parts.iter().any(|part| part.len() < name.len() && unbound.contains(part))
        };
        let mut asked: Vec<_> = unbound.iter().filter(|name| !is_formula(name)).cloned().collect();
        let of_inputs: BTreeSet<_> =
            self.inputs.iter().flat_map(|&input| self.type_of(input).shape.iter()).flat_map(names_in).collect();
        if asked.len() > MAX_EXPLAINED && asked.iter().any(|name| of_inputs.contains(name)) {
            asked.retain(|name| of_inputs.contains(name));
        }
        let deferred = unbound.len() - asked.len();
        (asked, deferred)
    }

    fn why_unsized(&self, graph: &Self, value: ValueId) -> Error {
        let (name, ty) = (graph.name_of(value), graph.type_of(value));
        let (unbound, deferred) = self.dimensions_to_ask_for();
        if !unbound.is_empty() {
            let flag = |dim: &String| match Dim::named(dim).to_string() == *dim {
                true => format!("--dim {dim}=N"),
                false => format!("--dim '{}=N'", dim.replace('\'', r"'\''")),
            };
            let flags: Vec<_> = unbound.iter().map(flag).collect();
            let mut names: Vec<_> = unbound.iter().take(MAX_EXPLAINED).map(|dim| format!("`{dim}`")).collect();
            names
                .extend((unbound.len() > MAX_EXPLAINED).then(|| format!("and {} more", unbound.len() - MAX_EXPLAINED)));
            let noun = if names.len() == 1 { "dimension" } else { "dimensions" };
            let error = Error::new(format!("unbound {noun} {}: there is no size to plan for", names.join(", ")));
            let origins = self.explain_dimensions(&unbound).into_iter().take(MAX_EXPLAINED);
            let rest = (deferred > 0).then(|| format!("\n  {deferred} more may follow from these"));
            return error.with_help(format!("add {}{}", flags.join(" "), origins.chain(rest).collect::<String>()));
        }
        match ty.shape.iter().find(|dim| dim.at(&graph.sizes).is_some_and(|size| size < 0)) {
            Some(dim) => Error::new(format!("`{name}` is {ty}, and {dim} is negative at these sizes")),
            None => Error::new(format!("`{name}` is {ty}, which takes the graph's size past what 64 bits can count"))
                .with_help("all values and workspaces together may take 2^61 bytes"),
        }
    }
}
