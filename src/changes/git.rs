//! The files through which a repository makes git run commands.

use std::ffi::OsStr;
use std::path::Path;

/// `commondir` makes git read the others from somewhere else.
const SETTINGS: [&str; 4] = ["hooks", "config", "config.worktree", "commondir"];
/// These hold the git directories of submodules and work trees, under names that may have slashes.
const NESTS: [&str; 2] = ["modules", "worktrees"];

/// What a change leaves at its path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leaves {
    DirectoryOrNothing,
    File,
    Symlink,
}

/// Whether a change at this host path alters a repository's hooks or configuration, or redirects git to others.
pub fn is_setting(path: &Path, leaves: Leaves) -> bool {
    let names: Vec<String> = path.iter().map(fold).collect();
    let is_setting = |name: &String| SETTINGS.contains(&name.as_str());
    names.iter().enumerate().any(|(at, name)| {
        let is_dot_git = matches!(name.as_str(), ".git" | "git~1");
        let is_git_directory = is_dot_git || name.ends_with(".git");
        match &names[at + 1..] {
            [] => is_dot_git && leaves != Leaves::DirectoryOrNothing,
            _ if is_dot_git && leaves == Leaves::Symlink => true,
            [first, rest @ ..] if NESTS.contains(&first.as_str()) => {
                is_git_directory && rest.iter().any(is_setting)
            }
            [first, ..] => is_git_directory && is_setting(first),
        }
    })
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
    use super::*;

    #[test]
    fn settings_are_recognised_at_any_depth_and_in_any_spelling() {
        for path in [
            "/p/.git/config",
            "/p/vendor/x/.git/hooks/pre-commit",
            "/p/.GIT/Hooks/x",
            "/p/.git. /config.",
            "/p/GIT~1/config",
            "/p/.git::$INDEX_ALLOCATION/config",
            "/p/.g\u{200c}it/con\u{fb01}g",
            "/p/.git/hook\u{17f}/x",
            "/p/.git/modules/a/b/hooks/x",
            "/p/.git/worktrees/w/config.worktree",
            "/p/.git/commondir",
            "/p/bare.git/hooks/update",
            "/p/sub/.git",
        ] {
            assert!(is_setting(path.as_ref(), Leaves::File), "{path}");
        }
        assert!(is_setting("/p/.git/modules".as_ref(), Leaves::Symlink));
    }

    #[test]
    fn history_and_ordinary_files_are_not_settings() {
        for path in
            ["/p/.git/index", "/p/.git/refs/heads/config", "/p/hooks/x", "/p/.github/config", "/p/a.git"]
        {
            assert!(!is_setting(path.as_ref(), Leaves::File), "{path}");
        }
        assert!(!is_setting("/p/.git".as_ref(), Leaves::DirectoryOrNothing));
    }
}
