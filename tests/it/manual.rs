//! The manual's commands run, and its links lead somewhere.

use std::path::{Path, PathBuf};

use crate::common::{Folder, repo};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = ["docs", "docs/design"]
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(repo(folder)).unwrap());
    let paths = docs
        .map(|entry| entry.unwrap().path())
        .chain(["README.md", "CONTRIBUTING.md", "bench/planners.md"].map(|name| repo(name).into()));
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages
        .map(|path| {
            (
                path.clone(),
                std::fs::read_to_string(path).unwrap().replace("\r\n", "\n"),
            )
        })
        .collect()
}

#[cfg(unix)]
mod commands {
    use super::*;

    /// Parts of the commands that need more than Rust or would run this test again, and where those run instead.
    const ELSEWHERE: [(&str, &str); 15] = [
        ("measure", "tests/runtimes/test_target.py"),
        ("cd wren", "tests/runtimes/test_manual.py"),
        ("cat plan.h", "tests/runtimes/test_manual.py"),
        ("cargo test", ".ci/run"),
        ("cargo build", "tests/runtimes/run"),
        ("linger.py", "tests/runtimes/test_manual.py"),
        ("strip.py", "tests/runtimes/test_manual.py"),
        ("cd stash", "tests/runtimes/test_manual.py"),
        ("cargo run -- ", "tests/runtimes/test_manual.py"),
        ("cp ../model.ron", "tests/runtimes/test_manual.py"),
        ("python bench/", "by hand: the benchmarks need data from outside"),
        ("cargo fuzz", "by hand; `tests/it/fuzzing.rs` runs the same checks"),
        ("git diff", "by hand"),
        ("gh pr comment", "only on GitHub"),
        ("$GITHUB_STEP_SUMMARY", "only on GitHub"),
    ];

    /// Parts of commands that need another program, and what does their job here.
    const STAND_INS: [(&str, &str); 3] = [
        ("cargo run --release -- ", "lowtide "),
        ("| dot -Tsvg ", ""),
        (
            "git worktree add ../base HEAD^",
            "mkdir ../base && cp -R graphs ../base",
        ),
    ];

    enum Step<'a> {
        /// A file that the page shows, and names in the paragraph before.
        Save { name: &'a str, text: &'a str },
        /// A command, and what the page shows of its output. A line of `…` stands for any lines.
        Run { command: &'a str, shown: &'a str },
    }

    fn steps(page: &str) -> Vec<Step<'_>> {
        let parts: Vec<_> = page.split("\n```").collect();
        parts
            .chunks_exact(2)
            .flat_map(|pair| steps_of_block(pair[0], pair[1]))
            .collect()
    }

    fn steps_of_block<'a>(prose: &'a str, block: &'a str) -> Vec<Step<'a>> {
        let (language, text) = block.split_once('\n').unwrap();
        let quiet = |command| Step::Run { command, shown: "" };
        match language {
            "sh" => text.lines().map(quiet).collect(),
            "console" => {
                let step = |entry: &'a str| match entry.split_once('\n') {
                    Some((command, shown)) if !command.contains("<<") => Step::Run { command, shown },
                    _ => quiet(entry),
                };
                text.strip_prefix("$ ").unwrap().split("\n$ ").map(step).collect()
            }
            // A line without a key is part of a script.
            "yaml" => {
                let script = |line: &'a str| line.strip_prefix("- run: ").or((!line.contains(':')).then_some(line));
                text.lines().map(str::trim).filter_map(script).map(quiet).collect()
            }
            "ron" => {
                let paragraph = prose.trim_end().rsplit("\n\n").next().unwrap();
                let name = paragraph
                    .split('`')
                    .skip(1)
                    .step_by(2)
                    .find(|name| name.ends_with(".ron"));
                name.map(|name| Step::Save { name, text }).into_iter().collect()
            }
            "rust" | "toml" | "python" | "text" => Vec::new(),
            _ => panic!("a block of `{language}` could hide commands; make it `sh` or `console`:\n{text}"),
        }
    }

    /// Does what a page says, in a folder that has only the examples.
    fn follow(page: &str) {
        let folder = Folder::new();
        folder
            .shell(&format!("mkdir home && ln -s {:?} home/examples", repo("examples")))
            .exits(0);
        for step in steps(page) {
            match step {
                Step::Save { name, text } => _ = folder.write(&format!("home/{name}"), text),
                Step::Run { command, .. } if ELSEWHERE.iter().any(|(part, _)| command.contains(part)) => {}
                Step::Run { command, shown } => {
                    let line = STAND_INS
                        .iter()
                        .fold(command.to_owned(), |line, (part, other)| line.replace(part, other));
                    let run = folder.shell(&format!("set -ex; cd home; export HOME=$PWD; {line}"));
                    // Where the output is shown, it may be that of a check that says no.
                    let status = i32::from(run.status == 1 && !shown.is_empty());
                    shown
                        .split('…')
                        .map(str::trim)
                        .fold(run.exits(status), |run, piece| run.says(piece));
                }
            }
        }
    }

    #[test]
    fn every_command_does_what_its_page_shows() {
        std::thread::scope(|scope| {
            for (path, page) in pages() {
                let thread = std::thread::Builder::new().name(path.display().to_string());
                thread.spawn_scoped(scope, move || follow(&page)).unwrap();
            }
        });
    }

    #[test]
    fn every_exception_is_still_needed() {
        let pages = pages();
        let steps: Vec<_> = pages.iter().flat_map(|(_, page)| steps(page)).collect();
        for (part, _) in ELSEWHERE.iter().chain(&STAND_INS) {
            assert!(
                steps
                    .iter()
                    .any(|step| matches!(step, Step::Run { command, .. } if command.contains(part))),
                "{part}"
            );
        }
    }
}

#[test]
fn a_command_within_a_sentence_has_real_flags() {
    for (path, text) in pages() {
        let prose = text
            .split("\n```")
            .step_by(2)
            .flat_map(|prose| prose.split('`').skip(1).step_by(2));
        for command in prose.filter_map(|code| code.strip_prefix("lowtide ")) {
            let words: Vec<_> = command.split_whitespace().collect();
            let help = Folder::new().run(&[words[0], "--help"]).exits(0).stdout;
            for flag in words.iter().filter(|word| word.starts_with('-')) {
                assert!(
                    help.split([' ', ',', '\n']).any(|word| word == *flag),
                    "{}: {command}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn every_link_to_a_file_leads_to_one() {
    for (path, text) in pages() {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next());
        for link in links.filter(|link| !link.is_empty() && !link.starts_with("http")) {
            assert!(
                path.with_file_name(Path::new(link)).exists(),
                "{}: {link}",
                path.display()
            );
        }
    }
}
