//! The directory of `--capture`. Its files are named by their SHA-256, and none is executable.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf, absolute};

use parking_lot::Mutex;

use crate::Result;
use crate::error::Context;
use crate::front::audit::keep_from_guest;
use crate::image::Digest;
use crate::policy::Policy;

/// What a file counts for at least, which bounds their number.
const LEAST_SIZE: u64 = 4 << 10;

pub struct Captures {
    directory: PathBuf,
    /// The room that is left, and the names that this run has kept.
    state: Mutex<(u64, HashSet<String>)>,
}

impl Captures {
    pub fn open(directory: &Path, max_bytes: u64, policy: &mut Policy) -> Result<Self> {
        let cannot = format!("cannot capture to {}", directory.display());
        let is_new = !directory.exists();
        DirBuilder::new().recursive(true).mode(0o700).create(directory).context(&cannot)?;
        let undo = |_: &_| _ = is_new.then(|| std::fs::remove_dir(directory));
        keep_from_guest(directory, policy).inspect_err(undo).context(&cannot)?;
        tempfile::tempfile_in(directory).context(&cannot)?;
        Ok(Self { directory: absolute(directory)?, state: Mutex::new((max_bytes, HashSet::new())) })
    }

    /// Returns the name, or `None` if there is no room.
    pub fn keep(&self, bytes: &[u8]) -> Result<Option<String>> {
        let name = Digest::of(bytes).hex().to_owned();
        let (room, kept) = &mut *self.state.lock();
        if !kept.contains(&name) {
            let Some(left) = room.checked_sub(LEAST_SIZE.max(bytes.len() as u64)) else { return Ok(None) };
            let cannot = format!("cannot capture to {}", self.directory.display());
            // It is made for its owner alone, and has its name only once it is whole.
            let mut file = tempfile::NamedTempFile::new_in(&self.directory).context(&cannot)?;
            file.write_all(bytes).context(&cannot)?;
            file.persist(self.directory.join(&name)).context(&cannot)?;
            *room = left;
            kept.insert(name.clone());
        }
        Ok(Some(name))
    }
}
