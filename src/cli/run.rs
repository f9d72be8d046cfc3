//! `lowtide run`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use lowtide_core::analysis::Analyses;
use lowtide_core::check::check_access;
use lowtide_core::ir::Graph;
use lowtide_core::units::{format_bytes, parse_bytes};
use lowtide_core::{Error, Result, ensure};
use lowtide_cpu::pool::{AdaptiveStrategy, MemoryEvictionPolicy, PoolConfig};
use lowtide_cpu::profile::{ExecutionProfile, Measurement, ModelProfile, to_trace};
use lowtide_cpu::run::{Executor, Options};
use lowtide_formats::arrays::write_npz;
use lowtide_formats::files::{require_distinct, require_writable, write_whole};
use lowtide_formats::text::VERSION;
use lowtide_report::RunReport;

use super::output::{GraphReport, ReportForm};
use super::progress::Progress;
use super::values::Values;
use super::{Answer, Stop};
use crate::job::Assumptions;

/// The runs to warm up and the runs to measure, unless only the outputs are asked for.
pub const DEFAULT_RUNS: (u32, u32) = (1, 3);

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide run model.ron                       # time and memory, on seeded values
  lowtide run model.ron --outputs out.npz     # keep the outputs
  lowtide run model.ron --profile times.json  # measure costs, for opt --profile")]
pub struct Run {
    /// The graph, or - for standard input
    file: PathBuf,
    /// Where to write the outputs of the first run, by name
    #[arg(long, value_name = "OUT.npz")]
    outputs: Option<PathBuf>,
    /// Where to write the times of the nodes, for `opt --profile`
    #[arg(long, value_name = "P.json")]
    profile: Option<PathBuf>,
    /// Where to write a trace that Perfetto opens
    #[arg(long, value_name = "T.json")]
    trace: Option<PathBuf>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: ReportForm,
    /// The runs to measure [default: 3, or 1 if only --outputs is asked for]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// The runs before those [default: 1, or 0 if only --outputs is asked for]
    #[arg(long, value_name = "N")]
    warmup: Option<u32>,
    /// Overwrite dead bytes after every step, so that reading one shows in the outputs
    #[arg(long)]
    poison: bool,
    #[command(flatten)]
    values: Values,
    #[command(flatten)]
    allocation: Allocation,
    #[command(flatten)]
    assumptions: Assumptions,
}

#[derive(Args)]
#[command(next_help_heading = "Allocation")]
struct Allocation {
    /// Where buffers come from
    #[arg(long, value_enum, default_value_t)]
    allocator: Allocator,
    /// The most idle bytes that the pool keeps [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    cap: Option<u64>,
    /// Which idle block the pool evicts [default: hybrid]
    #[arg(long, value_parser = one_of(MemoryEvictionPolicy::NAMED), ignore_case = true)]
    policy: Option<MemoryEvictionPolicy>,
    /// How the pool's cap moves [default: hit-rate]
    #[arg(long, value_parser = one_of(AdaptiveStrategy::NAMED), ignore_case = true)]
    strategy: Option<AdaptiveStrategy>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Allocator {
    /// One block, at the planned offsets
    #[default]
    Arena,
    /// A caching pool
    Pool,
}

/// The library's own enums are no `ValueEnum`s, which would tie its API to a version of clap.
fn one_of<T: Copy + Default + Send + Sync>(named: &'static [(T, &'static str)]) -> impl TypedValueParser<Value = T> {
    let find = move |given: String| named.iter().find(|(_, name)| name.eq_ignore_ascii_case(&given));
    PossibleValuesParser::new(named.iter().map(|&(_, name)| name))
        .map(move |given| find(given).map_or_else(T::default, |&(choice, _)| choice))
}

impl Allocation {
    fn pool(&self) -> Result<Option<PoolConfig>> {
        let is_tuned = self.cap.is_some() || self.policy.is_some() || self.strategy.is_some();
        ensure!(
            self.allocator == Allocator::Pool || !is_tuned,
            "--cap, --policy and --strategy need --allocator pool"
        );
        if self.allocator != Allocator::Pool {
            return Ok(None);
        }
        let mut config = PoolConfig::default();
        config.max_size_bytes = self.cap.map_or(config.max_size_bytes, |cap| cap as usize);
        config.eviction_policy = self.policy.unwrap_or_default();
        config.adaptive_strategy = self.strategy.unwrap_or_default();
        Ok(Some(config))
    }
}

impl Run {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        for path in self.written() {
            require_writable(path)?;
        }
        // Standard output has the report.
        require_distinct(self.written().chain([&"-".into()]))?;
        let (mut executor, notes) = self.prepare()?;
        let is_for_outputs =
            self.outputs.is_some() && self.profile.is_none() && self.trace.is_none() && self.runs.is_none();
        let (warmup, runs) = if is_for_outputs { (0, 1) } else { DEFAULT_RUNS };
        let warmup = self.warmup.unwrap_or(warmup);
        let runs = self.runs.unwrap_or(runs);
        let measurements = self.measure(&mut executor, u64::from(warmup) + u64::from(runs))?;
        let graph = executor.graph();
        let measured = &measurements[warmup as usize..];
        if let Some(path) = &self.profile {
            write_whole(
                path,
                (ExecutionProfile::of(graph, measured).to_json()? + "\n").as_bytes(),
            )?;
        }
        if let Some(path) = &self.trace {
            write_whole(path, to_trace(graph, measured).as_bytes())?;
        }
        let figures = RunReport {
            version: VERSION,
            dims: graph.sizes().clone(),
            warmup_runs: warmup,
            arena_bytes: graph.arena().map_or(0, |arena| arena.bytes),
            measured_peak_bytes: measurements.iter().filter_map(|run| run.heap_peak_bytes).max(),
            pool: executor.pool_stats(),
            notes,
            model: ModelProfile::of(graph, measured),
        };
        let analyses = Analyses::new(graph, executor.settings());
        let report = GraphReport {
            figures: &figures,
            document: figures.to_document(&analyses),
            analyses: &analyses,
        };
        report.print(self.format)?;
        Ok(Answer::Yes)
    }

    fn written(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.outputs, &self.profile, &self.trace].into_iter().flatten()
    }

    /// The executor, and what the user should know of how it came about.
    fn prepare(&self) -> Result<(Executor, Vec<String>)> {
        let target = self.assumptions.target.map_or("cpu", |target| target.name());
        ensure!(
            target == "cpu",
            "`run` uses lowtide's own kernels, so its target is `cpu`, not `{target}`"
        );
        let mut options = Options::default();
        options.settings = self.assumptions.settings();
        options.pool = self.allocation.pool()?;
        options.poison = self.poison;
        options.seed = self.values.seed;
        let file = self.assumptions.read(&self.file)?;
        for path in self.written() {
            file.require_spared(path)?;
            self.values.require_spared(path)?;
        }
        if let Some(path) = &self.outputs {
            let is_npz = path
                .extension()
                .is_none_or(|extension| extension.eq_ignore_ascii_case("npz"));
            ensure!(is_npz, "cannot write {}: --outputs writes an .npz file", path.display());
        }
        let unplanned = |error: Error| {
            error
                .with_help("`lowtide opt` adds the moves")
                .within(self.file.display())
        };
        check_access(&file.graph).map_err(unplanned)?;
        let given = self.values.read(&file.graph)?;
        let executor =
            Executor::new(&file.graph, &given, &options).map_err(|error| error.within(self.file.display()))?;
        for (name, size) in &self.assumptions.dims {
            let found = executor.graph().sizes().get(name).unwrap_or(size);
            ensure!(
                found == size,
                "--dim says {name}={size}, but the arrays have {name}={found}"
            );
        }
        let notes = file
            .notes
            .into_iter()
            .chain(plan_note(&file.graph, executor.graph()))
            .chain(seed_note(&executor))
            .collect();
        Ok((executor, notes))
    }

    fn measure(&self, executor: &mut Executor, runs: u64) -> Result<Vec<Measurement>> {
        let graph = executor.graph();
        let costs: Vec<_> = graph
            .nodes()
            .map(|(id, _)| graph.site(id).cost().unwrap_or(0.0) + 1.0)
            .collect();
        let total = costs.iter().sum::<f64>() * runs as f64;
        let mut done = 0.0;
        let progress = Progress::new();
        let mut costs = costs.iter().cycle();
        let mut measurements = Vec::new();
        for number in 0..runs {
            let run = executor.run_watched(&mut || {
                done += costs.next().unwrap_or(&0.0);
                progress.show("run", done / total);
            })?;
            for path in self.outputs.iter().filter(|_| number == 0) {
                write_npz(path, &run.outputs)?;
            }
            measurements.push(run.measurement);
        }
        Ok(measurements)
    }
}

/// How the arena that runs differs from the file's.
fn plan_note(read: &Graph, ran: &Graph) -> Option<String> {
    let old = read.arena()?;
    let new = ran.arena()?;
    if read.sizes() != ran.sizes() {
        Some("the file's arena is for other sizes, so the buffers were placed anew".into())
    } else if old.offsets != new.offsets {
        Some("the file's offsets are not aligned to their elements, so the buffers were placed anew".into())
    } else {
        let added = format_bytes(new.bytes.checked_sub(old.bytes).filter(|&added| added > 0)?);
        Some(format!(
            "the kernels' scratch adds {added} to the file's arena; `opt --target cpu` plans for it"
        ))
    }
}

fn seed_note(executor: &Executor) -> Option<String> {
    const NAMED: usize = 3;
    let (named, rest) = executor.seeded().split_at(executor.seeded().len().min(NAMED));
    let rest = if rest.is_empty() {
        String::new()
    } else {
        format!(" and {} more", rest.len())
    };
    (!named.is_empty()).then(|| format!("seeded values stand in for `{}`{rest}", named.join("`, `")))
}
