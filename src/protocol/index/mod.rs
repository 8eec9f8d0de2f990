//! The index of an image or a snapshot: every name and attribute, beside a directory of numbered data files.
//!
//! Nothing that an image names ever becomes a name, owner or mode on the host. docs/images.md has the format.

mod reader;
mod records;
mod stack;

use std::ffi::OsString;
use std::io;

use serde::{Deserialize, Serialize};

pub use self::reader::Index;
pub use self::records::*;
pub use self::stack::{Indexed, Stack};
use super::{Passed, Text};

/// The indexes that a sandbox starts from, and where their trees are mounted.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Base {
    /// Topmost first: the snapshots, and then the image.
    pub layers: Vec<IndexedLayer>,
    pub roots: Vec<Root>,
    /// A directory to make if it is missing.
    pub workdir: Option<OsString>,
}

impl Base {
    pub fn has_root(&self) -> bool {
        self.roots.iter().any(|root| root.at.as_str() == "/")
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct IndexedLayer {
    /// Open for reading.
    pub index: Passed,
    /// In the order of `first_ino`.
    pub data: Vec<DataDirectory>,
}

impl IndexedLayer {
    pub fn try_clone(&self) -> io::Result<Self> {
        let clone =
            |it: &DataDirectory| Ok(DataDirectory { directory: Passed(it.directory.0.try_clone()?), ..*it });
        Ok(Self {
            index: Passed(self.index.0.try_clone()?),
            data: self.data.iter().map(clone).collect::<io::Result<_>>()?,
        })
    }
}

/// Holds the bytes of inode `first_ino + n` under the name `n`.
#[derive(Debug, Serialize, Deserialize)]
pub struct DataDirectory {
    pub first_ino: u64,
    pub directory: Passed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    /// An absolute, normal guest path.
    pub at: Text,
    pub ino: u64,
    /// It shares a filesystem with `/dev/shm` and the like.
    pub is_scratch: bool,
}

/// Asks the supervisor for what has changed in the writable mounts. The answer is a stream of [`Captured`].
#[derive(Debug, Serialize, Deserialize)]
pub struct CaptureRequest {
    /// Since the sandbox started, and not since the last capture.
    pub is_first: bool,
    /// The guest paths of mounts to leave out.
    pub excluded: Vec<OsString>,
    pub socket: Passed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Captured {
    Root(Root),
    Inode {
        record: Box<InodeRecord>,
        target: Text,
        /// Those of a regular file, unless an earlier index has them.
        bytes: Option<Passed>,
    },
    /// Belongs to an inode that has been sent.
    Xattr {
        ino: u64,
        name: Text,
        value: Text,
    },
    /// Takes the place of any entry of that name in earlier indexes. `mode` gives the type.
    Entry {
        directory: u64,
        name: Text,
        ino: u64,
        mode: u32,
    },
    /// A host's file that could not be read.
    Skipped {
        path: Text,
        errno: i32,
    },
}
