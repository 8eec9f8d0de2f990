//! The integration tests, as modules of one binary so that they are linked once.

mod audit;
mod calls;
mod changes;
mod containment;
mod debuggers;
mod disk;
mod embedding;
mod harness;
mod hints;
mod images;
mod inotify;
mod layout;
mod lifecycle;
mod limits;
#[cfg(feature = "mcp")]
mod mcp;
mod named;
mod network;
mod policy;
mod policy_lab;
mod programs;
mod report;
mod run;
mod services;
mod settings;
mod streams;
#[cfg(target_arch = "x86_64")]
mod stub;
pub mod support;
mod tools;
mod trace;
mod tracer;
mod triage;
mod walls;
