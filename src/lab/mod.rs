//! Tools that make sense of runs and policies.

pub mod driver;
pub mod generator;
pub mod learn;
pub mod minimize;
pub mod pool;
pub mod profile;
mod requests;
pub mod survival;
pub mod trace;
pub mod trial;
pub mod unused;
mod usage;
