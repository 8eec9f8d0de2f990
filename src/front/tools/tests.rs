use std::os::unix::fs::symlink;

use super::*;

/// A made-up machine, described one file a line: `path`, `path = text` or `path -> target`.
/// `~` stands for its root, which is also the home directory.
struct Machine {
    _directory: tempfile::TempDir,
    root: String,
    shell: Shell,
}

impl Machine {
    fn new(path: &str, files: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap().to_str().unwrap().to_owned();
        for line in files.iter().chain(&["project/readme"]).map(|line| line.replace('~', &root)) {
            let name = Path::new(&root).join(line.split(' ').next().unwrap());
            fs::create_dir_all(name.parent().unwrap()).unwrap();
            if let Some((_, target)) = line.split_once(" -> ") {
                symlink(target, name).unwrap();
                continue;
            }
            fs::write(&name, line.split_once(" = ").map_or("", |(_, text)| text)).unwrap();
            if line.contains("bin/") || line.contains("shims/") {
                fs::set_permissions(name, fs::Permissions::from_mode(0o755)).unwrap();
            }
        }
        let env =
            [("HOME".into(), root.clone().into()), ("PATH".into(), path.replace('~', &root).into())].into();
        Self { shell: Shell { cwd: Path::new(&root).join("project"), env }, root, _directory: directory }
    }

    fn resolve(&self, program: &str) -> Result<Tools> {
        Tools::resolve(&[program.replace('~', &self.root).into()], &self.shell)
    }

    /// What is shown and what goes on `PATH`, each as a line of words.
    fn view(&self, program: &str) -> (String, String) {
        let tools = self.resolve(program).unwrap();
        let word = |path: &PathBuf| path.strip_prefix(&self.root).unwrap().to_str().unwrap().to_owned();
        let shown = tools.layers.keys().map(word).chain(tools.links.keys().map(|link| word(link) + "@"));
        (shown.collect::<Vec<_>>().join(" "), tools.path.iter().map(word).collect::<Vec<_>>().join(" "))
    }
}

const PYTHON: [&str; 2] = ["py/bin/python3", "py/lib/python3.12/os.py"];

#[test]
fn a_virtualenv_brings_its_base_and_leaves_its_settings() {
    let files =
        ["v/pyvenv.cfg", "v/pip.conf", "v/lib/x.py", "v/lib64 -> lib", "v/bin/python -> ~/py/bin/python3"];
    let machine =
        Machine::new("~/v/bin", &[&PYTHON[..], &files, &["v/bin/black = #!~/v/bin/python"]].concat());
    for typed in ["python", "black", "../v", "~/v/bin/python"] {
        assert_eq!(
            machine.view(typed),
            ("py/bin py/lib v/bin v/lib v/pyvenv.cfg v/lib64@".into(), "v/bin".into())
        );
    }
    assert!(Path::new(&machine.resolve("python").unwrap().env["VIRTUAL_ENV"]).ends_with("v"));
}

#[test]
fn a_virtualenv_of_copies_finds_its_base_by_its_settings() {
    let machine =
        Machine::new("", &[&PYTHON[..], &["v/pyvenv.cfg = home = ~/py/bin", "v/bin/python"]].concat());
    assert_eq!(machine.view("~/v").0, "py/bin py/lib v/bin v/pyvenv.cfg");
}

#[test]
fn a_crafted_virtualenv_cannot_reach_other_files() {
    let files = [
        "keys/id",
        "v/pyvenv.cfg = home = ~/keys/x",
        "v/bin/python",
        "v/lib -> ~/keys",
        "v/bin/x -> ~/keys/id",
    ];
    let machine = Machine::new("", &files);
    assert_eq!(machine.view("~/v").0, "v/bin v/pyvenv.cfg v/lib@");
    assert!(machine.resolve("~/v/bin/x").is_err());
}

#[test]
fn pyenv_gives_the_version_that_it_would_run() {
    let files = [
        "p/shims/python = #!/bin/sh\nexport PYENV_ROOT=~/p",
        "p/version = 3.9",
        "p/versions/3.9.2/bin/python",
        "p/versions/3.9.10/bin/python",
        "p/versions/3.12.1/bin/python",
        "other/bin/python",
    ];
    let mut machine = Machine::new("~/p/shims:~/other/bin", &files);
    assert_eq!(machine.view("python").1, "p/versions/3.9.10/bin");
    let choose = |version| fs::write(machine.shell.cwd.join(".python-version"), version).unwrap();
    choose("\u{feff}3.12.1\r\n");
    assert_eq!(machine.view("python").1, "p/versions/3.12.1/bin");
    choose("../../other");
    assert!(machine.resolve("python").unwrap_err().to_string().contains("is not in"));
    machine.shell.env.insert("PYENV_VERSION".into(), "system".into());
    assert_eq!(machine.view("python").1, "other/bin");
}

#[test]
fn conda_and_nvm_leave_their_tokens_behind() {
    let conda =
        ["c/bin/python", "c/lib/x", "c/conda-meta/state", "c/.condarc", "c/pkgs/urls.txt", "c/envs/e/bin/x"];
    assert_eq!(Machine::new("~/c/bin", &conda).view("python").0, "c/bin c/lib");
    let nvm = [
        "n/bin/node",
        "n/bin/npm -> ../lib/node_modules/npm/bin/cli.js",
        "n/lib/node_modules/npm/bin/cli.js = #!/usr/bin/env node",
        "n/etc/npmrc",
    ];
    assert_eq!(Machine::new("~/n/bin", &nvm).view("npm"), ("n/bin n/lib".into(), "n/bin".into()));
}

#[test]
fn rustup_gives_the_toolchain_and_the_crates_but_no_token() {
    let [stable, older] =
        ["stable", "1.80.1"].map(|name| format!(".rustup/toolchains/{name}-{}-gnu", std::env::consts::ARCH));
    let files = [
        ".cargo/bin/rustup",
        ".cargo/bin/cargo -> rustup",
        ".cargo/credentials.toml",
        ".cargo/config.toml",
        ".cargo/registry/cache/x",
        ".rustup/settings.toml = default_toolchain = 'stable'",
        &format!("{stable}/bin/cargo"),
        &format!("{stable}/lib/rustlib/x"),
        &format!("{older}/bin/cargo"),
    ];
    let machine = Machine::new("~/.cargo/bin", &files);
    assert_eq!(
        machine.view("cargo"),
        (format!(".cargo/registry {stable}/bin {stable}/lib"), format!("{stable}/bin"))
    );
    fs::write(machine.shell.cwd.join("rust-toolchain.toml"), "[toolchain]\nchannel = '1.80'").unwrap();
    assert_eq!(machine.view("cargo").1, format!("{older}/bin"));
}

#[test]
fn a_plain_program_comes_alone_with_the_links_that_lead_to_it() {
    let files =
        [".local/bin/t -> ~/now/t", ".local/bin/other", ".local/share/keyring", "now -> v2/bin", "v2/bin/t"];
    let machine = Machine::new("~/.local/bin", &files);
    assert_eq!(machine.view("t"), ("v2/bin/t .local/bin/t@ now@".into(), ".local/bin".into()));
    assert_eq!(machine.view("/bin/sh"), Default::default());
    assert!(machine.resolve("absent").unwrap_err().to_string().contains("no such program on PATH"));
}
