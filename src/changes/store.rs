//! Writes a saved directory. An earlier save in it stays whole until the new one is.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{AccessFlags, UnlinkatFlags, faccessat, unlinkat};

use super::disk::{self, Draft, shown};
use super::format::{CONTENTS, Digest, MANIFEST, Manifest, Mount, State, VERSION};
use super::saved::{lock, open_named_directory};
use crate::error::Context;
use crate::{Error, Result};

/// The directory of `--changes`.
pub struct Store {
    directory: File,
}

/// Makes and opens a directory to write into, so that a bad one is found out before the run.
pub(super) fn prepare_directory(path: &Path) -> io::Result<File> {
    if !path.exists() {
        fs::create_dir_all(path)?;
    }
    let directory = open_named_directory(path)?;
    faccessat(&directory, ".", AccessFlags::W_OK, nix::fcntl::AtFlags::AT_EACCESS)
        .map_err(io::Error::from)?;
    Ok(directory)
}

impl Drop for Store {
    /// A child that another thread has just forked would otherwise hold the lock for a moment more.
    fn drop(&mut self) {
        let _ = self.directory.unlock();
    }
}

impl Store {
    pub fn create(path: &Path) -> Result<Self> {
        let what = format!("--changes {}", shown(path));
        let directory = prepare_directory(path).context(&what)?;
        lock(&directory).context(&what)?;
        let names = disk::list(&directory, "".as_ref()).context(&what)?;
        let is_ours = |name| name == CONTENTS || name == Draft::name_for(MANIFEST.as_ref()).as_str();
        if !names.iter().any(|name| name == MANIFEST) && !names.iter().all(is_ours) {
            return Err(Error::new(format_args!("{what}: it holds other files"))
                .mend("name a new or empty directory"));
        }
        Ok(Self { directory })
    }

    /// Keeps `size` bytes of a file under their digest.
    pub fn keep(&self, file: &File, size: u64) -> io::Result<Digest> {
        let contents = self.contents()?;
        let draft = Draft::new(&contents, CONTENTS.as_ref());
        let digest = disk::copy(file, size, Some(&draft.create(0o600)?))?;
        draft.publish(digest.as_str())?;
        Ok(digest)
    }

    /// Puts the manifest in place, and drops the contents that it does not name.
    pub fn commit(&self, mounts: Vec<Mount>) -> io::Result<()> {
        let manifest = Manifest { version: VERSION, mounts };
        let draft = Draft::new(&self.directory, MANIFEST.as_ref());
        let mut writer = BufWriter::new(draft.create(0o666)?);
        serde_json::to_writer(&mut writer, &manifest)?;
        writer.write_all(b"\n")?;
        writer.flush()?;
        draft.publish(MANIFEST)?;

        let changes = manifest.mounts.iter().flat_map(|mount| &mount.changes);
        let states = changes.flat_map(|change| [&change.before, &change.after]).flatten();
        let named: HashSet<&Digest> = states.filter_map(State::digest).collect();
        let contents = self.contents()?;
        for name in disk::list(&contents, "".as_ref())? {
            let digest = Digest::try_from(name.to_string_lossy().into_owned());
            if digest.is_ok_and(|digest| !named.contains(&digest)) {
                unlinkat(&contents, &*name, UnlinkatFlags::NoRemoveDir)?;
            }
        }
        Ok(())
    }

    /// The directory of contents is private, since it holds copies of files that may be.
    fn contents(&self) -> nix::Result<File> {
        match mkdirat(&self.directory, CONTENTS, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => disk::open_directory(&self.directory, CONTENTS.as_ref()),
            Err(errno) => Err(errno),
        }
    }
}
