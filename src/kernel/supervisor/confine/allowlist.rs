//! The system calls that a running supervisor may make.
//!
//! It cannot execute a program, start or attach to a process, make an addressable socket, mount, or change its ids.

use std::collections::BTreeMap;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use syscalls::Sysno::{self, *};

use crate::kernel::arch::{LEGACY_WAITS, OWN_LOOKUPS, SECCOMPILER_TARGET};

/// Allowed with any arguments.
#[rustfmt::skip]
const ALLOWED: &[&[Sysno]] = &[
    // Answering notifications, and the terminals and pipes that it holds.
    &[ioctl],
    // Tracing the guest, copying its arguments and results, and recognising its descriptors.
    &[wait4, waitid, process_vm_readv, process_vm_writev, pidfd_getfd],
    // Acting on guest processes, for them or against them.
    &[kill, tgkill, tkill, rt_sigqueueinfo, rt_tgsigqueueinfo, pidfd_open, pidfd_send_signal, prlimit64],
    &[getpgid, getsid, getpriority, setpriority, ioprio_get, ioprio_set, sched_getaffinity, sched_setaffinity],
    &[sched_getparam, sched_setparam, sched_getscheduler, sched_setscheduler, sched_getattr, sched_rr_get_interval],
    // Descriptors that it already holds.
    &[read, write, readv, writev, pread64, pwrite64, lseek, close, fcntl],
    &[ftruncate, copy_file_range, sendfile, splice, tee, getdents64],
    // Looking into the layers, the store and /proc.
    &[openat, openat2, fstat, statx, fstatfs, readlinkat, faccessat, faccessat2, fgetxattr],
    // Changing the store and read-write mounts.
    &[mkdirat, mknodat, unlinkat, renameat, renameat2, linkat, symlinkat, utimensat],
    &[fchmod, fchmodat, fchmodat2, fchown, fchownat],
    // Making what it hands to the guest, and learning when the guest has closed it.
    &[pipe2, memfd_create, inotify_init1, inotify_add_watch, inotify_rm_watch],
    // Its channel, and the far ends of the guest's sockets.
    &[sendmsg, recvmsg, sendto, recvfrom, shutdown, getsockopt, setsockopt],
    // Waiting.
    &[futex, ppoll, epoll_create1, epoll_ctl, epoll_pwait],
    &[nanosleep, clock_nanosleep, sched_yield, restart_syscall, timer_create, timer_settime],
    // Facts that it passes on or accounts with.
    &[clock_gettime, clock_getres, gettimeofday, getrusage, sysinfo, uname, getrandom, getcpu],
    &[getpid, gettid, getuid, geteuid, getgid, getegid],
    // The allocator, threads and signals of the language's runtime.
    &[brk, mremap, munmap, madvise, rseq, set_robust_list, sigaltstack, exit, exit_group],
    &[rt_sigaction, rt_sigprocmask, rt_sigreturn],
    LEGACY_WAITS,
    OWN_LOOKUPS,
];

/// Allowed when an argument, under a mask, has a value: (call, argument, mask, value).
const NARROWED: &[(Sysno, u8, i32, i32)] = &[
    // Threads, but no processes.
    (clone, 0, libc::CLONE_THREAD, libc::CLONE_THREAD),
    // Memory, but no new code.
    (mmap, 2, libc::PROT_EXEC, 0),
    (mprotect, 2, libc::PROT_EXEC, 0),
    // Naming a thread.
    (prctl, 0, !0, libc::PR_SET_NAME),
    // Stream and seqpacket pairs, whose types differ in one bit. A datagram socket could address the host.
    (socketpair, 1, 0xf & !(libc::SOCK_STREAM ^ libc::SOCK_SEQPACKET), libc::SOCK_STREAM),
];

/// Steering a tracee is allowed. Attaching is not: the guest's first process was seized before the filter.
const ATTACHING: [u32; 3] = [libc::PTRACE_TRACEME, libc::PTRACE_ATTACH, libc::PTRACE_SEIZE];

pub fn enforce() -> Result<(), seccompiler::Error> {
    seccompiler::apply_filter_all_threads(&program()?)
}

fn program() -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules = BTreeMap::new();
    for &(call, argument, mask, value) in NARROWED {
        let masked = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
        let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, masked, value as u64)?;
        rules.insert(call.id().into(), vec![SeccompRule::new(vec![condition])?]);
    }
    let is_not =
        |request: u32| SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, request.into());
    let steering = ATTACHING.into_iter().map(is_not).collect::<Result<_, _>>()?;
    rules.insert(ptrace.id().into(), vec![SeccompRule::new(steering)?]);
    let filter = SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, SECCOMPILER_TARGET)?;
    let allowed = ALLOWED.iter().copied().flatten().map(|call| (call.id() as u32, libc::SECCOMP_RET_ALLOW));
    // A filter cannot read the flags of `clone3`. Told that there is no such call, the C library uses `clone`.
    let without_clone3 = (clone3 as u32, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    // As a chain of rules these would take a twentieth of the whole start to install.
    let by_number = crate::kernel::filter::by_number(&allowed.chain([without_clone3]).collect());
    let step = |libc::sock_filter { code, jt, jf, k }| sock_filter { code, jt, jf, k };
    Ok(by_number.into_iter().map(step).chain(BpfProgram::try_from(filter)?).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::arch::AUDIT_ARCH;
    use crate::kernel::filter::interpret;

    fn allows(call: Sysno, [first, second, third]: [i32; 3]) -> bool {
        let args = [first as u64, second as u64, third as u64, 0, 0, 0];
        let convert = |sock_filter { code, jt, jf, k }| libc::sock_filter { code, jt, jf, k };
        let code: Vec<_> = program().unwrap().into_iter().map(convert).collect();
        interpret(&code, AUDIT_ARCH, call as u32, &args).0 == libc::SECCOMP_RET_ALLOW
    }

    #[test]
    fn the_supervisor_can_gain_no_process_program_or_network() {
        for call in [
            execve,
            execveat,
            #[cfg(target_arch = "x86_64")]
            fork,
            #[cfg(target_arch = "x86_64")]
            vfork,
            clone,
            clone3,
            socket,
            bind,
            connect,
            mount,
            setuid,
            open_by_handle_at,
        ] {
            assert!(!allows(call, [0; 3]), "{call}");
        }
        assert!(allows(clone, [libc::CLONE_THREAD | libc::CLONE_VM, 0, 0]));
        assert!(allows(mmap, [0, 0, libc::PROT_WRITE]) && !allows(mmap, [0, 0, libc::PROT_EXEC]));
        assert!(
            allows(ptrace, [libc::PTRACE_CONT as i32, 0, 0])
                && !allows(ptrace, [libc::PTRACE_SEIZE as i32, 0, 0])
        );
        let pair = |kind: i32| allows(socketpair, [libc::AF_UNIX, kind | libc::SOCK_CLOEXEC, 0]);
        let kinds = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET, libc::SOCK_DGRAM, libc::SOCK_RAW];
        assert_eq!(kinds.map(pair), [true, true, false, false]);
    }
}
