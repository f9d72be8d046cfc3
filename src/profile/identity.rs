//! Which graph a profile belongs to.

use std::hash::{Hash, Hasher};

use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// FNV-1a, whose results are kept in files and so must not change with a library's version.
pub(crate) struct StableHasher(u64);

impl Default for StableHasher {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl Hasher for StableHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Tells a graph from others: by its nodes, their order and its sizes, but not by its storage or its weights' data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GraphIdentity {
    /// The graph's name, for messages.
    pub name: String,
    /// A hash of its interface and its nodes.
    pub fingerprint: String,
    /// The sizes that it ran at.
    pub dims: Sizes,
}

impl GraphIdentity {
    /// The identity of a graph.
    pub fn of(graph: &Graph) -> Self {
        let mut hasher = StableHasher::default();
        for graph in graph.with_bodies() {
            for &source in graph.inputs().iter().chain(graph.weights()) {
                (graph.name_of(source), graph.type_of(source).to_string()).hash(&mut hasher);
            }
            for (_, node) in graph.nodes() {
                (&node.op, &node.attrs).hash(&mut hasher);
                node.reads().chain(node.results()).for_each(|(_, value)| graph.name_of(value).hash(&mut hasher));
            }
        }
        Self {
            name: graph.name().into(),
            fingerprint: format!("{:016x}", hasher.finish()),
            dims: graph.sizes().clone(),
        }
    }

    /// Refuses to let a profile of this graph stand for `other`.
    pub(super) fn require(&self, other: &Self) -> Result<()> {
        if self.fingerprint != other.fingerprint {
            let name = if self.name == other.name || self.name.is_empty() {
                String::new()
            } else {
                format!(", `{}`", self.name)
            };
            let error = Error::new(format!("the profile belongs to another graph{name}"));
            return Err(error.with_help("`lowtide run --profile` on this very graph makes one"));
        }
        let mut sizes = self.dims.iter().filter_map(|(name, own)| Some((name, own, other.dims.get(name)?)));
        match sizes.find(|(_, own, theirs)| own != theirs) {
            Some((name, own, theirs)) => {
                Err(Error::new(format!("the profile was measured at {name}={own}, not {theirs}")))
            }
            None => Ok(()),
        }
    }
}
