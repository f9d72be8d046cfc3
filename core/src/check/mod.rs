//! The independent checker. It uses none of the planners' liveness or aliasing, and gives two verdicts: whether a
//! plan's storage is sound, and whether two graphs compute the same.

mod finding;
mod memory;
mod places;
mod results;
mod storage;

pub use finding::{Finding, FindingId};
pub use results::{prove_same, same_interface};
pub use storage::check_storage;

/// What is known of whether a new graph computes what the old one did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Results {
    /// Both apply the same ops to the same values, with the same effects in the same order.
    Proved,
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
