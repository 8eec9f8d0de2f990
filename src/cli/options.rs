//! The options that describe a sandbox, shared by every command that starts one.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::Result;
use crate::policy::{Policy, Settings};

#[derive(Args, Clone, Debug, Default)]
pub struct Options {
    /// Read options from a TOML file; flags extend its lists and override its values
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

impl Options {
    pub fn policy(&self) -> Result<Policy> {
        let mut policy = self.policy.as_ref().map(Policy::from_file).transpose()?.unwrap_or_default();
        self.settings.clone().apply(&mut policy, Path::new(""))?;
        Ok(policy)
    }
}
