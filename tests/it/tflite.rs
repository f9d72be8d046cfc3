//! `.tflite` files without the interpreter, which `tests/runtimes/test_tflite_micro.py` holds them to.

use lowtide::analysis::{Analyses, Liveness, Owner};
use lowtide::ir::Graph;
use lowtide::{GraphFile, Settings, Target, write_graph};

use crate::common::{Folder, repo};

const EXAMPLE: &str = "examples/camera.tflite";

fn with_example() -> Folder {
    let folder = Folder::new();
    folder.write("m.tflite", std::fs::read(repo(EXAMPLE)).unwrap());
    folder
}

fn resident(folder: &Folder, flags: &[&str]) -> u64 {
    let report = folder
        .run(&[&["report", "--format=json"], flags].concat())
        .exits(0)
        .json();
    report["before"]["resident_bytes"].as_u64().unwrap()
}

#[test]
fn a_written_model_takes_the_arena_that_was_planned() {
    let folder = with_example();
    for (target, budget) in [
        ("tflite-micro", 40_000),
        ("tflite-micro{device=cortex-m55,loops=false}", 80_000),
    ] {
        let flags = ["--target", target, "--budget", &budget.to_string(), "--format=json"];
        let report = folder.run(&[&["opt", "m.tflite", "-o", "small.tflite"], &flags[..]].concat());
        let report = report.exits(0).json();
        let written = resident(&folder, &["small.tflite", "--target", target]);
        assert_eq!(report["after"]["resident_bytes"], written);
        assert!(written <= budget && budget < resident(&folder, &["m.tflite", "--target", target]));
        assert_eq!(report["check"]["results"], "proved");
    }
}

#[test]
fn the_other_commands_take_a_model_for_its_own_target() {
    let folder = with_example();
    folder.run(&["opt", "m.tflite", "-o", "small.tflite"]).exits(0);
    folder
        .run(&["diff", "m.tflite", "small.tflite", "--fail-above", "0"])
        .exits(0)
        .says("resident");
    folder
        .run(&["diff", "small.tflite", "m.tflite", "--fail-above", "0"])
        .exits(1);
    folder
        .run(&["report", "small.tflite", "--format=html"])
        .exits(0)
        .says("resolver.AddWhile();");
    folder
        .run(&["snapshot", ".", "--snapshots", "stored", "--update"])
        .exits(0);
    folder.run(&["snapshot", ".", "--snapshots", "stored"]).exits(0);
    let stored = folder
        .path("stored")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let texts: Vec<_> = stored.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    assert!(texts.len() == 2 && texts.iter().all(|text| text.contains("resident: ")));
}

#[test]
fn a_truncated_or_foreign_file_is_refused() {
    let bytes = std::fs::read(repo(EXAMPLE)).unwrap();
    let folder = Folder::new();
    for length in [8, 100, bytes.len() / 2, bytes.len() - 20] {
        let run = folder.write("m.tflite", &bytes[..length]).run(&["report", "m.tflite"]);
        run.exits(2).says("m.tflite").says("cut short");
    }
    for foreign in [Vec::new(), std::fs::read(repo("examples/unet.onnx")).unwrap()] {
        let run = folder.write("m.tflite", foreign).run(&["report", "m.tflite"]);
        run.exits(2).says("no TFLite model");
    }
}

#[test]
fn other_graphs_are_not_converted() {
    let folder = Folder::new();
    let run = folder.run(&["opt", &repo("examples/tour.ron"), "--freeze", "-o", "m.tflite"]);
    run.exits(2).says("TFLite has no op");
    assert!(!folder.path("m.tflite").exists());
}

#[test]
fn two_models_that_differ_in_a_scale_are_not_the_same() {
    let folder = with_example();
    folder.run(&["verify", "m.tflite", "m.tflite"]).exits(0);
    let graph = GraphFile::read(folder.path("m.tflite"), &Default::default())
        .unwrap()
        .graph;
    let mut changed = graph.clone();
    let other = &graph.metadata_of(graph.inputs()[0])["tflite.quantization"];
    changed
        .edit()
        .set_value_metadata(graph.outputs()[0], "tflite.quantization", other);
    write_graph(&changed, folder.path("other.tflite")).unwrap();
    folder.run(&["verify", "m.tflite", "other.tflite"]).exits(1);
}

/// Writing does not ask the checker of graphs, so these reach the replay of the file.
#[test]
fn the_replay_refuses_a_plan_with_a_buffer_out_of_place() {
    let graph = GraphFile::read(repo(EXAMPLE), &Default::default()).unwrap().graph;
    let settings = Settings::for_target(Target::named("tflite-micro").unwrap());
    let planned = lowtide::optimize(&graph, &settings).unwrap().graph;
    let folder = Folder::new();
    let write = |graph: &Graph| write_graph(graph, folder.path("m.tflite")).map_err(|error| error.to_string());
    write(&planned).unwrap();

    // Each buffer moves onto the start of one that is live with it: a workspace, an operand or a result.
    let liveness = Analyses::new(&planned, &settings).get::<Liveness>();
    let arena = planned.arena().unwrap();
    let mut refused = 0;
    for buffer in liveness.buffers() {
        let Owner::Value(value) = buffer.owner else { continue };
        let Some(id) = planned.producer(value) else { continue };
        let operand = planned
            .node(id)
            .operand(0)
            .and_then(|operand| arena.offsets.get(&operand));
        let Some(&offset) = arena
            .workspaces
            .get(&id)
            .filter(|_| !planned.node(id).bodies.is_empty())
            .or(operand)
        else {
            continue;
        };
        let mut broken = planned.clone();
        let mut arena = arena.clone();
        arena.offsets.insert(value, offset);
        broken.edit().set_arena(Some(arena));
        assert!(write(&broken).unwrap_err().contains("the plan is not sound"));
        refused += 1;
    }
    assert!(refused >= 3);
}
