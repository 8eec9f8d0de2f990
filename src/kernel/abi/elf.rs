//! Turns the headers of an ELF program into the mappings that the loader makes.

use zerocopy::{FromBytes, FromZeros, Immutable, KnownLayout};

use super::path::PATH_MAX;
use super::plan::{Image, MAX_SEGMENTS, Segment};
use super::{Errno, page_size};
use crate::kernel::arch::{ADDRESS_LIMIT, ELF_MACHINE};

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    ident: [u8; 16],
    kind: u16,
    machine: u16,
    version: u32,
    pub entry: u64,
    table_offset: u64,
    sections_offset: u64,
    flags: u32,
    header_size: u16,
    table_entry_size: u16,
    table_length: u16,
    sections: [u16; 3],
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct ProgramHeader {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_size: u64,
    memory_size: u64,
    align: u64,
}

/// A stretch of the file that must be read next.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub length: usize,
}

pub struct Layout {
    pub image: Image,
    pub segments: Vec<Segment>,
    /// Where the path of the dynamic linker is, with its terminator.
    pub interpreter: Option<Extent>,
    pub executable_stack: bool,
}

impl Header {
    pub fn parse(head: &[u8]) -> Result<Self, Errno> {
        let (header, _) = Self::read_from_prefix(head).map_err(|_| Errno::ENOEXEC)?;
        let is_ours = header.ident.starts_with(b"\x7fELF\x02\x01")
            && header.machine == ELF_MACHINE
            && matches!(header.kind, libc::ET_EXEC | libc::ET_DYN)
            && usize::from(header.table_entry_size) == size_of::<ProgramHeader>()
            && (1..=MAX_SEGMENTS).contains(&header.table_length.into());
        if is_ours { Ok(header) } else { Err(Errno::ENOEXEC) }
    }

    pub fn table(&self) -> Extent {
        Extent {
            offset: self.table_offset,
            length: usize::from(self.table_length) * size_of::<ProgramHeader>(),
        }
    }

    /// Every segment of the result lies within `low..high`, so none can land on the loader.
    pub fn layout(&self, table: &[u8]) -> Result<Layout, Errno> {
        let mut layout = Layout {
            image: Image::new_zeroed(),
            segments: Vec::new(),
            interpreter: None,
            executable_stack: false,
        };
        let image = &mut layout.image;
        image.is_fixed = (self.kind == libc::ET_EXEC).into();
        (image.low, image.align, image.entry) = (u64::MAX, page_size(), self.entry);
        image.header_count = self.table_length.into();
        for bytes in table.chunks_exact(size_of::<ProgramHeader>()) {
            let entry = ProgramHeader::read_from_bytes(bytes).map_err(|_| Errno::ENOEXEC)?;
            match entry.kind {
                libc::PT_LOAD if entry.memory_size > 0 => {
                    layout.segments.push(self.add_segment(image, &entry)?)
                }
                libc::PT_INTERP if layout.interpreter.is_none() => {
                    if !(2..=PATH_MAX as u64).contains(&entry.file_size) {
                        return Err(Errno::ENOEXEC);
                    }
                    layout.interpreter =
                        Some(Extent { offset: entry.offset, length: entry.file_size as usize });
                }
                libc::PT_GNU_STACK => layout.executable_stack = entry.flags & libc::PF_X != 0,
                _ => {}
            }
        }
        // An entry point outside the segments could be the loader's own code.
        let holds_entry = |segment: &Segment| self.entry.wrapping_sub(segment.address) < segment.memory_size;
        if layout.segments.iter().any(holds_entry) { Ok(layout) } else { Err(Errno::ENOEXEC) }
    }

    fn add_segment(&self, image: &mut Image, entry: &ProgramHeader) -> Result<Segment, Errno> {
        let end = entry.address.checked_add(entry.memory_size).filter(|&end| end < ADDRESS_LIMIT);
        let end = end.ok_or(Errno::ENOEXEC)?;
        if entry.file_size > entry.memory_size || entry.address % page_size() != entry.offset % page_size() {
            return Err(Errno::ENOEXEC);
        }
        let rights =
            [(libc::PF_R, libc::PROT_READ), (libc::PF_W, libc::PROT_WRITE), (libc::PF_X, libc::PROT_EXEC)];
        let protection =
            rights.iter().filter(|(flag, _)| entry.flags & flag != 0).map(|(_, right)| *right as u64);
        image.segment_count += 1;
        image.low = image.low.min(entry.address - entry.address % page_size());
        image.high = image.high.max(end.next_multiple_of(page_size()));
        if entry.align.is_power_of_two() && entry.align < ADDRESS_LIMIT {
            image.align = image.align.max(entry.align);
        }
        if let Some(within) = self.table_offset.checked_sub(entry.offset).filter(|&at| at < entry.file_size) {
            image.headers = entry.address + within;
        }
        Ok(Segment {
            address: entry.address,
            offset: entry.offset,
            file_size: entry.file_size,
            memory_size: entry.memory_size,
            protection: protection.sum(),
        })
    }
}
