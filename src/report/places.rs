//! What a guest path suggests about the program that asked for it. These are guides for a reader, and
//! nothing is enforced by them.

/// Names of credentials, wherever they lie.
const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".bash_history",
    ".docker/config.json",
    ".env",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".vault-token",
    ".zsh_history",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".config/gcloud",
    ".config/gh",
    ".config/chromium",
    ".config/google-chrome",
    ".cache/huggingface/token",
    ".local/share/keyrings",
    ".mozilla/firefox",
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

const SYSTEM: &[&str] =
    &["/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/sbin", "/sys", "/usr"];

pub fn is_within(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_within_any(path: &str, directories: &[&str]) -> bool {
    directories.iter().any(|directory| is_within(path, directory))
}

/// Whether one of `names` makes up whole components of `path`.
fn mentions_any(path: &str, names: &[&str]) -> bool {
    path.match_indices('/').any(|(slash, _)| is_within_any(&path[slash + 1..], names))
}

pub fn is_credential(path: &str) -> bool {
    // A virtual environment is often called `.env`.
    let in_home_or_project = !is_within(path, "/usr") && !path.contains("/.env/");
    is_within_any(path, SYSTEM_CREDENTIALS) || (in_home_or_project && mentions_any(path, CREDENTIALS))
}

/// Whether the path is a whole home directory, or the one that holds them.
pub fn is_home(path: &str) -> bool {
    let path = path.trim_end_matches('/');
    ["/root", "/home"].contains(&path) || path.strip_prefix("/home/").is_some_and(|user| !user.contains('/'))
}

pub fn is_host_place(path: &str) -> bool {
    is_within_any(path, HOST_PLACES)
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
