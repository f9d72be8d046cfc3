//! `rewrite`: equality saturation whose goal is memory. `docs/design/rewrite.md` has the idea, the words and an example.
//!
//! The [`search`] cuts a graph into fragments. For each, the [`rules`] fill an [`egraph`] with other ways to compute the
//! same values, and extraction turns the cheapest into [`patch`]es. A simulation keeps those under which the peak or the
//! cost falls and neither rises. The [`driver`] then applies them to the real graph.
//!
//! This file has the two passes that do so: `rewrite`, with the built-in rules, and a user's rule file.

mod direct;
mod driver;
mod egraph;
mod ids;
mod op_forms;
mod patch;
mod remarks;
mod rules;
mod search;
mod testing;

use driver::Driver;
use lowtide_core::ir::{DType, Graph, Node, NodeId, ValueId};
use lowtide_core::pass::{Context, Decision, Pass};
use lowtide_core::{Result, register_pass};
pub use rules::{RuleFault, RuleText, Rules};
use search::MinGain;
use serde::{Deserialize, Serialize};
pub use testing::RuleVerdict;

#[derive(Serialize, Deserialize)]
struct Rewrite {
    /// The names of rules to leave out.
    skip: String,
    /// The percentage of the peak or the cost that is worth giving up the proof of equal results for.
    min_gain: f64,
    /// Whether to reorder floating-point arithmetic in a quantized graph too.
    reorder_quantized: bool,
}

impl Default for Rewrite {
    fn default() -> Self {
        Self {
            skip: String::new(),
            min_gain: 0.1,
            reorder_quantized: false,
        }
    }
}

register_pass!(
    "rewrite",
    Rewrite,
    about("finds algebraically equal forms that need less memory or work"),
    keeps_results()
);

impl Pass for Rewrite {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let mut rules = Rules::built_in()?.without(&self.skip)?;
        if !self.reorder_quantized
            && let Some(id) = first_quantized_node(cx.graph())
        {
            rules.drop_reordering();
            cx.remark(
                id,
                "it is quantized and would magnify rounding errors, so no arithmetic is reordered",
            );
        }
        let share = self.min_gain / 100.0;
        let mut min_gain = MinGain {
            peak: share,
            cost: share,
            accepts_fewer_nodes: false,
        };
        // A runtime that fuses nodes in its own way does not pay the costs that we estimate, so no fall in them counts.
        if !cx.settings().target.honours(Decision::Fusion) {
            min_gain.cost = 1.0;
        }
        Driver {
            rules: &rules,
            min_gain,
            explains_misses: false,
        }
        .run(cx)
    }
}

/// A user's rules are applied for any gain, and the report says where they came to nothing.
impl Pass for Rules {
    fn run(&self, cx: &mut Context) -> Result<()> {
        Driver {
            rules: self,
            min_gain: MinGain::ANY,
            explains_misses: true,
        }
        .run(cx)
    }
}

fn first_quantized_node(graph: &Graph) -> Option<NodeId> {
    for (id, node) in graph.nodes() {
        if is_quantized(graph, node) || node.bodies.values().any(|body| first_quantized_node(body).is_some()) {
            return Some(id);
        }
    }
    None
}

/// Whether a node takes computed floats together with narrow numbers, or turns them into such.
fn is_quantized(graph: &Graph, node: &Node) -> bool {
    let is_computed_float = |value: ValueId| {
        graph.type_of(value).dtype.is_float() && graph.producer(value).is_some_and(|id| !graph.site(id).is_constant())
    };
    let is_narrow = |value: ValueId| {
        let dtype = graph.type_of(value).dtype;
        dtype.bits() <= 8 && !matches!(dtype, DType::Bool | DType::Opaque)
    };
    node.reads().any(|(_, value)| is_computed_float(value))
        && node.reads().chain(node.results()).any(|(_, value)| is_narrow(value))
}
