//! Resolves a path one component at a time, with symlinks and `..`, as Linux does.

use std::sync::Arc;

use super::through_stub::Prediction;
use super::{Caller, Dentry, FileType, Handle, Target};
use crate::kernel::abi::{Errno, Permission, ResolveFlags, SysResult, path};

const MAX_LINKS: u32 = 40;

/// One resolution of one path.
pub struct Walk<'a> {
    pub(super) caller: &'a Caller<'a>,
    pub(super) start: Arc<Dentry>,
    flags: ResolveFlags,
    links_followed: u32,
    /// The absolute path so far, kept only for a caller that has a trail.
    reached: Option<Vec<u8>>,
}

/// A path resolved up to its last component.
pub struct Last<'p> {
    pub directory: Arc<Dentry>,
    /// Empty if the path is nothing but slashes.
    pub name: &'p [u8],
    pub ends_in_slash: bool,
}

impl<'p> Last<'p> {
    pub fn new(directory: Arc<Dentry>, name: &'p [u8]) -> Self {
        Self { directory, name, ends_in_slash: false }
    }

    /// Whether the name is one that can be added or removed.
    pub fn is_plain(&self) -> bool {
        !matches!(self.name, b"" | b"." | b"..")
    }
}

impl<'a> Walk<'a> {
    /// Relative paths begin at `start`.
    pub fn new(caller: &'a Caller<'a>, start: Arc<Dentry>, flags: ResolveFlags) -> Self {
        Self { caller, start, flags, links_followed: 0, reached: None }
    }

    /// Finds what `path` names. A symlink at the end is followed if `follow`, or before a slash.
    pub fn resolve(mut self, path: &[u8], follow: bool) -> SysResult<Handle> {
        let found = self.resolve_from(Arc::clone(&self.start), path, follow)?;
        self.caller.predict(|| Prediction::NameAfter(Arc::clone(&found.dentry)));
        Ok(found)
    }

    /// Finds the directory that holds, or would hold, what `path` names.
    pub fn parent<'p>(mut self, path: &'p [u8]) -> SysResult<Last<'p>> {
        self.parent_from(Arc::clone(&self.start), path)
    }

    fn resolve_from(&mut self, start: Arc<Dentry>, path: &[u8], follow: bool) -> SysResult<Handle> {
        let last = self.parent_from(start, path)?;
        let found = self.enter(&last.directory, last.name, follow || last.ends_in_slash)?;
        let lacks_directory = last.ends_in_slash && !found.dentry.is_directory();
        if lacks_directory { Err(Errno::ENOTDIR.into()) } else { Ok(found) }
    }

    pub(super) fn parent_from<'p>(&mut self, start: Arc<Dentry>, path: &'p [u8]) -> SysResult<Last<'p>> {
        if path.is_empty() {
            return Err(Errno::ENOENT.into());
        }
        let mut directory = if path::is_absolute(path) { self.root(&start)? } else { start };
        let mut left = path::trim_leading_slashes(path);
        loop {
            let (name, rest) = path::split_first(left);
            let next = self.check_searchable(&directory, name).and_then(|()| match rest {
                b"" => Ok(None),
                _ => self.enter(&directory, name, true).map(Some),
            });
            if let Ok(Some(next)) = next {
                (directory, left) = (next.dentry, rest);
                continue;
            }
            self.note(&directory, left);
            return next.map(|_| Last { directory, name, ends_in_slash: path.ends_with(b"/") });
        }
    }

    fn check_searchable(&self, directory: &Arc<Dentry>, name: &[u8]) -> SysResult<()> {
        match name {
            _ if !directory.is_directory() => Err(Errno::ENOTDIR.into()),
            b"" => Ok(()),
            _ => directory.check_permission(&self.caller.credentials, Permission::EXECUTE),
        }
    }

    fn enter(&mut self, directory: &Arc<Dentry>, name: &[u8], follow: bool) -> SysResult<Handle> {
        let dentry = self.step(directory, name)?;
        if dentry.kind() != FileType::Symlink || !follow {
            return Ok(dentry.into());
        }
        match self.follow(&dentry)? {
            Target::Path(target) => self.resolve_from(Arc::clone(directory), &target, true),
            Target::Magic(handle) => Ok(handle),
        }
    }

    pub(super) fn step(&self, directory: &Arc<Dentry>, name: &[u8]) -> SysResult<Arc<Dentry>> {
        let dentry = match name {
            b"" | b"." => Arc::clone(directory),
            b".." if self.is_scoped() && Arc::ptr_eq(directory, &self.start) => self.root(directory)?,
            b".." => directory.parent().unwrap_or_else(|| Arc::clone(directory)),
            _ => directory.child(self.caller, name)?,
        };
        self.check_crossing(directory, &dentry)?;
        Ok(dentry)
    }

    pub(super) fn follow(&mut self, link: &Dentry) -> SysResult<Target> {
        self.links_followed += 1;
        if self.links_followed > MAX_LINKS || self.flags.contains(ResolveFlags::NO_SYMLINKS) {
            return Err(Errno::ELOOP.into());
        }
        let target = link.inode.ops.read_link(self.caller)?;
        if let Target::Magic(handle) = &target {
            if self.flags.contains(ResolveFlags::NO_MAGICLINKS) {
                return Err(Errno::ELOOP.into());
            }
            if self.is_scoped() {
                return Err(Errno::EXDEV.into());
            }
            self.check_crossing(link, &handle.dentry)?;
            if !handle.inode().ops.is_foreign() {
                self.note(&handle.dentry, b"");
            }
        }
        Ok(target)
    }

    fn is_scoped(&self) -> bool {
        self.flags.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT)
    }

    fn root(&self, from: &Dentry) -> SysResult<Arc<Dentry>> {
        if self.flags.contains(ResolveFlags::BENEATH) {
            return Err(Errno::EXDEV.into());
        }
        let root =
            if self.flags.contains(ResolveFlags::IN_ROOT) { &self.start } else { self.caller.vfs.root() };
        if self.links_followed > 0 {
            self.check_crossing(from, root)?;
        }
        Ok(Arc::clone(root))
    }

    fn check_crossing(&self, from: &Dentry, to: &Dentry) -> SysResult<()> {
        let is_refused = self.flags.contains(ResolveFlags::NO_XDEV) && !from.shares_superblock_with(to);
        if is_refused { Err(Errno::EXDEV.into()) } else { Ok(()) }
    }

    fn note(&mut self, directory: &Arc<Dentry>, rest: &[u8]) {
        if self.caller.trail.is_some() {
            let parent = directory.parent().filter(|_| rest == b"..");
            let rest = if matches!(rest, b"." | b"..") { &[][..] } else { rest };
            let known = parent.as_ref().unwrap_or(directory).path();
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
