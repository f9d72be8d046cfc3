//! `lowtide snapshot`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use clap::Args;
use lowtide_core::pass::Registry;
use lowtide_core::{Error, Result, ensure};
use lowtide_report::counted;
use lowtide_report::document::{Line, Tone};
use similar::{ChangeTag, TextDiff};

use super::output::{complain, note, print, print_lines};
use super::{Answer, Stop};
use crate::plugin::Plugins;
use crate::snapshot::{Slot, Snapshot, Store, Subject, find_graph, find_graphs, normalized};

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide snapshot graphs --update   # store a report for each graph
  lowtide snapshot graphs            # exit with 1 if one has changed
  lowtide snapshot graphs/model.ron  # only this one")]
pub struct Snapshots {
    /// Folders of graphs, or single graphs in such folders. A lowtide.ron there says how each is run
    #[arg(value_name = "PATH", required = true)]
    places: Vec<PathBuf>,
    /// Where the reports are stored [default: the folder's snapshots/]
    #[arg(long, value_name = "DIR")]
    snapshots: Option<PathBuf>,
    /// Accept the reports as they are now, and delete those whose graphs are gone
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    plugins: Plugins,
}

/// What the graphs so far have come to.
#[derive(Default)]
struct Tally {
    findings: Vec<Finding>,
    unmet_expectations: usize,
    errors: Vec<Error>,
    has_pass_failed: bool,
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
        // Each would take the other's snapshots for stale ones.
        ensure!(
            self.snapshots.is_none() || self.places.len() == 1 || self.places.iter().all(|path| path.is_file()),
            "--snapshots serves one folder, or single graphs in it"
        );
        let mut tally = Tally::default();
        for path in &self.places {
            if path.is_file() {
                self.check_file(path, &registry, &mut tally)?;
            } else {
                self.check_folder(path, &registry, &mut tally)?;
            }
        }
        self.conclude(tally)
    }

    fn store_of(&self, folder: &Path) -> Store {
        Store {
            folder: self.snapshots.clone().unwrap_or_else(|| folder.join("snapshots")),
        }
    }

    /// The graph belongs to the nearest folder around it that has snapshots of its graphs, or else to its own.
    fn check_file(&self, path: &Path, registry: &Registry, tally: &mut Tally) -> Result<()> {
        let whole = std::path::absolute(path)?;
        let mut folders = path.ancestors().skip(1).chain(whole.ancestors().skip(1));
        let folder = folders.find(|folder| self.store_of(folder).serves(folder));
        let folder = folder.or(path.parent()).unwrap_or(path);
        let inner = path.strip_prefix(folder).or(whole.strip_prefix(folder));
        let folder = if folder.as_os_str().is_empty() {
            Path::new(".")
        } else {
            folder
        };
        let subject = find_graph(folder, inner.map_err(Error::new)?)?;
        self.check(&subject, &self.store_of(folder), registry, tally)
    }

    fn check_folder(&self, folder: &Path, registry: &Registry, tally: &mut Tally) -> Result<()> {
        let store = self.store_of(folder);
        let subjects = find_graphs(
            folder,
            &[&self.plugins.paths[..], std::slice::from_ref(&store.folder)].concat(),
        )?;
        let names: BTreeSet<_> = subjects.iter().map(|subject| subject.name.clone()).collect();
        let stored = store.names(Slot::Accepted)?;
        // With a mistyped folder, --update would otherwise delete every snapshot.
        if names.is_empty() && (stored.is_empty() || (self.update && self.snapshots.is_some())) {
            return Err(Error::new(format!("there are no graph files in {}", folder.display())));
        }
        for subject in &subjects {
            self.check(subject, &store, registry, tally)?;
        }
        for name in stored.difference(&names) {
            if self.update {
                store.remove(name, Slot::Accepted)?;
            }
            tally.findings.push(self.announce(Finding::Stale, name)?);
        }
        for name in store.names(Slot::Pending)?.difference(&names) {
            store.remove(name, Slot::Pending)?;
        }
        Ok(())
    }

    fn check(&self, subject: &Subject, store: &Store, registry: &Registry, tally: &mut Tally) -> Result<()> {
        let run = subject
            .prepare(registry)
            .and_then(|job| job.run().inspect_err(|_| tally.has_pass_failed = true));
        match run {
            Ok(snapshot) => {
                tally.findings.push(self.compare(&snapshot, store)?);
                tally.unmet_expectations += snapshot.unmet.len();
                for unmet in &snapshot.unmet {
                    print_lines(&[Line::labelled(Tone::Bad, "unmet", format!("{}: {unmet}", subject.name))])?;
                }
            }
            Err(error) => {
                tally.findings.push(self.announce(Finding::Failed, &subject.name)?);
                tally.errors.push(error);
            }
        }
        Ok(())
    }

    fn conclude(&self, mut tally: Tally) -> Result<Answer, Stop> {
        let is_different = |finding: &Finding| !matches!(finding, Finding::Unchanged | Finding::Failed);
        let differs = !self.update && tally.findings.iter().any(is_different);
        print(&format!("Snapshots: {}.\n", self.counts(&tally.findings)))?;
        if differs {
            print("To accept this, run again with --update.\n")?;
        }
        if tally.unmet_expectations > 0 {
            let count = counted(tally.unmet_expectations, "expectation");
            print(&format!(
                "Not met: {count} in lowtide.ron, which --update does not change.\n"
            ))?;
        }
        let Some(last) = tally.errors.pop() else {
            return Ok((!differs && tally.unmet_expectations == 0).into());
        };
        for error in &tally.errors {
            complain(error);
        }
        Err(if tally.has_pass_failed {
            Stop::PassFailed(last)
        } else {
            Stop::BadInput(last)
        })
    }

    fn compare(&self, snapshot: &Snapshot, store: &Store) -> Result<Finding> {
        let name = &snapshot.name;
        let new = normalized(&snapshot.text);
        let old = store.read(name)?;
        if old.as_ref().is_some_and(|old| snapshot.agrees_with(old)) {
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
        if let Some(cause) = snapshot.explain_change(&old) {
            print_lines(&[Line::from(format!("  {cause}"))])?;
        }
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

    fn counts(&self, findings: &[Finding]) -> String {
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
