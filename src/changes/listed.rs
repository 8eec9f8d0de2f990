//! A change, as the library reports it.

use std::fmt;
use std::path::PathBuf;

/// Something in a copy-on-write mount that differs from the host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Its path in the sandbox.
    pub path: PathBuf,
    /// How it differs.
    pub kind: ChangeKind,
    /// Whether it is a directory or, if it was deleted, was one.
    pub is_folder: bool,
}

/// How a path differs from the host. A rename is a deletion and an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// The host does not have it.
    Added,
    /// Its contents, permissions or type differ.
    Modified,
    /// Only the host has it.
    Deleted,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        })
    }
}
