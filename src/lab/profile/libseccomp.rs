//! Tests that an export, once libseccomp has compiled it, decides as its policy does.

use std::io::{Seek, Write};
use std::process::Command;

use libc::{BPF_MAXINSNS, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, sock_filter};
use serde_json::{Value, json};

use super::*;
use crate::kernel::arch::AUDIT_ARCH;
use crate::kernel::filter::interpret;
use crate::kernel::table;
use crate::policy::{Policy, Remarks};

const EDGES: [u64; 16] = [
    0,
    1,
    2,
    3,
    4,
    8,
    9,
    10,
    16,
    17,
    0x8000_0000,
    0xffff_ffff,
    1 << 32,
    (1 << 32) | 2,
    (7 << 32) | 9,
    u64::MAX,
];

fn has_libseccomp() -> bool {
    let tried = Command::new("/usr/bin/python3").args(["-c", "import seccomp"]).output();
    let found = tried.is_ok_and(|output| output.status.success());
    if !found {
        writeln!(std::io::stderr(), "NOT TESTED on this machine: exports, without python3-seccomp").unwrap();
    }
    found
}

fn compile(profile: &str) -> Vec<sock_filter> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(profile.as_bytes()).and_then(|()| input.rewind()).unwrap();
    let script = include_str!("libseccomp.py");
    let output = Command::new("/usr/bin/python3").args(["-c", script]).stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let decode = |&[a, b, jt, jf, k @ ..]: &[u8; 8]| sock_filter {
        code: u16::from_ne_bytes([a, b]),
        jt,
        jf,
        k: u32::from_ne_bytes(k),
    };
    output.stdout.as_chunks().0.iter().map(decode).collect()
}

fn action(code: &[sock_filter], name: &str, args: &[u64; 6]) -> u32 {
    interpret(code, AUDIT_ARCH, table::named(name).unwrap().number as u32, args).0
}

/// Returns false, and compares nothing, if the export says that it could not be exact.
fn compare(text: &str, names: &[&str]) -> bool {
    let policy = Policy::from_toml(text).unwrap();
    let Converted { value, notes } = export(&policy);
    if notes.iter().any(|note| note.contains("outright")) {
        return false;
    }
    let code = compile(&value);
    let warned = notes.iter().any(|note| note.contains("for the kernel to load"));
    assert!(warned || code.len() <= BPF_MAXINSNS as usize, "{} instructions for\n{text}", code.len());
    for name in names {
        for args in (0..4096).map(|n| [EDGES[n % 16], EDGES[n / 16 % 16], EDGES[n / 256], 0, 0, 0]) {
            let refusal = policy.syscalls.decide(table::named(name).unwrap(), &args);
            let expected = refusal.map_or(SECCOMP_RET_ALLOW, |fail| SECCOMP_RET_ERRNO | fail.errno as u32);
            assert_eq!(action(&code, name, &args), expected, "{name}{args:x?} under\n{text}");
        }
    }
    true
}

fn imported_as_text(profile: &Value) -> String {
    import(&profile.to_string()).unwrap().value.to_toml("", &Remarks::new())
}

#[test]
fn orders_masks_and_overlapping_errnos_keep_their_meaning() {
    if !has_libseccomp() {
        return;
    }
    for text in [
        "default = 'deny'\nallow = ['lseek if arg0 & 3 < 2 and offset != 1', 'lseek if offset != 2']\n\
         deny = ['lseek if arg2 & 3 == 1']",
        "deny = ['dup if fd < 3', 'flock if fd > 2 and operation != 8']",
        "deny = ['dup if fd >= 2 and fd <= 9', 'socket if type & 0xf > 2', 'lseek if offset > 9']",
        "deny = ['socket=EACCES if domain == 2', 'socket=EINVAL if type == 1', 'dup=EIO if fd == 1', 'dup']",
        "deny = ['lseek=EIO if offset > 9', 'lseek if offset > 2', 'lseek=EBADF if offset < 2 and fd == 1']",
        "default = 'deny'\nallow = ['dup if fd > 2', 'socket', 'lseek if offset != 0']\n\
         deny = ['dup=EIO if fd == 9', 'socket=EINVAL if domain == 16 and protocol == 9', 'flock=EIO if fd < 4']",
    ] {
        assert!(compare(text, &["dup", "flock", "socket", "lseek"]), "{text}");
    }
}

#[test]
fn random_rules_keep_their_meaning() {
    if !has_libseccomp() {
        return;
    }
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rules = |errnos: &[&str]| {
        let mut rule = || {
            let errno = random.choice(errnos).unwrap();
            let conditions = (0..random.usize(1..3)).map(|_| {
                let mask = random.choice(["", "", " & 3", " & 0x1a"]).unwrap();
                let operator = random.choice(Operator::ALL).unwrap().symbol();
                format!("arg{}{mask} {operator} {}", random.usize(..3), EDGES[random.usize(..12)])
            });
            format!("lseek{errno} if {}", conditions.collect::<Vec<_>>().join(" and "))
        };
        [rule(), rule()]
    };
    let exact = (0..40).filter(|round| {
        let mut text = format!("deny = {:?}\n", rules(&["", "=EIO", "=ENOSYS"]));
        if round % 2 == 0 {
            text += &format!("default = 'deny=ENOSYS'\nallow = {:?}", rules(&[""]));
        }
        compare(&text, &["lseek"])
    });
    let exact = exact.count();
    assert!(exact >= 30, "only {exact} were exact");
}

#[test]
fn a_profile_that_refuses_only_audit_sockets_keeps_the_others() {
    if !has_libseccomp() {
        return;
    }
    let is = |index, op, value| json!({ "index": index, "op": format!("SCMP_CMP_{op}"), "value": value });
    let text = imported_as_text(&json!({ "defaultAction": ERRNO, "defaultErrnoRet": 38, "syscalls": [
        { "names": ["socket"], "action": ERRNO, "errnoRet": 22, "args": [is(0, "EQ", 16), is(2, "EQ", 9)] },
        { "names": ["socket"], "action": ALLOW, "args": [is(2, "NE", 9)] },
        { "names": ["socket"], "action": ALLOW, "args": [is(0, "NE", 16)] },
    ] }));
    assert!(compare(&text, &["socket", "dup", "openat2"]));
}

#[test]
fn an_imported_profile_is_exported_with_nothing_added_or_lost() {
    if !has_libseccomp() {
        return;
    }
    let named = ["ptrace", "mount", "read", "exit", "exit_group", "rt_sigreturn", "restart_syscall"];
    for (default, listed) in [(ALLOW, ERRNO), (ERRNO, ALLOW)] {
        let profile = json!({ "defaultAction": default, "syscalls": [{ "names": named, "action": listed }] });
        let exported = export(&Policy::from_toml(&imported_as_text(&profile)).unwrap()).value;
        let (before, after) = (compile(&profile.to_string()), compile(&exported));
        for row in table::ROWS {
            assert_eq!(action(&after, row.name, &[0; 6]), action(&before, row.name, &[0; 6]), "{}", row.name);
        }
    }
}
