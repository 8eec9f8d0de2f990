//! Writes an audit log: a header, events and the result, one JSON object a line.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, EventKind, Level, Secrets, Sink, Text, VERSION, Verdict, printable_json};

/// The default cap on the events in a log.
pub const DEFAULT_MAX_BYTES: u64 = 256 << 20;

/// The first line of a log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub version: u32,
    #[serde(default)]
    pub command: Vec<Text>,
    #[serde(default)]
    pub policy: Value,
    #[serde(default)]
    pub level: Level,
    #[serde(default)]
    pub started_unix_ms: u64,
}

impl Header {
    pub fn new(mut command: Vec<Text>, mut policy: Value, level: Level, secrets: &Secrets) -> Self {
        command.iter_mut().for_each(|word| secrets.mask_text(word));
        secrets.mask_json(&mut policy);
        let started_unix_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
        Self { version: VERSION, command, policy, level, started_unix_ms }
    }
}

/// A log being written. Clones share it, so that one can be a trail's sink and another can finish it.
#[derive(Clone)]
pub struct LogWriter(Arc<Mutex<Log>>);

struct Log {
    out: BufWriter<Box<dyn Write + Send>>,
    line: String,
    max_bytes: u64,
    written: u64,
    dropped: u64,
    /// Events that did not fit, since the last `dropped` event.
    unreported: u64,
    /// After an error nothing more is written, which keeps the log valid up to its last whole line.
    failure: Option<io::Error>,
}

impl LogWriter {
    /// Writes the header at once. Events may take up `max_bytes`; the header and the result come on top.
    pub fn new(out: impl Write + Send + 'static, header: &Header, max_bytes: u64) -> io::Result<Self> {
        let out = BufWriter::with_capacity(64 << 10, Box::new(out) as _);
        let mut log =
            Log { out, line: String::new(), max_bytes, written: 0, dropped: 0, unreported: 0, failure: None };
        log.encode(header);
        log.out.write_all(log.line.as_bytes())?;
        log.out.flush()?;
        Ok(Self(Arc::new(Mutex::new(log))))
    }

    /// Why nothing more can be written, if so. Never waits for a write that is under way.
    pub fn failure(&self) -> Option<String> {
        self.0.try_lock()?.failure.as_ref().map(io::Error::to_string)
    }

    /// Closes the log with the run's result. Returns how many events were dropped, or the first write error.
    pub fn finish(&self, mut result: Value) -> io::Result<u64> {
        let log = &mut *self.0.lock();
        result["dropped"] = log.dropped.into();
        log.encode(&result);
        log.write_line();
        log.flush();
        log.failure.replace(io::Error::other("the audit log is closed")).map_or(Ok(log.dropped), Err)
    }
}

impl Log {
    fn encode(&mut self, value: &impl Serialize) {
        self.line = printable_json(serde_json::to_string(value).expect("the schema has only string keys"));
        self.line.push('\n');
    }

    fn write_line(&mut self) {
        self.written += self.line.len() as u64;
        if self.failure.is_none() {
            self.failure = self.out.write_all(self.line.as_bytes()).err();
        }
    }

    fn flush(&mut self) {
        if self.failure.is_none() {
            self.failure = self.out.flush().err();
        }
    }

    /// The last quarter is kept for denials and processes, so that a flood of routine events cannot hide them.
    fn has_room(&self, event: &Event) -> bool {
        let routine =
            event.kind == EventKind::Call && event.verdict != Verdict::Deny && event.argv.is_empty();
        let reserved = if routine { self.max_bytes / 4 } else { 0 };
        self.written + self.line.len() as u64 <= self.max_bytes - reserved
    }

    /// Logs the count of dropped events each time that it doubles, so that it shows even in a log without a result.
    fn drop_event(&mut self, event: &Event) {
        self.dropped += 1;
        self.unreported += 1;
        if self.unreported * 2 >= self.dropped {
            let count = Some(std::mem::take(&mut self.unreported));
            let (seq, time_ns, rule) = (event.seq, event.time_ns, Some("audit size".into()));
            self.encode(&Event { seq, time_ns, kind: EventKind::Dropped, count, rule, ..Event::default() });
            self.write_line();
        }
    }
}

impl Sink for LogWriter {
    fn event(&mut self, event: &Event) {
        let log = &mut *self.0.lock();
        if event.kind == EventKind::Dropped {
            log.dropped = log.dropped.saturating_add(event.count.unwrap_or(0));
        }
        log.encode(event);
        if log.has_room(event) {
            log.write_line();
        } else if event.kind != EventKind::Dropped {
            log.drop_event(event);
        }
    }

    fn flush(&mut self) {
        self.0.lock().flush();
    }
}

impl Secrets {
    /// Masks every string value in a document.
    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = String::from_utf8_lossy(&self.mask(text.as_bytes())).into_owned(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_json(field)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::audit::LogReader;

    #[test]
    fn a_full_log_counts_what_it_drops_and_keeps_room_for_denials() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let header = Header::new(vec!["true".into()], json!({}), Level::Calls, &Secrets::default());
        let mut log = LogWriter::new(file.reopen().unwrap(), &header, 8000).unwrap();
        (1..=1000).for_each(|seq| log.event(&Event { seq, ..Event::default() }));
        log.event(&Event { seq: 1001, verdict: Verdict::Deny, ..Event::default() });
        let dropped = log.finish(json!({"outcome": "exited"})).unwrap();

        let mut reader = LogReader::open(file.path()).unwrap();
        let calls: Vec<_> =
            reader.by_ref().map(Result::unwrap).filter(|e| e.kind == EventKind::Call).collect();
        assert_eq!(calls.len() as u64 + dropped, 1001);
        assert_eq!(calls.last().unwrap().verdict, Verdict::Deny);
        assert_eq!(reader.dropped(), dropped);
        assert!(file.as_file().metadata().unwrap().len() < 8300);
    }
}
