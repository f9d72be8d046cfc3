//! What cannot be proved is tested on the spot.

use lowtide::Settings;
use lowtide::check::Results;

use crate::common::{Folder, Run, graph, optimize};

/// Two negations between nodes that cannot run here: one has no kernel, and the other is far too large.
const BURIED: &str = r#"(
    dims: {"rows": 1000000},
    inputs: [(name: "x", type: "f32[rows, 64]")],
    weights: [(name: "w", type: "f32[64, 1000000000]")],
    nodes: [
        (op: "acme.Blur", in: ["x"], out: ["a"], types: ["f32[rows, 64]"]),
        (op: "Neg", in: ["a"], out: ["b"]),
        (op: "Neg", in: ["b"], out: ["c"]),
        (op: "acme.Blur", in: ["c"], out: ["d"], types: ["f32[rows, 64]"]),
        (op: "MatMul", in: ["d", "w"], out: ["y"]),
    ],
    outputs: ["y"],
)"#;

#[track_caller]
fn results(text: &str) -> Results {
    optimize(&graph(text), "rewrite{min_gain=0}", &Settings::default()).results
}

fn with_rule(text: &str, from: &str, to: &str) -> Run {
    let folder = Folder::new();
    folder.write("g.ron", text);
    folder.write(
        "mine.ron",
        format!(r#"(rules: [(name: "mine", from: "{from}", to: "{to}")])"#),
    );
    folder.run(&["opt", "g.ron", "--plugin", "mine.ron", "-p", "mine"])
}

#[test]
fn only_the_changed_part_is_run_and_at_small_sizes() {
    assert_eq!(
        results(BURIED),
        Results::Tested {
            error: 0.0,
            tolerance: Some(1e-4)
        }
    );
}

#[test]
fn long_fixed_lengths_are_shrunk_unless_a_step_counts_them() {
    let fixed = BURIED.replace("[rows,", "[100000000,").replace("1000000000]", "8]");
    assert!(matches!(results(&fixed), Results::Tested { .. }));
    let regrouped = r#"(
        inputs: [(name: "x", type: "f32[1000000000, 64]")],
        nodes: [
            (op: "Reshape", in: ["x"], out: ["a"], attrs: {"shape": [1000000000, 8, 8]}),
            (op: "Reshape", in: ["a"], out: ["y"], attrs: {"shape": [1000000000, 4, 16]}),
        ],
        outputs: ["y"],
    )"#;
    assert!(matches!(results(regrouped), Results::Tested { .. }));
    // On eleven elements, both slices would be empty.
    let sliced = r#"(
        inputs: [(name: "x", type: "f32[1000000000]")],
        nodes: [
            (op: "Abs", in: ["x"], out: ["a"]),
            (op: "Slice", in: ["a"], out: ["y"], attrs: {"starts": [100], "ends": [200]}),
        ],
        outputs: ["y"],
    )"#;
    with_rule(sliced, "Abs(?x)", "?x").exits(0).says("NOT proved");
}

#[test]
fn a_change_in_a_branch_is_tested_there() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[256]"), (name: "c", type: "bool[]")],
        nodes: [(op: "If", in: ["c"], out: ["y"], bodies: {
            "then_branch": (outputs: ["t"], nodes: [
                (op: "Neg", in: ["x"], out: ["a"]), (op: "Neg", in: ["a"], out: ["b"]), (op: "Exp", in: ["b"], out: ["t"])]),
            "else_branch": (outputs: ["t"], nodes: [(op: "Tanh", in: ["x"], out: ["t"])]),
        })],
        outputs: ["y"],
    )"#;
    assert!(matches!(results(text), Results::Tested { .. }));
}

#[test]
fn what_cannot_run_is_unchecked_with_the_reason() {
    let huge = r#"(
        inputs: [(name: "x", type: "f32[100000, 100000]")],
        nodes: [
            (op: "Reshape", in: ["x"], out: ["a"], attrs: {"shape": [1000, 10000000]}),
            (op: "Reshape", in: ["a"], out: ["y"], attrs: {"shape": [10000, 1000000]}),
        ],
        outputs: ["y"],
    )"#;
    let Results::Unchecked(why) = results(huge) else {
        panic!("it was not run, and yet has a verdict")
    };
    assert!(
        why.contains("rewrite changed the arithmetic") && why.contains("too large"),
        "{why}"
    );
    // The op that follows might hide the difference.
    let pure = BURIED.replace("types:", "pure: true, types:");
    with_rule(&pure.replace("Neg", "Erf"), "Erf(Erf(?x))", "?x")
        .exits(0)
        .says("NOT proved")
        .says("differs");
}

#[test]
fn a_wrong_rule_fails_its_pass() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[256]")],
        nodes: [
            (op: "Abs", in: ["x"], out: ["a"]),
            (op: "Neg", in: ["a"], out: ["b"]),
            (op: "Exp", in: ["b"], out: ["y"]),
        ],
        outputs: ["y"],
    )"#;
    with_rule(text, "Neg(Abs(?x))", "Neg(?x)")
        .exits(3)
        .says("the pass `mine` changed the results")
        .says("differs");
    // This one holds only for what comes before it.
    let text = text.replace(r#""Abs""#, r#""Relu""#).replace(r#""Neg""#, r#""Abs""#);
    with_rule(&text, "Abs(?x)", "?x").exits(0).says("are tested the same");
}
