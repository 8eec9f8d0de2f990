//! All that depends on the processor. A port also needs a syscall table and the loader's entry code.

mod x86_64;

pub use x86_64::*;
