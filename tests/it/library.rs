//! What the command line does, as a library, and what it tells programs.

use lowtide::pack::{Block, PackError, pack};
use lowtide::pass::{Manager, Registry};
use lowtide::report::{Diff, Report};
use lowtide::{Settings, Target, Work, default_pipeline, load_plugin};
use serde_json::json;

use crate::common::{Folder, graph};

/// The peak is 3 KiB, and no sharing takes it below 2 KiB while both `a` and `x` are needed.
const GRAPH: &str = r#"(
    name: "g",
    inputs: [(name: "x", type: "f32[256]")],
    nodes: [(op: "Relu", in: ["x"], out: ["a"]), (op: "Add", in: ["a", "x"], out: ["y"])],
    outputs: ["y"],
)"#;

/// Two ops that no built-in pass knows, around a large value.
const WIDE: &str = r#"(
    inputs: [(name: "x", type: "f32[256]")],
    nodes: [
        (op: "acme.Up", in: ["x"], out: ["h"], types: ["f32[4096]"], pure: true),
        (op: "acme.Up", in: ["h"], out: ["i"], types: ["f32[4096]"], pure: true),
        (op: "acme.Down", in: ["i", "x"], out: ["y"], types: ["f32[256]"], pure: true),
    ],
    outputs: ["y"],
)"#;

/// The rule that does without that value.
const KERNEL: &str = r#"Rules(
    after: "cse",
    rules: [(name: "both", from: "acme.Down(acme.Up(acme.Up(?x)), ?x)", to: "acme.Both(?x)")],
)"#;

#[test]
fn a_report_has_every_form_that_opt_prints() {
    let folder = Folder::new();
    folder.write("g.ron", GRAPH);
    let graph = graph(GRAPH);
    let settings = Settings::default();
    let registry = Registry::linked().unwrap();
    let pipeline = "in-place,place".parse().unwrap();
    let outcome = Manager::new(&registry, &settings).run(&graph, &pipeline).unwrap();
    let report = Report::of_outcome(&graph, &outcome, &settings)
        .unwrap()
        .with_pipeline(&pipeline)
        .with_advice(&registry);

    let opt = |form| {
        folder
            .run(&["opt", "g.ron", "-p", "in-place,place", "--format", form])
            .exits(0)
            .stdout
    };
    assert_eq!(report.to_text(), opt("text"));
    assert_eq!(report.to_markdown(), opt("markdown"));
    assert_eq!(report.to_html(), opt("html"));
    assert!(report.to_snapshot().starts_with("pipeline: in-place,place\n"));

    let stored: Report = serde_json::from_str(&opt("json")).unwrap();
    assert_eq!(stored.to_json().unwrap(), opt("json"));
    assert_eq!(stored.to_snapshot(), report.to_snapshot());
    // Without the graphs there is no chart, so a table stands in for it.
    assert!(stored.to_html().contains(r#""title":"Live at the peak (a)""#));
}

#[test]
fn a_diff_of_two_reports_holds_growth_to_a_limit() {
    let report = |text: &str| Report::of_graph(&graph(text), &Settings::default()).unwrap();
    let small = report(GRAPH);
    let large = report(&GRAPH.replace("256", "512"));
    let diff = Diff::new(&small, &large, Some("50%".parse().unwrap()));
    assert_eq!(diff.peak_change(), 3072);
    assert!(!diff.passed());
    assert!(diff.to_markdown().contains("❌ FAILED: the peak grew by 3 KiB"));
    assert!(Diff::new(&large, &small, Some("0".parse().unwrap())).passed());
}

#[test]
fn a_report_on_a_graph_without_sizes_is_an_error() {
    let report = Report::of_graph(&graph(&GRAPH.replace("256", "batch")), &Settings::default());
    assert!(report.is_err_and(|error| error.message().contains("batch")));
}

#[test]
fn costs_are_reported_in_the_unit_of_the_target() {
    let text = |target| {
        let settings = Settings::for_target(Target::named(target).unwrap());
        Report::of_graph(&graph(GRAPH), &settings).unwrap().to_text()
    };
    assert!(text("arena").contains("estimated, in FLOPs"));
    // The tests of the framework register this one.
    assert!(text("dsp").contains("estimated, in cycles"));
}

#[test]
fn a_loaded_plugin_takes_its_place_in_the_default_pipeline() {
    let folder = Folder::new();
    folder.write("kernel.ron", KERNEL);
    let mut registry = Registry::linked().unwrap();
    load_plugin(&mut registry, folder.path("kernel.ron")).unwrap();
    assert!(
        load_plugin(&mut registry, folder.path("kernel.ron")).is_err(),
        "its name is taken"
    );

    let pipeline = default_pipeline(&registry, Target::arena()).unwrap();
    assert!(pipeline.to_string().contains("cse,kernel,"), "{pipeline}");
    let outcome = Manager::new(&registry, &Settings::default())
        .run(&graph(WIDE), &pipeline)
        .unwrap();
    assert_eq!(outcome.after.peak, 2048);
}

#[cfg(unix)]
#[test]
fn a_program_loads_with_its_manifest() {
    let mut registry = Registry::linked().unwrap();
    load_plugin(&mut registry, crate::common::repo("examples/plugins/strip.py")).unwrap();
    assert_eq!(registry.get("strip").unwrap().about, "removes debugging nodes");
}

#[test]
fn a_plugin_appears_in_advice() {
    let folder = Folder::new();
    folder.write("g.ron", WIDE).write("kernel.ron", KERNEL);
    let advice = "The pass `kernel` would save 31 KiB (-p kernel,in-place).";
    folder
        .run(&["report", "g.ron", "--plugin", "kernel.ron"])
        .exits(0)
        .says(advice);
    folder
        .run(&["opt", "g.ron", "--plugin", "kernel.ron", "--skip", "kernel"])
        .exits(0)
        .says(advice);
    assert!(!folder.run(&["report", "g.ron"]).exits(0).stdout.contains("`kernel`"));
}

#[test]
fn the_packer_honours_pins_and_names_those_that_clash() {
    let block = |lifetime, pin| Block::new(lifetime, 64, 64).pinned_to(pin);
    let packing = pack(
        &[block(0..2, None), block(1..3, Some(0))],
        None,
        &mut Work::new(1_000_000),
    )
    .unwrap();
    assert_eq!(packing.offsets, [64, 0]);
    assert_eq!((packing.height, packing.lower_bound), (128, 128));
    let clash = pack(
        &[block(0..2, Some(0)), block(1..3, Some(0))],
        None,
        &mut Work::new(1_000_000),
    );
    assert_eq!(clash, Err(PackError::Overlap(0, 1)));
}

#[test]
fn analyses_print_as_json() {
    let folder = Folder::new();
    folder.write("g.ron", GRAPH);
    let run = |form| folder.run(&["report", "g.ron", "--analysis", "timeline,liveness", "--format", form]);
    let answer = run("json").exits(0).json();
    assert_eq!(
        Vec::from_iter(answer.as_object().unwrap().keys()),
        ["liveness", "timeline", "version"]
    );
    assert_eq!(answer["timeline"]["peak"], 3072);
    run("html").exits(2).says("text or json");
}

#[test]
fn verify_names_the_rules_that_are_broken() {
    let folder = Folder::new();
    folder.write("g.ron", GRAPH);
    let findings = |after: String, status| {
        folder.write("new.ron", after);
        folder
            .run(&["verify", "g.ron", "new.ron", "--format", "json"])
            .exits(status)
            .json()["findings"]
            .clone()
    };
    let hasty = GRAPH.replace(r#"out: ["a"]"#, r#"out: ["a"], overwrites: {"a": "x"}"#);
    assert_eq!(findings(GRAPH.into(), 0), json!([]));
    assert_eq!(
        findings(hasty.replace("Add", "Mul"), 1),
        json!(["clobbered", "results-changed"])
    );
    assert_eq!(findings(GRAPH.replace("256", "8"), 1), json!(["interface-changed"]));
}

#[test]
fn a_value_of_another_graph_is_named_as_that_after_a_replacement() {
    use lowtide::ir::{Id, ValueId};

    let text =
        r#"(inputs: [(name: "x", type: "f32[4]")], nodes: [(op: "Neg", in: ["x"], out: ["y"])], outputs: ["y"])"#;
    let mut graph = crate::common::graph(text);
    let input = graph.inputs()[0];
    graph.edit().replace_uses(input, ValueId::from_index(99));
    let error = graph.edit().finish().unwrap_err();
    assert!(error.message().contains("reads a value of another graph"), "{error}");
}
