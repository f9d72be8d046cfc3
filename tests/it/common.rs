//! Running the binary as a user would, and the library on graphs given as text.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lowtide::ir::Graph;
use lowtide::pass::{Manager, Outcome, Registry};
use lowtide::{GraphFile, Settings};

/// A path within the repository.
pub fn repo(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// The seeds of a randomized test: `count` of them, unless `LOWTIDE_SEEDS` gives another count or a range, as `500..600`.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("LOWTIDE_SEEDS") else {
        return 0..count;
    };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    start.parse().unwrap()..end.parse().unwrap()
}

/// An empty folder in which the binary runs.
pub struct Folder(tempfile::TempDir);

/// What a run of the binary came to.
#[derive(Debug)]
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(Path::new(env!("CARGO_BIN_EXE_lowtide")));
        command
            .args(args)
            .current_dir(self.0.path())
            .env("TMPDIR", self.0.path())
            .env_remove("RUST_BACKTRACE")
            .env_remove("CLICOLOR_FORCE")
            .env_remove("COLUMNS")
            .env_remove("NO_COLOR")
            .env_remove("CI");
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        self.run_with_input(args, "")
    }

    pub fn run_with_input(&self, args: &[&str], input: &str) -> Run {
        let mut command = self.command(args);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The binary may end without reading it.
        _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child.wait_with_output().unwrap().into()
    }

    /// Runs a line of `sh`, in which `lowtide` is the binary.
    #[cfg(unix)]
    pub fn shell(&self, line: &str) -> Run {
        let script = format!(r#"lowtide() {{ "$0" "$@"; }}; {line}"#);
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script, env!("CARGO_BIN_EXE_lowtide")])
            .current_dir(self.0.path())
            .output()
            .unwrap()
            .into()
    }
}

impl From<std::process::Output> for Run {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Run {
    /// Demands this exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Demands that this text is on standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let is_said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(is_said, "`{text}` is not in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }
}

#[track_caller]
pub fn graph(text: &str) -> Graph {
    GraphFile::parse("test", text, &Default::default())
        .unwrap_or_else(|error| panic!("{error}"))
        .graph
}

/// Runs a pipeline, with the checks that the manager makes after each pass.
#[track_caller]
pub fn optimize(graph: &Graph, pipeline: &str, settings: &Settings) -> Outcome {
    let outcome = Manager::new(&Registry::linked().unwrap(), settings).run(graph, &pipeline.parse().unwrap());
    outcome.unwrap_or_else(|failure| {
        let graph = lowtide::to_text(&failure.graph, lowtide::Format::Ron).unwrap();
        panic!(
            "{}\nin `{pipeline}`, at `{}`, on\n{graph}",
            failure.error, failure.pipeline
        )
    })
}
