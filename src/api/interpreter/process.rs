//! One life of the guest's interpreter: sends it a request, and follows that to its answer.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::wire::{self, Answer, Decoder};
use crate::error::Context;
use crate::front::Steer;
use crate::front::watch::Watch;
use crate::protocol::Recipients;
use crate::{Child, Command, Error, Result};

/// An interrupt goes to the interpreter alone at first, which spares what earlier cells started. `os.system`
/// ignores that one, so the others go to its process group. After the last the interpreter is killed.
const INTERRUPTS: [Recipients; 3] = [Recipients::Main, Recipients::Group, Recipients::Group];
const BETWEEN_INTERRUPTS: Duration = Duration::from_secs(1);
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

/// Takes the index of a stream, 0 for standard output, and bytes of it.
pub type OnOutput<'a> = &'a mut dyn FnMut(usize, &[u8]);

pub struct Process {
    pub child: Child,
    decoders: [Decoder; 2],
    unsent: VecDeque<u8>,
}

/// When a request is interrupted.
pub struct Patience<'a> {
    pub deadline: Option<Instant>,
    /// Once this is readable.
    pub cancel: Option<BorrowedFd<'a>>,
}

pub enum Reply {
    Answered {
        answer: Answer,
        was_interrupted: bool,
    },
    /// It ended before it had taken the request.
    WasGone,
    Died,
    Unresponsive,
    /// What it did, as the rest of a sentence.
    Misbehaved(Error),
}

impl Process {
    /// The first request must be [`wire::modules`].
    pub fn start(command: &Command, marker: &str) -> Result<Self> {
        let mut child = command.start(false)?;
        child.await_start()?;
        let stdin = child.stdin.as_ref().ok_or_else(Error::closed)?;
        fcntl(stdin, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .context("cannot set up the interpreter's input")?;
        Ok(Self { child, decoders: [marker; 2].map(Decoder::new), unsent: VecDeque::new() })
    }

    pub fn ask(&mut self, request: Vec<u8>, patience: Patience, on_output: OnOutput) -> io::Result<Reply> {
        let Patience { mut deadline, mut cancel } = patience;
        let (mut interrupts, mut was_interrupted) = (INTERRUPTS.into_iter(), false);
        self.unsent.extend(request);
        let was_gone = self.send().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe);
        let mut chunks = [Some(0); 2];
        let mut buffers = [[0; 32 << 10]; 2];
        loop {
            for (index, decoder) in self.decoders.iter_mut().enumerate() {
                let bytes = &buffers[index][..chunks[index].unwrap_or(0)];
                if let Err(error) = decoder.feed(bytes, |text| on_output(index, text)) {
                    return Ok(Reply::Misbehaved(error));
                }
            }
            if self.decoders.iter().all(|decoder| decoder.has_ended) {
                let [answer, _] = self.decoders.each_mut().map(Decoder::take_answer);
                let answer = serde_json::from_slice(&answer).map_err(|_| Error::new("sent a damaged answer"));
                return Ok(answer
                    .map_or_else(Reply::Misbehaved, |answer| Reply::Answered { answer, was_interrupted }));
            }
            let is_open = |index: usize| chunks[index].is_some() && !self.decoders[index].has_ended;
            let open = [0, 1].map(is_open);
            if open == [false; 2] {
                return Ok(if was_gone { Reply::WasGone } else { Reply::Died });
            }

            let mut watch = Watch::default();
            let outputs = [&self.child.stdout, &self.child.stderr].map(Option::as_ref);
            let outputs = [0, 1].map(|index| outputs[index].filter(|_| open[index]));
            outputs.iter().flatten().map(AsFd::as_fd).chain(cancel).for_each(|fd| watch.readable(fd));
            self.child
                .stdin
                .iter()
                .filter(|_| !self.unsent.is_empty())
                .for_each(|fd| watch.writable(fd.as_fd()));
            watch.until(deadline);
            let ready = watch.wait()?;
            for (index, pipe) in outputs.into_iter().enumerate() {
                chunks[index] = match pipe.filter(|pipe| ready.has(pipe)) {
                    Some(mut pipe) => Some(pipe.read(&mut buffers[index])?).filter(|count| *count > 0),
                    None => chunks[index].and(Some(0)),
                };
            }

            let now = Instant::now();
            let is_due = cancel.is_some_and(|fd| ready.has(fd)) || deadline.is_some_and(|time| now >= time);
            self.unsent.extend(is_due.then_some(wire::INTERRUPT));
            // If it has died, the outputs end.
            _ = self.send();
            if is_due {
                let Some(to) = interrupts.next() else { return Ok(Reply::Unresponsive) };
                self.child.job.steer(Steer::Signal(libc::SIGINT, Some(to)));
                (deadline, cancel, was_interrupted) = (Some(now + BETWEEN_INTERRUPTS), None, true);
            }
        }
    }

    /// Gives Python a moment to exit by itself, which flushes the files that cells left open.
    pub fn end(mut self) {
        self.child.stdin = None;
        let mut watch = Watch::default();
        self.child.stdout.iter().for_each(|pipe| watch.broken(pipe.as_fd()));
        watch.until(Some(Instant::now() + EXIT_PATIENCE));
        _ = watch.wait();
    }

    /// Writes as much as the pipe takes.
    fn send(&mut self) -> io::Result<()> {
        while let Some(stdin) = self.child.stdin.as_mut().filter(|_| !self.unsent.is_empty()) {
            match stdin.write(self.unsent.as_slices().0) {
                Ok(count) => _ = self.unsent.drain(..count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => {
                    self.unsent.clear();
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}
