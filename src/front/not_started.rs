//! Says why a command never ran, and what would let it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::protocol::NotStarted;
use crate::{Error, ErrorKind};

/// With `has_image`, the host's programs would be of no use.
pub fn explain(why: &NotStarted, program: &OsStr, cwd: &Path, has_image: bool) -> Error {
    let name = program.display();
    match why {
        NotStarted::Cwd { errno } => {
            Error::new(format_args!("cannot enter {} in the sandbox: {}", cwd.display(), reason(*errno)))
                .mend("mount a directory there, or give another --cwd")
        }
        NotStarted::Exec { errno, interpreter } => {
            let error = match (*errno, interpreter) {
                (libc::ENOENT, Some(interpreter)) if !has_image => missing_interpreter(program, interpreter),
                (errno, Some(interpreter)) => Error::new(format_args!(
                    "{name}: its interpreter {}: {}",
                    interpreter.display(),
                    reason(errno)
                )),
                (libc::ENOENT, None) if has_image && on_host_path(program).is_some() => {
                    Error::new(format_args!("{name}: command not found in the image"))
                }
                (libc::ENOENT, None) => missing_program(program),
                (errno @ libc::EACCES, None) => Error::new(format_args!("{name}: {}", reason(errno)))
                    .mend("it must be an executable file (chmod +x), or name its interpreter first"),
                (errno @ libc::ENOEXEC, None) => {
                    Error::new(format_args!("{name}: {}", reason(errno))).mend(format!(
                        "it must be an {} program, or a script that starts with #!",
                        crate::kernel::arch::NAME
                    ))
                }
                (errno @ libc::EAGAIN, None) => Error::new(format_args!("{name}: {}", reason(errno)))
                    .mend("the sandbox has as many processes as --pids allows"),
                (errno @ libc::E2BIG, None) => Error::new(format_args!("{name}: {}", reason(errno)))
                    .mend("one argument may have 128 KiB, so put long code in a file"),
                (errno, None) => Error::new(format_args!("{name}: {}", reason(errno))),
            };
            error.of_kind(if *errno == libc::ENOENT { ErrorKind::NotFound } else { ErrorKind::NotExecutable })
        }
    }
}

fn reason(errno: i32) -> Error {
    io::Error::from_raw_os_error(errno).into()
}

fn missing_program(program: &OsStr) -> Error {
    let name = program.display();
    let has_slash = program.as_bytes().contains(&b'/');
    let outside = |path: &Path| {
        Error::new(format_args!("{name}: not found in the sandbox, though the host has {}", path.display()))
    };
    let missing = Error::new(format_args!("{name}: command not found"));
    if has_slash && Path::new(program).is_file() {
        let top =
            Path::new(program).iter().find(|part| *part != ".").filter(|top| *top != "/" && *top != "..");
        outside(program.as_ref()).mend(match top {
            Some(top) => format!("add --ro {}", top.display()),
            None => format!("add --tool {name} or --ro {name}"),
        })
    } else if let Some(path) = on_host_path(program).filter(|_| !has_slash) {
        outside(&path).mend(format_args!("add --tool {name}"))
    } else if Path::new(program).is_file() {
        missing.mend(format_args!("to run the file in this directory, use --ro {name} -- ./{name}"))
    } else if program.as_bytes().contains(&b' ') {
        missing.mend("give each word as an argument of its own, or use sh -c")
    } else {
        missing
    }
}

fn missing_interpreter(program: &OsStr, interpreter: &OsStr) -> Error {
    let (name, needed) = (program.display(), interpreter.display());
    let error = Error::new(format_args!("{name}: its interpreter {needed} is not in the sandbox"));
    if interpreter.as_bytes().ends_with(b"\r") {
        error.mend("save the script with Unix line endings")
    } else if Path::new(interpreter).is_file() {
        error.mend(format_args!("add --tool {needed}"))
    } else {
        error
    }
}

fn on_host_path(program: &OsStr) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}
