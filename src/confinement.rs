//! How a helper starts: the gateway or the searcher, which parse the guest's bytes for the front.
//!
//! A helper keeps the descriptors that it is handed, and can name nothing else.

use std::collections::BTreeMap;

use nix::sys::prctl;
use nix::sys::signal::SIGKILL;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use syscalls::Sysno::{self, *};

use crate::error::Context;
use crate::host::capabilities::Capabilities;
use crate::host::landlock::Landlock;
use crate::kernel::arch::{LEGACY_WAITS, SECCOMPILER_TARGET};
use crate::protocol::Channel;
use crate::{Error, Result};

/// Allowed with any arguments.
const ALLOWED: &[&[Sysno]] = &[
    // Its sockets are connected Unix streams, so an address in these calls leads nowhere.
    &[read, write, writev, recvfrom, recvmsg, sendto, sendmsg, shutdown, close],
    // Waiting.
    &[epoll_ctl, epoll_pwait, ppoll, futex, sched_yield, restart_syscall],
    // Keys, and the time for certificates and timeouts.
    &[getrandom, clock_gettime],
    // The allocator, and the end.
    &[brk, mremap, munmap, madvise, exit_group],
];

/// Allowed when an argument, under a mask, has a value: (call, argument, mask, value).
const NARROWED: &[(Sysno, u8, i32, i32)] = &[
    // Memory, but no new code.
    (mmap, 2, libc::PROT_EXEC, 0),
    (mprotect, 2, libc::PROT_EXEC, 0),
    // A debug build reads the flags of descriptors. The two commands differ in one bit.
    (fcntl, 1, !(libc::F_GETFD ^ libc::F_GETFL), libc::F_GETFD),
];

/// What the host offers besides seccomp.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Confinement {
    /// The uid and gid to change to.
    pub uid: Option<u32>,
    pub has_landlock: bool,
}

/// Takes the front's first message, confines the process and answers. `prepare` runs before the confinement.
///
/// Precondition: the process has one thread.
pub fn start<S: DeserializeOwned, T>(front: &Channel, prepare: impl FnOnce(S) -> Result<T>) -> Option<T> {
    // Before any credential arrives.
    prctl::set_dumpable(false).ok()?;
    let started = front.recv::<(Confinement, S)>().map_err(Error::from).and_then(|first| {
        let (confinement, setup) = first.ok_or_else(Error::closed)?;
        let prepared = prepare(setup)?;
        enter(confinement).map(|()| prepared)
    });
    _ = front.send(&started.as_ref().map(drop).map_err(ToString::to_string));
    started.ok()
}

fn enter(Confinement { uid, has_landlock }: Confinement) -> Result<()> {
    Capabilities::empty().keep_as(uid).context("cannot give up root")?;
    // A change of user resets both.
    prctl::set_pdeathsig(SIGKILL).and_then(|()| prctl::set_dumpable(false)).context("cannot hide itself")?;
    if has_landlock {
        Landlock::probe()
            .map_err(Into::into)
            .and_then(|it| it.allow_only([]))
            .context("cannot apply Landlock")?;
    }
    let cannot = "cannot apply its seccomp filter";
    seccompiler::apply_filter_all_threads(&program().context(cannot)?).context(cannot)
}

fn program() -> Result<BpfProgram, seccompiler::BackendError> {
    let allowed = ALLOWED.iter().copied().flatten().chain(LEGACY_WAITS);
    let mut rules: BTreeMap<i64, _> = allowed.map(|call| (call.id().into(), Vec::new())).collect();
    for &(call, argument, mask, value) in NARROWED {
        let masked = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
        let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, masked, value as u64)?;
        rules.insert(call.id().into(), vec![SeccompRule::new(vec![condition])?]);
    }
    SeccompFilter::new(rules, SeccompAction::KillProcess, SeccompAction::Allow, SECCOMPILER_TARGET)?
        .try_into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::arch::AUDIT_ARCH;
    use crate::kernel::filter::interpret;

    #[test]
    fn a_helper_can_name_no_file_process_or_address() {
        let convert = |seccompiler::sock_filter { code, jt, jf, k }| libc::sock_filter { code, jt, jf, k };
        let code: Vec<_> = program().unwrap().into_iter().map(convert).collect();
        let allows = |call: Sysno, argument: i32| {
            interpret(&code, AUDIT_ARCH, call as u32, &[argument as u64; 6]).0 == libc::SECCOMP_RET_ALLOW
        };
        let files = [openat, openat2, readlinkat, statx, unlinkat, ioctl, fcntl];
        let processes = [execve, clone, clone3, kill, ptrace, process_vm_readv, pidfd_open, prctl];
        let files = files.iter().chain(crate::kernel::arch::OWN_LOOKUPS).copied();
        for call in files.chain(processes).chain([socket, socketpair, connect, bind]) {
            assert!(!allows(call, 0), "{call}");
        }
        assert!(allows(mmap, libc::PROT_WRITE) && !allows(mmap, libc::PROT_EXEC));
    }
}
