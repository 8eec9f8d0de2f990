//! What a guest wrote, brought to the host: saved changes and `--out`.
//!
//! A [`Recorder`] compares the entries that the supervisor exports with the host, and fills a
//! [`Store`]. [`Saved`] reads that folder back for [`diff`] and [`Plan`]. Both the entries and the
//! folder are untrusted, and no path on the host is ever resolved through a symlink.

mod apply;
pub mod diff;
mod disk;
mod format;
mod git;
mod listed;
mod out;
mod patch;
mod plan;
mod record;
mod saved;
mod saver;
mod select;
mod store;
#[cfg(test)]
mod tests;

pub use listed::{Change, ChangeKind};
pub use plan::Plan;
pub use saved::Saved;
pub use saver::{Lister, Saver};
pub use select::Exclusions;

/// Ends a line that names only the first of several things.
fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" and {count} more") }
}
