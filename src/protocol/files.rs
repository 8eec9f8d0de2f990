//! The owner's own access to a sandbox's files.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::Passed;

/// The most names that one listing holds.
pub const MAX_LISTING: usize = 100_000;
/// The most bytes in those names, so that a listing fits in a message.
pub const MAX_LISTED_BYTES: usize = 4 << 20;

/// Carried out as the guest's user would, so it reaches nothing that the guest cannot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum FileRequest {
    Open,
    /// Creates or empties a file, and makes its directories.
    Create,
    /// The same for a file that must not exist yet. It and its directories are for their owner alone.
    CreatePrivate,
    List,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FileAnswer {
    /// A regular file.
    File(Passed),
    Listing(Vec<Listed>),
    Refused {
        errno: i32,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    pub name: OsString,
    pub mode: u32,
    pub size: u64,
}
