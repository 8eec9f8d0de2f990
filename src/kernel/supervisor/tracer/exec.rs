//! Turns every exec into an exec of the loader.
//!
//! The kernel would open a program's interpreters on the host, so it is never given a guest's path.
//! It gets `/proc/thread-self/exe`, which in a guest process is always the loader. That string lies
//! in guest memory, where another thread could change it: so an exec that ends in anything but the
//! loader, a failure included, ends the sandbox before one more instruction of that thread runs.

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use super::Tracer;
use crate::host::memory::Memory;
use crate::host::proxy::{self, Plain};
use crate::host::ptrace::{Entry, Stopped};
use crate::kernel::abi::plan::SELF_PATH;
use crate::kernel::abi::{Addr, AtFlags, Errno, GuestMemory, OpenFlags, PathPtr, Rlimit, SysResult, path};
use crate::kernel::supervisor::arguments;
use crate::kernel::supervisor::engine::Launch;
use crate::kernel::supervisor::program::Resolver;
use crate::kernel::syscalls::{Call, Descriptors};
use crate::kernel::task::{Load, Phase, ProcessState, Task};
use crate::kernel::vfs::Credentials;
use crate::protocol::{JobId, Stop};

pub enum Exec {
    ByGuest { task: Arc<Task>, load: Box<Load>, argv: Vec<Vec<u8>> },
    ByLauncher(JobId),
}

/// A thread in a ptrace stop has no notification to hand a descriptor through.
struct NoDescriptors;

impl Descriptors for NoDescriptors {
    fn install(&self, _: BorrowedFd, _: Option<RawFd>, _: bool) -> SysResult<RawFd> {
        Err(Errno::EBADF.into())
    }
}

struct Arguments {
    dirfd: RawFd,
    path: PathPtr,
    argv: u64,
    envp: u64,
    flags: i32,
}

impl Arguments {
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

impl Tracer {
    pub(super) fn begin_exec(&mut self, task: &Arc<Task>, stopped: Stopped, entry: &Entry) {
        let engine = Arc::clone(&self.engine);
        let (memory, arguments) = (Memory(task.tid), Arguments::of(entry));
        let call = Call::new(&engine.kernel, task, &memory, &NoDescriptors, engine.account.wants_notes());
        let loader_path = task.process.state.lock().loader_path;
        let (load, argv) = match self.prepare(&call, &arguments, loader_path) {
            Ok(prepared) => prepared,
            Err(fail) => return self.refuse(task, stopped, entry, &fail, call.take_notes()),
        };
        self.record(task, entry, Some(Ok(0)), call.take_notes());
        let rewritten = stopped.registers().and_then(|mut registers| {
            registers.set_call_number(libc::SYS_execve);
            registers.set_args([loader_path, arguments.argv, arguments.envp, 0, 0, 0]);
            stopped.set_registers(&registers)
        });
        if rewritten.is_err() {
            return;
        }
        if !task.is_leader() {
            // The kernel frees this thread's id without a word.
            engine.kernel.tasks.solo.end();
            engine.kernel.tasks.retire(task);
        } else {
            engine.kernel.tasks.solo.note_call(task.tid);
            engine.kernel.tasks.solo.begin(task.tid);
        }
        self.executing.insert(task.tid, Exec::ByGuest { task: Arc::clone(task), load, argv });
        stopped.resume_until_exit();
    }

    fn prepare(
        &self,
        call: &Call,
        arguments: &Arguments,
        loader_path: u64,
    ) -> SysResult<(Box<Load>, Vec<Vec<u8>>)> {
        let &Arguments { dirfd, path, argv, envp, flags } = arguments;
        let known = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        let flags = AtFlags::from_bits(flags).filter(|flags| known.contains(*flags)).ok_or(Errno::EINVAL)?;
        let path = path.read(call.memory)?;
        let resolver =
            Resolver { engine: &self.engine, caller: &call.caller, cwd: &call.task.cwd(), is_command: false };
        let program = resolver.open(|| call.find_as(&call.caller, dirfd, &path, flags))?;
        let argv = arguments::read(call.memory, call.task.tid, argv, envp)?;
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
        check_loader_is_mapped(call.memory, loader_path)?;
        Ok((load, argv))
    }

    pub(super) fn on_executed(&mut self, stopped: Stopped) -> io::Result<()> {
        let pid = stopped.tid;
        // A thread that has changed its id takes no request until its stop has been collected.
        let former = stopped.event_pid().or_else(|_| {
            stopped.acknowledge();
            stopped.event_pid()
        });
        let (Ok(former), Ok(registers)) = (former, stopped.registers()) else { return Ok(()) };
        let image = self.engine.kernel.proc.stat(&format!("{pid}/exe")).map(|image| (image.dev, image.ino));
        let Some(exec) = self.executing.remove(&former).filter(|_| image == Ok(self.loader)) else {
            // Unless it has just been killed, which leaves it no image.
            return if stopped.registers().is_ok() { self.on_failed_exec(stopped) } else { Ok(()) };
        };
        let loader_path = registers.instruction_pointer() - SELF_PATH.len() as u64;
        let (task, load, argv, early_signals) = match exec {
            Exec::ByGuest { task, load, argv } => {
                let core_limit = task.process.state.lock().core_limit;
                *task.process.state.lock() = process_state(&load, loader_path, core_limit);
                self.forget_for_exec(former, pid);
                (task.after_exec(), load, argv, Vec::new())
            }
            Exec::ByLauncher(job) => {
                let launch = self.engine.launching.lock().remove(&job).ok_or(Errno::ESRCH)?;
                let Launch { load, argv, workplace, slot, early_signals } = launch;
                let state = process_state(&load, loader_path, Rlimit { soft: 0, hard: libc::RLIM_INFINITY });
                self.engine.kernel.tasks.launchers.lock().remove(&pid);
                self.begin_job(job, pid);
                let credentials = Arc::new(Credentials::of(self.engine.user));
                (Task::first(pid, job, state, workplace, credentials, slot), load, argv, early_signals)
            }
        };
        self.engine.account.executed(&task, &load, &argv);
        task.state.lock().phase = Phase::Loading(load);
        self.adopt(task);
        stopped.resume();
        early_signals.into_iter().for_each(|signal| _ = proxy::plain(Plain::Kill, [pid, signal, 0]));
        Ok(())
    }

    pub(super) fn on_failed_exec(&mut self, stopped: Stopped) -> io::Result<()> {
        if let Some(Exec::ByLauncher(_)) = self.executing.remove(&stopped.tid) {
            let errno = Errno::from_raw(-stopped.registers()?.result() as i32);
            return Err(io::Error::other(format!(
                "cannot execute the loader: {}; see `fumehood doctor`",
                errno.desc()
            )));
        }
        self.kill_jobs(
            None,
            Some(Stop::Policy("an exec was changed while it was under way, or failed".to_owned())),
        );
        kill(stopped.tid);
        Ok(())
    }
}

pub(super) fn kill(tid: crate::kernel::abi::Pid) {
    let _ = proxy::plain(Plain::Kill, [tid, libc::SIGKILL, 0]);
}

/// A program that has unmapped the loader gets an error, and does not lose the whole sandbox.
fn check_loader_is_mapped(memory: &dyn GuestMemory, loader_path: u64) -> SysResult<()> {
    let found = Addr::new(loader_path).read_bytes(memory, SELF_PATH.len());
    if found.is_ok_and(|found| found == SELF_PATH) { Ok(()) } else { Err(Errno::ENOMEM.into()) }
}

fn process_state(load: &Load, loader_path: u64, core_limit: Rlimit) -> ProcessState {
    let words = if load.plan.script_words == 0 { 0 } else { load.plan.strings_length as usize };
    let script_words = load.plan.strings[..words].into();
    ProcessState { program: Arc::clone(&load.node), script_words, loader_path, core_limit, is_dumpable: true }
}
