//! Calls about the machine as a whole.

use std::os::unix::ffi::OsStrExt;

use super::{Call, Reply};
use crate::host::clock;
use crate::kernel::abi::{Ptr, SysInfo, SysResult};

type UtsName = [[u8; 65]; 6];

pub fn uname(call: &Call, out: Ptr<UtsName>) -> SysResult<Reply> {
    let host = nix::sys::utsname::uname()?;
    let [system, release, version, machine] =
        [host.sysname(), host.release(), host.version(), host.machine()].map(OsStrExt::as_bytes);
    let fields = [system, call.kernel.hostname.as_bytes(), release, version, machine, b"(none)"];
    let padded = fields.map(|field| std::array::from_fn(|index| field.get(index).copied().unwrap_or(0)));
    out.write(call.memory, &padded).map(Reply::done)
}

pub fn sysinfo(call: &Call, out: Ptr<SysInfo>) -> SysResult<Reply> {
    let memory = call.caller.guests.memory();
    let info = SysInfo {
        uptime: clock::uptime().as_secs() as i64,
        total_memory: memory.limit,
        free_memory: memory.free,
        processes: call.kernel.tasks.count().min(u16::MAX.into()) as u64,
        memory_unit: 1,
        ..SysInfo::default()
    };
    out.write(call.memory, &info).map(Reply::done)
}

/// Flushing the host's disks is not the guest's to ask.
pub fn sync(_: &Call) -> SysResult<Reply> {
    Ok(Reply::DONE)
}

pub fn syncfs(call: &Call, fd: i32) -> SysResult<Reply> {
    call.open_file(fd).map(|_| Reply::DONE)
}
