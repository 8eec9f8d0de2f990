//! The user's private directory of control sockets, one for each name.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, UnixAddr};
use nix::unistd::geteuid;

use crate::error::Context;
use crate::policy::check_name;
use crate::protocol::{control_directory, is_control_directory};
use crate::{Error, Result};

pub struct Directory {
    pub path: PathBuf,
    handle: File,
}

/// A name that this process holds. Dropping it frees the name.
pub struct Binding {
    pub listener: UnixListener,
    directory: Directory,
    name: String,
    inode: u64,
}

impl Directory {
    /// Makes it if need be.
    pub fn open() -> Result<Self> {
        let uid = geteuid().as_raw();
        // After `su`, the variable may still name the other user's.
        let is_own = |path: &PathBuf| path.is_absolute() && path.metadata().is_ok_and(|it| it.uid() == uid);
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(is_own);
        let path = runtime.unwrap_or_else(|| "/tmp".into()).join(control_directory(uid));
        Self::open_private(&path, uid).map_err(|error| {
            Error::new(format_args!("cannot keep names in {}: {}", path.display(), Error::from(error)))
                .mend("set XDG_RUNTIME_DIR to a directory of your own")
        })
    }

    fn open_private(path: &Path, uid: u32) -> io::Result<Self> {
        match DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let handle =
            File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
        let metadata = handle.metadata()?;
        if metadata.uid() != uid || metadata.mode() & 0o077 != 0 {
            return Err(io::Error::other("another user owns it, or may enter it"));
        }
        Ok(Self { path: path.into(), handle })
    }

    /// Goes through the handle, since an address has room for only 107 bytes.
    fn entry(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into()
    }

    /// Fails at once if the sandbox is gone, or takes no more connections.
    pub fn connect(&self, name: &str) -> Result<UnixStream, Errno> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let stream = socket::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        socket::connect(stream.as_raw_fd(), &UnixAddr::new(&self.entry(name))?).map(|()| stream.into())
    }

    /// Removes the sockets of sandboxes that were killed, and returns the other names, sorted.
    pub fn sweep(&self) -> io::Result<Vec<String>> {
        self.locked(|| self.sweep_locked())
    }

    fn sweep_locked(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.entry(""))? {
            let name = entry?.file_name().into_string().ok().filter(|name| check_name(name).is_ok());
            match name.map(|name| (self.connect(&name), name)) {
                Some((Err(Errno::ECONNREFUSED), name)) => _ = fs::remove_file(self.entry(&name)),
                Some((Err(Errno::ENOENT), _)) | None => {}
                Some((_, name)) => names.push(name),
            }
        }
        names.sort();
        Ok(names)
    }

    pub fn bind(self, name: &str) -> Result<Binding> {
        let bound = self.locked(|| {
            self.sweep_locked()?;
            let listener = UnixListener::bind(self.entry(name))?;
            listener.set_nonblocking(true)?;
            Ok((listener, self.entry(name).symlink_metadata()?.ino()))
        });
        if bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
            return Err(Error::new(format_args!("a sandbox named {name} is running already"))
                .mend(format_args!("choose another name, or stop it with `fumehood kill {name}`")));
        }
        let (listener, inode) =
            bound.context(format_args!("cannot make a socket in {}", self.path.display()))?;
        Ok(Binding { listener, directory: self, name: name.into(), inode })
    }

    /// A socket looks stale between `bind` and `listen`, so neither may overlap a sweep.
    fn locked<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.handle.lock()?;
        let done = work();
        self.handle.unlock().and(done)
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        let entry = self.directory.entry(&self.name);
        // If somebody has removed the socket, another sandbox may have the name by now.
        if entry.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            _ = fs::remove_file(entry);
        }
    }
}

/// The supervisor hides these directories by their names, which it never sees if one is a mount's root.
pub fn check_outside_control(host: &Path) -> Result<()> {
    let real = fs::canonicalize(host).unwrap_or_else(|_| host.into());
    if real.iter().any(|name| is_control_directory(name.as_encoded_bytes())) {
        return Err(Error::new("it holds the control sockets of named sandboxes, which no guest may reach"));
    }
    Ok(())
}
