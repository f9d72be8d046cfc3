//! `report`, `opt`, `verify` and `passes`, as a user runs them.

use serde_json::json;

use crate::common::{Folder, repo};

fn tour(folder: &Folder, command: &str, flags: &[&str]) -> crate::common::Run {
    folder.run(&[&[command, &repo("examples/tour.ron")], flags].concat())
}

#[test]
fn a_training_step_fits_in_half() {
    let folder = Folder::new();
    let gpt2 = repo("examples/gpt2-train.ron");
    let flags = [
        "opt",
        &gpt2,
        "--budget",
        "50%",
        "--effort",
        "low",
        "-o",
        "small.ron",
        "--format",
        "json",
    ];
    let report = folder.run(&flags).exits(0).json();
    assert_eq!(report["before"]["peak_memory_usage"], 20_853_260_292_u64);
    assert!(report["after"]["arena_bytes"].as_u64().unwrap() <= 20_853_260_292 / 2);
    folder
        .run(&["verify", &gpt2, "small.ron"])
        .exits(0)
        .says("results are proved the same");
    let again = folder.run(&["report", "small.ron", "--format", "json"]).exits(0).json();
    assert_eq!(again["before"], report["after"]);
}

#[test]
fn each_pass_saves_something_on_the_tour() {
    let passes = ["dce", "cse", "fuse", "schedule", "recompute", "in-place"];
    let flags = ["-p", &passes.join(","), "--format", "json"];
    let report = tour(&Folder::new(), "opt", &flags).exits(0).json();
    for (index, name) in passes.into_iter().enumerate() {
        let pass = &report["passes"][index];
        assert_eq!(pass["name"], name);
        assert!(
            pass["peak_after"].as_u64().unwrap() < pass["peak_before"].as_u64().unwrap(),
            "{pass}"
        );
    }
}

#[test]
fn fragmentation_is_null_until_there_is_an_arena() {
    let folder = Folder::new();
    let chain = repo("tests/graphs/place/acts_on_a_chain.ron");
    let report = folder
        .run(&["opt", &chain, "-p", "place", "--align", "3072", "--format", "json"])
        .exits(0)
        .json();
    let before = &report["before"];
    let after = &report["after"];
    assert_eq!(
        (&before["fragmentation_ratio"], &before["arena_bytes"]),
        (&json!(null), &json!(null))
    );
    assert_eq!(
        (&after["fragmentation_ratio"], &after["arena_bytes"]),
        (&json!(0.5), &json!(4096))
    );
    assert_eq!(before["total_memory_usage"], 4096);
    assert!(
        before["optimization_suggestions"].to_string().contains("1 KiB"),
        "{before}"
    );
}

#[test]
fn a_report_points_to_chunking_where_the_peak_can_be_cut() {
    let report = |example| Folder::new().run(&["report", &repo(example)]).exits(0).stdout;
    assert!(report("examples/unet.onnx").contains("onnxruntime -p chunk)"));
    assert!(!report("examples/gpt2-train.ron").contains("-p chunk"));
}

#[test]
fn budgets_are_written_in_many_ways() {
    let folder = Folder::new();
    let chain = repo("tests/graphs/place/acts_on_a_chain.ron");
    let spellings = [
        ("512MB", 512_000_000),
        ("512 MiB", 1 << 29),
        ("0.5gib", 1 << 29),
        ("60%", 1228),
        ("1024", 1024),
    ];
    for (budget, bytes) in spellings {
        let report = folder
            .run(&["opt", &chain, "--budget", budget, "--format", "json"])
            .exits(0)
            .json();
        assert_eq!(report["budget"]["bytes"], bytes, "{budget}");
    }
}

#[test]
fn a_budget_out_of_reach_gives_the_best_plan_and_the_obstacle() {
    let folder = Folder::new();
    let random = repo("tests/graphs/recompute/random.ron");
    folder
        .run(&["opt", &random, "--budget", "20KiB", "-o", "best.ron"])
        .exits(1)
        .says("8 KiB is from nodes that are not `pure`");
    folder
        .run(&["opt", &random, "--budget", "1KiB"])
        .exits(1)
        .says("The acme.Mix `d` needs 16 KiB");
    folder.run(&["verify", &random, "best.ron"]).exits(0);
}

#[test]
fn verify_says_no_to_other_results_and_to_unsound_storage() {
    let folder = Folder::new();
    let chain = repo("tests/graphs/place/acts_on_a_chain.ron");
    folder.run(&["opt", &chain, "-p", "place", "-o", "placed.ron"]).exits(0);
    let placed = folder.read("placed.ron");
    let verify = |text: String| {
        folder
            .write("bad.ron", text)
            .run(&["verify", &chain, "bad.ron"])
            .exits(1)
    };
    verify(placed.replace("Exp", "Abs")).says("`y` is computed differently");
    verify(placed.replace(": 1024", ": 0")).says("has taken its bytes");
    verify(placed.replace("\"y\"", "\"z\"")).says("became `z`");
}

#[test]
fn graphs_convert_and_flow_through_pipes() {
    let folder = Folder::new();
    tour(&folder, "opt", &["-o", "a.ron"]).exits(0);
    folder.run(&["opt", "a.ron", "-p", "", "-o", "b.json"]).exits(0);
    folder.run(&["opt", "b.json", "-p", "", "-o", "c.ron"]).exits(0);
    assert_eq!(folder.read("a.ron"), folder.read("c.ron"));
    let piped = folder
        .run_with_input(&["opt", "-", "-p", "", "-o", "-"], &folder.read("b.json"))
        .exits(0);
    assert_eq!(piped.stdout, folder.read("b.json"));
}

#[test]
fn a_dynamic_graph_stays_dynamic_and_its_arena_holds_at_one_size() {
    let text = r#"(dims: {"n": 2}, inputs: [(name: "x", type: "f32[n*2, 4]")], outputs: ["y"],
        nodes: [(op: "Transpose", in: ["x"], out: ["t"]), (op: "MatMul", in: ["x", "t"], out: ["y"])])"#;
    let folder = Folder::new();
    folder
        .write("g.ron", text)
        .run(&["opt", "g.ron", "--dim", "n=8", "-o", "out.ron"])
        .exits(0);
    assert!(folder.read("out.ron").contains("f32[2*n, 2*n]"));
    let arena = |dim| {
        folder
            .run(&["report", "out.ron", "--dim", dim, "--format", "json"])
            .json()["before"]["arena_bytes"]
            .clone()
    };
    assert_eq!((arena("n=8"), arena("n=9")), (json!(256 + 1024), json!(null)));
}

#[test]
fn two_graphs_are_compared_at_the_sizes_that_either_has() {
    let text =
        r#"(inputs: [(name: "x", type: "f32[n]")], nodes: [(op: "Exp", in: ["x"], out: ["y"])], outputs: ["y"])"#;
    let folder = Folder::new();
    folder
        .write("g.ron", text)
        .run(&["opt", "g.ron", "--dim=n=8", "-o", "planned.ron"])
        .exits(0);
    folder
        .run(&["verify", "g.ron", "planned.ron", "--numeric"])
        .exits(0)
        .says("tested");
    // At the original's size, which has no elements, nothing would tell these two apart.
    folder.write("empty.ron", text.replace("(inputs", r#"(dims: {"n": 0}, inputs"#));
    folder.write("other.ron", folder.read("planned.ron").replace("Exp", "Neg"));
    folder
        .run(&["verify", "empty.ron", "other.ron", "--numeric"])
        .exits(1)
        .says("NOT the same");

    folder
        .run(&["opt", "g.ron", "--dim=n=8", "--freeze", "-o", "frozen.ron"])
        .exits(0);
    folder
        .run(&["verify", "g.ron", "frozen.ron", "--dim=n=8"])
        .exits(1)
        .says("give the --freeze");
    let diff = folder
        .run(&["diff", "g.ron", "frozen.ron", "--dim=n=8", "--format=json"])
        .exits(0)
        .json();
    assert_eq!(diff["arena_bytes"]["new"], 32);
    for command in ["diff", "verify"] {
        folder
            .run(&[command, "planned.ron", "frozen.ron", "--dim=m=8"])
            .exits(2)
            .says("unknown dimension `m`");
    }
}

#[test]
fn apostrophes_are_written_as_they_are_typed() {
    let names = r#"["x'", "x\\'", "x\\\\'\""]"#;
    let text = format!(r#"(nodes: [(op: "a.B", out: {names}, types: ["u8[]", "u8[]", "u8[]"])], outputs: {names})"#);
    Folder::new()
        .run_with_input(&["opt", "-", "-p", "", "-o", "-"], &text)
        .exits(0)
        .says(&format!("outputs: {names}"));
}

#[test]
fn figures_that_do_not_apply_are_left_out() {
    let folder = Folder::new();
    let pool = tour(&folder, "pool", &["--target=onnxruntime"]).exits(0).stdout;
    assert!(!pool.contains("arena"), "{pool}");
    let has_bound = |passes| {
        tour(&folder, "sweep", &["--points=2", "-p", passes])
            .exits(0)
            .stdout
            .contains("lower bound")
    };
    assert_eq!(["schedule", "dce,cse,chunk"].map(has_bound), [true, false]);
}

#[test]
fn debugging_flags_show_what_the_passes_do() {
    let folder = Folder::new();
    let stderr = |flags: &[&str]| {
        tour(&folder, "opt", &[&["-p", "dce,dce,cse"], flags].concat())
            .exits(0)
            .stderr
    };
    assert_eq!(stderr(&["--print-after", "dce"]).matches("// after dce").count(), 2);
    assert_eq!(stderr(&["--print-changed"]).matches("// after dce").count(), 1);
    assert!(stderr(&["--time-passes"]).contains(" ms"));
    let nodes = |flags: &[&str]| {
        let report = tour(
            &folder,
            "opt",
            &[&["-p", "dce,cse", "--format", "json"], flags].concat(),
        )
        .json();
        report["before"]["nodes"].as_u64().unwrap() - report["after"]["nodes"].as_u64().unwrap()
    };
    assert_eq!(
        [
            nodes(&["--rewrite-limit", "0"]),
            nodes(&["--rewrite-limit", "1"]),
            nodes(&[])
        ],
        [0, 1, 2]
    );
    assert_eq!(nodes(&["--skip", "cse"]), 1);
}

#[test]
fn passes_are_listed_with_their_options() {
    Folder::new()
        .run(&["passes"])
        .exits(0)
        .says("max_nodes")
        .says("liveness")
        .says("arena");
}

#[test]
fn values_without_elements_are_the_same_however_they_were_computed() {
    let folder = Folder::new();
    let text =
        r#"(inputs: [(name: "x", type: "f32[0, 3]")], nodes: [(op: "Neg", in: ["x"], out: ["y"])], outputs: ["y"])"#;
    folder
        .write("neg.ron", text)
        .write("exp.ron", text.replace("Neg", "Exp"));
    folder.run(&["verify", "neg.ron", "exp.ron"]).exits(0).says("proved");
}

#[test]
fn one_file_of_a_command_does_not_replace_another() {
    let folder = Folder::new();
    let clashes: [(_, &[_]); 4] = [
        ("opt", &["-o", "a.json", "--save-report", "./a.json"]),
        ("opt", &["--profile", "a.json", "--save-report", "a.json"]),
        ("run", &["--profile", "a.json", "--trace", "a.json"]),
        ("run", &["--outputs", "-"]),
    ];
    for (command, flags) in clashes {
        tour(&folder, command, flags).exits(2).says("another use for it");
    }
    assert_eq!(folder.path("").read_dir().unwrap().count(), 0);
}
