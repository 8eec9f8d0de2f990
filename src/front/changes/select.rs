//! `--exclude`.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::format::Mount;
use crate::Result;
use crate::error::Context;

/// Paths to leave alone, with all that is beneath them.
#[derive(Default)]
pub struct Exclusions {
    relative: GlobSet,
    absolute: GlobSet,
}

impl Exclusions {
    /// A bare name matches at any depth, and a path from the mount's root. An absolute one also
    /// matches the guest's or the host's path.
    pub fn new(patterns: &[String]) -> Result<Self> {
        let (mut relative, mut absolute) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        for typed in patterns {
            let glob = |pattern: &str| {
                let built = GlobBuilder::new(pattern).literal_separator(true).build();
                built.map_err(|error| error.kind().to_string()).context(format_args!("--exclude {typed}"))
            };
            let pattern = typed.trim_end_matches('/');
            if pattern.starts_with('/') {
                absolute.add(glob(pattern)?);
            }
            if pattern.contains('/') {
                relative.add(glob(pattern.trim_start_matches("./").trim_start_matches('/'))?);
            } else {
                relative.add(glob(&format!("**/{pattern}"))?);
            }
        }
        Ok(Self {
            relative: relative.build().context("--exclude")?,
            absolute: absolute.build().context("--exclude")?,
        })
    }

    pub(super) fn cover(&self, mount: &Mount, path: &Path) -> bool {
        let covers =
            |set: &GlobSet, path: &Path| !set.is_empty() && path.ancestors().any(|path| set.is_match(path));
        covers(&self.relative, path)
            || covers(&self.absolute, &mount.guest_path(path))
            || covers(&self.absolute, &mount.host.join(path))
    }
}
