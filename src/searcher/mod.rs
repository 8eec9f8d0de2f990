//! The searcher: a confined process that looks for the decoy secrets in what the guest has sent or written.
//!
//! It is set up with the secrets' random parts. Then it is sent one file after another, and answers each with
//! what it has [`Found`].

mod search;

use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixStream;

pub use self::search::{Found, Search};
use crate::confinement;
use crate::host::reexec::GAVE_UP;
use crate::protocol::{Channel, Passed};

/// How much of one file is searched.
pub const MAX_SEARCHED: u64 = 64 << 20;

/// Returns the exit status.
pub fn main(socket: UnixStream) -> i32 {
    let front = Channel::new(socket);
    let Some(search) = confinement::start(&front, |markers: Vec<String>| Search::new(&markers)) else {
        return GAVE_UP;
    };
    while let Ok(Some(Passed(file))) = front.recv() {
        let mut bytes = Vec::new();
        // What could be read is searched.
        _ = File::from(file).take(MAX_SEARCHED).read_to_end(&mut bytes);
        _ = front.send(&search.run(&bytes));
    }
    0
}
