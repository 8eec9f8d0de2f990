//! The builder of commands.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::front::remote::{JobRemote, Remote};
use crate::front::{Destination, Launch, Pty, Source, WindowSize, Wiring};
use crate::{Child, Error, Output, Policy, Result, Status, Stdio, Wait};

/// A command to run in a sandbox: a new one of its own, or an open [`Sandbox`](crate::Sandbox).
///
/// ```
/// use std::time::Duration;
/// use fumehood::{Command, Outcome};
///
/// let output = Command::new("sh")
///     .args(["-c", "echo $GREETING; sleep 60"])
///     .env("GREETING", "hello")
///     .timeout(Duration::from_secs(5))
///     .output()?;
/// assert_eq!(output.stdout, b"hello\n");
/// assert_eq!(output.status.outcome, Outcome::Timeout);
/// # Ok::<(), fumehood::Error>(())
/// ```
#[derive(Debug)]
pub struct Command {
    place: Place,
    argv: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    cwd: Option<PathBuf>,
    timeout: Option<Duration>,
    stdin: Option<Input>,
    stdout: Option<Stdio>,
    stderr: Option<Stdio>,
    pty: Pty,
    /// In place of the policy's.
    pub(crate) wait: Option<Wait>,
    /// Its output has the limit of captured output, wherever it goes.
    pub(crate) is_captured: bool,
    /// The image's entrypoint and command apply, even in an open sandbox.
    is_main: bool,
}

#[derive(Debug)]
pub(super) enum Place {
    Fresh(Box<Policy>),
    Open(Remote),
}

/// The caller's ends of the streams that are piped.
type Pipes = (Option<io::PipeWriter>, Option<io::PipeReader>, Option<io::PipeReader>);

#[derive(Debug)]
enum Input {
    Stream(Stdio),
    Bytes(Vec<u8>),
}

impl Command {
    /// A command for a new sandbox with the default [`Policy`]. `program` is looked up on the guest's `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::with_policy(program, Policy::default())
    }

    /// A command for a new sandbox with the given policy.
    pub fn with_policy(program: impl AsRef<OsStr>, policy: Policy) -> Self {
        Self::at(Place::Fresh(Box::new(policy)), program.as_ref())
    }

    /// The command that the policy itself holds, or else its image, for a new sandbox. Fails if it holds none.
    ///
    /// ```
    /// let policy = fumehood::Policy::from_toml("command = ['echo', 'hello']")?;
    /// assert_eq!(fumehood::Command::from_policy(policy)?.output()?.stdout, b"hello\n");
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn from_policy(policy: Policy) -> Result<Self> {
        let words = policy.command_or(&[])?;
        Ok(Self::with_policy("", policy).into_main(words))
    }

    /// Makes it the command for which its sandbox was made. `words` may be empty if there is an image.
    pub(crate) fn into_main(self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self { argv: words.into_iter().map(|word| word.as_ref().into()).collect(), is_main: true, ..self }
    }

    pub(super) fn at(place: Place, program: &OsStr) -> Self {
        let (argv, env) = (vec![program.into()], BTreeMap::new());
        let (cwd, timeout, stdin, stdout, stderr, wait, is_captured, is_main) = Default::default();
        Self {
            place,
            argv,
            env,
            cwd,
            timeout,
            stdin,
            stdout,
            stderr,
            pty: Pty::Never,
            wait,
            is_captured,
            is_main,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        self.argv.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable, on top of the policy's environment.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Sets the working directory: a guest path, which if relative starts from the policy's.
    pub fn current_dir(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.cwd = Some(path.as_ref().into());
        self
    }

    /// Kills the command after this long, in place of the policy's timeout.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self
    }

    /// Connects standard input. By default it is empty.
    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.stdin = Some(Input::Stream(stream.into()));
        self
    }

    /// Gives these bytes as standard input.
    ///
    /// ```
    /// let output = fumehood::Command::new("wc").arg("-c").input("four").output()?;
    /// assert_eq!(output.stdout, b"4\n");
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn input(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        self.stdin = Some(Input::Bytes(bytes.into()));
        self
    }

    /// Connects standard output. By default [`output`](Self::output) captures it, and the others inherit it.
    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.stdout = Some(stream.into());
        self
    }

    /// Connects standard error, whose default is that of [`stdout`](Self::stdout).
    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.stderr = Some(stream.into());
        self
    }

    /// Gives the command a terminal of this size. Its input is typed into that, with Ctrl-D at the end, and all
    /// that it writes goes to [`stdout`](Self::stdout).
    ///
    /// ```
    /// let output = fumehood::Command::new("stty").arg("size").pty(24, 80).output()?;
    /// assert_eq!(output.stdout, b"24 80\r\n");
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn pty(&mut self, rows: u16, columns: u16) -> &mut Self {
        self.pty = Pty::Sized(WindowSize { rows, columns });
        self
    }

    /// Starts the command and returns at once. If it cannot be run, [`Child::wait`] says why.
    pub fn spawn(&mut self) -> Result<Child> {
        self.start(false)
    }

    /// Runs the command to its end.
    ///
    /// ```
    /// use fumehood::{Command, ErrorKind, Outcome};
    ///
    /// assert_eq!(Command::new("false").status()?.outcome, Outcome::Exited(1));
    /// assert_eq!(Command::new("no-such-program").status().unwrap_err().kind(), ErrorKind::NotFound);
    /// # Ok::<(), fumehood::Error>(())
    /// ```
    pub fn status(&mut self) -> Result<Status> {
        let mut child = self.spawn()?;
        (child.stdout, child.stderr) = (None, None);
        child.wait()
    }

    /// Runs the command to its end and collects what it writes.
    ///
    /// If the policy has no limit on output, 256 MiB is the limit.
    pub fn output(&mut self) -> Result<Output> {
        self.start(true)?.into_output()
    }

    /// With `capture`, output that has no other place to go is kept for [`Child::into_output`].
    pub(crate) fn start(&self, capture: bool) -> Result<Child> {
        let ((launch, (stdin, stdout, stderr)), (reply, pid)) = (self.prepare(capture)?, mpsc::channel());
        let launch = Launch { pid_reply: Some(reply), ..launch };
        let (job, promise) = match &self.place {
            Place::Fresh(policy) => Remote::once(policy, launch)?,
            Place::Open(remote) => remote.start(launch),
        };
        Ok(Child { stdin, stdout, stderr, job, pid, promise, ending: None })
    }

    /// Like [`output`](Self::output), with the precondition of [`Remote::once_here`].
    pub(crate) fn output_steered(&self, starting: impl FnOnce(JobRemote)) -> Result<Output> {
        if let Place::Fresh(policy) = &self.place {
            let (launch, _) = self.prepare(true)?;
            return Remote::once_here(policy, launch, starting);
        }
        let child = self.start(true)?;
        starting(child.job.clone());
        child.into_output()
    }

    fn prepare(&self, capture: bool) -> Result<(Launch, Pipes)> {
        if let Some(name) =
            self.env.keys().find(|name| name.is_empty() || name.as_encoded_bytes().contains(&b'='))
        {
            return Err(Error::new(format_args!("{name:?} cannot be the name of a variable")));
        }
        let (source, stdin) = match &self.stdin {
            None => (Source::Empty, None),
            Some(Input::Stream(stream)) => stream.source()?,
            Some(Input::Bytes(bytes)) => (Source::Relayed(file_of(bytes)?), None),
        };
        let (to_stdout, stdout) = destination(self.stdout.as_ref(), capture, io::stdout())?;
        let (to_stderr, stderr) = destination(self.stderr.as_ref(), capture, io::stderr())?;
        let is_kept = [&to_stdout, &to_stderr].iter().any(|to| matches!(to, Destination::Memory));
        let wiring = Wiring::Relayed { stdin: source, stdout: to_stdout, stderr: to_stderr, pty: self.pty };
        let launch = Launch {
            env: self.env.clone(),
            cwd: self.cwd.clone(),
            timeout: self.timeout,
            wait: self.wait,
            is_main: self.is_main,
            is_captured: self.is_captured || is_kept,
            ..Launch::new(self.argv.clone(), wiring)
        };
        Ok((launch, (stdin, stdout, stderr)))
    }
}

fn destination(
    stream: Option<&Stdio>,
    capture: bool,
    own: impl std::os::fd::AsFd,
) -> io::Result<(Destination, Option<io::PipeReader>)> {
    if capture && stream.is_none_or(Stdio::is_piped) {
        return Ok((Destination::Memory, None));
    }
    stream.unwrap_or(&Stdio::inherit()).destination(own)
}

/// A nameless file that holds `bytes`.
pub(super) fn file_of(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("fumehood", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}
