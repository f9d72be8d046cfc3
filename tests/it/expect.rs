//! Snapshots are compared by their facts, and `expect` asserts single properties.

use crate::common::{Folder, Run, repo};

const CHAIN: &str = r#"Graph(inputs: [(name: "x", type: "f32[256]")], outputs: ["y"], nodes: [
    (op: "Relu", in: ["x"], out: ["a"], cost: 100),
    (op: "Neg", in: ["x"], out: ["unused"], cost: 100),
    (op: "Exp", in: ["a"], out: ["y"], cost: 100),
])"#;

fn expecting(folder: &Folder, expect: &str, flags: &[&str]) -> Run {
    let config = format!(r#"(passes: "dce,cse,in-place,place", budget: "50%", expect: ({expect}))"#);
    folder.write("graphs/g.ron", CHAIN).write("graphs/lowtide.ron", config);
    folder.run(&[&["snapshot", "graphs"], flags].concat())
}

#[test]
fn each_expectation_holds_at_its_limit_and_fails_past_it_whatever_the_snapshot() {
    let folder = Folder::new();
    let pairs = [
        ("peak_at_most", r#""1KiB""#, "1023"),
        ("peak_at_most", r#""34%""#, r#""33%""#),
        ("arena_at_most", "1024", r#""0.9KiB""#),
        ("cost_at_most", "2e2", "199.5"),
        ("cost_at_most", r#""67%""#, r#""66%""#),
        ("budget_met", "true", "false"),
        ("acted", r#"["dce"]"#, r#"["cse"]"#),
        ("not_acted", r#"["cse", "chunk"]"#, r#"["dce"]"#),
        ("absent", r#"["Neg"]"#, r#"["Exp"]"#),
        ("present", r#"["Exp"]"#, r#"["Neg"]"#),
    ];
    for (key, met, unmet) in pairs {
        expecting(&folder, &format!("{key}: {met}"), &["--update"]).exits(0);
        for flags in [&[][..], &["--update"]] {
            let run = expecting(&folder, &format!("{key}: {unmet}"), flags).exits(1);
            run.says(&format!("unmet: g.ron: {key}: ")).says("1 unchanged");
        }
    }
    let typos = [
        ("peak_at_mots: 1", "did you mean `peak_at_most`?"),
        (r#"acted: ["in-plaec"]"#, "did you mean `in-place`?"),
        (r#"absent: ["Rellu"]"#, "did you mean `Relu`?"),
        (r#"verdict: "prooved""#, "did you mean `proved`?"),
    ];
    for (expect, help) in typos {
        expecting(&folder, expect, &[]).exits(2).says(help);
    }
}

#[test]
fn a_verdict_is_met_by_a_stronger_one_and_the_nearest_expectation_wins() {
    let folder = Folder::new();
    let rewritten = std::fs::read(repo("tests/graphs/rewrite/acts_on_linear_attention.ron")).unwrap();
    folder.write("graphs/a.ron", CHAIN).write("graphs/loose.ron", rewritten);
    let run = |graphs: &str| {
        let config = format!(r#"(passes: "rewrite", expect: (verdict: "proved"), graphs: {{{graphs}}})"#);
        folder.write("graphs/lowtide.ron", config);
        folder.run(&["snapshot", "graphs", "--update"])
    };
    run("")
        .exits(1)
        .says("loose.ron: verdict: the results are tested, not proved");
    run(r#""*.ron": (expect: (verdict: "tested"))"#).exits(0);
    run(r#""*": (expect: (verdict: "tested")), "loose.ron": (expect: (verdict: "reordered"))"#).exits(1);
    run(r#""tight*": ()"#).exits(2).says("unknown graph `tight*`");
}

/// The snapshots of the first release, with one change to one of them.
fn released(name: &str, old: &str, new: &str, flags: &[&str]) -> Run {
    let folder = Folder::new();
    let snapshots = ["snapshots/other.ron.snap", "snapshots/timed.ron.snap"];
    for file in ["lowtide.ron", "other.ron", "timed.ron"].into_iter().chain(snapshots) {
        let text = std::fs::read_to_string(repo(&format!("tests/released/0.1/review/{file}"))).unwrap();
        folder.write(file, text);
    }
    let path = format!("snapshots/{name}.ron.snap");
    assert!(folder.read(&path).contains(old));
    let changed = folder.read(&path).replace(old, new);
    let run = folder.write(&path, &changed).run(&[&["snapshot", "."], flags].concat());
    assert_eq!(folder.read(&path), changed);
    run
}

#[test]
fn words_in_a_stored_snapshot_make_no_difference_and_figures_do() {
    let rewordings = [
        ("are proved the same", "are alike"),
        ("2 buffers reused", "two reused"),
        ("must outlast the graph", "is kept"),
        ("lower bound: 576", "lower bound: 512"),
        (r#"out: ["once"],"#, r#"out: ["once"],  scope: "stem","#),
    ];
    for (old, new) in rewordings {
        released("timed", old, new, &["--update"]).exits(0).says("2 unchanged");
    }
    let facts = [
        ("nodes: 6 -> 6", "nodes: 6 -> 5"),
        ("4096, met", "4095, met"),
        ("in-place -192", "in-place -191"),
        ("256 once", "255 once"),
        (r#""y": 512"#, r#""y": 384"#),
    ];
    for (old, new) in facts {
        released("timed", old, new, &[]).exits(1).says("changed: timed.ron");
    }
}

#[test]
fn another_plan_for_the_same_graph_is_put_down_to_the_tool() {
    let change = |old, new| released("other", old, new, &[]).exits(1);
    change("-> 1088", "-> 1200")
        .says("it is the tool that changed")
        .says("a better plan");
    change("-> 1088", "-> 1000").says("a worse plan");
    assert!(!change("1536 -> 1088", "1600 -> 1200").stdout.contains("the tool"));
}

#[test]
fn a_single_file_is_held_to_the_snapshot_and_the_settings_of_its_folder() {
    let folder = Folder::new();
    folder.write("graphs/lowtide.ron", r#"(passes: "dce")"#);
    folder.write("graphs/a.ron", CHAIN).write("graphs/deep/b.ron", CHAIN);
    folder
        .run(&["snapshot", "graphs/a.ron", "--update"])
        .exits(0)
        .says("1 added");
    folder.run(&["snapshot", "graphs/deep/b.ron", "--update"]).exits(0);
    folder.run(&["snapshot", "graphs"]).exits(0).says("2 unchanged");

    folder.write("graphs/a.ron", CHAIN.replace("256", "512"));
    folder
        .run(&["snapshot", "graphs/a.ron", "graphs/deep/b.ron"])
        .exits(1)
        .says("1 unchanged, 1 changed");
    let mut from_within = folder.command(&["snapshot", "b.ron", "--update"]);
    Run::from(from_within.current_dir(folder.path("graphs/deep")).output().unwrap())
        .exits(0)
        .says("Snapshots: 1 unchanged.");
    folder
        .run(&["snapshot", "graphs/lowtide.ron"])
        .exits(2)
        .says("neither a graph file nor a folder");
}
