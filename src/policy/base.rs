//! What a sandbox starts from, and the snapshot that it leaves.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Policy, User, text};
use crate::Result;

const ARCHIVES: [&str; 5] = [".tar", ".tar.gz", ".tgz", ".tar.zst", ".oci"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Base {
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub image: Option<PathBuf>,
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub from: Option<PathBuf>,
    #[serde(serialize_with = "text::lossy_optional_path")]
    pub snapshot: Option<PathBuf>,
    /// In place of the image's. Empty for none.
    pub entrypoint: Option<String>,
    /// What `--user` gave, if [`Policy::user`] cannot tell: a name, or the numbers that are the default.
    pub user: Option<String>,
}

impl Base {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Whether there may be an image, with a command and users of its own.
    pub fn is_set(&self) -> bool {
        self.image.is_some() || self.from.is_some()
    }
}

/// The path and the tag, unless `reference` is a registry's name.
///
/// A directory such as `debian` counts only if it holds an image, and a file only if it has an extension.
pub fn local_image(reference: &Path) -> Option<(&Path, Option<&str>)> {
    let bytes = reference.as_os_str().as_bytes();
    let at_colons =
        memchr::memrchr_iter(b':', bytes).map(|at| (&bytes[..at], str::from_utf8(&bytes[at + 1..]).ok()));
    let splits: Vec<_> = [(bytes, None)]
        .into_iter()
        .chain(at_colons)
        .map(|(path, tag)| (Path::new(OsStr::from_bytes(path)), tag))
        .collect();
    let is_spelt_as_path = |path: &Path| {
        let bytes = path.as_os_str().as_bytes();
        matches!(bytes, [b'.' | b'/', ..]) || ARCHIVES.iter().any(|end| bytes.ends_with(end.as_bytes()))
    };
    let is_there = |path: &Path| match path.metadata() {
        Ok(_) if is_spelt_as_path(path) => true,
        Ok(found) if found.is_dir() => {
            path.join("index.json").exists() || path.join("manifest.json").exists()
        }
        found => found.is_ok() && path.as_os_str().as_bytes().iter().any(|byte| b"./".contains(byte)),
    };
    let found = splits.iter().find(|(path, _)| is_there(path));
    found.or(splits.last().filter(|(path, _)| is_spelt_as_path(path))).copied()
}

/// Rewrites a reference that is a host path.
pub(super) fn image_with(reference: &Path, rewrite: impl Fn(&Path) -> PathBuf) -> PathBuf {
    if local_image(reference).is_some() { rewrite(reference) } else { reference.into() }
}

/// A reference in a policy file, whose directory is `base`.
pub(super) fn image_in(base: &Path, reference: &Path) -> PathBuf {
    let joined = base.join(reference);
    let is_there = local_image(&joined).is_some_and(|(path, _)| {
        path.join("index.json").exists() || path.is_file() && path.extension().is_some()
    });
    if is_there { joined } else { image_with(reference, |path| base.join(path)) }
}

pub(super) fn set_user(policy: &mut Policy, text: &str) -> Result<()> {
    match text.parse::<User>() {
        Ok(User { uid, gid }) => *policy = std::mem::take(policy).user(uid, gid),
        Err(_) if is_account(text) => (policy.user, policy.base.user) = (User::default(), Some(text.into())),
        Err(error) => return Err(error),
    }
    Ok(())
}

/// `NAME[:GROUP]`, in which either may be a number, but not both.
fn is_account(text: &str) -> bool {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.$".contains(c))
    };
    text.splitn(2, ':').all(is_word) && text.contains(|c: char| c.is_ascii_alphabetic())
}

pub(super) fn check_user(policy: &Policy) -> Result<()> {
    match policy.user_text() {
        Some(text) if !(policy.base.is_set() && is_account(&text)) => text.parse::<User>().map(drop),
        _ => Ok(()),
    }
}

impl Policy {
    /// Runs a container image: an OCI layout (`DIR[:TAG]`), an OCI or `docker save` archive, or a registry's name.
    ///
    /// It is pulled into the cache when the first sandbox needs it.
    pub fn image(mut self, reference: impl Into<PathBuf>) -> Self {
        self.base.image = Some(reference.into());
        self
    }

    /// Replaces the image's entrypoint and drops its command. An empty one means none.
    pub fn entrypoint(mut self, program: impl Into<String>) -> Self {
        self.base.entrypoint = Some(program.into());
        self
    }

    /// Starts from the files of a snapshot.
    pub fn from_snapshot(mut self, directory: impl Into<PathBuf>) -> Self {
        self.base.from = Some(directory.into());
        self
    }

    /// Saves the guest's whole writable filesystem when the sandbox ends.
    pub fn snapshot(mut self, directory: impl Into<PathBuf>) -> Self {
        self.base.snapshot = Some(directory.into());
        self
    }

    /// Sets the virtual user by `NAME[:GROUP]`, as the image's `/etc/passwd` and `/etc/group` have them.
    pub fn user_name(mut self, name: impl Into<String>) -> Self {
        (self.user, self.base.user) = (User::default(), Some(name.into()));
        self
    }

    /// What `--user` gave, if it did.
    pub(crate) fn user_text(&self) -> Option<String> {
        self.base.user.clone().or_else(|| (self.user != User::default()).then(|| self.user.to_string()))
    }

    /// The policy of a sandbox that starts from a snapshot of this one's. It has nothing that only one can have.
    pub(crate) fn for_fork(&self, snapshot: &Path) -> Self {
        let mut fork = self.clone().from_snapshot(snapshot);
        (fork.base.image, fork.base.snapshot, fork.out, fork.changes, fork.resume) = Default::default();
        (fork.lifetime.name, fork.account.log) = (None, None);
        fork.network.publish.iter_mut().for_each(|publish| publish.host.set_port(0));
        fork
    }
}
