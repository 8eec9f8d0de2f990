//! Opens a log where the guest cannot reach it.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf, absolute};

use crate::error::Context;
use crate::policy::{Access, Policy, literal_pattern};
use crate::{Error, Result};

/// Opens `path`, emptied unless it `appends`, and keeps it from the guest.
pub fn open_log(path: &Path, appends: bool, policy: &mut Policy) -> Result<File> {
    let cannot = format!("cannot write a log to {}", path.display());
    keep_from_guest(path, policy).context(&cannot)?;
    open(path, appends).context(cannot)
}

/// Refuses a place that the guest can write, and hides one that it could read.
pub fn keep_from_guest(path: &Path, policy: &mut Policy) -> Result<()> {
    let (given, real) = (absolute(path)?, resolve(path)?);
    for (host, _, access) in mounts(policy) {
        // A symlink on the way is as much the guest's to replace as the file is.
        if access == Access::ReadWrite && (beneath(&real, host).is_some() || passes_link_in(&given, host)) {
            let cause = format!("the guest can write to {}, and could forge it", host.display());
            return Err(Error::new(cause).mend("put it outside that directory"));
        }
    }
    hide_from_guest(&real, policy);
    Ok(())
}

/// Keeps the guest from a directory that other sandboxes rely on.
pub fn protect(directory: &Path, policy: &mut Policy) -> Result<()> {
    let nearest = |out: &PathBuf| absolute(out).ok()?.ancestors().find_map(|it| it.canonicalize().ok());
    if policy.out.as_ref().and_then(nearest).is_some_and(|out| beneath(&out, directory).is_some()) {
        let cause = format!("--out lies in {}, which the guest must not change", directory.display());
        return Err(Error::new(cause).mend("name another directory"));
    }
    hide_from_guest(directory, policy);
    Ok(())
}

/// Hides a host path wherever a mount would show it, or `--out` would write to it.
fn hide_from_guest(path: &Path, policy: &mut Policy) {
    let real = mounts(policy).next().and_then(|_| resolve(path).ok()).unwrap_or_default();
    let shown_at = mounts(policy).filter_map(|(host, guest, _)| Some(guest.join(beneath(&real, host)?)));
    let patterns: Vec<_> = shown_at.map(|at| literal_pattern(at.as_os_str().as_encoded_bytes())).collect();
    policy.hide.extend(patterns);
}

fn mounts(policy: &Policy) -> impl Iterator<Item = (&Path, &Path, Access)> {
    let rootfs = policy.rootfs.iter().map(|root| (&**root, Path::new("/"), Access::CopyOnWrite));
    let out = policy.out.iter().map(|out| (&**out, Path::new("/out"), Access::ReadWrite));
    policy.mounts.iter().map(|mount| (&*mount.host, &*mount.guest, mount.access)).chain(rootfs).chain(out)
}

fn open(path: &Path, appends: bool) -> Result<File> {
    let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    // `/dev/stderr` may well be a regular file, which is then not this run's to empty.
    let is_descriptor =
        ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"].iter().any(|start| path.starts_with(start));
    if file.metadata()?.is_file() && !is_descriptor {
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::new("another log is being written there").mend("give each its own file"));
        }
        if appends { end_last_line(path, &file) } else { file.set_len(0) }?;
    }
    Ok(file)
}

/// A run that was killed may have left half a line, which must not swallow the next header.
fn end_last_line(path: &Path, mut log: &File) -> io::Result<()> {
    let Some(last) = log.metadata()?.len().checked_sub(1) else { return Ok(()) };
    let mut byte = [0];
    File::open(path)?.read_exact_at(&mut byte, last)?;
    if byte == *b"\n" { Ok(()) } else { log.write_all(b"\n") }
}

/// Where the file is or will be, without symlinks.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = absolute(path)?;
    fs::canonicalize(&path).or_else(|error| {
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        let directory = fs::canonicalize(directory)?;
        // A symlink to a file that does not exist yet. A loop of them fails above with another error.
        match (fs::read_link(&path), fs::metadata(&path)) {
            (Ok(target), Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                resolve(&directory.join(target))
            }
            _ => Ok(directory.join(name)),
        }
    })
}

/// What is left of `real` below `directory`, by whatever name that is reached.
fn beneath<'a>(real: &'a Path, directory: &Path) -> Option<&'a Path> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let wanted = identity(directory)?;
    real.strip_prefix(real.ancestors().find(|ancestor| identity(ancestor) == Some(wanted))?).ok()
}

fn passes_link_in(path: &Path, directory: &Path) -> bool {
    let links = path.ancestors().filter(|step| step.is_symlink());
    links
        .filter_map(|link| fs::canonicalize(link.parent()?).ok())
        .any(|parent| beneath(&parent, directory).is_some())
}
