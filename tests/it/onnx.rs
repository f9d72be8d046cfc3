//! ONNX files, made by our own writer. `tests/runtimes/test_onnx.py` has those that need the real tools.

use std::fmt::Write;
use std::sync::LazyLock;

use lowtide::op::OpDef;

use crate::common::{Folder, repo};

/// A product with 1 KiB of weights in the file `w.bin`, after 8 others.
const EXTERNAL: &str = r#"Graph(
    inputs: [(name: "x", type: "f32[1, 16]")],
    weights: [(name: "w", type: "f32[16, 16]", file: "w.bin", offset: 8)],
    nodes: [(op: "MatMul", in: ["x", "w"], out: ["y"])],
    outputs: ["y"],
)"#;
static WEIGHTS: LazyLock<Vec<u8>> = LazyLock::new(|| (0..1032).map(|index| (index % 251) as u8).collect());

/// A folder with this graph as `m.ron`, and as `m.onnx`.
fn model(text: &str) -> Folder {
    let folder = Folder::new();
    folder.write("m.ron", text).write("w.bin", &*WEIGHTS);
    convert(&folder, "m.ron", "m.onnx");
    folder
}

#[track_caller]
fn convert(folder: &Folder, from: &str, to: &str) {
    folder.run(&["opt", from, "-p", "", "-o", to]).exits(0);
}

fn bytes(folder: &Folder, name: &str) -> Vec<u8> {
    std::fs::read(folder.path(name)).unwrap()
}

/// The data of a graph's first weight.
fn weight(folder: &Folder, name: &str) -> Option<Vec<u8>> {
    let graph = lowtide::GraphFile::read(folder.path(name), &Default::default())
        .unwrap()
        .graph;
    Some(graph.fact(graph.weights()[0]).data()?.bytes().to_vec())
}

/// Puts `new` in the place of `old`, which is as long, in `m.onnx`.
fn patch(folder: &Folder, old: &str, new: &str) {
    let mut model = bytes(folder, "m.onnx");
    let at = model
        .windows(old.len())
        .position(|window| window == old.as_bytes())
        .unwrap();
    model[at..at + old.len()].copy_from_slice(new.as_bytes());
    folder.write("m.onnx", model);
}

#[test]
fn a_model_is_measured_without_its_weights() {
    let run = Folder::new().run(&["report", &repo("examples/unet.onnx"), "--format", "json"]);
    assert_eq!(
        run.exits(0).says("`unet.weights` is missing").json()["before"]["peak_memory_usage"],
        134_217_728
    );
}

#[test]
fn a_model_comes_back_from_text_as_it_was() {
    let folder = Folder::new();
    convert(&folder, &repo("examples/unet.onnx"), "direct.onnx");
    for text in ["m.ron", "m.json"] {
        convert(&folder, "direct.onnx", text);
        convert(&folder, text, "back.onnx");
        assert!(
            bytes(&folder, "back.onnx") == bytes(&folder, "direct.onnx"),
            "through {text}"
        );
    }
}

#[test]
fn a_graph_comes_back_from_onnx_as_it_was() {
    let folder = model(
        r#"Graph(
            name: "all", dims: {"n": 4}, metadata: {"author": "me"},
            inputs: [(name: "x", type: "f32[n, 2]"), (name: "c", type: "bool[]"), (name: "s", type: "f32[n, 2]")],
            weights: [(name: "w", type: "f32[2]", overridable: true, data: [0.1, 2])],
            nodes: [
                (op: "Clip", name: "clip", in: ["x", "", ""], out: ["a"], recomputed: true, metadata: {"line": "7"}),
                (op: "acme.Blur", in: ["a", "w"], out: ["", "b"], types: ["", "f32[2*n]"], pure: true, cost: 5,
                    workspace: 64, attrs: {"f": 0.1, "is": [1, 2], "ss": ["a"], "map": {"k": [1, "mixed"]}}),
                (op: "If", in: ["c"], out: ["y"], bodies: {
                    "then_branch": Graph(name: "t", nodes: [(op: "Neg", in: ["b"], out: ["p"])], outputs: ["p"]),
                    "else_branch": Graph(name: "e", nodes: [(op: "Abs", in: ["b"], out: ["q"])], outputs: ["q"]),
                }),
                (op: "Add", in: ["s", "a"], out: ["t"]),
            ],
            outputs: ["y", "t"], updates: {"t": "s"},
        )"#,
    );
    convert(&folder, "m.ron", "direct.ron");
    convert(&folder, "m.onnx", "back.ron");
    let lines = |name| {
        folder
            .read(name)
            .lines()
            .filter(|line| !line.contains("\"onnx."))
            .collect::<Vec<_>>()
            .join("\n")
    };
    assert_eq!(lines("back.ron"), lines("direct.ron"));
}

#[test]
fn the_output_finds_its_weights_wherever_it_is_written() {
    let folder = model(EXTERNAL);
    folder.write("other/unrelated", "");
    for name in ["beside.onnx", "m.onnx", "other/far.onnx", "other/far.ron"] {
        folder.run(&["opt", "m.onnx", "-o", name]).exits(0);
        assert_eq!(weight(&folder, name).unwrap(), WEIGHTS[8..], "{name}");
    }
    assert!(
        !folder.path("beside.onnx.data").exists(),
        "weights in the same folder are shared"
    );
    for (from, to) in [("other/far.onnx", "other/far.onnx"), ("other/far.ron", "up.onnx")] {
        convert(&folder, from, to);
        assert_eq!(weight(&folder, to).unwrap(), WEIGHTS[8..], "{to}");
    }
    assert_eq!(bytes(&folder, "w.bin"), *WEIGHTS);
}

#[test]
fn the_weights_that_were_read_are_never_overwritten() {
    let large = format!(
        r#"weights: [(name: "large", type: "u8[70000]", data: "{}"), "#,
        "2a".repeat(70000)
    );
    let folder = Folder::new();
    folder.write(
        "m.ron",
        EXTERNAL.replace("w.bin", "m.ron.data").replace("weights: [", &large),
    );
    folder
        .write("m.ron.data", &*WEIGHTS)
        .run(&["opt", "m.ron", "-p", "", "-o", "m.ron"])
        .exits(0);
    assert_eq!(weight(&folder, "m.ron").unwrap(), [42; 70000]);
    assert_eq!(bytes(&folder, "m.ron.data"), *WEIGHTS);

    folder
        .write("n.ron", EXTERNAL.replace("w.bin", "w.onnx"))
        .write("w.onnx", &*WEIGHTS);
    folder
        .run(&["opt", "n.ron", "-o", "w.onnx"])
        .exits(2)
        .says("holds the weights");
    assert_eq!(bytes(&folder, "w.onnx"), *WEIGHTS);
}

#[test]
fn a_missing_weights_file_keeps_its_name_and_offsets() {
    let folder = model(EXTERNAL);
    std::fs::remove_file(folder.path("w.bin")).unwrap();
    folder
        .run(&["opt", "m.onnx", "-o", "out.onnx"])
        .exits(0)
        .says("`w.bin` is missing");
    assert_eq!(
        weight(folder.write("w.bin", &*WEIGHTS), "out.onnx").unwrap(),
        WEIGHTS[8..]
    );
}

#[test]
fn a_bad_weights_file_is_refused() {
    let folder = model(EXTERNAL);
    folder
        .write("w.bin", &WEIGHTS[..20])
        .run(&["report", "m.onnx"])
        .exits(2)
        .says("`w.bin` is truncated");
    folder
        .write("w.bin", "version https://git-lfs.github.com/spec/v1")
        .run(&["report", "m.onnx"])
        .exits(2)
        .says("LFS");
    for outside in ["../ab", "/a/bc"] {
        let folder = model(EXTERNAL);
        patch(&folder, "w.bin", outside);
        folder
            .run(&["report", "m.onnx"])
            .exits(2)
            .says("outside the model's folder");
    }
}

#[cfg(unix)]
#[test]
fn links_may_lead_only_to_where_the_model_is() {
    let folder = model(EXTERNAL);
    folder
        .write("copy/m.onnx", bytes(&folder, "m.onnx"))
        .write("cache/unrelated", "");
    for link in ["copy/w.bin", "cache/w.bin", "cache/m.onnx"] {
        std::os::unix::fs::symlink(folder.path(link.split_once('/').unwrap().1), folder.path(link)).unwrap();
    }
    folder
        .run(&["report", "copy/m.onnx"])
        .exits(2)
        .says("outside the model's folder");
    assert_eq!(weight(&folder, "cache/m.onnx").unwrap(), WEIGHTS[8..]);
}

#[test]
fn a_file_that_is_no_model_is_told_for_what_it_is() {
    let folder = Folder::new();
    let cases: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
            "Git LFS pointer",
        ),
        (b"PK\x03\x04\0\0", "PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\xff\xfe\x01\x02", "not an ONNX model"),
        (b"\x08\x08\x3a\x02\x0f\xff\x42\x02\x10\x12", "malformed"),
    ];
    for (contents, verdict) in cases {
        folder
            .write("m.onnx", contents)
            .run(&["report", "m.onnx"])
            .exits(2)
            .says(verdict);
    }
}

#[test]
fn no_damage_to_a_model_goes_unexplained() {
    let folder = model(EXTERNAL);
    let whole = bytes(&folder, "m.onnx");
    let read = |bytes: &[u8]| lowtide::GraphFile::read(folder.write("bad.onnx", bytes).path("bad.onnx"), &[].into());
    for length in 1..whole.len() {
        let error = read(&whole[..length]).unwrap_err();
        assert!(error.message().contains("truncated"), "at {length}: {error}");
    }
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 0x7f, 0xff].map(|byte| (at, byte))) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        assert!(
            read(&damaged)
                .err()
                .is_none_or(|error| error.message().contains("bad.onnx"))
        );
    }
}

#[test]
fn a_fault_in_a_model_names_its_node() {
    let folder = model(EXTERNAL);
    patch(&folder, "MatMul", "Expand");
    folder
        .run(&["report", "m.onnx"])
        .exits(2)
        .says("m.onnx: node `y`: Expand");
}

#[test]
fn old_opsets_have_their_own_defaults() {
    let folder = model(
        r#"Graph(
            opset: 3, inputs: [(name: "x", type: "f32[2, 3]")],
            nodes: [(op: "Dropout", in: ["x"], out: ["d"]), (op: "Concat", in: ["d", "x"], out: ["y"])],
            outputs: ["y"],
        )"#,
    );
    folder
        .run(&["opt", "m.onnx", "-p", "cse", "-o", "-"])
        .exits(0)
        .says("Dropout")
        .says("f32[2, 6]");
}

#[test]
fn a_misspelt_op_is_told_its_near_name() {
    let folder = model(EXTERNAL);
    patch(&folder, "MatMul", "MatMal");
    folder
        .run(&["report", "m.onnx"])
        .exits(0)
        .says("`MatMal` is no standard op: did you mean `MatMul`?");
}

#[test]
fn sizes_are_asked_for_and_never_guessed() {
    let folder = model(
        r#"Graph(
            inputs: [(name: "x", type: "f32[?]"), (name: "w", type: "f32[?]"), (name: "shape", type: "i64[1]")],
            nodes: [
                (op: "NonZero", in: ["x"], out: ["found"]),
                (op: "Expand", in: ["w", "shape"], out: ["y"]),
            ],
            outputs: ["found", "y"],
        )"#,
    );
    let run = folder
        .run(&["report", "m.onnx"])
        .exits(2)
        .says("add --dim w.0=N --dim x.0=N\n");
    run.says("`x.0` is axis 0 of `x`, which has no name");
    let run = folder
        .run(&["report", "m.onnx", "--dim=x.0=4", "--dim=w.0=1"])
        .exits(2)
        .says("add --dim y.0=N\n");
    run.says("`y` (from Expand), which the values in `shape` decide");

    let run = folder.run(&["report", "m.onnx", "--dim=x.0=4", "--dim=w.0=1", "--dim=y.0=8"]);
    run.exits(0).says("counted at their upper bounds: found.1");
}

#[test]
fn a_dimension_too_long_to_read_is_reported_as_a_number() {
    let folder = model(
        r#"Graph(
            inputs: [(name: "x", type: "bool[5]")],
            nodes: [
                (op: "NonZero", in: ["x"], out: ["first_selection"]),
                (op: "NonZero", in: ["first_selection"], out: ["second_selection"]),
                (op: "NonZero", in: ["second_selection"], out: ["third_selection"]),
            ],
            outputs: ["third_selection"],
        )"#,
    );
    folder.run(&["report", "m.onnx"]).exits(0).says("i64[2, 10]");
}

#[test]
fn a_model_stays_dynamic_unless_it_is_frozen() {
    let folder = model(
        r#"Graph(
            inputs: [(name: "x", type: "f32[n, 2]")],
            nodes: [(op: "Shape", in: ["x"], out: ["s"]), (op: "Expand", in: ["x", "s"], out: ["y"])],
            outputs: ["y", "s"],
        )"#,
    );
    folder
        .run(&["opt", "m.onnx", "--dim=n=4", "-o", "dynamic.onnx"])
        .exits(0);
    folder
        .run(&["opt", "dynamic.onnx", "-p", "", "-o", "-"])
        .exits(0)
        .says("f32[n, 2]")
        .says("Shape");
    folder
        .run(&["opt", "m.onnx", "--dim=n=4", "--freeze", "-o", "frozen.onnx"])
        .exits(0);
    let frozen = folder
        .run(&["opt", "frozen.onnx", "-p", "", "-o", "-"])
        .exits(0)
        .says("f32[4, 2]");
    assert!(!frozen.stdout.contains("Shape"), "{}", frozen.stdout);
    folder
        .run(&["verify", "m.onnx", "frozen.onnx", "--dim=n=4", "--freeze"])
        .exits(0);
}

#[test]
fn a_large_folded_value_is_proved_by_computing_it_again() {
    let data: Vec<_> = (0..600).collect();
    let folder = model(&format!(
        r#"Graph(
            inputs: [(name: "x", type: "f32[1, 20]")],
            weights: [(name: "w", type: "f32[30, 20]", data: {data:?})],
            nodes: [(op: "Transpose", in: ["w"], out: ["t"]), (op: "MatMul", in: ["x", "t"], out: ["y"])],
            outputs: ["y"],
        )"#
    ));
    folder
        .run(&["opt", "m.onnx", "-o", "out.ron"])
        .exits(0)
        .says("1 value stored")
        .says("proved the same");
    folder.write("wrong.ron", folder.read("out.ron").replace("599.0", "598.0"));
    folder.run(&["verify", "m.onnx", "out.ron"]).exits(0);
    folder.run(&["verify", "m.onnx", "wrong.ron"]).exits(1);
}

#[test]
fn writing_onnx_claims_no_saving_from_a_plan() {
    let folder = Folder::new();
    let tour = repo("examples/tour.ron");
    for passes in [&[][..], &["-p", "fuse,in-place,place"]] {
        let run = folder
            .run(&[&["opt", &tour, "-o", "m.onnx", "--format", "json"], passes].concat())
            .exits(0)
            .json();
        let written = folder
            .run(&["report", "m.onnx", "--target=onnxruntime", "--format", "json"])
            .exits(0)
            .json();
        assert_eq!(run["assumptions"]["target"], "onnxruntime");
        assert_eq!(
            run["after"]["peak_memory_usage"],
            written["before"]["peak_memory_usage"]
        );
    }
}

#[test]
fn the_list_of_ops_is_that_of_the_registry() {
    let mut page = String::from(
        "# Standard ops\n\n\
         lowtide infers the shapes of these ops, which have the names and meanings that ONNX gives them. Those marked\n\
         *runs* also have a kernel, which [`run`](run.md) and `fold` need. Those marked *cut* have axes along which\n\
         [`chunk`](chunk.md) can cut them. Any other op passes through, with the types that its file gives.\n\n\
         This page is written from the registry by `UPDATE_DOCS=1 cargo test list_of_ops`.\n\n\
         | op | runs | cut | attributes |\n|---|---|---|---|\n",
    );
    // The tests register ops of their own.
    for def in OpDef::all().filter(|def| !def.name().contains('.') || def.name().starts_with("com.microsoft.")) {
        let attrs: Vec<_> = def.attr_names().collect();
        let runs = if def.has_kernel() { "yes" } else { "" };
        let cut = if def.has_axes() { "yes" } else { "" };
        writeln!(page, "| `{}` | {runs} | {cut} | {} |", def.name(), attrs.join(", ")).unwrap();
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repo("docs/ops.md"), &page).unwrap();
    }
    let stored = std::fs::read_to_string(repo("docs/ops.md")).unwrap();
    assert!(
        stored == page,
        "docs/ops.md is out of date: run `UPDATE_DOCS=1 cargo test list_of_ops`"
    );
}

#[test]
fn a_pass_that_the_lowering_runs_too_is_still_the_users_own() {
    let text =
        r#"(inputs: [(name: "x", type: "f32[4]")], nodes: [(op: "Neg", in: ["x"], out: ["y"])], outputs: ["y"])"#;
    let folder = Folder::new();
    let flags = ["--target", "onnxruntime{loops=false}", "-p", "dce", "--format", "json"];
    let report = folder
        .write("g.ron", text)
        .run(&[&["opt", "g.ron"], &flags[..]].concat())
        .json();
    let runs = report["passes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|pass| pass["name"] == "dce");
    let marks: Vec<_> = runs.map(|pass| pass["is_lowering"].clone()).collect();
    assert_eq!(marks, [false, true]);
}
