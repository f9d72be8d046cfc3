//! What `spill` must leave where it is, and what the other passes must leave of spaces and pins.

use lowtide::Settings;
use lowtide::check::check_access;
use lowtide::ir::{Graph, Share};
use lowtide::pass::{Manager, Registry};

use super::streams::DELAYED;
use super::{Edits, edited};
use crate::common::{graph, optimize};
use crate::spaces::settings;

/// `a` idles while `c` is live, and both do not fit.
const IDLE: &str = r#"(
    spaces: {"dram": ()},
    inputs: [(name: "x", type: "f32[16]")],
    nodes: [
        (op: "acme.Grow", in: ["x"], out: ["a"], types: ["f32[2048]"]),
        (op: "acme.Shrink", in: ["a"], out: ["b"], types: ["f32[16]"]),
        (op: "acme.Grow", in: ["b"], out: ["c"], types: ["f32[2047]"]),
        (op: "acme.Shrink", in: ["c"], out: ["d"], types: ["f32[16]"]),
        (op: "acme.Join", in: ["a", "d"], out: ["y"], types: ["f32[16]"]),
    ],
    outputs: ["y"],
)"#;

const MAKE_A: &str = r#"(op: "acme.Grow", in: ["x"], out: ["a"], types: ["f32[2048]"]),"#;

#[track_caller]
fn spilled(text: &str, budget: &str) -> Graph {
    let after = optimize(&graph(text), "spill", &settings(budget, &[])).graph;
    assert_eq!(check_access(&after), Ok(()));
    after
}

/// The spaces from and to which each move goes.
fn moves(graph: &Graph) -> Vec<String> {
    let mut moves = Vec::new();
    for (_, node) in graph.nodes().filter(|&(id, _)| graph.site(id).is_move()) {
        let [from, to] = [node.operand(0), node.output(0)].map(|value| graph.space_of(value.unwrap()));
        moves.push(format!("{from} > {to}"));
    }
    moves
}

fn space<'a>(graph: &'a Graph, name: &str) -> &'a str {
    graph.space_of(graph.find(name).unwrap())
}

#[test]
fn a_value_leaves_only_if_a_copy_can_stand_in_for_it() {
    assert_eq!(moves(&spilled(IDLE, "9000")), ["main > dram", "dram > main"]);
    let guessed = r#"(op: "test.Guess", in: ["x"], out: ["a"]),"#;
    let cases: [Edits; 3] = [
        &[("f32[2048]", "opaque[8192]")],
        &[
            (r#""x", type: "f32[16]""#, r#""x", type: "f32[2048]""#),
            (MAKE_A, guessed),
        ],
        &[(r#""dram": ()"#, r#""weights": ()"#)],
    ];
    for edits in cases {
        assert_eq!(moves(&spilled(&edited(IDLE, edits), "9000")), [""; 0], "{edits:?}");
    }
}

#[test]
fn an_input_that_the_caller_keeps_does_not_leave() {
    let edits = [
        ("f32[2048]", "f32[2100]"),
        (r#""x", type: "f32[16]""#, r#""x", type: "f32[2048]""#),
        (r#"["a", "d"]"#, r#"["a", "d", "x"]"#),
    ];
    let before = graph(&edited(IDLE, &edits));
    for (keep_inputs, stored) in [(false, "x@dram"), (true, "a@dram")] {
        let mut settings = settings("16900", &[]);
        settings.keep_inputs = keep_inputs;
        let outcome = optimize(&before, "spill", &settings);
        assert!(outcome.fits() && outcome.graph.find(stored).is_some(), "{stored}");
    }
}

#[test]
fn a_value_is_loaded_again_only_from_a_source_that_lasts() {
    let loaded = [
        (r#""x", type: "f32[16]""#, r#""x", type: "f32[2048]", space: "dram""#),
        (MAKE_A, r#"(op: "lowtide.Move", in: ["x"], out: ["a"]),"#),
    ];
    let stores = |edits: Edits| {
        let after = spilled(&edited(&edited(IDLE, &loaded), edits), "9000");
        moves(&after).iter().any(|way| way.starts_with("main"))
    };
    assert!(!stores(&[]));
    assert!(stores(&[(
        r#"outputs: ["y"]"#,
        r#"outputs: ["y", "x"], updates: {"x": "x"}"#
    )]));
    assert!(stores(&[(r#"outputs: ["y"]"#, r#"outputs: ["y", "a"]"#)]));
    assert!(stores(&[(r#""dram": ()"#, r#""dram": (direct: true)"#)]));
}

#[test]
fn an_input_that_is_too_large_stays_where_the_graph_puts_it() {
    let text = r#"(spaces: {"dram": ()}, inputs: [(name: "x", type: "f32[2048]")], outputs: ["y"],
        nodes: [(op: "ReduceMax", in: ["x"], out: ["y"])])"#;
    let both = (
        r#"type: "f32[2048]")"#,
        r#"type: "f32[2048]"), (name: "z", type: "f32[2047]", space: "main")"#,
    );
    let text = edited(text, &[both]);
    assert_eq!(space(&spilled(&text, "9000"), "x"), "dram");
    let cases = [
        (r#""f32[2048]""#, r#""f32[2048]", space: "main""#),
        (r#""dram": ()"#, r#""dram": (), "main": (inputs: true)"#),
        ("outputs:", r#"pins: {"x": (offset: 0)}, outputs:"#),
    ];
    for edit in cases {
        assert_eq!(
            space(&spilled(&edited(&text, &[edit]), "9000"), "x"),
            "main",
            "{edit:?}"
        );
    }
}

#[test]
fn a_node_that_cannot_reach_its_space_gets_a_move() {
    let written = r#"(inputs: [(name: "x", type: "f32[16]")], outputs: ["y"],
        nodes: [(op: "Neg", in: ["x"], out: ["y"], space: "dram")])"#;
    assert_eq!(moves(&spilled(written, "1MiB")), ["main > dram"]);
    let read_in_a_body = r#"(inputs: [(name: "x", type: "f32[16]")], spaces: {"dram": ()}, outputs: ["y"],
        nodes: [(op: "acme.Call", out: ["y"], types: ["f32[16]"], bodies: {"body": (outputs: ["b"], nodes: [
            (op: "lowtide.Move", in: ["x"], out: ["far"], space: "dram"), (op: "Neg", in: ["far"], out: ["b"])])})])"#;
    assert!(moves(spilled(read_in_a_body, "1MiB").with_bodies()[1]).contains(&"dram > main".into()));
}

#[test]
fn only_an_output_must_go_to_the_space_of_the_outputs() {
    let text = edited(
        IDLE,
        &[(r#""dram": ()"#, r#""dram": (outputs: true), "l2": (cost: 1)"#)],
    );
    assert_eq!(
        moves(&spilled(&text, "9000")),
        ["main > l2", "l2 > main", "main > dram"]
    );
}

/// A region with two results of 8 KiB, of which `a` idles.
const TWO_RESULTS: &str = r#"(
    spaces: {"dram": ()},
    inputs: [(name: "x", type: "f32[2048]", space: "dram")],
    nodes: [
        (op: "lowtide.Chunked", in: ["x"], out: ["a", "b"],
         attrs: {"dim": "n", "length": 2048, "size": 16, "combine": ["concat", "concat"]},
         bodies: {"body": (inputs: [(name: "piece", type: "f32[(n<=16)]")], outputs: ["p", "q"],
             nodes: [(op: "Neg", in: ["piece"], out: ["p"]), (op: "Abs", in: ["piece"], out: ["q"])])}),
        (op: "acme.Grow", in: ["b"], out: ["c"], types: ["f32[2048]"]),
        (op: "acme.Shrink", in: ["c"], out: ["d"], types: ["f32[16]"]),
        (op: "acme.Join", in: ["a", "d"], out: ["y"], types: ["f32[16]"]),
    ],
    outputs: ["y"],
)"#;

#[test]
fn the_results_of_a_region_leave_together_or_are_stored() {
    assert_eq!(moves(&spilled(TWO_RESULTS, "17KiB")), ["main > dram", "dram > main"]);
    let small = edited(
        TWO_RESULTS,
        &[(r#"["c"], types: ["f32[2048]"]"#, r#"["c"], types: ["f32[16]"]"#)],
    );
    let spaces = |text: &str| {
        let after = spilled(text, "9KiB");
        ["a", "b"].map(|name| space(&after, name).to_owned())
    };
    assert_eq!(spaces(&small), ["dram", "dram"]);
    let pinned = edited(
        &small,
        &[(r#"outputs: ["y"]"#, r#"outputs: ["y"], pins: {"b": (offset: 0)}"#)],
    );
    assert_eq!(spaces(&pinned), ["main", "main"]);
}

#[test]
fn a_region_that_keeps_its_halos_copies_its_windows() {
    let text = edited(DELAYED, &[(r#""f32[12, 4]""#, r#""f32[12, 4]", space: "dram""#)]);
    let after = spilled(&text, "64");
    assert_eq!(space(after.with_bodies()[1], "piece"), "main");
}

#[test]
fn neither_a_constant_nor_new_state_goes_to_the_space_of_the_outputs() {
    let after = spilled(
        r#"(spaces: {"dram": (outputs: true)}, inputs: [(name: "s", type: "f32[16]")],
            nodes: [(op: "Neg", in: ["s"], out: ["next"]), (op: "Abs", in: ["s"], out: ["y"]),
                    (op: "Constant", out: ["c"], types: ["f32[16]"])],
            outputs: ["y", "next", "c"], updates: {"next": "s"})"#,
        "1MiB",
    );
    assert_eq!(
        ["y", "next", "c"].map(|name| space(&after, name)),
        ["dram", "main", "weights"]
    );
}

/// A graph in which these nodes lead to `a`, with a further space that every node can reach.
fn reachable(nodes: &str, rest: &str) -> String {
    format!(
        r#"(spaces: {{"l2": (direct: true)}}, outputs: ["y"], {rest}
            inputs: [(name: "x", type: "f32[64]"), (name: "far", type: "f32[64]", space: "l2")],
            weights: [(name: "w", type: "f32[2]", data: [1, 2])],
            nodes: [{nodes}, (op: "acme.Use", in: ["a"], out: ["y"], types: ["f32[64]"])])"#
    )
}

#[test]
fn passes_leave_alone_what_names_a_space() {
    let cases = [
        ("cse", r#"(op: "Identity", in: ["x"], out: ["a"], space: "l2")"#),
        ("cse", r#"(op: "Identity", in: ["far"], out: ["a"])"#),
        (
            "cse{always=true}",
            r#"(op: "Neg", in: ["x"], out: ["b"]), (op: "Neg", in: ["x"], out: ["c"], space: "l2"),
            (op: "Add", in: ["b", "c"], out: ["a"])"#,
        ),
        ("fold", r#"(op: "Neg", in: ["w"], out: ["a"], space: "l2")"#),
        (
            "fuse",
            r#"(op: "Neg", in: ["x"], out: ["b"]), (op: "Abs", in: ["b"], out: ["a"], space: "l2")"#,
        ),
        (
            "rewrite",
            r#"(op: "Identity", in: ["x"], out: ["b"]),
            (op: "Reshape", in: ["b"], out: ["a"], attrs: {"shape": [64]}, space: "l2")"#,
        ),
    ];
    for (pass, nodes) in cases {
        let count = |text: &str| optimize(&graph(text), pass, &Settings::default()).graph.nodes().count();
        let text = reachable(nodes, "");
        let in_main = text.replace(r#", space: "l2""#, "");
        assert!(count(&in_main) < count(&text), "{pass}: {nodes}");
    }
}

#[test]
fn a_pinned_copy_is_neither_dropped_nor_made_a_view() {
    let text = reachable(
        r#"(op: "Identity", in: ["x"], out: ["a"])"#,
        r#"pins: {"a": (offset: 1024)},"#,
    );
    for pass in ["cse", "in-place"] {
        let after = optimize(&graph(&text), pass, &Settings::default()).graph;
        let copy = after.producer(after.find("a").expect(pass)).unwrap();
        assert_eq!(after.node(copy).share(0), None, "{pass}");
    }
}

#[test]
fn new_state_is_not_written_straight_into_another_space() {
    let before = graph(
        r#"(spaces: {"l2": (direct: true)}, outputs: ["next"], updates: {"next": "s"},
            inputs: [(name: "x", type: "f32[64]"), (name: "s", type: "f32[64]", space: "l2")],
            nodes: [(op: "Softmax", in: ["x"], out: ["next"])])"#,
    );
    let after = optimize(&before, "in-place", &Settings::default()).graph;
    assert_ne!(after.node(after.order()[0]).share(0), Some(Share::State));
}

#[test]
fn a_pin_within_a_buffer_is_kept_or_refused() {
    let place = |pins: &str| {
        let tail = r#"(op: "Slice", in: ["x"], out: ["a"], attrs: {"starts": [16], "ends": [64]}, views: {"a": "x"})"#;
        let before = graph(&reachable(tail, &format!("pins: {{{pins}}},")));
        let outcome =
            Manager::new(&Registry::linked().unwrap(), &Settings::default()).run(&before, &"place".parse().unwrap());
        outcome.err().map(|failure| failure.error.to_string())
    };
    assert_eq!(place(r#""x": (offset: 128), "a": (offset: 192)"#), None);
    for pins in [
        r#""a": (alignment: 128)"#,
        r#""a": (offset: 0)"#,
        r#""x": (offset: 128), "a": (offset: 256)"#,
    ] {
        let error = place(pins).expect(pins);
        assert!(
            error.contains("in the buffer of `x`, where its pin cannot be kept"),
            "{error}"
        );
    }
}
