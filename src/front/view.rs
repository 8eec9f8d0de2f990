//! Opens the parts of the host that the guest's tree is made from.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};
use nix::unistd::{AccessFlags, access};

use super::control::check_outside_control;
use super::default_view::{self, Entry};
use super::site::Series;
use crate::error::Context;
use crate::policy::{Access, Mount, Policy};
use crate::protocol::{Base, Devices, Layer, Passed, View};
use crate::{Error, Result};

pub fn build(policy: &Policy, base: Base) -> Result<View> {
    let host_proc = essential("/proc")?;
    let (layers, links, scratch, texts, overrides) = Default::default();
    let mut view = View { base, layers, links, scratch, texts, overrides, devices: devices()?, host_proc };
    let defaults = match &policy.rootfs {
        Some(rootfs) => {
            view.layers.push(root_layer(rootfs)?);
            Arc::default()
        }
        None if view.base.has_root() => Arc::default(),
        None => match Series::current() {
            Some(series) => series.default_view()?,
            None => default_view::open()?.into(),
        },
    };
    let mut placed: Vec<(PathBuf, &Mount)> = Vec::new();
    for mount in &policy.mounts {
        let at = place(&mount.guest, &defaults);
        check_place(&at, mount, &placed, policy)?;
        view.layers.push(Layer::new(&at, open_source(&mount.host)?, mount.access));
        placed.push((at, mount));
    }
    for entry in defaults.iter() {
        let (Entry::Layer { at, .. } | Entry::Link { at, .. }) = entry;
        let is_in_base = view.base.roots.iter().any(|root| at.starts_with(root.at.to_path_buf()));
        if !is_in_base && !placed.iter().any(|(mounted, _)| at.starts_with(mounted)) {
            add_default(&mut view, entry)?;
        }
    }
    view.layers.sort_by(|a, b| Path::new(&a.at).cmp(Path::new(&b.at)));
    super::system_files::add_to(&mut view, policy);
    Ok(view)
}

fn add_default(view: &mut View, entry: &Entry) -> Result<()> {
    match entry {
        Entry::Link { at, target } => view.links.push((at.into(), target.into())),
        Entry::Layer { at, source } => {
            let copy = source.try_clone().context(format_args!("cannot open {}", at.display()))?;
            view.layers.push(Layer { public_only: true, ..Layer::new(at, copy, Access::ReadOnly) });
        }
    }
    Ok(())
}

/// The normal form of a guest path, with links of the default view such as `/bin` followed.
fn place(guest: &Path, defaults: &[Entry]) -> PathBuf {
    let at = normal(guest);
    let through_link = defaults.iter().find_map(|entry| match entry {
        Entry::Link { at: link, target } if *link != at => {
            Some(link.parent()?.join(target).join(at.strip_prefix(link).ok()?))
        }
        _ => None,
    });
    through_link.map_or(at, |path| normal(&path))
}

/// Absolute, and without `.` or `..`. A relative path starts from `/work`.
pub fn normal(guest: &Path) -> PathBuf {
    let mut path = PathBuf::from(super::WORK);
    for component in guest.components() {
        match component {
            Component::ParentDir => drop(path.pop()),
            Component::CurDir => {}
            other => path.push(other),
        }
    }
    path
}

fn check_place(at: &Path, mount: &Mount, placed: &[(PathBuf, &Mount)], policy: &Policy) -> Result<()> {
    let rival = placed.iter().find(|(other, _)| other == at).map(|(_, other)| &other.host);
    let rival = rival.or(policy.rootfs.as_ref().filter(|_| at == Path::new("/")));
    let Some(rival) = rival else { return Ok(()) };
    let (first, second, at) = (rival.display(), mount.host.display(), at.display());
    Err(Error::new(format_args!("two mounts at {at}: {first} and {second}"))
        .mend("drop one, or give it another place with HOST:GUEST"))
}

fn root_layer(rootfs: &Path) -> Result<Layer> {
    let directory = open_source(rootfs)?;
    if !directory.metadata()?.is_dir() {
        return Err(Error::new(format_args!("--rootfs {} is not a folder", rootfs.display()))
            .mend("for an image's archive, use --image"));
    }
    if rootfs.join("oci-layout").exists() && rootfs.join("blobs").exists() {
        let cause = format!("--rootfs {} is an image layout, and not a root filesystem", rootfs.display());
        return Err(Error::new(cause).mend("use --image"));
    }
    Ok(Layer::new("/", directory, Access::CopyOnWrite))
}

fn open_source(host: &Path) -> Result<File> {
    let refusal = |why: &str| Error::new(format_args!("cannot mount {}: {why}", host.display()));
    let file = match open_path(host) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(refusal("no such file or folder").mend("check the path, or create it first"));
        }
        other => other.context(format_args!("cannot mount {}", host.display()))?,
    };
    let kind = file.metadata()?.file_type();
    if !kind.is_dir() && !kind.is_file() {
        return Err(refusal("it is a device, pipe or socket")
            .mend("mount a file or directory, or use standard input"));
    }
    if [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&fstatfs(&file).map_err(io::Error::from)?.filesystem_type()) {
        return Err(refusal("the host's /proc and /sys are never shown").mend("mount a copy"));
    }
    check_outside_control(host).map_err(|why| refusal(&why.to_string()))?;
    if access(host, if kind.is_dir() { AccessFlags::X_OK } else { AccessFlags::R_OK }).is_err() {
        return Err(refusal("permission denied").mend("a mount grants only what you can read yourself"));
    }
    Ok(file)
}

fn devices() -> Result<Devices> {
    Ok(Devices {
        null: essential("/dev/null")?,
        zero: essential("/dev/zero")?,
        full: essential("/dev/full")?,
        urandom: essential("/dev/urandom")?,
        ptys: essential("/dev/ptmx").ok().zip(essential("/dev/pts").ok()),
    })
}

fn essential(path: &str) -> Result<Passed> {
    let file = open_path(path.as_ref()).context(format_args!("cannot open the host's {path}"))?;
    Ok(Passed(file.into()))
}

pub fn open_path(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_normal_and_follow_the_default_links() {
        let defaults = [Entry::Link { at: "/bin".into(), target: "usr/bin".into() }];
        let cases = [
            ("/a//b/../c/", "/a/c"),
            ("data", "/work/data"),
            ("/../..", "/"),
            ("/bin", "/bin"),
            ("/bin/x", "/usr/bin/x"),
        ];
        for (given, expected) in cases {
            assert_eq!(place(given.as_ref(), &defaults).as_os_str(), expected);
        }
    }

    #[test]
    fn the_default_view_is_public_sorted_and_without_secrets() {
        let view = build(&Policy::default(), Base::default()).unwrap();
        let places: Vec<_> = view.layers.iter().map(|layer| Path::new(&layer.at)).collect();
        assert!(places.contains(&Path::new("/usr")) && places.is_sorted());
        assert!(view.layers.iter().all(|layer| layer.public_only && layer.access == Access::ReadOnly));
        for secret in ["/etc/shadow", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/ssh", "/etc/pip.conf"]
        {
            assert!(!places.iter().any(|place| Path::new(secret).starts_with(place)), "{secret}");
        }
    }
}
