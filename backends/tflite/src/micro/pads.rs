//! `tflite-pads`: leaves its padding to a convolution, where a `PAD` does just what `SAME` would.
//!
//! Models from PyTorch have a `PAD` before each such convolution, which holds the image twice.

use lowtide_core::analysis::Uses;
use lowtide_core::ir::{Editor, Graph, NodeId};
use lowtide_core::pass::{Context, Pass};
use lowtide_core::{Result, register_pass};
use serde::{Deserialize, Serialize};

use crate::format::carried;
use crate::ops::{self, SAME, Slide};

#[derive(Default, Serialize, Deserialize)]
struct Pads;

register_pass!(
    "tflite-pads",
    Pads,
    about("drops each TFLite PAD that its convolution can do without")
);

impl Pass for Pads {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let uses = cx.analysis::<Uses>();
        let graph = cx.graph();
        let found: Vec<_> = graph
            .nodes()
            .filter_map(|(pad, _)| Some((pad, able_reader(graph, &uses, pad)?)))
            .collect();
        for (pad, convolution) in found {
            cx.rewrite("pads dropped", |edit| absorb(edit, pad, convolution))?;
        }
        Ok(())
    }
}

/// The one reader of a `PAD`, if that is a convolution which could pad for itself.
fn able_reader(graph: &Graph, uses: &Uses, pad: NodeId) -> Option<NodeId> {
    let margins = ops::margins(&graph.site(pad))?;
    let image = graph.node(pad).operand(0)?;
    let padded = graph.node(pad).output(0)?;
    let &[reader] = uses.readers(padded) else { return None };
    let is_plain = graph.node(reader).op.ends_with("CONV_2D")
        && graph
            .node(reader)
            .reads()
            .all(|(slot, value)| (slot == 0) == (value == padded))
        && !graph.is_output(padded)
        && carried::quantization(graph, image) == carried::quantization(graph, padded);
    let slides = Slide::of(&graph.site(reader)).ok()?.filter(|_| is_plain)?;
    let shape = graph.type_of(image).fixed_shape()?;
    let is_same =
        |slide: &Slide| slide.padding == [0, 0] && slide.is_same_as(shape[slide.axis] as i64, margins[slide.axis][0]);
    ([margins[0], margins[3]] == [[0, 0]; 2] && slides.iter().all(is_same)).then_some(reader)
}

fn absorb(edit: &mut Editor, pad: NodeId, convolution: NodeId) -> Result<()> {
    let graph = edit.graph();
    let mut node = graph.node(convolution).clone();
    node.inputs[0] = graph.node(pad).operand(0);
    ops::set_option(&mut node, "padding", SAME);
    let old = node.output(0);
    let outputs = graph.outputs_like(convolution);
    let added = edit.insert_before(convolution, node, outputs)?;
    let replacement = old.zip(edit.graph().node(added).output(0));
    edit.replace_nodes(&[convolution, pad], replacement.as_slice())
}
