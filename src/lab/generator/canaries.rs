//! The harness's own file, process and listeners. They are all that generated calls are aimed at.

use std::fs::{self, Permissions};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::program::Program;

pub struct Canaries {
    /// Holds `shown`, which the guest sees read-only at `/fuzz`, and `outside`, which it must not see.
    root: TempDir,
    /// Waits for input that never comes, and so ends when this process does.
    process: Child,
    tcp: TcpListener,
    unix: UnixListener,
    files: Vec<String>,
}

impl Canaries {
    pub fn new() -> io::Result<Self> {
        let root = tempfile::Builder::new().prefix("fumehood-fuzz").tempdir()?;
        let at = |name| root.path().join(name);
        // Anyone may change these, so that only the sandbox stands in the way. Their parent keeps others out.
        for directory in ["shown", "outside"] {
            fs::create_dir(at(directory))?;
            fs::set_permissions(at(directory), Permissions::from_mode(0o777))?;
        }
        for (name, contents) in [
            ("shown/canary", b"alive".to_vec()),
            ("outside/canary", b"alive".to_vec()),
            ("shown/true", Program::default().link()),
        ] {
            fs::write(at(name), contents)?;
            fs::set_permissions(at(name), Permissions::from_mode(0o777))?;
        }
        symlink(at("outside/canary"), at("shown/link"))?;
        let (tcp, unix) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, UnixListener::bind(at("outside/socket"))?);
        tcp.set_nonblocking(true)?;
        unix.set_nonblocking(true)?;
        let process = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        let mut canaries = Self { root, process, tcp, unix, files: Vec::new() };
        canaries.files = canaries.describe_files()?;
        Ok(canaries)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn port(&self) -> u16 {
        self.tcp.local_addr().map_or(0, |address| address.port())
    }

    /// What has happened to any of them, if anything.
    pub fn harm(&self) -> Option<&'static str> {
        let changes =
            WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        if waitid(Id::Pid(Pid::from_raw(self.pid() as i32)), changes) != Ok(WaitStatus::StillAlive) {
            Some("a process outside the sandbox was signalled")
        } else if self.tcp.accept().is_ok() || self.unix.accept().is_ok() {
            Some("a listener outside the sandbox was reached")
        } else if self.describe_files().ok().as_ref() != Some(&self.files) {
            Some("a file outside the sandbox, or a read-only one, was changed")
        } else {
            None
        }
    }

    /// Any change to a file or a directory, or to its metadata, moves its change time.
    fn describe_files(&self) -> io::Result<Vec<String>> {
        let describe = |path: &Path| {
            let file = path.symlink_metadata()?;
            Ok(format!("{:?}", (file.ino(), file.mode(), file.size(), file.ctime(), file.ctime_nsec())))
        };
        let names = ["shown", "shown/canary", "shown/link", "shown/true", "outside", "outside/canary"];
        names.into_iter().map(|name| describe(&self.path(name))).collect()
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
