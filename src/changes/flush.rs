//! Makes what has been written survive a power cut.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::{fsync, syncfs};

use super::disk;

/// Each `fsync` waits for the disk, so the files beyond this many share one `syncfs`.
const MAX_FSYNCS: usize = 32;

/// Files and directories that are still to be synced.
#[derive(Default)]
pub struct Flush {
    /// By device and inode.
    files: HashMap<(u64, u64), File>,
    /// By device.
    filesystems: HashMap<u64, File>,
}

impl Flush {
    pub fn add(&mut self, file: File) -> io::Result<()> {
        let metadata = file.metadata()?;
        if self.files.len() < MAX_FSYNCS {
            self.files.insert((metadata.dev(), metadata.ino()), file);
        } else {
            self.filesystems.entry(metadata.dev()).or_insert(file);
        }
        Ok(())
    }

    /// `directory` may be an `O_PATH` descriptor. One that this user cannot read cannot be synced.
    pub fn add_directory(&mut self, directory: &File) -> io::Result<()> {
        match disk::open(directory, "".as_ref(), OFlag::O_RDONLY | OFlag::O_DIRECTORY) {
            Err(Errno::EACCES) => Ok(()),
            opened => self.add(opened?),
        }
    }

    /// Returns once all that was added is on the disk.
    pub fn sync(&mut self) -> io::Result<()> {
        self.filesystems.drain().try_for_each(|(_, file)| syncfs(file))?;
        self.files.drain().try_for_each(|(_, file)| match fsync(file) {
            // Some network filesystems do not sync directories.
            Ok(()) | Err(Errno::EINVAL) => Ok(()),
            Err(errno) => Err(errno.into()),
        })
    }
}
