//! The keys, ids and permissions that the three kinds of System V object have in common.

use std::collections::{BTreeMap, HashMap};

use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE};

use super::{LIMIT, now};
use crate::kernel::abi::{Errno, Fail, IpcPerm, Permission, SysResult};
use crate::kernel::vfs::Credentials;

/// An id is a sequence number above an index of this many bits.
const INDEX_BITS: u32 = 15;
const INDEXES: i32 = 1 << INDEX_BITS;
const SEQUENCES: i32 = i32::MAX >> INDEX_BITS;
/// Indexes are used in turn, among at least this many.
const SHORTEST_CYCLE: i32 = 64;
const PERMISSION_BITS: u32 = 0o777;

pub struct Object<T> {
    pub id: i32,
    pub perm: IpcPerm,
    pub change_time: i64,
    pub body: T,
}

/// How a status command names its object.
#[derive(Clone, Copy)]
pub enum Lookup {
    Id(i32),
    Index(i32),
    /// Needs no permission.
    AnyIndex(i32),
}

/// At most `MAX` objects, which is fewer than there are indexes.
pub struct Registry<T, const MAX: usize> {
    by_index: BTreeMap<i32, Object<T>>,
    ids_by_key: HashMap<i32, i32>,
    last_id: Option<i32>,
}

impl<T, const MAX: usize> Default for Registry<T, MAX> {
    fn default() -> Self {
        Self { by_index: BTreeMap::new(), ids_by_key: HashMap::new(), last_id: None }
    }
}

impl<T, const MAX: usize> Registry<T, MAX> {
    /// `shmget`, `semget` or `msgget`. `create` is given the new id.
    pub fn get(
        &mut self,
        credentials: &Credentials,
        (key, flags): (i32, i32),
        is_large_enough: impl FnOnce(&T) -> bool,
        create: impl FnOnce(i32) -> SysResult<T>,
    ) -> SysResult<i32> {
        let mode = flags as u32 & PERMISSION_BITS;
        if let Some(&id) = self.ids_by_key.get(&key) {
            let object = self.find(id)?;
            if flags & IPC_CREAT != 0 && flags & IPC_EXCL != 0 {
                return Err(Errno::EEXIST.into());
            }
            if !is_large_enough(&object.body) {
                return Err(Errno::EINVAL.into());
            }
            let wanted = Permission::from_bits_truncate(mode >> 6 | mode >> 3 | mode);
            return object.check(credentials, wanted).map(|()| id);
        }
        if key != IPC_PRIVATE && flags & IPC_CREAT == 0 {
            return Err(Errno::ENOENT.into());
        }
        let id = self.next_id().ok_or_else(|| Fail::denied(Errno::ENOSPC, LIMIT))?;
        let (uid, gid) = (credentials.user.effective, credentials.group.effective);
        let (sequence, reserved) = ((id / INDEXES) as u64, Default::default());
        let perm = IpcPerm { key, uid, gid, creator_uid: uid, creator_gid: gid, mode, sequence, reserved };
        self.by_index.insert(id % INDEXES, Object { id, perm, change_time: now(), body: create(id)? });
        self.ids_by_key.extend((key != IPC_PRIVATE).then_some((key, id)));
        self.last_id = Some(id);
        Ok(id)
    }

    /// The sequence number rises each time that the indexes start over, so an old id is long in coming back.
    fn next_id(&self) -> Option<i32> {
        let count = (self.by_index.len() < MAX).then_some(self.by_index.len() as i32)?;
        let cycle = (count * 3 / 2).clamp(SHORTEST_CYCLE, INDEXES);
        let (sequence, next) = self.last_id.map_or((0, 0), |id| (id / INDEXES, id % INDEXES + 1));
        let index = (next..cycle).chain(0..cycle).find(|index| !self.by_index.contains_key(index))?;
        Some((sequence + i32::from(index < next)) % SEQUENCES * INDEXES + index)
    }

    pub fn find(&mut self, id: i32) -> SysResult<&mut Object<T>> {
        Ok(self.by_index.get_mut(&(id % INDEXES)).filter(|object| object.id == id).ok_or(Errno::EINVAL)?)
    }

    pub fn access(
        &mut self,
        credentials: &Credentials,
        id: i32,
        wanted: Permission,
    ) -> SysResult<&mut Object<T>> {
        let object = self.find(id)?;
        object.check(credentials, wanted).map(|()| object)
    }

    pub fn look_up(&mut self, credentials: &Credentials, lookup: Lookup) -> SysResult<&mut Object<T>> {
        let at = |index| self.by_index.get(&(index % INDEXES)).map(|object| object.id).ok_or(Errno::EINVAL);
        let (id, wanted) = match lookup {
            Lookup::Id(id) => (id, Permission::READ),
            Lookup::Index(index) => (at(index)?, Permission::READ),
            Lookup::AnyIndex(index) => (at(index)?, Permission::empty()),
        };
        self.access(credentials, id, wanted)
    }

    /// For what only the owner or the creator may do.
    pub fn control(&mut self, credentials: &Credentials, id: i32) -> SysResult<&mut Object<T>> {
        let object = self.find(id)?;
        if object.is_owned_by(credentials) { Ok(object) } else { Err(Errno::EPERM.into()) }
    }

    /// Leaves the object to be found only by its id.
    pub fn remove_key(&mut self, id: i32) -> SysResult<()> {
        let key = std::mem::replace(&mut self.find(id)?.perm.key, IPC_PRIVATE);
        self.ids_by_key.remove(&key);
        Ok(())
    }

    pub fn remove(&mut self, id: i32) -> SysResult<T> {
        self.remove_key(id)?;
        Ok(self.by_index.remove(&(id % INDEXES)).ok_or(Errno::EINVAL)?.body)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = &mut Object<T>> {
        self.by_index.values_mut()
    }

    /// What the commands that describe the whole system return.
    pub fn highest_index(&self) -> i32 {
        self.by_index.last_key_value().map_or(0, |(&index, _)| index)
    }
}

impl<T> Object<T> {
    fn is_owned_by(&self, credentials: &Credentials) -> bool {
        [0, self.perm.uid, self.perm.creator_uid].contains(&credentials.user.effective)
    }

    pub fn check(&self, credentials: &Credentials, wanted: Permission) -> SysResult<()> {
        let IpcPerm { gid, creator_gid, mode, .. } = self.perm;
        let granted = match () {
            _ if credentials.user.effective == 0 => !0,
            _ if self.is_owned_by(credentials) => mode >> 6,
            _ if credentials.is_in_group(gid) || credentials.is_in_group(creator_gid) => mode >> 3,
            _ => mode,
        };
        Ok(Permission::from_bits_truncate(granted).contains(wanted).then_some(()).ok_or(Errno::EACCES)?)
    }

    /// `IPC_SET`.
    pub fn set(&mut self, &IpcPerm { uid, gid, mode, .. }: &IpcPerm) -> SysResult<()> {
        if uid == u32::MAX || gid == u32::MAX {
            return Err(Errno::EINVAL.into());
        }
        let mode = self.perm.mode & !PERMISSION_BITS | mode & PERMISSION_BITS;
        (self.perm, self.change_time) = (IpcPerm { uid, gid, mode, ..self.perm }, now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::User;

    fn create(registry: &mut Registry<(), 100>) -> SysResult<i32> {
        registry.get(&Credentials::of(User::default()), (IPC_PRIVATE, 0o600), |()| true, |_| Ok(()))
    }

    #[test]
    fn an_index_comes_back_with_the_next_sequence_number() {
        let mut registry = Registry::default();
        let mut next = || create(&mut registry).and_then(|id| registry.remove(id).map(|()| id)).unwrap();
        let ids: Vec<_> = (0..66).map(|_| next()).collect();
        assert_eq!([ids[0], ids[63], ids[64], ids[65]], [0, 63, 32768, 32769]);

        registry.last_id = Some((SEQUENCES - 1) * INDEXES + 63);
        assert_eq!(create(&mut registry), Ok(0));
        assert!([-1, 32768, i32::MIN].into_iter().all(|id| registry.find(id).is_err()));
    }
}
