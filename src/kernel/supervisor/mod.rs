//! The supervisor's confinement, its shared state, and all its threads but the tracer.

pub mod account;
pub mod arguments;
pub mod confine;
pub mod control;
pub mod engine;
mod files;
pub mod launcher;
pub mod loader;
pub mod memory_files;
pub mod monitor;
mod named_files;
pub mod program;
mod samples;
mod scripts;
pub mod stub;
pub mod transfer;
pub mod watchdog;
pub mod work_queue;
pub mod worker;
