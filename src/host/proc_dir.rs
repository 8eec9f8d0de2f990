//! The real `/proc` of the guest's pid namespace, through which its descriptors are recognised.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, fstatat};
use nix::sys::uio::pread;
use parking_lot::Mutex;

use super::{files, proxy};
use crate::kernel::abi::{Errno, OpenFlags, Pid, Stat};

/// Bounds what one read of a file such as `maps` may allocate.
const READ_LIMIT: u64 = 16 << 20;

/// How many entries are kept open.
const KEPT: usize = 32;
/// More than `fdinfo` says of a descriptor with one lock. That of an epoll lists all its members.
const PLAIN_INFO: usize = 224;

pub struct ProcDir {
    directory: OwnedFd,
    /// Calls come in runs, and opening an entry costs more than using it.
    kept: [Mutex<Option<(Entry, OwnedFd)>>; KEPT],
    /// Old kernels and most containers give no copy of a thread's descriptor.
    cannot_copy: AtomicBool,
}

/// Once its thread has gone, an open one only gives errors, whoever has the id by then.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Descriptors(Pid),
    /// A pidfd, which is no entry but serves the same end.
    Thread(Pid),
    /// Describes whichever file has that number at the time of reading.
    Info(Pid, RawFd),
}

/// What `fdinfo` says of a descriptor.
pub struct DescriptorInfo {
    pub offset: u64,
    pub flags: OpenFlags,
    pub ino: u64,
}

impl ProcDir {
    pub fn new(fd: OwnedFd) -> Self {
        Self { directory: fd, kept: Default::default(), cannot_copy: false.into() }
    }

    /// Follows links, so `7/exe` gives the program that process 7 runs.
    pub fn stat(&self, path: &str) -> Result<Stat, Errno> {
        fstatat(&self.directory, path, AtFlags::empty()).map(Stat::from)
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

    pub fn is_zombie(&self, tid: Pid) -> bool {
        const STATE_FIELD: usize = 3;
        self.stat_field(tid, STATE_FIELD) == Some('Z')
    }

    /// Like `stat_descriptor`, in half the time where the host gives a copy. Closing that may flush or free a large
    /// file, so this is not for the tracer or the monitor.
    pub fn stat_copy_of_descriptor(&self, tid: Pid, fd: RawFd) -> Result<Stat, Errno> {
        if !self.cannot_copy.load(Relaxed) {
            let copy = |thread: &OwnedFd| proxy::copy_descriptor(thread.as_fd(), fd);
            match self.using(Entry::Thread(tid), copy, |_| true) {
                Ok(copy) => return files::stat(copy),
                Err(Errno::EPERM | Errno::EACCES | Errno::EINVAL | Errno::ENOSYS) => {
                    self.cannot_copy.store(true, Relaxed);
                }
                Err(_) => {}
            }
        }
        self.stat_descriptor(tid, fd)
    }

    pub fn stat_descriptor(&self, tid: Pid, fd: RawFd) -> Result<Stat, Errno> {
        let name = fd.to_string();
        let stat = |directory: &OwnedFd| fstatat(directory, name.as_str(), AtFlags::empty());
        self.using(Entry::Descriptors(tid), stat, |_| true).map(Stat::from).or(Err(Errno::EBADF))
    }

    /// An `O_PATH` descriptor for whatever the guest's descriptor is at this moment.
    pub fn pin_descriptor(&self, tid: Pid, fd: RawFd) -> Result<OwnedFd, Errno> {
        self.open(&format!("{tid}/fd/{fd}"), OFlag::O_PATH).map_err(|_| Errno::EBADF)
    }

    /// The kernel's name for a descriptor, which may be a host path.
    pub fn descriptor_name(&self, tid: Pid, fd: RawFd) -> Result<Vec<u8>, Errno> {
        readlinkat(&self.directory, format!("{tid}/fd/{fd}").as_str()).map(OsStringExt::into_vec)
    }

    pub fn descriptor_info(&self, tid: Pid, fd: RawFd) -> Result<DescriptorInfo, Errno> {
        let mut text = [0; PLAIN_INFO];
        // The kernel keeps all of a long text for as long as its entry is open.
        let is_short = |length: &usize| *length < PLAIN_INFO;
        let length = self
            .using(Entry::Info(tid, fd), |file| pread(file, &mut text, 0), is_short)
            .or(Err(Errno::EBADF))?;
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

    pub fn process_of_pidfd(&self, tid: Pid, fd: RawFd) -> Option<Pid> {
        let mut text = [0; PLAIN_INFO];
        let length = pread(self.open_entry(Entry::Info(tid, fd)).ok()?, &mut text, 0).ok()?;
        str::from_utf8(&text[..length])
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
    }

    pub fn descriptors(&self, tid: Pid) -> Result<Vec<RawFd>, Errno> {
        let mut numbers = Vec::new();
        let directory = self.open(&format!("{tid}/fd"), OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
        files::list(directory.as_fd(), |entry| {
            numbers.extend(str::from_utf8(entry.name).ok().and_then(|name| name.parse::<RawFd>().ok()));
        })?;
        Ok(numbers)
    }

    /// Opens anew what one of the supervisor's own descriptors refers to.
    pub fn reopen(&self, fd: BorrowedFd, flags: OpenFlags) -> Result<OwnedFd, Errno> {
        self.open(&Self::own_path(fd), files::host_flags(flags))
    }

    /// The path, relative to this directory, of one of the supervisor's own descriptors.
    pub fn own_path(fd: BorrowedFd) -> String {
        format!("self/fd/{}", fd.as_raw_fd())
    }

    /// Calls `act` on an entry, which then stays open if the result `is_worth_keeping`.
    fn using<T>(
        &self,
        entry: Entry,
        mut act: impl FnMut(&OwnedFd) -> Result<T, Errno>,
        is_worth_keeping: impl Fn(&T) -> bool,
    ) -> Result<T, Errno> {
        let slot = &self.kept[entry.slot()];
        let kept = slot.lock().take_if(|(known, _)| *known == entry);
        let (result, file) = match kept.and_then(|(_, file)| Some((act(&file).ok()?, file))) {
            Some(done) => done,
            None => self.open_entry(entry).and_then(|file| Ok((act(&file)?, file)))?,
        };
        if is_worth_keeping(&result) {
            let _evicted = slot.lock().replace((entry, file));
        }
        Ok(result)
    }

    fn open_entry(&self, entry: Entry) -> Result<OwnedFd, Errno> {
        match entry {
            Entry::Descriptors(tid) => self.open(&format!("{tid}/fd"), OFlag::O_PATH),
            Entry::Thread(tid) => proxy::open_pidfd(tid, libc::PIDFD_THREAD),
            Entry::Info(tid, fd) => self.open(&format!("{tid}/fdinfo/{fd}"), OFlag::O_RDONLY),
        }
    }

    fn open(&self, path: &str, flags: OFlag) -> Result<OwnedFd, Errno> {
        openat(&self.directory, path, flags | OFlag::O_CLOEXEC, Mode::empty())
    }
}

impl Entry {
    fn slot(self) -> usize {
        let (tid, offset) = match self {
            Self::Thread(tid) => (tid, -1),
            Self::Descriptors(tid) => (tid, 0),
            Self::Info(tid, fd) => (tid, fd.wrapping_add(1)),
        };
        tid.wrapping_mul(11).wrapping_add(offset) as usize % KEPT
    }
}

impl AsFd for ProcDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}
