//! The `fumehood` command.

fn main() {}
