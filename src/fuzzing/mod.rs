//! The bodies of the targets in `fuzz/`. Each takes any bytes, and panics only on a fault in fumehood.

mod audit;
mod buffer;
mod files;
mod http;
mod image;
mod input;
mod net;
mod policy;
mod program;
mod search;
mod world;

pub use audit::{audit_log, trace_line};
pub use buffer::buffer;
pub use files::{handlers, walk};
pub use http::http;
pub use image::{index, layer};
pub use net::net;
pub use policy::{filter, policy, profile};
pub use program::program;
pub use search::search;

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// Each target's seeds include every input on which it has ever failed.
    macro_rules! replay {
        ($($target:ident),+) => {
            $(#[test]
            fn $target() {
                let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(stringify!($target));
                for seed in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
                    println!("{}", seed.display());
                    super::$target(&fs::read(seed).unwrap());
                }
            })+
        };
    }

    replay!(
        audit_log, buffer, filter, handlers, http, index, layer, net, policy, profile, program, search,
        trace_line, walk
    );
}
