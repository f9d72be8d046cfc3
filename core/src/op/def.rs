//! Op definitions and their registry.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::Site;
use crate::ir::{Attr, Dim, Fact, Window};
use crate::{Result, ensure};

/// Everything lowtide knows of one op. It is pure, and costs what it reads and writes, unless it says otherwise.
///
/// ```
/// use lowtide_core::{op::OpDef, register_op};
///
/// register_op!(OpDef::new("acme.Mish", 1..=1, |site| Ok(vec![site.input(0)?.clone().into()])).elementwise());
/// ```
#[derive(Debug)]
pub struct OpDef {
    pub(super) name: &'static str,
    pub(super) operands: (usize, usize),
    pub(super) attrs: &'static [(&'static str, AttrKind)],
    pub(super) infer: fn(&Site) -> Result<Vec<Fact>>,
    pub(super) is_pure: fn(&Site) -> bool,
    pub(super) is_copy: fn(&Site) -> bool,
    pub(super) flops: fn(&Site) -> Option<f64>,
    pub(super) role: Role,
    pub(super) overwritable: &'static [usize],
    pub(super) sampled: &'static [usize],
    pub(super) reads_strided: bool,
}

pub(super) type ViewRule = fn(&Site, usize, &[Dim]) -> Option<Window>;

/// The kinds of op that passes treat specially.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Plain,
    Elementwise,
    Constant,
    Group,
    View(ViewRule),
    Assembly(fn(&Site) -> Option<Vec<Dim>>),
}

/// What an attribute holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttrKind {
    /// An integer or a truth value.
    Int,
    /// A number.
    Float,
    /// Text.
    Text,
    /// A list of integers.
    Ints,
    /// A list of numbers.
    Floats,
    /// A list of texts.
    Texts,
    /// Anything; the shape rule checks it.
    Any,
}

impl AttrKind {
    /// What the attribute should be, if it is not that.
    pub(super) fn objection(self, attr: &Attr) -> Option<&'static str> {
        let (fits, wanted) = match self {
            Self::Int => (attr.as_int().is_some(), "an integer"),
            Self::Float => (attr.as_float().is_some(), "a number"),
            Self::Text => (attr.as_text().is_some(), "a string"),
            Self::Ints => (attr.as_ints().is_some(), "a list of integers"),
            Self::Floats => (attr.as_floats().is_some(), "a list of numbers"),
            Self::Texts => {
                (attr.as_list().is_some_and(|all| all.iter().all(|a| a.as_text().is_some())), "a list of strings")
            }
            Self::Any => (true, ""),
        };
        (!fits).then_some(wanted)
    }
}

inventory::collect!(OpDef);

/// Registers an [`OpDef`](crate::op::OpDef), or several.
#[macro_export]
macro_rules! register_op {
    ($($def:expr),+ $(,)?) => { $($crate::inventory::submit!($def);)+ };
}

static REGISTRY: LazyLock<BTreeMap<&str, Vec<&OpDef>>> = LazyLock::new(|| {
    let mut registry = BTreeMap::<_, Vec<_>>::new();
    inventory::iter::<OpDef>().for_each(|def| registry.entry(def.name).or_default().push(def));
    registry
});

impl OpDef {
    /// An op that takes this many operands, and whose outputs `infer` derives from them.
    ///
    /// `infer` may return more facts than the node has outputs. It returns none where the types cannot be derived,
    /// and the node must then declare them.
    pub const fn new(
        name: &'static str,
        operands: std::ops::RangeInclusive<usize>,
        infer: fn(&Site) -> Result<Vec<Fact>>,
    ) -> Self {
        Self {
            name,
            operands: (*operands.start(), *operands.end()),
            attrs: &[],
            infer,
            is_pure: |_| true,
            is_copy: |_| false,
            flops: |_| Some(0.0),
            role: Role::Plain,
            overwritable: &[],
            sampled: &[],
            reads_strided: false,
        }
    }

    /// Lists the attributes that it takes. Any other is an error.
    pub const fn attrs(self, attrs: &'static [(&'static str, AttrKind)]) -> Self {
        Self { attrs, ..self }
    }

    /// Says when it gives the same outputs for the same inputs and has no effects. Its subgraphs must be pure too.
    pub const fn pure_if(self, is_pure: fn(&Site) -> bool) -> Self {
        Self { is_pure, ..self }
    }

    /// Says when its first output is its first operand, bit for bit, provided that the two have one type.
    pub const fn copy_if(self, is_copy: fn(&Site) -> bool) -> Self {
        Self { is_copy, ..self }
    }

    /// Sets the arithmetic that it does besides moving bytes; `None` where that is not known.
    pub const fn flops(self, flops: fn(&Site) -> Option<f64>) -> Self {
        Self { flops, ..self }
    }

    /// Says that each output element depends only on the operands' elements at that place, after broadcasting.
    pub const fn elementwise(self) -> Self {
        Self { role: Role::Elementwise, reads_strided: true, ..self }
    }

    /// Says that its outputs are stored with the graph, like weights.
    pub const fn constant(self) -> Self {
        Self { role: Role::Constant, ..self }
    }

    /// Says that it computes exactly what its one subgraph does, operand for input and output for output.
    pub const fn group(self) -> Self {
        Self { role: Role::Group, ..self }
    }

    /// Says that its outputs can be windows on its first operand.
    ///
    /// `window` gets an output's position and the operand's strides, and answers `None` if those allow no view.
    pub const fn view(self, window: fn(&Site, usize, &[Dim]) -> Option<Window>) -> Self {
        Self { role: Role::View(window), reads_strided: true, ..self }
    }

    /// Says that its first output is its operands side by side.
    ///
    /// `offsets` gives the element at which each starts, or `None` unless each is one unbroken run.
    pub const fn assembly(self, offsets: fn(&Site) -> Option<Vec<Dim>>) -> Self {
        Self { role: Role::Assembly(offsets), reads_strided: true, ..self }
    }

    /// Lists the slots whose bytes its first output may take, where the operand is dense and of the output's type.
    pub const fn may_overwrite(self, overwritable: &'static [usize]) -> Self {
        Self { overwritable, ..self }
    }

    /// Lists the slots of which it reads no more than it writes, as a lookup does of its table.
    pub const fn samples(self, sampled: &'static [usize]) -> Self {
        Self { sampled, ..self }
    }

    /// Says that its operands need not be dense.
    pub const fn reads_strided(self) -> Self {
        Self { reads_strided: true, ..self }
    }

    /// The name that nodes call it by.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What an attribute of this op holds, if the op takes it.
    pub fn attr_kind(&self, name: &str) -> Option<AttrKind> {
        self.attrs.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind)
    }

    /// The definition registered under this name. Two of them are an error.
    pub fn named(name: &str) -> Result<Option<&'static Self>> {
        let Some(defs) = REGISTRY.get(name) else { return Ok(None) };
        ensure!(defs.len() == 1, "the op `{name}` is registered {} times", defs.len());
        Ok(Some(defs[0]))
    }

    /// Every registered definition, by name.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        REGISTRY.values().flatten().copied()
    }
}

impl PartialEq for OpDef {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
