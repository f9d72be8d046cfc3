//! Bad input exits 2 with the place and the cause, and writes nothing.

use crate::common::{Folder, Run};

const GOOD: &str = r#"Graph(
    inputs: [(name: "x", type: "f32[4, 8]")],
    nodes: [
        (op: "Relu", in: ["x"], out: ["hidden"]),
        (op: "Softmax", in: ["hidden"], out: ["y"], attrs: {"axis": -1}),
    ],
    outputs: ["y"],
)
"#;

fn opt(text: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    let folder = Folder::new();
    let run = folder
        .write("g.ron", text)
        .run(&[&["opt", "g.ron", "-o", "out.ron"], flags].concat());
    assert_eq!(folder.path("out.ron").exists(), run.status < 2);
    run
}

/// `GOOD` with one change is refused at this line and column, in these words.
#[track_caller]
fn refused(old: &str, new: &str, place: &str, words: &[&str]) {
    assert!(GOOD.contains(old));
    let run = opt(GOOD.replacen(old, new, 1), &[])
        .exits(2)
        .says(&format!("g.ron:{place}"))
        .says("^");
    words.iter().fold(run, |run, words| run.says(words));
}

#[test]
fn faults_in_a_graph_are_shown_where_they_are() {
    refused(r#"out: ["hidden"])"#, r#"out: ["hidden")"#, "4:", &["xpected"]);
    refused("inputs:", "opset: 0, inputs:", "2:", &["there is no opset 0"]);
    refused("attrs", "atrs", "5:53", &["atrs", "did you mean `attrs`?"]);
    refused(
        r#"in: ["hidden"]"#,
        r#"in: ["hiden"]"#,
        "5:30",
        &["`hiden` is not defined", "did you mean `hidden`?"],
    );
    refused(
        r#"out: ["y"]"#,
        r#"out: ["hidden"]"#,
        "5:47",
        &["`hidden` is defined twice"],
    );
    refused(
        r#""axis": -1"#,
        r#""axis": -1, "axis": 0"#,
        "5:",
        &["`axis` is repeated"],
    );
    refused(r#"in: ["x"]"#, r#"in: ["y"]"#, "", &["cycle"]);
    refused(
        r#""Softmax", in: ["hidden"], out: ["y"], attrs: {"axis": -1}"#,
        r#""MatMul", in: ["x", "x"], out: ["y"]"#,
        "5:",
        &["MatMul"],
    );
    refused(
        r#"out: ["hidden"]"#,
        r#"out: ["hidden"], types: ["f32[8, 4]"]"#,
        "4:",
        &["f32[8, 4]", "f32[4, 8]"],
    );
    refused("f32[4, 8]", "f32[batch, 8]", "2:32", &["--dim batch="]);
    refused("f32[4, 8]", "f32[4294967296, 4294967296]", "2:32", &["64 bits"]);
    refused("f32[4, 8]", "f23[4, 8]", "2:", &["f23"]);
    refused("Graph(", "Graph(version: 2, novelty: 1,", "1:", &["version 2"]);
    refused(r#""axis""#, r#""axes""#, "5:", &["did you mean `axis`?"]);
    refused(r#"outputs: ["y"],"#, "", "8:1", &["missing field `outputs`"]);
    refused("attrs", "may-overwrite", "5:53", &["joined by `_`"]);
    refused(
        r#"out: ["hidden"]"#,
        r#"out: ["hidden"], types: []"#,
        "4:",
        &["one type for each output"],
    );
    refused("Relu", "Rellu", "4:", &["did you mean `Relu`?"]);
}

#[test]
fn independent_faults_are_all_shown_and_those_that_follow_from_them_are_not() {
    let ron = r#"Graph(
        inputs: [(name: "x", type: "f32[4, 8]"), (name: "z", type: "f33[4]")],
        nodes: [
            (op: "Relu", in: ["x"], out: ["a"], atrs: {}),
            (op: "Relu", in: ["a"], out: ["b"]),
            (op: "Add", in: ["x", "nope"], out: ["c"]),
            (op: "MatMul", in: ["x", "x"], out: ["d"]),
            (op: "Add", in: ["d", "z"], out: ["e"]),
            (op: "Neg", in: ["x"], out: ["e"]),
            (op: "Neg", in: ["x"], out: ["f"], workspace: "4 parsecs")
        ],
        outputs: ["b", "c", "f", "g"]
    )"#;
    let mut json = ron.replace("Graph(", "(").replace('(', "{").replace(')', "}");
    for key in [
        "inputs",
        "nodes",
        "outputs",
        "name",
        "type",
        "op",
        "in",
        "out",
        "atrs",
        "workspace",
    ] {
        json = json.replace(&format!("{key}: "), &format!("\"{key}\": "));
    }
    for (name, text) in [("g.ron", ron), ("g.json", &json)] {
        let run = Folder::new().write(name, text).run(&["report", name]).exits(2);
        assert_eq!(run.stderr.matches("error: ").count(), 7, "{}", run.stderr);
        for line in [2, 4, 6, 7, 9, 10, 12] {
            assert!(run.stderr.contains(&format!("{name}:{line}:")), "{}", run.stderr);
        }
    }
    let errors = |text: String| opt(text, &[]).exits(2).stderr.matches("error: ").count();
    assert_eq!(errors(GOOD.replace("inputs", "input")), 1);
    assert_eq!(errors(GOOD.replace(r#"["hidden"]),"#, r#"["hidden"),"#)), 1);
}

#[test]
fn sizes_in_files_take_units() {
    let arena = r#"arena: (bytes: "1KiB", alignment: "64B", offsets: {"x": 0, "hidden": "0.5KiB", "y": 0}), outputs"#;
    let report = opt(GOOD.replace("outputs", arena), &["-p", "", "--format", "json"]).exits(0);
    assert_eq!(report.json()["before"]["arena_bytes"], 1024);
    Folder::new()
        .write("b.csv", "id,lower,upper,size\na,0,1,4KiB\n")
        .run(&["place", "b.csv"])
        .exits(0)
        .says("4,096");
}

#[test]
fn a_dimension_that_is_a_near_miss_is_called_one() {
    let dynamic = GOOD.replace("f32[4, 8]", "f32[batch_size, n]");
    for (typed, meant) in [("batch=2", "batch_size"), ("bacth_size=2", "batch_size"), ("N=2", "n")] {
        opt(&dynamic, &["--dim", typed])
            .exits(2)
            .says(&format!("did you mean `{meant}`?"));
    }
    let in_file = dynamic.replace("inputs", r#"dims: {"bacth_size": 2, "n": 8}, inputs"#);
    opt(in_file, &[])
        .exits(2)
        .says("did you mean `bacth_size` for `batch_size`?");
}

#[test]
fn two_unnamed_dimensions_are_two_unknowns() {
    let text = r#"(
        inputs: [(name: "x", type: "f32[?]"), (name: "w", type: "f32[?]")],
        nodes: [(op: "Relu", in: ["x"], out: ["a"]), (op: "Relu", in: ["w"], out: ["b"])],
        outputs: ["a", "b"],
    )"#;
    opt(text, &[]).exits(2).says("--dim w.0=").says("--dim x.0=");
    opt(text, &["--dim", "x.0=256"]).exits(2).says("--dim w.0=");
    let report = opt(text, &["--dim", "x.0=256", "--dim", "w.0=1", "--format", "json"])
        .exits(0)
        .json();
    assert_eq!(report["before"]["peak_memory_usage"], 2052);
}

#[test]
fn faults_in_flags_are_named() {
    let refused = |flags: &[&str], words| _ = opt(GOOD, flags).exits(2).says(words);
    refused(&["-p", "dce,shedule"], "did you mean `schedule`?");
    refused(&["-p", "fuse{max_node=3}"], "did you mean `max_nodes`?");
    refused(&["-p", "fuse{max_nodes=many}"], "max_nodes");
    refused(&["-p", "fixpoint(dce"], "`)`");
    refused(&["--skip", "inplace"], "did you mean `in-place`?");
    refused(&["--print-after", "plase"], "did you mean `place`?");
    refused(&["--budget", "lots"], "512MiB");
    refused(&["--budget", "0.5"], "60%");
    refused(&["--budget", "-5%"], "-5%");
    refused(&["--dim", "batch=2"], "batch");
    refused(&["--target", "arenna"], "did you mean `arena`?");
    refused(&["--align", "0"], "alignment");
}

#[test]
fn files_that_are_no_graphs_are_refused() {
    for text in [
        &b""[..],
        b"\0\x01\x02\xff",
        b"[1, 2]",
        &GOOD.as_bytes()[..90],
        "(".repeat(100_000).as_bytes(),
    ] {
        opt(text, &[]).exits(2).says("g.ron");
    }
    Folder::new()
        .run(&["report", "missing.ron"])
        .exits(2)
        .says("cannot read missing.ron");
    Folder::new()
        .write("g.ron", GOOD)
        .run(&["opt", "g.ron", "-o", "no/out.ron"])
        .exits(2)
        .says("no/out.ron");
}

#[test]
fn a_file_in_the_place_of_another_is_called_what_it_is() {
    let folder = Folder::new();
    folder
        .write("g.ron", GOOD)
        .write("b.csv", "id,lower,upper,size\na,0,1,8\n");
    let commands: [&[&str]; 7] = [
        &["run", "g.ron", "--profile", "profile.json", "--trace", "trace.json"],
        &["sweep", "g.ron", "--points=2"],
        &["pool", "g.ron"],
        &["diff", "g.ron", "g.ron"],
        &["verify", "g.ron", "g.ron"],
        &["place", "b.csv"],
        &["opt", "g.ron"],
    ];
    for command in commands {
        folder.write(
            "a.json",
            folder.run(&[command, &["--format=json"]].concat()).exits(0).stdout,
        );
        let name = format!("`{}`, not a", command[0]);
        folder
            .run(&["report", "a.json"])
            .exits(2)
            .says("a.json: this is a report of")
            .says(&name);
        folder
            .run(&["opt", "g.ron", "--profile", "a.json"])
            .exits(2)
            .says(&name)
            .says("not a profile");
        if command[0] != "opt" {
            folder
                .run(&["diff", "a.json", "g.ron"])
                .exits(2)
                .says(&name)
                .says("not a graph or a report");
        }
    }
    folder.write("rules.ron", r#"Rules(before: "cse", rules: [])"#);
    for (file, kind) in [
        ("profile.json", "is a profile"),
        ("trace.json", "is a trace"),
        ("rules.ron", "is a rule file"),
    ] {
        folder.run(&["report", file]).exits(2).says(kind);
    }
    folder
        .run(&["test-rules", "g.ron"])
        .exits(2)
        .says("this is a graph, not a rule file");
    folder
        .run(&["run", "g.ron", "--outputs", "out.safetensors"])
        .exits(2)
        .says("writes an .npz");
}

#[test]
fn a_plan_that_is_not_sound_is_refused() {
    let arena = r#"arena: (bytes: 256, offsets: {"x": 0, "hidden": 64, "y": 0}), outputs"#;
    opt(GOOD.replace("outputs", arena), &[])
        .exits(2)
        .says("not sound")
        .says("`hidden` has taken its bytes");
}

#[test]
fn files_as_editors_save_them_are_fine() {
    let clean = opt(GOOD, &[]).exits(0).stdout;
    let utf16: Vec<_> = format!("\u{feff}{GOOD}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let commented = format!("\u{feff}// A comment.\n/* Another. */ {GOOD}").replace('\n', "\r\n");
    for text in [commented.replace('\n', "").into_bytes(), commented.into_bytes(), utf16] {
        assert_eq!(opt(text, &[]).exits(0).stdout, clean);
    }
}

#[test]
fn a_profile_may_be_saved_as_windows_does() {
    let folder = Folder::new();
    folder
        .write("g.ron", GOOD)
        .run(&["run", "g.ron", "--profile", "p.json"])
        .exits(0);
    let marked = format!("\u{feff}{}", folder.read("p.json"));
    for bytes in [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.into_bytes(),
    ] {
        folder
            .write("p.json", bytes)
            .run(&["opt", "g.ron", "--profile", "p.json"])
            .exits(0)
            .says("measured times");
    }
}

#[test]
fn sizes_that_may_follow_from_others_are_not_asked_for_yet() {
    let expand = |n| format!(r#"(op: "Expand", in: ["x", "shape"], out: ["y{n}"]),"#);
    let text = format!(
        r#"(inputs: [(name: "x", type: "f32[past]"), (name: "shape", type: "i64[2]")], nodes: [{}], outputs: ["x"])"#,
        (0..50).map(expand).collect::<String>()
    );
    let run = opt(&text, &[]).exits(2).says("add --dim past=N\n");
    assert_eq!(run.stderr.matches("--dim").count(), 1);
    opt(&text, &["--dim", "past=1"]).exits(2).says("--dim y49.0=N");
}

#[test]
fn nodes_out_of_order_are_sorted_with_a_note() {
    let mut lines: Vec<_> = GOOD.lines().collect();
    lines.swap(3, 4);
    opt(lines.join("\n"), &[]).exits(0).says("have been sorted");
}
