//! What fumehood cannot do without, each probed by a call that has no effect.

use nix::errno::Errno;

use super::notify::install_filter;

/// Something that the host must offer.
pub struct Requirement {
    pub name: &'static str,
    probe: fn() -> Result<(), Lack>,
}

#[derive(Clone, Copy, Debug)]
pub struct Lack {
    pub cause: &'static str,
    pub mend: &'static str,
}

pub const REQUIREMENTS: [Requirement; 5] = [
    Requirement { name: "seccomp", probe: seccomp },
    Requirement { name: "ptrace", probe: ptrace },
    Requirement { name: "process_vm_readv", probe: process_memory },
    Requirement { name: "openat2", probe: openat2 },
    Requirement { name: "memfd", probe: executable_memfd },
];

const NEWER_KERNEL: &str = "use Linux 6.1 or later, and let any container's seccomp profile allow the call";

impl Requirement {
    pub fn check(&self) -> Result<(), Lack> {
        (self.probe)()
    }
}

/// Makes a call whose arguments are invalid on purpose. Only a kernel that knows it answers `expected`.
fn answers(call: libc::c_long, first: u64, second: u64, expected: Errno) -> bool {
    // SAFETY: every pointer is null, so the kernel touches no memory.
    let result = unsafe { libc::syscall(call, first, second, 0u64, 0u64, 0u64, u64::MAX) };
    Errno::result(result) == Err(expected)
}

fn need(met: bool, cause: &'static str, mend: &'static str) -> Result<(), Lack> {
    if met { Ok(()) } else { Err(Lack { cause, mend }) }
}

/// A setting that the kernel does not have counts as 0.
fn sysctl(path: &str) -> u32 {
    std::fs::read_to_string(path).ok().and_then(|text| text.trim().parse().ok()).unwrap_or(0)
}

fn seccomp() -> Result<(), Lack> {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let met = answers(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER.into(), flags, Errno::EFAULT);
    need(met, "this host lacks seccomp user notification with killable waits", NEWER_KERNEL)
}

/// A thread can have only one seccomp listener. Only installing one tells, so that is done on a new thread,
/// which is too slow for every start.
pub fn no_inherited_listener() -> Result<(), Lack> {
    let allow = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let install = move || nix::sys::prctl::set_no_new_privs().and_then(|()| install_filter(&[allow]));
    need(
        !matches!(std::thread::spawn(install).join(), Ok(Err(Errno::EBUSY))),
        "this process has inherited a seccomp listener, and Linux allows no second one",
        "on WSL2, set networkingMode=nat in .wslconfig and restart WSL; elsewhere, leave the container or sandbox that intercepts system calls",
    )
}

fn ptrace() -> Result<(), Lack> {
    let met = answers(libc::SYS_ptrace, libc::PTRACE_SEIZE.into(), 0, Errno::ESRCH);
    need(met, "this host refuses ptrace", "let the container's or service's seccomp profile allow it")?;
    yama(sysctl("/proc/sys/kernel/yama/ptrace_scope"))
}

fn yama(scope: u32) -> Result<(), Lack> {
    let mend =
        "set kernel.yama.ptrace_scope to 1 in /etc/sysctl.d and reboot, since a running kernel stays at 3";
    need(scope < 3, "Yama forbids all tracing", mend)?;
    need(scope < 2, "Yama forbids tracing one's own children", "set the sysctl kernel.yama.ptrace_scope to 1")
}

fn process_memory() -> Result<(), Lack> {
    let calls = [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    let met = calls.into_iter().all(|call| answers(call, 0, 0, Errno::EINVAL));
    let mend =
        "use a kernel with CONFIG_CROSS_MEMORY_ATTACH, and let any container's seccomp profile allow them";
    need(met, "this host refuses process_vm_readv or process_vm_writev", mend)
}

fn openat2() -> Result<(), Lack> {
    need(answers(libc::SYS_openat2, 0, 0, Errno::EINVAL), "this host refuses openat2", NEWER_KERNEL)
}

fn executable_memfd() -> Result<(), Lack> {
    need(
        answers(libc::SYS_memfd_create, 0, 0, Errno::EFAULT),
        "this host refuses memfd_create",
        NEWER_KERNEL,
    )?;
    let met = sysctl("/proc/sys/vm/memfd_noexec") < 2;
    need(met, "this host forbids executing a memfd", "set the sysctl vm.memfd_noexec to 0 or 1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_strictest_yama_needs_a_reboot() {
        let needs_reboot = |scope| yama(scope).err().map(|lack| lack.mend.contains("reboot"));
        assert_eq!([0, 1, 2, 3].map(needs_reboot), [None, None, Some(false), Some(true)]);
    }
}
