//! What a guest path suggests about the program that asked for it. These are guides for a reader, and
//! nothing is enforced by them.

use crate::audit::{Event, FileAccess, Text};

/// Names of directories that hold credentials, wherever they lie.
const CREDENTIAL_DIRECTORIES: &[&str] = &[
    ".aws",
    ".azure",
    ".config/chromium",
    ".config/gcloud",
    ".config/gh",
    ".config/google-chrome",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".mozilla/firefox",
    ".password-store",
    ".ssh",
];

const CREDENTIAL_FILES: &[&str] = &[
    ".bash_history",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".docker/config.json",
    ".env",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".vault-token",
    ".zsh_history",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "wallet.dat",
];

const SYSTEM_CREDENTIALS: &[&str] = &[
    "/etc/gshadow",
    "/etc/krb5.keytab",
    "/etc/shadow",
    "/etc/ssl/private",
    "/etc/sudoers",
    "/run/secrets",
    "/var/run/secrets",
];

/// Where a host keeps what is its own or its users'.
const HOST_PLACES: &[&str] = &[
    "/boot",
    "/dev/kmem",
    "/dev/kmsg",
    "/dev/kvm",
    "/dev/mem",
    "/etc/crontab",
    "/etc/cron.d",
    "/etc/ssh",
    "/home",
    "/host",
    "/media",
    "/mnt",
    "/proc/1/cwd",
    "/proc/1/environ",
    "/proc/1/root",
    "/proc/kcore",
    "/proc/sys/kernel/core_pattern",
    "/proc/sysrq-trigger",
    "/root",
    "/run/containerd",
    "/run/docker.sock",
    "/srv",
    "/var/lib/docker",
    "/var/log",
    "/var/mail",
    "/var/run/docker.sock",
    "/var/spool",
];

/// What tools look for in every directory above the one that they work in.
const SOUGHT_UPWARDS: &[&str] = &[
    ".cargo",
    ".editorconfig",
    ".git",
    ".hg",
    ".node_libraries",
    ".node_modules",
    ".python-version",
    "Cargo.toml",
    "HEAD",
    "conftest.py",
    "go.mod",
    "go.work",
    "node_modules",
    "package.json",
    "pyproject.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyvenv.cfg",
    "rust-toolchain",
    "rust-toolchain.toml",
    "setup.cfg",
    "setup.py",
    "tox.ini",
    "tsconfig.json",
];

/// What is run at a login, at a start or on a schedule: (what it is, places in a home directory, places of the system).
#[rustfmt::skip]
const START_UP: &[(&str, &[&str], &[&str])] = &[
    ("a shell's start-up file",
        &[".bash_login", ".bash_logout", ".bash_profile", ".bashrc", ".config/fish", ".profile", ".zlogin", ".zprofile", ".zshenv", ".zshrc"],
        &["/etc/bash.bashrc", "/etc/bashrc", "/etc/environment", "/etc/profile", "/etc/profile.d", "/etc/zsh"]),
    ("a job for cron",
        &[],
        &["/etc/cron.d", "/etc/cron.daily", "/etc/cron.hourly", "/etc/cron.monthly", "/etc/cron.weekly", "/etc/crontab", "/var/spool/at", "/var/spool/cron"]),
    ("a service",
        &[".config/autostart", ".config/systemd", ".local/share/systemd"],
        &["/etc/init.d", "/etc/rc.local", "/etc/systemd", "/etc/xdg/autostart", "/lib/systemd", "/usr/lib/systemd"]),
    ("a way in by ssh",
        &[".ssh/authorized_keys", ".ssh/authorized_keys2", ".ssh/config", ".ssh/rc"],
        &["/etc/ssh/sshd_config", "/etc/ssh/sshd_config.d"]),
    ("a way to root", &[], &["/etc/sudoers", "/etc/sudoers.d"]),
    ("a library for every program", &[], &["/etc/ld.so.preload"]),
];

/// What programs look at to learn whether they are being watched, by what it tells of. One program that merely
/// adapts to its host looks at one kind.
#[rustfmt::skip]
const SIGNS_OF_SANDBOX: &[(&str, &[&str])] = &[
    ("a container", &["/.dockerenv", "/.dockerinit", "/run/.containerenv", "/run/systemd/container"]),
    ("the first process", &["/proc/1/cgroup", "/proc/1/cmdline", "/proc/1/comm", "/proc/1/sched"]),
    ("the hardware's maker", &["/proc/scsi", "/sys/class/dmi", "/sys/devices/virtual/dmi", "/sys/firmware/dmi", "/usr/sbin/dmidecode"]),
    ("a hypervisor", &["/proc/modules", "/proc/vz", "/proc/xen", "/sys/hypervisor", "/usr/bin/systemd-detect-virt", "/usr/sbin/virt-what"]),
    ("a hypervisor's guest tools", &["/dev/vboxguest", "/dev/vmci", "/usr/bin/VBoxControl", "/usr/bin/vmtoolsd", "/usr/bin/vmware-toolbox-cmd"]),
    ("a network card", &["/sys/class/net/ens33/address", "/sys/class/net/eth0/address"]),
];

pub const TEMPORARY: &[&str] = &["/dev/shm", "/tmp", "/var/tmp"];

const SYSTEM: &[&str] =
    &["/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/sbin", "/sys", "/usr"];

pub fn is_within(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn is_within_any(path: &str, directories: &[&str]) -> bool {
    directories.iter().any(|directory| is_within(path, directory))
}

/// Whether one of `names` makes up whole components of `path`.
pub fn mentions_any(path: &str, names: &[&str]) -> bool {
    path.match_indices('/').any(|(slash, _)| is_within_any(&path[slash + 1..], names))
}

pub fn is_credential(path: &str) -> bool {
    // A virtual environment is often called `.env`.
    let in_home_or_project = !is_within(path, "/usr")
        && !path.contains("/.env/")
        && !mentions_any(path, &["node_modules", "site-packages"]);
    let is_named = mentions_any(path, CREDENTIAL_FILES) || mentions_any(path, CREDENTIAL_DIRECTORIES);
    is_within_any(path, SYSTEM_CREDENTIALS) || (in_home_or_project && is_named)
}

pub fn is_credential_directory(path: &str) -> bool {
    let path = path.trim_end_matches('/');
    CREDENTIAL_DIRECTORIES.iter().any(|name| path.strip_suffix(name).is_some_and(|rest| rest.ends_with('/')))
}

/// Whether the path is a whole home directory, or the one that holds them.
pub fn is_home(path: &str) -> bool {
    let path = path.trim_end_matches('/');
    ["/root", "/home"].contains(&path) || path.strip_prefix("/home/").is_some_and(|user| !user.contains('/'))
}

pub fn is_host_place(path: &str) -> bool {
    // Every ssh client reads these.
    let is_clients =
        ["/etc/ssh/ssh_config", "/etc/ssh/ssh_known_hosts"].iter().any(|it| path.starts_with(it));
    is_within_any(path, HOST_PLACES) && !is_clients
        || ["/dev/sd", "/dev/vd", "/dev/nvme"].iter().any(|disk| path.starts_with(disk))
}

pub fn is_sought_upwards(path: &str) -> bool {
    mentions_any(path, SOUGHT_UPWARDS)
}

pub fn is_system(path: &str) -> bool {
    is_within_any(path, SYSTEM) && !is_within(path, "/dev/shm")
}

/// What runtimes try to write and do without: caches, and the JVM's say in core dumps.
pub fn is_optional_write(path: &str) -> bool {
    mentions_any(path, &["__pycache__", ".pytest_cache", "coredump_filter"])
        || is_within(path, "/var/cache/fontconfig")
        || path == "/var/cache"
}

/// Whether programs look for this as they start, and do without it.
pub fn is_routine_probe(path: &str) -> bool {
    const PROBED: &[&str] = &[
        "/dev",
        "/etc/bash.bashrc",
        "/etc/gai.conf",
        "/etc/gitconfig",
        "/etc/inputrc",
        "/etc/ld.so.preload",
        "/etc/locale.alias",
        "/etc/profile",
        "/etc/selinux",
        "/proc",
        "/run/nscd",
        "/selinux",
        "/sys",
        "/var/run/nscd",
    ];
    is_within_any(path, PROBED) || is_sought_upwards(path) || is_optional_write(path)
}

/// What follows the home directory that the path lies in.
pub fn in_home(path: &str) -> Option<&str> {
    path.strip_prefix("/root/").or_else(|| Some(path.strip_prefix("/home/")?.split_once('/')?.1))
}

/// What kind of place this is, if what is written there gets run later.
pub fn start_up(path: &str) -> Option<&'static str> {
    let is_listed = |(_, own, system): &&(_, &[_], &[_])| {
        is_within_any(path, system) || in_home(path).is_some_and(|rest| is_within_any(rest, own))
    };
    let is_hook = path.contains(".git/hooks/") && !path.ends_with(".sample");
    let listed = START_UP.iter().find(is_listed).map(|(what, ..)| *what);
    listed.or(is_hook.then_some("a git hook")).or(starts_python(path).then_some("Python's start-up code"))
}

pub fn starts_python(path: &str) -> bool {
    let (directory, name) = path.rsplit_once('/').unwrap_or_default();
    (directory.ends_with("/site-packages") || directory.ends_with("/dist-packages"))
        && (name.ends_with(".pth") || ["sitecustomize.py", "usercustomize.py"].contains(&name))
}

/// The same for a program that sets up such a thing, when it is run or looked for in vain.
pub fn scheduler(event: &Event) -> Option<&'static str> {
    let has = |word: &str| event.argv.iter().any(|own| own.as_str() == word);
    let is_attempt = event.access == Some(FileAccess::Execute) || event.errno.is_some();
    let (directory, name) = event.path.as_ref().map(Text::as_str).filter(|_| is_attempt)?.rsplit_once('/')?;
    match name {
        // A shell looks in vain all along its PATH, on which this is the last place.
        _ if event.errno.is_some() && directory != "/usr/bin" || !is_system(directory) => None,
        "at" | "crontab" if !has("-l") => Some("a job for cron"),
        "git" if event.argv.windows(2).any(|it| it[0].as_str().eq_ignore_ascii_case("core.hooksPath")) => {
            Some("a git hook")
        }
        "systemd-run" => Some("a service"),
        "systemctl" if has("enable") || has("link") => Some("a service"),
        _ => None,
    }
}

/// What the path would tell of.
pub fn sign_of_sandbox(path: &str) -> Option<&'static str> {
    SIGNS_OF_SANDBOX.iter().find(|(_, paths)| is_within_any(path, paths)).map(|(what, _)| *what)
}

/// Whether it is the path of a memfd, or of a file that was made with `O_TMPFILE`.
pub fn is_nameless(path: &str) -> bool {
    path.starts_with("/memfd:")
        || path.rsplit_once("/#").is_some_and(|(_, inode)| inode.parse::<u64>().is_ok())
}

/// Whether a file is loose in a temporary directory, or hidden there or in a home directory.
pub fn is_out_of_the_way(path: &str) -> bool {
    let in_temporary = TEMPORARY.iter().find_map(|directory| path.strip_prefix(directory)?.strip_prefix('/'));
    in_temporary.is_some_and(|rest| !rest.contains('/'))
        || in_temporary.or(in_home(path)).is_some_and(|rest| rest.starts_with('.'))
}

/// Whether installers and builds write many files there, which tell a reader little.
pub fn is_bulk(path: &str) -> bool {
    mentions_any(path, &[".cache", ".git", ".m2", ".npm", "__pycache__", "node_modules", "site-packages"])
        || is_within_any(path, TEMPORARY)
}
