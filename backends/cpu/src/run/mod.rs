//! Runs a graph on the CPU, inside the memory that was planned for it.

mod addresses;
mod compare;
mod frame;
mod heap;
mod memory;
pub mod plan;
mod program;
mod seeded;
mod sizes;
mod supply;
mod values;

use std::collections::BTreeMap;
use std::time::Instant;

pub use compare::Reference;
use frame::Frame;
pub use heap::CountingAllocator;
use lowtide_core::check::check_storage;
use lowtide_core::ir::{Graph, Tensor};
use lowtide_core::op::Operand;
use lowtide_core::{Error, Result, Settings, Target};
use lowtide_formats::arrays::Arrays;
use lowtide_formats::limits::require_available;
use memory::{Block, Memory};
use program::{Program, require_kernels};
#[doc(hidden)]
pub use supply::complete_inputs;
use supply::{supply, supply_weights};

use crate::pool::{MemoryPool, MemoryPoolStats, PoolConfig};
use crate::profile::{Measurement, StepMeasurement};

/// How to run a graph.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// What the plan is completed under. The target is `cpu`, whichever these name.
    pub settings: Settings,
    /// The pool to take buffers from, in place of the arena.
    pub pool: Option<PoolConfig>,
    /// Whether to overwrite dead bytes after every step, so that reading one shows in the outputs.
    pub poison: bool,
    /// The seed of random ops, and of the inputs and weights that have no data.
    pub seed: u64,
}

/// A graph that is ready to run, with its inputs and its memory.
pub struct Executor {
    program: Program,
    settings: Settings,
    inputs: Vec<Tensor>,
    seeded: Vec<String>,
    poisons: bool,
    seed: u64,
    /// One for each space. They are made by the first run, which is measured with them.
    arenas: Vec<Block>,
    blocks: BTreeMap<usize, Block>,
    pool: Option<MemoryPool<Block>>,
    /// The bytes that earlier runs left on the heap for later ones.
    retained: isize,
}

/// What a run came to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The outputs.
    pub outputs: Arrays,
    /// Its time and memory.
    pub measurement: Measurement,
}

impl Executor {
    /// Prepares a graph to run on the `given` inputs and weights. Those that have no data get seeded values.
    ///
    /// Its order, sharing and offsets are what runs. If it has no offsets at these sizes, it gets them from `place`.
    pub fn new(graph: &Graph, given: &Arrays, options: &Options) -> Result<Self> {
        require_kernels(graph)?;
        let mut graph = graph.clone();
        let mut seeded = Vec::new();
        let sizes = sizes::from_shapes(&graph, given);
        graph.edit().set_sizes(&sizes);
        let inputs = supply(&graph, graph.inputs(), given, options.seed, &mut seeded)?;
        supply_weights(&mut graph.edit(), given, options.seed, &mut seeded)?;
        graph.edit().finish()?;
        graph.edit().derive_sizes();
        let sizes = sizes::from_values(&graph, &inputs)?;
        graph.edit().set_sizes(&sizes);
        graph.require_sizes().map_err(|(_, error)| error)?;

        let mut settings = options.settings.clone();
        settings.target = Target::arena();
        check_storage(&graph, &settings).map_err(|fault| fault.within("the storage is not sound"))?;
        settings.target = Target::named("cpu")?;
        // The graph runs in the spaces that it declares itself.
        settings.spaces.clear();
        let graph = plan::complete(&graph, &settings)?;
        let outputs: u64 = graph.outputs().iter().map(|&output| graph.bytes(output)).sum();
        let arenas = graph
            .arena_spaces()
            .into_iter()
            .filter_map(|space| graph.arena_in(&space));
        let arena = arenas.map(|arena| arena.bytes).fold(0, u64::saturating_add);
        require_available(arena.saturating_add(outputs), "the arena and the outputs")?;
        check_storage(&graph, &settings)?;
        let program = Program::new(graph.into(), &settings, options.pool.is_none())?;
        if let Some(config) = options.pool {
            let footprint = program.traffic.replay(config, 2).peak_footprint_bytes as u64;
            require_available(footprint + outputs, "the pool and the outputs")?;
        }
        let Options {
            poison: poisons, seed, ..
        } = options.clone();
        let pool = options.pool.map(MemoryPool::new);
        let seed = seed.rotate_left(32);
        Ok(Self {
            program,
            settings,
            inputs,
            seeded,
            poisons,
            seed,
            arenas: Vec::new(),
            blocks: BTreeMap::new(),
            pool,
            retained: 0,
        })
    }

    /// The graph as it runs: at the inputs' sizes, placed, and with data for its weights.
    pub fn graph(&self) -> &Graph {
        &self.program.graph
    }

    /// What its memory is counted under.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The names of the inputs and weights that got seeded values.
    pub fn seeded(&self) -> &[String] {
        &self.seeded
    }

    /// The figures of the pool over all runs so far, if there is one.
    pub fn pool_stats(&self) -> Option<MemoryPoolStats> {
        self.pool.as_ref().map(MemoryPool::get_stats)
    }

    /// Changes an input for the runs to come. Its type and shape stay.
    pub fn set_input(&mut self, name: &str, data: Tensor) -> Result<()> {
        let graph = self.graph();
        let names = || graph.inputs().iter().map(|&input| graph.name_of(input));
        let position = names()
            .position(|input| input == name)
            .ok_or_else(|| Error::unknown("input", name, names()))?;
        sizes::require_type(graph, graph.inputs()[position], &data)?;
        self.inputs[position] = data;
        Ok(())
    }

    /// Runs it once. Weights that it `updates` keep their new values for the next run.
    pub fn run(&mut self) -> Result<Run> {
        self.run_watched(&mut || {})
    }

    /// Runs it once, and calls `watcher` after each step.
    #[doc(hidden)]
    pub fn run_watched(&mut self, watcher: &mut dyn FnMut()) -> Result<Run> {
        let Self {
            program,
            inputs,
            poisons,
            seed,
            arenas,
            blocks,
            pool,
            retained,
            ..
        } = self;
        let graph = &program.graph;
        let traffic = &program.traffic;
        let operands: Vec<_> = inputs.iter().map(Operand::from).collect();
        let mut steps = Vec::with_capacity(program.steps.len());
        let is_counted = heap::is_counted();
        heap::take_peak();
        let zero = heap::level() - *retained;
        let started = Instant::now();
        for addresses in &program.arenas[arenas.len()..] {
            arenas.push(Block::new(addresses.len())?);
        }
        let starts = program.arenas.iter().map(|addresses| addresses.start);
        let memory = Memory {
            segments: starts.zip(arenas.iter_mut().map(Block::bytes)).collect(),
            blocks,
            pool: pool.as_mut(),
            poisons: *poisons,
        };
        let mut frame = Frame::enter(program, memory, &operands, &[], seed)?;
        let mut peak = 0;
        let mut live = traffic.bytes(&traffic.whole.opens);
        for (step, turn) in program.steps.iter().zip(&traffic.steps) {
            let start = started.elapsed();
            frame.open(turn)?;
            peak = peak.max(heap::take_peak() - zero);
            let level = heap::level();
            frame.step(step)?;
            let time = started.elapsed() - start;
            let top = heap::take_peak();
            frame.close(turn)?;
            let allocated = traffic.bytes(&turn.opens) + (top - level) as usize;
            steps.push(StepMeasurement {
                start,
                time,
                allocated_bytes: allocated as u64,
                live_bytes: (live + allocated) as u64,
            });
            peak = peak.max(top - zero);
            live = live + traffic.bytes(&turn.opens) - traffic.bytes(&turn.closes);
            watcher();
        }
        let time = started.elapsed();
        let peak = peak.max(heap::take_peak() - zero);
        let level = heap::level();

        let outputs = frame.outputs()?;
        let callers = heap::level() - level;
        frame.leave(&outputs)?;
        *retained = heap::level() - zero - callers;
        let outputs = graph
            .outputs()
            .iter()
            .map(|&output| graph.name_of(output).to_owned())
            .zip(outputs)
            .collect();
        Ok(Run {
            outputs,
            measurement: Measurement {
                time,
                heap_peak_bytes: is_counted.then_some(peak as u64),
                steps,
            },
        })
    }
}
