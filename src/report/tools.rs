//! What kind of tool a process runs, as far as its name tells. A program can take any name, so this only keeps
//! ordinary work from drowning the rest.

use super::places::mentions_any;
use crate::audit::{Event, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It asks its registry, and writes files that are then run.
    PackageManager,
    Compiler,
    /// It writes scripts of its own, and runs them.
    Build,
    Archiver,
    Copier,
}

#[rustfmt::skip]
const ROLES: &[(Role, &[&str])] = &[
    (Role::PackageManager, &[
        "apk", "apt", "apt-get", "bundle", "cargo", "conda", "dnf", "dpkg", "ensurepip", "gem", "npm", "npx", "pip",
        "pnpm", "poetry", "rpm", "uv", "venv", "virtualenv", "yarn",
    ]),
    (Role::Compiler, &[
        "as", "cc", "clang", "clang++", "collect", "esbuild", "g++", "gcc", "go", "jar", "javac", "ld", "link", "lld",
        "mold", "objcopy", "rust-lld", "rustc", "strip", "tsc",
    ]),
    (Role::Build, &["autoreconf", "cmake", "configure", "gmake", "gradle", "gradlew", "make", "meson", "mvn", "mvnw", "ninja", "node-gyp"]),
    (Role::Archiver, &["bsdtar", "cpio", "git", "tar", "unzip"]),
    (Role::Copier, &["cp", "install", "mv"]),
];

/// The files of credentials that tools read in the course of their work.
#[rustfmt::skip]
const OWNERS: &[(&[&str], &[&str])] = &[
    (&[".npmrc"], &["bun", "node-gyp", "npm", "npx", "pnpm", "yarn"]),
    // Python's usual HTTP clients read it for every request.
    (&[".netrc"], &["curl", "ensurepip", "git", "go", "pip", "poetry", "python", "uv", "wget"]),
    (&[".pypirc"], &["pip", "poetry", "twine", "uv"]),
    (&[".git-credentials"], &["git"]),
    (&[".ssh"], &["scp", "sftp", "ssh", "ssh-add", "ssh-keygen", "sshd"]),
    (&[".aws"], &["aws"]),
    (&[".cargo"], &["cargo"]),
    (&[".config/gh"], &["gh"]),
    (&[".docker"], &["docker"]),
    (&[".gnupg"], &["gpg", "gpg-agent"]),
    (&[".kube"], &["helm", "kubectl"]),
    (&[".pgpass"], &["psql"]),
    (&["shadow", "gshadow"], &["chage", "groupadd", "passwd", "su", "useradd", "usermod"]),
];

/// The names of the tool that an exec starts, and of the program that runs it, without versions or suffixes.
pub fn names_of(exec: &Event) -> [String; 2] {
    let program = exec.path.as_ref().map_or("", Text::as_str);
    // `python -m pip`, or `python -Im ensurepip`.
    let gives_module = |word: &&Text| word.as_str().starts_with('-') && word.as_str().ends_with('m');
    let module =
        exec.argv.iter().skip_while(|word| !gives_module(word)).nth(1).filter(|_| short(program) == "python");
    let runner = exec.interpreters.iter().map(Text::as_str).find(|path| !path.contains("/ld-"));
    [short(exec.script.as_ref().or(module).map_or(program, Text::as_str)), short(runner.unwrap_or(program))]
}

fn short(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or_default();
    // A cross compiler's tools have the target before their names.
    let name =
        name.split_once("-linux-").and_then(|(_, rest)| rest.split_once('-')).map_or(name, |(_, name)| name);
    let stem = name
        .split('.')
        .next()
        .unwrap_or_default()
        .trim_end_matches(|it: char| it.is_ascii_digit() || it == '-');
    match stem {
        "__pip-runner__" => "pip",
        _ if stem.starts_with("git-") => "git",
        _ => stem.strip_suffix("-cli").unwrap_or(stem),
    }
    .chars()
    .take(32)
    .collect()
}

pub fn role_of(name: &str) -> Option<Role> {
    ROLES.iter().find(|(_, names)| names.contains(&name)).map(|(role, _)| *role)
}

/// They look at every process, the first included, or have their children traced.
pub fn examines_processes(name: &str) -> bool {
    ["gdb", "htop", "lldb-server", "ltrace", "pgrep", "pidof", "pkill", "ps", "strace", "top"].contains(&name)
}

pub fn walks_trees(name: &str) -> bool {
    ["du", "find", "grep", "ls", "rg", "tree"].contains(&name)
}

pub fn owns(name: &str, path: &str) -> bool {
    OWNERS.iter().any(|(files, owners)| owners.contains(&name) && mentions_any(path, files))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_known_by_its_script_its_module_or_its_program() {
        for (fields, expected) in [
            (
                r#""path":"/usr/bin/node","script":"/usr/lib/node_modules/npm/bin/npm-cli.js""#,
                ["npm", "node"],
            ),
            (r#""path":"/usr/bin/python3.11","argv":["python","-Im","ensurepip"]"#, ["ensurepip", "python"]),
            (
                r#""path":"/v/bin/pip3","interpreters":["/usr/bin/python3.11","/lib/ld-linux-x86-64.so.2"]"#,
                ["pip", "python"],
            ),
            (
                r#""path":"/usr/bin/x86_64-linux-gnu-ld.bfd","interpreters":["/lib/ld-linux-x86-64.so.2"]"#,
                ["ld", "ld"],
            ),
            (r#""path":"/usr/bin/x86_64-linux-gnu-gcc-12""#, ["gcc", "gcc"]),
            (r#""path":"/usr/bin/du","argv":["du","-m","pip"]"#, ["du", "du"]),
            (r#""path":"/usr/lib/git-core/git-remote-http""#, ["git", "git"]),
        ] {
            assert_eq!(
                names_of(&serde_json::from_str(&format!("{{\"seq\":1,{fields}}}")).unwrap()),
                expected
            );
        }
    }
}
