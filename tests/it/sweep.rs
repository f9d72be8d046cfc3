//! `lowtide sweep` and `--time-limit`.

use serde_json::{Value, json};

use crate::common::{Folder, repo};

/// A folder with `chain.json`: twelve layers and their backward pass.
fn with_chain() -> Folder {
    let node = |out: String, operands: &[String], cost: usize| json!({"op": "acme.Layer", "in": operands, "out": [out], "types": ["f32[1024]"], "pure": true, "cost": cost});
    let forward = (1..=12).map(|i| node(format!("x{i}"), &[format!("x{}", i - 1)], 1 + i % 4));
    let gradient = |i: usize| if i == 12 { "x12".into() } else { format!("g{i}") };
    let backward = (0..12)
        .rev()
        .map(|i| node(gradient(i), &[gradient(i + 1), format!("x{i}")], 5));
    let nodes: Vec<_> = forward.chain(backward).collect();
    let graph = json!({"inputs": [{"name": "x0", "type": "f32[1024]"}], "nodes": nodes, "outputs": ["g0"]});
    let folder = Folder::new();
    folder.write("chain.json", graph.to_string());
    folder
}

fn points(folder: &Folder, flags: &[&str]) -> Vec<Value> {
    let curve = folder
        .run(&[&["sweep", "chain.json", "--format", "json"], flags].concat())
        .exits(0)
        .json();
    curve["points"].as_array().unwrap().clone()
}

#[test]
fn less_memory_always_costs_more_and_opt_makes_each_point() {
    let folder = with_chain();
    let points = points(&folder, &[]);
    assert!(
        points.len() >= 6 && points[0]["extra_cost_percent"] == 0.0,
        "{points:?}"
    );
    for pair in points.windows(2) {
        assert!(
            pair[1]["arena_bytes"].as_u64() < pair[0]["arena_bytes"].as_u64(),
            "{pair:?}"
        );
        assert!(pair[1]["cost"].as_f64() > pair[0]["cost"].as_f64(), "{pair:?}");
    }
    for point in &points {
        let flags = point["flags"].as_str().unwrap().split(' ');
        let args: Vec<_> = ["opt", "chain.json", "--format", "json"]
            .into_iter()
            .chain(flags)
            .collect();
        let after = &folder.run(&args).exits(0).json()["after"];
        assert_eq!(
            (&after["arena_bytes"], &after["cost"]),
            (&point["arena_bytes"], &point["cost"])
        );
    }
}

#[test]
fn the_curve_ends_at_a_budget_or_an_overhead() {
    let folder = with_chain();
    let to_budget = points(&folder, &["--budget", "32KiB", "--skip", "place", "--points", "2"]);
    assert_eq!(to_budget.len(), 2);
    assert_eq!(
        (&to_budget[1]["peak_memory_usage"], &to_budget[1]["arena_bytes"]),
        (&json!(32768), &Value::Null)
    );
    let to_overhead = points(&folder, &["--max-overhead", "5%"]);
    assert!(
        to_overhead.len() > 1
            && to_overhead
                .iter()
                .all(|point| point["extra_cost_percent"].as_f64() <= Some(5.0))
    );
    folder
        .run(&["sweep", "chain.json", "--budget", "1"])
        .exits(1)
        .says("no plan met the budget");
    folder.run(&["sweep", "chain.json", "--points", "1"]).exits(2);
}

#[test]
fn a_graph_with_nothing_to_trade_has_one_point() {
    let folder = Folder::new();
    let opaque = r#"(nodes: [(op: "acme.Read", in: [], out: ["y"], types: ["f32[16]"])], outputs: ["y"])"#;
    let curve = folder
        .run_with_input(&["sweep", "-", "--format", "json"], opaque)
        .exits(0)
        .json();
    let point = json!({
        "flags": "--budget 200%", "peak_memory_usage": 64, "arena_bytes": 64, "cost": null, "extra_cost_percent": null
    });
    assert_eq!(curve["points"], json!([point]));
}

#[test]
fn the_curve_comes_in_every_form() {
    let folder = with_chain();
    let sweep = |form| {
        folder
            .run(&["sweep", "chain.json", "--points", "3", "--format", form])
            .exits(0)
    };
    sweep("text")
        .says("56 KiB  100.0%  ████████████████████    90")
        .says("results are proved the same");
    sweep("markdown").says("| 90 | +0.00% | `--budget 200%` |");
    sweep("html").says(r#""kind":"curve""#);
}

#[test]
fn a_time_limit_is_reported_only_if_it_cut_a_search() {
    const CAVEAT: &str = "may not repeat";
    let folder = with_chain();
    folder.write("buffers.csv", "id,lower,upper,size\na,0,2,8\nb,1,3,8\n");
    for command in [
        &["opt", "chain.json"][..],
        &["sweep", "chain.json", "--points", "2"],
        &["place", "buffers.csv"],
    ] {
        let run = |limit: &[&str]| folder.run(&[command, limit].concat());
        run(&["--time-limit", "0"]).exits(0).says(CAVEAT);
        let in_time = run(&["--time-limit", "1h"]).exits(0);
        assert!(in_time.stdout == run(&[]).stdout && !in_time.stdout.contains(CAVEAT) && in_time.stderr.is_empty());
        for bad in ["soon", "-1s", "5 weeks", "1e30", ""] {
            run(&["--time-limit", bad]).exits(2).says("not a length of time");
        }
    }
}

#[test]
fn an_ordinary_budget_is_met_even_with_no_time_at_all() {
    let graph = repo("examples/gpt2-train.ron");
    Folder::new()
        .run(&["opt", &graph, "--budget", "50%", "--time-limit", "0"])
        .exits(0)
        .says("may not repeat");
}

#[test]
fn the_flags_of_a_point_repeat_all_that_the_sweep_was_given() {
    let folder = with_chain();
    for point in points(
        &folder,
        &["--keep-inputs", "--align=4000", "--skip=in-place", "--points=3"],
    ) {
        let flags: Vec<_> = point["flags"].as_str().unwrap().split(' ').collect();
        let report = folder
            .run(&[&["opt", "chain.json", "--format=json"], &flags[..]].concat())
            .json();
        assert_eq!(report["after"]["arena_bytes"], point["arena_bytes"], "{flags:?}");
    }
}
