//! Runs a session, and carries out what its [`Remote`]s ask of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::BorrowedFd;

use super::control::Control;
use super::remote::{Inbox, MAIN_JOB, Reply, Request};
use super::session::Session;
use super::{Launch, Output};
use crate::changes::Cancel;
use crate::protocol::JobId;
use crate::{Policy, Result};

pub struct Dispatcher {
    pub session: Session,
    inbox: Inbox,
    /// Those who wait for a job's end.
    replies: BTreeMap<JobId, Reply<Output>>,
    is_closing: bool,
    /// Dropped last, so that whoever finds the name free finds the ports and the log free too.
    control: Option<Control>,
}

impl Dispatcher {
    /// `command` is what `fumehood ps` shows.
    pub fn open(policy: &Policy, command: &[OsString], inbox: Inbox) -> Result<Self> {
        policy.validate()?;
        // The name comes first, so that a second start does no harm to the files of the first.
        let control = Control::for_policy(policy, command, inbox.remote())?;
        Ok(Self {
            session: Session::open(policy)?,
            inbox,
            replies: BTreeMap::new(),
            is_closing: false,
            control,
        })
    }

    /// Serves any number of commands, until a remote closes the sandbox.
    pub fn serve(mut self, cancel: Cancel) -> Result<Vec<String>> {
        let mut served = Ok(());
        while served.is_ok() && !self.is_closing {
            served = self.turn(None).map(drop);
        }
        served.and(self.close(cancel))
    }

    /// Runs one command, with which the sandbox ends. `on_wake` is called whenever `waker` is readable, and
    /// `cancel` while the changes are saved.
    pub fn run_once(
        mut self,
        launch: Launch,
        waker: Option<BorrowedFd>,
        cancel: Cancel,
        mut on_wake: impl FnMut(&mut Session),
    ) -> Result<Output> {
        let (reply, promise) = std::sync::mpsc::channel();
        self.start(MAIN_JOB, Launch { is_main: true, ..launch }, reply, self.control.is_none());
        let output = loop {
            if let Ok(output) = promise.try_recv() {
                break output;
            }
            match self.turn(waker) {
                Ok(true) => on_wake(&mut self.session),
                Ok(false) => {}
                Err(error) => break Err(error),
            }
        };
        let closed = self.close(cancel);
        let mut output = output?;
        output.status.notices = closed?;
        Ok(output)
    }

    fn close(self, cancel: Cancel) -> Result<Vec<String>> {
        let Self { session, inbox, replies, control: _control, .. } = self;
        // Nobody has to wait for the save to learn that the sandbox is closed.
        drop((inbox, replies));
        session.close(cancel)
    }

    /// Returns whether `waker` is readable.
    fn turn(&mut self, waker: Option<BorrowedFd>) -> Result<bool> {
        let turn = self.session.turn(waker.into_iter().chain([self.inbox.bell()]))?;
        for (id, output) in turn.done {
            if let Some(reply) = self.replies.remove(&id) {
                _ = reply.send(output);
            }
        }
        if turn.ready.has(self.inbox.bell()) {
            self.inbox.take().into_iter().for_each(|request| self.carry_out(request));
        }
        Ok(waker.is_some_and(|waker| turn.ready.has(waker)))
    }

    fn carry_out(&mut self, request: Request) {
        match request {
            _ if self.is_closing => {}
            Request::Start(id, launch, reply) => self.start(id, *launch, reply, false),
            Request::Steer(id, steer) => self.session.steer(id, steer),
            Request::SignalMain(signal, reply) => {
                _ = reply.send(Ok(self.session.signal_main_processes(signal)))
            }
            Request::File(path, request, reply) => self.session.file(&path, request, reply),
            Request::Lister(reply) => _ = reply.send(self.session.lister()),
            Request::Snapshots(reply) => _ = reply.send(self.session.snapshots()),
            Request::SetRules(network, reply) => _ = reply.send(self.session.set_rules(*network)),
            Request::Measure(reply) => self.session.measure(reply),
            Request::Failures(id, reply) => _ = reply.send(Ok(self.session.take_failures(id))),
            Request::Published(reply) => _ = reply.send(Ok(self.session.published())),
            Request::Close => self.is_closing = true,
        }
    }

    fn start(&mut self, id: JobId, launch: Launch, reply: Reply<Output>, is_last: bool) {
        match self.session.start(id, launch, is_last) {
            Ok(()) => _ = self.replies.insert(id, reply),
            Err(error) => _ = reply.send(Err(error)),
        }
    }
}
