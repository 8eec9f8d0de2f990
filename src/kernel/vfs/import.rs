//! Puts saved changes back into a copy-on-write mount, before any guest runs.

use std::fs::{File, FileTimes};
use std::io::Read;
use std::sync::Arc;

use super::names::{check_not_mounted, detach};
use super::node::{Kind, Node};
use super::walk::Last;
use super::{Caller, NewNode, Vfs};
use crate::kernel::abi::{Cause, Errno, Fail, OpenFlags, SysResult, path};
use crate::protocol::{Content, Entry};

impl Vfs {
    /// Takes one entry for the mount at `at`. An error is a line for the user.
    pub fn import(&self, at: &[u8], entry: Entry) -> Result<(), String> {
        self.import_at(at, &entry.path.to_bytes(), entry.content).map_err(|fail| {
            let cause = match (&fail.cause, fail.errno) {
                (Cause::Denied(rule), _) => rule,
                (_, Errno::ENOENT | Errno::ENOTDIR) => "its folder is hidden, or gone from the host",
                (_, Errno::EBUSY) => "another mount is in the way",
                (_, Errno::ENOSPC | Errno::EFBIG) => "disk limit",
                (_, errno) => errno.desc(),
            };
            format!("cannot restore {}: {cause}", entry.path)
        })
    }

    fn import_at(&self, at: &[u8], path: &[u8], content: Content) -> SysResult<()> {
        let (caller, root) = (&Caller::supervisor(), self.mounted_at(at)?);
        let mut names = path::components(path);
        let Some(name) = names.next_back() else { return self.fill(caller, root, content) };
        let found = names.try_fold(root, |folder, name| {
            let child = self.child(caller, &folder, name)?;
            check_not_mounted(&folder, &child)?;
            child.folder()?;
            Ok::<_, Fail>(child)
        });
        let last = match found {
            // It went with a folder above it.
            Err(_) if matches!(content, Content::Gone) => return Ok(()),
            found => Last { folder: found?, name, ends_in_slash: false },
        };
        if let Some(old) = self.occupant(caller, &last.folder, name)? {
            check_not_mounted(&last.folder, &old)?;
            if matches!(
                (&content, old.kind),
                (Content::Folder { .. }, Kind::Folder) | (Content::File { .. }, Kind::File)
            ) {
                return self.fill(caller, old, content);
            }
            detach(&last, &old)?;
        }
        let (node, _) = match &content {
            Content::Folder { .. } => self.create(caller, &last, NewNode::Folder, 0)?,
            Content::File { .. } => self.create(caller, &last, NewNode::File(OpenFlags::WRONLY), 0)?,
            Content::Symlink { target } => {
                self.create(caller, &last, NewNode::Link(&target.to_bytes()), 0)?
            }
            Content::Gone | Content::Special | Content::Lost { .. } => return Ok(()),
        };
        let guest = self.open_files.owner;
        node.change(|meta| (meta.stat.uid, meta.stat.gid) = (guest.uid, guest.gid));
        self.fill(caller, node, content)
    }

    /// Gives a node the entry's mode and, if it is a file, its bytes and time.
    fn fill(&self, caller: &Caller, node: Arc<Node>, content: Content) -> SysResult<()> {
        let handle = node.into();
        match content {
            Content::Folder { mode, .. } => self.set_mode(caller, &handle, mode),
            Content::File { mode, modified, bytes } => {
                let mut file = File::from(self.open_bytes(&handle, OpenFlags::WRONLY | OpenFlags::TRUNC)?);
                let source = File::from(bytes.0);
                let size = source.metadata()?.len();
                std::io::copy(&mut source.take(size), &mut file)?;
                file.set_times(FileTimes::new().set_modified(modified))?;
                self.set_mode(caller, &handle, mode)
            }
            _ => Ok(()),
        }
    }
}
