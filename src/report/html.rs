//! The report as one self-contained page.
//!
//! The guest's text enters the page only as JSON, and the script only ever makes text nodes of it.

use std::io::{self, Write};

use serde::Serialize;

use super::Report;
use crate::audit::{Event, EventKind, LogReader, Verdict, printable_json};

/// The room for each of the three classes of events, which keeps the page quick to open.
const BYTES_PER_CLASS: usize = 2 << 20;

#[derive(Serialize)]
pub struct Page {
    ending: String,
    caveats: Vec<String>,
    hints: Vec<String>,
    pub report: Report,
    events: Vec<Event>,
}

impl Page {
    /// Keeps the first events of each class, so that routine ones cannot crowd out the others.
    pub fn read(log: LogReader, baseline: Option<Report>) -> io::Result<Self> {
        let (mut events, mut used) = (Vec::new(), [0; 3]);
        let report = Report::read_with(log, baseline, |mut event, linked| {
            let notable = event.verdict != Verdict::Allow
                || event.unimplemented.is_some()
                || event.kind != EventKind::Call
                || !event.argv.is_empty();
            let used = &mut used[if linked { 0 } else { 2 - usize::from(notable) }];
            if *used < BYTES_PER_CLASS {
                event.args = Vec::new();
                *used += serde_json::to_vec(&event).map_or(0, |json| json.len());
                events.push(event);
            }
        })?;
        Ok(Self { ending: report.ending(), caveats: report.caveats(), hints: report.hints(), report, events })
    }

    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        // Without `<`, nothing in the data can end its element or open a comment.
        let data = printable_json(serde_json::to_string(self)?).replace('<', "\\u003c");
        let (style, script) = (include_str!("page.css"), include_str!("page.js"));
        write!(out, include_str!("page.html"), style = style, data = data, script = script)
    }
}
