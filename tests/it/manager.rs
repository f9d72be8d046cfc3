//! The pass manager, with passes that misbehave.

use std::cell::Cell;

use lowtide::ir::Layer;
use lowtide::pass::{Failure, Manager, Outcome, PassDef, Pipeline, Registry};
use lowtide::prelude::*;
use lowtide::{MemoryAnalyzer, Settings, check::Results};

use crate::common::{graph, optimize};

const CHAIN: &str = r#"(
    inputs: [(name: "x", type: "f32[256]")],
    nodes: [(op: "Relu", in: ["x"], out: ["a"]), (op: "Neg", in: ["a"], out: ["b"]), (op: "Add", in: ["a", "b"], out: ["y"])],
    outputs: ["y"],
)"#;

struct Custom(fn(&mut Context) -> Result<()>);

impl Pass for Custom {
    fn run(&self, cx: &mut Context) -> Result<()> {
        self.0(cx)
    }
}

fn run(pipeline: &str, pass: fn(&mut Context) -> Result<()>) -> Result<Outcome, Box<Failure>> {
    let mut registry = Registry::linked().unwrap();
    registry
        .add(PassDef::new("custom", "test", move |_| Ok(Box::new(Custom(pass)))))
        .unwrap();
    Manager::new(&registry, &Settings::default()).run(&graph(CHAIN), &pipeline.parse().unwrap())
}

#[track_caller]
fn fails(pass: fn(&mut Context) -> Result<()>, words: &str) {
    let Err(failure) = run("dce,custom,place", pass) else {
        panic!("the pass got through")
    };
    let message = failure.error.to_string();
    assert!(
        message.contains("the pass `custom`") && message.contains(words),
        "{message}"
    );
    assert_eq!(
        (failure.pipeline.to_string().as_str(), failure.graph),
        ("custom,place", graph(CHAIN))
    );
}

fn edit(cx: &mut Context, change: impl FnOnce(&mut Editor, &[NodeId])) -> Result<()> {
    let order = cx.graph().order();
    let edits = |edit: &mut Editor| {
        change(edit, &order);
        Ok(())
    };
    cx.rewrite("edits", edits)?;
    Ok(())
}

#[test]
fn a_pass_that_goes_wrong_is_named_with_the_graph_that_it_got() {
    fails(|_| bail!("no luck"), "no luck");
    fails(|_| panic!("out of range"), "out of range");
    fails(|cx| edit(cx, |edit, order| edit.remove(order[0])), "broke the graph");
    fails(
        |cx| {
            edit(cx, |edit, order| {
                edit.set_order(&[order[1], order[0], order[2]]).unwrap()
            })
        },
        "broke the graph",
    );
    let overwrite = |cx: &mut Context| {
        edit(cx, |edit, order| {
            edit.set_sharing(order[1], [(0, lowtide::ir::Share::Overwrite(0))].into(), [])
        })
    };
    fails(overwrite, "`b` has taken its bytes");
}

#[test]
fn changed_arithmetic_is_not_called_proved() {
    let square = |cx: &mut Context| {
        edit(cx, |edit, order| {
            edit.set_operand(order[2], 0, edit.graph().find("b").unwrap())
        })
    };
    let results = run("custom", square).unwrap().results;
    assert!(
        matches!(&results, Results::Unchecked(why) if why.starts_with("custom changed the arithmetic, and the results")),
        "{results:?}"
    );
}

#[test]
fn an_analysis_is_kept_until_an_edit_reaches_what_it_reads() {
    thread_local!(static RUNS: Cell<u32> = const { Cell::new(0) });
    struct Counted;
    impl Analysis for Counted {
        const READS: Layer = Layer::Sharing;
        fn compute(_: &Analyses) -> Self {
            RUNS.set(RUNS.get() + 1);
            Self
        }
        fn describe(&self, _: &Graph) -> String {
            String::new()
        }
    }
    let runs = |pipeline| {
        let ask = |cx: &mut Context| {
            cx.analysis::<Counted>();
            Ok(())
        };
        run(pipeline, ask).unwrap();
        RUNS.take()
    };
    assert_eq!(
        [
            runs("dce"),
            runs("custom,dce,place,custom"),
            runs("custom,in-place,custom")
        ],
        [0, 1, 2]
    );
}

#[test]
fn an_edit_drops_the_decisions_above_it() {
    let outcome = optimize(&graph(CHAIN), "in-place,place,fuse", &Settings::default());
    assert!(outcome.graph.arena().is_none() && outcome.graph.nodes().all(|(_, node)| node.share(0).is_none()));
}

#[test]
fn a_fixpoint_that_never_settles_is_stopped() {
    let grow = |cx: &mut Context| {
        edit(cx, |edit, _| {
            _ = edit.push(Node::new("Neg", [edit.graph().inputs()[0]]), ["n"]).unwrap()
        })
    };
    let outcome = run("fixpoint(custom)", grow).unwrap();
    assert!(
        outcome.records.last().unwrap().remarks[0]
            .message
            .contains("still changing")
    );
    assert_eq!(run("fit(custom)", grow).unwrap().graph, graph(CHAIN));
}

#[test]
fn pipelines_print_as_text_that_parses() {
    let text = r#"dce,fit(fuse{max_nodes=3},fixpoint(cse{always=true},dce)),other{name="a, b"}"#;
    let pipeline: Pipeline = text.replace(",f", " ,\n f").parse().unwrap();
    assert_eq!(pipeline.to_string(), text);
}

#[test]
fn one_call_analyses_a_graph() {
    let report = MemoryAnalyzer::analyze_memory_usage(&graph(CHAIN));
    assert_eq!(
        (report.analysis.total_memory_usage, report.analysis.peak_memory_usage),
        (4096, 3072)
    );
    assert_eq!(
        (report.analysis.fragmentation_ratio, report.analysis.peak_lower_bound),
        (None, 1024)
    );
    assert_eq!(report.analysis.memory_by_operation.values().sum::<u64>(), 4096);
}

#[test]
fn a_new_node_must_exist_for_its_element_types() {
    let adds_a_sum_of_truths = |cx: &mut Context| {
        edit(cx, |edit, order| {
            let x = edit.graph().inputs()[0];
            let truth = edit.insert_value(order[0], Node::new("IsNaN", [x]), "truth").unwrap();
            edit.insert_value(order[0], Node::new("Add", [truth, truth]), "sum")
                .unwrap();
        })
    };
    fails(
        adds_a_sum_of_truths,
        "`sum`: Add of opset 21 does not take bool as operand 1",
    );
}

#[test]
fn an_outlook_runs_the_later_passes_with_their_options() {
    let foresee = |cx: &mut Context| cx.outlook(cx.graph().clone()).map(|end| cx.count("bytes", end.peak));
    let peaks = ["custom,fuse{max_nodes=1}", "custom,fuse"].map(|pipeline| {
        let outcome = run(pipeline, foresee).unwrap();
        (outcome.records[0].statistics["bytes"], outcome.after.peak)
    });
    assert_eq!(peaks, [(3072, 3072), (2048, 2048)]);
}

#[test]
fn in_an_outlook_a_pass_finds_the_storage_that_the_target_settles() {
    let foresee = |cx: &mut Context| {
        let mut graph = cx.graph().clone();
        graph.edit().clear_storage();
        cx.outlook(graph).map(drop)
    };
    let witness = |cx: &mut Context| {
        lowtide::ensure!(
            cx.graph().nodes().any(|(_, node)| node.share(0).is_some()),
            "nothing is shared"
        );
        Ok(())
    };
    let mut registry = Registry::linked().unwrap();
    let foresee = PassDef::new("foresee", "test", move |_| Ok(Box::new(Custom(foresee))));
    let witness = PassDef::new("witness", "test", move |_| Ok(Box::new(Custom(witness))));
    registry.add(foresee).unwrap();
    registry.add(witness.keeps_arithmetic()).unwrap();
    let settings = Settings::for_target(lowtide::Target::named("onnxruntime").unwrap());
    let chain = graph(&CHAIN.replace("Neg", "Tanh").replace(r#"["a", "b"]"#, r#"["x", "b"]"#));
    let run = Manager::new(&registry, &settings).run(&chain, &"foresee,witness".parse().unwrap());
    assert_eq!(run.err().map(|failure| failure.error.to_string()), None);
}

lowtide::register_target!(lowtide::Target::new("twin", "one of two"));
lowtide::register_target!(lowtide::Target::new("twin", "the other"));

#[test]
fn two_targets_with_one_name_are_an_error() {
    assert_eq!(
        lowtide::Target::named("twin").unwrap_err().message(),
        "the target `twin` is registered 2 times"
    );
}
