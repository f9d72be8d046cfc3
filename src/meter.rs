//! Runs ONNX files in the user's own ONNX Runtime, each in a Python process of its own.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use lowtide_core::{Error, Result};
use lowtide_formats::arrays::{Arrays, write_npz};
use lowtide_report::Measured;
use serde_json::json;
use tempfile::TempDir;

/// The script that `lowtide.measure` runs too.
const SESSION: &str = include_str!("../python/lowtide/_session.py");
/// The status with which it says that a package is missing.
const NO_RUNTIME: i32 = 4;

/// Measures files on one set of inputs, and compares their outputs with the first file's.
pub struct Meter {
    folder: TempDir,
    runs: u32,
    threads: u32,
}

impl Meter {
    pub fn new(inputs: &Arrays, runs: u32, threads: u32) -> Result<Self> {
        let folder =
            tempfile::tempdir().map_err(|error| Error::from(error).within("cannot make a temporary folder"))?;
        write_npz(folder.path().join("inputs.npz"), inputs)?;
        Ok(Self { folder, runs, threads })
    }

    /// Checks that there is a runtime to measure in.
    pub fn require_runtime() -> Result<()> {
        run_session(&[]).map(drop)
    }

    pub fn measure(&self, path: &Path) -> Result<Measured> {
        let request = json!({"runs": self.runs, "threads": self.threads}).to_string();
        let arguments = [self.folder.path().into(), path.into(), request.into()];
        let reply = run_session(&arguments).map_err(|error| error.within(path.display()))?;
        let mut measured: Measured = serde_json::from_slice(&reply).map_err(Error::new)?;
        measured.file = path.display().to_string();
        Ok(measured)
    }
}

/// `$LOWTIDE_PYTHON`, or else the Python of the environment that this program is installed in, or else that on the `PATH`.
pub fn python() -> OsString {
    let name = if cfg!(windows) { "python.exe" } else { "python3" };
    let beside = std::env::current_exe().ok().map(|program| program.with_file_name(name));
    let installed = beside.filter(|path| path.is_file()).map(Into::into);
    std::env::var_os("LOWTIDE_PYTHON").or(installed).unwrap_or(name.into())
}

fn run_session(arguments: &[OsString]) -> Result<Vec<u8>> {
    let python = python();
    let missing = |what: &str| {
        Error::new(format!(
            "measuring needs ONNX Runtime, and `{}` {what}",
            python.display()
        ))
        .with_help("run `pip install onnxruntime`, or set LOWTIDE_PYTHON to a Python that has it")
    };
    let mut command = Command::new(&python);
    // Python would otherwise import from the working directory first.
    let script = format!("import sys; sys.path[:] = filter(None, sys.path)\n{SESSION}");
    command.args(["-c", &script]).args(arguments).stdin(Stdio::null());
    let done = command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => missing("was not found"),
        _ => missing(&format!("cannot run: {error}")),
    })?;
    if done.status.success() {
        return Ok(done.stdout);
    } else if done.status.code() == Some(NO_RUNTIME) {
        return Err(missing("does not have it"));
    }
    let complaint = String::from_utf8_lossy(&done.stderr);
    let last_line = complaint.trim().lines().last();
    Err(last_line.map_or(
        Error::new(format!("the runtime ended with {}", done.status)),
        Error::new,
    ))
}
