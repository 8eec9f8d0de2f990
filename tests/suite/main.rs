//! The integration tests, as modules of one binary so that they are linked once.

mod audit;
mod changes;
mod embedding;
mod harness;
mod layout;
mod policy;
mod policy_lab;
mod report;
mod run;
mod streams;
pub mod support;
mod tools;
mod trace;
