//! Rules about the source tree.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::in_repository;

/// A module may use only those before it.
const ORDER: &[&str] = &[
    "kernel::arch",
    "kernel::abi",
    "kernel::logging",
    "kernel::table",
    "host",
    "protocol",
    "kernel::decode",
    "kernel::rules",
    "kernel::filter",
    "kernel::sync",
    "kernel::counter",
    "kernel::placement",
    "kernel::liveness",
    "kernel::vfs",
    "kernel::ipc",
    "kernel::fs",
    "kernel::net",
    "kernel::task",
    "kernel::syscalls",
    "kernel::supervisor",
    "kernel::tracer",
    "kernel::start",
    "error",
    "audit",
    "policy",
    "confinement",
    "gateway",
    "searcher",
    "changes",
    "image",
    "report",
    "front",
    "api",
    "lab",
    "cli",
    "fuzzing",
];

/// The modules that hold all that runs in the supervisor.
const SUPERVISOR: &[&str] = &["host", "kernel", "protocol"];

/// The dependencies that they may name, outside their tests.
const SUPERVISOR_CRATES: &[&str] = &[
    "bitflags",
    "globset",
    "ipnet",
    "landlock",
    "libc",
    "nix",
    "parking_lot",
    "procfs",
    "seccompiler",
    "serde",
    "serde_json",
    "syscalls",
    "tracing",
    "tracing_subscriber",
    "zerocopy",
];

/// Each Rust file under `path`, without its comments.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    vec![(path.to_owned(), code.join("\n"))]
}

/// The top-level module of a file or, under `kernel`, the one below that.
fn module_of(path: &Path) -> String {
    let below = path.strip_prefix(in_repository("src")).unwrap().with_extension("");
    let depth = if below.starts_with("kernel") { 2 } else { 1 };
    below.iter().take(depth).map(|name| name.to_str().unwrap()).collect::<Vec<_>>().join("::")
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// The first name after each `prefix`, those in a `prefix{…}` list included.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            if depth == 1 && matches!(c, '{' | ',') {
                names.extend(words(rest[at + 1..].trim_start()).next());
            } else if depth == 0 {
                break;
            }
        }
        names.extend(words(rest).next());
    }
    names
}

fn modules_used(code: &str) -> impl Iterator<Item = String> {
    let in_kernel = names_after("crate::kernel::", code).into_iter().map(|name| format!("kernel::{name}"));
    names_after("crate::", code).into_iter().map(str::to_owned).chain(in_kernel)
}

#[test]
fn a_module_uses_only_those_before_it() {
    assert_eq!(names_after("crate::", "use crate::{a::{b, c}, d}; crate::e::f(g, h)"), ["a", "d", "", "e"]);
    let rank = |name: &str| ORDER.iter().position(|module| *module == name);
    let mut faults = Vec::new();
    for (path, code) in sources(&in_repository("src")) {
        let module = module_of(&path);
        if matches!(&*module, "lib" | "main" | "kernel::mod") {
            continue;
        }
        let own = rank(&module).unwrap_or_else(|| panic!("give `{module}` its place in ORDER"));
        let later = modules_used(&code).filter(|name| rank(name) > Some(own));
        faults.extend(later.map(|name| format!("{} uses {name}", path.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

fn supervisor_sources() -> impl Iterator<Item = (PathBuf, String)> {
    SUPERVISOR.iter().flat_map(|module| sources(&in_repository("src").join(module)))
}

/// Unlike the order above, this also catches what the crate's root exports, such as `crate::Policy`.
#[test]
fn the_supervisor_names_nothing_of_the_front() {
    for (path, code) in supervisor_sources() {
        for name in names_after("crate::", &code) {
            assert!(name.is_empty() || SUPERVISOR.contains(&name), "{} uses crate::{name}", path.display());
        }
    }
}

#[test]
fn the_supervisor_names_only_the_listed_crates() {
    let manifest: toml::Table = fs::read_to_string(in_repository("Cargo.toml")).unwrap().parse().unwrap();
    let dependencies = manifest["dependencies"].as_table().unwrap().keys().map(|name| name.replace('-', "_"));
    let mut named = BTreeSet::new();
    for (_, code) in supervisor_sources()
        .filter(|(path, _)| !path.iter().any(|part| part == "tests" || part == "tests.rs"))
    {
        let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let path_heads = code.split("::").filter_map(|before| words(before).last());
        named.extend(path_heads.chain(names_after("use ", code)).map(str::to_owned));
    }
    let used: BTreeSet<_> = dependencies.filter(|name| named.contains(name)).collect();
    assert_eq!(Vec::from_iter(used), SUPERVISOR_CRATES);
}

#[test]
fn unsafe_code_stays_in_the_host_module() {
    let mut outside = sources(&in_repository("src"));
    outside.retain(|(path, code)| module_of(path) != "host" && words(code).any(|word| word == "unsafe"));
    assert!(outside.is_empty(), "{:#?}", outside.iter().map(|(path, _)| path).collect::<Vec<_>>());
}
