//! The caller's descriptors, used without blocking.
//!
//! `O_NONBLOCK` is shared with every process that inherited the descriptor, so it cannot simply be set.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{MsgFlags, send};

use crate::front::watch::{can_read, can_write};

/// The major number of `/dev/tty`, `/dev/console` and `/dev/ptmx`, which may reopen as another terminal.
const TERMINAL_ALIASES: u32 = 5;

pub struct Port {
    file: File,
    manner: Manner,
}

enum Manner {
    /// A file, or a description of our own that has `O_NONBLOCK`.
    NeverBlocks,
    Socket,
    /// Ask `poll` first, and write no more than `room`, which its answer vouches for.
    Shared {
        room: usize,
    },
}

impl Port {
    pub fn for_writing(fd: OwnedFd) -> io::Result<Self> {
        Self::new(fd.into(), true)
    }

    pub fn for_reading(fd: OwnedFd) -> io::Result<Self> {
        Self::new(fd.into(), false)
    }

    /// Precondition: `fd` has `O_NONBLOCK`.
    pub fn non_blocking(fd: OwnedFd) -> Self {
        Self { file: fd.into(), manner: Manner::NeverBlocks }
    }

    fn new(file: File, write: bool) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let kind = metadata.file_type();
        let (room, may_reopen) = if kind.is_fifo() {
            // A second reader of a named pipe would never see its hang-up.
            (libc::PIPE_BUF, write)
        } else if file.is_terminal() {
            (256, libc::major(metadata.rdev()) != TERMINAL_ALIASES)
        } else {
            return Ok(Self {
                file,
                manner: if kind.is_socket() { Manner::Socket } else { Manner::NeverBlocks },
            });
        };
        Ok(match may_reopen.then(|| reopen(&file, write)) {
            Some(Ok(own)) => Self::non_blocking(own.into()),
            _ => Self { file, manner: Manner::Shared { room } },
        })
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match self.manner {
            Manner::NeverBlocks => (&self.file).write(bytes),
            Manner::Socket => {
                Ok(send(self.file.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)?)
            }
            Manner::Shared { room } if can_write(self.as_fd(), Duration::ZERO) => {
                (&self.file).write(&bytes[..bytes.len().min(room)])
            }
            Manner::Shared { .. } => Err(ErrorKind::WouldBlock.into()),
        }
    }

    pub fn read(&self, bytes: &mut [u8]) -> io::Result<usize> {
        if matches!(self.manner, Manner::NeverBlocks) || can_read(self.as_fd()) {
            (&self.file).read(bytes)
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

impl AsFd for Port {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// A new description of the same pipe or terminal, with no access that `file` lacks.
fn reopen(file: &File, write: bool) -> io::Result<File> {
    let wrong_way = if write { libc::O_RDONLY } else { libc::O_WRONLY };
    if fcntl(file, FcntlArg::F_GETFL)? & libc::O_ACCMODE == wrong_way {
        return Err(ErrorKind::PermissionDenied.into());
    }
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    OpenOptions::new().read(!write).write(write).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Whether the same call may work later.
pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
