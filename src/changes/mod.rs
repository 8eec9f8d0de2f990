//! What a guest wrote, brought to the host: saved changes and `--out`.
//!
//! A [`Recorder`] compares the entries that the supervisor exports with a [`Baseline`], and fills a
//! [`Store`]. [`Saved`] reads that directory back for [`diff`] and [`Plan`]. Both the entries and the
//! directory are untrusted, and no path that they name is ever resolved through a symlink.

mod apply;
mod baseline;
mod compare;
mod contents;
pub mod diff;
mod disk;
mod flush;
pub mod format;
mod former;
mod git;
mod keeper;
mod listed;
mod out;
mod patch;
mod plan;
mod raw;
mod record;
mod room;
mod saved;
mod select;
mod store;
#[cfg(test)]
mod tests;

pub use baseline::Baseline;
pub use contents::{Cancel, NEVER};
pub use disk::{open_regular, shown};
pub use former::Former;
pub use git::Repository;
pub use keeper::Keeper;
pub use listed::{Change, ChangeKind};
pub use out::Out;
pub use plan::Plan;
pub use raw::RawPatch;
pub use record::Recorder;
pub use saved::Saved;
pub use select::Exclusions;
pub use store::Store;

/// Ends a line that names only the first of several things.
pub fn and_more(count: usize) -> String {
    if count == 0 { String::new() } else { format!(" and {count} more") }
}
