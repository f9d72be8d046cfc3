//! The head of a term: its op and attributes, without its operands.

use std::collections::{BTreeMap, BTreeSet};

use lowtide_core::ir::{Metadata, Type};

use crate::rewrite::rules::RuleValue;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Head {
    pub op: String,
    pub attrs: BTreeMap<String, RuleValue>,
    /// For an op with no definition, the result's type.
    pub ty: Option<Type>,
    pub overrides: Overrides,
}

impl Head {
    pub fn new(op: &str) -> Self {
        Self {
            op: op.into(),
            attrs: BTreeMap::new(),
            ty: None,
            overrides: Overrides::default(),
        }
    }

    /// Whether an attribute has this value at every size.
    pub fn has_attr(&self, name: &str, value: &RuleValue) -> bool {
        self.attrs.get(name).is_some_and(|own| own.surely_equals(value))
    }
}

/// What a rule says in braces of a node that it makes, in place of what the node would inherit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides {
    pub workspace: Option<u64>,
    /// A float cannot be hashed, so these are its bits.
    pub cost_bits: Option<u64>,
    pub may_overwrite: Option<BTreeSet<usize>>,
    pub metadata: Metadata,
}

impl Overrides {
    pub fn cost(&self) -> Option<f64> {
        self.cost_bits.map(f64::from_bits)
    }
}
