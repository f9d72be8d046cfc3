//! What a region lends to its body: the checker refuses a bad loan, and `in-place` makes none.

use lowtide::check::{FindingId, check_storage};
use lowtide::{Settings, Target};

use super::ops::tiled;
use super::streams::DELAYED;
use super::{Edits, assert_finding, edited};
use crate::common::{graph, optimize};

const SLICED: &str = r#"(
    inputs: [(name: "x", type: "f32[10, 4, 4]")],
    nodes: [(op: "lowtide.Chunked", in: ["x"], out: ["y"],
        attrs: {"dim": "n", "length": 10, "size": 4, "combine": ["concat"]},
        bodies: {"body": (
            inputs: [(name: "piece", type: "f32[(n<=4), 4, 4]")],
            nodes: [(op: "Neg", in: ["piece"], out: ["part"])],
            outputs: ["part"], slices: ["part"],
        )})],
    outputs: ["y"],
)"#;

const NEG: &str = r#"(op: "Neg", in: ["piece"], out: ["part"])"#;
const OPERAND_IN_DRAM: (&str, &str) = (r#""f32[10, 4, 4]""#, r#""f32[10, 4, 4]", space: "dram""#);
const WINDOW_IN_DRAM: (&str, &str) = (r#""piece", type"#, r#""piece", space: "dram", type"#);
const RESULT_IN_DRAM: (&str, &str) = (r#"out: ["y"]"#, r#"out: ["y"], space: "dram""#);

/// Nodes that make a value of one type, and write `part` over it.
fn overwriting(first: &str, last: &str) -> String {
    format!(
        r#"(op: "acme.Make", in: ["piece"], out: ["home"], types: ["{first}"], pure: true),
        (op: "acme.Turn", in: ["home"], out: ["part"], types: ["{last}"], pure: true,
         may_overwrite: ["home"], overwrites: {{"part": "home"}})"#
    )
}

/// Regions whose output cannot lie in its slice, each with the reason.
fn unsliceable() -> Vec<(&'static str, String)> {
    let with = |edits: Edits| edited(SLICED, edits);
    let computed = |nodes: &str| with(&[(NEG, nodes)]);
    let concat = r#"(op: "Neg", in: ["piece"], out: ["half"]),
        (op: "Concat", in: ["half", "piece"], out: ["all"], attrs: {"axis": 0}, assembles: ["half"])"#;
    let transposed = r#"(op: "Neg", in: ["piece"], out: ["a"]),
        (op: "Transpose", in: ["a"], out: ["part"], attrs: {"perm": [0, 2, 1]}, views: {"part": "a"})"#;
    let claimed_view = r#"(op: "Neg", in: ["piece"], out: ["a"]),
        (op: "acme.View", in: ["a"], out: ["part"], types: ["f32[(n<=4), 4, 4]"], pure: true, views: {"part": "a"})"#;
    let twice = [
        (r#"["concat"]"#, r#"["concat", "concat"]"#),
        (r#"out: ["y"]"#, r#"out: ["y", "z"]"#),
        (r#"outputs: ["part"]"#, r#"outputs: ["part", "part"]"#),
    ];
    let window = [
        OPERAND_IN_DRAM,
        WINDOW_IN_DRAM,
        RESULT_IN_DRAM,
        (NEG, ""),
        (r#""piece""#, r#""part""#),
    ];
    let weight = r#"weights: [(name: "part", type: "f32[(n<=4), 4, 4]", space: "main")], nodes: []"#;
    let state = [
        (
            r#"outputs: ["part"]"#,
            r#"outputs: ["part"], slices: ["part"], updates: {"part": "piece"}"#,
        ),
        (r#"out: ["part"]"#, r#"out: ["part"], overwrites: {"part": "piece"}"#),
    ];
    vec![
        ("it is the window", with(&window)),
        ("it is a weight", with(&[(&format!("nodes: [{NEG}]"), weight)])),
        (
            "it is state",
            edited(&tiled(r#""along": 0"#, "f32[(n<=4), 10]", "Neg"), &state),
        ),
        (
            "a short chunk has no room",
            computed(&overwriting("f32[4, 16]", "f32[(n<=4), 16]")),
        ),
        (
            "wider elements lie there first",
            computed(&overwriting("f32[(n<=4), 16]", "f16[(n<=4), 32]")),
        ),
        ("it is strided", computed(transposed)),
        ("its layout is not known", computed(claimed_view)),
        ("it is assembled", computed(&concat.replace("all", "part"))),
        ("it is part of an assembly", computed(&concat.replace("half", "part"))),
        (
            "it is an assembly of one part",
            computed(&concat.replace("all", "part").replace(r#", "piece"]"#, "]")),
        ),
        ("the result lies elsewhere", with(&[RESULT_IN_DRAM])),
        ("it is two results", with(&twice)),
    ]
}

#[test]
fn an_output_lies_in_its_slice_only_if_it_fills_a_buffer_of_its_own() {
    let settings = Settings::default();
    assert_eq!(check_storage(&graph(SLICED), &settings), Ok(()));
    for (reason, text) in unsliceable() {
        println!("{reason}");
        let verdict = check_storage(&graph(&text), &settings);
        assert_finding(
            verdict,
            FindingId::IllegalSharing,
            "`part` cannot be written into a slice",
        );
    }
}

/// The manager checks the storage after the pass.
#[test]
fn in_place_lends_no_slice_that_the_checker_refuses() {
    for (reason, text) in unsliceable() {
        println!("{reason}");
        let unsliced = edited(&text, &[(r#"slices: ["part"],"#, "")]);
        optimize(&graph(&unsliced), "in-place", &Settings::default());
    }
}

#[test]
fn a_pinned_output_stays_in_its_arena() {
    let slices = |fields| {
        let before = graph(&edited(SLICED, &[(r#"slices: ["part"],"#, fields)]));
        optimize(&before, "in-place", &Settings::default()).graph.with_bodies()[1]
            .slices()
            .len()
    };
    assert_eq!([slices(""), slices(r#"pins: {"part": (offset: 512)},"#)], [1, 0]);
}

lowtide::register_target!(Target::new("joining", "it joins chunks itself").joining_chunks());
lowtide::register_target!(Target::new("unplaced", "it places values itself").skipping(&["place"]));
lowtide::register_target!(Target::new("lowered", "it gets another graph").with_lowering("dce"));

#[test]
fn only_a_target_that_runs_the_region_in_its_arena_lends_slices() {
    let before = graph(&edited(SLICED, &[(r#"slices: ["part"],"#, "")]));
    for target in ["joining", "unplaced", "lowered"] {
        let after = optimize(
            &before,
            "in-place",
            &Settings::for_target(Target::named(target).unwrap()),
        )
        .graph;
        assert!(after.with_bodies()[1].slices().is_empty(), "{target}");
    }
}

#[test]
fn only_a_body_has_slices() {
    let text =
        format!(r#"(inputs: [(name: "piece", type: "f32[4]")], nodes: [{NEG}], outputs: ["part"], slices: ["part"])"#);
    let verdict = check_storage(&graph(&text), &Settings::default());
    assert_finding(verdict, FindingId::IllegalSharing, "only the body of a chunked region");
}

#[test]
fn a_window_lies_where_its_operand_does_and_is_only_read() {
    let verdict = |text, edits: Edits| check_storage(&graph(&edited(text, edits)), &Settings::default());
    let lent = edited(SLICED, &[OPERAND_IN_DRAM, WINDOW_IN_DRAM, (r#"slices: ["part"],"#, "")]);
    assert_eq!(verdict(&lent, &[]), Ok(()));

    let words = "`piece` is no window on an operand in `dram`";
    let elsewhere = [RESULT_IN_DRAM, WINDOW_IN_DRAM];
    assert_finding(verdict(SLICED, &elsewhere), FindingId::WrongSpace, words);
    let kept = [(r#""f32[12, 4]""#, r#""f32[12, 4]", space: "dram""#), WINDOW_IN_DRAM];
    assert_finding(verdict(DELAYED, &kept), FindingId::WrongSpace, words);

    let overwritten = [(
        r#"out: ["part"]"#,
        r#"out: ["part"], space: "dram", overwrites: {"part": "piece"}"#,
    )];
    assert_finding(
        verdict(&lent, &overwritten),
        FindingId::IllegalSharing,
        "`piece`, which is read-only",
    );
    let dense = [(r#"op: "Neg""#, r#"op: "test.Slide""#)];
    assert_finding(
        verdict(&lent, &dense),
        FindingId::IllegalSharing,
        "needs dense operands",
    );
}
