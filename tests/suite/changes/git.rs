//! Saved changes and the real git.

use super::{SAVE, host, listed, project, run_while};
use crate::support::{Scratch, not_tested};

/// All that git tracks of a tree.
const FILES: &str =
    "find . -name .git -prune -o -type l -printf '%p -> %l\n' -o -type f -perm -100 -print | sort
    find . -name .git -prune -o -type f -exec cksum {} + | sort";

/// The project with one commit, in a repository that `init` makes.
fn repository(init: &str) -> Option<Scratch> {
    let scratch = project();
    if scratch.native("sh").args(["-c", "command -v git"]).output().code != Some(0) {
        not_tested("saved changes with git");
        return None;
    }
    let identity = "git config user.name A; git config user.email a@example.com";
    host(&scratch, &format!("{init}; {identity}; git add .; git commit -qm first"));
    Some(scratch)
}

fn assert_git_applies(scratch: &Scratch, script: &str) {
    let seen = scratch.sh(SAVE, &format!("{script}\n{FILES}")).output();
    scratch.write("patch", &scratch.fumehood(["diff", "saved", "--raw"]).output().exits(0).stdout_bytes);
    assert_eq!(
        host(scratch, &format!("git apply --allow-empty ../patch; {FILES}")),
        seen.success(),
        "{script}"
    );
}

#[test]
fn git_applies_every_kind_of_change() {
    let before = r"printf '\0old' | tee binary gone.bin >to-text; echo moved >>gone.bin; seq 1300000 >large
        seq 30 >edit; ln -s e link; ln -s a to-directory; ln -s f to-file; : >was-empty; : >filled; echo x >emptied
        printf 'a\r\nb\r\n' >crlf; printf '\0moves' >moves.bin; echo private >private; chmod 664 edit";
    let script = r#"set -e; printf '\0new' >binary; rm gone.bin; echo text >to-text; printf '\0' >h; echo end >>large
        seq 20000 | gzip >'new binary'; sed -i '2d;8s/$/x/;25s/.*/y/' edit; printf end >>edit; mv a z; mv moves.bin z
        rm -r b e f to-directory to-file was-empty; echo file >b; mkdir e to-directory; echo 1 >e/1; echo 2 >to-directory/1
        ln -s /nowhere f; echo file >to-file; ln -sfn g link; chmod 755 g z/1; chmod 600 private; : >'an empty'
        echo x >filled; : >emptied; printf 'c\r\n' >>crlf; echo 1 >'ends in a space '; : >'"'; mv c/4 'c/a	tab'
        printf 'a\033\n' >"$(printf 'caf\351 \\x41\n"')"; printf '\0' >"$(printf 'caf\303\251 b')"; mkdir empty
        if test -e .git; then git add edit; git commit -qm second; fi"#;
    for init in ["git init -q", "git init -q ..", "git init -q --object-format=sha256"] {
        let Some(scratch) = repository(&format!("{before}; {init}")) else { return };
        assert_git_applies(&scratch, script);
    }
}

#[test]
fn git_applies_random_changes() {
    let paths = ["a", "b", "e", "f", "n", "a/1", "a/deep", "b/3", "e/x", "n/x"];
    for seed in super::seeds(8) {
        let mut random = fastrand::Rng::with_seed(seed);
        let Some(scratch) = repository("ln -s f n; git init -q") else { return };
        let edit = |_| {
            let [one, other] = [(); 2].map(|()| paths[random.usize(..paths.len())]);
            match random.u8(..8) {
                0..3 => format!("mv -T {one} {other};"),
                3 => format!("rm -r {one}; mkdir {one}; echo {other} >{one}/x;"),
                4 => format!("rm -r {one}; ln -sT g {one};"),
                5 => format!("rm -r {one}; printf '\\0{other}' >{one};"),
                6 => format!("chmod 755 {one};"),
                _ => format!("echo {other} >>{one};"),
            }
        };
        assert_git_applies(&scratch, &(0..10).map(edit).collect::<String>());
    }
}

#[test]
fn commits_branches_stashes_and_tags_are_applied_and_commands_are_not() {
    let Some(scratch) = repository("git init -q") else { return };
    let state = "git fsck 2>&1; git for-each-ref; git stash list; git status --short --branch";
    let work =
        "set -e; git switch -qc topic; echo 1 >e; git commit -qam second; git tag -am note v1; git gc -q
        echo 2 >f; git stash -q; echo 3 >g; git add g";
    let seen = scratch.sh(SAVE, &format!("{work}; {state}")).output();
    let applied = scratch.fumehood(["apply", "saved"]).output();
    assert!(!applied.exits(0).stderr.contains("left out"), "{}", applied.stderr);
    assert_eq!(host(&scratch, state), seen.success());

    let plant = "cd .git; mkdir rebase-merge; echo 'exec true' >rebase-merge/git-rebase-todo";
    scratch.sh(SAVE, plant).output().success();
    scratch.fumehood(["apply", "saved"]).output().exits(0).complains("left out");
    assert!(!scratch.join("p/.git/rebase-merge").exists());
}

#[test]
fn a_file_moved_to_where_apply_does_not_write_is_not_deleted() {
    let scratch = project();
    scratch.sh(SAVE, "mkdir -p .git/modules/m; mv a .git/modules/m; rm e").output().success();
    scratch.fumehood(["apply", "saved"]).output().success();
    host(&scratch, "test -e a/deep/2 -a ! -e e -a ! -e .git/modules");
}

#[test]
fn only_staging_on_both_sides_is_a_conflict_over_the_index() {
    let refresh = |day| format!("touch -d 2001-01-0{day} h; git status");
    let (stage_e, stage_f) = ("echo >e; git add e".to_owned(), "echo >f; git add f".to_owned());
    let cases = [
        (refresh(1), refresh(2), Some("")),
        (stage_e.clone(), refresh(2), Some("e\n")),
        (refresh(1), stage_f.clone(), Some("f\n")),
        (stage_e, stage_f, None),
    ];
    for (init, is_during) in
        [("git init -q", false), ("git init -q --object-format=sha256; git config index.version 4", true)]
    {
        for (guest, on_host, staged) in &cases {
            let Some(scratch) = repository(init) else { return };
            let run = scratch.sh(SAVE, &format!("{guest}; echo ready; read line"));
            run_while(&scratch, run, if is_during { on_host } else { ":" }).success();
            host(&scratch, if is_during { ":" } else { on_host });
            let applied = scratch.fumehood(["apply", "saved"]).output();
            let Some(staged) = staged else {
                applied.exits(125).complains(".git/index");
                continue;
            };
            applied.success();
            assert_eq!(host(&scratch, "git diff --cached --name-only"), *staged, "{guest} / {on_host}");
        }
    }
}

#[test]
fn what_git_ignored_before_the_run_can_be_left_out() {
    let rules = r"printf '*.log\n!keep.log\n/p/build/\nlogs\n{sneaky,x}\n' >../.gitignore; echo 3 >b/.gitignore; git init -q ..
        echo '*.tmp' >../.git/info/exclude; echo >tracked.log; git add -f tracked.log";
    let Some(scratch) = repository(rules) else { return };
    let script =
        "mkdir build a/build; touch build/keep.log x.log a/x.tmp keep.log; echo 1 | tee b/3 >tracked.log
        echo '*' >b/.gitignore; touch b/sneaky";
    scratch.sh(SAVE, script).output().success();
    assert!(listed(&scratch).contains("x.log"));
    let stat = scratch.fumehood(["diff", "saved", "--stat", "--exclude-ignored"]).output();
    assert!(stat.success().contains("b/sneaky") && !stat.stdout.contains("x.log"));
    let applied = scratch.fumehood(["apply", "saved", "--exclude-ignored"]).output();
    let paths: Vec<_> = applied.success().lines().map(|line| line.rsplit_once("/p/").unwrap().1).collect();
    assert_eq!(paths, ["a/build/", "b/.gitignore", "b/sneaky", "keep.log", "tracked.log"]);
    applied.complains("left out 5 changes that git ignores");
}

#[test]
fn a_work_tree_works_with_the_flags_that_the_error_gives() {
    let Some(scratch) = repository("git init -q") else { return };
    host(&scratch, "git worktree add -q ../w");
    let (options, commit) = (["--cow", "w:/work", "--changes", "saved"], "echo >e; git commit -qam second");
    let failed = scratch.sh(options, commit).output();
    let flags = failed.exits(128).stderr.split_once("to use git, add ").unwrap().1.split_whitespace();
    scratch.sh(options.into_iter().chain(flags), commit).output().success();
    scratch.fumehood(["apply", "saved"]).output().success();
    assert_eq!(host(&scratch, "cd ../w; git status --short; git log -1 --format=%s"), "second\n");
}
