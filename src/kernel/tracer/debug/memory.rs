//! The tracer's part in calls on a [memory file](crate::kernel::supervisor::memory_files).

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Tracer;
use crate::host::inspection::Area;
use crate::host::memory::Memory;
use crate::host::ptrace::{StopKind, Stopped};
use crate::kernel::abi::{Errno, GuestMemory, Pid, SysResult};
use crate::kernel::arch::Registers;
use crate::kernel::supervisor::engine::Request;
use crate::kernel::supervisor::memory_files::{self, Attempt};
use crate::kernel::supervisor::work_queue::queue_work;
use crate::kernel::task::{Copy, Task};
use crate::kernel::tracer::State;
use crate::kernel::vfs::AddressSpace;

/// The most that one call copies past the protection of pages. Each word takes a request, and all other stops wait.
const MOST_FORCED: u64 = 64 << 10;
const WORD: u64 = size_of::<u64>() as u64;

impl Tracer<'_> {
    pub(in crate::kernel::tracer) fn watch_if_memory_is_open(&mut self, tid: Pid) {
        let task = self.tracees.get(&tid).and_then(|tracee| tracee.task.as_ref());
        if let Some(task) = task.filter(|task| task.process.has_memory_files.load(SeqCst)).cloned() {
            self.watch(&task.process);
        }
    }

    /// Call where a watched thread leaves any call. Returns the stop, unless the work queue has taken it.
    pub(super) fn use_memory_file(
        &mut self,
        task: Arc<Task>,
        stopped: Stopped,
        registers: Registers,
    ) -> io::Result<Option<Stopped>> {
        if !(task.process.has_memory_files.load(SeqCst) && memory_files::may_concern(&registers)) {
            return Ok(Some(stopped));
        }
        if self.keep_stopped(&stopped) {
            queue_work(self.engine, move |engine| {
                let attempt = || memory_files::attempt(&engine.kernel, &task, &registers);
                if let Some(attempt) = engine.kernel.tasks.with_same(&task, attempt) {
                    engine.request(Request::Copied(task, stopped, attempt));
                }
            })?;
        }
        Ok(None)
    }

    pub(in crate::kernel::tracer) fn after_copy(
        &mut self,
        task: &Arc<Task>,
        stopped: Stopped,
        attempt: Option<Attempt>,
    ) -> io::Result<()> {
        let is_waiting = self
            .tracee_of(task)
            .is_some_and(|it| it.stop == Some(StopKind::SyscallExit) && !matches!(it.state, State::Dead));
        if !is_waiting || !self.keep_stopped(&stopped) {
            return Ok(());
        }
        if let (Some(attempt), Ok(mut registers)) = (attempt, stopped.registers()) {
            registers.set_result(self.complete(task, attempt));
            _ = stopped.set_registers(&registers);
        }
        self.advance(stopped, StopKind::SyscallExit)
    }

    fn complete(&self, caller: &Task, attempt: Attempt) -> i64 {
        let (mut count, mut left, space, advances) = match attempt {
            Attempt::Returns(result) => return result,
            Attempt::Copied { count, left, space, advances } => (count, left, space, advances),
        };
        left.length = left.length.min(MOST_FORCED);
        let through = (left.length > 0).then(|| self.stopped_thread_in(caller, &space)).flatten();
        while left.length > 0 {
            match through
                .as_ref()
                .map_or(Err(Errno::EIO.into()), |it| force_word(it, &Memory(caller.tid), left))
            {
                Ok(done) => (count, left) = (count + done, left.after(done)),
                Err(fail) if count == 0 => return -(fail.errno as i64),
                Err(_) => break,
            }
        }
        if let Some(file) = advances.as_ref().and_then(|inode| inode.ops.memory_file()) {
            file.offset.fetch_add(count, SeqCst);
        }
        count as i64
    }

    fn stopped_thread_in(&self, caller: &Task, space: &AddressSpace) -> Option<Stopped> {
        let held = self.links().filter(|(_, link)| link.stop.is_some()).map(|(task, _)| task);
        [caller]
            .into_iter()
            .chain(held)
            .find(|task| task.exposes(space))
            .map(|task| Stopped { tid: task.tid })
    }
}

/// Copies as far as the end of one word, and returns how many bytes that is.
fn force_word(thread: &Stopped, own: &Memory, copy: Copy) -> SysResult<u64> {
    let (address, skipped) = (copy.remote - copy.remote % WORD, copy.remote % WORD);
    let count = copy.length.min(WORD - skipped);
    let mut word = thread.peek(Area::Memory, address).or(Err(Errno::EIO))?.to_ne_bytes();
    let part = &mut word[skipped as usize..][..count as usize];
    if copy.is_write {
        own.read(copy.local, part)?;
        thread.poke(Area::Memory, address, u64::from_ne_bytes(word)).or(Err(Errno::EIO))?;
    } else {
        own.write(copy.local, part)?;
    }
    Ok(count)
}
