//! Files that only the guest's descriptors and mappings keep alive.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};

use super::allocated;
use crate::host::{files, lease};
use crate::kernel::abi::Errno;
use crate::kernel::vfs::node::FileId;

/// Each costs the supervisor a descriptor.
const LIMIT: usize = 8192;
/// Files that the guest has let go are closed at least this often.
const TIDY_INTERVAL: usize = 256;

#[derive(Default)]
pub struct Nameless {
    files: HashMap<FileId, OwnedFd>,
    additions: usize,
}

impl Nameless {
    /// `file` must be read-only, and opened for this purpose alone.
    pub fn add(&mut self, file: OwnedFd) -> Result<(), Errno> {
        if self.additions >= TIDY_INTERVAL {
            self.measure();
        }
        if self.files.len() >= LIMIT {
            return Err(Errno::ENFILE);
        }
        self.files.insert(FileId::of(&files::stat(&file)?), file);
        self.additions += 1;
        Ok(())
    }

    pub fn measure(&mut self) -> u64 {
        let mut total = 0;
        self.additions = 0;
        self.files.retain(|_, file| {
            let is_held = lease::has_other_users(file.as_fd()) == Some(true);
            // One that has been given a name is counted under that.
            let stat = files::stat(&*file).ok().filter(|stat| is_held && stat.nlink == 0);
            total += stat.as_ref().map_or(0, allocated);
            is_held
        });
        total
    }
}
