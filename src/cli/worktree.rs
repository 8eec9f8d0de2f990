//! Explains why git fails in a mounted work tree or submodule, whose git directory lies elsewhere.
//!
//! That directory is never mounted unasked: an earlier guest may have written the `.git` file that names it.

use std::path::Path;

use crate::changes::{Repository, shown};
use crate::policy::{Access, Mount, Policy};

/// A line for each mount whose git directory the guest cannot reach, with the flags that mend it.
pub fn advice(policy: &Policy) -> impl Iterator<Item = String> {
    policy.mounts.iter().filter_map(|mount| advise(mount, &policy.mounts))
}

fn advise(mount: &Mount, mounts: &[Mount]) -> Option<String> {
    let repository = Repository::at(&mount.host.canonicalize().ok()?)?;
    let link = repository.link.as_ref()?;
    let is_mounted = |path: &Path| {
        mounts.iter().any(|other| other.host.canonicalize().is_ok_and(|host| path.starts_with(host)))
    };
    if is_mounted(&repository.common_directory) {
        return None;
    }
    let flag = match mount.access {
        Access::ReadOnly => "--ro",
        Access::CopyOnWrite => "--cow",
        Access::ReadWrite => "--rw",
    };
    let (top, common) = (shown(&repository.top), shown(&repository.common_directory));
    // A relative link holds only if both directories keep their paths.
    let mend = if link.is_absolute() || mount.guest == repository.top {
        format!("add {flag} {common}")
    } else {
        format!("mount it with {flag} {top} {flag} {common} --cwd {top}")
    };
    Some(format!("{top} is a git work tree whose repository is not in the sandbox; to use git, {mend}"))
}
