//! Takes the supervisor's events to the audit log and the policy's listeners.

mod place;

use std::fs::File;
use std::sync::Arc;

pub use self::place::{keep_from_guest, open_log, protect};
use super::Status;
use super::companion::Companion;
use super::record::Record;
use crate::audit::{DEFAULT_MAX_BYTES, Event, EventKind, Header, LogWriter, Recorder, Trail};
use crate::error::Context;
use crate::policy::{Listener, Policy};
use crate::protocol::{Channel, Job, Setup, ToFront};
use crate::{Error, Result};

pub struct Auditor {
    policy: Policy,
    trail: Arc<Trail>,
    /// Open, and waiting for the first command, which the header names.
    file: Option<File>,
    log: Option<Log>,
}

struct Log {
    writer: LogWriter,
    /// Stands between the sandbox and a pipe or terminal, whose reader may stall.
    spool: Option<Arc<Recorder>>,
}

impl Auditor {
    /// `None` if nobody wants events. Other companions record theirs in `trail` too.
    pub fn for_policy(policy: &Policy, trail: &Arc<Trail>) -> Result<Option<Self>> {
        let account = &policy.account;
        if account.log.is_none() && (account.level.is_some() || account.max_bytes.is_some()) {
            return Err(
                Error::new("`audit-level` and `audit-max` have no log to apply to").mend("add --audit FILE")
            );
        }
        if account.log.is_none() && account.appends {
            return Err(Error::new("`audit-append` has no log to add to").mend("add --audit FILE"));
        }
        for Listener { level, hear } in account.listeners.iter().cloned() {
            trail.listen(level, move |event: &Event| hear(event));
        }
        let wanted = account.log.is_some() || trail.level().is_some();
        Ok(wanted.then(|| Self { policy: policy.clone(), trail: Arc::clone(trail), file: None, log: None }))
    }

    fn begin_log(&mut self, job: Option<&Job>) -> Result<()> {
        let Some(file) = self.file.take() else { return Ok(()) };
        let (account, level) = (&self.policy.account, self.policy.audit_level());
        let command = job.iter().flat_map(|job| &job.argv).map(|word| word.as_os_str().into()).collect();
        let policy = serde_json::to_value(&self.policy).context("cannot record the policy")?;
        let header = Header::new(command, policy, level, &self.trail.secrets());
        let may_stall = !file.metadata()?.is_file();
        let writer = LogWriter::new(file, &header, account.max_bytes.unwrap_or(DEFAULT_MAX_BYTES));
        let writer = writer.context(self.cannot_write())?;
        let spool = may_stall.then(|| Recorder::before(writer.clone())).transpose()?.map(Arc::new);
        match spool.clone() {
            Some(spool) => self.trail.listen(level, move |event: &Event| spool.record(event.clone())),
            None => self.trail.listen(level, writer.clone()),
        }
        self.log = Some(Log { writer, spool });
        Ok(())
    }

    fn cannot_write(&self) -> String {
        format!(
            "cannot write the audit log {}",
            self.policy.account.log.clone().unwrap_or_default().display()
        )
    }
}

impl Companion for Auditor {
    fn prepare(&mut self, setup: &mut Setup) -> Result<()> {
        if let Some(path) = &self.policy.account.log {
            // The pattern that hides the log is for the supervisor, and stays out of the log's header.
            let mut hiding = self.policy.clone();
            self.file = Some(open_log(path, self.policy.account.appends, &mut hiding)?);
            setup.config.hide = hiding.to_config()?.hide;
        }
        setup.audit = self.trail.level().max(self.file.is_some().then_some(self.policy.audit_level()));
        Ok(())
    }

    fn job_starting(&mut self, job: &Job) -> Result<()> {
        self.trail.keep_secret(&self.policy.secrets, &job.env);
        self.begin_log(Some(job))
    }

    /// A log that can no longer be written ends the sandbox, so that nothing happens off the record.
    fn receive(&mut self, message: ToFront, _channel: &Arc<Channel>) -> Result<Option<ToFront>> {
        let ToFront::Events(events) = message else { return Ok(Some(message)) };
        self.trail.record(events);
        match self.log.as_ref().and_then(|log| log.writer.failure()) {
            Some(error) => Err(error).context(self.cannot_write()),
            None => Ok(None),
        }
    }

    fn finish(&mut self, ending: Option<Result<&Status, &Error>>) -> Result<()> {
        self.begin_log(None)?;
        let limits = ending.and_then(Result::ok).into_iter().flat_map(|status| &status.limits_hit);
        self.trail.record(
            limits.map(|name| Event { rule: Some(name.as_str().into()), ..Event::now(EventKind::Limit, 0) }),
        );
        let Some(Log { writer, spool }) = self.log.take() else { return Ok(()) };
        spool.inspect(|spool| spool.flush());
        let no_command = Error::new("the sandbox was closed before any command had ended");
        let mut result = serde_json::json!(Record::of(ending.unwrap_or(Err(&no_command))));
        for field in ["message", "left_running"] {
            result.get_mut(field).into_iter().for_each(|text| self.trail.secrets().mask_json(text));
        }
        writer.finish(result).map(drop).context(self.cannot_write())
    }
}
