//! `dce`: removes what no output and no effect depends on.

use lowtide_core::ir::Origin;
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Dce;

register_pass!("dce", Dce, about("removes the nodes and weights that nothing needs"), keeps_arithmetic());

impl Pass for Dce {
    fn run(&self, cx: &mut Context) -> Result<()> {
        cx.run_on_bodies(self)?;
        let mut is_needed = cx.graph().value_map(false);
        cx.graph().outputs().iter().chain(cx.graph().updates().values()).for_each(|&value| is_needed[value] = true);
        for id in cx.graph().order().into_iter().rev() {
            let node = cx.graph().node(id);
            if !node.results().any(|(_, value)| is_needed[value]) {
                if cx.graph().site(id).is_pure() {
                    cx.rewrite("nodes removed", |edit| {
                        edit.remove(id);
                        Ok(())
                    })?;
                    continue;
                } else if node.results().next().is_some() {
                    cx.remark(id, "kept although nothing reads it: it is not pure");
                }
            }
            node.reads().for_each(|(_, value)| is_needed[value] = true);
        }

        let graph = cx.graph();
        for &weight in graph.weights() {
            is_needed[weight] |= matches!(graph.origin(weight), Origin::Weight(data) if data.overridable);
        }
        let unused = graph.weights().iter().filter(|&&weight| !is_needed[weight]).count();
        let removed = cx.rewrite("", |edit| {
            edit.retain_weights(|weight| is_needed[weight]);
            Ok(unused)
        })?;
        cx.count("weights removed", removed.unwrap_or(0) as u64);
        Ok(())
    }
}
