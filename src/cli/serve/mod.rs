//! `fumehood serve`: one open sandbox behind JSON Lines, for the Python package.

mod commands;
mod interpreters;
mod wire;

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{self, Scope};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use self::commands::Commands;
use self::interpreters::Interpreters;
use self::wire::{Line, Request, answer};
use super::job_format::Bytes;
use super::options::Options;
use super::termination::{Termination, close};
use crate::error::Context;
use crate::front::Steer;
use crate::front::snapshot::Chain;
use crate::host::{rights, streams};
use crate::image::{self, Cache, SILENT};
use crate::{Error, Policy, Result, Sandbox};

const PROTOCOL: u32 = 1;
/// Ends a line that the client did not finish.
const CANCEL: char = '\x18';

#[derive(clap::Args)]
pub struct Args {
    /// The version of the protocol that the client speaks
    #[arg(long)]
    protocol: u32,
    /// An inherited Unix socket, on which the client sends the streams of what it spawns
    #[arg(long, value_name = "FD", hide = true)]
    descriptors: Option<RawFd>,
    /// The snapshot that a `fork` request gave. The options are those of the sandbox that was forked
    #[arg(long, value_name = "DIR", hide = true)]
    fork_of: Option<PathBuf>,
    /// The sandbox is made for one command, to which the image's entrypoint applies
    #[arg(long, hide = true)]
    one_command: bool,
    #[command(flatten)]
    options: Options,
}

struct Server {
    sandbox: Arc<Sandbox>,
    descriptors: Option<OwnedFd>,
    commands: Commands,
    interpreters: Interpreters,
    /// The snapshots that forks are about to open, by request.
    forks: Mutex<HashMap<u64, Chain>>,
    is_for_one_command: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.protocol != PROTOCOL {
        return Err(Error::new("the client and this binary are of different releases").mend("reinstall them"));
    }
    // The end of the input does not show that the owner has gone, since the owner's forks may hold the pipe.
    nix::sys::prctl::set_pdeathsig(Signal::SIGTERM).context("cannot follow the parent process")?;
    let policy = policy_of(&args)?;
    let termination = Termination::defer()?;
    let server = Server::open(&args, policy)?;
    let sandbox = server.sandbox.clone();
    termination.on_signal(move || close(&sandbox))?;
    // Each running command takes a few. The guest has inherited the old limit by now.
    _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
    let ports = server.sandbox.ports()?.into_iter().map(|(guest, host)| (guest, host.port()));
    answer(0, Ok(json!({ "ports": ports.collect::<Vec<_>>() })));
    thread::scope(|scope| {
        let listened = server.listen(scope);
        server.interpreters.close();
        listened.and(close(&server.sandbox))
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Pulls the image while a signal can still end the process.
fn policy_of(args: &Args) -> Result<Policy> {
    let policy =
        args.options.server_policy(&[io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
    let policy = args.fork_of.as_ref().map(|snapshot| policy.for_fork(snapshot)).unwrap_or(policy);
    if let Some(reference) = &policy.base.image {
        image::find(&Cache::locate()?, reference, SILENT)?;
    }
    Ok(policy)
}

impl Server {
    fn open(args: &Args, policy: Policy) -> Result<Self> {
        let descriptors = args.descriptors.map(streams::duplicate_inherited).transpose()?;
        let commands = Commands::default();
        let sandbox = Arc::new(Sandbox::new(&commands.listen(policy))?);
        let (interpreters, forks) = Default::default();
        Ok(Self { sandbox, descriptors, commands, interpreters, forks, is_for_one_command: args.one_command })
    }

    fn listen<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<()> {
        for line in io::stdin().lock().lines() {
            let Some(line) = Some(line?).filter(|line| !line.ends_with(CANCEL)) else { continue };
            let Line { id, request } = serde_json::from_str(&line).context("bad request")?;
            let end_id =
                ["/spawn/end_id", "/interpreter/end_id"].iter().find_map(|at| request.pointer(at)?.as_u64());
            let streams = request.get("spawn").and_then(|_| self.receive_streams(id));
            let taken = match Request::deserialize(request).map_err(Error::new) {
                Ok(Request::Close) => break,
                request => request.and_then(|request| self.take(id, request, streams, scope)),
            };
            if let Err(error) = taken {
                [id].into_iter().chain(end_id).for_each(|id| answer::<()>(id, Err(error.clone())));
            }
        }
        Ok(())
    }

    /// They come with their request's id. Those of a request that was cancelled are dropped.
    fn receive_streams(&self, id: u64) -> Option<[OwnedFd; 3]> {
        loop {
            let (mut tag, mut streams) = ([0; 8], Vec::new());
            rights::receive(self.descriptors.as_ref()?.as_fd(), &mut tag, &mut streams).ok()?;
            if streams.is_empty() || u64::from_le_bytes(tag) == id {
                return streams.try_into().ok();
            }
        }
    }

    /// Answers, or leaves that to another thread, unless it fails.
    fn take<'scope>(
        &'scope self,
        id: u64,
        request: Request,
        streams: Option<[OwnedFd; 3]>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<()> {
        let Self { sandbox, commands, interpreters, .. } = self;
        match request {
            Request::Run(mut job) => {
                job.is_main = self.is_for_one_command;
                let child = commands.run(id, job, sandbox)?;
                in_background(scope, move || commands.finish(id, id, child))?;
            }
            Request::Spawn(mut spawn) => {
                spawn.job.is_main = self.is_for_one_command;
                let streams = streams.ok_or_else(|| Error::new("cannot receive the command's streams"))?;
                let (end_id, mut child) = (spawn.end_id, commands.spawn(id, spawn, streams, sandbox)?);
                in_background(scope, move || {
                    answer(id, child.await_start());
                    commands.finish(id, end_id, child);
                })?;
            }
            Request::Kill => {
                commands.steer(id, Steer::Kill);
                interpreters.cancel(id);
                self.forks.lock().remove(&id);
            }
            Request::Stop => commands.steer(id, Steer::AskToStop(libc::SIGTERM, None)),
            Request::Signal(signal) => commands.steer(id, Steer::Signal(signal, None)),
            Request::Resize(size) => commands.steer(id, Steer::Resize(size)),
            Request::Interpreter { python, end_id } => {
                let queue = interpreters.add(id);
                in_background(scope, move || {
                    interpreters.serve(id, python, queue, sandbox);
                    answer(end_id, Ok(()));
                })?;
            }
            Request::Cell(cell) => interpreters.queue(id, cell)?,
            Request::Read { path } => answer(id, sandbox.read(path.as_path()).map(Bytes)),
            Request::Write { path, content } => answer(id, sandbox.write(path.as_path(), content.0)),
            Request::List { path } => answer(id, self.list(&path)),
            Request::Changes {} => answer(id, self.changes()),
            Request::Snapshot { path } => {
                in_background(scope, move || answer(id, sandbox.snapshot(path.as_path())))?
            }
            Request::Network { allow, deny, http } => {
                let [allow, deny, http] =
                    [&allow, &deny, &http].map(|rules| Vec::from_iter(rules.iter().map(String::as_str)));
                answer(id, sandbox.set_network_and_http(&allow, &deny, &http));
            }
            Request::Fork {} => in_background(scope, move || answer(id, self.prepare_fork(id)))?,
            Request::Close => {}
        }
        Ok(())
    }

    fn prepare_fork(&self, id: u64) -> Result<Bytes> {
        let chain = self.sandbox.remote.snapshots()?.temporary()?;
        let path = Bytes::of(&chain[0].path);
        self.forks.lock().insert(id, chain);
        Ok(path)
    }

    fn list(&self, path: &Bytes) -> Result<Value> {
        let entries = self.sandbox.read_dir(path.as_path())?.into_iter();
        Ok(entries
            .map(|entry| json!({ "name": Bytes::of(entry.name), "kind": entry.kind, "size": entry.size }))
            .collect())
    }

    fn changes(&self) -> Result<Value> {
        let changes = self.sandbox.changes()?.into_iter();
        Ok(changes
            .map(|change| json!({ "path": Bytes::of(change.path), "kind": change.kind.to_string() }))
            .collect())
    }
}

fn in_background<'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() + Send + 'scope,
) -> Result<()> {
    thread::Builder::new().spawn_scoped(scope, work).map(drop).context("cannot start a thread")
}
