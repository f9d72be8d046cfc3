//! Programs as passes: the graph goes in as JSON, and the new graph comes out. `docs/plugins.md` has the protocol.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use lowtide_core::analysis::AnalysisDef;
use lowtide_core::pass::{Context, Options, Pass, PassDef};
use lowtide_core::{Error, Result, bail};
use lowtide_formats::Exchange;
use lowtide_formats::files::read_bytes;
use serde::Deserialize;

use super::{Manifest, request};
use crate::meter::python;

/// What stands before the manifest, anywhere in the file. A program is described without being run.
const MARKER: &[u8] = b"lowtide-plugin:";

/// The option for the seconds that a run may take, with its default.
const TIMEOUT: (&str, &str) = ("timeout", "30");

/// How much more a program may print than twice what it was given.
const MAX_EXTRA_OUTPUT: u64 = 1 << 30;

/// The end of standard error that is read, in bytes, and the lines of it that a failure shows.
const MAX_ERROR_BYTES: u64 = 1 << 20;
const SHOWN_ERROR_LINES: usize = 40;

/// The longest wait between two looks at a running program.
const MAX_PAUSE: Duration = Duration::from_millis(20);

pub(super) fn define(path: &Path) -> Result<PassDef> {
    let manifest = manifest_in(&read_bytes(path)?).map_err(|error| error.within(path.display()))?;
    if !is_executable(path) {
        let error = Error::new(format!(
            "{} is neither a rule file (.ron) nor executable",
            path.display()
        ));
        return Err(error.with_help(format!("if it is a program, run: chmod +x {}", path.display())));
    }
    // A bare name would be looked up on the PATH.
    let program = std::path::absolute(path).map_err(|error| Error::from(error).within(path.display()))?;
    let takes_any = manifest.is_none();
    let manifest = manifest.unwrap_or_default();
    let analyses = manifest.analyses.as_deref().map(find_analyses).transpose();
    let analyses = analyses.map_err(|error| error.within(path.display()))?;
    manifest.define(path, TIMEOUT, takes_any, move |mut options| {
        let seconds = options.remove(TIMEOUT.0).unwrap_or_default();
        let timeout = seconds
            .parse()
            .ok()
            .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let Some(timeout) = timeout.filter(|timeout| !timeout.is_zero()) else {
            bail!("the option `timeout` must be a positive number of seconds, not `{seconds}`");
        };
        Ok(Box::new(Executable {
            program: program.clone(),
            options,
            timeout,
            analyses: analyses.clone(),
        }))
    })
}

fn find_analyses(names: &[String]) -> Result<Vec<&'static AnalysisDef>> {
    names.iter().map(|name| AnalysisDef::named(name)).collect()
}

fn manifest_in(bytes: &[u8]) -> Result<Option<Manifest>> {
    let starts = bytes
        .windows(MARKER.len())
        .enumerate()
        .filter(|(_, window)| *window == MARKER);
    let json = starts
        .map(|(at, _)| bytes[at + MARKER.len()..].trim_ascii_start())
        .find(|rest| rest.starts_with(b"{"));
    let manifest = json.map(|json| Manifest::deserialize(&mut serde_json::Deserializer::from_slice(json)));
    manifest
        .transpose()
        .map_err(|error| Error::new(error).within("in the JSON after `lowtide-plugin:`"))
}

#[cfg(unix)]
fn is_executable(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    path.metadata()
        .is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0)
}

#[cfg(not(unix))]
fn is_executable(_: &Path) -> bool {
    true
}

struct Executable {
    program: PathBuf,
    options: Options,
    timeout: Duration,
    /// `None` for a program that takes the bare graph.
    analyses: Option<Vec<&'static AnalysisDef>>,
}

/// A program's standard streams. They are files, which unlike pipes cannot fill up or be held open by its children.
struct Streams {
    input: File,
    output: File,
    error: File,
}

impl Streams {
    fn new(request: &str) -> std::io::Result<Self> {
        let mut input = tempfile::tempfile()?;
        input.write_all(request.as_bytes())?;
        input.rewind()?;
        Ok(Self {
            input,
            output: tempfile::tempfile()?,
            error: tempfile::tempfile()?,
        })
    }

    fn is_flooded(&self) -> bool {
        let length = |file: &File| file.metadata().map_or(0, |metadata| metadata.len());
        length(&self.output) + length(&self.error) > 2 * length(&self.input) + MAX_EXTRA_OUTPUT
    }
}

/// The end of a file, up to `limit` bytes.
fn tail(mut file: &File, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let start = file.metadata().map(|metadata| metadata.len().saturating_sub(limit));
    let read = start
        .and_then(|start| file.seek(SeekFrom::Start(start)))
        .and_then(|_| file.read_to_end(&mut bytes));
    read.map(|_| bytes)
        .map_err(|error| Error::from(error).within("cannot read its output"))
}

impl Pass for Executable {
    fn run(&self, cx: &mut Context) -> Result<()> {
        let exchange = Exchange::new(cx.graph())?;
        let streams = match &self.analyses {
            Some(wanted) => Streams::new(&request::with_facts(&exchange.request, wanted, cx)?),
            None => Streams::new(&exchange.request),
        };
        let streams = streams.map_err(|error| Error::from(error).within("no temporary file"))?;
        let mut child = self.start(cx, &streams).map_err(|error| {
            let error = Error::from(error).within(format!("cannot run {}", self.program.display()));
            error.with_help(
                "a script must start with a line like #!/usr/bin/env python3, for an interpreter that exists",
            )
        })?;
        let reply = self.wait(&mut child, &streams).and_then(|()| {
            let graph = exchange.reply(&tail(&streams.output, u64::MAX)?);
            graph.map_err(|error| error.within("did not print a valid graph"))
        });
        let messages = String::from_utf8_lossy(&tail(&streams.error, MAX_ERROR_BYTES)?).into_owned();
        let graph = reply.map_err(|error| self.failure(&error, &messages))?;

        for line in messages.lines().filter(|line| !line.trim().is_empty()) {
            relay(cx, line);
        }
        if let Some(graph) = graph {
            cx.rewrite("", |edit| {
                edit.replace_graph(graph);
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// Makes a line of standard error a remark: about a node if it starts with the name of one of its outputs.
fn relay(cx: &Context, line: &str) {
    let about_node = |(at, colon): (usize, &str)| {
        Some((
            cx.graph().producer(cx.graph().find(&line[..at])?)?,
            &line[at + colon.len()..],
        ))
    };
    match line.match_indices(": ").find_map(about_node) {
        Some((node, message)) => cx.remark(node, message),
        None => cx.note(line),
    }
}

/// Windows reads no `#!` line, so there a Python script is handed to its interpreter.
fn launcher(program: &Path, is_on_windows: bool) -> Command {
    let is_python = program
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("py"));
    if !is_on_windows || !is_python {
        return Command::new(program);
    }
    let mut command = Command::new(python());
    command.arg(program);
    command
}

impl Executable {
    fn start(&self, cx: &Context, streams: &Streams) -> std::io::Result<Child> {
        launcher(&self.program, cfg!(windows))
            .args(self.options.iter().map(|(name, value)| format!("--{name}={value}")))
            .env("LOWTIDE_TARGET", cx.settings().target.name())
            .env(
                "LOWTIDE_BUDGET",
                cx.goal().bytes.map(|bytes| bytes.to_string()).unwrap_or_default(),
            )
            .env("LOWTIDE_EXACT", if cx.settings().exact { "1" } else { "" })
            .stdin(streams.input.try_clone()?)
            .stdout(streams.output.try_clone()?)
            .stderr(streams.error.try_clone()?)
            .spawn()
    }

    /// Waits for a clean exit, and stops a program that runs away.
    fn wait(&self, child: &mut Child, streams: &Streams) -> Result<()> {
        let started = Instant::now();
        let error = loop {
            match child.try_wait() {
                Ok(Some(status)) if status.success() => return Ok(()),
                Ok(Some(status)) => bail!("ended with {status}"),
                Err(error) => break Error::from(error).within("cannot be waited for"),
                Ok(None) if streams.is_flooded() => break Error::new("printed over 1 GiB too much, and was stopped"),
                Ok(None) if started.elapsed() > self.timeout => {
                    let error = Error::new(format!("did not finish within {:?}, and was stopped", self.timeout));
                    break error.with_help("its option `timeout` allows more seconds");
                }
                Ok(None) => std::thread::sleep((started.elapsed() / 8).min(MAX_PAUSE)),
            }
        };
        // It may have ended by itself in the meantime.
        _ = child.kill().and_then(|()| child.wait());
        Err(error)
    }

    fn failure(&self, error: &Error, messages: &str) -> Error {
        let lines: Vec<_> = messages.lines().collect();
        let (hidden, shown) = lines.split_at(lines.len().saturating_sub(SHOWN_ERROR_LINES));
        let title = match (hidden, shown) {
            (_, []) => "its standard error is empty",
            ([], _) => "its standard error:",
            _ => "the end of its standard error:",
        };
        let error = error
            .clone()
            .reworded(|cause| format!("{} {cause}", self.program.display()));
        error
            .with_details([title])
            .with_details(shown.iter().map(|line| format!("  {line}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_python_script_on_windows_goes_through_an_interpreter() {
        for (program, is_on_windows, arguments) in [("a.py", true, 1), ("a.py", false, 0), ("a.exe", true, 0)] {
            assert_eq!(launcher(Path::new(program), is_on_windows).get_args().len(), arguments);
        }
    }
}
