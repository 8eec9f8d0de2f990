//! Reads an audit log one event at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::Value;

use super::{Event, EventKind, Header, VERSION, printable};

/// Longer than any line that fumehood writes: the header holds a command line, escaped.
const MAX_LINE: usize = 16 << 20;

/// An iterator over a log's events. A last line that a crash cut short is ignored.
///
/// The runs of a log that has been appended to read as one: numbers and times go on from the first run's.
///
/// Errors name the file and the line, and are safe to print.
pub struct LogReader {
    lines: Lines,
    header: Header,
    result: Option<Value>,
    runs: Runs,
    /// The last event's number.
    seq: u64,
    /// These two are the present run's.
    dropped: u64,
    start_ns: u64,
    /// These two are the earlier runs'.
    earlier_dropped: u64,
    earlier_seq: u64,
}

/// How many runs a log holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Runs {
    pub count: u64,
    /// Those that have no result, though another follows.
    pub cut_short: u64,
}

struct Lines {
    source: Box<dyn BufRead>,
    name: String,
    line: Vec<u8>,
    number: u64,
}

impl LogReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        let name = printable(path.as_os_str().as_encoded_bytes());
        let file =
            File::open(path).map_err(|error| io::Error::new(error.kind(), format!("{name}: {error}")))?;
        Self::new(file, name)
    }

    /// Reads the header from `source`, which errors will call `name`.
    pub fn new(source: impl Read + 'static, name: String) -> io::Result<Self> {
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let source = Box::new(BufReader::with_capacity(256 << 10, decoded));
        let mut lines = Lines { source, name, line: Vec::new(), number: 0 };
        lines.advance()?;
        let header = lines.header()?;
        let header = header
            .ok_or_else(|| lines.invalid("not an audit log; make one with `fumehood run --audit FILE`"))?;
        let (result, seq, dropped, start_ns, earlier_dropped, earlier_seq) = Default::default();
        let runs = Runs { count: 1, cut_short: 0 };
        Ok(Self { lines, header, result, runs, seq, dropped, start_ns, earlier_dropped, earlier_seq })
    }

    /// The first run's, with the lowest level of those that have been read.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Complete once all events have been read.
    pub fn runs(&self) -> Runs {
        self.runs
    }

    /// The last run's closing line, once all events have been read. A log without one was cut short.
    pub fn result(&self) -> Option<&Value> {
        self.result.as_ref()
    }

    /// How many events the log lacks, once all have been read. Without a result, this is a lower bound.
    pub fn dropped(&self) -> u64 {
        let own = self.result().and_then(|result| result["dropped"].as_u64()).unwrap_or(self.dropped);
        own.saturating_add(self.earlier_dropped)
    }

    fn next_event(&mut self) -> io::Result<Option<Event>> {
        while self.lines.advance()? {
            let line = &self.lines.line;
            let error = match serde_json::from_slice(line) {
                Ok(event) => return Ok(Some(self.place(event))),
                Err(error) => error.to_string(),
            };
            let reason = error.rsplit_once(" at line ").map_or(&*error, |(reason, _)| reason);
            let error = self.lines.invalid(&format!("not an event: {reason}"));
            match serde_json::from_slice::<Value>(line) {
                Ok(result) if result.get("outcome").is_some() => {
                    self.result = Some(result);
                    continue;
                }
                Ok(_) => {}
                Err(_) if !line.ends_with(b"\n") => break,
                // A crash cut this line short, if another run follows it.
                Err(_) => _ = self.lines.advance()?,
            }
            let header = self.lines.header()?.ok_or(error)?;
            self.begin_run(&header);
        }
        Ok(None)
    }

    fn place(&mut self, mut event: Event) -> Event {
        if event.kind == EventKind::Dropped {
            self.dropped = self.dropped.saturating_add(event.count.unwrap_or(0));
        }
        event.seq = event.seq.saturating_add(self.earlier_seq);
        event.time_ns = event.time_ns.saturating_add(self.start_ns);
        self.seq = event.seq;
        event
    }

    fn begin_run(&mut self, header: &Header) {
        (self.earlier_dropped, self.earlier_seq, self.dropped) = (self.dropped(), self.seq, 0);
        self.runs.count += 1;
        self.runs.cut_short += u64::from(self.result.take().is_none());
        let delay_ms = header.started_unix_ms.saturating_sub(self.header.started_unix_ms);
        self.start_ns = delay_ms.saturating_mul(1_000_000);
        self.header.level = self.header.level.min(header.level);
    }
}

impl Iterator for LogReader {
    type Item = io::Result<Event>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_event().transpose()
    }
}

impl Lines {
    /// Moves to the next line that is not blank, if there is one.
    fn advance(&mut self) -> io::Result<bool> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.source.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut self.line) {
                Err(error) => return Err(io::Error::new(error.kind(), format!("{}: {error}", self.name))),
                Ok(0) => return Ok(false),
                Ok(MAX_LINE) => return Err(self.invalid("not an audit log: the line is longer than 16 MiB")),
                Ok(_) if self.line.trim_ascii().is_empty() => {}
                Ok(_) => return Ok(true),
            }
        }
    }

    /// The present line, if it is a header.
    fn header(&self) -> io::Result<Option<Header>> {
        let line: Value = serde_json::from_slice(&self.line).unwrap_or_default();
        match line["version"].as_u64() {
            Some(version) if version > VERSION.into() => {
                Err(self.invalid(&format!("a version {version} log needs a newer fumehood")))
            }
            Some(_) if line.get("outcome").is_none() => {
                serde_json::from_value(line).map_err(|error| self.invalid(&error.to_string()))
            }
            _ => Ok(None),
        }
    }

    fn invalid(&self, why: &str) -> io::Error {
        let why: String = printable(why).chars().take(200).collect();
        io::Error::new(ErrorKind::InvalidData, format!("{}:{}: {why}", self.name, self.number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = concat!(
        "{\"version\":1,\"command\":[\"true\"]}\n",
        "{\"seq\":1,\"pid\":2,\"path\":\"/é\",\"added_later\":1}\n",
        "{\"seq\":2,\"kind\":\"added_later\"}\n",
        "{\"version\":1,\"outcome\":\"exited\"}\n",
    );

    fn read(bytes: impl Into<Vec<u8>>) -> io::Result<(Vec<Event>, bool)> {
        let mut reader = LogReader::new(io::Cursor::new(bytes.into()), "log".into())?;
        Ok((reader.by_ref().collect::<io::Result<_>>()?, reader.result().is_some()))
    }

    #[test]
    fn a_log_cut_anywhere_reads_up_to_its_last_whole_line() {
        for cut in LOG.find('\n').unwrap()..LOG.len() - 1 {
            let bytes = &LOG.as_bytes()[..cut];
            let (events, closed) = read(bytes).unwrap();
            assert_eq!((events.len() + 1, closed), (bytes.iter().filter(|&&b| b == b'}').count(), false));
        }
    }

    #[test]
    fn appended_runs_read_as_one_even_after_a_crash() {
        let crashed = &LOG[..LOG.find("\"kind\"").unwrap()];
        let later = LOG.replacen("]}", "],\"started_unix_ms\":5}", 1);
        let mut reader =
            LogReader::new(io::Cursor::new(format!("{LOG}{crashed}\n{later}")), "log".into()).unwrap();
        let events: Vec<_> = reader.by_ref().map(Result::unwrap).map(|it| (it.seq, it.time_ns)).collect();
        assert_eq!(events, [(1, 0), (2, 0), (3, 0), (4, 5_000_000), (5, 5_000_000)]);
        assert_eq!((reader.runs(), reader.result().is_some()), (Runs { count: 3, cut_short: 1 }, true));
    }

    #[test]
    fn a_log_reads_the_same_however_it_was_saved() {
        let windows = format!("\u{feff}{}\r\n", LOG.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(windows).unwrap(), read(LOG).unwrap());
        assert_eq!(read(utf16).unwrap(), read(LOG).unwrap());
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let error = |text: String| read(text).unwrap_err().to_string();
        assert!(error(String::new()).starts_with("log:1: not an audit log"));
        assert!(error(LOG.replacen(":1,", ":2,", 1)).contains("needs a newer fumehood"));
        assert!(error(LOG.replace("\"seq\":2", "oops")).starts_with("log:3: not an event"));
        assert!(error("x".repeat(MAX_LINE + 1)).contains("longer than 16 MiB"));
    }
}
