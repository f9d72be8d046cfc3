//! A group of nodes that runs as one step.

use crate::prelude::*;

/// The op of a node that computes what its one subgraph, `body`, does: operand for input and output for output.
pub const FUSED: &str = "lowtide.Fused";

register_op!(OpDef::new(FUSED, 0..=MANY, fused).group());

fn fused(site: &Site) -> Facts {
    let bodies = &site.node().bodies;
    let Some(body) = bodies.get("body").filter(|_| bodies.len() == 1) else {
        bail!("it needs one subgraph, `body`")
    };
    let given = site.node().inputs.len();
    let wanted = body.inputs().len();
    ensure!(given == wanted, "it has {given} operands, but its body takes {wanted}");
    for (slot, &input) in body.inputs().iter().enumerate() {
        let outer = site.input(slot)?;
        let inner = body.type_of(input);
        let is_alike = outer.dtype == inner.dtype && agree(site, &outer.shape, &inner.shape);
        ensure!(
            is_alike,
            "type mismatch: operand {} is {outer}, but the body takes {inner}",
            slot + 1
        );
    }
    Ok(body
        .outputs()
        .iter()
        .map(|&output| body.type_of(output).clone().into())
        .collect())
}
