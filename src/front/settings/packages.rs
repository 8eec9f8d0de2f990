//! What the databases of dpkg, ucf, apk and pacman say that packages shipped in `/etc`.
//!
//! Paths are relative to the root. A database that is missing or cannot be read says nothing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest as _, Md5};
use memchr::memmem;
use parking_lot::Mutex;
use sha1::Sha1;

const DPKG_STATUS: &str = "var/lib/dpkg/status";
const DPKG_INFO: &str = "var/lib/dpkg/info";
const UCF_HASHES: &str = "var/lib/ucf/hashfile";
const APK_INSTALLED: &str = "lib/apk/db/installed";
const PACMAN_LOCAL: &str = "var/lib/pacman/local";

/// The last that were read, for all the sandboxes of this process.
static LATEST: Mutex<Option<Arc<Packages>>> = Mutex::new(None);

/// An administrator's secret does not have a given digest by chance, so collisions in these do not matter.
pub enum Digest {
    Md5([u8; 16]),
    Sha1([u8; 20]),
}

impl Digest {
    pub fn matches(&self, content: &[u8]) -> bool {
        match self {
            Self::Md5(digest) => Md5::digest(content) == *digest,
            Self::Sha1(digest) => Sha1::digest(content) == *digest,
        }
    }

    fn of_hex(text: &[u8]) -> Option<Self> {
        let number = u128::from_str_radix(str::from_utf8(text).ok()?, 16).ok()?;
        (text.len() == 32).then(|| Self::Md5(number.to_be_bytes()))
    }
}

/// One version of a file.
pub struct Shipped {
    pub digest: Digest,
    /// Where the package itself has the file, if a script copies it into `/etc`.
    pub template: Option<PathBuf>,
}

/// Each file with its versions, and each directory with none.
#[derive(Default)]
struct Manifest(HashMap<Vec<u8>, Vec<Shipped>>);

impl Manifest {
    fn add(&mut self, path: &[u8], shipped: Option<Shipped>) {
        if !path.starts_with(b"etc/") {
            return;
        }
        for slash in memchr::memrchr_iter(b'/', path) {
            if self.0.contains_key(&path[..slash]) {
                break;
            }
            self.0.insert(path[..slash].into(), Vec::new());
        }
        self.0.entry(path.into()).or_default().extend(shipped);
    }

    fn add_file(&mut self, path: &[u8], digest: Option<Digest>) {
        self.add(path, digest.map(|digest| Shipped { digest, template: None }));
    }

    fn get(&self, path: &Path) -> Option<&Vec<Shipped>> {
        self.0.get(path.as_os_str().as_bytes())
    }
}

pub struct Packages {
    root: PathBuf,
    changed_at: [Option<SystemTime>; 4],
    /// Each is read when those before it have no answer. The first is one file, and answers most questions.
    manifests: [OnceLock<Manifest>; 3],
}

/// In the order of `Packages::manifests`. Only the last knows nothing but names.
const READERS: [fn(&Path, &mut Manifest); 3] = [read_indexes, read_file_digests, read_dpkg_lists];

impl Packages {
    /// Reads nothing yet, and reuses what has been read unless a package has changed since.
    pub fn of(root: &Path) -> Arc<Self> {
        let databases = [DPKG_STATUS, UCF_HASHES, APK_INSTALLED, PACMAN_LOCAL];
        let changed_at =
            databases.map(|path| fs::metadata(root.join(path)).and_then(|it| it.modified()).ok());
        let mut latest = LATEST.lock();
        let current = latest.take().filter(|known| known.root == root && known.changed_at == changed_at);
        let new = || Arc::new(Self { root: root.into(), changed_at, manifests: Default::default() });
        Arc::clone(latest.insert(current.unwrap_or_else(new)))
    }

    fn manifest(&self, index: usize) -> &Manifest {
        self.manifests[index].get_or_init(|| {
            let mut manifest = Manifest::default();
            READERS[index](&self.root, &mut manifest);
            manifest
        })
    }

    pub fn has_directory(&self, path: &Path) -> bool {
        (0..READERS.len()).any(|index| self.manifest(index).get(path).is_some())
    }

    pub fn versions(&self, path: &Path) -> impl Iterator<Item = &Shipped> {
        let known = |index| self.manifest(index).get(path).filter(|versions| !versions.is_empty());
        (0..READERS.len() - 1).find_map(known).into_iter().flatten()
    }
}

fn read_indexes(root: &Path, manifest: &mut Manifest) {
    let read = |path| fs::read(root.join(path)).unwrap_or_default();
    add_conffiles(&read(DPKG_STATUS), manifest);
    add_apk_files(&read(APK_INSTALLED), manifest);
}

/// The lines of a `Conffiles` field are ` /PATH MD5`, and may end in flags.
fn add_conffiles(status: &[u8], manifest: &mut Manifest) {
    const FIELD: &[u8] = b"\nConffiles:\n";
    for start in memmem::find_iter(status, FIELD) {
        for line in lines(&status[start + FIELD.len()..]).map_while(|line| line.strip_prefix(b" /")) {
            let mut words =
                memchr::memrchr_iter(b' ', line).map(|space| (&line[..space], &line[space + 1..]));
            let found = words.find_map(|(path, rest)| Some((path, Digest::of_hex(rest.get(..32)?)?)));
            found.into_iter().for_each(|(path, digest)| manifest.add_file(path, Some(digest)));
        }
    }
}

/// `F:` names a directory, `R:` a file in it, and `Z:Q1` gives that file's SHA-1.
fn add_apk_files(installed: &[u8], manifest: &mut Manifest) {
    let (mut directory, mut file) = (&b""[..], &b""[..]);
    for line in lines(installed) {
        if let Some(path) = line.strip_prefix(b"F:") {
            directory = path;
            manifest.add(directory, None);
        } else if let Some(name) = line.strip_prefix(b"R:") {
            file = name;
        } else if let Some(encoded) = line.strip_prefix(b"Z:Q1").filter(|_| directory.starts_with(b"etc")) {
            let digest = STANDARD.decode(encoded).ok().and_then(|bytes| bytes.try_into().ok());
            manifest.add_file(&[directory, b"/", file].concat(), digest.map(Digest::Sha1));
        }
    }
}

fn read_file_digests(root: &Path, manifest: &mut Manifest) {
    // ucf also records what scripts generate, passwords included. So its digest must be a shipped file's too.
    let hashes = fs::read(root.join(UCF_HASHES)).unwrap_or_default();
    let mut copied: HashMap<&[u8], Vec<&[u8]>> = HashMap::new();
    for (hex, path) in lines(&hashes).filter_map(split_checksum) {
        copied.entry(hex).or_default().extend(path.strip_prefix(b"/"));
    }
    for_each_file(dpkg_files(root, "md5sums"), |text| {
        for (hex, path) in lines(text).filter_map(split_checksum) {
            if path.starts_with(b"etc/") {
                manifest.add_file(path, Digest::of_hex(hex));
            }
            for copy in copied.get(hex).into_iter().flatten() {
                let template = Some(OsStr::from_bytes(path).into());
                manifest.add(copy, Digest::of_hex(hex).map(|digest| Shipped { digest, template }));
            }
        }
    });
    // pacman lists `PATH`, and again as `PATH<tab>MD5` each file that an administrator may change.
    for_each_file(entries(&root.join(PACMAN_LOCAL)).map(|package| package.join("files")), |text| {
        for line in lines(text) {
            match memchr::memrchr(b'\t', line) {
                Some(tab) => manifest.add_file(&line[..tab], Digest::of_hex(&line[tab + 1..])),
                None => {
                    line.strip_suffix(b"/").into_iter().for_each(|directory| manifest.add(directory, None))
                }
            }
        }
    });
}

/// Only these tell of empty directories.
fn read_dpkg_lists(root: &Path, manifest: &mut Manifest) {
    for_each_file(dpkg_files(root, "list"), |text| {
        let starts = memmem::find_iter(text, b"\n/etc/");
        starts.filter_map(|start| lines(&text[start + 2..]).next()).for_each(|path| manifest.add(path, None));
    });
}

/// Splits `MD5  PATH`.
fn split_checksum(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (hex, rest) = line.split_at_checked(32)?;
    Some((hex, rest.strip_prefix(b"  ")?))
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn dpkg_files(root: &Path, extension: &str) -> impl Iterator<Item = PathBuf> {
    entries(&root.join(DPKG_INFO)).filter(move |path| path.extension().is_some_and(|it| it == extension))
}

fn for_each_file(paths: impl Iterator<Item = PathBuf>, mut visit: impl FnMut(&[u8])) {
    let mut text = Vec::new();
    for path in paths {
        text.clear();
        if File::open(path).and_then(|mut file| file.read_to_end(&mut text)).is_ok() {
            visit(&text);
        }
    }
}
