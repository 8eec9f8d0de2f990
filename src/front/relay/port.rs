//! A published port. Clients wait in the host's backlog while the guest is slow to accept, as they would natively.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::sys::socket::{Backlog, listen};

use super::hub::Hub;
use super::meter::Direction;
use crate::front::watch::{Ready, Watch};
use crate::policy::Publish;
use crate::protocol::Passed;
use crate::{Error, Result};

/// How many clients may have been handed in that the guest has not accepted.
const MAX_UNACCEPTED: usize = 128;
/// How long a port goes unserved after `accept` has failed, as for lack of descriptors.
const BACK_OFF: Duration = Duration::from_millis(20);

pub struct Port {
    /// With the host port that was picked.
    pub publish: Publish,
    pub index: usize,
    listener: TcpListener,
    receipts: PipeReader,
    unaccepted: usize,
    paused_until: Option<Instant>,
}

impl Port {
    /// Also returns the supervisor's end of the pipe for receipts.
    pub fn open(publish: Publish, index: usize) -> Result<(Self, Passed)> {
        Self::listen(publish, index).map_err(|error| {
            let mend = match error.kind() {
                ErrorKind::PermissionDenied => "choose a port from 1024 up",
                ErrorKind::AddrNotAvailable => "give an address that this machine has",
                _ => "choose another port",
            };
            Error::new(format_args!("cannot publish {}: {}", publish.host, Error::from(error))).mend(mend)
        })
    }

    fn listen(publish: Publish, index: usize) -> io::Result<(Self, Passed)> {
        let (listener, (receipts, far_end)) = (TcpListener::bind(publish.host)?, io::pipe()?);
        listener.set_nonblocking(true)?;
        listen(&listener, Backlog::MAXALLOWABLE)?;
        let publish = Publish { host: listener.local_addr()?, ..publish };
        let port = Self { publish, index, listener, receipts, unaccepted: 0, paused_until: None };
        Ok((port, Passed(far_end.into())))
    }

    pub fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        match self.paused_until {
            Some(end) => watch.until(Some(end)),
            None if self.unaccepted < MAX_UNACCEPTED => watch.readable(self.listener.as_fd()),
            None => watch.readable(self.receipts.as_fd()),
        }
    }

    pub fn advance(&mut self, ready: &Ready, hub: &Hub) {
        self.paused_until.take_if(|end| Instant::now() >= *end);
        if ready.has(&self.receipts) {
            match self.receipts.read(&mut [0; MAX_UNACCEPTED]) {
                Ok(count @ 1..) => self.unaccepted = self.unaccepted.saturating_sub(count),
                _ => self.pause(),
            }
        }
        if ready.has(&self.listener) && hub.traffic.meter.lock().has_room(Direction::Incoming) {
            match self.listener.accept() {
                Ok((stream, peer)) => self.unaccepted += usize::from(hub.come_in(stream, peer, self)),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {}
                Err(_) => self.pause(),
            }
        }
    }

    fn pause(&mut self) {
        self.paused_until = Some(Instant::now() + BACK_OFF);
    }
}
