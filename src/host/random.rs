//! Numbers that a guest cannot guess.

use crate::kernel::abi::Errno;

pub fn number() -> Result<u64, Errno> {
    let mut number = 0u64;
    // SAFETY: the kernel writes no more than these bytes, and so few are written whole.
    Errno::result(unsafe { libc::getrandom((&raw mut number).cast(), size_of_val(&number), 0) })
        .map(|_| number)
}
