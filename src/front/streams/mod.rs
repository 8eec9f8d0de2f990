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
use serde::{Deserialize, Serialize};

use self::input::Input;
pub use self::output::Allowance;
use self::output::{Output, Sink};
use self::port::Port;
use self::terminal::Terminal;
use super::evidence::OutputTap;
use super::watch::{Ready, Watch};
use crate::host::streams::{open_pty, set_window_size};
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
pub enum Wiring {
    Relayed {
        stdin: Source,
        stdout: Destination,
        stderr: Destination,
        pty: Pty,
    },
    /// `fumehood exec` has made these, and relays them itself.
    Remote(GuestEnds),
}

/// Whether a job gets a pty.
#[derive(Clone, Copy, Debug)]
pub enum Pty {
    Never,
    /// The streams are the process's own, so it gets one if input and output are terminals.
    IfConsole,
    /// It gets one whatever the streams are. All that it writes goes to `stdout`.
    Sized(WindowSize),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// What a job's first process starts with.
#[derive(Debug, Serialize, Deserialize)]
pub struct GuestEnds {
    pub stdio: [Passed; 3],
    /// Standard input is the slave of a pty.
    pub is_terminal: bool,
}

pub struct Streams {
    input: Option<Input>,
    /// Standard output, then standard error unless both go to one place.
    outputs: Vec<Output>,
    allowance: Allowance,
    terminal: Option<Terminal>,
    /// The master of a [`Pty::Sized`].
    sized_pty: Option<OwnedFd>,
    /// The streams are this process's own, and not made for the job.
    is_console: bool,
}

impl GuestEnds {
    /// So that the guest can reopen them.
    pub fn give_to(&self, uid: u32) -> io::Result<()> {
        self.stdio.iter().try_for_each(|end| fchown(end, Some(uid), None))
    }
}

impl Streams {
    pub fn open(wiring: Wiring, allowance: Allowance) -> io::Result<(Self, GuestEnds)> {
        let is_console = matches!(wiring, Wiring::Relayed { pty: Pty::IfConsole, .. });
        let mut streams =
            Self { input: None, outputs: Vec::new(), allowance, terminal: None, sized_pty: None, is_console };
        let (stdin, stdout, stderr, pty) = match wiring {
            Wiring::Relayed { stdin, stdout, stderr, pty } => (stdin, stdout, stderr, pty),
            Wiring::Remote(ends) => return Ok((streams, ends)),
        };
        // One pipe for both keeps the order of what `2>&1` merges.
        let merged = matches!(pty, Pty::Sized(_)) || stdout.is_same_as(&stderr);
        let both = |slave: OwnedFd| slave.try_clone().map(|copy| (copy, slave));
        let (stdin, stdout) = match (stdin, stdout, pty) {
            (Source::Relayed(keys), Destination::Relayed(screen), Pty::IfConsole)
                if keys.is_terminal() && screen.is_terminal() =>
            {
                both(streams.connect_terminal(keys, screen)?)?
            }
            (source, destination, Pty::Sized(size)) => {
                both(streams.connect_pty(source, destination, size)?)?
            }
            (source, destination, _) => {
                (streams.connect_input(source)?, streams.connect_output(destination)?)
            }
        };
        let stderr = if merged { stdout.try_clone()? } else { streams.connect_output(stderr)? };
        let is_terminal = streams.terminal.is_some() || streams.sized_pty.is_some();
        Ok((streams, GuestEnds { stdio: [stdin, stdout, stderr].map(Passed), is_terminal }))
    }

    fn connect_pty(
        &mut self,
        source: Source,
        destination: Destination,
        size: WindowSize,
    ) -> io::Result<OwnedFd> {
        let (master, slave) = open_pty()?;
        let source = match source {
            Source::Empty => io::pipe()?.0.into(),
            Source::Fresh(reader) => reader,
            Source::Relayed(file) => file.into(),
        };
        let port = || master.try_clone().map(Port::non_blocking);
        self.input = Some(Input::typed_into_pty(Port::for_reading(source)?, port()?));
        self.outputs.push(Output::new(port()?, destination.into_sink()?));
        self.sized_pty = Some(master);
        self.resize(size);
        Ok(slave)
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
        let (reader, writer) = io::pipe()?;
        self.outputs.push(Output::new(own_end(reader)?, destination.into_sink()?));
        Ok(writer.into())
    }

    /// `tap` makes one for each output, which it is told the name of.
    pub fn tap(&mut self, tap: impl Fn(&str) -> OutputTap) {
        let names = ["/dev/stdout", "/dev/stderr"];
        self.outputs.iter_mut().zip(names).for_each(|(output, name)| output.tap = Some(tap(name)));
    }

    pub fn resize(&self, WindowSize { rows, columns }: WindowSize) {
        let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // A master takes any size.
        self.sized_pty.iter().for_each(|master| _ = set_window_size(master.as_fd(), size));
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
        self.outputs.iter_mut().for_each(|output| output.writers_are_gone(!self.is_console));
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
    fn into_sink(self) -> io::Result<Sink> {
        Ok(match self {
            Self::Nowhere => Sink::Nowhere,
            Self::Memory => Sink::Memory(Vec::new()),
            Self::Relayed(file) => Sink::Port(Port::for_writing(file.into())?),
        })
    }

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
