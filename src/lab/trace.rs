//! Prints events as strace prints calls.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, IsTerminal, Write};

use crate::audit::{Event, EventKind, Verdict, printable};
use crate::kernel::decode::signal_name;
use crate::kernel::table;

/// Which syscalls are shown.
#[derive(Default)]
pub struct Selection {
    /// Empty for all.
    pub only: HashSet<&'static str>,
    pub except: HashSet<&'static str>,
}

pub struct Printer {
    out: File,
    /// A terminal may be in raw mode, on the guest's behalf.
    newline: &'static str,
    selection: Selection,
    /// If set, calls are counted and not printed: all of a name, those that failed, and those that were denied.
    counts: Option<BTreeMap<&'static str, [u64; 3]>>,
    first_pid: Option<i32>,
    /// The first write error, other than a broken pipe.
    failure: Option<io::Error>,
}

impl Selection {
    fn has(&self, name: &str) -> bool {
        (self.only.is_empty() || self.only.contains(name)) && !self.except.contains(name)
    }
}

impl Printer {
    pub fn new(out: File, selection: Selection, only_counts: bool) -> Self {
        let newline = if out.is_terminal() { "\r\n" } else { "\n" };
        Self {
            out,
            newline,
            selection,
            counts: only_counts.then(BTreeMap::new),
            first_pid: None,
            failure: None,
        }
    }

    pub fn print(&mut self, events: &[Event]) {
        let mut text = String::new();
        for event in events {
            let (first, thread) = (*self.first_pid.get_or_insert(event.pid), event.tid.unwrap_or(event.pid));
            let Some(line) = self.line(event) else { continue };
            match &mut self.counts {
                Some(counts) if event.kind == EventKind::Call => {
                    let name =
                        event.syscall.as_deref().and_then(table::named).map_or("unknown", |row| row.name);
                    let own = [true, event.errno.is_some(), event.verdict == Verdict::Deny];
                    counts
                        .entry(name)
                        .or_default()
                        .iter_mut()
                        .zip(own)
                        .for_each(|(sum, is)| *sum += u64::from(is));
                }
                Some(_) if event.kind != EventKind::Dropped => {}
                _ if thread == first || thread == 0 => text.extend([&line, self.newline]),
                _ => text += &format!("[pid {thread:>5}] {line}{}", self.newline),
            }
        }
        self.write(&text);
    }

    /// Prints the counts, if it keeps any.
    pub fn finish(&mut self) -> io::Result<()> {
        if let Some(counts) = self.counts.take() {
            let total = std::array::from_fn(|column| counts.values().map(|row| row[column]).sum());
            let mut rows = Vec::from_iter(counts);
            rows.sort_by_key(|(_, [calls, ..])| std::cmp::Reverse(*calls));
            let line = |(name, [calls, errors, denied]): (&str, [u64; 3])| {
                format!("{calls:9} {errors:9} {denied:9} {name}")
            };
            let lines = ["    calls    errors    denied syscall".into()]
                .into_iter()
                .chain(rows.into_iter().chain([("total", total)]).map(line));
            self.write(&lines.map(|line| line + self.newline).collect::<String>());
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    fn write(&mut self, text: &str) {
        match self.out.write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => _ = self.failure.get_or_insert(error),
            _ => {}
        }
    }

    fn line(&self, event: &Event) -> Option<String> {
        let rule = || event.rule.clone().unwrap_or_default();
        Some(match (event.kind, event.signal) {
            (EventKind::Call, _) if self.selection.has(event.syscall.as_deref()?) => {
                let call = printable(event.decoded.as_ref()?);
                match event.verdict {
                    Verdict::Deny => format!("{call} [denied: {}]", rule()),
                    Verdict::Fault => format!("{call} [injected: {}]", rule()),
                    _ if event.outside_view => format!("{call} [outside the view]"),
                    _ if event.unimplemented.is_some() => format!("{call} [not implemented]"),
                    _ => call,
                }
            }
            (EventKind::Request, _) if self.selection.only.is_empty() => {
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
