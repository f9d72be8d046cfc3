//! Past each limit of `docs/limits.md` comes a refusal, also with little memory and time to give it in.
#![cfg(target_os = "linux")]

use crate::common::{Folder, Run};

fn capped(folder: &Folder, args: &str) -> Run {
    folder.shell(&format!("ulimit -v 400000; ulimit -t 60; lowtide {args}"))
}

/// Branches within branches.
fn nested(depth: usize) -> String {
    let leaf = r#"nodes: [(op: "Neg", in: ["x"], out: ["a"]), (op: "Exp", in: ["a"], out: ["y"])], outputs: ["y"]"#;
    let wrap = |inner: String, _| {
        let bodies = format!(r#"{{"then_branch": ({inner}), "else_branch": ({leaf})}}"#);
        format!(r#"nodes: [(op: "If", in: ["c"], out: ["y"], bodies: {bodies})], outputs: ["y"]"#)
    };
    let inputs = r#"inputs: [(name: "x", type: "f32[4096]"), (name: "c", type: "bool[]")]"#;
    format!("({inputs}, {})", (0..depth).fold(leaf.into(), wrap))
}

/// A length-delimited field of protobuf.
fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encoding::encode_varint(contents.len() as u64, &mut bytes);
    [&bytes, contents].concat()
}

fn model(graph: &[u8]) -> Vec<u8> {
    [&[8, 10][..], &field(7, graph), &field(8, &[16, 20])].concat()
}

#[test]
fn a_file_that_is_too_large_is_not_read() {
    let folder = Folder::new();
    for (command, name) in [
        ("report", "g.ron"),
        ("report", "g.onnx"),
        ("place", "b.csv"),
        ("test-rules", "r.ron"),
    ] {
        std::fs::File::create(folder.path(name))
            .unwrap()
            .set_len(1 << 31)
            .unwrap();
        capped(&folder, &format!("{command} {name}"))
            .exits(2)
            .says(name)
            .says("larger than the limit of 2");
    }
    capped(&folder, "report - < /dev/zero").exits(2).says("out of memory");
}

#[test]
fn too_many_nodes_are_refused_before_they_are_parsed() {
    let folder = Folder::new();
    let count = 4_000_001;
    folder.write("g.ron", format!("(nodes: [{}])", r#"(op:"A"),"#.repeat(count)));
    folder.write("g.onnx", model(&field(1, &[]).repeat(count)));
    for name in ["g.ron", "g.onnx"] {
        capped(&folder, &format!("report {name}"))
            .exits(2)
            .says("limit of 4000000 nodes");
    }
}

#[test]
fn subgraphs_nest_as_deep_in_every_format() {
    let folder = Folder::new();
    folder.write("g.ron", nested(24));
    for name in ["out.ron", "out.json", "out.onnx"] {
        folder.run(&["opt", "g.ron", "-p", "fuse", "-o", name]).exits(0);
        folder.run(&["report", name]).exits(0);
    }
    let json = r#"{"nodes": [{"op": "If", "bodies": {"body": "#.repeat(1000);
    let onnx = model(&(0..1000).fold(Vec::new(), |graph, _| field(1, &field(5, &field(6, &graph)))));
    folder
        .write("a.ron", nested(25))
        .write("b.ron", nested(1000))
        .write("c.json", json)
        .write("d.onnx", onnx);
    for name in ["a.ron", "b.ron", "c.json", "d.onnx"] {
        capped(&folder, &format!("report {name}"))
            .exits(2)
            .says("the limit is 24 subgraphs");
    }
}

#[test]
fn nested_loops_whose_states_grow_are_read_in_good_time() {
    let wrap = |inner: String, depth| {
        let inputs = format!(
            r#"(name: "i", type: "i64[]"), (name: "on", type: "bool[]"), (name: "a", type: "f32[length{depth}]")"#
        );
        let body = format!(r#"(inputs: [{inputs}], nodes: [{inner}], outputs: ["on", "b"])"#);
        format!(r#"(op: "Loop", in: ["", "", "a"], out: ["b"], bodies: {{"body": {body}}})"#)
    };
    let loops = (0..24).fold(
        r#"(op: "Concat", in: ["a", "a"], out: ["b"], attrs: {"axis": 0})"#.into(),
        wrap,
    );
    let folder = Folder::new();
    folder.write(
        "g.ron",
        format!(r#"(inputs: [(name: "a", type: "f32[1]")], nodes: [{loops}], outputs: ["b"])"#),
    );
    capped(&folder, "opt g.ron -p '' -o g.onnx").exits(0);
    capped(&folder, "report g.onnx").exits(2).says("unbound dimensions");
}

#[test]
fn a_tensor_has_at_most_64_axes() {
    let report = |rank| {
        let text = format!(
            r#"(inputs: [(name: "x", type: "f32[{}]")], outputs: ["x"])"#,
            vec!["1"; rank].join(", ")
        );
        capped(Folder::new().write("g.ron", text), "report g.ron")
    };
    report(64).exits(0);
    report(65).exits(2).says("at most 64 axes");
}

#[test]
fn a_loop_of_too_many_trips_is_planned_but_not_run() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[1]")],
        weights: [(name: "count", type: "i64[]", data: 1000000000000)],
        nodes: [(op: "Loop", in: ["count", "", "x"], out: ["y"], bodies: {"body": (
            inputs: [(name: "i", type: "i64[]"), (name: "on", type: "bool[]"), (name: "a", type: "f32[1]")],
            nodes: [(op: "Neg", in: ["a"], out: ["b"])],
            outputs: ["on", "b"],
        )})],
        outputs: ["y"],
    )"#;
    let folder = Folder::new();
    folder
        .write("counted.ron", text)
        .write("endless.ron", text.replace(r#"in: ["count""#, r#"in: ["""#));
    for name in ["counted.ron", "endless.ron"] {
        capped(&folder, &format!("opt {name}")).exits(0);
        capped(&folder, &format!("run {name}"))
            .exits(2)
            .says("limit of 10000000 trips");
    }
}

#[test]
fn run_refuses_what_is_over_the_cap_on_its_memory() {
    let text =
        r#"(inputs: [(name: "x", type: "f32[n]")], nodes: [(op: "Neg", in: ["x"], out: ["y"])], outputs: ["y"])"#;
    let folder = Folder::new();
    capped(folder.write("g.ron", text), "run g.ron --dim n=1000").exits(0);
    capped(&folder, "run g.ron --dim n=200000000")
        .exits(2)
        .says("but this machine has");
}

#[test]
fn planning_that_runs_out_of_memory_ends_with_a_message() {
    let node = |step: usize| format!(r#"{{"op": "Neg", "in": ["v{step}"], "out": ["v{}"]}}"#, step + 1);
    let nodes = Vec::from_iter((0..500_000).map(node)).join(",");
    let inputs = r#"[{"name": "v0", "type": "f32[4]"}]"#;
    let folder = Folder::new();
    folder.write(
        "g.json",
        format!(r#"{{"inputs": {inputs}, "nodes": [{nodes}], "outputs": ["v500000"]}}"#),
    );
    capped(&folder, "opt g.json -o small.json")
        .exits(2)
        .says("out of memory");
    assert!(!folder.path("small.json").exists());
}
