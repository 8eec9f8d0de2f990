//! Adds a debugger's tracees to what its `wait4` and `waitid` report.
//!
//! The call runs unchanged, under the policy, and finds the real children. If it finds none, or is interrupted, its
//! result is replaced. A debugger that has no child to wait for sleeps as in an emulated call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use super::link::Debugger;
use super::{Tracer, own_signal};
use crate::host::memory::Memory;
use crate::host::proxy::{self, Plain};
use crate::host::ptrace::{self, Stopped};
use crate::host::wait_queue::Waker;
use crate::kernel::abi::{Errno, GuestMemory, Pid, Ptr, SigInfo, SysResult};
use crate::kernel::arch::{ERESTARTNOINTR, ERESTARTSYS, Registers};
use crate::kernel::syscalls::proxied;
use crate::kernel::task::{Process, Sleep, Task};
use crate::kernel::tracer::State;

const NO_CHILD: i64 = -(Errno::ECHILD as i64);
/// What `waitid` writes of a `siginfo_t`: up to the status.
const INFO_WRITTEN: usize = 28;
/// Linux keeps a dead tracee until its debugger has waited for it. Here that means polling, so it has an end.
const LONGEST_KEPT: Duration = Duration::from_secs(1);

/// A `struct rusage`.
type Usage = [u64; size_of::<libc::rusage>() / 8];

/// A tracee that has ended. As on Linux, it counts against the limit on threads until it is waited for.
pub struct Exit {
    pub(super) debugger: Debugger,
    task: Arc<Task>,
    group: Option<Pid>,
    wait_status: i32,
    usage: Usage,
    time: Instant,
    /// It is a child, which the host kernel will report. That must not come before the ends of its threads.
    is_child: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    NotWaiting,
    Waiting,
    Woken,
    /// The host kernel has found no child.
    MustSleep,
}

struct Wait<'a> {
    caller: &'a Task,
    selector: Selector,
    options: i32,
    is_waitid: bool,
    /// Where the status goes, or the `siginfo_t`.
    out: u64,
    usage: u64,
}

enum Selector {
    All,
    Thread(Pid),
    Group(Pid),
}

impl Exit {
    /// Whether `task` is to stay a zombie for now, unseen by its parent.
    pub(super) fn keeps(&self, task: &Arc<Task>) -> bool {
        Arc::ptr_eq(&self.task, task) && !self.is_child && self.time.elapsed() < LONGEST_KEPT
    }
}

impl Phase {
    pub fn is_woken(self) -> bool {
        self == Self::Woken
    }
}

impl Wait<'_> {
    fn has(&self, option: i32) -> bool {
        self.options & option != 0
    }

    fn selects(&self, debugger: &Debugger, tid: Pid, group: impl FnOnce() -> Option<Pid>) -> bool {
        debugger.is_in(&self.caller.process)
            && (debugger.tid == self.caller.tid || !self.has(libc::__WNOTHREAD))
            && match self.selector {
                Selector::All => true,
                Selector::Thread(wanted) => tid == wanted,
                Selector::Group(wanted) => group() == Some(wanted),
            }
    }

    /// The child that the host kernel has reported, or 0 for none, given a result that is no error.
    fn found(&self, result: i64) -> Pid {
        let told =
            || Ptr::<SigInfo>::new(self.out).read(&Memory(self.caller.tid)).map_or(-1, |info| info.pid);
        if self.is_waitid { told() } else { result as Pid }
    }

    /// Whether the host kernel has reported a live child's stop, as opposed to its continuing.
    fn has_found_stop(&self) -> bool {
        let memory = Memory(self.caller.tid);
        !self.has(libc::WCONTINUED)
            || match self.is_waitid {
                true => {
                    Ptr::<SigInfo>::new(self.out).read(&memory).is_ok_and(|it| it.code == libc::CLD_STOPPED)
                }
                false => Ptr::new(self.out).read(&memory).is_ok_and(|status| libc::WIFSTOPPED(status)),
            }
    }

    /// Returns the call's result.
    fn tell(&self, task: &Task, wait_status: i32, usage: impl FnOnce() -> Usage) -> SysResult<i64> {
        let memory = Memory(self.caller.tid);
        if self.usage != 0 {
            Ptr::new(self.usage).write(&memory, &usage())?;
        }
        let (cause, status) = cause_and_status(wait_status);
        match (self.out, self.is_waitid) {
            (0, _) => {}
            (out, true) => {
                memory.write(out, &child_signal(task, cause, status).as_bytes()[..INFO_WRITTEN])?
            }
            (out, false) => Ptr::new(out).write(&memory, &wait_status)?,
        }
        Ok(if self.is_waitid { 0 } else { task.tid.into() })
    }
}

impl Tracer<'_> {
    fn wait_of<'a>(&self, caller: &'a Task, registers: &Registers) -> Option<Wait<'a>> {
        let group = |id: Pid| if id == 0 { group_of(caller.tid) } else { Some(id) }.map(Selector::Group);
        let (selector, options, is_waitid, out, usage) =
            match (registers.call_number()? as i64, registers.args()) {
                (libc::SYS_wait4, [pid, status, options, usage, ..]) => {
                    let selector = match pid as Pid {
                        -1 => Selector::All,
                        pid @ 1.. => Selector::Thread(pid),
                        pid => group(pid.checked_neg()?)?,
                    };
                    (selector, options as i32 | libc::WEXITED, false, status, usage)
                }
                (libc::SYS_waitid, [kind, id, info, options, usage, _]) => {
                    let selector = match kind as libc::idtype_t {
                        libc::P_ALL => Selector::All,
                        libc::P_PID => Selector::Thread(id as Pid),
                        libc::P_PGID => group(id as Pid)?,
                        _ => {
                            Selector::Thread(self.engine.kernel.proc.process_of_pidfd(caller.tid, id as i32)?)
                        }
                    };
                    (selector, options as i32, true, info, usage)
                }
                _ => return None,
            };
        Some(Wait { caller, selector, options, is_waitid, out, usage })
    }

    fn next_exit(&self, wait: &Wait) -> Option<usize> {
        let is_wanted = |it: &Exit| !it.is_child && wait.selects(&it.debugger, it.task.tid, || it.group);
        self.exits.iter().position(is_wanted).filter(|_| wait.has(libc::WEXITED))
    }

    /// The tracees that a wait is for, and whether each has a stop to report.
    fn selected<'a>(&'a self, wait: &'a Wait) -> impl Iterator<Item = (Pid, bool)> + 'a {
        let links = self
            .links()
            .filter(|(task, link)| wait.selects(&link.debugger, task.tid, || group_of(task.pid())));
        links.map(|(task, link)| (task.tid, link.stop.as_ref().is_some_and(|stop| !stop.was_waited_for)))
    }

    /// Gives the wait a tracee's end or stop, and returns its result, if there is one.
    fn collect(&mut self, wait: &Wait) -> Option<i64> {
        let consumes = !wait.has(libc::WNOWAIT);
        let told = if let Some(index) = self.next_exit(wait) {
            let Exit { task, wait_status, usage, .. } = &self.exits[index];
            let told = wait.tell(task, *wait_status, || *usage);
            if consumes {
                self.forget_exit(index);
            }
            told
        } else {
            let (tid, _) = self.selected(wait).find(|&(_, is_ready)| is_ready)?;
            let (task, link) = (self.tracees.get(&tid)?.task.clone()?, self.link(tid)?);
            link.stop.as_mut()?.was_waited_for = consumes;
            let wait_status = link.code(link.stop.as_ref()?.report) << 8 | 0x7f;
            wait.tell(&task, wait_status, || self.usage_of(tid))
        };
        Some(told.unwrap_or_else(|fail| -(fail.errno as i64)))
    }

    /// Has only the user and the system time. Precondition: the thread has not been reaped.
    fn usage_of(&self, tid: Pid) -> Usage {
        const TICKS_A_SECOND: u64 = 100;
        let mut usage = [0; _];
        for (time, field) in usage.chunks_mut(2).zip([14, 15]) {
            let ticks: u64 = self.engine.kernel.proc.stat_field(tid, field).unwrap_or(0);
            time.copy_from_slice(&[
                ticks / TICKS_A_SECOND,
                ticks % TICKS_A_SECOND * 1_000_000 / TICKS_A_SECOND,
            ]);
        }
        usage
    }

    fn forget_exit(&mut self, index: usize) {
        let Exit { debugger, task, .. } = self.exits.remove(index);
        self.retry_at = self.retry_at.map(|_| Instant::now());
        if !self.has_ended_threads(&task) {
            self.exits.retain(|it| !(it.is_child && it.task.tid == task.pid()));
        }
        self.update_watch(&debugger.process);
    }

    fn has_ended_threads(&self, task: &Task) -> bool {
        self.exits.iter().any(|it| Arc::ptr_eq(&it.task.process, &task.process) && !it.task.is_leader())
    }

    /// Call where a watched thread enters any call.
    pub(super) fn begin_wait(&mut self, task: &Task, registers: &Registers) {
        let Some(wait) = self.wait_of(task, registers).filter(|wait| !wait.has(libc::WNOHANG)) else {
            return;
        };
        let is_ready = self.next_exit(&wait).is_some() || self.selected(&wait).any(|(_, is_ready)| is_ready);
        self.set_phase(task, if is_ready { Phase::Woken } else { Phase::Waiting });
    }

    /// Call where a watched thread leaves any call.
    pub(super) fn end_wait(&mut self, task: &Task, stopped: &Stopped, mut registers: Registers) {
        self.set_phase(task, Phase::NotWaiting);
        let (Some(wait), result) = (self.wait_of(task, &registers), registers.result()) else { return };
        let found = (result >= 0).then(|| wait.found(result));
        let is_traced = |tid| self.selected(&wait).any(|(own, _)| own == tid);
        let result = match found {
            None if result != NO_CHILD && result != ERESTARTSYS => None,
            None | Some(0) => self.collect(&wait).or_else(|| self.instead_of_no_child(&wait, result)),
            // Linux tells a parent that is the tracer of a group stop only once, as the tracer.
            Some(pid) if is_traced(pid) && wait.has_found_stop() && wait.has(libc::WNOWAIT) => {
                _ = Memory(task.tid).write(wait.out, &[0; INFO_WRITTEN]);
                self.collect(&wait).or_else(|| self.instead_of_no_child(&wait, NO_CHILD))
            }
            Some(pid) if is_traced(pid) && wait.has_found_stop() => {
                ptrace::interrupt(task.tid);
                Some(ERESTARTNOINTR)
            }
            _ if wait.has(libc::WNOWAIT) => None,
            Some(pid) => {
                let early = self.exits.iter_mut().find(|it| it.is_child && it.task.tid == pid);
                early.map(|exit| exit.is_child = false).and_then(|()| self.collect(&wait))
            }
        };
        if let Some(result) = result {
            registers.set_result(result);
            _ = stopped.set_registers(&registers);
        }
    }

    fn instead_of_no_child(&mut self, wait: &Wait, result: i64) -> Option<i64> {
        self.selected(wait).next().filter(|_| result == NO_CHILD)?;
        if wait.has(libc::WNOHANG) {
            // A `siginfo_t` has been cleared already.
            return Some(0);
        }
        self.set_phase(wait.caller, Phase::MustSleep);
        Some(ERESTARTSYS)
    }

    /// Call at any stop outside a call. Returns true if the thread is to sleep, and is on its way there.
    pub(super) fn continue_wait(
        &mut self,
        task: &Task,
        stopped: &Stopped,
        registers: &mut Registers,
    ) -> bool {
        if self.set_phase(task, Phase::NotWaiting) == Phase::MustSleep {
            let waker = Waker::new(&self.engine.kernel.tracer_interrupt);
            self.set_state(task.tid, State::BeforeSleep(Sleep { waker, deadline: None }));
            self.set_phase(task, Phase::Waiting);
            ptrace::interrupt(task.tid);
            return true;
        }
        // On Linux a stop ends the wait before its `SIGCHLD` can interrupt it.
        let wait = registers.leaving_with(ERESTARTSYS).and_then(|own| self.wait_of(task, &own));
        if let Some(result) = wait.and_then(|wait| self.collect(&wait)) {
            registers.set_result(result);
            _ = stopped.set_registers(registers);
        }
        false
    }

    /// Returns the previous one.
    fn set_phase(&mut self, task: &Task, phase: Phase) -> Phase {
        std::mem::replace(&mut self.tracees.entry(task.tid).or_default().debug.wait, phase)
    }

    pub(super) fn wake_waiters(&mut self, process: &Process) {
        for (&tid, tracee) in &mut self.tracees {
            if tracee.debug.wait == Phase::Waiting && tracee.is_in(process.pid) {
                tracee.debug.wait = Phase::Woken;
                ptrace::interrupt(tid);
            }
        }
    }

    /// A debugger's links end before it is reaped, so its id is still its own.
    pub(super) fn notify(&mut self, debugger: &Debugger, task: &Task, cause: i32, status: i32) {
        self.wake_waiters(&debugger.process);
        _ = proxy::queue_signal(debugger.process.pid, None, &proxied(child_signal(task, cause, status)));
    }

    pub(super) fn report_exit(&mut self, debugger: Debugger, task: &Arc<Task>, wait_status: i32) {
        let parent = task.is_leader().then(|| self.engine.kernel.tasks.parent_of(task.tid)).flatten();
        let (is_child, process) = (parent == Some(debugger.process.pid), Arc::clone(&debugger.process));
        if is_child {
            self.wake_waiters(&process);
        } else {
            let (cause, status) = cause_and_status(wait_status);
            self.notify(&debugger, task, cause, status);
        }
        if !is_child || self.has_ended_threads(task) {
            let (task, group) = (Arc::clone(task), group_of(task.pid()));
            self.exits.push(Exit {
                usage: self.usage_of(task.tid),
                time: Instant::now(),
                debugger,
                task,
                group,
                wait_status,
                is_child,
            });
        }
        self.update_watch(&process);
    }
}

/// Precondition: the thread has not been reaped.
fn group_of(tid: Pid) -> Option<Pid> {
    proxy::plain(Plain::GetPgid, [tid, 0, 0]).ok().map(|group| group as Pid)
}

fn cause_and_status(wait_status: i32) -> (i32, i32) {
    match wait_status & 0x7f {
        0x7f => (libc::CLD_TRAPPED, wait_status >> 8),
        0 => (libc::CLD_EXITED, wait_status >> 8),
        signal => (libc::CLD_KILLED, signal),
    }
}

fn child_signal(task: &Task, cause: i32, status: i32) -> SigInfo {
    SigInfo { value: status as u64, ..own_signal(task, libc::SIGCHLD, cause) }
}
