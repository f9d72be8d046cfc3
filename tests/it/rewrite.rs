//! The `rewrite` pass and the language of its rules. Single rewrites are snapshots, under `tests/graphs/rewrite`.

use lowtide::Settings;
use lowtide::ir::{DType, Graph, Node, Tensor, Type, ValueId};
use oorandom::Rand32;
use serde_json::{Value, json};

use crate::common::{Folder, Run, graph, optimize, repo};

fn case(name: &str) -> String {
    repo(&format!("tests/graphs/rewrite/{name}.ron"))
}

fn test_rules(rules: &str) -> Run {
    Folder::new()
        .write("r.ron", format!("Rules(rules: [{rules}])"))
        .run(&["test-rules", "r.ron"])
}

#[test]
fn every_built_in_rule_holds_on_random_shapes() {
    let rules = repo("passes/src/rewrite/built_in.ron");
    Folder::new()
        .run(&["test-rules", &rules, "--cases", "30"])
        .exits(0)
        .says(" 0 wrong, 0 not tested");
}

#[test]
fn a_wrong_rule_is_caught_with_its_graphs() {
    let test = |rule: &str| test_rules(&format!(r#"(name: "r", {rule})"#));
    test(r#"from: "MatMul(?a, ?b)", to: "MatMul(?b, ?a)", reorders: true"#)
        .exits(1)
        .says("WRONG: r")
        .says("// after");
    test(r#"from: "Mul(Div(?a, ?b), ?b)", to: "?a", when: ["is_integer(?a)"], reorders: true"#).exits(1);
    test(r#"from: "Add(Add(?a, ?b), ?c)", to: "Add(?a, Add(?b, ?c))""#)
        .exits(1)
        .says("reorders: true");
    test(r#"from: "Pow(?x, 2)", to: "Mul(?x, ?x)", reorders: true"#)
        .exits(0)
        .says("ok: r");
}

#[test]
fn testing_no_rule_is_a_failure() {
    let untestable = r#"(name: "r", from: "acme.A(?x)", to: "?x")"#;
    test_rules(untestable)
        .exits(1)
        .says("not tested: r: there is no kernel for `acme.A`")
        .says("no rule was tested");
    test_rules("").exits(1);
    test_rules(&format!(r#"{untestable}, (name: "s", from: "Neg(Neg(?x))", to: "?x")"#))
        .exits(0)
        .says("1 ok");
}

#[test]
fn a_rule_that_overflows_is_wrong_unless_it_asks_for_headroom() {
    let reassociate = r#"from: "MatMul(MatMul(?a, ?b), ?c)", to: "MatMul(?a, MatMul(?b, ?c))""#;
    let sum_first = r#"from: "ReduceSum(MatMul(?a, ?b), axes=[-1])", to: "MatMul(?a, ReduceSum(?b, axes=[-1]))""#;
    let mask_last = r#"from: "ReduceSum(Mul(?a, ?b), axes=[-1])", to: "Mul(ReduceSum(?a, axes=[-1]), ?b)""#;
    for (sides, condition, status) in [
        (reassociate, "rank(?b) == 2", 1),
        (reassociate, "rank(?b) == 2 and dtype(?b) != 'f16'", 0),
        (reassociate, "rank(?b) == 2 and has_headroom(?out)", 0),
        (mask_last, "dim(?b, -1) == 1 and dtype(?a) == 'f32'", 1),
        (mask_last, "dim(?b, -1) == 1 and dtype(?a) == 'bf16'", 1),
        (mask_last, "dim(?b, -1) == 1 and is_float(?a) and has_headroom(?a)", 0),
        (sum_first, "rank(?b) == 2", 1),
        (
            r#"from: "Exp(Add(?a, ?b))", to: "Mul(Exp(?a), Exp(?b))""#,
            "dtype(?a) == 'f32'",
            1,
        ),
    ] {
        let run = test_rules(&format!(
            r#"(name: "r", {sides}, when: ["{condition}"], reorders: true)"#
        ));
        run.exits(status).says(if status == 0 {
            "ok: r"
        } else {
            "WRONG: r: a finite element"
        });
    }
}

/// Whether `rewrite` changes the graph of these nodes, which end in `y`.
fn is_rewritten(inputs: &[(&str, &str)], weights: &str, nodes: &str) -> bool {
    let inputs: Vec<_> = inputs
        .iter()
        .map(|(name, ty)| format!(r#"(name: "{name}", type: "{ty}")"#))
        .collect();
    let text = format!(
        r#"(inputs: [{}], weights: [{weights}], nodes: [{nodes}], outputs: ["y"])"#,
        inputs.join(", ")
    );
    optimize(&graph(&text), "rewrite", &Settings::default()).records[0]
        .changed
        .is_some()
}

#[test]
fn products_are_regrouped_only_in_types_with_a_wide_range() {
    for (dtype, is_wide) in [
        ("f16", false),
        ("bf16", true),
        ("f32", true),
        ("f64", true),
        ("i32", true),
    ] {
        let tall = format!("{dtype}[256, 8]");
        let flat = format!("{dtype}[8, 256]");
        for rest in [
            r#"(op: "MatMul", in: ["t", "v"], out: ["y"])"#,
            r#"(op: "ReduceSum", in: ["t"], out: ["y"], attrs: {"axes": [1]})"#,
        ] {
            let nodes = format!(r#"(op: "MatMul", in: ["q", "k"], out: ["t"]), {rest}"#);
            assert_eq!(
                is_rewritten(&[("q", &tall), ("k", &flat), ("v", &tall)], "", &nodes),
                is_wide,
                "{dtype} {rest}"
            );
        }
    }
}

#[test]
fn a_mask_is_followed_from_its_constant_until_an_op_bounds_it() {
    let inputs = [
        ("q", "f32[256, 8]"),
        ("x", "f32[8, 256]"),
        ("keep", "bool[8, 1]"),
        ("v", "f32[256, 8]"),
    ];
    for (fill, op, has_headroom) in [
        ("-10000.0", "Abs", true),
        ("-3.4e38", "Abs", false),
        ("-inf", "Abs", false),
        ("-inf", "Softmax", true),
    ] {
        let weight = format!(r#"(name: "fill", type: "f32[]", data: [{fill}])"#);
        let nodes = format!(
            r#"(op: "Where", in: ["keep", "x", "fill"], out: ["masked"]), (op: "{op}", in: ["masked"], out: ["k"]),
            (op: "MatMul", in: ["q", "k"], out: ["t"]), (op: "MatMul", in: ["t", "v"], out: ["y"])"#
        );
        assert_eq!(is_rewritten(&inputs, &weight, &nodes), has_headroom, "{fill} {op}");
    }
}

#[test]
fn a_sum_goes_before_a_factor_only_if_it_is_of_no_mask() {
    for (op, has_headroom) in [("Abs", false), ("Tanh", true)] {
        let nodes = format!(
            r#"(op: "{op}", in: ["x"], out: ["a"]), (op: "Mul", in: ["a", "m"], out: ["b"]),
            (op: "ReduceSum", in: ["b"], out: ["y"], attrs: {{"axes": [1]}})"#
        );
        assert_eq!(
            is_rewritten(&[("x", "f32[256, 256]"), ("m", "f32[256, 1]")], "", &nodes),
            has_headroom,
            "{op}"
        );
    }
}

#[test]
fn the_default_pipeline_never_builds_the_scores_of_linear_attention() {
    let opt = |flags: &[&str]| {
        Folder::new()
            .run(&[&["opt", &case("acts_on_linear_attention")], flags].concat())
            .exits(0)
    };
    assert!(
        opt(&["--format", "json"]).json()["after"]["arena_bytes"]
            .as_u64()
            .unwrap()
            < 4 << 20
    );
    opt(&["--remarks"])
        .says("reordered by reassociate")
        .says("y: rewritten by reassociate");
    opt(&["--exact", "--skip=chunk"]).says("results are proved the same");
    assert!(
        !opt(&["-p", "rewrite{skip=reassociate}"])
            .stdout
            .contains("reordered by reassociate")
    );
    opt(&["--rewrite-limit", "0"]).says("results are proved the same");
}

#[test]
fn a_lower_cost_alone_is_no_reason_to_rewrite_a_model() {
    let text = std::fs::read_to_string(case("acts_on_empty_reshapes")).unwrap();
    let filled = text
        .replace("f32[0, 6, 2]", "f32[1, 6, 2]")
        .replace("[0, 0, 3]", "[2, 2, 3]");
    let opt = |output| {
        Folder::new()
            .write("g.ron", &filled)
            .run(&["opt", "g.ron", "-p", "rewrite", "-o", output])
    };
    opt("out.ron").exits(0).says("are tested the same");
    opt("out.onnx").exits(0).says("results are proved the same");
}

#[test]
fn a_rewritten_graph_is_right_at_other_sizes() {
    let folder = Folder::new();
    let original = case("acts_on_scaled_heads");
    folder
        .run(&["opt", &original, "-p", "rewrite", "-o", "new.ron"])
        .exits(0)
        .says("reordered by");
    for (batch, n) in [("batch=1", "n=1"), ("batch=3", "n=16"), ("batch=4", "n=5")] {
        folder
            .run(&["verify", &original, "new.ron", "--numeric", "--dim", batch, "--dim", n])
            .exits(0);
    }
}

#[test]
fn a_value_that_a_branch_captures_is_rewired() {
    let text = r#"Graph(
        inputs: [(name: "x", type: "f32[8, 4]"), (name: "c", type: "bool[]")],
        nodes: [
            (op: "Transpose", in: ["x"], out: ["t"]),
            (op: "Transpose", in: ["t"], out: ["a"]),
            (op: "If", in: ["c"], out: ["y"], bodies: {
                "then_branch": Graph(nodes: [(op: "Neg", in: ["a"], out: ["n"])], outputs: ["n"]),
                "else_branch": Graph(nodes: [
                    (op: "Neg", in: ["a"], out: ["n"]), (op: "Neg", in: ["n"], out: ["p"]), (op: "Abs", in: ["p"], out: ["q"]),
                ], outputs: ["q"]),
            }),
        ],
        outputs: ["y"],
    )"#;
    let new = optimize(&graph(text), "rewrite", &Settings::default()).graph;
    let ops: Vec<_> = new
        .with_bodies()
        .into_iter()
        .flat_map(|graph| graph.nodes())
        .map(|(_, node)| &*node.op)
        .collect();
    assert_eq!(ops, ["If", "Abs", "Neg"]);
}

/// A graph of the ops that the rules are about, in integers, so that any order of the arithmetic gives the same bits.
fn random_algebra(random: &mut Rand32) -> Graph {
    let mut below = |end: usize| random.rand_range(0..end as u32) as usize;
    let mut graph = Graph::new("random", Graph::DEFAULT_OPSET, Default::default());
    let mut edit = graph.edit();
    let shapes: [&[i64]; 7] = [&[], &[12], &[2, 12], &[12, 2], &[12, 1], &[3, 12, 2], &[12, 12]];
    let mut values: Vec<_> = shapes
        .map(|shape| edit.add_input("x", Type::new(DType::I64, shape.iter().copied())))
        .into();
    let mut unread = Vec::<ValueId>::new();
    for _ in 0..150 {
        let recent = values[values.len() - 1 - below(2)];
        let any = values[below(values.len())];
        let pair = if below(2) == 0 { [recent, any] } else { [any, recent] };
        let axis = below(3) as i64 - 2;
        let node = match below(12) {
            0..4 => Node::new("MatMul", pair),
            4 | 5 => Node::new(["Add", "Mul", "Sub"][below(3)], pair),
            6 => Node::new("Concat", pair).with_attr("axis", axis),
            7 | 8 => Node::new(["Transpose", "Neg", "Flatten"][below(3)], [recent]),
            9 => Node::new("ReduceSum", [recent])
                .with_attr("axes", vec![axis])
                .with_attr("keepdims", below(2) == 0),
            _ => {
                let node = Node::new("Slice", [recent]).with_attr("starts", vec![below(3) as i64 - 1]);
                node.with_attr("ends", vec![[2, 12, 99][below(3)]])
                    .with_attr("axes", vec![axis])
            }
        };
        let operands = node.inputs.clone();
        if let Ok(id) = edit.push(node, ["v"]) {
            unread.retain(|&value| !operands.contains(&Some(value)));
            unread.extend(edit.graph().node(id).output(0));
            values.extend(edit.graph().node(id).output(0));
        }
    }
    for value in unread {
        edit.add_output(value);
    }
    graph
}

#[test]
fn random_graphs_keep_their_results_and_never_get_worse() {
    let mut changed = 0;
    for seed in 0..30 {
        let mut random = Rand32::new(seed);
        let old = random_algebra(&mut random);
        let tensor = |&input: &ValueId| {
            let shape = old.type_of(input).fixed_shape().unwrap();
            let numbers: Vec<_> = (0..shape.iter().product())
                .map(|_| i128::from(random.rand_range(0..7)) - 3)
                .collect();
            Tensor::from_ints(DType::I64, shape, numbers).unwrap()
        };
        let inputs: Vec<_> = old.inputs().iter().map(tensor).collect();
        for (baseline, pipeline) in [("", "rewrite"), ("in-place", "rewrite,in-place")] {
            let [without, with] = [baseline, pipeline].map(|passes| optimize(&old, passes, &Settings::default()));
            assert!(
                with.after.peak <= without.after.peak && with.after.cost <= without.after.cost,
                "seed {seed}"
            );
            assert!(
                with.graph.evaluate(&inputs).unwrap() == old.evaluate(&inputs).unwrap(),
                "seed {seed}, {pipeline}"
            );
            changed += usize::from(with.records[0].changed.is_some());
        }
    }
    assert!(changed >= 30, "only {changed} graphs were rewritten");
}

/// Applies one rule to a chain of `x`, `acme.Scale`, `acme.Scale`, in which `claims` are the nodes' further fields.
fn on_custom_ops(rule: &str, claims: &str) -> Run {
    let graph = format!(
        r#"Graph(dims: {{"n": 64}}, inputs: [(name: "x", type: "f32[n, 4]")], outputs: ["y"], nodes: [
            (op: "acme.Scale", in: ["x"], out: ["a"], types: ["f32[n, 4]"], attrs: {{"by": 2, "mode": "fast"}}, {claims}),
            (op: "acme.Scale", in: ["a"], out: ["y"], types: ["f32[n, 4]"], attrs: {{"by": 1.5, "mode": "fast"}}, {claims}),
        ])"#
    );
    let folder = Folder::new();
    folder
        .write("g.ron", graph)
        .write("r.ron", format!(r#"Rules(rules: [(name: "merge", {rule})])"#));
    folder.run(&["opt", "g.ron", "--plugin", "r.ron", "-p", "r", "-o", "-", "--remarks"])
}

#[test]
fn rules_bind_and_compute_the_attributes_of_any_op() {
    let merge = r#"from: "?f:acme.Scale(?f:acme.Scale(?x, by=?a), by=?b)", to: "?f(?x, by=?a * ?b)""#;
    on_custom_ops(merge, "pure: true")
        .exits(0)
        .says(r#"in: ["x"], out: ["y"]"#)
        .says(r#"{"by": 3.0, "mode": "fast"}"#);
    on_custom_ops(merge, "")
        .exits(0)
        .says("no rule may rewrite it: it is not known to be pure");

    let applies = |rule: &str| {
        on_custom_ops(rule, "pure: true")
            .exits(0)
            .stderr
            .contains("y: rewritten by merge")
    };
    assert!(applies(
        r#"from: "acme.Scale(acme.Scale(?x, by=2, mode=?m), by=?b, mode=?m)", to: "Mul(?x, 3)""#
    ));
    assert!(
        !applies(r#"from: "acme.Scale(acme.Scale(?x, by=?a), by=?b)", to: "?x""#),
        "`mode` would be lost"
    );
    for (condition, holds) in [
        ("dim(?x, 1) == 4 and rank(?x) == 2", true),
        ("shape(?x) == shape(?out) and bytes(?x) == 1024", true),
        ("dim(?x, 0) == 64 or not dtype(?x) in ['f16']", true),
        ("dim(?x, 0) == 64", false),
        ("dim(?x, 0) != 1", false),
        ("not dim(?x, 0) < 8", false),
    ] {
        assert_eq!(
            applies(&format!(r#"{merge}, when: ["{condition}"]"#)),
            holds,
            "{condition}"
        );
    }
}

#[test]
fn a_near_match_gets_a_remark() {
    let both = "?f:acme.Scale(?g:acme.Scale(?x))";
    for (from, to, condition, reason) in [
        (
            "acme.Scale(?x, by=1.5)",
            "?x",
            "true",
            "`y` has the attribute `mode`, which the pattern does not mention",
        ),
        (
            "?f:acme.Scale(?g:acme.Scale(?x, by=3))",
            "?x",
            "true",
            "the attribute `by` of `a` is not as the pattern",
        ),
        (
            "?f:acme.Scale(?f:acme.Scale(?x))",
            "?x",
            "true",
            "?f would stand for one thing at `a`",
        ),
        (
            "?f:acme.Scale(?x, ?z)",
            "?x",
            "true",
            "the operands of `y` number 1, and the pattern's 2",
        ),
        (
            both,
            "?x",
            "rank(?x) == 3",
            "the condition `rank(?x) == 3` does not hold",
        ),
        (
            both,
            "?x",
            "dim(?x, 0) == 64",
            "the condition `dim(?x, 0) == 64` has no answer",
        ),
        (
            both,
            "Transpose(?x)",
            "true",
            "its `to` would be f32[4, n], not f32[n, 4]",
        ),
        (both, "MatMul(?x)", "true", "its `to` is not well formed"),
        (both, "?g(?f(?x) as ?x)", "true", "the search found no gain"),
    ] {
        let run = on_custom_ops(
            &format!(r#"from: "{from}", to: "{to}", when: ["{condition}"]"#),
            "pure: true",
        );
        run.exits(0).says(&format!("y: not rewritten by merge: {reason}"));
    }
    let other_ops = on_custom_ops(r#"from: "?f:acme.Scale(Neg(?x))", to: "?x""#, "pure: true").exits(0);
    assert!(!other_ops.stderr.contains("not rewritten"));
}

/// The nodes that these rules leave of a graph from `x` to `y`, and the run that wrote them.
fn nodes_after(rules: &str, nodes: &str, flags: &[&str]) -> (Vec<Value>, Run) {
    let folder = Folder::new();
    folder.write(
        "g.ron",
        format!(r#"(inputs: [(name: "x", type: "f32[256]")], outputs: ["y"], nodes: [{nodes}])"#),
    );
    folder.write("r.ron", format!(r#"Rules(after: "rewrite", rules: [{rules}])"#));
    let run = folder.run(
        &[
            &["opt", "g.ron", "--plugin", "r.ron", "-o", "out.json", "--remarks"],
            flags,
        ]
        .concat(),
    );
    let run = run.exits(0);
    let written: Value = serde_json::from_str(&folder.read("out.json")).unwrap();
    (written["nodes"].as_array().unwrap().clone(), run)
}

/// `npu.conv` and then `npu.act`, the second with these further fields.
fn conv_and_act(act: &str) -> String {
    format!(
        r#"(op: "npu.conv", in: ["x"], out: ["c"], types: ["f32[256]"], pure: true, cost: 1000, workspace: 65536,
            may_overwrite: ["x"], metadata: {{"layer": "conv", "tile": "8"}}),
        (op: "npu.act", in: ["c"], out: ["y"], types: ["f32[256]"], pure: true, cost: 10, workspace: 64,
            metadata: {{"layer": "act"}}, {act})"#
    )
}

fn declarations(node: &Value) -> Value {
    json!([
        node["op"],
        node["cost"].as_f64(),
        node["workspace"],
        node["may_overwrite"],
        node["metadata"]
    ])
}

#[test]
fn a_new_node_inherits_what_its_rule_does_not_state() {
    let rewritten = |to: &str, act: &str| {
        let rule = format!(r#"(name: "r", from: "npu.act(?f:npu.conv(?x))", to: "{to}")"#);
        let (nodes, _) = nodes_after(&rule, &conv_and_act(act), &["-p", "r"]);
        nodes.iter().map(declarations).collect::<Vec<_>>()
    };
    let in_place = r#"may_overwrite: ["c"]"#;
    let metadata = json!({"layer": "act", "tile": "8"});
    assert_eq!(
        rewritten("npu.both(?x)", in_place),
        [json!(["npu.both", 1010.0, 65536, ["x"], metadata])]
    );
    assert_eq!(
        rewritten("npu.both(?x)", ""),
        [json!(["npu.both", 1010.0, 65536, null, metadata])]
    );
    assert_eq!(
        rewritten("?f(?x, act=1)", ""),
        [json!(["npu.conv", 1010.0, 65536, null, metadata])]
    );

    let stated = "npu.both(?x) {workspace=2 * bytes(?x), cost=700, may_overwrite=[], metadata.layer='both'}";
    let metadata = json!({"layer": "both", "tile": "8"});
    assert_eq!(
        rewritten(stated, in_place),
        [json!(["npu.both", 700.0, 2048, null, metadata])]
    );
}

#[test]
fn ops_that_change_places_keep_their_own_declarations() {
    let rule = r#"(name: "r", from: "npu.act(npu.conv(?x))", to: "npu.conv(npu.act(?x) as ?x)", force: true)"#;
    let (nodes, _) = nodes_after(rule, &conv_and_act(""), &["-p", "r"]);
    assert_eq!(
        declarations(&nodes[0]),
        json!(["npu.act", 10.0, 64, null, {"layer": "act"}])
    );
    let metadata = json!({"layer": "conv", "tile": "8"});
    assert_eq!(
        declarations(&nodes[1]),
        json!(["npu.conv", 1000.0, 65536, nodes[0]["out"], metadata])
    );
}

#[test]
fn a_standard_op_keeps_its_workspace_and_the_unit_of_its_cost() {
    let text = r#"(inputs: [(name: "x", type: "f32[256, 64]")], outputs: ["y"], nodes: [
        (op: "Relu", in: ["x"], out: ["r"], cost: 8, workspace: 512, metadata: {"layer": "act"}),
        (op: "Slice", in: ["r"], out: ["y"], attrs: {"starts": [0], "ends": [64]}),
    ])"#;
    let new = optimize(&graph(text), "rewrite", &Settings::default()).graph;
    let (_, relu) = new.nodes().last().unwrap();
    assert_eq!(
        (&*relu.op, relu.claims.workspace, &*relu.metadata["layer"]),
        ("Relu", 512, "act")
    );
    assert!(
        (relu.claims.cost.unwrap() - 2.0).abs() < 1e-3,
        "a quarter of the rows is a quarter of the cost"
    );
}

#[test]
fn a_new_node_has_the_scope_and_location_of_the_node_with_its_op() {
    let mut old = graph(
        r#"(inputs: [(name: "x", type: "f32[256, 64]")], outputs: ["y"], nodes: [
            (op: "Relu", in: ["x"], out: ["r"]),
            (op: "Slice", in: ["r"], out: ["y"], attrs: {"starts": [0], "ends": [64]}),
        ])"#,
    );
    for (id, (scope, location)) in old
        .order()
        .into_iter()
        .zip([("act", "model.py:1"), ("head", "model.py:2")])
    {
        old.edit().set_source(id, Some(scope.into()), Some(location.into()));
    }
    let new = optimize(&old, "rewrite", &Settings::default()).graph;
    let sources: Vec<_> = new
        .nodes()
        .map(|(_, node)| (&*node.op, node.scope.as_deref(), node.location.as_deref()))
        .collect();
    assert_eq!(
        sources,
        [
            ("Slice", Some("head"), Some("model.py:2")),
            ("Relu", Some("act"), Some("model.py:1"))
        ]
    );
}

#[test]
fn forced_rules_apply_in_their_order_even_if_the_plan_gets_worse() {
    let rules = r#"
        (name: "pair", from: "Abs(Abs(?x))", to: "npu.pair(?x) {workspace=65536}", force: true),
        (name: "single", from: "Abs(?x)", to: "npu.abs(?x)", force: true),
        (name: "widen", from: "Tanh(?x)", to: "Cast(Tanh(Cast(?x, to='f64')), to='f32')", force: true, reorders: true),
    "#;
    let nodes = r#"(op: "Abs", in: ["x"], out: ["a"]), (op: "Abs", in: ["a"], out: ["b"]),
        (op: "Abs", in: ["b"], out: ["c"]), (op: "Tanh", in: ["c"], out: ["y"])"#;
    let ops = |nodes: Vec<Value>| nodes.into_iter().map(|node| node["op"].clone()).collect::<Vec<_>>();
    let (forced, run) = nodes_after(rules, nodes, &["--skip", "fuse"]);
    assert_eq!(ops(forced), ["npu.pair", "npu.abs", "Cast", "Tanh", "Cast"]);
    run.says("b: rewritten by pair");

    let (exact, run) = nodes_after(rules, nodes, &["-p", "r", "--exact"]);
    assert_eq!(ops(exact), ["npu.pair", "npu.abs", "Tanh"]);
    run.says("widen is forced, but it reorders arithmetic");
    let (unforced, _) = nodes_after(&rules.replace("force: true", "force: false"), nodes, &["-p", "r"]);
    assert_eq!(ops(unforced), ["Abs", "Abs", "Abs", "Tanh"]);
}

#[test]
fn a_bad_rule_is_shown_with_its_line_and_cause() {
    let deep = format!(r#"from: "{}?x{}", to: "?x""#, "Neg(".repeat(99), ")".repeat(99));
    for (rule, cause) in [
        (r#"from: "Neg(?x", to: "?x""#, "expected `,` or `)`, found the end"),
        (r#"from: "Neg(x)", to: "?x""#, "a variable is written ?x"),
        (r#"from: "Neg(?x)", to: "?y""#, "?y is not bound"),
        (r#"from: "?x", to: "Neg(?x)""#, "must start with an op"),
        (
            r#"from: "Add(?x, ?y)", to: "Neg(?x)", both_ways: true"#,
            "?y is not bound",
        ),
        (r#"from: "Matmul(?x, ?y)", to: "?x""#, "did you mean `MatMul`?"),
        (r#"from: "Softmax(?x, axes=?k)", to: "?x""#, "did you mean `axis`?"),
        (
            r#"from: "Softmax(?x, axis=?k + 1)", to: "?x""#,
            "cannot compute with ?k",
        ),
        (
            r#"from: "Softmax(?x, axis=?k)", to: "Neg(?k)""#,
            "?k stands for an attribute, and here for a tensor",
        ),
        (r#"from: "?f:elementwize(?x)", to: "?x""#, "did you mean `elementwise`?"),
        (
            r#"from: "Neg(?x)", to: "Neg(acme.Op(?x))""#,
            "its type cannot be inferred",
        ),
        (
            r#"from: "Neg(?x)", to: "?x", when: ["rnak(?x) == 1"]"#,
            "did you mean `rank`?",
        ),
        (
            r#"from: "Neg(?x)", to: "?x", when: ["dim(?x) == 1"]"#,
            "takes two arguments",
        ),
        (r#"from: "Neg(?x)", too: "?x""#, "did you mean `to`?"),
        (
            r#"from: "Neg(?x)", to: "Abs(?x) {worksapce=1}""#,
            "did you mean `workspace`?",
        ),
        (
            r#"from: "Neg(?x)", to: "Abs(?x) {cost=-1}""#,
            "`cost` must be a number, and not negative",
        ),
        (r#"from: "Neg(?x)", to: "Abs(?x) {cost=1, cost=2}""#, "given twice"),
        (r#"from: "Neg(?x)", to: "Abs(?x) {cost=?c}""#, "?c is not bound"),
        (
            r#"from: "Neg(?x)", to: "Abs(?x) {may_overwrite=[1]}""#,
            "positions of the op's operands",
        ),
        (r#"from: "Neg(?x) {cost=1}", to: "Abs(?x)""#, "belong in `to`"),
        (
            r#"from: "Neg(?x)", to: "Abs(?x)", force: true, both_ways: true"#,
            "cannot go both ways",
        ),
        (&deep, "nested over"),
    ] {
        on_custom_ops(rule, "").exits(2).says("r.ron:1:").says(cause);
    }
}
