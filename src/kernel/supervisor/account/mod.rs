//! Records what the guest does. Without an audit log, it only counts denials.

mod describe;
mod trace;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use self::trace::OpenCall;
use crate::host::clock;
use crate::kernel::abi::{Cause, Fail, Pid};
use crate::kernel::decode::exec_line;
use crate::kernel::sync::{Mutex, RwLock};
use crate::kernel::syscalls::Notes;
use crate::kernel::table::{self, Row};
use crate::kernel::task::{Activity, Load, Task};
use crate::protocol::{
    Channel, Event, EventKind, FileAccess, Job, JobId, Level, Recorder, Secrets, ToFront, Verdict,
};

pub struct Account {
    /// For each job that has not ended.
    denied: Mutex<HashMap<JobId, u64>>,
    log: Option<Log>,
}

struct Log {
    level: Level,
    shown_bytes: usize,
    recorder: Recorder,
    secret_names: Vec<String>,
    /// The front masks too, but cannot recognise a secret that has been cut or quoted.
    secrets: RwLock<Secrets>,
    /// By process: the exec that has been allowed, and whose program has yet to arrive.
    execs: Mutex<HashMap<Pid, Event>>,
    /// By thread, at `Level::Trace` only.
    open_calls: Mutex<HashMap<Pid, OpenCall>>,
}

/// A call that has ended, or that the supervisor is done with.
pub struct Finished<'a> {
    pub task: &'a Task,
    pub number: u64,
    /// `None` for a number that Linux does not have.
    pub row: Option<&'static Row>,
    pub args: &'a [u64; 6],
    /// `None` if the host kernel runs the call unwatched. A direct call's failure is a negated errno.
    pub result: Option<Result<i64, &'a Fail>>,
    pub notes: Notes,
}

impl Finished<'_> {
    /// The result as the guest's register holds it.
    fn raw_result(&self) -> Option<i64> {
        self.result.map(|result| result.unwrap_or_else(|fail| -(fail.errno as i64)))
    }
}

impl Account {
    pub fn new(
        front: &Arc<Channel>,
        level: Option<Level>,
        secret_names: &[String],
        shown_bytes: usize,
    ) -> io::Result<Self> {
        let log = level.map(|level| {
            let front = Arc::clone(front);
            // If the front is gone, the control thread ends the supervisor.
            let recorder = Recorder::start(move |events| _ = front.send(&ToFront::Events(events)))?;
            let (secret_names, (secrets, execs, open_calls)) = (secret_names.to_vec(), Default::default());
            io::Result::Ok(Log { level, shown_bytes, recorder, secret_names, secrets, execs, open_calls })
        });
        Ok(Self { denied: Mutex::default(), log: log.transpose()? })
    }

    fn log_at(&self, level: Level) -> Option<&Log> {
        self.log.as_ref().filter(|log| log.level >= level)
    }

    pub fn wants_notes(&self) -> bool {
        self.log.is_some()
    }

    /// If so, a direct call is worth a second stop for its result, and each call is recorded before its
    /// caller goes on.
    pub fn wants_every_call(&self) -> bool {
        self.log_at(Level::Calls).is_some()
    }

    /// Whether an argument that starts at this offset, among the terminated ones, has a part in an exec's event.
    pub fn shows_argument_at(&self, offset: usize) -> bool {
        self.log_at(Level::Access).is_some() && offset <= describe::MAX_TEXT + 1
    }

    fn count_denial(&self, job: JobId) {
        self.denied.lock().entry(job).and_modify(|count| *count += 1);
    }

    /// Returns how many of its calls were refused.
    pub fn job_ended(&self, job: JobId) -> u64 {
        self.denied.lock().remove(&job).unwrap_or(0)
    }

    pub fn job_starting(&self, job: &Job) {
        self.denied.lock().insert(job.id, 0);
        if let Some(log) = &self.log {
            log.secrets.write().add_from_env(&log.secret_names, &job.env);
        }
    }

    /// Sends all that has been recorded, which must come before the news that a job has ended.
    pub fn flush(&self) {
        if let Some(log) = &self.log {
            log.recorder.flush();
        }
    }

    /// A call begins, and its caller is waiting.
    pub fn entered(&self, task: &Task, number: u64, args: &[u64; 6]) {
        if let Some(log) = self.log_at(Level::Trace) {
            log.open_call(task, number, args);
        }
    }

    pub fn call(&self, call: Finished) {
        if let Some(Err(Fail { cause: Cause::Denied(_), .. })) = call.result {
            self.count_denial(call.task.process.job);
        }
        let Finished { task, number, row, args, result, .. } = call;
        tracing::trace!(tid = task.tid, number, name = row.map(|row| row.name), ?args, ?result, "call");

        let Some(log) = self.log.as_ref().filter(|log| describe::may_matter(&call, log.level)) else {
            return;
        };
        let mut event = describe::event(&call, log.level, &log.secrets.read());
        if log.level >= Level::Trace {
            match call.raw_result() {
                None => return log.await_result(task, event),
                result => event.decoded = log.close_call(task, result).and_then(|closed| closed.decoded),
            }
        }
        if row.is_some_and(Row::is_exec) && event.succeeded() {
            log.execs.lock().insert(task.pid(), event);
        } else {
            log.record(event);
        }
    }

    /// A sleeping call that was interrupted or killed, and so has no result. A trace has it open already.
    pub fn abandoned(&self, task: &Task, (number, args): (u64, [u64; 6])) {
        if self.log.as_ref().is_some_and(|log| log.level == Level::Calls) {
            let (row, notes) = (table::row(number), Notes::default());
            self.call(Finished { task, number, row, args: &args, result: None, notes });
        }
    }

    /// For an event that belongs to no ordinary call.
    pub fn record(&self, event: Event) {
        if event.verdict == Verdict::Deny {
            self.count_denial(event.job);
        }
        if let Some(log) = &self.log {
            log.record(event);
        }
    }

    /// A call under a foreign ABI, which ends the job.
    pub fn foreign_call(&self, task: &Task, number: u64) {
        let syscall = Some(format!("foreign_{number:#x}").into());
        let rule = Some("32-bit and x32 calls are never allowed".into());
        self.record(Event { syscall, verdict: Verdict::Deny, rule, ..event_of(EventKind::Call, task) });
    }

    /// A signal is about to be delivered. `returning` gives the number and result of the call that it follows.
    pub fn signalled(&self, task: &Task, signal: i32, returning: Option<(u64, i64)>) {
        if let Some(log) = self.log_at(Level::Trace) {
            log.settle(task, returning);
            log.record(Event { signal: Some(signal), ..event_of(EventKind::Signal, task) });
        }
    }

    pub fn cloned(&self, parent: &Task, child: &Task) {
        tracing::debug!(parent = parent.tid, child = child.tid, "cloned");
        let Some(log) = &self.log else { return };
        log.close_call(parent, Some(child.tid.into())).into_iter().for_each(|call| log.record(call));
        if child.is_leader() {
            log.record(Event { parent: Some(parent.pid()), ..event_of(EventKind::Spawn, child) });
        }
    }

    pub fn attached(&self, tracer: &Task, tracee: &Task) {
        self.record(Event { target: Some(tracee.tid), ..event_of(EventKind::Attach, tracer) });
    }

    pub fn executed(&self, task: &Task, load: &Load) {
        tracing::debug!(pid = task.tid, "executed");
        let Some(log) = self.log_at(Level::Access) else { return };
        let words = load.argv.split_inclusive(|&byte| byte == 0);
        let argv: &Vec<_> = &words.map(|word| word[..word.len() - 1].to_vec()).collect();
        let asked = log.execs.lock().remove(&task.pid());
        let exec = asked.unwrap_or_else(|| {
            // A job's first process, whose exec was the supervisor's doing.
            log.record(event_of(EventKind::Spawn, task));
            let decoded = (log.level >= Level::Trace)
                .then(|| exec_line(load.path(), argv, log.shown_bytes, &log.secrets.read()));
            Event { syscall: Some("execve".into()), decoded, ..event_of(EventKind::Call, task) }
        });
        let secrets = log.secrets.read().clone();
        let mut files =
            load.files.iter().map(|dentry| describe::text(&dentry.path().unwrap_or_default(), &secrets));
        let (path, interpreters) = (files.next(), files.collect());
        let (access, argv) = (Some(FileAccess::Execute), describe::arguments(argv, &secrets));
        let script = load.script.as_ref().map(|path| describe::text(path, &secrets));
        log.record(Event {
            time_ns: crate::protocol::now_ns(),
            path,
            access,
            argv,
            interpreters,
            script,
            ..exec
        });
    }

    pub fn exited(&self, task: &Task, last_activity: Activity, wait_status: i32) {
        tracing::debug!(tid = task.tid, wait_status, "exited");
        let Some(log) = &self.log else { return };
        log.settle(task, None);
        if let Activity::Restarting(block) = last_activity {
            self.abandoned(task, block.call);
        }
        if task.is_leader() {
            log.execs.lock().remove(&task.pid());
            let signal = libc::WIFSIGNALED(wait_status).then(|| libc::WTERMSIG(wait_status));
            let exit_code = libc::WIFEXITED(wait_status).then(|| libc::WEXITSTATUS(wait_status));
            let cpu_ms =
                (signal == Some(libc::SIGKILL)).then(|| clock::cpu_time(task.tid).as_millis() as u64);
            log.record(Event { signal, exit_code, cpu_ms, ..event_of(EventKind::Exit, task) });
        }
    }
}

impl Log {
    fn record(&self, event: Event) {
        if event.level() <= self.level {
            self.recorder.record(event);
        }
    }
}

fn event_of(kind: EventKind, task: &Task) -> Event {
    let tid = (!task.is_leader()).then_some(task.tid);
    Event { job: task.process.job, tid, ..Event::now(kind, task.pid()) }
}
