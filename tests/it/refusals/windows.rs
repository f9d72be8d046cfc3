//! Regions that compute their halos again.

use lowtide::check::{FindingId, Proof, prove};

use super::ops::tiled;
use super::{assert_finding, edited};
use crate::common::graph;
use crate::proof::{JOINED, MATRIX, Pair, ROWS};

const EXP: &str = r#"(op: "Exp", in: ["x"], out: ["y"])"#;
const SUMMED: &str = r#""length": 10, "size": 4, "combine": ["sum"]"#;

/// Puts nodes before the region.
fn after(nodes: &str, pair: Pair) -> Pair {
    let region = r#"(op: "lowtide.Chunked""#;
    pair.with(region, &format!("{nodes}, {region}"))
}

/// A region whose length is `units`, which these nodes compute.
fn dynamic(sources: &str, measuring: &str, nodes: &str, attrs: &str, window: &str) -> Pair {
    let pair =
        Pair::new(sources, nodes, attrs, window).with(r#"in: ["x"], out: ["y"]"#, r#"in: ["x", "units"], out: ["y"]"#);
    after(measuring, pair)
}

fn slide(operands: &str, result: &str, halo: [u64; 4]) -> String {
    format!(r#"(op: "test.Slide", in: [{operands}], out: ["{result}"], attrs: {{"halo": {halo:?}}})"#)
}

#[test]
fn the_walk_of_a_plugin_s_op_is_not_taken_on_trust() {
    let whole = graph(&Pair::new(MATRIX, EXP, JOINED, ROWS).whole);
    let proof = |attrs: &str, window, op| prove(&whole, &graph(&tiled(attrs, window, op)));
    for kept in ["", r#""warm_up": 0,"#] {
        assert_eq!(proof(&format!(r#"{kept} "along": 0"#), ROWS, "Exp"), Ok(Proof::Retiled));
        for window in ["f16[(n<=4), 10]", "f32[(n<=4)]", "f32[(n<=4), 9]"] {
            let verdict = proof(&format!(r#"{kept} "along": 0"#), window, "Exp");
            assert_finding(verdict, FindingId::BadTiling, "is no window on f32[10, 10]");
        }
    }
    let cases = [
        (r#""along": 0, "size": 0"#, ROWS, "Exp", "a chunk may be empty"),
        (r#""along": 1"#, ROWS, "Exp", "not combined as its op says"),
        (r#""along": 1, "warm_up": 0"#, ROWS, "Exp", "do not add up"),
        (r#""halo": 1"#, "f32[(n<=5), 10]", "ReduceSum", "each term once"),
    ];
    for (attrs, window, op, words) in cases {
        assert_finding(proof(attrs, window, op), FindingId::BadTiling, words);
    }
}

#[test]
fn the_length_of_the_axis_must_be_known() {
    let sources = r#"inputs: [(name: "x", type: "f32[10]"), (name: "count", type: "i64[]")]"#;
    let units = r#"(op: "Abs", in: ["count"], out: ["units"])"#;
    let attrs = r#""size": 4, "combine": ["sum"]"#;
    let total = r#"(op: "ReduceSum", in: ["x"], out: ["y"])"#;
    dynamic(sources, units, total, attrs, "f32[(n<=4)]").is_bad("the length of the axis is not known");
}

#[test]
fn the_name_of_the_window_means_nothing_else() {
    let sources = r#"dims: {"n": 1}, inputs: [(name: "x", type: "f32[10, 10]"), (name: "b", type: "f32[n]")]"#;
    let nodes = r#"(op: "ReduceSum", in: ["b"], out: ["s"]), (op: "Add", in: ["x", "s"], out: ["y"])"#;
    let words = "`n` names the window and something outside it";
    let pair = || Pair::new(sources, nodes, JOINED, ROWS);
    pair().is_bad(words);
    let shape = r#"(op: "Shape", in: ["b"], out: ["shape"])"#;
    let sum = r#"(op: "ReduceSum", in: ["b"], out: ["s"])"#;
    let cast = r#"(op: "Cast", in: ["shape"], out: ["s"], attrs: {"to": 1})"#;
    after(shape, pair().with(sum, cast)).is_bad(words);
    let own_weight = r#"weights: [(name: "w", type: "f32[n]")], nodes: [(op: "ReduceSum", in: ["w"]"#;
    pair()
        .with(r#"nodes: [(op: "ReduceSum", in: ["b"]"#, own_weight)
        .is_bad(words);

    let sources = r#"dims: {"n": 10}, inputs: [(name: "x", type: "f32[n]")]"#;
    let size = r#"(op: "Size", in: ["x"], out: ["units"])"#;
    dynamic(sources, size, EXP, r#""size": 4, "combine": ["concat"]"#, "f32[(n<=4)]").is_bad(words);
}

#[test]
fn a_window_does_not_shrink_as_its_chunk_grows() {
    Pair::new(MATRIX, EXP, JOINED, "f32[20 - (n<=4), 10]").is_bad("no window on");
}

#[test]
fn a_value_that_follows_the_window_s_length_is_not_whole() {
    let ramp = format!(r#"(op: "acme.Ramp", out: ["ramp"], types: ["{ROWS}"], pure: true), (op: "Exp""#);
    let pair = Pair::new(MATRIX, EXP, JOINED, ROWS).with(r#"(op: "Exp""#, &ramp);
    pair.is_bad("`ramp` is not cut along");
}

#[test]
fn a_value_that_is_whole_is_not_added_up_once_for_each_chunk() {
    let pair = Pair::new(MATRIX, r#"(op: "ReduceSum", in: ["x"], out: ["y"])"#, SUMMED, ROWS);
    pair.with(r#"in: ["piece"]"#, r#"in: ["x"]"#)
        .is_bad("not combined as its op says");
}

#[test]
fn a_result_of_one_type_in_all_windows_has_that_type_on_the_whole() {
    // The tail is empty in every window, and on the whole only at the size to plan for.
    let sources = r#"dims: {"rows": 5}, inputs: [(name: "x", type: "f32[rows]")]"#;
    let size = r#"(op: "Size", in: ["x"], out: ["units"])"#;
    let nodes = r#"(op: "Slice", in: ["x"], out: ["y"], attrs: {"starts": [5], "ends": [1000]})"#;
    let attrs = r#""size": 4, "combine": ["sum"]"#;
    dynamic(sources, size, nodes, attrs, "f32[(n<=min(4, rows))]").is_bad("on the whole");
}

#[test]
fn each_result_is_cut_as_the_axis_says() {
    let custom = |result: &str, axes: &str, attrs| {
        let node =
            format!(r#"(op: "acme.Op", in: ["x"], out: ["y"], types: ["{result}"], pure: true, axes: "{axes}")"#);
        Pair::new(MATRIX, &node, attrs, ROWS)
    };
    custom("f32[10, 10]", "r _ -> r _", SUMMED).is_bad("not cut along");
    let transposed = custom("f32[10, 10]", "r _ -> _ r", JOINED);
    transposed
        .with(r#"types: ["f32[10,"#, r#"types: ["f32[(n<=4),"#)
        .is_bad("not cut along");
    let silent = r#"(op: "test.Slide", in: ["x"], out: ["other", "y"])"#;
    Pair::new(MATRIX, silent, JOINED, ROWS).is_bad("not cut along");
}

#[test]
fn an_operand_is_neither_whole_where_the_axis_cuts_it_nor_a_size() {
    let pair = Pair::new(
        MATRIX,
        r#"(op: "test.Slide", in: ["x", "x"], out: ["y"])"#,
        JOINED,
        ROWS,
    );
    assert_eq!(pair.proof(), Proof::Retiled);
    pair.with(r#"["piece", "piece"]"#, r#"["piece", "x"]"#)
        .is_bad("not cut along");
}

#[test]
fn a_total_takes_no_term_twice_and_none_that_is_wrong() {
    let sliding = r#"(op: "test.Slide", in: ["x"], out: ["y"], attrs: {"halo": [1, 1, 1, 1], "sums": 1})"#;
    let spoiled = slide(r#""x""#, "a", [1, 1, 1, 1]) + r#", (op: "ReduceSum", in: ["a"], out: ["y"])"#;
    for nodes in [sliding, &spoiled] {
        Pair::new(MATRIX, nodes, SUMMED, ROWS).is_bad("do not count each term once");
    }
}

#[test]
fn the_units_cover_the_axis_at_every_size() {
    let halves = |rounding: u64, halo: u64| {
        let sources = format!(
            r#"dims: {{"rows": 10}}, inputs: [(name: "x", type: "f32[rows]")],
            weights: [(name: "up", type: "i64[]", data: [{rounding}]), (name: "two", type: "i64[]", data: [2])]"#
        );
        let measuring = r#"(op: "Size", in: ["x"], out: ["count"]), (op: "Add", in: ["count", "up"], out: ["more"]),
            (op: "Div", in: ["more", "two"], out: ["units"])"#;
        let attrs = format!(r#""size": 2, "halo": [0, {halo}], "combine": ["concat"]"#);
        let units = format!("((rows + {rounding})/2)");
        let window = format!("f32[2*(n<=min({}, {units})) + rows - 2*{units}]", 2 + halo);
        dynamic(&sources, measuring, EXP, &attrs, &window)
    };
    assert_eq!(halves(1, 1).proof(), Proof::Retiled);
    halves(1, 0).is_bad("must be [0, 1]");
    halves(0, 1).is_bad("do not cover rows elements");
}

#[test]
fn the_paces_of_a_node_are_as_its_lengths_are() {
    let tied = |other: &str, window: &str| {
        let sources = format!(
            r#"dims: {{"rows": 10, "same": 10, "factor": 1}},
            inputs: [(name: "x", type: "f32[rows]"), (name: "z", type: "f32[{other}]")]"#
        );
        let size = r#"(op: "Size", in: ["x"], out: ["units"])"#;
        let nodes = r#"(op: "test.Slide", in: ["x", "z"], out: ["y"])"#;
        let second = format!(r#"(name: "z_piece", type: "f32[{window}]")], nodes: [(op: "test.Slide""#);
        dynamic(&sources, size, nodes, r#""size": 4, "combine": ["concat"]"#, "f32[N]")
            .with(r#"["x", "units"]"#, r#"["x", "z", "units"]"#)
            .with(r#"["piece", "z"]"#, r#"["piece", "z_piece"]"#)
            .with(r#"], nodes: [(op: "test.Slide""#, &format!(", {second}"))
            .with("N", "(n<=min(4, rows))")
    };
    let words = "the paces of the operands and results do not agree";
    assert_eq!(tied("same", "N + same - rows").proof(), Proof::Retiled);
    tied("same", "2*N + same - 2*rows").is_bad(words);
    tied("same + 2", "N + same + 2 - rows").is_bad(words);
    tied("factor*rows", "N + factor*rows - rows").is_bad(words);

    let node = r#"(op: "acme.Two", in: ["x"], out: ["y", "z"], types: ["f32[10]", "f32[12]"], pure: true,
        axes: "r _ -> r, r")"#;
    let pair = Pair::new(MATRIX, node, JOINED, ROWS);
    pair.with(r#"["f32[10]", "f32[12]"]"#, r#"["f32[(n<=4)]", "f32[(n<=4) + 2]"]"#)
        .is_bad(words);
}

#[test]
fn a_sliding_window_gives_the_pace_that_its_stride_and_growth_do() {
    let sources = r#"inputs: [(name: "x", type: "f32[30]")]"#;
    let pair = |stride, growth| {
        Pair::new(
            sources,
            &slide(r#""x""#, "y", [stride, growth, 0, 0]),
            JOINED,
            "f32[3*(n<=4)]",
        )
    };
    assert_eq!(pair(3, 3).proof(), Proof::Retiled);
    pair(2, 3).is_bad("a pace of 3 does not give one of 3 at a stride of 2");
    pair(1, 2).is_bad("a pace of 3 does not give one of 3 at a stride of 1");
}

#[test]
fn wrong_elements_spread_from_every_operand_and_grow_with_the_result() {
    let sources = r#"inputs: [(name: "x", type: "f32[20, 10]")]"#;
    let first = slide(r#""x""#, "a", [1, 1, 3, 3]);
    let seconds = [
        slide(r#""a", "x""#, "y", [1, 1, 0, 0]),
        slide(r#""a""#, "y", [2, 2, 0, 0]),
        r#"(op: "Add", in: ["a", "x"], out: ["y"])"#.into(),
        r#"(op: "Reshape", in: ["a"], out: ["y"], attrs: {"shape": [-1]})"#.into(),
    ];
    for second in seconds {
        Pair::new(sources, &format!("{first}, {second}"), JOINED, "f32[2*(n<=4), 10]").is_bad("must be [2, 2]");
    }
}

#[test]
fn a_sum_that_only_the_old_graph_takes_in_pieces_is_reordered() {
    let pair = Pair::new(MATRIX, r#"(op: "ReduceSum", in: ["x"], out: ["y"])"#, SUMMED, ROWS);
    assert_eq!(prove(&graph(&pair.tiled), &graph(&pair.whole)), Ok(Proof::Reordered));
}

#[test]
fn state_is_no_constant_once_the_tilings_are_out() {
    let Pair { whole, tiled } = Pair::new(MATRIX, EXP, JOINED, ROWS);
    let counting = |text: &str, start: &str| {
        let rest = format!(
            r#"weights: [(name: "count", type: "i64[]", data: [1]), (name: "one", type: "i64[]", data: [1])],
            updates: {{"next": "count"}}, nodes: [(op: "Add", in: ["{start}", "one"], out: ["next"]),"#
        );
        graph(&edited(
            &text.replacen("nodes: [", &rest, 1),
            &[(r#"outputs: ["y"]"#, r#"outputs: ["y", "next"]"#)],
        ))
    };
    let proof = |start| prove(&counting(&whole, "count"), &counting(&tiled, start));
    assert_eq!(proof("count"), Ok(Proof::Retiled));
    assert_finding(proof("one"), FindingId::ResultsChanged, "`next`");
}
