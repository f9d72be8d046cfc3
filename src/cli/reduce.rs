//! `lowtide reduce`.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use clap::Args;
use lowtide_core::ir::{Graph, Sizes};
use lowtide_core::{Error, Result, ensure};
use lowtide_formats::files::require_writable;
use lowtide_formats::{Format, GraphFile, write_graph};
use lowtide_report::counted;
use lowtide_report::document::Line;
use tempfile::TempDir;

use super::output::{note, print_lines};
use super::{Answer, Stop};
use crate::reduce::reduce;

/// The lines of its standard error that are shown of a test which refuses the whole graph.
const SHOWN_ERROR_LINES: usize = 10;

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide reduce model.ron --test grep --test-arg MatMul -o tiny.ron  # down to one product

The test gets the path of each candidate as its last argument, in the format of OUT.")]
pub struct Reduce {
    /// The graph, or - for standard input
    file: PathBuf,
    /// A program that exits with 0 for as long as a graph still shows what you are after
    #[arg(long, value_name = "PROGRAM")]
    test: PathBuf,
    /// An argument for the test, before the graph; repeat it for others
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    test_arg: Vec<String>,
    /// Where to write the smallest graph that the test accepts
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

impl Reduce {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        ensure!(
            Format::of(&self.output)?.is_some(),
            "OUT must be a file, whose extension picks the format"
        );
        require_writable(&self.output)?;
        let file = GraphFile::read(&self.file, &Sizes::new())?;
        let folder = TempDir::new().map_err(|error| Error::from(error).within("no temporary folder"))?;
        let candidate = folder.path().join(self.output.file_name().unwrap_or_default());

        write_graph(&file.graph, &candidate)?;
        self.require_acceptance(&candidate)?;
        let mut runs = 1;
        let smallest = reduce(&file.graph, |graph| {
            // The format may have no way to spell a part of what it can spell whole.
            if write_graph(graph, &candidate).is_err() {
                return Ok(false.into());
            }
            runs += 1;
            Ok(self.ask(&candidate)?.status.success().into())
        })?;
        file.write_successor(&smallest, &self.output)?;
        self.sum_up(&file.graph, &smallest, runs)?;
        Ok(Answer::Yes)
    }

    fn ask(&self, graph: &Path) -> Result<Output> {
        // A bare name would be looked up on the PATH alone.
        let program = if self.test.is_file() {
            Path::new(".").join(&self.test)
        } else {
            self.test.clone()
        };
        let mut command = Command::new(program);
        command
            .args(&self.test_arg)
            .arg(graph)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        command.output().map_err(|error| {
            Error::from(error)
                .within(format!("cannot run {}", self.test.display()))
                .with_help("the test is one executable program, and --test-arg gives it arguments")
        })
    }

    fn require_acceptance(&self, whole: &Path) -> Result<()> {
        let Output { status, stderr, .. } = self.ask(whole)?;
        if status.success() {
            return Ok(());
        }
        let messages = String::from_utf8_lossy(&stderr);
        let lines: Vec<_> = messages.lines().map(|line| format!("  {line}")).collect();
        let error = Error::new(format!(
            "{} does not accept {} as it is: it ended with {status}",
            self.test.display(),
            self.file.display()
        ));
        Err(error
            .with_details(&lines[lines.len().saturating_sub(SHOWN_ERROR_LINES)..])
            .with_help("the test must exit with 0 on the graphs that you are after, as lowtide writes them"))
    }

    fn sum_up(&self, whole: &Graph, smallest: &Graph, runs: usize) -> Result<()> {
        if smallest.node_count() == 0 {
            note("the test accepts a graph without any node; it may not be looking at the graph");
        }
        print_lines(&[Line::from(format!(
            "{}: {} of {}, after {} of the test.",
            self.output.display(),
            smallest.node_count(),
            counted(whole.node_count(), "node"),
            counted(runs, "run")
        ))])
    }
}
