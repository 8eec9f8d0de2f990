//! What a thread that is about to read datagrams is told of them.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use nix::poll::PollFlags;
use nix::sys::socket::{Shutdown, shutdown};

use super::{Claim, Report};
use crate::host::sockets;
use crate::host::wait_queue::Waker;
use crate::kernel::abi::SysResult;
use crate::kernel::net::socket::{Socket, State};
use crate::kernel::net::{SocketId, Sockets};

pub enum Arrivals {
    /// The reports on the next datagrams. While the claim lasts, no other thread is told of them.
    Waiting(Vec<Report>, Claim),
    /// Another thread is reading.
    Claimed,
    /// The waker is woken when there may be more.
    TooFew,
    /// The host kernel knows all that there is to report.
    Unsupervised,
}

impl Sockets {
    /// Reports on up to `wanted` datagrams. If `wants_all`, fewer will do only when the socket is filling up.
    pub fn arrivals(
        &mut self,
        id: SocketId,
        wanted: usize,
        wants_all: bool,
        waker: &Arc<Waker>,
    ) -> SysResult<Arrivals> {
        self.take_refusal(id)?;
        let Socket { state: State::Datagrams(mailbox), far: Some(far), shape, options, .. } =
            self.table.get_mut(id)?
        else {
            return Ok(Arrivals::Unsupervised);
        };
        let Some(claim) = mailbox.reader.claim() else { return Ok(Arrivals::Claimed) };
        let waiting = mailbox.inbox.unread(&*far).take(wanted);
        let reports: Vec<_> = waiting.map(|envelope| envelope.report(shape.family, options)).collect();
        let expects_more = || !mailbox.is_shut_for_reading && sockets::is_ready(&*far, PollFlags::POLLOUT);
        if reports.is_empty() && mailbox.is_shut_for_reading {
            return Ok(Arrivals::Unsupervised);
        }
        if reports.is_empty() || wants_all && reports.len() < wanted && expects_more() {
            mailbox.readers.join(waker);
            return Ok(Arrivals::TooFew);
        }
        Ok(Arrivals::Waiting(reports, claim))
    }

    /// Ends the wait of a datagram socket's readers, whether or not it is connected.
    pub(in crate::kernel::net) fn shut_for_reading(&mut self, id: SocketId) {
        if let Ok(Socket { state: State::Datagrams(mailbox), far: Some(far), .. }) = self.table.get_mut(id) {
            _ = shutdown(far.as_fd().as_raw_fd(), Shutdown::Write);
            mailbox.is_shut_for_reading = true;
            mailbox.readers.wake_all();
        }
    }
}
