//! Keeps a branch that is for other sizes from making a model invalid.
//!
//! ONNX infers both branches of an `If`. Once `--freeze` or `fold` has fixed the shapes, it finds the fault in such a
//! branch, and refuses the whole model. So that branch becomes a copy of the other.

use lowtide_core::ir::{Editor, Graph};
use lowtide_core::op::Site;

use super::hints::is_never;

/// The subgraphs of an `If`, for a false and for a true condition.
const BRANCHES: [&str; 2] = ["else_branch", "then_branch"];

/// Replaces each faulty branch that a constant condition never chooses.
pub fn replace_untaken_faults(edit: &mut Editor) {
    replace_faults(edit, &|site, side| constant_side(site) == Some(1 - side));
}

/// Replaces each faulty branch that is not sure to be chosen, for a graph that runs at its planned sizes alone.
pub(crate) fn replace_avoidable_faults(edit: &mut Editor) {
    replace_faults(edit, &|site, side| constant_side(site) != Some(side));
}

fn replace_faults(edit: &mut Editor, is_dispensable: &dyn Fn(&Site, usize) -> bool) {
    for id in edit.graph().order() {
        edit.edit_bodies(id, |body| replace_faults(body, is_dispensable));
        let site = edit.graph().site(id);
        let [Some(no), Some(yes)] = BRANCHES.map(|name| site.node().bodies.get(name)) else {
            continue;
        };
        let (faulty_side, faulty, sound) = match (has_fault(no), has_fault(yes)) {
            (true, false) => (0, no, yes),
            (false, true) => (1, yes, no),
            _ => continue,
        };
        if site.node().op == "If" && is_dispensable(&site, faulty_side) {
            let mut branch = Graph::clone(faulty);
            branch.edit().replace_graph(Graph::clone(sound));
            edit.set_body(id, BRANCHES[faulty_side], branch);
        }
    }
}

/// The position in [`BRANCHES`] of the one that is taken at every size, if there is one.
fn constant_side(site: &Site) -> Option<usize> {
    let condition = site.operand(0)?.data()?.ints()?;
    Some(usize::from(*condition.first()? != 0))
}

/// Whether a node in it cannot run at the sizes to plan for.
fn has_fault(branch: &Graph) -> bool {
    let mut results = branch.nodes().flat_map(|(_, node)| node.results());
    results.any(|(_, value)| is_never(branch.fact(value)))
}
