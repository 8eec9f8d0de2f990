//! The supervisor's side of the memory through which a process makes calls without a trap.
//!
//! The guest can write anything here at any time. So a request is copied out once and then judged like a trapped
//! call, nothing here waits for a word to change, and no decision rests on what an earlier look found.

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::ops::Range;

use zerocopy::IntoBytes;

use crate::host::files;
use crate::host::shared_words::SharedWords;
use crate::kernel::abi::buffer::*;
use crate::kernel::abi::{Errno, GuestMemory, PAGE_SIZE, Pid, SysResult};
use crate::kernel::counter::Charge;
use crate::kernel::sync::{Mutex, MutexGuard, rank};
use crate::kernel::table::{self, Kind, Row};
use crate::kernel::vfs::{self, Dentry, FileId, Vfs};

const WORD: usize = size_of::<u64>();

pub struct CallBuffer {
    words: SharedWords,
    /// Held from before a request is taken until it has been dealt with.
    serving: Mutex<(), { rank::CALL_BUFFER }>,
    /// Keeps other processes from opening the file through `/proc` while its owner has a descriptor.
    _name: Arc<Dentry>,
    _held: Charge,
}

/// A private copy of a request. Its thread waits until this is answered or declined.
#[must_use]
pub struct Request<'a> {
    buffer: &'a CallBuffer,
    _serving: MutexGuard<'a, ()>,
    /// Only what the guest claims.
    pub tid: Pid,
    pub row: &'static Row,
    pub args: [u64; 6],
    /// The address and the bytes of the call's path.
    path: (u64, Vec<u8>),
    /// What the handler has written, and where. The guest gets it only with the answer.
    output: RefCell<Option<(u64, Vec<u8>)>>,
    /// The handler has tried something that only a trapped call can do.
    pub needs_trap: Cell<bool>,
}

/// A call as a thread in the stub has saved it.
pub struct SavedCall {
    pub site: u64,
    pub number: u64,
    pub args: [u64; 6],
}

fn path_index(row: &Row) -> Option<usize> {
    row.args.iter().position(|arg| arg.kind == Kind::Path)
}

impl CallBuffer {
    /// Also returns the file for the guest to map. `text` is the code that it is to patch.
    pub fn new(vfs: &Vfs, text: Range<u64>, held: Charge) -> SysResult<(Self, OwnedFd)> {
        let (words, file) = SharedWords::new("calls", SIZE)?;
        let stat = files::stat(&file)?;
        let name = vfs::add_unopenable(vfs, FileId::of(&stat), b"memfd:fumehood-calls", stat);
        let buffer = Self { words, serving: Mutex::default(), _name: name, _held: held };
        let mut calls = [0; CALL_COUNT];
        for row in table::ROWS.iter().filter(|row| row.stub) {
            calls[row.number as usize] = path_index(row).map_or(NO_PATH, |index| FIRST_ARG + index as u8);
        }
        buffer.write(CALLS, &calls);
        buffer.word(TEXT_START).store(text.start, Relaxed);
        buffer.word(TEXT_LENGTH).store(text.end - text.start, Relaxed);
        Ok((buffer, file))
    }

    pub fn set_polled(&self, is_polled: bool) {
        // A store would take the cache line from the guest.
        if self.load(IS_POLLED) != u64::from(is_polled) {
            self.word(IS_POLLED).store(is_polled.into(), Relaxed);
        }
    }

    /// Whether the stub has found nobody polling since this was last asked.
    pub fn take_miss(&self) -> bool {
        self.word(IS_MISSED).swap(0, Relaxed) != 0
    }

    /// The request that has been posted, unless it is for a call that must trap.
    pub fn take(&self) -> Option<Request<'_>> {
        if self.load(STATE) != POSTED {
            return None;
        }
        let serving = self.serving.lock();
        self.word(STATE).compare_exchange(POSTED, TAKEN, Acquire, Relaxed).ok()?;
        let (tid, SavedCall { number, args, .. }) = (self.load(TID) as Pid, self.saved_call());
        let Some(row) = table::row(number).filter(|row| row.stub) else {
            self.word(STATE).store(UNANSWERED, Release);
            return None;
        };
        let path = path_index(row).map(|index| (args[index], self.read(PATH, PATH_LENGTH, PATH_ROOM)));
        let (path, (output, needs_trap)) = (path.unwrap_or_default(), Default::default());
        Some(Request { buffer: self, _serving: serving, tid, row, args, path, output, needs_trap })
    }

    pub fn saved_call(&self) -> SavedCall {
        let args = std::array::from_fn(|index| self.load(ARGS + index * WORD));
        SavedCall { site: self.load(SITE), number: self.load(NUMBER), args }
    }

    /// For a thread that is stopped in the stub. Returns whether its call is sure not to be made.
    pub fn withdraw(&self) -> bool {
        let (Ok(state) | Err(state)) = self.word(STATE).compare_exchange(POSTED, UNANSWERED, Acquire, Acquire);
        !matches!(state, TAKEN | ANSWERED)
    }

    /// Does for that thread what is left of its call. Returns the result, or `None` if the call has to trap.
    pub fn complete(&self, memory: &dyn GuestMemory) -> Option<i64> {
        drop(self.serving.lock());
        (self.word(STATE).load(Acquire) == ANSWERED).then(|| {
            let output = self.read(OUTPUT, OUTPUT_LENGTH, OUTPUT_ROOM);
            let written = memory.write(self.load(OUTPUT_ADDRESS), &output);
            written.map_or(-(Errno::EFAULT as i64), |()| self.load(RESULT) as i64)
        })
    }

    /// Lets other threads use the buffer, on behalf of one that has been taken out of the stub.
    pub fn unlock(&self) {
        self.word(LOCK).store(0, Release);
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.words[offset / WORD]
    }

    fn load(&self, offset: usize) -> u64 {
        self.word(offset).load(Relaxed)
    }

    /// As many bytes as the word at `length_at` says, within `room`.
    fn read(&self, offset: usize, length_at: usize, room: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.load(length_at).min(room as u64) as usize];
        for (chunk, word) in bytes.chunks_mut(WORD).zip(&self.words[offset / WORD..]) {
            chunk.copy_from_slice(&word.load(Relaxed).as_bytes()[..chunk.len()]);
        }
        bytes
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        for (chunk, word) in bytes.chunks(WORD).zip(&self.words[offset / WORD..]) {
            let mut value = 0u64;
            value.as_mut_bytes()[..chunk.len()].copy_from_slice(chunk);
            word.store(value, Relaxed);
        }
    }
}

impl Request<'_> {
    /// The caller's memory for a handler. What the request lacks is read from `real`, which is never written to.
    pub fn memory<'a>(&'a self, real: &'a dyn GuestMemory) -> impl GuestMemory {
        RequestMemory { request: self, real }
    }

    /// `result` is a negated errno on failure.
    pub fn answer(self, result: i64) {
        let (buffer, (address, bytes)) = (self.buffer, self.output.take().unwrap_or_default());
        buffer.write(OUTPUT, &bytes);
        buffer.word(OUTPUT_ADDRESS).store(address, Relaxed);
        buffer.word(OUTPUT_LENGTH).store(bytes.len() as u64, Relaxed);
        buffer.word(RESULT).store(result as u64, Relaxed);
        buffer.word(STATE).store(ANSWERED, Release);
    }

    /// Has the call trap instead. Precondition: it has changed nothing.
    pub fn decline(self) {
        self.buffer.word(STATE).store(UNANSWERED, Release);
    }
}

struct RequestMemory<'a, 'b> {
    request: &'a Request<'b>,
    real: &'a dyn GuestMemory,
}

impl GuestMemory for RequestMemory<'_, '_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()> {
        let (start, path) = &self.request.path;
        let rest = path.get(address.wrapping_sub(*start) as usize..).filter(|rest| !rest.is_empty());
        let Some(rest) = rest else { return self.real.read(address, buffer) };
        // A string is read in chunks, past its end.
        let (known, after) = buffer.split_at_mut(rest.len().min(buffer.len()));
        known.copy_from_slice(&rest[..known.len()]);
        after.fill(0);
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()> {
        let output = &mut *self.request.output.borrow_mut();
        // Programs do pass null pointers on purpose. The stub would fault on one only after the call was recorded.
        if address < PAGE_SIZE && !bytes.is_empty() {
            return Err(Errno::EFAULT.into());
        }
        if bytes.len() > OUTPUT_ROOM || output.is_some() {
            self.request.needs_trap.set(true);
            return Err(Errno::EFAULT.into());
        }
        *output = Some((address, bytes.to_vec()));
        Ok(())
    }
}
