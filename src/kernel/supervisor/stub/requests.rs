//! Does for a request in a call buffer what a worker does for a trapped call. The guest learns nothing of a
//! call before it has been recorded.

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
use crate::kernel::vfs::ThroughStub;

pub fn serve(engine: &Engine, task: &Task, request: Request) {
    if request.row.returns == Returns::Fd {
        return serve_open(engine, task, request);
    }
    match handle(engine, task, &request) {
        Outcome::Value(result) => request.answer(result),
        Outcome::Killed => {}
        Outcome::File { .. } | Outcome::Declined => request.decline(),
    }
}

/// The thread's trap takes about as long as the open, so the two run side by side.
fn serve_open(engine: &Engine, task: &Task, request: Request) {
    // The supervisor keeps the file until the guest asks for it, which may be never.
    let held = PROBES.try_charge(1, 0).filter(|_| task.stub.opened.lock().has_room());
    let Some(_held) = held else { return request.decline() };
    let shared = SharedDelivery::default();
    let mut delivery = shared.lock();
    let _previous = task.stub.opened.lock().latest.replace(Arc::clone(&shared));
    request.promise_descriptor();
    *delivery = match handle(engine, task, &request) {
        Outcome::File { fd, cloexec, may_linger: true } => Delivery::Quick(OpenedFile { fd, cloexec, _held }),
        Outcome::File { fd, cloexec, .. } => Delivery::Careful(OpenedFile { fd, cloexec, _held }),
        Outcome::Value(result) => Delivery::Done(result),
        Outcome::Declined | Outcome::Killed => Delivery::default(),
    };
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

fn handle(engine: &Engine, task: &Task, request: &Request) -> Outcome {
    let (row, args, real) = (request.row, &request.args, Memory(task.tid));
    let memory = request.memory(&real);
    let install_fd = |_: BorrowedFd, _, _| {
        request.needs_trap.set(true);
        Err(Errno::EBADF)
    };
    let mut call = Call::new(&engine.kernel, task, &memory, &install_fd, engine.account.wants_notes());
    call.caller.through_stub = Some(ThroughStub { fd: args[0] as RawFd, offset: request.offset });
    let (reply, notes) = (judge_and_handle(engine, &call, row.number, args, None), call.take_notes());
    let may_linger = notes.open_flags.is_some_and(|flags| !flags.writes());
    let result = match reply {
        _ if request.needs_trap.get() => return Outcome::Declined,
        Ok(Reply::Descriptor { fd, cloexec }) => return Outcome::File { fd, cloexec, may_linger },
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
