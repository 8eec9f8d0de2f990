//! Does for a request in a call buffer what a worker does for a trapped call. The guest learns nothing of a
//! call before it has been recorded.

use std::cell::Cell;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use crate::host::memory::Memory;
use crate::kernel::abi::Errno;
use crate::kernel::liveness::PROBES;
use crate::kernel::supervisor::account::Finished;
use crate::kernel::supervisor::engine::{self, Engine};
use crate::kernel::supervisor::worker::judge_and_handle;
use crate::kernel::syscalls::{Call, Reply};
use crate::kernel::table::Returns;
use crate::kernel::task::{Delivery, OpenedFile, Request, SharedDelivery, Task};
use crate::kernel::vfs::{FollowUp, ThroughStub};

pub fn serve(engine: &Engine, task: &Task, request: Request) {
    let follow_up = FollowUp::default();
    if request.row.returns == Returns::Fd {
        serve_open(engine, task, request, &follow_up);
    } else {
        let outcome = handle(engine, task, &request, &|| (), &follow_up);
        answer(request, outcome);
    }
    follow_up.run(|| task.as_caller(&engine.kernel.vfs, &engine.kernel.tasks, false));
}

fn answer(request: Request, outcome: Outcome) {
    match outcome {
        Outcome::Value(result) => request.answer(result),
        Outcome::Killed => {}
        Outcome::File { .. } | Outcome::Declined => request.decline(),
    }
}

/// The thread's trap takes about as long as the host's open, so the two run side by side, unless the walk fails.
fn serve_open(engine: &Engine, task: &Task, request: Request, follow_up: &FollowUp) {
    // The supervisor keeps the file until the guest asks for it, which may be never.
    let held = PROBES.try_charge(1, 0).filter(|_| task.stub.opened.lock().has_room());
    let Some(_held) = held else { return request.decline() };
    let shared = SharedDelivery::default();
    let mut delivery = shared.lock();
    let _previous = task.stub.opened.lock().latest.replace(Arc::clone(&shared));
    let is_promised = Cell::new(false);
    let promise = || {
        if !is_promised.replace(true) {
            request.promise_descriptor();
        }
    };
    match handle(engine, task, &request, &promise, follow_up) {
        Outcome::File { fd, cloexec, may_linger } => {
            promise();
            let file = OpenedFile { fd, cloexec, _held };
            *delivery = if may_linger { Delivery::Quick(file) } else { Delivery::Careful(file) };
        }
        outcome if !is_promised.get() => answer(request, outcome),
        Outcome::Value(result) => *delivery = Delivery::Done(result),
        Outcome::Declined | Outcome::Killed => {}
    }
    drop(delivery);
}

enum Outcome {
    /// A negated errno on failure. The call has been recorded.
    Value(i64),
    /// A copy that lingered would keep a short-lived file from being freed when it is removed.
    File {
        fd: OwnedFd,
        cloexec: bool,
        may_linger: bool,
    },
    /// Nothing has been done.
    Declined,
    Killed,
}

fn handle(
    engine: &Engine,
    task: &Task,
    request: &Request,
    expect_descriptor: &dyn Fn(),
    follow_up: &FollowUp,
) -> Outcome {
    let (row, args, real) = (request.row, &request.args, Memory(task.tid));
    let memory = request.memory(&real);
    let install_fd = |_: BorrowedFd, _, _| {
        request.needs_trap.set(true);
        Err(Errno::EBADF)
    };
    let mut call = Call::new(&engine.kernel, task, &memory, &install_fd, engine.account.wants_notes());
    call.caller.through_stub =
        Some(ThroughStub { descriptor: (args[0] as RawFd, request.offset), expect_descriptor, follow_up });
    let (reply, notes) = (judge_and_handle(engine, &call, row.number, args, None), call.take_notes());
    let result = match reply {
        _ if request.needs_trap.get() => return Outcome::Declined,
        Ok(Reply::Descriptor { fd, cloexec }) => {
            let may_linger =
                notes.open_flags.is_some_and(|flags| !flags.writes()) || call.caller.may_free_later();
            return Outcome::File { fd, cloexec, may_linger };
        }
        Ok(Reply::OnlyCopy { fd, cloexec }) => return Outcome::File { fd, cloexec, may_linger: false },
        Ok(Reply::Value(value)) => Ok(value),
        Ok(_) => return Outcome::Declined,
        Err(ref fail) => Err(fail),
    };
    engine.account.call(Finished {
        task,
        number: row.number,
        row: Some(row),
        args,
        result: Some(result),
        notes,
    });
    if let Some(stop) = result.err().and_then(|fail| engine.fatal_denial(row, fail)) {
        engine.request(engine::Request::Kill(Some(task.process.job), Some(stop)));
        return Outcome::Killed;
    }
    Outcome::Value(result.unwrap_or_else(|fail| -(fail.errno as i64)))
}
