//! The only program that the host kernel ever executes for a guest.
//!
//! It asks the supervisor what to run, maps that program and its interpreter, fixes up the initial
//! stack and jumps. It has the guest's rights and no more. It is never relocated, so it must hold
//! no pointers in static data; the linker script checks that.

#![no_std]
#![no_main]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
#[cfg(target_arch = "x86_64")]
mod buffer;
mod futex;
mod image;
mod ipc;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "some of it is for the stub"))]
mod plan;
mod stack;
mod sys;

use core::mem::MaybeUninit;
use core::slice::from_raw_parts;

use plan::{DONE, GET_PLAN, LOADER_CALL, MAX_SEGMENTS, NO_ROOM, Plan, Segment};

/// Enough for nearly every program with its interpreter, and little enough for a small stack.
const FEW_SEGMENTS: usize = 16;

/// The supervisor finds this just before the entry point.
#[used]
#[unsafe(link_section = ".self_path")]
static SELF_PATH: [u8; 22] = *plan::SELF_PATH;

/// How a thread goes on: with a call's result, or with its number and back over the `syscall` instruction.
#[repr(C)]
struct Finished {
    value: i64,
    bytes_back: u64,
}

/// Finishes the call whose number is the low byte of `packed`. Each part returns that number to have it made again.
///
/// # Safety
/// The program has made that call with these first three arguments, and the supervisor has added the rest.
unsafe extern "C" fn finish(first: u64, second: u64, third: u64, packed: u64, last: u64) -> Finished {
    let (number, again) = (packed as u8, |number| Finished { value: number, bytes_back: sys::SYSCALL_LENGTH });
    // SAFETY: by this function's contract.
    let result = unsafe {
        match number {
            #[cfg(target_arch = "x86_64")]
            plan::INSTALL_STUB => {
                arch::patch::install();
                return again(last as i64);
            }
            plan::SHMAT => ipc::attach(second, third, packed >> 8, last),
            plan::SHMDT => ipc::detach(packed >> 8, last),
            plan::MQ_GETSETATTR => ipc::set_queue_flags(first, last),
            _ => futex::operate(first as *mut u32, second, (packed >> 8) as u32, last),
        }
    };
    if result == number.into() { again(result) } else { Finished { value: result, bytes_back: 0 } }
}

/// # Safety
/// `initial_stack` is the stack pointer that the kernel gave, with `GROWTH_LIMIT` free bytes below.
unsafe extern "C" fn load(initial_stack: *mut u64) -> ! {
    // SAFETY: by this function's contract.
    unsafe {
        load_with_room_for::<FEW_SEGMENTS>(initial_stack);
        load_with_room_for::<{ 2 * MAX_SEGMENTS }>(initial_stack);
    }
    sys::die()
}

/// Returns only if there are more than `ROOM` segments.
///
/// # Safety
/// As for `load`.
#[inline(never)]
unsafe fn load_with_room_for<const ROOM: usize>(initial_stack: *mut u64) {
    let mut room = MaybeUninit::<[Segment; ROOM]>::uninit();
    // SAFETY: by this function's contract.
    unsafe { load_into(initial_stack, room.as_mut_ptr().cast(), ROOM) }
}

/// # Safety
/// As for `load`, and `segments` has room for `room` of them, in a caller's frame.
#[inline(never)]
unsafe fn load_into(initial_stack: *mut u64, segments: *mut Segment, room: usize) {
    let mut plan = MaybeUninit::<Plan>::uninit();
    // SAFETY: the supervisor writes no more than a `Plan` and `room` segments.
    let program_fd = unsafe {
        // A write from another process does not grow the stack, so touch the lowest byte first.
        plan.as_mut_ptr().cast::<u8>().write_volatile(0);
        sys::must(LOADER_CALL, [GET_PLAN, plan.as_mut_ptr() as u64, segments as u64, room as u64, 0, 0])
    };
    if program_fd == NO_ROOM {
        return;
    }
    // SAFETY: the call succeeded, so the plan is written, and so are the segments that it counts.
    let (plan, of_program, of_interpreter) = unsafe {
        let plan = plan.assume_init_ref();
        let (first, second) = (plan.program.segment_count as usize, plan.interpreter.segment_count as usize);
        (plan, from_raw_parts(segments, first), from_raw_parts(segments.add(first), second))
    };

    let program_bias = image::map(&plan.program, of_program, program_fd, plan.page_size);
    let is_static = of_interpreter.is_empty();
    let interpreter_bias =
        if is_static { 0 } else { image::map(&plan.interpreter, of_interpreter, plan.interpreter_fd, plan.page_size) };
    let entry = match is_static {
        true => program_bias.wrapping_add(plan.program.entry),
        false => interpreter_bias.wrapping_add(plan.interpreter.entry),
    };

    // SAFETY: by this function's contract. From here on the loader only uses its own frames.
    unsafe {
        let new_stack = stack::rebuild(initial_stack, plan, program_bias, interpreter_bias);
        sys::must(sys::PRCTL, [sys::PR_SET_NAME, plan.name.as_ptr() as u64, 0, 0, 0, 0]);
        if plan.report_done != 0 {
            sys::must(LOADER_CALL, [DONE, 0, 0, 0, 0, 0]);
        }
        sys::jump(entry, new_stack)
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::die()
}
