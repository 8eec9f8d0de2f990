//! How links begin and end: by request, and through clones, execs and deaths.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use libc::{PTRACE_EVENT_CLONE, PTRACE_EVENT_EXIT, PTRACE_EVENT_FORK, PTRACE_EVENT_VFORK, SIGSTOP};

use super::link::{Debugger, Link, Next, Report, Stop};
use super::{Tracer, send_to_thread};
use crate::host::ptrace::{StopKind, Stopped};
use crate::kernel::abi::{Errno, INIT, Pid, SigInfo};
use crate::kernel::task::Task;
use crate::kernel::tracer::{State, kill};
use crate::kernel::vfs::Tracing;

impl Tracer<'_> {
    pub(super) fn trace_me(&mut self, task: &Task) -> Result<(), Errno> {
        if task.tracing.lock().by != 0 {
            return Err(Errno::EPERM);
        }
        let Some(parent) = self.engine.kernel.tasks.parent_of(task.pid()) else {
            // A parent outside the sandbox takes no notice.
            task.tracing.lock().by = INIT;
            return Ok(());
        };
        let forker = self.tracees.get(&task.pid()).and_then(|leader| self.tracees.get(&leader.parent));
        let thread = forker.filter(|it| it.is_in(parent)).or(self.tracees.get(&parent));
        let debugger = thread.and_then(|it| it.task.clone()).ok_or(Errno::EPERM)?;
        self.begin_link(task, Link::new(Debugger::of(&debugger), false, 0));
        Ok(())
    }

    /// `options` are those of `PTRACE_SEIZE`, and absent for `PTRACE_ATTACH`.
    pub(super) fn attach(&mut self, debugger: &Task, task: &Task, options: Option<i32>) -> Result<(), Errno> {
        // A leader that has exited before its threads.
        let is_zombie = self.engine.kernel.proc.is_zombie(task.tid);
        if is_zombie
            || task.pid() == debugger.pid()
            || task.tracing.lock().by != 0
            || !debugger.may_inspect(task)
        {
            return Err(Errno::EPERM);
        }
        self.begin_link(task, Link::new(Debugger::of(debugger), options.is_some(), options.unwrap_or(0)));
        if options.is_none() {
            send_to_thread(task, SigInfo { signal: SIGSTOP, code: libc::SI_KERNEL, ..SigInfo::default() });
        }
        // That makes it report a group stop which it is in, and lets the one option be set that is also real.
        let tracee = self.tracees.entry(task.tid).or_default();
        if tracee.stop == Some(StopKind::GroupStop)
            || options.is_some_and(|it| it & libc::PTRACE_O_TRACEEXIT != 0)
        {
            tracee.nudge(task.tid);
        }
        Ok(())
    }

    fn begin_link(&mut self, task: &Task, link: Link) {
        let debugger = link.debugger.clone();
        task.tracing.lock().by = debugger.tid;
        task.stub.turn_off();
        self.tracees.entry(task.tid).or_default().debug.link = Some(Box::new(link));
        self.watch(&debugger.process);
        if let Some(debugger) = self.tracees.get(&debugger.tid).and_then(|it| it.task.as_ref()) {
            self.engine.account.attached(debugger, task);
        }
    }

    /// Lets the thread go on untraced. If it is stopped, `next` says how.
    pub(super) fn detach(&mut self, tid: Pid, next: impl FnOnce(&Stop) -> Next) {
        let Some(link) = self.end_link(tid) else { return };
        // It is then in a group stop if one is in effect, and otherwise not.
        if link.stop.is_some() || link.is_listening || link.ignores_group_stop {
            self.tracees.entry(tid).or_default().nudge(tid);
        }
        if let Some(stop) = &link.stop {
            self.resume_held(Stopped { tid }, next(stop));
        }
        self.wake_waiters(&link.debugger.process);
        self.update_watch(&link.debugger.process);
    }

    pub(super) fn end_link(&mut self, tid: Pid) -> Option<Box<Link>> {
        let tracee = self.tracees.get_mut(&tid)?;
        let link = tracee.debug.link.take()?;
        *tracee.task.as_ref()?.tracing.lock() = Tracing::default();
        Some(link)
    }

    /// Call while the parent is in the stop of its clone, and before the child runs.
    pub(in crate::kernel::tracer) fn trace_child(&mut self, parent: &Task, child: &Task, flags: i32) {
        if parent.process.is_watched.load(SeqCst) {
            // One that had no children to wait for now has.
            self.wake_waiters(&parent.process);
        }
        let Some(link) = self.link(parent.tid) else { return };
        let event = match flags & libc::CSIGNAL {
            _ if flags & libc::CLONE_VFORK != 0 => PTRACE_EVENT_VFORK,
            libc::SIGCHLD => PTRACE_EVENT_FORK,
            _ => PTRACE_EVENT_CLONE,
        };
        link.event = link.wanted(event, child.tid as u64).filter(|_| flags & libc::CLONE_UNTRACED == 0);
        let done = link.wanted(libc::PTRACE_EVENT_VFORK_DONE, child.tid as u64);
        link.call.get_or_insert_default().event_at_exit = done.filter(|_| event == PTRACE_EVENT_VFORK);
        if link.event.is_some() || flags & libc::CLONE_PTRACE != 0 {
            let inherited = Link::new(link.debugger.clone(), link.is_seized, link.options);
            if !link.is_seized {
                send_to_thread(child, SigInfo { signal: SIGSTOP, code: libc::SI_USER, ..SigInfo::default() });
            }
            self.begin_link(child, Link { wants_interrupt: inherited.is_seized, ..inherited });
        }
    }

    /// Call at the stop after an exec. Thread `former` has taken the place of the leader, whose end is not reported.
    pub(in crate::kernel::tracer) fn trace_exec(&mut self, former: Pid, pid: Pid) {
        if former != pid {
            self.release_tracees(pid);
            let leaders = self.end_link(pid);
            let own = self.tracees.get_mut(&former).map(|tracee| std::mem::take(&mut tracee.debug));
            self.tracees.entry(pid).or_default().debug = own.unwrap_or_default();
            for tracee in self.tracees.values_mut() {
                if let (Some(task), Some(link)) = (&tracee.task, &mut tracee.debug.link)
                    && link.debugger.tid == former
                {
                    (link.debugger.tid, task.tracing.lock().by) = (pid, pid);
                }
            }
            self.exits.iter_mut().filter(|it| it.debugger.tid == former).for_each(|it| it.debugger.tid = pid);
            leaders.into_iter().for_each(|link| self.wake_waiters(&link.debugger.process));
        }
        self.link(pid).into_iter().for_each(|link| link.executed_as = Some(former));
    }

    pub(in crate::kernel::tracer) fn on_exiting(&mut self, stopped: Stopped) {
        let tracee = self.tracees.get(&stopped.tid).filter(|it| it.debug.in_loader.is_none());
        let is_shown =
            tracee.is_some_and(|it| !matches!(it.state, State::Executing(_) | State::Executed(..)));
        let task = tracee
            .and_then(|it| it.task.clone())
            .filter(|task| is_shown && !task.is_loading.load(SeqCst) && !self.is_ending(task));
        let status = stopped.event_message().unwrap_or(0);
        match (task, self.link(stopped.tid).and_then(|link| link.wanted(PTRACE_EVENT_EXIT, status))) {
            (Some(task), Some(report)) => self.hold(&task, &stopped, Stop::new(report, Next::Run)),
            _ => stopped.resume(),
        }
    }

    fn is_ending(&self, task: &Task) -> bool {
        self.jobs.get(&task.process.job).is_none_or(|job| job.is_ending)
    }

    /// A process that has begun to exit takes no more signals, so a kill alone would leave these stopped.
    pub(in crate::kernel::tracer) fn release_exiting(&mut self) {
        let is_held =
            |task: &Task| self.tracees.get(&task.tid).is_some_and(|it| it.stop == Some(StopKind::Exiting));
        let held = self.links().filter(|(task, _)| is_held(task) && self.is_ending(task));
        for tid in held.map(|(task, _)| task.tid).collect::<Vec<_>>() {
            if self.link(tid).and_then(|link| link.stop.take()).is_some() {
                Stopped { tid }.resume();
            }
        }
    }

    /// Call for a dead thread, until it returns true. The thread may then be reaped.
    pub(in crate::kernel::tracer) fn end_tracing(&mut self, task: &Arc<Task>, wait_status: i32) -> bool {
        if let Some(link) = self.end_link(task.tid) {
            self.report_exit(link.debugger, task, wait_status);
        }
        if task.process.is_watched.load(SeqCst) {
            self.release_tracees(task.tid);
        }
        !self.exits.iter().any(|exit| exit.keeps(task)) || self.is_ending(task)
    }

    pub(super) fn release_tracees(&mut self, debugger: Pid) {
        self.exits.retain(|exit| exit.debugger.tid != debugger);
        let own = self.links().filter(|(_, link)| link.debugger.tid == debugger);
        for (tid, pid, options) in
            own.map(|(task, link)| (task.tid, task.pid(), link.options)).collect::<Vec<_>>()
        {
            if options & libc::PTRACE_O_EXITKILL != 0 {
                kill(pid);
            }
            // The wait for a stop takes its signal.
            self.detach(tid, |stop| match stop.report {
                Report::Signal(_) if stop.was_waited_for => Next::Deliver(0),
                _ => stop.next,
            });
        }
    }
}
