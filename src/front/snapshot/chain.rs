//! Opens a snapshot and those beneath it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::AT_FDCWD;
use nix::unistd::AccessFlags;

use super::manifest::{Manifest, Parent};
use crate::changes::{open_regular, shown};
use crate::error::Context;
use crate::front::site::Shared;
use crate::image::{DATA, INDEX, check_executable, open_data};
use crate::protocol::{DataDirectory, Index, IndexedLayer, Passed};
use crate::{Error, Result};

/// A lookup may ask each of them. A snapshot that would lie deeper takes in those beneath it.
pub const MAX_DEPTH: usize = 32;
const MAX_SIBLINGS: usize = 10_000;

/// Topmost first.
pub type Chain = Vec<Arc<Snapshot>>;

pub struct Snapshot {
    /// Absolute, and free of symlinks.
    pub path: PathBuf,
    pub manifest: Manifest,
    /// How much this process copied into it, unless that was merged with earlier ones.
    pub(super) added_bytes: u64,
    /// Keeps a temporary one from being removed.
    pub(super) _hold: Option<Shared>,
}

impl Snapshot {
    fn open(path: &Path) -> Result<Self> {
        let path = path.canonicalize()?;
        let manifest = Manifest::read(&path)?;
        check_executable(&path)?;
        let _hold = manifest.temporary.then(|| Shared::join(&path)).transpose()?.flatten();
        Ok(Self { path, manifest, added_bytes: 0, _hold })
    }

    pub fn layer(&self) -> io::Result<IndexedLayer> {
        nix::unistd::access(&self.path.join(DATA), AccessFlags::X_OK)?;
        let data = DataDirectory { first_ino: 0, directory: Passed(open_data(&self.path)?.into()) };
        Ok(IndexedLayer { index: Passed(self.index_file()?.into()), data: vec![data] })
    }

    pub fn index(&self) -> io::Result<Index> {
        Index::new(self.index_file()?)
    }

    /// Whether it is still where it was opened.
    pub fn is_in_place(&self) -> bool {
        Manifest::read(&self.path).is_ok_and(|now| now.id == self.manifest.id)
    }

    fn index_file(&self) -> io::Result<File> {
        open_regular(AT_FDCWD, &self.path.join(INDEX))
    }

    /// Looks where it was, and then beside this one, where snapshots are after they have been moved together.
    fn find_parent(&self, parent: &Parent) -> Result<Self> {
        let known = parent.paths.iter().map(|path| self.path.join(path.to_path_buf()));
        let siblings = std::iter::once_with(|| self.path.join("..").read_dir()).flatten().flatten().flatten();
        let mut places = known.chain(siblings.map(|entry| entry.path())).take(MAX_SIBLINGS);
        let found = places.find_map(|path| Self::open(&path).ok().filter(|it| it.manifest.id == parent.id));
        found.ok_or_else(|| {
            let last = parent.paths.last().cloned().unwrap_or_default();
            Error::new(format_args!(
                "{} lies on the snapshot that was at {last}, which is missing",
                shown(&self.path)
            ))
            .mend("put that one beside it")
        })
    }
}

pub fn open_chain(typed: &Path) -> Result<Chain> {
    let top = Snapshot::open(typed).context(format_args!("{} holds no snapshot", shown(typed)))?;
    let mut chain = vec![Arc::new(top)];
    while let Some((lowest, parent)) = chain.last().and_then(|it| Some((it, it.manifest.parent.as_ref()?))) {
        if chain.len() == MAX_DEPTH {
            return Err(Error::new(format_args!("{} lies on more than {MAX_DEPTH} snapshots", shown(typed))));
        }
        chain.push(Arc::new(lowest.find_parent(parent)?));
    }
    Ok(chain)
}
