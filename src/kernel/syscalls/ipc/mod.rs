//! System V IPC and POSIX message queues. These copy arguments in and results out; `ipc` keeps the objects.

mod mqueue;
mod msg;
mod sem;
mod shm;

use std::time::{Duration, Instant};

use zerocopy::{Immutable, IntoBytes};

pub use self::{mqueue::*, msg::*, sem::*, shm::*};
use super::{Call, Reply};
use crate::kernel::abi::{Errno, Ptr, SysResult, Timespec};
use crate::kernel::ipc::{Lookup, Message, Progress, Wait};
use crate::kernel::task::{Continuation, Restart, Sleep};

impl Call<'_> {
    /// The wait that this call comes back from, if any.
    fn earlier_wait(&self) -> Option<Wait> {
        if let Continuation::Ipc(wait) = self.continuation.take() { Some(wait) } else { None }
    }

    /// Gives the message that the caller was handed while it slept, or else tries to receive one.
    fn receive(
        &self,
        attempt: impl FnOnce() -> SysResult<Progress<Message>>,
    ) -> SysResult<Progress<Message>> {
        let handed = self.earlier_wait().and_then(|wait| wait.fetch());
        handed.map_or_else(attempt, |message| Ok(Progress::Done(message)))
    }

    /// `timeout` has the error for a deadline that has passed.
    fn new_wait(&self, timeout: Option<(Instant, Errno)>, is_restartable: bool) -> SysResult<Wait> {
        match timeout {
            Some((deadline, errno)) if deadline <= Instant::now() => Err(errno.into()),
            _ => Ok(Wait::new(self.new_waker(), timeout, is_restartable)),
        }
    }

    /// For the commands that fill a structure and return a number.
    fn report<T: IntoBytes + Immutable>(&self, out: u64, (result, value): (i32, T)) -> SysResult<Reply> {
        Ptr::new(out).write(self.memory, &value).map(|()| Reply::Value(result.into()))
    }

    /// `IPC_STAT` returns zero, and the commands that take an index return the id.
    fn report_status<T: IntoBytes + Immutable>(
        &self,
        out: u64,
        lookup: Lookup,
        (id, status): (i32, T),
    ) -> SysResult<Reply> {
        self.report(out, (if matches!(lookup, Lookup::Id(_)) { 0 } else { id }, status))
    }
}

/// Sleeps, or else replies with what `done` makes of the result.
fn reply<T>(progress: Progress<T>, done: impl FnOnce(T) -> SysResult<Reply>) -> SysResult<Reply> {
    match progress {
        Progress::Done(result) => done(result),
        Progress::Waiting(wait) => {
            let sleep = Sleep { waker: wait.waker(), deadline: wait.timeout.map(|(deadline, _)| deadline) };
            Ok(Reply::Restart(Restart::AfterSleep(sleep), Continuation::Ipc(wait)))
        }
    }
}

/// How the command names its object, if it asks for a status. Each kind numbers the last two itself.
fn lookup(id: i32, command: i32, [stat, stat_any]: [i32; 2]) -> Option<Lookup> {
    match command {
        libc::IPC_STAT => Some(Lookup::Id(id)),
        _ if command == stat => Some(Lookup::Index(id)),
        _ => (command == stat_any).then_some(Lookup::AnyIndex(id)),
    }
}

fn duration(time: Timespec) -> Result<Duration, Errno> {
    match (time.seconds, time.nanoseconds) {
        (0.., 0..1_000_000_000) => Ok(Duration::new(time.seconds as u64, time.nanoseconds as u32)),
        _ => Err(Errno::EINVAL),
    }
}
