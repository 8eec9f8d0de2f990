//! The supervisor's questions about the files that packages have put in `/etc`, and the front's answers.

use serde::{Deserialize, Serialize};

use super::Text;

/// Names in `/etc` that are never shown, and so never asked for. Nearly every program looks for the first two,
/// which configure the host's linker and kernel. The others often hold a token.
pub const WITHHELD_SETTINGS: [&str; 5] = ["ld.so.preload", "selinux", "gitconfig", "npmrc", "pip.conf"];

/// No larger file is shown.
pub const MAX_SETTING_SIZE: u64 = 16 << 20;

/// Each path is relative to `/etc`, and has no symlink before its last component.
#[derive(Debug, Serialize, Deserialize)]
pub enum SettingsRequest {
    /// Answered by an `Option<Setting>`.
    Lookup(Text),
    /// Answered by a `Vec<(Text, Setting)>`.
    List(Text),
    /// Answered by an `Option<Passed>`: a copy of the bytes that were checked.
    Read(Text),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    /// With the type, which is a regular file, a directory or a symlink.
    pub mode: u32,
    pub size: u64,
    /// In seconds since the epoch.
    pub modified: i64,
    /// A symlink's.
    pub target: Option<Text>,
}
