//! The user's terminal, while the guest has a pty of its own.

use std::io::{self, stdin};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::host::streams::{copy_window_size, open_pty};

/// Puts the terminal on standard input back as it was when dropped.
pub struct Terminal {
    master: OwnedFd,
    /// The settings to go back to, while the terminal is raw.
    cooked: Option<Termios>,
}

impl Terminal {
    /// Also returns the slave of a pty that is set up like the user's terminal.
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let (master, slave) = open_pty()?;
        // In the background, the settings are those of a shell's line editor.
        if in_foreground(stdin().as_fd()) {
            tcsetattr(&slave, SetArg::TCSANOW, &tcgetattr(stdin())?)?;
        }
        let mut terminal = Self { master, cooked: None };
        terminal.refresh();
        Ok((terminal, slave))
    }

    pub fn master(&self) -> io::Result<OwnedFd> {
        self.master.try_clone()
    }

    /// Makes the terminal raw as soon as that is ours to do.
    pub fn claim(&mut self) {
        if self.cooked.is_none() && in_foreground(stdin().as_fd()) {
            self.refresh();
        }
    }

    /// Catches up with a new window size, or with what a shell did while this process was stopped.
    /// A terminal that refuses has hung up, and SIGHUP follows.
    pub fn refresh(&mut self) {
        let _ = copy_window_size(stdin().as_fd(), self.master.as_fd());
        if !in_foreground(stdin().as_fd()) {
            self.cooked = None;
        } else if let Ok(mut settings) = tcgetattr(stdin()) {
            self.cooked.get_or_insert_with(|| settings.clone());
            cfmakeraw(&mut settings);
            let _ = tcsetattr(stdin(), SetArg::TCSANOW, &settings);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(cooked) = self.cooked.as_ref().filter(|_| in_foreground(stdin().as_fd())) {
            let _ = tcsetattr(stdin(), SetArg::TCSANOW, cooked);
        }
    }
}

/// Whether this process may read and set `terminal` without being stopped for it.
pub fn in_foreground(terminal: BorrowedFd) -> bool {
    // Job control applies to the controlling terminal alone.
    tcgetpgrp(terminal).map_or(true, |group| group == getpgrp())
}

/// Looks for Ctrl-] three times in a row: the way out from a guest that ignores Ctrl-C.
#[derive(Default)]
pub struct Escape {
    presses: u8,
}

impl Escape {
    const KEY: u8 = 0x1d;

    pub fn see(&mut self, typed: &[u8]) {
        for &key in typed {
            if !self.is_complete() {
                self.presses = if key == Self::KEY { self.presses + 1 } else { 0 };
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.presses == 3
    }
}
