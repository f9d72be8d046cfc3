//! Op definitions and their registry.

use std::sync::LazyLock;

use super::{Axis, DTypes, Formula, Keep, Kernel, Progress, Site, Tiling};
use crate::Result;
use crate::ir::{Attr, Dim, Editor, Fact, NodeId, Type, Window};
use crate::registry::{Registered, Table};

/// Everything lowtide knows of one op. It is pure, and costs what it reads and writes, unless it says otherwise.
///
/// ```
/// use lowtide_core::{op::OpDef, register_op};
///
/// register_op!(OpDef::new("acme.Mish", 1..=1, |site| Ok(vec![site.input(0)?.clone().into()])).elementwise());
/// ```
#[derive(Debug)]
pub struct OpDef {
    pub(crate) name: &'static str,
    pub(crate) operands: (usize, usize),
    pub(crate) attrs: &'static [(&'static str, AttrKind)],
    first_opset: u32,
    operand_types: &'static [DTypes],
    result_types: DTypes,
    pub(crate) requirements: fn(&Site) -> Vec<Dim>,
    pub(crate) infer: fn(&Site) -> Result<Vec<Fact>>,
    pub(crate) is_pure: fn(&Site) -> bool,
    pub(crate) is_copy: fn(&Site) -> bool,
    pub(crate) flops: fn(&Site) -> Option<f64>,
    pub(crate) is_priced: bool,
    pub(crate) role: Role,
    pub(crate) overwritable: &'static [usize],
    pub(crate) sampled: &'static [usize],
    pub(crate) reads_strided: bool,
    pub(crate) moves: bool,
    pub(crate) is_random: bool,
    pub(crate) axes: Option<AxisRule>,
    pub(crate) list_attrs: &'static [&'static str],
    pub(crate) tiling: Option<TilingRule>,
    pub(crate) keep: Option<KeepRule>,
    pub(crate) expansion: Option<Expansion>,
    pub(crate) progress: Option<fn(&Site) -> Option<Progress>>,
    pub(crate) on_dims: Option<DimRule>,
    pub(crate) body_inputs: BodyRule,
    pub(crate) runs_body: fn(&Site, &str) -> bool,
    pub(crate) implementation: Implementation,
}

type AxisRule = fn(&Site) -> Result<Vec<Axis>>;
type TilingRule = fn(&Site) -> Result<Tiling>;
type KeepRule = fn(&Site) -> Result<Keep>;
type Expansion = fn(&mut Editor, NodeId) -> Result<bool>;
type DimRule = fn(&Site, &[Dim]) -> Dim;
type BodyRule = fn(&Site, &str) -> Result<Vec<Type>>;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Implementation {
    /// None, unless its role implies one.
    Implied,
    Formula(fn(&Site) -> Result<Formula>),
    Kernel(fn(&Site) -> Result<Kernel>),
}

pub(crate) type ViewRule = fn(&Site, usize, &[Dim]) -> Option<Window>;

/// The kinds of op that passes treat specially.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Role {
    Plain,
    Elementwise,
    Constant,
    Group,
    Move,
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
    pub(crate) fn objection(self, attr: &Attr) -> Option<&'static str> {
        let (fits, wanted) = match self {
            Self::Int => (attr.as_int().is_some(), "an integer"),
            Self::Float => (attr.as_float().is_some(), "a number"),
            Self::Text => (attr.as_text().is_some(), "a string"),
            Self::Ints => (attr.as_ints().is_some(), "a list of integers"),
            Self::Floats => (attr.as_floats().is_some(), "a list of numbers"),
            Self::Texts => (
                attr.as_list()
                    .is_some_and(|all| all.iter().all(|a| a.as_text().is_some())),
                "a list of strings",
            ),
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

static REGISTRY: LazyLock<Table<&OpDef>> = LazyLock::new(|| inventory::iter::<OpDef>().collect());

impl Registered for OpDef {
    const KIND: [&str; 2] = ["op", "ops"];

    fn name(&self) -> &str {
        self.name
    }
}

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
            first_opset: 0,
            operand_types: &[],
            result_types: DTypes::ANY,
            requirements: |_| Vec::new(),
            infer,
            is_pure: |_| true,
            is_copy: |_| false,
            flops: |_| Some(0.0),
            is_priced: false,
            role: Role::Plain,
            overwritable: &[],
            sampled: &[],
            reads_strided: false,
            moves: false,
            is_random: false,
            axes: None,
            list_attrs: &[],
            tiling: None,
            keep: None,
            expansion: None,
            progress: None,
            on_dims: None,
            body_inputs: |site, _| {
                (0..site.node().inputs.len())
                    .map(|slot| site.input(slot).cloned())
                    .collect()
            },
            runs_body: |_, _| true,
            implementation: Implementation::Implied,
        }
    }

    /// Lists the attributes that it takes. Any other is an error.
    pub const fn attrs(self, attrs: &'static [(&'static str, AttrKind)]) -> Self {
        Self { attrs, ..self }
    }

    /// Names the first opset that has it.
    pub const fn since(self, first_opset: u32) -> Self {
        Self { first_opset, ..self }
    }

    /// Lists the element types that each operand may have. The last entry holds for any further operands.
    ///
    /// No pass may add a node with other types. An operand that is listed with floats alone reaches a kernel as floats.
    pub const fn takes(self, operand_types: &'static [DTypes]) -> Self {
        Self { operand_types, ..self }
    }

    /// Gives the element types that its first output may have, where the operands' do not settle that.
    pub const fn gives(self, result_types: DTypes) -> Self {
        Self { result_types, ..self }
    }

    /// Gives expressions that are not negative wherever it runs at all, which lets later shapes be simpler.
    pub const fn requires(self, requirements: fn(&Site) -> Vec<Dim>) -> Self {
        Self { requirements, ..self }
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
        Self {
            flops,
            is_priced: false,
            ..self
        }
    }

    /// In the place of [`flops`](Self::flops), sets the cost of running its subgraphs, at the site's [prices](Site::prices).
    pub const fn body_cost(self, cost: fn(&Site) -> Option<f64>) -> Self {
        Self {
            flops: cost,
            is_priced: true,
            ..self
        }
    }

    /// Says that each output element depends only on the operands' elements at that place, after broadcasting.
    pub const fn elementwise(self) -> Self {
        Self {
            role: Role::Elementwise,
            reads_strided: true,
            ..self
        }
    }

    /// Says that its outputs are stored with the graph, like weights.
    pub const fn constant(self) -> Self {
        Self {
            role: Role::Constant,
            ..self
        }
    }

    /// Says that it computes exactly what its one subgraph does, operand for input and output for output.
    pub const fn group(self) -> Self {
        Self {
            role: Role::Group,
            ..self
        }
    }

    /// Says that it copies its one operand, from any space, into its node's own.
    pub const fn move_between_spaces(self) -> Self {
        Self {
            role: Role::Move,
            is_copy: |_| true,
            reads_strided: true,
            ..self
        }
    }

    /// Says that it runs its one subgraph on one window of its operands after another, and how.
    pub const fn tiled(self, rule: fn(&Site) -> Result<Tiling>) -> Self {
        Self {
            tiling: Some(rule),
            ..self
        }
    }

    /// Says that it keeps a halo from one trip of a tiled node to the next, and how.
    pub const fn keeps(self, rule: fn(&Site) -> Result<Keep>) -> Self {
        Self {
            keep: Some(rule),
            ..self
        }
    }

    /// Gives a form of it that can be cut along more axes, and is the same over the real numbers.
    ///
    /// The rule replaces a node with others that have no such form themselves, and says whether it did. It goes by the
    /// node and its neighbours, never by the sizes to plan for. The checker takes it on trust, as it does the axes.
    pub const fn expands(self, rule: fn(&mut Editor, NodeId) -> Result<bool>) -> Self {
        Self {
            expansion: Some(rule),
            ..self
        }
    }

    /// Says which bytes of its operands and outputs it touches in each stage of its work.
    pub const fn progresses(self, rule: fn(&Site) -> Option<Progress>) -> Self {
        Self {
            progress: Some(rule),
            ..self
        }
    }

    /// Says that its outputs can be windows on its first operand.
    ///
    /// `window` gets an output's position and the operand's strides, and answers `None` if those allow no view.
    pub const fn view(self, window: fn(&Site, usize, &[Dim]) -> Option<Window>) -> Self {
        Self {
            role: Role::View(window),
            reads_strided: true,
            ..self
        }
    }

    /// Says that its first output is its operands side by side.
    ///
    /// `offsets` gives the element at which each starts, or `None` unless each is one unbroken run.
    pub const fn assembly(self, offsets: fn(&Site) -> Option<Vec<Dim>>) -> Self {
        Self {
            role: Role::Assembly(offsets),
            reads_strided: true,
            ..self
        }
    }

    /// Lists the slots whose bytes its first output may take, where the operand is dense and of the output's type.
    ///
    /// Its [`Kernel`] finds the first of them in that output.
    pub const fn may_overwrite(self, overwritable: &'static [usize]) -> Self {
        Self { overwritable, ..self }
    }

    /// Lists the slots of which it reads no more than it writes, as a lookup does of its table.
    pub const fn samples(self, sampled: &'static [usize]) -> Self {
        Self { sampled, ..self }
    }

    /// Gives the ways in which it can be computed in pieces. An element-wise op has every axis without saying so.
    pub const fn axes(self, rule: fn(&Site) -> Result<Vec<Axis>>) -> Self {
        Self {
            axes: Some(rule),
            ..self
        }
    }

    /// Names the attributes that only say how its [list of a shape](Axis::shape_list) is read.
    pub const fn list_attrs(self, list_attrs: &'static [&'static str]) -> Self {
        Self { list_attrs, ..self }
    }

    /// Says that its operands need not be dense.
    pub const fn reads_strided(self) -> Self {
        Self {
            reads_strided: true,
            ..self
        }
    }

    /// Says that each output element is a copy of one of its first operand's, so that sizes can be followed through it.
    pub const fn moves(self) -> Self {
        Self { moves: true, ..self }
    }

    /// Says that it draws random numbers. Even with a seed each runtime draws its own, so it is never folded.
    pub const fn random(self) -> Self {
        Self {
            is_random: true,
            ..self
        }
    }

    /// Gives an element-wise op's result where its operands' elements are sizes, or [`Dim::UNKNOWN`].
    pub const fn on_dims(self, rule: fn(&Site, &[Dim]) -> Dim) -> Self {
        Self {
            on_dims: Some(rule),
            ..self
        }
    }

    /// Gives the types of the named subgraph's inputs, where they are not simply those of the operands.
    pub const fn body_inputs(self, body_inputs: fn(&Site, &str) -> Result<Vec<Type>>) -> Self {
        Self { body_inputs, ..self }
    }

    /// Says whether the named subgraph can run at the sizes to plan for. One that cannot needs no sizes of its own.
    pub const fn runs_body(self, runs_body: fn(&Site, &str) -> bool) -> Self {
        Self { runs_body, ..self }
    }

    /// Makes it [element-wise](Self::elementwise), and says what it computes for a node's types and attributes.
    pub const fn formula(self, choose: fn(&Site) -> Result<Formula>) -> Self {
        Self {
            implementation: Implementation::Formula(choose),
            ..self.elementwise()
        }
    }

    /// Gives the kernel for a node, or says which of its types or attributes there is none for.
    ///
    /// A view and a group need none: theirs follow from the window and from the subgraph.
    pub const fn kernel(self, choose: fn(&Site) -> Result<Kernel>) -> Self {
        Self {
            implementation: Implementation::Kernel(choose),
            ..self
        }
    }

    /// Whether it can run, for some types and attributes at least.
    pub fn has_kernel(&self) -> bool {
        !matches!(self.implementation, Implementation::Implied) || matches!(self.role, Role::View(_) | Role::Group)
    }

    /// Whether some of its nodes can be computed in pieces.
    pub fn has_axes(&self) -> bool {
        self.axes.is_some() || self.is_elementwise()
    }

    /// Whether it is [element-wise](Self::elementwise).
    pub fn is_elementwise(&self) -> bool {
        matches!(self.role, Role::Elementwise)
    }

    /// The name that nodes call it by.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The first opset that has it.
    pub fn first_opset(&self) -> u32 {
        self.first_opset
    }

    /// How many operands it [lists](Self::takes) element types for.
    #[doc(hidden)]
    pub fn listed_operand_types(&self) -> usize {
        self.operand_types.len()
    }

    /// The element types that the operand in a slot may have.
    pub fn operand_types(&self, slot: usize) -> &DTypes {
        self.operand_types
            .get(slot)
            .or(self.operand_types.last())
            .unwrap_or(&DTypes::ANY)
    }

    /// The element types that its first output may have, as far as it [says](Self::gives).
    pub fn result_types(&self) -> &DTypes {
        &self.result_types
    }

    /// The names of the attributes that it takes.
    pub fn attr_names(&self) -> impl Iterator<Item = &'static str> {
        self.attrs.iter().map(|(name, _)| *name)
    }

    /// What an attribute of this op holds, if the op takes it.
    pub fn attr_kind(&self, name: &str) -> Option<AttrKind> {
        self.attrs
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, kind)| *kind)
    }

    /// The definition registered under this name. Two of them are an error.
    pub fn named(name: &str) -> Result<Option<&'static Self>> {
        Ok(REGISTRY.find(name)?.copied())
    }

    /// Every registered definition, by name.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        REGISTRY.iter().copied()
    }
}

impl PartialEq for OpDef {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
