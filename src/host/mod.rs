//! Safe wrappers around the host kernel. Every `unsafe` block of the crate is here.

#![allow(unsafe_code)]

pub mod rights;
