//! `lowtide snapshot`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clap::Args;
use lowtide_core::{Error, Result};
use lowtide_report::document::{Line, Tone};
use similar::{ChangeTag, TextDiff};

use super::output::{complain, note, print, print_lines};
use super::{Answer, Stop};
use crate::plugin::Plugins;
use crate::snapshot::{Slot, Snapshot, Store, find_graphs, normalized};

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide snapshot graphs --update  # store a report for each graph
  lowtide snapshot graphs           # exit with 1 if one has changed")]
pub struct Snapshots {
    /// The folder of graphs. A lowtide.ron in it says how each is run
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Where the reports are stored [default: DIR/snapshots]
    #[arg(long, value_name = "DIR")]
    snapshots: Option<PathBuf>,
    /// Accept the reports as they are now, and delete those whose graphs are gone
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    plugins: Plugins,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Unchanged,
    Changed,
    /// A graph has no snapshot.
    Missing,
    /// A snapshot has no graph.
    Stale,
    /// A graph could not be read or run.
    Failed,
}

impl Snapshots {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let registry = self.plugins.registry()?;
        let store = Store {
            folder: self.snapshots.clone().unwrap_or_else(|| self.folder.join("snapshots")),
        };
        let subjects = find_graphs(
            &self.folder,
            &[&self.plugins.paths[..], std::slice::from_ref(&store.folder)].concat(),
        )?;
        let names: BTreeSet<_> = subjects.iter().map(|subject| subject.name.clone()).collect();
        let stored = store.names(Slot::Accepted)?;
        // With a mistyped folder, --update would otherwise delete every snapshot.
        if names.is_empty() && (stored.is_empty() || (self.update && self.snapshots.is_some())) {
            return Err(Error::new(format!("there are no graph files in {}", self.folder.display())).into());
        }

        let mut findings = Vec::new();
        let mut errors = Vec::new();
        let mut has_pass_failed = false;
        for subject in &subjects {
            match subject
                .prepare(&registry)
                .and_then(|job| job.run().inspect_err(|_| has_pass_failed = true))
            {
                Ok(snapshot) => findings.push(self.compare(&snapshot, &store)?),
                Err(error) => {
                    findings.push(self.announce(Finding::Failed, &subject.name)?);
                    errors.push(error);
                }
            }
        }
        for name in stored.difference(&names) {
            if self.update {
                store.remove(name, Slot::Accepted)?;
            }
            findings.push(self.announce(Finding::Stale, name)?);
        }
        for name in store.names(Slot::Pending)?.difference(&names) {
            store.remove(name, Slot::Pending)?;
        }

        let differs = findings
            .iter()
            .any(|finding| !matches!(finding, Finding::Unchanged | Finding::Failed));
        let advice = if differs && !self.update {
            "To accept this, run again with --update.\n"
        } else {
            ""
        };
        print(&format!("Snapshots: {}.\n{advice}", self.tally(&findings)))?;
        let Some(last) = errors.pop() else {
            return Ok((self.update || !differs).into());
        };
        for error in &errors {
            complain(error);
        }
        Err(if has_pass_failed {
            Stop::PassFailed(last)
        } else {
            Stop::BadInput(last)
        })
    }

    fn compare(&self, snapshot: &Snapshot, store: &Store) -> Result<Finding> {
        let name = &snapshot.name;
        let new = normalized(&snapshot.text);
        let old = store.read(name)?;
        if old.as_ref() == Some(&new) {
            store.remove(name, Slot::Pending)?;
            return Ok(Finding::Unchanged);
        }
        if self.update {
            store.write(snapshot, Slot::Accepted)?;
            store.remove(name, Slot::Pending)?;
        } else if let Some(Err(error)) = (!is_ci()).then(|| store.write(snapshot, Slot::Pending)) {
            note(error.message());
        }
        let Some(old) = old else {
            return self.announce(Finding::Missing, name);
        };
        let finding = self.announce(Finding::Changed, name)?;
        print_lines(&unified_diff(&old, &new))?;
        print("\n")?;
        Ok(finding)
    }

    fn announce(&self, finding: Finding, name: &str) -> Result<Finding> {
        let why = match finding {
            Finding::Missing if !self.update => " has no snapshot",
            Finding::Stale => " has a snapshot, but no graph",
            _ => "",
        };
        let is_mended = self.update && finding != Finding::Failed;
        let tone = if is_mended { Tone::Plain } else { Tone::Bad };
        print_lines(&[Line::labelled(tone, self.word(finding), format!("{name}{why}"))])?;
        Ok(finding)
    }

    fn word(&self, finding: Finding) -> &'static str {
        let (found, mended) = match finding {
            Finding::Unchanged => ("unchanged", "unchanged"),
            Finding::Changed => ("changed", "updated"),
            Finding::Missing => ("missing", "added"),
            Finding::Stale => ("stale", "deleted"),
            Finding::Failed => ("failed", "failed"),
        };
        if self.update { mended } else { found }
    }

    fn tally(&self, findings: &[Finding]) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for &finding in findings {
            *counts.entry(finding).or_default() += 1;
        }
        counts
            .into_iter()
            .map(|(finding, count)| format!("{count} {}", self.word(finding)))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

fn unified_diff(old: &str, new: &str) -> Vec<Line> {
    let indented = |tone, text: String| Line::from("  ").toned(tone, text.trim_end());
    let mut lines = Vec::new();
    let diff = TextDiff::from_lines(old, new);
    for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
        lines.push(indented(Tone::Aside, hunk.header().to_string()));
        for change in hunk.iter_changes() {
            let tone = match change.tag() {
                ChangeTag::Equal => Tone::Plain,
                ChangeTag::Delete => Tone::Bad,
                ChangeTag::Insert => Tone::Good,
            };
            lines.push(indented(tone, format!("{}{}", change.tag(), change.value())));
        }
    }
    lines
}

/// As insta has it: where nobody can review them, no pending snapshots are written.
fn is_ci() -> bool {
    std::env::var_os("CI").is_some_and(|value| !["", "0", "false"].iter().any(|no| value == *no))
}
