//! Patterns over guest paths. `*` stays within one name, and `**` crosses directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{Glob, GlobBuilder, GlobSet};

use crate::error::Context;
use crate::{Error, Result};

const LONGEST_PATTERN: usize = 4096;
/// Braces nest, and the matcher's compiler recurses into them.
const MOST_BRACES: usize = 32;

/// The guest paths that do not exist.
#[derive(Clone, Debug)]
pub struct Hidden(Globs);

impl Hidden {
    pub fn new(patterns: &[String]) -> Result<Self> {
        Globs::new(patterns, hidden).map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this very path is hidden. Its ancestors are not tried: a walk asks at every step.
    pub fn matches(&self, absolute_guest_path: &[u8]) -> bool {
        self.0.matches(absolute_guest_path)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Globs(GlobSet);

impl Globs {
    pub fn new(patterns: &[String], parse: fn(&str) -> Result<Glob>) -> Result<Self> {
        let globs = patterns.iter().map(|pattern| parse(pattern)).collect::<Result<Vec<_>>>()?;
        GlobSet::new(globs).map(Self).context("the patterns cannot be compiled")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        !self.is_empty() && self.0.is_match(OsStr::from_bytes(path))
    }
}

/// A pattern that matches at any depth, unless it starts with `/` or with `./`, which is `/work`.
pub fn hidden(pattern: &str) -> Result<Glob> {
    let names: Vec<_> = pattern.split('/').filter(|name| !["", "."].contains(name)).collect();
    if names.is_empty() || names.contains(&"..") {
        return Err(Error::new(format_args!("the pattern `{pattern}` can match nothing"))
            .mend("give a name such as .env, or a guest path without `..`"));
    }
    let anchor = match pattern.split('/').next() {
        Some("") => "",
        Some(".") => "/work",
        _ => "**",
    };
    compile(pattern, &format!("{anchor}/{}", names.join("/")))
}

/// A pattern for programs. A bare name is refused, since the guest can give any file that name.
pub fn program(pattern: &str) -> Result<Glob> {
    if !pattern.starts_with('/') && !pattern.starts_with("**") {
        return Err(Error::new(format_args!("the program `{pattern}` is not an absolute guest path"))
            .mend("write it like /usr/bin/python3*"));
    }
    compile(pattern, pattern)
}

/// The leading names of a pattern that have no wildcard, if there are any.
pub fn stem(pattern: &str) -> Option<String> {
    let names = pattern.split('/').take_while(|name| !name.contains(['*', '?', '[', '{', '\\']));
    Some(names.collect::<Vec<_>>().join("/")).filter(|stem| !stem.is_empty())
}

/// The pattern that matches this path. A byte that is not UTF-8 cannot be written, so any stands for it.
pub fn literal_pattern(path: &[u8]) -> String {
    let chunk = |chunk: std::str::Utf8Chunk| {
        globset::escape(chunk.valid()).replace('\\', r"\\") + &"?".repeat(chunk.invalid().len())
    };
    path.utf8_chunks().map(chunk).collect()
}

fn compile(typed: &str, pattern: &str) -> Result<Glob> {
    if pattern.len() > LONGEST_PATTERN || pattern.matches('{').count() > MOST_BRACES {
        return Err(Error::new(format_args!(
            "a pattern may have {LONGEST_PATTERN} bytes and {MOST_BRACES} pairs of braces at most"
        )));
    }
    let built = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
    built.map_err(|error| Error::new(format_args!("the pattern `{typed}` is malformed: {}", error.kind())))
}
