//! Version managers put a shim on `PATH`. This finds the program that the shim would run.
//!
//! A project's files choose only among the installed versions: never a path.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Shell, is_program, read_start};
use crate::{Error, Result};

/// `None` if the shim would pass the call on to the rest of `PATH`.
pub fn see_through(program: &Path, shell: &Shell) -> Result<Option<PathBuf>> {
    let (Some(directory), Some(name)) = (program.parent(), program.file_name()) else { return Ok(None) };
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    if identity(&directory.join("rustup")) == identity(program) {
        return rustup(name, shell).map(Some);
    }
    let root =
        directory.parent().filter(|_| directory.ends_with("shims") && read_start(program).starts_with("#!"));
    let Some(root) = root else { return Ok(Some(program.into())) };
    let script = read_start(program);
    if script.contains("PYENV_ROOT") {
        pyenv(root, name, shell, "PYENV_VERSION", ".python-version")
    } else if script.contains("RBENV_ROOT") {
        pyenv(root, name, shell, "RBENV_VERSION", ".ruby-version")
    } else if script.contains("NODENV_ROOT") {
        pyenv(root, name, shell, "NODENV_VERSION", ".node-version")
    } else {
        Err(Error::new(format_args!("{} is a version manager's shim", program.display()))
            .mend("give the path of the program that it runs"))
    }
}

/// pyenv, and the managers that share its layout.
fn pyenv(root: &Path, name: &OsStr, shell: &Shell, variable: &str, file: &str) -> Result<Option<PathBuf>> {
    let chosen = match shell.var(variable) {
        Some(versions) => versions.to_string_lossy().replace(':', "\n"),
        None => {
            let local =
                shell.cwd.ancestors().map(|directory| directory.join(file)).find(|path| path.is_file());
            read_start(&local.unwrap_or_else(|| root.join("version")))
        }
    };
    let versions = chosen.lines().filter_map(|line| line.split_whitespace().next());
    for version in versions.filter(|version| !version.starts_with('#') && *version != "system") {
        let program = installed(&root.join("versions"), version, '.')?.join("bin").join(name);
        if is_program(&program) {
            return Ok(Some(program));
        }
    }
    Ok(None)
}

fn rustup(name: &OsStr, shell: &Shell) -> Result<PathBuf> {
    let none = || Error::new("rustup has no toolchain chosen").mend("run `rustup default stable`");
    let home = shell.directory("RUSTUP_HOME", ".rustup").ok_or_else(none)?;
    let settings = read_start(&home.join("settings.toml")).parse::<toml::Table>().unwrap_or_default();
    let text = |value: Option<&toml::Value>| Some(value?.as_str()?.to_owned());
    let chosen_in = |directory: &Path| {
        let overridden = directory.to_str().and_then(|directory| settings.get("overrides")?.get(directory));
        text(overridden).or_else(|| {
            let files =
                ["rust-toolchain", "rust-toolchain.toml"].map(|file| read_start(&directory.join(file)));
            let file = files.into_iter().find(|file| !file.trim().is_empty())?;
            match file.parse::<toml::Table>() {
                Ok(table) => text(table.get("toolchain")?.get("channel")),
                Err(_) => Some(file.trim().to_owned()),
            }
        })
    };
    let chosen = shell.var("RUSTUP_TOOLCHAIN").map(|chosen| chosen.to_string_lossy().into_owned());
    let chosen = chosen.or_else(|| shell.cwd.ancestors().find_map(chosen_in));
    let chosen = chosen.or_else(|| text(settings.get("default_toolchain"))).ok_or_else(none)?;
    let toolchains = home.join("toolchains");
    let toolchain = installed(&toolchains, &format!("{chosen}-{}", std::env::consts::ARCH), '-')
        .or_else(|_| installed(&toolchains, &chosen, '.'))?;
    let program = toolchain.join("bin").join(name);
    if !is_program(&program) {
        return Err(
            Error::new(format_args!("the toolchain {chosen} has no such program")).mend("try --tool cargo")
        );
    }
    Ok(program)
}

/// The entry of `directory` named `version`, or else the latest that goes on with `separator`.
fn installed(directory: &Path, version: &str, separator: char) -> Result<PathBuf> {
    let names = directory
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    let fits = |name: &String| {
        name.strip_prefix(version).is_some_and(|rest| rest.is_empty() || rest.starts_with(separator))
    };
    let numbers =
        |name: &str| name.split(['.', '-']).map(|part| part.parse::<u32>().ok()).collect::<Vec<_>>();
    let best = names.filter(fits).max_by_key(|name| (name == version, numbers(name)));
    best.map(|name| directory.join(name)).ok_or_else(|| {
        Error::new(format_args!(
            "version {version:.60} is chosen here, and is not in {}",
            directory.display()
        ))
        .mend("install it, or give the program's path")
    })
}
