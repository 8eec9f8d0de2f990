//! Finds the dentry of a descriptor again, after the cache has dropped it.
//!
//! Nothing proves that the guest has closed a host file, and keeping every dentry would have no bound. But the
//! kernel knows the host path of each descriptor, and that says where in which mount the file is.

use std::sync::Arc;

use super::handle::Descriptor;
use super::{Dentry, FileId, FileType, Place, Superblock, Vfs, anonymous};
use crate::kernel::abi::path;

/// Where a host path lies in a mount.
pub struct InMount<'a> {
    pub superblock: &'a Arc<Superblock>,
    pub place: Place,
}

/// The host path of each layer of each mount.
pub struct HostPaths<'a>(Vec<(&'a Arc<Superblock>, usize, Vec<u8>)>);

impl<'a> HostPaths<'a> {
    pub fn of(vfs: &'a Vfs) -> Self {
        let layers = vfs.mounts.superblocks().iter().flat_map(|superblock| {
            let paths = superblock.host.iter().flat_map(|host| host.host_paths()).enumerate();
            paths.filter_map(move |(layer, path)| Some((superblock, layer, path?)))
        });
        let mut layers: Vec<_> = layers.collect();
        layers.sort_by_key(|(.., root)| std::cmp::Reverse(root.len()));
        Self(layers)
    }

    /// The mounts that hold a host path, the nearest first.
    pub fn locate<'p>(&'p self, host_path: &'p [u8]) -> impl Iterator<Item = InMount<'p>> {
        self.0.iter().filter_map(move |(superblock, layer, root)| {
            let rest = host_path.strip_prefix(&root[..])?;
            let is_inside = rest.is_empty() || rest.starts_with(b"/") || root == b"/";
            let host = superblock.host.as_ref().filter(|_| is_inside)?;
            Some(InMount { superblock, place: host.place(*layer, path::trim_leading_slashes(rest))? })
        })
    }
}

pub fn dentry(vfs: &Vfs, descriptor: &Descriptor) -> Option<Arc<Dentry>> {
    let (stat, id) = (&descriptor.stat, FileId::of(&descriptor.stat));
    if FileType::of(stat.mode) != FileType::Regular {
        return None;
    }
    let name = vfs.proc.descriptor_name(descriptor.tid, descriptor.fd).ok()?;
    // Another thread may have swapped the descriptor, so that the name is another file's.
    vfs.proc.stat_descriptor(descriptor.tid, descriptor.fd).ok().filter(|again| FileId::of(again) == id)?;
    let host_path = name.strip_suffix(b" (deleted)").filter(|_| stat.nlink == 0).unwrap_or(&name);
    if let Some(memfd) = anonymous::recover_memfd(vfs, host_path, stat) {
        return Some(memfd);
    }
    let host_paths = HostPaths::of(vfs);
    let mut places: Vec<_> = host_paths.locate(host_path).collect();
    // A file that two mounts show is taken to be of the one that cannot change the host.
    places.sort_by_key(|place| root_of(vfs, place).is_none_or(|root| root.inode.ops.writes_through()));
    let is_same = |dentry: &Dentry, place: &Place| match place.ino {
        Some(ino) => dentry.inode.ino == ino,
        None => dentry.inode.ops.origin().is_some_and(|origin| origin.id == id),
    };
    let linked = places.iter().find_map(|it| walk(vfs, it).filter(|dentry| is_same(dentry, &it.place)));
    let dentry = linked.or_else(|| unlinked(vfs, places.first()?, descriptor))?;
    vfs.open_files.insert(id, &dentry);
    Some(dentry)
}

fn root_of<'a>(vfs: &'a Vfs, place: &InMount) -> Option<&'a Arc<Dentry>> {
    vfs.mounts.roots().find(|root| Arc::ptr_eq(root.superblock(), place.superblock))
}

fn walk(vfs: &Vfs, found: &InMount) -> Option<Arc<Dentry>> {
    let (caller, path) = (vfs.as_supervisor(), &found.place.path);
    let start = if path::is_absolute(path) { vfs.root() } else { root_of(vfs, found)? };
    let end = path::components(path).try_fold(Arc::clone(start), |dentry, name| dentry.child(&caller, name));
    end.ok().filter(|end| Arc::ptr_eq(end.superblock(), found.superblock))
}

/// The file is no longer at its path, so it has no name and the attributes that the host gives.
fn unlinked(vfs: &Vfs, place: &InMount, descriptor: &Descriptor) -> Option<Arc<Dentry>> {
    // Without a walk to confirm the name, only a file that has none may be changed on the host.
    let root =
        root_of(vfs, place).filter(|root| !root.inode.ops.writes_through() || descriptor.stat.nlink == 0)?;
    let host = place.superblock.host.clone()?;
    let inode = host.inode(place.superblock, &place.place, &descriptor.stat).ok()?;
    let path = &place.place.path;
    let parent = if path::is_absolute(path) { vfs.root() } else { root };
    Some(Dentry::unlinked(inode, parent, path::trim_leading_slashes(path), None))
}
