//! A back end as this release lets it be written: a target, ops, two formats and a pass.

mod header;
mod listing;
mod ops;
mod preempt;
mod target;
