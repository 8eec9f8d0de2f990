//! Finds what has changed in the writable mounts since the last snapshot, as the records of an index.
//!
//! Names and attributes are taken at one moment for each filesystem, and bytes afterwards. What a copy-on-write
//! mount has from the host is taken whole, once, since a snapshot must not depend on the host.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use crate::kernel::abi::{Errno, OpenFlags, Stat, SysResult, Timespec, path};
use crate::kernel::liveness;
use crate::kernel::vfs::{
    Caller, Dentry, FileType, Handle, Inode, Lookup, PinnedEntry, Stored, Superblock, Target, Vfs,
    with_size_and_times,
};
use crate::protocol::{Captured, InodeRecord, Passed, Root, WHITEOUT, name_hash, unpack_xattrs};

/// The numbers under which earlier captures saved the inodes of copy-on-write mounts, whose own are the host's.
/// The key is a device, an inode number and a path on the host.
#[derive(Default)]
pub struct SavedNumbers(HashMap<(u64, u64, Box<[u8]>), u64>);

pub struct Capture<'a> {
    caller: Caller<'a>,
    numbers: &'a mut SavedNumbers,
    is_first: bool,
    /// An inode is sent once, however many names it has.
    queued: HashSet<u64>,
    work: Vec<Work>,
}

enum Work {
    Send(Captured),
    /// `reach` is how to open its bytes, if they are to be sent.
    Inode {
        inode: Arc<Inode>,
        record: Box<InodeRecord>,
        reach: Option<Handle>,
    },
    /// Queues the host's names in a directory, but for those that the guest has changed.
    HostDirectory {
        directory: Arc<Dentry>,
        number: u64,
        pinned: Vec<Box<[u8]>>,
    },
    HostName {
        directory: Arc<Dentry>,
        number: u64,
        name: Box<[u8]>,
    },
    /// Deletes what `--hide` hid in a directory that has moved, since the patterns would no longer match it.
    Conceal(Arc<Dentry>),
}

impl<'a> Capture<'a> {
    /// With `is_first`, earlier captures count for nothing.
    pub fn new(vfs: &'a Vfs, numbers: &'a mut SavedNumbers, is_first: bool, excluded: &[OsString]) -> Self {
        if is_first {
            numbers.0.clear();
        }
        let (queued, work) = Default::default();
        let mut capture = Self { caller: vfs.as_supervisor(), numbers, is_first, queued, work };
        let is_wanted = |(at, root): &(&[u8], &Arc<Dentry>)| {
            let superblock = root.superblock();
            let is_private = superblock.host.is_some() || Arc::ptr_eq(superblock, &vfs.scratch);
            let is_writable = !superblock.fs_type.is_read_only && !root.inode.ops.writes_through();
            is_private && is_writable && !excluded.iter().any(|other| other.as_bytes() == *at)
        };
        let roots: Vec<_> = vfs.mounts.uncovered().filter(is_wanted).collect();
        for superblock in vfs.mounts.superblocks() {
            capture.add_filesystem(
                superblock,
                roots.iter().filter(|it| Arc::ptr_eq(it.1.superblock(), superblock)),
            );
        }
        capture
    }

    fn add_filesystem<'r>(
        &mut self,
        superblock: &Arc<Superblock>,
        roots: impl Iterator<Item = &'r (&'r [u8], &'r Arc<Dentry>)>,
    ) {
        let _unchanging = superblock.lock_names();
        let (mut directories, is_scratch) = (Vec::new(), Arc::ptr_eq(superblock, &self.caller.vfs.scratch));
        for &(at, root) in roots {
            let ino = self.add_pinned(root, 0, b"", &mut directories);
            // The guest may have moved a directory above it.
            let at = root.path().as_deref().unwrap_or(at).into();
            self.work.push(Work::Send(Captured::Root(Root { at, ino, is_scratch })));
        }
        while let Some((directory, number)) = directories.pop() {
            for PinnedEntry { name, dentry, is_new } in directory.take_unsaved_entries(self.is_first) {
                let ino = dentry.as_ref().map(|it| self.add_pinned(it, number, &name, &mut directories));
                if is_new {
                    let mode = dentry.map_or(0, |dentry| dentry.kind().mode_bits());
                    self.send_entry(number, &name, ino.unwrap_or(WHITEOUT), mode);
                }
            }
        }
        let linked = superblock.host.iter().flat_map(|host| host.linked_inodes());
        for inode in linked.filter(|inode| inode.is_dirty()) {
            self.add_inode(&Dentry::new(Arc::clone(&inode), None, b"", None), inode.ino, (0, b""), false);
        }
    }

    /// Returns its number. A directory is added to `directories`.
    fn add_pinned(
        &mut self,
        dentry: &Arc<Dentry>,
        parent: u64,
        name: &[u8],
        directories: &mut Vec<(Arc<Dentry>, u64)>,
    ) -> u64 {
        let (number, is_new_from_host) = self.number_of(&dentry.inode);
        let is_changed = self.add_inode(dentry, number, (parent, name), is_new_from_host);
        if !dentry.is_directory() {
            return number;
        }
        directories.push((Arc::clone(dentry), number));
        let has_moved = || {
            let origin = dentry.inode.ops.origin().filter(|origin| path::is_absolute(&origin.path));
            origin.is_some_and(|origin| dentry.path().is_none_or(|now| *now != *origin.path))
        };
        if is_new_from_host {
            let pinned = dentry.pinned_names().unwrap_or_default();
            self.work.push(Work::HostDirectory { directory: Arc::clone(dentry), number, pinned });
        } else if (is_changed || parent == 0) && !self.caller.vfs.hidden.is_empty() && has_moved() {
            self.work.push(Work::Conceal(Arc::clone(dentry)));
        }
        number
    }

    /// Also says whether it is a host's file that no capture has met.
    fn number_of(&mut self, inode: &Inode) -> (u64, bool) {
        let (scratch, origin) = (&self.caller.vfs.scratch, inode.ops.origin());
        if inode.superblock.shares_numbers_with(scratch) {
            return (inode.ino, false);
        }
        let key = (inode.superblock.dev, inode.ino, origin.map(|it| it.path.clone()).unwrap_or_default());
        let is_new = !self.numbers.0.contains_key(&key);
        (*self.numbers.0.entry(key).or_insert_with(|| scratch.take_ino()), is_new && origin.is_some())
    }

    /// Queues an inode if it has changed, and returns whether it has.
    fn add_inode(
        &mut self,
        dentry: &Arc<Dentry>,
        ino: u64,
        (parent, name): (u64, &[u8]),
        is_new: bool,
    ) -> bool {
        let (inode, mut attributes) = (&dentry.inode, dentry.inode.attributes.lock());
        let was_saved = std::mem::replace(&mut attributes.is_saved, true);
        let has_new_bytes = inode.ops.stored().map_or(is_new, |stored| !stored.mark_saved() || self.is_first);
        let is_changed = self.is_first || is_new || has_new_bytes || !was_saved;
        if !is_changed || !self.queued.insert(ino) {
            return false;
        }
        // A mount is no part of its directory, and the host's other links are no part of the snapshot.
        let mounts = self.caller.vfs.mounts.entries_in(dentry).filter(|it| it.kind == FileType::Directory);
        let nlink = match inode.kind {
            FileType::Directory => attributes.stat.nlink.saturating_sub(mounts.count() as u64).max(1) as u32,
            _ => attributes.names,
        };
        let record =
            InodeRecord { ino, parent, name_hash: name_hash(name), nlink, ..record_of(&attributes.stat) };
        let reach = (has_new_bytes && inode.kind == FileType::Regular).then(|| Arc::clone(dentry).into());
        self.work.push(Work::Inode { inode: Arc::clone(inode), record: Box::new(record), reach });
        true
    }

    fn send_entry(&mut self, directory: u64, name: &[u8], ino: u64, mode: u32) {
        self.work.push(Work::Send(Captured::Entry { directory, name: name.into(), ino, mode }));
    }

    fn carry_out(&mut self, work: Work) -> SysResult<Option<Captured>> {
        match work {
            Work::Send(captured) => return Ok(Some(captured)),
            Work::Inode { inode, record, reach } => return self.describe(&inode, *record, reach).map(Some),
            Work::HostDirectory { directory, number, pinned } => {
                let names = match directory.inode.ops.list(&self.caller, &directory) {
                    Ok(entries) => entries.into_iter().map(|entry| entry.key.name),
                    Err(fail) => return skipped(&directory, b"", fail.errno),
                };
                let (pinned, vfs) = (HashSet::<_>::from_iter(pinned), self.caller.vfs);
                let is_hidden = |name: &[u8]| directory.hides(&vfs.hidden, name);
                let seen = names.filter(|name| {
                    !pinned.contains(name)
                        && !is_hidden(name)
                        && vfs.mounts.root_in(&directory, name).is_none()
                });
                let work =
                    seen.map(|name| Work::HostName { directory: Arc::clone(&directory), number, name });
                self.work.extend(work);
            }
            Work::HostName { directory, number, name } => {
                if let Err(fail) = self.add_host_name(&directory, number, &name) {
                    return skipped(&directory, &name, fail.errno);
                }
            }
            Work::Conceal(directory) => self.conceal(&directory)?,
        }
        Ok(None)
    }

    fn add_host_name(&mut self, directory: &Arc<Dentry>, parent: u64, name: &[u8]) -> SysResult<()> {
        let dentry = self.lower_child(directory, name)?;
        if dentry.kind() == FileType::Regular {
            // No entry may name a file whose bytes cannot be had.
            Handle::from(Arc::clone(&dentry)).open_regular(&self.caller, OpenFlags::RDONLY)?;
        }
        let (number, _) = self.number_of(&dentry.inode);
        self.add_inode(&dentry, number, (parent, name), true);
        self.send_entry(parent, name, number, dentry.kind().mode_bits());
        if dentry.is_directory() {
            self.work.push(Work::HostDirectory { directory: dentry, number, pinned: Vec::new() });
        }
        Ok(())
    }

    fn conceal(&mut self, directory: &Arc<Dentry>) -> SysResult<()> {
        for entry in directory.inode.ops.list(&self.caller, directory)? {
            if directory.hid_at_origin(&self.caller.vfs.hidden, &entry.key.name) {
                self.send_entry(directory.inode.ino, &entry.key.name, WHITEOUT, 0);
            } else if entry.kind == FileType::Directory {
                self.work.push(Work::Conceal(self.lower_child(directory, &entry.key.name)?));
            }
        }
        Ok(())
    }

    /// What the filesystem has under a name, whatever the guest has done to it since.
    fn lower_child(&self, directory: &Arc<Dentry>, name: &[u8]) -> SysResult<Arc<Dentry>> {
        let found =
            directory.inode.ops.lookup(&Lookup { caller: &self.caller, directory, name, known: None })?;
        Ok(Dentry::new(found.ok_or(Errno::ENOENT)?, Some(directory), name, None))
    }

    /// `None` for a file that the guest has moved or changed, but cannot read either.
    fn open_on_host(&mut self, file: &Handle) -> SysResult<Option<OwnedFd>> {
        match file.open_regular(&self.caller, OpenFlags::RDONLY) {
            Err(fail) if matches!(fail.errno, Errno::EACCES | Errno::ENOENT) => {
                let path = (*file.dentry.path().unwrap_or_default()).into();
                self.work.push(Work::Send(Captured::Skipped { path, errno: fail.errno as i32 }));
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }

    fn describe(
        &mut self,
        inode: &Inode,
        mut record: InodeRecord,
        reach: Option<Handle>,
    ) -> SysResult<Captured> {
        let bytes = match inode.ops.stored() {
            Some(stored) => {
                let InodeRecord { size, blocks, atime, mtime, ctime, .. } =
                    record_of(&with_size_and_times(inode.stat(), &stored.stat()?));
                record = InodeRecord { size, blocks, atime, mtime, ctime, ..record };
                // If it has been opened for writing meanwhile, that size may not be the saved bytes'.
                (reach.is_some() || !stored.is_saved()).then(|| open_to_save(stored)).transpose()?
            }
            None => reach.map_or(Ok(None), |handle| self.open_on_host(&handle))?,
        };
        for (name, value) in unpack_xattrs(&inode.packed_xattrs()?) {
            self.work.push(Work::Send(Captured::Xattr {
                ino: record.ino,
                name: name.into(),
                value: value.into(),
            }));
        }
        let target = match (inode.kind == FileType::Symlink).then(|| inode.ops.read_link(&self.caller)) {
            Some(Ok(Target::Path(target))) => target,
            Some(Err(fail)) => return Err(fail),
            _ => Vec::new(),
        };
        Ok(Captured::Inode { record: Box::new(record), target: (*target).into(), bytes: bytes.map(Passed) })
    }
}

impl Iterator for Capture<'_> {
    type Item = io::Result<Captured>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let work = self.work.pop()?;
            if let Some(captured) = self.carry_out(work).map_err(|fail| fail.errno.into()).transpose() {
                return Some(captured);
            }
        }
    }
}

fn open_to_save(stored: &Stored) -> SysResult<OwnedFd> {
    let file = stored.open(OpenFlags::RDONLY)?;
    // Writes are not trapped, so a writer may change it again unseen.
    if liveness::is_open_for_writing(file.as_fd()) != Some(false) {
        stored.mark_unsaved();
    }
    Ok(file)
}

/// What the guest could not read either is left out. Any other failure ends the capture.
fn skipped(directory: &Arc<Dentry>, name: &[u8], errno: Errno) -> SysResult<Option<Captured>> {
    let path = path::join(&directory.path().unwrap_or_default(), name);
    match errno {
        Errno::ENOENT => Ok(None),
        Errno::EACCES => Ok(Some(Captured::Skipped { path: (*path).into(), errno: errno as i32 })),
        _ => Err(errno.into()),
    }
}

fn record_of(stat: &Stat) -> InodeRecord {
    let Stat { mode, uid, gid, rdev, .. } = *stat;
    let [atime, mtime, ctime] =
        [stat.atime, stat.mtime, stat.ctime].map(|Timespec { seconds, nanoseconds }| [seconds, nanoseconds]);
    let (size, blocks) = (stat.size as u64, stat.blocks as u64);
    InodeRecord { mode, uid, gid, rdev, size, blocks, atime, mtime, ctime, ..InodeRecord::default() }
}
