//! The gateway's `main`. One thread serves all connections, and ends when the front closes the channel.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;

use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::unix::pipe;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{LocalSet, spawn_local};

use super::connection::{self, Shared};
use super::{Order, Setup, confine};
use crate::Result;
use crate::error::Context;
use crate::host::reexec::GAVE_UP;
use crate::host::sockets;
use crate::protocol::{Channel, Event, MAX_OUTGOING, Passed, Verdict};

/// The relay counts a connection only while its site is there, and a guest that does not read outlasts that.
const MAX_CONNECTIONS: u64 = 2 * MAX_OUTGOING as u64;
/// What the gateway needs besides two descriptors for each connection.
const OTHER_DESCRIPTORS: u64 = 16;

/// Returns the exit status.
pub fn main(socket: UnixStream) -> i32 {
    let front = Channel::new(socket);
    // Before any credential arrives.
    if nix::sys::prctl::set_dumpable(false).is_err() {
        return GAVE_UP;
    }
    let Ok(copy) = front.as_fd().try_clone_to_owned() else { return GAVE_UP };
    let started = start(&front);
    _ = front.send(&started.as_ref().map(drop).map_err(ToString::to_string));
    let Ok((runtime, shared, room)) = started else { return GAVE_UP };
    // Dropping the tasks records the requests that were under way.
    let served = LocalSet::new().block_on(&runtime, take_orders(&front, copy, Rc::new(shared), room));
    served.map_or(GAVE_UP, |()| 0)
}

/// The number is how many connections there is room for.
fn start(front: &Channel) -> Result<(Runtime, Shared, usize)> {
    let setup: Option<Setup> = front.recv()?;
    let Setup { uid, has_landlock, authority, roots, secrets, kill_on_deny, events } =
        setup.ok_or_else(crate::Error::closed)?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).context("cannot read its limits")?;
    let descriptors = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    let room = (descriptors.saturating_sub(OTHER_DESCRIPTORS) / 2).min(MAX_CONNECTIONS);
    confine::enter(uid, has_landlock)?;

    let events = Channel::new(events.0.into());
    let record = move |event: &Event| {
        // The guest must not learn of a denial before the supervisor can. If the front has gone, so will we.
        if events.send(event).is_ok() && event.verdict == Verdict::Deny {
            _ = events.recv::<()>();
        }
    };
    Ok((runtime, Shared::new(authority, roots, secrets, kill_on_deny, record), room as usize))
}

/// `copy` is another descriptor of `front`.
async fn take_orders(front: &Channel, copy: OwnedFd, shared: Rc<Shared>, room: usize) -> Result<()> {
    // It only tells when to look. The channel itself blocks, for the rest of a message that has begun.
    let bell = pipe::Receiver::from_owned_fd_unchecked(copy)?;
    loop {
        bell.readable().await?;
        _ = bell.try_io(|| io::Result::<()>::Err(ErrorKind::WouldBlock.into()));
        while sockets::is_ready(front, PollFlags::POLLIN | PollFlags::POLLHUP) {
            let Some(Order { terms, event, guest, site }) = front.recv()? else { return Ok(()) };
            let adopt = |socket: Passed| tokio::net::UnixStream::from_std(socket.0.into());
            // Each connection holds one reference.
            if Rc::strong_count(&shared) > room {
                shared.record_failure(&event, "the gateway has too many connections");
            } else if let (Ok(guest), Ok(site)) = (adopt(guest), adopt(site)) {
                let shared = Rc::clone(&shared);
                spawn_local(async move { connection::serve(&shared, &terms, &event, guest, site).await });
            }
        }
    }
}
