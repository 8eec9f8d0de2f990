//! An OCI layout, or an archive of one or from `docker save`.

use std::io::{ErrorKind, Read};
use std::path::Path;

use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, ImageIndex};
use serde::Deserialize;

use super::files::Files;
use super::{Blob, Parts, Source, read_document};
use crate::error::Context;
use crate::image::Digest;
use crate::image::manifest::{blob_of, for_this_host, parse, resolve};
use crate::{Error, Result};

pub struct Local {
    files: Files,
    tag: Option<String>,
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SavedImage {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

impl Local {
    pub fn open(path: &Path, tag: Option<String>, scratch: &Path) -> Result<Self> {
        Ok(Self { files: Files::open(path, scratch)?, tag })
    }

    fn document(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.files.get(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => read_document(opened.context(name)?.0).map(Some),
        }
    }

    /// The entries that have the tag. With none given, all will do if they have the same names.
    fn choose<T>(&self, mut entries: Vec<T>, names: impl Fn(&T) -> Vec<String>) -> Result<Vec<T>> {
        if self.tag.is_none() && entries.windows(2).all(|pair| names(&pair[0]) == names(&pair[1])) {
            return Ok(entries);
        }
        let known: Vec<String> = entries.iter().flat_map(&names).take(20).collect();
        let tag = self.tag.as_deref().unwrap_or("latest");
        let has_tag = |name: &String| {
            name.strip_suffix(tag).is_some_and(|rest| rest.is_empty() || rest.ends_with([':', '/']))
        };
        let has_exact = entries.iter().flat_map(&names).any(|name| name == tag);
        entries.retain(|entry| {
            names(entry).iter().any(|name| if has_exact { name == tag } else { has_tag(name) })
        });
        if entries.is_empty() {
            let mend = format!("give PATH:TAG with one of its tags: {:.400}", known.join(", "));
            return Err(Error::new(format_args!("it has no image tagged {tag}")).mend(mend));
        }
        Ok(entries)
    }

    fn saved_parts(&self, text: &[u8]) -> Result<Parts> {
        let tags = |saved: &SavedImage| saved.repo_tags.clone().unwrap_or_default();
        let saved = self.choose(parse(text, "manifest.json")?, tags)?.into_iter().next();
        let saved = saved.ok_or_else(|| Error::new("it holds no image"))?;
        let blob = |path: String| -> Result<Blob> {
            let size = self.files.get(&path).context(format_args!("{path:.200}"))?.1;
            Ok(Blob { path, digest: None, size, is_manifest: false })
        };
        let name = saved.config.rsplit(['/', ':']).next().unwrap_or_default();
        let digest = Digest::from_hex(name.trim_end_matches(".json"));
        let layers = saved.layers.into_iter().flatten().map(blob).collect::<Result<_>>()?;
        Ok(Parts { config: Blob { digest, ..blob(saved.config)? }, layers })
    }
}

impl Source for Local {
    fn parts(&self) -> Result<Parts> {
        if let Some(text) = self.document("manifest.json")? {
            return self.saved_parts(&text);
        }
        let Some(text) = self.document("index.json")? else {
            let cause = "it has neither an index.json nor a manifest.json, so it is no image";
            return Err(Error::new(cause).mend("for an unpacked root filesystem, use --rootfs"));
        };
        let names = |entry: &Descriptor| {
            entry.annotations().iter().filter_map(|notes| notes.get(ANNOTATION_REF_NAME).cloned()).collect()
        };
        let entries = self.choose(parse::<ImageIndex>(&text, "index.json")?.manifests().clone(), names)?;
        resolve(self, self.read(&blob_of(for_this_host(&entries)?, true)?)?)
    }

    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        Ok(self.files.get(&blob.path)?.0)
    }
}
