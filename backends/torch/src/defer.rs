//! `defer`: leaves what a training step's results do not wait for to its backward pass, which may never be asked for.

use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

/// The op that stands for all that happens between the two passes. It reads the results, and gives their gradients.
const TURN: &str = "torch.Turn";

#[derive(Default, Serialize, Deserialize)]
struct Defer;

register_pass!(
    "defer",
    Defer,
    about("leaves to a PyTorch backward pass what the forward results do not wait for"),
    keeps_arithmetic()
);

impl Pass for Defer {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let graph = cx.graph();
        let mut order = graph.order();
        let Some(step) = order.iter().position(|&id| graph.node(id).op == TURN) else {
            return Ok(());
        };
        let turn = graph.node(order[step]);
        // Its workspace must be free, which it may not be any sooner.
        if turn.claims.workspace > 0 {
            return Ok(());
        }
        let mut earliest = step;
        while earliest > 0 {
            let id = order[earliest - 1];
            let is_read = |(_, result)| turn.reads().any(|(_, operand)| operand == result);
            if !graph.site(id).is_pure() || graph.node(id).results().any(is_read) {
                break;
            }
            earliest -= 1;
        }
        order[earliest..=step].rotate_right(1);

        // The turn only reads sooner than it did, so every overwrite is still safe.
        let mut sharing = Vec::new();
        for (id, node) in graph.nodes() {
            let decided = |(index, _)| Some((index, node.decided_share(index)?));
            sharing.push((
                id,
                node.results().filter_map(decided).collect(),
                node.assembled().clone(),
            ));
        }
        cx.rewrite_many("nodes deferred", step - earliest, |edit| {
            edit.set_order(&order)?;
            for (id, shares, assembled) in sharing {
                edit.set_sharing(id, shares, assembled);
            }
            Ok(())
        })?;
        Ok(())
    }
}
