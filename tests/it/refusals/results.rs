//! The interface, the numbering of values, the claims of nodes, and what a verdict says that it trusts.

use lowtide::check::{FindingId, Proof, prove, same_interface, trusted_claims};

use super::{Edits, assert_finding, edited};
use crate::common::graph;
use crate::proof::{JOINED, MATRIX, Pair, ROWS};

/// A graph in which these nodes lead to `y`.
fn text(nodes: &str) -> String {
    format!(
        r#"(opset: 21, dims: {{"rows": 4}}, outputs: ["y"], nodes: [{nodes}],
            inputs: [(name: "x", type: "f32[4]"), (name: "z", type: "f32[4]"), (name: "list", type: "i64[2]")],
            weights: [(name: "w", type: "f32[1024]", data: {:?})])"#,
        [1.5; 1024]
    )
}

#[track_caller]
fn is_refused(nodes: &str, edits: Edits, id: FindingId, words: &str) {
    let before = text(nodes);
    assert_eq!(prove(&graph(&before), &graph(&before)), Ok(Proof::Identical));
    assert_finding(prove(&graph(&before), &graph(&edited(&before, edits))), id, words);
}

#[track_caller]
fn is_another_result(nodes: &str, edits: Edits) {
    is_refused(nodes, edits, FindingId::ResultsChanged, "`y` is computed differently");
}

#[test]
fn a_declared_type_makes_no_copy_of_a_reshape() {
    let text = |node| {
        format!(
            r#"(inputs: [(name: "x", type: "f32[2, 3]"), (name: "list", type: "i64[2]")], outputs: ["y"],
                nodes: [({node}, out: ["y"], types: ["f32[2, 3]"])])"#
        )
    };
    let [copy, reshape] =
        [r#"op: "Identity", in: ["x"]"#, r#"op: "Reshape", in: ["x", "list"]"#].map(|node| graph(&text(node)));
    assert_eq!(prove(&reshape, &reshape), Ok(Proof::Identical));
    assert_finding(
        prove(&copy, &reshape),
        FindingId::ResultsChanged,
        "`y` is computed differently",
    );
}

#[test]
fn the_interface_keeps_its_values_states_spaces_and_pins() {
    let before = r#"(
        spaces: {"dram": (outputs: true), "l2": ()},
        inputs: [(name: "x", type: "f32[4]", space: "main"), (name: "s", type: "f32[4]", space: "l2")],
        nodes: [(op: "Neg", in: ["x"], out: ["y"], space: "l2"), (op: "Abs", in: ["x"], out: ["next"])],
        outputs: ["y", "next"], updates: {"next": "s"}, pins: {"x": (offset: 64)},
    )"#;
    let verdict = |old, new| same_interface(&graph(before), &graph(&edited(before, &[(old, new)])));
    assert_eq!(verdict(r#"["y"], space: "l2""#, r#"["y"], space: "dram""#), Ok(()));
    let cases = [
        (r#"["y", "next"]"#, r#"["y", "next", "x"]"#, "outputs went from 2 to 3"),
        (r#""y""#, r#""other""#, "became `other`"),
        ("f32[4]", "f32[5]", "became `x`: f32[5]"),
        (r#"{"next": "s"}"#, r#"{"next": "x"}"#, "updating `x`"),
        (r#"space: "main""#, r#"space: "l2""#, "`x` went from `main` to `l2`"),
        (
            r#"]", space: "l2""#,
            r#"]", space: "dram""#,
            "`s` went from `l2` to `dram`",
        ),
        (r#"["y"], space: "l2""#, r#"["y"]"#, "`y` went from `l2` to `main`"),
        ("offset: 64", "offset: 128", "`x` lost its pin"),
    ];
    for (old, new, words) in cases {
        assert_finding(verdict(old, new), FindingId::InterfaceChanged, words);
    }

    let inherited = edited(
        before,
        &[
            (r#""l2": ()"#, r#""l2": (inputs: true)"#),
            (r#"]", space: "l2""#, r#"]""#),
        ],
    );
    let moved = edited(&inherited, &[("(inputs: true)", "()")]);
    let verdict = same_interface(&graph(&inherited), &graph(&moved));
    assert_finding(verdict, FindingId::InterfaceChanged, "`s` went from `l2` to `main`");
}

#[test]
fn the_opset_stays() {
    let nodes = r#"(op: "Neg", in: ["x"], out: ["y"])"#;
    is_refused(
        nodes,
        &[("opset: 21", "opset: 20")],
        FindingId::ResultsChanged,
        "the opset went from 21 to 20",
    );
}

#[test]
fn a_node_claims_no_more_than_its_original() {
    let plain = r#"(op: "acme.Op", in: ["x", "z"], out: ["y"], types: ["f32[4]"], pure: true)"#;
    let words = "are not its original's";
    for claim in [r#"may_overwrite: ["x"]"#, r#"views: {"y": "x"}"#] {
        let claiming = format!("pure: true, {claim}");
        is_refused(plain, &[("pure: true", &claiming)], FindingId::ClaimsChanged, words);
        let added = plain.replace("acme.Op", "acme.New").replace("pure: true", &claiming);
        let nodes = format!("{}, {plain}", added.replace(r#""y""#, r#""unused""#));
        is_refused(plain, &[(plain, &nodes)], FindingId::ClaimsChanged, words);
    }
}

#[test]
fn one_group_does_not_vouch_for_another() {
    let fused = r#"(op: "lowtide.Fused", in: ["x"], out: ["y"], may_overwrite: ["x"], bodies: {"body": (
        inputs: [(name: "a", type: "f32[4]")], nodes: [(op: "Neg", in: ["a"], out: ["b"])], outputs: ["b"])})"#;
    let unused = fused.replace(r#""y""#, r#""unused""#).replace("Neg", "Abs");
    let before = text(&format!(r#"{unused}, (op: "Neg", in: ["x"], out: ["y"])"#));
    let verdict = prove(&graph(&before), &graph(&text(fused)));
    assert_finding(verdict, FindingId::ClaimsChanged, "are not its original's");
}

#[test]
fn sources_are_told_apart() {
    is_another_result(
        r#"(op: "Sub", in: ["x", "z"], out: ["y"])"#,
        &[(r#"["x", "z"]"#, r#"["z", "x"]"#)],
    );
    is_another_result(r#"(op: "Neg", in: ["w"], out: ["y"])"#, &[("1.5]", "2.5]")]);
}

#[test]
fn stored_data_stands_for_its_namesake_only_if_it_is_equal() {
    let before = text(
        r#"(op: "Neg", in: ["w"], out: ["v"]), (op: "acme.Op", in: ["v"], out: ["y"], types: ["f32[4]"], pure: true)"#,
    );
    let folded = |data| {
        let edits = [
            (r#"(op: "Neg", in: ["w"], out: ["v"]), "#, ""),
            (r#"name: "w""#, r#"name: "v""#),
            ("1.5", data),
        ];
        prove(&graph(&before), &graph(&edited(&before, &edits)))
    };
    assert_eq!(folded("-1.5"), Ok(Proof::Identical));
    assert_finding(folded("-2.5"), FindingId::ResultsChanged, "`y`");
}

#[test]
fn equal_constants_stand_each_for_its_own_namesake() {
    let pair = |nodes: String| {
        graph(&edited(
            &text(&nodes),
            &[(r#"outputs: ["y"]"#, r#"outputs: ["y", "v"]"#)],
        ))
    };
    let computed = r#"(op: "Abs", in: ["w"], out: ["y"]), (op: "Relu", in: ["w"], out: ["v"])"#;
    let value = format!(r#"{{"value": {{"type": "f32[1024]", "data": {:?}}}}}"#, [1.5; 1024]);
    let stored =
        format!(r#"(op: "Constant", out: ["y"], attrs: {value}), (op: "Constant", out: ["v"], attrs: {value})"#);
    assert_eq!(prove(&pair(computed.into()), &pair(stored)), Ok(Proof::Identical));
}

#[test]
fn expanding_two_different_graphs_proves_nothing() {
    let norm = r#"(op: "Reshape", in: ["w"], out: ["image"], attrs: {"shape": [1, 4, 16, 16]}),
        (op: "InstanceNormalization", in: ["image", "x", "z"], out: ["y"], attrs: {"epsilon": 0.5})"#;
    is_another_result(norm, &[("0.5", "0.25")]);
}

#[test]
fn steps_are_told_apart_by_their_results() {
    let custom = |ty: &str| format!(r#"(op: "acme.Op", in: ["x"], out: ["y"], types: ["{ty}"], pure: true)"#);
    is_another_result(&custom("opaque[0]"), &[("acme.Op", "acme.Other")]);
    is_another_result(
        &custom("f32[4]"),
        &[(r#"["y"], types: ["#, r#"["y", "more"], types: ["f32[4]", "#)],
    );
    // No op's rule says that these are two forms of one size.
    is_another_result(&custom("f32[rows]"), &[("f32[rows]", "f32[min(rows, 1000)]")]);
    let declared = r#"(op: "Reshape", in: ["x", "list"], out: ["y"], types: ["f32[2, 2]"])"#;
    is_another_result(declared, &[("f32[2, 2]", "f32[1, 4]")]);
}

#[test]
fn subgraphs_are_told_apart() {
    let nodes = r#"(op: "acme.Map", in: ["x", "z"], out: ["y"], types: ["f32[4]"], pure: true, bodies: {"each": (
        inputs: [(name: "a", type: "f32[4]")], nodes: [(op: "Neg", in: ["a"], out: ["b"])], outputs: ["b"])})"#;
    is_another_result(nodes, &[(r#"in: ["a"]"#, r#"in: ["x"]"#)]);
    is_another_result(nodes, &[("each", "once")]);
    is_another_result(
        nodes,
        &[(
            r#""a", type: "f32[4]")"#,
            r#""a", type: "f32[4]"), (name: "c", type: "f32[4]")"#,
        )],
    );
}

#[test]
fn each_run_of_an_impure_node_gives_another_value() {
    let nodes = r#"(op: "acme.Draw", out: ["a"], types: ["f32[4]"]), (op: "acme.Draw", out: ["b"], types: ["f32[4]"]),
        (op: "Sub", in: ["a", "b"], out: ["y"])"#;
    is_another_result(nodes, &[(r#"["a", "b"]"#, r#"["b", "a"]"#)]);
}

#[test]
fn a_shape_s_list_is_all_that_may_differ_once_the_tilings_are_out() {
    let sources = r#"inputs: [(name: "x", type: "f32[10, 10]"), (name: "z", type: "f32[10, 10]"),
        (name: "list", type: "i64[2]"), (name: "other", type: "i64[2]")]"#;
    let Pair { whole, tiled } = Pair::new(sources, r#"(op: "Exp", in: ["x"], out: ["y"])"#, JOINED, ROWS);
    let cases = [
        (
            r#"op: "Reshape", in: ["x"], attrs: {"shape": [20, 5]}"#,
            r#""x""#,
            r#""z""#,
        ),
        (
            r#"op: "Reshape", in: ["x", "list"], types: ["f32[20, 5]"]"#,
            "list",
            "other",
        ),
        (
            r#"op: "ConstantOfShape", attrs: {"shape": [64, 64], "value": {"type": "f32[1]", "data": [1]}}"#,
            r#""data": [1]"#,
            r#""data": [2]"#,
        ),
    ];
    for (node, old, new) in cases {
        let with = |text: &str, node: &str| {
            let text = text.replacen("nodes: [", &format!(r#"nodes: [({node}, out: ["shaped"]), "#), 1);
            graph(&edited(&text, &[(r#"outputs: ["y"]"#, r#"outputs: ["y", "shaped"]"#)]))
        };
        assert_eq!(prove(&with(&whole, node), &with(&tiled, node)), Ok(Proof::Retiled));
        let verdict = prove(&with(&whole, node), &with(&tiled, &edited(node, &[(old, new)])));
        assert_finding(verdict, FindingId::ResultsChanged, "`shaped`");
    }
}

#[test]
fn only_what_is_exact_is_known_ahead() {
    let is_known = |number: &str, nodes: &str| {
        let graph = graph(&format!(
            r#"(dims: {{"rows": 4}}, inputs: [(name: "x", type: "f32[rows]")], outputs: ["y"],
                weights: [(name: "number", type: "f32[]", data: [{number}]), (name: "byte", type: "u8[]", data: [1])],
                nodes: [
                (op: "Size", in: ["x"], out: ["count"]), (op: "Cast", in: ["count"], out: ["size"], attrs: {{"to": 1}}),
                ({nodes}, out: ["y"])])"#
        ));
        graph.fact(graph.outputs()[0]).settled().is_some()
    };
    let sum = r#"op: "Add", in: ["size", "number"]"#;
    assert!(is_known("2.0", sum) && is_known("2.0", r#"op: "Neg", in: ["number"]"#));
    assert!(!is_known("2.5", sum));
    assert!(!is_known("2e15", sum));
    assert!(!is_known("2.0", r#"op: "Neg", in: ["number"], pure: false"#));
    assert!(!is_known("2.0", r#"op: "Cast", in: ["count"], attrs: {"to": 2}"#));
    assert!(is_known("2.0", r#"op: "test.First", in: ["size", "number"]"#));
    for node in [
        r#"op: "test.First", in: ["size", "byte"]"#,
        r#"op: "test.Noise", in: ["size"]"#,
        r#"op: "test.Guess", in: ["size"]"#,
    ] {
        assert!(!is_known("2.0", node), "{node}");
    }
}

#[test]
fn a_verdict_names_each_claim_that_it_rests_on() {
    let trusted = |text: &str| Vec::from_iter(trusted_claims(&graph(text)).iter().map(ToString::to_string)).join("; ");
    let cases = [
        (
            r#"op: "acme.Op", types: ["f32[(n<=4), 10]"], views: {"y": "x"}"#,
            "views",
            "views",
        ),
        (r#"op: "Neg", may_overwrite: ["x"]"#, "may_overwrite", "may_overwrite"),
        (r#"op: "Neg", axes: "r c -> r c""#, "", "axes"),
        (r#"op: "test.Slide""#, "", "axes"),
        (
            r#"op: "acme.Op", types: ["f32[(n<=4), 10]"], pure: true"#,
            "pure",
            "pure",
        ),
    ];
    for (node, outside, within) in cases {
        let pair = Pair::new(MATRIX, &format!(r#"({node}, in: ["x"], out: ["y"])"#), JOINED, ROWS);
        for (text, claim) in [(pair.whole, outside), (pair.tiled, within)] {
            let found = trusted(&text);
            let is_right = if claim.is_empty() {
                found.is_empty()
            } else {
                found.ends_with(&format!("({claim})"))
            };
            assert!(is_right, "{node}: {found}");
        }
    }

    let fused = format!(
        r#"(op: "lowtide.Fused", in: ["x"], out: ["y"], bodies: {{"body": (inputs: [(name: "a", type: "{ROWS}")],
            nodes: [(op: "Neg", in: ["a"], out: ["b"], axes: "r c -> r c")], outputs: ["b"])}})"#
    );
    let nested = Pair::new(MATRIX, &fused, JOINED, ROWS).tiled;
    assert_eq!(trusted(&nested), "the claims of `Neg` (axes)");
}
