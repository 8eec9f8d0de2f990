//! The gateway's `main`. One thread serves all connections, and ends when the front closes the channel.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::unix::pipe;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{LocalSet, spawn_local};

use super::connection::{self, Shared};
use super::{Order, Report, Setup, Site, decoy};
use crate::error::Context;
use crate::host::reexec::GAVE_UP;
use crate::host::sockets;
use crate::protocol::{Channel, MAX_OUTGOING, Passed, Verdict};
use crate::{Result, confinement};

/// The relay counts a connection only while its site is there, and a guest that does not read outlasts that.
const MAX_CONNECTIONS: u64 = 2 * MAX_OUTGOING as u64;
/// What the gateway needs besides two descriptors for each connection.
const OTHER_DESCRIPTORS: u64 = 16;
/// Every connection is closed by the time that the channel is, so this only bounds what is unforeseen.
const LAST_READS: Duration = Duration::from_secs(5);

/// Returns the exit status.
pub fn main(socket: UnixStream) -> i32 {
    let front = Channel::new(socket);
    let Ok(copy) = front.as_fd().try_clone_to_owned() else { return GAVE_UP };
    let Some((runtime, shared, room)) = confinement::start(&front, prepare) else { return GAVE_UP };
    let connections = LocalSet::new();
    let served = connections.block_on(&runtime, take_orders(&front, copy, Rc::new(shared), room));
    // What a guest sent just before its end is still to be read. Dropping a task records its request.
    _ = runtime.block_on(async { tokio::time::timeout(LAST_READS, connections).await });
    served.map_or(GAVE_UP, |()| 0)
}

/// The number is how many connections there is room for.
fn prepare(setup: Setup) -> Result<(Runtime, Shared, usize)> {
    let Setup { authority, roots, secrets, kill_on_deny, shows_all, reports } = setup;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).context("cannot read its limits")?;
    let descriptors = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
    let room = (descriptors.saturating_sub(OTHER_DESCRIPTORS) / 2).min(MAX_CONNECTIONS);
    let reports = Channel::new(reports.0.into());
    let report = move |report: Report| {
        // The guest must not learn of a denial before the supervisor can. If the front has gone, so will we.
        if reports.send(&report).is_ok()
            && matches!(report, Report::Request(it) if it.verdict == Verdict::Deny)
        {
            _ = reports.recv::<()>();
        }
    };
    Ok((
        runtime,
        Shared { kill_on_deny, shows_all, ..Shared::new(authority, roots, secrets, report) },
        room as usize,
    ))
}

/// `copy` is another descriptor of `front`.
async fn take_orders(front: &Channel, copy: OwnedFd, shared: Rc<Shared>, room: usize) -> Result<()> {
    // It only tells when to look. The channel itself blocks, for the rest of a message that has begun.
    let bell = pipe::Receiver::from_owned_fd_unchecked(copy)?;
    loop {
        bell.readable().await?;
        _ = bell.try_io(|| io::Result::<()>::Err(ErrorKind::WouldBlock.into()));
        while sockets::is_ready(front, PollFlags::POLLIN | PollFlags::POLLHUP) {
            let Some(order): Option<Order> = front.recv()? else { return Ok(()) };
            // Each connection holds one reference.
            if Rc::strong_count(&shared) > room {
                shared.record_failure(&order.event, "the gateway has too many connections");
            } else {
                spawn_local(serve(Rc::clone(&shared), order));
            }
        }
    }
}

async fn serve(shared: Rc<Shared>, Order { event, guest, site }: Order) -> io::Result<()> {
    let adopt = |socket: Passed| tokio::net::UnixStream::from_std(socket.0.into());
    match site {
        Site::Real(terms, site) => {
            connection::serve(&shared, &terms, &event, adopt(guest)?, adopt(site)?).await
        }
        Site::Decoy(target) => decoy::serve(&shared, &target, &event, adopt(guest)?).await,
    }
    Ok(())
}
