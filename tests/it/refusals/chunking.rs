//! What `chunk` must leave out of a region. The manager proves each result.

use lowtide::check::Results;
use lowtide::ir::{DType, Graph, NodeId};
use lowtide::op::Tiling;
use lowtide::{Effort, Runtime, Settings, Target};

use crate::chunk::within;
use crate::common::{graph, optimize};
use crate::spaces::settings;

/// These nodes lead from `wide`, which is large, to `last`, which is added up along its rows.
fn widened(nodes: &str) -> Graph {
    graph(&format!(
        r#"(dims: {{"rows": 256, "same": 256}}, outputs: ["y"],
            inputs: [(name: "x", type: "f32[256, 1]"), (name: "w", type: "f32[1, 256]"),
                     (name: "open", type: "f32[rows, 1]")],
            nodes: [(op: "Mul", in: ["x", "w"], out: ["wide"]), {nodes},
                    (op: "ReduceMax", in: ["last"], out: ["y"], attrs: {{"axes": [1]}})])"#
    ))
}

#[track_caller]
fn chunked_with(before: &Graph, mut settings: Settings) -> Graph {
    settings.effort = Effort::Low;
    let outcome = optimize(before, "chunk", &settings);
    assert!(
        matches!(outcome.results, Results::Proved | Results::Reordered),
        "{:?}",
        outcome.results
    );
    outcome.graph
}

#[track_caller]
fn chunked(before: &Graph) -> Graph {
    chunked_with(before, within(10.0))
}

fn regions(graph: &Graph) -> Vec<(Tiling, &Graph)> {
    graph.nodes().filter_map(|(id, _)| graph.site(id).tiling()).collect()
}

fn has_op(graph: &Graph, op: &str) -> bool {
    graph.nodes().any(|(_, node)| node.op == op)
}

/// A node of `acme.Op` that can be cut along its rows.
fn custom(operands: &[&str], result: &str, ty: &str) -> String {
    let axes = vec!["r _"; operands.len()].join(", ");
    format!(
        r#"(op: "acme.Op", in: {operands:?}, out: ["{result}"], types: ["{ty}"],
            pure: true, cost: 9, axes: "{axes} -> r _")"#
    )
}

#[test]
fn a_node_stays_whole_unless_its_pieces_have_a_pace_an_address_and_a_cost() {
    let plain = custom(&["wide"], "last", "f32[256, 256]");
    assert!(!has_op(&chunked(&widened(&plain)), "acme.Op"));
    let uncut = |op: &str, from: &str, to: &str, ty: &str| {
        format!(r#"(op: "{op}", in: ["{from}"], out: ["{to}"], types: ["{ty}"], pure: true)"#)
    };
    let cases = [
        plain.replace("cost: 9, ", ""),
        custom(&["wide"], "taller", "f32[384, 256]") + r#", (op: "ReduceMax", in: ["taller"], out: ["last"])"#,
        custom(&["wide"], "packed", "u4[256, 2]") + "," + &uncut("acme.Unpack", "packed", "last", "f32[256, 1]"),
        uncut("acme.Pack", "x", "packed", "u4[256, 2]") + "," + &custom(&["packed", "wide"], "last", "f32[256, 256]"),
        custom(&["open"], "other", "f32[same, 256]") + r#", (op: "ReduceMax", in: ["other"], out: ["last"])"#,
    ];
    for nodes in cases {
        assert!(has_op(&chunked(&widened(&nodes)), "acme.Op"), "{nodes}");
    }
    let silent = r#"(op: "test.Slide", in: ["wide"], out: ["unused", "last"])"#;
    assert!(has_op(&chunked(&widened(silent)), "test.Slide"));
}

#[test]
fn operands_of_two_lengths_are_cut_at_two_paces() {
    let taller = r#"(op: "Concat", in: ["x", "x"], out: ["tall"], attrs: {"axis": 0}), "#.to_owned();
    let after = chunked(&widened(
        &(taller + &custom(&["wide", "tall"], "last", "f32[256, 256]")),
    ));
    assert!(!has_op(&after, "acme.Op"));
}

#[test]
fn no_member_needs_more_of_another_s_result_than_its_piece() {
    let crossed = custom(&["wide", "wide"], "last", "f32[256, 256]").replace("r _, r _", "r _, _ r");
    let centred = r#"(op: "ReduceMax", in: ["wide"], out: ["top"]), (op: "Sub", in: ["wide", "top"], out: ["last"])"#;
    for nodes in [crossed.as_str(), centred] {
        chunked(&widened(nodes));
    }
}

#[test]
fn other_steps_make_way_in_an_order_that_keeps_their_effects_and_operands() {
    let effect = |operands: &[&str], result: &str| {
        format!(r#"(op: "acme.Log", in: {operands:?}, out: ["{result}"], types: ["f32[1]"]), "#)
    };
    let top = r#"(op: "ReduceMax", in: ["wide"], out: ["top"], attrs: {"axes": [1]}), "#.to_owned();
    let highest = r#"(op: "Concat", in: ["wide", "wide", "wide"], out: ["last"], attrs: {"axis": 1})"#;
    let cases = [
        // The second effect waits for the first, which waits for the region.
        top.clone() + &effect(&["top"], "a") + &effect(&[], "b") + highest,
        top + &effect(&["top"], "a")
            + r#"(op: "Neg", in: ["a"], out: ["b"]), "#
            + highest
            + r#", (op: "acme.Log", in: ["b"])"#,
        // The region needs the second effect, and so the first.
        highest.replace("last", "high")
            + r#", (op: "ReduceMax", in: ["high"], out: ["top"], attrs: {"axes": [1]}), "#
            + &effect(&[], "a")
            + &effect(&[], "b")
            + r#"(op: "Sum", in: ["wide", "top", "b"], out: ["last"])"#,
    ];
    for nodes in cases {
        let after = chunked(&widened(&nodes));
        assert!(
            regions(&after).len() == 1 && !has_op(&after, "Mul") && !has_op(&after, "ReduceMax"),
            "{nodes}"
        );
    }
}

#[test]
fn a_halo_takes_in_what_a_later_node_spreads() {
    let slide = |operand: &str, result: &str, halo: [u64; 4]| {
        format!(r#"(op: "test.Slide", in: ["{operand}"], out: ["{result}"], attrs: {{"halo": {halo:?}}})"#)
    };
    let seconds = [
        r#"(op: "Reshape", in: ["a"], out: ["last"], attrs: {"shape": [-1, 64]})"#.to_owned(),
        slide("a", "last", [2, 2, 0, 0]),
    ];
    for (second, halo) in seconds.iter().zip([3, 2]) {
        let after = chunked_with(
            &widened(&format!("{}, {second}", slide("wide", "a", [1, 1, 3, 3]))),
            within(30.0),
        );
        assert!(
            regions(&after).iter().any(|(tiling, _)| tiling.halo == [halo; 2]),
            "{second}"
        );
    }
}

#[test]
fn a_layer_takes_the_regions_of_an_earlier_one_only_if_it_has_the_same_axes() {
    let nodes = r#"(op: "Softmax", in: ["wide"], out: ["soft"], attrs: {"axis": 1}),
        (op: "ReduceMax", in: ["soft"], out: ["top"], attrs: {"axes": [1]}),
        (op: "CumSum", in: ["top"], out: ["sums"], attrs: {"axis": 0}),
        (op: "Mul", in: ["sums", "w"], out: ["again"]),
        (op: "Softmax", in: ["again"], out: ["last"], attrs: {"axis": 0})"#;
    assert!(!has_op(&chunked(&widened(nodes)), "Softmax"));
}

#[test]
fn a_chunk_has_a_fixed_size_where_a_node_claims_a_cost_or_a_workspace() {
    let follows_the_sizes = |claim: &str| {
        let after = chunked(&graph(&format!(
            r#"(dims: {{"columns": 256}}, outputs: ["y"],
                inputs: [(name: "x", type: "f32[256, 1]"), (name: "w", type: "f32[1, columns]")],
                nodes: [(op: "Mul", in: ["x", "w"], out: ["wide"]), (op: "Softmax", in: ["wide"], out: ["p"], {claim}),
                        (op: "ReduceMax", in: ["p"], out: ["y"], attrs: {{"axes": [1]}})])"#
        )));
        regions(&after)[0].0.run_time_size.is_some()
    };
    assert_eq!(
        ["", "cost: 9", "workspace: 64"].map(follows_the_sizes),
        [true, false, false]
    );
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Uncut {}

impl Runtime for Uncut {
    fn can_cut(&self, _: &Graph, _: NodeId, _: usize) -> bool {
        false
    }
}

lowtide::register_target!(Target::of::<Uncut>("uncut", "it takes no operand in pieces"));

#[test]
fn no_region_cuts_what_its_target_cannot() {
    let before = widened(r#"(op: "Exp", in: ["wide"], out: ["last"])"#);
    for spaces in [&[][..], &["dram"]] {
        let mut settings = settings("10%", spaces);
        settings.effort = Effort::Low;
        settings.target = Target::named("uncut").unwrap();
        assert!(
            regions(&optimize(&before, "chunk,spill", &settings).graph).is_empty(),
            "{spaces:?}"
        );
    }
}

#[test]
fn no_sum_streams_where_the_arithmetic_is_exact() {
    let before = graph(
        r#"(inputs: [(name: "x", type: "f32[65536]", space: "dram")], outputs: ["y"],
            nodes: [(op: "ReduceSum", in: ["x"], out: ["y"])])"#,
    );
    let count = |exact| {
        let mut settings = settings("8KiB", &["dram"]);
        settings.exact = exact;
        regions(&optimize(&before, "chunk,spill", &settings).graph).len()
    };
    assert_eq!([false, true].map(count), [1, 0]);
}

#[test]
fn the_results_of_a_region_lie_in_one_space() {
    let before = graph(
        r#"(spaces: {"near": (direct: true), "far": (direct: true)}, outputs: ["top", "low"],
            inputs: [(name: "x", type: "f32[256, 1]"), (name: "w", type: "f32[1, 256]")],
            nodes: [(op: "Mul", in: ["x", "w"], out: ["wide"]),
                    (op: "ReduceMax", in: ["wide"], out: ["top"], attrs: {"axes": [1]}, space: "near"),
                    (op: "ReduceMin", in: ["wide"], out: ["low"], attrs: {"axes": [1]}, space: "far")])"#,
    );
    let after = chunked(&before);
    let spaces: Vec<_> = after.outputs().iter().map(|&output| after.space_of(output)).collect();
    assert_eq!(spaces, ["near", "far"]);
}

/// Convolutions that gain by keeping their halos, with nodes from `a` to `b` in the middle and these outputs.
fn stack(length: &str, middle: &str, outputs: &str) -> Graph {
    let convolutions = |first: &str, last: &str| {
        let names: Vec<_> = (0..5).map(|layer| format!("{last}{layer}")).collect();
        let names = [&[first.to_owned()], &names[..], &[last.to_owned()]].concat();
        let convolution = |pair: &[String]| {
            let [from, to] = pair else { unreachable!() };
            format!(r#"(op: "Conv", in: ["{from}", "w"], out: ["{to}"], attrs: {{"pads": [1, 1]}}), "#)
        };
        names.windows(2).map(convolution).collect::<String>()
    };
    graph(&format!(
        r#"(dims: {{"h": 256}}, inputs: [(name: "x", type: "f32[1, 1, {length}]")], outputs: [{outputs}],
            weights: [(name: "in", type: "f32[256, 1, 1]"), (name: "w", type: "f32[256, 256, 3]"),
                      (name: "out", type: "f32[1, 256, 1]"), (name: "table", type: "f32[16]"),
                      (name: "square", type: "f32[1, 256, 256]"), (name: "twice", type: "f32[3]", data: [1, 1, 2])],
            nodes: [(op: "Conv", in: ["x", "in"], out: ["start"]), {} {middle}, {}
                    (op: "Conv", in: ["c", "out"], out: ["y"])])"#,
        convolutions("start", "a"),
        convolutions("b", "c"),
    ))
}

#[test]
fn halos_are_kept_only_through_nodes_that_can_run_on_a_stream() {
    let keeps = |middle: &str, outputs, op| {
        let after = chunked_with(&stack("256", middle, outputs), within(25.0));
        let kept = regions(&after).into_iter().filter(|(tiling, _)| tiling.kept.is_some());
        let bodies: Vec<_> = kept.map(|(_, body)| body).collect();
        for body in &bodies {
            let is_index = |value| body.type_of(value).dtype == DType::I64 && body.type_of(value).rank() == 3;
            assert!(!body.values().any(is_index), "{middle}");
        }
        bodies.iter().any(|body| has_op(body, op))
    };
    let node = |op: &str, rest: &str| format!(r#"(op: "{op}", in: ["a"], out: ["b"], {rest})"#);
    let indexed = r#"(op: "Cast", in: ["a"], out: ["index"], attrs: {"to": 7}),
        (op: "Gather", in: ["table", "index"], out: ["b"])"#;
    let resized = r#"(op: "Resize", in: ["a", "", "twice"], out: ["b"], attrs: {"mode": "linear"})"#;
    // It is as long as it would be without its padding, and still reads that.
    let strided = r#"(op: "Conv", in: ["a", "w"], out: ["short"], attrs: {"pads": [1, 0], "strides": [4]}),
        (op: "Relu", in: ["short"], out: ["b"])"#;
    let crossed = r#"(op: "Transpose", in: ["square"], out: ["t"], attrs: {"perm": [0, 2, 1]}),
        (op: "Sum", in: ["a", "square", "t"], out: ["b"])"#;
    let sliced = r#"attrs: {"starts": [0], "ends": [1000], "axes": [2], "steps": [3]}"#;
    let cases = [
        (node("Relu", ""), "Relu", true),
        (node("Pad", r#"attrs: {"pads": [0, 0, 0, 0, 0, 2]}"#), "Pad", true),
        (strided.into(), "Relu", true),
        (node("Relu", "workspace: 64"), "Relu", false),
        (node("Reshape", r#"attrs: {"shape": [1, 256, -1]}"#), "Reshape", false),
        (indexed.into(), "Gather", false),
        (crossed.into(), "Transpose", false),
        (resized.into(), "Resize", false),
        (node("Slice", sliced), "Slice", false),
    ];
    for (middle, op, is_kept) in cases {
        assert_eq!(keeps(&middle, r#""y""#, op), is_kept, "{middle}");
    }
    // This result runs ahead of the other, so the walk starts early for its sake.
    let early = node("Relu", "") + r#", (op: "Conv", in: ["b", "out"], out: ["early"])"#;
    assert!(keeps(&early, r#""y", "early""#, "Relu"));
}

#[test]
fn results_of_other_lengths_are_right_to_their_ends() {
    let early = |operand| format!(r#"(op: "Conv", in: ["{operand}", "out"], out: ["early"]), "#);
    let halved = early("odd")
        + r#"(op: "Pad", in: ["a"], out: ["odd"], attrs: {"pads": [0, 0, 0, 0, 0, 1]}),
        (op: "Conv", in: ["odd", "w"], out: ["b"], attrs: {"strides": [2], "pads": [1, 1]})"#;
    let longer = early("a") + r#"(op: "Pad", in: ["a"], out: ["b"], attrs: {"pads": [0, 0, 0, 0, 0, 8]})"#;
    for (length, middle) in [("256", &halved), ("h", &halved), ("256", &longer)] {
        let after = chunked_with(&stack(length, middle, r#""y", "early""#), within(60.0));
        assert!(!regions(&after).is_empty(), "{length}: {middle}");
    }
}

#[test]
fn a_halo_allows_for_a_last_unit_that_may_not_be_full() {
    let nodes = r#"(op: "Mul", in: ["open", "w"], out: ["big"]),
        (op: "test.Slide", in: ["big"], out: ["slid"], attrs: {"halo": [1, 1, 0, 2]}),
        (op: "Slice", in: ["big"], out: ["half"], attrs: {"starts": [0], "ends": [9223372036854775807], "steps": [2]}),
        (op: "ReduceMax", in: ["slid"], out: ["a"], attrs: {"axes": [1]}),
        (op: "ReduceMax", in: ["half"], out: ["b"], attrs: {"axes": [1]}),
        (op: "Concat", in: ["a", "b"], out: ["last"], attrs: {"axis": 0})"#;
    let after = chunked_with(&widened(nodes), within(30.0));
    assert_eq!(regions(&after)[0].0.halo, [0, 2]);
}

#[test]
fn a_rebuilt_value_stands_in_only_for_its_twin() {
    let others = [
        r#"op: "MatMul", in: ["x", "w"]"#,
        r#"op: "Gemm", in: ["x", "w"], attrs: {"alpha": 2.0}"#,
        r#"op: "Gemm", in: ["sums", "w"]"#,
    ];
    for other in others {
        let before = graph(&format!(
            r#"(inputs: [(name: "x", type: "f32[256, 1]"), (name: "w", type: "f32[1, 256]")], outputs: ["y"], nodes: [
                (op: "Gemm", in: ["x", "w"], out: ["skip"]),
                (op: "ReduceMax", in: ["skip"], out: ["top"], attrs: {{"axes": [1]}}),
                (op: "acme.Slow", in: ["top"], out: ["sums"], types: ["f32[256, 1]"], pure: true, cost: 1e9),
                (op: "Add", in: ["skip", "sums"], out: ["joined"]),
                ({other}, out: ["later"], recomputed: true),
                (op: "Add", in: ["joined", "later"], out: ["last"]),
                (op: "ReduceMax", in: ["last"], out: ["y"], attrs: {{"axes": [1]}})])"#
        ));
        assert_eq!(regions(&chunked(&before)).len(), 2, "{other}");
    }
}
