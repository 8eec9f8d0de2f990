//! The loader's image, and where its parts lie in a process.

use crate::kernel::abi::PAGE_SIZE;
use crate::kernel::abi::plan::{STUB_ENTRY, STUB_PHASES};
use crate::kernel::arch::Registers;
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
const END: u64 = 2 * PAGE_SIZE;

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
    /// The code that installs the stub.
    Installer,
}

/// `None` outside the loader.
pub fn place(process: &Process, registers: &Registers) -> Option<Place> {
    // The path is in the loader's first page.
    let start = process.state.lock().loader_path / PAGE_SIZE * PAGE_SIZE;
    Some(match registers.instruction_pointer().wrapping_sub(start) {
        0..PAGE_SIZE => Place::FirstPage,
        ENTRY..LOCKING | RELEASED => Place::Stub(StubPhase::Unlocked),
        LOCKING if registers.has_found_lock_taken() => Place::Stub(StubPhase::Unlocked),
        LOCKING..SAVED => Place::Stub(StubPhase::Locked),
        SAVED..RELEASED => Place::Stub(StubPhase::Saved),
        RELEASED..END => Place::Installer,
        _ => return None,
    })
}
