//! The public API, in the manner of `std::process`.

mod child;
mod command;
pub mod excerpt;
mod files;
pub mod interpreter;
mod sandbox;
mod stdio;

pub use child::Child;
pub use command::Command;
pub use files::{DirEntry, FileKind};
pub use interpreter::{Cell, CellOutcome, Image, Interpreter};
pub use sandbox::Sandbox;
pub use stdio::Stdio;
