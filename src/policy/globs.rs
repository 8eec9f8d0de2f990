//! Checks the patterns that users write over guest paths, and turns them into those that [`Globs`] takes.

use crate::protocol::Globs;
use crate::{Error, Result};

const LONGEST_PATTERN: usize = 4096;
/// Braces nest, and the matcher's compiler recurses into them.
const MOST_BRACES: usize = 32;

/// The guest paths that do not exist.
#[derive(Clone, Debug)]
pub struct Hidden(Globs);

impl Hidden {
    pub fn new(patterns: &[String]) -> Result<Self> {
        Globs::new(&each(patterns, hidden)?).map(Self).map_err(Error::new)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this very path is hidden. Its ancestors are not tried.
    pub fn matches(&self, absolute_guest_path: &[u8]) -> bool {
        self.0.matches(absolute_guest_path)
    }
}

pub fn each(patterns: &[String], read: fn(&str) -> Result<String>) -> Result<Vec<String>> {
    patterns.iter().map(|pattern| read(pattern)).collect()
}

/// A pattern that matches at any depth, unless it starts with `/` or with `./`, which is `/work`.
pub fn hidden(pattern: &str) -> Result<String> {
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
    checked(pattern, &format!("{anchor}/{}", names.join("/")))
}

/// A pattern for programs. A bare name is refused, since the guest can give any file that name.
pub fn program(pattern: &str) -> Result<String> {
    if !pattern.starts_with('/') && !pattern.starts_with("**") {
        return Err(Error::new(format_args!("the program `{pattern}` is not an absolute guest path"))
            .mend("write it like /usr/bin/python3*"));
    }
    checked(pattern, pattern)
}

/// The pattern that matches this path. A byte that is not UTF-8 cannot be written, so `?` stands for it.
pub fn literal_pattern(path: &[u8]) -> String {
    let chunk = |chunk: std::str::Utf8Chunk| {
        globset::escape(chunk.valid()).replace('\\', r"\\") + &"?".repeat(chunk.invalid().len())
    };
    path.utf8_chunks().map(chunk).collect()
}

fn checked(typed: &str, pattern: &str) -> Result<String> {
    if pattern.len() > LONGEST_PATTERN || pattern.matches('{').count() > MOST_BRACES {
        return Err(Error::new(format_args!(
            "a pattern may have {LONGEST_PATTERN} bytes and {MOST_BRACES} pairs of braces at most"
        )));
    }
    match Globs::parse(pattern) {
        Ok(_) => Ok(pattern.to_owned()),
        Err(error) => Err(Error::new(format_args!("the pattern `{typed}` is malformed: {}", error.kind()))),
    }
}
