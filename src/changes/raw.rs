//! `diff --raw`: a patch that `git apply` carries out whole.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::diff::{Pair, Review, counted, states, write_header, write_text};
use super::disk::shown;
use super::format::State;
use super::git::{self, AllowList, Repository};
use super::patch::{MAX_TEXT, Page, is_binary};
use crate::error::Context;
use crate::{Error, Result};

/// `git apply` takes no longer patch than this, and holds each file in memory.
const MAX_FILE: u64 = 1 << 30;

pub struct RawPatch<'a> {
    review: Review<'a>,
    pairs: Vec<Pair<'a>>,
    sha256: bool,
}

impl<'a> RawPatch<'a> {
    /// Checks all that the patch needs, since git would apply one that broke off between two files.
    pub fn new(mut review: Review<'a>) -> Result<Self> {
        let mend = |error: Error| error.mend("leave it out with --exclude");
        if let Some(line) = review.unsaved_lines().next() {
            return Err(mend(Error::new(line)));
        }
        // Git reads paths from the top of the repository, wherever it runs.
        let is_on_host =
            review.saved.mounts.iter().all(|mount| mount.base.is_none() || mount.changes.is_empty());
        let repository = Repository::containing(&review.root).filter(|_| is_on_host);
        let sha256 = repository.as_ref().is_some_and(Repository::uses_sha256);
        review.root = repository.map_or(review.root, |repository| repository.top);
        review.omitted = in_git_directories(&review);
        let mut pairs = review.pairs();
        pairs.retain(|pair| !is_same_to_git(pair));
        let patch = Self { review, pairs, sha256 };
        patch.pairs.iter().try_for_each(|pair| patch.versions(pair).map(drop)).map_err(mend)?;
        Ok(patch)
    }

    /// Where the patch applies, and what it lacks.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.review.notes();
        let lacking = [
            (self.review.omitted.len(), "in git directories"),
            (self.review.directory_lines().len(), "to empty directories or their modes"),
        ];
        for (count, what) in lacking.into_iter().filter(|(count, _)| *count > 0) {
            notes.push(format!(
                "git cannot apply {} {what}; use `fumehood apply`",
                counted(count as u64, "change")
            ));
        }
        notes
    }

    pub fn write(&self, page: &mut Page) -> io::Result<()> {
        self.review.directory_lines().into_iter().try_for_each(|line| page.line("", line))?;
        for pair in &self.pairs {
            let versions = self.versions(pair).map_err(io::Error::other)?;
            write_header(page, pair, git_mode)?;
            let versions = versions.each_ref().map(Option::as_deref);
            if versions.iter().flatten().any(|bytes| bytes.len() as u64 > MAX_TEXT || is_binary(bytes)) {
                git::write_binary_patch(page.out, versions, self.sha256)?;
            } else {
                write_text(page, pair, versions.map(Option::unwrap_or_default))?;
            }
        }
        Ok(())
    }

    /// The old and new contents, or neither if they are the same.
    fn versions(&self, pair: &Pair) -> Result<[Option<Vec<u8>>; 2]> {
        if has_same_contents(pair) {
            return Ok([None, None]);
        }
        let read = |side: &Option<(PathBuf, &State)>, is_former: bool| {
            let Some((name, state)) = side else { return Ok(None) };
            let (saved, host) = (self.review.saved, self.review.root.join(name));
            let bytes = match state {
                State::Symlink { target } => Ok(target.as_os_str().as_bytes().into()),
                _ if state.size() > MAX_FILE => Err(io::Error::other("it is over a patch's limit of 1 GiB")),
                _ if is_former => saved.read_former(state, &host),
                _ => saved.read(state),
            };
            bytes.map(Some).context(shown(&host))
        };
        Ok([read(&pair.0, true)?, read(&pair.1, false)?])
    }
}

/// The host paths that git refuses to patch, and those that `apply` would leave out.
fn in_git_directories(review: &Review) -> HashSet<PathBuf> {
    let mut omitted = HashSet::new();
    for mount in &review.saved.mounts {
        let mut allow_list = AllowList::new(&mount.host);
        for change in review.changes(mount) {
            let path = mount.host.join(&change.path);
            if path.iter().any(git::is_dot_git) || !allow_list.allows(&path, change.after.as_ref().into()) {
                omitted.insert(path);
            }
        }
    }
    omitted
}

fn has_same_contents(pair: &Pair) -> bool {
    let [before, after] = states(pair).map(|state| state.and_then(State::digest));
    before.is_some() && before == after
}

/// Git rejects the patch of a file that changes nothing.
fn is_same_to_git(pair: &Pair) -> bool {
    let (Some(old), Some(new)) = pair else { return false };
    old.0 == new.0 && git_mode(old.1) == git_mode(new.1) && has_same_contents(pair)
}

/// Of a file's permissions, git knows only whether its owner may execute it.
fn git_mode(state: &State) -> u32 {
    match state {
        State::File { mode, .. } => libc::S_IFREG | if mode & 0o100 == 0 { 0o644 } else { 0o755 },
        _ => libc::S_IFLNK,
    }
}
