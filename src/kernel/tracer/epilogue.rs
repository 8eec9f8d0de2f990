//! Ends an emulated call whose work an injected one, or the poller, has done.
//!
//! The thread stays stopped from the end of the injected call until its own has a result, so no signal
//! handler can come between the two.

use std::io;
use std::sync::Arc;

use super::calls::record;
use super::{State, Tracee, Tracer};
use crate::host::memory::Memory;
use crate::host::ptrace::{Entry, StopKind, Stopped};
use crate::kernel::arch::ERESTARTSYS;
use crate::kernel::supervisor::engine::Request;
use crate::kernel::supervisor::work_queue::queue_work;
use crate::kernel::task::{Activity, Completed, RestartBlock, Task};

impl Tracer<'_> {
    /// The work queue runs it, since it touches the guest's memory.
    pub(super) fn queue_epilogue(
        &mut self,
        task: Arc<Task>,
        stopped: Stopped,
        kind: StopKind,
    ) -> io::Result<()> {
        if !self.keep_stopped(&stopped) {
            return Ok(());
        }
        let state = self.tracees.get_mut(&task.tid).map(|tracee| &mut tracee.state);
        let Some(State::InEpilogue(completion, _)) = state else { return Ok(()) };
        let Some(completion) = completion.take() else { return Ok(()) };
        queue_work(self.engine, move |engine| {
            let tasks = &engine.kernel.tasks;
            if let Some(result) = tasks.with_same(&task, || completion(tasks, &Memory(task.tid))) {
                engine.request(Request::Complete(task, stopped, kind, result));
            }
        })
    }

    /// Gives the thread's own call its result, or has it made again. Then deals with the stop as with any other.
    pub(super) fn after_epilogue(
        &mut self,
        task: &Arc<Task>,
        stopped: Stopped,
        kind: StopKind,
        result: Completed,
    ) -> io::Result<()> {
        let Some(&Tracee { state: State::InEpilogue(_, mut own), .. }) = self.tracee_of(task) else {
            return Ok(());
        };
        if !self.keep_stopped(&stopped) {
            return Ok(());
        }
        match result {
            Completed::Again => own = own.rewound(),
            Completed::AgainAs(number) => {
                own.set_call_number(number as i64);
                own = own.rewound();
            }
            Completed::With(ERESTARTSYS) => {
                own.set_result(ERESTARTSYS);
                if let Activity::Restarting(block) = &mut *task.activity.lock() {
                    block.interrupted_at = Some(own.call_site());
                }
            }
            Completed::With(result) => {
                own.set_result(result);
                if let Activity::Restarting(RestartBlock { call: (number, args), .. }) =
                    task.set_activity(Activity::Running)
                {
                    let entry = Entry { is_native: true, number, args };
                    record(self.engine, task, &entry, Some(Ok(result)), Default::default());
                }
            }
        }
        _ = stopped.set_registers(&own);
        self.set_state(task.tid, State::Running);
        self.advance(stopped, kind)
    }
}
