//! `lowtide reduce`, and the reproducers that it shrinks.
#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::common::{Folder, Run, repo};

fn with_script(line: &str) -> Folder {
    let folder = Folder::new();
    folder.write("test.sh", format!("#!/bin/sh\n{line}\n"));
    std::fs::set_permissions(folder.path("test.sh"), PermissionsExt::from_mode(0o755)).unwrap();
    folder
}

fn reduce(folder: &Folder, graph: &str, output: &str) -> Run {
    folder.run(&["reduce", &repo(graph), "--test", "test.sh", "-o", output])
}

/// The ops that are left of a graph, which must be valid.
fn left(graph: &str, test: &str) -> Vec<String> {
    let folder = with_script(test);
    reduce(&folder, graph, "out.json").exits(0);
    folder.run(&["report", "out.json"]).exits(0);
    let reduced: Value = serde_json::from_str(&folder.read("out.json")).unwrap();
    let nodes = reduced["nodes"].as_array().unwrap().iter();
    nodes.map(|node| node["op"].as_str().unwrap().into()).collect()
}

#[test]
fn one_node_of_seventeen_hundred_is_found_in_a_few_dozen_runs() {
    let folder = with_script(r#"echo >> runs; grep -q '"aten.nll_loss_backward"' "$1""#);
    reduce(&folder, "examples/gpt2-train.ron", "out.ron")
        .exits(0)
        .says("1 of 1,696 nodes");
    assert!(folder.read("runs").len() < 40);
    assert_eq!(folder.read("out.ron").matches("(op:").count(), 1);
}

#[test]
fn nodes_far_apart_and_within_subgraphs_are_found() {
    let both = r#"grep -q MaxPool "$1" && grep -q ConvTranspose "$1""#;
    assert_eq!(left("examples/unet.onnx", both), ["MaxPool", "ConvTranspose"]);
    assert_eq!(
        left("tests/graphs/default/capture.ron", r#"grep -q '"Neg"' "$1""#),
        ["Neg"]
    );
}

#[test]
fn a_path_is_shortened_where_cutting_would_break_it() {
    let folder = with_script(r#"grep -q Relu "$1" && grep -q Exp "$1" && [ "$(grep -c '(name:' "$1")" = 1 ]"#);
    let chain = r#"(inputs: [(name: "x", type: "f32[4]")], outputs: ["y"], nodes: [(op: "Relu", in: ["x"], out: ["a"]),
        (op: "Neg", in: ["a"], out: ["b"]), (op: "Exp", in: ["b"], out: ["y"])])"#;
    let run = folder.run_with_input(&["reduce", "-", "--test", "./test.sh", "-o", "out.ron"], chain);
    run.exits(0).says("2 of 3 nodes");
    assert!(folder.read("out.ron").contains(r#"(op: "Exp", in: ["a"]"#));
}

#[test]
fn the_test_sees_the_format_of_the_output() {
    let folder = with_script(r#"case "$1" in *.onnx) grep -qa MaxPool "$1";; *) exit 1;; esac"#);
    reduce(&folder, "examples/unet.onnx", "out.onnx")
        .exits(0)
        .says("1 of 49 nodes");
    folder.run(&["report", "out.onnx"]).exits(0);
}

#[test]
fn a_test_that_is_of_no_use_is_called_that() {
    let folder = with_script("echo 'no such thing' >&2; exit 4");
    let refused = reduce(&folder, "examples/tour.ron", "out.ron").exits(2);
    refused.says("test.sh does not accept").says("no such thing");
    assert!(!folder.path("out.ron").exists());
    reduce(&Folder::new(), "examples/tour.ron", "out.ron")
        .exits(2)
        .says("cannot run test.sh");
    reduce(&with_script("true"), "examples/tour.ron", "out.ron")
        .exits(0)
        .says("without any node");
}

#[test]
fn a_failing_pass_leaves_the_one_node_that_it_fails_on_for_that_cause() {
    let folder = with_script("grep -q nll_loss_forward && echo 'cannot do a loss' >&2 || echo 'other' >&2; exit 1");
    let run = folder.run(&[
        "opt",
        &repo("examples/gpt2-train.ron"),
        "--plugin=test.sh",
        "-p",
        "dce,test,place",
    ]);
    let run = run.exits(3).says("it fails alike on 1 of the 1,696 nodes");
    let command = run.stderr.split_once("to run it: ").unwrap().1.trim();
    let path = command.split(' ').nth(2).unwrap();
    assert_eq!(std::fs::read_to_string(path).unwrap().matches("(op:").count(), 1);
    folder
        .shell(&format!("export TMPDIR=$PWD; {command}"))
        .exits(3)
        .says("cannot do a loss");
}
