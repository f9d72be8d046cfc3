//! Holds each op's expansion to its kernel, since the proof takes it on trust, and sees that chunking makes use of it.

use lowtide::check::{Proof, Results, numeric, prove};
use lowtide::ir::Graph;
use lowtide::op::OpDef;
use lowtide::run::{Arrays, Executor, Options, Reference};
use lowtide::{Format, Settings, Target, to_text};

use crate::axis_cases::{Case, Dice};
use crate::chunk::within;
use crate::common::{graph, optimize, seeds};

const EXPANDING: [&str; 6] = [
    "Attention",
    "GroupNormalization",
    "InstanceNormalization",
    "Resize",
    "com.microsoft.Attention",
    "com.microsoft.MultiHeadAttention",
];

#[track_caller]
fn assert_agree(original: &Graph, other: &Graph, given: &Arrays) {
    let run = |graph| Executor::new(graph, given, &Options::default()).and_then(|mut executor| executor.run());
    let text = to_text(other, Format::Ron).unwrap();
    let found = run(other).unwrap_or_else(|error| panic!("{error}\n{text}")).outputs;
    for (name, expected) in run(original).unwrap().outputs {
        let difference = numeric::difference(&expected, &found[&name], Some(1e-4));
        assert!(difference.is_ok(), "`{name}`: {difference:?}\n{text}");
    }
}

#[test]
fn every_expansion_agrees_with_its_kernel() {
    for op in EXPANDING {
        let mut count = 0;
        for seed in seeds(400) {
            let case = Case::of(OpDef::named(op).unwrap().unwrap(), &mut Dice::new(seed)).unwrap();
            let Ok(original) = case.graph() else { continue };
            let id = original.order()[0];
            let mut expanded = original.clone();
            if original.site(id).evaluate(&case.operands).is_err() || !expanded.edit().expand(id) {
                continue;
            }
            let operands = original.node(id).inputs.iter().zip(&case.operands);
            let given = operands.filter_map(|(&value, data)| Some((original.name_of(value?).into(), data.clone()?)));
            assert_agree(&original, &expanded, &given.collect());
            assert!(prove(&original, &expanded).is_ok(), "{case}");
            count += 1;
        }
        assert!(count >= 5, "{op} was expanded only {count} times");
    }
}

/// Plans for a share of the peak that only an expansion reaches.
#[track_caller]
fn assert_fits(text: &str, percent: f64, target: &str) {
    let original = graph(text);
    let mut settings = Settings::for_target(Target::named(target).unwrap());
    settings.budget = within(percent).budget;
    let outcome = optimize(&original, "chunk", &settings);
    assert!(outcome.fits(), "{} of {}", outcome.after.peak, outcome.before.peak);
    assert_eq!(outcome.results, Results::Reordered);
    let planned = graph(&to_text(outcome.unlowered.as_ref().unwrap_or(&outcome.graph), Format::Ron).unwrap());
    assert_eq!(prove(&original, &planned), Ok(Proof::Reordered));
    let reference = Reference::new(&original, &Arrays::new(), 0).unwrap();
    reference.test(&outcome.graph).unwrap().unwrap();
    settings.exact = true;
    assert!(!optimize(&original, "chunk", &settings).fits());
}

#[test]
fn a_group_norm_as_exported_takes_two_passes() {
    let text = r#"(opset: 17, dims: {"h": 96}, inputs: [(name: "x", type: "f32[1, 1, h, 32]")],
        weights: [(name: "w", type: "f32[32, 1, 3, 3]"), (name: "b", type: "f32[32]"), (name: "v", type: "f32[1, 32, 3, 3]"),
                  (name: "scale", type: "f32[2]", data: [0.9, 1.2]), (name: "bias", type: "f32[2]", data: [0.3, -0.1])],
        nodes: [(op: "Conv", in: ["x", "w", "b"], out: ["a"], attrs: {"pads": [1, 1, 1, 1]}),
                (op: "Reshape", in: ["a"], out: ["g"], attrs: {"shape": [0, 2, -1]}),
                (op: "InstanceNormalization", in: ["g", "scale", "bias"], out: ["n"]),
                (op: "Shape", in: ["a"], out: ["shape"]), (op: "Reshape", in: ["n", "shape"], out: ["c"]),
                (op: "Conv", in: ["c", "v"], out: ["y"], attrs: {"pads": [1, 1, 1, 1]})], outputs: ["y"])"#;
    assert_fits(text, 20.0, "arena");
    assert_fits(text, 25.0, "onnxruntime");
}

#[test]
fn a_dynamic_quantizer_takes_two_passes() {
    let text = r#"(inputs: [(name: "x", type: "f32[256, 4]")], weights: [(name: "w", type: "f32[4, 256]")],
        nodes: [(op: "MatMul", in: ["x", "w"], out: ["a"]), (op: "DynamicQuantizeLinear", in: ["a"], out: ["q", "step", "zero"]),
                (op: "DequantizeLinear", in: ["q", "step", "zero"], out: ["d"]),
                (op: "ReduceMax", in: ["d"], out: ["y"], attrs: {"axes": [1]})], outputs: ["y", "step", "zero"])"#;
    assert_fits(text, 20.0, "arena");
}

#[test]
fn a_resize_to_another_tensor_s_size_goes_axis_by_axis() {
    let text = r#"(dims: {"h": 100, "w": 90}, inputs: [(name: "x", type: "f32[1, 1, h, w]")],
        weights: [(name: "f", type: "f32[16, 1, 8, 8]"), (name: "front", type: "i64[2]", data: [1, 16])],
        nodes: [(op: "Conv", in: ["x", "f"], out: ["a"], attrs: {"strides": [8, 8]}),
                (op: "Shape", in: ["x"], out: ["size"], attrs: {"start": 2}),
                (op: "Concat", in: ["front", "size"], out: ["sizes"], attrs: {"axis": 0}),
                (op: "Resize", in: ["a", "", "", "sizes"], out: ["big"], attrs: {"mode": "linear"}),
                (op: "Softmax", in: ["big"], out: ["p"], attrs: {"axis": 1}),
                (op: "ReduceMax", in: ["p"], out: ["y"], attrs: {"axes": [1]})], outputs: ["y"])"#;
    assert_fits(text, 20.0, "arena");
}

#[test]
fn causal_attention_is_cut_by_query() {
    let text = r#"(opset: 23, dims: {"n": 300},
        inputs: [(name: "q", type: "f32[1, 1, n, 4]"), (name: "k", type: "f32[1, 1, n, 4]"), (name: "v", type: "f32[1, 1, n, 4]")],
        nodes: [(op: "Attention", in: ["q", "k", "v"], out: ["y"], attrs: {"is_causal": 1})], outputs: ["y"])"#;
    assert_fits(text, 20.0, "onnxruntime");
}
