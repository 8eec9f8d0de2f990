//! Runs a server in the sandbox for as long as a command of the user's, on the host, makes use of it.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{self, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{SIGKILL, SIGTERM, SigSet, SigmaskHow, killpg};
use nix::unistd::Pid;

use crate::audit::{Level, printable};
use crate::error::Context;
use crate::{Child, Error, Outcome, Policy, Result, Status};

/// How often the server and the command are looked at.
const INTERVAL: Duration = Duration::from_millis(5);
/// How long the command may go on once the server has ended.
const PATIENCE: Duration = Duration::from_secs(1);

pub const NEVER_LISTENED: &str = "the command ended before it listened, so --drive never ran";

/// For one run.
pub struct Driver<'a> {
    script: &'a str,
    /// How many more calls of `listen` the server has to make.
    unready: Arc<AtomicUsize>,
}

/// How the server ended, and what the command printed.
pub struct Driven {
    /// If it stopped when it was asked to, its outcome is that of the command.
    pub status: Status,
    /// `None` if the server ended before it listened.
    pub output: Option<Vec<u8>>,
}

impl<'a> Driver<'a> {
    /// Makes `policy` tell when the server listens.
    pub fn new(script: &'a str, policy: &mut Policy) -> Result<Self> {
        let ports = BTreeSet::from_iter(policy.network.publish.iter().map(|publish| publish.guest_port));
        if ports.is_empty() {
            return Err(Error::new("--drive runs on the host, and has no way to reach the server")
                .mend("add --publish 0:PORT"));
        }
        let unready = Arc::new(AtomicUsize::new(ports.len()));
        let left = Arc::clone(&unready);
        // To try the port instead would be a client that the server has to deal with.
        *policy = std::mem::take(policy).on_event(Level::Calls, move |event| {
            if event.syscall.as_deref() == Some("listen") && event.succeeded() {
                _ = left.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
            }
        });
        Ok(Self { script, unready })
    }

    pub fn drive(&self, server: &mut Child) -> Result<Driven> {
        while self.unready.load(Relaxed) > 0 {
            if let Some(status) = server.try_wait()? {
                return Ok(Driven { status, output: None });
            }
            sleep(INTERVAL);
        }
        let mut file = tempfile::tempfile().context("cannot keep the output of --drive")?;
        let mut command = process::Command::new("sh");
        command
            .args(["-c", self.script])
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file.try_clone()?);
        for (guest_port, host) in server.ports()? {
            command.env(format!("PORT_{guest_port}"), host.port().to_string());
        }
        // It would inherit the block on the signals that this process waits for.
        let mask = SigSet::empty().thread_swap_mask(SigmaskHow::SIG_SETMASK).context("--drive")?;
        let client = command.process_group(0).spawn();
        mask.thread_set_mask().context("--drive")?;
        let code = await_client(client.context("cannot start --drive")?, server)?;

        let has_ended = server.try_wait()?.is_some();
        server.stop();
        let (mut status, mut output) = (server.wait()?, Vec::new());
        let has_obeyed = [
            Outcome::Exited(0),
            Outcome::Exited(128 + SIGTERM as u8),
            Outcome::Signaled(SIGTERM as i32),
            Outcome::Signaled(SIGKILL as i32),
        ];
        if !has_ended && has_obeyed.contains(&status.outcome) {
            status.outcome = Outcome::Exited(code);
        }
        file.rewind().and_then(|()| file.read_to_end(&mut output))?;
        // These are the shell's own, for a program that it cannot run.
        if let 126 | 127 = code {
            let last_line = output.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
            return Err(Error::new(format_args!("--drive exited with {code}: {}", printable(last_line))));
        }
        Ok(Driven { status, output: Some(output) })
    }
}

/// Returns its exit status. The server's timeout is what bounds it.
fn await_client(mut client: process::Child, server: &mut Child) -> Result<u8> {
    let mut alone = Duration::ZERO;
    loop {
        if let Some(status) = client.try_wait()? {
            return Ok(status.code().map_or(u8::MAX, |code| code as u8));
        }
        if alone >= PATIENCE {
            // It has not been reaped, so the id is still its own.
            _ = killpg(Pid::from_raw(client.id().cast_signed()), SIGKILL);
        }
        sleep(INTERVAL);
        alone += server.try_wait()?.map_or(Duration::ZERO, |_| INTERVAL);
    }
}
