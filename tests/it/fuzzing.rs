//! The fuzzers' checks, on seeded changes to valid files. With `LOWTIDE_CORPUS`, those files are also left in that folder.

use std::path::{Path, PathBuf};

use lowtide::fuzzing::{CHECKS, SUBJECT};
use lowtide::ir::{DType, Tensor};
use lowtide::run::{Arrays, write_npz};
use lowtide::{Format, to_text, write_graph};
use serde_json::json;

use crate::common::{Folder, graph, optimize, repo, seeds};
use crate::mutation::mutate;
use crate::random_graph::{Ops, PASSES, random_graph, random_pipeline};

/// Gives the check each sample, and mutants of them, of which it must take some and refuse some.
fn fuzz(name: &str, samples: impl IntoIterator<Item = impl Into<Vec<u8>>>) {
    let samples: Vec<Vec<u8>> = samples.into_iter().map(Into::into).collect();
    if let Some(corpus) = std::env::var_os("LOWTIDE_CORPUS") {
        let folder = Path::new(&corpus).join(name);
        std::fs::create_dir_all(&folder).unwrap();
        for (sample, number) in samples.iter().zip(0..) {
            std::fs::write(folder.join(format!("{number}")), sample).unwrap();
        }
    }
    let count = seeds(300).count() as u64;
    let mutants = samples
        .iter()
        .cycle()
        .zip(seeds(300))
        .map(|(sample, seed)| mutate(sample, seed));
    let taken = mutants.filter(|bytes| is_taken(name, bytes)).count() as u64;
    assert!(0 < taken && taken < count, "{taken} of {count} were taken");
}

fn is_taken(name: &str, bytes: &[u8]) -> bool {
    let (_, check) = CHECKS.into_iter().find(|(known, _)| *known == name).unwrap();
    let verdict = std::panic::catch_unwind(|| check(bytes));
    verdict
        .unwrap_or_else(|_| panic!("on\n{}", String::from_utf8_lossy(bytes)))
        .is_ok()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The graphs of the snapshots, and random ones with and without a plan.
fn graphs() -> Vec<String> {
    let folders = files_in(repo("tests/graphs").as_ref())
        .into_iter()
        .filter(|path| path.is_dir());
    let files = folders
        .flat_map(|folder| files_in(&folder))
        .filter(|path| !path.ends_with("lowtide.ron"));
    let planned = optimize(&graph(SUBJECT), "fuse,in-place,place", &Default::default()).graph;
    let random = (0..20).map(|seed| random_graph(seed, [Ops::Any, Ops::Standard][seed as usize % 2]));
    let files = files.filter(|path| path.extension() == Some("ron".as_ref()));
    let stored = files.map(|path| std::fs::read_to_string(path).unwrap());
    stored
        .chain(random)
        .chain([to_text(&planned, Format::Ron).unwrap()])
        .collect()
}

#[test]
fn a_vast_sampling_ratio_is_refused_rather_than_run() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[1, 1, 4, 4]"), (name: "boxes", type: "f32[1, 4]")],
        weights: [(name: "items", type: "i64[1]", data: [0])],
        nodes: [(op: "RoiAlign", in: ["x", "boxes", "items"], out: ["y"], attrs: {"sampling_ratio": 4294967296})],
        outputs: ["y"],
    )"#;
    Folder::new()
        .write("g.ron", text)
        .run(&["run", "g.ron"])
        .exits(2)
        .says("over the limit of 1024");
}

#[test]
fn a_kernel_refuses_integers_where_it_reads_floats() {
    let cases = [
        (
            "RotaryEmbedding",
            &["f32[1, 1, 2, 4]", "f32[1, 2, 2]", "bool[1, 2, 2]"][..],
        ),
        ("LayerNormalization", &["f32[2, 4]", "i32[4]"]),
        ("InstanceNormalization", &["f32[1, 2, 4]", "f32[2]", "i8[2]"]),
        ("GridSample", &["f32[1, 1, 2, 2]", "i32[1, 2, 2, 2]"]),
        ("STFT", &["f32[1, 8, 1]", "i64[]", "i32[4]"]),
        (
            "com.microsoft.SkipLayerNormalization",
            &["f32[1, 2, 4]", "f32[1, 2, 4]", "u8[4]"],
        ),
    ];
    for (op, types) in cases {
        let names: Vec<_> = (0..types.len()).map(|slot| format!("x{slot}")).collect();
        let weight = |(name, ty): (_, &&str)| {
            if *ty == "i64[]" {
                json!({"name": name, "type": ty, "data": 2})
            } else {
                json!({"name": name, "type": ty})
            }
        };
        let weights: Vec<_> = names.iter().zip(types).map(weight).collect();
        let graph = json!({"weights": weights, "nodes": [{"op": op, "in": names, "out": ["y"]}], "outputs": ["y"]});
        Folder::new()
            .write("g.json", graph.to_string())
            .run(&["run", "g.json"])
            .exits(2)
            .says("must hold floats");
    }
}

/// A file names a workspace by an output of its node.
#[test]
fn a_node_without_outputs_has_no_workspace() {
    let text = r#"(inputs: [(name: "x", type: "i32[1, 1, 3]")], outputs: ["x"], nodes: [
        (op: "GlobalMaxPool", in: ["x"], out: [""]),
    ])"#;
    let folder = Folder::new();
    folder
        .write("g.ron", text)
        .run(&["opt", "g.ron", "-p", "place", "--target", "cpu", "-o", "placed.ron"])
        .exits(0);
    folder.run(&["verify", "g.ron", "placed.ron"]).exits(0);
    let nested = r#"op: "acme.Do", bodies: {"body": (nodes: [(op: "Neg", in: ["x"], out: ["r"])], outputs: ["r"])}"#;
    folder.write("g.ron", text.replace(r#"op: "GlobalMaxPool""#, nested));
    folder
        .run(&["report", "g.ron"])
        .exits(2)
        .says("a subgraph needs an output");
}

#[test]
fn ron() {
    fuzz("ron", graphs());
}

#[test]
fn json() {
    fuzz(
        "json",
        graphs().iter().map(|text| to_text(&graph(text), Format::Json).unwrap()),
    );
}

#[test]
fn onnx() {
    let folder = Folder::new();
    let path = folder.path("m.onnx");
    let model = |text: &String| {
        write_graph(&graph(text), &path)
            .ok()
            .map(|()| std::fs::read(&path).unwrap())
    };
    fuzz("onnx", graphs().iter().filter_map(model));
}

/// A flatbuffer does not survive a change of length, so most of its mutants here have a number replaced.
#[test]
fn tflite() {
    let folder = Folder::new();
    let given = repo("examples/camera.tflite");
    folder.run(&["opt", &given, "-o", "loops.tflite"]).exits(0);
    let samples = [given.into(), folder.path("loops.tflite")].map(|path: PathBuf| std::fs::read(path).unwrap());
    fuzz("tflite", samples.clone());
    for seed in seeds(300) {
        let mut dice = oorandom::Rand32::new(seed);
        let mut bytes = samples[seed as usize % 2].clone();
        // Small numbers are sizes, indices and options, and seldom weights.
        let mut words: Vec<_> = bytes.as_chunks_mut().0.iter_mut().collect();
        words.retain(|word| u32::from_le_bytes(**word) < 100);
        let at = dice.rand_range(0..words.len() as u32) as usize;
        let numbers = [0, 1, 2, 3, 5, 9, 40, -1, 1 << 15, 1 << 24, i32::MAX];
        *words[at] = numbers[dice.rand_range(0..numbers.len() as u32) as usize].to_le_bytes();
        is_taken("tflite", &bytes);
    }
}

#[test]
fn plans() {
    let job = |(text, seed): (String, u64)| {
        let pipeline = if seed % 3 == 0 {
            PASSES.join(",")
        } else {
            random_pipeline(seed, &PASSES)
        };
        format!("{pipeline}\n{}\n{text}", ["", "50%"][seed as usize % 2])
    };
    fuzz("plan", graphs().into_iter().zip(0..).map(job));
}

#[test]
fn rules() {
    let rule = |body: &str| format!(r#"(groups: {{"Unary": ["Neg", "Exp"]}}, rules: [(name: "rule", {body})])"#);
    let bodies = [
        r#"from: "Neg(Neg(?x))", to: "?x", when: ["rank(?x) >= 1", "dim(?x, 0) * 2 < 64"]"#,
        r#"from: "Transpose(Exp(?x), perm=?p)", to: "Exp(Transpose(?x, perm=?p))", when: ["?p != range(2)"]"#,
    ];
    let example = std::fs::read_to_string(repo("examples/plugins/kernels.ron")).unwrap();
    fuzz("rules", bodies.map(rule).into_iter().chain([example]));
}

#[test]
fn pipelines() {
    let written = ["dce,fuse{max_nodes=3},fixpoint(cse{always=true},fold),fit(schedule,recompute,place)".into()];
    fuzz(
        "pipeline",
        (0..4).map(|seed| random_pipeline(seed, &PASSES)).chain(written),
    );
}

#[test]
fn budgets() {
    fuzz("budget", ["512 MiB", "0.5GB", "1_048_576", "12.5%"]);
}

#[test]
fn csv() {
    let plain = "id,lower,upper,size\na,0,3,4\nb,3,9,4\nc,0,9,4\nd,2,21,8\n";
    fuzz(
        "csv",
        [
            plain,
            "Title\nid;begin;end;size;alignment;hint;offset\n\"a\";0;3;4;2;-1;8\nb;1;2;6,0;4;0;\n",
        ],
    );
}

#[test]
fn profiles() {
    let folder = Folder::new();
    folder
        .write("g.ron", SUBJECT)
        .run(&["run", "g.ron", "--profile", "p.json"])
        .exits(0);
    fuzz("profile", [folder.read("p.json")]);
}

#[test]
fn arrays() {
    let folder = Folder::new();
    let ones = |dtype, length| Tensor::new(dtype, vec![length], vec![1_u8; 8]).unwrap();
    let arrays = Arrays::from([
        ("x".into(), ones(DType::I32, 2)),
        ("packed".into(), ones(DType::U4, 15)),
    ]);
    write_npz(folder.path("a.npz"), &arrays).unwrap();
    let header = br#"{"x": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}}"#;
    let safetensors = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 8]].concat();
    let header = b"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3)}";
    let npy = [&b"\x93NUMPY\x01\0"[..], &[header.len() as u8, 0], header, &[7; 12]].concat();
    fuzz(
        "arrays",
        [std::fs::read(folder.path("a.npz")).unwrap(), safetensors, npy],
    );
}
