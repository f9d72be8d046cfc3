//! `lowtide opt`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use lowtide_core::analysis::Analyses;
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Manager, Outcome, Pipeline, Position, Record, Registry};
use lowtide_core::{Result, Settings, Target};
use lowtide_cpu::profile::ExecutionProfile;
use lowtide_cpu::run::Reference;
use lowtide_formats::files::{read_bytes, require_distinct, require_writable};
use lowtide_formats::{Format, GraphFile, to_text};
use lowtide_passes::TIDYING;
use lowtide_report::document::Document;
use lowtide_report::{Measured, Report};

use super::debug::Debugging;
use super::flags::quoted;
use super::measure::{Session, require_onnx};
use super::next_steps::Rerun;
use super::output::{GraphReport, ReportFile, ReportForm, note, print, tell};
use super::report::{advised_for_format, named_after_file};
use super::reproducer::reproduce;
use super::values::Numeric;
use super::watch::{Patience, Watch};
use super::{Answer, Stop};
use crate::job::{Aims, Assumptions};
use crate::plugin::Plugins;

/// How many plans are measured at most, on the way to one that keeps to `--process-budget`.
const MEASURED_ATTEMPTS: usize = 4;

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide opt model.onnx -o small.onnx                # least memory for 5% more cost
  lowtide opt model.ron --budget 4MiB -o small.ron    # the cheapest plan that fits
  lowtide opt model.ron --check numeric               # also run both, and compare
  lowtide opt model.ron -p schedule,place -o new.ron  # only these passes")]
pub struct Opt {
    /// The graph, or - for standard input
    file: PathBuf,
    /// Where to write the new graph. With -, it goes to standard output and the report to standard error
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: ReportForm,
    /// Also write the report to a .txt, .json, .md, .html or .dot file
    #[arg(long, value_name = "FILE", value_parser = ReportFile::parse)]
    save_report: Vec<ReportFile>,
    /// Show why the passes left single nodes alone
    #[arg(long)]
    remarks: bool,
    /// Show the remarks, each buffer at the peak, the target's lowering and the whole of the check
    #[arg(long)]
    details: bool,
    /// Do not try other passes and settings to see what would help, which can take several times as long as planning
    #[arg(long)]
    no_advice: bool,
    /// Plan with the times that `lowtide run --profile` measured on this graph, in place of estimated costs
    #[arg(long, value_name = "P.json")]
    profile: Option<PathBuf>,
    /// How to check that the results stay the same
    #[arg(long, value_enum, default_value_t)]
    check: Checking,
    /// Also run the model and the new file in your own ONNX Runtime. Where that misses --process-budget, plan again
    #[arg(long, requires = "output")]
    measure: bool,
    #[command(flatten)]
    session: Session,
    #[command(flatten)]
    aims: Aims,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    assumptions: Assumptions,
    #[command(flatten)]
    test: Numeric,
    #[command(flatten)]
    plugins: Plugins,
    #[command(flatten)]
    debugging: Debugging,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Checking {
    /// By proof, and where a pass changes the arithmetic by testing that part
    #[default]
    Static,
    /// Also by running both graphs
    Numeric,
}

/// What stays the same from one plan to the next.
struct Job<'a> {
    registry: &'a Registry,
    pipeline: &'a Pipeline,
    watch: &'a Watch,
    /// The graph, and the bytes that it was read from.
    file: &'a GraphFile,
    bytes: &'a [u8],
    reference: Option<Reference>,
}

impl Opt {
    pub(super) fn run(mut self) -> Result<Answer, Stop> {
        if let Some(Ok(Some(format))) = self.output.as_deref().map(Format::of)
            && let Some(target) = format.def()?.default_target()
        {
            self.assumptions.target.get_or_insert(Target::named(target)?);
        }
        self.assumptions.adopt_target_of(&self.file)?;
        let registry = self.plugins.registry()?;
        let mut settings = self.aims.settings(&self.assumptions);
        let watch = self.patience.watch(&mut settings);
        let pipeline = self.aims.pipeline(&registry, settings.target)?;
        self.debugging.check(&registry)?;
        self.check_paths()?;

        // Standard input can be read only once, and advice may need the graph again.
        let bytes = Format::of(&self.file).and_then(|_| read_bytes(&self.file))?;
        let mut file = self.assumptions.parse(&self.file, &bytes)?;
        for report in &self.save_report {
            file.require_spared(&report.path)?;
        }
        if pipeline.is_empty() && self.convert_without_sizes(&file)? {
            return Ok(Answer::Yes);
        }
        self.prepare(&mut file, &self.assumptions)?;
        file.notes.extend(self.plugins.idle_notes(&self.aims, &pipeline));
        for text in &file.notes {
            note(text);
        }
        let job = Job {
            registry: &registry,
            pipeline: &pipeline,
            watch: &watch,
            file: &file,
            bytes: &bytes,
            reference: self.reference(&file)?,
        };
        let mut notes = file.notes.clone();
        let (outcome, measured) = match self.output.as_deref().filter(|_| self.measure) {
            Some(output) => self.plan_and_measure(&job, &settings, output, &mut notes)?,
            None => (self.plan(&job, &settings)?, Vec::new()),
        };
        let cut_short = watch.finish();
        let may_rerun = !self.no_advice && cut_short.is_none() && self.debugging.rewrite_limit.is_none();
        notes.extend(cut_short);
        self.debugging.show_times(&outcome);

        let rerun = Rerun {
            registry: &registry,
            pipeline: &pipeline,
            aims: &self.aims,
            assumptions: &self.assumptions,
            watcher: settings.watcher.clone(),
            flags: self.source_flags(),
            file: &file,
            read: &|assumptions| {
                let mut file = assumptions.parse(&self.file, &bytes)?;
                self.prepare(&mut file, assumptions).map(|()| file)
            },
        };
        watch.enter("trying other settings: ".into());
        let found = may_rerun.then(|| rerun.next_steps(&outcome));
        // The flags of a run that was cut short would not repeat its figures.
        let (next_steps, excuse) = found.filter(|_| watch.finish().is_none()).unwrap_or_default();
        notes.extend(excuse);

        let mut figures = Report::of_outcome(&file.graph, &outcome, &settings)?;
        if self.output.is_none() {
            figures = advised_for_format(figures, file.format, &self.assumptions)?;
        }
        let figures = named_after_file(figures, &self.file, file.format)
            .with_pipeline(&pipeline)
            .with_notes(notes)
            .with_remarks(self.remarks)
            .with_details(self.details)
            .with_measured(measured, settings.process_budget)
            .with_next_steps(next_steps);
        let figures = self.advised(figures, &registry);
        self.publish(&figures, &Analyses::new(&outcome.graph, &settings))?;
        if let Some(misfit) = &outcome.misfit {
            tell(format!("error: {misfit}"));
        }
        Ok(figures.fits().into())
    }

    fn check_paths(&self) -> Result<()> {
        if let Some(path) = &self.output {
            Format::of(path).and_then(|_| require_writable(path))?;
        }
        let reports = self.save_report.iter().map(|report| &report.path);
        require_distinct(reports.chain(&self.output).chain(&self.profile))
    }

    /// Converting takes no sizes, though a report would. Says whether some are missing, and the graph was written.
    fn convert_without_sizes(&self, file: &GraphFile) -> Result<bool> {
        let (Some(_), Err(why)) = (&self.output, file.require_sizes()) else {
            return Ok(false);
        };
        let (names, _) = file.graph.dimension_names();
        if names.iter().all(|name| file.graph.sizes().contains_key(name)) {
            return Ok(false);
        }
        self.write(&file.graph, file)?;
        let help = why.help().unwrap_or_default();
        note(&format!("converted without a report; for one, {help}"));
        Ok(true)
    }

    /// What the new graph is run against, if it is to be.
    fn reference(&self, file: &GraphFile) -> Result<Option<Reference>> {
        let is_numeric = self.check == Checking::Numeric;
        if self.measure && !is_numeric {
            return Ok(None);
        }
        self.test
            .reference(&file.graph, &self.file, is_numeric, "--check numeric or --measure")
    }

    /// Plans, checks and writes the new graph.
    fn plan(&self, job: &Job, settings: &Settings) -> Result<Outcome, Stop> {
        let observer = |record: &Record, graph: &Graph| {
            job.watch.wipe();
            self.debugging.show(record, graph);
        };
        let manager = self.aims.manager(job.registry, settings).observed_by(&observer);
        let manager = manager.with_rewrite_limit(self.debugging.rewrite_limit.unwrap_or(u64::MAX));
        let mut run = manager.run(&job.file.graph, job.pipeline);
        if run.as_ref().is_ok_and(|outcome| self.leaves_frozen_shapes(outcome)) {
            let manager = Manager::new(job.registry, settings).observed_by(&observer);
            run = manager.run(&job.file.graph, &tidying(job.pipeline, job.registry));
        }
        let mut outcome =
            run.map_err(|failure| Stop::PassFailed(reproduce(&failure, job.registry, settings, &self.plugins)))?;
        job.watch.wipe();
        if let Some(reference) = &job.reference {
            let tested = reference
                .test(&outcome.graph)
                .map_err(|error| error.within("the new graph"))?;
            outcome.results =
                tested.map_err(|error| Stop::PassFailed(error.within("the pipeline changed the results")))?;
        }
        self.write_plan(&outcome, job.file, job.bytes)?;
        Ok(outcome)
    }

    /// Plans again for as long as the real process misses its limit. Gives the measurements before and after.
    fn plan_and_measure(
        &self,
        job: &Job,
        settings: &Settings,
        output: &Path,
        notes: &mut Vec<String>,
    ) -> Result<(Outcome, Vec<Measured>), Stop> {
        require_onnx(&self.file).and(require_onnx(output))?;
        let bench = self.session.bench(&job.file.graph, &self.test.values)?;
        let before = bench.measure(&self.file, &job.file.graph)?;
        let mut aims = settings.clone();
        let mut attempts = 0;
        loop {
            let outcome = self.plan(job, &aims)?;
            let after = bench.measure(output, &outcome.graph)?;
            attempts += 1;
            aims.process_budget = tighter_limit(settings.process_budget, &outcome, &after);
            if aims.process_budget.is_none() || attempts == MEASURED_ATTEMPTS {
                if attempts > 1 {
                    notes.push(format!(
                        "it took {attempts} plans, since a measurement missed the limit"
                    ));
                }
                return Ok((outcome, vec![before, after]));
            }
        }
    }

    fn publish(&self, figures: &Report, analyses: &Analyses) -> Result<()> {
        let report = GraphReport {
            figures,
            document: Document::from(figures),
            analyses,
        };
        report.save(&self.save_report)?;
        if !self.writes_to_stdout() {
            return report.print(self.format);
        }
        tell(report.render(self.format)?.trim_end());
        Ok(())
    }

    /// Makes a graph that was read ready to plan.
    fn prepare(&self, file: &mut GraphFile, assumptions: &Assumptions) -> Result<()> {
        assumptions.admit(file, &self.file)?;
        self.profile.as_ref().map_or(Ok(()), |path| apply_profile(path, file))
    }

    /// The flags that name the files which bear on the plan, besides the graph's.
    fn source_flags(&self) -> Vec<String> {
        let mut flags = self.plugins.flags();
        if let Some(path) = &self.profile {
            flags.push(format!("--profile {}", quoted(&path.to_string_lossy())));
        }
        flags
    }

    fn advised(&self, figures: Report, registry: &Registry) -> Report {
        if self.no_advice {
            return figures;
        }
        let figures = figures.with_advice(registry);
        // Advice takes time, and only JSON shows that for the graph before.
        if self.format == ReportForm::Json || self.save_report.iter().any(|file| file.form == ReportForm::Json) {
            return figures.with_advice_before(registry);
        }
        figures
    }

    fn writes_to_stdout(&self) -> bool {
        self.output.as_deref() == Some(Path::new("-"))
    }

    /// Whether the graph was kept as it came, though `--freeze` promises to fold its shapes even where that saves nothing.
    fn leaves_frozen_shapes(&self, outcome: &Outcome) -> bool {
        self.assumptions.freeze
            && self.aims.passes.is_none()
            && self.debugging.rewrite_limit.is_none()
            && is_kept_as_it_came(outcome)
    }

    /// Writes a model that its runtime gains nothing from changing just as it came.
    fn write_plan(&self, outcome: &Outcome, read: &GraphFile, bytes: &[u8]) -> Result<()> {
        let is_as_read = is_kept_as_it_came(outcome)
            && self.aims.passes.is_none()
            && self.profile.is_none()
            && !self.assumptions.freeze
            && read.notes.is_empty();
        match self
            .output
            .as_deref()
            .filter(|_| is_as_read && !self.writes_to_stdout())
        {
            Some(path) if read.write_as_read(bytes, path)? => Ok(()),
            _ => self.write(&outcome.graph, read),
        }
    }

    fn write(&self, graph: &Graph, read: &GraphFile) -> Result<()> {
        match &self.output {
            _ if self.writes_to_stdout() && read.format == Format::Json => print(&to_text(graph, Format::Json)?),
            _ if self.writes_to_stdout() => print(&to_text(graph, Format::Ron)?),
            Some(path) => read.write_successor(graph, path),
            None => Ok(()),
        }
    }
}

/// Whether no pass changed a graph that is meant for a real runtime.
fn is_kept_as_it_came(outcome: &Outcome) -> bool {
    outcome.before.resident.is_some() && outcome.records.iter().all(|record| record.changed.is_none())
}

/// The passes of `pipeline` that tidy up, and those that stand in for them.
fn tidying(pipeline: &Pipeline, registry: &Registry) -> Pipeline {
    let mut tidying = pipeline.clone();
    tidying.retain(
        &|name| match registry.get(name).ok().and_then(|def| def.position.as_ref()) {
            Some(Position::InsteadOf(other)) => TIDYING.contains(&other.as_str()),
            _ => TIDYING.contains(&name),
        },
    );
    tidying
}

/// The limit to plan for next, if a plan that should have kept to `budget` did not: its estimate, less the miss.
fn tighter_limit(budget: Option<u64>, outcome: &Outcome, measured: &Measured) -> Option<u64> {
    let miss = measured
        .process_bytes?
        .checked_sub(budget?)
        .filter(|&miss| miss > 0 && outcome.fits())?;
    Some(outcome.after.process?.saturating_sub(miss + miss / 2))
}

fn apply_profile(path: &Path, file: &mut GraphFile) -> Result<()> {
    let profile = ExecutionProfile::from_bytes(path, &read_bytes(path)?)?;
    let measured = profile
        .apply_costs(&mut file.graph)
        .map_err(|error| error.within(path.display()))?;
    let trust = if profile.names_its_graph() {
        ""
    } else {
        "; the profile does not say which graph it is of"
    };
    file.notes.push(format!(
        "the costs of {measured} nodes are measured times, scaled to the sum they replace{trust}"
    ));
    Ok(())
}
