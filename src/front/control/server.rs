//! Answers on a named sandbox's control socket. Each client has a thread, so none can hold up the sandbox.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;
use serde::Serialize;

use super::directory::Directory;
use super::messages::{Answer, Description, Ended, Exec, Request};
use crate::audit::Text;
use crate::error::Context;
use crate::front::remote::{self, Remote};
use crate::front::watch::Watch;
use crate::front::{Launch, Wiring, environment};
use crate::host::threads::spawn_without_signals;
use crate::protocol::Channel;
use crate::{Error, Policy, Result};

/// How long clients wait after `accept` has failed, as for lack of descriptors.
const BACK_OFF: Duration = Duration::from_millis(20);

/// Holds the name until it is dropped.
pub struct Control {
    /// Closing it stops the thread.
    running: Option<PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

struct Server {
    remote: Remote,
    policy: Policy,
    command: Vec<Text>,
    started_unix_ms: u64,
}

impl Control {
    /// `None` if the sandbox has no name.
    pub fn for_policy(policy: &Policy, command: &[OsString], remote: &Remote) -> Result<Option<Self>> {
        let Some(name) = &policy.lifetime.name else { return Ok(None) };
        let binding = Directory::open()?.bind(name)?;
        let secrets = environment::secrets(policy);
        let server = Arc::new(Server {
            remote: remote.clone(),
            policy: policy.clone(),
            command: command.iter().map(|word| secrets.mask(word.as_encoded_bytes())[..].into()).collect(),
            started_unix_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64),
        });
        let (stop, running) = io::pipe()?;
        let thread = spawn_without_signals("control", move || {
            let binding = binding;
            server.listen(&binding.listener, &stop);
        });
        Ok(Some(Self { running: Some(running), thread: Some(thread.context("cannot start a thread")?) }))
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // A byte, since a fork of the host program may hold the pipe open.
        _ = self.running.take().map(|running| nix::unistd::write(running, &[0]));
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Server {
    fn listen(self: &Arc<Self>, listener: &UnixListener, stop: &PipeReader) {
        loop {
            let mut watch = Watch::default();
            watch.readable(stop.as_fd());
            watch.readable(listener.as_fd());
            if watch.wait().is_ok_and(|ready| ready.has(stop)) {
                return;
            }
            let server = Arc::clone(self);
            let serve = |(stream, _)| thread::Builder::new().spawn(move || server.serve(stream));
            if listener.accept().and_then(serve).is_err() {
                thread::sleep(BACK_OFF);
            }
        }
    }

    fn serve(&self, stream: UnixStream) {
        // The directory's mode keeps others out already, but not root, nor anyone if it has been changed.
        if !getsockopt(&stream, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw()) {
            return;
        }
        let channel = Channel::new(stream);
        match channel.recv() {
            Ok(None) => {}
            Ok(Some(Request::Describe)) => answer(&channel, self.describe()),
            Ok(Some(Request::Signal(signal))) => answer(&channel, self.signal(signal)),
            Ok(Some(Request::Exec(exec))) => self.exec(&channel, exec),
            Err(error) => answer::<()>(&channel, Err(error).context("the sandbox cannot take the request")),
        }
    }

    fn describe(&self) -> Result<Description> {
        Ok(Description {
            command: self.command.clone(),
            started_unix_ms: self.started_unix_ms,
            max_output: self.policy.limits.max_output,
            published: self.remote.published()?,
            consumption: self.remote.measure()?,
        })
    }

    fn signal(&self, signal: i32) -> Result<()> {
        self.remote
            .signal_main(signal)?
            .then_some(())
            .ok_or_else(|| Error::new("it runs no command just now"))
    }

    fn exec(&self, channel: &Channel, Exec { argv, env, cwd, ends }: Exec) {
        if argv.is_empty() {
            return answer::<()>(channel, Err(Error::new("the command is empty")));
        }
        let (env, cwd) = (env.into_iter().collect(), cwd.map(Into::into));
        let (job, promise) =
            self.remote.start(Launch { env, cwd, ..Launch::new(argv, Wiring::Remote(ends)) });
        thread::scope(|scope| {
            let obey = || {
                while let Ok(Some(steer)) = channel.recv() {
                    job.steer(steer);
                }
                job.kill();
            };
            if thread::Builder::new().spawn_scoped(scope, obey).is_err() {
                job.kill();
            }
            let ended = match remote::wait(&promise).map(|output| output.status) {
                Ok(it) => Ended { status: it.outcome.status(), explanation: it.explanation(&self.policy) },
                Err(error) => Ended { status: error.status(), explanation: Some(error.to_string()) },
            };
            answer(channel, Ok(ended));
            channel.close();
        });
    }
}

fn answer<T: Serialize>(channel: &Channel, result: Result<T>) {
    // A client that has left needs no answer.
    _ = channel.send::<Answer<T>>(&result.map_err(|error| error.to_string()));
}
