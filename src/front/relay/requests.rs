//! Hands connections to the gateway, and records its requests.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::hub::Hub;
use crate::audit::{Event, EventKind, Verdict};
use crate::front::watch::Watch;
use crate::gateway::{Order, Report, Site};
use crate::protocol::{FromRelay, Passed};
use crate::{Error, Result};

impl Hub {
    /// If this fails, the sockets are closed.
    pub fn hand_to_gateway(self: &Arc<Self>, event: Event, guest: UnixStream, site: Site) {
        let order = || -> Result<()> {
            guest.set_nonblocking(true)?;
            let (order, hub) =
                (Order { event: event.clone(), guest: Passed(guest.into()), site }, Arc::downgrade(self));
            let take = move |report| _ = hub.upgrade().map(|hub| hub.take(report));
            self.gateway.as_ref().ok_or_else(Error::closed)?.serve(&order, take)
        };
        if let Err(error) = order() {
            self.trail.record([Event { failure: Some(error.to_string().into()), ..event }]);
        }
    }

    fn take(&self, report: Report) {
        match report {
            Report::Request(event) => {
                let event = Event { kind: EventKind::Request, ..event };
                // The supervisor records a refusal, since it also has to count it.
                if event.verdict != Verdict::Deny || !self.report_refusal(&event) {
                    self.trail.record([event]);
                }
            }
            Report::Sent(event, bytes) => {
                let bytes = BASE64_STANDARD.decode(bytes).unwrap_or_default();
                self.examiner.iter().for_each(|examiner| examiner.sent(event.clone(), &bytes));
            }
        }
    }

    /// Waits until the supervisor has it, since the guest may exit as soon as it hears of the refusal.
    fn report_refusal(&self, event: &Event) -> bool {
        let Ok((counted, receipt)) = std::io::pipe() else { return false };
        let is_told =
            self.tell(&FromRelay::Refused { event: event.clone().into(), receipt: Passed(receipt.into()) });
        let mut watch = Watch::default();
        [counted.as_fd(), self.stop.as_fd()].into_iter().for_each(|pipe| watch.broken(pipe));
        _ = watch.wait();
        is_told
    }
}
