//! One sandbox from start to end, served by one `poll` loop.

mod decoys;
mod ending;
mod network;
mod steering;
mod talk;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use self::steering::Steer;
use super::audit::protect;
use super::base::{self, Opened, Startup};
use super::companion::{self, Companions};
use super::environment::{self, Environment};
use super::evidence::{Evidence, Hunt};
use super::gateway::Gateway;
use super::hints::{Collector, Failures};
use super::job::{Job, Need};
use super::remote::Reply;
use super::saver::{Lister, Saver};
use super::site::HostResources;
use super::snapshot::{Draft, Snapshots};
use super::streams::{Allowance, Streams, Wiring};
use super::watch::{Ready, Watch};
use super::{Output, Status, tools, view};
use crate::audit::Trail;
use crate::error::Context;
use crate::policy::{Policy, Publish, Wait};
use crate::protocol::{self, Channel, Consumption, FileAnswer, FileRequest, JobId, Setup, ToSupervisor};
use crate::{Error, Result};

/// How long the supervisor may dawdle in the middle of a message.
const MESSAGE_PATIENCE: Duration = Duration::from_secs(10);
/// The limit on one job's output when it is captured and the policy sets none.
const DEFAULT_MAX_CAPTURED: u64 = 256 << 20;

/// A command to start.
#[derive(Debug)]
pub struct Launch {
    /// Empty only for a main command.
    pub argv: Vec<OsString>,
    /// The sandbox was made for it, so the image's entrypoint and command apply.
    pub is_main: bool,
    /// Added to the policy's environment.
    pub env: Environment,
    /// Relative to the policy's working directory.
    pub cwd: Option<PathBuf>,
    /// In place of the policy's.
    pub timeout: Option<Duration>,
    /// In place of the policy's.
    pub wait: Option<Wait>,
    pub wiring: Wiring,
    /// The caller keeps or counts the output, so it has a limit even if the policy sets none.
    pub is_captured: bool,
    /// Takes the id of the first process, or why there is none. The last job has no answer.
    pub pid_reply: Option<Reply<i32>>,
}

impl Launch {
    pub fn new(argv: Vec<OsString>, wiring: Wiring) -> Self {
        let (env, cwd, timeout, wait, is_captured, pid_reply) = Default::default();
        Self { argv, is_main: false, env, cwd, timeout, wait, wiring, is_captured, pid_reply }
    }
}

/// What came of one round of the loop.
pub struct Turn {
    pub ready: Ready,
    pub done: Vec<(JobId, Result<Output>)>,
}

pub struct Session {
    policy: Policy,
    environment: Environment,
    startup: Startup,
    has_image: bool,
    has_gateway: bool,
    snapshots: Arc<Snapshots>,
    channel: Arc<Channel>,
    jobs: BTreeMap<JobId, Job>,
    /// Those who wait for a file, in the order in which they asked.
    file_replies: VecDeque<Reply<FileAnswer>>,
    measure_replies: VecDeque<Reply<Consumption>>,
    /// The policy's limit, which all jobs share.
    output_allowance: Option<Allowance>,
    companions: Companions,
    trail: Arc<Trail>,
    hints: Option<Collector>,
    /// Gone once the files have been searched.
    hunt: Option<Hunt>,
    /// Gone once it has saved.
    saver: Option<Saver>,
    /// Why the sandbox is no more.
    failure: Option<Error>,
    last_ending: Option<Result<Status>>,
    no_job_follows: bool,
    /// Some job's command could not be started.
    never_started: bool,
    /// A job has run, or a file has been put.
    used: bool,
    /// The supervisor sends events.
    is_audited: bool,
    resources: HostResources,
}

impl Session {
    /// Starts a supervisor, and does not wait for it. Precondition: the policy is valid.
    pub fn open(policy: &Policy) -> Result<Self> {
        let mut policy = policy.clone();
        let hints = Collector::listen(&mut policy);
        let (mut resources, socket) = HostResources::start(&policy)?;
        socket.set_read_timeout(Some(MESSAGE_PATIENCE))?;
        socket.set_write_timeout(Some(MESSAGE_PATIENCE))?;
        // This overlaps the supervisor's start.
        let snapshot = policy.base.snapshot.as_deref().map(Draft::named).transpose()?;
        snapshot.iter().try_for_each(|draft| protect(&draft.path, &mut policy))?;
        let Opened { base, mut lineage, former, mut environment, groups, startup } = base::open(&mut policy)?;
        let trail = Arc::default();
        let gateway = Gateway::for_policy(&policy, &trail)?;
        environment.extend(gateway.iter().flat_map(Gateway::variables));
        let (mut view, mut environment) =
            (view::build(&policy, base)?, environment::of(&policy, environment));
        let home = environment.get(OsStr::new("HOME")).map(|home| home.to_string_lossy()).unwrap_or_default();
        let evidence = Evidence::for_policy(&mut policy, &home, &trail)?;
        let hunt = evidence.as_ref().and_then(|evidence| evidence.hunt(&trail));
        let saver = Saver::new(&policy, &mut view, former, snapshot)?;
        let own_mounts: Vec<OsString> = view.layers.iter().map(|layer| layer.at.clone()).collect();
        tools::mount(&policy, &mut view, &mut environment)?;
        lineage.add_mounts(&view, &own_mounts, policy.out.is_some())?;
        gateway.iter().try_for_each(|gateway| gateway.add_to(&mut view))?;
        let plan = resources.plan(&policy.limits)?;
        let mut setup = Setup {
            config: protocol::Config { groups, ..policy.to_config()? },
            view,
            owner: resources.owner(),
            host: plan,
            audit: None,
            relay: None,
            samples: None,
            shown_bytes: policy.account.shown_bytes.unwrap_or(crate::kernel::decode::SHOWN),
        };
        let has_gateway = gateway.is_some();
        let mut companions = companion::for_policy(&policy, &trail, gateway, evidence)?;
        companions.iter_mut().try_for_each(|companion| companion.prepare(&mut setup))?;
        let channel = Arc::new(Channel::new(socket));
        let mut session = Self {
            environment,
            startup,
            has_image: setup.view.base.has_root(),
            has_gateway,
            snapshots: Arc::new(Snapshots::new(lineage, &channel, policy.limits.disk)),
            output_allowance: policy.limits.max_output.map(Allowance::of),
            policy,
            channel,
            jobs: BTreeMap::new(),
            file_replies: VecDeque::new(),
            measure_replies: VecDeque::new(),
            companions,
            trail,
            hints,
            hunt,
            saver: None,
            failure: None,
            last_ending: None,
            no_job_follows: false,
            never_started: false,
            used: false,
            is_audited: setup.audit.is_some(),
            resources,
        };
        session.send(&setup)?;
        if session.policy.resume.is_some() {
            session.await_setup()?;
            saver.resume(&session.channel)?;
        }
        session.plant_decoys()?;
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
        let Launch { argv, is_main, env, cwd, timeout, wait, wiring, is_captured, pid_reply } = launch;
        let argv = if is_main { self.startup.argv(argv)? } else { argv };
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
        let own = || Allowance::of(if is_captured { DEFAULT_MAX_CAPTURED } else { u64::MAX });
        let allowance = self.output_allowance.clone().unwrap_or_else(own);
        let (is_visitor, cannot) =
            (matches!(wiring, Wiring::Remote(_)), "cannot set up the standard streams");
        let (mut streams, ends) = Streams::open(wiring, allowance).context(cannot)?;
        self.hunt.iter().for_each(|hunt| streams.tap(|name| hunt.output_tap(id, name)));
        self.resources.uid().map_or(Ok(()), |uid| ends.give_to(uid)).context(cannot)?;
        let mut job = Job::new(streams, argv[0].clone(), cwd.clone(), timeout.or(self.policy.limits.timeout));
        (job.is_visitor, job.pid_reply, self.no_job_follows) = (is_visitor, pid_reply, last);
        let message = protocol::Job {
            id,
            argv,
            env,
            cwd: cwd.into(),
            stdio: ends.stdio,
            terminal: ends.is_terminal,
            waits_for_all: wait.unwrap_or(self.policy.lifetime.wait) == Wait::All,
            last,
        };
        self.companions.iter_mut().try_for_each(|companion| companion.job_starting(&message))?;
        self.hunt.iter_mut().for_each(|hunt| self.trail.record(hunt.planted.drain(..)));
        self.send(&ToSupervisor::Start(message))?;
        self.jobs.insert(id, job);
        self.hints.iter().for_each(|hints| hints.begin_job(id));
        Ok(())
    }

    /// A guest path, from the policy's working directory.
    fn resolve(&self, path: Option<&Path>) -> PathBuf {
        [Some(super::WORK.as_ref()), self.policy.cwd.as_deref(), path].into_iter().flatten().collect()
    }

    pub fn file(&mut self, path: &Path, request: FileRequest, reply: Reply<FileAnswer>) {
        self.used |= matches!(request, FileRequest::Create);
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

    pub fn snapshots(&self) -> Result<Arc<Snapshots>> {
        self.check().map(|()| Arc::clone(&self.snapshots))
    }

    pub fn measure(&mut self, reply: Reply<Consumption>) {
        match self.check().and_then(|()| self.send(&ToSupervisor::Measure)) {
            Ok(()) => self.measure_replies.push_back(reply),
            Err(error) => drop(reply.send(Err(error))),
        }
    }

    /// What has gone wrong for a running job since this was last asked.
    pub fn take_failures(&self, id: JobId) -> Failures {
        self.hints.as_ref().map(|hints| hints.take(id)).unwrap_or_default()
    }

    /// With the host ports that were picked.
    pub fn published(&self) -> Vec<Publish> {
        self.companions.iter().flat_map(|companion| companion.published()).copied().collect()
    }

    /// Waits until something happens, or one of `wakers` is readable, and deals with it.
    pub fn turn<'a>(&mut self, wakers: impl IntoIterator<Item = BorrowedFd<'a>>) -> Result<Turn> {
        let mut watch = Watch::default();
        wakers.into_iter().for_each(|waker| watch.readable(waker));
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
                Need::Collection => done.extend(self.jobs.remove(&id).map(|job| (id, self.collect(id, job)))),
            }
        }
        Ok(Turn { ready, done })
    }

    fn collect(&mut self, id: JobId, job: Job) -> Result<Output> {
        let is_visitor = job.is_visitor;
        let mut output = job.into_output(&self.resources);
        if let Ok(Output { status, .. }) = &mut output {
            if !status.left_running.is_empty() {
                let secrets = environment::secrets(&self.policy);
                status.left_running.iter_mut().for_each(|name| secrets.mask_text(name));
            }
            self.companions.iter_mut().for_each(|companion| companion.job_ended(status, self.no_job_follows));
        }
        if let Some(hints) = &self.hints {
            hints.end_job(id, output.as_mut().ok().map(|output| &mut output.status));
        }
        if !is_visitor {
            self.last_ending =
                Some(output.as_ref().map(|output| output.status.clone()).map_err(Error::clone));
        }
        output
    }

    fn fail(&mut self, error: Error) {
        self.resources.supervisor.kill();
        self.resources.supervisor.wait();
        let error = self.failure.get_or_insert(error);
        self.file_replies.drain(..).for_each(|reply| drop(reply.send(Err(error.clone()))));
        self.measure_replies.drain(..).for_each(|reply| drop(reply.send(Err(error.clone()))));
        self.jobs.values_mut().for_each(|job| job.ended(Err(error.clone())));
    }

    /// Fails once the sandbox is no more.
    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), |error| Err(error.of_kind(crate::ErrorKind::Closed)))
    }
}
