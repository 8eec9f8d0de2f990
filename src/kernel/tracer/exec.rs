//! Turns every exec into an exec of the loader.
//!
//! The kernel would open a program's interpreters on the host, so it is never given a guest's path.
//! It gets `/proc/thread-self/exe`, which in a guest process is always the loader. That string lies
//! in guest memory, where another thread could change it: so an exec that ends in anything but the
//! loader ends the sandbox before one more instruction of that thread runs. So does a failure, whose
//! errno could tell about a host path, unless it is only a lack of memory.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Next, PIN_TIMEOUT, State, Tracee, Tracer, kill, send_signal};
use crate::host::memory::Memory;
use crate::host::ptrace::{Entry, Stopped};
use crate::kernel::abi::plan::SELF_PATH;
use crate::kernel::abi::{Errno, OpenFlags, PathPtr, Pid, Rlimit, SysResult, path};
use crate::kernel::arch::Registers;
use crate::kernel::supervisor::arguments::Arguments;
use crate::kernel::supervisor::engine::{Engine, Launch};
use crate::kernel::supervisor::memory_files;
use crate::kernel::supervisor::program::Resolver;
use crate::kernel::supervisor::work_queue::queue_work;
use crate::kernel::syscalls::{Call, LOOKUP_FLAGS, Notes, at_flags};
use crate::kernel::task::{Activity, Load, ProcessState, Task};
use crate::protocol::{JobId, Stop, ToFront};

/// In `/proc/PID/stat`. It is zero in a new address space until its program has been mapped.
const START_OF_CODE_FIELD: usize = 26;

/// The arguments of either exec call, as those of `execveat`.
fn as_execveat(entry: &Entry) -> [u64; 6] {
    let [path, argv, envp, ..] = entry.args;
    if entry.number == libc::SYS_execveat as u64 {
        entry.args
    } else {
        [libc::AT_FDCWD as u64, path, argv, envp, 0, 0]
    }
}

/// Finds every error that Linux would, and the program if there is none. Precondition: `task` is pinned.
pub fn prepare(engine: &Engine, task: &Task, entry: &Entry) -> (SysResult<Load>, Notes) {
    // A thread in a ptrace stop has no notification to hand a descriptor through.
    let (memory, wants_notes) = (Memory(task.tid), engine.account.wants_notes());
    let call = Call::new(&engine.kernel, task, &memory, &|_, _, _| Err(Errno::EBADF), wants_notes);
    (resolve(engine, &call, entry), call.take_notes())
}

fn resolve(engine: &Engine, call: &Call, entry: &Entry) -> SysResult<Load> {
    let [dirfd, path, argv, envp, flags, _] = as_execveat(entry);
    let (dirfd, path, flags) = (dirfd as RawFd, PathPtr(path), at_flags(flags as i32, LOOKUP_FLAGS)?);
    let path = path.read(call.memory)?;
    let by = (call.task.pid(), call.task.process.job);
    let resolver = Resolver { engine, caller: &call.caller, cwd: &call.task.cwd(), is_command: false, by };
    let program = resolver.open(|| call.find_as(&call.caller, dirfd, &path, flags))?;
    let arguments = Arguments::read(call, &engine.account, argv, envp)?;
    let name = if dirfd == libc::AT_FDCWD || path::is_absolute(&path) {
        path
    } else if program.is_script()
        && call.kernel.proc.descriptor_info(call.task.tid, dirfd)?.flags.contains(OpenFlags::CLOEXEC)
    {
        // The interpreter would have no way to open the script.
        return Err(Errno::ENOENT.into());
    } else {
        path::join(format!("/dev/fd/{dirfd}").as_bytes(), &path)
    };
    let load = resolver.load(program, &name).map_err(|refused| refused.fail)?;
    arguments.check(load.path(), load.script_words())?;
    // A program that has unmapped the loader gets an error, and does not lose the whole sandbox.
    call.task.process.mapped_loader_path(call.memory).ok_or(Errno::ENOMEM)?;
    memory_files::before_exec(call.kernel, call.task);
    Ok(resolver.with_arguments(load, arguments.shown))
}

impl Tracee {
    pub(super) fn is_executing_in(&self, pid: Pid) -> bool {
        matches!((&self.state, &self.task), (State::Executing(_), Some(task)) if task.pid() == pid)
    }
}

impl Tracer<'_> {
    pub(super) fn begin_exec(&mut self, task: &Task, stopped: Stopped, entry: &Entry, load: Arc<Load>) {
        // Another thread's exec is about to kill this one. A signal could fail its wait for that exec's lock.
        if self.tracees.values().any(|tracee| tracee.is_executing_in(task.pid())) {
            return;
        }
        let ([_, _, argv, envp, ..], path) = (as_execveat(entry), task.process.state.lock().loader_path);
        let Ok(mut registers) = stopped.registers() else { return };
        registers.set_call_number(libc::SYS_execve);
        registers.set_args([path, argv, envp, 0, 0, 0]);
        if stopped.set_registers(&registers).is_ok() {
            self.set_state(task.tid, State::Executing(load));
            stopped.resume_until_exit();
        }
    }

    /// A launcher names its job in the unused last argument of its exec.
    pub(super) fn on_launcher_call(&mut self, stopped: Stopped) {
        let exec = stopped.entry().ok().filter(|entry| entry.number == libc::SYS_execveat as u64);
        let Some(entry) = exec else { return stopped.resume() };
        self.set_state(stopped.tid, State::Launching(entry.args[5] as JobId));
        stopped.resume_until_exit();
    }

    /// An exec leaves one thread, under the leader's id. Neither old id is reported as dead.
    pub(super) fn on_executed(&mut self, stopped: Stopped) -> io::Result<()> {
        let pid = stopped.tid;
        // A thread that has changed its id takes no request until its stop has been collected.
        let former = stopped
            .event_pid()
            .ok()
            .or_else(|| self.keep_stopped(&stopped).then(|| stopped.event_pid().ok())?);
        let Some(former) = former else { return Ok(()) };
        match self.tracees.get(&former).filter(|_| self.runs_loader(pid)) {
            Some(Tracee { state: State::Executing(load), task: Some(task), .. }) => {
                self.leave_stub(task)?;
                self.set_state(pid, State::Executed(Arc::new(task.after_exec()), Arc::clone(load)));
                self.trace_exec(former, pid);
                if former != pid {
                    self.tracees.remove(&former);
                }
                return self.finish_exec(stopped, PIN_TIMEOUT);
            }
            Some(&Tracee { state: State::Launching(job), .. }) => return self.start_job(stopped, job),
            // It has just been killed, which leaves it no image.
            _ if stopped.is_gone() => {}
            _ => self.end_sandbox_for_exec(pid),
        }
        Ok(())
    }

    /// Does nothing unless the thread is in `State::Executed`.
    pub(super) fn finish_exec(&mut self, stopped: Stopped, timeout: Duration) -> io::Result<()> {
        let Some(Tracee { state: State::Executed(task, load), .. }) = self.tracees.get(&stopped.tid) else {
            return Ok(());
        };
        let (task, load) = (Arc::clone(task), Arc::clone(load));
        let Ok(registers) = stopped.registers() else { return Ok(()) };
        task.set_activity(Activity::Loading(Arc::clone(&load)));
        // A worker that still serves the old leader could write into the new program's memory.
        if !self.add_guest(&task, timeout) {
            self.keep_stopped(&stopped);
            return self.retry_later();
        }
        task.process.is_executing.store(false, SeqCst);
        let core_limit = task.process.state.lock().core_limit;
        let state = process_state(&load, &registers, core_limit);
        let old_program = std::mem::replace(&mut *task.process.state.lock(), state).program;
        // A large deleted file is slow to free.
        if Arc::strong_count(&old_program) == 1 {
            queue_work(self.engine, move |_| drop(old_program))?;
        }
        self.engine.account.executed(&task, &load);
        self.update_watch(&task.process);
        self.resume(stopped, Next::Run);
        Ok(())
    }

    /// Turns a launcher that has executed the loader into the first thread of its job.
    fn start_job(&mut self, stopped: Stopped, job: JobId) -> io::Result<()> {
        let (engine, pid) = (self.engine, stopped.tid);
        let Ok(registers) = stopped.registers() else { return Ok(()) };
        let Launch { load, fs, slot, early_signals, waits_for_all, is_last } =
            engine.launching.lock().remove(&job).ok_or(Errno::ESRCH)?;
        let state = process_state(&load, &registers, Rlimit { soft: 0, hard: libc::RLIM_INFINITY });
        engine.launchers.lock().remove(&pid);
        self.begin_job(job, pid, waits_for_all);
        let task = Task::first(pid, job, state, fs, Arc::clone(&engine.credentials), slot);
        engine.account.executed(&task, &load);
        task.set_activity(Activity::Loading(Arc::new(load)));
        self.add_guest(&Arc::new(task), Duration::ZERO);
        stopped.resume();
        early_signals.into_iter().for_each(|signal| send_signal(pid, signal));
        self.kill_abandoned();
        if is_last { Ok(()) } else { engine.front.send(&ToFront::Started { job, pid }) }
    }

    pub(super) fn on_failed_exec(&mut self, stopped: Stopped, is_launcher: bool) -> io::Result<()> {
        let Ok(registers) = stopped.registers() else { return Ok(()) };
        let (tid, errno) = (stopped.tid, Errno::from_raw(-registers.result() as i32));
        if is_launcher {
            let message = format!("cannot execute the loader: {}; see `fumehood doctor`", errno.desc());
            return Err(io::Error::other(message));
        }
        let is_unmapped = self.engine.kernel.proc.stat_field(tid, START_OF_CODE_FIELD) == Some(0u64);
        match errno {
            // Past the point of no return, as under a tiny `RLIMIT_AS`. The kernel ends it with `SIGSEGV`.
            _ if is_unmapped && self.runs_loader(tid) => stopped.resume(),
            // The host is short of something, which the guest cannot bring about for one path alone.
            Errno::ENOMEM | Errno::ENFILE if !is_unmapped => kill(tid),
            // It has been killed since, and its `/proc` may have shown nothing.
            _ if stopped.is_gone() => {}
            _ => self.end_sandbox_for_exec(tid),
        }
        Ok(())
    }

    fn runs_loader(&self, tid: Pid) -> bool {
        let image = self.engine.kernel.proc.stat(&format!("{tid}/exe"));
        image.is_ok_and(|image| (image.dev, image.ino) == self.loader)
    }

    fn end_sandbox_for_exec(&mut self, tid: Pid) {
        let why = Stop::Policy("an exec was changed while it was under way, or failed".to_owned());
        self.kill_jobs(None, Some(why));
        kill(tid);
    }
}

/// `registers` are at the loader's entry point, which comes right after its own path.
fn process_state(load: &Load, registers: &Registers, core_limit: Rlimit) -> ProcessState {
    let loader_path = registers.instruction_pointer().wrapping_sub(SELF_PATH.len() as u64);
    let (program, script_words) = (Arc::clone(&load.dentry), load.script_words().into());
    ProcessState { program, script_words, loader_path, core_limit, is_dumpable: true }
}
