//! Regions that keep their halos, chunks that are sized at run time, and regions within those that have halos.

use lowtide::check::{FindingId, Proof, prove};
use lowtide::ir::{Graph, Sizes};
use lowtide::op::Tiling;
use lowtide::{Effort, ErrorKind, Format, GraphFile, Settings, Target, to_text};
use oorandom::Rand32;

use crate::chunk::{assert_same_numbers, within};
use crate::common::{graph, optimize, seeds};

fn weight(name: &str, shape: [usize; 4]) -> String {
    let count: usize = shape.iter().product();
    let scale = (shape[1] * shape[2] * shape[3]) as f64;
    let data: Vec<_> = (0..count)
        .map(|at| ((at * at + name.len()) as f64).sin() / scale.sqrt())
        .collect();
    format!(r#"(name: "{name}", type: "f32{shape:?}", data: {data:?}),"#)
}

/// A stack of layers over `f32[1, 1, h, width]`, each of the kind that `kind` draws.
fn stack(layers: usize, width: usize, mut kind: impl FnMut() -> u32) -> Graph {
    let mut weights = weight("first", [6, 1, 1, 1]) + &weight("last", [1, 6, 1, 1]) + &weight("up", [6, 6, 2, 1]);
    for taps in [1, 2, 3, 5] {
        weights += &weight(&format!("w{taps}"), [6, 6, taps, 3]);
    }
    let mut nodes = String::from(r#"(op: "Conv", in: ["x", "first"], out: ["v0"]),"#);
    for layer in 0..layers {
        let conv =
            |taps, attrs: &str| format!(r#"(op: "Conv", in: ["FROM", "w{taps}"], out: ["TO"], attrs: {{{attrs}}}),"#);
        let pool = |op, attrs: &str| {
            format!(r#"(op: "{op}", in: ["FROM"], out: ["TO"], attrs: {{"kernel_shape": [3, 1], {attrs}}}),"#)
        };
        let then = |first: String, second: &str| first.replace("TO", "TO/a") + second;
        let same = conv(3, r#""pads": [1, 1, 1, 1]"#);
        let text = match kind() {
            0 => then(same, r#"(op: "Sigmoid", in: ["TO/a"], out: ["TO"]),"#),
            1 => then(same, r#"(op: "Add", in: ["TO/a", "FROM"], out: ["TO"]),"#),
            2 => conv(5, r#""auto_pad": "SAME_UPPER""#),
            3 => conv(2, r#""pads": [3, 1, 0, 1], "dilations": [3, 1]"#),
            4 => pool("MaxPool", r#""pads": [1, 0, 1, 0]"#),
            5 => pool("AveragePool", r#""pads": [0, 0, 2, 0], "count_include_pad": 1"#),
            6 => conv(3, r#""pads": [0, 1, 0, 1]"#),
            7 => then(
                conv(1 + layer % 2 * 2, r#""pads": [1, 1, 1, 1], "strides": [2, 1]"#),
                r#"(op: "ConvTranspose", in: ["TO/a", "up"], out: ["TO"], attrs: {"strides": [2, 1]}),"#,
            ),
            8 => then(
                pool("MaxPool", r#""strides": [2, 1]"#),
                r#"(op: "ConvTranspose", in: ["TO/a", "up"], out: ["TO"], attrs: {"strides": [2, 1]}),"#,
            ),
            _ => r#"(op: "Pad", in: ["FROM"], out: ["TO"], attrs: {"pads": [0, 0, 2, 0, 0, 0, 1, 0], "value": 0.5}),"#
                .into(),
        };
        nodes += &text
            .replace("FROM", &format!("v{layer}"))
            .replace("TO", &format!("v{}", layer + 1));
    }
    graph(&format!(
        r#"(dims: {{"h": 160}}, inputs: [(name: "x", type: "f32[1, 1, h, {width}]")], weights: [{weights}],
            nodes: [{nodes} (op: "Conv", in: ["v{layers}", "last"], out: ["y"])], outputs: ["y"])"#
    ))
}

fn tilings(graph: &Graph) -> Vec<Tiling> {
    let mut found = Vec::new();
    for graph in graph.with_bodies() {
        found.extend(graph.nodes().filter_map(|(id, _)| Some(graph.site(id).tiling()?.0)));
    }
    found
}

fn height(rows: u64) -> Sizes {
    [("h".into(), rows)].into()
}

#[test]
fn random_stacks_keep_their_numbers_at_every_height() {
    let mut keeping = 0;
    for seed in seeds(24) {
        let mut dice = Rand32::new(seed);
        let original = stack(7, 4, || dice.rand_range(0..10));
        let mut settings = within(0.0);
        settings.effort = Effort::Low;
        let pipeline = ["chunk", "chunk,fuse,in-place,place"][seed as usize % 2];
        let planned = graph(&to_text(&optimize(&original, pipeline, &settings).graph, Format::Ron).unwrap());
        assert_eq!(prove(&original, &planned), Ok(Proof::Retiled), "seed {seed}");
        keeping += usize::from(tilings(&planned).iter().any(|tiling| tiling.kept.is_some()));
        let lowered = optimize(
            &planned,
            "",
            &Settings::for_target(Target::named("onnxruntime").unwrap()),
        )
        .graph;
        for rows in [160, 37, 15, 2] {
            assert_same_numbers(&original, &planned, &height(rows), &format!("seed {seed}"));
            assert_same_numbers(&original, &lowered, &height(rows), &format!("seed {seed}, as a loop"));
        }
    }
    assert!(
        keeping >= seeds(24).count() / 2,
        "only {keeping} plans keep their halos"
    );
}

#[test]
fn a_kept_halo_that_is_spoiled_is_refused() {
    let original = stack(10, 64, || 0);
    let text = to_text(&optimize(&original, "chunk", &within(25.0)).graph, Format::Ron).unwrap();
    let spoilings = [
        (r#""warm_up": 10"#, r#""warm_up": 9"#, "the warm-up is too short"),
        (r#""fill": 0.0"#, r#""fill": 1.0"#, "not filled with 0"),
        (r#""lead": 8"#, r#""lead": 7"#, "fills other elements"),
        (
            r#""operand_leads": [10]"#,
            r#""operand_leads": [9]"#,
            "fills other elements",
        ),
        (r#""result_leads": [0]"#, r#""result_leads": [1]"#, "do not add up"),
        (r#"in: ["v1/kept", "v1""#, r#"in: ["v2/kept", "v1""#, "not what it kept"),
    ];
    for (old, new, words) in spoilings {
        assert!(text.contains(old), "`{old}` is not in {text}");
        let error = prove(&original, &graph(&text.replace(old, new))).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Finding(finding) if finding.id == FindingId::BadTiling));
        assert!(error.message().contains(words), "{new}: {error}");
    }
    let padded = text.replace(r#", "unpadded": 2"#, "");
    assert!(GraphFile::parse("padded", &padded, &Sizes::new()).is_err());
}

#[test]
fn a_pool_on_less_than_its_window_meets_no_junk() {
    let mut kinds = [1, 1, 1, 1, 1, 1, 1, 8].into_iter();
    let original = stack(8, 64, || kinds.next().unwrap());
    let planned = optimize(&original, "chunk", &within(0.0)).graph;
    assert!(tilings(&planned).iter().any(|tiling| tiling.kept.is_some()));
    assert!(assert_same_numbers(&original, &planned, &height(2), "short"));
}

#[test]
fn a_body_s_own_weights_are_lowered_with_it() {
    let chunked = graph(
        r#"(inputs: [(name: "x", type: "f32[10]")], outputs: ["y"], nodes: [
            (op: "lowtide.Chunked", in: ["x"], out: ["y"], attrs: {"dim": "n", "length": 10, "size": 4, "combine": ["concat"]},
             bodies: {"body": (inputs: [(name: "a", type: "f32[(n<=4)]")], weights: [(name: "w", type: "f32[]", data: [2.0])],
                               nodes: [(op: "Mul", in: ["a", "w"], out: ["b"])], outputs: ["b"])})])"#,
    );
    for pipeline in ["unplan", "unplan{loops=false}"] {
        let lowered = optimize(&chunked, pipeline, &Settings::default()).graph;
        assert!(tilings(&lowered).is_empty());
        assert_same_numbers(&chunked, &lowered, &Sizes::new(), pipeline);
    }
}

#[test]
fn a_region_with_a_halo_is_cut_along_a_second_axis() {
    let weights = weight("w", [96, 1, 3, 3]) + &weight("v", [1, 96, 3, 3]);
    let original = graph(&format!(
        r#"(dims: {{"h": 96}}, inputs: [(name: "x", type: "f32[1, 1, h, 96]")], weights: [{weights}],
            nodes: [(op: "Conv", in: ["x", "w"], out: ["a"], attrs: {{"pads": [1, 1, 1, 1]}}),
                    (op: "Softmax", in: ["a"], out: ["b"], attrs: {{"axis": 1}}),
                    (op: "Conv", in: ["b", "v"], out: ["y"], attrs: {{"pads": [1, 1, 1, 1]}})], outputs: ["y"])"#
    ));
    let mut settings = within(0.0);
    settings.target = Target::named("onnxruntime").unwrap();
    let outcome = optimize(&original, "chunk", &settings);
    let planned = outcome.unlowered.unwrap();
    let has_halo: Vec<_> = tilings(&planned).iter().map(|tiling| tiling.halo != [0, 0]).collect();
    assert_eq!(has_halo, [true, true]);
    assert!(planned.with_bodies()[1..].iter().any(|body| !tilings(body).is_empty()));
    for result in [&planned, &outcome.graph] {
        assert!(assert_same_numbers(&original, result, &height(37), "nested"));
    }
}

#[test]
fn a_chunk_takes_the_same_bytes_at_other_sizes() {
    let original = graph(
        r#"(dims: {"rows": 4096, "columns": 512}, inputs: [(name: "a", type: "f32[rows, 1]"), (name: "b", type: "f32[1, columns]")],
            nodes: [(op: "Add", in: ["a", "b"], out: ["s"]), (op: "Softmax", in: ["s"], out: ["p"]),
                    (op: "ReduceMax", in: ["p"], out: ["y"], attrs: {"axes": [1]})], outputs: ["y"])"#,
    );
    let text = to_text(&optimize(&original, "chunk", &within(10.0)).graph, Format::Ron).unwrap();
    let read = |columns| GraphFile::parse("plan", &text, &[("columns".into(), columns)].into()).unwrap();
    let size = |file: &GraphFile| tilings(&file.graph)[0].size;
    let planned = size(&read(512));
    assert_eq!(size(&read(2048)), planned / 4);
    assert!(size(&read(4)) >= 4096);

    let mut frozen = read(2048);
    frozen.freeze().unwrap();
    assert_eq!(
        (size(&frozen), &tilings(&frozen.graph)[0].run_time_size),
        (planned / 4, &None)
    );
}
