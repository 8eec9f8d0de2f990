//! Keeps together the functions that every run executes. Scattered, they cost a start about a hundred page faults.
//!
//! `scripts/order-functions.py` writes the list. A name that no longer matches only leaves its function where it was.

use std::path::Path;
use std::{env, fs};

const SYMBOLS: &str = include_str!("hot-functions.txt");

/// Does nothing if the user has chosen a linker, since gold and mold refuse such a script.
pub fn arrange() {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_own_linker = env::var_os("RUSTC_LINKER").is_some() || flags.contains("link");
    if has_own_linker || !env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        return;
    }
    // A symbol ends in a hash, which another compiler changes. Without it, the name also matches instances of a
    // generic function that are not executed, so those patterns come last.
    let unhashed = SYMBOLS.lines().filter_map(|symbol| Some(format!("{}17h*", symbol.rsplit_once("17h")?.0)));
    let names = SYMBOLS.lines().map(String::from).chain(unhashed);
    let inputs: String = names.map(|name| format!("*(.text.{name} .text.unlikely.{name})\n")).collect();
    let script = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("order.ld");
    fs::write(&script, format!("SECTIONS {{ .text.hot : {{\n{inputs}}} }} INSERT BEFORE .text;\n"))
        .expect("OUT_DIR can be written");
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
}
