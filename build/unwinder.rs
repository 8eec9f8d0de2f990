//! Links the unwinder into the command, which otherwise loads a library for it, twice for each sandbox.

use std::env;
use std::path::Path;
use std::process::Command;

/// Does nothing if the linker has no static one.
pub fn link_statically() {
    let linker = env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into());
    let Ok(answer) = Command::new(linker).arg("-print-file-name=libgcc_eh.a").output() else { return };
    let answer = String::from_utf8_lossy(&answer.stdout);
    let archive = Path::new(answer.trim());
    let is_linked_already = env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static"));
    let is_gnu = env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu");
    if archive.is_absolute() && is_gnu && !is_linked_already {
        println!("cargo::rustc-link-arg-bins=-Wl,--whole-archive,{},--no-whole-archive", archive.display());
    }
}
