//! Decides which names in the host's `/etc` a guest sees, and with what content.
//!
//! Paths are relative to the host's root, and no symlink is followed on the host. The supervisor is not
//! trusted to ask only for what it has been shown, so each request is judged from `/etc` down.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::packages::{Packages, Shipped};
use crate::front::default_view;
use crate::front::view::open_path;
use crate::host::files;
use crate::kernel::abi::OpenFlags;
use crate::protocol::{MAX_SETTING_SIZE, Setting, Text, WITHHELD_SETTINGS};

/// Where package managers leave the shipped version of a file that the administrator has changed.
const PRISTINE_EXTENSIONS: [&str; 3] = ["dpkg-dist", "pacnew", "apk-new"];
/// Links to these are common, and every sandbox has its own.
const VIRTUAL_TARGETS: [&str; 3] = ["dev/null", "proc/mounts", "proc/self/mounts"];
const MAX_LINKS: u32 = 16;

pub struct Shown {
    root: File,
    packages: Arc<Packages>,
}

impl Shown {
    pub fn under(root: &Path) -> Option<Self> {
        Some(Self { root: open_path(root).ok()?, packages: Packages::of(root) })
    }

    /// `relative` starts from `/etc`, as in the other requests.
    pub fn lookup(&self, relative: &Path) -> Option<Setting> {
        self.describe(&self.reach(relative)?)
    }

    pub fn list(&self, relative: &Path) -> Option<Vec<(Text, Setting)>> {
        let path = self.reach(relative).filter(|path| self.is_shown_directory(path))?;
        let mut names = Vec::new();
        let directory = self.open(&path, OpenFlags::DIRECTORY)?;
        files::list(directory.as_fd(), |entry| names.push(OsStr::from_bytes(entry.name).to_owned())).ok()?;
        let shown = |name: &OsStr| Some((name.into(), self.describe(&path.join(name))?));
        Some(names.iter().filter_map(|name| shown(name)).collect())
    }

    pub fn read(&self, relative: &Path) -> Option<Vec<u8>> {
        let path = self.reach(relative)?;
        self.public(&path).filter(Metadata::is_file)?;
        self.shipped_content(&path).map(|(content, _)| content)
    }

    /// The whole path, if every directory on the way to it is shown.
    fn reach(&self, relative: &Path) -> Option<PathBuf> {
        relative.components().try_fold(PathBuf::from("etc"), |directory, component| match component {
            Component::Normal(name) if self.is_shown_directory(&directory) => Some(directory.join(name)),
            _ => None,
        })
    }

    /// Precondition: the directory that holds `path` is shown.
    fn describe(&self, path: &Path) -> Option<Setting> {
        let found = self.public(path)?;
        let (mode, modified) = (found.mode() & (libc::S_IFMT | 0o755), found.mtime());
        if found.is_dir() {
            self.packages.has_directory(path).then_some(Setting { mode, size: 4096, modified, target: None })
        } else if found.is_symlink() {
            let target = self.read_link(path)?;
            self.resolve(path.parent()?, &target, &mut 0)?;
            let (size, target) = (target.as_os_str().len() as u64, Some(target.as_os_str().into()));
            Some(Setting { mode: libc::S_IFLNK | 0o777, size, modified, target })
        } else {
            let (content, source) = found.is_file().then(|| self.shipped_content(path))??;
            Some(Setting { mode, size: content.len() as u64, modified: source.mtime(), target: None })
        }
    }

    fn is_shown_directory(&self, path: &Path) -> bool {
        self.public(path).is_some_and(|found| found.is_dir())
            && (path == Path::new("etc") || self.packages.has_directory(path))
    }

    /// The bytes that a package shipped for `path`, from the file itself or from a pristine copy of it.
    ///
    /// The digest is that of the bytes returned, so it does not matter when the file changes.
    fn shipped_content(&self, path: &Path) -> Option<(Vec<u8>, Metadata)> {
        self.packages.versions(path).find_map(|Shipped { digest, template }| {
            let beside = PRISTINE_EXTENSIONS.map(|extension| path.with_added_extension(extension));
            let mut copies = [path.to_owned()].into_iter().chain(beside).chain(template.clone());
            copies.find_map(|copy| self.read_public(&copy).filter(|(content, _)| digest.matches(content)))
        })
    }

    fn read_public(&self, path: &Path) -> Option<(Vec<u8>, Metadata)> {
        let found = self.public(path).filter(|found| found.is_file() && found.len() <= MAX_SETTING_SIZE)?;
        let mut content = Vec::with_capacity(found.len() as usize);
        // A FIFO may have taken the file's place by now.
        self.open(path, OpenFlags::NONBLOCK)?.take(MAX_SETTING_SIZE).read_to_end(&mut content).ok()?;
        Some((content, found))
    }

    /// Where a symlink in `directory` leads, if the guest sees every name on the way there.
    fn resolve(&self, directory: &Path, target: &Path, links: &mut u32) -> Option<PathBuf> {
        *links += 1;
        if *links > MAX_LINKS {
            return None;
        }
        let mut path = directory.to_owned();
        let mut rest = target.components();
        while let Some(component) = rest.next() {
            match component {
                Component::RootDir => path.clear(),
                Component::ParentDir => drop(path.pop()),
                Component::Normal(name) => {
                    let whole = path.join(name).join(&rest);
                    if VIRTUAL_TARGETS.iter().any(|known| whole == Path::new(known)) {
                        return Some(whole);
                    }
                    path = self.step(&path, name, links)?;
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Some(path)
    }

    fn step(&self, directory: &Path, name: &OsStr, links: &mut u32) -> Option<PathBuf> {
        let path = directory.join(name);
        let (found, is_listed) = (self.public(&path)?, default_view::includes(&path));
        let is_in_settings = || path.starts_with("etc") && self.is_shown_directory(directory);
        if found.is_symlink() {
            let target = (is_listed || is_in_settings()).then(|| self.read_link(&path))??;
            return self.resolve(directory, &target, links);
        }
        let is_shown =
            is_listed || path == Path::new("etc") || is_in_settings() && self.describe(&path).is_some();
        is_shown.then_some(path)
    }

    /// The attributes of what every user of the host may read.
    fn public(&self, path: &Path) -> Option<Metadata> {
        if path.strip_prefix("etc").is_ok_and(|rest| WITHHELD_SETTINGS.iter().any(|name| rest == *name)) {
            return None;
        }
        let found = self.open(path, OpenFlags::PATH)?.metadata().ok()?;
        let needed = if found.is_dir() { libc::S_IROTH | libc::S_IXOTH } else { libc::S_IROTH };
        (found.mode() & needed == needed).then_some(found)
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        nix::fcntl::readlinkat(self.open(path, OpenFlags::PATH)?, "").ok().map(PathBuf::from)
    }

    fn open(&self, path: &Path, flags: OpenFlags) -> Option<File> {
        files::open_beneath(self.root.as_fd(), path.as_os_str().as_bytes(), flags, 0).ok().map(File::from)
    }
}
