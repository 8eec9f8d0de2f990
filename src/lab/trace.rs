//! Prints events as strace prints calls.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, OnceLock};

use crate::audit::{Event, EventKind, Sink, Verdict, printable};
use crate::kernel::decode::signal_name;

pub struct Printer {
    out: File,
    /// A terminal may be in raw mode, on the guest's behalf.
    newline: &'static str,
    pending: String,
    /// Empty for all.
    only: HashSet<&'static str>,
    first_pid: Option<i32>,
    failure: Arc<OnceLock<io::Error>>,
}

impl Printer {
    pub fn new(out: File, only: HashSet<&'static str>) -> Self {
        let newline = if out.is_terminal() { "\r\n" } else { "\n" };
        Self { out, newline, pending: String::new(), only, first_pid: None, failure: Arc::default() }
    }

    /// Receives the first write error, other than a broken pipe.
    pub fn failure(&self) -> Arc<OnceLock<io::Error>> {
        Arc::clone(&self.failure)
    }

    fn line(&self, event: &Event) -> Option<String> {
        let shown = |name: &str| self.only.is_empty() || self.only.contains(name);
        let rule = || event.rule.clone().unwrap_or_default();
        Some(match (event.kind, event.signal) {
            (EventKind::Call, _) if shown(event.syscall.as_deref()?) => {
                let call = printable(event.decoded.as_ref()?);
                match event.verdict {
                    Verdict::Deny => format!("{call} [denied: {}]", rule()),
                    Verdict::Fault => format!("{call} [injected: {}]", rule()),
                    _ if event.outside_view => format!("{call} [outside the view]"),
                    _ if event.unimplemented.is_some() => format!("{call} [not implemented]"),
                    _ => call,
                }
            }
            (EventKind::Request, _) if self.only.is_empty() => {
                let status = event.status.map_or("?".into(), |status| status.to_string());
                let denial = (event.verdict == Verdict::Deny).then(|| format!(" [denied: {}]", rule()));
                format!("--- {} = {status}{} ---", event.request()?, denial.unwrap_or_default())
            }
            (EventKind::Signal, Some(signal)) => format!("--- {} ---", signal_name(signal)),
            (EventKind::Exit, Some(signal)) => format!("+++ killed by {} +++", signal_name(signal)),
            (EventKind::Exit, None) => format!("+++ exited with {} +++", event.exit_code?),
            (EventKind::Dropped, _) => format!("+++ {} events dropped: {} +++", event.count?, rule()),
            _ => return None,
        })
    }
}

impl Sink for Printer {
    fn event(&mut self, event: &Event) {
        let (first, thread) = (*self.first_pid.get_or_insert(event.pid), event.tid.unwrap_or(event.pid));
        let Some(line) = self.line(event) else { return };
        if thread != first && thread != 0 {
            self.pending += &format!("[pid {thread:>5}] ");
        }
        self.pending.extend([&line, self.newline]);
    }

    fn flush(&mut self) {
        match self.out.write_all(std::mem::take(&mut self.pending).as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => drop(self.failure.set(error)),
            _ => {}
        }
    }
}
