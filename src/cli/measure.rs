//! `lowtide measure`, and the flags that `opt --measure` shares with it.

use std::path::{Path, PathBuf};

use clap::Args;
use lowtide_core::analysis::Analyses;
use lowtide_core::ir::Graph;
use lowtide_core::pass::Figures;
use lowtide_core::{Result, Settings, Target, ensure};
use lowtide_cpu::run::complete_inputs;
use lowtide_formats::Format;
use lowtide_formats::arrays::write_npz;
use lowtide_report::{Measured, Measurements};

use super::flags::parse_dim;
use super::output::{Form, print_json, print_text};
use super::values::Values;
use super::{Answer, Stop};
use crate::job::{Assumptions, Names};
use crate::meter::Meter;

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide measure model.onnx small.onnx    # real memory, time and difference

It needs a Python with the package onnxruntime: python3, or $LOWTIDE_PYTHON.")]
#[command(mut_arg("weights", |flag| flag.hide(true)))]
pub struct Measure {
    /// The ONNX files. The others are compared with the first
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Form,
    /// Only write the inputs that it would run on
    #[arg(long, value_name = "OUT.npz")]
    save_inputs: Option<PathBuf>,
    /// The size to run at, for a named dimension; repeat it for others
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, u64)>,
    #[command(flatten)]
    session: Session,
    #[command(flatten)]
    values: Values,
}

#[derive(Args)]
#[command(next_help_heading = "Measuring")]
pub struct Session {
    /// How often each file runs. The runtime takes its full memory in the second run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The threads that the runtime may use
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1024))]
    threads: u32,
}

/// A meter with inputs for a graph, and the sizes that those have.
pub struct Bench {
    meter: Meter,
    sized: Graph,
}

impl Session {
    pub fn bench(&self, graph: &Graph, values: &Values) -> Result<Bench> {
        Meter::require_runtime()?;
        let (sized, inputs) = complete_inputs(graph, &values.read_inputs(graph)?, values.seed)?;
        let meter = Meter::new(&inputs, self.runs, self.threads)?;
        Ok(Bench { meter, sized })
    }
}

impl Bench {
    /// Measures the file that holds `graph`, beside what is predicted of that.
    pub fn measure(&self, path: &Path, graph: &Graph) -> Result<Measured> {
        let mut measured = self.meter.measure(path)?;
        let mut graph = graph.clone();
        let mut sizes = graph.sizes().clone();
        sizes.extend(self.sized.given_sizes());
        graph.edit().set_sizes(&sizes);
        graph.edit().derive_sizes();
        if graph.require_sizes().is_ok() {
            let settings = Settings::for_target(Target::named("onnxruntime")?);
            settings.target.settle(&mut graph);
            measured.predicted_bytes = Figures::of(&Analyses::new(&graph, &settings)).resident;
        }
        Ok(measured)
    }
}

pub fn require_onnx(path: &Path) -> Result<()> {
    let is_onnx = Format::of(path)? == Some(Format::Onnx);
    ensure!(
        is_onnx,
        "{}: only an .onnx file can be measured in ONNX Runtime",
        path.display()
    );
    Ok(())
}

impl Measure {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let assumptions = Assumptions {
            dims: self.dims,
            ..Assumptions::default()
        };
        let mut names = Names::new();
        let mut graphs = Vec::new();
        for path in &self.files {
            require_onnx(path)?;
            graphs.push(assumptions.read_among(path, &mut names)?.graph);
        }
        assumptions.require_dims(&names)?;
        // A file that was planned holds the sizes that it was planned for.
        let mut first = graphs[0].clone();
        let mut sizes = graphs[graphs.len() - 1].given_sizes();
        sizes.extend(first.given_sizes());
        first.edit().set_sizes(&sizes);
        if let Some(path) = &self.save_inputs {
            self.values.require_spared(path)?;
            write_npz(
                path,
                &complete_inputs(&first, &self.values.read_inputs(&first)?, self.values.seed)?.1,
            )?;
            return Ok(Answer::Yes);
        }

        let bench = self.session.bench(&first, &self.values)?;
        let mut measured = Vec::new();
        for (path, graph) in self.files.iter().zip(&graphs) {
            measured.push(bench.measure(path, graph)?);
        }
        let measurements = Measurements::new(measured);
        match self.format {
            Form::Text => print_text(&measurements.to_document())?,
            Form::Json => print_json(&measurements)?,
        }
        Ok(Answer::Yes)
    }
}
