//! Which graph a profile belongs to.

use lowtide_core::ir::{Attr, Attrs, Graph, Sizes};
use lowtide_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// FNV-1a. Its results are kept in files, so it avoids `std::hash`, whose bytes vary with the compiler and the machine.
pub(crate) struct StableHash(pub u64);

impl StableHash {
    pub fn new() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
    }

    fn add_count(&mut self, count: usize) {
        self.add(&(count as u64).to_le_bytes());
    }

    fn add_text(&mut self, text: &str) {
        self.add_count(text.len());
        self.add(text.as_bytes());
    }

    fn add_attrs(&mut self, attrs: &Attrs) {
        self.add_count(attrs.len());
        for (name, attr) in attrs {
            self.add_text(name);
            self.add_attr(attr);
        }
    }

    fn add_attr(&mut self, attr: &Attr) {
        match attr {
            Attr::Bool(truth) => self.add(&[(*truth).into()]),
            Attr::Int(number) => self.add(&number.to_le_bytes()),
            Attr::Float(number) => self.add(&number.to_le_bytes()),
            Attr::Text(text) => self.add_text(text),
            Attr::List(items) => {
                self.add_count(items.len());
                for item in items {
                    self.add_attr(item);
                }
            }
            Attr::Map(entries) => self.add_attrs(entries),
            // The start tells most tensors apart, and leaves a large one on disk.
            Attr::Tensor(tensor) => self.add(&tensor.bytes()[..tensor.bytes().len().min(256)]),
            _ => {}
        }
    }
}

/// Tells a graph from others: by its nodes, their order and its sizes, but not by its storage or its weights' data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GraphIdentity {
    /// The graph's name, for messages.
    name: String,
    /// A hash of its interface and its nodes.
    fingerprint: String,
    /// The sizes that it ran at.
    dims: Sizes,
}

impl GraphIdentity {
    pub fn of(graph: &Graph) -> Self {
        let mut hash = StableHash::new();
        for graph in graph.with_bodies() {
            for &source in graph.inputs().iter().chain(graph.weights()) {
                hash.add_text(graph.name_of(source));
                hash.add_text(&graph.type_of(source).to_string());
            }
            for (_, node) in graph.nodes() {
                hash.add_text(&node.op);
                hash.add_attrs(&node.attrs);
                for (_, value) in node.reads().chain(node.results()) {
                    hash.add_text(graph.name_of(value));
                }
            }
        }
        Self {
            name: graph.name().into(),
            fingerprint: format!("{:016x}", hash.0),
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
        let mut sizes = self
            .dims
            .iter()
            .filter_map(|(name, own)| Some((name, own, other.dims.get(name)?)));
        match sizes.find(|(_, own, theirs)| own != theirs) {
            Some((name, own, theirs)) => Err(Error::new(format!(
                "the profile was measured at {name}={own}, not {theirs}"
            ))),
            None => Ok(()),
        }
    }
}
