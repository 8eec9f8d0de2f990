//! Compiles the C programs in `tests/guests/`, each once.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::in_repository;

/// The program built from `tests/guests/NAME.c` with extra `flags`, such as `-static`.
pub fn compile(name: &str, flags: &[&str]) -> PathBuf {
    if let Some(program) = compiled_elsewhere(name, flags) {
        return program;
    }
    let directory = in_repository("tests/guests");
    let source = directory.join(format!("{name}.c"));
    let cached = format!("{}-{:016x}", name.replace('/', "-"), fingerprint(&directory, &source, flags));
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(cached);

    // Tests in other threads and processes wait here for the one that compiles.
    let lock = File::create(program.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !program.exists() {
        let partial = program.with_extension("partial");
        let mut cc = Command::new("cc");
        cc.args(["-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-pthread", "-I"]).arg(&directory);
        let output = cc.arg(&source).args(flags).arg("-o").arg(&partial).output().expect("the tests need cc");
        assert!(
            output.status.success(),
            "cannot compile {name}:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        fs::set_permissions(&partial, Permissions::from_mode(0o755)).unwrap();
        fs::rename(&partial, &program).unwrap();
    }
    program
}

/// `scripts/test-on-aarch64` compiles most guests on the host, since an emulated compiler is slow.
fn compiled_elsewhere(name: &str, flags: &[&str]) -> Option<PathBuf> {
    let directory = PathBuf::from(std::env::var_os("COMPILED_GUESTS")?);
    Some(directory.join(name.to_owned() + &flags.concat())).filter(|program| program.exists())
}

/// Changes whenever the source, a shared header or the flags do.
fn fingerprint(directory: &Path, source: &Path, flags: &[&str]) -> u64 {
    let mut inputs: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    inputs.retain(|path| path.extension().is_some_and(|extension| extension == "h"));
    inputs.sort();
    inputs.push(source.to_owned());

    let mut hasher = DefaultHasher::new();
    flags.hash(&mut hasher);
    for input in inputs {
        fs::read(&input).unwrap_or_else(|error| panic!("{}: {error}", input.display())).hash(&mut hasher);
    }
    hasher.finish()
}
