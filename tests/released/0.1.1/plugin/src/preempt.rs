//! Finds the steps that all data flows through. Wren may be interrupted there, since little need be saved.

use lowtide::analysis::{Dependencies, Dependency};
use lowtide::ir::Origin;
use lowtide::petgraph::algo::dominators;
use lowtide::petgraph::visit::EdgeFiltered;
use lowtide::prelude::*;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Preempt;

register_pass!(
    "preempt",
    Preempt,
    about("marks the steps that dominate the outputs"),
    after("fit")
);

impl Pass for Preempt {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let dependencies = cx.analysis::<Dependencies>();
        // Weights come straight from the entry, so their edges would pass by every step.
        let dataflow = EdgeFiltered::from_fn(&**dependencies, |edge| match edge.weight() {
            Dependency::Read(value) => !matches!(cx.graph().origin(*value), Origin::Weight(_)),
            _ => true,
        });
        let tree = dominators::simple_fast(&dataflow, dependencies.entry());
        let points = tree.dominators(dependencies.exit()).into_iter().flatten();
        for id in points.filter_map(|vertex| dependencies.node(vertex)) {
            cx.rewrite("points marked", |edit| {
                edit.set_node_metadata(id, "wren.preempt", "yes");
                Ok(())
            })?;
        }
        Ok(())
    }
}
