//! A thread's virtual identity. It decides permissions in the VFS and means nothing to the host.

use std::sync::Arc;

use crate::kernel::abi::{Permission, Stat};
use crate::protocol::User;

/// The four user ids of a thread, or its four group ids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub file: u32,
}

#[derive(Clone)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    pub groups: Arc<[u32]>,
}

impl Ids {
    pub fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id, file: id }
    }
}

impl Credentials {
    pub fn of(user: User) -> Self {
        Self { user: Ids::all(user.uid), group: Ids::all(user.gid), groups: Arc::new([]) }
    }

    pub fn with_groups(self, groups: &[u32]) -> Self {
        Self { groups: groups.into(), ..self }
    }

    /// Whether file permissions and ownership do not bind.
    pub fn is_root(&self) -> bool {
        self.user.file == 0
    }

    pub fn owns(&self, uid: u32) -> bool {
        self.is_root() || self.user.file == uid
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        self.group.file == gid || self.groups.contains(&gid)
    }

    /// What a file's mode and owner allow.
    pub fn permits(&self, &Stat { mode, uid, gid, .. }: &Stat, wanted: Permission) -> bool {
        if self.is_root() {
            let is_directory = mode & libc::S_IFMT == libc::S_IFDIR;
            return is_directory || mode & 0o111 != 0 || !wanted.contains(Permission::EXECUTE);
        }
        let shift = if self.user.file == uid { 6 } else { 3 * u32::from(self.is_in_group(gid)) };
        Permission::from_bits_truncate(mode >> shift).contains(wanted)
    }

    pub fn acts_as_real(&self) -> bool {
        (self.user.file, self.group.file) == (self.user.real, self.group.real)
    }

    /// The identity by which `access` judges.
    pub fn as_real(&self) -> Self {
        let mut real = self.clone();
        (real.user.file, real.group.file) = (self.user.real, self.group.real);
        real
    }
}
