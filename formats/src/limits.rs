//! The limits on what is read. `docs/limits.md` states them.

use lowtide_core::{Error, Result, ensure};
use lowtide_ops::{CHUNKED, FUSED};

use super::document::{At, Document, Fault, route};
pub use super::machine::require_available;

/// The most bytes in a file other than one of weights or arrays. It is also the most that protobuf's readers take.
pub const MAX_FILE_BYTES: u64 = i32::MAX as u64;
/// The most nodes in a graph, with those of its subgraphs.
const MAX_NODES: usize = 4_000_000;
/// How deep subgraphs may nest. The readers of JSON and protobuf stop a little above this.
const MAX_NESTING: usize = 24;

/// Checks that a graph may have this many nodes.
pub fn require_nodes(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_NODES,
        "the graph has more than the limit of {MAX_NODES} nodes"
    );
    Ok(())
}

/// Counts the keys `op` in RON or JSON, which takes no memory, unlike parsing.
pub(crate) fn require_nodes_in_text(text: &str) -> Result<()> {
    let is_key = |&(at, key): &(usize, &str)| {
        let before = text[..at].trim_end_matches('"');
        let after = text[at + key.len()..].trim_start_matches('"');
        after.starts_with(':') && before.trim_end().ends_with(['(', '{', ','])
    };
    // The shortest node is `(op:"A")`.
    if text.len() / 8 <= MAX_NODES {
        return Ok(());
    }
    require_nodes(text.match_indices("op").filter(is_key).take(MAX_NODES + 1).count())
}

/// The error for subgraphs that nest beyond the limit.
#[doc(hidden)]
pub fn too_deep() -> Error {
    Error::new(format!(
        "this is nested too deeply: the limit is {MAX_NESTING} subgraphs within each other"
    ))
}

impl Document {
    /// The number of nodes, unless it or the nesting below `depth` is past its limit.
    pub(crate) fn require_limits(&self, depth: usize) -> Result<usize, Fault> {
        let mut count = self.nodes.len();
        for (index, node) in self.nodes.iter().enumerate() {
            // The groups that passes make do not count, so that a plan for any graph can be read back.
            let depth = depth + usize::from(![FUSED, CHUNKED].contains(&node.op.as_str()));
            for (name, body) in &node.bodies.0 {
                let inner = if depth <= MAX_NESTING {
                    body.require_limits(depth)
                } else {
                    Err(too_deep()).at([])
                };
                count += inner.at(route!["nodes", index, "bodies", name.as_str()])?;
            }
        }
        require_nodes(count).at([])?;
        Ok(count)
    }
}
