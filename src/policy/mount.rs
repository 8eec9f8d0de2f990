//! Host files and directories, and where the guest sees them.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf, absolute};

use serde::{Deserialize, Serialize};

use super::setting::HostPath;
use super::text::lossy_path;
use super::{Access, Policy};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(serialize_with = "lossy_path")]
    pub host: PathBuf,
    /// Absolute, with no `.` or `..`.
    #[serde(serialize_with = "lossy_path")]
    pub guest: PathBuf,
    pub access: Access,
}

impl Mount {
    /// Reads `HOST[:GUEST]`, where a relative HOST starts from `base`.
    pub fn parse(spec: &Path, access: Access, base: &Path) -> Result<Self> {
        let bytes = spec.as_os_str().as_bytes();
        let part = |bytes| Path::new(OsStr::from_bytes(bytes));
        // A colon may also be part of a file's name.
        let colon = bytes.iter().rposition(|byte| *byte == b':');
        let (host, guest) = match colon.filter(|_| base.join(spec).symlink_metadata().is_err()) {
            Some(colon) => (part(&bytes[..colon]), Some(part(&bytes[colon + 1..]))),
            None => (spec, None),
        };
        let refuse = |why| Error::new(format_args!("the mount `{}` {why}", spec.display()));
        if [Some(host), guest].contains(&Some(Path::new(""))) {
            return Err(refuse("lacks a path").mend("write HOST or HOST:GUEST"));
        }
        if guest.is_some_and(|guest| ["ro", "rw"].map(Path::new).contains(&guest)) {
            return Err(refuse("ends in a mode").mend("choose the mode with --ro, --cow or --rw"));
        }
        let guest = match (guest, host.components().next_back()) {
            (Some(guest), _) => guest,
            (None, _) if host.is_absolute() => host,
            (None, Some(Component::ParentDir)) => return Err(refuse("has no name").mend("write HOST:GUEST")),
            (None, last) => last.map_or(host, |last| Path::new(last.as_os_str())),
        };
        Ok(Self { host: base.join(host), guest: guest_path(guest), access })
    }
}

impl fmt::Display for Mount {
    /// `HOST[:GUEST]`, as short as it can be.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let host = self.host.display().to_string();
        let implied =
            || Self::parse(&self.host, self.access, Path::new("")).is_ok_and(|mount| mount == *self);
        if !host.contains(':') && implied() {
            f.write_str(&host)
        } else {
            write!(f, "{host}:{}", self.guest.display())
        }
    }
}

/// Makes a guest path absolute, from `/work`, and takes `.` and `..` out of it.
pub fn guest_path(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/work");
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

pub fn add(policy: &mut Policy, spec: &Path, access: Access, base: &Path) -> Result<()> {
    Mount::parse(spec, access, base).map(|mount| policy.mounts.push(mount))
}

/// The policy's mounts of one kind, as `HOST[:GUEST]`.
pub fn specs(policy: &Policy, access: Access, host: HostPath) -> Vec<String> {
    let mounts = policy.mounts.iter().filter(|mount| mount.access == access);
    mounts.map(|mount| Mount { host: host(&mount.host), ..mount.clone() }.to_string()).collect()
}

/// Drops each mount that repeats one of the first `earlier`, so that a flag may say what the policy file says.
pub fn drop_repeats(mounts: &mut Vec<Mount>, earlier: usize) {
    let identity = |mount: &Mount| (absolute(&mount.host).ok(), mount.guest.clone(), mount.access);
    let mut later = mounts.split_off(earlier);
    later.retain(|mount| !mounts.iter().any(|other| identity(other) == identity(mount)));
    mounts.append(&mut later);
}

pub fn check_distinct(mounts: &[Mount]) -> Result<()> {
    let mut taken = std::collections::BTreeMap::new();
    for mount in mounts {
        if let Some(first) = taken.insert(&mount.guest, &mount.host) {
            let (first, second, guest) = (first.display(), mount.host.display(), mount.guest.display());
            return Err(Error::new(format_args!("{first} and {second} are both mounted at {guest}"))
                .mend("give one of them another place, as HOST:GUEST"));
        }
    }
    Ok(())
}
