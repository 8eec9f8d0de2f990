//! Turns the syscall table into Rust, and compiles the loader.

mod loader;
mod table;

fn main() {
    table::generate();
    loader::compile();
}
