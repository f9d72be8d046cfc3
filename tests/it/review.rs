//! Memory in code review: `snapshot`, `diff`, and reports as Markdown, HTML and DOT.

use serde_json::{Value, json};

use crate::common::{Folder, Run};

/// A graph that peaks at `wide`, with or without `a` held across that peak.
fn block(is_a_held: bool, width: &str) -> String {
    let last_operand = if is_a_held { "a" } else { "c" };
    format!(
        r#"Graph(name: "block", inputs: [(name: "x", type: "f32[{width}]")], nodes: [
            (op: "Relu", in: ["x"], out: ["a"], cost: 100),
            (op: "Exp", in: ["a"], out: ["b"], cost: 100),
            (op: "Concat", in: ["b", "b"], out: ["wide"], attrs: {{"axis": 0}}, cost: 100),
            (op: "ReduceSum", in: ["wide"], out: ["c"], cost: 100),
            (op: "Add", in: ["c", "{last_operand}"], out: ["y"], cost: 100),
        ], outputs: ["y"])"#
    )
}

fn snapshot(folder: &Folder, flags: &[&str]) -> Run {
    folder.run(&[&["snapshot", "graphs"], flags].concat())
}

fn files(folder: &Folder, path: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder.path(path)).unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

#[test]
fn snapshots_are_missing_then_accepted_then_changed_then_stale() {
    let folder = Folder::new();
    folder
        .write("graphs/a.ron", block(false, "256"))
        .write("graphs/deep/b.ron", block(false, "64"));
    let in_ci = folder
        .command(&["snapshot", "graphs"])
        .env("CI", "true")
        .output()
        .unwrap();
    assert_eq!(in_ci.status.code(), Some(1));
    assert_eq!(files(&folder, "graphs"), ["a.ron", "deep"], "nothing is written in CI");

    snapshot(&folder, &[]).exits(1).says("missing: a.ron").says("2 missing");
    assert_eq!(
        files(&folder, "graphs/snapshots"),
        ["a.ron.snap.new", "deep__b.ron.snap.new"]
    );
    snapshot(&folder, &["--update"]).exits(0).says("2 added");
    assert_eq!(files(&folder, "graphs/snapshots"), ["a.ron.snap", "deep__b.ron.snap"]);
    snapshot(&folder, &[]).exits(0).says("2 unchanged");

    let accepted = folder.read("graphs/snapshots/a.ron.snap");
    folder.write("graphs/a.ron", block(true, "256"));
    snapshot(&folder, &[])
        .exits(1)
        .says("changed: a.ron")
        .says("-peak: 3072 ->")
        .says("+peak: 4096 ->");
    assert_eq!(folder.read("graphs/snapshots/a.ron.snap"), accepted);
    folder.write("graphs/a.ron", block(false, "256"));
    snapshot(&folder, &[]).exits(0);
    assert!(
        !folder.path("graphs/snapshots/a.ron.snap.new").exists(),
        "nothing is left to review"
    );

    std::fs::remove_file(folder.path("graphs/a.ron")).unwrap();
    folder.write("graphs/snapshots/someone_elses.snap", "---\n---\n");
    snapshot(&folder, &[]).exits(1).says("stale: a.ron");
    snapshot(&folder, &["--update"]).exits(0).says("1 deleted");
    assert_eq!(
        files(&folder, "graphs/snapshots"),
        ["deep__b.ron.snap", "someone_elses.snap"]
    );
}

/// `cargo insta review` accepts a pending snapshot by loading it and saving it as the accepted one.
#[test]
fn insta_reads_pending_snapshots_and_lowtide_reads_what_insta_writes() {
    let folder = Folder::new();
    let name = "it's #1 & [more].ron";
    folder.write(&format!("graphs/{name}"), block(true, "256"));
    snapshot(&folder, &["--snapshots", "stored"]).exits(1);
    let pending = insta::Snapshot::from_file(&folder.path(&format!("stored/{name}.snap.new"))).unwrap();
    assert_eq!(pending.metadata().source(), Some(name));
    let report = lowtide::snapshots_of(folder.path("graphs")).unwrap().remove(0).text;
    assert_eq!(pending.as_text().unwrap().to_string(), report.trim_end());

    let accepted = format!("stored/{name}.snap");
    pending.save(&folder.path(&accepted)).unwrap();
    snapshot(&folder, &["--snapshots", "stored"]).exits(0);
    folder.write(&accepted, folder.read(&accepted).replace('\n', "\r\n"));
    snapshot(&folder, &["--snapshots", "stored"]).exits(0);
}

#[test]
fn the_folder_says_how_each_graph_is_run() {
    let folder = Folder::new();
    folder.write("graphs/fixed.ron", block(true, "256"));
    folder
        .write("graphs/small.ron", block(true, "n"))
        .write("graphs/large.ron", block(true, "n"));
    let config = r#"(passes: "place", dims: {"n": 16}, graphs: {"large.ron": (dims: {"n": 32}, budget: 100)})"#;
    folder.write("graphs/lowtide.ron", config);
    snapshot(&folder, &["--update"]).exits(0);
    let stored = |name: &str| folder.read(&format!("graphs/snapshots/{name}.ron.snap"));
    assert!(stored("fixed").contains("pipeline: place\n") && !stored("fixed").contains("dim:"));
    assert!(stored("small").contains("dim: n=16\n") && !stored("small").contains("budget"));
    assert!(stored("large").contains("dim: n=32\n") && stored("large").contains("budget: 100, MISSED"));

    snapshot(folder.write("graphs/lowtide.ron", "()"), &[])
        .exits(2)
        .says("each goes into lowtide.ron");
    folder.write("graphs/lowtide.ron", r#"(plugin: "./program")"#);
    snapshot(&folder, &[])
        .exits(2)
        .says("unknown field `plugin`")
        .says("lowtide.ron:1:2");
}

#[test]
fn a_bad_graph_keeps_its_snapshot_and_does_not_hide_the_others() {
    let folder = Folder::new();
    folder
        .write("graphs/a.ron", block(false, "256"))
        .write("graphs/b.ron", block(false, "256"));
    snapshot(&folder, &["--update"]).exits(0);
    folder
        .write("graphs/a.ron", "Graph(nodez: [])")
        .write("graphs/b.ron", block(true, "256"));
    snapshot(&folder, &["--update"])
        .exits(2)
        .says("unknown field `nodez`")
        .says("1 updated, 1 failed");
    assert_eq!(files(&folder, "graphs/snapshots"), ["a.ron.snap", "b.ron.snap"]);

    folder.write("empty/notes.txt", "");
    folder
        .run(&["snapshot", "empty", "--snapshots", "graphs/snapshots", "--update"])
        .exits(2)
        .says("no graph files");
    folder
        .run(&["snapshot", "nowhere"])
        .exits(2)
        .says("cannot read nowhere");
}

#[test]
fn a_size_for_a_folder_must_be_of_some_graph_in_it() {
    let folder = Folder::new();
    folder
        .write("graphs/a.ron", block(false, "256"))
        .write("graphs/deep/b.ron", block(false, "batch"));
    folder.write("graphs/fixed/c.ron", block(false, "256"));
    snapshot(
        folder.write("graphs/lowtide.ron", r#"(dims: {"batch": 8})"#),
        &["--update"],
    )
    .exits(0);
    assert!(!folder.read("graphs/snapshots/a.ron.snap").contains("batch"));
    folder.write("graphs/deep/lowtide.ron", r#"(dims: {"bacth": 2})"#);
    snapshot(&folder, &["--update"])
        .exits(2)
        .says("lowtide.ron: unknown dimension `bacth`")
        .says("mean `batch`?");
}

#[test]
fn a_file_that_is_no_graph_is_to_be_moved_out() {
    let folder = Folder::new();
    folder.write("graphs/a.ron", block(false, "256").replace("Relu", "Rellu"));
    assert!(!snapshot(&folder, &[]).exits(2).stderr.contains("out of the folder"));
    snapshot(folder.write("graphs/config.json", r#"{"layers": 2}"#), &[])
        .exits(2)
        .says("out of the folder");
}

#[test]
fn one_node_in_two_thousand_changes_a_handful_of_lines() {
    let deep = |changed_op: &str| {
        let layer = |n: usize| {
            let x = format!("v{n}");
            let w = "w";
            let op = if n == 250 { changed_op } else { "Relu" };
            [
                json!({"op": "MatMul", "in": [x, w], "out": [format!("a{n}")]}),
                json!({"op": op, "in": [format!("a{n}")], "out": [format!("b{n}")]}),
                json!({"op": "MatMul", "in": [format!("b{n}"), w], "out": [format!("c{n}")]}),
                json!({"op": "Add", "in": [x, format!("c{n}")], "out": [format!("v{}", n + 1)]}),
            ]
        };
        let inputs = json!([{"name": "v0", "type": "f32[8, 64]"}]);
        let weights = json!([{"name": "w", "type": "f32[64, 64]"}]);
        let nodes: Value = (0..500).flat_map(layer).collect();
        json!({"inputs": inputs, "weights": weights, "nodes": nodes, "outputs": ["v500"]}).to_string()
    };
    let folder = Folder::new();
    folder.write("graphs/deep.json", deep("Relu"));
    snapshot(&folder, &["--update"]).exits(0);
    folder.write("graphs/deep.json", deep("Softmax"));
    let diff = snapshot(&folder, &[]).exits(1).stdout;
    let added = diff.lines().filter(|line| line.starts_with("  +")).count();
    assert!((1..=5).contains(&added), "{diff}");
}

#[test]
fn only_a_pipeline_that_the_user_wrote_is_stored() {
    let folder = Folder::new();
    snapshot(folder.write("graphs/a.ron", block(false, "256")), &["--update"]).exits(0);
    assert!(!folder.read("graphs/snapshots/a.ron.snap").contains("pipeline"));
    snapshot(folder.write("graphs/lowtide.ron", r#"(skip: ["dce"])"#), &[]).exits(0);
}

#[test]
fn settings_as_people_type_them_are_taken_or_explained() {
    let folder = Folder::new();
    folder
        .write("graphs/a.ron", block(false, "256"))
        .write("graphs/lowtide.ron", r#"(budget: "90%")"#);
    snapshot(&folder, &["--update"]).exits(0);
    for same in [
        "\u{feff}(\r\n\tbudget: \"90%\", // note\r\n)",
        r#"Snapshots(budget: Some("90%"), passes: None)"#,
    ] {
        snapshot(folder.write("graphs/lowtide.ron", same), &[]).exits(0);
    }
    let faults = [
        ("(budget: 90%)", r#"looks like (budget: "60%""#),
        (r#"budget: "90%""#, "looks like"),
        (r#"(skip: "cse")"#, "looks like"),
        ("(budget: '90%')", "quoted with \", not with '"),
        ("(budget: “90%”)", "not with “"),
        ("(dims:\u{a0}{})", "invisible character here, U+00A0"),
        ("# settings\n()", "`#` starts no comment"),
        (r#"(graphs: {"lowtide.ron": ()})"#, "unknown graph"),
        (
            r#"(graphs: {"a.ron": (graphs: {"a.ron": ()})})"#,
            "cannot have `graphs`",
        ),
    ];
    for (text, cause) in faults {
        snapshot(folder.write("graphs/lowtide.ron", text), &[])
            .exits(2)
            .says(cause)
            .says("lowtide.ron:1:");
    }
}

fn old_and_new() -> Folder {
    let folder = Folder::new();
    folder
        .write("old.ron", block(false, "256"))
        .write("new.ron", block(true, "256"));
    folder
}

#[test]
fn diff_names_the_buffers_that_entered_or_left_the_peak() {
    let folder = old_and_new();
    let text = folder.run(&["diff", "old.ron", "new.ron"]).exits(0).stdout;
    insta::assert_snapshot!(text, @"
    block: the peak grew by 1 KiB (+33.3%)

               old    new  change
      peak   3 KiB  4 KiB  +1 KiB  +33.3%
      nodes      5      5
      cost     500    500

      At the peak (`wide`)
        change           buffer  op    type
        +1 KiB  entered  a       Relu  f32[256]  held until y

      Allocated over the whole graph
        op   old    new   change
        Add  4 B  1 KiB  +1020 B
    ");
    let markdown = folder
        .run(&[
            "diff",
            "new.ron",
            "old.ron",
            "--format",
            "markdown",
            "--fail-above",
            "2%",
        ])
        .exits(0)
        .stdout;
    insta::assert_snapshot!(markdown, @"
    ### `block`: the peak shrank by 1 KiB (-25.0%)

    ✅ Passed: memory grew by no more than 2%.

    |  | old | new | change |  |
    | :-- | --: | --: | --: | --: |
    | peak | 4 KiB | 3 KiB | -1 KiB | -25.0% |
    | nodes | 5 | 5 |  |  |
    | cost | 500 | 500 |  |  |

    **At the peak (`wide`)**

    | change |  | buffer | op | type |  |
    | --: | :-- | :-- | :-- | :-- | :-- |
    | -1 KiB | left | `a` | `Relu` | `f32[256]` | was held until `y` |

    <details><summary>Details</summary>

    **Allocated over the whole graph**

    | op | old | new | change |
    | :-- | --: | --: | --: |
    | `Add` | 1 KiB | 4 B | -1020 B |

    </details>
    ");
    folder
        .run(&["diff", "old.ron", "old.ron"])
        .exits(0)
        .says("the peak is unchanged");
}

#[test]
fn the_changes_at_the_peak_add_up_and_a_new_name_is_not_one() {
    let folder = old_and_new();
    folder
        .write("wider.ron", block(true, "300"))
        .write("renamed.ron", block(false, "256").replace("wide", "broad"));
    let diff = |new| {
        folder
            .run(&["diff", "old.ron", new, "--format", "json"])
            .exits(0)
            .json()
    };
    let sum = |list: &Value, pointer| -> i64 {
        list.as_array()
            .unwrap()
            .iter()
            .map(|entry| entry.pointer(pointer).unwrap().as_i64().unwrap())
            .sum()
    };
    let wider = diff("wider.ron");
    let entered = &wider["at_peak"]["entered"];
    let resized = &wider["at_peak"]["resized"];
    assert_eq!(
        wider["peak_memory_usage"],
        json!({"old": 3072, "new": 4800, "change": 1728})
    );
    assert_eq!(
        (
            sum(entered, "/bytes"),
            sum(resized, "/new/bytes") - sum(resized, "/old/bytes")
        ),
        (1200, 528)
    );

    let at_peak = &diff("renamed.ron")["at_peak"];
    assert_eq!((&at_peak["entered"], &at_peak["left"]), (&json!([]), &json!([])));
    assert_eq!(at_peak["renamed"][0]["new"]["name"], "broad");
}

#[test]
fn fail_above_allows_its_limit_and_not_a_byte_more() {
    let folder = old_and_new();
    for (limit, status) in [
        ("2%", 1),
        ("33.3%", 1),
        ("33.4%", 0),
        ("1023", 1),
        ("1KiB", 0),
        ("0", 1),
        ("-2%", 2),
    ] {
        folder
            .run(&["diff", "old.ron", "new.ron", "--fail-above", limit])
            .exits(status);
    }
    folder
        .run(&["diff", "new.ron", "old.ron", "--fail-above", "0"])
        .exits(0);

    for (name, alignment) in [("tight.json", "64"), ("loose.json", "4096")] {
        folder.write(
            name,
            folder
                .run(&[
                    "opt", "old.ron", "-p", "place", "--align", alignment, "--format", "json",
                ])
                .exits(0)
                .stdout,
        );
    }
    let run = folder
        .run(&["diff", "tight.json", "loose.json", "--fail-above", "2%"])
        .exits(1);
    run.says("FAILED: the arena grew").says("the alignment: 64 → 4096");
}

#[test]
fn fail_above_gates_the_cost_where_it_is_asked_to() {
    let folder = old_and_new();
    folder.write("slow.ron", block(false, "256").replace("cost: 100", "cost: 110"));
    let diff = |limit| folder.run(&["diff", "old.ron", "slow.ron", "--fail-above", limit]);
    diff("0")
        .exits(0)
        .says("the peak is unchanged, but the cost grew (+10.0%)");
    diff("0,cost=10%").exits(0);
    diff("0,cost=9.9%")
        .exits(1)
        .says("FAILED: the cost grew by more than 9.9%");
    diff("cost=1%").exits(1);
    diff("cost=1%,cost=2%").exits(2);
    diff("time=1%").exits(2).says("cost=1%");
}

#[test]
fn diff_takes_reports_graphs_and_pipes_alike() {
    let folder = old_and_new();
    let expected = folder.run(&["diff", "old.ron", "new.ron"]).exits(0).stdout;
    let report = |graph| folder.run(&["report", graph, "--format", "json"]).exits(0).stdout;
    folder
        .write("old.json", report("old.ron"))
        .write("new.json", report("new.ron"));
    folder.run(&["opt", "new.ron", "-p", "", "-o", "graph.json"]).exits(0);
    for pair in [
        ["old.json", "new.json"],
        ["old.json", "new.ron"],
        ["old.ron", "graph.json"],
    ] {
        assert_eq!(
            folder.run(&["diff", pair[0], pair[1]]).exits(0).stdout,
            expected,
            "{pair:?}"
        );
    }
    for piped in ["old.ron", "old.json"] {
        assert_eq!(
            folder
                .run_with_input(&["diff", "-", "new.ron"], &folder.read(piped))
                .exits(0)
                .stdout,
            expected
        );
    }

    folder
        .run(&["diff", "old.json", "new.json", "--dim", "n=2"])
        .exits(2)
        .says("reports that are already made");
    folder.write(
        "later.json",
        report("old.ron").replacen("\"version\": 1", "\"version\": 9", 1),
    );
    folder
        .run(&["diff", "later.json", "new.json"])
        .exits(2)
        .says("upgrade lowtide");
}

#[test]
fn markdown_has_the_figures_first_and_folds_the_details() {
    let run = old_and_new().run(&[
        "opt", "new.ron", "-p", "place", "--budget", "3KiB", "--format", "markdown",
    ]);
    insta::assert_snapshot!(run.exits(1).stdout, @"
    ### `block`: peak 4 KiB

    `block` does not fit in 3 KiB: the best plan found needs 4 KiB while it runs. No memory was saved.

    5 nodes, target arena, inputs reusable.

    |  | before | after |  |
    | :-- | --: | --: | :-- |
    | peak | 4 KiB | 4 KiB | lower bound 2.00 KiB |
    | arena | - | 4 KiB | budget 3 KiB MISSED by 1 KiB; 0.0% fragmentation |
    | cost | 500 | 500 |  |

    **What stands in the way**

    - At the peak, 3 KiB is in use by the node at the peak (`wide` and 1 more).
    - At the peak, 1 KiB is in values that wait for a later node (`a`).

    ```text
      before  ▄▄█▇▅
      after   ▄▄█▇▅
    ```

    **Live at the peak (`wide`)**

    | size | layer or buffer | what | source or last reader |
    | --: | :-- | :-- | :-- |
    | 2 KiB | `wide` | `Concat` `f32[512]` | until `c` |
    | 1 KiB | `a` | `Relu` `f32[256]` | until `y` |
    | 1 KiB | `b` | `Exp` `f32[256]` | until `wide` |

    **What would help**

    - Making views and running nodes in place would save 1020 B (-p in-place).

    <details><summary>Details</summary>

    **Change per pass**

    | pass | peak | change | what it did |
    | :-- | --: | --: | :-- |
    | `place` | 4 KiB | 0 B | 6 buffers placed |

    </details>

    Checked: results are proved the same.
    ");
}

#[test]
fn dot_gives_one_colour_to_each_buffer() {
    let folder = Folder::new();
    folder.write("g.ron", block(false, "256"));
    let dot = folder
        .run(&["opt", "g.ron", "-p", "in-place", "--format", "dot"])
        .exits(0)
        .stdout;
    let colour = |name: &str| {
        let (before, _) = dot.split_once(&format!("\">{name}<br/>")).unwrap();
        before.rsplit_once("bgcolor=\"").unwrap().1
    };
    assert_eq!((colour("a"), colour("b")), (colour("x"), colour("x")));
    assert_ne!(colour("wide"), colour("x"));
    assert_eq!(dot.matches(" -> ").count(), 7);
}

#[test]
fn names_stay_text_in_every_form() {
    let name = "</script><b>|`x`\u{1b}[31m\n# [a](b)\"\\N";
    let graph = |width: u32| {
        let inputs = json!([{"name": format!("{name}{width}"), "type": format!("f32[{width}]")}]);
        let node = json!({"op": name, "in": [inputs[0]["name"]], "out": [name], "types": [inputs[0]["type"]]});
        json!({"name": name, "inputs": inputs, "nodes": [node], "outputs": [name]}).to_string()
    };
    let folder = Folder::new();
    folder.write("old.json", graph(4)).write("new.json", graph(8));
    let forms = [
        ("opt", "text"),
        ("opt", "markdown"),
        ("opt", "html"),
        ("opt", "dot"),
        ("diff", "text"),
        ("diff", "markdown"),
    ];
    for (command, form) in forms {
        let files: &[_] = if command == "diff" {
            &["old.json", "new.json"]
        } else {
            &["new.json"]
        };
        let output = folder
            .run(&[&[command, "--format", form], files].concat())
            .exits(0)
            .stdout;
        assert!(
            !output.contains('\u{1b}') && !output.contains("\n# [a]"),
            "{command} as {form}:\n{output}"
        );
        assert!(
            form == "text" || !output.contains("</script><b>"),
            "{command} as {form}:\n{output}"
        );
    }
}

#[test]
fn a_file_that_is_only_ever_written_is_no_graph_to_snapshot() {
    let folder = Folder::new();
    folder
        .write("graphs/g.ron", block(true, "256"))
        .write("graphs/model.cc", "int x;");
    snapshot(&folder, &["--update"]).exits(0);
    assert_eq!(files(&folder, "graphs/snapshots"), ["g.ron.snap"]);
    folder
        .run(&["report", "graphs/model.cc"])
        .exits(2)
        .says("is only written");
}
