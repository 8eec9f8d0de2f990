//! Parts of the guest's tree on their way out of the sandbox, or back in.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Text;
use super::{Channel, Passed};

/// The longest path of an entry, in bytes. With a mount's own path it still fits `PATH_MAX`.
pub const MAX_ENTRY_PATH: usize = 3072;

/// One name. Directories come before what they hold.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the tree's root; empty for the root itself.
    pub path: Text,
    pub content: Content,
    /// What the host had at this path when the guest first looked. Only an export fills it in.
    pub seen: Seen,
    /// The guest gave it an owner, or a set-id or sticky bit, that an import would not bring back.
    pub loses_attributes: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub enum Seen {
    /// The guest never found anything of the host's there.
    #[default]
    Nothing,
    Found {
        stamp: Stamp,
        /// The regular file of that stamp, open for reading, if it was still there when the guest changed or
        /// removed it. Only the first few are kept.
        original: Option<Passed>,
    },
    /// The guest looked at more names than are remembered.
    Unknown,
}

/// Enough of a host file's attributes to tell whether it has been changed or replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub dev: u64,
    pub ino: u64,
    /// With the file's type.
    pub mode: u32,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub mtime: (i64, i64),
    pub ctime: (i64, i64),
    /// A symlink's.
    pub target: Option<Text>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Content {
    /// Deleted, with all that was beneath it.
    Gone,
    Directory {
        mode: u32,
        /// It is not the host's directory of that name, and holds only the entries that follow.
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

/// Asks the supervisor for a tree's entries, or offers it some. They travel on a socket of their
/// own, so that no other message waits for them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Transfer {
    /// The guest path of a copy-on-write layer or of a scratch directory.
    pub at: OsString,
    pub socket: Passed,
}

/// One end of a transfer. Each batch is answered, which bounds the descriptors in flight.
pub struct EntryStream(Channel);

/// `None` ends the stream.
type Batch<T> = Option<Vec<T>>;
/// The sender gives up with a reason.
type Sent<T> = Result<Batch<T>, String>;
type Answer = Result<(), String>;
const BATCH: usize = 32;

impl EntryStream {
    pub fn new(socket: impl Into<UnixStream>) -> Self {
        Self(Channel::new(socket.into()))
    }

    /// Returns once the other end has taken every entry, or has refused one.
    pub fn send<T: Serialize>(&self, mut entries: impl Iterator<Item = io::Result<T>>) -> io::Result<()> {
        loop {
            let batch = entries.by_ref().take(BATCH).collect::<io::Result<Vec<_>>>();
            let batch = batch.inspect_err(|error| _ = self.0.send(&Sent::<T>::Err(error.to_string())))?;
            let batch: Batch<T> = Some(batch).filter(|batch| !batch.is_empty());
            self.0.send(&Ok::<_, String>(&batch))?;
            self.expect::<Answer>()?.map_err(io::Error::other)?;
            if batch.is_none() {
                return Ok(());
            }
        }
    }

    /// Hands each entry to `take`, whose error ends the transfer at both ends.
    pub fn receive<T: DeserializeOwned>(&self, mut take: impl FnMut(T) -> Answer) -> io::Result<()> {
        while let Some(batch) = self.expect::<Sent<T>>()?.map_err(io::Error::other)? {
            let answer = batch.into_iter().try_for_each(&mut take);
            self.0.send(&answer)?;
            answer.map_err(io::Error::other)?;
        }
        self.0.send(&Answer::Ok(()))
    }

    fn expect<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.0.recv()?.ok_or_else(|| io::Error::other("the sandbox ended first"))
    }
}
