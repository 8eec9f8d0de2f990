//! The options that gather evidence about a suspicious program.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Policy;

const DEFAULT_CAPTURE_MAX: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Triage {
    pub decoy_secrets: bool,
    #[serde(serialize_with = "super::text::lossy_optional_path")]
    pub capture: Option<PathBuf>,
    pub capture_max: Option<u64>,
}

impl Triage {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn capture_max(&self) -> u64 {
        self.capture_max.unwrap_or(DEFAULT_CAPTURE_MAX)
    }
}

impl Policy {
    /// Plants made-up keys and tokens in the usual files and variables, and records where they turn up.
    pub fn decoy_secrets(mut self, wanted: bool) -> Self {
        self.triage.decoy_secrets = wanted;
        self
    }

    /// Keeps in `directory` what the guest wrote and then ran, and what it sent to the decoy, named by SHA-256.
    pub fn capture(mut self, directory: impl Into<PathBuf>) -> Self {
        self.triage.capture = Some(directory.into());
        self
    }

    /// Caps what one sandbox captures, by default at 256 MiB.
    pub fn capture_max(mut self, bytes: u64) -> Self {
        self.triage.capture_max = Some(bytes);
        self
    }
}
