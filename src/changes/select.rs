//! `--exclude` and `--exclude-ignored`.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::format::Mount;
use super::git;
use super::saved::Saved;
use crate::Result;
use crate::error::Context;
use crate::policy::Hidden;

/// Paths to leave alone, with all that is beneath them.
pub struct Exclusions {
    /// Matched as if the mount were the root.
    in_mount: Hidden,
    absolute: Hidden,
    /// The host paths of changes that git ignores.
    ignored: HashSet<PathBuf>,
}

impl Exclusions {
    /// A bare name matches at any depth, and a path from the mount's root. An absolute one also
    /// matches the guest's or the host's path.
    pub fn new(patterns: &[String]) -> Result<Self> {
        let anchor = |pattern: &String| {
            if pattern.trim_end_matches('/').contains('/') { format!("/{pattern}") } else { pattern.clone() }
        };
        // As typed first, so that an error quotes what the user wrote.
        Hidden::new(patterns).context("--exclude")?;
        let absolute: Vec<String> =
            patterns.iter().filter(|pattern| pattern.starts_with('/')).cloned().collect();
        let in_mount: Vec<String> = patterns.iter().map(anchor).collect();
        Ok(Self {
            in_mount: Hidden::new(&in_mount)?,
            absolute: Hidden::new(&absolute)?,
            ignored: HashSet::new(),
        })
    }

    /// Also leaves alone the changes that git would ignore, and counts them.
    pub fn add_ignored(&mut self, saved: &Saved) -> usize {
        self.ignored = git::ignored_changes(saved);
        self.ignored.len()
    }

    pub(super) fn cover(&self, mount: &Mount, path: &Path) -> bool {
        let covers = |patterns: &Hidden, path: &Path| {
            path.ancestors().any(|path| path != "/" && patterns.matches(path.as_os_str().as_bytes()))
        };
        if self.ignored.contains(&mount.host.join(path)) {
            return true;
        }
        !self.in_mount.is_empty()
            && (covers(&self.in_mount, &Path::new("/").join(path))
                || covers(&self.absolute, &mount.guest_path(path))
                || covers(&self.absolute, &mount.host.join(path)))
    }
}
