//! The verifier. In a valid graph:
//!
//! - every value is defined before it is read, and every output is defined;
//! - claims and decisions name operands and outputs that exist;
//! - every subgraph is valid, and has one capture of the right type for each of its node's;
//! - every node's output types are those that its op infers;
//! - every space that is named is declared;
//! - each state is updated by one output of its own type.
//!
//! Whether the decisions on storage are *sound* is for the [checker](crate::check) to say.

use std::collections::BTreeSet;

use super::{Fact, Graph, Node, NodeId, Origin, Share, ValueId};
use crate::op::infer;
use crate::{Error, Result, bail, ensure};

impl Graph {
    /// Checks the structure of the graph. [`Editor::finish`](super::Editor::finish) checks its types as well.
    pub fn verify(&self) -> Result<()> {
        let mut is_defined = self.value_map(false);
        for &value in self.inputs.iter().chain(&self.weights).chain(&self.captures) {
            is_defined[value] = true;
        }
        for (id, node) in self.nodes() {
            for (_, value) in node.reads() {
                ensure!(
                    is_defined.contains(value),
                    "`{}` reads a value of another graph",
                    self.label(id)
                );
                ensure!(
                    is_defined[value],
                    "`{}` reads `{}`, {}",
                    self.label(id),
                    self.name_of(value),
                    self.absence(value)
                );
            }
            self.verify_node(node).map_err(|error| self.blame(id, error))?;
            for (_, value) in node.results() {
                is_defined[value] = true;
            }
        }
        if let Some(&output) = self.outputs.iter().find(|&&output| !is_defined[output]) {
            bail!("the output `{}` was removed", self.name_of(output));
        }
        self.verify_spaces()?;
        ensure!(
            self.slices.iter().all(|&value| self.is_output(value)),
            "only an output can be written into a slice"
        );
        let mut updated = BTreeSet::new();
        for (&output, &state) in &self.updates {
            let new = self.name_of(output);
            let old = self.name_of(state);
            ensure!(self.is_output(output), "`{new}` updates `{old}`, but is not an output");
            let is_source = matches!(self.origin(state), Origin::Input | Origin::Weight(_)) && is_defined[state];
            ensure!(
                is_source,
                "`{new}` updates `{old}`, which is neither an input nor a weight"
            );
            ensure!(updated.insert(state), "`{old}` is updated twice");
            let new_type = self.type_of(output);
            let old_type = self.type_of(state);
            ensure!(
                new_type == old_type,
                "`{new}` is {new_type}, and cannot update `{old}`, which is {old_type}"
            );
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
        let views = node
            .claims
            .views
            .iter()
            .map(|(&output, &slot)| (output, Share::View(slot)));
        let overwrites = node
            .claims
            .may_overwrite
            .iter()
            .chain(&node.assembled)
            .map(|&slot| (0, Share::Overwrite(slot)));
        for (output, share) in views.chain(overwrites).chain(node.shares.iter().copied()) {
            let Some(value) = node.output(output) else {
                bail!("it has no output {output} to share bytes")
            };
            let has_partner = match share {
                Share::View(slot) | Share::Overwrite(slot) => node.operand(slot).is_some(),
                Share::State => self.updates.contains_key(&value),
            };
            ensure!(
                has_partner,
                "`{}` shares bytes with a value that is not an operand",
                self.name_of(value)
            );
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
            self.share_spaces(id);
            self.renew_bodies(id).map_err(|error| self.blame(id, error))?;
            if self.node(id).def.is_none() {
                continue;
            }
            let node = self.steps[id].node.clone();
            let facts = infer(self.site(id), &self.outputs_like(id)).map_err(|error| self.blame(id, error))?;
            for (value, fact) in node.outputs.iter().flatten().zip(facts.into_iter().flatten()) {
                let old = &self.facts[*value];
                // Other operands may let a dimension simplify further, and the types that follow from it would drift.
                let ty = if old.ty.agrees_with(&fact.ty, &self.sizes) {
                    old.ty.clone()
                } else {
                    fact.ty
                };
                let renewed = Fact { ty, ..fact };
                if renewed != *old {
                    self.facts[*value] = renewed;
                }
            }
        }
        Ok(())
    }

    /// Whether a node's op derives all of its outputs' types, so that a file need not give them.
    #[doc(hidden)]
    pub fn infers_types(&self, id: NodeId) -> bool {
        let outputs = self.node(id).outputs();
        let names: Vec<_> = outputs
            .iter()
            .map(|output| output.map_or("", |value| self.name_of(value)).into())
            .collect();
        let Ok(facts) = infer(self.site(id), &names) else {
            return false;
        };
        outputs
            .iter()
            .flatten()
            .zip(facts.iter().flatten())
            .all(|(&value, fact)| *self.type_of(value) == fact.ty)
    }

    fn renew_bodies(&mut self, id: NodeId) -> Result<()> {
        if self.node(id).captures.is_empty() {
            return Ok(());
        }
        let node = self.steps[id].node.clone();
        for (name, body) in &node.bodies {
            let pairs = || body.captures.iter().zip(&node.captures);
            if pairs().any(|(&inner, &outer)| body.facts[inner] != self.facts[outer]) {
                let mut renewed = Graph::clone(body);
                for (&inner, &outer) in pairs() {
                    renewed.facts[inner] = self.facts[outer].clone();
                }
                renewed.infer_again().map_err(|error| error.within(name))?;
                std::sync::Arc::make_mut(&mut self.steps[id].node)
                    .bodies
                    .insert(name.clone(), renewed.into());
            }
        }
        Ok(())
    }
}
