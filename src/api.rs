//! The part of `lowtide-core` that users get. An item is a promise only once it is listed here.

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

    pub use lowtide_core::ir::{
        Arena, Attr, Attrs, BufferId, Claims, DType, Dim, Editor, Fact, FileRange, Footprint, Graph, Id, IdMap, Known,
        Layer, Layout, Metadata, Node, NodeId, Operation, Origin, Output, Share, Sizes, Tensor, Type, ValueId, Weight,
        Window,
    };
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
    //! let (graph, settings) = (GraphFile::parse("example", text, &Default::default())?.graph, Settings::default());
    //! let analyses = Analyses::new(&graph, &settings);
    //! assert_eq!(analyses.get::<Timeline>().live(), [2048, 3072]);
    //! assert_eq!(analyses.get::<Liveness>().last_use(graph.inputs()[0]), 1);
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_core::analysis::{
        Aliasing, Analyses, Analysis, Buffer, Cost, LiveBuffer, Liveness, LowerBound, Owner, Storage, Timeline, Uses,
    };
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
    //!                 cx.rewrite("copies dropped", |edit| edit.replace_value(copy, source).map(|()| edit.remove(id)))?;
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
    //! let (registry, settings) = (Registry::linked()?, Settings::default());
    //! let run = Manager::new(&registry, &settings).run(&graph, &"drop-copies,in-place".parse()?);
    //! let outcome = run.map_err(|failure| failure.error)?;
    //! assert_eq!((outcome.before.peak, outcome.after.peak), (3072, 1024));
    //! # Ok::<(), Error>(())
    //! ```

    pub use lowtide_core::pass::{
        Context, Failure, Figures, Manager, Options, Outcome, Pass, PassDef, Pipeline, Position, Record, Registry,
        Remark, Step,
    };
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

    pub use lowtide_core::op::{
        AttrKind, Axis, Call, DTypes, Formula, Halo, Kernel, Lane, Offsets, OpDef, Operand, Part, Repertoire, Site,
    };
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
    //! let (original, hasty) = (read(text)?, read(&text.replace("{}", r#"{"a": "x"}"#))?);
    //! prove_same(&original, &hasty)?;
    //! let fault = check_storage(&hasty, &Settings::default()).unwrap_err();
    //! assert_eq!(fault.message(), "`y` needs `x`, but `a` has taken its bytes");
    //! # Ok::<(), lowtide::Error>(())
    //! ```

    pub use lowtide_core::check::{Results, check_storage, prove_same, same_interface};
}

pub mod units {
    //! Bytes, as people type and read them.

    pub use lowtide_core::units::{format_bytes, parse_bytes};
}

pub mod prelude {
    //! What a pass usually needs.

    pub use super::analysis::{Aliasing, Analyses, Analysis, Cost, Liveness, LowerBound, Timeline, Uses};
    pub use super::ir::{Attr, DType, Dim, Editor, Graph, Node, NodeId, Type, ValueId};
    pub use super::op::{OpDef, Site};
    pub use super::pass::{Context, Pass};
    pub use crate::{Error, Result, bail, ensure, register_analysis, register_op, register_pass};
}
