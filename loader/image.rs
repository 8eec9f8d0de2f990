//! Maps an ELF image as the kernel would.

use crate::plan::{Image, Segment};
use crate::sys::{self, MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MMAP, MUNMAP};

const NO_FILE: u64 = u64::MAX;

/// Maps `image` from `fd`, closes that, and returns how far the image lies from where it was linked.
pub fn map(image: &Image, segments: &[Segment], fd: u64, page_size: u64) -> u64 {
    let bias = choose_bias(image, segments, page_size);
    for segment in segments {
        // SAFETY: its pages were found free, and there is no other thread to have taken them since.
        unsafe { map_segment(segment, bias, fd, page_size) };
    }
    // SAFETY: touches no memory.
    unsafe { sys::must(sys::CLOSE, [fd, 0, 0, 0, 0, 0]) };
    bias
}

/// Finds a place where no segment replaces a mapping. Nothing stays reserved, so gaps stay free.
fn choose_bias(image: &Image, segments: &[Segment], page_size: u64) -> u64 {
    if image.is_fixed == 0 {
        let start = find_free(0, image.high - image.low + image.align - page_size, 0);
        return start.wrapping_sub(image.low).wrapping_add(image.align - 1) & !(image.align - 1);
    }
    for segment in segments {
        let lead = segment.address & (page_size - 1);
        find_free(segment.address - lead, lead + segment.memory_size, MAP_FIXED_NOREPLACE);
    }
    0
}

/// Returns where the kernel would put such a mapping.
fn find_free(address: u64, size: u64, flags: u64) -> u64 {
    // SAFETY: only free addresses are mapped, and only those are unmapped.
    unsafe {
        let start = sys::must(MMAP, [address, size, 0, flags | MAP_PRIVATE | MAP_ANONYMOUS, NO_FILE, 0]);
        sys::must(MUNMAP, [start, size, 0, 0, 0, 0]);
        start
    }
}

/// # Safety
/// The segment's pages, moved by `bias`, must be free to replace.
unsafe fn map_segment(segment: &Segment, bias: u64, fd: u64, page_size: u64) {
    let address = segment.address.wrapping_add(bias);
    let lead = address & (page_size - 1);
    let file_end = address + segment.file_size;
    let mut mapped = address - lead;
    let page_end = |address: u64| (address + page_size - 1) & !(page_size - 1);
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
