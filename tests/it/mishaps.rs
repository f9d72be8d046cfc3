//! A killed process, a full disk, a closed pipe or a slip in a path leaves every file as it was.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;

use crate::common::Folder;

const GRAPH: &str = r#"Graph(
    inputs: [(name: "x", type: "f32[4096]")],
    weights: [(name: "w", type: "f32[4096]", file: "w.json")],
    nodes: [(op: "Add", in: ["x", "w"], out: ["y"])],
    outputs: ["y"],
)"#;

fn prepared() -> Folder {
    let folder = Folder::new();
    folder.write("g.ron", GRAPH).write("w.json", [7; 16384]);
    folder.run(&["opt", "g.ron", "-p", "", "-o", "g.json"]).exits(0);
    folder
}

fn contents(folder: &Folder, within: &str) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    let entries = folder.path(within).read_dir().unwrap().map(Result::unwrap);
    entries
        .filter_map(|entry| Some((entry.file_name(), std::fs::read(entry.path()).ok()?)))
        .collect()
}

/// A cap on the size of files fails a write midway. Unless it is ignored, its signal ends the process right there.
#[test]
fn a_write_that_fails_or_is_interrupted_leaves_nothing() {
    let folder = prepared();
    let rows: String = (0..200).map(|n| format!("b{n},{n},{},8\n", n + 1)).collect();
    folder
        .write("b.csv", format!("id,lower,upper,size\n{rows}"))
        .write("out/g.onnx", "old")
        .write("out/o.npz", "old");
    let before = contents(&folder, "out");
    let commands = [
        "opt g.ron -o out/g.onnx",
        "report g.ron --save-report out/r.html",
        "run g.ron --outputs out/o.npz",
        "place b.csv -o out/b.csv",
    ];
    for command in commands {
        folder
            .shell(&format!("ulimit -f 1; trap '' XFSZ; lowtide {command}"))
            .exits(2)
            .says("cannot write out/");
        folder
            .shell(&format!("ulimit -f 1; ulimit -c 0; lowtide {command}; kill -l $?"))
            .says("XFSZ");
        assert_eq!(contents(&folder, "out"), before, "{command}");
    }
}

#[test]
fn old_weights_stay_until_the_new_graph_is_written_too() {
    let folder = prepared();
    folder.write(
        "g.ron",
        GRAPH.replace("Graph(", &format!(r#"Graph(name: "{}","#, "n".repeat(100_000))),
    );
    let before = contents(folder.write("out/g.ron", "old").write("out/g.ron.data", "old"), "out");
    folder
        .shell("ulimit -f 64; trap '' XFSZ; lowtide opt g.ron -o out/g.ron")
        .exits(2)
        .says("cannot write out/g.ron:");
    assert_eq!(contents(&folder, "out"), before);
}

#[test]
fn a_closed_pipe_is_no_fault_and_a_full_device_is_one() {
    let folder = prepared();
    for command in [
        "report g.ron",
        "opt g.ron -o -",
        "run g.ron",
        "sweep g.ron",
        "passes",
        "--help",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut closed = folder.command(&command.split(' ').collect::<Vec<_>>());
        assert!(
            closed
                .stdout(writer.try_clone().unwrap())
                .stderr(writer)
                .status()
                .unwrap()
                .success(),
            "{command}"
        );
    }
    folder
        .shell("lowtide report g.ron > /dev/full")
        .exits(2)
        .says("cannot write to standard output");
}

#[test]
fn nothing_that_was_read_is_written_over_by_something_else() {
    let folder = prepared();
    // The weight is dead here, so the new graph no longer names its file.
    folder.write("dead.ron", GRAPH.replace(r#"["x", "w"]"#, r#"["x", "x"]"#));
    folder.write("echo.ron", GRAPH.replace(r#"["y"],"#, r#"["x"],"#));
    folder.run(&["run", "echo.ron", "--outputs", "x.npz"]).exits(0);
    let before = contents(&folder, "");
    let commands = [
        "opt g.ron -o w.json",
        "opt dead.ron -o ./w.json",
        "opt g.json --save-report g.json",
        "report g.json --save-report w.json",
        "run g.json --profile ./g.json",
        "run g.json --trace w.json",
        "run g.json --inputs x.npz --outputs x.npz",
    ];
    for command in commands {
        folder
            .shell(&format!("lowtide {command}"))
            .exits(2)
            .says("it holds the");
        assert_eq!(contents(&folder, ""), before, "{command}");
    }
}

#[test]
fn a_graph_may_replace_its_original() {
    let folder = prepared();
    folder.run(&["opt", "g.json", "-o", "g.json"]).exits(0);
    folder.run(&["verify", "g.ron", "g.json", "--numeric"]).exits(0);
    assert_eq!(std::fs::read(folder.path("w.json")).unwrap(), [7; 16384]);
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let folder = prepared();
    let before = contents(&folder, ".");
    folder
        .shell("chmod a-w g.json; lowtide opt g.ron -o g.json")
        .exits(2)
        .says("g.json: it is read-only");
    assert_eq!(contents(&folder, "."), before);
}
