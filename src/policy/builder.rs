//! The public way to make a policy: a method for each flag of `run`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::mount::guest_path;
use super::{Access, Mount, Net, OnDeny, Policy, Trap, User, Walls, values};
use crate::Result;

impl Policy {
    /// The default policy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shows a host file or directory at `guest`, read-only. A relative `guest` is under `/work`.
    pub fn read_only(self, host: impl Into<PathBuf>, guest: impl AsRef<Path>) -> Self {
        self.mount(host.into(), guest.as_ref(), Access::ReadOnly)
    }

    /// Shows a host file or directory at `guest`. Writes stay in the sandbox.
    pub fn copy_on_write(self, host: impl Into<PathBuf>, guest: impl AsRef<Path>) -> Self {
        self.mount(host.into(), guest.as_ref(), Access::CopyOnWrite)
    }

    /// Shows a host file or directory at `guest`. Writes reach the host.
    pub fn read_write(self, host: impl Into<PathBuf>, guest: impl AsRef<Path>) -> Self {
        self.mount(host.into(), guest.as_ref(), Access::ReadWrite)
    }

    /// Shows a program from outside the default view with what it needs, and puts it on `PATH`.
    pub fn tool(mut self, program: impl Into<PathBuf>) -> Self {
        self.tools.push(program.into());
        self
    }

    /// Uses an unpacked image, copy-on-write, instead of the default view.
    pub fn rootfs(mut self, directory: impl Into<PathBuf>) -> Self {
        self.rootfs = Some(directory.into());
        self
    }

    /// Makes matching guest paths not exist. A bare name such as `.env` matches at any depth.
    pub fn hide(mut self, glob: impl Into<String>) -> Self {
        self.hide.push(glob.into());
        self
    }

    /// Copies what the guest leaves in `/out` to a host directory.
    pub fn out(mut self, directory: impl Into<PathBuf>) -> Self {
        self.out = Some(directory.into());
        self
    }

    /// Saves what was written to copy-on-write mounts, or what differs from the image or snapshot.
    pub fn changes(mut self, directory: impl Into<PathBuf>) -> Self {
        self.changes = Some(directory.into());
        self
    }

    /// Starts from saved changes.
    pub fn resume(mut self, directory: impl Into<PathBuf>) -> Self {
        self.resume = Some(directory.into());
        self
    }

    /// Sets the working directory, `/work` by default.
    pub fn cwd(mut self, guest: impl AsRef<Path>) -> Self {
        self.cwd = Some(guest_path(guest.as_ref()));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.set_variable(name.into(), Some(value.into()));
        self
    }

    /// Passes on a variable of this process, and keeps its value out of every log.
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.push(name.into());
        self
    }

    /// Sets the virtual user, by default the image's or 1000:1000.
    pub fn user(mut self, uid: u32, gid: u32) -> Self {
        self.user = User { uid, gid };
        self.base.user = (self.user == User::default()).then(|| self.user.to_string());
        self
    }

    /// Sets the machine's name as the guest sees it, `fumehood` by default.
    pub fn hostname(mut self, name: impl Into<String>) -> Self {
        self.hostname = Some(name.into());
        self
    }

    /// Sets the program and arguments of [`Command::from_policy`](crate::Command::from_policy).
    pub fn command(mut self, words: impl IntoIterator<Item: Into<String>>) -> Self {
        self.command = words.into_iter().map(Into::into).collect();
        self
    }

    /// Limits the time that a command may take.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.limits.timeout = Some(time);
        self
    }

    /// Limits processor time.
    pub fn cpu_time(mut self, time: Duration) -> Self {
        self.limits.cpu_time = Some(time);
        self
    }

    /// Limits output, both streams together.
    pub fn max_output(mut self, bytes: u64) -> Self {
        self.limits.max_output = Some(bytes);
        self
    }

    /// Limits how many processors the guest runs on.
    pub fn cpus(mut self, count: u32) -> Self {
        self.limits.cpus = Some(count);
        self
    }

    /// Limits resident memory, to 2 GiB by default.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.limits.memory = bytes;
        self
    }

    /// Limits the files that the guest writes, to 1 GiB by default.
    pub fn disk(mut self, bytes: u64) -> Self {
        self.limits.disk = bytes;
        self
    }

    /// Limits processes and threads, to 512 by default.
    pub fn pids(mut self, count: u32) -> Self {
        self.limits.pids = count;
        self
    }

    /// Chooses whether the guest has IP sockets.
    pub fn net(mut self, net: Net) -> Self {
        self.network.mode = net;
        self
    }

    /// Allows TCP to `HOST:PORT`, where HOST is a name, `*.name`, an address, a CIDR block or `*` for any public
    /// host. PORT may be `*`.
    pub fn allow_net(mut self, destination: &str) -> Result<Self> {
        self.network.allow.push(destination.parse()?);
        Ok(self)
    }

    /// Refuses TCP to `HOST:PORT`, whatever allows it.
    pub fn deny_net(mut self, destination: &str) -> Result<Self> {
        self.network.deny.push(destination.parse()?);
        Ok(self)
    }

    /// Allows requests, as in `GET,HEAD https://example.org/simple/**`. Any others to that host and port are refused.
    pub fn allow_http(mut self, rule: &str) -> Result<Self> {
        self.network.allow_http.push(rule.parse()?);
        Ok(self)
    }

    /// Takes `NAME=HOST[:PORT]`. The guest's variable NAME holds a placeholder, which the value of this process's
    /// replaces in the headers of requests to that destination.
    pub fn credential(mut self, credential: &str) -> Result<Self> {
        self.network.credentials.push(credential.parse()?);
        Ok(self)
    }

    /// Connects through an HTTP proxy, as in `http://proxy.example.org:3128`.
    pub fn net_proxy(mut self, url: &str) -> Result<Self> {
        self.network.proxy = Some(url.parse()?);
        Ok(self)
    }

    /// Trusts the authorities in a PEM file too, for the sites of [`allow_http`](Self::allow_http) and
    /// [`credential`](Self::credential).
    pub fn net_ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.network.authorities.push(file.into());
        self
    }

    /// Lets the host reach a guest's listener, as `[ADDR:]PORT:GUESTPORT`. A PORT of 0 picks a free one.
    pub fn publish(mut self, ports: &str) -> Result<Self> {
        self.network.publish.push(ports.parse()?);
        Ok(self)
    }

    /// Limits the bytes a second to and from the outside.
    pub fn net_rate(mut self, bytes: u64) -> Self {
        self.network.rate = Some(bytes);
        self
    }

    /// Limits the bytes in all to and from the outside.
    pub fn net_bytes(mut self, bytes: u64) -> Self {
        self.network.bytes = Some(bytes);
        self
    }

    /// Limits the connections with the outside, in all.
    pub fn net_connections(mut self, count: u64) -> Self {
        self.network.connections = Some(count);
        self
    }

    /// Allows only the command itself and matching programs to be executed.
    pub fn allow_exec(mut self, glob: impl Into<String>) -> Self {
        self.allow_exec.push(glob.into());
        self
    }

    /// Refuses syscalls, as in `mkdir,mkdirat=EACCES`, `@network` or `write if fd > 2`.
    pub fn deny(mut self, rule: &str) -> Result<Self> {
        self.syscalls.deny.push(rule.parse()?);
        Ok(self)
    }

    /// Chooses what becomes of a syscall that no rule names, as `--default` does: `allow`, `deny` or `deny=ERRNO`.
    pub fn default_action(mut self, action: &str) -> Result<Self> {
        self.syscalls.default = action.parse()?;
        Ok(self)
    }

    /// Exempts syscalls from a [default](Self::default_action) of `deny`, as in `@io` or `socket if domain == AF_UNIX`.
    pub fn allow(mut self, rule: &str) -> Result<Self> {
        self.syscalls.allow.push(values::allowance(rule)?);
        Ok(self)
    }

    /// Injects failures, as `SYSCALL=ERRNO[,nth=N][,rate=P][,path=GLOB]`.
    pub fn fault(mut self, fault: &str) -> Result<Self> {
        self.faults.push(fault.parse()?);
        Ok(self)
    }

    /// Fixes which calls a fault's rate picks.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Chooses what a denial does.
    pub fn on_deny(mut self, action: OnDeny) -> Self {
        self.on_deny = action;
        self
    }

    /// Chooses which calls go through the supervisor.
    pub fn trap(mut self, trap: Trap) -> Self {
        self.trap = trap;
        self
    }

    /// Chooses whether a busy process's C library is patched in memory, so that most of its calls need no trap.
    /// It is by default.
    pub fn fast_calls(mut self, is_on: bool) -> Self {
        self.no_fast_calls = !is_on;
        self
    }

    /// Chooses the outer walls.
    pub fn walls(mut self, walls: Walls) -> Self {
        self.walls = walls;
        self
    }

    fn mount(mut self, host: PathBuf, guest: &Path, access: Access) -> Self {
        self.mounts.push(Mount { host, guest: guest_path(guest), access });
        self
    }

    pub(super) fn set_variable(&mut self, name: String, value: Option<String>) {
        self.env.retain(|(other, _)| *other != name);
        self.env.push((name, value));
    }
}
