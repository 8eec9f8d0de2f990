//! The guest's `ptrace` calls. Each copies a few KiB at most, so the tracer serves it at once.

use std::sync::Arc;

use libc::{PTRACE_ATTACH, PTRACE_SEIZE, PTRACE_TRACEME};
use zerocopy::IntoBytes;

use super::link::{Link, Mode, Next, Report, Stop};
use super::resume::apply_options;
use super::{Tracer, own_signal, send_to_thread};
use crate::host::inspection::Area;
use crate::host::memory::Memory;
use crate::host::ptrace::{self, Entry, Stopped};
use crate::kernel::abi::{
    Addr, Errno, Fail, GuestMemory, INIT, IoVec, LAST_SIGNAL, Pid, Ptr, SigInfo, SysResult,
};
use crate::kernel::arch::{AUDIT_ARCH, REGISTER_SETS, Registers, WHOLE_SET_REQUESTS};
use crate::kernel::syscalls::{Notes, mend_signal_info};
use crate::kernel::table::PTRACE;
use crate::kernel::task::Task;
use crate::kernel::tracer::calls::record;
use crate::kernel::tracer::{State, kill};

/// All but `PTRACE_O_SUSPEND_SECCOMP`. A guest has no filter of its own, so `PTRACE_O_TRACESECCOMP` does nothing.
const OPTIONS: u64 = 0xff | libc::PTRACE_O_EXITKILL as u64;
const PTRACE_SYSEMU: u32 = 31;
/// More than any register set has.
const MOST_REGISTERS: u64 = 32 << 10;
/// `PTRACE_PEEKSIGINFO` may give fewer than it is asked for.
const MOST_PEEKED: i32 = 64;

impl Tracer<'_> {
    pub(in crate::kernel::tracer) fn on_ptrace(&mut self, caller: &Task, stopped: Stopped, entry: &Entry) {
        let [request, tid, address, data, ..] = entry.args;
        let (request, tid) = (u32::try_from(request).unwrap_or(u32::MAX), tid as Pid);
        // A debugger stops many times for each stop of its tracee.
        let placement = &self.engine.kernel.tasks.placement;
        placement.note_call(caller.tid);
        placement.try_hold(caller.tid);
        let result = self.serve(caller, request, tid, [address, data]);
        let target = match request {
            PTRACE_TRACEME => Some(caller.pid()),
            PTRACE_ATTACH | PTRACE_SEIZE if result.is_err() => Some(tid),
            _ => None,
        };
        record(
            self.engine,
            caller,
            entry,
            Some(result.as_ref().copied()),
            Notes { target, ..Notes::default() },
        );
        self.skip_call(stopped, result.unwrap_or_else(|fail| -(fail.errno as i64)));
    }

    fn serve(&mut self, caller: &Task, request: u32, tid: Pid, [address, data]: [u64; 2]) -> SysResult<i64> {
        if request == PTRACE_TRACEME {
            return Ok(self.trace_me(caller).map(|()| 0)?);
        }
        // Only the guest's own threads have a task, so the supervisor and the launchers are not found.
        let tracee = self.tracees.get(&tid).filter(|tracee| !matches!(tracee.state, State::Dead));
        let Some(task) = tracee.and_then(|tracee| tracee.task.clone()) else {
            let exists = matches!(request, PTRACE_ATTACH | PTRACE_SEIZE)
                && (tid == INIT || self.engine.kernel.tasks.is_zombie(tid));
            return Err(if exists { Errno::EPERM } else { Errno::ESRCH }.into());
        };
        match (request, self.link(tid).filter(|link| link.debugger.tid == caller.tid)) {
            (PTRACE_ATTACH, _) => self.attach(caller, &task, None)?,
            (PTRACE_SEIZE, _) if address != 0 => return Err(Errno::EIO.into()),
            (PTRACE_SEIZE, _) => self.attach(caller, &task, Some(options(data, Errno::EIO)?))?,
            (libc::PTRACE_KILL, Some(_)) => kill(task.pid()),
            (libc::PTRACE_INTERRUPT, Some(link)) if !link.is_seized => return Err(Errno::EIO.into()),
            (libc::PTRACE_INTERRUPT, Some(link)) => {
                link.wants_interrupt = true;
                ptrace::interrupt(tid);
            }
            (_, Some(link)) if link.stop.is_some() && !(Stopped { tid }).has_left(link) => {
                let mode = match request {
                    libc::PTRACE_CONT | libc::PTRACE_DETACH => Mode::Continue,
                    libc::PTRACE_SYSCALL => Mode::Syscall,
                    PTRACE_SYSEMU => Mode::Emulate,
                    libc::PTRACE_SINGLESTEP => Mode::Step,
                    _ => return inspect(link, &task, &Memory(caller.tid), request, [address, data]),
                };
                let signal = (data <= LAST_SIGNAL as u64).then_some(data as i32).ok_or(Errno::EIO)?;
                self.restart(caller, &task, (request != libc::PTRACE_DETACH).then_some(mode), signal)?;
            }
            _ => return Err(Errno::ESRCH.into()),
        }
        Ok(0)
    }

    /// Resumes a stopped thread in `mode`, or detaches it.
    fn restart(
        &mut self,
        caller: &Task,
        task: &Arc<Task>,
        mode: Option<Mode>,
        signal: i32,
    ) -> Result<(), Errno> {
        let (stopped, link) = (Stopped { tid: task.tid }, self.link(task.tid).ok_or(Errno::ESRCH)?);
        let &Stop { report, mut next, .. } = link.stop.as_ref().ok_or(Errno::ESRCH)?;
        match report {
            Report::Signal(_) => {
                // The host kernel would name the supervisor as the sender.
                if signal != 0 && signal != stopped.signal_info()?.signal {
                    stopped.set_signal_info(&own_signal(caller, signal, libc::SI_USER))?;
                }
                next = Next::Deliver(signal);
            }
            Report::GroupStop(_) => (next, link.ignores_group_stop) = (Next::Run, true),
            Report::Entry | Report::Exit if signal != 0 => {
                send_to_thread(task, SigInfo { signal, code: libc::SI_KERNEL, ..SigInfo::default() });
            }
            _ => {}
        }
        let mut skipped = None;
        if let (Report::Entry, Some(call)) = (report, &mut link.call) {
            let mut registers = stopped.registers()?;
            (call.number, call.next) =
                (registers.call_number().unwrap_or(u64::MAX), registers.instruction_pointer());
            // The filter sends a call without a number to a worker, whose answer must not count.
            if registers.call_number().is_none() || link.mode == Mode::Emulate {
                skipped = Some(Box::new(registers));
                registers.set_call_number(-1);
                stopped.set_registers(&registers)?;
            }
        }
        if let Some(mode) = mode {
            (link.mode, link.stop, task.tracing.lock().is_stopped) = (mode, None, false);
        }
        self.tracees.entry(task.tid).or_default().debug.skipped = skipped;
        if mode.is_some() {
            self.resume_held(stopped, next)
        } else {
            self.detach(task.tid, |_| next)
        }
        Ok(())
    }
}

impl Stopped {
    /// Whether it has been killed since the stop that its debugger was told of.
    fn has_left(&self, link: &Link) -> bool {
        let is_exiting =
            matches!(link.stop, Some(Stop { report: Report::Event(libc::PTRACE_EVENT_EXIT, _), .. }));
        !is_exiting && self.is_gone()
    }
}

fn options(bits: u64, if_unknown: Errno) -> Result<i32, Errno> {
    match bits & !OPTIONS {
        0 => Ok(bits as i32),
        rest if rest == libc::PTRACE_O_SUSPEND_SECCOMP as u64 => Err(Errno::EPERM),
        _ => Err(if_unknown),
    }
}

/// The requests that leave a stopped thread stopped. `own` is the caller's memory.
fn inspect(
    link: &mut Link,
    task: &Task,
    own: &Memory,
    request: u32,
    [address, data]: [u64; 2],
) -> SysResult<i64> {
    let (thread, stop) = (Stopped { tid: task.tid }, link.stop.as_mut().ok_or(Errno::ESRCH)?);
    let report = stop.report;
    let area = if matches!(request, libc::PTRACE_PEEKUSER | libc::PTRACE_POKEUSER) {
        Area::User
    } else {
        Area::Memory
    };
    if let Some(&([_, write], kind, size)) = WHOLE_SET_REQUESTS.iter().find(|set| set.0.contains(&request)) {
        let vector = IoVec { base: data, length: size as u64 };
        return copy_registers(&thread, stop, own, kind, vector, request == write).map(|_| 0);
    }
    match request {
        libc::PTRACE_PEEKTEXT | libc::PTRACE_PEEKDATA | libc::PTRACE_PEEKUSER => {
            Ptr::new(data).write(own, &thread.peek(area, address)?)?
        }
        libc::PTRACE_POKETEXT | libc::PTRACE_POKEDATA | libc::PTRACE_POKEUSER => {
            thread.poke(area, address, data)?
        }
        libc::PTRACE_GETREGSET | libc::PTRACE_SETREGSET => {
            let (vector, is_write) = (Ptr::<IoVec>::new(data).read(own)?, request == libc::PTRACE_SETREGSET);
            let length = copy_registers(&thread, stop, own, address as u32, vector, is_write)?;
            Ptr::new(data).write(own, &IoVec { length, ..vector })?;
        }
        libc::PTRACE_SETOPTIONS => {
            link.options = options(data, Errno::EINVAL)?;
            apply_options(link, &thread);
        }
        libc::PTRACE_GETEVENTMSG => {
            let message = match report {
                Report::Event(_, message) => message,
                Report::Entry => 1,
                Report::Exit => 2,
                _ => 0,
            };
            Ptr::new(data).write(own, &message)?;
        }
        libc::PTRACE_GETSIGINFO | libc::PTRACE_SETSIGINFO => {
            let made_up = own_signal(task, link.code(report) & 0x7f, link.code(report));
            let (info, pointer) =
                (&mut link.stop.as_mut().ok_or(Errno::ESRCH)?.info, Ptr::<SigInfo>::new(data));
            match (report, request == libc::PTRACE_SETSIGINFO) {
                (Report::GroupStop(_), _) if !link.is_seized => return Err(Errno::EINVAL.into()),
                (Report::Signal(_), true) => thread.set_signal_info(&pointer.read(own)?)?,
                (Report::Signal(_), false) => pointer.write(own, &thread.signal_info()?)?,
                (_, true) => *info = Some(pointer.read(own)?),
                (_, false) => pointer.write(own, &info.unwrap_or(made_up))?,
            }
        }
        libc::PTRACE_GETSIGMASK | libc::PTRACE_SETSIGMASK if address != size_of::<u64>() as u64 => {
            return Err(Errno::EINVAL.into());
        }
        libc::PTRACE_GETSIGMASK => Ptr::new(data).write(own, &thread.signal_mask()?)?,
        libc::PTRACE_SETSIGMASK => thread.set_signal_mask(Ptr::new(data).read(own)?)?,
        libc::PTRACE_PEEKSIGINFO => return peek_signals(&thread, task, own, address, data),
        libc::PTRACE_GET_SYSCALL_INFO => {
            let registers = stop.shown.map_or_else(|| thread.registers(), Ok)?;
            let info = syscall_info(&registers, report, link.options & libc::PTRACE_O_TRACESYSGOOD != 0);
            own.write(data, &info[..address.min(info.len() as u64) as usize])?;
            return Ok(info.len() as i64);
        }
        libc::PTRACE_LISTEN
            if link.is_seized && matches!(report, Report::GroupStop(_) | Report::Interrupt) =>
        {
            (link.stop, link.is_listening) = (None, true);
            thread.listen();
        }
        libc::PTRACE_LISTEN => return Err(Errno::EIO.into()),
        _ => return Err(Fail::unimplemented_if(PTRACE.name(request).is_some(), Errno::EIO)),
    }
    Ok(0)
}

/// Returns how many bytes were used.
fn copy_registers(
    thread: &Stopped,
    stop: &mut Stop,
    own: &Memory,
    kind: u32,
    vector: IoVec,
    is_write: bool,
) -> SysResult<u64> {
    if !REGISTER_SETS.contains(&kind) {
        return Err(Errno::EINVAL.into());
    }
    let mut bytes = vec![0; vector.length.min(MOST_REGISTERS) as usize];
    // The debugger's buffer may end where the set does, whatever its length says.
    let length = thread.register_set(kind, &mut bytes, false)?;
    let (real, is_exit) = (&mut bytes[..length], stop.report == Report::Exit);
    if is_write {
        let mut new = Addr::new(vector.base).read_bytes(own, length)?;
        stop.shown.iter_mut().for_each(|shown| shown.accept(kind, &mut new, real, is_exit));
        thread.register_set(kind, &mut new, true)?;
    } else {
        stop.shown.iter().for_each(|shown| shown.show(kind, real, is_exit));
        own.write(vector.base, real)?;
    }
    Ok(length as u64)
}

fn peek_signals(thread: &Stopped, task: &Task, own: &Memory, range: u64, out: u64) -> SysResult<i64> {
    let [offset, packed] = Ptr::<[u64; 2]>::new(range).read(own)?;
    let (flags, wanted, mut found) = (packed as u32, (packed >> 32) as i32, Vec::new());
    if wanted < 0 {
        return Err(Errno::EINVAL.into());
    }
    while found.len() < wanted.min(MOST_PEEKED) as usize
        && let Some(info) = thread.pending_signal(offset.saturating_add(found.len() as u64), flags)?
    {
        found.push(mend_signal_info(task, info).unwrap_or(info));
    }
    own.write(out, found.as_bytes())?;
    Ok(found.len() as i64)
}

/// A `struct ptrace_syscall_info`, as far as Linux fills it.
fn syscall_info(registers: &Registers, report: Report, tells_calls: bool) -> Vec<u8> {
    let (operation, rest) = match report {
        Report::Entry if tells_calls => {
            let number = registers.call_number().unwrap_or(u64::MAX);
            (libc::PTRACE_SYSCALL_INFO_ENTRY, [number.as_bytes(), registers.args().as_bytes()].concat())
        }
        Report::Exit if tells_calls => {
            let is_error = (-4095..0).contains(&registers.result());
            (libc::PTRACE_SYSCALL_INFO_EXIT, [registers.result().as_bytes(), is_error.as_bytes()].concat())
        }
        _ => (libc::PTRACE_SYSCALL_INFO_NONE, Vec::new()),
    };
    let pointers = [registers.instruction_pointer(), registers.stack_pointer()];
    [&[operation, 0, 0, 0], AUDIT_ARCH.as_bytes(), pointers.as_bytes(), &rest].concat()
}
