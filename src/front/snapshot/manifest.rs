//! `snapshot.json`, as docs/images.md describes it. It is written last, and makes its directory a snapshot.

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::changes::format::is_entry_path;
use crate::changes::open_regular;
use crate::error::Context;
use crate::image::Digest;
use crate::protocol::{Root, Text};
use crate::{Error, Result};

pub const MANIFEST: &str = "snapshot.json";
pub const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
pub const MAX_ROOTS: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    /// Random, and so the same for every copy and for no other snapshot.
    pub id: String,
    pub image: Option<ImageName>,
    pub parent: Option<Parent>,
    pub roots: Vec<Root>,
    /// The copy-on-write mounts whose files it holds.
    pub copied: Vec<Copied>,
    /// It was made for forks, and goes with the last of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub temporary: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageName {
    pub digest: Digest,
    /// Only for messages. A snapshot never makes fumehood pull anything.
    pub name: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parent {
    pub id: String,
    /// Where it may be: relative to this snapshot, or absolute.
    pub paths: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    /// Absolute, and free of symlinks.
    pub host: Text,
    pub guest: Text,
}

impl Manifest {
    /// `directory` is free of symlinks.
    pub fn read(directory: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let mut text = Vec::new();
        let file = open_regular(nix::fcntl::AT_FDCWD, &directory.join(MANIFEST));
        file.and_then(|file| file.take(MAX_BYTES).read_to_end(&mut text)).context(MANIFEST)?;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let Versioned { version } = serde_json::from_slice(text).context(MANIFEST)?;
        if version != VERSION {
            let cause = format!("it has version {version}, and this fumehood reads {VERSION}");
            return Err(Error::new(cause).mend("use the fumehood that saved it"));
        }
        let manifest: Self = serde_json::from_slice(text).context(MANIFEST)?;
        let is_normal = |root: &Root| {
            let below = root.at.as_str().strip_prefix('/');
            below.is_some_and(
                |below| if below.is_empty() { !root.is_scratch } else { is_entry_path(below.as_ref()) },
            )
        };
        if manifest.roots.len() > MAX_ROOTS || !manifest.roots.iter().all(is_normal) {
            return Err(Error::new(format_args!("{MANIFEST} names impossible mounts")));
        }
        Ok(manifest)
    }
}
