//! Container images: fetched, verified and unpacked once, into a cache that sandboxes share.
//!
//! All that a source gives is hostile. A layer's files are written under numbers, and what it says about them
//! goes into an index. So no name, link, owner or mode of an image's has any effect on the host.

mod budget;
mod cache;
mod compression;
mod digest;
mod index_writer;
mod layer;
mod manifest;
mod pull;
mod source;
mod tar_stream;
mod tree;

use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

pub use self::cache::{Cache, INDEX, Listed, check_executable, open_data};
pub use self::digest::Digest;
pub use self::index_writer::{Described, IndexWriter};
pub use self::layer::{DATA, create_data_file};
pub use self::pull::{find, pull, remove};
#[cfg(any(test, feature = "fuzzing"))]
pub use self::tree::index_of_layers;

/// An image in the cache.
#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    /// Of its configuration, which is what Docker calls its ID. It is the same whatever the source.
    pub digest: Digest,
    /// Of each layer's uncompressed archive, lowest first.
    pub layers: Vec<Digest>,
    /// Of all the layers' files.
    pub bytes: u64,
    pub settings: Settings,
}

/// How an image asks to be run.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub env: Vec<String>,
    pub workdir: String,
    pub user: String,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
}

/// Is told what is about to be read and how many bytes that has, and gives the bar that counts them.
pub type Progress<'a> = &'a dyn Fn(&str, u64) -> ProgressBar;

pub const SILENT: Progress = &|_, _| ProgressBar::hidden();
