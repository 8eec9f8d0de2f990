//! The loader's image, and where its parts lie in a process.

use crate::kernel::abi::PAGE_SIZE;
use crate::kernel::abi::plan::{STUB_ENTRY, STUB_PHASES};
use crate::kernel::arch::Registers;
use crate::kernel::task::Process;

pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));

const fn stub_offset(phase: usize) -> u64 {
    u16::from_le_bytes([IMAGE[STUB_PHASES + 2 * phase], IMAGE[STUB_PHASES + 2 * phase + 1]]) as u64
}

/// Just after the attempt at the buffer's lock.
const LOCKING: u64 = stub_offset(0);
const SAVED: u64 = stub_offset(1);
/// The last instruction.
const RELEASED: u64 = stub_offset(2);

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

/// `None` outside the stub.
pub fn stub_phase(process: &Process, registers: &Registers) -> Option<StubPhase> {
    // The path is in the loader's first page.
    let start = process.state.lock().loader_path / PAGE_SIZE * PAGE_SIZE;
    match registers.instruction_pointer().wrapping_sub(start).wrapping_sub(STUB_ENTRY as u64) {
        0..LOCKING | RELEASED => Some(StubPhase::Unlocked),
        LOCKING if registers.has_found_lock_taken() => Some(StubPhase::Unlocked),
        LOCKING..SAVED => Some(StubPhase::Locked),
        SAVED..RELEASED => Some(StubPhase::Saved),
        _ => None,
    }
}
