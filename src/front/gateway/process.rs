//! A running gateway, and the thread that is its parent and takes its events.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nix::sched::CloneFlags;

use crate::audit::{Event, EventKind, Verdict};
use crate::error::Context;
use crate::gateway::{Order, Setup};
use crate::host::child::Child;
use crate::host::reexec::{self, Launch, LaunchError};
use crate::host::threads::spawn_without_signals;
use crate::protocol::{Channel, Passed};
use crate::{Error, Result};

/// How long the gateway may take to start, or to take an order.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long it has to record the requests that were under way, and exit.
const LAST_WORDS: Duration = Duration::from_secs(2);

type Record = Arc<dyn Fn(Event) + Send + Sync>;

/// Dropping it ends the gateway.
pub struct Process {
    orders: Channel,
    child: Arc<Child>,
    /// It is disconnected when the thread ends.
    launched: mpsc::Receiver<io::Result<Arc<Child>>>,
}

impl Process {
    pub fn start(setup: impl FnOnce(Passed) -> Result<Setup>, record: Record) -> Result<Self> {
        let cannot = "cannot start the gateway";
        let (events, events_far) = UnixStream::pair().context(cannot)?;
        let process = Self::spawn(Channel::new(events), record).context(cannot)?;
        process.orders.send(&setup(Passed(events_far.into()))?).context(cannot)?;
        let answer: Option<Result<(), String>> = process.orders.recv().context(cannot)?;
        answer.ok_or_else(|| Error::new("the gateway ended as it started"))?.context(cannot)?;
        Ok(process)
    }

    fn spawn(events: Channel, record: Record) -> io::Result<Self> {
        let ((orders, orders_far), (report, launched)) = (UnixStream::pair()?, mpsc::channel());
        orders.set_read_timeout(Some(PATIENCE))?;
        orders.set_write_timeout(Some(PATIENCE))?;
        // The kernel kills the gateway when the thread that started it ends.
        spawn_without_signals("gateway", move || {
            let child = launch(orders_far).map(Arc::new);
            let kept = child.as_ref().ok().cloned();
            _ = report.send(child);
            kept.inspect(|child| see_out(child, &events, &record));
        })?;
        let child = launched.recv().map_err(io::Error::other)??;
        Ok(Self { orders: Channel::new(orders), child, launched })
    }

    pub fn send(&self, order: &Order) -> io::Result<()> {
        self.orders.send(order)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.orders.close();
        _ = self.launched.recv_timeout(LAST_WORDS);
        self.child.kill();
    }
}

fn launch(channel: UnixStream) -> io::Result<Child> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let descriptors = [null.as_fd(), null.as_fd(), null.as_fd(), channel.as_fd()];
    // Its filter leaves it nothing that a namespace would take away.
    let launched =
        reexec::launch_gateway(&Launch { namespaces: CloneFlags::empty(), descriptors, variable: None });
    launched.map_err(|(LaunchError::Process(errno) | LaunchError::Namespaces(errno))| errno.into())
}

fn see_out(child: &Child, events: &Channel, record: &Record) {
    loop {
        let event = match events.recv::<Event>() {
            Ok(Some(event)) => event,
            Ok(None) => break,
            Err(_) => break child.kill(),
        };
        let is_denial = event.verdict == Verdict::Deny;
        record(Event { kind: EventKind::Request, ..event });
        if is_denial {
            _ = events.send(&());
        }
    }
    if let Some(status) = child.wait().filter(|status| !status.success()) {
        let failure = Some(format!("the gateway ended with {status}").into());
        record(Event { failure, ..Event::now(EventKind::Request, 0) });
    }
}
