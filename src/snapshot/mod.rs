//! Stored reports for a folder of graphs.

mod config;
mod expect;
mod facts;
mod store;

use std::path::{Path, PathBuf};

use config::{CONFIG_FILE, Case, Config};
use facts::Facts;
use lowtide_core::format::FormatDef;
use lowtide_core::pass::{Pipeline, Registry};
use lowtide_core::{Error, Result, Settings, ensure};
use lowtide_formats::files::read_bytes;
use lowtide_formats::text::{Kind, Text};
use lowtide_report::Report;
pub(crate) use store::{Slot, Store, normalized};

use crate::job::{Aims, Assumptions, Names};
use crate::{Format, GraphFile, to_text};

/// The report on one graph, in the form that is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The graph's path within its folder, with `__` between the parts.
    pub name: String,
    /// The report.
    pub text: String,
    /// A line for each property that `lowtide.ron` expects, and that the plan lacks.
    pub unmet: Vec<String>,
    /// The facts that only the first release stored.
    former_text: String,
}

impl Snapshot {
    /// Whether `folder` has a snapshot of this name with the same facts, in whatever words and from whatever release.
    pub fn is_stored_in(&self, folder: impl AsRef<Path>) -> bool {
        let store = Store {
            folder: folder.as_ref().into(),
        };
        matches!(store.read(&self.name), Ok(Some(stored)) if self.agrees_with(&stored))
    }

    pub(crate) fn agrees_with(&self, stored: &str) -> bool {
        Facts::read(stored, "").hold_for(&Facts::read(&self.text, &self.former_text))
    }

    /// Why it differs from a stored one, if that can be told.
    pub(crate) fn explain_change(&self, stored: &str) -> Option<String> {
        Facts::read(stored, "").explain(&Facts::read(&self.text, ""))
    }
}

/// Runs every graph in a folder and its subfolders, as the `lowtide.ron` files there say, with the linked passes.
pub fn snapshots_of(folder: impl AsRef<Path>) -> Result<Vec<Snapshot>> {
    let registry = Registry::linked()?;
    find_graphs(folder.as_ref(), &[])?
        .iter()
        .map(|graph| graph.prepare(&registry)?.run())
        .collect()
}

/// Defines a test that holds every graph in a folder of the calling crate to its snapshot, and to its `expect`.
///
/// The snapshots are in `<folder>/snapshots`, unless a second argument names another folder of the crate.
///
/// The crate needs `insta` among its `dev-dependencies`. A test under `tests/` must name each crate whose passes it runs,
/// as in `use my_passes as _;`, or that crate is not linked.
#[macro_export]
macro_rules! snapshot_test {
    ($folder:literal) => {
        $crate::snapshot_test!($folder, concat!($folder, "/snapshots"));
    };
    ($folder:literal, $snapshots:expr) => {
        #[test]
        fn reports_are_as_stored() {
            let root = ::std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
            let folder = root.join($folder);
            let snapshots = root.join($snapshots);
            let cases = $crate::snapshots_of(&folder).unwrap_or_else(|error| panic!("{error}"));
            assert!(
                !cases.is_empty(),
                "there are no graph files in {}",
                folder.display()
            );
            for case in cases.iter() {
                assert!(case.unmet.is_empty(), "{}: {}", case.name, case.unmet.join("; "));
            }
            let mut settings = ::insta::Settings::clone_current();
            settings.set_snapshot_path(&snapshots);
            settings.set_prepend_module_to_snapshot(false);
            settings.set_omit_expression(true);
            settings.bind(|| {
                for case in cases.iter().filter(|case| !case.is_stored_in(&snapshots)) {
                    ::insta::assert_snapshot!(case.name.as_str(), case.text);
                }
            });

            let files = snapshots.read_dir().into_iter().flatten().flatten();
            let stored = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".snap")?.to_owned()));
            let stale: Vec<_> = stored
                .filter(|name| cases.iter().all(|case| case.name != *name))
                .collect();
            assert!(stale.is_empty(), "snapshots without a graph: {stale:?}");
        }
    };
}

/// A graph's file, and how to run it.
pub(crate) struct Subject {
    pub name: String,
    pub path: PathBuf,
    case: Case,
}

/// The graphs in and below `folder`, by name. Hidden entries and those in `excluded` are passed over.
pub(crate) fn find_graphs(folder: &Path, excluded: &[PathBuf]) -> Result<Vec<Subject>> {
    let excluded: Vec<_> = excluded.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let mut subjects = Vec::new();
    let mut folders = vec![(folder.to_owned(), String::new(), Case::default())];
    let mut sized_folders = Vec::new();
    while let Some((folder, prefix, inherited)) = folders.pop() {
        let unreadable = |error: std::io::Error| Error::from(error).within(format!("cannot read {}", folder.display()));
        let entries = folder
            .read_dir()
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(unreadable)?;
        let config = Config::read(&folder, inherited)?;
        sized_folders.push((folder.clone(), config.shared.job().0));
        for entry in entries {
            let path = entry.path();
            let file_name = entry.file_name().to_string_lossy().into_owned();
            if file_name.starts_with('.') || path.canonicalize().is_ok_and(|path| excluded.contains(&path)) {
                continue;
            }
            // Links to folders are not followed, since they can form a loop.
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push((path, format!("{prefix}{file_name}__"), config.shared.clone()));
            } else if is_graph(&path) {
                subjects.push(Subject {
                    name: format!("{prefix}{file_name}"),
                    case: config.case_of(&file_name),
                    path,
                });
            }
        }
    }
    subjects.sort_by(|a, b| (&a.name, &a.path).cmp(&(&b.name, &b.path)));
    for (folder, assumptions) in &sized_folders {
        require_dims(folder, assumptions, &subjects)?;
    }
    match subjects.windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some([a, b]) => Err(Error::new(format!(
            "{} and {} would share one snapshot",
            a.path.display(),
            b.path.display()
        ))),
        _ => Ok(subjects),
    }
}

/// One graph in or below `folder`, at the path `inner` within it, as [`find_graphs`] would give it.
pub(crate) fn find_graph(folder: &Path, inner: &Path) -> Result<Subject> {
    let path = folder.join(inner);
    ensure!(
        is_graph(&path),
        "{} is neither a graph file nor a folder",
        path.display()
    );
    let parts: Vec<_> = inner.iter().map(|part| part.to_string_lossy()).collect();
    let mut folder = folder.to_owned();
    let mut config = Config::read(&folder, Case::default())?;
    for part in inner.parent().into_iter().flatten() {
        folder.push(part);
        config = Config::read(&folder, config.shared)?;
    }
    Ok(Subject {
        name: parts.join("__"),
        case: config.case_of(parts.last().map_or("", |name| name)),
        path,
    })
}

/// Checks that each of a folder's own `dims` is of some graph in or below it.
fn require_dims(folder: &Path, assumptions: &Assumptions, subjects: &[Subject]) -> Result<()> {
    let mut names = Names::new();
    let mut verdict = Ok(());
    for subject in subjects.iter().filter(|subject| subject.path.starts_with(folder)) {
        // A graph that cannot be read may have any dimension, and fails in its turn.
        if assumptions.require_dims(&names).is_ok() || subject.read(&mut names).is_err() {
            return Ok(());
        }
        verdict = assumptions.require_dims(&names);
    }
    verdict.map_err(|error| error.within(folder.join(CONFIG_FILE).display()))
}

fn is_graph(path: &Path) -> bool {
    let is_readable = |format: Format| format.def().is_ok_and(FormatDef::is_readable);
    Format::of(path).ok().flatten().is_some_and(is_readable) && !path.ends_with(CONFIG_FILE)
}

/// A graph that has been read and found fit to run, so that whatever fails from here on is the fault of a pass.
pub(crate) struct Job<'a> {
    subject: &'a Subject,
    registry: &'a Registry,
    aims: Aims,
    settings: Settings,
    pipeline: Pipeline,
    file: GraphFile,
}

impl Subject {
    pub fn prepare<'a>(&'a self, registry: &'a Registry) -> Result<Job<'a>> {
        let (mut assumptions, aims) = self.case.job();
        assumptions.adopt_target_of(&self.path)?;
        let settings = aims.settings(&assumptions);
        let pipeline = aims
            .pipeline(registry, settings.target)
            .map_err(|error| error.within(self.path.display()))?;
        let mut names = Names::new();
        let mut file = self.read(&mut names)?;
        assumptions
            .require_dims(&names)
            .map_err(|error| error.within(self.path.display()))?;
        let place = format!("for a snapshot, each goes into {CONFIG_FILE}, as in (dims: {{\"NAME\": N}})");
        file.require_sizes().map_err(|error| error.with_note(&place))?;
        assumptions.admit(&mut file, &self.path)?;
        let known = self.case.expect.require_known(registry, &file.graph);
        known.map_err(|error| error.within("in `expect`").within(self.path.display()))?;
        Ok(Job {
            subject: self,
            registry,
            aims,
            settings,
            pipeline,
            file,
        })
    }

    fn read(&self, names: &mut Names) -> Result<GraphFile> {
        self.case
            .reading()
            .read_among(&self.path, names)
            .map_err(|error| match self.stray_note() {
                Some(note) => error.with_note(note),
                None => error,
            })
    }

    /// What to say if the file is RON or JSON that holds something other than a graph.
    fn stray_note(&self) -> Option<String> {
        let bytes = read_bytes(&self.path).ok()?;
        let is_ours = matches!(Format::of_file(&self.path, &bytes), Format::Ron | Format::Json);
        if !is_ours || Kind::of(&Text::decode(&self.path, &bytes).ok()?) == Some(Kind::GRAPH) {
            return None;
        }
        let extension = self.path.extension()?.display();
        Some(format!(
            "each .{extension} file is taken for a graph; move any other out of the folder"
        ))
    }
}

impl Job<'_> {
    pub fn run(self) -> Result<Snapshot> {
        let Self {
            subject,
            registry,
            aims,
            settings,
            pipeline,
            file,
        } = self;
        let outcome = aims.manager(registry, &settings).run(&file.graph, &pipeline);
        let outcome = outcome.map_err(|failure| failure.error.within(subject.path.display()))?;
        let is_detailed = subject.case.details.unwrap_or(false);
        let mut report = Report::of_outcome(&file.graph, &outcome, &settings)?.with_remarks(is_detailed);
        // A release that adds to the default pipeline must change only the snapshots of the graphs that it acts on.
        if aims.passes.is_some() {
            report = report.with_pipeline(&pipeline);
        }
        let mut text = report.to_snapshot();
        if is_detailed {
            text += &format!("\n{}", to_text(&outcome.graph, Format::Ron)?);
        }
        Ok(Snapshot {
            name: subject.name.clone(),
            text,
            unmet: subject.case.expect.unmet(&outcome),
            former_text: report.to_former_snapshot(),
        })
    }
}
