//! `--exclude`.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::format::Mount;
use crate::Result;
use crate::error::Context;
use crate::policy::Hidden;

/// Paths to leave alone, with all that is beneath them.
pub struct Exclusions {
    /// Matched as if the mount were the root.
    in_mount: Hidden,
    absolute: Hidden,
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
        Ok(Self { in_mount: Hidden::new(&in_mount)?, absolute: Hidden::new(&absolute)? })
    }

    pub(super) fn cover(&self, mount: &Mount, path: &Path) -> bool {
        let covers = |patterns: &Hidden, path: &Path| {
            path.ancestors().any(|path| path != "/" && patterns.matches(path.as_os_str().as_bytes()))
        };
        !self.in_mount.is_empty()
            && (covers(&self.in_mount, &Path::new("/").join(path))
                || covers(&self.absolute, &mount.guest_path(path))
                || covers(&self.absolute, &mount.host.join(path)))
    }
}
