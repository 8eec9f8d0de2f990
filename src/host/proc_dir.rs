//! The real `/proc` of the guest's pid namespace, through which its descriptors are recognised.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, fstatat};

use super::files;
use crate::abi::{Errno, OpenFlags, Pid, Stat};

/// Bounds what one read of a file such as `maps` may allocate.
const READ_LIMIT: u64 = 16 << 20;

thread_local! {
    /// The `fd` folder last looked in. Calls come in runs, and this halves the walk for each.
    static LAST_FOLDER: RefCell<Option<(Pid, OwnedFd)>> = const { RefCell::new(None) };
}

pub struct ProcDir(OwnedFd);

/// What `fdinfo` says of a descriptor.
pub struct DescriptorInfo {
    pub offset: u64,
    pub flags: OpenFlags,
    pub ino: u64,
}

impl ProcDir {
    pub fn new(fd: OwnedFd) -> Self {
        Self(fd)
    }

    /// Follows links, so `7/exe` gives the program that process 7 runs.
    pub fn stat(&self, path: &str) -> Result<Stat, Errno> {
        fstatat(&self.0, path, AtFlags::empty()).map(Stat::from)
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, Errno> {
        let file = File::from(self.open(path, OFlag::O_RDONLY)?);
        let mut text = Vec::with_capacity(2048);
        file.take(READ_LIMIT).read_to_end(&mut text).map_err(|error| files::errno_of(&error))?;
        Ok(text)
    }

    /// One of the fields of `PID/stat` that follow the name, numbered as in proc(5).
    pub fn stat_field<T: std::str::FromStr>(&self, pid: Pid, number: usize) -> Option<T> {
        let stat = self.read(&format!("{pid}/stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_whitespace().nth(number.checked_sub(3)?)?.parse().ok()
    }

    pub fn stat_descriptor(&self, tid: Pid, fd: RawFd) -> Result<Stat, Errno> {
        let name = fd.to_string();
        let stat = |folder: &OwnedFd| fstatat(folder, name.as_str(), AtFlags::empty()).map(Stat::from);
        LAST_FOLDER.with_borrow_mut(|last| {
            // If its thread has gone, the folder is empty for good, whoever has the id now.
            if let Some(Ok(found)) =
                last.as_ref().filter(|(known, _)| *known == tid).map(|(_, folder)| stat(folder))
            {
                return Ok(found);
            }
            let folder = self.open(&format!("{tid}/fd"), OFlag::O_PATH).map_err(|_| Errno::EBADF)?;
            stat(&last.insert((tid, folder)).1).map_err(|_| Errno::EBADF)
        })
    }

    /// An `O_PATH` descriptor for whatever the guest's descriptor is at this moment.
    pub fn pin_descriptor(&self, tid: Pid, fd: RawFd) -> Result<OwnedFd, Errno> {
        self.open(&format!("{tid}/fd/{fd}"), OFlag::O_PATH).map_err(|_| Errno::EBADF)
    }

    /// The kernel's name for a descriptor, which may be a host path.
    pub fn descriptor_name(&self, tid: Pid, fd: RawFd) -> Result<Vec<u8>, Errno> {
        readlinkat(&self.0, format!("{tid}/fd/{fd}").as_str()).map(OsStringExt::into_vec)
    }

    pub fn descriptor_info(&self, tid: Pid, fd: RawFd) -> Result<DescriptorInfo, Errno> {
        let file = self.open(&format!("{tid}/fdinfo/{fd}"), OFlag::O_RDONLY).map_err(|_| Errno::EBADF)?;
        let mut text = [0; 160];
        let length = nix::unistd::read(&file, &mut text).map_err(|_| Errno::EBADF)?;
        let field = |name: &[u8], radix| {
            let value =
                text[..length].split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name))?;
            u64::from_str_radix(str::from_utf8(value).ok()?.trim(), radix).ok()
        };
        match (field(b"pos:", 10), field(b"flags:", 8), field(b"ino:", 10)) {
            (Some(offset), Some(flags), Some(ino)) => {
                Ok(DescriptorInfo { offset, flags: OpenFlags::from_bits_truncate(flags as i32), ino })
            }
            _ => Err(Errno::EBADF),
        }
    }

    pub fn descriptors(&self, tid: Pid) -> Result<Vec<RawFd>, Errno> {
        let mut numbers = Vec::new();
        let folder = self.open(&format!("{tid}/fd"), OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        files::list(folder.as_fd(), |entry| {
            numbers.extend(str::from_utf8(entry.name).ok().and_then(|name| name.parse::<RawFd>().ok()));
        })?;
        Ok(numbers)
    }

    /// Opens anew what one of the supervisor's own descriptors refers to.
    pub fn reopen(&self, fd: BorrowedFd, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        self.open(&Self::own_path(fd), files::host_flags(flags))
    }

    /// The path, relative to this folder, of one of the supervisor's own descriptors.
    pub fn own_path(fd: BorrowedFd) -> String {
        format!("self/fd/{}", fd.as_raw_fd())
    }

    fn open(&self, path: &str, flags: OFlag) -> Result<OwnedFd, Errno> {
        openat(&self.0, path, flags | OFlag::O_CLOEXEC, Mode::empty())
    }
}

impl AsFd for ProcDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
