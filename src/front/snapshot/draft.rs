//! A snapshot's directory while it is being written.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::chain::Snapshot;
use super::manifest::{MANIFEST, MAX_ROOTS, Manifest};
use crate::changes::{Cancel, shown};
use crate::error::Context;
use crate::front::site::Shared;
use crate::image::{DATA, Described, INDEX, IndexWriter, check_executable, create_data_file};
use crate::kernel::abi::{Errno, OpenFlags};
use crate::kernel::vfs::copy_sparse;
use crate::protocol::{Captured, InodeRecord, MAX_XATTR_BYTES, Root, pack_xattr};
use crate::{Error, Result};

/// Holds the manifest until all else is whole. It also shows that what a killed save left is fumehood's.
const UNFINISHED: &str = ".fumehood-snapshot";
/// How much is copied between two looks at `cancel`.
const SLICE: u64 = 32 << 20;

/// Unless it is finished, dropping it leaves the directory empty.
pub struct Draft {
    /// Absolute, and free of symlinks.
    pub path: PathBuf,
    pub index: IndexWriter,
    pub roots: Vec<Root>,
    /// What was left out and why, for the first few.
    pub left_out: Vec<String>,
    pub added_bytes: u64,
    hold: Option<Shared>,
    /// Locked, if the user named it.
    directory: Option<File>,
}

impl Draft {
    pub fn named(typed: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            DirBuilder::new().recursive(true).create(typed)?;
            let (path, directory) = (typed.canonicalize()?, File::open(typed)?);
            if let Err(fs::TryLockError::WouldBlock) = directory.try_lock() {
                return Err(Error::new("another fumehood is using it"));
            }
            let is_finished = path.join(MANIFEST).exists();
            if is_finished || path.read_dir()?.next().is_some() && !path.join(UNFINISHED).exists() {
                let cause = if is_finished {
                    "it holds a snapshot, which never changes"
                } else {
                    "it holds other files"
                };
                return Err(Error::new(cause).mend("name a new or empty directory"));
            }
            check_executable(&path)?;
            clear(&path);
            Self::begin(path, None, Some(directory))
        };
        open().context(format_args!("cannot save a snapshot to {}", shown(typed)))
    }

    pub fn temporary() -> Result<Self> {
        let hold = Shared::create()?;
        Self::begin(hold.path().canonicalize()?, Some(hold), None)
    }

    fn begin(path: PathBuf, hold: Option<Shared>, directory: Option<File>) -> Result<Self> {
        File::create_new(path.join(UNFINISHED))?;
        let (index, roots, left_out, added_bytes) = Default::default();
        let draft = Self { path, index, roots, left_out, added_bytes, hold, directory };
        // It holds copies of files that may be private.
        DirBuilder::new().mode(0o700).create(draft.path.join(DATA))?;
        Ok(draft)
    }

    pub fn is_temporary(&self) -> bool {
        self.hold.is_some()
    }

    pub fn take(&mut self, captured: Captured, cancel: Cancel) -> io::Result<()> {
        match captured {
            Captured::Root(_) if self.roots.len() == MAX_ROOTS => {
                return Err(io::Error::other("there are too many mounts"));
            }
            Captured::Root(root) => self.roots.push(root),
            Captured::Inode { record, target, bytes } => {
                let mut record = InodeRecord { has_bytes: 0, ..*record };
                if let Some(bytes) = bytes {
                    self.copy(&bytes.0.into(), &mut record, cancel)?;
                    self.added_bytes = self.added_bytes.saturating_add(record.size.min(record.blocks * 512));
                }
                self.index.add_inode(Described {
                    record,
                    target: target.to_bytes().into(),
                    xattrs: Vec::new(),
                })?;
            }
            Captured::Xattr { ino, name, value } => {
                let mut packed = Vec::new();
                pack_xattr(&mut packed, &name.to_bytes(), &value.to_bytes());
                self.index.reserve(packed.len())?;
                match self
                    .index
                    .inodes
                    .get_mut(&ino)
                    .filter(|it| it.xattrs.len() + packed.len() <= MAX_XATTR_BYTES)
                {
                    Some(inode) => inode.xattrs.extend(packed),
                    None => {
                        self.leave_out(format!("the attribute {name} of a file that has over 1 MiB of them"))
                    }
                }
            }
            Captured::Entry { directory, name, ino, mode } => {
                self.index.add_entry(directory, &name.to_bytes(), ino, mode)?
            }
            Captured::Skipped { path, errno } => {
                self.leave_out(format!("{path} ({})", Errno::from_raw(errno).desc()))
            }
        }
        cancel()
    }

    fn leave_out(&mut self, what: String) {
        self.left_out.extend((self.left_out.len() < 10).then(|| format!("the snapshot lacks {what}")));
    }

    /// A guest may be writing to the file. It is copied up to the size that it has now.
    fn copy(&self, from: &File, record: &mut InodeRecord, cancel: Cancel) -> io::Result<()> {
        let (metadata, mut offset) = (from.metadata()?, 0);
        if !metadata.is_file() {
            return Err(io::Error::other("a file is not regular"));
        }
        let to = create_data_file(&self.path.join(DATA), record.ino)?;
        while offset < metadata.len() && !copy_sparse(from, &to, &mut offset, SLICE)?.1 {
            cancel()?;
        }
        to.set_len(metadata.len())?;
        (record.size, record.blocks, record.has_bytes) = (metadata.len(), metadata.blocks(), 1);
        Ok(())
    }

    /// Takes in what the `merged` snapshots hold and this one has not replaced, so that it no longer needs them.
    pub fn merge(
        &mut self,
        merged: &[std::sync::Arc<Snapshot>],
        highest_below: u64,
        cancel: Cancel,
    ) -> io::Result<()> {
        let mut holders = std::collections::HashMap::new();
        for (number, snapshot) in merged.iter().enumerate() {
            let index = snapshot.index()?;
            for record in index.all_inodes()? {
                if !self.index.inodes.contains_key(&record.ino) {
                    let (target, xattrs) = (index.target(&record)?, index.xattrs(&record)?);
                    self.index.add_inode(Described {
                        record: InodeRecord { has_bytes: 0, ..record },
                        target,
                        xattrs,
                    })?;
                }
                _ = (record.has_bytes != 0).then(|| holders.entry(record.ino).or_insert(number));
            }
            for (entry, name) in index.all_entries()? {
                self.index.add_entry(entry.directory, &name, entry.ino, entry.mode as u32)?;
            }
        }
        self.index.retain_reachable(self.roots.iter().map(|root| root.ino), highest_below);
        let layers = merged.iter().map(|snapshot| snapshot.layer()).collect::<io::Result<Vec<_>>>()?;
        let mut inodes = std::mem::take(&mut self.index.inodes);
        for record in
            inodes.values_mut().map(|inode| &mut inode.record).filter(|record| record.has_bytes == 0)
        {
            let Some(&holder) = holders.get(&record.ino) else { continue };
            let bytes = layers[holder].data[0].open(record.ino, OpenFlags::RDONLY)?;
            let in_data = |directory: &Path| directory.join(DATA).join(record.ino.to_string());
            match fs::hard_link(in_data(&merged[holder].path), in_data(&self.path)) {
                Ok(()) => record.has_bytes = 1,
                Err(_) => self.copy(&bytes, record, cancel)?,
            }
            cancel()?;
        }
        (self.index.inodes, self.added_bytes) = (inodes, 0);
        Ok(())
    }

    pub fn finish(mut self, manifest: Manifest) -> io::Result<Snapshot> {
        self.index.write(&File::create_new(self.path.join(INDEX))?)?;
        fs::write(self.path.join(UNFINISHED), serde_json::to_string_pretty(&manifest)? + "\n")?;
        self.directory.iter().try_for_each(nix::unistd::syncfs)?;
        fs::rename(self.path.join(UNFINISHED), self.path.join(MANIFEST))?;
        _ = self.directory.as_ref().map(File::sync_all);
        Ok(Snapshot {
            path: self.path.clone(),
            manifest,
            added_bytes: self.added_bytes,
            _hold: self.hold.take(),
        })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.path.join(UNFINISHED).exists() {
            clear(&self.path);
        }
        // A child that another thread has just forked would otherwise hold the lock for a moment more.
        _ = self.directory.as_ref().map(File::unlock);
    }
}

/// What cannot be removed makes the next step fail, and that says why.
fn clear(directory: &Path) {
    _ = fs::remove_dir_all(directory.join(DATA));
    for name in [INDEX, UNFINISHED] {
        _ = fs::remove_file(directory.join(name));
    }
}
