//! The options that describe a sandbox, shared by every command that starts one.

use std::path::{Path, PathBuf};

use clap::Args;

use super::say;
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
    /// The policy that the options describe. Warns of denials that leave a twin open.
    pub fn policy(&self) -> Result<Policy> {
        let policy = self.quiet_policy()?;
        policy.syscalls.open_twins().iter().for_each(|warning| say(format_args!("warning: {warning}")));
        Ok(policy)
    }

    pub fn quiet_policy(&self) -> Result<Policy> {
        let policy = self.over(self.file()?)?;
        policy.validate().map(|()| policy)
    }

    /// The same options as arguments of `run`.
    pub fn to_flags(&self) -> Result<Vec<String>> {
        let base = self.file()?;
        let file = self.policy.iter().flat_map(|file| ["--policy".into(), file.display().to_string()]);
        Ok(file.chain(self.over(base.clone())?.to_flags(&base)).collect())
    }

    fn file(&self) -> Result<Policy> {
        self.policy.as_ref().map_or(Ok(Policy::new()), Policy::from_file)
    }

    fn over(&self, mut policy: Policy) -> Result<Policy> {
        self.settings.clone().apply(&mut policy, Path::new("")).map(|()| policy)
    }
}
