//! The rule, on a made-up root and through the supervisor's end of the socket. Each secret holds `CANARY`.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::*;
use crate::protocol::{MAX_SETTING_SIZE, Setting, Text};

struct Host {
    channel: Channel,
    _server: SettingsServer,
    root: TempDir,
}

fn md5(content: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(content).into()))
}

impl Host {
    fn new() -> Self {
        let (root, mut server) = (tempfile::tempdir().unwrap(), SettingsServer::default());
        let (near, far) = UnixStream::pair().unwrap();
        server.start(far, root.path().into()).unwrap();
        Self { channel: Channel::new(near), _server: server, root }
    }

    /// Makes the directories above `path` too, for all to read.
    fn place(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        for directory in path.ancestors().skip(1).take_while(|it| *it != self.root.path()) {
            fs::set_permissions(directory, Permissions::from_mode(0o755)).unwrap();
        }
        path
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.place(path), content).unwrap();
        self.chmod(path, 0o644);
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.root.path().join(path), Permissions::from_mode(mode)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(target, self.place(path)).unwrap();
    }

    /// Writes files under `/etc` that dpkg knows as conffiles, each with the content `shipped`.
    fn install(&self, names: &[&str]) {
        names.iter().for_each(|name| self.write(&format!("etc/{name}"), "shipped"));
        let lines: String = names.iter().map(|name| format!(" /etc/{name} {}\n", md5("shipped"))).collect();
        self.write("var/lib/dpkg/status", format!("Package: app\nConffiles:\n{lines}Description: an app\n"));
    }

    fn ask<T: DeserializeOwned>(&self, request: SettingsRequest) -> T {
        self.channel.send(&request).unwrap();
        self.channel.recv().unwrap().unwrap()
    }

    fn lookup(&self, path: &str) -> Option<Setting> {
        self.ask(SettingsRequest::Lookup(path.into()))
    }

    fn read(&self, path: &str) -> Option<String> {
        let copy = File::from(self.ask::<Option<Passed>>(SettingsRequest::Read(path.into()))?.0);
        let mut content = vec![0; copy.metadata().unwrap().len() as usize];
        copy.read_exact_at(&mut content, 0).unwrap();
        Some(String::from_utf8(content).unwrap())
    }

    /// All that a guest can see, as `directory/`, `file: content` and `link -> target`.
    fn tree(&self) -> Vec<String> {
        let (mut seen, mut left) = (BTreeMap::new(), vec![String::new()]);
        while let Some(directory) = left.pop() {
            let listed: Vec<(Text, Setting)> = self.ask(SettingsRequest::List(directory.as_str().into()));
            for (name, setting) in listed {
                let path = format!("{directory}{}", name.as_str());
                assert_eq!(self.lookup(&path).as_ref(), Some(&setting));
                let line = match (setting.target, self.read(&path)) {
                    (Some(target), _) => format!("{path} -> {target}"),
                    (_, Some(content)) => format!("{path}: {content}"),
                    _ => {
                        left.push(format!("{path}/"));
                        format!("{path}/")
                    }
                };
                seen.insert(path, line);
            }
        }
        seen.into_values().collect()
    }
}

#[test]
fn only_what_a_package_shipped_is_shown() {
    let host = Host::new();
    host.install(&["app/a b.conf", "app/edited", "app/private", "closed/inner", "gitconfig", "removed"]);
    host.write("etc/app/edited", "CANARY");
    host.write("etc/app/CANARY-added", "shipped");
    host.write("etc/app/CANARY-site/inner", "shipped");
    host.write("etc/generated", "CANARY");
    fs::remove_file(host.place("etc/removed")).unwrap();
    fs::create_dir(host.place("etc/app/empty.d")).unwrap();
    host.chmod("etc/app/empty.d", 0o755);
    host.write("etc/plain", "no conffile");
    host.write("var/lib/dpkg/info/app.md5sums", format!("{}  etc/plain\n", md5("no conffile")));
    host.write("var/lib/dpkg/info/app.list", "/.\n/etc\n/etc/app/empty.d\n/etc/generated\n");
    host.chmod("etc/app/private", 0o640);
    host.chmod("etc/closed", 0o750);
    assert_eq!(host.tree(), ["app/", "app/a b.conf: shipped", "app/empty.d/", "plain: no conffile"]);
    for hidden in
        ["app/edited", "app/private", "app/CANARY-site/inner", "closed/inner", "generated", "gitconfig"]
    {
        assert_eq!((host.lookup(hidden), host.read(hidden)), (None, None), "{hidden}");
    }
}

#[test]
fn a_changed_file_gives_the_shipped_version_if_the_host_has_kept_one() {
    let host = Host::new();
    host.install(&["kept", "lost"]);
    host.write("etc/kept.dpkg-dist", "shipped");
    host.write("etc/lost.dpkg-dist", "CANARY");
    host.write("usr/share/app/template", "template");
    host.write("var/lib/dpkg/info/app.md5sums", format!("{}  usr/share/app/template\n", md5("template")));
    let (template, generated) = (md5("template"), md5("CANARY"));
    let hashes = format!("{template}  /etc/copied\n{template}  /etc/edited\n{generated}  /etc/generated\n");
    host.write("var/lib/ucf/hashfile", hashes);
    host.write("etc/copied", "template");
    ["etc/kept", "etc/lost", "etc/edited", "etc/generated"]
        .iter()
        .for_each(|path| host.write(path, "CANARY"));
    assert_eq!(host.tree(), ["copied: template", "edited: template", "kept: shipped"]);
    assert_eq!(host.lookup("kept").unwrap().size, "shipped".len() as u64);
}

#[test]
fn a_symlink_is_shown_only_if_all_that_it_names_is() {
    let host = Host::new();
    host.install(&["app/available/one", "app/swapped"]);
    for path in ["etc/app/available/CANARY", "srv/CANARY", "usr/share/public", "usr/CANARY/inner"] {
        host.write(path, "text");
    }
    fs::remove_file(host.place("etc/app/swapped")).unwrap();
    host.link("lib", "usr/share");
    let shown = [
        ("chained", "directory/one"),
        ("directory", "../app/available"),
        ("masked", "/dev/null"),
        ("system", "/lib/public"),
    ];
    let hidden = [
        ("added", "available/CANARY"),
        ("dangling", "/usr/CANARY-gone"),
        ("detour", "/srv/../usr/share/public"),
        ("loop", "loop"),
        ("private", "/usr/CANARY/inner"),
        ("swapped", "/srv/CANARY"),
        ("through", "/dev/null/CANARY"),
    ];
    shown.iter().chain(&hidden).for_each(|(name, target)| host.link(&format!("etc/app/{name}"), target));
    host.chmod("usr/CANARY", 0o700);
    let links: Vec<_> = host.tree().into_iter().filter(|line| line.contains(" -> ")).collect();
    assert_eq!(links, shown.map(|(name, target)| format!("app/{name} -> {target}")));
    assert_eq!(host.read("app/swapped"), None);
}

#[test]
fn no_request_leaves_the_directory_or_follows_a_symlink() {
    let host = Host::new();
    host.install(&["app/one"]);
    host.link("etc/link", "app");
    for path in ["../etc/app/one", "/etc/app/one", "app/../app/one", "link/one", "app/one\0", "app/one/x"] {
        assert_eq!((host.lookup(path), host.read(path)), (None, None), "{path}");
    }
    assert!(host.ask::<Vec<(Text, Setting)>>(SettingsRequest::List("..".into())).is_empty());
}

#[test]
fn a_file_that_keeps_changing_is_never_read_in_its_changed_form() {
    let host = Host::new();
    host.install(&["raced"]);
    let (file, is_done) = (File::create(host.place("etc/raced")).unwrap(), AtomicBool::new(false));
    let (mut shown, mut withheld) = (Vec::new(), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let contents = [b"shipped", b"CANARY!"].into_iter().cycle();
            contents.take_while(|_| !is_done.load(Relaxed)).for_each(|it| file.write_all_at(it, 0).unwrap());
        });
        while shown.len() < 200 || withheld < 200 {
            host.read("raced").map_or_else(|| withheld += 1, |content| shown.push(content));
        }
        is_done.store(true, Relaxed);
    });
    assert!(shown.iter().all(|content| content == "shipped"));
}

#[test]
fn neither_a_fifo_nor_a_huge_file_is_read() {
    let host = Host::new();
    host.install(&["fifo", "huge"]);
    fs::remove_file(host.place("etc/fifo")).unwrap();
    nix::unistd::mkfifo(&host.place("etc/fifo"), nix::sys::stat::Mode::all()).unwrap();
    File::create(host.place("etc/huge")).unwrap().set_len(MAX_SETTING_SIZE + 1).unwrap();
    assert_eq!((host.tree(), host.read("fifo"), host.read("huge")), (Vec::new(), None, None));
}

#[test]
fn the_databases_of_apk_and_pacman_count_too() {
    let host = Host::new();
    let sha1 = STANDARD.encode(sha1::Sha1::digest("shipped"));
    host.write("lib/apk/db/installed", format!("P:a\nF:etc/a\nR:edited\nZ:Q1{sha1}\nR:same\nZ:Q1{sha1}\n"));
    let files =
        format!("%FILES%\netc/\netc/p/\n\n%BACKUP%\netc/p/edited\t{0}\netc/p/same\t{0}\n", md5("shipped"));
    host.write("var/lib/pacman/local/p-1-1/files", files);
    for directory in ["a", "p"] {
        host.write(&format!("etc/{directory}/same"), "shipped");
        host.write(&format!("etc/{directory}/edited"), "CANARY");
    }
    assert_eq!(host.tree(), ["a/", "a/same: shipped", "p/", "p/same: shipped"]);
}

#[test]
fn a_damaged_database_shows_nothing_more_and_a_new_one_is_noticed() {
    let host = Host::new();
    host.write("etc/secret", "CANARY");
    let described = format!("Description: an app\n /etc/secret {}\n", md5("CANARY"));
    let status = [described.as_bytes(), b"Conffiles:\n /etc/secret newconffile\n /\n / \xff\n /etc/secret"];
    host.write("var/lib/dpkg/status", status.concat());
    host.write("var/lib/ucf/hashfile", b"\xff\n\n0123  /etc/secret");
    assert_eq!(host.tree(), [""; 0]);

    host.install(&["new"]);
    File::open(host.place("var/lib/dpkg/status")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(host.tree(), ["new: shipped"]);
}
