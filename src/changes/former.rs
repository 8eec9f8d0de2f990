//! What a mount held at the start, where an image or a snapshot says so and not the host.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::Arc;

use super::contents::Contents;
use super::format::{Change, PERMISSIONS, State};
use super::keeper::Keeper;
use super::patch::MAX_TEXT;
use crate::kernel::abi::OpenFlags;
use crate::protocol::{Indexed, Stack};

pub struct Former {
    stack: Arc<Stack>,
    root: Indexed,
    /// The snapshot's id, or the image's digest.
    pub id: String,
}

impl Former {
    pub fn new(stack: &Arc<Stack>, root: u64, id: &str) -> io::Result<Self> {
        Ok(Self { stack: Arc::clone(stack), root: stack.root(root)?, id: id.into() })
    }

    pub(super) fn is_single_file(&self) -> bool {
        !self.root.record.is(libc::S_IFDIR)
    }

    /// The type bits of what was at `path`, and the names in it.
    pub(super) fn list(&self, path: &Path) -> io::Result<Option<(u32, Vec<OsString>)>> {
        let Some(Indexed { record, .. }) = self.find(path)? else { return Ok(None) };
        let names =
            self.stack.list(record.ino)?.into_iter().map(|entry| OsString::from_vec(entry.name.into()));
        Ok(Some((record.mode & libc::S_IFMT, names.collect())))
    }

    pub(super) fn size(&self, path: &Path) -> u64 {
        self.find(path).ok().flatten().map_or(0, |found| found.record.size)
    }

    /// Fills in `before`. False if there turns out to be nothing to save.
    pub(super) fn complete(&self, change: &mut Change, keeper: &mut Keeper) -> io::Result<bool> {
        let Some(found) = self.find(&change.path)? else { return Ok(change.after.is_some()) };
        let mode = found.record.mode & PERMISSIONS;
        change.before = match found.record.mode & libc::S_IFMT {
            libc::S_IFDIR => Some(State::Directory { mode }),
            libc::S_IFLNK => {
                Some(State::Symlink { target: OsString::from_vec(self.stack.target(&found)?).into() })
            }
            libc::S_IFREG => {
                let file = self.stack.open(&found, OpenFlags::RDONLY)?;
                let size = file.metadata()?.len();
                let digest = Contents::new(&file, size)?.digest(keeper.cancel)?;
                if size <= MAX_TEXT {
                    keeper.keep_former(&file, size, &digest);
                }
                Some(State::File { mode, size, digest: Some(digest) })
            }
            _ => None,
        };
        Ok(change.before != change.after)
    }

    /// Follows no symlink.
    fn find(&self, path: &Path) -> io::Result<Option<Indexed>> {
        path.iter().filter(|_| !self.is_single_file()).try_fold(Some(self.root), |directory, name| {
            directory.map_or(Ok(None), |directory| self.stack.lookup(directory.record.ino, name.as_bytes()))
        })
    }
}
