//! Follows each thread's call from its entry to its result, for `Level::Trace`.

use super::{Log, event_of};
use crate::host::memory::Memory;
use crate::kernel::decode::{Decoder, Entered};
use crate::kernel::table;
use crate::kernel::task::Task;
use crate::protocol::{Event, EventKind, now_ns};

/// A call whose result is not known yet.
pub struct OpenCall {
    number: u64,
    entered: Entered,
    event: Event,
}

impl Log {
    fn decode<T>(&self, task: &Task, with: impl FnOnce(Decoder) -> T) -> T {
        with(Decoder { memory: &Memory(task.tid), secrets: &self.secrets.read(), shown: self.shown_bytes })
    }

    pub(super) fn open_call(&self, task: &Task, number: u64, args: &[u64; 6]) {
        self.settle(task, None);
        let entered = self.decode(task, |decoder| decoder.enter(number, *args));
        let syscall = table::row(number).map(|row| row.name.into());
        let event = Event { syscall, ..event_of(EventKind::Call, task) };
        self.open_calls.lock().insert(task.tid, OpenCall { number, entered, event });
    }

    /// The kernel runs the call. Its result may still show, in a new thread or beside a signal.
    pub(super) fn await_result(&self, task: &Task, event: Event) {
        self.open_calls.lock().entry(task.tid).and_modify(|open| open.event = event);
    }

    /// The event of the thread's open call, if it has one.
    pub(super) fn close_call(&self, task: &Task, result: Option<i64>) -> Option<Event> {
        let OpenCall { entered, event, .. } = self.open_calls.lock().remove(&task.tid)?;
        let decoded = Some(self.decode(task, |decoder| decoder.finish(entered, result)));
        Some(Event { time_ns: now_ns(), decoded, ..event })
    }

    /// Records the call that the thread has left behind, with the result in `returning` if that is its.
    pub(super) fn settle(&self, task: &Task, returning: Option<(u64, i64)>) {
        let Some(number) = self.open_calls.lock().get(&task.tid).map(|open| open.number) else { return };
        let result = returning.filter(|returning| returning.0 == number).map(|returning| returning.1);
        self.close_call(task, result).into_iter().for_each(|event| self.record(event));
    }
}
