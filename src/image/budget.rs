//! The limits on one image, across all its layers.

use super::tar_stream::Member;
use crate::protocol::{MAX_HEAP, MAX_RECORDS};
use crate::{Error, Result};

pub const MAX_LAYERS: usize = 128;
pub const MAX_BYTES: u64 = 64 << 30;
/// Of an index, a manifest or a configuration.
pub const MAX_DOCUMENT: u64 = 4 << 20;

/// What the layers so far have used.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    entries: u64,
    text: u64,
    pub bytes: u64,
}

impl Budget {
    pub fn charge(&mut self, member: &Member) -> Result<()> {
        let xattrs = member.xattrs.iter().flat_map(|(name, value)| [name, value]);
        let texts = xattrs.chain([&member.path, &member.target]);
        self.text += texts.map(|text| text.as_str().len() as u64).sum::<u64>();
        self.bytes = self.bytes.saturating_add(member.size);
        if self.bytes > MAX_BYTES {
            return Err(over(format_args!("{} GiB of files", MAX_BYTES >> 30)));
        }
        if self.text > MAX_HEAP {
            return Err(over(format_args!("{} MiB of paths, targets and attributes", MAX_HEAP >> 20)));
        }
        self.charge_entry()
    }

    pub fn charge_entry(&mut self) -> Result<()> {
        self.entries += 1;
        if self.entries < MAX_RECORDS { Ok(()) } else { Err(over(format_args!("{MAX_RECORDS} entries"))) }
    }
}

pub fn over(limit: impl std::fmt::Display) -> Error {
    Error::new(format_args!("the image is over the limit of {limit}"))
}
