//! What a guest wrote, brought to the host: saved changes and `--out`.
//!
//! A [`Recorder`] compares the entries that the supervisor exports with the host, and fills a
//! [`Store`]. [`Saved`] reads that directory back for [`diff`] and [`Plan`]. Both the entries and the
//! directory are untrusted, and no path on the host is ever resolved through a symlink.

mod apply;
pub mod diff;
mod disk;
pub mod format;
mod git;
mod listed;
mod out;
mod patch;
mod plan;
mod record;
mod saved;
mod select;
mod store;
#[cfg(test)]
mod tests;

pub use disk::shown;
pub use listed::{Change, ChangeKind};
pub use out::Out;
pub use plan::Plan;
pub use record::{Baseline, Keeper, Recorder};
pub use saved::Saved;
pub use select::Exclusions;
pub use store::Store;

/// Ends a line that names only the first of several things.
pub fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" and {count} more") }
}
