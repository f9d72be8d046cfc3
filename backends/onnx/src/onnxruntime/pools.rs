//! The pools that keep a model from having loops.

use lowtide_core::ir::Graph;
use lowtide_core::op::Site;
use lowtide_core::{Result, bail};

/// Whether a node pools in a way whose windows the specification, ONNX's shape inference and the runtime's kernel do not
/// all count alike. The exact shapes of a loop would bring that to light, and the model would fail.
fn has_disputed_shape(site: &Site) -> bool {
    let [kernel, strides, pads, dilations] =
        ["kernel_shape", "strides", "pads", "dilations"].map(|name| site.ints(name).unwrap_or_default());
    let auto_pad = site.text("auto_pad").unwrap_or("NOTSET");
    let may_start_in_padding = |(axis, &length): (usize, &i64)| {
        pads.get(kernel.len() + axis)
            .unwrap_or(&0)
            .saturating_add(*strides.get(axis).unwrap_or(&1))
            > length
    };
    let disputes_last = site.int("ceil_mode").is_some_and(|ceil_mode| ceil_mode != 0)
        && (auto_pad != "NOTSET" || kernel.iter().enumerate().any(may_start_in_padding));
    // The kernel pads for a window as if it were not dilated.
    let disputes_padding = auto_pad.starts_with("SAME") && dilations.iter().any(|&dilation| dilation > 1);
    site.node().op.ends_with("Pool") && (disputes_last || disputes_padding)
}

/// Checks that a graph can bear loops.
pub(super) fn require_undisputed_shapes(graph: &Graph) -> Result<()> {
    for graph in graph.with_bodies() {
        if let Some((pool, _)) = graph.nodes().find(|&(id, _)| has_disputed_shape(&graph.site(id))) {
            bail!(
                "ONNX Runtime may infer another shape for `{}` than it computes",
                graph.label(pool)
            );
        }
    }
    Ok(())
}
