//! What a plugin crate builds on: the editor's copies, petgraph, decisions, targets with costs, and kinds of error.

use lowtide::analysis::{Dependencies, Dependency, Needed};
use lowtide::check::{FindingId, check_storage, prove_same};
use lowtide::ir::Layout;
use lowtide::op::Prices;
use lowtide::pass::{Decision, Manager, PassDef, Registry};
use lowtide::petgraph::algo::{dominators, has_path_connecting, toposort};
use lowtide::prelude::*;
use lowtide::{Budget, ErrorKind, Runtime, Settings, Target};

use crate::common::{Folder, graph, optimize};

const DIAMOND: &str = r#"(
    inputs: [(name: "x", type: "f32[256]")],
    nodes: [
        (op: "Relu", in: ["x"], out: ["a"]),
        (op: "Exp", in: ["a"], out: ["b"]),
        (op: "Neg", in: ["a"], out: ["c"]),
        (op: "Add", in: ["b", "c"], out: ["y"]),
    ],
    outputs: ["y"],
)"#;

/// Two ops whose costs are in cycles, around a value of 1 MiB.
const IN_CYCLES: &str = r#"(
    inputs: [(name: "x", type: "i8[4096, 16]")],
    nodes: [
        (op: "acme.Up", in: ["x"], out: ["h"], types: ["i8[4096, 256]"], pure: true, cost: 20000, axes: "m _ -> m _"),
        (op: "acme.Down", in: ["h"], out: ["y"], types: ["i8[4096, 16]"], pure: true, cost: 20000, axes: "m _ -> m _"),
    ],
    outputs: ["y"],
)"#;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Dsp {
    sram: Option<u64>,
}

impl Runtime for Dsp {
    fn honours(&self, decision: Decision) -> bool {
        decision != Decision::Fusion
    }

    fn prices(&self) -> Prices {
        Prices::new("cycles", 0.0, 1.0 / 64.0, 100.0)
    }

    fn cost(&self, site: &Site) -> Option<f64> {
        (site.node().op == "Exp").then_some(1000.0)
    }

    fn alignment(&self) -> u64 {
        16
    }

    fn budget(&self) -> Option<u64> {
        self.sram
    }
}

lowtide::register_target!(Target::of::<Dsp>("dsp", "a signal processor"));

fn value(graph: &Graph, name: &str) -> ValueId {
    graph.find(name).unwrap()
}

fn producer(graph: &Graph, name: &str) -> NodeId {
    graph.producer(value(graph, name)).unwrap()
}

#[test]
fn nodes_that_are_outlined_and_inlined_again_compute_the_same() {
    let original = graph(DIAMOND);
    let nodes = ["b", "c", "y"].map(|name| producer(&original, name));
    let y = value(&original, "y");
    let outlined = original.outline(&nodes, &[y]).unwrap();
    assert_eq!(outlined.operands, [value(&original, "a")]);

    let mut changed = original.clone();
    let mut edit = changed.edit();
    let inlined = edit
        .inline(&outlined.graph, &outlined.operands, Some(nodes[0]))
        .unwrap();
    edit.replace_nodes(&nodes, &[(y, inlined.outputs[0])]).unwrap();
    edit.finish().unwrap();
    assert_eq!(changed.order()[1..], inlined.nodes);
    assert_eq!(changed.name_of(changed.outputs()[0]), "y");
    prove_same(&original, &changed).unwrap();
}

#[test]
fn a_fused_node_has_the_scope_that_holds_its_members_and_gives_theirs_back() {
    let mut original = graph(DIAMOND);
    for (name, scope) in [
        ("a", "block.act"),
        ("b", "block.gate.exp"),
        ("c", "block.gate"),
        ("y", "block.gate"),
    ] {
        let id = producer(&original, name);
        original
            .edit()
            .set_source(id, Some(scope.into()), Some(format!("model.py:{name}").into()));
    }
    let y = value(&original, "y");
    original.edit().set_value_metadata(y, "unit", "volt");

    let fused = optimize(&original, "fuse,in-place", &Settings::default()).graph;
    let node = fused.node(producer(&fused, "y"));
    assert_eq!((&*node.op, node.scope.as_deref()), ("lowtide.Fused", Some("block")));
    assert_eq!(node.location.as_deref(), Some("model.py:a"));
    assert_eq!(fused.metadata_of(value(&fused, "y"))["unit"], "volt");

    let apart = optimize(&fused, "unplan", &Settings::default()).graph;
    assert_eq!(
        apart.node(producer(&apart, "b")).scope.as_deref(),
        Some("block.gate.exp")
    );
    assert_eq!(apart.metadata_of(value(&apart, "y"))["unit"], "volt");
}

#[test]
fn dependencies_have_edges_for_reads_and_for_effects() {
    let effects = r#"(op: "acme.Log", in: ["b"], out: []), (op: "acme.Log", in: ["x"], out: []), (op: "Add""#;
    let graph = graph(&DIAMOND.replace(r#"(op: "Add""#, effects));
    let settings = Settings::default();
    let dependencies = Analyses::new(&graph, &settings).get::<Dependencies>();
    let [a, b, c, first_log, second_log, _] = graph
        .order()
        .iter()
        .map(|&id| dependencies.vertex(id))
        .collect::<Vec<_>>()[..]
    else {
        panic!("six nodes")
    };
    assert_eq!(
        dependencies[dependencies.find_edge(first_log, second_log).unwrap()],
        Dependency::Effect
    );
    assert!(has_path_connecting(&**dependencies, b, second_log, None));
    assert!(!has_path_connecting(&**dependencies, c, second_log, None));
    assert_eq!(
        dominators::simple_fast(&**dependencies, dependencies.entry()).immediate_dominator(c),
        Some(a)
    );
}

#[test]
fn a_long_chain_overflows_no_stack() {
    let mut chain = Graph::new("chain", Graph::DEFAULT_OPSET, Default::default());
    let mut edit = chain.edit();
    let mut last = edit.add_input("x", "f32[4]".parse().unwrap());
    for _ in 0..100_000 {
        let id = edit.push(Node::new("Neg", [last]), ["v"]).unwrap();
        last = edit.graph().node(id).output(0).unwrap();
    }
    edit.add_output(last);
    let settings = Settings::default();
    let analyses = Analyses::new(&chain, &settings);
    let dependencies = analyses.get::<Dependencies>();
    assert_eq!(toposort(&**dependencies, None).unwrap().len(), 100_002);
    assert!(analyses.get::<Needed>().node(chain.order()[0]));
}

#[test]
fn a_target_prices_the_graph_before_and_has_its_own_defaults() {
    let settings = Settings::for_target(Target::named("dsp{sram=2KiB}").unwrap());
    assert_eq!((settings.alignment, settings.budget), (16, Some(Budget::Bytes(2048))));
    let outcome = lowtide::optimize(&graph(DIAMOND), &settings).unwrap();
    // Relu and Neg move 2,048 bytes and Add 3,072, each with a launch. Exp has a price of its own.
    assert_eq!(outcome.before.cost, Some(132.0 + 1000.0 + 132.0 + 148.0));
    assert!(outcome.fits());
    assert!(outcome.records.iter().all(|record| record.name != "fuse"));
    assert!(
        Target::named("dsp{rsam=1}")
            .unwrap_err()
            .help()
            .unwrap()
            .contains("sram")
    );
}

#[test]
fn chunks_cost_a_sane_share_where_costs_are_in_cycles() {
    let folder = Folder::new();
    folder.write("g.ron", IN_CYCLES);
    let report = folder
        .run(&["opt", "g.ron", "--budget", "512KiB", "--format", "json"])
        .exits(0)
        .json();
    let extra = report["after"]["cost"].as_f64().unwrap() / 40_000.0 - 1.0;
    assert!(extra > 0.0 && extra < 0.2, "{extra}");

    let outcome = lowtide::optimize(
        &graph(IN_CYCLES),
        &Settings::for_target(Target::named("dsp{sram=512KiB}").unwrap()),
    );
    let outcome = outcome.unwrap();
    // Four chunks: the region moves 128 KiB and is launched, and three more trips launch two kernels each.
    assert_eq!(outcome.after.cost, Some(40_000.0 + 2048.0 + 100.0 + 600.0));
    assert!(outcome.fits());
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct ShareNothing;

impl Pass for ShareNothing {
    fn run(&self, _: &mut Context) -> Result<()> {
        Ok(())
    }
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct LookAhead;

impl Pass for LookAhead {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let sharing = cx
            .sharing_to_come()
            .ok_or_else(|| Error::new("no sharing is to come"))?;
        let shared = sharing.applied_to(cx.graph(), cx.settings(), lowtide::pass::Change::Nothing);
        cx.count(
            "bytes foreseen",
            Analyses::new(&shared, cx.settings()).get::<Timeline>().peak(),
        );
        Ok(())
    }
}

#[test]
fn a_plugin_stands_in_for_a_built_in_pass() {
    let mut registry = Registry::linked().unwrap();
    let stand_in = PassDef::of::<ShareNothing>("share-nothing", "test").instead_of("in-place");
    registry.add(stand_in.decides(Decision::Sharing)).unwrap();
    registry.add(PassDef::of::<LookAhead>("look-ahead", "test")).unwrap();

    let base = || "fit(in-place,place)".parse().unwrap();
    let pipeline = |target| {
        registry
            .default_pipeline(base(), Target::named(target).unwrap())
            .unwrap()
            .to_string()
    };
    assert_eq!(pipeline("arena"), "fit(share-nothing,place)");
    assert!(!pipeline("onnxruntime").contains("share-nothing"));
    let advised: Vec<_> = registry
        .advised_for(Target::arena())
        .iter()
        .map(|def| def.name.as_str())
        .collect();
    assert!(advised.contains(&"share-nothing") && !advised.contains(&"in-place"));

    for (passes, peak) in [("look-ahead,in-place", 2048), ("look-ahead,share-nothing", 3072)] {
        let settings = Settings::default();
        let outcome = Manager::new(&registry, &settings)
            .run(&graph(DIAMOND), &passes.parse().unwrap())
            .unwrap();
        assert_eq!(
            (outcome.records[0].statistics["bytes foreseen"], outcome.after.peak),
            (peak, peak)
        );
    }
}

#[test]
fn a_value_that_shares_a_buffer_has_an_address() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[64]")],
        nodes: [
            (op: "Relu", in: ["x"], out: ["a"], overwrites: {"a": "x"}),
            (op: "Slice", in: ["a"], out: ["y"], attrs: {"starts": [16], "ends": [64]}, views: {"y": "a"}),
        ],
        outputs: ["y"],
        arena: (bytes: 384, offsets: {"x": 128}),
    )"#;
    let graph = graph(text);
    let settings = Settings::default();
    let address = Analyses::new(&graph, &settings).address(value(&graph, "y")).unwrap();
    assert_eq!((address.offset, address.layout), (128 + 64, Layout::Dense));
}

#[test]
fn errors_have_kinds_and_findings_have_ids() {
    assert_eq!(*Target::named("aerna").unwrap_err().kind(), ErrorKind::UnknownName);

    let hasty = graph(&DIAMOND.replace(r#"out: ["b"]"#, r#"out: ["b"], overwrites: {"b": "a"}"#));
    let error = check_storage(&hasty, &Settings::default()).unwrap_err();
    let ErrorKind::Finding(finding) = error.kind() else {
        panic!("{error}")
    };
    assert_eq!(
        (finding.id, finding.node),
        (FindingId::Clobbered, Some(producer(&hasty, "c")))
    );
    assert_eq!(finding.values, [value(&hasty, "a"), value(&hasty, "b")]);

    let error = prove_same(&graph(DIAMOND), &graph(&DIAMOND.replace("Neg", "Abs"))).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Finding(finding) if finding.id == FindingId::ResultsChanged));
}

#[test]
fn a_new_attribute_or_workspace_drops_the_decisions_that_rest_on_it() {
    let planned = optimize(
        &graph(&DIAMOND.replace("Relu", "LeakyRelu")),
        "in-place,place",
        &Settings::default(),
    )
    .graph;
    let first = producer(&planned, "a");
    assert!(planned.arena().is_some() && planned.node(first).share(0).is_some());

    let mut changed = planned.clone();
    changed.edit().set_workspace(first, 4096);
    assert!(changed.arena().is_none() && changed.node(first).share(0).is_some());
    assert_eq!(
        Analyses::new(&changed, &Settings::default()).get::<Timeline>().peak(),
        4096 + 1024
    );

    changed.edit().set_attr(first, "alpha", Attr::from(0.5));
    assert!(changed.node(first).share(0).is_none());
    assert!(prove_same(&planned, &changed).is_err());
    changed.edit().set_attr(first, "alpha", None);
    assert!(changed.node(first).attrs.is_empty());
}
