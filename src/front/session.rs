//! One sandbox from start to end, served by one `poll` loop.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::changes::{Lister, Saver};
use super::companion::{self, Companions};
use super::environment::{self, Environment};
use super::job::{Job, Need};
use super::remote::Reply;
use super::site::{Site, Supervisor};
use super::streams::{Destination, Streams, Wiring};
use super::watch::Watch;
use super::{Output, Status, tools, view};
use crate::error::Context;
use crate::policy::Policy;
use crate::wire::{self, Channel, FileAnswer, FileRequest, JobId, Setup, ToFront, ToSupervisor};
use crate::{Error, Result};

/// How long the supervisor may dawdle in the middle of a message.
const MESSAGE_PATIENCE: Duration = Duration::from_secs(10);
/// How long it may be silent while it starts or finishes.
const SILENCE_PATIENCE: Duration = Duration::from_secs(120);
/// The limit on output that is kept in memory, where the policy sets none.
const MAX_CAPTURED: u64 = 256 << 20;

/// A command to start.
#[derive(Debug)]
pub struct Launch {
    /// Never empty.
    pub argv: Vec<OsString>,
    /// Added to the policy's environment.
    pub env: Environment,
    /// Relative to the policy's working directory.
    pub cwd: Option<PathBuf>,
    /// In place of the policy's.
    pub timeout: Option<Duration>,
    pub wiring: Wiring,
}

/// What came of one round of the loop.
pub struct Turn {
    /// The caller's descriptor is readable.
    pub woken: bool,
    pub done: Vec<(JobId, Result<Output>)>,
}

pub struct Session {
    policy: Policy,
    environment: Environment,
    channel: Arc<Channel>,
    jobs: BTreeMap<JobId, Job>,
    /// Those who wait for a file, in the order in which they asked.
    file_replies: VecDeque<Reply<FileAnswer>>,
    /// The denials that earlier jobs have been told of.
    denied: u64,
    companions: Companions,
    /// Gone once it has saved.
    saver: Option<Saver>,
    /// Why the sandbox is no more.
    failure: Option<Error>,
    last_ending: Option<Result<Status>>,
    /// Some job's command could not be started.
    never_started: bool,
    supervisor: Supervisor,
    site: Site,
}

impl Session {
    /// Starts a supervisor, and does not wait for it.
    pub fn open(policy: &Policy) -> Result<Self> {
        policy.validate()?;
        let policy = policy.clone();
        let mut site = Site::prepare(&policy)?;
        let (supervisor, socket) = site.spawn_supervisor()?;
        socket.set_read_timeout(Some(MESSAGE_PATIENCE))?;
        socket.set_write_timeout(Some(MESSAGE_PATIENCE))?;
        // This overlaps the supervisor's start.
        let (mut view, mut environment) = (view::build(&policy)?, environment::of(&policy));
        let saver = Saver::new(&policy, &mut view)?;
        tools::mount(&policy, &mut view, &mut environment)?;
        let plan = site.plan()?;
        let mut setup = Setup { policy: policy.clone(), view, owner: site.owner(), site: plan, audit: None };
        let mut companions = companion::for_policy(&policy)?;
        companions.iter_mut().try_for_each(|companion| companion.prepare(&mut setup))?;
        let mut session = Self {
            environment,
            policy,
            channel: Arc::new(Channel::new(socket)),
            jobs: BTreeMap::new(),
            file_replies: VecDeque::new(),
            denied: 0,
            companions,
            saver: None,
            failure: None,
            last_ending: None,
            never_started: false,
            supervisor,
            site,
        };
        session.send(&setup)?;
        if session.policy.resume.is_some() {
            session.await_setup()?;
            saver.resume(&session.channel)?;
        }
        session.saver = Some(saver);
        Ok(session)
    }

    /// Waits until the supervisor has set the sandbox up, or failed to.
    pub fn await_setup(&mut self) -> Result<()> {
        self.exchange(&ToSupervisor::Ping)
    }

    /// `last` promises that no job follows.
    pub fn start(&mut self, id: JobId, launch: Launch, last: bool) -> Result<()> {
        self.check()?;
        let Launch { argv, env, cwd, timeout, wiring } = launch;
        let mut environment = self.environment.clone();
        environment.extend(env);
        let env = environment::flatten(&environment);
        let cwd = self.resolve(cwd.as_deref());
        if argv
            .iter()
            .chain(&env)
            .map(OsString::as_os_str)
            .chain([cwd.as_os_str()])
            .any(|text| text.as_bytes().contains(&0))
        {
            return Err(Error::new("an argument, variable or path holds a NUL byte"));
        }
        let captures = [&wiring.stdout, &wiring.stderr].iter().any(|to| matches!(to, Destination::Memory));
        let limit = self.policy.limits.max_output.or(captures.then_some(MAX_CAPTURED));
        let (streams, stdio) =
            Streams::open(wiring, limit, self.site.uid()).context("cannot set up the standard streams")?;
        let terminal = streams.has_terminal();
        let job = Job::new(streams, argv[0].clone(), cwd.clone(), timeout.or(self.policy.limits.timeout));
        let message = wire::Job { id, argv, env, cwd: cwd.into(), stdio, terminal, last };
        self.companions.iter_mut().try_for_each(|companion| companion.job_starting(&message))?;
        self.send(&ToSupervisor::Start(message))?;
        self.jobs.insert(id, job);
        Ok(())
    }

    /// A guest path, from the policy's working directory.
    fn resolve(&self, path: Option<&Path>) -> PathBuf {
        [Some(super::WORK.as_ref()), self.policy.cwd.as_deref(), path].into_iter().flatten().collect()
    }

    pub fn file(&mut self, path: &Path, request: FileRequest, reply: Reply<FileAnswer>) {
        let message = ToSupervisor::File { path: self.resolve(Some(path)).into(), request };
        match self.check().and_then(|()| self.send(&message)) {
            Ok(()) => self.file_replies.push_back(reply),
            Err(error) => drop(reply.send(Err(error))),
        }
    }

    pub fn lister(&self) -> Result<Lister> {
        self.check()?;
        self.saver.as_ref().map(|saver| saver.lister(&self.channel)).ok_or_else(Error::closed)
    }

    pub fn signal(&mut self, id: JobId, signal: i32) {
        if self.jobs.get(&id).is_some_and(Job::is_running) {
            self.tell(&ToSupervisor::Signal { job: id, signal });
        }
    }

    /// Signals the job, and kills it if it has not ended after a grace period.
    pub fn ask_to_end(&mut self, id: JobId, signal: i32) {
        self.signal(id, signal);
        self.jobs.entry(id).and_modify(|job| job.begin_grace(signal));
    }

    pub fn kill(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.mark_killed();
        if job.is_running() {
            self.tell(&ToSupervisor::Kill { job: id });
        }
    }

    pub fn refresh_terminal(&mut self) {
        self.jobs.values_mut().for_each(|job| job.streams.refresh_terminal());
    }

    /// Waits until something happens, or `wake` is readable, and deals with it.
    pub fn turn(&mut self, wake: BorrowedFd) -> Result<Turn> {
        let mut watch = Watch::default();
        watch.readable(wake);
        if self.failure.is_none() {
            watch.readable(self.channel.as_fd());
        }
        self.jobs.values().for_each(|job| job.watch(&mut watch));
        let ready = watch.wait().context("cannot wait for the sandbox")?;
        if ready.has(&*self.channel) {
            match self.receive() {
                Ok(false) => {}
                Ok(true) => self.fail(Error::closed()),
                Err(error) => self.fail(error),
            }
        }
        let needs: Vec<_> = self.jobs.iter_mut().map(|(id, job)| (*id, job.advance(&ready))).collect();
        let mut done = Vec::new();
        for (id, need) in needs {
            match need {
                Need::Nothing => {}
                Need::Kill => self.kill(id),
                Need::Rescue => self.fail(Error::new("the supervisor stopped answering, and was killed")),
                Need::Collection => done.extend(self.jobs.remove(&id).map(|job| (id, self.collect(job)))),
            }
        }
        Ok(Turn { woken: ready.has(wake), done })
    }

    fn collect(&mut self, job: Job) -> Result<Output> {
        let output = job.into_output(&self.site);
        self.last_ending = Some(output.as_ref().map(|output| output.status.clone()).map_err(Error::clone));
        output
    }

    /// Kills what still runs, and brings out the changes and `/out`. Gives a line for what was left out.
    fn save(&mut self) -> Result<Vec<String>> {
        let Some(saver) = self.saver.take().filter(Saver::saves) else { return Ok(Vec::new()) };
        let running: Vec<JobId> = self.jobs.keys().copied().collect();
        running.into_iter().for_each(|id| self.kill(id));
        self.check().context("nothing was saved")?;
        while self.jobs.values().any(Job::is_running) {
            self.await_message()?;
        }
        saver.save(&self.channel)
    }

    /// Kills what still runs, lets the companions save their part, and removes every trace.
    pub fn close(mut self) -> Result<()> {
        let saved = self.save().map(drop);
        self.jobs.clear();
        let finished = if self.failure.is_none() { self.finish() } else { Ok(()) };
        if finished.is_err() {
            self.supervisor.kill();
        }
        let ending = self.last_ending.as_ref().map(Result::as_ref);
        self.companions
            .iter_mut()
            .map(|companion| companion.finish(ending))
            .fold(saved.and(finished), Result::and)
    }

    fn finish(&mut self) -> Result<()> {
        self.companions.iter_mut().try_for_each(|companion| companion.before_finish(&self.channel))?;
        self.exchange(&ToSupervisor::Finish)
    }

    /// Sends `Ping` or `Finish`, and deals with every message up to its answer.
    fn exchange(&mut self, request: &ToSupervisor) -> Result<()> {
        self.send(request)?;
        while !self.await_message()? {}
        Ok(())
    }

    /// Waits for one message, and answers as [`receive`](Self::receive) does.
    fn await_message(&mut self) -> Result<bool> {
        let deadline = Instant::now() + SILENCE_PATIENCE;
        loop {
            let mut watch = Watch::default();
            watch.readable(self.channel.as_fd());
            watch.until(Some(deadline));
            if watch.wait()?.has(&*self.channel) {
                return self.receive();
            } else if Instant::now() >= deadline {
                return Err(Error::new("the supervisor stopped answering, and was killed"));
            }
        }
    }

    /// Deals with one message, and returns whether it ends an [`exchange`](Self::exchange).
    fn receive(&mut self) -> Result<bool> {
        let message = self.channel.recv().context("cannot hear the supervisor")?;
        let mut message =
            message.ok_or_else(|| Error::new("the supervisor died, and the sandbox with it"))?;
        for companion in &mut self.companions {
            let Some(declined) = companion.receive(message, &self.channel)? else { return Ok(false) };
            message = declined;
        }
        match message {
            ToFront::Failed { message } => return Err(Error::new(message)),
            ToFront::Events(_) => {}
            ToFront::Pong | ToFront::Finished => return Ok(true),
            ToFront::File(answer) => drop(self.file_replies.pop_front().map(|reply| reply.send(Ok(answer)))),
            ToFront::NotStarted { job, why } => {
                self.never_started = true;
                drop(self.jobs.entry(job).and_modify(|job| job.not_started(&why)))
            }
            ToFront::Ended { job, mut end } => {
                end.denied = end.denied.saturating_sub(std::mem::replace(&mut self.denied, end.denied));
                self.jobs.entry(job).and_modify(|job| job.ended(Ok(end)));
            }
        }
        Ok(false)
    }

    fn send(&mut self, message: &impl serde::Serialize) -> Result<()> {
        let Err(error) = self.channel.send(message) else { return Ok(()) };
        let kind = error.kind();
        let error = Error::new(format_args!("cannot reach the supervisor: {}", Error::from(error)));
        match kind {
            // The supervisor has exited, and its last message says why.
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => return Ok(()),
            // Nothing was sent.
            ErrorKind::InvalidData => {}
            _ => self.fail(error.clone()),
        }
        Err(error)
    }

    /// Sends a small message, whose loss can only mean that the sandbox has failed.
    fn tell(&mut self, message: &ToSupervisor) {
        let _ = self.send(message);
    }

    fn fail(&mut self, error: Error) {
        self.supervisor.kill();
        self.supervisor.wait();
        let error = self.failure.get_or_insert(error);
        self.file_replies.drain(..).for_each(|reply| drop(reply.send(Err(error.clone()))));
        self.jobs.values_mut().for_each(|job| job.ended(Err(error.clone())));
    }

    /// Fails once the sandbox is no more.
    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |error| Err(error.of_kind(crate::ErrorKind::Closed)))
    }
}

/// Runs one command in a sandbox of its own. `steer` is called whenever `wake` is readable.
pub fn run_once(
    policy: &Policy,
    launch: Launch,
    wake: BorrowedFd,
    mut steer: impl FnMut(&mut Session),
) -> Result<Output> {
    let mut session = Session::open(policy)?;
    let output = session.start(ONLY_JOB, launch, true).and_then(|()| {
        loop {
            let mut turn = session.turn(wake)?;
            if let Some((_, output)) = turn.done.pop() {
                break output;
            }
            if turn.woken {
                steer(&mut session);
            }
        }
    });
    if session.never_started {
        // A mistyped command must not replace an earlier save.
        session.saver = None;
    }
    let (saved, closed) = (session.save(), session.close());
    let mut output = output?;
    output.status.notices = saved?;
    closed.map(|()| output)
}

/// The id of [`run_once`]'s job.
pub const ONLY_JOB: JobId = 0;
