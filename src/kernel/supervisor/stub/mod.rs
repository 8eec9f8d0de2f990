//! Calls without a trap: decides which processes get the stub, and when their buffers are polled.

mod descriptors;
mod patience;
mod poller;
mod requests;

use std::cell::LazyCell;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use self::poller::Poller;
use super::engine::Engine;
use crate::host::memory::Memory;
use crate::host::notify::Notification;
use crate::kernel::abi::plan::{BUFFER_FD_BIAS, GET_BUFFER, GET_DESCRIPTOR, INSTALL_STUB, LOADER_CALL};
use crate::kernel::abi::{Errno, SysResult, path};
use crate::kernel::arch::{HAS_STUB, STUB_CALLS};
use crate::kernel::counter::Counter;
use crate::kernel::table::{self, Returns, Row};
use crate::kernel::task::{CallBuffer, Jump, Layout, Task};
use crate::kernel::vfs::{HostPaths, Vfs, mappings};
use crate::protocol::{Config, Level};

/// A process gets the stub once it has spent about as long on traps as installing it takes.
const CALLS_BEFORE_STUB: u32 = 64;
/// Further processes go without.
const MAX_BUFFERS: u64 = 1024;
/// Only glibc is patched, never a program's own code, which it may well check or copy. Its file is named so.
const LIBRARY_NAMES: [&[u8]; 2] = [b"libc.so.6", b"libc-2."];

pub struct Stubs {
    buffers: Arc<Counter>,
    poller: Poller,
    /// The record of an open has its descriptor, which the guest could leave uncollected.
    serves_opens: bool,
}

impl Stubs {
    /// `None` if every call is to trap. The stub's own calls must not meet the policy, a fault must not count a
    /// declined call twice, and a trace looks in the guest's memory for output that is still in the buffer.
    pub fn new(config: &Config, audit: Option<Level>) -> Option<Self> {
        let is_watched =
            |call: &syscalls::Sysno| table::row(call.id() as u64).is_some_and(|row| config.watches(row));
        let is_on = HAS_STUB
            && config.fast_calls
            && config.faults.is_empty()
            && audit != Some(Level::Trace)
            && !STUB_CALLS.iter().any(is_watched);
        let buffers = || Counter::new(MAX_BUFFERS, Errno::ENOMEM, "call buffers");
        is_on.then(|| Self { buffers: buffers(), poller: Poller::default(), serves_opens: audit.is_none() })
    }

    fn serves(&self, row: &Row) -> bool {
        row.stub && (self.serves_opens || row.returns != Returns::Fd)
    }

    /// Call for each trapped call. Returns where to send the thread first, if it is to install the stub.
    pub fn on_trap(&self, engine: &Arc<Engine>, task: &Task, row: &Row, call: &Notification) -> Option<Jump> {
        let stub = &task.stub;
        // There may be no later chance, since code is patched only while no other thread can run it.
        let makes_thread =
            call.number == libc::SYS_clone as u64 && call.args[0] as i32 & libc::CLONE_THREAD != 0;
        if !self.serves(row) && !makes_thread || stub.is_off() || task.process.is_watched.load(Relaxed) {
            return None;
        }
        if stub.buffer.get().is_some() {
            self.poller.on_trap(engine, stub);
            return None;
        }
        // A look at the mappings is costly, and may find nothing to patch. So the gaps between two looks double.
        let is_due = match makes_thread {
            true => !stub.has_made_thread.swap(true, Relaxed),
            false => {
                is_due_after(stub.calls.fetch_add(1, Relaxed).wrapping_add(1)) && !self.poller.is_resting()
            }
        };
        (is_due && task.is_alone() && self.buffers.free() > 0).then_some(())?;
        let maps = engine.kernel.proc.read(&format!("{}/maps", task.tid)).ok()?;
        let text = text_to_patch(&engine.kernel.vfs, &maps, call.instruction_pointer)?;
        // Installing takes a kilobyte of stack, which that of a coroutine or a signal handler may lack.
        let stack = mappings::parse(&maps).find(|mapping| mapping.name == b"[stack]")?.addresses;
        let jump = task.process.jump_to_loader(&Memory(task.tid), INSTALL_STUB, [0, call.number])?;
        *stub.invitation.lock() = Some(Layout { text, stack: stack.clone() });
        Some(Jump { stack, ..jump })
    }

    /// Answers the call if it is one that the stub makes for itself. Otherwise returns it.
    pub fn serve_own_call(
        &self,
        engine: &Arc<Engine>,
        task: &Task,
        call: Notification,
    ) -> Option<Notification> {
        match (call.number, call.args[0]) {
            (LOADER_CALL, GET_BUFFER) => {
                let Some(layout) = task.stub.invitation.lock().take() else { return Some(call) };
                let result = self.give_buffer(engine, task, &call, layout);
                // It is then awake by the time that the code has been patched.
                result.iter().for_each(|_| self.poller.wake(engine, &task.stub));
                engine.listener.wait().answer(call, result.unwrap_or_else(|fail| -(fail.errno as i64)));
                None
            }
            (LOADER_CALL, GET_DESCRIPTOR) => descriptors::deliver_latest(engine, task, call),
            (LOADER_CALL, _) => descriptors::deliver_kept(engine, task, call),
            _ => Some(call),
        }
    }

    fn give_buffer(
        &self,
        engine: &Engine,
        task: &Task,
        call: &Notification,
        layout: Layout,
    ) -> SysResult<i64> {
        // A signal handler may have run since the invitation.
        if !task.is_alone() || task.stub.is_off() {
            return Err(Errno::EBUSY.into());
        }
        let (buffer, file) =
            CallBuffer::new(&engine.kernel.vfs, layout, |row| self.serves(row), self.buffers.charge(1)?)?;
        let fd = engine.listener.wait().install(call, file.as_fd(), None, true)?;
        buffer.set_only_thread(Some(task.tid));
        task.stub.buffer.get_or_init(|| buffer);
        task.stub.is_installed.store(true, SeqCst);
        Ok(i64::from(fd) + BUFFER_FD_BIAS as i64)
    }
}

fn is_due_after(calls: u32) -> bool {
    calls >= CALLS_BEFORE_STUB && calls.is_power_of_two()
}

/// The C library's code, if the call has come from there.
fn text_to_patch(vfs: &Vfs, maps: &[u8], caller: u64) -> Option<Range<u64>> {
    let mapping = mappings::parse(maps).find(|mapping| mapping.addresses.contains(&caller))?;
    let path = mapping.in_guest(vfs, LazyCell::new(|| HostPaths::of(vfs)))?.path;
    let name = path::file_name(&path);
    let is_library = LIBRARY_NAMES.iter().any(|start| name.starts_with(start));
    (is_library && mapping.rights == "r-xp").then_some(mapping.addresses)
}
