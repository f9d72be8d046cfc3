//! The executor. Plans are held to `Graph::evaluate`, which gives every value bytes of its own.

use lowtide::check::check_storage;
use lowtide::ir::{DType, Graph, Tensor};
use lowtide::op::{Kernel, OpDef};
use lowtide::run::{Arrays, Executor, Options, read_arrays, write_npz};
use lowtide::{Budget, Effort, Settings};

use crate::common::{Folder, graph, optimize, repo, seeds};
use crate::random_graph::{Ops, PROVABLE, random_graph, random_pipeline};

fn floats(shape: &[usize], numbers: impl IntoIterator<Item = impl Into<f64>>) -> Tensor {
    Tensor::from_floats(DType::F32, shape.to_vec(), numbers.into_iter().map(Into::into)).unwrap()
}

fn ints(dtype: DType, shape: &[usize], numbers: &[i128]) -> Tensor {
    Tensor::from_ints(dtype, shape.to_vec(), numbers.iter().copied()).unwrap()
}

fn arrays<const N: usize>(entries: [(&str, Tensor); N]) -> Arrays {
    entries.into_iter().map(|(name, data)| (name.into(), data)).collect()
}

/// A graph of `x` and `w`, both `f32[4, 4]`, the state `s` like them, and the condition `c`.
fn small(nodes: &str, ending: &str) -> Graph {
    let inputs = r#"(name: "x", type: "f32[4, 4]"), (name: "s", type: "f32[4, 4]"), (name: "c", type: "bool[]")"#;
    graph(&format!(
        r#"(inputs: [{inputs}], weights: [(name: "w", type: "f32[4, 4]")], nodes: [{nodes}], {ending})"#
    ))
}

fn run(graph: &Graph, given: &Arrays) -> Arrays {
    Executor::new(graph, given, &Options::default())
        .unwrap_or_else(|error| panic!("{error}"))
        .run()
        .unwrap()
        .outputs
}

/// Demands that `planned` gives the bits that `original` does, in the arena and in a pool, with dead bytes poisoned.
#[track_caller]
fn assert_runs_as(original: &Graph, planned: &Graph, seed: u64) {
    let input = |(position, &input): (usize, &_)| match original.type_of(input).fixed_shape().unwrap() {
        shape if shape.is_empty() => ints(DType::Bool, &[], &[i128::from(seed % 2)]),
        shape => floats(
            &shape,
            (0..shape.iter().product()).map(|index: usize| ((index * 7 + position) as f64).sin()),
        ),
    };
    let inputs: Vec<_> = original.inputs().iter().enumerate().map(input).collect();
    let given = original
        .inputs()
        .iter()
        .map(|&input| original.name_of(input).into())
        .zip(inputs.clone())
        .collect();
    let with_weights = Executor::new(original, &given, &Options::default()).unwrap();
    let expected = with_weights.graph().evaluate(&inputs).unwrap();
    let names = original
        .outputs()
        .iter()
        .map(|&output| original.name_of(output).to_owned());
    let (expected, mut given): (Arrays, Arrays) = (names.zip(expected).collect(), given);
    // Seeded weights suit their readers, which a pass may have removed.
    for &weight in with_weights.graph().weights() {
        let lowtide::ir::Origin::Weight(stored) = with_weights.graph().origin(weight) else {
            continue;
        };
        given.extend(
            stored
                .data
                .clone()
                .map(|data| (original.name_of(weight).to_owned(), data)),
        );
    }
    for pool in [None, Some(Default::default())] {
        let mut options = Options::default();
        options.poison = true;
        options.pool = pool;
        let outputs = Executor::new(planned, &given, &options)
            .and_then(|mut executor| executor.run())
            .map(|run| run.outputs);
        assert!(
            outputs.as_ref() == Ok(&expected),
            "{outputs:?}\n{}",
            lowtide::to_text(planned, lowtide::Format::Ron).unwrap()
        );
    }
}

#[test]
fn any_plan_gives_the_bits_of_a_plain_evaluation() {
    for seed in seeds(300) {
        let original = graph(&random_graph(seed, Ops::Standard));
        let mut settings = Settings::default();
        settings.effort = Effort::Low;
        settings.alignment = [1, 64][seed as usize / 2 % 2];
        settings.budget = (seed % 3 == 0).then_some(Budget::Bytes(0));
        if check_storage(&original, &settings).is_ok() {
            let pipeline = random_pipeline(seed, &PROVABLE);
            for pipeline in [pipeline.clone(), pipeline + ",in-place,place"] {
                assert_runs_as(&original, &optimize(&original, &pipeline, &settings).graph, seed);
            }
        }
    }
}

/// Each is the smallest graph of a fault that another compiler's users have reported.
#[test]
fn plans_survive_known_faults() {
    let relu = r#"(op: "Relu", in: ["x"], out: ["a"])"#;
    let ints = |name: &str, list: &str| format!(r#"(op: "Constant", out: ["{name}"], attrs: {{"value": {list}}})"#);
    let scatter = |data: &str| {
        format!(
            r#"{}, (op: "ScatterElements", in: ["{data}", "at", "w"], out: ["p"])"#,
            ints("at", "[[3, 2, 1, 0], [0, 3, 2, 1], [1, 0, 3, 2], [2, 1, 0, 3]]")
        )
    };
    let branch = |op| format!(r#"(nodes: [(op: "{op}", in: ["a"], out: ["r"])], outputs: ["r"])"#);
    let (y, state) = (r#"outputs: ["y"]"#, r#"outputs: ["y", "t"], updates: {"t": "s"}"#);
    let cases = [
        // A result that nothing reads.
        (format!(r#"{relu}, {}, (op: "TopK", in: ["a", "k"], out: ["y", "i"])"#, ints("k", "[2]")), y),
        // No nodes at all.
        (String::new(), r#"outputs: ["x"]"#),
        // State that is updated early, and whose bytes later values must leave alone.
        (r#"(op: "Add", in: ["s", "x"], out: ["t"]), (op: "Exp", in: ["t"], out: ["u"]), (op: "Neg", in: ["u"], out: ["y"])"#.into(), state),
        // A value that only a branch uses.
        (format!(r#"(op: "Cast", in: ["x"], out: ["a"], attrs: {{"to": 1}}), (op: "If", in: ["c"], out: ["y"], bodies: {{"then_branch": {}, "else_branch": {}}})"#, branch("Neg"), branch("Abs")), y),
        // The storage under a view.
        (format!(r#"{relu}, {}, (op: "Reshape", in: ["a", "to"], out: ["v"]), (op: "Exp", in: ["x"], out: ["b"]), (op: "Add", in: ["v", "b"], out: ["y"])"#, ints("to", "[4, 1, 4]")), y),
        // An update behind a transpose, of a value that is read again.
        (format!(r#"{relu}, (op: "Transpose", in: ["a"], out: ["v"]), {}, (op: "MatMul", in: ["a", "p"], out: ["y"])"#, scatter("v")), y),
        // The same within a group, which hides the update.
        (format!(r#"{relu}, (op: "{}", in: ["a", "w"], out: ["p"], bodies: {{"body": (
            inputs: [(name: "a", type: "f32[4, 4]"), (name: "w", type: "f32[4, 4]")],
            nodes: [(op: "Transpose", in: ["a"], out: ["v"]), {}],
            outputs: ["p"],
        )}}), (op: "MatMul", in: ["a", "p"], out: ["y"])"#, lowtide_ops::FUSED, scatter("v")), y),
        // An operand that a later node reads too.
        (format!(r#"{relu}, (op: "Neg", in: ["a"], out: ["b"]), (op: "Add", in: ["b", "a"], out: ["y"])"#), y),
        // An output made from state that is then replaced.
        (format!(r#"{}, (op: "Identity", in: ["p"], out: ["y"]), (op: "Sub", in: ["x", "x"], out: ["t"])"#, scatter("s")), state),
        // An update of a broadcast.
        (format!(r#"(op: "ReduceMax", in: ["x"], out: ["a"]), {}, (op: "Expand", in: ["a", "to"], out: ["e"]), {}"#, ints("to", "[4, 4]"), scatter("e")), r#"outputs: ["p"]"#),
        // A value and its transpose.
        (format!(r#"{relu}, (op: "Transpose", in: ["a"], out: ["v"]), (op: "Add", in: ["a", "v"], out: ["y"])"#), y),
        // Two outputs of one sweep, from two operands that die there.
        (format!(r#"(op: "{}", in: ["x", "s"], out: ["y", "z"], bodies: {{"body": (
            inputs: [(name: "a", type: "f32[4, 4]"), (name: "b", type: "f32[4, 4]")],
            nodes: [(op: "Add", in: ["a", "b"], out: ["p"]), (op: "Mul", in: ["a", "b"], out: ["q"])],
            outputs: ["p", "q"],
        )}})"#, lowtide_ops::FUSED), r#"outputs: ["y", "z"]"#),
        // A concatenation built in place, with one part in it twice.
        (format!(r#"{relu}, (op: "Exp", in: ["x"], out: ["b"]), (op: "Concat", in: ["a", "b", "a"], out: ["y"], attrs: {{"axis": 0}})"#), y),
        // A value that could be recomputed, but from state that is overwritten.
        (r#"(op: "Exp", in: ["s"], out: ["a"]), (op: "Add", in: ["s", "x"], out: ["t"]), (op: "Mul", in: ["a", "t"], out: ["y"])"#.into(), state),
        // An intermediate that is an output too.
        (r#"(op: "Sigmoid", in: ["x"], out: ["g"]), (op: "Mul", in: ["x", "g"], out: ["y"])"#.into(), r#"outputs: ["g", "y"]"#),
        // One value in two slots.
        (r#"(op: "Identity", in: ["x"], out: ["a"]), (op: "Add", in: ["a", "a"], out: ["y"])"#.into(), y),
        // Elements that narrow and widen again.
        (r#"(op: "Cast", in: ["x"], out: ["a"], attrs: {"to": 10}), (op: "Cast", in: ["a"], out: ["y"], attrs: {"to": 11})"#.into(), y),
        // An empty value.
        (format!(r#"{}, (op: "Slice", in: ["x", "k", "k"], out: ["a"]), {}, (op: "Reshape", in: ["a", "to"], out: ["y"], attrs: {{"allowzero": 1}})"#, ints("k", "[1]"), ints("to", "[0, 0, 3]")), y),
    ];
    let mut settings = Settings::default();
    settings.budget = Some(Budget::Bytes(0));
    for (nodes, ending) in cases {
        let original = small(&nodes, ending);
        for (seed, pipeline) in (0..).zip(["", "in-place,place", "dce,cse,schedule,fuse,recompute,in-place,place"]) {
            assert_runs_as(&original, &optimize(&original, pipeline, &settings).graph, seed);
        }
    }
}

#[test]
fn a_part_that_comes_out_short_leaves_no_gap_in_its_whole() {
    let original = graph(
        r#"(
        inputs: [(name: "x", type: "f32[8]")],
        nodes: [
            (op: "Relu", in: ["x"], out: ["positive"]),
            (op: "Cast", in: ["positive"], out: ["mask"], attrs: {"to": 9}),
            (op: "Compress", in: ["x", "mask"], out: ["some"]),
            (op: "Neg", in: ["x"], out: ["all"]),
            (op: "Concat", in: ["some", "all"], out: ["y"], attrs: {"axis": 0}, assembles: ["some", "all"]),
            (op: "Exp", in: ["all"], out: ["z"]),
        ],
        outputs: ["y", "z"],
    )"#,
    );
    assert_runs_as(&original, &original, 0);
}

#[test]
fn weights_that_are_state_carry_over_to_the_next_run() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[2]")],
        weights: [(name: "sum", type: "f32[2]", data: [10, 20])],
        nodes: [(op: "Add", in: ["sum", "x"], out: ["y"])],
        outputs: ["y"],
        updates: {"y": "sum"},
    )"#;
    for pipeline in ["", "in-place"] {
        let planned = optimize(&graph(text), pipeline, &Settings::default()).graph;
        let mut executor =
            Executor::new(&planned, &arrays([("x", floats(&[2], [1, 2]))]), &Options::default()).unwrap();
        assert_eq!(executor.run().unwrap().outputs["y"], floats(&[2], [11, 22]));
        executor.set_input("x", floats(&[2], [5, 5])).unwrap();
        assert_eq!(executor.run().unwrap().outputs["y"], floats(&[2], [16, 27]));
        assert!(executor.set_input("x", floats(&[1], [5])).is_err());
    }
}

#[test]
fn sizes_come_from_the_shapes_and_the_values_of_the_inputs() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[2*n + 1]"), (name: "times", type: "i64[1]")],
        nodes: [(op: "Tile", in: ["x", "times"], out: ["a"]), (op: "Neg", in: ["a"], out: ["y"])],
        outputs: ["y"],
    )"#;
    let given = arrays([("x", floats(&[3], [1, 2, 3])), ("times", ints(DType::I64, &[1], &[2]))]);
    assert_eq!(run(&graph(text), &given)["y"], floats(&[6], [-1, -2, -3, -1, -2, -3]));
}

#[test]
fn a_loop_may_grow_its_state_and_decide_when_to_stop() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[1]"), (name: "limit", type: "f32[]")],
        nodes: [(op: "Loop", in: ["", "", "x"], out: ["y", "sums"], bodies: {"body": (
            inputs: [(name: "i", type: "i64[]"), (name: "on", type: "bool[]"), (name: "a", type: "f32[length]")],
            nodes: [
                (op: "Concat", in: ["a", "a"], out: ["b"], attrs: {"axis": 0}),
                (op: "ReduceSum", in: ["b"], out: ["sum"], attrs: {"keepdims": 0}),
                (op: "Less", in: ["sum", "limit"], out: ["goes_on"]),
            ],
            outputs: ["goes_on", "b", "sum"],
        )})],
        outputs: ["y", "sums"],
    )"#;
    let outputs = run(
        &graph(text),
        &arrays([("x", floats(&[1], [3])), ("limit", floats(&[], [20]))]),
    );
    assert_eq!(
        outputs,
        arrays([("y", floats(&[8], [3; 8])), ("sums", floats(&[3], [6, 12, 24]))])
    );
}

#[test]
fn seeded_values_are_valid_indices_and_keep_a_deep_network_in_range() {
    let layer = |n: u32| format!(r#"(op: "MatMul", in: ["h{n}", "w{n}"], out: ["h{}"]),"#, n + 1);
    let weight = |n: u32| format!(r#"(name: "w{n}", type: "f32[64, 64]"),"#);
    let deep = graph(&format!(
        r#"(
        inputs: [(name: "ids", type: "i64[4, 8]")],
        weights: [(name: "table", type: "f32[3, 64]"), {}],
        nodes: [(op: "Transpose", in: ["ids"], out: ["at"]), (op: "Gather", in: ["table", "at"], out: ["h0"]), {}],
        outputs: ["h100"],
    )"#,
        (0..100).map(weight).collect::<String>(),
        (0..100).map(layer).collect::<String>(),
    ));
    let outputs = run(&deep, &Arrays::new());
    let largest = outputs["h100"]
        .floats()
        .unwrap()
        .into_iter()
        .map(f64::abs)
        .fold(0.0, f64::max);
    assert!((0.01..100.0).contains(&largest), "{largest}");
    assert_eq!(run(&deep, &Arrays::new()), outputs);
    let mut options = Options::default();
    options.seed = 1;
    assert_ne!(
        Executor::new(&deep, &Arrays::new(), &options)
            .unwrap()
            .run()
            .unwrap()
            .outputs,
        outputs
    );
}

lowtide::register_op!(
    OpDef::new("test.Forget", 1..=1, |site| Ok(vec![site.input(0)?.clone().into()]))
        .kernel(|_| Ok(Kernel::new(|_| Ok(()))))
);

#[test]
fn poison_shows_bytes_that_were_never_written() {
    let nodes = r#"(op: "Exp", in: ["x"], out: ["a"]), (op: "Exp", in: ["a"], out: ["b"]), (op: "test.Forget", in: ["b"], out: ["y"])"#;
    for poison in [false, true] {
        let mut options = Options::default();
        options.poison = poison;
        let run = Executor::new(&small(nodes, r#"outputs: ["y"]"#), &Arrays::new(), &options)
            .unwrap()
            .run()
            .unwrap();
        assert_eq!(
            run.outputs["y"].floats().unwrap().iter().all(|number| number.is_nan()),
            poison
        );
        assert_eq!(
            run.measurement.heap_peak_bytes, None,
            "a library must not bring its own allocator"
        );
    }
}

#[test]
fn the_heap_holds_the_arena_and_little_else() {
    let looping = r#"(
        inputs: [(name: "x", type: "f32[1024, 1024]"), (name: "c", type: "bool[]")],
        weights: [(name: "trips", type: "i64[]", data: 3)],
        nodes: [(op: "Loop", in: ["trips", "", "x"], out: ["y"], bodies: {"body": (
            inputs: [(name: "i", type: "i64[]"), (name: "on", type: "bool[]"), (name: "a", type: "f32[1024, 1024]")],
            nodes: [(op: "If", in: ["c"], out: ["b"], bodies: {
                "then_branch": (nodes: [(op: "Neg", in: ["a"], out: ["r"])], outputs: ["r"]),
                "else_branch": (nodes: [(op: "Abs", in: ["a"], out: ["r"])], outputs: ["r"]),
            })],
            outputs: ["on", "b"],
        )})],
        outputs: ["y"],
    )"#;
    // Its chunks give large results, and read one transposed weight where it lies and need another dense.
    let chunked = r#"(
        inputs: [(name: "x", type: "f32[2048, 8]")],
        weights: [(name: "w", type: "f32[1024, 8]"), (name: "v", type: "f32[1024, 1024]"), (name: "i", type: "i64[]", data: 3)],
        nodes: [
            (op: "Transpose", in: ["w"], out: ["wt"]),
            (op: "Transpose", in: ["v"], out: ["vt"]),
            (op: "lowtide.Chunked", in: ["x"], out: ["y"], attrs: {"dim": "n", "length": 2048, "size": 1024, "combine": ["concat"]},
                bodies: {"body": (
                    inputs: [(name: "rows", type: "f32[(n<=1024), 8]")],
                    nodes: [
                        (op: "MatMul", in: ["rows", "wt"], out: ["p"]),
                        (op: "Gather", in: ["vt", "i"], out: ["bias"]),
                        (op: "Add", in: ["p", "bias"], out: ["r"]),
                    ],
                    outputs: ["r"],
                )}),
        ],
        outputs: ["y"],
    )"#;
    let folder = Folder::new();
    folder.write("loop.ron", looping).write("chunked.ron", chunked);
    let args = [
        "opt",
        "chunked.ron",
        "-p",
        "in-place,place",
        "--check",
        "numeric",
        "-o",
        "g.ron",
    ];
    folder.run(&args).exits(0).says("bit for bit");
    assert!(folder.read("g.ron").contains(r#"views: {"wt": "w"}"#));
    for (file, passes) in [
        (&*repo("examples/tour.ron"), &[][..]),
        ("loop.ron", &[]),
        ("chunked.ron", &args[2..4]),
    ] {
        let planned = folder
            .run(
                &[
                    &["opt", file, "--target", "cpu", "-o", "g.ron", "--format", "json"],
                    passes,
                ]
                .concat(),
            )
            .json();
        let report = folder
            .run(&["run", "g.ron", "--runs", "1", "--format", "json"])
            .exits(0)
            .json();
        assert_eq!(report["arena_bytes"], planned["after"]["arena_bytes"]);
        let [arena, measured] = ["arena_bytes", "measured_peak_bytes"].map(|field| report[field].as_u64().unwrap());
        assert!(
            (arena..arena + (2 << 20)).contains(&measured),
            "{measured} for an arena of {arena}"
        );
    }
}

const SUM: &str = r#"(
    inputs: [(name: "x", type: "f32[n]"), (name: "z", type: "f32[n]")],
    weights: [(name: "w", type: "f32[1]", data: [100])],
    nodes: [(op: "Add", in: ["x", "z"], out: ["a"]), (op: "Add", in: ["a", "w"], out: ["y"])],
    outputs: ["y"],
)"#;

#[test]
fn arrays_go_in_and_out_by_name() {
    let folder = Folder::new();
    let run = |given: Arrays, flags: &[&str]| {
        write_npz(folder.write("g.ron", SUM).path("in.npz"), &given).unwrap();
        folder.run(&[&["run", "g.ron", "--inputs", "in.npz", "--outputs", "out.npz"], flags].concat())
    };
    let x = ("x", floats(&[2], [1, 2]));
    let z = ("z", floats(&[2], [10, 20]));
    let output = || read_arrays(folder.path("out.npz"), &graph(SUM)).unwrap();
    run(arrays([x.clone(), z.clone()]), &[])
        .exits(0)
        .says("n=2, 1 run without warm-up");
    assert_eq!(output(), arrays([("y", floats(&[2], [111, 122]))]));
    run(arrays([x.clone(), z.clone(), ("w", floats(&[1], [0]))]), &[]).exits(0);
    assert_eq!(output(), arrays([("y", floats(&[2], [11, 22]))]));
    run(arrays([x.clone()]), &[])
        .exits(0)
        .says("seeded values stand in for `z`");

    run(arrays([x.clone(), ("Z", z.1.clone())]), &[])
        .exits(2)
        .says("unknown input `Z`")
        .says("did you mean `z`?");
    run(arrays([x.clone(), ("z", floats(&[1], [1]))]), &[])
        .exits(2)
        .says("`z` must be f32[n], here f32[2], but the array is f32[1]");
    run(arrays([x.clone(), ("z", ints(DType::I64, &[2], &[1, 2]))]), &[])
        .exits(2)
        .says("the array is i64[2]");
    run(arrays([x, z]), &["--dim", "n=3"])
        .exits(2)
        .says("--dim says n=3, but the arrays have n=2");
    folder.run(&["run", "g.ron"]).exits(2).says("add --dim n=N");
    folder
        .run(&["run", "g.ron", "--inputs", "g.ron"])
        .exits(2)
        .says("neither an .npz nor a safetensors file");
}

#[test]
fn no_damage_to_an_array_file_causes_a_panic() {
    let folder = Folder::new();
    let graph = graph(SUM);
    write_npz(folder.path("in.npz"), &arrays([("x", floats(&[2], [1, 2]))])).unwrap();
    let whole = std::fs::read(folder.path("in.npz")).unwrap();
    let is_refused = |bytes: &[u8]| read_arrays(folder.write("bad.npz", bytes).path("bad.npz"), &graph).is_err();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    assert!((0..whole.len()).filter(|&at| is_refused(&flipped(at))).count() > whole.len() / 2);
    assert!((0..whole.len() - 2).all(|length| is_refused(&whole[..length])));
}

#[test]
fn what_cannot_run_is_refused_before_it_starts() {
    let folder = Folder::new();
    let refusal = |text: &str| {
        folder
            .write("g.ron", text)
            .run(&["run", "g.ron", "--dim", "n=4", "--outputs", "o.npz"])
            .exits(2)
    };
    let unknown = SUM
        .replacen("\"Add\"", r#""acme.Blur", types: ["f32[n]"]"#, 1)
        .replace("\"Add\"", r#""acme.Glow", types: ["f32[n]"]"#);
    refusal(&unknown).says("no kernel for the ops `acme.Blur`, `acme.Glow`");
    let placed = |arena: &str| SUM.replace("outputs:", &format!(r#"dims: {{"n": 4}}, arena: {arena}, outputs:"#));
    refusal(&placed(
        r#"(bytes: 1000000000000000000, offsets: {"x": 0, "z": 16, "a": 32, "y": 0})"#,
    ))
    .says("but this machine has");
    refusal(&placed(r#"(bytes: 64, offsets: {"x": 0, "z": 0, "a": 32, "y": 0})"#)).says("the storage is not sound");
    assert!(!folder.path("o.npz").exists());

    folder.write(
        "g.ron",
        placed(r#"(bytes: 999, offsets: {"x": 0, "z": 16, "a": 32, "y": 0})"#),
    );
    assert_eq!(
        folder.run(&["run", "g.ron", "--format", "json"]).json()["arena_bytes"],
        999
    );
    folder.write(
        "g.ron",
        placed(r#"(bytes: 999, offsets: {"x": 1, "z": 17, "a": 33, "y": 1})"#),
    );
    folder.run(&["run", "g.ron"]).exits(0).says("placed anew");
}

#[test]
fn numeric_checks_tell_rounding_from_a_wrong_result() {
    let folder = Folder::new();
    let regrouped = SUM
        .replace(r#"["x", "z"]"#, r#"["x", "w"]"#)
        .replace(r#"["a", "w"]"#, r#"["a", "z"]"#);
    folder
        .write("g.ron", SUM)
        .write("regrouped.ron", regrouped)
        .write("wrong.ron", SUM.replacen("Add", "Sub", 1));
    let verify =
        |after: &str, flags: &[&str]| folder.run(&[&["verify", "g.ron", after, "--dim", "n=999"], flags].concat());
    verify("regrouped.ron", &[]).exits(1);
    verify("regrouped.ron", &["--numeric"])
        .exits(0)
        .says("tested the same, to")
        .says("(1e-4 allowed)");
    verify("regrouped.ron", &["--numeric", "--tolerance", "0"]).exits(1);
    verify("wrong.ron", &["--numeric"])
        .exits(1)
        .says("NOT the same: the output `y`: element");
    verify("wrong.ron", &["--tolerance", "1"])
        .exits(2)
        .says("need --numeric");
    let planned = folder
        .run(&[
            "opt", "g.ron", "--dim", "n=999", "--check", "numeric", "--format", "json",
        ])
        .exits(0);
    assert_eq!(planned.says("tested bit for bit").json()["check"]["results"], "tested");

    let nan = |op: &str| SUM.replacen("Add", op, 1).replace("[100]", "[NaN]");
    folder.write("g.ron", nan("Add")).write("wrong.ron", nan("Sub"));
    verify("wrong.ron", &["--numeric"]).exits(1).says("`y` is all NaN");
}

#[test]
fn random_ops_draw_the_same_numbers_under_every_plan_and_new_ones_in_every_run() {
    let nodes = r#"(op: "Relu", in: ["x"], out: ["dead"]), (op: "RandomUniformLike", in: ["x"], out: ["m"]), (op: "Mul", in: ["x", "m"], out: ["y"])"#;
    let original = small(nodes, r#"outputs: ["y"]"#);
    let mut executor = Executor::new(
        &lowtide::optimize(&original, &Settings::default()).unwrap().graph,
        &Arrays::new(),
        &Options::default(),
    )
    .unwrap();
    let [first, second] = [(); 2].map(|()| executor.run().unwrap().outputs);
    assert_eq!(first, run(&original, &Arrays::new()));
    assert_ne!(first, second);
}
