//! Putting files into an open sandbox, and getting them out.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::error::Context;
use crate::protocol::{FileAnswer, FileRequest, Listed};
use crate::{Error, ErrorKind, Result, Sandbox};

const MAX_READ: u64 = 256 << 20;

/// A name in a directory of a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirEntry {
    /// Chosen by the guest: any bytes but `/` and NUL.
    pub name: OsString,
    /// What it is. Symlinks are not followed.
    pub kind: FileKind,
    /// In bytes.
    pub size: u64,
}

/// What a [`DirEntry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Folder,
    /// A symbolic link.
    Symlink,
    /// A FIFO, socket or device.
    Other,
}

/// Paths are the guest's, and relative ones start from the policy's working directory. They are looked up
/// inside the sandbox with the guest's rights, so a symlink that it made cannot lead to another host file.
///
/// ```
/// let sandbox = fumehood::Sandbox::new(&Default::default())?;
/// sandbox.write("data/in.txt", "b\na\n")?;
/// sandbox.command("sort").args(["data/in.txt", "-o", "data/out.txt"]).status()?;
/// assert_eq!(sandbox.read("data/out.txt")?, b"a\nb\n");
/// assert_eq!(sandbox.read_dir("data")?[1].name, "out.txt");
/// # Ok::<(), fumehood::Error>(())
/// ```
impl Sandbox {
    /// Opens a regular file for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<File> {
        self.regular_file(path.as_ref(), FileRequest::Open)
    }

    /// Creates or empties a file, makes its directories, and opens it for writing.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<File> {
        self.regular_file(path.as_ref(), FileRequest::Create)
    }

    /// The whole of a file of at most 256 MiB. For a larger one, use [`open`](Self::open).
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let file = self.open(path)?;
        let what = format_args!("cannot read {}", path.display());
        if file.metadata()?.len() > MAX_READ
            || file.take(MAX_READ + 1).read_to_end(&mut bytes).context(what)? as u64 > MAX_READ
        {
            return Err(Error::new(format_args!("{what}: it is larger than {} MiB", MAX_READ >> 20)));
        }
        Ok(bytes)
    }

    /// Replaces a file's contents, as [`create`](Self::create) does.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = path.as_ref();
        self.create(path)?
            .write_all(contents.as_ref())
            .context(format_args!("cannot write {}", path.display()))
    }

    /// Lists a directory of at most 100,000 names, with 4 MiB among them, sorted.
    pub fn read_dir(&self, path: impl AsRef<Path>) -> Result<Vec<DirEntry>> {
        let FileAnswer::Listing(listing) = self.ask(path.as_ref(), FileRequest::List)? else {
            return Err(wrong_answer());
        };
        let mut entries: Vec<_> = listing.into_iter().map(DirEntry::from_listed).collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn regular_file(&self, path: &Path, request: FileRequest) -> Result<File> {
        let FileAnswer::File(passed) = self.ask(path, request)? else { return Err(wrong_answer()) };
        let file = File::from(passed.0);
        if file.metadata()?.is_file() { Ok(file) } else { Err(wrong_answer()) }
    }

    fn ask(&self, path: &Path, request: FileRequest) -> Result<FileAnswer> {
        let errno = match self.remote.file(path.into(), request)? {
            FileAnswer::Refused { errno } => errno,
            answer => return Ok(answer),
        };
        let verb = match request {
            FileRequest::Open => "read",
            FileRequest::Create | FileRequest::CreatePrivate => "write",
            FileRequest::List => "list",
        };
        let reason = match errno {
            libc::ENXIO => Error::new("it is not a regular file"),
            libc::E2BIG => Error::new("it holds too many names"),
            _ => io::Error::from_raw_os_error(errno).into(),
        };
        let error = Error::new(format_args!("cannot {verb} {} in the sandbox: {reason}", path.display()));
        Err(if errno == libc::ENOENT { error.of_kind(ErrorKind::NotFound) } else { error })
    }
}

impl DirEntry {
    fn from_listed(listed: Listed) -> Self {
        let kind = match listed.mode & libc::S_IFMT {
            libc::S_IFREG => FileKind::File,
            libc::S_IFDIR => FileKind::Folder,
            libc::S_IFLNK => FileKind::Symlink,
            _ => FileKind::Other,
        };
        Self { name: listed.name, kind, size: listed.size }
    }
}

fn wrong_answer() -> Error {
    Error::new("the supervisor gave an answer that does not fit the question")
}
