//! Writes a saved directory. An earlier save in it stays until a new one is complete and synced.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{AccessFlags, UnlinkatFlags, faccessat, unlinkat};

use super::contents::{Cancel, Contents};
use super::disk::{self, Draft, shown};
use super::flush::Flush;
use super::format::{CONTENTS, Digest, MANIFEST, Manifest, Mount, State};
use super::saved::{lock, open_named_directory, read_manifest};
use crate::error::Context;
use crate::{Error, Result};

/// Shows that the directory is fumehood's before it has a manifest, should the first save be killed.
const MARKER: &str = ".fumehood-saving";
/// Starts the name of a manifest that lost something, and so was put beside the earlier one.
const INCOMPLETE: &str = "incomplete-";

/// The directory of `--changes`.
pub struct Store {
    directory: File,
    /// Absolute, and free of symlinks.
    pub path: PathBuf,
}

/// One save in progress. When it is dropped, so are the contents that no manifest names.
pub struct Transaction<'a> {
    directory: &'a File,
    contents: File,
    manifests: Manifests,
    flush: Flush,
}

/// The name of each manifest, with the names of the contents that it needs.
type Manifests = BTreeMap<OsString, HashSet<String>>;

/// Makes and opens a directory to write into, so that a bad one is found out before the run.
pub(super) fn prepare_directory(path: &Path) -> io::Result<File> {
    if !path.exists() {
        fs::create_dir_all(path)?;
    }
    let directory = open_named_directory(path)?;
    faccessat(&directory, ".", AccessFlags::W_OK, nix::fcntl::AtFlags::AT_EACCESS)?;
    Ok(directory)
}

/// Whether a save uses this name in its directory.
pub(super) fn is_reserved(name: &OsStr) -> bool {
    name == CONTENTS || name == MARKER || is_manifest(name)
}

fn is_manifest(name: &OsStr) -> bool {
    let number = name.to_str().and_then(|name| name.strip_prefix(INCOMPLETE)?.strip_suffix(".json"));
    name == MANIFEST || number.is_some_and(|number| number.parse::<u32>().is_ok())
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
        let store = Self { directory, path: path.canonicalize().context(&what)? };
        store.ensure_ours().context(&what).map_err(|error| error.mend("name a new or empty directory"))?;
        Ok(store)
    }

    pub fn begin(&self) -> Result<Transaction<'_>> {
        let manifests = self.manifests()?;
        let contents = self.open_contents()?;
        Ok(Transaction { directory: &self.directory, contents, manifests, flush: Flush::default() })
    }

    fn ensure_ours(&self) -> Result<()> {
        let names = disk::list(&self.directory, "".as_ref())?;
        let is_marked = names.iter().any(|name| name == MARKER);
        if self.manifests()?.is_empty() && !names.is_empty() && !is_marked {
            return Err(Error::new("it holds other files"));
        }
        Ok(())
    }

    /// Fails if a file with a manifest's name is something else.
    fn manifests(&self) -> Result<Manifests> {
        let names = disk::list(&self.directory, "".as_ref())?.into_iter().filter(|name| is_manifest(name));
        let read = |name: OsString| {
            let file = disk::open_regular(&self.directory, name.as_ref()).map_err(Error::from);
            let manifest = file.and_then(|file| read_manifest(&file)).context(format_args!(
                "it holds other files: {} is not a save that this fumehood reads",
                name.display()
            ))?;
            Ok((name, needed_contents(&manifest)))
        };
        names.map(read).collect()
    }

    /// The directory of contents is private, since it holds copies of files that may be.
    fn open_contents(&self) -> io::Result<File> {
        let flags =
            OFlag::O_RDONLY | OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        openat(&self.directory, MARKER, flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
        match mkdirat(&self.directory, CONTENTS, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => Ok(disk::open_directory(&self.directory, CONTENTS.as_ref())?),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl Transaction<'_> {
    /// Keeps contents under their digest. Those that an earlier save holds are not written again.
    pub(super) fn keep(&mut self, contents: Contents, cancel: Cancel) -> io::Result<Digest> {
        if !self.manifests.is_empty() {
            let digest = contents.digest(cancel)?;
            let name = digest.file_name();
            if self.is_needed(&name)
                && let Ok(kept) = disk::open_regular(&self.contents, name.as_ref())
                && disk::has_contents(&kept, contents.size, &digest, cancel)?
            {
                return Ok(digest);
            }
        }
        let draft = Draft::new(self.contents.try_clone()?, CONTENTS.as_ref());
        let file = draft.create(0o600)?;
        let digest = contents.copy(Some(&file), cancel)?;
        self.flush.add(file)?;
        draft.publish(digest.file_name())?;
        Ok(digest)
    }

    /// Puts a manifest in place, and returns its name if it had to go beside an earlier save.
    pub fn commit(mut self, mounts: Vec<Mount>, is_complete: bool) -> io::Result<Option<String>> {
        let mut spare_names = (1_u32..).map(|number| format!("{INCOMPLETE}{number}.json"));
        let beside = spare_names
            .find(|name| !self.manifests.contains_key(OsStr::new(name)))
            .filter(|_| !is_complete && !self.manifests.is_empty());
        let name = beside.as_deref().unwrap_or(MANIFEST);
        let manifest = Manifest::new(mounts);
        self.publish(name, &manifest)?;
        if is_complete {
            self.manifests.insert(name.into(), needed_contents(&manifest));
            let is_removed = |old: &OsStr| unlinkat(self.directory, old, UnlinkatFlags::NoRemoveDir).is_ok();
            self.manifests.retain(|old, _| old == name || !is_removed(old));
        }
        let _ = unlinkat(self.directory, MARKER, UnlinkatFlags::NoRemoveDir);
        Ok(beside)
    }

    fn publish(&mut self, name: &str, manifest: &Manifest) -> io::Result<()> {
        let draft = Draft::new(self.directory.try_clone()?, MANIFEST.as_ref());
        let mut writer = BufWriter::new(draft.create(0o666)?);
        serde_json::to_writer(&mut writer, manifest)?;
        writer.write_all(b"\n")?;
        self.flush.add(writer.into_inner()?)?;
        self.flush.add_directory(&self.contents)?;
        self.flush.sync()?;
        draft.publish(name)?;
        // Until the rename is synced, a power cut may leave either manifest.
        self.manifests.entry(name.into()).or_default().extend(needed_contents(manifest));
        self.flush.add_directory(self.directory)?;
        self.flush.add_directory(&disk::open_directory(self.directory, "..".as_ref())?)?;
        self.flush.sync()
    }

    fn is_needed(&self, name: &str) -> bool {
        self.manifests.values().any(|needed| needed.contains(name))
    }
}

impl Drop for Transaction<'_> {
    /// What cannot be removed now only takes room, and the next save tries again.
    fn drop(&mut self) {
        let names = disk::list(&self.contents, "".as_ref()).unwrap_or_default();
        for name in names.iter().filter_map(|name| name.to_str()) {
            if Digest::is_file_name(name) && !self.is_needed(name) {
                let _ = unlinkat(&self.contents, name, UnlinkatFlags::NoRemoveDir);
            }
        }
    }
}

fn needed_contents(manifest: &Manifest) -> HashSet<String> {
    manifest.states().filter_map(State::digest).map(Digest::file_name).collect()
}
