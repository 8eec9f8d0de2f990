//! The installations that `--tool` knows, and which parts of each it shows.
//!
//! Only listed parts are shown. Tokens live beside them: `pip.conf`, `.condarc`, `conda-meta`,
//! `pkgs`, `etc/npmrc`.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Virtualenv,
    Conda,
    Python,
    Node,
    Rust,
    Ruby,
    Java,
    Go,
}

const COMMON: [&str; 6] = ["bin", "lib", "lib64", "libexec", "include", "share"];

impl Kind {
    /// Recognises the directory above a `bin`.
    pub fn of(prefix: &Path) -> Option<Self> {
        let has = |path: &str| prefix.join(path).exists();
        let has_standard_library = || {
            let mut entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
            entries.any(|entry| entry.path().join("os.py").exists())
        };
        Some(match () {
            () if !has("bin") => return None,
            () if has("pyvenv.cfg") => Self::Virtualenv,
            () if has("conda-meta") => Self::Conda,
            () if has("lib/rustlib") => Self::Rust,
            () if has("bin/node") && has("lib/node_modules") => Self::Node,
            () if has("bin/ruby") && has("lib/ruby") => Self::Ruby,
            () if has("bin/java") && has("release") => Self::Java,
            () if has("bin/go") && has("pkg/tool") => Self::Go,
            () if has_standard_library() => Self::Python,
            () => return None,
        })
    }

    pub fn parts(self) -> impl Iterator<Item = &'static str> {
        let own: &[&str] = match self {
            Self::Virtualenv => &["pyvenv.cfg"],
            Self::Conda => &[
                "sbin",
                "ssl/cacert.pem",
                "ssl/cert.pem",
                "ssl/openssl.cnf",
                "etc/fonts",
                "fonts",
                "plugins",
                "x86_64-conda-linux-gnu",
            ],
            Self::Java => &["conf", "jmods", "jre", "release"],
            Self::Go => &["pkg", "src", "go.env", "VERSION"],
            Self::Python | Self::Node | Self::Rust | Self::Ruby => &[],
        };
        COMMON.into_iter().chain(own.iter().copied())
    }

    /// The variable that names such an installation while it is active.
    pub fn variable(self) -> Option<&'static str> {
        match self {
            Self::Virtualenv => Some("VIRTUAL_ENV"),
            Self::Conda => Some("CONDA_PREFIX"),
            Self::Java => Some("JAVA_HOME"),
            _ => None,
        }
    }
}
