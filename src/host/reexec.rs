//! Starts a supervisor or a helper by executing the running program again, and catches that start before `main`.
//!
//! So a program that links the library needs no second binary, and the supervisor never runs in a copy of a
//! threaded caller.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;

use super::capabilities::Capabilities;
use super::child::Child;
use super::{mounts, nursery};

/// The supervisor's `argv[0]`, by which the hook knows it.
const NAME: &CStr = c"fumehood-supervisor";
pub const GATEWAY: &CStr = c"fumehood-gateway";
pub const SEARCHER: &CStr = c"fumehood-searcher";
const PROGRAM: &CStr = c"/proc/self/exe";
const CHANNEL: RawFd = 3;
const STACK_SIZE: usize = 64 << 10;

/// The status of a supervisor that gives up without telling the front.
pub const GAVE_UP: c_int = 125;

/// All that a supervisor starts with.
pub struct Launch<'a> {
    pub namespaces: CloneFlags,
    /// Its standard input, output and error, and its channel.
    pub descriptors: [BorrowedFd<'a>; 4],
    /// Its whole environment: at most one `NAME=VALUE`.
    pub variable: Option<&'a CStr>,
}

impl Launch<'_> {
    /// The error to report if the process cannot be made.
    pub(super) fn blame(&self) -> fn(Errno) -> LaunchError {
        if self.namespaces.is_empty() { LaunchError::Process } else { LaunchError::Namespaces }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum LaunchError {
    /// The namespaces cannot be made or used. A launch without them may work.
    Namespaces(Errno),
    Process(Errno),
}

/// What the child reads and writes in the memory that it shares with its suspended parent.
struct Shared<'a> {
    name: &'a CStr,
    launch: &'a Launch<'a>,
    failure: Option<LaunchError>,
}

/// Starts a supervisor, which is killed when the calling thread ends. Leaves that thread's signals blocked.
pub fn launch(launch: &Launch<'_>) -> Result<Child, LaunchError> {
    launch_as(NAME, launch)
}

/// The same for a process of another `name`.
pub fn launch_as(name: &CStr, launch: &Launch<'_>) -> Result<Child, LaunchError> {
    // None of the caller's handlers may run in a child that shares its memory.
    SigSet::all().thread_block().map_err(LaunchError::Process)?;
    let mut shared = Shared { name, launch, failure: None };
    let mut stack = Vec::<u128>::with_capacity(STACK_SIZE / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    let mut pidfd: c_int = -1;
    // SAFETY: CLONE_VFORK suspends this thread until the child has executed or exited, so the stack and `shared`
    // outlive their use. The child only makes system calls: it takes no lock and allocates nothing.
    let pid = unsafe {
        let flags = flags | launch.namespaces.bits();
        libc::clone(child_main, top.cast(), flags, (&raw mut shared).cast(), &raw mut pidfd)
    };
    Errno::result(pid).map_err(launch.blame())?;
    // SAFETY: the kernel has just made this descriptor for us.
    let child = Child::new(unsafe { OwnedFd::from_raw_fd(pidfd) });
    match shared.failure {
        None => Ok(child),
        Some(failure) => {
            child.wait();
            Err(failure)
        }
    }
}

extern "C" fn child_main(shared: *mut c_void) -> c_int {
    // SAFETY: `launch` passes its own `Shared`, and is suspended.
    let shared = unsafe { &mut *shared.cast::<Shared<'_>>() };
    let Err(failure) = execute(shared.name, shared.launch);
    shared.failure = Some(failure);
    GAVE_UP
}

/// The first steps of a new process, which leave it only the descriptors of `launch`.
pub(super) fn prepare(launch: &Launch<'_>) -> Result<(), LaunchError> {
    // A process that has made its own root has checked this already.
    if launch.namespaces.contains(CloneFlags::CLONE_NEWNS) && !mounts::root_is_empty() {
        try_namespaces(launch.namespaces).map_err(LaunchError::Namespaces)?;
    }
    detach(launch).map_err(LaunchError::Process)
}

fn execute(name: &CStr, launch: &Launch<'_>) -> Result<std::convert::Infallible, LaunchError> {
    prepare(launch)?;
    let argv = [name.as_ptr(), null()];
    let envp = [launch.variable.map_or(null(), CStr::as_ptr), null()];
    // SAFETY: both arrays hold C strings and end in a null pointer.
    unsafe { libc::execve(PROGRAM.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
    Err(LaunchError::Process(Errno::last()))
}

/// Some hosts hand out namespaces and refuse their first use, or refuse a new `/proc`. Find out while a start
/// without them is still possible.
pub(super) fn try_namespaces(namespaces: CloneFlags) -> nix::Result<()> {
    // SAFETY: the arguments are C strings or null.
    unsafe {
        Errno::result(libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()))?;
        let (proc, flags) = (c"proc".as_ptr(), libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC);
        Errno::result(libc::mount(proc, c"/proc".as_ptr(), proc, flags, null()))?;
    }
    if namespaces.contains(CloneFlags::CLONE_NEWUSER) {
        (Capabilities::SYS_ADMIN | Capabilities::SYS_CHROOT).keep_across_exec()?;
    }
    Ok(())
}

/// Leaves the caller's terminal, descriptors and signal state behind.
fn detach(launch: &Launch<'_>) -> nix::Result<()> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
    let mut copies = [0; 4];
    for (copy, source) in copies.iter_mut().zip(launch.descriptors) {
        // SAFETY: takes only numbers. The copies keep a source out of the way of the targets.
        *copy = Errno::result(unsafe { libc::fcntl(source.as_raw_fd(), libc::F_DUPFD, CHANNEL + 1) })?;
    }
    for (target, copy) in (0..).zip(copies) {
        // SAFETY: the child has its own descriptor table, and nothing in it is used again.
        Errno::result(unsafe { libc::dup2(copy, target) })?;
    }
    // SAFETY: as above.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, CHANNEL + 1, u32::MAX, 0) })?;
    reset_signals()
}

/// Gives every signal its default action, and unblocks it.
pub fn reset_signals() -> nix::Result<()> {
    let default_action = [0u64; 4];
    for signal in 1..=64 {
        // SAFETY: a zeroed kernel `sigaction` means SIG_DFL. SIGKILL and SIGSTOP refuse, harmlessly.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &default_action, null_mut::<c_void>(), 8) };
    }
    SigSet::empty().thread_set_mask()
}

/// Whether the program runs with more rights than whoever started it.
pub fn is_set_id() -> bool {
    // SAFETY: takes only a number.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Whether this code is part of the running program, and not of a shared library that it loaded.
pub fn is_in_program() -> bool {
    extern "C" fn first_holds(object: *mut libc::dl_phdr_info, _: usize, address: *mut c_void) -> c_int {
        // SAFETY: the C library passes a valid description, with that many program headers.
        let (base, headers) = unsafe {
            let object = &*object;
            (object.dlpi_addr, std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()))
        };
        let offset = (address as u64).wrapping_sub(base);
        let holds = |part: &libc::Elf64_Phdr| offset.wrapping_sub(part.p_vaddr) < part.p_memsz;
        if headers.iter().any(holds) { 1 } else { -1 }
    }
    // SAFETY: the callback only compares the address. The first object is the program, and the walk ends there.
    unsafe { libc::dl_iterate_phdr(Some(first_holds), child_main as *mut c_void) == 1 }
}

/// Takes the channel to the front, and returns the exit status.
type Main = fn(UnixStream) -> i32;

/// Runs the supervisor or one of the helpers, and exits, if this process was started as that. Otherwise does nothing.
pub fn catch(supervisor: Main, helpers: &[(&CStr, Main)]) {
    unsafe extern "C" {
        static program_invocation_name: *const c_char;
    }
    // SAFETY: the C library sets the name, to null or a C string, before it runs any constructor.
    let name =
        unsafe { (!program_invocation_name.is_null()).then(|| CStr::from_ptr(program_invocation_name)) };
    let run = |name, main: Main| {
        // SAFETY: ignoring a signal runs no code. Rust's runtime would have done this before `main`.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
        _ = nix::sys::prctl::set_name(name);
        channel().map_or(GAVE_UP, main)
    };
    let helper = helpers.iter().find(|(own, _)| Some(*own) == name);
    let status = match name {
        // Whoever chose `argv[0]` also chose the channel, and must not command rights that are not theirs.
        Some(name) if (helper.is_some() || [NAME, nursery::NAME].contains(&name)) && is_set_id() => GAVE_UP,
        Some(name) if name == NAME => run(NAME, supervisor),
        Some(name) if name == nursery::NAME => {
            _ = nix::sys::prctl::set_name(name);
            _ = channel().map(|channel| nursery::serve(&channel, &|| run(NAME, supervisor)));
            GAVE_UP
        }
        _ => match helper {
            Some((name, main)) => run(name, *main),
            None => return,
        },
    };
    // SAFETY: ends the process, without the exit handlers of a program that never started.
    unsafe { libc::_exit(status) }
}

fn channel() -> Option<UnixStream> {
    // SAFETY: if the descriptor is open, nothing else owns it this early.
    unsafe {
        (libc::fcntl(CHANNEL, libc::F_SETFD, libc::FD_CLOEXEC) == 0).then(|| UnixStream::from_raw_fd(CHANNEL))
    }
}

/// Names the bodies of the processes that [`launch`] and [`launch_as`] start.
macro_rules! entry_points {
    ($supervisor:path, [$(($name:ident, $helper:path)),*]) => {
        const _: () = {
            extern "C" fn hook() {
                $crate::host::reexec::catch($supervisor, &[$(($crate::host::reexec::$name, $helper)),*]);
            }
            // The priority puts it after the standard library's constructor, and before the program's own.
            #[allow(unsafe_code)]
            #[unsafe(link_section = ".init_array.00100")]
            #[used]
            static HOOK: extern "C" fn() = hook;
        };
    };
}
pub(crate) use entry_points;
