//! Walks an overlay for what differs from the host, or a scratch directory for all that it holds.
//!
//! Only pinned dentries can differ, so the cost follows the changes and not the mount's size.
//! The exception is a host directory that was moved: everything in it has a new path.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use crate::kernel::abi::{Errno, OpenFlags, SysResult, path, with_retries};
use crate::kernel::vfs::{Caller, Dentry, FileType, Handle, HostLayers, Vfs};
use crate::protocol::{Content, Entry, MAX_ENTRY_PATH, Passed};

/// Yields entries in the order of their paths, and holds no lock between them.
pub struct Export<'a> {
    caller: Caller<'a>,
    host: Option<Arc<dyn HostLayers>>,
    /// The root's own entry, if it is a file or cannot be read.
    first: Option<Entry>,
    levels: Vec<Level>,
}

/// A directory that is being walked.
struct Level {
    directory: Arc<Dentry>,
    path: Vec<u8>,
    /// It is not the host's directory of that path, so every name in it counts.
    whole: bool,
    names: BTreeSet<Box<[u8]>>,
}

impl<'a> Export<'a> {
    /// `at` is where an overlay or a scratch directory was mounted.
    pub fn new(vfs: &'a Vfs, at: &[u8]) -> Self {
        let root = vfs.mounts.mounted_at(at);
        let host = root.as_ref().ok().and_then(|root| root.superblock().host.clone());
        let mut export = Self { caller: vfs.as_supervisor(), host, first: None, levels: Vec::new() };
        let first = root.and_then(|root| {
            let content = export.describe(Arc::clone(root), Vec::new(), false)?;
            Ok(Some(content).filter(|_| !root.is_directory() && root.inode.is_dirty()))
        });
        export.first = export.entry(b"", first);
        export
    }

    fn visit(
        &mut self,
        directory: &Arc<Dentry>,
        name: &[u8],
        path: &[u8],
        whole: bool,
    ) -> SysResult<Option<Content>> {
        let vfs = self.caller.vfs;
        if directory.hides(&vfs.hidden, name) {
            // What the guest never saw stays on the host. What it moved out of its own sight would be deleted there.
            let was_hidden = directory.hid_at_origin(&vfs.hidden, name);
            return Ok((!was_hidden).then(|| Content::Lost { reason: "it was moved under --hide".into() }));
        }
        if vfs.mounts.root_in(directory, name).is_some() {
            return Ok(None);
        }
        match directory.child(&self.caller, name) {
            Ok(dentry) => self.describe(dentry, path.into(), whole).map(Some),
            Err(fail) if fail.errno == Errno::ENOENT => Ok((!whole).then_some(Content::Gone)),
            Err(fail) => Err(fail),
        }
    }

    /// A directory's names are queued.
    fn describe(&mut self, dentry: Arc<Dentry>, path: Vec<u8>, in_whole: bool) -> SysResult<Content> {
        let (caller, handle) = (&self.caller, Handle::from(Arc::clone(&dentry)));
        let stat = handle.stat(caller)?;
        let mode = stat.mode & 0o777;
        Ok(match dentry.kind() {
            FileType::Directory => {
                let whole = in_whole || dentry.inode.ops.origin().is_none_or(|origin| *origin.path != *path);
                let mut names = BTreeSet::from_iter(dentry.pinned_names()?);
                if whole {
                    names.extend(
                        dentry.inode.ops.list(caller, &dentry)?.into_iter().map(|entry| entry.key.name),
                    );
                }
                self.levels.push(Level { directory: dentry, path, whole, names });
                Content::Directory { mode, whole }
            }
            FileType::Regular => {
                let since_epoch =
                    Duration::new(stat.mtime.seconds.max(0) as u64, stat.mtime.nanoseconds as u32);
                let modified = UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH);
                let bytes = Passed(handle.open_regular(caller, OpenFlags::RDONLY)?);
                Content::File { mode, modified, bytes }
            }
            FileType::Symlink => Content::Symlink { target: (*handle.read_link(caller)?).into() },
            _ => Content::Special,
        })
    }

    fn entry(&self, path: &[u8], content: SysResult<Option<Content>>) -> Option<Entry> {
        let content =
            content.unwrap_or_else(|fail| Some(Content::Lost { reason: fail.errno.desc().into() }))?;
        let seen = self.host.as_ref().map(|host| host.first_seen(path));
        Some(Entry { path: path.into(), content, seen: seen.unwrap_or_default() })
    }
}

impl Iterator for Export<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        while self.first.is_none() {
            let level = self.levels.last_mut()?;
            let Some(name) = level.names.pop_first() else {
                self.levels.pop();
                continue;
            };
            let (directory, whole, path) =
                (Arc::clone(&level.directory), level.whole, path::join(&level.path, &name));
            if path.len() > MAX_ENTRY_PATH {
                let (parent, reason) =
                    (level.path.clone(), format!("it holds a path of more than {MAX_ENTRY_PATH} bytes"));
                return self.entry(&parent, Ok(Some(Content::Lost { reason })));
            }
            let content = with_retries(|| self.visit(&directory, &name, &path, whole));
            self.first = self.entry(&path, content);
        }
        self.first.take()
    }
}
