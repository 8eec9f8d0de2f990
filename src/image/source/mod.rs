//! Where an image's bytes come from.

mod files;
mod local;
#[cfg(feature = "registry")]
mod login;
#[cfg(feature = "registry")]
mod registry;

use std::io::Read;

pub use self::local::Local;
#[cfg(feature = "registry")]
pub use self::registry::Registry;
use super::Digest;
use super::budget::{MAX_DOCUMENT, over};
use crate::Result;
use crate::error::Context;

pub trait Source {
    fn parts(&self) -> Result<Parts>;

    /// What is read has yet to be verified.
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>>;

    /// A small blob, verified.
    fn read(&self, blob: &Blob) -> Result<Vec<u8>> {
        let text = self.open(blob).and_then(read_document).context(&blob.path)?;
        blob.digest.iter().try_for_each(|digest| digest.check(&Digest::of(&text))).context(&blob.path)?;
        Ok(text)
    }
}

pub struct Parts {
    pub config: Blob,
    /// Lowest first.
    pub layers: Vec<Blob>,
}

pub struct Blob {
    /// In a layout or an archive.
    pub path: String,
    /// `docker save` gives none for a layer, which is then verified by the configuration alone.
    pub digest: Option<Digest>,
    pub size: u64,
    /// A registry serves these apart.
    #[cfg_attr(not(feature = "registry"), allow(dead_code))]
    pub is_manifest: bool,
}

fn read_document(reader: impl Read) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    if reader.take(MAX_DOCUMENT + 1).read_to_end(&mut text)? as u64 > MAX_DOCUMENT {
        return Err(over(format_args!("{} MiB for a manifest or a configuration", MAX_DOCUMENT >> 20)));
    }
    Ok(text)
}
