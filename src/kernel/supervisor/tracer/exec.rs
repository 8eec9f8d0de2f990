//! Turns every exec into an exec of the loader.
//!
//! The kernel would open a program's interpreters on the host, so it is never given a guest's path.
//! It gets `/proc/thread-self/exe`, which in a guest process is always the loader. That string lies
//! in guest memory, where another thread could change it: so an exec that ends in anything but the
//! loader ends the sandbox before one more instruction of that thread runs. So does a failure, whose
//! errno could tell about a host path, unless it is only for want of memory.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use super::Tracer;
use crate::host::memory::Memory;
use crate::host::proxy::{self, Plain};
use crate::host::ptrace::{Entry, Event, StopKind, Stopped};
use crate::kernel::abi::plan::SELF_PATH;
use crate::kernel::abi::{
    Addr, AtFlags, Errno, GuestMemory, OpenFlags, PathPtr, Pid, Rlimit, SysResult, path,
};
use crate::kernel::supervisor::arguments::Arguments;
use crate::kernel::supervisor::engine::{Engine, Launch};
use crate::kernel::supervisor::program::Resolver;
use crate::kernel::supervisor::work_queue::queue_work;
use crate::kernel::syscalls::{Call, Descriptors, Notes};
use crate::kernel::task::{Load, Phase, ProcessState, Task};
use crate::kernel::vfs::Credentials;
use crate::protocol::{JobId, Stop};

/// In `/proc/PID/stat`. It is zero in a new address space until its program has been mapped.
const START_OF_CODE_FIELD: usize = 26;

pub enum Exec {
    ByGuest { task: Arc<Task>, load: Arc<Load> },
    ByLauncher(JobId),
}

/// A thread in a ptrace stop has no notification to hand a descriptor through.
struct NoDescriptors;

impl Descriptors for NoDescriptors {
    fn install(&self, _: BorrowedFd, _: Option<RawFd>, _: bool) -> SysResult<RawFd> {
        Err(Errno::EBADF.into())
    }
}

struct Parameters {
    dirfd: RawFd,
    path: PathPtr,
    argv: u64,
    envp: u64,
    flags: i32,
}

impl Parameters {
    fn of(entry: &Entry) -> Self {
        match (entry.number as i64, entry.args) {
            (libc::SYS_execveat, [dirfd, path, argv, envp, flags, _]) => {
                Self { dirfd: dirfd as RawFd, path: PathPtr(path), argv, envp, flags: flags as i32 }
            }
            (_, [path, argv, envp, ..]) => {
                Self { dirfd: libc::AT_FDCWD, path: PathPtr(path), argv, envp, flags: 0 }
            }
        }
    }
}

/// Finds every error that Linux would, and the program if there is none. Precondition: `task` is pinned.
pub fn prepare(engine: &Engine, task: &Task, entry: &Entry) -> (SysResult<Load>, Notes) {
    let memory = Memory(task.tid);
    let call = Call::new(&engine.kernel, task, &memory, &NoDescriptors, engine.account.wants_notes());
    (resolve(engine, &call, Parameters::of(entry)), call.take_notes())
}

fn resolve(engine: &Engine, call: &Call, parameters: Parameters) -> SysResult<Load> {
    let Parameters { dirfd, path, argv, envp, flags } = parameters;
    let known = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
    let flags = AtFlags::from_bits(flags).filter(|flags| known.contains(*flags)).ok_or(Errno::EINVAL)?;
    let path = path.read(call.memory)?;
    let resolver = Resolver { engine, caller: &call.caller, cwd: &call.task.cwd(), is_command: false };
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
    let loader_path = call.task.process.state.lock().loader_path;
    check_loader_is_mapped(call.memory, loader_path)?;
    Ok(Load { argv: arguments.shown, ..load })
}

impl Exec {
    pub fn is_in(&self, pid: Pid) -> bool {
        matches!(self, Self::ByGuest { task, .. } if task.pid() == pid)
    }
}

impl Tracer {
    pub(super) fn begin_exec(&mut self, task: &Arc<Task>, stopped: Stopped, entry: &Entry, load: Arc<Load>) {
        // Another thread's exec is about to kill this one. A signal could fail its wait for that exec's lock.
        if self.executing.values().any(|exec| exec.is_in(task.pid())) {
            return;
        }
        let (Parameters { argv, envp, .. }, path) =
            (Parameters::of(entry), task.process.state.lock().loader_path);
        let rewritten = stopped.registers().and_then(|mut registers| {
            registers.set_call_number(libc::SYS_execve);
            registers.set_args([path, argv, envp, 0, 0, 0]);
            stopped.set_registers(&registers)
        });
        if rewritten.is_ok() {
            self.executing.insert(task.tid, Exec::ByGuest { task: Arc::clone(task), load });
            stopped.resume_until_exit();
        }
    }

    pub(super) fn on_executed(&mut self, stopped: Stopped, patience: Duration) -> io::Result<()> {
        let (pid, engine) = (stopped.tid, Arc::clone(&self.engine));
        // A thread that has changed its id takes no request until its stop has been collected.
        let former = stopped.event_pid().or_else(|_| {
            stopped.acknowledge();
            stopped.event_pid()
        });
        let (Ok(former), Ok(registers)) = (former, stopped.registers()) else { return Ok(()) };
        let loader_path = registers.instruction_pointer().wrapping_sub(SELF_PATH.len() as u64);
        let loading = |task: Task, load: &Arc<Load>| {
            task.state.lock().phase = Phase::Loading(Arc::clone(load));
            Arc::new(task)
        };
        match self.executing.get(&former).filter(|_| self.runs_loader(pid)) {
            // It has just been killed, which leaves it no image.
            None if stopped.registers().is_err() => {}
            None => self.end_sandbox_for_exec(pid),
            Some(Exec::ByGuest { task, load }) => {
                let (task, load) = (loading(task.after_exec(), load), Arc::clone(load));
                // A worker that still serves the old leader could write into the new program's memory.
                if !engine.kernel.tasks.insert(&task, patience) {
                    stopped.acknowledge();
                    return self.defer(pid, Event::Stopped(stopped, StopKind::Executed));
                }
                let core_limit = task.process.state.lock().core_limit;
                let state = process_state(&load, loader_path, core_limit);
                let old_program = std::mem::replace(&mut *task.process.state.lock(), state).program;
                // Freeing a deleted file takes the longer the larger it is.
                if Arc::strong_count(&old_program) == 1 {
                    queue_work(&engine, move |_| drop(old_program))?;
                }
                self.forget_for_exec(former, pid);
                engine.account.executed(&task, &load);
                self.trace(task);
                stopped.resume();
            }
            Some(&Exec::ByLauncher(job)) => {
                self.executing.remove(&former);
                let launch = engine.launching.lock().remove(&job).ok_or(Errno::ESRCH)?;
                let Launch { load, fs, slot, early_signals } = launch;
                let state = process_state(&load, loader_path, Rlimit { soft: 0, hard: libc::RLIM_INFINITY });
                engine.kernel.tasks.launchers.lock().remove(&pid);
                self.begin_job(job, pid);
                let credentials = Arc::new(Credentials::of(engine.user));
                let task = Task::first(pid, job, state, fs, credentials, slot);
                engine.account.executed(&task, &load);
                self.adopt(loading(task, &Arc::new(load)));
                stopped.resume();
                early_signals.into_iter().for_each(|signal| _ = proxy::plain(Plain::Kill, [pid, signal, 0]));
            }
        }
        Ok(())
    }

    pub(super) fn on_failed_exec(&mut self, stopped: Stopped) -> io::Result<()> {
        let Ok(registers) = stopped.registers() else { return Ok(()) };
        let (tid, errno) = (stopped.tid, Errno::from_raw(-registers.result() as i32));
        if let Some(Exec::ByLauncher(_)) = self.executing.get(&tid) {
            return Err(io::Error::other(format!(
                "cannot execute the loader: {}; see `fumehood doctor`",
                errno.desc()
            )));
        }
        let is_half_made = self.engine.kernel.proc.stat_field(tid, START_OF_CODE_FIELD) == Some(0u64);
        match errno {
            // Past the point of no return, as under a tiny `RLIMIT_AS`. The kernel ends it with `SIGSEGV`.
            _ if is_half_made && self.runs_loader(tid) => stopped.resume(),
            // The host is short of something, which the guest cannot bring about for one path alone.
            Errno::ENOMEM | Errno::ENFILE if !is_half_made => kill(tid),
            // It has been killed since, and its `/proc` may have shown nothing.
            _ if stopped.registers().is_err() => {}
            _ => self.end_sandbox_for_exec(tid),
        }
        Ok(())
    }

    fn runs_loader(&self, tid: Pid) -> bool {
        self.engine
            .kernel
            .proc
            .stat(&format!("{tid}/exe"))
            .is_ok_and(|image| (image.dev, image.ino) == self.loader)
    }

    fn end_sandbox_for_exec(&mut self, tid: Pid) {
        let why = Stop::Policy("an exec was changed while it was under way, or failed".to_owned());
        self.kill_jobs(None, Some(why));
        kill(tid);
    }
}

pub(super) fn kill(tid: Pid) {
    let _ = proxy::plain(Plain::Kill, [tid, libc::SIGKILL, 0]);
}

/// A program that has unmapped the loader gets an error, and does not lose the whole sandbox.
fn check_loader_is_mapped(memory: &dyn GuestMemory, loader_path: u64) -> SysResult<()> {
    let found = Addr::new(loader_path).read_bytes(memory, SELF_PATH.len());
    if found.is_ok_and(|found| found == SELF_PATH) { Ok(()) } else { Err(Errno::ENOMEM.into()) }
}

fn process_state(load: &Load, loader_path: u64, core_limit: Rlimit) -> ProcessState {
    let script_words = load.script_words().into();
    ProcessState {
        program: Arc::clone(&load.dentry),
        script_words,
        loader_path,
        core_limit,
        is_dumpable: true,
    }
}
