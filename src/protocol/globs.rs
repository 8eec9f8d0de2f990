//! Matches guest paths against patterns. `*` stays within one name, and `**` crosses directories.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{Glob, GlobBuilder, GlobSet};

#[derive(Clone, Debug, Default)]
pub struct Globs(GlobSet);

impl Globs {
    /// Each pattern covers a whole absolute path. An error is a line for the user.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Self::parse(pattern)).collect();
        globs
            .and_then(GlobSet::new)
            .map(Self)
            .map_err(|error| format!("the patterns cannot be compiled: {error}"))
    }

    pub fn parse(pattern: &str) -> Result<Glob, globset::Error> {
        GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this very path matches. Its ancestors are not tried: a walk asks at every step.
    pub fn matches(&self, absolute_path: &[u8]) -> bool {
        !self.is_empty() && self.0.is_match(OsStr::from_bytes(absolute_path))
    }
}
