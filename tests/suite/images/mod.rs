//! `--image`, `--snapshot`, `--from` and `--rootfs`.

mod builder;
mod hostile;
#[cfg(feature = "registry")]
mod registry;
mod rootfs;
mod running;
mod snapshots;

use crate::support::{Cmd, Scratch};

impl Scratch {
    /// `fumehood WORDS`, with a cache of its own.
    fn cached(&self, words: &str) -> Cmd {
        self.fumehood(words.split(' ')).env("XDG_CACHE_HOME", self.join("cache"))
    }

    /// A script in an image that borrows its programs from the host's `/usr`.
    fn in_image(&self, options: &str, script: &str) -> Cmd {
        self.cached(&format!("run --ro /usr {options} -- sh -ec")).arg(script)
    }

    /// Every name below a directory, sorted.
    fn tree(&self, directory: &str) -> String {
        self.native("sh")
            .args(["-c", "find $0 -mindepth 1 -printf '%P\\n' | sort", directory])
            .output()
            .success()
            .into()
    }
}
