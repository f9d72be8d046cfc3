//! `lowtide place`.

use std::path::{Path, PathBuf};

use clap::Args;
use lowtide_core::units::{format_count, parse_bytes};
use lowtide_core::{Effort, Error, Result, Settings};
use lowtide_formats::buffers::{self, Buffer};
use lowtide_formats::files::{read_bytes, require_writable, write_whole};
use lowtide_formats::text::VERSION;
use lowtide_passes::{PackError, pack};
use lowtide_report::document::{Cell, Column, Document, Section, Table};
use lowtide_report::{Ink, counted, to_json};
use serde::Serialize;

use super::output::{Form, note, print, print_json, print_text, tell};
use super::watch::Patience;
use super::{Answer, Stop};
use crate::buffers::{check, to_block};
use crate::job::parse_alignment;

/// The work that the search may take at default effort. It is more than in a pipeline, as placing is the whole job.
const BASE_WORK: u64 = 3_000_000_000;
const WORK_PER_BUFFER: u64 = 20_000;

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide place buffers.csv -o placed.csv    # the smallest arena
  lowtide place buffers.csv --capacity 1MiB  # any placement within this much")]
pub struct Place {
    /// The buffers, with the columns id, lower, upper and size; or - for standard input
    file: PathBuf,
    /// Where to write them with their offsets. With -, they go to standard output and the report to standard error
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Stop as soon as the buffers fit into this much, such as 1048576 or 1MiB [default: find the smallest arena]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, allow_hyphen_values = true)]
    capacity: Option<u64>,
    /// What all offsets are multiples of, besides each buffer's own alignment
    #[arg(long, value_name = "N", value_parser = parse_alignment, default_value_t = 1)]
    align: u64,
    /// How long to search, counted in work so that results repeat: low, default or high
    #[arg(long)]
    effort: Option<Effort>,
    #[command(flatten)]
    patience: Patience,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Form,
}

/// All that `place` says. Its JSON form is this structure.
#[derive(Serialize)]
struct Report {
    version: u32,
    buffers: usize,
    capacity: Option<u64>,
    status: Status,
    summary: String,
    /// Absent if the pins rule out every placement.
    #[serde(flatten)]
    figures: Option<Figures>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    /// Proved to be the smallest, and within the capacity if there is one.
    Optimal,
    /// Within the capacity if there is one.
    Placed,
    /// Above the capacity, though a placement within it may exist.
    NotFound,
    /// Proved not to fit.
    Impossible,
}

#[derive(Clone, Copy, Serialize)]
struct Figures {
    peak_memory_usage: u64,
    arena_lower_bound: u64,
    arena_bytes: u64,
    fragmentation_ratio: f64,
}

impl Place {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        if let Some(path) = &self.output {
            require_writable(path)?;
        }
        let mut notes = Vec::new();
        let buffers = buffers::from_bytes(&self.file, &read_bytes(&self.file)?, self.align, &mut notes)?;
        for text in &notes {
            note(text);
        }

        let mut settings = Settings::default();
        settings.effort = self.effort.unwrap_or_default();
        let watch = self.patience.watch(&mut settings);
        let mut work = settings.work("place", BASE_WORK + WORK_PER_BUFFER * buffers.len() as u64);
        let blocks: Vec<_> = buffers.iter().map(to_block).collect();
        let packing = pack(&blocks, self.capacity, &mut work);
        let cut_short = watch.finish();
        let (figures, (status, summary)) = match packing {
            Ok(packing) => {
                let usage = check(&buffers, &packing.offsets)
                    .map_err(|fault| Stop::PassFailed(fault.within("a bug in lowtide: the placement is not sound")))?;
                self.write(&buffers, &packing.offsets)?;
                let figures = Figures {
                    peak_memory_usage: usage.peak,
                    arena_lower_bound: packing.lower_bound,
                    arena_bytes: usage.arena,
                    fragmentation_ratio: (usage.arena - usage.peak) as f64 / usage.arena.max(1) as f64,
                };
                (Some(figures), self.judge(figures))
            }
            Err(error) => {
                let cause = explain(error, &buffers).ok_or_else(|| Error::new(error).within(self.file.display()))?;
                (None, (Status::Impossible, format!("No placement exists: {cause}.")))
            }
        };

        let summary = cut_short
            .iter()
            .fold(summary, |summary, note| format!("{summary} Note: {note}."));
        notes.extend(cut_short);
        let buffers = buffers.len();
        let capacity = self.capacity;
        let report = Report {
            version: VERSION,
            buffers,
            capacity,
            status,
            summary,
            figures,
            notes,
        };
        match self.format {
            Form::Text if self.writes_to_stdout() => tell(report.to_document().to_text(Ink::Plain).trim_end()),
            Form::Json if self.writes_to_stdout() => tell(to_json(&report)?.trim_end()),
            Form::Text => print_text(&report.to_document())?,
            Form::Json => print_json(&report)?,
        }
        Ok(matches!(status, Status::Optimal | Status::Placed).into())
    }

    fn judge(&self, figures: Figures) -> (Status, String) {
        let Figures {
            arena_lower_bound: bound,
            arena_bytes: arena,
            ..
        } = figures;
        match self.capacity {
            Some(capacity) if bound > capacity => (
                Status::Impossible,
                format!(
                    "No placement exists within {}: at least {} are needed.",
                    exact(capacity),
                    exact(bound)
                ),
            ),
            Some(capacity) if arena > capacity => {
                let advice = if self.effort == Some(Effort::High) {
                    ""
                } else {
                    "; a higher --effort searches longer"
                };
                let summary = format!(
                    "No placement was found within {}, nor ruled out{advice}.",
                    exact(capacity)
                );
                (Status::NotFound, summary)
            }
            _ if arena == bound => (Status::Optimal, "The placement is optimal.".into()),
            Some(_) => (Status::Placed, "The placement fits the capacity.".into()),
            None => (
                Status::Placed,
                format!("The placement is at most {} above the smallest.", exact(arena - bound)),
            ),
        }
    }

    fn writes_to_stdout(&self) -> bool {
        self.output.as_deref() == Some(Path::new("-"))
    }

    fn write(&self, buffers: &[Buffer], offsets: &[u64]) -> Result<()> {
        let Some(path) = &self.output else { return Ok(()) };
        let text = buffers::to_csv(buffers, offsets)?;
        if self.writes_to_stdout() {
            print(&text)
        } else {
            write_whole(path, text.as_bytes())
        }
    }
}

/// What is wrong with the pins, if they are the cause.
fn explain(error: PackError, buffers: &[Buffer]) -> Option<String> {
    match error {
        PackError::Misaligned(index) => {
            let Buffer {
                id, alignment, pinned, ..
            } = &buffers[index];
            pinned.map(|pin| format!("`{id}` is pinned to {pin}, which is not a multiple of its alignment {alignment}"))
        }
        PackError::Overlap(a, b) => Some(format!(
            "`{}` and `{}` are live together and pinned to the same bytes",
            buffers[a].id, buffers[b].id
        )),
        _ => None,
    }
}

fn exact(bytes: u64) -> String {
    format!("{} byte{}", format_count(bytes), if bytes == 1 { "" } else { "s" })
}

impl Report {
    fn to_document(&self) -> Document {
        let Some(figures) = self.figures else {
            return Section::paragraph([&self.summary]).into();
        };
        let mut table = Table::new([
            Column::text(""),
            Column::figures(""),
            Column::figures(""),
            Column::text(""),
        ]);
        let row =
            |title: &str, bytes, comment: &str| [title.into(), Cell::Count(bytes), Cell::Bytes(bytes), comment.into()];
        let fragmentation = format!("{:.2}% fragmentation", 100.0 * figures.fragmentation_ratio);
        table.row(row("peak", figures.peak_memory_usage, ""));
        table.row(row("lower bound", figures.arena_lower_bound, ""));
        table.row(row("arena", figures.arena_bytes, &fragmentation));
        if let Some(capacity) = self.capacity {
            table.row(row("capacity", capacity, ""));
        }
        let mut document = Document::default();
        document.add(Section::paragraph([counted(self.buffers, "buffer")]));
        document.add(Section::table("", table));
        document.add(Section::paragraph([
            &self.summary,
            "Checked: no two live buffers overlap.",
        ]));
        document
    }
}
