//! Graphs that are wide or deep.

use serde_json::{Value, json};

use crate::common::Folder;

fn run(command: &str, graph: &Value, flags: &[&str]) -> Value {
    let folder = Folder::new();
    folder.write("graph.json", graph.to_string());
    folder
        .run(&[&[command, "graph.json", "--format", "json"], flags].concat())
        .exits(0)
        .json()
}

#[test]
fn thousands_of_updates_by_one_operand_all_run_in_place() {
    const COUNT: usize = 4_000;
    let names = |stem: &'static str| (0..COUNT).map(move |index| format!("{stem}{index}"));
    let input = |name| json!({"name": name, "type": "f32[64]"});
    let update = |(old, new)| json!({"op": "Add", "in": ["step", old], "out": [new]});
    let graph = json!({
        "inputs": Vec::from_iter(names("old").chain(["step".into()]).map(input)),
        "nodes": Vec::from_iter(names("old").zip(names("new")).map(update)),
        "outputs": Vec::from_iter(names("new")),
    });
    assert_eq!(
        run("opt", &graph, &["--effort", "low"])["after"]["arena_bytes"],
        256 * (COUNT + 1)
    );
}

#[test]
fn a_long_chain_of_views_is_one_buffer_and_gets_no_advice() {
    const COUNT: usize = 50_001;
    let view = |index: usize| {
        let source = format!("v{index}");
        let name = format!("v{}", index + 1);
        json!({"op": "acme.View", "in": [source], "out": [name], "types": ["f32[64]"], "views": {&name: source}})
    };
    let graph = json!({
        "inputs": [{"name": "v0", "type": "f32[64]"}],
        "nodes": Vec::from_iter((0..COUNT).map(view)),
        "outputs": [format!("v{COUNT}")],
    });
    let report = run("report", &graph, &[]);
    assert_eq!(report["before"]["total_memory_usage"], 256);
    assert!(
        report["notes"].to_string().contains("no pass was tried"),
        "{}",
        report["notes"]
    );
}

#[test]
fn a_region_of_a_thousand_nodes_is_chunked_whole() {
    const COUNT: usize = 1_000;
    let name = |index: usize| format!("v{index}");
    let layer = |index| json!({"op": "Softmax", "in": [name(index)], "out": [name(index + 1)]});
    let ends = [
        json!({"op": "Mul", "in": ["x", "w"], "out": [name(0)]}),
        json!({"op": "ReduceMax", "in": [name(COUNT)], "out": ["y"], "attrs": {"axes": [1]}}),
    ];
    let [first, last] = ends.map(std::iter::once);
    let graph = json!({
        "inputs": [{"name": "x", "type": "f32[4096, 1]"}, {"name": "w", "type": "f32[1024]"}],
        "nodes": Vec::from_iter(first.chain((0..COUNT).map(layer)).chain(last)),
        "outputs": ["y"],
    });
    let report = run("opt", &graph, &["-p", "chunk", "--budget", "25%"]);
    assert_eq!(report["after"]["nodes"], 1);
}
