//! A temporary directory in which a test keeps its files and runs its commands.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Cmd, FUMEHOOD, compile, in_repository};

/// A directory that is removed when the test ends. It is handed to whichever user a command runs as.
pub struct Scratch(TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    /// An empty directory.
    pub fn new() -> Self {
        let parent = std::env::temp_dir().canonicalize().unwrap();
        let directory = tempfile::Builder::new().prefix("scratch-").tempdir_in(parent).unwrap();
        fs::set_permissions(directory.path(), Permissions::from_mode(0o755)).unwrap();
        Scratch(directory)
    }

    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The absolute path of `name`.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Makes a directory and its parents.
    pub fn mkdir(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// Writes a file, making its parents.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, contents).unwrap();
        path
    }

    /// Sets a file's mode.
    pub fn chmod(&self, name: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(self.join(name), Permissions::from_mode(mode)).unwrap();
    }

    /// A file's text.
    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.join(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// A JSON file's value.
    #[track_caller]
    pub fn json(&self, name: impl AsRef<Path>) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Copies a file of the checkout here, under its last component.
    pub fn copy(&self, source: impl AsRef<Path>) -> PathBuf {
        let source = in_repository(source);
        self.install(&source, source.file_name().unwrap())
    }

    /// Puts the program built from `tests/guests/NAME.c` here, under the last component of `name`.
    pub fn guest(&self, name: &str) -> PathBuf {
        self.install(&compile(name, &[]), Path::new(name).file_name().unwrap())
    }

    /// Copies `source` to `name`, with its mode.
    pub fn install(&self, source: &Path, name: impl AsRef<Path>) -> PathBuf {
        let path = self.join(name);
        self.mkdir(path.parent().unwrap());
        // Were this process to write a program, another test's fork could keep it open and busy (ETXTBSY).
        assert!(Command::new("cp").arg("--preserve=mode").arg(source).arg(&path).status().unwrap().success());
        path
    }

    /// `fumehood ARGS`, started in this directory.
    pub fn fumehood(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Cmd {
        // Whatever the umask was during the build, an imitated user must be able to execute it.
        if fs::metadata(FUMEHOOD).unwrap().mode() & 0o005 != 0o005 {
            fs::set_permissions(FUMEHOOD, Permissions::from_mode(0o755)).unwrap();
        }
        self.native(FUMEHOOD).args(args)
    }

    /// `fumehood run OPTIONS -- COMMAND`, started in this directory.
    pub fn run(
        &self,
        options: impl IntoIterator<Item: AsRef<OsStr>>,
        command: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Cmd {
        self.fumehood(["run"]).args(options).arg("--").args(command)
    }

    /// `fumehood run OPTIONS -- sh -c SCRIPT`, started in this directory.
    pub fn sh(&self, options: impl IntoIterator<Item: AsRef<OsStr>>, script: &str) -> Cmd {
        self.run(options, ["sh", "-c", script])
    }

    /// A program outside any sandbox, started in this directory.
    pub fn native(&self, program: impl AsRef<OsStr>) -> Cmd {
        Cmd::new(program.as_ref(), self.path())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // An ordinary user cannot empty a directory that a test has left without permissions.
        walk(self.path(), &|path, metadata| {
            if metadata.is_dir() {
                let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
            }
        });
    }
}

/// Makes `id` the user and group of everything in `directory`.
pub(super) fn hand_over(directory: &Path, id: u32) {
    walk(directory, &|path, metadata| {
        if metadata.uid() != id {
            lchown(path, Some(id), Some(id)).unwrap();
        }
    });
}

/// Visits parents before their children, and follows no symlink.
fn walk(path: &Path, visit: &impl Fn(&Path, &fs::Metadata)) {
    let Ok(metadata) = fs::symlink_metadata(path) else { return };
    visit(path, &metadata);
    if metadata.is_dir() {
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            walk(&entry.path(), visit);
        }
    }
}
