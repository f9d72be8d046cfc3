//! What the checker finds, as data.

use std::fmt::{self, Display};

use crate::ir::{NodeId, ValueId};
use crate::{Error, ErrorKind};

/// What the checker objects to. An error of the checker has it as its [kind](Error::kind).
///
/// The ids are those of the new graph, or of the subgraph that the message names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that is broken.
    pub id: FindingId,
    /// The step at which it shows, unless that is before the first or after the last.
    pub node: Option<NodeId>,
    /// The value that suffers, and then the one that is to blame.
    pub values: Vec<ValueId>,
}

/// The rules of the checker. Each prints as a name that stays, such as `clobbered`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingId {
    /// Bytes were written over while they were needed.
    Clobbered,
    /// An offset is missing, misaligned, or outside the arena.
    Misplaced,
    /// A view, an overwrite or an assembly is one that its op or its operand does not allow.
    IllegalSharing,
    /// The inputs, the outputs or the state are not what they were.
    InterfaceChanged,
    /// A node claims more about its storage than its original did.
    ClaimsChanged,
    /// An output is not shown to be computed as it was.
    ResultsChanged,
    /// The impure nodes do not run as they did.
    EffectsChanged,
    /// The chunks of a tiled node are not shown to add up to the whole.
    BadTiling,
    /// A value lies in a space that its reader or its writer cannot reach, or in another than is demanded.
    WrongSpace,
}

impl FindingId {
    pub(super) fn at(self, node: impl Into<Option<NodeId>>, values: impl IntoIterator<Item = ValueId>) -> Finding {
        Finding {
            id: self,
            node: node.into(),
            values: values.into_iter().collect(),
        }
    }
}

impl Finding {
    pub(super) fn saying(self, message: impl Display) -> Error {
        Error::new(message).of_kind(ErrorKind::Finding(self))
    }
}

impl Display for FindingId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Clobbered => "clobbered",
            Self::Misplaced => "misplaced",
            Self::IllegalSharing => "illegal-sharing",
            Self::InterfaceChanged => "interface-changed",
            Self::ClaimsChanged => "claims-changed",
            Self::ResultsChanged => "results-changed",
            Self::EffectsChanged => "effects-changed",
            Self::BadTiling => "bad-tiling",
            Self::WrongSpace => "wrong-space",
        })
    }
}

/// Returns the error for a finding, with a formatted message, unless the condition holds.
macro_rules! demand {
    ($condition:expr, $finding:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($finding.saying(format_args!($($message)+)));
        }
    };
}

pub(super) use demand;
