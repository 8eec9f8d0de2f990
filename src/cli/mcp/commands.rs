//! Runs a command to its end, and keeps only as much of its output as is shown.

use std::io::Read;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rmcp::model::CallToolResult;

use super::call::Call;
use super::present::{self, MAX_TEXT};
use crate::api::excerpt::Excerpt;
use crate::front::watch::Watch;
use crate::{Command, Error, ErrorKind, Result, Sandbox, Stdio};

pub struct Commands {
    sandbox: Arc<Sandbox>,
    lacks_bash: AtomicBool,
}

impl Commands {
    pub fn new(sandbox: &Arc<Sandbox>) -> Self {
        Self { sandbox: Arc::clone(sandbox), lacks_bash: false.into() }
    }

    /// Gives `start` a command that runs `line` with bash, which models write for, and if that cannot be run, with sh.
    pub fn with_shell<T>(&self, line: &str, start: impl Fn(Command) -> Result<T>) -> Result<T> {
        let start_with = |shell| {
            let mut command = self.sandbox.command(shell);
            command.args(["-c", line]);
            start(command)
        };
        if !self.lacks_bash.load(Relaxed) {
            match start_with("bash") {
                Err(error) if error.kind() == ErrorKind::NotFound => self.lacks_bash.store(true, Relaxed),
                Err(error) if error.kind() == ErrorKind::NotExecutable => {}
                started => return started,
            }
        }
        start_with("sh")
    }

    pub fn run(
        mut command: Command,
        stdin: Option<&str>,
        timeout: Duration,
        call: &Call,
    ) -> Result<CallToolResult> {
        command.timeout(timeout).input(stdin.unwrap_or_default()).is_captured = true;
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut pipes = [child.stdout.take(), child.stderr.take()];
        let (mut excerpts, mut chunk) = ([MAX_TEXT; 2].map(Excerpt::new), vec![0; 64 << 10]);
        while pipes.iter().any(Option::is_some) {
            let mut watch = Watch::default();
            pipes
                .iter()
                .flatten()
                .map(AsFd::as_fd)
                .chain([call.cancelled()])
                .for_each(|fd| watch.readable(fd));
            let ready = watch.wait()?;
            if ready.has(call.cancelled()) {
                // Dropping the child kills it.
                return Err(Error::new("the call was cancelled"));
            }
            for (pipe, excerpt) in pipes.iter_mut().zip(&mut excerpts) {
                let Some(reader) = pipe.as_mut().filter(|reader| ready.has(reader)) else { continue };
                let count = reader.read(&mut chunk)?;
                excerpt.extend(&chunk[..count]);
                call.note_output(&chunk[..count]);
                pipe.take_if(|_| count == 0);
            }
        }
        Ok(present::command(child.wait()?, excerpts))
    }
}
