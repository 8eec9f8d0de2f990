//! Parts of the guest's tree on their way out of the sandbox, or back in.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Passed;
use crate::audit::Text;

/// The longest path of an entry, in bytes. With a mount's own path it still fits `PATH_MAX`.
pub const MAX_ENTRY_PATH: usize = 3072;

/// One name. Folders come before what they hold.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the tree's root; empty for the root itself.
    pub path: Text,
    pub content: Content,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    /// Deleted, with all that was beneath it.
    Gone,
    Folder {
        mode: u32,
        /// It is not the host's folder of that name, and holds only the entries that follow.
        whole: bool,
    },
    File {
        mode: u32,
        modified: SystemTime,
        bytes: Passed,
    },
    Symlink {
        target: Text,
    },
    /// A FIFO, socket or device.
    Special,
    /// It, or something in it, cannot be handed over.
    Lost {
        reason: String,
    },
}
