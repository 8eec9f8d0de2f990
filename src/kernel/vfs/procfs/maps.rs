//! A process's `maps` and `smaps`, with guest paths in place of the host's.

use crate::kernel::abi::path;
use crate::kernel::vfs::Vfs;
use crate::kernel::vfs::node::FileId;
use crate::kernel::vfs::volume::Volume;

/// The column at which Linux starts a mapping's name.
const NAME_COLUMN: usize = 73;

pub fn translate(vfs: &Vfs, real: &[u8]) -> Vec<u8> {
    let mut layers: Vec<_> =
        vfs.volumes.iter().filter_map(|volume| Some((volume.layer()?.host_path()?, &**volume))).collect();
    layers.sort_by_key(|(host_path, _)| std::cmp::Reverse(host_path.len()));
    let mut shown = Vec::with_capacity(real.len());
    for line in real.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        match translate_line(vfs, &layers, line) {
            Some(line) => shown.extend(line),
            None => shown.extend(line),
        }
        shown.push(b'\n');
    }
    shown
}

/// Returns `None` for a line that names no file.
fn translate_line(vfs: &Vfs, layers: &[(Vec<u8>, &Volume)], line: &[u8]) -> Option<Vec<u8>> {
    let (head, host_path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let fields: Vec<_> = str::from_utf8(head).unwrap_or_default().split_whitespace().collect();
    // More fields mean that the slash is inside a name that the guest gave to anonymous memory.
    let [range, rights, offset, device, ino] = fields[..] else { return None };
    let hex = |text| u32::from_str_radix(text, 16).unwrap_or(0);
    let (major, minor) = device.split_once(':').unwrap_or_default();
    let id = FileId { dev: libc::makedev(hex(major), hex(minor)), ino: ino.parse().unwrap_or(0) };

    let known = vfs.store.node_of(id).or_else(|| Some(vfs.open_files.get(id)?.0));
    let (dev, ino, name) = known
        .and_then(|node| Some((node.volume.dev, node.ino, vfs.describe(&node.into()).ok()?)))
        .or_else(|| {
            layers
                .iter()
                .find_map(|(root, volume)| Some((volume.dev, id.ino, rebase(host_path, root, &volume.at)?)))
        })
        .unwrap_or_default();
    let head = format!("{range} {rights} {offset} {:02x}:{:02x} {ino} ", libc::major(dev), libc::minor(dev));
    let mut line = if name.is_empty() { head } else { format!("{head:NAME_COLUMN$}") }.into_bytes();
    for byte in name {
        line.extend(if byte == b'\n' { b"\\012" } else { std::slice::from_ref(&byte) });
    }
    Some(line)
}

fn rebase(host_path: &[u8], host_root: &[u8], guest_root: &[u8]) -> Option<Vec<u8>> {
    let rest = host_path.strip_prefix(host_root)?;
    let is_inside = rest.is_empty() || rest.starts_with(b"/") || host_root == b"/";
    is_inside.then(|| path::join(guest_root, path::trim_leading_slashes(rest)))
}
