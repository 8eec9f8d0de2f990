//! What may be written in a git directory: history and its bookkeeping, none of which makes git run a command.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::changes::format::State;

/// Files at the top of a git directory, in lower case.
const FILES: &[&str] = &[
    "auto_merge",
    "cherry_pick_head",
    "commit_editmsg",
    "description",
    "fetch_head",
    "head",
    "index",
    "merge_head",
    "merge_mode",
    "merge_msg",
    "orig_head",
    "packed-refs",
    "rebase_head",
    "revert_head",
    "shallow",
    "squash_msg",
    "tag_editmsg",
];
/// The state of an operation in progress. It may hold commands, so it may only be deleted.
const IN_PROGRESS: [&str; 3] = ["rebase-apply", "rebase-merge", "sequencer"];
/// These hold the git directories of submodules and work trees, under names that may have slashes.
const NESTS: [&str; 2] = ["modules", "worktrees"];

/// What a change leaves at its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaves {
    Nothing,
    Directory,
    File,
    Symlink,
}

impl From<Option<&State>> for Leaves {
    fn from(state: Option<&State>) -> Self {
        match state {
            None => Self::Nothing,
            Some(State::Directory { .. }) => Self::Directory,
            Some(State::File { .. }) => Self::File,
            Some(State::Symlink { .. }) => Self::Symlink,
        }
    }
}

/// What a directory on the host is, by what it holds.
#[derive(Clone, Copy)]
enum Layout {
    GitDirectory,
    Checkout,
    Other,
}

/// Judges the changes beneath one host directory.
pub struct AllowList<'a> {
    root: &'a Path,
    layouts: HashMap<PathBuf, Layout>,
}

impl<'a> AllowList<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, layouts: HashMap::new() }
    }

    /// Whether a change at this host path is outside every git directory, or is allowed in its own.
    pub fn allows(&mut self, path: &Path, leaves: Leaves) -> bool {
        // The folded names below the innermost git directory so far.
        let mut inside: Option<Vec<String>> = None;
        let mut is_nested = false;
        let mut current = PathBuf::new();
        for name in path {
            current.push(name);
            let (is_last, folded) = (current == path, fold(name));
            if is_dot_git(name) {
                // As a file or symlink it redirects git to another git directory.
                if inside.is_some() || is_last && matches!(leaves, Leaves::File | Leaves::Symlink) {
                    return false;
                }
                inside = Some(Vec::new());
                continue;
            }
            let is_named_bare = folded.ends_with(".git") && current.starts_with(self.root);
            let layout = if is_last { Layout::Other } else { self.layout(&current) };
            match (&mut inside, layout) {
                (_, Layout::Checkout) => inside = None,
                (None, Layout::GitDirectory) => inside = Some(Vec::new()),
                (None, Layout::Other) => inside = is_named_bare.then(Vec::new),
                // Only the host's own count, since a name such as `a/refs` would otherwise pass for a reference.
                (Some(names), Layout::GitDirectory)
                    if names.first().is_some_and(|n| NESTS.contains(&&**n)) =>
                {
                    names.clear();
                    is_nested = true;
                }
                (Some(names), _) => names.push(folded),
            }
        }
        inside.is_none_or(|names| {
            is_allowed(&names.iter().map(|name| &**name).collect::<Vec<_>>(), leaves, is_nested)
        })
    }

    fn layout(&mut self, directory: &Path) -> Layout {
        let has = |name: &str| directory.join(name).symlink_metadata().is_ok();
        *self.layouts.entry(directory.into()).or_insert_with(|| {
            if has("HEAD") && (has("objects") || has("commondir")) {
                Layout::GitDirectory
            } else if has(".git") {
                Layout::Checkout
            } else {
                Layout::Other
            }
        })
    }
}

fn is_allowed(names: &[&str], leaves: Leaves, is_nested: bool) -> bool {
    match *names {
        [] => true,
        _ if leaves == Leaves::Symlink => false,
        // `git worktree prune` in a guest takes every work tree that is not mounted for gone.
        ["head" | "index"] if is_nested && leaves == Leaves::Nothing => false,
        ["refs" | "logs" | "reftable", ..] | ["lfs", "objects", ..] => true,
        ["objects" | "info" | "branches" | "lfs"] | ["objects", "info"] => leaves != Leaves::File,
        // Not `alternates`, which points git to other directories.
        ["objects", "info", name, ..] => matches!(name, "packs" | "commit-graph" | "commit-graphs"),
        ["objects", ..] | ["info", "exclude" | "refs"] => true,
        [name, ..] if IN_PROGRESS.contains(&name) => leaves == Leaves::Nothing,
        [name] => leaves != Leaves::Directory && (FILES.contains(&name) || name.starts_with("sharedindex.")),
        _ => false,
    }
}

pub fn is_dot_git(name: &OsStr) -> bool {
    matches!(&*fold(name), ".git" | "git~1")
}

/// Reduces a name to what a case-folding, HFS+, FAT or NTFS volume would make of it.
fn fold(name: &OsStr) -> String {
    let is_ignored = |c: &char| matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    let name: String =
        name.to_string_lossy().chars().take_while(|&c| c != ':').filter(|c| !is_ignored(c)).collect();
    // By way of upper case, so that the long s and the fi ligature fold too.
    name.trim_end_matches(['.', ' ']).to_uppercase().to_lowercase()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Judges a path in a directory with a submodule named `a/refs`, a work tree and two other repositories.
    fn allows(path: &str, leaves: Leaves) -> bool {
        let root = tempfile::tempdir().unwrap();
        for git_directory in
            [".git/modules/a/refs", ".git/worktrees/w", "mirror", "bare.git", "site.git/.git"]
        {
            fs::create_dir_all(root.path().join(git_directory).join("objects")).unwrap();
            fs::write(root.path().join(git_directory).join("HEAD"), "").unwrap();
        }
        fs::create_dir_all(root.path().join("bare.git/main/.git")).unwrap();
        AllowList::new(root.path()).allows(&root.path().join(path), leaves)
    }

    #[test]
    fn all_else_is_refused_at_any_depth_and_in_any_spelling() {
        for path in [
            ".git/config",
            "vendor/x/.git/hooks/pre-commit",
            ".GIT/Hooks/x",
            ".git. /config.",
            "GIT~1/config",
            ".git::$INDEX_ALLOCATION/config",
            ".g\u{200c}it/con\u{fb01}g",
            ".git/hook\u{17f}/x",
            ".git/rebase-merge/git-rebase-todo",
            ".git/sequencer/todo",
            ".git/info/attributes",
            ".git/objects/info/alternates",
            ".git/branches/origin",
            ".git/a-future-file",
            ".git/refs/x/.git/HEAD",
            ".git/modules/a/b/hooks/x",
            ".git/modules/a/refs/config",
            ".git/modules/new/refs/config",
            ".git/worktrees/w/config.worktree",
            ".git/worktrees/w/gitdir",
            ".git/commondir",
            "new.git/hooks/update",
            "mirror/config",
            "sub/.git",
        ] {
            assert!(!allows(path, Leaves::File), "{path}");
        }
        assert!(!allows(".git/refs", Leaves::Symlink) && !allows(".git/hooks/x", Leaves::Nothing));
        assert!(!allows(".git/worktrees/w/index", Leaves::Nothing));
    }

    #[test]
    fn history_and_ordinary_files_are_allowed() {
        for path in [
            ".git/index",
            ".git/refs/heads/config",
            ".git/objects/pack/pack-1.idx",
            ".git/modules/a/refs/refs/heads/main",
            ".git/worktrees/w/HEAD",
            "hooks/x",
            ".github/config",
            "a.git",
            "site.git/config",
            "bare.git/main/config",
            "bare.git/main/.git/HEAD",
        ] {
            assert!(allows(path, Leaves::File), "{path}");
        }
        assert!(allows(".git", Leaves::Directory) && allows(".git/rebase-merge/done", Leaves::Nothing));
    }
}
