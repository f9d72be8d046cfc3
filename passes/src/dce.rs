//! `dce`: removes what no output and no effect depends on.

use lowtide_core::analysis::Needed;
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Dce;

register_pass!(
    "dce",
    Dce,
    about("removes the nodes and weights that nothing needs"),
    advised_as("Removing the nodes that nothing needs"),
    keeps_arithmetic()
);

impl Pass for Dce {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let needed = cx.analysis::<Needed>();
        // Readers go first, so that the graph is valid after each removal.
        for id in cx.graph().order().into_iter().rev() {
            let results = || cx.graph().node(id).results();
            if !needed.node(id) {
                cx.rewrite("nodes removed", |edit| {
                    edit.remove(id);
                    Ok(())
                })?;
            } else if results().next().is_some() && !results().any(|(_, value)| needed.value(value)) {
                cx.remark(id, "kept although nothing reads it: it is not pure");
            }
        }

        let unused = cx
            .graph()
            .weights()
            .iter()
            .filter(|&&weight| !needed.value(weight))
            .count();
        cx.rewrite_many("weights removed", unused, |edit| {
            edit.retain_weights(|weight| needed.value(weight));
            Ok(())
        })?;
        Ok(())
    }
}
