//! The files of every release still open, and those of a later one are refused.
//!
//! Each folder of `tests/released` has the scripts that made it: `write.sh` wrote its files, and `read.sh` put what it
//! found in them into `read/`. The crate in `plugin` and `script.py` are programs of that time, which run with the other
//! tests. Nothing there changes after its release.

use crate::common::{Folder, repo};

#[test]
fn a_file_of_a_later_release_asks_for_an_upgrade() {
    let folder = Folder::new();
    let tour = repo("examples/tour.ron");
    let ron = "(novel: [1], version: 2)";
    let json = r#"{"novel": [1], "version": 2}"#;
    let marked = format!(r#"(metadata: {{"onnx.graph.lowtide": {json:?}}}, outputs: [])"#);
    folder
        .write("marked.ron", marked)
        .run(&["opt", "marked.ron", "-p", "", "-o", "later.onnx"])
        .exits(0);
    folder
        .write("later.ron", ron)
        .write("later.json", json)
        .write("graphs/lowtide.ron", ron);
    folder.write("report.json", r#"{"version": 2, "before": {"peak_memory_usage": []}}"#);
    let commands: [&[&str]; 7] = [
        &["report", "later.ron"],
        &["report", "later.json"],
        &["report", "later.onnx"],
        &["diff", "report.json", &tour],
        &["opt", &tour, "--profile", "later.json"],
        &["opt", &tour, "--plugin", "later.ron"],
        &["snapshot", "graphs"],
    ];
    for command in commands {
        folder
            .run(command)
            .exits(2)
            .says("has format version 2")
            .says("upgrade lowtide");
    }
    folder
        .write("graphs/lowtide.ron", "(version: 1)")
        .write("graphs/g.ron", "(outputs: [])");
    folder.write("rules.ron", "(version: 1, rules: [])");
    folder
        .run(&["snapshot", "graphs", "--update", "--plugin", "rules.ron"])
        .exits(0);
}

#[cfg(unix)]
mod stored {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use lowtide::profile::ExecutionProfile;
    use serde_json::Value;

    use super::*;

    fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries: Vec<_> = std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect();
        assert!(!entries.is_empty());
        entries
    }

    fn releases() -> impl Iterator<Item = PathBuf> {
        entries(repo("tests/released")).into_iter().filter(|path| path.is_dir())
    }

    /// Runs a release's script on a copy of its folder. Gives each file in `results` as it was, and as it is now.
    fn rerun(release: &Path, script: &str, results: &str) -> Vec<(PathBuf, [Vec<u8>; 2])> {
        let folder = Folder::new();
        folder
            .shell(&format!(
                "set -ex; cp -R {release:?}/. .; rm -r {results}; . ./{script}"
            ))
            .exits(0);
        let both = |old: PathBuf| {
            let new = folder.path(results).join(old.file_name().unwrap());
            (
                old.clone(),
                [old, new].map(|path| std::fs::read(&path).unwrap_or_else(|_| panic!("{path:?} is gone"))),
            )
        };
        entries(release.join(results)).into_iter().map(both).collect()
    }

    /// Each number, string, truth value and null, with the way to it. `mark` stands for a position in a list.
    fn leaves(json: &Value, way: &str, mark: fn(usize) -> String) -> Vec<(String, Value)> {
        let children: Vec<_> = match json {
            Value::Array(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| (mark(index), item))
                .collect(),
            Value::Object(entries) => entries.iter().map(|(key, value)| (key.clone(), value)).collect(),
            leaf => return vec![(way.into(), leaf.clone())],
        };
        let inner = children
            .into_iter()
            .flat_map(|(key, child)| leaves(child, &format!("{way}/{key}"), mark));
        inner.chain([(way.into(), Value::Null)]).collect()
    }

    /// All that a JSON file says, but for its version.
    fn facts(json: &Value) -> BTreeSet<String> {
        let leaves = leaves(json, "", |index| index.to_string())
            .into_iter()
            .filter(|(way, _)| way != "/version");
        leaves.map(|(way, leaf)| format!("{way} = {leaf}")).collect()
    }

    /// The keys of a JSON file, and the kinds of their values.
    fn keys(json: &Value) -> BTreeSet<String> {
        let kind = |(way, leaf): (String, Value)| match leaf {
            Value::Number(_) => [format!("{way}: number"), way],
            Value::String(_) => [format!("{way}: string"), way],
            Value::Bool(_) => [format!("{way}: bool"), way],
            _ => [way.clone(), way],
        };
        let mut leaves = leaves(json, "", |_| "*".into());
        // Whether there are any depends on measured times.
        leaves.retain(|(way, _)| !way.ends_with("/recommendations/*"));
        leaves.into_iter().flat_map(kind).collect()
    }

    #[track_caller]
    fn assert_keeps(path: &Path, files: [Vec<u8>; 2], contents: fn(&Value) -> BTreeSet<String>) {
        let [old, new] = files.map(|bytes| contents(&serde_json::from_slice(&bytes).unwrap()));
        let lost: Vec<_> = old.difference(&new).collect();
        assert!(lost.is_empty(), "{} has lost {lost:#?}", path.display());
    }

    #[test]
    fn every_file_opens_whole() {
        for release in releases() {
            for (path, files) in rerun(&release, "read.sh", "read") {
                match path.extension() {
                    Some(extension) if extension == "json" => assert_keeps(&path, files, facts),
                    _ => assert!(files[0] == files[1], "{} has changed", path.display()),
                }
            }
            // No command shows all of a profile.
            let path = release.join("profile.json");
            let stored = std::fs::read_to_string(&path).unwrap();
            let again = ExecutionProfile::from_json(&stored).unwrap().to_json().unwrap();
            assert_keeps(&path, [stored.into(), again.into()], facts);
        }
    }

    #[test]
    fn every_flag_is_still_taken_and_every_key_is_still_reported() {
        for (path, files) in releases().flat_map(|release| rerun(&release, "write.sh", "reports")) {
            assert_keeps(&path, files, keys);
        }
    }
}

#[test]
fn a_classical_model_that_was_stored_with_opaque_types_opens() {
    let text = r#"(inputs: [(name: "x", type: "f32[5, 2]")], outputs: ["s"],
        nodes: [(op: "ai.onnx.ml.Scaler", in: ["x"], out: ["s"], types: ["opaque[40]"])])"#;
    Folder::new().run_with_input(&["opt", "-"], text).exits(0);
}
