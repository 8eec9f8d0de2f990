//! The filesystems, each behind the VFS's traits, and the tree that is built from them.

mod boot;
mod capture;
mod copy_up;
mod devices;
mod devpts;
mod export;
mod generated;
mod hostfs;
mod import;
mod indexed;
mod overlay;
mod procfs;
mod settings;
#[cfg(test)]
mod tests;
mod tmpfs;

pub use boot::{Boot, Filesystems};
pub use capture::{Capture, SavedNumbers};
pub use devpts::{Ptys, pty_number};
pub use export::Export;
pub use import::import;
