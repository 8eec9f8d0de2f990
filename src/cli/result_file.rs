//! The file of `--result`, which is never seen half written.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::error::Context;
use crate::front::record::Record;
use crate::{Error, Result, Status};

/// The place is fixed before the guest runs, so that a symlink made through `--rw` cannot move it.
pub struct ResultFile {
    path: PathBuf,
    place: Place,
}

enum Place {
    Entry {
        directory: File,
        name: OsString,
    },
    /// A pipe, a device or an open descriptor such as `/dev/stderr`.
    Stream(File),
}

impl ResultFile {
    /// Leaves a result that is true if this process is killed, and so finds out early if none can be written.
    pub fn create(path: &Path) -> Result<Self> {
        let place = Place::of(path).context(format_args!("cannot write the result to {}", path.display()))?;
        let file = Self { path: path.into(), place };
        if let Place::Entry { .. } = file.place {
            file.write(Err(&Error::new("the run has not ended, or fumehood was killed")))?;
        }
        Ok(file)
    }

    pub fn write(&self, ending: Result<&Status, &Error>) -> Result<()> {
        self.place
            .write(&Record::of(ending))
            .context(format_args!("cannot write the result to {}", self.path.display()))
    }
}

impl Place {
    fn of(path: &Path) -> io::Result<Self> {
        let is_descriptor =
            ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"].iter().any(|start| path.starts_with(start));
        if is_descriptor || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
            return OpenOptions::new().append(true).open(path).map(Self::Stream);
        }
        // A symlink in its place is replaced, not followed: an earlier guest may have left it.
        let path = std::path::absolute(path)?;
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
        let directory =
            OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(directory)?;
        Ok(Self::Entry { directory, name: name.into() })
    }

    fn write(&self, record: &Record) -> io::Result<()> {
        let line = serde_json::to_string(record)? + "\n";
        match self {
            Self::Stream(file) => (&*file).write_all(line.as_bytes()),
            Self::Entry { directory, name } => {
                let unguessable = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
                let draft = format!(".fumehood-{unguessable:016x}");
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let mut file =
                    File::from(openat(directory, &*draft, flags, Mode::from_bits_truncate(0o666))?);
                let written = file
                    .write_all(line.as_bytes())
                    .and_then(|()| Ok(renameat(directory, &*draft, directory, &**name)?));
                if written.is_err() {
                    let _ = unlinkat(directory, &*draft, UnlinkatFlags::NoRemoveDir);
                }
                written
            }
        }
    }
}

/// Records `error` for a command line that could not be parsed, if it asks for a result all the same.
pub fn salvage(error: &Error) {
    let mut words = std::env::args_os().take_while(|word| word != "--");
    while let Some(word) = words.next() {
        let path = match word.to_str() {
            Some("--result") => words.next().filter(|next| !next.as_encoded_bytes().starts_with(b"-")),
            Some(word) => word.strip_prefix("--result=").map(OsString::from),
            None => None,
        };
        if let Some(path) = path {
            let _ = ResultFile::create(path.as_ref()).and_then(|file| file.write(Err(error)));
        }
    }
}
