//! The independent checker. It uses none of the planners' liveness or aliasing, and gives two verdicts: whether a
//! plan's storage is sound, and whether two graphs compute the same.

mod finding;
mod memory;
pub mod numeric;
mod places;
mod results;
mod slices;
mod spaces;
mod spot;
mod storage;
mod streams;
mod trust;
mod untile;
mod windows;

pub use finding::{Finding, FindingId};
pub use memory::Memory;
pub use results::{Proof, prove, prove_same, same_interface};
pub use spaces::{check_access, check_capacities, check_pins};
pub(crate) use spot::test_changes;
pub use storage::check_storage;
pub use trust::{Trust, trusted_claims};

/// What is known of whether a new graph computes what the old one did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Results {
    /// Both apply the same ops to the same values, with the same effects in the same order, be it piece by piece.
    Proved,
    /// They are proved the same over the real numbers, but take some sums in another order.
    Reordered,
    /// Both were run on the same values, and agreed.
    Tested {
        /// The largest difference, as a share of its output's largest magnitude.
        error: f64,
        /// The share that was allowed; `None` where they are also proved the same, and had to agree bit for bit.
        tolerance: Option<f64>,
    },
    /// Nothing is known, for this reason.
    Unchecked(String),
}

impl Results {
    /// What is known where both this and `other` must hold: the weaker of the two.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        if other.doubt() > self.doubt() { other } else { self }
    }

    /// Lower is better known.
    fn doubt(&self) -> (u8, f64) {
        match *self {
            Self::Proved => (0, 0.0),
            Self::Reordered => (1, 0.0),
            Self::Tested { error, .. } => (2, error),
            Self::Unchecked(_) => (3, 0.0),
        }
    }
}
