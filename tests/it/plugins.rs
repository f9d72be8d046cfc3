//! Rule files and programs as passes, and the guide to them.

use crate::common::{Folder, repo};

const GRAPH: &str = r#"Graph(
    inputs: [(name: "x", type: "f32[256]")],
    nodes: [(op: "Relu", in: ["x"], out: ["a"]), (op: "Relu", in: ["a"], out: ["b"]), (op: "Exp", in: ["b"], out: ["y"])],
    outputs: ["y"],
)"#;

const RELU_RULE: &str = r#"Rules(rules: [(name: "relu-twice", from: "Relu(Relu(?x))", to: "Relu(?x)")])"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("g.ron", GRAPH);
    folder
}

#[test]
fn the_guide_shows_the_examples_as_they_are() {
    let read = |path: &str| std::fs::read_to_string(repo(path)).unwrap().replace("\r\n", "\n");
    let guide = read("docs/plugins.md");
    let in_crate =
        ["Cargo.toml", "src/lib.rs", "src/main.rs", "tests/snapshots.rs"].map(|file| format!("stash/{file}"));
    for file in in_crate
        .iter()
        .map(String::as_str)
        .chain(["model.ron", "kernels.ron", "strip.py", "linger.py"])
    {
        let block = format!("\n{}```\n", read(&format!("examples/plugins/{file}")));
        assert!(guide.contains(&block), "docs/plugins.md does not show {file} as it is");
    }
    let guide = read("docs/backends.md");
    for file in ["target", "ops", "preempt", "listing", "header"] {
        let block = format!("\n{}```\n", read(&format!("examples/plugins/wren/src/{file}.rs")));
        assert!(
            guide.contains(&block),
            "docs/backends.md does not show {file}.rs as it is"
        );
    }
}

#[test]
fn a_rule_file_is_listed_takes_its_place_and_has_options() {
    let folder = Folder::new();
    let rules = repo("examples/plugins/kernels.ron");
    let model = std::fs::read_to_string(repo("examples/plugins/model.ron")).unwrap();
    folder.write("model.ron", model.replace("debug.Check", "Identity"));
    let listing = folder.run(&["passes", "--plugin", &rules]).exits(0);
    listing.says(&rules).says("option max_head=128").says("cse,kernels,");

    let opt = |flags: &[&str]| {
        folder
            .run(&[&["opt", "model.ron", "-o", "-", "--plugin", &rules], flags].concat())
            .exits(0)
    };
    opt(&["--remarks"])
        .says("acme.FlashAttention")
        .says(r#""head": 64"#)
        .says("mixed: rewritten by flash-attention");
    for flags in [
        &["-p", "cse,kernels{max_head=32}"][..],
        &["-p", "cse,kernels{skip=flash-attention}"],
        &["--exact"],
    ] {
        assert!(!opt(flags).stdout.contains("FlashAttention"), "{flags:?}");
    }
    let run = folder.run(&["opt", "model.ron", "--plugin", &rules, "-p", "kernels{max_hed=1}"]);
    run.exits(2).says("did you mean `max_head`?");
}

#[test]
fn a_plugin_without_a_place_runs_only_where_it_is_named() {
    let folder = folder();
    folder.write("relu.ron", RELU_RULE);
    folder
        .run(&["opt", "g.ron", "--plugin", "relu.ron"])
        .exits(0)
        .says("runs only if -p names it");
    let report = folder
        .run(&[
            "opt",
            "g.ron",
            "--plugin",
            "relu.ron",
            "-p",
            "fixpoint(relu)",
            "--format",
            "json",
        ])
        .json();
    assert_eq!(report["after"]["nodes"], 2);
    folder
        .run(&["opt", "g.ron", "-p", "relu"])
        .exits(2)
        .says("needs --plugin");
}

#[test]
fn two_passes_with_one_name_are_an_error() {
    let folder = folder();
    folder
        .write("a/relu.ron", RELU_RULE)
        .write("b/relu.ron", RELU_RULE)
        .write("dce.ron", RELU_RULE);
    let run = folder.run(&["passes", "--plugin", "a/relu.ron", "--plugin", "b/relu.ron"]);
    run.exits(2)
        .says("two passes are named `relu`: one from a/relu.ron and one from b/relu.ron");
    folder
        .run(&["passes", "--plugin", "dce.ron"])
        .exits(2)
        .says("one from lowtide-passes and one from dce.ron");
}

#[test]
fn snapshots_run_plugins_and_pass_over_their_files() {
    let folder = folder();
    folder
        .write("relu.ron", RELU_RULE)
        .write("lowtide.ron", r#"Snapshots(passes: "relu")"#);
    folder
        .run(&["snapshot", ".", "--update", "--plugin", "relu.ron"])
        .exits(0);
    assert!(folder.read("snapshots/g.ron.snap").contains("nodes: 3 -> 2"));
}

#[cfg(unix)]
mod programs {
    use super::*;
    use crate::common::Run;

    /// A folder with the graph and a shell script called `plug`.
    fn with_script(body: &str) -> Folder {
        let folder = folder();
        folder.write("source", format!("#!/bin/sh\n{body}\n"));
        // A file that this process wrote could still be open in another test's child, and then cannot be run.
        let mut install = std::process::Command::new("install");
        assert!(
            install
                .arg(folder.path("source"))
                .arg(folder.path("plug"))
                .status()
                .unwrap()
                .success()
        );
        folder
    }

    fn opt(folder: &Folder, pipeline: &str) -> Run {
        folder.run(&[
            "opt",
            "g.ron",
            "--plugin",
            "plug",
            "-p",
            pipeline,
            "-o",
            "out.ron",
            "--remarks",
        ])
    }

    #[test]
    fn a_program_gets_its_options_and_makes_remarks() {
        let folder = with_script(
            r#"# lowtide-plugin: {"about": "swaps an op", "after": "dce", "options": {"to": "Abs", "n": 2}}
            echo "y: got $*" >&2; sed "s/Exp/${2#--to=}/""#,
        );
        folder
            .run(&["passes", "--plugin", "plug"])
            .exits(0)
            .says("swaps an op")
            .says("dce,plug,")
            .says("timeout=30");
        opt(&folder, "fixpoint(plug{to=Neg})")
            .exits(0)
            .says("plug: y: got --n=2 --to=Neg")
            .says("plug changed the arith");
        assert!(folder.read("out.ron").contains("Neg"));
        opt(&folder, "plug{other=1}").exits(2).says("unknown option `other`");
        opt(&folder, "plug{timeout=soon}")
            .exits(2)
            .says("positive number of seconds");
    }

    #[test]
    fn a_program_that_asks_gets_analyses_and_settings() {
        let folder = with_script(
            r#"# lowtide-plugin: {"analyses": ["liveness"]}
            cat > request; cat reply.json"#,
        );
        folder.run(&["opt", "g.ron", "-p", "", "-o", "reply.json"]).exits(0);
        let flags = ["--budget", "1MiB", "--align", "16", "--keep-inputs", "--effort", "low"];
        folder
            .run(&[&["opt", "g.ron", "--plugin", "plug", "-p", "plug"], &flags[..]].concat())
            .exits(0);
        let [request, graph] =
            ["request", "reply.json"].map(|name| folder.read(name).parse::<serde_json::Value>().unwrap());
        assert_eq!(request["graph"], graph);
        let settings = serde_json::json!({
            "target": {"name": "arena", "options": {}},
            "alignment": 16,
            "keep_inputs": true,
            "exact": false,
            "effort": "low",
            "goal": {"bytes": 1 << 20, "cost": null},
        });
        assert_eq!(request["settings"], settings);
        let buffers = request["analyses"]["liveness"].as_array().unwrap();
        let b = buffers.iter().find(|buffer| buffer["name"] == "b").unwrap();
        assert_eq!([&b["bytes"], &b["first"], &b["last"]], [1024, 1, 2]);

        let folder = with_script(r#"# lowtide-plugin: {"analyses": ["livenes"]}"#);
        folder
            .run(&["passes", "--plugin", "plug"])
            .exits(2)
            .says("did you mean `liveness`?");
    }

    #[test]
    fn a_program_stands_in_for_a_built_in_unless_the_target_would_undo_its_work() {
        let folder = with_script(
            r#"# lowtide-plugin: {"instead_of": "place", "decides": "offsets"}
            echo placed >> runs; cat"#,
        );
        let opt = |target| folder.run(&["opt", "g.ron", "--plugin", "plug", "--target", target, "--format=json"]);
        opt("onnxruntime").exits(0);
        assert!(!folder.path("runs").exists());
        assert!(opt("arena").exits(0).json()["after"]["arena_bytes"].is_null());
        assert!(folder.path("runs").exists());

        let folder = with_script(r#"# lowtide-plugin: {"instead_of": "place", "after": "dce"}"#);
        folder
            .run(&["passes", "--plugin", "plug"])
            .exits(2)
            .says("only one place");
    }

    #[test]
    fn sources_and_metadata_follow_the_edits_of_a_program() {
        let folder = with_script(r#"sed 's/, "scope": "head"//; /"value_metadata"/,$!s/"a"/"renamed"/'"#);
        let graph = GRAPH.replace(r#"out: ["y"]"#, r#"out: ["y"], scope: "head""#);
        folder.write(
            "g.ron",
            graph.replace(
                "outputs:",
                r#"value_metadata: {"a": {"k": "1"}, "b": {"k": "2"}}, outputs:"#,
            ),
        );
        opt(&folder, "plug").exits(0);
        let written = folder.read("out.ron");
        assert!(
            written.contains(r#"scope: "head""#) && written.contains(r#""b": {"k": "2"}"#),
            "{written}"
        );
        assert!(
            written.contains("renamed") && !written.contains(r#""k": "1""#),
            "{written}"
        );
    }

    #[test]
    fn a_program_is_run_only_by_a_pipeline() {
        let folder = with_script("touch ran; cat");
        folder.run(&["passes", "--plugin", "plug"]).exits(0);
        folder.run(&["opt", "g.ron", "-p", "plug"]).exits(2);
        folder
            .write("lowtide.ron", r#"Snapshots(plugin: "plug")"#)
            .run(&["snapshot", "."])
            .exits(2);
        assert!(!folder.path("ran").exists());
        opt(&folder, "plug{anything=1}").exits(0).says("proved the same");
        assert!(folder.path("ran").exists());
    }

    #[test]
    fn a_failure_names_the_plugin_shows_its_errors_and_writes_nothing() {
        let failures = [
            ("exit 7", "exit status: 7"),
            ("kill -9 $$", "signal: 9"),
            ("echo garbage", "did not print a valid graph"),
            (r"printf '\377\376\377'", "did not print a valid graph"),
            ("true", "is empty"),
            (
                r#"sed 's/"in": \["a"\]/"in": ["nothing"]/'"#,
                "`nothing` is not defined",
            ),
            ("exec sleep 60", "did not finish within 1s"),
        ];
        for (script, cause) in failures {
            let folder = with_script(&format!("echo last words >&2; {script}"));
            let run = opt(
                &folder,
                if script.contains("sleep") {
                    "plug{timeout=1}"
                } else {
                    "plug"
                },
            )
            .exits(3);
            run.says("the pass `plug` failed")
                .says(cause)
                .says("last words")
                .says("--plugin plug");
            assert!(!folder.path("out.ron").exists());
            assert_eq!(folder.read("g.ron"), GRAPH);
        }
    }

    #[test]
    fn a_program_is_held_to_the_interface_and_to_sound_storage() {
        opt(&with_script(r#"sed 's/"y"/"z"/g'"#), "plug")
            .exits(3)
            .says("broke the graph");
        opt(
            &with_script(r#"sed 's/"a": [0-9][0-9]*/"a": 0/; s/"x": [0-9][0-9]*/"x": 0/'"#),
            "place,plug",
        )
        .exits(3)
        .says("broke the graph");
    }

    #[test]
    fn a_plan_outlives_a_program_only_if_the_steps_do() {
        let folder = with_script("cat");
        opt(&folder, "in-place,place,plug").exits(0);
        assert!(folder.read("out.ron").contains("arena"));
        let folder = with_script(r#"sed 's/"in": \["b"\]/"in": ["x"]/'"#);
        opt(&folder, "in-place,place,plug").exits(0);
        assert!(!folder.read("out.ron").contains("arena") && !folder.read("out.ron").contains("overwrites"));
    }

    #[test]
    fn large_weights_stay_behind_and_come_back() {
        let folder = with_script("tee request | sed s/Add/Sub/");
        let graph = r#"Graph(
            inputs: [(name: "x", type: "i32[1000]")],
            weights: [(name: "w", type: "i32[1000]", data: [DATA])],
            nodes: [(op: "Add", in: ["x", "w"], out: ["y"])],
            outputs: ["y"],
        )"#;
        folder.write("g.ron", graph.replace("DATA", &"12345, ".repeat(1000)));
        opt(&folder, "plug").exits(0);
        assert!(!folder.read("request").contains("12345"));
        assert!(folder.read("out.ron").contains("12345") && folder.read("out.ron").contains("Sub"));
    }

    #[test]
    fn a_file_that_cannot_be_a_plugin_is_bad_input() {
        let folder = with_script(r#"# lowtide-plugin: {"aftr": "dce"}"#);
        folder
            .run(&["passes", "--plugin", "plug"])
            .exits(2)
            .says("unknown field `aftr`");
        folder
            .write("plain.py", "")
            .run(&["passes", "--plugin", "plain.py"])
            .exits(2)
            .says("chmod +x plain.py");
        folder
            .run(&["passes", "--plugin", "absent"])
            .exits(2)
            .says("cannot read absent");
    }
}
