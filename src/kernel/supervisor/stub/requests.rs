//! Does for a request in a call buffer what a worker does for a trapped call.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use crate::host::memory::Memory;
use crate::kernel::abi::{Errno, SysResult};
use crate::kernel::liveness::PROBES;
use crate::kernel::supervisor::account::Finished;
use crate::kernel::supervisor::engine::{self, Engine};
use crate::kernel::supervisor::worker::judge_and_handle;
use crate::kernel::sync::Mutex;
use crate::kernel::syscalls::{Call, Notes, Reply};
use crate::kernel::table::Returns;
use crate::kernel::task::{Delivery, OpenedFile, Request, Task};
use crate::kernel::vfs::ThroughStub;

/// The guest learns nothing of a call before it has been recorded.
pub fn serve(engine: &Engine, task: &Task, request: Request) {
    let (row, args) = (request.row, &{ request.args });
    // The supervisor keeps a file that it has opened until the guest asks for it, which may be never.
    let held = (row.returns == Returns::Fd).then(|| PROBES.try_charge(1, 0));
    if matches!(held, Some(None)) {
        return request.decline();
    }
    let (outcome, notes) = handle(engine, task, &request);
    let is_for_writing = notes.open_flags.is_some_and(|flags| flags.writes());
    let record = |result| engine.account.call(Finished { task, number: row.number, row: Some(row), args, result: Some(result), notes });
    let delivery = match (outcome, held.flatten()) {
        _ if request.needs_trap.get() => return request.decline(),
        (Ok(Reply::Value(value)), _) => {
            record(Ok(value));
            return request.answer(value);
        }
        (Err(fail), _) => {
            record(Err(&fail));
            return match engine.fatal_denial(row, &fail) {
                Some(stop) => engine.request(engine::Request::Kill(Some(task.process.job), Some(stop))),
                None => request.answer(-(fail.errno as i64)),
            };
        }
        // A copy that lingered would keep a short-lived file from being freed when it is removed.
        (Ok(Reply::Descriptor { fd, cloexec }), Some(_held)) if !is_for_writing => Delivery::Quick(OpenedFile { fd, cloexec, _held }),
        (Ok(Reply::Descriptor { fd, cloexec } | Reply::OnlyCopy { fd, cloexec }), Some(_held)) => {
            Delivery::Careful(OpenedFile { fd, cloexec, _held })
        }
        (Ok(_), _) => return request.decline(),
    };
    let _previous = task.stub.opened.lock().latest.replace(Arc::new(Mutex::new(delivery)));
    request.answer_with_descriptor();
}

fn handle(engine: &Engine, task: &Task, request: &Request) -> (SysResult<Reply>, Notes) {
    let real = Memory(task.tid);
    let memory = request.memory(&real);
    let install_fd = |_: BorrowedFd, _, _| {
        request.needs_trap.set(true);
        Err(Errno::EBADF)
    };
    let mut call = Call::new(&engine.kernel, task, &memory, &install_fd, engine.account.wants_notes());
    call.caller.through_stub = Some(ThroughStub { fd: request.args[0] as RawFd, offset: request.offset });
    (judge_and_handle(engine, &call, request.row.number, &request.args, None), call.take_notes())
}
