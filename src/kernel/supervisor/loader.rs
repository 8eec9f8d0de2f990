//! The loader's image, and where its parts lie in a process.

use crate::kernel::abi::SMALLEST_PAGE;
use crate::kernel::abi::plan::{STUB_ENTRY, STUB_PHASES};
use crate::kernel::arch::{HAS_STUB, Registers};
use crate::kernel::task::Process;

pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));

const fn stub_offset(phase: usize) -> u64 {
    ENTRY + u16::from_le_bytes([IMAGE[STUB_PHASES + 2 * phase], IMAGE[STUB_PHASES + 2 * phase + 1]]) as u64
}

const ENTRY: u64 = STUB_ENTRY as u64;
/// Just after the attempt at the buffer's lock.
const LOCKING: u64 = stub_offset(0);
const SAVED: u64 = stub_offset(1);
/// The last instruction.
const RELEASED: u64 = stub_offset(2);
const END: u64 = 2 * SMALLEST_PAGE;

/// How far a thread has come in the stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StubPhase {
    /// It has its own registers.
    Unlocked,
    /// It has them too, and holds the buffer's lock.
    Locked,
    /// The buffer has them, and perhaps a request or an answer.
    Saved,
}

/// Where in the loader a thread is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The code that maps a program, and that finishes calls.
    FirstPage,
    Stub(StubPhase),
    /// Code that is not fit for single steps. A syscall in the first page always follows it.
    BetweenCalls,
}

/// `None` outside the loader.
pub fn place(process: &Process, registers: &Registers) -> Option<Place> {
    // The path is in the loader's first page.
    let start = process.state.lock().loader_path / SMALLEST_PAGE * SMALLEST_PAGE;
    let offset = registers.instruction_pointer().wrapping_sub(start);
    Some(match offset {
        0..SMALLEST_PAGE => Place::FirstPage,
        END.. => return None,
        _ if !HAS_STUB || offset > RELEASED => Place::BetweenCalls,
        _ if offset < LOCKING || offset == RELEASED => Place::Stub(StubPhase::Unlocked),
        _ if offset == LOCKING && registers.has_found_lock_taken() => Place::Stub(StubPhase::Unlocked),
        _ if offset < SAVED => Place::Stub(StubPhase::Locked),
        _ => Place::Stub(StubPhase::Saved),
    })
}
