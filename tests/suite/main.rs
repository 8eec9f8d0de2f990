//! The integration tests, as modules of one binary so that they are linked once.

mod harness;
mod layout;
mod policy;
mod report;
pub mod support;
