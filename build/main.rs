//! Turns the syscall table into Rust, compiles the loader, and tunes how the command is linked.

mod function_order;
mod loader;
mod table;
mod unwinder;

fn main() {
    table::generate();
    loader::compile();
    unwinder::link_statically();
    function_order::arrange();
}
