//! The manual's commands run, and its links lead somewhere.

use std::path::{Path, PathBuf};

use crate::common::{Folder, repo};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(repo("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| repo(name).into()));
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

#[cfg(unix)]
#[test]
fn every_command_on_an_example_succeeds() {
    let (binary, mut count) = (env!("CARGO_BIN_EXE_lowtide"), 0);
    for (path, text) in pages() {
        let folder = Folder::new();
        std::os::unix::fs::symlink(repo("examples"), folder.path("examples")).unwrap();
        let commands = text.lines().filter_map(|line| line.trim_start_matches("$ ").strip_prefix("lowtide "));
        for arguments in commands.filter(|arguments| arguments.contains("examples/")) {
            let command = format!("{binary:?} {}", arguments.split(" | ").next().unwrap());
            let run =
                std::process::Command::new("sh").args(["-c", &command]).current_dir(folder.path("")).output().unwrap();
            let said = [run.stdout, run.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).concat();
            assert!(run.status.success(), "{}: lowtide {arguments}\n{said}", path.display());
            count += 1;
        }
    }
    assert!(count > 10);
}

#[test]
fn every_link_to_a_file_leads_to_one() {
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        for link in links.filter(|link| !link.is_empty() && !link.starts_with("http")) {
            assert!(path.with_file_name(Path::new(link)).exists(), "{}: {link}", path.display());
        }
    }
}
