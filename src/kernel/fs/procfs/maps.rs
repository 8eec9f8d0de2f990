//! A process's `maps` and `smaps`, with guest paths in place of the host's.

use crate::kernel::vfs::{FileId, Handle, HostPaths, InMount, Vfs};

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
    let (head, host_path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let fields: Vec<_> = str::from_utf8(head).unwrap_or_default().split_whitespace().collect();
    // More fields mean that the slash is inside a name that the guest gave to anonymous memory.
    let [range, rights, offset, device, ino] = fields[..] else { return None };
    let hex = |text| u32::from_str_radix(text, 16).unwrap_or(0);
    let (major, minor) = device.split_once(':').unwrap_or_default();
    let id = FileId { dev: libc::makedev(hex(major), hex(minor)), ino: ino.parse().unwrap_or(0) };

    let known = vfs.open_files.get(id).and_then(|(dentry, _)| {
        Some((dentry.superblock().dev, dentry.inode.ino, Handle::from(dentry).describe(vfs).ok()?))
    });
    let guest_path = |InMount { superblock, place }| {
        (superblock.dev, place.ino.unwrap_or(id.ino), superblock.guest_path(&place.path))
    };
    let in_mount = || mounts.locate(host_path).next().map(guest_path);
    let (dev, ino, name) = known.or_else(in_mount).unwrap_or_default();
    let head = format!("{range} {rights} {offset} {:02x}:{:02x} {ino} ", libc::major(dev), libc::minor(dev));
    let mut line = if name.is_empty() { head } else { format!("{head:NAME_COLUMN$}") }.into_bytes();
    for byte in name {
        line.extend(if byte == b'\n' { b"\\012" } else { std::slice::from_ref(&byte) });
    }
    Some(line)
}
