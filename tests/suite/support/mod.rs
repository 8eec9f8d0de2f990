//! Drives the built binary as a user would, always under an outer time limit.
//!
//! ```ignore
//! for host in Host::all() {
//!     let scratch = Scratch::new();
//!     scratch.write("a.txt", "hello");
//!     let output = scratch.run(["--ro", "a.txt"], ["cat", "a.txt"]).on(host).output();
//!     assert_eq!(output.success(), "hello");
//! }
//! ```

mod command;
mod guests;
mod host;
pub mod processor;
mod scratch;

pub use command::{Cmd, Output, Running};
pub use guests::compile;
pub use host::{Host, is_root};
pub use scratch::Scratch;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The binary under test.
pub const FUMEHOOD: &str = env!("CARGO_BIN_EXE_fumehood");

/// No options, for [`Scratch::run`].
pub const DEFAULTS: [&str; 0] = [];

/// A path in the checkout. An unprivileged user may be unable to reach it: see [`Scratch::copy`].
pub fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Says what this machine cannot test, past the test runner's capture of output.
pub fn not_tested(what: &str) {
    writeln!(std::io::stderr(), "NOT TESTED on this machine: {what}").expect("standard error is open");
}

/// For a guest that must get somewhere before its timeout, which takes any time on a busy machine.
/// `run` is given longer and longer ones until it says that the guest did.
#[track_caller]
pub fn with_enough_time(run: impl FnMut(&str) -> bool) {
    assert!(
        ["--timeout=1s", "--timeout=4s", "--timeout=16s"].into_iter().any(run),
        "the guest never got far enough"
    );
}

/// Waits until `condition` holds, and fails the test if that takes half a minute.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
