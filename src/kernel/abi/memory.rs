//! Guest memory, and pointers into it that are typed by what they point at.

use std::marker::PhantomData;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::path::PATH_MAX;
use super::{Errno, SMALLEST_PAGE, SysResult};

/// Most strings are short, and copying a whole page for each would show in every path call.
const FIRST_STRING_CHUNK: usize = 256;

/// The address space of one guest thread. Other threads may change it at any time, so copy in once.
pub trait GuestMemory {
    /// Fills all of `buffer`, or fails with `EFAULT`.
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()>;
    /// Writes all of `bytes`, or fails with `EFAULT`.
    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()>;
}

/// An untyped guest address.
pub type Addr = Ptr<u8>;

pub struct Ptr<T>(pub u64, PhantomData<T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    pub fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn read(self, memory: &dyn GuestMemory) -> SysResult<T>
    where
        T: FromBytes + IntoBytes,
    {
        let mut value = T::new_zeroed();
        memory.read(self.0, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn read_unless_null(self, memory: &dyn GuestMemory) -> SysResult<Option<T>>
    where
        T: FromBytes + IntoBytes,
    {
        (!self.is_null()).then(|| self.read(memory)).transpose()
    }

    pub fn write(self, memory: &dyn GuestMemory, value: &T) -> SysResult<()>
    where
        T: IntoBytes + Immutable,
    {
        memory.write(self.0, value.as_bytes())
    }
}

impl Addr {
    /// Precondition: the caller has bounded `length`.
    pub fn read_bytes(self, memory: &dyn GuestMemory, length: usize) -> SysResult<Vec<u8>> {
        let mut bytes = vec![0; length];
        memory.read(self.0, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads a string of fewer than `limit` bytes, without its terminator; a longer one is `too_long`.
    pub fn read_string(self, memory: &dyn GuestMemory, limit: usize, too_long: Errno) -> SysResult<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < limit {
            let done = text.len();
            let address = self.0.checked_add(done as u64).ok_or(Errno::EFAULT)?;
            // The next page may be unmapped although the string ends before it.
            let left_in_page = (SMALLEST_PAGE - address % SMALLEST_PAGE) as usize;
            let wanted = if done == 0 { FIRST_STRING_CHUNK } else { limit - done };
            text.resize(done + wanted.min(left_in_page).min(limit - done), 0);
            memory.read(address, &mut text[done..])?;
            if let Some(end) = text[done..].iter().position(|&byte| byte == 0) {
                text.truncate(done + end);
                return Ok(text);
            }
        }
        Err(too_long.into())
    }
}

/// The address of a path.
#[derive(Clone, Copy)]
pub struct PathPtr(pub u64);

impl PathPtr {
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    pub fn read(self, memory: &dyn GuestMemory) -> SysResult<Vec<u8>> {
        Addr::new(self.0).read_string(memory, PATH_MAX, Errno::ENAMETOOLONG)
    }
}
