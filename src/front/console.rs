//! Runs a command on behalf of this whole process: with its streams, its terminal and its signals.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, stderr, stdin, stdout};
use std::os::fd::AsFd;

use super::dispatch::Dispatcher;
use super::remote::{Inbox, MAIN_JOB};
use super::session::Session;
use super::signals::Signals;
use super::{Destination, Launch, Pty, Source, Status, Wiring};
use crate::Result;
use crate::policy::{Policy, Publish};

/// `on_open` is told the published ports before the command starts.
///
/// Precondition: no other thread of the process takes signals. They stay blocked
/// afterwards, so that a late one cannot cost the caller its result.
pub fn run(policy: &Policy, argv: Vec<OsString>, on_open: impl FnOnce(&[Publish])) -> Result<Status> {
    let signals = Signals::catch(policy.lifetime.is_service)?;
    let launch = Launch::new(argv, wiring()?);
    let dispatcher = Dispatcher::open(policy, &launch.argv, Inbox::for_one_command()?)?;
    on_open(&dispatcher.session.published());
    let forward = |session: &mut Session| signals.forward(|steer| session.steer(MAIN_JOB, steer));
    Ok(dispatcher.run_once(launch, Some(signals.as_fd()), &|| signals.check_cancelled(), forward)?.status)
}

/// To this process's own streams.
pub fn wiring() -> io::Result<Wiring> {
    Ok(Wiring::Relayed {
        stdin: Source::Relayed(duplicate(stdin())?),
        stdout: Destination::Relayed(duplicate(stdout())?),
        stderr: Destination::Relayed(duplicate(stderr())?),
        pty: Pty::IfConsole,
    })
}

pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
