//! Turns what a user typed into an image in the cache.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::cache::{IMAGES, INDEX, LAYERS, Name, RECORD};
use super::manifest::read_configuration;
use super::source::{Local, Parts, Source};
use super::tree::Tree;
use super::{Cache, Digest, Image, Progress, layer};
use crate::error::Context;
use crate::policy::local_image;
use crate::protocol::Text;
use crate::{Error, Result};

/// A source that has not been opened yet.
enum Origin {
    Local {
        path: PathBuf,
        tag: Option<String>,
    },
    #[cfg(feature = "registry")]
    Registry(oci_spec::distribution::Reference),
}

/// The cached image, which is pulled if there is none or if a local source has changed.
pub fn find(cache: &Cache, typed: &Path, progress: Progress) -> Result<Image> {
    let found =
        cached(cache, typed).and_then(|found| found.map_or_else(|| fetch(cache, typed, progress), Ok));
    found.context(format_args!("image {}", typed.display()))
}

/// Asks the source even if the cache knows the name.
pub fn pull(cache: &Cache, typed: &Path, progress: Progress) -> Result<Image> {
    fetch(cache, typed, progress).context(format_args!("image {}", typed.display()))
}

/// `typed` is a name, or the start of a digest.
pub fn remove(cache: &Cache, typed: &Path) -> Result<()> {
    let absolute = std::path::absolute(typed)?;
    let spellings =
        [Some(typed.into()), Origin::of(typed).ok().map(|it| it.reference()), Some((*absolute).into())];
    let named =
        spellings.iter().flatten().find_map(|reference| cache.name(reference).transpose()).transpose()?;
    let digits = typed.to_str().unwrap_or_default().trim_start_matches("sha256:");
    let mut alike = cache.digests()?.into_iter().filter(|it| it.hex().starts_with(digits));
    let (digest, reference) = match (named, alike.next().filter(|_| digits.len() >= 4), alike.next()) {
        (Some(name), ..) => (name.image, Some(name.reference)),
        (None, Some(digest), None) => (digest, None),
        _ => {
            let cause = format!("no one image in the cache is named {}", typed.display());
            return Err(Error::new(cause).mend("see `fumehood image list`"));
        }
    };
    cache.remove(&digest, reference.as_ref()).context(format_args!("cannot remove {}", typed.display()))
}

fn cached(cache: &Cache, typed: &Path) -> Result<Option<Image>> {
    if let Some(Ok(digest)) = typed.to_str().map(Digest::parse) {
        return cache.image(&digest)?.map(Some).ok_or_else(|| Error::new("it is not in the cache"));
    }
    // Parsing a registry's name takes longer than all the rest of a start.
    let alias = local_image(typed).is_none().then(|| cache.name(&typed.into())).transpose()?.flatten();
    let name = match alias {
        Some(name) => Some(name),
        None => {
            let origin = Origin::of(typed)?;
            let stamp = origin.stamp()?;
            let name = cache.name(&origin.reference())?.filter(|name| name.stamp == stamp);
            name.inspect(|name| _ = stamp.is_empty().then(|| cache.add_alias(&typed.into(), &name.reference)))
        }
    };
    name.map_or(Ok(None), |name| cache.image(&name.image))
}

fn fetch(cache: &Cache, typed: &Path, progress: Progress) -> Result<Image> {
    let origin = Origin::of(typed)?;
    let (reference, stamp, lock) = (origin.reference(), origin.stamp()?, cache.prepare()?);
    lock.lock_shared()?;
    let source = origin.open(cache)?;
    let Parts { config, layers: blobs } = source.parts()?;
    let text = source.read(&config)?;
    let (digest, (settings, layers)) = (Digest::of(&text), read_configuration(&text)?);
    if blobs.len() != layers.len() {
        return Err(Error::new("its manifest and its configuration name different layers"));
    }
    cache.make_once(IMAGES, &digest, |draft| {
        let mut tree = Tree::new();
        for (number, (blob, diff_id)) in blobs.iter().zip(&layers).enumerate() {
            let what = format!("layer {} of {}", number + 1, layers.len());
            let unpacked = cache.make_once(LAYERS, diff_id, |into| {
                let (reader, bar) = (source.open(blob)?, progress(&what, blob.size));
                layer::unpack(bar.wrap_read(reader), blob, diff_id, tree.budget, into)
            });
            unpacked.and_then(|path| tree.apply(layer::members(&path)?)).context(what)?;
        }
        tree.to_index()?.write(&File::create_new(draft.join(INDEX))?)?;
        let image = Image { digest: digest.clone(), layers, bytes: tree.budget.bytes, settings };
        Ok(fs::write(draft.join(RECORD), serde_json::to_vec(&image).map_err(Error::new)?)?)
    })?;
    cache.set_name(&Name { reference, image: digest.clone(), stamp })?;
    cache.image(&digest)?.ok_or_else(|| Error::new("it has gone from the cache"))
}

impl Origin {
    fn of(typed: &Path) -> Result<Self> {
        if let Some((path, tag)) = local_image(typed) {
            return Ok(Self::Local { path: path.canonicalize()?, tag: tag.map(Into::into) });
        }
        if typed.as_os_str().as_encoded_bytes().starts_with(b"sha256:") {
            return Err(
                Error::new("a digest does not say where the image is").mend("give its name or its file")
            );
        }
        #[cfg(feature = "registry")]
        return typed.to_string_lossy().parse().map(Self::Registry).map_err(|error| {
            Error::new(format_args!("there is no such file, and it is no registry's name either ({error})"))
        });
        #[cfg(not(feature = "registry"))]
        Err(Error::new("there is no such file, and this fumehood was built without the `registry` feature"))
    }

    /// The one spelling under which the cache knows it.
    fn reference(&self) -> Text {
        match self {
            Self::Local { path, tag: None } => (**path).into(),
            Self::Local { path, tag: Some(tag) } => (*format!("{}:{tag}", path.display())).into(),
            #[cfg(feature = "registry")]
            Self::Registry(reference) => (*reference.whole()).into(),
        }
    }

    /// Empty for a registry, which is asked only by a pull.
    fn stamp(&self) -> Result<String> {
        match self {
            Self::Local { path, .. } => {
                let within = ["manifest.json", "index.json"]
                    .into_iter()
                    .find_map(|name| path.join(name).metadata().ok());
                let it = within.map_or_else(|| path.metadata(), Ok)?;
                Ok(format!(
                    "{} {} {}.{} {}.{}",
                    it.ino(),
                    it.len(),
                    it.mtime(),
                    it.mtime_nsec(),
                    it.ctime(),
                    it.ctime_nsec()
                ))
            }
            #[cfg(feature = "registry")]
            Self::Registry(_) => Ok(String::new()),
        }
    }

    fn open(self, cache: &Cache) -> Result<Box<dyn Source>> {
        Ok(match self {
            Self::Local { path, tag } => Box::new(Local::open(&path, tag, &cache.path)?),
            #[cfg(feature = "registry")]
            Self::Registry(reference) => Box::new(super::source::Registry::connect(reference)?),
        })
    }
}
