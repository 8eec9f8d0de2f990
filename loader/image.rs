//! Maps an ELF image as the kernel would.

use crate::plan::{Image, Segment};
use crate::sys::{self, MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MMAP, MUNMAP, PAGE_SIZE};

const NO_FILE: u64 = u64::MAX;

/// Maps `image` from `fd`, closes that, and returns how far the image lies from where it was linked.
pub fn map(image: &Image, fd: u64) -> u64 {
    let bias = reserve(image).wrapping_sub(image.low);
    for segment in image.segments.iter().take(image.segment_count as usize) {
        // SAFETY: the supervisor saw to it that every segment lies within the reservation.
        unsafe { map_segment(segment, bias, fd) };
    }
    // SAFETY: touches no memory.
    unsafe { sys::must(sys::CLOSE, [fd, 0, 0, 0, 0, 0]) };
    bias
}

/// Claims the image's whole range, without ever replacing a mapping.
fn reserve(image: &Image) -> u64 {
    let size = image.high - image.low;
    let anywhere = MAP_PRIVATE | MAP_ANONYMOUS;
    // SAFETY: only free addresses are mapped, and only parts of those are unmapped.
    unsafe {
        if image.is_fixed != 0 {
            return sys::must(MMAP, [image.low, size, 0, anywhere | MAP_FIXED_NOREPLACE, NO_FILE, 0]);
        }
        let slack = image.align - PAGE_SIZE;
        let start = sys::must(MMAP, [0, size + slack, 0, anywhere, NO_FILE, 0]);
        let skipped = image.low.wrapping_sub(start) & (image.align - 1);
        if skipped > 0 {
            sys::must(MUNMAP, [start, skipped, 0, 0, 0, 0]);
        }
        if slack > skipped {
            sys::must(MUNMAP, [start + skipped + size, slack - skipped, 0, 0, 0, 0]);
        }
        start + skipped
    }
}

/// # Safety
/// The segment's pages, moved by `bias`, must be free to replace.
unsafe fn map_segment(segment: &Segment, bias: u64, fd: u64) {
    let address = segment.address.wrapping_add(bias);
    let lead = address % PAGE_SIZE;
    let file_end = address + segment.file_size;
    let mut mapped = address - lead;
    let (rights, flags) = (segment.protection, MAP_PRIVATE | MAP_FIXED);
    // SAFETY: all of it stays within the segment's pages.
    unsafe {
        if segment.file_size > 0 {
            sys::must(MMAP, [mapped, lead + segment.file_size, rights, flags, fd, segment.offset - lead]);
            mapped = page_end(file_end);
            if segment.memory_size > segment.file_size && rights & sys::PROT_WRITE != 0 {
                sys::clear(file_end as *mut u8, (mapped - file_end) as usize);
            }
        }
        let end = page_end(address + segment.memory_size);
        if end > mapped {
            sys::must(MMAP, [mapped, end - mapped, rights, flags | MAP_ANONYMOUS, NO_FILE, 0]);
        }
    }
}

fn page_end(address: u64) -> u64 {
    (address + PAGE_SIZE - 1) & !(PAGE_SIZE - 1)
}
