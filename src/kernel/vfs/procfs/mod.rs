//! A `/proc` that shows only the guest, and the little of `/sys` that runtimes read.

mod machine;
mod maps;
mod network;
mod process;
mod status;

use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use self::network::SocketTables;
use super::folder::Folder;
use super::node::{Body, Kind, Node, Target};
use super::tree::Builder;
use super::volume::Source;
use super::{Caller, Credentials};
use crate::kernel::abi::{Pid, SysResult};
use crate::policy::{Access, Limits};

/// The guest's processes, as far as the VFS needs to know them.
pub trait Guests {
    fn processes(&self) -> Vec<Pid>;
    /// Those that have ended, and that a parent has yet to wait for.
    fn zombies(&self) -> Vec<Pid>;
    fn threads(&self, pid: Pid) -> Vec<Pid>;
    /// One live thread for each table of descriptors.
    fn descriptor_holders(&self) -> Vec<Pid>;
    /// Calls `visit` if `tid` is a guest's. What that saw counts only if this returns true: then the
    /// id was the guest's throughout.
    fn inspect(&self, tid: Pid, visit: &mut dyn FnMut(&Inspected)) -> bool;
}

pub struct Inspected {
    pub tid: Pid,
    pub pid: Pid,
    pub is_zombie: bool,
    pub credentials: Arc<Credentials>,
    pub cwd: Arc<Node>,
    pub umask: u32,
    pub program: Arc<Node>,
    /// For a script, the terminated words that the loader put in place of `argv[0]`.
    pub script_words: Arc<[u8]>,
}

pub struct NoGuests;

impl Guests for NoGuests {
    fn processes(&self) -> Vec<Pid> {
        Vec::new()
    }

    fn zombies(&self) -> Vec<Pid> {
        Vec::new()
    }

    fn threads(&self, _: Pid) -> Vec<Pid> {
        Vec::new()
    }

    fn descriptor_holders(&self) -> Vec<Pid> {
        Vec::new()
    }

    fn inspect(&self, _: Pid, _: &mut dyn FnMut(&Inspected)) -> bool {
        false
    }
}

pub(super) fn add_to(tree: &mut Builder, limits: &Limits, host_proc: OwnedFd) -> SysResult<()> {
    let volume = tree.new_volume(b"/proc", Source::Proc, Access::ReadOnly);
    tree.add(
        "/proc",
        Node::fresh(&volume, Kind::Folder, 0o555, (0, 0), Folder::generated(process::Processes)),
    )?;
    let link = |at: &str, target: fn(&Caller) -> String| {
        let body = Body::GeneratedLink(Box::new(move |_, caller| Ok(Target::Path(target(caller).into()))));
        tree.add_made_up(at.as_bytes(), Kind::Link, 0o777, body)
    };
    link("/proc/self", |caller| caller.pid.to_string())?;
    link("/proc/thread-self", |caller| format!("{}/task/{}", caller.pid, caller.tid))?;
    tree.add_link("/proc/mounts", "self/mounts")?;
    network::add_to(tree)?;
    machine::add_to(tree, limits, host_proc)
}
