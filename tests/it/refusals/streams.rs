//! Regions that keep their halos.

use lowtide::Result;
use lowtide::check::{FindingId, Proof, prove};

use super::{Edits, assert_finding, edited};
use crate::common::graph;

const WHOLE: &str = r#"(inputs: [(name: "x", type: "f32[12, 4]")], outputs: ["y"],
    nodes: [(op: "Neg", in: ["x"], out: ["y"])])"#;

/// The operand leads by two rows, which wait for the next trip.
pub const DELAYED: &str = r#"(
    inputs: [(name: "x", type: "f32[12, 4]")],
    weights: [(name: "extent", type: "i64[]", data: [12])],
    nodes: [(op: "lowtide.Chunked", in: ["x"], out: ["y"],
        attrs: {"dim": "n", "length": 12, "size": 4, "combine": ["concat"],
                "warm_up": 2, "operand_leads": [2], "result_leads": [0]},
        bodies: {"body": (
            inputs: [(name: "piece", type: "f32[(n<=4), 4]"), (name: "first", type: "i64[]"),
                     (name: "state", type: "f32[2, 4]")],
            nodes: [
                (op: "lowtide.Keep", in: ["state", "piece"], out: ["next", "window"], attrs: {"axis": 0, "drop": 2}),
                (op: "Neg", in: ["window"], out: ["part"]),
            ],
            outputs: ["part", "next"], updates: {"next": "state"},
        )})],
    outputs: ["y"],
)"#;

const NEG: &str = r#"op: "Neg", in: ["window"]"#;
const DROP: &str = r#""drop": 2"#;
/// Fills the window with zeros beyond the ends.
const FILLED: Edits = &[
    (r#"["state", "piece"]"#, r#"["state", "piece", "first", "extent"]"#),
    (DROP, r#""drop": 2, "fill": 0.0, "lead": 0, "pace": 1"#),
];
/// Adds the state `older`, of no rows, which `later` updates.
const SECOND_STATE: Edits = &[
    (r#""f32[2, 4]")"#, r#""f32[2, 4]"), (name: "older", type: "f32[0, 4]")"#),
    (
        r#""next"], updates: {"#,
        r#""next", "later"], updates: {"later": "older", "#,
    ),
];
/// The op, and a second `Keep` before it.
const KEPT_AGAIN: &str = r#"op: "lowtide.Keep", in: ["older", "window"], out: ["later", "again"], attrs: {"axis": 0}),
    (op: "Neg", in: ["again"]"#;

#[track_caller]
fn proof(edits: Edits) -> Result<Proof> {
    prove(&graph(WHOLE), &graph(&edited(DELAYED, edits)))
}

#[track_caller]
fn is_bad(edits: Edits, words: &str) {
    assert_finding(proof(edits), FindingId::BadTiling, words);
}

fn slide(operands: &str, attrs: &str) -> String {
    format!(r#"op: "test.Slide", in: [{operands}], attrs: {{{attrs}}}"#)
}

#[test]
fn a_delay_changes_nothing() {
    for edits in [&[], FILLED, &[SECOND_STATE, &[(NEG, KEPT_AGAIN)]].concat()] {
        assert_eq!(proof(edits), Ok(Proof::Retiled));
    }
}

#[test]
fn each_piece_is_one_chunk_long() {
    is_bad(&[("(n<=4), 4", "(n<=4) + 1, 4")], "`piece` is not one chunk long");
    let longer = (DROP, r#""drop": 1"#);
    is_bad(&[longer], "the pieces of `part` do not add up");
    is_bad(
        &[SECOND_STATE, &[longer, (NEG, KEPT_AGAIN)]].concat(),
        "its piece is not one chunk long",
    );
}

#[test]
fn a_state_is_a_fixed_number_of_rows_along_the_cut() {
    let across = [("f32[2, 4]", "f32[(n<=4), 2]"), (r#""axis": 0"#, r#""axis": 1"#)];
    is_bad(&across, "`piece` is not cut along axis 1");
    let dynamic = [("f32[2, 4]", "f32[k, 4]"), ("weights:", r#"dims: {"k": 2}, weights:"#)];
    is_bad(&dynamic, "its state has no fixed length");
}

#[test]
fn a_state_is_what_the_same_node_left() {
    let words = "its state is not what it kept on the last trip";
    is_bad(
        &[(r#""next"], updates: {"next""#, r#""state"], updates: {"state""#)],
        words,
    );
    let keepers = [
        r#"op: "acme.Keep", in: ["state", "piece"], attrs: {"axis": 0, "drop": 2}, types: ["f32[2, 4]"], pure: true"#,
        r#"op: "lowtide.Keep", in: ["state", "piece"], attrs: {"axis": 0, "drop": 1}"#,
        r#"op: "lowtide.Keep", in: ["state", "window"], attrs: {"axis": 0, "drop": 2}"#,
    ];
    for keeper in keepers {
        let nodes = format!(r#"{keeper}, out: ["next"]), ({NEG}"#);
        is_bad(
            &[(r#"["next", "window"]"#, r#"["lost", "window"]"#), (NEG, &nodes)],
            words,
        );
    }
}

#[test]
fn a_fill_knows_where_the_whole_starts_and_ends() {
    let lies = [
        (r#""pace": 1"#, r#""pace": 2"#),
        (r#""lead": 0"#, r#""lead": 1"#),
        (r#""first", "extent"]"#, r#""extent", "extent"]"#),
        ("data: [12]", "data: [11]"),
    ];
    for lie in lies {
        is_bad(&[FILLED, &[lie]].concat(), "it fills other elements");
    }
}

#[test]
fn a_node_on_a_stream_is_pure_and_cut_along_an_axis_of_its_op() {
    let cases = [
        (r#"op: "Neg", pure: false"#, "not pure, or claims a workspace"),
        (r#"op: "Neg", workspace: 64"#, "not pure, or claims a workspace"),
        (r#"op: "Neg", axes: "_ r -> r _""#, "not cut along an axis"),
        (r#"op: "Neg", axes: "r _ -> _ r""#, "not cut along an axis"),
        (r#"op: "Reshape", attrs: {"shape": [-1, 4]}"#, "not cut along an axis"),
    ];
    for (node, words) in cases {
        is_bad(&[(r#"op: "Neg""#, node)], words);
    }
}

#[test]
fn operands_are_in_step() {
    let both = slide(r#""piece", "window""#, "");
    is_bad(&[(NEG, &both)], "are not in step");

    let with_second_operand = |rows: u64, drop: &str, words| {
        let inputs = format!(r#""f32[12, 4]"), (name: "z", type: "f32[{rows}, 4]")"#);
        let edits = [
            (r#""f32[12, 4]")"#, inputs.as_str()),
            (r#"in: ["x"]"#, r#"in: ["x", "z"]"#),
            (r#""operand_leads": [2]"#, r#""operand_leads": [2, 0]"#),
            (
                r#"(name: "first""#,
                r#"(name: "other", type: "f32[(n<=4), 4]"), (name: "first""#,
            ),
            (NEG, &slide(r#""other", "window""#, "")),
            (DROP, drop),
        ];
        is_bad(&edits, words);
    };
    with_second_operand(12, r#""drop": 1"#, "are not in step");
    with_second_operand(16, DROP, "the paces of the operands and results do not agree");
}

#[test]
fn the_results_run_through_all_of_their_wholes() {
    let words = "the pieces of `part` do not add up";
    is_bad(&[(r#""length": 12"#, r#""length": 8"#)], words);
    let lagging = [
        (r#"_leads": [2]"#, r#"_leads": [1]"#),
        (r#"_leads": [0]"#, r#"_leads": [-1]"#),
    ];
    is_bad(&lagging, words);

    let leading = [
        ("f32[2, 4]", "f32[0, 4]"),
        (DROP, r#""drop": 0"#),
        (r#"_leads": [0]"#, r#"_leads": [2]"#),
    ];
    assert_eq!(proof(&leading), Ok(Proof::Retiled));
    is_bad(
        &[&leading[..], &[(r#""warm_up": 2"#, r#""warm_up": 1"#)]].concat(),
        words,
    );
}

#[test]
fn padding_is_left_out_only_where_a_window_slides_over_a_stream() {
    let pad = |operand: &str, pads: [u64; 4], axis: u64| {
        format!(r#"op: "Pad", in: ["{operand}"], attrs: {{"pads": {pads:?}, "unpadded": {axis}}}"#)
    };
    let on_the_whole = format!(r#"{}, out: ["padded"]), ({NEG}"#, pad("x", [1, 0, 1, 0], 0));
    let cases = [
        (on_the_whole, "at `padded`: f32[12, 4] is no window on f32[14, 4]"),
        (pad("window", [1, 0, 1, 0], 1), "it has no such padding to leave out"),
        (
            slide(r#""window""#, r#""unpadded": 0"#),
            "it has no padding to leave out",
        ),
        (
            slide(r#""window""#, r#""halo": [1, 1, 0, 0], "unpadded": 0"#),
            "it has no such padding to leave out",
        ),
    ];
    for (node, words) in cases {
        is_bad(&[FILLED, &[(NEG, &node)]].concat(), words);
    }
}

#[test]
fn a_sliding_window_meets_no_junk_and_keeps_to_its_stride() {
    let cases = [
        (r#""halo": [1, 1, 1, 0]"#, "reach beyond the ends"),
        (r#""halo": [2, 1, 0, 0]"#, "reach beyond the ends"),
        (r#""halo": [1, 1, 1, 0], "span": 1"#, "reach beyond the ends"),
        (r#""halo": [0, 0, 0, 0]"#, "not in step with its stride"),
        (
            r#""halo": [2, 1, 0, 0], "span": 1, "unpadded": 0"#,
            "not in step with its stride",
        ),
        (
            r#""halo": [2, 2, 1, 0], "span": 1, "unpadded": 0"#,
            "not in step with its stride",
        ),
        (
            r#""halo": [1, 1, 0, 1], "span": 2, "unpadded": 0"#,
            "its operand is too short",
        ),
    ];
    for (attrs, words) in cases {
        is_bad(&[FILLED, &[(NEG, &slide(r#""window""#, attrs))]].concat(), words);
    }
    let two = slide(r#""window", "piece""#, r#""halo": [1, 1, 0, 0]"#);
    is_bad(&[(NEG, &two)], "a window slides over one operand");
}

#[test]
fn a_fill_does_not_outlast_a_further_keep() {
    let padded = slide(r#""again""#, r#""halo": [1, 1, 1, 0], "span": 1, "unpadded": 0"#);
    let nodes = [(NEG, KEPT_AGAIN), (r#"op: "Neg", in: ["again"]"#, &padded)];
    is_bad(
        &[FILLED, SECOND_STATE, &nodes].concat(),
        "its operand is not filled with 0",
    );
}
