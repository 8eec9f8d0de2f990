//! Finds the changes that git would ignore.
//!
//! The patterns are those from before the run, so that a guest cannot hide a change from review by adding one.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::index::Staged;
use super::repository::{Repository, read};
use crate::changes::format::{Change, State, is_directory};
use crate::changes::patch::MAX_TEXT;
use crate::changes::saved::Saved;

/// What decides about the names in one directory.
#[derive(Clone, Default)]
struct Scope {
    /// The last one that matches decides.
    patterns: Vec<Rc<Gitignore>>,
    /// The files in the host's index or the guest's, and the directories above them. Git never ignores these.
    tracked: Rc<HashSet<PathBuf>>,
    /// The directory is ignored, and so is all that is in it.
    is_ignored: bool,
}

struct Scopes<'a> {
    saved: &'a Saved,
    /// By host path.
    changes: &'a HashMap<PathBuf, &'a Change>,
    /// Nothing above this directory counts.
    top: PathBuf,
    known: HashMap<PathBuf, Scope>,
}

/// The host paths of the changes that are ignored both as they were and as they have become.
pub fn ignored_changes(saved: &Saved) -> HashSet<PathBuf> {
    let by_mount =
        saved.mounts.iter().map(|mount| mount.changes.iter().map(|one| (mount.host.join(&one.path), one)));
    let changes = &by_mount.flatten().collect();
    let mut ignored = HashSet::new();
    for mount in saved.mounts.iter().filter(|mount| mount.base.is_none()) {
        let top = Repository::containing(&mount.host).map_or(mount.host.clone(), |repository| repository.top);
        let mut scopes = Scopes { saved, changes, top, known: HashMap::new() };
        for Change { path, before, after, .. } in &mount.changes {
            let path = mount.host.join(path);
            let scope = scopes.of(path.parent().unwrap_or(&path));
            let mut states = [before, after].into_iter().flatten();
            if !scope.tracked.contains(&path)
                && states.all(|state| scope.matches(&path, is_directory(Some(state))))
            {
                ignored.insert(path);
            }
        }
    }
    ignored
}

impl Scope {
    fn matches(&self, path: &Path, is_directory: bool) -> bool {
        let mut verdicts = self.patterns.iter().rev().map(|patterns| patterns.matched(path, is_directory));
        let verdict = verdicts.find(|verdict| !verdict.is_none()).filter(|_| !path.ends_with(".git"));
        self.is_ignored || verdict.is_some_and(|verdict| verdict.is_ignore())
    }

    /// Git too skips a pattern that it cannot understand.
    fn add_patterns(&mut self, directory: &Path, text: Option<Vec<u8>>) {
        let Some(text) = text else { return };
        let mut builder = GitignoreBuilder::new(directory);
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            let _ = builder.add_line(None, &escape_braces(line));
        }
        self.patterns.extend(builder.build().map(Rc::new));
    }
}

/// To git, unlike the matcher, braces are ordinary characters.
fn escape_braces(pattern: &str) -> String {
    ["{", "}"].iter().fold(pattern.into(), |pattern, brace| {
        let escaped = format!(r"\{brace}");
        pattern.replace(&escaped, brace).replace(brace, &escaped)
    })
}

impl Scopes<'_> {
    fn of(&mut self, directory: &Path) -> Scope {
        if let Some(known) = self.known.get(directory) {
            return known.clone();
        }
        let mut scope = Scope::default();
        if let Some(repository) = Repository::at(directory) {
            scope.tracked = Rc::new(self.tracked(&repository));
            scope.add_patterns(directory, self.before_run(&repository.common_directory.join("info/exclude")));
        } else if let Some(parent) = directory.parent().filter(|_| directory != self.top) {
            scope = self.of(parent);
            scope.is_ignored = scope.matches(directory, true);
        }
        if directory.ends_with(".git") {
            scope.patterns.clear();
        }
        scope.add_patterns(directory, self.before_run(&directory.join(".gitignore")));
        self.known.insert(directory.into(), scope.clone());
        scope
    }

    fn before_run(&self, path: &Path) -> Option<Vec<u8>> {
        match self.changes.get(path).map(|change| &change.before) {
            None => read(path),
            Some(Some(file @ State::File { size, .. })) if *size <= MAX_TEXT => {
                self.saved.read_former(file, path).ok()
            }
            Some(_) => None,
        }
    }

    fn tracked(&self, repository: &Repository) -> HashSet<PathBuf> {
        let index = repository.git_directory.join("index");
        let guests =
            self.changes.get(&index).and_then(|change| Staged::saved(self.saved, change.after.as_ref()));
        let mut tracked = HashSet::new();
        for path in [Staged::on_host(&index), guests].iter().flatten().flat_map(Staged::paths) {
            // Once one directory is known, so are those above it.
            path.ancestors().all(|path| tracked.insert(repository.top.join(path)));
        }
        tracked
    }
}
