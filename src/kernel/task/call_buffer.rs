//! The supervisor's side of the memory through which a process makes calls without a trap.
//!
//! The guest can write anything here at any time. So a request is copied out once and then judged like a trapped
//! call, nothing here waits for a word to change, and no decision rests on what an earlier look found.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::host::files;
use crate::host::shared_words::SharedWords;
use crate::kernel::abi::buffer::*;
use crate::kernel::abi::{Errno, GuestMemory, Pid, SysResult};
use crate::kernel::counter::Charge;
use crate::kernel::sync::{Mutex, MutexGuard, rank};
use crate::kernel::table::{self, Flow, Kind, Row, Shape};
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

/// A private copy of a request. Its thread waits for an answer.
#[must_use]
pub struct Request<'a> {
    buffer: &'a CallBuffer,
    _serving: MutexGuard<'a, ()>,
    /// Only what the guest claims.
    pub tid: Pid,
    pub row: &'static Row,
    pub args: [u64; 6],
    /// The offset that the guest claims for the descriptor in the first argument.
    pub offset: u64,
    /// The address and the bytes of the call's path.
    path: (u64, Vec<u8>),
    /// What the handler has written, and where. The guest gets it only with the answer.
    output: RefCell<Option<(u64, Vec<u8>)>>,
    /// The handler has tried something that only a trapped call can do.
    pub needs_trap: Cell<bool>,
}

/// What a process that installs the stub is told of its own mappings.
#[derive(Default)]
pub struct Layout {
    /// The code that it is to patch.
    pub text: Range<u64>,
    pub stack: Range<u64>,
}

/// A call as a thread in the stub has saved it.
pub struct SavedCall {
    pub site: u64,
    pub number: u64,
    pub args: [u64; 6],
}

/// What a thread that was stopped in the stub would have found.
pub enum Answer {
    Declined,
    /// The output has been copied to the thread's memory.
    Value(i64),
    Descriptor,
}

/// Its entry in the stub's table.
fn encode(row: &Row) -> [u8; 2] {
    let index = |found: Option<usize>| found.map_or(INDEX, |index| index as u8);
    let output = row.args.iter().position(|arg| matches!(arg.kind, Kind::Pointer(Flow::Out, _)));
    let takes_descriptor = row.args.first().is_some_and(|arg| matches!(arg.kind, Kind::Fd | Kind::Dirfd));
    [
        index(path_index(row)) | IS_SERVED | if takes_descriptor { TAKES_DESCRIPTOR } else { 0 },
        index(output) | if room_index(row).is_some() { IS_SIZED } else { 0 },
    ]
}

/// Of the argument that gives the size of the call's output buffer.
fn room_index(row: &Row) -> Option<usize> {
    let is_sized = |kind| matches!(kind, Kind::Pointer(Flow::Out, Shape::Bytes | Shape::Dirents));
    row.args.iter().position(|arg| is_sized(arg.kind)).map(|index| index + 1)
}

fn path_index(row: &Row) -> Option<usize> {
    row.args.iter().position(|arg| arg.kind == Kind::Path)
}

impl CallBuffer {
    /// Also returns the file for the guest to map.
    pub fn new(
        vfs: &Vfs,
        Layout { text, stack }: Layout,
        served: impl Fn(&Row) -> bool,
        held: Charge,
    ) -> SysResult<(Self, OwnedFd)> {
        let (words, file) = SharedWords::new("calls", SIZE)?;
        let stat = files::stat(&file)?;
        let name = vfs::add_unopenable(vfs, FileId::of(&stat), b"memfd:fumehood-calls", stat);
        let buffer = Self { words, serving: Mutex::default(), _name: name, _held: held };
        let mut calls = [[0; 2]; CALL_COUNT];
        table::ROWS.iter().filter(|row| served(row)).for_each(|row| calls[row.number as usize] = encode(row));
        buffer.write(CALLS, calls.as_flattened());
        let ends = [
            (TEXT_START, text.start),
            (TEXT_END, text.end),
            (STACK_START, stack.start),
            (STACK_END, stack.end),
        ];
        ends.into_iter().for_each(|(offset, address)| buffer.word(offset).store(address, Relaxed));
        Ok((buffer, file))
    }

    pub fn set_polled(&self, is_polled: bool) {
        // A store would take the cache line from the guest.
        if self.load(IS_POLLED) != u64::from(is_polled) {
            self.word(IS_POLLED).store(is_polled.into(), Relaxed);
        }
    }

    /// Spares the stub a call for its thread's id. `None` once another thread shares the address space.
    pub fn set_only_thread(&self, tid: Option<Pid>) {
        self.word(ONLY_THREAD).store(tid.unwrap_or(0) as u64, Relaxed);
    }

    /// Whether the stub has found nobody polling since this was last asked.
    pub fn take_miss(&self) -> bool {
        self.word(IS_MISSED).swap(0, Relaxed) != 0
    }

    /// The request that has been posted. One that is not `served`, or might not fit, is declined.
    pub fn take(&self, served: impl Fn(&Row) -> bool) -> Option<Request<'_>> {
        let posted = Some(self.load(STATE)).filter(|&word| word as u32 == POSTED)?;
        let serving = self.serving.lock();
        self.word(STATE).compare_exchange(posted, TAKEN.into(), Acquire, Relaxed).ok()?;
        let (tid, args, offset) = ((posted >> 32) as Pid, self.args(), self.load(OFFSET));
        // To decline only an output that turns out too long would tell the guest something, unrecorded.
        let fits = |row| room_index(row).is_none_or(|index| args[index] <= OUTPUT_ROOM as u64);
        let Some(row) = table::row(self.load(NUMBER)).filter(|row| served(row) && fits(row)) else {
            self.word(ANSWER).store(DECLINED, Release);
            return None;
        };
        let path = path_index(row).map(|index| (args[index], self.read(PATH, PATH_LENGTH, PATH_ROOM)));
        let (path, (output, needs_trap)) = (path.unwrap_or_default(), Default::default());
        Some(Request { buffer: self, _serving: serving, tid, row, args, offset, path, output, needs_trap })
    }

    pub fn saved_call(&self) -> SavedCall {
        SavedCall { site: self.load(SITE), number: self.load(NUMBER), args: self.args() }
    }

    /// For a thread that is stopped in the stub. Returns whether its request is sure not to be taken.
    pub fn withdraw(&self) -> bool {
        let state = self.load(STATE);
        let swap = || self.word(STATE).compare_exchange(state, UNPOSTED.into(), Acquire, Relaxed);
        state as u32 != TAKEN && swap().is_ok()
    }

    /// Waits for the poller in that thread's place.
    pub fn await_answer(&self, memory: &dyn GuestMemory) -> Answer {
        drop(self.serving.lock());
        match self.word(ANSWER).load(Acquire) {
            VALUE => {
                let output = self.read(OUTPUT, OUTPUT_LENGTH, OUTPUT_ROOM);
                let written = memory.write(self.load(OUTPUT_ADDRESS), &output);
                Answer::Value(written.map_or(-(Errno::EFAULT as i64), |()| self.load(RESULT) as i64))
            }
            DESCRIPTOR => Answer::Descriptor,
            _ => Answer::Declined,
        }
    }

    /// Lets other threads use the buffer, on behalf of one that has been taken out of the stub.
    pub fn unlock(&self) {
        self.word(LOCK).store(0, Release);
    }

    fn args(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.load(ARGS + index * WORD))
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.words[offset / WORD]
    }

    fn load(&self, offset: usize) -> u64 {
        self.word(offset).load(Relaxed)
    }

    /// As many bytes as the word at `length_at` says, within `room`.
    fn read(&self, offset: usize, length_at: usize, room: usize) -> Vec<u8> {
        let length = self.load(length_at).min(room as u64) as usize;
        let words = self.words[offset / WORD..].iter().take(length.div_ceil(WORD));
        let mut bytes =
            words.map(|word| word.load(Relaxed).to_ne_bytes()).collect::<Vec<_>>().into_flattened();
        bytes.truncate(length);
        bytes
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        let ((whole, rest), mut last) = (bytes.as_chunks(), [0; WORD]);
        last[..rest.len()].copy_from_slice(rest);
        let chunks = whole.iter().chain((!rest.is_empty()).then_some(&last));
        for (chunk, word) in chunks.zip(&self.words[offset / WORD..]) {
            word.store(u64::from_ne_bytes(*chunk), Relaxed);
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
        buffer.word(ANSWER).store(VALUE, Release);
    }

    /// Has the thread trap for the result of an open, which need not be there yet.
    pub fn promise_descriptor(&self) {
        self.buffer.word(ANSWER).store(DESCRIPTOR, Release);
    }

    /// Has the call trap instead. Precondition: it has changed nothing.
    pub fn decline(self) {
        self.buffer.word(ANSWER).store(DECLINED, Release);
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
        if bytes.len() > OUTPUT_ROOM || output.is_some() {
            self.request.needs_trap.set(true);
            return Err(Errno::EFAULT.into());
        }
        *output = Some((address, bytes.to_vec()));
        Ok(())
    }
}
