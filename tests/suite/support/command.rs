//! Commands that cannot outlive their time limit or their test.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::scratch::hand_over;
use super::{Host, is_root};

/// Generous, because it only turns a hang into a failure. An emulated machine multiplies it by `SLOWDOWN`.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const OUTPUT_LIMIT: usize = 256 << 20;
const STDOUT: usize = 0;
const STDERR: usize = 1;

/// A command with a small fixed environment, not yet started.
#[must_use]
pub struct Cmd {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    wrapper: Vec<String>,
    directory: PathBuf,
    host: Host,
    input: Vec<u8>,
    limit: Duration,
}

impl Cmd {
    pub(super) fn new(program: &OsStr, directory: &Path) -> Self {
        let (args, env, wrapper, input) = Default::default();
        let (program, directory) = (program.to_owned(), directory.to_owned());
        let limit = TIME_LIMIT * std::env::var("SLOWDOWN").map_or(1, |factor| factor.parse().unwrap());
        let command = Cmd { program, args, env, wrapper, directory, host: Host::AsIs, input, limit };
        command.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("LANG", "C.UTF-8")
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets a variable in the environment.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Chooses the host to imitate.
    pub fn on(self, host: Host) -> Self {
        Cmd { host, ..self }
    }

    /// Starts the command through another, such as `prlimit` or `setsid`, before any rights are given up.
    pub fn under(self, wrapper: &[&str]) -> Self {
        Cmd { wrapper: wrapper.iter().map(ToString::to_string).collect(), ..self }
    }

    /// What [`Cmd::output`] feeds to standard input.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Cmd { input: input.into(), ..self }
    }

    /// Replaces the outer time limit, after which the command is killed and the test fails.
    pub fn limit(self, limit: Duration) -> Self {
        Cmd { limit, ..self }
    }

    /// Runs the command to its end.
    #[track_caller]
    pub fn output(mut self) -> Output {
        let input = std::mem::take(&mut self.input);
        let mut running = self.spawn();
        let mut stdin = running.stdin.take().unwrap();
        // The command need not read it all.
        thread::spawn(move || stdin.write_all(&input));
        running.wait()
    }

    /// Starts the command, with a pipe for each standard stream.
    pub fn spawn(self) -> Running {
        self.spawn_with(|_| ())
    }

    /// Starts the command after `adjust` has, for instance, given it other streams.
    pub fn spawn_with(self, adjust: impl FnOnce(&mut Command)) -> Running {
        match self.host.new_identity() {
            Some(id) => hand_over(&self.directory, id),
            None if is_root() && self.directory.metadata().unwrap().uid() != 0 => {
                hand_over(&self.directory, 0)
            }
            None => {}
        }
        let description = format!("{:?} {:?} on {:?}", self.program, self.args, self.host);
        let mut command = self.host.command(&self.program);
        if let [wrapper, args @ ..] = &self.wrapper[..] {
            let inner = std::mem::replace(&mut command, Command::new(wrapper));
            command.args(args).arg(inner.get_program()).args(inner.get_args());
        }
        command.args(self.args).env_clear().envs(self.env).current_dir(self.directory);
        adjust(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {description}: {error}"));

        let (sender, chunks) = sync_channel(16);
        forward(child.stdout.take(), STDOUT, sender.clone());
        forward(child.stderr.take(), STDERR, sender);
        let (stdin, deadline) = (child.stdin.take(), Instant::now() + self.limit);
        Running { child, stdin, chunks, streams: Default::default(), deadline, description }
    }
}

fn forward(pipe: Option<impl Read + Send + 'static>, stream: usize, sender: SyncSender<(usize, Vec<u8>)>) {
    let Some(mut pipe) = pipe else { return };
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = pipe.read(&mut buffer) {
            if sender.send((stream, buffer[..count].to_vec())).is_err() {
                break;
            }
        }
    });
}

/// A started command, killed when dropped.
pub struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
    chunks: Receiver<(usize, Vec<u8>)>,
    streams: [Vec<u8>; 2],
    deadline: Instant,
    description: String,
}

impl Running {
    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal to the process.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    /// Writes to standard input.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.stdin.as_mut().expect("standard input is a pipe").write_all(input.as_ref()).unwrap();
    }

    /// Waits until standard output holds `text`, and returns all of it so far.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        if !self.prints(text) {
            self.fail(&format!("ended without printing {text:?}"));
        }
        self.text(STDOUT)
    }

    /// Waits until standard output holds `text`, or has ended without it.
    #[track_caller]
    pub fn prints(&mut self, text: &str) -> bool {
        while !self.text(STDOUT).contains(text) {
            if !self.receive() {
                return false;
            }
        }
        true
    }

    /// Closes standard input, then waits for the process and the end of its output.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.stdin = None;
        while self.receive() {}
        let status = loop {
            match self.child.try_wait().unwrap() {
                Some(status) => break status,
                None if Instant::now() > self.deadline => self.fail("ran out of time"),
                None => thread::sleep(Duration::from_millis(1)),
            }
        };
        Output {
            code: status.code(),
            signal: status.signal(),
            stdout: self.text(STDOUT),
            stderr: self.text(STDERR),
            stdout_bytes: std::mem::take(&mut self.streams[STDOUT]),
            description: std::mem::take(&mut self.description),
        }
    }

    /// Takes in the next chunk of output, unless both streams have ended.
    #[track_caller]
    fn receive(&mut self) -> bool {
        let Some(left) = self.deadline.checked_duration_since(Instant::now()) else {
            self.fail("ran out of time")
        };
        match self.chunks.recv_timeout(left) {
            Ok((stream, _)) if self.streams[stream].len() > OUTPUT_LIMIT => self.fail("printed too much"),
            Ok((stream, chunk)) => self.streams[stream].extend(chunk),
            Err(RecvTimeoutError::Timeout) => self.fail("ran out of time"),
            Err(RecvTimeoutError::Disconnected) => return false,
        }
        true
    }

    fn text(&self, stream: usize) -> String {
        String::from_utf8_lossy(&self.streams[stream]).into_owned()
    }

    #[track_caller]
    fn fail(&self, why: &str) -> ! {
        panic!("{} {why}\n{}", self.description, Tails(&self.text(STDOUT), &self.text(STDERR)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if the process has already ended.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// How a command ended and what it printed.
#[must_use]
pub struct Output {
    /// The exit status, unless a signal ended the process.
    pub code: Option<i32>,
    /// The signal that ended the process.
    pub signal: Option<i32>,
    /// Standard output, as text.
    pub stdout: String,
    /// Standard error, as text.
    pub stderr: String,
    /// Standard output, exactly.
    pub stdout_bytes: Vec<u8>,
    description: String,
}

impl Output {
    /// Asserts that the exit status is 0, and returns standard output.
    #[track_caller]
    pub fn success(&self) -> &str {
        &self.exits(0).stdout
    }

    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert!(self.code == Some(code), "expected exit status {code} from {self:?}");
        self
    }

    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn complains(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error from {self:?}");
        self
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Output { description, code, signal, stdout, stderr, .. } = self;
        write!(f, "{description}: status {code:?}, signal {signal:?}\n{}", Tails(stdout, stderr))
    }
}

/// The ends of standard output and standard error.
struct Tails<'a>(&'a str, &'a str);

impl fmt::Display for Tails<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, text) in [("stdout", self.0), ("stderr", self.1)] {
            writeln!(
                f,
                "--- {name}\n{}",
                &text[text.floor_char_boundary(text.len().saturating_sub(2000))..]
            )?;
        }
        Ok(())
    }
}
