//! Rewrites the initial stack, so that it describes the program and not the loader.
//!
//! The kernel left `argc, argv…, 0, envp…, 0, auxv…` with the strings above. Those words move down,
//! to make room for a script's extra arguments and for the strings of the plan.

use crate::plan::{MAX_SCRIPT_DEPTH, Plan, STRINGS_SIZE};
use crate::sys;

/// The most by which the stack pointer moves.
pub const GROWTH_LIMIT: usize = growth(STRINGS_SIZE, 2 * MAX_SCRIPT_DEPTH + 1);

const AT_NULL: u64 = 0;
const AT_PHDR: u64 = 3;
const AT_PHNUM: u64 = 5;
const AT_BASE: u64 = 7;
const AT_ENTRY: u64 = 9;
const AT_UID: u64 = 11;
const AT_EGID: u64 = 14;
const AT_EXECFN: u64 = 31;

const fn growth(string_bytes: usize, words: usize) -> usize {
    (string_bytes + 8 * words + 15) & !15
}

/// Copies words downwards within one stack.
struct Mover {
    from: *const u64,
    to: *mut u64,
}

impl Mover {
    /// # Safety
    /// A word of the old stack is left.
    unsafe fn take(&mut self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            self.from = self.from.add(1);
            self.from.sub(1).read()
        }
    }

    /// # Safety
    /// `to` is below `from`.
    unsafe fn put(&mut self, word: u64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            self.to.write(word);
            self.to = self.to.add(1);
        }
        word
    }

    /// # Safety
    /// A list that ends in a zero comes next.
    unsafe fn copy_list(&mut self) {
        // SAFETY: the caller's promise.
        while unsafe { self.from.read() } != 0 {
            // SAFETY: as above.
            unsafe { self.copy_word() };
        }
        // SAFETY: as above.
        unsafe { self.copy_word() };
    }

    /// # Safety
    /// As for `take` and `put`.
    unsafe fn copy_word(&mut self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            let word = self.take();
            self.put(word)
        }
    }
}

/// Returns the new stack pointer.
///
/// # Safety
/// `old` is the stack pointer that the kernel gave, with `GROWTH_LIMIT` free bytes below.
pub unsafe fn rebuild(old: *mut u64, plan: &Plan, program_bias: u64, interpreter_bias: u64) -> *mut u64 {
    let length = plan.strings_length as usize;
    // SAFETY: the kernel's layout is as the module describes it, with at least one argument. The
    // words move by the room that is added, so none is overwritten before it is read.
    unsafe {
        let strings = end_of_words(old).cast::<u8>().sub(length);
        let new = old.byte_sub(growth(length, plan.script_words as usize));
        let mut words = Mover { from: old, to: new };
        let argc = words.take();
        if plan.script_words == 0 {
            words.put(argc);
        } else {
            words.put(argc - 1 + plan.script_words);
            words.take();
            let mut starts_word = true;
            for (offset, &byte) in plan.strings.iter().take(length).enumerate() {
                if starts_word {
                    words.put(strings.add(offset) as u64);
                }
                starts_word = byte == 0;
            }
        }
        words.copy_list();
        words.copy_list();
        loop {
            let (key, value) = (words.copy_word(), words.take());
            words.put(match key {
                AT_PHDR => program_bias.wrapping_add(plan.program.headers),
                AT_PHNUM => plan.program.header_count,
                AT_BASE => interpreter_bias,
                AT_ENTRY => program_bias.wrapping_add(plan.program.entry),
                AT_UID..=AT_EGID => plan.ids[(key - AT_UID) as usize],
                AT_EXECFN => strings as u64 + plan.path_offset,
                _ => value,
            });
            if key == AT_NULL {
                break;
            }
        }
        sys::copy(strings, plan.strings.as_ptr(), length);
        if plan.executable_stack != 0 {
            let top_page = strings as u64 & !(plan.page_size - 1);
            sys::must(sys::MPROTECT, [top_page, plan.page_size, sys::PROT_ALL | sys::PROT_GROWSDOWN, 0, 0, 0]);
        }
        new
    }
}

/// # Safety
/// `stack` is the stack pointer that the kernel gave.
unsafe fn end_of_words(stack: *mut u64) -> *mut u64 {
    // SAFETY: follows the kernel's layout to the pair that ends the auxiliary vector.
    unsafe {
        // A call that the exec overtook may have written here. No count may lead down into the loader's own frames.
        let mut word = stack.add(stack.read() as u32 as usize + 2);
        while word.read() != 0 {
            word = word.add(1);
        }
        word = word.add(1);
        while word.read() != AT_NULL {
            word = word.add(2);
        }
        word.add(2)
    }
}
