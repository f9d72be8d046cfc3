//! Chunked graphs, and the loops that they are lowered to, are held to the numbers of the graphs that they came from.

use lowtide::check::{Results, prove};
use lowtide::ir::{DType, Dim, Graph, Sizes, Tensor};
use lowtide::op::{Axis, OpDef, Part};
use lowtide::ops::Builder;
use lowtide::pass::Outcome;
use lowtide::run::{Executor, Options};
use lowtide::{Budget, Effort, Format, Settings, Target, to_text};

use crate::common::{Folder, graph, optimize, repo, seeds};
use crate::random_network::{SIZES, random_network};

fn regions(graph: &Graph) -> usize {
    let nodes = graph.with_bodies().into_iter().flat_map(|graph| graph.nodes());
    nodes
        .filter(|(_, node)| ["lowtide.Chunked", "Scan"].contains(&node.op.as_str()))
        .count()
}

pub fn within(percent: f64) -> Settings {
    let mut settings = Settings::default();
    settings.budget = Some(Budget::Percent(percent));
    settings
}

/// Runs both at these sizes, and says whether the original runs there at all. The second has its dead bytes poisoned.
#[track_caller]
pub fn assert_same_numbers(original: &Graph, chunked: &Graph, sizes: &Sizes, case: &str) -> bool {
    let input = |(position, &input): (usize, &_)| {
        let shape: Vec<_> = original
            .type_of(input)
            .shape
            .iter()
            .map(|dim| dim.at(sizes).unwrap() as usize)
            .collect();
        let numbers = (0..shape.iter().product()).map(|index: usize| ((index * index + position) as f64).sin());
        Tensor::from_floats(DType::F32, shape, numbers).unwrap()
    };
    let inputs: Vec<_> = original.inputs().iter().enumerate().map(input).collect();
    let expected = match original.evaluate(&inputs) {
        Err(_) if sizes != original.sizes() => return false,
        outputs => outputs.unwrap(),
    };
    let given = original
        .inputs()
        .iter()
        .map(|&input| original.name_of(input).into())
        .zip(inputs)
        .collect();
    let story = |what: &dyn std::fmt::Display| {
        let texts = [original, chunked].map(|graph| to_text(graph, Format::Ron).unwrap());
        let lines = texts
            .iter()
            .flat_map(|text| text.lines())
            .filter(|line| !line.contains("\"f32") || !line.contains("data:"));
        format!("{case} at {sizes:?}: {what}\n{}", lines.collect::<Vec<_>>().join("\n"))
    };
    let mut options = Options::default();
    options.poison = true;
    let run = Executor::new(chunked, &given, &options).and_then(|mut executor| executor.run());
    let found = run.unwrap_or_else(|error| panic!("{}", story(&error))).outputs;
    for (&output, expected) in original.outputs().iter().zip(expected) {
        let found = &found[original.name_of(output)];
        assert!(found.shape() == expected.shape(), "{}", story(&found.ty()));
        let [found, expected] = [found, &expected].map(|tensor| tensor.floats().unwrap());
        let tolerance = 1e-4
            * expected
                .iter()
                .filter(|x| x.is_finite())
                .fold(1.0, |largest: f64, x| largest.max(x.abs()));
        let wrong = found
            .iter()
            .zip(&expected)
            .position(|(a, b)| b.is_finite() && (a.is_nan() || (a - b).abs() > tolerance));
        assert!(wrong.is_none(), "{}", story(&format!("element {wrong:?} is wrong")));
    }
    true
}

#[test]
fn random_networks_keep_their_numbers_at_every_size() {
    let mut chunked = 0;
    let mut at_other_sizes = 0;
    for seed in seeds(100) {
        let original = graph(&random_network(seed));
        let mut settings = within([70.0, 40.0, 0.0][seed as usize % 3]);
        settings.effort = Effort::Low;
        let pipeline = [
            "chunk",
            "chunk",
            "chunk,fuse,recompute,in-place,place",
            "chunk,in-place",
        ][seed as usize % 4];
        if seed % 4 == 1 {
            settings.target = Target::named("onnxruntime").unwrap();
        }
        let outcome = optimize(&original, pipeline, &settings);
        assert!(
            matches!(outcome.results, Results::Proved | Results::Reordered),
            "seed {seed}: {:?}",
            outcome.results
        );
        let result = graph(&to_text(&outcome.graph, Format::Ron).unwrap());
        if outcome.trusted.is_empty() {
            assert_eq!(
                prove(&original, &result).map(Results::from),
                Ok(outcome.results),
                "seed {seed}"
            );
        }
        chunked += usize::from(regions(&result) > 0);
        assert_same_numbers(&original, &result, original.sizes(), &format!("seed {seed}"));
        for sizes in [[1, 9], [7, 22], [2, 40], [1, 1]]
            .into_iter()
            .filter(|_| !original.sizes().is_empty())
        {
            let sizes = SIZES
                .iter()
                .zip(sizes)
                .map(|((name, _), size)| (name.to_string(), size))
                .collect();
            at_other_sizes += usize::from(assert_same_numbers(&original, &result, &sizes, &format!("seed {seed}")));
        }
    }
    assert!(chunked > seeds(100).count() / 2, "only {chunked} were chunked");
    assert!(
        at_other_sizes > seeds(100).count(),
        "only {at_other_sizes} runs were at other sizes"
    );
}

const MEAN: &str = r#"(
    inputs: [(name: "x", type: "f32[1009, 1]"), (name: "w", type: "f32[1, 64]")],
    nodes: [
        (op: "Mul", in: ["x", "w"], out: ["wide"]),
        (op: "Exp", in: ["wide"], out: ["e"]),
        (op: "ReduceMean", in: ["e"], out: ["y"]),
    ],
    outputs: ["y"],
)"#;

#[test]
fn a_mean_over_uneven_chunks_weighs_each_by_its_length() {
    for target in ["arena", "onnxruntime"] {
        let original = graph(MEAN);
        let mut settings = within(2.0);
        settings.target = Target::named(target).unwrap();
        let outcome = optimize(&original, "chunk", &settings);
        assert!(outcome.after.peak < outcome.before.peak / 20);
        assert_same_numbers(&original, &outcome.graph, original.sizes(), target);
    }
}

#[test]
fn a_total_that_is_used_midway_does_not_split_its_region() {
    let original = graph(
        r#"(
        inputs: [(name: "x", type: "f32[1009, 1]"), (name: "w", type: "f32[1, 64]")],
        nodes: [
            (op: "Mul", in: ["x", "w"], out: ["wide"]),
            (op: "ReduceSum", in: ["wide"], out: ["total"]),
            (op: "Neg", in: ["total"], out: ["loss"]),
            (op: "Exp", in: ["wide"], out: ["e"]),
            (op: "ReduceMean", in: ["e"], out: ["y"]),
        ],
        outputs: ["loss", "y"],
    )"#,
    );
    let outcome = optimize(&original, "chunk", &within(10.0));
    assert_eq!((outcome.fits(), regions(&outcome.graph)), (true, 1));
    assert_same_numbers(&original, &outcome.graph, original.sizes(), "two totals");
}

#[test]
fn scheduling_keeps_one_chunk_of_a_product_live_at_a_time() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[256, 4]")],
        weights: [(name: "w", type: "f32[4, 1024]")],
        nodes: [(op: "MatMul", in: ["x", "w"], out: ["p"]), (op: "ReduceSum", in: ["p"], out: ["y"])],
        outputs: ["y"],
    )"#;
    let [chunked, scheduled] = ["chunk", "chunk,schedule"].map(|passes| optimize(&graph(text), passes, &within(30.0)));
    assert!(scheduled.after.peak <= chunked.after.peak && chunked.after.peak <= chunked.before.peak * 3 / 10);
}

#[test]
fn exact_arithmetic_forbids_accumulating() {
    let accumulates = |exact| {
        let mut settings = within(2.0);
        settings.exact = exact;
        to_text(&optimize(&graph(MEAN), "chunk", &settings).graph, Format::Ron)
            .unwrap()
            .contains("\"mean\"")
    };
    assert_eq!([false, true].map(accumulates), [true, false]);
}

lowtide::register_op!(
    OpDef::new("test.Rows", 1..=1, |site| Ok(vec![site.input(0)?.clone().into()]))
        .axes(|_| Ok(vec![Axis::new([Some(0)], [Part::Along(0)])]))
);

#[test]
fn an_op_of_a_plugin_or_of_a_file_is_chunked_along_the_axes_that_it_declares() {
    let around = |node: &str| graph(&MEAN.replace(r#"op: "Exp""#, node));
    let claims = r#"op: "acme.Rows", types: ["f32[1009, 64]"], pure: true, cost: 1000"#;
    for node in [r#"op: "test.Rows""#, &format!(r#"{claims}, axes: "r _ -> r _""#)] {
        let outcome = optimize(&around(node), "chunk", &within(10.0));
        assert!(outcome.fits(), "{node}");
        assert_eq!(outcome.results, Results::Reordered, "{node}");
        assert!(outcome.trusted[0].to_string().contains("(axes"), "{node}");
    }
    assert!(!optimize(&around(claims), "chunk", &within(10.0)).fits());
}

#[test]
fn a_chunked_graph_passes_the_numeric_check_in_the_arena_and_as_onnx() {
    let folder = Folder::new();
    let model = repo("tests/graphs/chunk/acts_on_attention.ron");
    for output in ["small.ron", "small.onnx"] {
        folder
            .run(&["opt", &model, "--budget=30%", "--check=numeric", "-o", output])
            .exits(0)
            .says("chunked")
            .says("tested");
        let peak = |file| {
            folder.run(&["report", file, "--format=json"]).exits(0).json()["before"]["peak_memory_usage"].as_u64()
        };
        assert!(peak(output).unwrap() < peak(&model).unwrap() / 2);
    }
}

#[test]
fn a_skip_connection_is_rebuilt_in_each_band_rather_than_held() {
    let original = lowtide::GraphFile::read(repo("examples/unet.onnx"), &Sizes::new())
        .unwrap()
        .graph;
    let convolutions = |graph: &Graph| {
        graph
            .with_bodies()
            .iter()
            .flat_map(|graph| graph.nodes())
            .filter(|(_, node)| node.op == "Conv")
            .count()
    };
    for target in ["arena", "onnxruntime"] {
        let mut settings = within(42.0);
        settings.max_overhead = Some(30.0);
        settings.target = Target::named(target).unwrap();
        let outcome = lowtide::optimize(&original, &settings).unwrap();
        assert!(outcome.fits(), "{target}");
        assert!(convolutions(&outcome.graph) > convolutions(&original), "{target}");
    }
}

#[test]
fn no_budget_gets_a_plan_that_another_budgets_plan_beats() {
    let mut rivals = 0;
    for seed in seeds(24) {
        let original = graph(&random_network(seed));
        let plan = |percent| {
            let mut settings = within(percent);
            settings.target = Target::named(["arena", "onnxruntime"][seed as usize % 2]).unwrap();
            optimize(&original, "chunk", &settings)
        };
        let plans = [10.0, 25.0, 40.0, 55.0, 70.0, 85.0].map(plan);
        let extra = |plan: &Outcome| plan.after.cost.unwrap() / plan.before.cost.unwrap();
        let smallest = plans.iter().map(|plan| plan.after.peak).min().unwrap();
        for plan in &plans {
            let budget = plan.goal.bytes.unwrap();
            assert!(
                plan.after.peak <= budget.max(smallest + smallest / 50),
                "seed {seed}, budget {budget}"
            );
            for rival in plans.iter().filter(|rival| rival.after.peak <= budget) {
                assert!(
                    plan.fits() && extra(plan) <= extra(rival) + 0.005,
                    "seed {seed}, budget {budget}"
                );
                rivals += usize::from(rival.after != plan.after);
            }
        }
    }
    assert!(
        rivals > seeds(24).count() / 2,
        "only {rivals} other plans were compared"
    );
}

#[test]
fn every_layer_of_a_deep_model_is_chunked() {
    let layers = 300;
    let layer = |index: usize| {
        format!(
            r#"(op: "Transpose", in: ["x{index}"], out: ["t{index}"]),
            (op: "MatMul", in: ["x{index}", "t{index}"], out: ["s{index}"]),
            (op: "Softmax", in: ["s{index}"], out: ["p{index}"]),
            (op: "MatMul", in: ["p{index}", "x{index}"], out: ["x{}"]),"#,
            index + 1
        )
    };
    let nodes: String = (0..layers).map(layer).collect();
    let text = format!(r#"(inputs: [(name: "x0", type: "f32[1024, 8]")], nodes: [{nodes}], outputs: ["x{layers}"])"#);
    let outcome = optimize(&graph(&text), "chunk", &within(10.0));
    assert_eq!((outcome.fits(), regions(&outcome.graph)), (true, layers));
}

#[test]
fn what_each_layer_saves_for_its_backward_pass_is_rebuilt_in_chunks() {
    let layers = 6;
    let forward = |i: usize| {
        format!(
            r#"(op: "MatMul", in: ["x{i}", "up"], out: ["a{i}"]), (op: "Relu", in: ["a{i}"], out: ["h{i}"]),
            (op: "MatMul", in: ["h{i}", "down"], out: ["m{i}"]), (op: "CumSum", in: ["m{i}"], out: ["x{}"], attrs: {{"axis": 0}}),"#,
            i + 1
        )
    };
    let backward = |i: usize| {
        format!(
            r#"(op: "CumSum", in: ["d{}"], out: ["c{i}"], attrs: {{"axis": 0}}), (op: "MatMul", in: ["c{i}", "up"], out: ["g{i}"]),
            (op: "Gemm", in: ["c{i}", "h{i}"], out: ["w{i}"], attrs: {{"transA": 1}}), (op: "Mul", in: ["g{i}", "h{i}"], out: ["t{i}"]),
            (op: "MatMul", in: ["t{i}", "down"], out: ["d{i}"]),"#,
            i + 1
        )
    };
    let gradients: String = (0..layers).map(|i| format!(r#""w{i}", "#)).collect();
    let text = format!(
        r#"(inputs: [(name: "x0", type: "f32[4096, 8]")], weights: [(name: "up", type: "f32[8, 512]"), (name: "down", type: "f32[512, 8]")],
        nodes: [{} (op: "Neg", in: ["x{layers}"], out: ["d{layers}"]), {}], outputs: [{gradients} "d0"])"#,
        (0..layers).map(forward).collect::<String>(),
        (0..layers).rev().map(backward).collect::<String>()
    );
    let mut settings = Settings::default();
    // Half of one saved activation.
    settings.budget = Some(Budget::Bytes(4 << 20));
    assert!(optimize(&graph(&text), "chunk,recompute,in-place", &settings).fits());
}

#[test]
fn a_size_that_only_a_whole_operand_has_is_read_off_that_operand() {
    let chunked = graph(
        r#"(
        dims: {"m": 4},
        inputs: [(name: "x", type: "f32[8]")],
        weights: [(name: "w", type: "f32[8, 64]")],
        nodes: [
            (op: "acme.Pick", in: ["x"], out: ["h"], types: ["f32[m, 8]"]),
            (op: "lowtide.Chunked", in: ["w"], out: ["y"], attrs: {"combine": ["concat"], "dim": "c", "length": 64, "size": 16}, bodies: {
                "body": (
                    inputs: [(name: "columns", type: "f32[8, (c<=16)]")],
                    nodes: [(op: "MatMul", in: ["h", "columns"], out: ["part"])],
                    outputs: ["part"],
                ),
            }),
        ],
        outputs: ["y"],
    )"#,
    );
    let lowered = optimize(&chunked, "unplan", &Settings::default()).graph;
    assert!(lowered.nodes().any(|(_, node)| node.op == "Scan"));
}

/// Plans just above the budget meet it too, by recomputing at great cost. The first of those costs 9% more.
#[test]
fn the_search_goes_on_past_plans_that_lean_on_recomputation() {
    let mut weights = String::new();
    let mut nodes = String::new();
    let mut parts = vec!["x".to_owned()];
    for layer in 0..16 {
        let channels = 16 + 8 * layer;
        weights += &format!(
            r#"(name: "u{layer}", type: "f32[32, {channels}, 1, 1]"), (name: "v{layer}", type: "f32[8, 32, 3, 3]"),"#
        );
        nodes += &format!(
            r#"(op: "Concat", in: {parts:?}, out: ["all{layer}"], attrs: {{"axis": 1}}),
            (op: "Relu", in: ["all{layer}"], out: ["a{layer}"]),
            (op: "Conv", in: ["a{layer}", "u{layer}"], out: ["b{layer}"]),
            (op: "Conv", in: ["b{layer}", "v{layer}"], out: ["new{layer}"], attrs: {{"pads": [1, 1, 1, 1]}}),"#
        );
        parts.push(format!("new{layer}"));
    }
    let inputs = r#"inputs: [(name: "x", type: "f32[1, 16, 112, 112]")]"#;
    let dense_block = graph(&format!(
        r#"({inputs}, weights: [{weights}], nodes: [{nodes}], outputs: ["new15"])"#
    ));
    let outcome = lowtide::optimize(&dense_block, &within(60.0)).unwrap();
    assert!(outcome.fits());
    assert!(outcome.after.cost.unwrap() < 1.07 * outcome.before.cost.unwrap());
}

#[test]
fn one_size_whose_expression_is_too_long_does_not_stand_for_another() {
    let mut graph = graph(r#"(inputs: [(name: "count", type: "i64[]")], outputs: ["count"])"#);
    let count = graph.inputs()[0];
    let mut edit = graph.edit();
    let mut builder = Builder::new(&mut edit, None, "size", Vec::new());
    let trips: Dim = (0..500).map(|index| Dim::named(&format!("n{index}"))).product();
    builder.remember(trips.clone(), count);
    assert!(builder.size(&(trips * 10)).is_err());
}
