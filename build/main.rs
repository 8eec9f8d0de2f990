//! Turns the syscall table into Rust, and compiles the loader.

mod table;

fn main() {
    table::generate();
}
