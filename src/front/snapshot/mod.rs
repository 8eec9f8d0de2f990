//! Snapshots of a sandbox's files. Each holds what has changed since the one before, and never changes itself.

mod chain;
mod draft;
mod manifest;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use self::chain::MAX_DEPTH;
pub use self::chain::{Chain, Snapshot, open_chain};
pub use self::draft::Draft;
pub use self::manifest::{Copied, ImageName};
use self::manifest::{Manifest, Parent, VERSION};
use super::saver::{OUT, host_path, open_stream};
use super::site::random;
use crate::changes::{Cancel, NEVER, shown};
use crate::error::Context;
use crate::protocol::{Access, CaptureRequest, Channel, Root, ToSupervisor, View};
use crate::{Error, Result};

/// What all the snapshots of one sandbox have in common.
#[derive(Default)]
pub struct Lineage {
    /// With the highest inode number in it.
    pub image: Option<(ImageName, u64)>,
    /// What the sandbox started from.
    pub start: Chain,
    pub copied: Vec<Copied>,
    /// The guest paths of mounts that are left out.
    pub excluded: Vec<OsString>,
}

impl Lineage {
    /// `own` are the guest paths of the policy's mounts. The view's others are those of `--tool`.
    pub fn add_mounts(&mut self, view: &View, own: &[OsString], has_out: bool) -> Result<()> {
        self.excluded.extend(has_out.then(|| OUT.into()));
        for layer in view.layers.iter().filter(|layer| layer.access == Access::CopyOnWrite) {
            if own.contains(&layer.at) {
                let copied = Copied { host: (*host_path(layer)?).into(), guest: Path::new(&layer.at).into() };
                self.copied.retain(|earlier| earlier.guest != copied.guest);
                self.copied.push(copied);
            } else {
                self.excluded.push(layer.at.clone());
            }
        }
        Ok(())
    }
}

/// Takes snapshots on the caller's thread, so that the session goes on keeping its timeouts.
pub struct Snapshots {
    lineage: Lineage,
    channel: Arc<Channel>,
    disk_limit: u64,
    /// What the supervisor's last capture was saved as. `None` if there was none, or if that failed.
    latest: Mutex<Option<Chain>>,
}

impl Snapshots {
    pub fn new(lineage: Lineage, channel: &Arc<Channel>, disk_limit: u64) -> Self {
        Self { lineage, channel: Arc::clone(channel), disk_limit, latest: Mutex::default() }
    }

    /// Gives a line for each thing that was left out.
    pub fn save(&self, draft: Draft, cancel: Cancel) -> Result<Vec<String>> {
        let what = format!("the snapshot {} was not saved", shown(&draft.path));
        self.take(draft, cancel).map(|(_, left_out)| left_out).context(what)
    }

    /// A snapshot to start forks from. It lasts as long as the result, or any sandbox that uses it.
    pub fn temporary(&self) -> Result<Chain> {
        let taken = Draft::temporary().and_then(|draft| self.take(draft, NEVER));
        taken.map(|(chain, _)| chain).context("cannot fork the sandbox")
    }

    fn take(&self, mut draft: Draft, cancel: Cancel) -> Result<(Chain, Vec<String>)> {
        let mut latest = self.latest.lock();
        let earlier = latest.take().filter(|chain| chain.iter().all(|snapshot| snapshot.is_in_place()));
        if let Some(gone) = self.lineage.start.iter().find(|snapshot| !snapshot.is_in_place()) {
            return Err(Error::new(format_args!(
                "{}, which the sandbox started from, has gone",
                shown(&gone.path)
            )));
        }
        let (is_first, excluded) = (earlier.is_none(), self.lineage.excluded.clone());
        let request = |socket| ToSupervisor::Capture(CaptureRequest { is_first, excluded, socket });
        open_stream(&self.channel, request)?
            .receive(|it| draft.take(it, cancel).map_err(|error| error.to_string()))?;
        let (mut chain, left_out) =
            (earlier.unwrap_or_else(|| self.lineage.start.clone()), std::mem::take(&mut draft.left_out));
        if !(draft.is_temporary() && draft.index.is_empty() && !chain.is_empty()) {
            chain = self.stack(draft, &chain, cancel)?;
        }
        Ok((latest.insert(chain).clone(), left_out))
    }

    /// Finishes `draft` on top of `chain`.
    fn stack(&self, mut draft: Draft, chain: &[Arc<Snapshot>], cancel: Cancel) -> Result<Chain> {
        let old_roots = chain.first().map_or(&[][..], |top| &top.manifest.roots);
        let replaces = |new: &Root, old: &Root| {
            let is_new_mount = old_roots.iter().all(|it| it.ino != new.ino);
            new.ino == old.ino || is_new_mount && old.at.to_path_buf().starts_with(new.at.to_path_buf())
        };
        // These were covered by a mount that no snapshot holds.
        let covered = old_roots.iter().filter(|old| !draft.roots.iter().any(|new| replaces(new, old)));
        draft.roots.extend(covered.cloned().collect::<Vec<_>>());
        draft.roots.sort_by(|a, b| a.at.cmp(&b.at));
        let temporary = chain.iter().take_while(|snapshot| snapshot.manifest.temporary).count();
        // Merging frees what has been overwritten, of which a guest could otherwise pile up any amount.
        let added =
            chain[..temporary].iter().fold(draft.added_bytes, |sum, it| sum.saturating_add(it.added_bytes));
        let least = if draft.is_temporary() && added <= self.disk_limit { 0 } else { temporary };
        let count = [least, temporary].into_iter().find(|count| chain.len() - count < MAX_DEPTH);
        let (merged, below) = chain.split_at(count.unwrap_or(chain.len()));
        if !merged.is_empty() {
            let mut highest = self.lineage.image.as_ref().map_or(0, |(_, highest)| *highest);
            for snapshot in below {
                highest = highest.max(snapshot.index()?.highest_ino);
            }
            draft.merge(merged, highest, cancel)?;
        }
        let manifest = Manifest {
            version: VERSION,
            id: format!("{:016x}{:016x}", random(), random()),
            image: self.lineage.image.as_ref().map(|(name, _)| name.clone()),
            parent: below.first().map(|parent| Parent {
                id: parent.manifest.id.clone(),
                paths: vec![(*relative(&draft.path, &parent.path)).into(), (*parent.path).into()],
            }),
            roots: draft.roots.clone(),
            copied: self.lineage.copied.clone(),
            temporary: draft.is_temporary(),
        };
        Ok([Arc::new(draft.finish(manifest)?)].into_iter().chain(below.iter().cloned()).collect())
    }
}

/// The way from one absolute directory to another.
fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}
