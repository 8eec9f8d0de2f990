//! A process's `maps` and `smaps`, with guest paths in place of the host's.

use std::ops::Range;

use crate::kernel::vfs::mappings::{MappedFile, Mapping};
use crate::kernel::vfs::{HostPaths, Vfs};

/// The column at which Linux starts a mapping's name.
const NAME_COLUMN: usize = 73;

pub fn translate(vfs: &Vfs, real: &[u8]) -> Vec<u8> {
    let mounts = HostPaths::of(vfs);
    let mut shown = Vec::with_capacity(real.len());
    for line in real.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        shown.extend(translate_line(vfs, &mounts, line).as_deref().unwrap_or(line));
        shown.push(b'\n');
    }
    shown
}

/// Returns `None` for a line that names no file.
fn translate_line(vfs: &Vfs, mounts: &HostPaths, line: &[u8]) -> Option<Vec<u8>> {
    let mapping = Mapping::parse(line).filter(|mapping| mapping.name.starts_with(b"/"))?;
    let MappedFile { dev, ino, path: name } = mapping.in_guest(vfs, mounts).unwrap_or_default();
    let Mapping { addresses: Range { start, end }, rights, offset, .. } = mapping;
    let (major, minor) = (libc::major(dev), libc::minor(dev));
    let head = format!("{start:08x}-{end:08x} {rights} {offset:08x} {major:02x}:{minor:02x} {ino} ");
    let mut line = if name.is_empty() { head } else { format!("{head:NAME_COLUMN$}") }.into_bytes();
    for byte in name {
        line.extend(if byte == b'\n' { b"\\012" } else { std::slice::from_ref(&byte) });
    }
    Some(line)
}
