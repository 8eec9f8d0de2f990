//! The virtual users and groups of a thread. The real ones never change.

use std::sync::Arc;

use zerocopy::IntoBytes;

use super::{Call, Reply};
use crate::kernel::abi::{Addr, CapData, CapHeader, Errno, Ptr, SysResult};
use crate::kernel::vfs::{Credentials, Ids};

/// Far below Linux's 65,536, since every thread may have a list of its own.
const MAX_GROUPS: usize = 1024;
const CAPABILITY_VERSIONS: [u32; 3] = [0x1998_0330, 0x2007_1026, 0x2008_0522];
/// What a virtual root can in effect do: chown, dac_override, fowner, fsetid, kill, setgid, setuid.
const ROOT_CAPABILITIES: u32 = 0b1111_1011;

/// All ones means "leave as it is".
pub(super) fn optional_id(id: u32) -> Option<u32> {
    (id != u32::MAX).then_some(id)
}

macro_rules! id_calls {
    ($($field:ident: $get:ident $get_effective:ident $get_all:ident $set:ident $set_two:ident $set_all:ident $set_file:ident;)*) => {$(
        pub fn $get(call: &Call) -> SysResult<Reply> {
            Ok(Reply::Value(call.caller.credentials.$field.real.into()))
        }

        pub fn $get_effective(call: &Call) -> SysResult<Reply> {
            Ok(Reply::Value(call.caller.credentials.$field.effective.into()))
        }

        pub fn $get_all(call: &Call, real: Ptr<u32>, effective: Ptr<u32>, saved: Ptr<u32>) -> SysResult<Reply> {
            let ids = call.caller.credentials.$field;
            real.write(call.memory, &ids.real)?;
            effective.write(call.memory, &ids.effective)?;
            saved.write(call.memory, &ids.saved).map(Reply::done)
        }

        pub fn $set(call: &Call, id: u32) -> SysResult<Reply> {
            update(call, |new, is_root| set(&mut new.$field, is_root, id))
        }

        pub fn $set_two(call: &Call, real: u32, effective: u32) -> SysResult<Reply> {
            update(call, |new, is_root| set_two(&mut new.$field, is_root, [real, effective].map(optional_id)))
        }

        pub fn $set_all(call: &Call, real: u32, effective: u32, saved: u32) -> SysResult<Reply> {
            update(call, |new, is_root| set_all(&mut new.$field, is_root, [real, effective, saved].map(optional_id)))
        }

        /// Always returns the old id, whether or not it changes.
        pub fn $set_file(call: &Call, id: u32) -> SysResult<Reply> {
            update(call, |new, is_root| {
                let ids = &mut new.$field;
                ids.file = optional_id(id).filter(|&id| is_root || holds(ids, id)).unwrap_or(ids.file);
                Ok(())
            })?;
            Ok(Reply::Value(call.caller.credentials.$field.file.into()))
        }
    )*};
}

id_calls! {
    user: getuid geteuid getresuid setuid setreuid setresuid setfsuid;
    group: getgid getegid getresgid setgid setregid setresgid setfsgid;
}

fn update(call: &Call, change: impl FnOnce(&mut Credentials, bool) -> Result<(), Errno>) -> SysResult<Reply> {
    let mut new = Credentials::clone(&call.caller.credentials);
    change(&mut new, call.caller.credentials.user.effective == 0)?;
    *call.task.credentials.lock() = Arc::new(new);
    Ok(Reply::DONE)
}

fn holds(ids: &Ids, id: u32) -> bool {
    [ids.real, ids.effective, ids.saved].contains(&id)
}

fn set(ids: &mut Ids, is_root: bool, id: u32) -> Result<(), Errno> {
    match optional_id(id).ok_or(Errno::EINVAL)? {
        id if is_root => *ids = Ids::all(id),
        id if id == ids.real || id == ids.saved => (ids.effective, ids.file) = (id, id),
        _ => return Err(Errno::EPERM),
    }
    Ok(())
}

fn set_two(ids: &mut Ids, is_root: bool, [real, effective]: [Option<u32>; 2]) -> Result<(), Errno> {
    if !is_root && real.is_some_and(|real| real != ids.real && real != ids.effective) {
        return Err(Errno::EPERM);
    }
    let moves_saved = real.is_some() || effective.is_some_and(|effective| effective != ids.real);
    set_all(ids, is_root, [real, effective, moves_saved.then_some(effective.unwrap_or(ids.effective))])
}

fn set_all(ids: &mut Ids, is_root: bool, wanted: [Option<u32>; 3]) -> Result<(), Errno> {
    if !is_root && !wanted.iter().flatten().all(|&id| holds(ids, id)) {
        return Err(Errno::EPERM);
    }
    let [real, effective, saved] = wanted;
    let effective = effective.unwrap_or(ids.effective);
    *ids =
        Ids { real: real.unwrap_or(ids.real), effective, saved: saved.unwrap_or(ids.saved), file: effective };
    Ok(())
}

pub fn getgroups(call: &Call, size: i32, out: Addr) -> SysResult<Reply> {
    let groups = &call.caller.credentials.groups;
    match usize::try_from(size) {
        Ok(0) => {}
        Ok(size) if size >= groups.len() => call.memory.write(out.0, groups.as_bytes())?,
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok(Reply::count(groups.len()))
}

pub fn setgroups(call: &Call, size: u32, list: Addr) -> SysResult<Reply> {
    update(call, |new, is_root| {
        if !is_root || size as usize > MAX_GROUPS {
            return Err(if is_root { Errno::EINVAL } else { Errno::EPERM });
        }
        let mut groups = vec![0; size as usize];
        call.memory.read(list.0, groups.as_mut_bytes()).map_err(|fail| fail.errno)?;
        groups.sort_unstable();
        new.groups = groups.into();
        Ok(())
    })
}

/// Returns the header, and how many `CapData` its version has.
fn capability_header(call: &Call, at: Ptr<CapHeader>) -> SysResult<(CapHeader, usize)> {
    let header = at.read(call.memory)?;
    if !CAPABILITY_VERSIONS.contains(&header.version) {
        at.write(call.memory, &CapHeader { version: CAPABILITY_VERSIONS[2], ..header })?;
        return Err(Errno::EINVAL.into());
    }
    Ok((header, if header.version == CAPABILITY_VERSIONS[0] { 1 } else { 2 }))
}

fn capabilities(credentials: &Credentials) -> [CapData; 2] {
    let if_root = |is_root| if is_root { ROOT_CAPABILITIES } else { 0 };
    let (effective, permitted) =
        (if_root(credentials.user.effective == 0), if_root(holds(&credentials.user, 0)));
    [CapData { effective, permitted, inheritable: 0 }, CapData::default()]
}

pub fn capget(call: &Call, header: Ptr<CapHeader>, out: Addr) -> SysResult<Reply> {
    match capability_header(call, header) {
        Err(fail) if fail.errno != Errno::EINVAL || !out.is_null() => Err(fail),
        Ok((header, _)) if header.pid < 0 && !out.is_null() => Err(Errno::EINVAL.into()),
        Ok((header, count)) if !out.is_null() => {
            let data = call.with_thread(header.pid, |task| Ok(capabilities(&task.credentials())))?;
            call.memory.write(out.0, data[..count].as_bytes()).map(Reply::done)
        }
        _ => Ok(Reply::DONE),
    }
}

/// Capabilities follow from the virtual user alone, so giving some up changes nothing.
pub fn capset(call: &Call, header: Ptr<CapHeader>, data: Addr) -> SysResult<Reply> {
    let (header, count) = capability_header(call, header)?;
    let mut wanted = [CapData::default(); 2];
    call.memory.read(data.0, wanted[..count].as_mut_bytes())?;
    let gains = |(wanted, held): (&CapData, CapData)| {
        (wanted.effective | wanted.permitted | wanted.inheritable) & !held.permitted != 0
    };
    if ![0, call.task.tid].contains(&header.pid)
        || wanted.iter().zip(capabilities(&call.caller.credentials)).any(gains)
    {
        return Err(Errno::EPERM.into());
    }
    Ok(Reply::DONE)
}
