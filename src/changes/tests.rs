use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::diff::{Page, Review};
use super::out::Out;
use super::store::Store;
use super::{Baseline, Exclusions, Keeper, NEVER, Plan, Recorder, Saved};
use crate::protocol::{Content, Entry, Passed, Seen};

const DISK: u64 = 1 << 20;

/// A directory `host`, and a directory `guest` that stands for what a run made of it.
struct Run {
    _directory: tempfile::TempDir,
    root: PathBuf,
    started: SystemTime,
}

fn sh(directory: &Path, script: &str) {
    let status =
        Command::new("sh").args(["-ec", &format!("umask 022; {script}")]).current_dir(directory).status();
    assert!(status.unwrap().success(), "{script}");
}

/// Every path beneath `root`, parents first, with a description.
fn snapshot(root: &Path) -> BTreeMap<PathBuf, String> {
    let (mut found, mut directories) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(directory) = directories.pop() {
        for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let small = metadata.is_file() && metadata.len() < DISK / 8;
            let holds =
                (path.read_link().ok(), small.then(|| fs::read(&path).unwrap().escape_ascii().to_string()));
            found.insert(path.strip_prefix(root).unwrap().into(), format!("{:o} {holds:?}", metadata.mode()));
            directories.extend(metadata.is_dir().then_some(path));
        }
    }
    found
}

impl Run {
    fn new(host: &str, guest: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        sh(&root, &format!("mkdir host; cd host; {host}; cd ..; cp -a host guest; cd guest; {guest}"));
        Self { _directory: directory, root, started: SystemTime::now() + Duration::from_secs(60) }
    }

    fn at(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// What a supervisor would export if it took every name for changed.
    fn entries(&self) -> Vec<Entry> {
        let guest = snapshot(&self.at("guest"));
        let gone = self.at("host").read_dir().unwrap().map(|entry| PathBuf::from(entry.unwrap().file_name()));
        let gone = gone.filter(|name| !guest.contains_key(name)).map(|name| (name, Content::Gone));
        let kept = guest.keys().map(|name| {
            let path = self.at("guest").join(name);
            let metadata = path.symlink_metadata().unwrap();
            let (mode, modified) = (metadata.mode(), metadata.modified().unwrap());
            let content = match path.read_link() {
                Ok(target) => Content::Symlink { target: target.as_path().into() },
                Err(_) if metadata.is_dir() => Content::Directory { mode, whole: true },
                Err(_) if !metadata.is_file() => Content::Special,
                Err(_) => Content::File { mode, modified, bytes: Passed(File::open(path).unwrap().into()) },
            };
            (name.clone(), content)
        });
        gone.chain(kept)
            .map(|(path, content)| Entry {
                path: path.as_path().into(),
                content,
                seen: Seen::Unknown,
                loses_attributes: false,
            })
            .collect()
    }

    fn save(&self) -> Saved {
        let store = Store::create(&self.at("saved")).unwrap();
        let mut transaction = store.begin().unwrap();
        let keeper = &mut Keeper::new(Some(&mut transaction), DISK, NEVER);
        let mut baseline = Baseline::new(&self.at("host"), "/work".as_ref());
        baseline.started = self.started;
        let mut recorder = Recorder::new(&baseline, &|path| path.ends_with(".env"));
        self.entries().into_iter().for_each(|entry| recorder.record(entry, keeper));
        let mount = recorder.finish(keeper).unwrap();
        transaction.commit(vec![mount], true).unwrap();
        Saved::open(&self.at("saved")).unwrap()
    }

    /// Expects `apply` to name `reason`, and to change nothing.
    fn refuses(&self, saved: &Saved, reason: &str) {
        let before = snapshot(&self.root);
        let plan = plan(saved, &[]);
        assert!(plan.obstacles.iter().any(|line| line.contains(reason)), "{reason}: {:?}", plan.obstacles);
        assert!(plan.apply().is_err());
        assert_eq!(snapshot(&self.root), before);
    }

    fn names(&self, directory: &str) -> String {
        snapshot(&self.at(directory))
            .keys()
            .map(|path| path.display().to_string())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn plan<'a>(saved: &'a Saved, excluded: &[&str]) -> Plan<'a> {
    let patterns: Vec<String> = excluded.iter().map(|&pattern| pattern.into()).collect();
    Plan::new(saved, &Exclusions::new(&patterns).unwrap(), false).unwrap()
}

fn patch(saved: &Saved) -> Vec<u8> {
    let mut out = Vec::new();
    Review::new(saved, &Exclusions::new(&[]).unwrap())
        .write_patch(&mut Page { out: &mut out, colour: false, raw: false })
        .unwrap();
    out
}

fn every_kind_of_change() -> Run {
    Run::new(
        "mkdir -p old/deep to-file private; seq 30 >edit; echo 1 >old/deep/a; echo 2 >to-file/b; echo 3 >to-directory
         echo 4 >to-link; echo 5 >script; echo 6 >same; ln -s same link; ln -s old link-to-directory",
        r#"sed -i '2d;8s/$/x/;25s/.*/y/' edit; printf end >>edit; mv old new; rm -r to-* link*; echo 7 >to-file
         mkdir to-directory link-to-directory; echo 8 >to-directory/c; echo 9 >link-to-directory/d; ln -s /nowhere to-link
         ln -s edit link; chmod 755 script; chmod 700 private; printf 'a\r\n\033\n' >"$(printf 'caf\351 \\x41\n"')"
         : >'an empty'; echo 10 >'two words'"#,
    )
}

#[test]
fn the_guests_text_cannot_act_on_a_terminal() {
    let run = Run::new(":", r#"printf 'a\033[2J\rb\tc\342\200\256\r\n' >"$(printf 'x\033\ny')""#);
    let patch = String::from_utf8(patch(&run.save())).unwrap();
    assert!(
        patch.ends_with("+++ \"b/x\\033\\ny\"\n@@ -0,0 +1 @@\n+a\\x1b[2J\\x0db\tc\\xe2\\x80\\xae\r\n"),
        "{patch}"
    );
}

#[test]
fn a_host_that_changed_since_the_run_stops_everything() {
    for (edit, reason) in [
        ("echo mine >>edit", "edit: it has changed"),
        ("rm edit", "edit: it has changed"),
        ("chmod 600 edit", "edit: it has changed"),
        ("echo mine >'two words'", "two words: it has changed"),
        ("echo mine >old/deep/b", "it holds b"),
        ("mv edit ../outside; ln -s ../outside edit", "edit: it has changed"),
        ("rm edit; mkfifo edit", "edit: it has changed"),
        ("mv ../host ../outside; ln -s outside ../host", "has become a symlink"),
        ("for f in ../saved/files/*; do printf X | dd of=$f conv=notrunc status=none; done", "damaged"),
    ] {
        let run = every_kind_of_change();
        let saved = run.save();
        sh(&run.at("host"), edit);
        run.refuses(&saved, reason);
    }
}

#[test]
fn a_host_that_changed_during_the_run_does_too() {
    let mut run = Run::new("echo 1 >a", "echo 2 >a");
    run.started = SystemTime::now() - Duration::from_secs(60);
    run.refuses(&run.save(), "during the run");
}

#[test]
fn hidden_excluded_and_git_files_stay_with_their_directories() {
    let run = Run::new(
        "mkdir -p a b c .git/hooks; touch a/.env a/x b/keep.log b/x c/x .git/config",
        "rm -r a b c; mkdir -p build/x sub/build; echo evil | tee .git/config .git/hooks/x .git/HEAD >sub/.git",
    );
    let saved = run.save();
    let plan = plan(&saved, &["*.log", "./build/"]);
    plan.apply().unwrap();
    assert_eq!(plan.git_settings.len(), 3);
    assert_eq!(
        run.names("host"),
        ".git .git/HEAD .git/config .git/hooks a a/.env b b/keep.log sub sub/build"
    );
    assert_eq!(fs::read(run.at("host/.git/config")).unwrap(), b"");
    Plan::new(&saved, &Exclusions::new(&[]).unwrap(), true).unwrap().apply().unwrap();
    assert_eq!(fs::read(run.at("host/.git/hooks/x")).unwrap(), b"evil\n");
}

#[test]
fn no_set_id_bit_or_special_file_is_made_and_no_hard_link_written_through() {
    let run = Run::new("echo 1 >a; ln a ../outside", "echo 2 >a; chmod 6755 a; mkfifo pipe");
    plan(&run.save(), &[]).apply().unwrap();
    assert_eq!((run.names("host"), run.at("host/a").metadata().unwrap().mode()), ("a".into(), 0o100755));
    assert_eq!(fs::read(run.at("outside")).unwrap(), b"1\n");
}

#[test]
fn holes_and_hard_links_cannot_multiply() {
    let run = Run::new(
        ":",
        "truncate -s 1T sparse; yes | head -c 400000 >l0; for n in 1 2 3 4; do ln l0 l$n; done; echo >z",
    );
    let saved = run.save();
    run.refuses(&saved, "sparse: it was not saved");
    plan(&saved, &["sparse", "l[34]"]).apply().unwrap();
    assert_eq!(run.names("host"), "l0 l1 l2 z");

    let out = Out::create(&run.at("out")).unwrap();
    let mut delivery = out.delivery(None, DISK, NEVER);
    run.entries()
        .into_iter()
        .filter(|entry| !matches!(entry.content, Content::Gone))
        .for_each(|entry| delivery.copy(entry));
    assert!(
        delivery
            .finish()
            .unwrap()
            .unwrap()
            .contains("l2 (the lengths of the files add up to more than --disk) and 3 more")
    );
    assert_eq!(run.names("out"), "l0 l1 z");
}

#[test]
fn out_takes_only_files_and_directories_and_follows_no_symlink() {
    let run = Run::new(
        ":",
        "mkdir -p d via .git/hooks; echo new | tee d/f via/f link old >.git/hooks/x; chmod 4755 old; ln -s d s; mkfifo p",
    );
    sh(
        &run.root,
        "mkdir out outside; echo 1 >outside/f; ln -s ../outside out/via; ln -s ../outside/f out/link; ln outside/f out/old",
    );
    let outside = snapshot(&run.at("outside"));
    let out = Out::create(&run.at("out")).unwrap();
    let mut delivery = out.delivery(None, DISK, NEVER);
    run.entries().into_iter().for_each(|entry| delivery.copy(entry));
    delivery.copy(Entry {
        loses_attributes: false,
        path: "../escape".into(),
        content: Content::Directory { mode: 0o755, whole: true },
        seen: Seen::Unknown,
    });
    assert!(delivery.finish().unwrap().is_some() && !run.at("escape").exists());
    assert_eq!(run.names("out"), ".git d d/f link old via");
    assert_eq!(snapshot(&run.at("outside")), outside);
    assert_eq!(fs::read(run.at("out/old")).unwrap(), b"new\n");
    assert_eq!(run.at("out/old").metadata().unwrap().permissions().mode() & 0o7000, 0);
}

#[test]
fn a_forged_manifest_is_refused() {
    let run = Run::new(":", "ln -s .. link; mkdir d; echo >d/f");
    run.save();
    let manifest = run.at("saved/changes.json");
    let honest = fs::read_to_string(&manifest).unwrap();
    let forge = |from: &str, to: &str| {
        assert!(honest.contains(from));
        fs::write(&manifest, honest.replace(from, to)).unwrap();
        Saved::open(&run.at("saved"))
    };
    for path in ["../f", "/f", "d/../../f", "d//f", "", "d/.", r"\\x2e\\x2e/f", r"d\u0000", "link"] {
        assert!(forge("d/f", path).is_err(), "{path}");
    }
    for (from, to) in
        [("\"644\"", "\"4755\""), ("\"sha256\":\"", "\"sha256\":\"../"), ("\"folder\"", "\"device\"")]
    {
        assert!(forge(from, to).is_err(), "{to}");
    }
    assert!(forge("\"version\":1", "\"version\":4").err().unwrap().to_string().contains("has version 4"));
    run.refuses(&forge("d/f", "link/f").unwrap(), "not a directory");
}

#[test]
fn a_second_save_replaces_the_first_and_no_other_directory_is_taken() {
    let run = Run::new("touch mine", "echo 1 >a");
    drop(run.save());
    fs::remove_file(run.at("guest/a")).unwrap();
    symlink("x", run.at("guest").join(OsStr::from_bytes(b"\xff"))).unwrap();
    assert_eq!(run.save().mounts[0].changes[0].path.as_os_str().as_bytes(), b"\xff");
    assert_eq!(run.names("saved"), "changes.json files");
    assert!(Store::create(&run.at("host")).err().unwrap().to_string().contains("holds other files"));
}
