//! Reports lead back to the user's layers and lines, within chunked regions too.

use serde_json::{Value, json};

use crate::common::{Folder, repo};

/// Three residual blocks, which name their layers by their weights alone. The middle one is this wide.
pub fn blocks(middle: u64) -> Value {
    let mut weights = Vec::new();
    let mut nodes = Vec::new();
    for (n, width) in [512, middle, 512].into_iter().enumerate() {
        let [up, down] = ["up", "down"].map(|layer| format!("blocks.{n}.{layer}.weight"));
        let [x, wide, active, narrow] = ["x", "wide", "active", "narrow"].map(|name| format!("{name}{n}"));
        weights.push(json!({"name": up, "type": format!("f32[32, {width}]")}));
        weights.push(json!({"name": down, "type": format!("f32[{width}, 32]")}));
        nodes.extend([
            json!({"op": "MatMul", "in": [x, up], "out": [wide]}),
            json!({"op": "Softmax", "in": [wide], "out": [active]}),
            json!({"op": "MatMul", "in": [active, down], "out": [narrow]}),
            json!({"op": "Add", "in": [x, narrow], "out": [format!("x{}", n + 1)]}),
        ]);
    }
    let inputs = json!([{"name": "x0", "type": "f32[tokens, 32]"}]);
    json!({"dims": {"tokens": 8192}, "inputs": inputs, "weights": weights, "nodes": nodes, "outputs": ["x3"]})
}

pub fn write_onnx(folder: &Folder, path: &str, graph: &Value) {
    folder
        .run_with_input(&["opt", "-", "-p", "", "-o", path], &graph.to_string())
        .exits(0);
}

/// The scope and the location of each node, once the graph has been through ONNX.
fn sources(graph: &Value) -> Vec<(Value, Value)> {
    let folder = Folder::new();
    write_onnx(&folder, "m.onnx", graph);
    folder.run(&["opt", "m.onnx", "-p", "", "-o", "m.json"]).exits(0);
    folder.run(&["opt", "m.json", "-p", "", "-o", "again.onnx"]).exits(0);
    let [first, again] = ["m.onnx", "again.onnx"].map(|name| std::fs::read(folder.path(name)).unwrap());
    assert!(first == again, "what the model shows by itself is not written into it");
    let read: Value = serde_json::from_str(&folder.read("m.json")).unwrap();
    let nodes = read["nodes"].as_array().unwrap().iter();
    nodes
        .map(|node| (node["scope"].clone(), node["location"].clone()))
        .collect()
}

#[test]
fn an_onnx_node_has_the_scope_of_its_metadata_or_its_name_or_its_weights_or_its_operand() {
    let trace = "File \"/src/net.py\", line 9, in forward\n  File \"/src/model.py\", line 15, in forward\n  \
                 File \"/lib/torch/nn/modules/linear.py\", line 125, in forward";
    let exported =
        json!({"pkg.torch.onnx.name_scopes": "['', 'a', 'a.1', 'add']", "pkg.torch.onnx.stack_trace": trace});
    let cases = [
        (
            json!({"name": "/other/Add", "metadata": exported}),
            "w",
            json!("a.1"),
            json!("model.py:15"),
        ),
        (
            json!({"metadata": {"namespace": ": Net/b: Block/add: aten.add"}}),
            "w",
            json!("b"),
            json!(null),
        ),
        (
            json!({"name": "/c/c.7/conv/conv.0/Add"}),
            "unused.bias",
            json!("c.7.conv.0"),
            json!(null),
        ),
        (
            json!({"metadata": {"onnx.doc_string": "/src/old.py(7): forward"}}),
            "d.2.fc.bias",
            json!("d.2.fc"),
            json!("old.py:7"),
        ),
        (json!({}), "w", json!("d.2"), json!(null)),
        (json!({}), "d.2.skip.0.bias", json!("d.2.skip.0"), json!(null)),
        (json!({}), "unused.bias", json!("d.2"), json!(null)),
        (
            json!({"name": "/e/Add", "scope": "stated"}),
            "w",
            json!("stated"),
            json!(null),
        ),
        (json!({"name": "/Add"}), "w", json!(null), json!(null)),
    ];
    let mut nodes = Vec::new();
    let mut expected = Vec::new();
    for (index, (mut node, weight, scope, location)) in cases.into_iter().enumerate() {
        node["op"] = json!("Add");
        node["in"] = json!([format!("v{index}"), weight]);
        node["out"] = json!([format!("v{}", index + 1)]);
        nodes.push(node);
        expected.push((scope, location));
    }
    let weights = ["w", "unused.bias", "d.2.fc.bias", "d.2.skip.0.bias"];
    let graph = json!({
        "inputs": [{"name": "v0", "type": "f32[1]"}],
        "weights": weights.map(|name| json!({"name": name, "type": "f32[1]", "data": [1.0]})),
        "outputs": [format!("v{}", nodes.len())],
        "nodes": nodes,
    });
    assert_eq!(sources(&graph), expected);
}

#[test]
fn every_form_names_the_layer_and_the_line() {
    let folder = Folder::new();
    let mut graph = blocks(512);
    for node in &mut graph["nodes"].as_array_mut().unwrap()[..2] {
        node["scope"] = json!("stem.0.mix");
        node["location"] = json!("model.py:15");
    }
    folder.write("graphs/g.json", graph.to_string());
    for form in ["text", "markdown", "json", "html", "dot"] {
        let run = folder.run(&["report", "graphs/g.json", "--format", form]).exits(0);
        run.says("stem.0.mix").says("model.py:15");
    }
    let report = folder.run(&["report", "graphs/g.json", "--format", "json"]).json();
    assert_eq!(
        report["before"]["memory_by_scope"],
        json!({"(input)": 1 << 20, "stem.0.mix": 32 << 20})
    );
    folder.write("graphs/lowtide.ron", r#"(passes: "")"#);
    folder.run(&["snapshot", "graphs", "--update"]).exits(0);
    let stored = folder.read("graphs/snapshots/g.json.snap");
    assert!(
        stored.contains("16777216 wide0 f32[8192, 512] in stem.0.mix at model.py:15"),
        "{stored}"
    );
}

#[test]
fn the_peak_looks_inside_a_region_before_and_after_it_becomes_a_loop() {
    let folder = Folder::new();
    write_onnx(&folder, "m.onnx", &blocks(512));
    for target in ["arena", "onnxruntime"] {
        let command = ["opt", "m.onnx", "--target", target, "-p", "chunk", "--budget", "25%"];
        let report = folder
            .run(&[&command[..], &["--format", "json"]].concat())
            .exits(0)
            .json();
        let after = &report["after"];
        let region = &after["regions"][0];
        assert_eq!(region["axis"], "tokens", "{after}");
        assert!(region["pieces"].as_u64() > Some(3) && region["name"].as_str().unwrap().starts_with("blocks.0"));

        let scopes = after["memory_by_scope"].as_object().unwrap();
        let total: u64 = scopes.values().map(|bytes| bytes.as_u64().unwrap()).sum();
        assert_eq!(after["peak_memory_usage"], total);
        assert!(scopes.keys().any(|scope| scope.ends_with(".up")), "{scopes:?}");

        let text = folder
            .run(&command)
            .says(&format!("in {} pieces along tokens", region["pieces"]));
        for jargon in ["unplan", "storage is sound", "workspace of", "[tokens"] {
            assert!(!text.stdout.contains(jargon), "{}", text.stdout);
        }
    }
    let detailed = folder.run(&["opt", "m.onnx", "--target=onnxruntime", "--budget=25%", "--details"]);
    detailed.says("unplan").says("storage is sound").says("wide");
}

#[test]
fn the_peak_looks_inside_a_branch() {
    let report = Folder::new()
        .run(&["report", &repo("tests/graphs/default/capture.ron"), "--format", "json"])
        .json();
    let workspace = &report["before"]["live_at_peak"][1];
    assert_eq!(workspace["region"]["op"], "If", "{report}");
    assert_eq!(workspace["inside"][0]["bytes"], workspace["bytes"]);
}

#[test]
fn widening_a_block_names_it_in_the_first_lines_of_each_diff() {
    let folder = Folder::new();
    folder.write("graphs/lowtide.ron", r#"(target: "onnxruntime")"#);
    let plan = |name: &str, width| {
        write_onnx(&folder, "graphs/m.onnx", &blocks(width));
        let run = folder.run(&["opt", "graphs/m.onnx", "--target=onnxruntime", "--format=json"]);
        folder.write(name, run.exits(0).stdout);
    };
    plan("old.json", 512);
    folder.run(&["snapshot", "graphs", "--update"]).exits(0);
    plan("new.json", 1024);

    let grew = "`blocks.1` grew by 128 KiB of weights and 32 MiB of activations";
    let snapshot = folder.run(&["snapshot", "graphs"]).exits(1).stdout;
    assert!(
        snapshot.starts_with(&format!("changed: m.onnx\n  {grew}.\n")),
        "{snapshot}"
    );
    let markdown = folder
        .run(&["diff", "old.json", "new.json", "--format=markdown"])
        .stdout;
    assert!(markdown.lines().next().unwrap().ends_with(grew), "{markdown}");
    let back = folder.run(&["diff", "new.json", "old.json", "--format=json"]).json();
    assert_eq!(back["layers"][0]["layer"], "blocks.1");
    assert_eq!(back["layers"][0]["weight_bytes"], -(128 << 10));
}
