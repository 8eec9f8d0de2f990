//! How a command is reached while it runs, and when it counts as ended.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::{Error, Result};

/// It has to fit into the address of a Unix socket.
const LONGEST_NAME: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lifetime {
    pub name: Option<String>,
    pub is_service: bool,
    pub stop_timeout: Duration,
    pub wait: Wait,
}

impl Default for Lifetime {
    fn default() -> Self {
        Self { name: None, is_service: false, stop_timeout: Duration::from_secs(3), wait: Wait::Command }
    }
}

impl Lifetime {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// When a command has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Wait {
    /// When its own process has; what it left running is killed
    #[default]
    Command,
    /// When its last descendant has
    All,
}

/// A sandbox's name is also that of a file, and must not look like a flag.
pub fn check_name(name: &str) -> Result<()> {
    let is_valid = name.len() <= LONGEST_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-@".contains(&c));
    if is_valid {
        return Ok(());
    }
    Err(Error::new(format_args!("`{name}` cannot be the name of a sandbox"))
        .mend(format_args!("use up to {LONGEST_NAME} letters and digits, with . _ - or @ after the first")))
}

impl Policy {
    /// Lets the same host user reach the sandbox with `fumehood ps`, `exec` and `kill`.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.lifetime.name = Some(name.into());
        self
    }

    /// Sends signals to a command's main process alone, and not to its process group.
    pub fn service(mut self, is_service: bool) -> Self {
        self.lifetime.is_service = is_service;
        self
    }

    /// Sets how long a command that has been asked to stop may take before it is killed, 3 s by default.
    pub fn stop_timeout(mut self, time: Duration) -> Self {
        self.lifetime.stop_timeout = time;
        self
    }

    /// Chooses when a command has ended.
    pub fn wait(mut self, wait: Wait) -> Self {
        self.lifetime.wait = wait;
        self
    }
}
