//! Python interpreters by name, for `run_code`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rmcp::model::CallToolResult;

use super::arguments::RunCode;
use super::call::Call;
use super::present::{self, MAX_TEXT};
use crate::api::excerpt::Excerpt;
use crate::api::interpreter::Code;
use crate::front::watch::can_read;
use crate::{CellOutcome, Error, Interpreter, Result, Sandbox};

const MAX_SESSIONS: usize = 16;

/// A session has no interpreter before its first cell, or after a crash. Its cells take turns.
type Session = Arc<Mutex<Option<Interpreter>>>;

#[derive(Default)]
pub struct Sessions(Mutex<BTreeMap<String, Session>>);

impl Sessions {
    pub fn run(
        &self,
        sandbox: &Sandbox,
        name: &str,
        code: &RunCode,
        timeout: Duration,
        call: &Call,
    ) -> Result<CallToolResult> {
        let session = self.find_or_add(name)?;
        let mut slot = session.lock();
        if can_read(call.cancelled()) {
            return Err(Error::new("the call was cancelled"));
        }
        let (mut interpreter, started) =
            (slot.take().map_or_else(|| sandbox.interpreter(), Ok)?, Instant::now());
        let (source, stdin) = (&code.code[..], code.stdin.as_deref().unwrap_or_default());
        let code = Code { source, stdin, timeout: Some(timeout), cancel: Some(call.cancelled()) };
        let mut excerpts = [MAX_TEXT; 2].map(Excerpt::new);
        let cell = interpreter.run_watched(code, &mut |stream, bytes| {
            excerpts[stream].extend(bytes);
            call.note_output(bytes);
        })?;
        let (time, failures) = (started.elapsed(), interpreter.take_failures());
        *slot = (cell.outcome != CellOutcome::Crashed).then_some(interpreter);
        Ok(present::cell(cell, time, failures, excerpts))
    }

    fn find_or_add(&self, name: &str) -> Result<Session> {
        let mut sessions = self.0.lock();
        // Only the table holds one that no call is using, so its lock is free.
        sessions.retain(|_, session| Arc::strong_count(session) > 1 || session.lock().is_some());
        if !sessions.contains_key(name) && sessions.len() >= MAX_SESSIONS {
            let names: Vec<_> = sessions.keys().collect();
            return Err(Error::new(format_args!("there are {MAX_SESSIONS} sessions already: {names:?}"))
                .mend("use one of them, or end one with os._exit(0)"));
        }
        Ok(Arc::clone(sessions.entry(name.into()).or_default()))
    }
}
