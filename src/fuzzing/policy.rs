//! Policies, and the filters compiled from them.

use libc::{BPF_MAXINSNS, SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF};

use super::input::Input;
use crate::kernel::arch::AUDIT_ARCH;
use crate::kernel::filter::{self, interpret};
use crate::kernel::table::Route;
use crate::lab::profile;
use crate::policy::{Hidden, Policy};
use crate::protocol::Config;

fn parse(text: &[u8]) -> Option<Policy> {
    Policy::from_toml(str::from_utf8(text).ok()?).ok().filter(|policy| policy.validate().is_ok())
}

fn compile(policy: &Policy) -> Vec<libc::sock_filter> {
    let config = policy.to_config().unwrap();
    filter::compile(&|row| config.watches(row))
}

/// A policy that is accepted reaches the supervisor unchanged, and can be put to work there.
pub fn policy(data: &[u8]) {
    let Some(policy) = parse(data) else { return };
    let sent = serde_json::to_string(&policy).unwrap();
    let received: Policy = serde_json::from_str(&sent).unwrap();
    // The account is not serialized.
    assert_eq!(Policy { account: policy.account.clone(), ..received }, policy);
    let config = policy.to_config().unwrap();
    assert_eq!(serde_json::from_str::<Config>(&serde_json::to_string(&config).unwrap()).unwrap(), config);
    if let (Ok(rules), Ok(hidden)) = (policy.to_rules(), Hidden::new(&policy.hide)) {
        rules.may_exec(b"/usr/bin/env");
        hidden.matches(b"/work/.env");
    }
}

/// The filter lets no call through that the table or the policy would stop. Takes a policy, a zero, then calls.
pub fn filter(data: &[u8]) {
    let mut input = Input(data);
    let Some(policy) = parse(input.string()) else { return };
    let code = compile(&policy);
    assert!(code.len() <= BPF_MAXINSNS as usize);
    while !input.is_empty() {
        let (row, args) = input.call();
        let (action, _) = interpret(&code, AUDIT_ARCH, row.number as u32, &args);
        let has_fault = policy.faults.iter().any(|fault| fault.names(row));
        let expected: &[u32] = match row.route_for(&args) {
            Route::Emulate | Route::Deny => &[SECCOMP_RET_USER_NOTIF],
            Route::Trace => &[SECCOMP_RET_TRACE],
            Route::Direct if has_fault || policy.syscalls.decide(row, &args).is_some() => {
                &[SECCOMP_RET_TRACE]
            }
            Route::Direct => &[SECCOMP_RET_ALLOW, SECCOMP_RET_TRACE],
        };
        assert!(expected.contains(&action), "{} {args:x?} gives {action:#x}", row.name);
    }
}

/// A profile that imports gives a valid policy, which can be exported and imported again.
pub fn profile(data: &[u8]) {
    let Some(imported) = str::from_utf8(data).ok().and_then(|json| profile::import(json).ok()) else {
        return;
    };
    imported.value.validate().unwrap();
    compile(&imported.value);
    profile::import(&profile::export(&imported.value).value).unwrap();
}
