//! `lowtide sweep`.
//!
//! It plans for the two ends of the curve, then for budgets between them, closer together at the low end, where the
//! curve bends. Each point is a whole run of the pipeline, so it has been checked, and `opt` with the point's flags
//! gives the same plan.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use lowtide_core::Budget;
use lowtide_report::document::Document;
use lowtide_report::{Curve, Point, Report};

use super::output::{print, print_json, print_text};
use super::report::named_after_file;
use super::reproducer::reproduce;
use super::watch::Patience;
use super::{Answer, Stop};
use crate::job::{Aims, Assumptions};
use crate::plugin::Plugins;

/// Where the curve ends by default, in percent. The last bytes can cost without bound.
const MAX_OVERHEAD: f64 = 100.0;
/// The budget of the cheapest plan. Padding and fragmentation could make 100% cost something.
const AMPLE: Budget = Budget::Percent(200.0);

#[derive(Args)]
#[command(
    mut_arg("budget", |arg| arg.help("End the curve at this much memory: 512MiB, 1048576, or 20% of the peak before")),
    mut_arg("max_overhead", |arg| arg.help("End the curve at this much extra cost [default without a budget: 100%]"))
)]
#[command(after_help = "\
Examples:
  lowtide sweep model.ron --points 4
  lowtide sweep model.ron --points 4 --format html > curve.html")]
pub struct Sweep {
    /// The graph, or - for standard input
    file: PathBuf,
    /// How many plans to make. Those that another beats in both memory and cost are not shown
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u64).range(2..=1000))]
    points: u64,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: CurveForm,
    #[command(flatten)]
    aims: Aims,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    plugins: Plugins,
    #[command(flatten)]
    assumptions: Assumptions,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum CurveForm {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
}

impl Sweep {
    pub(super) fn run(mut self) -> Result<Answer, Stop> {
        self.assumptions.adopt_target_of(&self.file)?;
        let registry = self.plugins.registry()?;
        let mut settings = self.aims.settings(&self.assumptions);
        let watch = self.patience.watch(&mut settings);
        let pipeline = self.aims.pipeline(&registry, settings.target)?;
        let mut file = self.assumptions.read(&self.file)?;
        self.assumptions.admit(&mut file, &self.file)?;

        let mut runs = 0;
        let mut plan = |budget, max_overhead| {
            runs += 1;
            watch.enter(format!("plan {runs} of {}: ", self.points));
            let mut settings = settings.clone();
            settings.budget = budget;
            settings.max_overhead = max_overhead;
            let aims = Aims {
                budget,
                max_overhead,
                ..self.aims.clone()
            };
            let flags = [aims.flags(), self.assumptions.flags(), self.plugins.flags()].concat();
            match self.aims.manager(&registry, &settings).run(&file.graph, &pipeline) {
                Ok(outcome) => Ok((Point::of(&outcome, &flags), outcome.fits())),
                Err(failure) => Err(Stop::PassFailed(reproduce(
                    &failure,
                    &registry,
                    &settings,
                    &self.plugins,
                ))),
            }
        };
        let (cheapest, _) = plan(Some(AMPLE), None)?;
        let max_overhead = settings
            .max_overhead
            .or(settings.budget.is_none().then_some(MAX_OVERHEAD));
        let (smallest, fits) = plan(settings.budget, max_overhead)?;

        let low = smallest.bytes();
        let range = cheapest.bytes().saturating_sub(smallest.bytes());
        let mut points = vec![cheapest, smallest];
        for step in (1..self.points - 1).rev() {
            let budget =
                low + (u128::from(range) * u128::from(step.pow(2)) / u128::from((self.points - 1).pow(2))) as u64;
            // The cheapest plan for a higher budget is the cheapest for this one too, if it fits.
            if budget > low && points[2..].iter().all(|point| point.bytes() > budget) {
                points.push(plan(Some(Budget::Bytes(budget)), None)?.0);
            }
        }

        file.notes.extend(watch.finish());
        if !fits {
            file.notes
                .push("no plan met the budget; `opt` says what stands in the way".into());
        }
        let report = named_after_file(Report::of_graph(&file.graph, &settings)?, &self.file, file.format)
            .with_pipeline(&pipeline)
            .with_notes(file.notes);
        let curve = Curve::new(report, points);
        let document = Document::from(&curve);
        match self.format {
            CurveForm::Text => print_text(&document)?,
            CurveForm::Json => print_json(&curve)?,
            CurveForm::Markdown => print(&document.to_markdown())?,
            CurveForm::Html => print(&document.to_html())?,
        }
        Ok(fits.into())
    }
}
