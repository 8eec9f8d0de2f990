//! Opens the image and the snapshots that a sandbox starts from, and applies the image's settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::accounts;
use super::audit::protect;
use super::environment::Environment;
use super::snapshot::{Copied, ImageName, Lineage, open_chain};
use super::view::normal;
use crate::changes::{Former, shown};
use crate::error::Context;
use crate::image::{self, Cache, Image, SILENT, Settings};
use crate::policy::{Access, Mount, Policy, User};
use crate::protocol::{Base, Index, Stack};
use crate::{Error, Result};

/// Docker's, for an image that sets none.
const IMAGE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Default)]
pub struct Opened {
    pub base: Base,
    pub lineage: Lineage,
    /// What each of the base's mounts held at the start, with its guest path.
    pub former: Vec<(PathBuf, Former)>,
    /// The image's variables, which the policy's override.
    pub environment: Environment,
    pub groups: Vec<u32>,
    pub startup: Startup,
}

/// How a sandbox's main command is made.
#[derive(Default)]
pub struct Startup {
    entrypoint: Vec<String>,
    command: Vec<String>,
}

impl Startup {
    pub fn argv(&self, given: Vec<OsString>) -> Result<Vec<OsString>> {
        let command = if given.is_empty() { self.command.iter().map(Into::into).collect() } else { given };
        let argv: Vec<OsString> = self.entrypoint.iter().map(Into::into).chain(command).collect();
        if argv.is_empty() {
            return Err(Error::new("the command is empty, and no image names one").mend("give a command"));
        }
        Ok(argv)
    }
}

/// Gives the policy the image's user and working directory, and takes out the mounts that a snapshot holds.
pub fn open(policy: &mut Policy) -> Result<Opened> {
    let mut opened = Opened::default();
    opened.lineage.start = policy.base.from.as_deref().map(open_chain).transpose()?.unwrap_or_default();
    opened.add_snapshots(policy)?;
    let mut settings = None;
    if let Some((cache, image, name)) = find_image(policy, &opened.lineage)? {
        let (layer, root) = cache.open(&image)?;
        let highest = Index::new(layer.index.0.try_clone()?.into())
            .context(format_args!("image {}", name.name))?
            .highest_ino;
        opened.base.roots.extend((!opened.base.has_root()).then_some(root));
        opened.base.layers.push(layer);
        (opened.lineage.image, settings) = (Some((name, highest)), Some(image.settings));
        protect(&cache.path, policy)?;
    }
    let at_root = policy.mounts.iter().find(|mount| mount.guest == Path::new("/")).map(|mount| &mount.host);
    if let Some(rival) = policy.rootfs.as_ref().or(at_root).filter(|_| opened.base.has_root()) {
        let cause = format!("{} cannot be the root, since the image or the snapshot has one", shown(rival));
        return Err(Error::new(cause).mend("drop one"));
    }
    let source = policy.base.from.as_ref().or(policy.base.image.as_ref()).map(|path| shown(path));
    opened.apply(settings, policy).context(source.unwrap_or_else(|| "--user".into()))?;
    Ok(opened)
}

impl Opened {
    fn add_snapshots(&mut self, policy: &mut Policy) -> Result<()> {
        let Some(top) = self.lineage.start.first() else { return Ok(()) };
        (self.base.roots, self.lineage.copied) = (top.manifest.roots.clone(), top.manifest.copied.clone());
        let is_copied = |host: &Path, guest: &Path| {
            let host = host.canonicalize().or_else(|_| std::path::absolute(host)).unwrap_or_default();
            top.manifest.copied.contains(&Copied { host: (*host).into(), guest: (*normal(guest)).into() })
        };
        let is_repeated =
            |mount: &mut Mount| mount.access == Access::CopyOnWrite && is_copied(&mount.host, &mount.guest);
        let repeated: Vec<_> =
            policy.mounts.extract_if(.., is_repeated).map(|mount| normal(&mount.guest)).collect();
        let is_covered = |at: &Path| {
            policy.mounts.iter().any(|it| at != Path::new("/") && at.starts_with(normal(&it.guest)))
        };
        self.base.roots.retain(|root| {
            let at = root.at.to_path_buf();
            root.is_scratch || repeated.contains(&at) || !is_covered(&at)
        });
        policy.rootfs.take_if(|rootfs| is_copied(rootfs, "/".as_ref()));
        for snapshot in &self.lineage.start {
            let layer = snapshot.index().and_then(|_| snapshot.layer());
            self.base.layers.push(layer.context(format_args!("the snapshot {}", shown(&snapshot.path)))?);
            protect(&snapshot.path, policy)?;
        }
        Ok(())
    }

    fn apply(&mut self, settings: Option<Settings>, policy: &mut Policy) -> Result<()> {
        let stack = Arc::new(Stack::new(
            self.base.layers.iter().map(|it| it.try_clone()).collect::<Result<_, _>>()?,
        )?);
        let id = self.lineage.start.first().map(|top| top.manifest.id.clone());
        let id =
            id.or(self.lineage.image.as_ref().map(|(name, _)| name.digest.to_string())).unwrap_or_default();
        for root in &self.base.roots {
            let former = Former::new(&stack, root.ino, &id)?;
            self.former.push((root.at.to_path_buf(), former));
        }
        let given = policy.user_text();
        let is_name = given.as_ref().is_some_and(|given| given.parse::<User>().is_err());
        match self.base.roots.iter().find(|root| root.at.as_str() == "/") {
            Some(root) if settings.is_some() || is_name => {
                let spec = given.as_deref().or(settings.as_ref().map(|it| &*it.user)).unwrap_or_default();
                let account = accounts::find(&stack, root.ino, spec)?;
                (policy.user, self.groups) = (account.user, account.groups);
                self.environment.insert("HOME".into(), account.home.into());
            }
            _ if is_name => {
                return Err(Error::new("--user takes a name only with an image").mend("give numbers"));
            }
            _ => {}
        }
        if let Some(settings) = settings {
            self.apply_image(settings, policy);
        }
        if let Some(entrypoint) = &policy.base.entrypoint {
            let entrypoint = (!entrypoint.is_empty()).then(|| entrypoint.clone());
            self.startup = Startup { entrypoint: entrypoint.into_iter().collect(), command: Vec::new() };
        }
        Ok(())
    }

    fn apply_image(&mut self, settings: Settings, policy: &mut Policy) {
        let Settings { env, workdir, mut entrypoint, command, .. } = settings;
        let pairs =
            env.iter().filter_map(|variable| variable.split_once('=')).filter(|(name, _)| !name.is_empty());
        let pairs = [("PATH", IMAGE_PATH)].into_iter().chain(pairs);
        self.environment.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        // A Dockerfile clears an inherited one so.
        entrypoint.pop_if(|only| only.is_empty());
        self.startup = Startup { entrypoint, command };
        let mounted = policy.mounts.iter().map(|mount| normal(&mount.guest));
        let mut mounted = mounted.chain(self.lineage.copied.iter().map(|copied| copied.guest.to_path_buf()));
        let uses_work = workdir.is_empty() && mounted.any(|at| at.starts_with(super::WORK));
        let workdir = Path::new("/").join(if uses_work { super::WORK } else { &workdir });
        self.base.workdir = Some(normal(&workdir).into());
        policy.cwd.get_or_insert(workdir);
    }
}

fn find_image(policy: &Policy, lineage: &Lineage) -> Result<Option<(Cache, Image, ImageName)>> {
    let top = lineage.start.first();
    let needed = top.and_then(|top| top.manifest.image.as_ref());
    if policy.base.image.is_none() && needed.is_none() {
        return Ok(None);
    }
    let cache = Cache::locate()?;
    let given = policy
        .base
        .image
        .as_deref()
        .map(|typed| Ok::<_, Error>((image::find(&cache, typed, SILENT)?, typed)));
    let (image, name) = match (given.transpose()?, needed) {
        (Some((image, typed)), None) if top.is_none() => {
            let name = ImageName { digest: image.digest.clone(), name: typed.into() };
            (image, name)
        }
        (Some((image, _)), Some(needed)) if image.digest == needed.digest => (image, needed.clone()),
        (None, Some(needed)) => {
            let image = cache.image(&needed.digest)?.ok_or_else(|| {
                let ImageName { digest, name } = needed;
                Error::new(format_args!(
                    "the snapshot lies on the image {name} ({digest}), which is not in the cache"
                ))
                .mend("add --image with that image's name or file")
            })?;
            (image, needed.clone())
        }
        _ => {
            let own = needed.map_or("no image".into(), |it| format!("the image {} ({})", it.name, it.digest));
            return Err(Error::new(format_args!("the snapshot lies on {own}, and --image names another"))
                .mend("drop --image"));
        }
    };
    Ok(Some((cache, image, name)))
}
