//! Stores the `f32` values that wait across the peak as `f16`.

use lowtide::op::Formula;
use lowtide::prelude::*;

/// The pass. Its fields are its options.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Stash {
    min_bytes: u64,
}

impl Pass for Stash {
    fn run(&self, cx: &mut Context) -> Result<()> {
        for (value, pause, readers) in &cx.analysis::<Idle>().0 {
            if cx.graph().type_of(*value).dtype != DType::F32 || cx.graph().bytes(*value) < self.min_bytes {
                cx.remark(readers[0], format!("`{}` is small or not f32", cx.graph().name_of(*value)));
                continue;
            }
            cx.rewrite("values stashed", |edit| {
                let half = edit.insert_value(*pause, Node::new("acme.Narrow", [*value]), "half")?;
                let full = edit.insert_value(readers[0], Node::new("Cast", [half]).with_attr("to", "f32"), "full")?;
                readers.iter().for_each(|&reader| edit.replace_operand(reader, *value, full));
                Ok(())
            })?;
        }
        Ok(())
    }
}

register_pass!("stash", Stash, about("stores values that wait across the peak as f16"), before("fit"));

/// The analysis: each value that waits across the peak, the first step of its wait, and its later readers.
struct Idle(Vec<(ValueId, NodeId, Vec<NodeId>)>);

impl Analysis for Idle {
    fn compute(analyses: &Analyses) -> Self {
        let (graph, uses, liveness) = (analyses.graph(), analyses.get::<Uses>(), analyses.get::<Liveness>());
        let peak = analyses.get::<Timeline>().peak_step();
        let idle = |value| {
            let producer = graph.producer(value).filter(|&id| !graph.site(id).is_constant())?;
            let (early, late) = uses.readers(value).iter().partition::<Vec<_>, _>(|&&id| liveness.step(id) <= peak);
            let pause = liveness.step(early.last().copied().unwrap_or(producer)) + 1;
            (pause <= peak && !late.is_empty()).then(|| (value, liveness.order()[pause], late))
        };
        Self(graph.values().filter(|&value| !graph.is_output(value)).filter_map(idle).collect())
    }

    fn describe(&self, graph: &Graph) -> String {
        let line = |(value, _, readers): &(_, _, Vec<_>)| {
            format!("{} waits for {}\n", graph.name_of(*value), graph.label(readers[0]))
        };
        self.0.iter().map(line).collect()
    }
}

register_analysis!("idle", Idle, "the values that wait across the peak");

// The op: a cast to `f16` that stops at the largest finite number. Its formula lets it be fused, overwrite and run.
register_op!(
    OpDef::new("acme.Narrow", 1..=1, |site| Ok(vec![site.input(0)?.with_dtype(DType::F16).into()]))
        .formula(|_| Ok(Formula::new(|[x]: [f32; 1]| x.clamp(-65504.0, 65504.0))))
);
