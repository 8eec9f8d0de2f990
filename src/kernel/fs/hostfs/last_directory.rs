//! Keeps the host directory of the latest lookup open for a moment, since the next is usually there too.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use crate::host::{clock, files};
use crate::kernel::abi::{Stat, SysResult, path};
use crate::kernel::sync::Mutex;

/// For how many milliseconds lookups can go to a directory that the host has replaced.
const LIFETIME: u64 = 5;

#[derive(Default)]
pub struct LastDirectory(Mutex<Option<Arc<Directory>>>);

struct Directory {
    path: Box<[u8]>,
    fd: OwnedFd,
    expires_at: u64,
    /// By the clock of file times, and from just before the open.
    opened_at: (i64, i64),
}

impl LastDirectory {
    /// The attributes of `path`, whose directory `open` gives. `None` if they have changed since that was opened:
    /// the host may have moved it out of the mount, and then put the file there.
    pub fn stat(
        &self,
        path: &[u8],
        open: impl FnOnce(&[u8]) -> SysResult<OwnedFd>,
    ) -> SysResult<Option<Stat>> {
        let ((parent, name), now) = (path::split_last(path), clock::coarse_millis());
        let last = self.0.lock().clone();
        let directory = match last.filter(|last| *last.path == *parent && now < last.expires_at) {
            Some(last) => last,
            None => {
                let (opened_at, fd) = (clock::file_time(), open(parent)?);
                let opened =
                    Arc::new(Directory { path: parent.into(), fd, expires_at: now + LIFETIME, opened_at });
                let _replaced = self.0.lock().replace(Arc::clone(&opened));
                opened
            }
        };
        let stat = files::stat_entry(directory.fd.as_fd(), name)?;
        Ok(((stat.ctime.seconds, stat.ctime.nanoseconds) < directory.opened_at).then_some(stat))
    }

    /// Call when the host turns out to have replaced something.
    pub fn forget(&self) {
        let _forgotten = self.0.lock().take();
    }
}
