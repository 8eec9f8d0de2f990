//! Makes a thread read one byte from a socket, and then make its own call again.
//!
//! Only the guest holds the end of a listener from which its token can be read. The read is a direct
//! call with the thread's own rights. Any stop that is not a step of it calls the errand off.

use std::os::fd::RawFd;

use crate::host::ptrace::{StopKind, Stopped};
use crate::host::registers::{Registers, restart};

#[derive(Clone, Copy)]
pub enum Errand {
    /// The thread is on its way out of its own call.
    Ordered(RawFd),
    /// With the registers of its own call.
    Sent(Registers),
    Reading(Registers),
}

pub enum Step {
    /// The thread is to be resumed until its next syscall stop.
    Next(Errand),
    Done,
    /// The stop has still to be dealt with.
    CalledOff,
}

impl Errand {
    pub fn on_stop(self, stopped: &Stopped, kind: StopKind) -> Step {
        match (self, kind) {
            (Self::Ordered(fd), StopKind::Paused) => send(stopped, fd).map_or(Step::CalledOff, Step::Next),
            (Self::Ordered(_), _) => Step::CalledOff,
            // The stop on entering a call looks like the one on leaving it.
            (Self::Sent(own), StopKind::SyscallExit) => Step::Next(Self::Reading(own)),
            // The policy watches `recvfrom`, but this one is not the guest's.
            (Self::Reading(_), StopKind::Seccomp) => Step::Next(self),
            (Self::Sent(mut own) | Self::Reading(mut own), _) => {
                own.rewind();
                _ = stopped.set_registers(&own);
                if kind == StopKind::SyscallExit { Step::Done } else { Step::CalledOff }
            }
        }
    }
}

fn send(stopped: &Stopped, fd: RawFd) -> Option<Errand> {
    let own = stopped.registers().ok().filter(|own| own.result() == restart::ALWAYS)?;
    let mut registers = own;
    registers.set_call_number(libc::SYS_recvfrom);
    registers.set_args([fd as u64, own.spare_stack_byte(), 1, libc::MSG_DONTWAIT as u64, 0, 0]);
    stopped.set_registers(&registers).ok().map(|()| Errand::Sent(own))
}
