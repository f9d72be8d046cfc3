//! The element types that an op exists for.

use std::fmt;

use rustc_hash::FxHashSet;

use super::Site;
use crate::ir::{DType, Graph, Type};
use crate::{Error, Result, Target, ensure};

/// A set of element types, which may change from one opset to the next.
///
/// ```
/// use lowtide_core::ir::DType::{BF16, F16, F32};
/// use lowtide_core::op::DTypes;
///
/// let floats = DTypes::of(&[F32, F16]).since(13, &[BF16]);
/// assert!(floats.has(BF16, 13) && !floats.has(BF16, 12));
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DTypes {
    /// For each type, the first opset that has it and the first that no longer does.
    opsets: [[u8; 2]; DType::COUNT],
}

impl DTypes {
    /// Every type, in every opset.
    pub const ANY: Self = Self {
        opsets: [[0, u8::MAX]; DType::COUNT],
    };

    /// These types, in every opset.
    pub const fn of(dtypes: &[DType]) -> Self {
        Self {
            opsets: [[0, 0]; DType::COUNT],
        }
        .and(dtypes)
    }

    /// Adds types to every opset.
    #[must_use]
    pub const fn and(self, dtypes: &[DType]) -> Self {
        self.since(0, dtypes)
    }

    /// Adds types from an opset on.
    #[must_use]
    pub const fn since(self, opset: u8, dtypes: &[DType]) -> Self {
        self.during([opset, u8::MAX], dtypes)
    }

    /// Adds types to the opsets before this one.
    #[must_use]
    pub const fn before(self, opset: u8, dtypes: &[DType]) -> Self {
        self.during([0, opset], dtypes)
    }

    const fn during(mut self, opsets: [u8; 2], mut dtypes: &[DType]) -> Self {
        while let [dtype, rest @ ..] = dtypes {
            self.opsets[*dtype as usize] = opsets;
            dtypes = rest;
        }
        self
    }

    /// Whether a type is in the set at this opset.
    pub fn has(&self, dtype: DType, opset: u32) -> bool {
        let [first, end] = self.opsets[dtype as usize];
        opset >= first.into() && (end == u8::MAX || opset < end.into())
    }

    /// The types that are in the set at some opset.
    fn members(&self) -> impl Iterator<Item = DType> {
        DType::all().filter(|&dtype| self.opsets[dtype as usize][1] > 0)
    }
}

impl fmt::Debug for DTypes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.members()).finish()
    }
}

impl Site<'_> {
    /// Checks that the op exists, at the graph's opset, for the element types of this node.
    ///
    /// An op with no definition exists for any, and so does every op for what is not an array of numbers.
    pub(crate) fn require_declared_types(&self) -> Result<()> {
        let Some(def) = self.def() else { return Ok(()) };
        let opset = self.opset();
        ensure!(opset >= def.first_opset(), "opset {opset} has no {}", def.name());
        let is_declared = |dtypes: &DTypes, dtype| dtype == DType::Opaque || dtypes.has(dtype, opset);
        for slot in 0..self.node().inputs.len() {
            let Ok(ty) = self.input(slot) else { continue };
            ensure!(
                is_declared(def.operand_types(slot), ty.dtype),
                "{} of opset {opset} does not take {} as operand {}",
                def.name(),
                ty.dtype,
                slot + 1
            );
        }
        if let Some(ty) = self.output(0) {
            let is_given = is_declared(def.result_types(), ty.dtype);
            ensure!(is_given, "{} of opset {opset} does not give {}", def.name(), ty.dtype);
        }
        Ok(())
    }

    /// Checks the operands that only ever hold floats, so that a kernel may read them as such.
    pub(crate) fn require_declared_floats(&self) -> Result<()> {
        let Some(def) = self.def() else { return Ok(()) };
        for slot in 0..self.node().inputs.len() {
            if let Ok(ty) = self.input(slot)
                && !ty.dtype.is_float()
            {
                let takes_others = def.operand_types(slot).members().any(|dtype| !dtype.is_float());
                ensure!(
                    takes_others,
                    "type mismatch: operand {} must hold floats, but is {ty}",
                    slot + 1
                );
            }
        }
        Ok(())
    }
}

/// An op with the element types of its operands and of its first result.
type Signature = (String, Vec<Option<DType>>, Option<DType>);

fn signature(site: &Site) -> Signature {
    let node = site.node();
    let mut operands: Vec<_> = (0..node.inputs.len())
        .map(|slot| Some(site.input(slot).ok()?.dtype))
        .collect();
    // A setting may be an attribute or an operand, and a list of operands of any length.
    operands.dedup();
    (node.op.clone(), operands, site.output(0).map(|ty| ty.dtype))
}

/// The nodes that a pass may put into a graph.
///
/// Those are the ones that exist for their element types, both at the graph's opset and in the target's runtime, and
/// besides whatever the graph has already: its author may know of more kernels than we do.
pub struct Repertoire<'a> {
    target: &'a Target,
    own: FxHashSet<Signature>,
}

impl<'a> Repertoire<'a> {
    /// What may be put into this graph, or into one that is made from it.
    pub fn of(graph: &Graph, target: &'a Target) -> Self {
        let mut repertoire = Self {
            target,
            own: FxHashSet::default(),
        };
        for graph in graph.with_bodies() {
            for (id, _) in graph.nodes() {
                let site = graph.site(id);
                if repertoire.require_existing(&site).is_err() {
                    repertoire.own.insert(signature(&site));
                }
            }
        }
        repertoire
    }

    /// Checks one node.
    pub fn require(&self, site: &Site) -> Result<()> {
        match self.require_existing(site) {
            Err(_) if self.own.contains(&signature(site)) => Ok(()),
            verdict => verdict,
        }
    }

    /// Checks every node of a graph and of its subgraphs.
    pub fn require_all(&self, graph: &Graph) -> Result<()> {
        for graph in graph.with_bodies() {
            for (id, _) in graph.nodes() {
                let blame = |error: Error| error.within(format!("`{}`", graph.label(id)));
                self.require(&graph.site(id)).map_err(blame)?;
            }
        }
        Ok(())
    }

    fn require_existing(&self, site: &Site) -> Result<()> {
        site.require_declared_types()?;
        // Moving data takes no kernel.
        if site.is_move() {
            return Ok(());
        }
        let op = &site.node().op;
        for slot in 0..site.node().inputs.len() {
            if let Ok(Type { dtype, .. }) = site.input(slot) {
                let has_kernel = self.target.has_kernel(op, slot, *dtype);
                ensure!(
                    has_kernel,
                    "the target `{}` has no {op} for {dtype}",
                    self.target.name()
                );
            }
        }
        Ok(())
    }
}
