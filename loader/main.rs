//! The only program that the host kernel ever executes for a guest.
//!
//! It asks the supervisor what to run, maps that program and its interpreter, mends the initial
//! stack and jumps. It has the guest's rights and no more. It is never relocated, so it must hold
//! no pointers in static data; the linker script checks that.

#![no_std]
#![no_main]

mod image;
mod plan;
mod stack;
mod sys;

use core::mem::MaybeUninit;

use plan::{DONE, GET_PLAN, LOADER_CALL, Plan};

/// The supervisor finds this just before the entry point.
#[used]
#[unsafe(link_section = ".self_path")]
static SELF_PATH: [u8; 22] = *plan::SELF_PATH;

core::arch::global_asm!(
    ".section .entry, \"ax\"",
    ".global _start",
    "_start:",
    "mov rdi, rsp",
    // The new stack grows into this gap, clear of the loader's own frames.
    "sub rsp, {gap}",
    "call {load}",
    gap = const stack::GROWTH_LIMIT,
    load = sym load,
);

/// # Safety
/// `initial_stack` is the stack pointer that the kernel gave, with `GROWTH_LIMIT` free bytes below.
unsafe extern "C" fn load(initial_stack: *mut u64) -> ! {
    let mut plan = MaybeUninit::<Plan>::uninit();
    // SAFETY: the supervisor writes no more than a `Plan`.
    let program_fd = unsafe { sys::must(LOADER_CALL, [GET_PLAN, plan.as_mut_ptr() as u64, 0, 0, 0, 0]) };
    // SAFETY: the call succeeded, so all of it is written.
    let plan = unsafe { plan.assume_init_ref() };

    let program_bias = image::map(&plan.program, program_fd);
    let is_static = plan.interpreter.segment_count == 0;
    let interpreter_bias = if is_static { 0 } else { image::map(&plan.interpreter, plan.interpreter_fd) };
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
