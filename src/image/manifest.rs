//! Gets from an index to the host's image in it, and reads that image's configuration.

use oci_spec::image::{Arch, Descriptor, ImageConfiguration, ImageIndex, ImageManifest, Os};
use serde::de::DeserializeOwned;

use super::budget::{MAX_LAYERS, over};
use super::source::{Blob, Parts, Source};
use super::{Digest, Settings};
use crate::error::Context;
use crate::{Error, Result};

const MAX_NESTING: usize = 4;

pub fn parse<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(text).context(format_args!("its {what} is malformed"))
}

/// `document` is a manifest or an index.
pub fn resolve(source: &dyn Source, mut document: Vec<u8>) -> Result<Parts> {
    for _ in 0..MAX_NESTING {
        if parse::<serde_json::Value>(&document, "manifest")?.get("manifests").is_none() {
            let manifest: ImageManifest = parse(&document, "manifest")?;
            let layers =
                manifest.layers().iter().map(|layer| blob_of(layer, false)).collect::<Result<_>>()?;
            return Ok(Parts { config: blob_of(manifest.config(), false)?, layers });
        }
        let index: ImageIndex = parse(&document, "index")?;
        document = source.read(&blob_of(for_this_host(index.manifests())?, true)?)?;
    }
    Err(over(format_args!("{MAX_NESTING} nested indexes")))
}

pub fn blob_of(descriptor: &Descriptor, is_manifest: bool) -> Result<Blob> {
    let digest = Digest::parse(descriptor.digest().as_ref())?;
    let path = format!("blobs/sha256/{}", digest.hex());
    Ok(Blob { path, digest: Some(digest), size: descriptor.size(), is_manifest })
}

pub fn for_this_host(entries: &[Descriptor]) -> Result<&Descriptor> {
    let fits = |entry: &&Descriptor| {
        entry.platform().as_ref().is_none_or(|it| is_native(it.os(), it.architecture()))
    };
    // The plainest variant runs on every processor of its architecture.
    let rank = |entry: &&Descriptor| {
        (entry.platform().is_none(), entry.platform().as_ref().map(|it| it.variant().clone()))
    };
    entries.iter().filter(fits).min_by_key(rank).ok_or_else(|| {
        let platforms = entries.iter().filter_map(|entry| entry.platform().as_ref()).take(20);
        foreign(
            &platforms.map(|it| format!("{}/{}", it.os(), it.architecture())).collect::<Vec<_>>().join(", "),
        )
    })
}

fn is_native(os: &Os, architecture: &Arch) -> bool {
    (os, architecture) == (&Os::Linux, &Arch::default())
}

fn foreign(platforms: &str) -> Error {
    let platforms = if platforms.is_empty() { "no platform" } else { platforms };
    Error::new(format_args!("it is for {platforms:.400}, and this host is linux/{}", Arch::default()))
}

/// Also returns the digest of each uncompressed layer.
pub fn read_configuration(text: &[u8]) -> Result<(Settings, Vec<Digest>)> {
    let image: ImageConfiguration = parse(text, "configuration")?;
    if !is_native(image.os(), image.architecture()) {
        return Err(foreign(&format!("{}/{}", image.os(), image.architecture())));
    }
    if image.config().iter().flat_map(|config| config.env().iter().flatten()).any(|it| it.contains('\0')) {
        return Err(Error::new("a variable in its configuration holds a NUL byte"));
    }
    let layers = image.rootfs().diff_ids();
    if layers.len() > MAX_LAYERS {
        return Err(over(format_args!("{MAX_LAYERS} layers")));
    }
    let settings = image.config().as_ref().map(|config| Settings {
        env: config.env().clone().unwrap_or_default(),
        workdir: config.working_dir().clone().unwrap_or_default(),
        user: config.user().clone().unwrap_or_default(),
        entrypoint: config.entrypoint().clone().unwrap_or_default(),
        command: config.cmd().clone().unwrap_or_default(),
    });
    Ok((settings.unwrap_or_default(), layers.iter().map(|id| Digest::parse(id)).collect::<Result<_>>()?))
}
