//! `fumehood serve`: one open sandbox behind JSON Lines, for the Python package.
//!
//! Each line is `{"id": N, "request": …}`, and is answered, in any order, by `{"id": N, "ok": …}` or
//! `{"id": N, "error": {"kind": …, "message": …}}`. The answer with id 0 says that the sandbox is open.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{self, Scope};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::job_format::{Bytes, Ending, Job};
use super::options::Options;
use super::termination::{Termination, close};
use crate::error::Context;
use crate::front::remote::JobRemote;
use crate::protocol::JobId;
use crate::{Error, ErrorKind, Event, Level, Result, Sandbox, Verdict};

const PROTOCOL: u32 = 1;
const MAX_DENIALS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The version of the protocol that the client speaks
    #[arg(long)]
    protocol: u32,
    #[command(flatten)]
    options: Options,
}

#[derive(Deserialize)]
struct Line {
    id: u64,
    request: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Run(Job),
    /// Ends the `run` that has the same id, and has no answer of its own.
    Kill,
    Read {
        path: Bytes,
    },
    Write {
        path: Bytes,
        content: Bytes,
    },
    List {
        path: Bytes,
    },
    Changes {},
    Close,
}

#[derive(Serialize)]
struct Ran {
    #[serde(flatten)]
    ending: Ending,
    denials: Vec<Event>,
}

struct Server {
    sandbox: Arc<Sandbox>,
    /// By the id of their request.
    running: Mutex<HashMap<u64, JobRemote>>,
    denials: Arc<Mutex<HashMap<JobId, Vec<Event>>>>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.protocol != PROTOCOL {
        return Err(Error::new("the client and this binary are of different releases").mend("reinstall them"));
    }
    let termination = Termination::defer()?;
    // The end of the input does not show that the owner has gone, since the owner's forks may hold the pipe.
    nix::sys::prctl::set_pdeathsig(Signal::SIGTERM).context("cannot follow the parent process")?;
    let server = Server::open(args.options)?;
    let sandbox = server.sandbox.clone();
    termination.on_signal(move || close(&sandbox))?;
    answer(0, Ok(()));
    thread::scope(|scope| server.listen(scope).and(close(&server.sandbox)))?;
    Ok(ExitCode::SUCCESS)
}

impl Server {
    fn open(options: Options) -> Result<Self> {
        let denials = Arc::<Mutex<HashMap<JobId, Vec<Event>>>>::default();
        let noted = denials.clone();
        let policy =
            options.server_policy(&[io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
        let policy = policy.hints(true).on_event(Level::Denials, move |event| {
            if event.verdict == Verdict::Deny {
                let mut noted = noted.lock();
                let events = noted.entry(event.job).or_default();
                events.extend((events.len() < MAX_DENIALS).then(|| event.clone()));
            }
        });
        Ok(Self { sandbox: Arc::new(Sandbox::new(&policy)?), running: Mutex::default(), denials })
    }

    fn listen<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<()> {
        for line in io::stdin().lock().lines() {
            let Line { id, request } = serde_json::from_str(&line?).context("bad request")?;
            match Request::deserialize(request).map_err(Error::new) {
                Ok(Request::Close) => break,
                Ok(Request::Run(job)) => self.start(id, job, scope).unwrap_or_else(|error| {
                    self.running.lock().remove(&id);
                    answer::<()>(id, Err(error));
                }),
                Ok(Request::Kill) => self.running.lock().get(&id).into_iter().for_each(JobRemote::kill),
                Ok(Request::Read { path }) => answer(id, self.sandbox.read(path.as_path()).map(Bytes)),
                Ok(Request::Write { path, content }) => {
                    answer(id, self.sandbox.write(path.as_path(), content.0))
                }
                Ok(Request::List { path }) => answer(id, self.list(&path)),
                Ok(Request::Changes {}) => answer(id, self.changes()),
                Err(error) => answer::<()>(id, Err(error)),
            }
        }
        Ok(())
    }

    fn start<'scope>(&'scope self, id: u64, job: Job, scope: &'scope Scope<'scope, '_>) -> Result<()> {
        let child = job.into_command(|program| self.sandbox.command(program))?.start(true)?;
        let job = child.job.id;
        self.running.lock().insert(id, child.job.clone());
        let waiter = thread::Builder::new().spawn_scoped(scope, move || {
            let output = child.into_output();
            self.running.lock().remove(&id);
            let denials = self.denials.lock().remove(&job).unwrap_or_default();
            answer(id, output.map(|output| Ran { ending: Ending::of(Ok(output)), denials }));
        });
        waiter.map(drop).context("cannot start a thread")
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

fn answer<T: Serialize>(id: u64, result: Result<T>) {
    let reply = match result {
        Ok(value) => json!({ "id": id, "ok": value }),
        Err(error) => {
            let kind = match error.kind() {
                ErrorKind::NotFound => "not_found",
                ErrorKind::NotExecutable => "not_executable",
                ErrorKind::Closed => "closed",
                ErrorKind::Other => "other",
            };
            json!({ "id": id, "error": { "kind": kind, "message": error.to_string() } })
        }
    };
    // A client that has gone is noticed by the end of its requests.
    let _ = io::stdout().write_all(format!("{reply}\n").as_bytes());
}
