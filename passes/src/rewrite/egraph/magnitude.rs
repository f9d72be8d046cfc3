//! Which tensors have the headroom for a rule that computes other intermediate results than the graph does.
//!
//! Such a rule may overflow where the graph does not. That happens on ordinary data in two ways: the type is as narrow
//! as `f16`, or the tensor is a mask, which holds the lowest float or -inf. A forward analysis follows the masks.
//!
//! Any float input may be one. The one assumption is that the operands of a matrix product or a convolution are none,
//! unless the graph itself puts such a number into them. Without it, no product of inputs could be regrouped.

use lowtide_core::ir::{DType, Fact, Graph, IdMap, Tensor, ValueId};
use lowtide_core::op::Site;

use crate::rewrite::op_forms::{is_bounded, is_product, may_make_a_mask};

/// A constant from here up is taken for a mask. A product of three smaller numbers is within the range of `f32`.
const MASK_THRESHOLD: f64 = 1e12;

/// The most elements of a constant that are read to see whether it is a mask.
const MAX_ELEMENTS_READ: u64 = 1 << 20;

/// What is known of how large a tensor's elements are. The greater of two is the more cautious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Magnitude {
    /// It holds no mask.
    Ordinary,
    /// It comes from data that cannot be seen, and so may hold one.
    Unknown,
    /// It comes from a constant that holds one.
    Masked,
}

impl Magnitude {
    fn of_data(data: &Tensor) -> Self {
        let numbers = data.floats().unwrap_or_default();
        if numbers.iter().all(|number| number.abs() < MASK_THRESHOLD) {
            Self::Ordinary
        } else {
            Self::Masked
        }
    }

    /// Whether sums and products of such elements stay finite however they are grouped. Integers wrap alike in any order.
    pub fn has_headroom(self, dtype: DType) -> bool {
        let is_wide = matches!(dtype, DType::F64 | DType::F32 | DType::BF16);
        !dtype.is_float() || (is_wide && self == Self::Ordinary)
    }
}

/// A transfer function: how the magnitude of a node's result follows from those of its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    /// The operands do not matter.
    Always(Magnitude),
    /// That of the greatest operand, or this if it is greater.
    AtLeast(Magnitude),
    /// Operands that cannot be seen are assumed to be ordinary.
    Product,
}

impl Transfer {
    pub fn of(site: Site, result: &Fact) -> Self {
        let node = site.node();
        if result.ty.dtype.is_integer() || result.ty.dtype == DType::Bool || is_bounded(&node.op) {
            return Self::Always(Magnitude::Ordinary);
        }
        if result.is_small()
            && let Some(data) = result.data()
        {
            return Self::Always(Magnitude::of_data(data));
        }
        if is_product(&node.op) {
            return Self::Product;
        }
        if site.is_constant() || node.def().is_none() || !node.bodies.is_empty() || may_make_a_mask(&node.op) {
            return Self::AtLeast(Magnitude::Unknown);
        }
        let fill_values = node.attrs.values().filter_map(|attr| attr.as_tensor());
        Self::AtLeast(fill_values.map(Magnitude::of_data).max().unwrap_or(Magnitude::Ordinary))
    }

    pub fn apply(self, operands: impl Iterator<Item = Magnitude>) -> Magnitude {
        let greatest = operands.max().unwrap_or(Magnitude::Ordinary);
        match self {
            Self::Always(magnitude) => magnitude,
            Self::AtLeast(least) => greatest.max(least),
            Self::Product if greatest == Magnitude::Masked => Magnitude::Masked,
            Self::Product => Magnitude::Ordinary,
        }
    }
}

/// The magnitude of each value of a graph.
pub type Magnitudes = IdMap<ValueId, Magnitude>;

/// Analyses a graph, given the inputs that are known to hold no mask.
pub fn magnitudes(graph: &Graph, ordinary_inputs: &[ValueId]) -> Magnitudes {
    let mut magnitudes = graph.value_map(Magnitude::Unknown);
    for &input in ordinary_inputs {
        magnitudes[input] = Magnitude::Ordinary;
    }
    let is_worth_reading = worth_reading(graph);
    let readable_data = |value| {
        let is_float = graph.type_of(value).dtype.is_float();
        if is_worth_reading[value] && is_float {
            graph.fact(value).data()
        } else {
            None
        }
    };
    for value in graph.values() {
        let dtype = graph.type_of(value).dtype;
        if dtype.is_integer() || dtype == DType::Bool {
            magnitudes[value] = Magnitude::Ordinary;
        } else if let Some(data) = readable_data(value) {
            magnitudes[value] = Magnitude::of_data(data);
        }
    }
    for (id, node) in graph.nodes() {
        for (_, result) in node.results() {
            if readable_data(result).is_some() {
                continue;
            }
            let operands = node.reads().map(|(_, operand)| magnitudes[operand]);
            magnitudes[result] = Transfer::of(graph.site(id), graph.fact(result)).apply(operands);
        }
    }
    magnitudes
}

/// The values whose data is looked at, if they have any. Masks are applied element by element, so the weights of
/// products and lookups stay on disk.
fn worth_reading(graph: &Graph) -> IdMap<ValueId, bool> {
    let mut is_worth_reading = graph.value_map(false);
    for (id, node) in graph.nodes() {
        for (_, value) in node.reads() {
            if graph.fact(value).data().is_none() {
                continue;
            }
            let limit = if graph.site(id).is_elementwise() {
                MAX_ELEMENTS_READ
            } else {
                Fact::SMALL as u64
            };
            let elements = graph.type_of(value).elements_at(graph.sizes());
            is_worth_reading[value] |= elements.is_some_and(|elements| elements <= limit);
        }
    }
    is_worth_reading
}
