//! What graph files can say: sources, the metadata of values, and ops that are declared once.

use lowtide::format::arrays::decode_npy;
use lowtide::ir::{DType, Graph};
use lowtide::{Error, ErrorKind, Format, GraphFile, to_text};

use crate::common::{Folder, graph};

const ANNOTATED: &str = r#"Graph(
    dims: {"n": 4},
    inputs: [(name: "x", type: "f32[n]"), (name: "flag", type: "bool[]")],
    weights: [(name: "w", type: "f32[1]", data: [2])],
    nodes: [
        (op: "Mul", in: ["x", "w"], out: ["h"], scope: "layer1.0", location: "model.py:15"),
        (op: "If", in: ["flag"], out: ["y"], bodies: {
            "then_branch": (
                nodes: [(op: "Relu", in: ["h"], out: ["r"], scope: "layer1.act"), (op: "Exp", in: ["r"], out: ["t"])],
                outputs: ["t"],
                value_metadata: {"r": {"scale": "r"}},
            ),
            "else_branch": (nodes: [(op: "Neg", in: ["h"], out: ["e"])], outputs: ["e"]),
        }),
    ],
    outputs: ["y"],
    value_metadata: {"x": {"scale": "x"}, "w": {"scale": "w"}, "h": {"scale": "h"}, "y": {"scale": "y"}},
)"#;

const DECLARED: &str = r#"Graph(
    ops: {
        "acme.Mix": (types: ["like 1"], pure: true, cost: 9, workspace: "4KiB", may_overwrite: [1], axes: "m, m -> m"),
        "acme.Split": (types: ["f16 like 0", "f32[2]"], views: {1: 0}),
    },
    inputs: [(name: "x", type: "i8[4]"), (name: "z", type: "f32[4]")],
    nodes: [
        (op: "acme.Mix", in: ["x", "z"], out: ["a"]),
        (op: "acme.Mix", in: ["x", "a"], out: ["b"], types: ["i32[4]"], pure: false, cost: 1, workspace: 0, may_overwrite: []),
        (op: "acme.Split", in: ["a"], out: ["c", "d"]),
    ],
    outputs: ["b", "c", "d"],
)"#;

const EXPANDED: &str = r#"Graph(
    inputs: [(name: "x", type: "i8[4]"), (name: "z", type: "f32[4]")],
    nodes: [
        (op: "acme.Mix", in: ["x", "z"], out: ["a"], types: ["f32[4]"], pure: true, cost: 9, workspace: 4096, may_overwrite: ["z"], axes: "m, m -> m"),
        (op: "acme.Mix", in: ["x", "a"], out: ["b"], types: ["i32[4]"], cost: 1, axes: "m, m -> m"),
        (op: "acme.Split", in: ["a"], out: ["c", "d"], types: ["f16[4]", "f32[2]"], views: {"d": "a"}),
    ],
    outputs: ["b", "c", "d"],
)"#;

/// A line for each source and each entry of a value's metadata, sorted.
fn annotations(graph: &Graph) -> Vec<String> {
    let mut lines = Vec::new();
    for graph in graph.with_bodies() {
        for (id, node) in graph.nodes() {
            lines.extend(node.scope.iter().map(|scope| format!("{} in {scope}", graph.label(id))));
            lines.extend(
                node.location
                    .iter()
                    .map(|location| format!("{} at {location}", graph.label(id))),
            );
        }
        for value in graph.values() {
            let name = graph.name_of(value);
            lines.extend(
                graph
                    .metadata_of(value)
                    .iter()
                    .map(|(key, text)| format!("{name} has {key}={text}")),
            );
        }
    }
    lines.sort();
    lines
}

fn ron(text: &str) -> String {
    to_text(&graph(text), Format::Ron).unwrap()
}

fn error_of(text: &str) -> Error {
    GraphFile::parse("g", text, &Default::default())
        .and_then(|file| file.require_sizes())
        .unwrap_err()
}

#[track_caller]
fn refused(text: &str, words: &[&str]) {
    let error = error_of(text).to_string();
    for word in words {
        assert!(error.contains(word), "`{word}` is not in\n{error}");
    }
}

#[test]
fn sources_and_metadata_survive_every_format_and_freezing() {
    let expected = [
        "h at model.py:15",
        "h has scale=h",
        "h in layer1.0",
        "r has scale=r",
        "r in layer1.act",
        "w has scale=w",
        "x has scale=x",
        "y has scale=y",
    ];
    let folder = Folder::new();
    folder.write("g.ron", ANNOTATED);
    for step in [
        &["g.ron", "-o", "a.json"][..],
        &["a.json", "-o", "b.onnx"],
        &["b.onnx", "-o", "c.ron"],
        &["c.ron", "-o", "d.onnx", "--freeze"],
    ] {
        folder.run(&[&["opt", "-p", ""], step].concat()).exits(0);
        let file = GraphFile::read(folder.path(step[2]), &Default::default()).unwrap();
        assert_eq!(annotations(&file.graph), expected, "{step:?}");
    }
}

#[test]
fn metadata_is_for_the_values_of_its_own_graph() {
    refused(
        &ANNOTATED.replace(r#""w": {"#, r#""ww": {"#),
        &["g:17:", "`ww` is not defined"],
    );
    refused(
        &ANNOTATED.replace(r#"{"r": {"#, r#"{"h": {"#),
        &["g:11:", "`h` belongs to a graph around this one"],
    );
}

#[test]
fn a_declaration_says_what_each_node_could_and_the_node_goes_first() {
    assert_eq!(ron(DECLARED), ron(EXPANDED));
    let json = r#"{
        "ops": {"acme.Window": {"types": ["like 0"], "views": {"0": 0}, "workspace": "1 KiB"}},
        "inputs": [{"name": "x", "type": "f32[4]"}],
        "nodes": [{"op": "acme.Window", "in": ["x"], "out": ["y"]}],
        "outputs": ["y"]
    }"#;
    assert!(ron(json).contains(r#"types: ["f32[4]"], workspace: 1024, views: {"y": "x"}"#));
    refused(&json.replace("views", "viws"), &["g:2:", "did you mean `views`?"]);
}

#[test]
fn declarations_hold_in_subgraphs_and_stand_at_the_top() {
    let declared = ANNOTATED.replace("dims:", r#"ops: {"acme.Neg": (types: ["like 0"], cost: 7)}, dims:"#);
    assert!(ron(&declared.replace(r#""Neg""#, r#""acme.Neg""#)).contains(r#"types: ["f32[n]"], cost: 7"#));
    refused(
        &declared.replace(r#""Neg""#, r#""acme.Nag""#),
        &["g:13:", "did you mean `acme.Neg`?"],
    );
    refused(
        &ANNOTATED.replace("(nodes:", "(ops: {}, nodes:"),
        &["g:13:", "a subgraph cannot declare ops"],
    );
}

#[test]
fn faults_of_declared_ops_are_shown_where_they_are() {
    let cases = [
        (
            r#"(op: "acme.Split""#,
            r#"(op: "acme.Spilt""#,
            ["g:10:14", "did you mean `acme.Split`?"],
        ),
        (
            r#"(op: "acme.Split""#,
            r#"(op: "other.Thing""#,
            ["g:10:14", "declare it under `ops`"],
        ),
        ("like 1", "like 2", ["g:8:", "operand 2, which this node lacks"]),
        ("[1]", "[5]", ["g:8:", "operand 5, which this node lacks"]),
        ("like 1", "like x", ["g:3:", "f16 like 0"]),
        ("cost: 9", "cost: -9", ["g:3:", "at least 0"]),
        ("4KiB", "4 parsecs", ["g:3:", "is not a size"]),
        ("{1: 0}", "{1: 0, 1: 0}", ["g:4:", "`1` is repeated"]),
    ];
    for (old, new, words) in cases {
        refused(&DECLARED.replace(old, new), &words);
    }
}

#[test]
fn a_workspace_may_have_a_unit() {
    assert_eq!(ron(&EXPANDED.replace("4096", r#""4KiB""#)), ron(EXPANDED));
    refused(&EXPANDED.replace("4096", "-1"), &["g:4:", "a whole number of bytes"]);
}

#[test]
fn a_dimension_in_the_wrong_case_is_pointed_out() {
    let error = error_of(&ANNOTATED.replace("f32[n]", "f32[N]"));
    assert_eq!(error.help(), Some("did you mean `n` for `N`? If not, add --dim N=SIZE"));
}

#[test]
fn a_failure_of_the_system_keeps_its_kind() {
    let folder = Folder::new();
    let missing = ErrorKind::Io(std::io::ErrorKind::NotFound);
    assert_eq!(
        *GraphFile::read(folder.path("no.ron"), &Default::default())
            .unwrap_err()
            .kind(),
        missing
    );
    assert_eq!(
        *lowtide::write_graph(&graph(EXPANDED), folder.path("no/g.ron"))
            .unwrap_err()
            .kind(),
        missing
    );
}

#[test]
fn text_in_another_encoding_is_refused() {
    let folder = Folder::new();
    folder.write("g.ron", [b"// caf\xe9\n", EXPANDED.as_bytes()].concat());
    folder
        .run(&["report", "g.ron"])
        .exits(2)
        .says("g.ron: the file is not UTF-8 text")
        .says("save it as UTF-8");
}

#[test]
fn the_header_of_an_array_is_any_python_literal() {
    let decode = |header: &str, wanted| {
        let file = [
            b"\x93NUMPY\x01\0",
            &(header.len() as u16).to_le_bytes()[..],
            header.as_bytes(),
            &[1, 2],
        ]
        .concat();
        decode_npy(file.into(), wanted).map(|tensor| tensor.ty().to_string())
    };
    let floats = "{'descr': '<f1', 'fortran_order': False, 'shape': (2,), }   \n";
    assert_eq!(decode(floats, Some(DType::F8E5M2)).unwrap(), "f8e5m2[2]");
    assert_eq!(
        decode(r#"{"shape":(),"fortran_order":False,"descr":"=i2"}"#, None).unwrap(),
        "i16[]"
    );
    assert!(decode(&floats.replace("2,", "4294967296, 4294967296, 2"), Some(DType::F8E5M2)).is_err());
    assert!(decode(&"[".repeat(60_000), None).is_err());
}
