//! Resolves a path one component at a time, with symlinks and `..`, as Linux does.

use std::sync::Arc;

use super::node::{Body, Kind, Node, Target};
use super::{Caller, Handle, Vfs};
use crate::kernel::abi::{Errno, Permission, ResolveFlags, SysResult, path};

const MAX_LINKS: u32 = 40;

/// One resolution of one path.
pub struct Walk<'a> {
    pub(super) vfs: &'a Vfs,
    pub(super) caller: &'a Caller<'a>,
    start: Arc<Node>,
    flags: ResolveFlags,
    links_followed: u32,
    /// The absolute path so far, kept only for a caller that has a trail.
    reached: Option<Vec<u8>>,
}

/// A path resolved up to its last component.
pub struct Last<'p> {
    pub folder: Arc<Node>,
    /// Empty if the path is nothing but slashes.
    pub name: &'p [u8],
    pub ends_in_slash: bool,
}

impl Last<'_> {
    /// Whether the name is one that can be added or removed.
    pub fn is_plain(&self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }
}

impl<'a> Walk<'a> {
    /// Relative paths begin at `start`.
    pub fn new(vfs: &'a Vfs, caller: &'a Caller<'a>, start: Arc<Node>, flags: ResolveFlags) -> Self {
        Self { vfs, caller, start, flags, links_followed: 0, reached: None }
    }

    /// Finds what `path` names. A symlink at the end is followed if `follow`, or before a slash.
    pub fn resolve(mut self, path: &[u8], follow: bool) -> SysResult<Handle> {
        self.resolve_from(Arc::clone(&self.start), path, follow)
    }

    /// Finds the folder that holds, or would hold, what `path` names.
    pub fn parent<'p>(mut self, path: &'p [u8]) -> SysResult<Last<'p>> {
        self.parent_from(self.start(), path)
    }

    pub(super) fn start(&self) -> Arc<Node> {
        Arc::clone(&self.start)
    }

    fn resolve_from(&mut self, start: Arc<Node>, path: &[u8], follow: bool) -> SysResult<Handle> {
        let last = self.parent_from(start, path)?;
        let found = self.enter(&last.folder, last.name, follow || last.ends_in_slash)?;
        if last.ends_in_slash && !found.node.is_folder() { Err(Errno::ENOTDIR.into()) } else { Ok(found) }
    }

    pub(super) fn parent_from<'p>(&mut self, start: Arc<Node>, path: &'p [u8]) -> SysResult<Last<'p>> {
        if path.is_empty() {
            return Err(Errno::ENOENT.into());
        }
        let mut folder = if path::is_absolute(path) { self.root(&start)? } else { start };
        let mut left = path::trim_leading_slashes(path);
        loop {
            let (name, rest) = path::split_first(left);
            let next = self.check_searchable(&folder, name).and_then(|()| match rest {
                b"" => Ok(None),
                _ => self.enter(&folder, name, true).map(Some),
            });
            if let Ok(Some(next)) = next {
                (folder, left) = (next.node, rest);
                continue;
            }
            self.note(&folder, left);
            return next.map(|_| Last { folder, name, ends_in_slash: path.ends_with(b"/") });
        }
    }

    fn check_searchable(&self, folder: &Arc<Node>, name: &[u8]) -> SysResult<()> {
        folder.folder()?;
        if name.is_empty() {
            Ok(())
        } else {
            folder.check_permission(&self.caller.credentials, Permission::EXECUTE)
        }
    }

    fn enter(&mut self, folder: &Arc<Node>, name: &[u8], follow: bool) -> SysResult<Handle> {
        let node = self.step(folder, name)?;
        if node.kind != Kind::Link || !follow {
            return Ok(node.into());
        }
        match self.follow(&node)? {
            Target::Path(target) => self.resolve_from(Arc::clone(folder), &target, true),
            Target::Magic(handle) => Ok(handle),
        }
    }

    pub(super) fn step(&self, folder: &Arc<Node>, name: &[u8]) -> SysResult<Arc<Node>> {
        let is_scoped = self.flags.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT);
        let node = match name {
            b"" | b"." => Arc::clone(folder),
            b".." if is_scoped && Arc::ptr_eq(folder, &self.start) => self.root(folder)?,
            b".." if Arc::ptr_eq(folder, &self.vfs.root) => Arc::clone(folder),
            b".." => folder.parent().ok_or(Errno::ENOENT)?,
            _ => self.vfs.child(self.caller, folder, name)?,
        };
        self.check_crossing(folder, &node)?;
        Ok(node)
    }

    pub(super) fn follow(&mut self, link: &Node) -> SysResult<Target> {
        self.links_followed += 1;
        if self.links_followed > MAX_LINKS || self.flags.contains(ResolveFlags::NO_SYMLINKS) {
            return Err(Errno::ELOOP.into());
        }
        let target = self.vfs.target_of(self.caller, link)?;
        if let Target::Magic(handle) = &target {
            if self.flags.contains(ResolveFlags::NO_MAGICLINKS) {
                return Err(Errno::ELOOP.into());
            }
            if self.flags.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT) {
                return Err(Errno::EXDEV.into());
            }
            self.check_crossing(link, &handle.node)?;
            if !matches!(handle.node.body, Body::Foreign) {
                self.note(&handle.node, b"");
            }
        }
        Ok(target)
    }

    fn root(&self, from: &Node) -> SysResult<Arc<Node>> {
        if self.flags.contains(ResolveFlags::BENEATH) {
            return Err(Errno::EXDEV.into());
        }
        let root = if self.flags.contains(ResolveFlags::IN_ROOT) { &self.start } else { &self.vfs.root };
        if self.links_followed > 0 {
            self.check_crossing(from, root)?;
        }
        Ok(Arc::clone(root))
    }

    fn check_crossing(&self, from: &Node, to: &Node) -> SysResult<()> {
        let is_refused = self.flags.contains(ResolveFlags::NO_XDEV) && !from.shares_volume_with(to);
        if is_refused { Err(Errno::EXDEV.into()) } else { Ok(()) }
    }

    fn note(&mut self, folder: &Arc<Node>, rest: &[u8]) {
        if self.caller.trail.is_some() {
            let parent = folder.parent().filter(|_| rest == b"..");
            let rest = if matches!(rest, b"." | b"..") { &[][..] } else { rest };
            let known = parent.as_ref().unwrap_or(folder).path();
            self.reached = Some(path::join(known.as_deref().unwrap_or(b"..."), rest));
        }
    }
}

impl Drop for Walk<'_> {
    fn drop(&mut self) {
        if let Some(trail) = &self.caller.trail {
            trail.borrow_mut().extend(self.reached.take());
        }
    }
}

impl Vfs {
    fn target_of(&self, caller: &Caller, link: &Node) -> SysResult<Target> {
        match &link.body {
            Body::Link(target) => Ok(Target::Path(target.to_vec())),
            Body::GeneratedLink(generate) => generate(self, caller),
            _ => Err(Errno::EINVAL.into()),
        }
    }

    pub fn read_link(&self, caller: &Caller, link: &Node) -> SysResult<Vec<u8>> {
        match self.target_of(caller, link)? {
            Target::Path(target) => Ok(target),
            Target::Magic(handle) => self.describe(&handle),
        }
    }
}
