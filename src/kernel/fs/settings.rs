//! The part of `/etc` that packages shipped. The front decides what that is, when the guest first looks.
//!
//! The supervisor has no access to these files on the host, and gets copies of their bytes.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;

use super::tmpfs;
use crate::host::clock;
use crate::kernel::abi::{Fail, OpenFlags, SysResult, Timespec, path};
use crate::kernel::sync::Mutex;
use crate::kernel::vfs::{
    Caching, Caller, Dentry, DirEntry, FileType, Found, Handle, Inode, InodeOps, Lookup, Opened, Superblock,
};
use crate::protocol::{
    Channel, MAX_SETTING_SIZE, Passed, Setting, SettingsRequest, Text, ToFront, WITHHELD_SETTINGS,
};

/// In milliseconds, as for the rest of the default view.
const CACHE_LIFETIME: u64 = 30_000;
const MAX_MISSES: usize = 1024;

#[derive(Default)]
pub struct Settings {
    /// Unset while the tree is built, so that nothing is asked before a guest looks.
    front: OnceLock<Arc<Channel>>,
    /// Opened for the first request, so that a sandbox which makes none costs the front nothing.
    server: Mutex<Option<Channel>>,
    /// When each path was found not to be shown. The dentry cache cannot keep the cause of a miss.
    misses: Mutex<HashMap<Vec<u8>, u64>>,
}

impl Settings {
    pub fn enable(&self, front: Arc<Channel>) {
        self.front.get_or_init(|| front);
    }

    /// The directory at a guest path, if that is `/etc` or lies in it.
    pub fn directory(self: &Arc<Self>, at: &[u8]) -> Option<Node> {
        let rest = at.strip_prefix(b"/etc").filter(|rest| rest.is_empty() || path::is_absolute(rest))?;
        Some(Node { settings: Arc::clone(self), path: path::trim_leading_slashes(rest).into() })
    }

    /// Without an answer, nothing is shown.
    fn ask<T: DeserializeOwned + Default>(&self, request: SettingsRequest) -> T {
        let mut server = self.server.lock();
        if server.is_none() {
            *server = self.connect();
        }
        let answer = server.as_ref().map(|server| server.send(&request).and_then(|()| server.recv()));
        answer.and_then(Result::ok).flatten().unwrap_or_default()
    }

    fn connect(&self) -> Option<Channel> {
        let front = self.front.get()?;
        let (near, far) = UnixStream::pair().ok()?;
        front.send(&ToFront::Settings(Passed(far.into()))).ok()?;
        Some(Channel::new(near))
    }

    fn lookup(&self, path: &[u8]) -> Option<Setting> {
        let now = clock::coarse_millis();
        if self.front.get().is_none()
            || WITHHELD_SETTINGS.iter().any(|name| name.as_bytes() == path)
            || self.misses.lock().get(path).is_some_and(|missed_at| now < missed_at + CACHE_LIFETIME)
        {
            return None;
        }
        let found: Option<Setting> = self.ask(SettingsRequest::Lookup(path.into()));
        if found.is_none() {
            let mut misses = self.misses.lock();
            if misses.len() >= MAX_MISSES {
                misses.clear();
            }
            misses.insert(path.into(), now);
        }
        found
    }
}

/// A directory or a regular file.
pub struct Node {
    settings: Arc<Settings>,
    /// Relative to `/etc`.
    path: Vec<u8>,
}

impl Node {
    fn into_inode(self, superblock: &Arc<Superblock>, setting: &Setting) -> Arc<Inode> {
        let inode = match &setting.target {
            Some(target) => tmpfs::symlink(superblock, &target.to_bytes(), (0, 0)),
            None => superblock.new_inode(setting.mode, (0, 0), self),
        };
        let mut attributes = inode.attributes.lock();
        let (stat, time) = (&mut attributes.stat, Timespec { seconds: setting.modified, nanoseconds: 0 });
        (stat.size, stat.blocks) = (setting.size as i64, setting.size.div_ceil(512) as i64);
        // A count of 1 tells `find` that it says nothing about subdirectories.
        (stat.nlink, stat.mtime, stat.ctime) = (1, time, time);
        drop(attributes);
        inode
    }
}

fn is_unchanged(inode: &Inode, setting: &Setting) -> bool {
    let stat = inode.stat();
    let is_same_version = (stat.size as u64, stat.mtime.seconds) == (setting.size, setting.modified);
    stat.mode == setting.mode && (is_same_version || inode.kind == FileType::Directory)
}

impl InodeOps for Node {
    fn lookup(&self, &Lookup { directory, name, known, .. }: &Lookup) -> Found {
        let path = path::join(&self.path, name);
        let setting = self.settings.lookup(&path).ok_or_else(Fail::outside_view)?;
        let known = known.filter(|known| is_unchanged(known, &setting)).cloned();
        let node = Self { settings: Arc::clone(&self.settings), path };
        Ok(known.or_else(|| Some(node.into_inode(directory.superblock(), &setting))))
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let listed: Vec<(Text, Setting)> = self.settings.ask(SettingsRequest::List(self.path[..].into()));
        let entry =
            |(name, it): &(Text, Setting)| DirEntry::unnumbered(name.to_bytes(), FileType::of(it.mode));
        Ok(listed.iter().map(entry).collect())
    }

    fn caching(&self) -> Caching {
        Caching::All(CACHE_LIFETIME)
    }

    fn open(&self, caller: &Caller, handle: &Handle, _: OpenFlags) -> SysResult<Opened> {
        let copy: Option<Passed> = self.settings.ask(SettingsRequest::Read(self.path[..].into()));
        let size = (handle.inode().stat().size as u64).min(MAX_SETTING_SIZE);
        let is_as_found = |copy: &File| copy.metadata().is_ok_and(|found| found.len() == size);
        let Some(copy) = copy.map(|copy| File::from(copy.0)).filter(is_as_found) else {
            handle.dentry.expire();
            return Err(Fail::retry());
        };
        let mut content = vec![0; size as usize];
        copy.read_exact_at(&mut content, 0)?;
        caller.vfs.open_files.open_generated(caller.vfs, &handle.dentry, &content).map(Opened::Ready)
    }
}
