//! File calls on the host that `nix` lacks, or spells in other types than the VFS.

use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::NixPath;
use nix::fcntl::{FcntlArg, OFlag, OpenHow, ResolveFlag, SealFlag, fcntl, openat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;

use crate::kernel::abi::{Errno, OpenFlags, Permission, Stat, Statx, Timespec};

pub fn errno_of(error: &std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

/// The supervisor never takes a controlling terminal, and leaks nothing to an exec.
pub fn host_flags(flags: OpenFlags) -> OFlag {
    let no_terminal = if flags.contains(OpenFlags::PATH) { OFlag::empty() } else { OFlag::O_NOCTTY };
    OFlag::from_bits_retain(flags.bits()) | no_terminal | OFlag::O_CLOEXEC
}

/// The one way into a host layer: never above `root`, and never through a symlink.
pub fn open_beneath(root: BorrowedFd, path: &[u8], flags: OpenFlags, mode: u32) -> Result<OwnedFd, Errno> {
    let how = OpenHow::new()
        .flags(host_flags(flags) | OFlag::O_NOFOLLOW)
        .mode(Mode::from_bits_truncate(mode))
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    openat2(root, path, how)
}

pub fn stat(fd: impl AsFd) -> Result<Stat, Errno> {
    nix::sys::stat::fstat(fd).map(Stat::from)
}

/// Like `stat`, and with the birth time if the filesystem keeps one.
pub fn stat_with_birth(fd: impl AsFd) -> Result<Stat, Errno> {
    statx(fd.as_fd(), b"", libc::AT_EMPTY_PATH)
}

/// The same for one entry of a directory, even a symlink. No name can lead any further.
pub fn stat_entry(directory: BorrowedFd, name: &[u8]) -> Result<Stat, Errno> {
    if name == b".." || name.contains(&b'/') {
        return Err(Errno::EXDEV);
    }
    statx(directory, name, libc::AT_SYMLINK_NOFOLLOW | libc::AT_NO_AUTOMOUNT)
}

fn statx(at: BorrowedFd, name: &[u8], flags: i32) -> Result<Stat, Errno> {
    let (mut found, wanted) = (Statx::default(), libc::STATX_BASIC_STATS | libc::STATX_BTIME);
    // SAFETY: `Statx` has the kernel's layout, and the name is a valid string.
    let result = name.with_nix_path(|name| unsafe {
        libc::statx(at.as_raw_fd(), name.as_ptr(), flags, wanted, (&raw mut found).cast())
    })?;
    Errno::result(result).map(|_| found.into())
}

pub fn set_status_flags(fd: impl AsFd, flags: OpenFlags) -> Result<(), Errno> {
    fcntl(fd, FcntlArg::F_SETFL(OFlag::from_bits_retain(flags.bits()))).map(drop)
}

/// Asks the host whether the supervisor has `wanted` on what `fd` refers to.
pub fn may_access(fd: BorrowedFd, wanted: Permission) -> bool {
    let flags = libc::AT_EMPTY_PATH | libc::AT_EACCESS;
    // SAFETY: the path is a valid empty string.
    unsafe { libc::syscall(libc::SYS_faccessat2, fd.as_raw_fd(), c"".as_ptr(), wanted.bits(), flags) == 0 }
}

/// Sets the access and modification times of what `fd` refers to, an `O_PATH` symlink included.
pub fn set_times(fd: BorrowedFd, times: &[Timespec; 2]) -> Result<(), Errno> {
    // SAFETY: `Timespec` has the kernel's layout, and the path is a valid empty string.
    Errno::result(unsafe {
        libc::utimensat(fd.as_raw_fd(), c"".as_ptr(), times.as_ptr().cast(), libc::AT_EMPTY_PATH)
    })
    .map(drop)
}

/// A file in memory that holds `content` and can never change.
pub fn sealed_file(name: &str, content: &[u8]) -> Result<OwnedFd, Errno> {
    seal(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?, content)
}

/// A file in memory that starts with `content`.
pub fn memory_file(name: &str, content: &[u8]) -> Result<OwnedFd, Errno> {
    let mut file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
    file.write_all(content).map_err(|error| errno_of(&error))?;
    Ok(file.into())
}

/// Like `sealed_file`, but executable even where memfds are not by default.
pub fn sealed_program(name: &str, content: &[u8]) -> Result<OwnedFd, Errno> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    match memfd_create(name, flags | MFdFlags::from_bits_retain(libc::MFD_EXEC)) {
        // Kernels before 6.3 do not know the flag, and do not need it.
        Err(Errno::EINVAL) => sealed_file(name, content),
        created => seal(created?, content),
    }
}

/// A file in memory of `size` zeroes, which can be written to, but neither resized nor sealed further.
pub fn fixed_size_file(name: &str, size: i64) -> Result<OwnedFd, Errno> {
    let file = memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
    nix::unistd::ftruncate(&file, size)?;
    let seals = SealFlag::F_SEAL_SEAL | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).map(|_| file)
}

fn seal(fd: OwnedFd, content: &[u8]) -> Result<OwnedFd, Errno> {
    let mut file = File::from(fd);
    file.write_all(content).map_err(|error| errno_of(&error))?;
    nix::unistd::lseek(&file, 0, nix::unistd::Whence::SeekSet)?;
    let seals =
        SealFlag::F_SEAL_SEAL | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_WRITE;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file.into())
}

pub struct HostEntry<'a> {
    pub ino: u64,
    /// One of the `DT_` values.
    pub kind: u8,
    pub name: &'a [u8],
}

/// Visits every entry of a directory but `.` and `..`.
pub fn list(directory: BorrowedFd, mut visit: impl FnMut(HostEntry)) -> Result<(), Errno> {
    let mut buffer = [MaybeUninit::<u8>::uninit(); 16384];
    loop {
        // SAFETY: the kernel writes at most `buffer.len()` bytes, and says how many it wrote.
        let mut records = unsafe {
            let filled =
                libc::syscall(libc::SYS_getdents64, directory.as_raw_fd(), buffer.as_mut_ptr(), buffer.len());
            std::slice::from_raw_parts(buffer.as_ptr().cast::<u8>(), Errno::result(filled)? as usize)
        };
        if records.is_empty() {
            return Ok(());
        }
        // A record is an inode number, an offset, its own length, a type and a terminated name.
        while let Some((&[ino @ .., _, _, _, _, _, _, _, _, low, high, kind], _)) =
            records.split_first_chunk::<19>()
        {
            let (record, rest) =
                records.split_at_checked(u16::from_ne_bytes([low, high]).into()).ok_or(Errno::EIO)?;
            let name =
                record.get(19..).and_then(|name| name.split(|&byte| byte == 0).next()).ok_or(Errno::EIO)?;
            if name != b"." && name != b".." {
                visit(HostEntry { ino: u64::from_ne_bytes(ino), kind, name });
            }
            records = rest;
        }
    }
}

pub fn pty_number(master: BorrowedFd) -> Result<u32, Errno> {
    let mut number = 0;
    // SAFETY: this request fills an unsigned int.
    Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &raw mut number) }).map(|_| number)
}

/// Whether executing the file would grant capabilities.
pub fn has_capabilities(file: BorrowedFd) -> bool {
    // SAFETY: with a size of zero nothing is written, and the name is a valid string.
    let size = unsafe {
        libc::fgetxattr(file.as_raw_fd(), c"security.capability".as_ptr(), std::ptr::null_mut(), 0)
    };
    !matches!(Errno::result(size), Err(Errno::ENODATA | Errno::EOPNOTSUPP))
}
