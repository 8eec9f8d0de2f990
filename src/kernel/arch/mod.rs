//! Registers, structures and numbers that depend on the processor.
//!
//! A port also needs a syscall table, the loader's entry code, and a look at the layouts in `decode`.

mod x86_64;

pub use x86_64::*;
