//! Lets an emulated call block without holding a notification, which would hold up signals too.
//!
//! The thread is stopped on its way out of the call and sent into `pause` instead. It runs nothing
//! else, so at its next stop, whatever the cause, its registers are put back as those of an
//! interrupted call. The kernel then restarts that call or fails it with `EINTR`, by its usual rules.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use super::Tracer;
use super::errand::{Errand, Step};
use crate::host::interrupt_timer::InterruptTimer;
use crate::host::notify::Notification;
use crate::host::ptrace::{self, StopKind, Stopped};
use crate::kernel::abi::Pid;
use crate::kernel::arch::{ERESTARTNOINTR, ERESTARTSYS, Registers};
use crate::kernel::syscalls::Sleep;
use crate::kernel::task::Task;

#[derive(Default)]
pub struct Sleepers {
    threads: HashMap<Pid, Sleeper>,
    errands: HashMap<Pid, Box<Errand>>,
    /// Made for the first deadline, and set for the next one.
    alarm: Option<InterruptTimer>,
    next_deadline: Option<Instant>,
}

struct Sleeper {
    sleep: Sleep,
    /// Those of its own call, once it has been sent into `pause`.
    registers: Option<Registers>,
}

impl Sleeper {
    fn is_woken(&self) -> bool {
        self.sleep.waker.is_woken() || self.sleep.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

impl Tracer {
    pub(super) fn begin_sleep(&mut self, notification: Notification, sleep: Sleep) -> io::Result<()> {
        let tid = notification.tid;
        if sleep.deadline.is_some() && self.sleepers.alarm.is_none() {
            self.sleepers.alarm = Some(InterruptTimer::for_this_thread()?);
        }
        let result = if sleep.errand.is_some() { ERESTARTNOINTR } else { ERESTARTSYS };
        if self.tracees.contains_key(&tid) {
            ptrace::interrupt(tid);
            match sleep.errand {
                Some(read) => _ = self.sleepers.errands.insert(tid, Errand::new(read)),
                None => _ = self.sleepers.threads.insert(tid, Sleeper { sleep, registers: None }),
            }
        }
        self.engine.listener.wait().answer(notification, result);
        Ok(())
    }
}

impl Sleepers {
    pub fn is_due(&self) -> bool {
        self.next_deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Stops those who have been woken, and sets the alarm for the rest.
    pub fn rouse(&mut self) {
        self.next_deadline = None;
        for (&tid, sleeper) in &self.threads {
            if !sleeper.is_woken() {
                self.next_deadline = self.next_deadline.into_iter().chain(sleeper.sleep.deadline).min();
            } else if sleeper.registers.is_some() {
                ptrace::interrupt(tid);
            }
        }
        match (&self.alarm, self.next_deadline) {
            (Some(alarm), Some(deadline)) => {
                alarm.fire_after(deadline.saturating_duration_since(Instant::now()))
            }
            (Some(alarm), None) if alarm.is_armed() => alarm.disarm(),
            _ => {}
        }
    }

    pub fn forget(&mut self, tid: Pid) {
        self.threads.remove(&tid);
        self.errands.remove(&tid);
    }

    /// Hands the thread back unless the stop was a step of an errand.
    pub fn run_errand(&mut self, stopped: Stopped, kind: StopKind) -> Option<Stopped> {
        match self.errands.remove(&stopped.tid).map(|errand| errand.on_stop(&stopped, kind)) {
            None | Some(Step::CalledOff) => return Some(stopped),
            Some(Step::Done) => stopped.resume(),
            Some(Step::Next(errand)) => {
                self.errands.insert(stopped.tid, errand);
                stopped.resume_until_exit();
            }
        }
        None
    }

    /// Returns whether the stop was only a step of the sleep, so that the thread is just to go on.
    pub fn on_stop(&mut self, task: &Task, stopped: &Stopped, kind: StopKind) -> bool {
        let Some(sleeper) = self.threads.get_mut(&task.tid) else { return false };
        if kind == StopKind::Seccomp {
            // The policy watches `pause`, but this one is not the guest's.
            return true;
        }
        let own = sleeper.registers.or_else(|| stopped.registers().ok());
        let Some(mut registers) = own.filter(|own| own.result() == ERESTARTSYS) else {
            self.forget(task.tid);
            return false;
        };
        let is_woken = sleeper.is_woken();
        let falls_asleep = kind == StopKind::Paused && !is_woken && sleeper.registers.is_none();
        if falls_asleep {
            sleeper.registers = Some(registers);
            registers.restart_as_pause();
        } else {
            self.forget(task.tid);
        }
        if falls_asleep || is_woken {
            registers.set_result(ERESTARTNOINTR);
        } else {
            task.state.lock().interrupted_at = Some(registers.call_site());
        }
        let _ = stopped.set_registers(&registers);
        falls_asleep
    }
}
