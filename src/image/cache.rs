//! The directory of unpacked layers, the images made of them, and their names.
//!
//! Each layer and image is built as a draft and then renamed, so whatever has its final name is whole. A pull
//! shares the lock of the whole cache and a removal excludes it. A sandbox shares the lock of its image's index.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::layer::DATA;
use super::tree::{ROOT_INO, first_ino};
use super::{Digest, Image};
use crate::error::Context;
use crate::protocol::{DataDirectory, IndexedLayer, Passed, Root, Text};
use crate::{Error, Result};

/// The number is the version of all that is in it.
const DIRECTORY: &str = "fumehood/images-1";
pub(super) const LAYERS: &str = "layers";
pub(super) const IMAGES: &str = "images";
const NAMES: &str = "names";
pub const INDEX: &str = "index";
pub(super) const RECORD: &str = "image.json";

pub struct Cache {
    pub path: PathBuf,
}

/// What a reference stood for when it was pulled.
#[derive(Serialize, Deserialize)]
pub(super) struct Name {
    pub reference: Text,
    pub image: Digest,
    /// Tells whether a local source has changed since.
    pub stamp: String,
}

pub struct Listed {
    pub image: Image,
    pub names: Vec<Text>,
}

impl Cache {
    pub fn locate() -> Result<Self> {
        let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let home = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let home =
            home.ok_or_else(|| Error::new("there is no place for images").mend("set XDG_CACHE_HOME"))?;
        Ok(Self { path: home.join(DIRECTORY) })
    }

    pub fn image(&self, digest: &Digest) -> Result<Option<Image>> {
        read_json(&self.place(IMAGES, digest).join(RECORD)).map_err(|error| damaged(digest, error))
    }

    /// The index with its data directories, and its root. The image cannot be removed while the index is open.
    pub fn open(&self, image: &Image) -> Result<(IndexedLayer, Root)> {
        let damaged = |error: io::Error| damaged(&image.digest, error.into());
        let index = File::open(self.place(IMAGES, &image.digest).join(INDEX)).map_err(damaged)?;
        index.lock_shared()?;
        let data = image.layers.iter().enumerate().map(|(number, layer)| {
            let directory = open_data(&self.place(LAYERS, layer))?;
            Ok(DataDirectory { first_ino: first_ino(number), directory: Passed(directory.into()) })
        });
        let layer = IndexedLayer {
            index: Passed(index.into()),
            data: data.collect::<io::Result<_>>().map_err(damaged)?,
        };
        Ok((layer, Root { at: "/".into(), ino: ROOT_INO, is_scratch: false }))
    }

    pub(super) fn digests(&self) -> Result<Vec<Digest>> {
        Ok(self.entries(IMAGES)?.iter().filter_map(|path| digest_of(path)).collect())
    }

    /// Leaves out an image that is damaged.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let (names, mut listed) = (self.names()?, Vec::new());
        for digest in self.digests()? {
            let own =
                names.iter().filter(|(_, name)| name.image == digest).map(|(_, name)| name.reference.clone());
            let names = own.collect::<BTreeSet<_>>().into_iter().collect();
            listed.extend(self.image(&digest).unwrap_or(None).map(|image| Listed { image, names }));
        }
        listed.sort_by(|a, b| a.names.cmp(&b.names));
        Ok(listed)
    }

    /// Removes one name of an image, or all. With the last go the image and the layers that no other has.
    pub(super) fn remove(&self, image: &Digest, reference: Option<&Text>) -> Result<()> {
        let lock = self.prepare()?;
        lock.lock()?;
        let mut names = self.names()?;
        names.retain(|(_, name)| name.image == *image);
        let is_removed = |name: &Name| reference.is_none_or(|only| name.reference == *only);
        if names.iter().all(|(_, name)| is_removed(name)) {
            let directory = self.place(IMAGES, image);
            let index = File::open(directory.join(INDEX));
            if index.as_ref().is_ok_and(|index| index.try_lock().is_err()) {
                return Err(Error::new("a sandbox is running it").mend("try again when that has ended"));
            }
            discard(&directory)?;
        }
        names.iter().filter(|(_, name)| is_removed(name)).try_for_each(|(path, _)| fs::remove_file(path))?;
        self.sweep()
    }

    /// Removes the layers that no image has, and what killed pulls left. Precondition: no pull runs.
    fn sweep(&self) -> Result<()> {
        let needed: BTreeSet<Digest> =
            self.list()?.into_iter().flat_map(|listed| listed.image.layers).collect();
        let layers = self
            .entries(LAYERS)?
            .into_iter()
            .filter(|path| digest_of(path).is_none_or(|it| !needed.contains(&it)));
        let drafts = self.entries(IMAGES)?.into_iter().filter(|path| digest_of(path).is_none());
        let dangling =
            self.entries(NAMES)?.into_iter().filter(|path| digest_of(path).is_none() || !path.exists());
        Ok(layers.chain(drafts).chain(dangling).try_for_each(|path| discard(&path))?)
    }

    /// Makes the directories, and opens the file of the cache's lock.
    pub(super) fn prepare(&self) -> Result<File> {
        let unusable = |error: Error| {
            Error::new(format_args!("cannot keep images in {}: {error}", self.path.display()))
                .mend("set XDG_CACHE_HOME to another directory")
        };
        let make = |part| DirBuilder::new().recursive(true).mode(0o700).create(self.path.join(part));
        [LAYERS, IMAGES, NAMES].into_iter().try_for_each(make).map_err(|error| unusable(error.into()))?;
        check_executable(&self.path).map_err(unusable)?;
        open_lock(&self.path.join("lock")).map_err(|error| unusable(error.into()))
    }

    /// Has `build` fill a directory, unless it has been built already. Precondition: the cache's lock is shared.
    pub(super) fn make_once(
        &self,
        part: &str,
        digest: &Digest,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let place = self.place(part, digest);
        let (lock, draft) = (open_lock(&place.with_extension("lock"))?, place.with_extension("draft"));
        lock.lock()?;
        if !place.exists() {
            discard(&draft)?;
            fs::create_dir(&draft)?;
            build(&draft).inspect_err(|_| _ = discard(&draft))?;
            nix::unistd::syncfs(&lock).map_err(io::Error::from)?;
            fs::rename(&draft, &place)?;
        }
        Ok(place)
    }

    pub(super) fn name(&self, reference: &Text) -> Result<Option<Name>> {
        read_json(&self.name_path(reference))
    }

    pub(super) fn set_name(&self, name: &Name) -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.path.join(NAMES))?;
        draft.write_all(&serde_json::to_vec(name).map_err(Error::new)?)?;
        draft.as_file().sync_all()?;
        draft.persist(self.name_path(&name.reference)).map(drop).map_err(Error::new)
    }

    /// Lets a shorter spelling be found without parsing it. That only saves time, so it may fail.
    pub(super) fn add_alias(&self, typed: &Text, reference: &Text) {
        let target = Digest::of(reference.as_str().as_bytes());
        _ = (typed != reference).then(|| std::os::unix::fs::symlink(target.hex(), self.name_path(typed)));
    }

    fn name_path(&self, reference: &Text) -> PathBuf {
        self.place(NAMES, &Digest::of(reference.as_str().as_bytes()))
    }

    fn names(&self) -> Result<Vec<(PathBuf, Name)>> {
        let paths =
            self.entries(NAMES)?.into_iter().filter(|path| digest_of(path).is_some() && !path.is_symlink());
        paths.filter_map(|path| Some(read_json(&path).transpose()?.map(|name| (path, name)))).collect()
    }

    fn place(&self, part: &str, digest: &Digest) -> PathBuf {
        self.path.join(part).join(digest.hex())
    }

    fn entries(&self, part: &str) -> io::Result<Vec<PathBuf>> {
        match fs::read_dir(self.path.join(part)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listing => listing?.map(|entry| Ok(entry?.path())).collect(),
        }
    }
}

/// Opens the data directory of a layer or a snapshot.
pub fn open_data(directory: &Path) -> io::Result<File> {
    let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    File::options().read(true).custom_flags(flags).open(directory.join(DATA))
}

/// The guest's programs are mapped from the data files.
pub fn check_executable(directory: &Path) -> Result<()> {
    let is_noexec = statvfs(directory).is_ok_and(|found| found.flags().contains(FsFlags::ST_NOEXEC));
    if is_noexec { Err(Error::new("its filesystem is mounted noexec")) } else { Ok(()) }
}

fn damaged(image: &Digest, error: Error) -> Error {
    Error::new(format_args!("the cached image {} is damaged: {error}", image.short()))
        .mend(format_args!("run `fumehood image remove {}`", image.short()))
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

fn digest_of(path: &Path) -> Option<Digest> {
    Digest::from_hex(str::from_utf8(path.file_name()?.as_bytes()).ok()?)
}

/// A directory loses its name first, so that a kill leaves no part of it under that name.
fn discard(path: &Path) -> io::Result<()> {
    let removed = if path.is_dir() {
        let draft = path.with_extension("draft");
        (draft != path).then(|| discard(&draft).and_then(|()| fs::rename(path, &draft))).transpose()?;
        fs::remove_dir_all(draft)
    } else {
        fs::remove_file(path)
    };
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => serde_json::from_slice(&text.context(path.display())?).context(path.display()),
    }
}
