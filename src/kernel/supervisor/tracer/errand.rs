//! Makes a thread read from a socket that only it holds, and then make its own call again.
//!
//! The read is a direct call with the thread's own rights. Any stop that is not a step of it calls it off.

use crate::host::ptrace::{StopKind, Stopped};
use crate::kernel::arch::{ERESTARTNOINTR, Registers};
use crate::kernel::syscalls::Read;

pub struct Errand {
    read: Read,
    /// Those of its own call, once it has been sent.
    own: Option<Registers>,
    is_reading: bool,
}

pub enum Step {
    /// The thread is to be resumed until its next syscall stop.
    Next(Box<Errand>),
    Done,
    /// The stop has still to be dealt with.
    CalledOff,
}

impl Errand {
    /// For a thread that is on its way out of its own call.
    pub fn new(read: Read) -> Box<Self> {
        Box::new(Self { read, own: None, is_reading: false })
    }

    pub fn on_stop(mut self: Box<Self>, stopped: &Stopped, kind: StopKind) -> Step {
        let Some(mut own) = self.own else {
            self.own = (kind == StopKind::Paused).then(|| self.send(stopped)).flatten();
            return if self.own.is_some() { Step::Next(self) } else { Step::CalledOff };
        };
        let step = match kind {
            // The policy watches `recvfrom`, but this one is not the guest's.
            StopKind::Seccomp => return Step::Next(self),
            // The stop on entering a call looks like the one on leaving it.
            StopKind::SyscallExit if !std::mem::replace(&mut self.is_reading, true) => {
                return Step::Next(self);
            }
            StopKind::SyscallExit => {
                _ = stopped.registers().map(|registers| self.read.result.set(registers.result()));
                Step::Done
            }
            _ => Step::CalledOff,
        };
        own.rewind();
        _ = stopped.set_registers(&own);
        step
    }

    fn send(&self, stopped: &Stopped) -> Option<Registers> {
        let own = stopped.registers().ok().filter(|own| own.result() == ERESTARTNOINTR)?;
        let (buffer, size) = self.read.buffer.unwrap_or((own.spare_stack_byte(), 1));
        let mut registers = own;
        registers.set_call_number(libc::SYS_recvfrom);
        registers.set_args([
            self.read.fd as u64,
            buffer,
            size,
            (self.read.flags | libc::MSG_DONTWAIT) as u64,
            0,
            0,
        ]);
        stopped.set_registers(&registers).ok().map(|()| own)
    }
}
