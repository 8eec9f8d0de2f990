use serde_json::{Value, json};

use super::*;
use crate::kernel::abi::Errno;
use crate::kernel::table;
use crate::policy::{OnDeny, Policy};

fn errno(policy: &Policy, name: &str, [a, b, c]: [u64; 3]) -> Option<Errno> {
    policy.syscalls.decide(table::named(name).unwrap(), &[a, b, c, 0, 0, 0]).map(|fail| fail.errno)
}

fn imported(default: &str, rules: Value) -> Converted<Policy> {
    import(&json!({ "defaultAction": default, "defaultErrnoRet": 38, "syscalls": rules }).to_string())
        .unwrap()
}

#[test]
fn actions_errnos_and_comparisons_carry_over() {
    let Converted { value: policy, notes } = imported(
        ERRNO,
        json!([
            { "names": ["read", "socket"], "action": ALLOW, "args": null },
            { "name": "clone", "action": ALLOW, "args": [{ "index": 0, "value": 0x7e02_0000, "op": MASKED_EQUAL }] },
            { "names": ["socket"], "action": ERRNO, "errnoRet": 22, "args": [
                { "index": 0, "value": 16, "op": "SCMP_CMP_EQ" }, { "index": 2, "value": 9, "op": "SCMP_CMP_EQ" }] },
            { "names": ["dup"], "action": ALLOW, "args": [
                { "index": 0, "value": 1, "op": "SCMP_CMP_EQ" }, { "index": 0, "value": 2, "op": "SCMP_CMP_EQ" }] },
        ]),
    );
    assert_eq!(notes, [""; 0]);
    assert_eq!(errno(&policy, "read", [0; 3]), None);
    assert_eq!(errno(&policy, "write", [0; 3]), Some(Errno::ENOSYS));
    assert_eq!(errno(&policy, "clone", [17, 0, 0]), None);
    assert_eq!(errno(&policy, "clone", [0x1000_0011, 0, 0]), Some(Errno::ENOSYS));
    assert_eq!(errno(&policy, "socket", [16, 3, 0]), None);
    assert_eq!(errno(&policy, "socket", [16, 3, 9]), Some(Errno::EINVAL));
    assert_eq!([1, 2, 3].map(|fd| errno(&policy, "dup", [fd, 0, 0]).is_none()), [true, true, false]);
}

#[test]
fn whatever_is_dropped_or_approximated_is_named_and_real_losses_come_first() {
    let Converted { value: policy, notes } = imported(
        ERRNO,
        json!([
            { "names": ["read"], "action": ALLOW, "includes": { "arches": ["s390x"] } },
            { "names": ["write"], "action": ALLOW, "includes": { "caps": ["CAP_SYS_ADMIN"] } },
            { "names": ["close"], "action": ALLOW, "includes": { "minKernel": "99.0" } },
            { "names": ["stat64", "mount", "dup"], "action": "SCMP_ACT_LOG", "includes": { "minKernel": "4.8" } },
            { "names": ["mkdirat"], "action": KILL, "excludes": { "caps": ["CAP_SYS_ADMIN"] } },
        ]),
    );
    let expected =
        ["close", "SCMP_ACT_LOG", "rule 5: approximated killing", "mount", "read", "stat64", "write"];
    assert_eq!(notes.len(), expected.len(), "{notes:?}");
    assert!(notes.iter().zip(expected).all(|(note, word)| note.contains(word)), "{notes:?}");
    assert_eq!(
        policy.to_flags(&Policy::new()).join(" "),
        "--deny mkdirat --default deny=ENOSYS --allow mount --allow dup"
    );
}

#[test]
fn rules_and_exports_are_for_this_processor() {
    let only = |name, arch| json!({ "names": [name], "action": ALLOW, "includes": { "arches": [arch] } });
    let policy = imported(ERRNO, json!([only("read", "amd64"), only("write", "arm64")])).value;
    let allowed = ["read", "write"].map(|name| errno(&policy, name, [0; 3]).is_none());
    assert_eq!(allowed, [cfg!(target_arch = "x86_64"), cfg!(target_arch = "aarch64")]);
    let profile: Profile = serde_json::from_str(&export(&policy).value).unwrap();
    assert_eq!(profile.architectures, [format!("SCMP_ARCH_{}", std::env::consts::ARCH.to_uppercase())]);
}

#[test]
fn a_profile_that_only_kills_becomes_on_deny_kill() {
    assert_eq!(
        imported(ALLOW, json!([{ "names": ["mkdirat"], "action": KILL }])).value.on_deny,
        OnDeny::Kill
    );
}

#[test]
fn what_is_not_a_profile_is_refused() {
    for text in ["", "{}", "[]", r#"{"defaultAction":"MAYBE"}"#, &"[".repeat(100_000)] {
        assert!(import(text).is_err());
    }
}

#[test]
fn an_exported_policy_imports_with_the_same_verdicts() {
    let denials =
        "deny = ['mkdirat=EROFS', 'socket if domain == AF_INET and type & 2 != 0', 'dup if fd >= 2']\n";
    let allowances =
        "default = 'deny'\nallow = ['@network', 'dup', 'mkdirat', 'flock if fd != 1 and operation < 3']";
    for text in [denials.to_owned(), denials.to_owned() + allowances] {
        let policy = Policy::from_toml(&text).unwrap();
        let again = import(&export(&policy).value).unwrap().value;
        for name in ["mkdirat", "socket", "dup", "flock", "bind", "unlinkat"] {
            for args in (0..16).map(|n| [n / 4, n % 4, 0]) {
                assert_eq!(
                    errno(&again, name, args),
                    errno(&policy, name, args),
                    "{name}{args:?} under {text}"
                );
            }
        }
    }
}

#[test]
fn an_export_keeps_the_errno_that_makes_libc_fall_back() {
    let Converted { value, notes } = export(&Policy::from_toml("default = 'deny'\nmemory = '1G'").unwrap());
    let profile: Profile = serde_json::from_str(&value).unwrap();
    let rule = |name: &str| profile.syscalls.iter().find(|rule| rule.names.iter().any(|each| each == name));
    assert_eq!(rule("clone3").unwrap().errno_ret, Some(38));
    assert_eq!(rule("execve").unwrap().action, ALLOW);
    assert!(notes[0].contains("execve") && notes[1].contains("dropped memory"), "{notes:?}");
}

#[test]
fn what_changes_nothing_is_folded_into_a_line_for_each_reason() {
    let rule = |name| json!({ "names": [name], "action": ALLOW, "includes": { "arches": ["s390x"] } });
    let Converted { notes, .. } = imported(ERRNO, ["a", "b", "c", "d", "e", "f", "g"].map(rule).into());
    assert_eq!(notes, ["these are for another architecture: a, b, c, d, e and 2 more"]);
}
