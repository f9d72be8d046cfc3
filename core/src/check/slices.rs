//! Checks what a tiled node lends to its body: windows on its operands, and slices of its results.

use super::FindingId::{IllegalSharing, WrongSpace};
use super::finding::demand;
use super::places::locate;
use crate::Result;
use crate::ir::{Dim, Graph, Layout, NodeId, Origin, Type};

pub(super) fn check_loans(graph: &Graph, id: NodeId, body: &Graph) -> Result<()> {
    let site = graph.site(id);
    let node = site.node();
    for (slot, &input) in body.inputs().iter().enumerate() {
        let operand = node.operand(slot).filter(|_| site.can_lend_windows(slot));
        demand!(
            !body.is_window_on_operand(input) || operand.is_some_and(|v| graph.space_of(v) == body.space_of(input)),
            WrongSpace.at(id, operand),
            "`{}` is no window on an operand in `{}`",
            body.name_of(input),
            body.space_of(input)
        );
    }
    if body.slices().is_empty() {
        return Ok(());
    }
    let places = locate(body)?;
    let bits = |ty: &Type| ty.elements() * Dim::from(i64::from(ty.dtype.bits()));
    for (index, &output) in body.outputs().iter().enumerate() {
        if !body.slices().contains(&output) {
            continue;
        }
        let place = &places[output];
        let home = place.home;
        let is_own = match body.origin(home) {
            Origin::Result(id, _) => !body.site(*id).is_constant(),
            Origin::Input => !body.is_window_on_operand(home) && !body.is_state(home),
            _ => false,
        };
        // A shorter chunk must still have room for all that is written there.
        let is_alike = bits(body.type_of(home)) == bits(body.type_of(output))
            && body.type_of(home).dtype.bits() <= body.type_of(output).dtype.bits();
        let fills_home = place.layout == Layout::Dense && place.bytes == places[home].bytes;
        let is_assembled = places[home].whole.is_some()
            || body
                .producer(home)
                .is_some_and(|id| !body.node(id).assembled().is_empty());
        let is_alone = body
            .outputs()
            .iter()
            .filter(|&&other| places[other].home == home)
            .count()
            == 1;
        let result = node.output(index);
        let has_slice =
            site.has_plain_slices(index) && result.is_some_and(|v| graph.space_of(v) == body.space_of(home));
        demand!(
            has_slice && is_own && is_alike && fills_home && !is_assembled && is_alone,
            IllegalSharing.at(id, result),
            "`{}` cannot be written into a slice of the result",
            body.name_of(output)
        );
    }
    Ok(())
}
