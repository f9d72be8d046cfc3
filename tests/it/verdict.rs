//! What a report opens with, and what it advises.

use lowtide::units::format_bytes;
use serde_json::{Value, json};

use crate::common::{Folder, Run, repo};
use crate::layers::{blocks, write_onnx};

fn with_blocks() -> Folder {
    let folder = Folder::new();
    write_onnx(&folder, "m.onnx", &blocks(512));
    folder
}

/// On one line, however it was wrapped.
fn words(run: &Run) -> String {
    Vec::from_iter(run.stdout.split_whitespace()).join(" ")
}

#[test]
fn the_first_sentence_says_whether_it_fits_what_was_saved_and_at_what_price() {
    let folder = with_blocks();
    let opening = |flags: &[&str]| words(&folder.run(&[flags, &["m.onnx"]].concat()));
    let given = opening(&["report"]);
    assert!(
        given.starts_with("m.onnx needs 33 MiB while it runs, besides 384 KiB of weights."),
        "{given}"
    );
    assert!(opening(&["opt", "-p", "dce"]).starts_with("m.onnx needs 33 MiB while it runs. No memory was saved."));
    let fits = opening(&["opt", "--budget", "4MiB"]);
    assert!(fits.starts_with("m.onnx fits in 4 MiB: it needs "), "{fits}");
    assert!(
        fits.contains(" while it runs, down from 33 MiB, for an estimated "),
        "{fits}"
    );
    assert!(opening(&["opt", "--budget", "512KiB"]).starts_with("m.onnx does not fit in 512 KiB: the best plan"));
}

#[cfg(unix)]
#[test]
fn each_next_step_gives_the_figures_that_it_promises() {
    let folder = with_blocks();
    for goal in ["--max-overhead 0%", "--max-overhead 0% --budget 30%"] {
        let opt = |flags: &str| {
            folder
                .shell(&format!("lowtide opt m.onnx {flags} --format json"))
                .json()
        };
        let report = opt(&format!("{goal} --dim tokens=4096 --target onnxruntime"));
        let steps = report["next_steps"].as_array().unwrap();
        assert!(!steps.is_empty() && report["obstacles"] != json!([]), "{report}");
        for step in steps {
            let after = &opt(step["flags"].as_str().unwrap())["after"];
            assert_eq!(after["peak_memory_usage"], step["peak_memory_usage"]);
            assert_eq!(after["cost"], step["cost"]);
            assert!(step["peak_memory_usage"].as_u64() < report["after"]["peak_memory_usage"].as_u64());
        }
        assert_eq!(opt(&format!("{goal} --no-advice"))["next_steps"], json!([]));
    }
    let missed = folder.run(&[
        "opt",
        "m.onnx",
        "--target=onnxruntime",
        "--max-overhead=0%",
        "--budget=30%",
    ]);
    let text = words(&missed.exits(1));
    assert!(text.contains("Leaving out `--max-overhead` would give") && text.contains("which fits, for an estimated"));
    assert!(!text.contains("No plan can fit"), "{text}");
}

#[test]
fn only_the_inputs_and_outputs_rule_out_every_plan() {
    let missed = |budget| {
        words(
            &with_blocks()
                .run(&["opt", "m.onnx", "-p", "place", "--budget", budget])
                .exits(1),
        )
    };
    assert!(missed("512KiB").contains("No plan can fit: the inputs alone take 1 MiB."));
    let text = missed("8MiB");
    assert!(
        text.contains("for as long as they are whole") && !text.contains("No plan"),
        "{text}"
    );
}

#[test]
fn logits_for_every_position_and_heavy_weights_are_called_the_problem() {
    let head = |positions: u64| {
        let graph = json!({
            "inputs": [{"name": "x", "type": format!("f32[1, {positions}, 16]")}],
            "weights": [{"name": "w", "type": "f32[16, 32768]"}],
            "nodes": [{"op": "MatMul", "in": ["x", "w"], "out": ["scores"]}],
            "outputs": ["scores"],
        });
        words(&Folder::new().run_with_input(&["opt", "-"], &graph.to_string()))
    };
    let many = head(512);
    assert!(
        many.contains("The output `scores`, f32[1, 512, 32768], takes 64 MiB"),
        "{many}"
    );
    assert!(many.contains("with that one alone: 128 KiB.") && !many.contains("The weights take"));
    let one = head(1);
    assert!(one.contains("The weights take 2 MiB, more than all else") && !one.contains("logits"));
}

#[test]
fn advice_for_an_onnx_file_is_for_its_runtime() {
    let folder = with_blocks();
    let report = |flags: &[&str]| {
        folder
            .run(&[&["report", "m.onnx", "--format=json"], flags].concat())
            .json()
    };
    let advice = |report: &Value| report["before"]["optimization_suggestions"].to_string();
    let default = report(&[]);
    assert_eq!(default["assumptions"]["target"], "arena");
    assert!(advice(&default).contains("(--target onnxruntime -p chunk)") && !advice(&default).contains("in-place"));
    assert!(advice(&report(&["--target=arena"])).contains("-p in-place"));
}

#[test]
fn lines_fit_the_terminal() {
    let folder = Folder::new();
    let mut graph = blocks(512);
    for node in graph["nodes"].as_array_mut().unwrap() {
        node["scope"] = json!(format!("{}the_end", "a_rather_long_name.".repeat(8)));
        node["location"] = json!(format!("{}model.py:15", "folder/".repeat(12)));
    }
    folder.write("g.json", graph.to_string());
    for (columns, width) in [("", 100), ("60", 60), ("80", 80)] {
        let mut command = folder.command(&["opt", "g.json", "--budget", "20%", "--details"]);
        let run = Run::from(command.env("COLUMNS", columns).output().unwrap()).says("the_end");
        assert!(
            run.stdout.lines().all(|line| line.chars().count() <= width),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn a_pass_is_credited_with_what_it_saves_once_the_later_ones_have_run() {
    let passes = |file: &str, flags: &[&str]| {
        let report = Folder::new()
            .run(&[&["opt", &repo(file), "--format=json"], flags].concat())
            .json();
        let passes = report["passes"].as_array().unwrap().clone();
        let saved: Vec<_> = passes
            .iter()
            .map(|pass| pass["saved_bytes"].as_i64().unwrap())
            .collect();
        let [before, after] = ["before", "after"].map(|side| report[side]["peak_memory_usage"].as_i64().unwrap());
        assert_eq!(saved.iter().sum::<i64>(), before - after);
        let at_once = |pass: &Value| pass["peak_before"].as_i64().unwrap() - pass["peak_after"].as_i64().unwrap();
        (saved, Vec::from_iter(passes.iter().map(at_once)))
    };
    // An edit drops the sharing, which comes back.
    let (saved, at_once) = passes("examples/tour.ron", &["-p", "in-place,dce,in-place"]);
    assert!(
        saved[1] > at_once[1] && at_once[2] > 0 && saved[2] == 0,
        "{saved:?} {at_once:?}"
    );
    let lowered = ["-p", "chunk", "--target=onnxruntime", "--max-overhead=30%"];
    let (saved, at_once) = passes("examples/unet.onnx", &lowered);
    assert_eq!(saved, [at_once[0] + at_once[1], 0]);
}

#[test]
fn the_verdict_for_a_runtime_leads_with_what_that_takes() {
    let folder = with_blocks();
    let opt = |flags: &[&str]| folder.run(&[&["opt", "m.onnx", "--target=onnxruntime"], flags].concat());
    let report = opt(&["--format=json"]).json();
    let [before, after] =
        ["before", "after"].map(|side| format_bytes(report[side]["resident_bytes"].as_u64().unwrap()));
    let opening = format!("m.onnx needs about {after} while it runs, down from {before}, ");
    assert!(words(&opt(&[])).starts_with(&opening), "{opening}");
    assert!(words(&opt(&["--budget=10MiB"])).contains("Those are live bytes: the runtime takes about "));
    assert!(
        words(&opt(&["--process-budget=100MiB"]).exits(0)).starts_with("m.onnx fits in 100 MiB: its whole process")
    );
    assert!(words(&opt(&["--process-budget=10MiB"]).exits(1)).starts_with("m.onnx does not fit in 10 MiB: its whole"));
    folder
        .run(&["opt", "m.onnx", "--process-budget=1GB"])
        .exits(2)
        .says("--target onnxruntime");
}
