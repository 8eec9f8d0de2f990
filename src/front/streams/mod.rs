//! A job's standard streams. The guest holds only fresh pipes or a fresh pty, and the front relays.

mod input;
mod output;
mod port;
mod terminal;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, fchown};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use self::input::Input;
pub use self::output::Allowance;
use self::output::{Output, Sink};
use self::port::Port;
use self::terminal::Terminal;
use super::watch::{Ready, Watch};
use crate::protocol::Passed;

const CHUNK: usize = 64 << 10;

/// Where a job's input comes from.
#[derive(Debug)]
pub enum Source {
    Empty,
    Relayed(File),
    /// The read end of a pipe that was made for this job.
    Fresh(OwnedFd),
}

/// Where one of a job's outputs goes.
#[derive(Debug)]
pub enum Destination {
    Nowhere,
    Memory,
    Relayed(File),
}

/// How a job is to be connected.
#[derive(Debug)]
pub struct Wiring {
    pub stdin: Source,
    pub stdout: Destination,
    pub stderr: Destination,
    /// These are the process's own streams, so the guest gets a pty if input and output are terminals.
    pub console: bool,
}

pub struct Streams {
    input: Option<Input>,
    /// Standard output, then standard error unless both go to one place.
    outputs: Vec<Output>,
    allowance: Allowance,
    terminal: Option<Terminal>,
}

impl Streams {
    /// Also returns the guest's ends, which are given to `uid` so that it can reopen them.
    pub fn open(wiring: Wiring, allowance: Allowance, uid: Option<u32>) -> io::Result<(Self, [Passed; 3])> {
        let mut streams = Self { input: None, outputs: Vec::new(), allowance, terminal: None };
        // One pipe for both keeps the order of what `2>&1` merges.
        let merged = wiring.stdout.is_same_as(&wiring.stderr);
        let (stdin, stdout) = match (wiring.stdin, wiring.stdout) {
            (Source::Relayed(keys), Destination::Relayed(screen))
                if wiring.console && keys.is_terminal() && screen.is_terminal() =>
            {
                let slave = streams.connect_terminal(keys, screen)?;
                (slave.try_clone()?, slave)
            }
            (source, destination) => (streams.connect_input(source)?, streams.connect_output(destination)?),
        };
        let stderr = if merged { stdout.try_clone()? } else { streams.connect_output(wiring.stderr)? };
        let ends = [stdin, stdout, stderr];
        if uid.is_some() {
            ends.iter().try_for_each(|end| fchown(end, uid, None))?;
        }
        Ok((streams, ends.map(Passed)))
    }

    fn connect_terminal(&mut self, keys: File, screen: File) -> io::Result<OwnedFd> {
        let (terminal, slave) = Terminal::open()?;
        let master = || terminal.master().map(Port::non_blocking);
        self.input = Some(Input::through_pty(Port::for_reading(keys.into())?, master()?));
        self.outputs.push(Output::new(master()?, Sink::Port(Port::for_writing(screen.into())?)));
        self.terminal = Some(terminal);
        Ok(slave)
    }

    fn connect_input(&mut self, source: Source) -> io::Result<OwnedFd> {
        match source {
            Source::Empty => Ok(io::pipe()?.0.into()),
            Source::Fresh(reader) => Ok(reader),
            Source::Relayed(file) => {
                let (reader, writer) = io::pipe()?;
                let source = Port::for_reading(file.into())?;
                self.input = Some(Input::through_pipe(source, own_end(writer)?, reader.try_clone()?.into())?);
                Ok(reader.into())
            }
        }
    }

    fn connect_output(&mut self, destination: Destination) -> io::Result<OwnedFd> {
        let sink = match destination {
            Destination::Nowhere => Sink::Nowhere,
            Destination::Memory => Sink::Memory(Vec::new()),
            Destination::Relayed(file) => Sink::Port(Port::for_writing(file.into())?),
        };
        let (reader, writer) = io::pipe()?;
        self.outputs.push(Output::new(own_end(reader)?, sink));
        Ok(writer.into())
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    pub fn refresh_terminal(&mut self) {
        self.terminal.iter_mut().for_each(Terminal::refresh);
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        self.input.iter().for_each(|input| input.watch(watch));
        self.outputs.iter().for_each(|output| output.watch(watch));
    }

    /// Moves what can be moved. An error means that output was lost.
    pub fn advance(&mut self, ready: &Ready) -> io::Result<()> {
        self.terminal.iter_mut().for_each(Terminal::claim);
        self.input.iter_mut().for_each(|input| input.advance(ready));
        self.outputs
            .iter_mut()
            .map(|output| output.advance(ready, &mut self.allowance))
            .fold(Ok(()), Result::and)
    }

    /// Stops feeding the guest and hands the terminal back once the output has been delivered.
    pub fn guest_is_gone(&mut self) {
        self.input = None;
        self.outputs.iter_mut().for_each(Output::writers_are_gone);
    }

    pub fn is_over_limit(&self) -> bool {
        self.allowance.exceeded
    }

    pub fn user_escaped(&self) -> bool {
        self.input.as_ref().is_some_and(Input::escaped)
    }

    pub fn is_drained(&self) -> bool {
        self.outputs.iter().all(Output::is_done)
    }

    /// What went to [`Destination::Memory`], from standard output and standard error.
    pub fn into_captured(self) -> [Vec<u8>; 2] {
        let mut captured = self.outputs.into_iter().map(Output::into_captured);
        std::array::from_fn(|_| captured.next().unwrap_or_default())
    }
}

impl Destination {
    fn is_same_as(&self, other: &Self) -> bool {
        let identity = |file: &File| file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        matches!((self, other), (Self::Relayed(a), Self::Relayed(b)) if identity(a).is_some_and(|a| Some(a) == identity(b)))
    }
}

/// The front's end of a fresh pipe.
fn own_end(end: impl Into<OwnedFd> + AsFd) -> io::Result<Port> {
    fcntl(&end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(Port::non_blocking(end.into()))
}
