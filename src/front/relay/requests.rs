//! Hands connections to the gateway, and records its requests.

use std::borrow::Cow;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use percent_encoding::percent_decode;

use super::hub::Hub;
use crate::audit::{Event, Verdict};
use crate::front::watch::Watch;
use crate::gateway::{Order, Terms};
use crate::kernel::net::sentinel::Sentinel;
use crate::protocol::{FromRelay, Passed};
use crate::{Error, Result};

impl Hub {
    /// `guest` is the far end of the guest's socket, and `site` is being carried. If this fails, both are closed.
    pub fn hand_to_gateway(
        self: &Arc<Self>,
        terms: Terms,
        event: Event,
        guest: UnixStream,
        site: UnixStream,
    ) {
        let order = || -> Result<()> {
            // The gateway passes on no reset.
            Sentinel { is_present: true }.discard(&guest);
            [&guest, &site].iter().try_for_each(|socket| socket.set_nonblocking(true))?;
            let order =
                Order { terms, event: event.clone(), guest: Passed(guest.into()), site: Passed(site.into()) };
            let hub = Arc::downgrade(self);
            let record = move |event| _ = hub.upgrade().map(|hub| hub.record_request(event));
            self.gateway.as_ref().ok_or_else(Error::closed)?.serve(&order, record)
        };
        if let Err(error) = order() {
            self.trail.record([Event { failure: Some(error.to_string().into()), ..event }]);
        }
    }

    fn record_request(&self, mut event: Event) {
        // A client escapes a secret that it puts in a URL.
        if let Some(url) = &mut event.url
            && let Cow::Owned(masked) = self.trail.secrets().mask(&Cow::from(percent_decode(&url.to_bytes())))
        {
            *url = masked[..].into();
        }
        // The supervisor records a refusal, since it also has to count it.
        if event.verdict != Verdict::Deny || !self.report_refusal(&event) {
            self.trail.record([event]);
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
