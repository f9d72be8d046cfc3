//! Who may reach a space, what fits into it, and its pins.

use lowtide::Settings;
use lowtide::check::{FindingId, check_access, check_capacities, check_pins};

use super::{Edits, assert_finding, edited};
use crate::common::graph;

const STORED: &str = r#"(
    spaces: {"dram": (capacity: 1024, alignment: 256)},
    inputs: [(name: "x", type: "f32[16]"), (name: "s", type: "f32[16]", space: "dram"), (name: "c", type: "bool[]")],
    nodes: [(op: "Neg", in: ["x"], out: ["a"]), (op: "lowtide.Move", in: ["a"], out: ["y"], space: "dram")],
    outputs: ["y"],
)"#;

#[test]
fn only_a_move_reaches_a_further_space() {
    let verdict = |edits: Edits| check_access(&graph(&edited(STORED, edits)));
    assert_eq!(verdict(&[]), Ok(()));
    let branches = r#"op: "If", in: ["c"], bodies: {
        "then_branch": (nodes: [(op: "Neg", in: ["x"], out: ["near"])], outputs: ["near"]),
        "else_branch": (nodes: [(op: "Neg", in: ["s"], out: ["far"])], outputs: ["far"])}"#;
    let into_state = [
        (r#"out: ["a"]"#, r#"out: ["a"], overwrites: {"a": "s"}"#),
        (r#"outputs: ["y"]"#, r#"outputs: ["y", "a"], updates: {"a": "s"}"#),
    ];
    let cases: [(Edits, _); 4] = [
        (&[("lowtide.Move", "Abs")], "`y` writes `y` in `dram`"),
        (&into_state, "`a` writes `a` in `dram`"),
        (&[(r#"op: "Neg", in: ["x"]"#, branches)], "`far` reads `s` in `dram`"),
        (
            &[
                ("256)", "256, outputs: true)"),
                (r#"outputs: ["y"]"#, r#"outputs: ["a"]"#),
            ],
            "must end up in `dram`",
        ),
    ];
    for (edits, words) in cases {
        assert_finding(verdict(edits), FindingId::WrongSpace, words);
    }
}

#[test]
fn a_space_holds_its_arena_or_else_its_peak() {
    let verdict = |old, new| check_capacities(&graph(&edited(STORED, &[(old, new)])), &Settings::default());
    assert_eq!(verdict("1024", "128"), Ok(()));
    assert_finding(verdict("1024", "32"), FindingId::Misplaced, "`dram` has 32 B");
    let spread = r#"arenas: {"dram": (bytes: 2048, offsets: {"s": 0, "y": 1024})}, outputs:"#;
    assert_finding(verdict("outputs:", spread), FindingId::Misplaced, "must hold 2 KiB");
}

#[test]
fn a_pin_is_aligned_for_its_space_and_meets_no_live_one() {
    let verdict = |pins: &str| {
        let text = edited(STORED, &[("outputs:", &format!("pins: {{{pins}}}, outputs:"))]);
        check_pins(&graph(&text), &Settings::default())
    };
    assert_eq!(verdict(r#""x": (offset: 64), "y": (offset: 256)"#), Ok(()));
    let cases = [
        (r#""y": (offset: 64)"#, "multiples of 256"),
        (r#""x": (offset: 1152921504606846976)"#, "below 2^60"),
        (r#""x": (offset: 0), "a": (offset: 0)"#, "`x` and `a` are live together"),
    ];
    for (pins, words) in cases {
        assert_finding(verdict(pins), FindingId::Misplaced, words);
    }
}
