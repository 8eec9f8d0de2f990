//! Maps a process's call buffer, and redirects the C library's call sites to the stub.
//!
//! The supervisor sends a thread here only while it is alone in its address space, so no other can run a
//! half-written instruction, or fork while the buffer's descriptor is open. All of this is what the thread could do
//! by itself, and whatever fails leaves its calls to trap as before.

use core::arch::asm;
use core::arch::x86_64::{
    __m128i, _mm_and_si128, _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8,
};

use crate::buffer::{CALL_COUNT, CALLS, SIZE, TEXT_END, TEXT_START};
use crate::plan::{BUFFER_FD_BIAS, GET_BUFFER, HELD_SIGNALS, LOADER_CALL};
use crate::sys::{
    self, CLOSE, MADVISE, MMAP, MPROTECT, MUNMAP, PAGE_SIZE, PROT_ALL, PROT_EXEC, PROT_READ, PROT_WRITE,
};

const SIG_SETMASK: u64 = 2;
const MADV_DONTFORK: u64 = 10;
const MADV_WIPEONFORK: u64 = 18;
const MADV_POPULATE_READ: u64 = 22;

/// The instruction before a `syscall` that gives way to a jump.
type Displaced = [u8; 5];
const MOV_EAX: u8 = 0xb8;
/// `mov r9, [rsp + 8]`, which ends glibc's `syscall` function.
const LOAD_LAST_ARG: Displaced = [0x4c, 0x8b, 0x4c, 0x24, 0x08];
/// `mov edi, AT_FDCWD`, which ends the `open` that glibc itself uses.
const MOV_EDI_CWD: Displaced = [0xbf, 0x9c, 0xff, 0xff, 0xff];
const JMP: u8 = 0xe9;
const LEA_RCX: [u8; 3] = [0x48, 0x8d, 0x0d];

/// Does what a site's jump has displaced, and tells the stub the way back.
#[repr(C, packed)]
struct Trampoline {
    displaced: Displaced,
    lea_rcx: [u8; 3],
    to_syscall: i32,
    jump: Jump,
}

#[repr(C, packed)]
struct Jump(u8, i32);

/// Addresses within the loader.
struct Places {
    stub: u64,
    /// A page, which is zero until the text has been patched. A child of `fork` inherits both.
    trampolines: u64,
    /// A page that starts with the buffer's address, and that `fork` wipes.
    own_page: u64,
}

#[inline(always)]
fn places() -> Places {
    let (stub, trampolines, own_page);
    // SAFETY: it only computes. Rust's own way to these would be through a table that needs relocating.
    unsafe {
        asm!(
            "lea {}, [rip + stub]; lea {}, [rip + trampolines]; lea {}, [rip + buffer_address]",
            out(reg) stub, out(reg) trampolines, out(reg) own_page, options(pure, nomem, nostack),
        );
    }
    Places { stub, trampolines, own_page }
}

/// # Safety
/// The supervisor has sent the thread here.
pub unsafe fn install() {
    let (held, mut own) = (HELD_SIGNALS, 0u64);
    // SAFETY: the masks are read and written where they are, and the caller's promise covers the rest.
    unsafe {
        sys::call(sys::RT_SIGPROCMASK, [SIG_SETMASK, &raw const held as u64, &raw mut own as u64, 8, 0, 0]);
        map_and_patch();
        sys::call(sys::RT_SIGPROCMASK, [SIG_SETMASK, &raw const own as u64, 0, 8, 0, 0]);
    }
}

/// It takes long, so it lies apart, where the tracer does not go by single steps. A syscall must follow it.
///
/// # Safety
/// As for `install`.
#[unsafe(link_section = ".between_calls")]
#[inline(never)]
unsafe fn map_and_patch() {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(buffer) = map_buffer()
            && (*(places().trampolines as *const u8) != 0 || patch(buffer).is_some())
        {
            (places().own_page as *mut u64).write_volatile(buffer);
        }
    }
}

/// A child of `fork` does not inherit the mapping.
#[inline(always)]
fn map_buffer() -> Option<u64> {
    // SAFETY: only the new mapping is changed.
    unsafe {
        let fd = sys::checked(LOADER_CALL, [GET_BUFFER, 0, 0, 0, 0, 0])?.checked_sub(BUFFER_FD_BIAS)?;
        let mapped = sys::checked(MMAP, [0, SIZE as u64, PROT_READ | PROT_WRITE, sys::MAP_SHARED, fd, 0]);
        sys::call(CLOSE, [fd, 0, 0, 0, 0, 0]);
        let buffer = mapped?;
        if sys::checked(MADVISE, [buffer, SIZE as u64, MADV_DONTFORK, 0, 0, 0]).is_none() {
            sys::call(MUNMAP, [buffer, SIZE as u64, 0, 0, 0, 0]);
            return None;
        }
        Some(buffer)
    }
}

/// # Safety
/// `buffer` is a new call buffer, and no other thread runs in this address space.
#[inline(always)]
unsafe fn patch(buffer: u64) -> Option<()> {
    let Places { trampolines, own_page, .. } = places();
    // SAFETY: the two pages are set aside for this, and the text is a mapping of the C library's code.
    unsafe {
        let [text, end] = [TEXT_START, TEXT_END].map(|field| *((buffer + field as u64) as *const u64));
        let length = end - text;
        let anonymous = sys::MAP_PRIVATE | sys::MAP_ANONYMOUS | sys::MAP_FIXED;
        sys::checked(MMAP, [own_page, PAGE_SIZE, PROT_READ | PROT_WRITE, anonymous, u64::MAX, 0])?;
        sys::checked(MADVISE, [own_page, PAGE_SIZE, MADV_WIPEONFORK, 0, 0, 0])?;
        // This also shows that no read below can fault, as one would past the end of a file.
        sys::checked(MADVISE, [text, length, MADV_POPULATE_READ, 0, 0, 0])?;
        // Both stay executable throughout, since some hosts would refuse to make them so again.
        sys::checked(MPROTECT, [trampolines, PAGE_SIZE, PROT_ALL, 0, 0, 0])?;
        if sys::checked(MPROTECT, [text, length, PROT_ALL, 0, 0, 0]).is_some() {
            redirect_sites(text, length, (buffer + CALLS as u64) as *const u16, trampolines);
            sys::call(MPROTECT, [text, length, PROT_READ | PROT_EXEC, 0, 0, 0]);
        }
        sys::call(MPROTECT, [trampolines, PAGE_SIZE, PROT_READ | PROT_EXEC, 0, 0, 0]);
    }
    Some(())
}

/// # Safety
/// The text and the page of `trampolines` are writable, and `calls` is a buffer's table.
#[inline(always)]
unsafe fn redirect_sites(text: u64, length: u64, calls: *const u16, trampolines: u64) {
    const STEP: u64 = size_of::<__m128i>() as u64;
    let (mut next, end) = (trampolines, trampolines + PAGE_SIZE - size_of::<Trampoline>() as u64);
    let mut block = text + STEP;
    // SAFETY: the first and the last block are left out, so every access stays within the text.
    unsafe {
        while block + STEP < text + length {
            let has =
                |offset, byte| _mm_cmpeq_epi8(_mm_loadu_si128((block + offset) as _), _mm_set1_epi8(byte));
            let mut found = _mm_movemask_epi8(_mm_and_si128(has(0, 0x0f), has(1, 0x05)));
            while found != 0 && next <= end {
                let syscall = block + u64::from(found.trailing_zeros());
                if is_site(syscall, calls) && redirect(syscall, next).is_some() {
                    next += size_of::<Trampoline>() as u64;
                }
                found &= found - 1;
            }
            block += STEP;
        }
    }
}

/// # Safety
/// The six bytes before `syscall` can be read, and `calls` is a buffer's table.
#[inline(always)]
unsafe fn is_site(syscall: u64, calls: *const u16) -> bool {
    // SAFETY: the caller's promise.
    match unsafe { *((syscall - 6) as *const [u8; 6]) } {
        // With this prefix a move would be to another register.
        [0x41, ..] => false,
        [_, MOV_EAX, low, high, 0, 0] => {
            let number = usize::from(u16::from_le_bytes([low, high]));
            // SAFETY: the table has this many entries.
            number < CALL_COUNT && unsafe { *calls.add(number) } != 0
        }
        [_, displaced @ ..] => matches!(displaced, LOAD_LAST_ARG | MOV_EDI_CWD),
    }
}

/// The `syscall` instruction stays, for the calls that have to trap. Fails if the site is too far from the loader.
///
/// # Safety
/// `is_site` holds, and both the site and the room for a trampoline at `at` are writable.
#[inline(always)]
unsafe fn redirect(syscall: u64, at: u64) -> Option<()> {
    let distance = |from: u64, to: u64| i32::try_from(to.wrapping_sub(from) as i64).ok();
    let (site, end) = (syscall - size_of::<Displaced>() as u64, at + size_of::<Trampoline>() as u64);
    let (to_syscall, to_stub) =
        (distance(end - size_of::<Jump>() as u64, syscall)?, distance(end, places().stub)?);
    let to_trampoline = Jump(JMP, distance(syscall, at)?);
    // SAFETY: the caller's promise.
    unsafe {
        let (displaced, jump) = (*(site as *const Displaced), Jump(JMP, to_stub));
        (at as *mut Trampoline).write(Trampoline { displaced, lea_rcx: LEA_RCX, to_syscall, jump });
        (site as *mut Jump).write(to_trampoline);
    }
    Some(())
}
