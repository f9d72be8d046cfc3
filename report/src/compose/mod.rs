//! From the figures of each kind of report to its [`Document`](crate::document::Document): what is said, in which order.

mod curve;
mod diff;
mod measured;
mod peak;
mod pool;
mod report;
mod run;
mod spaces;
mod verdict;
