//! The public API, in the manner of `std::process`.

mod child;
mod command;
mod files;
mod sandbox;
mod stdio;

pub use child::Child;
pub use command::Command;
pub use files::{DirEntry, FileKind};
pub use sandbox::Sandbox;
pub use stdio::Stdio;
