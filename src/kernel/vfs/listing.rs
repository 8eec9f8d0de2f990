//! Lists a folder, from any position.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::folder::{FIRST_POSITION, Key, Listed};
use super::node::{Kind, Node};
use super::{Caller, Vfs};
use crate::host::clock;
use crate::kernel::abi::{Errno, SysResult};
use crate::policy::Access;

/// How many entries are copied out under the folder's lock at a time.
const BATCH: usize = 256;

impl Vfs {
    /// Visits the entries that come after position `after`, in order, until `visit` breaks off.
    pub fn list(
        &self,
        caller: &Caller,
        folder: &Arc<Node>,
        mut after: u64,
        mut visit: impl FnMut(&Listed) -> ControlFlow<()>,
    ) -> SysResult<()> {
        if folder.is_removed() {
            return Err(Errno::ENOENT.into());
        }
        let below = self.names_below(caller, folder, after < FIRST_POSITION)?;
        let parent_ino = folder.parent().map_or(folder.ino, |parent| parent.ino);
        for (position, name, ino) in [(1, &b"."[..], folder.ino), (2, b"..", parent_ino)] {
            let dots = || Listed { key: Key { position, name: name.into() }, ino, kind: Kind::Folder };
            if position > after && visit(&dots()).is_break() {
                return Ok(());
            }
        }
        let mut visit_unhidden = |entry: &Listed| match self.is_hidden(folder, &entry.key.name) {
            true => ControlFlow::Continue(()),
            false => visit(entry),
        };
        if folder.folder()?.entries.lock().adds_nothing() {
            _ = following(&below, after).iter().try_for_each(visit_unhidden);
            return Ok(());
        }
        loop {
            let batch = next_batch(folder, &below, after)?;
            let Some(last) = batch.last() else { return Ok(()) };
            after = last.key.position;
            if batch.iter().try_for_each(&mut visit_unhidden).is_break() {
                return Ok(());
            }
        }
    }

    /// Hidden entries count too: removing their folder would remove them.
    pub(super) fn is_empty(&self, caller: &Caller, folder: &Arc<Node>) -> SysResult<bool> {
        // The host refuses for itself, even where the folder may not be listed.
        let below = match super::names::host_that_takes(folder) {
            Some(_) => Arc::default(),
            None => self.names_below(caller, folder, true)?,
        };
        Ok(next_batch(folder, &below, 0)?.is_empty())
    }

    /// What the host or the generator has in this folder, in order.
    fn names_below(&self, caller: &Caller, folder: &Arc<Node>, is_start: bool) -> SysResult<Arc<[Listed]>> {
        let body = folder.folder()?;
        if let Some(generator) = &body.generator {
            let entry = |(name, kind): (String, Kind)| {
                let key = Key::new(name.as_bytes());
                Listed { ino: key.position, key, kind }
            };
            return Ok(sorted(generator.list(self, caller)?.into_iter().map(entry).collect()));
        }
        let Some(origin) = &folder.origin else { return Ok(Arc::default()) };
        let now = clock::coarse_millis();
        if let Some((listing, listed_at)) = &body.entries.lock().listing {
            let is_fresh =
                folder.volume.access != Access::ReadWrite && now < listed_at + folder.volume.cache_lifetime();
            if is_fresh || !is_start {
                return Ok(Arc::clone(listing));
            }
        }
        let mut found = Vec::new();
        folder.on_host(|layer, path| {
            layer.list(path, |entry| {
                let (ino, kind) =
                    (layer.present_ino(origin.id.dev, entry.ino), Kind::of(u32::from(entry.kind) << 12));
                found.push(Listed { key: Key::new(entry.name), ino, kind });
            })
        })?;
        self.count_cached(found.len());
        let listing = sorted(found);
        let mut entries = body.entries.lock();
        entries.cached.retain(|_, cached| cached.node.is_some());
        entries.has_misses = false;
        entries.listing = Some((Arc::clone(&listing), now));
        Ok(listing)
    }
}

fn sorted(mut entries: Vec<Listed>) -> Arc<[Listed]> {
    entries.sort_unstable_by_key(|entry| entry.key.position);
    entries.into()
}

fn following(entries: &[Listed], position: u64) -> &[Listed] {
    &entries[entries.partition_point(|entry| entry.key.position <= position)..]
}

/// Merges the folder's own entries with those below it.
fn next_batch(folder: &Node, below: &[Listed], after: u64) -> SysResult<Vec<Listed>> {
    let entries = folder.folder()?.entries.lock();
    let is_gone = |name: &[u8]| entries.cached.get(name).is_some_and(|cached| cached.node.is_none());
    let mut below = following(below, after).iter().peekable();
    let mut own = entries.own.range(Key::at(after.saturating_add(1))..).peekable();
    let mut batch = Vec::new();
    while batch.len() < BATCH {
        if let Some((key, entry)) = own.next_if(|(key, _)| below.peek().is_none_or(|next| **key <= next.key))
        {
            below.next_if(|covered| covered.key == *key);
            batch.extend(entry.node.as_ref().map(|node| Listed {
                key: key.clone(),
                ino: node.ino,
                kind: node.kind,
            }));
        } else if let Some(entry) = below.next() {
            if !is_gone(&entry.key.name) {
                batch.push(Listed { key: entry.key.clone(), ..*entry });
            }
        } else {
            break;
        }
    }
    Ok(batch)
}
