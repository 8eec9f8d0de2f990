//! The manifest of a saved directory, as `docs/changes.md` describes it.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ChangeKind;
use crate::protocol::MAX_ENTRY_PATH;

pub const NEWEST_VERSION: u32 = 3;
pub const MANIFEST: &str = "changes.json";
/// The directory of contents, each named by its digest.
pub const CONTENTS: &str = "files";
/// Keeps the two kinds of digest apart among the contents.
const SPARSE_PREFIX: &str = "sparse-";
/// No set-id or sticky bit is ever saved or applied.
pub const PERMISSIONS: u32 = 0o777;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub mounts: Vec<Mount>,
}

/// The changes to one mount.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mount {
    /// The host directory that paths are relative to. It is free of symlinks.
    #[serde(with = "as_text")]
    pub host: PathBuf,
    #[serde(with = "as_text")]
    pub guest: PathBuf,
    /// The mount is one file in `host`, and `guest` is that file's path.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub single_file: bool,
    /// The snapshot or the image that the changes are to. Then `host` is a guest path, and names nothing here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsaved: Vec<Unsaved>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_attributes: Option<Dropped>,
}

/// The paths whose owner, or set-id or sticky bit, the format cannot hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dropped {
    #[serde(with = "as_text")]
    pub first: PathBuf,
    pub count: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "as_text")]
    pub path: PathBuf,
    /// What the guest started from.
    pub before: Option<State>,
    pub after: Option<State>,
    /// The host changed this path during the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub raced: bool,
    /// A file's time in the guest, which `--resume` restores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<SystemTime>,
}

/// Something that the guest changed, and that the directory does not hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unsaved {
    #[serde(with = "as_text")]
    pub path: PathBuf,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum State {
    File {
        #[serde(with = "as_octal")]
        mode: u32,
        size: u64,
        /// Only a `before` may lack it, when the host destroyed those contents during the run.
        #[serde(flatten)]
        digest: Option<Digest>,
    },
    #[serde(rename = "folder")]
    Directory {
        #[serde(with = "as_octal")]
        mode: u32,
    },
    Symlink {
        #[serde(with = "as_text")]
        target: PathBuf,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Digest {
    /// Of every byte.
    #[serde(rename = "sha256")]
    Plain(Hex),
    /// Of each block that is not all zeros, after its offset, and then of the size.
    #[serde(rename = "sparse_sha256")]
    Sparse(Hex),
}

impl Digest {
    /// The name of the saved contents.
    pub fn file_name(&self) -> String {
        match self {
            Self::Plain(hex) => hex.0.clone(),
            Self::Sparse(hex) => format!("{SPARSE_PREFIX}{}", hex.0),
        }
    }

    pub fn is_file_name(name: &str) -> bool {
        Hex::try_from(name.strip_prefix(SPARSE_PREFIX).unwrap_or(name).to_owned()).is_ok()
    }
}

/// A SHA-256 in lower-case hexadecimal, and so a harmless file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Hex(String);

impl Hex {
    pub fn of(hasher: sha2::Sha256) -> Self {
        Self(hex(&sha2::Digest::finalize(hasher)))
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl TryFrom<String> for Hex {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let valid = text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if valid { Ok(Self(text)) } else { Err("a digest is 64 lower-case hexadecimal digits") }
    }
}

pub fn is_directory(state: Option<&State>) -> bool {
    matches!(state, Some(State::Directory { .. }))
}

impl State {
    pub fn size(&self) -> u64 {
        if let Self::File { size, .. } = self { *size } else { 0 }
    }

    pub fn digest(&self) -> Option<&Digest> {
        if let Self::File { digest, .. } = self { digest.as_ref() } else { None }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }
}

impl Manifest {
    /// Takes the oldest version that can express the changes, so that older readers can open most saves.
    pub fn new(mounts: Vec<Mount>) -> Self {
        let manifest = Self { version: 1, mounts };
        let is_newer = |state: &State| state.is_file() && !matches!(state.digest(), Some(Digest::Plain(_)));
        let has_base = manifest.mounts.iter().any(|mount| mount.base.is_some());
        Self {
            version: if has_base { 3 } else { 1 + u32::from(manifest.states().any(is_newer)) },
            ..manifest
        }
    }

    pub fn states(&self) -> impl Iterator<Item = &State> {
        let changes = self.mounts.iter().flat_map(|mount| &mount.changes);
        changes.flat_map(|change| [&change.before, &change.after]).flatten()
    }
}

impl Change {
    pub fn kind(&self) -> ChangeKind {
        match (&self.before, &self.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }
}

impl Mount {
    pub fn guest_path(&self, path: &Path) -> PathBuf {
        if self.single_file { self.guest.clone() } else { self.guest.join(path) }
    }

    /// The mounted file's name, if the mount is a file and has a change.
    pub fn file_name(&self) -> Option<&Path> {
        let changed = self.changes.iter().map(|change| &*change.path);
        let mut paths = changed.chain(self.unsaved.iter().map(|unsaved| &*unsaved.path));
        paths.find(|path| self.single_file && is_entry_path(path))
    }

    /// Checks what the types cannot: that every path stays inside the mount, and is named once.
    pub fn validate(&self) -> Result<(), String> {
        for root in [&self.host, &self.guest] {
            let below = root.as_os_str().as_bytes().strip_prefix(b"/");
            if !below.is_some_and(|below| below.is_empty() || is_plain(below)) {
                return Err(format!("{root:?} is not a plain absolute path"));
            }
        }
        let mut seen = HashSet::new();
        for Change { path, before, after, raced, .. } in &self.changes {
            if !is_entry_path(path) {
                return Err(format!("{path:?} is not a plain path inside its mount"));
            }
            if !seen.insert(path) {
                return Err(format!("{path:?} is listed twice"));
            }
            if before.is_none() && after.is_none() {
                return Err(format!("{path:?} has neither a before nor an after"));
            }
            let lacks_digest =
                |state: &Option<State>| matches!(state, Some(State::File { digest: None, .. }));
            if lacks_digest(after) || lacks_digest(before) && !raced {
                return Err(format!("{path:?} lacks a digest of 64 lower-case hexadecimal digits"));
            }
            if matches!(after, Some(State::Symlink { target }) if !is_link_target(target)) {
                return Err(format!("the symlink {path:?} has an impossible target"));
            }
        }
        Ok(())
    }
}

/// Whether a path is relative, short enough, and free of `.`, `..` and empty names.
pub fn is_entry_path(path: &Path) -> bool {
    path.as_os_str().len() <= MAX_ENTRY_PATH && is_plain(path.as_os_str().as_bytes())
}

pub fn is_link_target(target: &Path) -> bool {
    let bytes = target.as_os_str().as_bytes();
    (1..libc::PATH_MAX as usize).contains(&bytes.len()) && !bytes.contains(&0)
}

fn is_plain(path: &[u8]) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && name.len() <= 255;
    !path.contains(&0) && path.split(|&byte| byte == b'/').all(is_name)
}

mod as_text {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::audit::Text;

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        Text::from(path).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Text::deserialize(from).map(|text| text.to_path_buf())
    }
}

mod as_octal {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(mode: &u32, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{mode:03o}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
        let mode = u32::from_str_radix(&String::deserialize(from)?, 8).ok();
        mode.filter(|mode| mode & !super::PERMISSIONS == 0)
            .ok_or_else(|| Error::custom("a mode is three octal digits, with no set-id bit"))
    }
}
