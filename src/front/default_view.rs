//! Which parts of the host every sandbox sees as they are. `settings` adds to `/etc` what packages shipped.

use std::fs::{self, DirEntry, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::view::open_path;
use crate::Result;
use crate::error::Context;

const SYSTEM: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

/// Entries of `/etc` on Debian, Fedora, SUSE, Arch and Alpine that hold no secret. A final `*` stands for a
/// version. Settings that often carry a token (gitconfig, npmrc, pip.conf, Maven's settings.xml) are left out.
#[rustfmt::skip]
const PUBLIC: &[&str] = &[
    // The linker, and the choice among programs.
    "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*", "alternatives",
    // Tables.
    "localtime", "timezone", "locale.alias", "os-release", "debian_version", "mime.types", "magic",
    "protocols", "services", "shells", "terminfo", "inputrc", "fonts", "papersize",
    // Certificates. Their neighbours hold private keys.
    "ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ca-certificates/extracted",
    "pki/ca-trust", "pki/java", "pki/tls/cert.pem", "pki/tls/certs/ca-bundle.crt", "pki/tls/openssl.cnf",
    "crypto-policies",
    // Languages and document tools.
    "java*", "maven/m2.conf", "maven/logging", "python3*", "perl", "R", "mono", "matplotlibrc",
    "ImageMagick-*", "groff", "texmf",
];

pub enum Entry {
    /// Appears at the same path, with symlinks followed.
    Layer {
        at: PathBuf,
        source: File,
    },
    Link {
        at: PathBuf,
        target: PathBuf,
    },
}

pub fn open() -> Result<Vec<Entry>> {
    let mut entries: Vec<_> = SYSTEM.iter().filter_map(|path| link_or_layer(path.into())).collect();
    // One listing costs less than looking for each name.
    for found in fs::read_dir("/etc").into_iter().flatten().flatten() {
        let name = found.file_name();
        entries.extend(PUBLIC.iter().filter_map(|pattern| public_entry(pattern, name.as_bytes(), &found)));
        // TeX cannot start without the formats and indexes that its packages generate.
        if name == "texmf" {
            entries.extend(layer("/var/lib/texmf".into()));
        }
    }
    entries.into_iter().collect()
}

/// Whether a path, relative to the root, lies in one of the entries that [`open`] gives.
pub fn includes(path: &Path) -> bool {
    let in_public = |rest: &Path, pattern: &str| match pattern.strip_suffix('*') {
        Some(stem) => rest.as_os_str().as_bytes().starts_with(stem.as_bytes()),
        None => rest.starts_with(pattern),
    };
    SYSTEM.iter().any(|directory| path.starts_with(&directory[1..]))
        || path.strip_prefix("etc").is_ok_and(|rest| PUBLIC.iter().any(|pattern| in_public(rest, pattern)))
}

fn public_entry(pattern: &str, name: &[u8], found: &DirEntry) -> Option<Result<Entry>> {
    if let Some(stem) = pattern.strip_suffix('*') {
        return name.starts_with(stem.as_bytes()).then(|| layer(found.path()))?;
    }
    match pattern.as_bytes().strip_prefix(name)? {
        [] if found.file_type().ok()?.is_symlink() => link_or_layer(found.path()),
        [] | [b'/', ..] => layer(Path::new("/etc").join(pattern)),
        _ => None,
    }
}

/// A symlink into `/usr` stays one: programs read the time zone's name from it, for instance.
fn link_or_layer(path: PathBuf) -> Option<Result<Entry>> {
    match fs::read_link(&path) {
        Ok(target) if ["/usr", "usr", "../usr"].iter().any(|usr| target.starts_with(usr)) => {
            Some(Ok(Entry::Link { at: path, target }))
        }
        _ => layer(path),
    }
}

fn layer(at: PathBuf) -> Option<Result<Entry>> {
    match open_path(&at) {
        Ok(source) => Some(Ok(Entry::Layer { at, source })),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
            Some(Err(error).context(format_args!("cannot open {}", at.display())))
        }
        // This host lacks it, or keeps it private.
        Err(_) => None,
    }
}
