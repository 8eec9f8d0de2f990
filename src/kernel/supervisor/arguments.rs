//! Checks an exec's arguments and environment as the kernel will.
//!
//! An exec of the loader that fails ends the sandbox, so an honest mistake has to be caught first.

use crate::host::proxy;
use crate::kernel::abi::plan::SELF_PATH;
use crate::kernel::abi::{Errno, GuestMemory, PAGE_SIZE, Pid, SysResult};

/// The longest single string, and the least room that all of them have.
const STRING_LIMIT: usize = 32 * PAGE_SIZE as usize;
const TOTAL_LIMIT: u64 = 6 << 20;
/// The kernel counts the program's path too, and adds an empty `argv[0]` if there is none.
const RESERVED: usize = SELF_PATH.len() + 16;

/// What is left of the room that the stack limit of a process gives.
struct Room {
    pid: Pid,
    used: usize,
    limit: Option<usize>,
}

impl Room {
    fn of(pid: Pid) -> Self {
        Self { pid, used: RESERVED, limit: None }
    }

    fn take(&mut self, string: &[u8]) -> SysResult<()> {
        self.used += string.len() + 1 + size_of::<u64>();
        let stack =
            || proxy::resource_limit(self.pid, libc::RLIMIT_STACK, None).map_or(0, |limit| limit.soft);
        let fits = self.used <= STRING_LIMIT
            || self.used <= *self.limit.get_or_insert_with(|| (stack() / 4).min(TOTAL_LIMIT) as usize);
        if fits && string.len() < STRING_LIMIT { Ok(()) } else { Err(Errno::E2BIG.into()) }
    }
}

/// For the launcher, whose limits are the supervisor's.
pub fn check_strings<'a>(mut strings: impl Iterator<Item = &'a [u8]>) -> SysResult<()> {
    let mut room = Room::of(0);
    strings.try_for_each(
        |string| if string.contains(&0) { Err(Errno::EINVAL.into()) } else { room.take(string) },
    )
}

/// Returns the arguments, for the account only: the kernel reads them again.
pub fn read(memory: &dyn GuestMemory, tid: Pid, argv: u64, envp: u64) -> SysResult<Vec<Vec<u8>>> {
    let (mut lists, mut strings, mut room) = (Pages::new(memory), Pages::new(memory), Room::of(tid));
    let mut arguments = Vec::new();
    for (list, is_argv) in [(argv, true), (envp, false)].into_iter().filter(|&(list, _)| list != 0) {
        for index in 0.. {
            let address = lists.pointer(list.wrapping_add(8 * index))?;
            if address == 0 {
                break;
            }
            let string = strings.string(address)?;
            room.take(&string)?;
            arguments.extend(is_argv.then_some(string));
        }
    }
    Ok(arguments)
}

/// Reads guest memory a page at a time, since strings tend to lie side by side.
struct Pages<'a> {
    memory: &'a dyn GuestMemory,
    start: Option<u64>,
    page: [u8; PAGE_SIZE as usize],
}

impl<'a> Pages<'a> {
    fn new(memory: &'a dyn GuestMemory) -> Self {
        Self { memory, start: None, page: [0; PAGE_SIZE as usize] }
    }

    /// The bytes from `address` to the end of its page.
    fn from(&mut self, address: u64) -> SysResult<&[u8]> {
        let offset = address % PAGE_SIZE;
        if self.start.replace(address - offset) != Some(address - offset) {
            self.memory.read(address - offset, &mut self.page)?;
        }
        Ok(&self.page[offset as usize..])
    }

    fn pointer(&mut self, address: u64) -> SysResult<u64> {
        match self.from(address)?.first_chunk() {
            Some(bytes) => Ok(u64::from_ne_bytes(*bytes)),
            None => crate::kernel::abi::Ptr::new(address).read(self.memory),
        }
    }

    /// Stops early, past the limit, if the string is too long.
    fn string(&mut self, address: u64) -> SysResult<Vec<u8>> {
        let mut string = Vec::new();
        while string.len() < STRING_LIMIT {
            let rest = self.from(address.wrapping_add(string.len() as u64))?;
            let end = rest.iter().position(|&byte| byte == 0);
            string.extend(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(string)
    }
}
