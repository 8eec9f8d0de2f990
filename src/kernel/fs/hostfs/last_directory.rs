//! Keeps the host directory of the latest lookup open for a moment, since the next is usually there too.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use crate::host::clock;
use crate::kernel::abi::SysResult;
use crate::kernel::sync::Mutex;

/// For how many milliseconds lookups can go to a directory that the host has moved or replaced.
const LIFETIME: u64 = 5;

#[derive(Default)]
pub struct LastDirectory(Mutex<Option<Arc<Directory>>>);

pub struct Directory {
    path: Box<[u8]>,
    fd: OwnedFd,
    opened_at: u64,
}

impl LastDirectory {
    pub fn get_or_open(
        &self,
        path: &[u8],
        open: impl FnOnce() -> SysResult<OwnedFd>,
    ) -> SysResult<Arc<Directory>> {
        let (last, now) = (self.0.lock().clone(), clock::coarse_millis());
        if let Some(last) = last.filter(|last| *last.path == *path && now < last.opened_at + LIFETIME) {
            return Ok(last);
        }
        let directory = Arc::new(Directory { path: path.into(), fd: open()?, opened_at: now });
        let _replaced = self.0.lock().replace(Arc::clone(&directory));
        Ok(directory)
    }

    /// Call when the host turns out to have replaced something.
    pub fn forget(&self) {
        let _forgotten = self.0.lock().take();
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
