//! What saved changes need to know about git.

mod allowed;
mod binary_patch;
mod ignored;
mod index;
mod repository;

pub use allowed::{AllowList, Leaves, is_dot_git};
pub use binary_patch::write_binary_patch;
pub use ignored::ignored_changes;
pub use index::{Side, index_to_keep, is_index};
pub use repository::Repository;
