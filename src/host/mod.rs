//! Safe wrappers around the host kernel. Every `unsafe` block of the crate is here.

#![allow(unsafe_code)]

pub mod capabilities;
pub mod child;
pub mod clock;
pub mod files;
pub mod inspection;
pub mod interrupt_timer;
mod kernel_fixes;
pub mod landlock;
pub mod launch;
pub mod locks;
pub mod memory;
pub mod mounts;
pub mod name_service;
pub mod notify;
pub mod nursery;
pub mod proc_dir;
pub mod processors;
pub mod proxy;
pub mod ptrace;
pub mod random;
pub mod reexec;
#[cfg_attr(target_arch = "aarch64", path = "registers/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "registers/x86_64.rs")]
mod registers;
pub mod requirements;
pub mod rights;
pub mod shared_words;
pub mod sigsys;
pub mod sockets;
pub mod streams;
pub mod threads;
pub mod wait_queue;
