//! Sharing that an op does not allow, offsets that are wrong, and bytes that are taken too soon.

use lowtide::check::FindingId::{Clobbered, IllegalSharing, Misplaced};
use lowtide::check::{FindingId, check_storage};
use lowtide::ir::{Graph, Share, Window};
use lowtide::op::OpDef;
use lowtide::{Settings, Target};

use super::{Edits, assert_finding, edited};
use crate::common::graph;

/// These nodes, which give `y`, after one that gives `a`.
fn with_nodes(nodes: &str) -> Graph {
    graph(&format!(
        r#"(inputs: [(name: "x", type: "f32[4, 4]"), (name: "far", type: "f32[4, 4]", space: "dram")],
            weights: [(name: "w", type: "f32[4, 4]")], outputs: ["y"],
            nodes: [(op: "Neg", in: ["x"], out: ["a"]), {nodes}])"#
    ))
}

#[track_caller]
fn is_refused(graph: &Graph, id: FindingId, words: &str) {
    assert_finding(check_storage(graph, &Settings::default()), id, words);
}

// A view that starts one element into its first operand, and is as large.
lowtide::register_op!(
    OpDef::new("test.Shift", 1..=2, |site| Ok(vec![site.input(0)?.clone().into()]))
        .view(|_, _, strides| Some(Window::new(1, strides.to_vec())))
);

#[test]
fn a_value_shares_bytes_only_as_its_op_and_its_space_allow() {
    let custom = |operands: &str, ty: &str| {
        format!(
            r#"(op: "acme.Op", in: [{operands}], out: ["y"], types: ["{ty}"], pure: true,
                may_overwrite: ["a"], overwrites: {{"y": "a"}})"#
        )
    };
    let constant = r#"(op: "Constant", out: ["c"], types: ["f32[4, 4]"]),
        (op: "Neg", in: ["c"], out: ["y"], overwrites: {"y": "c"})"#;
    let cases = [
        (
            r#"(op: "Neg", in: ["far"], out: ["y"], overwrites: {"y": "far"})"#,
            "cannot share bytes in `dram`",
        ),
        (
            r#"(op: "Identity", in: ["a"], out: ["y"], views: {"y": "a"}, space: "dram")"#,
            "cannot share bytes in `main`",
        ),
        (
            r#"(op: "test.Shift", in: ["a", "x"], out: ["y"], views: {"y": "x"})"#,
            "cannot give a view of that operand",
        ),
        (
            r#"(op: "test.Shift", in: ["a"], out: ["y"], views: {"y": "a"})"#,
            "reaches outside its source",
        ),
        (
            r#"(op: "MatMul", in: ["a", "w"], out: ["y"], overwrites: {"y": "a"})"#,
            "may not overwrite that operand",
        ),
        (
            r#"(op: "Neg", in: ["w"], out: ["y"], overwrites: {"y": "w"})"#,
            "`w`, which is read-only",
        ),
        (constant, "`c`, which is read-only"),
        (&custom(r#""a""#, "f32[8, 4]"), "does not fit in the operand"),
    ];
    for (nodes, words) in cases {
        is_refused(&with_nodes(nodes), IllegalSharing, words);
    }
}

#[test]
fn a_strided_view_goes_only_to_a_node_that_can_read_one() {
    let nodes =
        r#"(op: "Transpose", in: ["a"], out: ["t"], views: {"t": "a"}), (op: "test.Slide", in: ["t"], out: ["y"])"#;
    is_refused(
        &with_nodes(nodes),
        IllegalSharing,
        "`y` needs dense operands, but `t` is a strided view",
    );
}

#[test]
fn a_node_overwrites_nothing_that_it_reads_in_another_way() {
    let viewed = r#"(op: "Identity", in: ["a"], out: ["b"], views: {"b": "a"}),
        (op: "Add", in: ["a", "b"], out: ["y"], overwrites: {"y": "a"})"#;
    is_refused(&with_nodes(viewed), IllegalSharing, "also reads as `b`");
    // Only the first operand of a `Keep` may be overwritten.
    let twice = r#"(op: "lowtide.Keep", in: ["a", "a"], out: ["y"], attrs: {"axis": 0}, overwrites: {"y": "a"})"#;
    is_refused(&with_nodes(twice), IllegalSharing, "also reads as `a`");
}

#[test]
fn a_part_is_assembled_only_if_it_fills_a_buffer_that_can_move() {
    let concat = |part: &str, whole: &str| {
        format!(r#"(op: "Concat", in: ["{part}", "x"], out: ["{whole}"], attrs: {{"axis": 0}}, assembles: ["{part}"])"#)
    };
    assert_eq!(
        check_storage(&with_nodes(&concat("a", "y")), &Settings::default()),
        Ok(())
    );
    let makers = [
        r#"op: "Identity", in: ["x"], views: {"part": "x"}"#,
        r#"op: "Transpose", in: ["a"], views: {"part": "a"}"#,
        r#"op: "Slice", in: ["a"], attrs: {"starts": [0], "ends": [2]}, views: {"part": "a"}"#,
        r#"op: "lowtide.Move", in: ["a"], space: "dram""#,
    ];
    for maker in makers {
        let nodes = format!(r#"({maker}, out: ["part"]), {}"#, concat("part", "y"));
        is_refused(
            &with_nodes(&nodes),
            IllegalSharing,
            "`part` cannot be written into its place",
        );
    }
    let twice = format!("{}, {}", concat("a", "first"), concat("a", "y"));
    is_refused(
        &with_nodes(&twice),
        IllegalSharing,
        "`a` cannot be written into its place",
    );

    let overwritten = r#"(op: "Abs", in: ["a"], out: ["b"], overwrites: {"b": "a"})"#;
    let nodes = format!("{overwritten}, {}", concat("a", "y"));
    is_refused(
        &with_nodes(&nodes),
        Clobbered,
        "`y` needs `a`, but `b` has taken its bytes",
    );
}

#[test]
fn an_assembly_has_a_buffer_of_its_own() {
    let mut graph = graph(
        r#"(inputs: [(name: "x", type: "f32[4]"), (name: "s", type: "f32[8]")], outputs: ["y"], updates: {"y": "s"},
            nodes: [(op: "Neg", in: ["x"], out: ["a"]),
                    (op: "Concat", in: ["a", "x"], out: ["y"], attrs: {"axis": 0})])"#,
    );
    let concat = graph.order()[1];
    graph.edit().set_sharing(concat, [(0, Share::State)].into(), [0]);
    is_refused(&graph, IllegalSharing, "cannot be assembled in place");
}

const PLACED: &str = r#"(
    spaces: {"dram": (alignment: 128)},
    inputs: [(name: "x", type: "f32[16]"), (name: "far", type: "f32[16]", space: "dram")],
    weights: [(name: "w", type: "f32[16]", space: "main")],
    nodes: [
        (op: "Add", in: ["x", "w"], out: ["a"]),
        (op: "Identity", in: ["a"], out: ["view"], views: {"view": "a"}),
        (op: "lowtide.Move", in: ["far"], out: ["near"]),
        (op: "lowtide.Move", in: ["view"], out: ["y"], space: "dram"),
    ],
    outputs: ["y", "near"],
    arena: (bytes: 256, alignment: 64, offsets: {"x": 0, "w": 64, "a": 128, "near": 192}),
    arenas: {"dram": (bytes: 256, alignment: 64, offsets: {"far": 0, "y": 128})},
)"#;

#[test]
fn each_offset_is_there_aligned_within_its_arena_and_true() {
    assert_eq!(check_storage(&graph(PLACED), &Settings::default()), Ok(()));
    let cases = [
        (r#""a": 128, "#, "", "`a` has no offset"),
        (r#""a": 128"#, r#""a": 132"#, "not a multiple of 64"),
        (r#""y": 128"#, r#""y": 64"#, "not a multiple of 128"),
        (
            r#""near": 192"#,
            r#""near": 256"#,
            "ends at 320, past the arena's 256 bytes",
        ),
        (
            r#""a": 128"#,
            r#""a": 128, "view": 0"#,
            "`view` has no buffer of its own",
        ),
        (r#""y": 128"#, r#""y": 128, "a": 128"#, "`a` has no buffer of its own"),
    ];
    for (old, new, words) in cases {
        is_refused(&graph(&edited(PLACED, &[(old, new)])), Misplaced, words);
    }
}

#[test]
fn what_outlasts_the_steps_keeps_its_bytes() {
    let cases = [
        (r#""y": 128"#, r#""y": 0"#, "`near` needs `far`, but `y` has taken"),
        (
            r#""near": 192"#,
            r#""near": 64"#,
            "the caller needs `w`, but `near` has taken",
        ),
        (r#""w": 64"#, r#""w": 0"#, "the first step needs `x`, but `w` has taken"),
    ];
    for (old, new, words) in cases {
        is_refused(&graph(&edited(PLACED, &[(old, new)])), Clobbered, words);
    }
}

#[test]
fn two_results_of_one_node_do_not_overlap() {
    let text = r#"(inputs: [(name: "x", type: "f32[16]")], outputs: ["y"],
        nodes: [(op: "test.Slide", in: ["x"], out: ["unused", "y"])],
        arena: (bytes: 128, offsets: {"x": 0, "unused": 64, "y": 64}))"#;
    is_refused(&graph(text), Clobbered, "needs `unused`, but `y` has taken its bytes");
}

#[test]
fn a_workspace_has_an_offset_in_each_arena_that_its_subgraph_uses() {
    let call = r#"(op: "acme.Call", out: ["called"], types: ["f32[0]"], bodies: {"body": (
        nodes: [(op: "lowtide.Move", in: ["x"], out: ["away"], space: "dram")], outputs: ["away"])}), (op: "Add""#;
    let text = edited(PLACED, &[(r#"(op: "Add""#, call)]);
    is_refused(&graph(&text), Misplaced, "the workspace of `called` has no offset");
}

#[test]
fn a_subgraph_is_replayed_too() {
    let nodes = r#"(op: "acme.Call", out: ["y"], types: ["f32[4, 4]"], bodies: {"body": (
        nodes: [(op: "Neg", in: ["a"], out: ["b"], overwrites: {"b": "a"})], outputs: ["b"])})"#;
    is_refused(
        &with_nodes(nodes),
        IllegalSharing,
        "`b` overwrites `a`, which is read-only",
    );
}

/// `y` starts one chunk before `x`, so that each chunk lands on rows that are done with.
const TRAILING: &str = r#"(
    inputs: [(name: "x", type: "f32[16, 16]")],
    nodes: [(op: "lowtide.Chunked", in: ["x"], out: ["y"],
        attrs: {"dim": "n", "length": 16, "size": 4, "combine": ["concat"]},
        bodies: {"body": (
            inputs: [(name: "piece", type: "f32[(n<=4), 16]")],
            nodes: [(op: "Neg", in: ["piece"], out: ["part"])], outputs: ["part"])})],
    outputs: ["y"],
    arena: (bytes: 2048, offsets: {"x": 256, "y": 0}, workspaces: {"y": 1280}),
)"#;

#[test]
fn only_a_dense_operand_is_given_up_row_by_row() {
    let settings = Settings::for_target(Target::named("arena-by-range").unwrap());
    let verdict = |edits: Edits| check_storage(&graph(&edited(TRAILING, edits)), &settings);
    assert_eq!(verdict(&[]), Ok(()));
    let transposed =
        r#"(op: "Transpose", in: ["x"], out: ["t"], views: {"t": "x"}), (op: "lowtide.Chunked", in: ["t"]"#;
    let strided = verdict(&[(r#"(op: "lowtide.Chunked", in: ["x"]"#, transposed)]);
    assert_finding(strided, Clobbered, "`y` needs `t`, but `y` has taken its bytes");
}

#[test]
fn a_region_that_claims_to_run_in_place_is_not_followed_row_by_row() {
    let settings = Settings::for_target(Target::named("arena-by-range").unwrap());
    let edits = [
        (
            r#"out: ["y"],"#,
            r#"out: ["y"], may_overwrite: ["x"], overwrites: {"y": "x"},"#,
        ),
        (r#""x": 256, "y": 0"#, r#""x": 0"#),
    ];
    assert_eq!(check_storage(&graph(&edited(TRAILING, &edits)), &settings), Ok(()));
}

#[test]
fn a_view_needs_its_own_bytes_or_all_of_its_source_as_the_target_says() {
    let text = |offset: u64| {
        graph(&format!(
            r#"(inputs: [(name: "x", type: "f32[32]")], outputs: ["y"], nodes: [
                (op: "acme.Make", out: ["y"], types: ["f32[16]"]),
                (op: "Slice", in: ["x"], out: ["top"], attrs: {{"starts": [0], "ends": [16]}}, views: {{"top": "x"}})],
                arena: (bytes: 128, offsets: {{"x": 0, "y": {offset}}}))"#
        ))
    };
    let by_range = Settings::for_target(Target::named("arena-by-range").unwrap());
    assert_eq!(check_storage(&text(64), &by_range), Ok(()));
    assert_finding(
        check_storage(&text(0), &by_range),
        Clobbered,
        "`top` needs `top`, but `y`",
    );
    is_refused(&text(64), Clobbered, "`top` needs `x`, but `y`");
}
