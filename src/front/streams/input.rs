//! Feeds the guest's standard input, taking from the caller's only what the guest really reads.
//!
//! That keeps `while read line; do fumehood run …; done < list` working. A file is read without moving its
//! offset, and a pipe is peeked into with `tee`. From a terminal or a socket nothing can be put back.

use std::io::{self, IsTerminal, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, tee};

use super::CHUNK;
use super::port::{Port, is_transient};
use super::terminal::{Escape, in_foreground};
use crate::front::watch::{Ready, Watch};
use crate::host::streams::unread_bytes;

/// A pipe of one page is writable only when it is empty, which tells that the guest has read it all.
const PAGE: usize = 4096;
/// A guest that has read this much is streaming, and gets whole chunks at the price of reading ahead.
const PEEK_LIMIT: u64 = 1 << 20;
/// Nothing tells a process that it has been brought to the foreground.
const BACKGROUND_RETRY: Duration = Duration::from_millis(250);
/// Ctrl-D ends the input only at the start of a line. Elsewhere it hands over the line so far.
const END_AFTER_LINE: &[u8] = b"\x04";
const END_WITHIN_LINE: &[u8] = b"\x04\x04";

pub struct Input {
    source: Port,
    /// Closed at the end of the input.
    guest: Option<Port>,
    /// The guest's end of its pipe, kept to see how much it left unread.
    guest_end: Option<OwnedFd>,
    manner: Manner,
    pending: Vec<u8>,
    /// Bytes that the guest's end has taken.
    sent: u64,
    escape: Option<Escape>,
    /// What is typed into a pty at the end of the input, since a pty cannot be half closed.
    end_keys: Option<&'static [u8]>,
}

enum Manner {
    File {
        start: u64,
    },
    /// The first `lent` bytes of the source have been copied to the guest, and not yet taken.
    Peek {
        lent: usize,
    },
    Terminal {
        retry: Option<Instant>,
    },
    Copy,
}

impl Input {
    pub fn through_pipe(source: Port, guest: Port, guest_end: OwnedFd) -> io::Result<Self> {
        let kind = source.file().metadata()?.file_type();
        let manner = if kind.is_fifo() && fcntl(&guest, FcntlArg::F_SETPIPE_SZ(PAGE as i32)).is_ok() {
            Manner::Peek { lent: 0 }
        } else if source.file().is_terminal() {
            Manner::Terminal { retry: None }
        } else if let (true, Ok(start)) = (kind.is_file(), source.file().stream_position()) {
            Manner::File { start }
        } else {
            Manner::Copy
        };
        let mut input = Self::new(source, guest, manner);
        input.guest_end = Some(guest_end);
        Ok(input)
    }

    /// From the user's own terminal.
    pub fn through_pty(source: Port, master: Port) -> Self {
        let mut input = Self::new(source, master, Manner::Terminal { retry: None });
        input.escape = Some(Escape::default());
        input
    }

    /// From any source, whose end is typed too.
    pub fn typed_into_pty(source: Port, master: Port) -> Self {
        let manner =
            if source.file().is_terminal() { Manner::Terminal { retry: None } } else { Manner::Copy };
        let mut input = Self::new(source, master, manner);
        input.end_keys = Some(END_AFTER_LINE);
        input
    }

    fn new(source: Port, guest: Port, manner: Manner) -> Self {
        let (guest_end, pending, sent, escape, end_keys) = Default::default();
        Self { source, guest: Some(guest), guest_end, manner, pending, sent, escape, end_keys }
    }

    /// Whether the user has typed the keys that end a run.
    pub fn escaped(&self) -> bool {
        self.escape.as_ref().is_some_and(Escape::is_complete)
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        let Some(guest) = &self.guest else { return };
        match self.manner {
            Manner::Peek { lent: 1.. } => watch.writable(guest.as_fd()),
            _ if !self.pending.is_empty() => watch.writable(guest.as_fd()),
            Manner::Terminal { retry: retry @ Some(_) } => watch.until(retry),
            _ => watch.readable(self.source.as_fd()),
        }
    }

    pub fn advance(&mut self, ready: &Ready) {
        let Some(guest) = &self.guest else { return };
        let (guest_ready, source_ready) = (ready.has(guest), ready.has(&self.source));
        let open = match &mut self.manner {
            _ if ready.is_broken(guest) => Ok(false),
            Manner::Peek { lent } if guest_ready || source_ready => {
                let read = std::mem::take(lent);
                self.discard(read);
                self.peek()
            }
            Manner::Terminal { retry } if self.pending.is_empty() && !in_foreground(self.source.as_fd()) => {
                *retry = Some(Instant::now() + BACKGROUND_RETRY);
                Ok(true)
            }
            Manner::Terminal { retry } if retry.is_some() => {
                *retry = None;
                Ok(true)
            }
            _ if guest_ready || source_ready => self.copy(),
            _ => Ok(true),
        };
        if !open.unwrap_or_else(|error| is_transient(&error)) {
            self.guest = None;
        }
    }

    /// Lends the guest the next page. Returns whether there may be more.
    fn peek(&mut self) -> io::Result<bool> {
        let Some(guest) = &self.guest else { return Ok(false) };
        if self.sent >= PEEK_LIMIT {
            // Failing only costs speed.
            let _ = fcntl(guest, FcntlArg::F_SETPIPE_SZ(CHUNK as i32));
            self.manner = Manner::Copy;
            return Ok(true);
        }
        let lent = tee(&self.source, guest, PAGE, SpliceFFlags::SPLICE_F_NONBLOCK);
        if lent == Err(Errno::EAGAIN) && unread_bytes(guest.as_fd())? > 0 {
            // The guest has filled its own pipe. Copying waits for room, where peeking would spin.
            self.manner = Manner::Copy;
        }
        let lent = lent?;
        self.sent += lent as u64;
        self.manner = Manner::Peek { lent };
        Ok(lent > 0)
    }

    /// Returns whether there may be more.
    fn copy(&mut self) -> io::Result<bool> {
        let Some(guest) = &self.guest else { return Ok(false) };
        if self.pending.is_empty() {
            let mut chunk = [0; CHUNK];
            let count = match self.manner {
                Manner::File { start } => self.source.file().read_at(&mut chunk, start + self.sent)?,
                _ => self.source.read(&mut chunk)?,
            };
            self.pending.extend_from_slice(&chunk[..count]);
            match (self.pending.last(), &mut self.end_keys) {
                (None, None) => return Ok(false),
                (None, keys) => self.pending.extend(keys.take().unwrap_or_default()),
                (Some(b'\n' | b'\r'), Some(keys)) => *keys = END_AFTER_LINE,
                (Some(_), Some(keys)) => *keys = END_WITHIN_LINE,
                (Some(_), None) => {}
            }
            if let Some(escape) = &mut self.escape {
                escape.see(&self.pending);
            }
        }
        let count = guest.write(&self.pending)?;
        self.pending.drain(..count);
        self.sent += count as u64;
        Ok(true)
    }

    /// Takes from the source pipe at most a page that the guest has read.
    fn discard(&self, count: usize) {
        if count > 0 {
            // If this fails, another reader has taken them already.
            let _ = self.source.read(&mut [0; PAGE][..count]);
        }
    }
}

impl Drop for Input {
    /// Leaves the source just after the last byte that the guest read.
    fn drop(&mut self) {
        let Some(Ok(unread)) = self.guest_end.as_ref().map(|end| unread_bytes(end.as_fd())) else { return };
        match self.manner {
            Manner::Peek { lent } => self.discard(lent.saturating_sub(unread)),
            Manner::File { start } if self.sent > unread as u64 => {
                let _ = self.source.file().seek(SeekFrom::Start(start + self.sent - unread as u64));
            }
            _ => {}
        }
    }
}
