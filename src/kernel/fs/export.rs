//! Walks an overlay for what differs from the host, or a scratch directory for all that it holds.
//!
//! Only pinned dentries can differ, so the cost follows the changes and not the mount's size.
//! The exception is a host directory that was moved: everything in it has a new path.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use crate::kernel::abi::{Errno, Fail, OpenFlags, SysResult, path, with_retries};
use crate::kernel::vfs::{Caller, Dentry, FileType, Handle, HostLayers, Origin, Vfs};
use crate::protocol::{Content, Entry, MAX_ENTRY_PATH, Passed, User};

/// Yields entries in the order of their paths, and holds no lock between them.
pub struct Export<'a> {
    caller: Caller<'a>,
    at: &'a [u8],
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

struct Described {
    content: Content,
    loses_attributes: bool,
}

impl From<Content> for Described {
    fn from(content: Content) -> Self {
        Self { content, loses_attributes: false }
    }
}

impl<'a> Export<'a> {
    /// `at` is where an overlay or a scratch directory was mounted.
    pub fn new(vfs: &'a Vfs, at: &'a [u8]) -> Self {
        let root = vfs.mounts.mounted_at(at);
        let host = root.as_ref().ok().and_then(|root| root.superblock().host.clone());
        let mut export = Self { caller: vfs.as_supervisor(), at, host, first: None, levels: Vec::new() };
        let first = root.and_then(|root| {
            let described = export.describe(Arc::clone(root), Vec::new(), false)?;
            Ok(Some(described).filter(|_| !root.is_directory() && root.inode.is_dirty()))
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
    ) -> SysResult<Option<Described>> {
        let vfs = self.caller.vfs;
        if directory.hides(&vfs.hidden, name) {
            // What the guest never saw stays on the host. What it moved out of its own sight would be deleted there.
            let was_hidden = directory.hid_at_origin(&vfs.hidden, name);
            return Ok(
                (!was_hidden).then(|| Content::Lost { reason: "it was moved under --hide".into() }.into())
            );
        }
        if vfs.mounts.root_in(directory, name).is_some() {
            return Ok(None);
        }
        match directory.child(&self.caller, name) {
            Ok(dentry) => self.describe(dentry, path.into(), whole).map(Some),
            Err(fail) if fail.errno == Errno::ENOENT => Ok((!whole).then_some(Content::Gone.into())),
            Err(fail) => Err(fail),
        }
    }

    /// A directory's names are queued.
    fn describe(&mut self, dentry: Arc<Dentry>, path: Vec<u8>, in_whole: bool) -> SysResult<Described> {
        let (caller, handle) = (&self.caller, Handle::from(Arc::clone(&dentry)));
        let stat = handle.stat(caller)?;
        let mode = stat.mode & 0o777;
        let is_here =
            |origin: &Origin| dentry.superblock().guest_path(&origin.path) == path::join(self.at, &path);
        let is_in_place = !in_whole && dentry.inode.ops.origin().is_some_and(is_here);
        // An import keeps the owner of what is there already, and leaves alone a directory of the same mode.
        let has_other_owner = User { uid: stat.uid, gid: stat.gid } != caller.vfs.user;
        let loses_attributes = dentry.inode.attributes.lock().has_new_privileges && is_in_place
            || has_other_owner && !is_in_place
            || stat.mode & 0o7000 != 0 && !(is_in_place && dentry.is_directory());
        let content = match dentry.kind() {
            FileType::Directory => {
                let whole = !is_in_place;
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
        };
        Ok(Described { content, loses_attributes })
    }

    fn entry(&self, path: &[u8], described: SysResult<Option<Described>>) -> Option<Entry> {
        let lost = |fail: Fail| Some(Content::Lost { reason: fail.errno.desc().into() }.into());
        let Described { content, loses_attributes } = described.unwrap_or_else(lost)?;
        let seen = self.host.as_ref().map(|host| host.first_seen(path));
        Some(Entry { path: path.into(), content, seen: seen.unwrap_or_default(), loses_attributes })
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
                return self.entry(&parent, Ok(Some(Content::Lost { reason }.into())));
            }
            let content = with_retries(|| self.visit(&directory, &name, &path, whole));
            self.first = self.entry(&path, content);
        }
        self.first.take()
    }
}
