//! The `rewrite` pass and the language of its rules. Single rewrites are snapshots, under `tests/graphs/rewrite`.

use lowtide::Settings;
use lowtide::ir::{DType, Graph, Node, Tensor, Type, ValueId};
use oorandom::Rand32;

use crate::common::{Folder, Run, graph, optimize, repo};

fn case(name: &str) -> String {
    repo(&format!("tests/graphs/rewrite/{name}.ron"))
}

#[test]
fn every_built_in_rule_holds_on_random_shapes() {
    let rules = repo("passes/src/rewrite/built_in.ron");
    Folder::new().run(&["test-rules", &rules, "--cases", "30"]).exits(0).says(" 0 wrong, 0 not tested");
}

#[test]
fn a_wrong_rule_is_caught_with_its_graphs() {
    let test = |rule: &str| {
        Folder::new().write("r.ron", format!(r#"Rules(rules: [(name: "r", {rule})])"#)).run(&["test-rules", "r.ron"])
    };
    test(r#"from: "MatMul(?a, ?b)", to: "MatMul(?b, ?a)", reorders: true"#).exits(1).says("WRONG: r").says("// after");
    test(r#"from: "Mul(Div(?a, ?b), ?b)", to: "?a", when: ["is_integer(?a)"], reorders: true"#).exits(1);
    test(r#"from: "Add(Add(?a, ?b), ?c)", to: "Add(?a, Add(?b, ?c))""#).exits(1).says("reorders: true");
    test(r#"from: "Pow(?x, 2)", to: "Mul(?x, ?x)", reorders: true"#).exits(0).says("ok: r");
    test(r#"from: "acme.A(?x)", to: "?x""#).exits(0).says("not tested: r: there is no kernel for `acme.A`");
}

#[test]
fn the_default_pipeline_never_builds_the_scores_of_linear_attention() {
    let opt =
        |flags: &[&str]| Folder::new().run(&[&["opt", &case("acts_on_linear_attention")], flags].concat()).exits(0);
    assert!(opt(&["--format", "json"]).json()["after"]["arena_bytes"].as_u64().unwrap() < 4 << 20);
    opt(&["--remarks"]).says("reordered by reassociate").says("y: rewritten by reassociate");
    opt(&["--exact", "--skip=chunk"]).says("results are proved the same");
    assert!(!opt(&["-p", "rewrite{skip=reassociate}"]).stdout.contains("reordered by reassociate"));
    opt(&["--rewrite-limit", "0"]).says("results are proved the same");
}

#[test]
fn a_lower_cost_alone_is_no_reason_to_rewrite_a_model() {
    let text = std::fs::read_to_string(case("acts_on_empty_reshapes")).unwrap();
    let filled = text.replace("f32[0, 6, 2]", "f32[1, 6, 2]").replace("[0, 0, 3]", "[2, 2, 3]");
    let opt = |output| Folder::new().write("g.ron", &filled).run(&["opt", "g.ron", "-p", "rewrite", "-o", output]);
    opt("out.ron").exits(0).says("NOT proved");
    opt("out.onnx").exits(0).says("results are proved the same");
}

#[test]
fn a_rewritten_graph_is_right_at_other_sizes() {
    let (folder, original) = (Folder::new(), case("acts_on_scaled_heads"));
    folder.run(&["opt", &original, "-p", "rewrite", "-o", "new.ron"]).exits(0).says("reordered by");
    for (batch, n) in [("batch=1", "n=1"), ("batch=3", "n=16"), ("batch=4", "n=5")] {
        folder.run(&["verify", &original, "new.ron", "--numeric", "--dim", batch, "--dim", n]).exits(0);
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
    let ops: Vec<_> =
        new.with_bodies().into_iter().flat_map(|graph| graph.nodes()).map(|(_, node)| &*node.op).collect();
    assert_eq!(ops, ["If", "Abs", "Neg"]);
}

/// A graph of the ops that the rules are about, in integers, so that any order of the arithmetic gives the same bits.
fn random_algebra(random: &mut Rand32) -> Graph {
    let mut below = |end: usize| random.rand_range(0..end as u32) as usize;
    let mut graph = Graph::new("random", Graph::DEFAULT_OPSET, Default::default());
    let mut edit = graph.edit();
    let shapes: [&[i64]; 7] = [&[], &[12], &[2, 12], &[12, 2], &[12, 1], &[3, 12, 2], &[12, 12]];
    let mut values: Vec<_> =
        shapes.map(|shape| edit.add_input("x", Type::new(DType::I64, shape.iter().copied()))).into();
    let mut unread = Vec::<ValueId>::new();
    for _ in 0..150 {
        let (recent, any) = (values[values.len() - 1 - below(2)], values[below(values.len())]);
        let (pair, axis) = (if below(2) == 0 { [recent, any] } else { [any, recent] }, below(3) as i64 - 2);
        let node = match below(12) {
            0..4 => Node::new("MatMul", pair),
            4 | 5 => Node::new(["Add", "Mul", "Sub"][below(3)], pair),
            6 => Node::new("Concat", pair).with_attr("axis", axis),
            7 | 8 => Node::new(["Transpose", "Neg", "Flatten"][below(3)], [recent]),
            9 => Node::new("ReduceSum", [recent]).with_attr("axes", vec![axis]).with_attr("keepdims", below(2) == 0),
            _ => {
                let node = Node::new("Slice", [recent]).with_attr("starts", vec![below(3) as i64 - 1]);
                node.with_attr("ends", vec![[2, 12, 99][below(3)]]).with_attr("axes", vec![axis])
            }
        };
        let operands = node.inputs.clone();
        if let Ok(id) = edit.push(node, ["v"]) {
            unread.retain(|&value| !operands.contains(&Some(value)));
            unread.extend(edit.graph().node(id).output(0));
            values.extend(edit.graph().node(id).output(0));
        }
    }
    unread.into_iter().for_each(|value| edit.add_output(value));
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
            let numbers: Vec<_> =
                (0..shape.iter().product()).map(|_| i128::from(random.rand_range(0..7)) - 3).collect();
            Tensor::from_ints(DType::I64, shape, numbers).unwrap()
        };
        let inputs: Vec<_> = old.inputs().iter().map(tensor).collect();
        for (baseline, pipeline) in [("", "rewrite"), ("in-place", "rewrite,in-place")] {
            let [without, with] = [baseline, pipeline].map(|passes| optimize(&old, passes, &Settings::default()));
            assert!(with.after.peak <= without.after.peak && with.after.cost <= without.after.cost, "seed {seed}");
            assert!(with.graph.evaluate(&inputs).unwrap() == old.evaluate(&inputs).unwrap(), "seed {seed}, {pipeline}");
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
    folder.write("g.ron", graph).write("r.ron", format!(r#"Rules(rules: [(name: "merge", {rule})])"#));
    folder.run(&["opt", "g.ron", "--plugin", "r.ron", "-p", "r", "-o", "-", "--remarks"])
}

#[test]
fn rules_bind_and_compute_the_attributes_of_any_op() {
    let merge = r#"from: "?f:acme.Scale(?f:acme.Scale(?x, by=?a), by=?b)", to: "?f(?x, by=?a * ?b)""#;
    on_custom_ops(merge, "pure: true").exits(0).says(r#"in: ["x"], out: ["y"]"#).says(r#"{"by": 3.0, "mode": "fast"}"#);
    on_custom_ops(merge, "").exits(0).says("no rule may rewrite it: it is not known to be pure");

    let applies = |rule: &str| on_custom_ops(rule, "pure: true").exits(0).stderr.contains("rewritten by merge");
    assert!(applies(r#"from: "acme.Scale(acme.Scale(?x, by=2, mode=?m), by=?b, mode=?m)", to: "Mul(?x, 3)""#));
    assert!(!applies(r#"from: "acme.Scale(acme.Scale(?x, by=?a), by=?b)", to: "?x""#), "`mode` would be lost");
    for (condition, holds) in [
        ("dim(?x, 1) == 4 and rank(?x) == 2", true),
        ("shape(?x) == shape(?out) and bytes(?x) == 1024", true),
        ("dim(?x, 0) == 64 or not dtype(?x) in ['f16']", true),
        ("dim(?x, 0) == 64", false),
        ("dim(?x, 0) != 1", false),
        ("not dim(?x, 0) < 8", false),
    ] {
        assert_eq!(applies(&format!(r#"{merge}, when: ["{condition}"]"#)), holds, "{condition}");
    }
}

#[test]
fn a_bad_rule_is_shown_with_its_line_and_cause() {
    let deep = format!(r#"from: "{}?x{}", to: "?x""#, "Neg(".repeat(99), ")".repeat(99));
    for (rule, cause) in [
        (r#"from: "Neg(?x", to: "?x""#, "expected `,` or `)`, found the end"),
        (r#"from: "Neg(x)", to: "?x""#, "a variable is written ?x"),
        (r#"from: "Neg(?x)", to: "?y""#, "?y is not bound"),
        (r#"from: "?x", to: "Neg(?x)""#, "must start with an op"),
        (r#"from: "Add(?x, ?y)", to: "Neg(?x)", both_ways: true"#, "?y is not bound"),
        (r#"from: "Matmul(?x, ?y)", to: "?x""#, "did you mean `MatMul`?"),
        (r#"from: "Softmax(?x, axes=?k)", to: "?x""#, "did you mean `axis`?"),
        (r#"from: "Softmax(?x, axis=?k + 1)", to: "?x""#, "cannot compute with ?k"),
        (r#"from: "Softmax(?x, axis=?k)", to: "Neg(?k)""#, "?k stands for an attribute, and here for a tensor"),
        (r#"from: "?f:elementwize(?x)", to: "?x""#, "did you mean `elementwise`?"),
        (r#"from: "Neg(?x)", to: "Neg(acme.Op(?x))""#, "its type cannot be inferred"),
        (r#"from: "Neg(?x)", to: "?x", when: ["rnak(?x) == 1"]"#, "did you mean `rank`?"),
        (r#"from: "Neg(?x)", to: "?x", when: ["dim(?x) == 1"]"#, "takes two arguments"),
        (r#"from: "Neg(?x)", too: "?x""#, "did you mean `to`?"),
        (&deep, "nested over"),
    ] {
        on_custom_ops(rule, "").exits(2).says("r.ron:1:").says(cause);
    }
}
