//! Standard output and standard error, which may be closed at any time.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use clap::ValueEnum;
use lowtide_core::{Error, Result};
use serde::Serialize;

/// The form of a report.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Form {
    #[default]
    Text,
    Json,
}

/// Writes to standard output. A reader that has gone away is no fault.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(error).within("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error.
pub fn tell(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

pub fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(Error::new)
}
