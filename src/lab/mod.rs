//! Tools that make sense of runs and policies.

pub mod hints;
mod places;
pub mod report;
pub mod trace;
