//! Memory that a guest shares, and may change at any moment. It is only ever used as atomic words.

use std::num::NonZero;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::files;
use crate::kernel::abi::Errno;

pub struct SharedWords(NonNull<[AtomicU64]>);

// SAFETY: it owns its mapping, and gives out nothing but atomics.
unsafe impl Send for SharedWords {}
// SAFETY: as above.
unsafe impl Sync for SharedWords {}

impl SharedWords {
    /// Also returns the file, which cannot be shortened. So no access here can fault.
    pub fn new(name: &str, bytes: usize) -> Result<(Self, OwnedFd), Errno> {
        let count = bytes.div_ceil(size_of::<u64>());
        let length = NonZero::new(count * size_of::<u64>()).ok_or(Errno::EINVAL)?;
        let file = files::fixed_size_file(name, length.get() as i64)?;
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses a free address.
        let start = unsafe { mmap(None, length, rights, MapFlags::MAP_SHARED, &file, 0) }?;
        Ok((Self(NonNull::slice_from_raw_parts(start.cast(), count)), file))
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and lasts as long as `self`, and any bits are a valid word.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: no reference outlives `self`.
        _ = unsafe { munmap(self.0.cast(), size_of_val(&**self)) };
    }
}
