//! Built-in passes and back ends reach nothing that a user's crate cannot.

use crate::common::repo;

/// The crates whose every public item `lowtide` re-exports.
const OPEN: [&str; 3] = ["lowtide-core", "lowtide-ops", "lowtide-formats"];

#[test]
fn passes_and_back_ends_depend_on_the_open_crates_alone() {
    let metadata = std::process::Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let mut checked = 0;
    for package in metadata["packages"].as_array().unwrap() {
        let manifest = std::path::Path::new(package["manifest_path"].as_str().unwrap());
        if !manifest.starts_with(repo("passes")) && !manifest.starts_with(repo("backends")) {
            continue;
        }
        checked += 1;
        for dependency in package["dependencies"].as_array().unwrap() {
            let is_ours = dependency["path"].is_string() && dependency["kind"] != "dev";
            let name = dependency["name"].as_str().unwrap();
            assert!(
                !is_ours || OPEN.contains(&name),
                "{} depends on {name}",
                package["name"]
            );
        }
    }
    assert!(checked >= 4);
}

#[test]
fn the_open_crates_are_exported_whole() {
    let facade = ["src/lib.rs", "src/api.rs"]
        .map(|file| std::fs::read_to_string(repo(file)).unwrap())
        .concat();
    for name in OPEN {
        let export = format!("pub use {}::*;", name.replace('-', "_"));
        assert!(facade.contains(&export), "{export}");
    }
    // A module of the facade hides core's of the same name, so it must export that one in its turn.
    let core = std::fs::read_to_string(repo("core/src/lib.rs")).unwrap();
    for module in core
        .lines()
        .filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
    {
        assert!(
            facade.contains(&format!("pub use lowtide_core::{module}::*;")),
            "{module}"
        );
    }
}
