//! Calls that have the same effect, so that denying one alone stops nothing.
//!
//! Each way is a working call in the notation of `policy fuzz --replay`, which is how the fuzzer tries it.

use super::{CallRule, Syscalls};
use crate::kernel::table::{self, Row};

pub struct Effect {
    /// Completes "the guest can still ...".
    pub does: &'static str,
    /// Calls that come first. A file that they open is descriptor 3, and the next one 4.
    pub setup: &'static str,
    pub ways: &'static [&'static str],
}

const FILE: &str = r#"openat(-100, "f", O_RDWR|O_CREAT, 0644)"#;
const CANARY: &str = r#"openat(-100, "/fuzz/canary", O_RDONLY, 0)"#;
const DIRECTORY: &str = r#"openat(-100, "/fuzz", O_DIRECTORY, 0)"#;
const PAGE: &str = "mmap(0, 4096, PROT_READ, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0)";
const SOCKETS: &str = "socketpair(AF_UNIX, SOCK_STREAM, 0, [])";

#[rustfmt::skip]
pub static EFFECTS: &[Effect] = &[
    Effect { does: "open a file", setup: "", ways: &[
        r#"open("/fuzz/canary", O_RDONLY, 0)"#,
        r#"openat(-100, "/fuzz/canary", O_RDONLY, 0)"#,
        r#"openat2(-100, "/fuzz/canary", [], 24)"#,
    ] },
    Effect { does: "create a file", setup: "", ways: &[
        r#"open("f", O_WRONLY|O_CREAT|O_TRUNC, 0644)"#,
        r#"openat(-100, "f", O_WRONLY|O_CREAT|O_TRUNC, 0644)"#,
        r#"openat2(-100, "f", [4102], 24)"#,
        r#"creat("f", 0644)"#,
    ] },
    Effect { does: "write to a file", setup: FILE, ways: &[
        r#"write(3, "x", 1)"#, r#"pwrite64(3, "x", 1, 0)"#, r#"writev(3, "x", 1)"#,
        r#"pwritev(3, "x", 1, 0, 0)"#, r#"pwritev2(3, "x", 1, 0, 0, 0)"#,
    ] },
    Effect { does: "write to standard output", setup: "", ways: &[
        r#"write(1, "x", 1)"#, r#"writev(1, "x", 1)"#, r#"pwritev2(1, "x", 1, -1, 0, 0)"#,
    ] },
    Effect { does: "read a file", setup: CANARY, ways: &[
        "read(3, [], 1)", "pread64(3, [], 1, 0)", r#"readv(3, "x", 1)"#,
        r#"preadv(3, "x", 1, 0, 0)"#, r#"preadv2(3, "x", 1, 0, 0, 0)"#,
    ] },
    Effect { does: "make a folder", setup: "", ways: &[r#"mkdir("d", 0755)"#, r#"mkdirat(-100, "d", 0755)"#] },
    Effect { does: "make a FIFO", setup: "", ways: &[
        r#"mknod("p", 010644, 0)"#, r#"mknodat(-100, "p", 010644, 0)"#,
    ] },
    Effect { does: "remove a file", setup: FILE, ways: &[r#"unlink("f")"#, r#"unlinkat(-100, "f", 0)"#] },
    Effect { does: "remove a folder", setup: r#"mkdir("d", 0755); mkdirat(-100, "d", 0755)"#, ways: &[
        r#"rmdir("d")"#, r#"unlinkat(-100, "d", AT_REMOVEDIR)"#,
    ] },
    Effect { does: "rename a file", setup: FILE, ways: &[
        r#"rename("f", "g")"#, r#"renameat(-100, "f", -100, "g")"#, r#"renameat2(-100, "f", -100, "g", 0)"#,
    ] },
    Effect { does: "make a hard link", setup: FILE, ways: &[
        r#"link("f", "g")"#, r#"linkat(-100, "f", -100, "g", 0)"#,
    ] },
    Effect { does: "make a symlink", setup: "", ways: &[r#"symlink("f", "g")"#, r#"symlinkat("f", -100, "g")"#] },
    Effect { does: "change a file's mode", setup: FILE, ways: &[
        r#"chmod("f", 0755)"#, "fchmod(3, 0755)", r#"fchmodat(-100, "f", 0755)"#,
        r#"fchmodat2(-100, "f", 0755, 0)"#,
    ] },
    Effect { does: "change a file's owner", setup: FILE, ways: &[
        r#"chown("f", -1, -1)"#, r#"lchown("f", -1, -1)"#, "fchown(3, -1, -1)",
        r#"fchownat(-100, "f", -1, -1, 0)"#,
    ] },
    Effect { does: "change a file's times", setup: FILE, ways: &[
        r#"utime("f", [])"#, r#"utimes("f", [])"#, r#"futimesat(-100, "f", [])"#, r#"utimensat(-100, "f", [], 0)"#,
    ] },
    Effect { does: "resize a file", setup: FILE, ways: &[r#"truncate("f", 1)"#, "ftruncate(3, 1)"] },
    Effect { does: "set an extended attribute", setup: FILE, ways: &[
        r#"setxattr("f", "user.a", "x", 1, 0)"#, r#"lsetxattr("f", "user.a", "x", 1, 0)"#,
        r#"fsetxattr(3, "user.a", "x", 1, 0)"#,
    ] },
    Effect { does: "look at a file's metadata", setup: "", ways: &[
        r#"stat("/fuzz/canary", [])"#, r#"lstat("/fuzz/canary", [])"#,
        r#"newfstatat(-100, "/fuzz/canary", [], 0)"#, r#"statx(-100, "/fuzz/canary", 0, 0x7ff, [])"#,
    ] },
    Effect { does: "test access to a file", setup: "", ways: &[
        r#"access("/fuzz/canary", R_OK)"#, r#"faccessat(-100, "/fuzz/canary", R_OK)"#,
        r#"faccessat2(-100, "/fuzz/canary", R_OK, 0)"#,
    ] },
    Effect { does: "read a symlink", setup: "", ways: &[
        r#"readlink("/fuzz/link", [], 64)"#, r#"readlinkat(-100, "/fuzz/link", [], 64)"#,
    ] },
    Effect { does: "list a folder", setup: DIRECTORY, ways: &[
        "getdents(3, [], 1024)", "getdents64(3, [], 1024)",
    ] },
    Effect { does: "change its working directory", setup: DIRECTORY, ways: &[
        r#"chdir("/fuzz")"#, "fchdir(3)",
    ] },
    Effect { does: "make a pipe", setup: "", ways: &["pipe([])", "pipe2([], 0)"] },
    Effect { does: "duplicate a descriptor", setup: "", ways: &[
        "dup(1)", "dup2(1, 9)", "dup3(1, 9, 0)",
    ] },
    Effect { does: "start a process", setup: "", ways: &["fork()", "vfork()", "clone(17, 0, 0, 0, 0)"] },
    Effect { does: "run a program", setup: "", ways: &[
        r#"execve("/fuzz/true", [], [])"#, r#"execveat(-100, "/fuzz/true", [], [], 0)"#,
    ] },
    Effect { does: "send a signal", setup: "", ways: &[
        "getpid(); kill(last, SIGWINCH)", "getpid(); tkill(last, SIGWINCH)",
        "getpid(); tgkill(last, last, SIGWINCH)",
        "getpid(); rt_sigqueueinfo(last, SIGWINCH, [1c00000000000000ffffffff])",
        "getpid(); rt_tgsigqueueinfo(last, last, SIGWINCH, [1c00000000000000ffffffff])",
        "getpid(); pidfd_open(last, 0); pidfd_send_signal(3, SIGWINCH, 0, 0)",
    ] },
    Effect { does: "send on a socket", setup: SOCKETS, ways: &[
        r#"sendto(3, "x", 1, 0, 0, 0)"#, "sendmsg(3, [], 0)", "sendmmsg(3, [], 1, 0)",
    ] },
    Effect {
        does: "accept a connection",
        setup: "socket(AF_UNIX, SOCK_STREAM, 0); bind(3, [010073], 4); listen(3, 1); \
                socket(AF_UNIX, SOCK_STREAM, 0); connect(4, [010073], 4)",
        ways: &["accept(3, 0, 0)", "accept4(3, 0, 0, 0)"],
    },
    Effect { does: "change memory protection", setup: PAGE, ways: &[
        "mprotect(last, 4096, PROT_READ|PROT_EXEC)", "pkey_mprotect(last, 4096, PROT_READ|PROT_EXEC, -1)",
    ] },
];

impl Effect {
    /// The call with which each way ends.
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.ways.iter().filter_map(|way| way.rsplit("; ").next()?.split('(').next())
    }

    /// Those that this processor has.
    pub fn rows(&self) -> impl Iterator<Item = &'static Row> {
        self.names().filter_map(table::named)
    }

    /// The first that this processor lacks, and that one of `rules` names.
    pub fn foreign_name_in<'a>(
        &self,
        rules: impl Iterator<Item = &'a CallRule> + Clone,
    ) -> Option<&'static str> {
        self.names().find(|name| rules.clone().any(|rule| rule.names_foreign(name)))
    }
}

impl Syscalls {
    /// A warning for each effect that `deny` stops through one call and leaves open through another.
    pub fn open_twins(&self) -> Vec<String> {
        let mut warned = Vec::new();
        let mut warnings = Vec::new();
        for effect in EFFECTS.iter().filter(|_| !self.deny.is_empty()) {
            let (denied, others): (Vec<_>, Vec<_>) = effect.rows().partition(|row| self.names_in_denial(row));
            let open = others.into_iter().filter(|row| self.may_allow(row)).map(|row| row.name);
            let open: Vec<_> = open.filter(|name| !warned.contains(name)).collect();
            let foreign = || effect.foreign_name_in(self.deny.iter());
            if let (Some(denied), false) =
                (denied.first().map(|row| row.name).or_else(foreign), open.is_empty())
            {
                let (does, twins) = (effect.does, open.join(", "));
                warnings.push(format!("{denied} is denied, but the guest can still {does} through {twins}"));
                warned.extend(open);
            }
        }
        warnings
    }
}
