//! Takes a stopped thread out of the stub, so that no signal handler or debugger ever finds it there.
//!
//! It is put before its own `syscall` instruction if its call has not been made, and after it otherwise. So a handler
//! may make calls, fork or jump away. A fault on memory that has gone since the stub tried it ends as `EFAULT`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{State, Tracer};
use crate::host::ptrace::{StopKind, Stopped};
use crate::kernel::abi::plan::{LOADER_CALL, NOT_OPENED};
use crate::kernel::arch::Registers;
use crate::kernel::supervisor::loader::{Place, StubPhase, place};
use crate::kernel::supervisor::work_queue::queue_work;
use crate::kernel::task::{Answer, CallSite, Completed, Completion, Delivery, SavedCall, Stub, Task};

impl Tracer<'_> {
    /// Deals with a stop, and first with the stub if the thread is there.
    pub(super) fn advance_past_stub(&mut self, stopped: Stopped, kind: StopKind) -> io::Result<()> {
        let Some((task, registers, phase)) = self.find_in_stub(&stopped, kind) else {
            return self.advance(stopped, kind);
        };
        let is_fault = matches!(kind, StopKind::Signal(libc::SIGSEGV | libc::SIGBUS))
            && stopped.signal_info().is_ok_and(|info| info.code > 0);
        let kind = if is_fault { StopKind::Paused } else { kind };
        let own = match (task.stub.buffer.get(), phase) {
            (None, _) | (_, StubPhase::Unlocked) => registers.leaving_stub(),
            (Some(buffer), StubPhase::Locked) => {
                buffer.unlock();
                registers.leaving_stub()
            }
            (Some(buffer), StubPhase::Saved) => {
                let SavedCall { site, number, args } = buffer.saved_call();
                let own = registers.leaving_site(site, number, args);
                if !buffer.withdraw() {
                    let tracee = self.tracees.entry(task.tid).or_default();
                    (tracee.state, tracee.stop) =
                        (State::InEpilogue(Some(completion(&task, &own)), own), Some(kind));
                    return self.queue_epilogue(task, stopped, kind);
                }
                buffer.unlock();
                own.rewound()
            }
        };
        _ = stopped.set_registers(&own);
        self.advance(stopped, kind)
    }

    fn find_in_stub(&self, stopped: &Stopped, kind: StopKind) -> Option<(Arc<Task>, Registers, StubPhase)> {
        let tracee =
            self.tracees.get(&stopped.tid).filter(|tracee| matches!(tracee.state, State::Running))?;
        let task = tracee.task.as_ref().filter(|task| task.stub.is_installed.load(SeqCst))?;
        matches!(kind, StopKind::Signal(_) | StopKind::GroupStop | StopKind::Paused).then_some(())?;
        let registers = stopped.registers().ok()?;
        let Place::Stub(phase) = place(&task.process, &registers)? else { return None };
        Some((Arc::clone(task), registers, phase))
    }

    /// For a thread that leaves its address space. To close a file that it never collected may free a large one.
    pub(super) fn leave_stub(&self, task: &Task) -> io::Result<()> {
        if !task.is_alone() {
            return Ok(());
        }
        task.stub.turn_off();
        let files = std::mem::take(&mut *task.stub.opened.lock());
        if files.may_hold_file() { queue_work(self.engine, move |_| drop(files)) } else { Ok(()) }
    }
}

fn completion(task: &Task, own: &Registers) -> Completion {
    let (stub, site) = (Arc::clone(&task.stub), (own.instruction_pointer(), own.args()));
    // The poller declines the requests of any other thread, and a forged result would be recorded for its trapped call.
    let is_running = task.is_running();
    Box::new(move |_, memory| {
        let Some(buffer) = stub.buffer.get() else { return Completed::Again };
        let completed = match buffer.await_answer(memory) {
            Answer::Value(result) if is_running => Completed::With(result),
            Answer::Descriptor if is_running => complete_open(&stub, site),
            _ => Completed::Again,
        };
        buffer.unlock();
        completed
    })
}

/// An open cannot be made twice. If its descriptor has yet to come in, the thread asks for it after any handler.
fn complete_open(stub: &Stub, site: CallSite) -> Completed {
    let Some(latest) = stub.opened.lock().latest.take() else { return Completed::Again };
    let delivery = std::mem::take(&mut *latest.lock());
    match delivery {
        Delivery::Done(NOT_OPENED) => Completed::Again,
        Delivery::Done(result) => Completed::With(result),
        Delivery::Quick(file) | Delivery::Careful(file) => {
            stub.opened.lock().keep_for(site, file);
            Completed::AgainAs(LOADER_CALL)
        }
    }
}
