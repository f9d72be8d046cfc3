//! A document's `ops`: what the nodes of each custom op claim, said once.

use lowtide_core::ir::{DType, Graph, Node, Type};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result};
use serde::{Deserialize, Deserializer};

use super::document::{At, Document, Fault, Map, deserialize_bytes, parse_type, route};
use super::hints::UNREAD;
use super::text::serde_error;

/// The declaration of an op. Its fields are a node's, with positions in the place of names.
#[derive(Default, Deserialize)]
#[serde(rename = "Op", default, deny_unknown_fields)]
pub struct OpEntry {
    pub types: Vec<TypeRule>,
    pub pure: Option<bool>,
    pub cost: Option<f64>,
    #[serde(deserialize_with = "deserialize_bytes")]
    pub workspace: Option<u64>,
    pub views: Map<usize, usize>,
    pub may_overwrite: Vec<usize>,
    pub axes: Option<String>,
}

/// What an op that has no declaration claims.
static UNDECLARED: OpEntry = OpEntry {
    types: Vec::new(),
    pure: None,
    cost: None,
    workspace: None,
    views: Map(std::collections::BTreeMap::new()),
    may_overwrite: Vec::new(),
    axes: None,
};

/// The declarations that hold in a document and in its subgraphs.
#[derive(Clone, Copy)]
pub struct Declarations<'a>(Option<&'a Map<OpEntry>>);

impl<'a> Declarations<'a> {
    pub fn of(document: &'a Document) -> Result<Self, Fault> {
        for (op, entry) in document.ops.iter().flat_map(|ops| &ops.0) {
            require_cost(entry.cost).at(route!["ops", op.as_str(), "cost"])?;
        }
        Ok(Self(document.ops.as_ref()))
    }

    pub fn get(self, op: &str) -> &'a OpEntry {
        self.0.and_then(|ops| ops.0.get(op)).unwrap_or(&UNDECLARED)
    }

    /// Checks that an op is declared or registered, if the document declares ops at all.
    pub fn require_known(self, op: &str) -> Result<()> {
        let Some(ops) = self.0 else { return Ok(()) };
        if ops.0.contains_key(op) || op.starts_with(UNREAD) || OpDef::named(op)?.is_some() {
            return Ok(());
        }
        let mut known: Vec<&str> = ops.0.keys().map(String::as_str).collect();
        for def in OpDef::all() {
            known.push(def.name());
        }
        let error = Error::unknown("op", op, known);
        Err(if error.suggestion().is_some() {
            error
        } else {
            error.with_help("declare it under `ops`")
        })
    }
}

pub fn require_cost(cost: Option<f64>) -> Result<()> {
    if cost.is_some_and(|cost| !(0.0..1e100).contains(&cost)) {
        return Err(Error::new("a cost must be at least 0, and below 1e100"));
    }
    Ok(())
}

/// The error for a node without an operand that its op's declaration refers to.
pub fn missing_operand(slot: usize) -> Error {
    Error::new(format!(
        "the op's entry under `ops` refers to operand {slot}, which this node lacks"
    ))
    .with_help("operands are counted from 0")
}

/// How an output gets its type.
pub enum TypeRule {
    /// `f32[8, n]`.
    Given(Type),
    /// `like 0`, or with another element type `f16 like 0`.
    Like { slot: usize, dtype: Option<DType> },
}

impl TypeRule {
    fn parse(text: &str) -> Result<Self> {
        let words: Vec<_> = text.split_whitespace().collect();
        let (dtype, slot) = match words[..] {
            _ if text.contains('[') => return parse_type(text).map(Self::Given),
            ["like", slot] => (None, slot.parse().ok()),
            [dtype, "like", slot] => (Some(dtype.parse()?), slot.parse().ok()),
            _ => (None, None),
        };
        let invalid = || Error::new(format!("`{text}` is not a type")).with_help("write f32[8], like 0 or f16 like 0");
        Ok(Self::Like {
            slot: slot.ok_or_else(invalid)?,
            dtype,
        })
    }

    /// The type that it comes to for a node.
    pub fn apply(&self, graph: &Graph, node: &Node) -> Result<Type> {
        match *self {
            Self::Given(ref ty) => Ok(ty.clone()),
            Self::Like { slot, dtype } => {
                let operand = node
                    .inputs
                    .get(slot)
                    .copied()
                    .flatten()
                    .ok_or_else(|| missing_operand(slot))?;
                let mut ty = graph.type_of(operand).clone();
                ty.dtype = dtype.unwrap_or(ty.dtype);
                Ok(ty)
            }
        }
    }
}

impl<'de> Deserialize<'de> for TypeRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde_error)
    }
}
