//! Ties the guest's network to the account and to `--on-deny`.

use std::io;
use std::sync::Arc;

use super::engine::{Engine, Request};
use crate::protocol::{Event, Stop, Verdict};

pub fn open(engine: &Arc<Engine>) -> io::Result<()> {
    let shared = Arc::clone(engine);
    engine.kernel.network.open(Box::new(move |event| report(&shared, event)))
}

fn report(engine: &Engine, event: Event) {
    let is_fatal = event.verdict == Verdict::Deny && engine.kill_on_deny;
    let stop = is_fatal.then(|| {
        let what = event.syscall.as_deref().unwrap_or("a name lookup");
        Stop::Policy(format!("{what} was denied ({})", event.rule.clone().unwrap_or_default()))
    });
    let job = event.job;
    engine.account.network_event(event);
    if stop.is_some() {
        engine.request(Request::Kill(Some(job), stop));
    }
}
