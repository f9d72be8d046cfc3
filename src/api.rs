//! The part of the other crates that users get. An item is a promise only once it is listed here.

pub mod ir {
    //! The intermediate representation: pure SSA dataflow, with order, sharing and offsets as layers on top.
    //!
    //! A [`Graph`] answers questions, and its [`Editor`] makes every change and infers the types.
    //!
    //! ```
    //! use lowtide::ir::{Graph, Node};
    //!
    //! let mut graph = Graph::new("gram", Graph::DEFAULT_OPSET, [("rows".into(), 100)].into());
    //! let mut edit = graph.edit();
    //! let x = edit.add_input("x", "f32[rows, 8]".parse()?);
    //! let transpose = edit.push(Node::new("Transpose", [x]), ["t"])?;
    //! let t = edit.graph().node(transpose).output(0).unwrap();
    //! edit.push(Node::new("MatMul", [x, t]), ["y"])?;
    //! let y = edit.graph().find("y").unwrap();
    //! edit.add_output(y);
    //! edit.finish()?;
    //!
    //! assert_eq!(graph.type_of(y).to_string(), "f32[rows, rows]");
    //! assert_eq!(graph.bytes(y), 40_000);
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_core::ir::*;
}

pub mod analysis {
    //! Analyses: read-only facts about a graph, computed on first use and kept until an edit outdates them.
    //!
    //! ```
    //! use lowtide::analysis::{Analyses, Liveness, Timeline};
    //! use lowtide::{GraphFile, Settings};
    //!
    //! let text = r#"(
    //!     inputs: [(name: "x", type: "f32[256]")],
    //!     nodes: [(op: "Relu", in: ["x"], out: ["a"]), (op: "Add", in: ["a", "x"], out: ["y"])],
    //!     outputs: ["y"],
    //! )"#;
    //! let graph = GraphFile::parse("example", text, &Default::default())?.graph;
    //! let settings = Settings::default();
    //! let analyses = Analyses::new(&graph, &settings);
    //! assert_eq!(analyses.get::<Timeline>().live(), [2048, 3072]);
    //! assert_eq!(analyses.get::<Liveness>().last_use(graph.inputs()[0]), 1);
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_core::analysis::*;
}

pub mod pass {
    //! Passes, pipelines of them, and the manager that runs those.
    //!
    //! ```
    //! use lowtide::pass::{Manager, Registry};
    //! use lowtide::prelude::*;
    //! use lowtide::{GraphFile, Settings};
    //!
    //! #[derive(Default, serde::Serialize, serde::Deserialize)]
    //! struct DropCopies;
    //!
    //! impl Pass for DropCopies {
    //!     fn run(&self, cx: &mut Context) -> Result<()> {
    //!         for id in cx.graph().order() {
    //!             let node = cx.graph().node(id);
    //!             let (Some(source), Some(copy)) = (node.operand(0), node.output(0)) else { continue };
    //!             if cx.graph().site(id).is_copy() && cx.graph().can_replace(copy, source) {
    //!                 cx.rewrite("copies dropped", |edit| {
    //!                     edit.replace_value(copy, source)?;
    //!                     edit.remove(id);
    //!                     Ok(())
    //!                 })?;
    //!             }
    //!         }
    //!         Ok(())
    //!     }
    //! }
    //!
    //! register_pass!("drop-copies", DropCopies, keeps_arithmetic());
    //!
    //! let text = r#"(
    //!     inputs: [(name: "x", type: "f32[256]")],
    //!     nodes: [(op: "Identity", in: ["x"], out: ["a"]), (op: "Add", in: ["a", "x"], out: ["y"])],
    //!     outputs: ["y"],
    //! )"#;
    //! let graph = GraphFile::parse("example", text, &Default::default())?.graph;
    //! let registry = Registry::linked()?;
    //! let settings = Settings::default();
    //! let run = Manager::new(&registry, &settings).run(&graph, &"drop-copies,in-place".parse()?);
    //! let outcome = run.map_err(|failure| failure.error)?;
    //! assert_eq!((outcome.before.peak, outcome.after.peak), (3072, 1024));
    //! # Ok::<(), Error>(())
    //! ```

    pub use lowtide_core::pass::*;
}

pub mod op {
    //! The open set of ops.
    //!
    //! Passes ask a [`Site`] what a node is, never what it is called. The answers come from the node's own
    //! [`Claims`](crate::ir::Claims), then from the [`OpDef`] registered under its op's name, and are otherwise
    //! cautious. An op runs by a [`Formula`] if it is element-wise, and otherwise by a [`Kernel`].
    //!
    //! ```
    //! use lowtide::GraphFile;
    //! use lowtide::ir::{DType, Tensor};
    //! use lowtide::op::{Formula, OpDef};
    //!
    //! lowtide::register_op!(
    //!     OpDef::new("acme.Square", 1..=1, |site| Ok(vec![site.input(0)?.clone().into()]))
    //!         .formula(|_| Ok(Formula::new(|[x]: [f32; 1]| x * x)))
    //! );
    //!
    //! let text = r#"(
    //!     inputs: [(name: "x", type: "f32[2]")],
    //!     nodes: [(op: "acme.Square", in: ["x"], out: ["y"])],
    //!     outputs: ["y"],
    //! )"#;
    //! let graph = GraphFile::parse("example", text, &Default::default())?.graph;
    //! assert!(graph.site(graph.order()[0]).is_elementwise());
    //! let outputs = graph.evaluate(&[Tensor::from_floats(DType::F32, vec![2], [3.0, 4.0])?])?;
    //! assert_eq!(outputs[0].floats(), Some(vec![9.0, 16.0]));
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_core::op::*;
}

pub mod ops {
    //! What there is to know of the standard ops by name: a [`Builder`] of them, and the regions that passes make.

    pub use lowtide_ops::*;
}

pub mod check {
    //! The independent checker. It uses none of the planners' liveness or aliasing, and gives two verdicts: whether a
    //! plan's storage is sound, and whether two graphs compute the same.
    //!
    //! ```
    //! use lowtide::check::{check_storage, prove_same};
    //! use lowtide::{GraphFile, Settings};
    //!
    //! let text = r#"(
    //!     inputs: [(name: "x", type: "f32[256]")],
    //!     nodes: [(op: "Relu", in: ["x"], out: ["a"], overwrites: {}), (op: "Add", in: ["a", "x"], out: ["y"])],
    //!     outputs: ["y"],
    //! )"#;
    //! let read = |text: &str| GraphFile::parse("example", text, &Default::default()).map(|file| file.graph);
    //! let original = read(text)?;
    //! let hasty = read(&text.replace("{}", r#"{"a": "x"}"#))?;
    //! prove_same(&original, &hasty)?;
    //! let fault = check_storage(&hasty, &Settings::default()).unwrap_err();
    //! assert_eq!(fault.message(), "`y` needs `x`, but `a` has taken its bytes");
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_core::check::*;
}

pub mod run {
    //! Runs a graph on the CPU, inside the memory that was planned for it.
    //!
    //! ```
    //! use lowtide::ir::{DType, Tensor};
    //! use lowtide::run::{Arrays, Executor, Options};
    //!
    //! let text = r#"Graph(
    //!     inputs: [(name: "x", type: "f32[n]")],
    //!     nodes: [(op: "Relu", in: ["x"], out: ["y"])],
    //!     outputs: ["y"],
    //! )"#;
    //! let graph = lowtide::GraphFile::parse("example", text, &Default::default())?.graph;
    //! let given = Arrays::from([("x".into(), Tensor::from_floats(DType::F32, vec![2], [-1.0, 2.0])?)]);
    //! let run = Executor::new(&graph, &given, &Options::default())?.run()?;
    //! assert_eq!(run.outputs["y"].floats(), Some(vec![0.0, 2.0]));
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_cpu::run::{CountingAllocator, Executor, Options, Reference, Run};
    #[doc(inline)]
    pub use lowtide_formats::arrays::{Arrays, read_arrays, write_npz};
}

pub mod pool {
    //! A caching pool of memory blocks, as many runtimes have in place of an arena.
    //!
    //! The executor allocates from a [`MemoryPool`], and [`replay`] takes a graph through one without running it. The
    //! pool's clock counts requests, so both come to the same figures on any machine.

    pub use lowtide_cpu::pool::{
        AdaptiveStrategy, MemoryEvictionPolicy, MemoryPool, MemoryPoolStats, PoolConfig, replay,
    };
}

pub mod profile {
    //! Where a run's time and memory went. Every figure here is measured by the [executor](crate::run::Executor).
    //!
    //! ```
    //! use lowtide::profile::{ExecutionProfile, ModelProfile};
    //! use lowtide::run::{Arrays, Executor, Options};
    //!
    //! let mut graph = lowtide::GraphFile::read("examples/tour.ron", &[("batch".into(), 8)].into())?.graph;
    //! let mut executor = Executor::new(&graph, &Arrays::new(), &Options::default())?;
    //! let runs = [executor.run()?.measurement, executor.run()?.measurement];
    //!
    //! // For people.
    //! let model = ModelProfile::of(executor.graph(), &runs);
    //! assert_eq!(model.layer_profiles[0].layer_type, "MatMul");
    //!
    //! // For passes, which then plan with the measured times.
    //! let stored = ExecutionProfile::of(executor.graph(), &runs).to_json()?;
    //! assert!(ExecutionProfile::from_json(&stored)?.apply_costs(&mut graph)? > 0);
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_cpu::profile::{
        ExecutionProfile, LayerProfile, Measurement, ModelProfile, NodeStats, StepMeasurement, TensorStats,
    };
}

pub mod format {
    //! The open set of file formats.
    //!
    //! A format turns bytes into a graph and back. Lowtide opens the file, verifies the graph, names the file in
    //! errors, and writes whole or not at all. This one holds a type, and then a chain of ops, one on each line:
    //!
    //! ```
    //! use lowtide::format::{FormatDef, Reading, Writing};
    //! use lowtide::prelude::*;
    //! use lowtide::{Format, GraphFile};
    //!
    //! lowtide::register_format!(FormatDef::new("chain", &["chain"], read, write));
    //!
    //! fn read(reading: &mut Reading) -> Result<Graph> {
    //!     let mut lines = str::from_utf8(reading.bytes).map_err(Error::new)?.lines();
    //!     let mut graph = Graph::new("chain", Graph::DEFAULT_OPSET, reading.sizes.clone());
    //!     let mut edit = graph.edit();
    //!     let mut value = edit.add_input("x", lines.next().unwrap_or_default().parse()?);
    //!     for (index, op) in lines.enumerate() {
    //!         let id = edit.push(Node::new(op, [value]), [format!("v{index}").as_str()])?;
    //!         value = edit.graph().node(id).output(0).ok_or_else(|| Error::new("an op has no result"))?;
    //!     }
    //!     edit.add_output(value);
    //!     edit.finish()?;
    //!     Ok(graph)
    //! }
    //!
    //! fn write(graph: &Graph, writing: &mut Writing) -> Result<()> {
    //!     let &[mut value] = graph.inputs() else { bail!("a chain has one input") };
    //!     writing.push(format!("{}\n", graph.type_of(value)));
    //!     for (id, node) in graph.nodes() {
    //!         ensure!(node.inputs == [Some(value)] && node.attrs.is_empty(), "`{}` is no link", graph.label(id));
    //!         writing.push(format!("{}\n", node.op));
    //!         value = node.output(0).ok_or_else(|| Error::new("an op has no result"))?;
    //!     }
    //!     ensure!(graph.outputs() == [value], "a chain has one output, at its end");
    //!     Ok(())
    //! }
    //!
    //! let folder = tempfile::tempdir()?;
    //! let [old, new] = ["old.chain", "new.chain"].map(|name| folder.path().join(name));
    //! std::fs::write(&old, "f32[n]\nRelu\nExp\n")?;
    //! let file = GraphFile::read(&old, &[("n".into(), 8)].into())?;
    //! assert_eq!(file.format, Format::Other("chain"));
    //! assert_eq!(file.graph.bytes(file.graph.outputs()[0]), 32);
    //! lowtide::write_graph(&file.graph, &new)?;
    //! assert_eq!(std::fs::read(&new)?, std::fs::read(&old)?);
    //! # Ok::<(), Box<dyn std::error::Error>>(())
    //! ```
    //!
    //! A format whose files name their values can go through a [`Document`](document::Document) instead, as the built-in
    //! ones do: [`load()`] builds its graph, [`dump()`] describes a graph as one, and [`weights`] finds its weights a place.

    pub use bytes::Bytes;
    pub use lowtide_core::format::*;
    pub use lowtide_formats::*;
}

pub mod report {
    //! What a pipeline did, in each form that the command line prints, and the difference between two such reports.
    //!
    //! ```
    //! use lowtide::report::{Diff, Report};
    //! use lowtide::{GraphFile, Settings};
    //!
    //! let text = r#"(
    //!     name: "tiny",
    //!     inputs: [(name: "x", type: "f32[256]")],
    //!     nodes: [(op: "Relu", in: ["x"], out: ["a"]), (op: "Exp", in: ["a"], out: ["y"])],
    //!     outputs: ["y"],
    //! )"#;
    //! let graph = GraphFile::parse("example", text, &Default::default())?.graph;
    //! let settings = Settings::default();
    //! let outcome = lowtide::optimize(&graph, &settings)?;
    //!
    //! let planned = Report::of_outcome(&graph, &outcome, &settings)?;
    //! assert!(planned.to_markdown().starts_with("### `tiny`: peak 2 KiB → 1 KiB (-50.0%)"));
    //! assert!(planned.to_snapshot().contains("peak: 2048 -> 1024"));
    //!
    //! let diff = Diff::new(&planned, &Report::of_graph(&graph, &settings)?, Some("2%".parse()?));
    //! assert!(diff.to_text().starts_with("tiny: the peak grew by 1 KiB"));
    //! assert!(!diff.passed());
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_report::{Diff, Report};
}

pub mod pack {
    //! The packer behind the `place` pass and `lowtide place`: offsets for blocks with lifetimes, without any graph.
    //!
    //! ```
    //! use lowtide::Work;
    //! use lowtide::pack::{Block, pack};
    //!
    //! // The first and the last are never live together, so they can share their bytes.
    //! let blocks = [Block::new(0..2, 64, 1), Block::new(1..3, 32, 1), Block::new(2..4, 64, 1)];
    //! let packing = pack(&blocks, None, &mut Work::new(1_000_000))?;
    //! assert_eq!(packing.height, 96);
    //! assert_eq!(packing.offsets[0], packing.offsets[2]);
    //! # Ok::<(), lowtide::pack::PackError>(())
    //! ```

    pub use lowtide_passes::{Block, PackError, Packing, pack};
}

pub mod units {
    //! Bytes, as people type and read them.

    pub use lowtide_core::units::*;
}

pub mod prelude {
    //! What a pass usually needs.

    pub use super::analysis::{Aliasing, Analyses, Analysis, Cost, Liveness, LowerBound, Timeline, Uses};
    pub use super::ir::{Attr, DType, Dim, Editor, Graph, Node, NodeId, Type, ValueId};
    pub use super::op::{OpDef, Site};
    pub use super::pass::{Context, Pass};
    pub use crate::{Error, Result, bail, ensure, register_analysis, register_op, register_pass};
}
