//! The options that describe a sandbox.

use crate::{Policy, Result};

#[derive(clap::Args)]
pub struct Options {}

impl Options {
    pub fn policy(&self) -> Result<Policy> {
        Ok(Policy::default())
    }
}
