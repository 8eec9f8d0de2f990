//! Checks an exec's arguments and environment as the kernel will.
//!
//! An exec of the loader that fails ends the sandbox, so ordinary errors must be found before it.

use std::os::unix::ffi::OsStrExt;

use super::account::Account;
use crate::host::proxy;
use crate::kernel::abi::plan::SELF_PATH;
use crate::kernel::abi::{Errno, GuestMemory, Pid, SMALLEST_PAGE, SysResult, page_size};
use crate::kernel::syscalls::Call;
use crate::protocol::Job;

/// The longest single string.
fn string_limit() -> usize {
    32 * page_size() as usize
}

/// The least and the most room that all of them have, whatever the size of a page.
const LEAST_ROOM: u64 = 128 << 10;
const MOST_ROOM: u64 = 6 << 20;
const POINTER: usize = size_of::<u64>();

/// What an exec puts on the new stack, measured against the limits of its process.
pub struct Arguments {
    /// The most for the strings and their pointers together.
    limit: usize,
    /// How far the stack can grow. Only the strings are on it before the point of no return.
    stack_limit: usize,
    pointers: usize,
    strings: usize,
    /// The size of `argv[0]`, which a script loses.
    first: usize,
    /// As many of the arguments as the account shows, each terminated.
    pub shown: Vec<u8>,
}

impl Arguments {
    /// For the launcher, whose limits are the supervisor's.
    pub fn of_job(job: &Job) -> SysResult<Self> {
        let mut arguments = Self::new(0)?;
        for string in job.argv.iter().chain(&job.env).map(|string| string.as_bytes()) {
            if string.contains(&0) {
                return Err(Errno::EINVAL.into());
            }
            arguments.add(string)?;
        }
        arguments.shown =
            job.argv.iter().flat_map(|word| word.as_bytes().iter().chain(&[0])).copied().collect();
        Ok(arguments)
    }

    /// The kernel reads them again, so what is kept here is for the account only.
    pub fn read(call: &Call, account: &Account, argv: u64, envp: u64) -> SysResult<Self> {
        let (mut lists, mut strings) = (Pages::new(call.memory), Pages::new(call.memory));
        let mut arguments = Self::new(call.task.tid)?;
        for (list, is_argv) in [(argv, true), (envp, false)] {
            for index in (0..).take_while(|_| list != 0) {
                let address = lists.pointer(list.wrapping_add(8 * index))?;
                if address == 0 {
                    break;
                }
                let string = strings.string(address)?;
                arguments.add(&string)?;
                if is_argv && account.shows_argument_at(arguments.shown.len()) {
                    arguments.shown.extend(string.iter().chain(&[0]));
                }
            }
            if arguments.pointers == 0 {
                // The kernel adds an empty `argv[0]` if there is none.
                arguments.add(b"")?;
            }
        }
        Ok(arguments)
    }

    /// Whether they fit beside the program's path and its script's words, both as Linux would have
    /// put them and in the loader's exec.
    pub fn check(&self, path: &[u8], script_words: &[u8]) -> SysResult<()> {
        let path = path.len() + 1 + script_words.len().saturating_sub(self.first);
        let strings = self.strings + path.max(SELF_PATH.len());
        let fits = strings + self.pointers <= self.limit && strings + POINTER <= self.stack_limit;
        if fits { Ok(()) } else { Err(Errno::E2BIG.into()) }
    }

    fn new(tid: Pid) -> Result<Self, Errno> {
        let soft = |resource| proxy::resource_limit(tid, resource, None).map(|limit| limit.soft);
        let (stack, address_space) = (soft(libc::RLIMIT_STACK)?, soft(libc::RLIMIT_AS)?);
        let limit = (stack / 4).clamp(LEAST_ROOM, MOST_ROOM) as usize;
        let stack_limit = ((stack.min(address_space) / page_size()).max(1) * page_size()) as usize;
        Ok(Self { limit, stack_limit, pointers: 0, strings: 0, first: 0, shown: Vec::new() })
    }

    fn add(&mut self, string: &[u8]) -> SysResult<()> {
        if self.pointers == 0 {
            self.first = string.len() + 1;
        }
        self.pointers += POINTER;
        self.strings += string.len() + 1;
        if string.len() < string_limit() { self.check(b"", b"") } else { Err(Errno::E2BIG.into()) }
    }
}

/// Reads guest memory a page at a time, since strings tend to lie side by side.
struct Pages<'a> {
    memory: &'a dyn GuestMemory,
    start: Option<u64>,
    page: [u8; SMALLEST_PAGE as usize],
}

impl<'a> Pages<'a> {
    fn new(memory: &'a dyn GuestMemory) -> Self {
        Self { memory, start: None, page: [0; SMALLEST_PAGE as usize] }
    }

    /// The bytes from `address` to the end of its page.
    fn from(&mut self, address: u64) -> SysResult<&[u8]> {
        let offset = address % SMALLEST_PAGE;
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
        while string.len() < string_limit() {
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
