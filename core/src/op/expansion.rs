//! Replaces nodes with the [forms](super::OpDef::expands) of them that can be cut along more axes.

use super::Site;
use crate::ir::{Editor, NodeId};

impl Site<'_> {
    /// Whether its op has an expansion, which may still turn the node down.
    pub(crate) fn may_expand(&self) -> bool {
        let claims = &self.node().claims;
        self.def().is_some_and(|def| def.expansion.is_some()) && *claims == Default::default()
    }
}

impl Editor<'_> {
    /// Replaces a node with its expansion, and says whether it has one. A failed attempt may leave dead nodes.
    pub fn expand(&mut self, id: NodeId) -> bool {
        let site = self.graph().site(id);
        match site.def().and_then(|def| def.expansion) {
            Some(expand) if site.may_expand() && !site.spans_spaces() => expand(self, id).unwrap_or(false),
            _ => false,
        }
    }

    /// Expands every node, in subgraphs too, and says whether there was any.
    pub(crate) fn expand_all(&mut self) -> bool {
        let mut has_expanded = false;
        for id in self.graph().order() {
            has_expanded |= self.edit_bodies(id, |body| body.expand_all()).contains(&true);
            has_expanded |= self.expand(id);
        }
        has_expanded
    }
}
