//! What helps to find a fault in a pass: graphs and times after each, and a limit for bisecting.

use clap::Args;
use lowtide_core::Result;
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Outcome, Record, Registry};
use lowtide_report::Ink;
use lowtide_report::document::{Column, Document, Section, Table};

use super::output::tell;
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
