//! A node together with what is known of its operands: all that an op's definition gets to see.

use std::collections::BTreeSet;

use super::OpDef;
use crate::ir::{Attr, Dim, Fact, Graph, Id, IdMap, Node, NodeId, Sizes, Type, ValueId};
use crate::kernel::instance::{Actual, NO_SIZES};
use crate::{Error, Result, Target};

/// How many dimensions of earlier tensors an expression is compared with.
const MAX_WITNESSES: usize = 64;

/// A node in its surroundings.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    node: &'a Node,
    facts: &'a IdMap<ValueId, Fact>,
    opset: u32,
    sizes: &'a Sizes,
    /// The sizes below which the graph cannot run.
    least_sizes: &'a Sizes,
    /// While the outputs are being inferred, the types that the node declares for them.
    pub(crate) declared: &'a [crate::ir::Output],
    /// While the node runs, what its operands and outputs really are.
    actual: Option<&'a Actual>,
    /// Whose prices its cost is in.
    pub(super) target: Option<&'a Target>,
    /// What knows the spaces of its operands.
    pub(crate) graph: Option<&'a Graph>,
}

impl<'a> Site<'a> {
    /// The node, with `facts` as what is known of the values of its graph.
    #[doc(hidden)]
    pub fn new(node: &'a Node, facts: &'a IdMap<ValueId, Fact>, opset: u32, sizes: &'a Sizes) -> Self {
        Self {
            node,
            facts,
            opset,
            sizes,
            least_sizes: &NO_SIZES,
            declared: &[],
            actual: None,
            target: None,
            graph: None,
        }
    }

    pub(crate) fn with_least_sizes(self, least_sizes: &'a Sizes) -> Self {
        Self { least_sizes, ..self }
    }

    pub(crate) fn with_node(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    pub(crate) fn with_sizes(self, sizes: &'a Sizes) -> Self {
        Self { sizes, ..self }
    }

    pub(crate) fn with_actual(self, actual: &'a Actual, sizes: &'a Sizes) -> Self {
        Self {
            actual: Some(actual),
            sizes,
            ..self
        }
    }

    /// The node as this target runs it, which bears on its [cost](Self::cost).
    #[must_use]
    pub fn on(self, target: &'a Target) -> Self {
        Self {
            target: Some(target),
            ..self
        }
    }

    /// A node of one of its subgraphs, on the same target.
    pub fn within(&self, body: &'a Graph, id: NodeId) -> Self {
        Self {
            target: self.target,
            ..body.site(id)
        }
    }

    /// The node.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// The version of the standard ops.
    pub fn opset(&self) -> u32 {
        self.opset
    }

    /// The sizes to plan for.
    pub fn sizes(&self) -> &'a Sizes {
        self.sizes
    }

    /// What is known of an operand, unless it is omitted.
    pub fn operand(&self, slot: usize) -> Option<&'a Fact> {
        match self.actual {
            Some(actual) => actual.operands.get(slot)?.as_ref(),
            None => self.node.operand(slot).map(|value| &self.facts[value]),
        }
    }

    /// The type of an operand that must be there.
    pub fn input(&self, slot: usize) -> Result<&'a Type> {
        self.operand(slot)
            .map(|fact| &fact.ty)
            .ok_or_else(|| Error::new(format!("operand {} is missing", slot.saturating_add(1))))
    }

    /// The type of an output. During inference it is there only if the node declares it.
    pub fn output(&self, index: usize) -> Option<&'a Type> {
        match (self.actual, self.declared.get(index)) {
            (Some(actual), _) => actual.outputs.get(index)?.as_ref(),
            (_, Some(output)) => output.ty.as_ref(),
            _ => self.node.output(index).map(|value| &self.facts[value].ty),
        }
    }

    /// Whether the node has this output, and does not omit it.
    pub fn has_output(&self, index: usize) -> bool {
        self.declared
            .get(index)
            .map_or(self.node.output(index).is_some(), |output| !output.name.is_empty())
    }

    /// An attribute.
    pub fn attr(&self, name: &str) -> Option<&'a Attr> {
        self.node.attrs.get(name)
    }

    /// An integer attribute.
    pub fn int(&self, name: &str) -> Option<i64> {
        self.attr(name)?.as_int()
    }

    /// An attribute that lists integers.
    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attr(name)?.as_ints()
    }

    /// A numeric attribute.
    pub fn float(&self, name: &str) -> Option<f64> {
        self.attr(name)?.as_float()
    }

    /// A string attribute.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.attr(name)?.as_text()
    }

    /// Whether two dimensions are known to differ, at the sizes to plan for. A mere bound tells nothing.
    pub fn differ(&self, a: &Dim, b: &Dim) -> bool {
        matches!((a.at(self.sizes), b.at(self.sizes)), (Some(a), Some(b)) if a != b)
            && !a.depends_on_data()
            && !b.depends_on_data()
    }

    /// Whether an expression is never negative where the graph runs at all.
    ///
    /// That may follow from its form, from the least sizes that the graph takes, or from an earlier tensor's dimension.
    pub fn is_nonnegative(&self, dim: &Dim) -> bool {
        let zero = Dim::from(0);
        if dim.is_at_least(&zero) {
            return true;
        } else if dim.is_unnamed() || dim.at(self.sizes).is_some_and(i64::is_negative) {
            return false;
        } else if !self.least_sizes.is_empty() && dim.shifted(self.least_sizes, 1).is_at_least(&zero) {
            return true;
        }
        // Later values are left out, so that inferring the node again gives what it gave when it was added.
        let first_result = self.node.results().next().map(|(_, value)| value);
        let earlier = self.facts.iter().take(first_result.map_or(usize::MAX, Id::index));
        let planned = dim.at(self.sizes);
        // A proof is slow, and there is none where the sizes to plan for already speak against it.
        let may_be_less = |size: &Dim| planned.is_none() || size.at(self.sizes) <= planned;
        let mut tried = BTreeSet::new();
        for size in earlier.rev().flat_map(|(_, fact)| fact.ty.shape.iter()) {
            if size.fixed().is_none() && tried.insert(size) && may_be_less(size) && dim.is_at_least(size) {
                return true;
            } else if tried.len() == MAX_WITNESSES {
                break;
            }
        }
        false
    }

    /// The expressions that are not negative wherever the node runs at all, as far as its op says.
    pub(crate) fn requirements(&self) -> Vec<Dim> {
        self.def().map_or(Vec::new(), |def| (def.requirements)(self))
    }

    pub(crate) fn runs_body(&self, name: &str) -> bool {
        self.def().is_none_or(|def| (def.runs_body)(self, name))
    }

    pub(crate) fn fact(&self, value: ValueId) -> &'a Fact {
        &self.facts[value]
    }

    pub(crate) fn def(&self) -> Option<&'static OpDef> {
        self.node.def()
    }

    pub(crate) fn bytes(&self, value: ValueId) -> Option<u64> {
        self.facts[value].ty.bytes_at(self.sizes)
    }
}

impl Graph {
    /// The types of the inputs of a subgraph of `node`, which reads values of this graph but need not be in it yet.
    ///
    /// A loop may change the shapes that it carries. So ask again once `node` has the subgraph: dimensions that turn
    /// out to change are then [unknown](Dim::UNKNOWN), and the subgraph must be built anew with names for them.
    pub fn body_inputs(&self, node: &Node, body: &str) -> Result<Option<Vec<Type>>> {
        OpDef::named(&node.op)?
            .map(|def| (def.body_inputs)(&self.site_of(node), body))
            .transpose()
    }
}
