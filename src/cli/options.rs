//! The options that describe a sandbox, shared by every command that starts one.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use clap::Args;
use nix::sys::stat::fstat;

use super::say;
use crate::policy::{Flags, Policy};
use crate::{Error, Result};

#[derive(Args, Clone, Debug, Default)]
pub struct Options {
    /// Read options from a TOML file; flags extend its lists and override its values
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

impl Options {
    /// The policy that the options describe, with its image in the cache. Warns of denials that leave a twin open.
    pub fn policy(&self) -> Result<Policy> {
        self.policy_with_defaults(|_| ())
    }

    /// The same, where `adjust` comes after the policy file and before the flags.
    pub fn policy_with_defaults(&self, adjust: impl FnOnce(&mut Policy)) -> Result<Policy> {
        let mut policy = self.file()?;
        adjust(&mut policy);
        let policy = self.checked(policy)?;
        policy.base.image.as_deref().map_or(Ok(()), super::image::fetch).map(|()| policy)
    }

    fn checked(&self, base: Policy) -> Result<Policy> {
        let policy = self.over(base)?;
        policy.validate()?;
        policy.syscalls.open_twins().iter().for_each(|warning| say(format_args!("warning: {warning}")));
        Ok(policy)
    }

    /// The policy of a server, none of whose files may be one of the `streams` that its client holds.
    pub fn server_policy(&self, streams: &[BorrowedFd]) -> Result<Policy> {
        check_apart("policy", self.policy.as_deref(), streams)?;
        let policy = self.checked(self.file()?)?;
        check_apart("audit", policy.account.log.as_deref(), streams).map(|()| policy)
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
        self.flags.apply(&mut policy).map(|()| policy)
    }
}

fn check_apart(option: &str, path: Option<&Path>, streams: &[BorrowedFd]) -> Result<()> {
    let Some((path, Ok(file))) = path.map(|path| (path, path.metadata())) else { return Ok(()) };
    let is_same =
        |stream| fstat(stream).is_ok_and(|own| (own.st_dev, own.st_ino) == (file.dev(), file.ino()));
    // A terminal or /dev/null has no client at its other end.
    if streams.iter().any(is_same) && !file.file_type().is_char_device() {
        let cause = format!("`{option}` names {}, which carries the server's own messages", path.display());
        return Err(Error::new(cause).mend("name another file"));
    }
    Ok(())
}
