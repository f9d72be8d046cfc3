//! What each kind of report measures.

pub mod advice;
pub mod analysis;
pub mod analyzer;
pub mod check;
pub mod curve;
pub mod diff;
pub mod layers;
pub mod measured;
pub mod obstacles;
pub mod peak;
pub mod pool;
pub mod regions;
pub mod report;
pub mod run;
pub mod spaces;
