//! The account of a run: the event schema and its sinks.
//!
//! Events from the supervisor and from the front's own network code meet in a [`Trail`], which numbers
//! them, masks secrets and hands them to each [`Sink`]. [`LogWriter`] is the sink behind `--audit`, and
//! [`LogReader`] reads its files back.

pub mod decode;
mod event;
mod reader;
mod recorder;
mod secrets;
mod text;
mod trail;
mod writer;

pub use event::{Event, EventKind, FileAccess, Level, Verdict};
pub use reader::LogReader;
pub use recorder::Recorder;
pub use secrets::Secrets;
pub use text::{Text, printable, printable_json, shell_word};
pub use trail::{Sink, Trail};
pub use writer::{DEFAULT_MAX_BYTES, Header, LogWriter};

/// The version of the log format.
pub const VERSION: u32 = 1;

/// The clock of events, which the front and the supervisor share.
pub fn now_ns() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC.now();
    now.map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}
