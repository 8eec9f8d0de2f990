//! Finds one name in one folder, and remembers what the host said.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::fifo::Fifo;
use super::file::Bytes;
use super::folder::{Cached, Folder};
use super::host_layer::HostLayer;
use super::node::{Body, FileId, Kind, Node, Origin};
use super::volume::{Source, Volume};
use super::{Caller, Vfs};
use crate::host::clock;
use crate::kernel::abi::path::{NAME_MAX, PATH_MAX};
use crate::kernel::abi::{Errno, Fail, Stat, SysResult, path};
use crate::policy::{Access, Hidden};

/// Past this many cached names, those not in use are dropped.
const CACHE_LIMIT: usize = 100_000;

impl Vfs {
    /// Precondition: `name` is neither `.` nor `..`, and the caller may search `folder`.
    pub(super) fn child(&self, caller: &Caller, folder: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>> {
        if name.len() > NAME_MAX {
            return Err(Errno::ENAMETOOLONG.into());
        }
        if self.is_hidden(folder, name) {
            return Err(Fail::outside_view());
        }
        let body = folder.folder()?;
        let cached = {
            let entries = body.entries.lock();
            match entries.own(name) {
                Some(own) => return own.node.clone().ok_or(Errno::ENOENT.into()),
                None if folder.origin.is_some() => entries.cached.get(name).cloned(),
                None => None,
            }
        };
        if let Some(generator) = &body.generator {
            let node = generator.lookup(self, caller, folder, name)?;
            node.set_generated_place(folder, name);
            return Ok(node);
        }
        let found = match cached {
            Some(cached) if is_fresh(&cached, &folder.volume) => cached.node,
            _ if folder.origin.is_some() => self.ask_host(folder, name)?,
            _ if matches!(folder.volume.source, Source::Skeleton) => return Err(Fail::outside_view()),
            _ => None,
        };
        found.ok_or(Errno::ENOENT.into())
    }

    /// Like `child`, for a name that is about to be taken if it is free.
    pub(super) fn occupant(
        &self,
        caller: &Caller,
        folder: &Arc<Node>,
        name: &[u8],
    ) -> SysResult<Option<Arc<Node>>> {
        if self.is_hidden(folder, name) {
            return Err(Fail::denied(Errno::EACCES, "hidden path"));
        }
        match self.child(caller, folder, name) {
            Err(fail) if fail.errno == Errno::ENOENT && !folder.is_removed() => Ok(None),
            found => found.map(Some),
        }
    }

    pub(super) fn is_hidden(&self, folder: &Arc<Node>, name: &[u8]) -> bool {
        is_hidden_by(&self.hidden, folder, name)
    }

    fn ask_host(&self, folder: &Arc<Node>, name: &[u8]) -> SysResult<Option<Arc<Node>>> {
        self.count_cached(weight_in_cache(folder));
        folder.on_host(|layer, folder_path| {
            let host_path = path::join(folder_path, name);
            let found = match layer.stat(&host_path) {
                Ok(stat) => Some((stat, body_for(layer, &host_path, &stat)?)),
                Err(fail) if fail == Errno::ENOENT.into() => None,
                Err(fail) => return Err(fail),
            };
            let mut entries = folder.folder()?.entries.lock();
            if let Some(own) = entries.own(name) {
                return Ok(own.node.clone());
            }
            let known = entries.cached.get(name).and_then(|cached| cached.node.clone());
            let node = found.map(|(stat, body)| match known.filter(|known| is_same(known, &stat, &body)) {
                Some(known) => {
                    known.refresh(&stat);
                    known
                }
                None => host_child(folder, name, &stat, body),
            });
            entries.has_misses |= node.is_none();
            entries
                .cached
                .insert(name.into(), Cached { node: node.clone(), checked_at: clock::coarse_millis() });
            Ok(node)
        })
    }

    pub(super) fn count_cached(&self, names: usize) {
        if self.cached_names.fetch_add(names, Relaxed) > CACHE_LIMIT
            && self.cached_names.swap(0, Relaxed) > CACHE_LIMIT
        {
            self.prune_cache();
        }
    }

    /// Drops every cached name that nothing refers to, deepest first.
    fn prune_cache(&self) {
        let mut folders = vec![Arc::clone(&self.root)];
        let mut next = 0;
        while let Some(node) = folders.get(next).cloned() {
            next += 1;
            let Ok(entries) = node.folder().map(|folder| folder.entries.lock()) else { continue };
            let own = entries.own.values().map(|own| &own.node);
            let children = own.chain(entries.cached.values().map(|cached| &cached.node)).flatten();
            folders.extend(children.filter(|child| child.is_folder()).cloned());
        }
        while let Some(node) = folders.pop() {
            let Ok(mut entries) = node.folder().map(|folder| folder.entries.lock()) else { continue };
            entries.listing = None;
            entries.cached.retain(|_, cached| cached.node.as_ref().is_some_and(is_in_use));
            entries.cached.shrink_to_fit();
        }
    }
}

/// A name is hidden by where it is now and by where it was, so moving its parent reveals nothing.
pub(super) fn is_hidden_by(hidden: &Hidden, folder: &Arc<Node>, name: &[u8]) -> bool {
    if hidden.is_empty() {
        return false;
    }
    let original = folder.origin.as_ref().map(|origin| path::join(&folder.volume.at, &origin.path));
    [folder.path(), original].into_iter().flatten().any(|parent| hidden.matches(&path::join(&parent, name)))
}

/// How many ordinary names one in `folder` counts as, since each keeps its whole path.
pub(super) fn weight_in_cache(folder: &Node) -> usize {
    1 + folder.origin.as_ref().map_or(0, |origin| origin.path.len() / NAME_MAX)
}

fn is_in_use(node: &Arc<Node>) -> bool {
    let has_entries = |folder: &Folder| {
        folder.entries.try_lock().is_none_or(|entries| !entries.own.is_empty() || !entries.cached.is_empty())
    };
    Arc::strong_count(node) > 1 || node.folder().is_ok_and(has_entries)
}

/// Where the guest writes to the host, others may too, so only the folders on the way are trusted.
fn is_fresh(cached: &Cached, volume: &Volume) -> bool {
    let may_be_cached =
        volume.access != Access::ReadWrite || cached.node.as_ref().is_some_and(|node| node.is_folder());
    may_be_cached
        && cached.checked_at > 0
        && clock::coarse_millis() < cached.checked_at + volume.cache_lifetime()
}

fn is_same(known: &Node, stat: &Stat, body: &Body) -> bool {
    let is_same_target = match (&known.body, body) {
        (Body::Link(old), Body::Link(new)) => old == new,
        _ => true,
    };
    known.origin.as_ref().is_some_and(|origin| origin.id == FileId::of(stat))
        && known.kind == Kind::of(stat.mode)
        && is_same_target
}

pub(super) fn body_for(layer: &HostLayer, host_path: &[u8], stat: &Stat) -> SysResult<Body> {
    Ok(match Kind::of(stat.mode) {
        Kind::Folder => Folder::empty(),
        Kind::File => Body::File(Mutex::new(Bytes::Host)),
        Kind::Link => Body::Link(layer.read_link(host_path)?.into()),
        // A FIFO of the sandbox's own, which has nothing in common with the host's but the name.
        Kind::Fifo => Body::Fifo(Box::<Fifo>::default()),
        _ => Body::Inert,
    })
}

pub(super) fn host_node(volume: &Arc<Volume>, origin_path: &[u8], stat: &Stat, body: Body) -> Arc<Node> {
    let shown = volume.layer().map_or(*stat, |layer| layer.present(*stat));
    if volume.access == Access::CopyOnWrite {
        let target = if let Body::Link(target) = &body { Some(&**target) } else { None };
        volume.baseline.lock().record(origin_path, stat, target);
    }
    let node =
        Node::new(volume, shown, Some(Origin { path: origin_path.into(), id: FileId::of(stat) }), body);
    node.refresh(stat);
    node
}

pub(super) fn host_child(folder: &Arc<Node>, name: &[u8], stat: &Stat, body: Body) -> Arc<Node> {
    // In a read-write mount, folders that are made and then moved up would lengthen it without end.
    let folder_path = folder.origin.as_ref().map(|origin| &*origin.path).filter(|path| path.len() < PATH_MAX);
    let folder_path = folder_path.unwrap_or_default();
    let node = host_node(&folder.volume, &path::join(folder_path, name), stat, body);
    node.set_place(folder, name);
    node
}
