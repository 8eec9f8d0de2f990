//! What the front does with events. Their schema is in `protocol`.
//!
//! Events from the supervisor and from the front's own network code meet in a [`Trail`], which numbers
//! them, masks secrets and hands them to each [`Sink`]. [`LogWriter`] is the sink behind `--audit`, and
//! [`LogReader`] reads its files back.

mod path_map;
mod quoting;
mod reader;
mod trail;
mod writer;

pub use crate::protocol::{Event, EventKind, FileAccess, Level, Recorder, Secrets, Text, Verdict, printable};
pub use path_map::PathMap;
pub use quoting::{printable_json, shell_word};
pub use reader::{LogReader, Runs};
pub use trail::{Sink, Trail};
pub use writer::{DEFAULT_MAX_BYTES, Header, LogWriter};

/// The version of the log format.
pub const VERSION: u32 = 1;
