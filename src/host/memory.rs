//! Copies to and from another process.

use std::io::{IoSlice, IoSliceMut};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use crate::kernel::abi::{Errno, GuestMemory, Pid, SysResult};

/// The memory of a thread. Precondition: the thread is pinned or stopped, so its id is not reused.
pub struct Memory(pub Pid);

impl Memory {
    /// A thread loses its memory early in its exit, before its children get another parent.
    pub fn exists(&self) -> bool {
        let (pid, nowhere) =
            (nix::unistd::Pid::from_raw(self.0), RemoteIoVec { base: usize::MAX - 1, len: 1 });
        process_vm_readv(pid, &mut [IoSliceMut::new(&mut [0])], &[nowhere]) == Err(Errno::EFAULT)
    }
}

impl GuestMemory for Memory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        let remote = RemoteIoVec { base: address as usize, len: buffer.len() };
        whole(
            process_vm_readv(nix::unistd::Pid::from_raw(self.0), &mut [IoSliceMut::new(buffer)], &[remote]),
            remote.len,
        )
    }

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()> {
        let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
        whole(
            process_vm_writev(nix::unistd::Pid::from_raw(self.0), &[IoSlice::new(bytes)], &[remote]),
            remote.len,
        )
    }
}

fn whole(copied: Result<usize, Errno>, wanted: usize) -> SysResult<()> {
    if copied == Ok(wanted) { Ok(()) } else { Err(Errno::EFAULT.into()) }
}
