//! One request that may take long: its work is done on a thread, while progress is reported and a cancellation heard.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;

use crate::audit::printable;
use crate::error::Context as _;
use crate::{Error, Result};

const BETWEEN_NOTICES: Duration = Duration::from_secs(1);
const LONGEST_LINE: usize = 200;

pub type Context = RequestContext<RoleServer>;

pub struct Call {
    cancelled: EventFd,
    /// The end of the output so far.
    latest: Mutex<Vec<u8>>,
}

impl Call {
    /// Readable once the client has given up.
    pub fn cancelled(&self) -> BorrowedFd<'_> {
        self.cancelled.as_fd()
    }

    pub fn note_output(&self, bytes: &[u8]) {
        let mut latest = self.latest.lock();
        latest.extend(&bytes[bytes.len().saturating_sub(LONGEST_LINE)..]);
        let excess = latest.len().saturating_sub(LONGEST_LINE);
        latest.drain(..excess);
    }

    fn last_line(&self) -> Option<String> {
        // A progress bar redraws its line after a carriage return.
        let latest = self.latest.lock();
        latest.rsplit(|byte| b"\r\n".contains(byte)).find(|line| !line.is_empty()).map(printable)
    }
}

pub async fn carry_out<T: Send + 'static>(
    context: Context,
    work: impl FnOnce(&Call) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancelled = EventFd::from_flags(EfdFlags::EFD_CLOEXEC).context("cannot make an eventfd")?;
    let (call, started) = (Arc::new(Call { cancelled, latest: Mutex::default() }), Instant::now());
    let shared = Arc::clone(&call);
    let mut task = tokio::task::spawn_blocking(move || work(&shared));
    let follow = async {
        loop {
            if let Ok(done) = tokio::time::timeout(BETWEEN_NOTICES, &mut task).await {
                return done.map_err(Error::new)?;
            }
            if let Some(token) = context.meta.get_progress_token() {
                let notice = ProgressNotificationParam::new(token, started.elapsed().as_secs_f64());
                let message = call.last_line().unwrap_or_else(|| "running".into());
                // A client that has gone cancels the call.
                _ = context.peer.notify_progress(notice.with_message(message)).await;
            }
        }
    };
    context.ct.run_until_cancelled(follow).await.unwrap_or_else(|| {
        _ = call.cancelled.write(1);
        Err(Error::new("the call was cancelled"))
    })
}
