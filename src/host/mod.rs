//! Safe wrappers around the host kernel. Every `unsafe` block of the crate is here.

#![allow(unsafe_code)]

pub mod capabilities;
pub mod child;
pub mod landlock;
pub mod reexec;
pub mod requirements;
pub mod rights;
pub mod sigsys;
pub mod streams;
