//! The layout of a message's ancillary data: a row of `cmsghdr`, each with its value.

use zerocopy::{FromBytes, IntoBytes};

use super::{ControlHeader, Errno};

pub const HEADER_SIZE: usize = size_of::<ControlHeader>();
const ALIGNMENT: usize = align_of::<ControlHeader>();

pub struct Item<'a> {
    /// The offset of its header.
    pub at: usize,
    pub level: i32,
    pub kind: i32,
    pub value: &'a [u8],
}

/// Ends after the first header whose length is wrong.
pub fn items(raw: &[u8]) -> impl Iterator<Item = Result<Item<'_>, Errno>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let at = next.take()?;
        let rest = raw.get(at..)?;
        let (ControlHeader { length, level, kind }, _) = ControlHeader::read_from_prefix(rest).ok()?;
        let Some(value) = rest.get(HEADER_SIZE..length as usize) else { return Some(Err(Errno::EINVAL)) };
        next = Some(at + (length as usize).next_multiple_of(ALIGNMENT));
        Some(Ok(Item { at, level, kind, value }))
    })
}

/// Lays out `(level, kind, value)` in `room` bytes as Linux does. Also returns whether anything was cut off.
pub fn pack(items: &[(i32, i32, Vec<u8>)], room: usize) -> (Vec<u8>, bool) {
    let mut raw = Vec::new();
    for &(level, kind, ref value) in items {
        let Some(left) = (room - raw.len()).checked_sub(HEADER_SIZE) else { return (raw, true) };
        let fitting = &value[..left.min(value.len())];
        raw.extend(ControlHeader { length: (HEADER_SIZE + fitting.len()) as u64, level, kind }.as_bytes());
        raw.extend(fitting);
        raw.resize(raw.len().next_multiple_of(ALIGNMENT).min(room), 0);
        if fitting.len() < value.len() {
            return (raw, true);
        }
    }
    (raw, false)
}
