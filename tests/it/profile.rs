//! Profiles: what they record, their files, and planning with them.

use std::time::Duration;

use lowtide::profile::ExecutionProfile;

use crate::common::{Folder, graph, repo};

const DIAMOND: &str = r#"(
    name: "diamond",
    dims: {"n": 64},
    inputs: [(name: "x", type: "f32[n, 64]")],
    nodes: [
        (op: "Relu", in: ["x"], out: ["a"]),
        (op: "Exp", in: ["a"], out: ["b"]),
        (op: "Neg", in: ["a"], out: ["c"]),
        (op: "Add", in: ["b", "c"], out: ["y"]),
    ],
    outputs: ["y"],
)"#;

const TENSORLOGIC: &str = r#"{
    "node_stats": {"3": {"execution_count": 1, "total_time": {"secs": 0, "nanos": 1500000},
        "min_time": {"secs": 0, "nanos": 1500000}, "max_time": {"secs": 0, "nanos": 1500000},
        "memory_allocated": 4096, "peak_memory": 4096, "cache_misses": null}},
    "tensor_stats": {"7": {"size_bytes": 4096, "access_count": 1, "last_access_time": 1}},
    "total_executions": 0, "critical_path": []
}"#;

/// One run, in which each node takes these milliseconds and allocates as many bytes.
fn profile(milliseconds: &[u64]) -> ExecutionProfile {
    let mut profile = ExecutionProfile::new();
    for (node, &time) in milliseconds.iter().enumerate() {
        profile.record_node(node, Duration::from_millis(time), time);
    }
    profile
}

#[test]
fn nodes_rank_by_time_and_by_memory() {
    let mut profile = profile(&[5, 20, 20, 1]);
    for _ in 0..9 {
        profile.record_node(3, Duration::from_millis(1), 1);
    }
    assert_eq!(profile.get_hot_nodes(3), [(1, 0.02), (2, 0.02), (3, 0.01)]);
    assert_eq!(profile.get_memory_intensive_nodes(5), [1, 2, 0]);
}

#[test]
fn merging_equals_recording_one_after_the_other() {
    let mut merged = profile(&[4, 2]);
    let mut later = profile(&[2, 6, 1]);
    let mut whole = profile(&[4, 2]);
    for (node, time) in [2, 6, 1].into_iter().enumerate() {
        whole.record_node(node, Duration::from_millis(time), time);
    }
    for tensor in [0, 1] {
        merged.record_tensor_access(tensor, 8);
    }
    later.record_tensor_access(0, 16);
    for (tensor, bytes) in [(0, 8), (1, 8), (0, 16)] {
        whole.record_tensor_access(tensor, bytes);
    }
    merged.merge(&later).unwrap();
    assert_eq!(merged, whole);
    let node = &merged.node_stats[&1];
    let tensor = &merged.tensor_stats[&0];
    assert_eq!(
        [node.min_time, node.avg_time(), node.max_time],
        [2, 4, 6].map(Duration::from_millis)
    );
    assert_eq!(
        (tensor.size_bytes, tensor.access_count, tensor.last_access_time),
        (16, 2, 3)
    );
    assert_eq!(ExecutionProfile::from_json(&merged.to_json().unwrap()), Ok(merged));
}

#[test]
fn the_critical_path_follows_the_slower_branch() {
    for (times, path) in [([1, 9, 2, 1], [0, 1, 3]), ([1, 2, 9, 1], [0, 2, 3])] {
        let mut profile = profile(&times);
        profile.find_critical_path(&graph(DIAMOND));
        assert_eq!(profile.critical_path, path);
    }
}

#[test]
fn a_run_fills_the_profiles_and_the_trace() {
    let folder = Folder::new();
    let args = [
        "run",
        "g.ron",
        "--runs",
        "2",
        "--profile",
        "p.json",
        "--trace",
        "t.json",
        "--format",
        "json",
    ];
    let report = folder.write("g.ron", DIAMOND).run(&args).exits(0).json();
    let profile = ExecutionProfile::from_json(&folder.read("p.json")).unwrap();
    assert_eq!(
        (
            profile.total_executions,
            profile.node_stats.len(),
            profile.critical_path.len()
        ),
        (2, 4, 3)
    );
    assert!(
        profile
            .node_stats
            .values()
            .all(|node| node.execution_count == 2 && node.peak_memory >= 16384)
    );
    assert_eq!(
        (
            profile.tensor_stats[&1].access_count,
            profile.tensor_stats[&1].size_bytes
        ),
        (6, 16384)
    );

    let model = &report["model"];
    let number = |value: &serde_json::Value| value.as_f64().unwrap();
    let layers = model["layer_profiles"].as_array().unwrap();
    let time = layers
        .iter()
        .map(|layer| number(&layer["forward_time_ms"]))
        .sum::<f64>();
    let total = number(&model["total_inference_time_ms"]);
    assert!(0.0 < time && time <= total, "{time} of {total}");
    assert!((number(&model["throughput_samples_per_sec"]) * total / 1e3 - 64.0).abs() < 1e-6);
    assert_eq!(
        (&layers[1]["layer_name"], &layers[1]["layer_type"]),
        (&"b".into(), &"Exp".into())
    );
    assert!(report["pool"].is_null());

    let trace: serde_json::Value = serde_json::from_str(&folder.read("t.json")).unwrap();
    let slices = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["ph"] == "X");
    let names: Vec<_> = slices.map(|event| event["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["run 1", "a", "b", "c", "y", "run 2", "a", "b", "c", "y"]);
}

#[test]
fn every_form_shows_the_layers() {
    let folder = Folder::new();
    folder.write("g.ron", DIAMOND);
    folder
        .run(&["run", "g.ron"])
        .exits(0)
        .says("diamond: 4 nodes, n=64, 3 runs after 1")
        .says("Slowest layers");
    folder
        .run(&["run", "g.ron", "--format", "markdown"])
        .exits(0)
        .says("| `b` | `Exp` |");
    folder
        .run(&["run", "g.ron", "--format", "html"])
        .exits(0)
        .says(r#"["b","Exp","#);
}

#[test]
fn a_profile_of_another_graph_is_refused() {
    let folder = Folder::new();
    folder
        .write("g.ron", DIAMOND)
        .write("other.ron", DIAMOND.replace("Exp", "Tanh"));
    folder.run(&["run", "g.ron", "--profile", "p.json"]).exits(0);
    folder.run(&["run", "other.ron", "--profile", "q.json"]).exits(0);
    folder
        .run(&["opt", "g.ron", "--profile", "p.json"])
        .exits(0)
        .says("the costs of 4 nodes are measured");
    folder
        .run(&["opt", "other.ron", "--profile", "p.json"])
        .exits(2)
        .says("belongs to another graph");
    folder
        .run(&["opt", "g.ron", "--profile", "p.json", "--dim", "n=8"])
        .exits(2)
        .says("measured at n=64, not 8");
    folder
        .run(&["opt", "g.ron", "--profile", "g.ron"])
        .exits(2)
        .says("this is a graph, not a profile");
    let [mut own, other] = ["p.json", "q.json"].map(|name| ExecutionProfile::from_json(&folder.read(name)).unwrap());
    assert!(own.merge(&other).is_err());
}

#[test]
fn a_profile_from_tensorlogic_is_taken_where_it_fits() {
    assert_eq!(
        ExecutionProfile::from_json(TENSORLOGIC).unwrap().get_hot_nodes(9),
        [(3, 0.0015)]
    );
    let folder = Folder::new();
    folder
        .write("g.ron", DIAMOND)
        .write("p.json", TENSORLOGIC)
        .write("q.json", TENSORLOGIC.replace(r#""3""#, r#""4""#));
    folder
        .run(&["opt", "g.ron", "--profile", "p.json"])
        .exits(0)
        .says("does not say which graph");
    folder
        .run(&["opt", "g.ron", "--profile", "q.json"])
        .exits(2)
        .says("it has 5 nodes, not 4");
}

#[test]
fn measured_times_decide_what_is_recomputed() {
    let folder = Folder::new();
    let example = repo("examples/profile-guided.ron");
    let repeated = |times: &[u64]| {
        folder.write("p.json", profile(times).to_json().unwrap());
        let args = [
            "opt",
            &example,
            "--budget",
            "34MiB",
            "--skip",
            "chunk",
            "--profile",
            "p.json",
            "-o",
            "out.ron",
        ];
        folder.run(&args).exits(0);
        let planned = graph(&folder.read("out.ron"));
        planned
            .nodes()
            .filter(|(_, node)| node.recomputed)
            .map(|(_, node)| node.op.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(repeated(&[50, 5, 1, 1, 1, 1, 1, 1]), ["Gemm"]);
    assert_eq!(repeated(&[5, 50, 1, 1, 1, 1, 1, 1]), ["Pow"]);
}

#[test]
fn measured_nodes_are_still_rewritten() {
    let chain = r#"(
        inputs: [(name: "a", type: "f32[256, 2]"), (name: "b", type: "f32[2, 256]"), (name: "c", type: "f32[256, 1]")],
        nodes: [(op: "MatMul", in: ["a", "b"], out: ["wide"]), (op: "MatMul", in: ["wide", "c"], out: ["y"])],
        outputs: ["y"],
    )"#;
    let folder = Folder::new();
    folder
        .write("g.ron", chain)
        .write("p.json", profile(&[5, 1]).to_json().unwrap());
    folder
        .run(&["opt", "g.ron", "-p", "rewrite", "--profile", "p.json", "-o", "out.ron"])
        .exits(0);
    assert!(!folder.read("out.ron").contains("f32[256, 256]"));
}
