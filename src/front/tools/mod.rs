//! `--tool`: finds a program on the host, and the least of its installation that lets it run.
//!
//! Everything appears at its host path, which scripts and virtualenvs have built in. Nothing is
//! executed to find out, and no file of a project can point the search at anything but a program.

mod kinds;
mod managers;
mod mounting;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use self::kinds::Kind;
pub use self::mounting::mount;
use crate::error::Context;
use crate::policy::Access;
use crate::{Error, Result};

/// What the default view shows already.
const SYSTEM: [&str; 8] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc/alternatives"];
const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
/// Linux's own limits.
const MAX_LINKS: usize = 40;
const MAX_INTERPRETERS: usize = 4;

/// The surroundings in which the user typed the program's name.
pub struct Shell {
    pub cwd: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
}

/// What the tools add to a sandbox.
#[derive(Debug, Default)]
pub struct Tools {
    /// Host paths that are free of symlinks. No write to them is kept.
    pub layers: BTreeMap<PathBuf, Access>,
    /// Symlinks, and their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Empty, writable directories.
    pub scratch: BTreeSet<PathBuf>,
    /// Goes in front of the guest's `PATH`.
    pub path: Vec<PathBuf>,
    pub env: BTreeMap<&'static str, OsString>,
    /// A binary that is needed, and left to the default view.
    pub system_program: Option<PathBuf>,
    installations: BTreeSet<PathBuf>,
}

impl Shell {
    pub fn current() -> Self {
        Self {
            cwd: std::env::current_dir().unwrap_or_else(|_| "/".into()),
            env: std::env::vars_os().collect(),
        }
    }

    fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The directory that a variable names, or else `default` in the home directory.
    fn directory(&self, variable: &str, default: &str) -> Option<PathBuf> {
        let named = self.var(variable).map(|path| self.cwd.join(path));
        named.or_else(|| Some(Path::new(self.var("HOME")?).join(default)))?.canonicalize().ok()
    }

    /// The program that typing `name` would run, seen through the shims of version managers.
    fn find(&self, name: &Path) -> Result<PathBuf> {
        let is_path = name.as_os_str().as_bytes().contains(&b'/');
        let directories = if is_path {
            Vec::new()
        } else {
            std::env::split_paths(self.var("PATH").unwrap_or_default()).collect()
        };
        let candidates =
            directories.iter().map(|directory| directory.join(name)).chain(is_path.then(|| name.into()));
        for candidate in candidates.map(|path| self.cwd.join(path)).filter(|path| is_program(path)) {
            if let Some(program) = managers::see_through(&candidate, self)? {
                return Ok(program);
            }
        }
        Err(if !is_path {
            Error::new("there is no such program on PATH").mend("give its path")
        } else if self.cwd.join(name).exists() {
            Error::new("it is not a program")
                .mend("name an executable file, or a virtualenv's or toolchain's directory")
        } else {
            Error::new("there is no such file").mend("check the path")
        })
    }
}

impl Tools {
    pub fn resolve(programs: &[PathBuf], shell: &Shell) -> Result<Self> {
        let mut tools = Self::default();
        for typed in programs {
            tools.add(typed, shell).context(format_args!("--tool {}", typed.display()))?;
        }
        let layers: Vec<PathBuf> = tools.layers.keys().cloned().collect();
        let is_covered = |path: &Path| layers.iter().any(|layer| path != layer && path.starts_with(layer));
        tools.layers.retain(|path, _| !is_covered(path));
        tools.links.retain(|path, _| !is_covered(path));
        Ok(tools)
    }

    fn add(&mut self, typed: &Path, shell: &Shell) -> Result<()> {
        let found = shell.find(typed);
        let directory = shell.cwd.join(typed);
        if found.is_err() && Kind::of(&directory).is_some() {
            let prefix = self.follow(&directory)?;
            self.add_to_path(&prefix.join("bin"));
            return self.add_installation(&prefix, shell);
        }
        self.add_program(&found?, true, shell, 0)
    }

    fn add_program(&mut self, program: &Path, on_path: bool, shell: &Shell, depth: usize) -> Result<()> {
        let mut hop = program.to_owned();
        for count in 0..MAX_LINKS {
            let directory = self.follow(hop.parent().unwrap_or(&hop))?;
            hop = directory.join(hop.file_name().unwrap_or_default());
            if on_path && count == 0 {
                self.add_to_path(&directory);
            }
            if let Some(prefix) = directory.parent().filter(|_| directory.ends_with("bin")) {
                self.add_installation(prefix, shell)?;
            }
            let Ok(target) = fs::read_link(&hop) else { break };
            self.link(&hop, &target);
            hop = directory.join(target);
        }
        if is_system(&hop) && depth == 0 {
            self.system_program = Some(hop.clone());
        }
        // A script of a Node package needs the package, and the packages beside it.
        let packages = hop.ancestors().filter(|directory| directory.ends_with("node_modules")).last();
        self.show(packages.unwrap_or(&hop));
        let Some(interpreter) = interpreter(&hop).filter(|_| depth < MAX_INTERPRETERS) else { return Ok(()) };
        let beside =
            self.path.iter().map(|directory| directory.join(&interpreter)).find(|path| is_program(path));
        let found = shell.find(beside.as_ref().unwrap_or(&interpreter));
        let found = found.context(format_args!("its interpreter {}", interpreter.display()))?;
        self.add_program(&found, interpreter.is_relative(), shell, depth + 1)
    }

    /// Shows the parts of `prefix` that its kind needs, if it is an installation of a known kind.
    fn add_installation(&mut self, prefix: &Path, shell: &Shell) -> Result<()> {
        let Some(kind) = Kind::of(prefix) else { return Ok(()) };
        if !self.installations.insert(prefix.into()) {
            return Ok(());
        }
        // Other programs keep their keyrings and histories in the `share` of these.
        let is_home = |home: PathBuf| home.starts_with(prefix) || home.join(".local") == prefix;
        let is_shared = shell.directory("HOME", "").is_some_and(is_home);
        for part in kind.parts().filter(|part| !(is_shared && part.starts_with("share"))) {
            let path = prefix.join(part);
            match fs::read_link(&path) {
                Ok(target) => self.link(&path, &target),
                Err(_) if path.canonicalize().is_ok_and(|real| real == path) => self.show(&path),
                Err(_) => {}
            }
        }
        if let Some(variable) = kind.variable() {
            self.env.entry(variable).or_insert_with(|| prefix.into());
        }
        match kind {
            Kind::Virtualenv => self.add_base_interpreter(prefix, shell)?,
            Kind::Rust => self.add_crates(shell),
            _ => {}
        }
        Ok(())
    }

    fn add_base_interpreter(&mut self, virtualenv: &Path, shell: &Shell) -> Result<()> {
        let python = virtualenv.join("bin/python");
        if !is_program(&python) {
            return Err(
                Error::new("the virtualenv's base interpreter is gone").mend("make the virtualenv again")
            );
        }
        self.add_program(&python, false, shell, 0)?;
        // With `--copies`, only this leads to the standard library.
        let settings = read_start(&virtualenv.join("pyvenv.cfg"));
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        let home = pairs.find(|(key, _)| key.trim() == "home").map(|(_, home)| Path::new(home.trim()));
        let is_base = |base: &&Path| matches!(Kind::of(base), Some(Kind::Python | Kind::Conda));
        if let Some(base) = home.and_then(Path::parent).filter(|base| base.is_absolute()).filter(is_base) {
            let base = self.follow(base)?;
            self.add_installation(&base, shell)?;
        }
        Ok(())
    }

    /// Cargo gets the crates that were downloaded, in a home without its settings and tokens.
    fn add_crates(&mut self, shell: &Shell) {
        let Some(home) = shell.directory("CARGO_HOME", ".cargo").filter(|home| !is_system(home)) else {
            return;
        };
        let registry = home.join("registry");
        if registry.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            // Cargo unpacks a crate on first use.
            self.layers.insert(registry, Access::CopyOnWrite);
        }
        self.env.insert("CARGO_HOME", home.clone().into());
        self.scratch.insert(home);
    }

    /// Resolves a path, and keeps each symlink on the way so that it resolves in the sandbox too.
    fn follow(&mut self, path: &Path) -> Result<PathBuf> {
        path.canonicalize().context(path.display())?;
        let mut path = path.to_owned();
        'again: for _ in 0..=MAX_LINKS {
            let mut real = PathBuf::new();
            let mut rest = path.components();
            while let Some(component) = rest.next() {
                if component == Component::ParentDir {
                    real.pop();
                    continue;
                }
                real.push(component);
                if let Ok(target) = fs::read_link(&real) {
                    self.link(&real, &target);
                    path = real.with_file_name(target).join(rest);
                    continue 'again;
                }
            }
            return Ok(real);
        }
        Err(Error::new("too many levels of symbolic links"))
    }

    fn show(&mut self, path: &Path) {
        if !is_system(path) {
            self.layers.insert(path.into(), Access::ReadOnly);
        }
    }

    fn link(&mut self, path: &Path, target: &Path) {
        if !is_system(path) {
            self.links.insert(path.into(), target.into());
        }
    }

    fn add_to_path(&mut self, directory: &Path) {
        if !SYSTEM_PATH.iter().any(|known| directory == *known)
            && !self.path.iter().any(|known| known == directory)
        {
            self.path.push(directory.into());
        }
    }
}

fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// The start of a regular file as text, or nothing.
fn read_start(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(64 << 10).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into()
}

/// The program that a script's `#!` line names, directly or through `env`.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let start = read_start(script);
    let mut words = start.strip_prefix("#!")?.lines().next()?.split_whitespace();
    let first = Path::new(words.next()?);
    if !first.ends_with("env") {
        return Some(first.into());
    }
    words.find(|word| !word.starts_with('-') && !word.contains('=')).map(Into::into)
}
