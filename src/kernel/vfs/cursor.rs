//! How far each open folder has been listed.
//!
//! The supervisor can read the offset of a guest's descriptor but cannot move it. So each open
//! starts at an offset of its own that names a cursor here, and that `dup` and `fork` share as they
//! should. After a seek the offset is a position instead, and the descriptor is replaced.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::unistd::{Whence, lseek};

use super::node::Node;
use super::open_files::Role;
use super::{Caller, Vfs};
use crate::kernel::abi::{Errno, OpenFlags, SysResult};

/// Above every position.
const FIRST_CURSOR: u64 = 1 << 62;
static NEXT_CURSOR: AtomicU64 = AtomicU64::new(FIRST_CURSOR);

pub struct Cursor {
    pub folder: Arc<Node>,
    pub position: u64,
    /// Must take the place of the guest's descriptor, with this close-on-exec flag.
    pub replacement: Option<(OwnedFd, bool)>,
    name: u64,
}

impl Vfs {
    pub(super) fn open_folder(&self, folder: &Arc<Node>, flags: OpenFlags) -> SysResult<(OwnedFd, u64)> {
        let flags = flags & OpenFlags::NONBLOCK | OpenFlags::DIRECTORY;
        let stand_in = self.open_stand_in(folder, Role::FolderStandIn, flags)?;
        let name = NEXT_CURSOR.fetch_add(1, Relaxed);
        lseek(&stand_in, name as i64, Whence::SeekSet)?;
        Ok((stand_in, name))
    }

    pub fn cursor(&self, caller: &Caller, fd: RawFd) -> SysResult<Cursor> {
        self.make_room(caller)?;
        let info = self.proc.descriptor_info(caller.tid, fd)?;
        let Some(folder) = self.folder_behind(&info) else {
            return Err(if self.descriptor(caller.tid, fd)?.is_path_only {
                Errno::EBADF
            } else {
                Errno::ENOTDIR
            }
            .into());
        };
        if info.offset >= FIRST_CURSOR {
            let position = self.open_files.cursor(info.offset);
            return Ok(Cursor { folder, position, replacement: None, name: info.offset });
        }
        let (stand_in, name) = self.open_folder(&folder, info.flags)?;
        self.open_files.set_cursor(name, info.offset);
        let replacement = Some((stand_in, info.flags.contains(OpenFlags::CLOEXEC)));
        Ok(Cursor { folder, position: info.offset, replacement, name })
    }

    pub fn advance(&self, cursor: &Cursor, position: u64) {
        self.open_files.set_cursor(cursor.name, position);
    }
}
