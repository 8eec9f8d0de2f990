//! Rules about the source tree.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::in_repository;

/// A module may use only those before it.
const ORDER: &[&str] = &[
    "abi",
    "error",
    "logging",
    "table",
    "host",
    "audit",
    "policy",
    "wire",
    "filter",
    "vfs",
    "net",
    "task",
    "syscalls",
    "supervisor",
    "front",
    "api",
    "lab",
    "cli",
    "fuzzing",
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

fn module_of(path: &Path) -> &str {
    let top = path.strip_prefix(in_repository("src")).unwrap().iter().next().unwrap();
    top.to_str().unwrap().trim_end_matches(".rs")
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// The first name of each path that starts at `crate::`, those in a `crate::{…}` list included.
fn names_at_the_root(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for rest in code.split("crate::").skip(1) {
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

#[test]
fn a_module_uses_only_those_before_it() {
    assert_eq!(names_at_the_root("use crate::{a::{b, c}, d}; crate::e::f(g, h)"), ["a", "d", "", "e"]);
    let rank = |name: &str| ORDER.iter().position(|module| *module == name);
    let mut faults = Vec::new();
    for (path, code) in sources(&in_repository("src")) {
        let module = module_of(&path);
        if matches!(module, "lib" | "main") {
            continue;
        }
        let own = rank(module).unwrap_or_else(|| panic!("give `{module}` its place in ORDER"));
        let later = names_at_the_root(&code).into_iter().filter(|name| rank(name) > Some(own));
        faults.extend(later.map(|name| format!("{} uses {name}", path.display())));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn unsafe_code_stays_in_the_host_module() {
    let mut outside = sources(&in_repository("src"));
    outside.retain(|(path, code)| module_of(path) != "host" && words(code).any(|word| word == "unsafe"));
    assert!(outside.is_empty(), "{:#?}", outside.iter().map(|(path, _)| path).collect::<Vec<_>>());
}
