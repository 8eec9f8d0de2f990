//! Applies layers to a tree in memory, as the OCI specification says to apply them to a directory.
//!
//! A symlink on the way to a member is followed as if this tree were the root.

use std::collections::BTreeMap;

use super::budget::{Budget, over};
use super::index_writer::{Described, IndexWriter};
use super::tar_stream::Member;
use crate::error::Context;
use crate::kernel::abi::path;
use crate::protocol::{InodeRecord, is_file_name, name_hash, pack_xattr};
use crate::{Error, Result};

pub const ROOT_INO: u64 = 1;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
const MAX_SYMLINKS: u32 = 40;
/// Names that may be looked at in all. Symlinks and whiteouts can make a small layer ask for a great many.
const MAX_STEPS: u64 = 100_000_000;

/// The number of the first member of a layer, counted from 0. Directories that no member describes come before.
pub fn first_ino(layer: usize) -> u64 {
    (layer as u64 + 1) << 32
}

pub struct Tree {
    /// The root is the first.
    nodes: Vec<Node>,
    /// The one that is being applied.
    layer: usize,
    steps: u64,
    pub budget: Budget,
}

struct Node {
    ino: u64,
    member: Member,
    children: BTreeMap<Box<[u8]>, Link>,
}

#[derive(Clone, Copy)]
struct Link {
    node: usize,
    /// The latest to have put something here or below. Its whiteouts spare that.
    layer: usize,
}

impl Node {
    fn implied_directory(ino: u64) -> Self {
        Self {
            ino,
            member: Member { mode: libc::S_IFDIR | 0o755, ..Member::default() },
            children: BTreeMap::new(),
        }
    }

    fn is_directory(&self) -> bool {
        self.member.file_type() == libc::S_IFDIR
    }
}

impl Tree {
    pub fn new() -> Self {
        Self { nodes: vec![Node::implied_directory(ROOT_INO)], layer: 0, steps: 0, budget: Budget::default() }
    }

    pub fn apply(&mut self, members: impl Iterator<Item = Result<Member>>) -> Result<()> {
        for (member, ino) in members.zip(first_ino(self.layer)..) {
            let mut member = member?;
            self.budget.charge(&member)?;
            let path = std::mem::take(&mut member.path);
            self.add(&path.to_bytes(), member, ino).context(format_args!("{:.200}", path.to_string()))?;
        }
        self.layer += 1;
        Ok(())
    }

    fn add(&mut self, path: &[u8], member: Member, ino: u64) -> Result<()> {
        let (names, is_directory) = (clean(path)?, member.file_type() == libc::S_IFDIR);
        let Some((&name, above)) = names.split_last() else {
            self.nodes[0].member = member;
            return if is_directory { Ok(()) } else { Err(Error::new("the root is not a directory")) };
        };
        // aufs keeps its own records under such names.
        if above.iter().any(|name| name.starts_with(WHITEOUT)) {
            return Ok(());
        }
        if let Some(deleted) = name.strip_prefix(WHITEOUT) {
            if !is_file_name(deleted) {
                return Err(Error::new("it is a whiteout for no name"));
            }
            let Some(directory) = self.walk(above, false)? else { return Ok(()) };
            return self.white_out(directory, Some(deleted).filter(|_| name != OPAQUE));
        }
        let directory = self.walk(above, true)?.unwrap_or_default();
        let old = self.nodes[directory].children.get(name).map(|link| link.node);
        let node = match old.filter(|old| is_directory && self.nodes[*old].is_directory()) {
            Some(old) => {
                self.nodes[old].member = member;
                old
            }
            None if member.file_type() == 0 => self.link_target(&member.target.to_bytes())?,
            None => self.push(Node { ino, member, children: BTreeMap::new() }),
        };
        self.nodes[directory].children.insert(name.into(), Link { node, layer: self.layer });
        Ok(())
    }

    fn push(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn link_target(&mut self, path: &[u8]) -> Result<usize> {
        let mut names = clean(path)?;
        let name = names.pop().unwrap_or_default();
        let found = self.walk(&names, false)?.and_then(|directory| self.nodes[directory].children.get(name));
        let node = found.map(|link| link.node).filter(|node| !self.nodes[*node].is_directory());
        node.ok_or_else(|| Error::new("it is a hard link to no file of the image"))
    }

    /// The directory that `names` lead to. With `makes`, there always is one.
    fn walk(&mut self, names: &[&[u8]], makes: bool) -> Result<Option<usize>> {
        let mut left: Vec<Box<[u8]>> = names.iter().rev().map(|&name| name.into()).collect();
        let (mut trail, mut symlinks) = (Vec::new(), 0);
        while let Some(name) = left.pop() {
            self.step(1)?;
            let here = trail.last().copied().unwrap_or(0);
            let found = self.nodes[here].children.get(&name).map(|link| link.node);
            let node = match found.map(|node| (node, self.nodes[node].member.file_type())) {
                _ if matches!(&*name, b"." | b"..") => {
                    trail.pop_if(|_| *name == *b"..");
                    continue;
                }
                Some((node, libc::S_IFLNK)) => {
                    symlinks += 1;
                    if symlinks > MAX_SYMLINKS {
                        return Err(Error::new("it lies behind a loop of symlinks"));
                    }
                    let target = self.nodes[node].member.target.to_bytes();
                    trail.retain(|_| !path::is_absolute(&target));
                    left.extend(path::components(&target).rev().map(Into::into));
                    continue;
                }
                Some((node, libc::S_IFDIR)) => node,
                _ if !makes => return Ok(None),
                _ => {
                    self.budget.charge_entry()?;
                    self.push(Node::implied_directory(ROOT_INO + self.nodes.len() as u64))
                }
            };
            if makes {
                self.nodes[here].children.insert(name, Link { node, layer: self.layer });
            }
            trail.push(node);
        }
        Ok(Some(trail.last().copied().unwrap_or(0)))
    }

    /// Removes what lower layers put under one name of a directory, or under all.
    fn white_out(&mut self, directory: usize, name: Option<&[u8]>) -> Result<()> {
        let (layer, children) = (self.layer, &mut self.nodes[directory].children);
        let mut left = match name.map(|name| (name, children.get(name))) {
            None => vec![directory],
            Some((_, Some(link))) if link.layer == layer => vec![link.node],
            Some((name, _)) => {
                children.remove(name);
                Vec::new()
            }
        };
        while let Some(directory) = left.pop() {
            self.step(self.nodes[directory].children.len() as u64)?;
            let children = &mut self.nodes[directory].children;
            children.retain(|_, link| link.layer == layer);
            left.extend(children.values().map(|link| link.node));
        }
        Ok(())
    }

    fn step(&mut self, count: u64) -> Result<()> {
        self.steps += count;
        if self.steps <= MAX_STEPS { Ok(()) } else { Err(over(format_args!("{MAX_STEPS} lookups"))) }
    }

    pub fn to_index(&self) -> Result<IndexWriter> {
        let (mut index, mut left) = (IndexWriter::default(), vec![(0, 0, 0)]);
        while let Some((node, parent, hash)) = left.pop() {
            let node = &self.nodes[node];
            if let Some(linked) = index.inodes.get_mut(&node.ino) {
                linked.record.nlink += 1;
                continue;
            }
            let mut described = describe(node, parent, hash);
            for (name, link) in &node.children {
                let child = &self.nodes[link.node];
                index.add_entry(node.ino, name, child.ino, child.member.mode)?;
                described.record.nlink += u32::from(child.is_directory());
                left.push((link.node, node.ino, name_hash(name)));
            }
            index.add_inode(described)?;
        }
        Ok(index)
    }
}

/// The names of a member's path, without `.` and `..`.
fn clean(path: &[u8]) -> Result<Vec<&[u8]>> {
    let mut names = Vec::new();
    for name in path::components(path) {
        match name {
            b"." => {}
            b".." => _ = names.pop().ok_or_else(|| Error::new("it leads out of the image"))?,
            _ if is_file_name(name) => names.push(name),
            _ => return Err(Error::new("a name in it has more than 255 bytes")),
        }
    }
    Ok(names)
}

fn describe(node: &Node, parent: u64, name_hash: u64) -> Described {
    let Member { mode, uid, gid, mtime, rdev, .. } = node.member;
    let (mode, size, target) = match node.member.file_type() {
        libc::S_IFDIR => (mode, 4096, Vec::new()),
        libc::S_IFLNK => {
            let target = node.member.target.to_bytes().into_owned();
            (libc::S_IFLNK | 0o777, target.len() as u64, target)
        }
        _ => (mode, node.member.size, Vec::new()),
    };
    let blocks = if target.is_empty() { size.div_ceil(4096) * 8 } else { 0 };
    let (nlink, has_bytes) =
        (1 + u32::from(node.is_directory()), u64::from(node.member.file_type() == libc::S_IFREG));
    let times = InodeRecord { atime: mtime, mtime, ctime: mtime, ..InodeRecord::default() };
    let record = InodeRecord {
        ino: node.ino,
        parent,
        name_hash,
        size,
        blocks,
        rdev,
        mode,
        uid,
        gid,
        nlink,
        has_bytes,
        ..times
    };
    let mut xattrs = Vec::new();
    node.member
        .xattrs
        .iter()
        .for_each(|(name, value)| pack_xattr(&mut xattrs, &name.to_bytes(), &value.to_bytes()));
    Described { record, target, xattrs }
}

/// The index of an image with these layers, without their files' bytes.
#[cfg(any(test, feature = "fuzzing"))]
pub fn index_of_layers<'a>(layers: impl IntoIterator<Item = &'a [u8]>) -> Result<IndexWriter> {
    let mut tree = Tree::new();
    for layer in layers {
        let plain = std::io::Read::take(super::compression::decompress(layer)?, 64 << 20);
        let mut archive = super::tar_stream::TarStream::new(plain);
        tree.apply(std::iter::from_fn(|| archive.next_member().map_err(Error::from).transpose()))?;
    }
    tree.to_index()
}
