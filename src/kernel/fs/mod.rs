//! The filesystems, each behind the VFS's traits, and the tree that is built from them.

mod boot;
mod devices;
mod devpts;
mod export;
mod generated;
mod hostfs;
mod import;
mod overlay;
mod procfs;
mod settings;
#[cfg(test)]
mod tests;
mod tmpfs;

pub use boot::{Boot, Filesystems};
pub use devpts::{Ptys, pty_number};
pub use export::Export;
pub use import::import;
