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
        for Wait { value, pause, readers } in &cx.analysis::<Idle>().waits {
            if cx.graph().type_of(*value).dtype != DType::F32 || cx.graph().bytes(*value) < self.min_bytes {
                let name = cx.graph().name_of(*value);
                cx.remark(readers[0], format!("`{name}` is small or not f32"));
                continue;
            }
            cx.rewrite("values stashed", |edit| {
                let half = edit.insert_value(*pause, Node::new("acme.Narrow", [*value]), "half")?;
                let full = edit.insert_value(readers[0], Node::new("Cast", [half]).with_attr("to", "f32"), "full")?;
                for &reader in readers {
                    edit.replace_operand(reader, *value, full);
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

register_pass!(
    "stash",
    Stash,
    about("stores values that wait across the peak as f16"),
    before("fit")
);

/// The analysis: the values that wait across the peak.
struct Idle {
    waits: Vec<Wait>,
}

struct Wait {
    value: ValueId,
    /// The first step of the wait.
    pause: NodeId,
    /// The steps that read it afterwards.
    readers: Vec<NodeId>,
}

impl Analysis for Idle {
    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let uses = analyses.get::<Uses>();
        let liveness = analyses.get::<Liveness>();
        let peak = analyses.get::<Timeline>().peak_step();
        let mut waits = Vec::new();
        for (id, node) in graph.nodes().filter(|&(id, _)| !graph.site(id).is_constant()) {
            for (_, value) in node.results().filter(|&(_, value)| !graph.is_output(value)) {
                let is_early = |&&reader: &&NodeId| liveness.step(reader) <= peak;
                let (early, readers): (Vec<_>, Vec<_>) = uses.readers(value).iter().partition(is_early);
                let last_touch = liveness.step(early.last().copied().unwrap_or(id));
                if last_touch < peak && !readers.is_empty() {
                    let pause = liveness.order()[last_touch + 1];
                    waits.push(Wait { value, pause, readers });
                }
            }
        }
        Self { waits }
    }

    fn describe(&self, graph: &Graph) -> String {
        let line = |wait: &Wait| {
            format!(
                "{} waits for {}\n",
                graph.name_of(wait.value),
                graph.label(wait.readers[0])
            )
        };
        self.waits.iter().map(line).collect()
    }
}

register_analysis!("idle", Idle, "the values that wait across the peak");

// The op: a cast to `f16` that stops at the largest finite number. Its formula lets it be fused, overwrite and run.
register_op!(
    OpDef::new("acme.Narrow", 1..=1, |site| Ok(vec![
        site.input(0)?.with_dtype(DType::F16).into()
    ]))
    .formula(|_| Ok(Formula::new(|[x]: [f32; 1]| x.clamp(-65504.0, 65504.0))))
);
