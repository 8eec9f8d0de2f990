//! Runs a command in a named sandbox, with this process's streams and signals.
//!
//! The streams are relayed here, so neither the guest nor the sandbox's owner ever holds the user's terminal.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::Instant;

use super::Client;
use super::messages::{Ended, Exec, Request};
use crate::Result;
use crate::error::Context;
use crate::front::environment::Environment;
use crate::front::job::{ESCAPED, LINGER};
use crate::front::signals::Signals;
use crate::front::streams::{Allowance, Streams};
use crate::front::watch::Watch;
use crate::front::{Outcome, Steer, console};

/// Preconditions: `argv` is not empty, and the process has no other thread.
pub fn exec(name: &str, argv: Vec<OsString>, mut env: Environment, cwd: Option<OsString>) -> Result<Ended> {
    // The command has a limit of its own, so that a look at a service cannot use up the service's.
    let max_output = Client::connect(name)?.describe()?.max_output.unwrap_or(u64::MAX);
    let (client, signals) = (Client::connect(name)?, Signals::catch(false)?);
    let (streams, ends) = Streams::open(console::wiring()?, Allowance::of(max_output))
        .context("cannot set up the standard streams")?;
    if let Some(term) = std::env::var_os("TERM").filter(|_| ends.is_terminal) {
        env.entry("TERM".into()).or_insert(term);
    }
    client.send(&Request::Exec(Exec { argv, env: env.into_iter().collect(), cwd, ends }))?;
    follow(&client, &signals, streams)
}

/// Returning closes the connection, which kills the command if it still runs.
fn follow(client: &Client, signals: &Signals, mut streams: Streams) -> Result<Ended> {
    let killed =
        |why: String| Ended { status: Outcome::Signaled(libc::SIGKILL).status(), explanation: Some(why) };
    let (mut ended, mut is_impatient, mut deadline) = (None, false, None);
    loop {
        let mut watch = Watch::default();
        watch.readable(signals.as_fd());
        ended.is_none().then(|| watch.readable(client.channel.as_fd()));
        watch.until(deadline);
        streams.watch(&mut watch);
        let ready = watch.wait()?;
        signals.forward(|steer| {
            is_impatient |= matches!(steer, Steer::AskToStop(..));
            match steer {
                Steer::RefreshTerminal => streams.refresh_terminal(),
                // If the sandbox is gone, the answer says so.
                _ => _ = client.channel.send(&steer),
            }
        });
        if ready.has(&client.channel) {
            ended = Some(client.receive());
            streams.guest_is_gone();
        }
        streams.advance(&ready).context("cannot write the command's output")?;
        if streams.user_escaped() {
            return Ok(killed(ESCAPED.into()));
        } else if streams.is_over_limit() {
            _ = client.channel.send(&Steer::Kill);
            let why = format!("the command {} (--max-output)", Outcome::Output);
            ended = ended.map(|_| Ok(killed(why)));
        }
        // A reader that has stalled must not keep a user who wants to leave.
        deadline = deadline.or((is_impatient && ended.is_some()).then(|| Instant::now() + LINGER));
        let is_done = streams.is_drained() || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if let Some(ended) = ended.take_if(|_| is_done) {
            return ended;
        }
    }
}
