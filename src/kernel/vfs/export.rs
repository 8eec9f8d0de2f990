//! Walks a mount for what differs from the host, or a scratch folder for all that it holds.
//!
//! Only a folder's own entries can differ, so the cost follows the changes and not the mount's size.
//! The exception is a host folder that was moved: everything in it has a new path.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::file::Bytes;
use super::node::{Body, Node};
use super::procfs::NoGuests;
use super::{Caller, Credentials, Vfs};
use crate::kernel::abi::{Errno, OpenFlags, SysResult, path};
use crate::policy::User;
use crate::protocol::{Content, Entry, MAX_ENTRY_PATH, Passed};

/// Yields entries in the order of their paths, and holds no lock between them.
pub struct Export<'a> {
    vfs: &'a Vfs,
    caller: Caller<'static>,
    /// The root's own entry, if it is a file or cannot be read.
    first: Option<Entry>,
    levels: Vec<Level>,
    root: Option<Arc<Node>>,
}

/// A folder that is being walked.
struct Level {
    folder: Arc<Node>,
    path: Vec<u8>,
    /// It is not the host's folder of that path, so every name in it counts.
    whole: bool,
    names: BTreeSet<Box<[u8]>>,
}

impl Caller<'static> {
    /// The supervisor itself, whom no permission binds.
    pub(super) fn supervisor() -> Self {
        let credentials = Arc::new(Credentials::of(User { uid: 0, gid: 0 }));
        Self { tid: 0, pid: 0, credentials, umask: 0, guests: &NoGuests, trail: None }
    }
}

impl Vfs {
    /// `at` is where a copy-on-write layer or a scratch folder was mounted.
    pub fn export(&self, at: &[u8]) -> Export<'_> {
        let mut export = Export {
            vfs: self,
            caller: Caller::supervisor(),
            first: None,
            levels: Vec::new(),
            root: self.mounted_at(at).ok(),
        };
        let first = self.mounted_at(at).and_then(|root| {
            let is_changed_file = !root.is_folder() && root.meta.lock().changed;
            let content = export.describe(root, Vec::new(), false)?;
            Ok(Some(content).filter(|_| is_changed_file))
        });
        export.first = entry(b"", first);
        export
    }

    /// The root of a mount, wherever the guest has moved the folders above it.
    pub(super) fn mounted_at(&self, at: &[u8]) -> SysResult<Arc<Node>> {
        self.mount_roots
            .iter()
            .rfind(|(place, _)| **place == *at)
            .map(|(_, root)| Arc::clone(root))
            .ok_or(Errno::ENOENT.into())
    }
}

impl Iterator for Export<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        let mut entry = self.next_name()?;
        if let Some(root) = &self.root {
            entry.seen = root.volume.baseline.lock().seen(&entry.path.to_bytes());
        }
        Some(entry)
    }
}

impl Export<'_> {
    fn next_name(&mut self) -> Option<Entry> {
        while self.first.is_none() {
            let level = self.levels.last_mut()?;
            let Some(name) = level.names.pop_first() else {
                self.levels.pop();
                continue;
            };
            let (folder, whole, path) =
                (Arc::clone(&level.folder), level.whole, path::join(&level.path, &name));
            if path.len() > MAX_ENTRY_PATH {
                let reason = format!("it holds a path of more than {MAX_ENTRY_PATH} bytes");
                return entry(&level.path, Ok(Some(Content::Lost { reason })));
            }
            if let Some(entry) = entry(&path, self.visit(&folder, &name, &path, whole)) {
                return Some(entry);
            }
        }
        self.first.take()
    }
}

impl Export<'_> {
    fn visit(
        &mut self,
        folder: &Arc<Node>,
        name: &[u8],
        path: &[u8],
        whole: bool,
    ) -> SysResult<Option<Content>> {
        if self.vfs.is_hidden(folder, name) {
            // What the guest never saw stays on the host. What it moved out of its own sight would be deleted there.
            let origin = folder.origin.as_ref().map(|origin| path::join(&folder.volume.at, &origin.path));
            let was_hidden = origin.is_some_and(|origin| self.vfs.hidden.matches(&path::join(&origin, name)));
            return Ok((!was_hidden).then(|| Content::Lost { reason: "it was moved under --hide".into() }));
        }
        match self.vfs.child(&self.caller, folder, name) {
            Ok(node) if node.shares_volume_with(folder) => self.describe(node, path.into(), whole).map(Some),
            // Another mount.
            Ok(_) => Ok(None),
            Err(fail) if fail.errno == Errno::ENOENT => Ok((!whole).then_some(Content::Gone)),
            Err(fail) => Err(fail),
        }
    }

    /// A folder's names are queued.
    fn describe(&mut self, node: Arc<Node>, path: Vec<u8>, in_whole: bool) -> SysResult<Content> {
        let stat = self.vfs.stat(&Arc::clone(&node).into())?;
        let mode = stat.mode & 0o777;
        Ok(match &node.body {
            Body::Folder(folder) => {
                let whole = in_whole || node.origin.as_ref().is_none_or(|origin| *origin.path != *path);
                let mut names: BTreeSet<_> =
                    folder.entries.lock().own.keys().map(|key| key.name.clone()).collect();
                if whole && node.origin.is_some() {
                    node.on_host(|layer, path| {
                        layer.list(path, |entry| _ = names.insert(entry.name.into()))
                    })?;
                }
                self.levels.push(Level { folder: node, path, whole, names });
                Content::Folder { mode, whole }
            }
            Body::File(bytes) => {
                let since_epoch =
                    Duration::new(stat.mtime.seconds.max(0) as u64, stat.mtime.nanoseconds as u32);
                let modified = UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH);
                Content::File { mode, modified, bytes: Passed(open_for_export(&node, &bytes.lock())?) }
            }
            Body::Link(target) => Content::Symlink { target: (**target).into() },
            _ => Content::Special,
        })
    }
}

fn entry(path: &[u8], content: SysResult<Option<Content>>) -> Option<Entry> {
    let content = content.unwrap_or_else(|fail| Some(Content::Lost { reason: fail.errno.desc().into() }))?;
    Some(Entry { path: path.into(), content, seen: Default::default() })
}

fn open_for_export(node: &Arc<Node>, bytes: &Bytes) -> SysResult<OwnedFd> {
    match bytes {
        Bytes::Host => Ok(node.on_host(|layer, path| layer.open_file(path, OpenFlags::RDONLY))?.0),
        Bytes::Stored(stored) => Ok(stored.open(OpenFlags::RDONLY)?),
        Bytes::Unnamed(_) => Err(Errno::ENOENT.into()),
    }
}
