//! Turns the syscall table into Rust, and compiles the loader.

fn main() {}
