//! What helps to find a fault in a pass: graphs and times after each, a limit for bisecting, and reproducers.

use std::io::Write;

use clap::Args;
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Failure, Outcome, Record, Registry};
use lowtide_core::{Error, Result, Settings};
use lowtide_report::Ink;
use lowtide_report::document::{Column, Document, Section, Table};

use super::flags::quoted;
use super::output::tell;
use crate::plugin::Plugins;
use crate::{Format, to_text};

#[derive(Args)]
#[command(next_help_heading = "Debugging, on standard error")]
pub struct Debugging {
    /// Print the graph after each run of this pass, or of `all`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    print_after: Vec<String>,
    /// Print the graph after each pass that changes it
    #[arg(long)]
    print_changed: bool,
    /// Print the time spent in each pass
    #[arg(long)]
    time_passes: bool,
    /// Make only the first N rewrites, in order to bisect for a bad one
    #[arg(long, value_name = "N")]
    pub rewrite_limit: Option<u64>,
}

impl Debugging {
    pub fn check(&self, registry: &Registry) -> Result<()> {
        for name in &self.print_after {
            if name != "all" {
                registry.get(name)?;
            }
        }
        Ok(())
    }

    pub fn show(&self, record: &Record, graph: &Graph) {
        let is_named = self
            .print_after
            .iter()
            .any(|name| *name == record.name || name == "all");
        if is_named || (self.print_changed && record.changed.is_some()) {
            let text = to_text(graph, Format::Ron).unwrap_or_else(|error| error.to_string());
            tell(format!(
                "// after {}: peak {} bytes\n{text}",
                record.name, record.after.peak
            ));
        }
    }

    pub fn show_times(&self, outcome: &Outcome) {
        if !self.time_passes {
            return;
        }
        let mut table = Table::new([Column::text(""), Column::figures("")]);
        let total = outcome.times.values().sum();
        for (name, time) in outcome
            .times
            .iter()
            .map(|(name, time)| (name.as_str(), time))
            .chain([("total", &total)])
        {
            table.row([name, &format!("{:.1} ms", time.as_secs_f64() * 1e3)]);
        }
        let document = Document::from(Section::table("Time in each pass, with its checks", table));
        tell(document.to_text(Ink::Plain));
    }
}

/// Saves the graph that a pass failed on, under a comment with the command that fails again, and says where.
pub fn reproduce(failure: &Failure, settings: &Settings, plugins: &Plugins) -> Error {
    let mut flags = vec![format!("-p {}", quoted(&failure.pipeline.to_string()))];
    flags.extend(failure.goal.bytes.map(|bytes| format!("--budget {bytes}")));
    flags.extend(
        settings
            .max_overhead
            .map(|percent| format!("--max-overhead {percent}%")),
    );
    flags.push(format!(
        "--target {} --align {} --effort {}",
        quoted(&settings.target.to_string()),
        settings.alignment,
        settings.effort
    ));
    if settings.keep_inputs {
        flags.push("--keep-inputs".into());
    }
    if settings.exact {
        flags.push("--exact".into());
    }
    flags.extend(plugins.flags());

    let save = || -> Result<String, Box<dyn std::error::Error>> {
        let (mut file, path) = tempfile::Builder::new()
            .prefix("lowtide-reproducer-")
            .suffix(".ron")
            .tempfile()?
            .keep()?;
        let command = format!("lowtide opt {} {}", quoted(&path.to_string_lossy()), flags.join(" "));
        let header: String = format!("{}\n{command}", failure.error)
            .lines()
            .map(|line| format!("// {line}\n"))
            .collect();
        file.write_all((header + &to_text(&failure.graph, Format::Ron)?).as_bytes())?;
        Ok(format!("a reproducer is in {}; to run it: {command}", path.display()))
    };
    let note = save().unwrap_or_else(|error| format!("no reproducer could be saved: {error}"));
    failure.error.clone().with_note(note)
}
