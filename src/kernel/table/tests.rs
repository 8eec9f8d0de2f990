use super::*;

fn route(name: &str, args: &[u64]) -> Route {
    let mut registers = [0; 6];
    registers[..args.len()].copy_from_slice(args);
    named(name).unwrap().route_for(&registers)
}

#[test]
fn every_syscall_has_a_row_under_its_number() {
    // For arm64 the crate also lists the calls of 32-bit processors, and has its own name for one.
    for call in syscalls::Sysno::iter().filter(|call| !(403..424).contains(&call.id())) {
        let name = if call.name() == "fstatat" { "newfstatat" } else { call.name() };
        assert_eq!(row(call.id() as u64).map(|row| row.name), Some(name));
    }
    assert!([400, 1000, 0x4000_0000, u64::MAX].iter().all(|number| row(*number).is_none()));
}

#[test]
fn no_call_with_a_path_is_ever_direct() {
    for row in ROWS.iter().filter(|row| row.may_be_direct()) {
        assert!(!row.args.iter().any(|arg| matches!(arg.kind, Kind::Path | Kind::Dirfd)), "{}", row.name);
    }
}

#[test]
fn a_direct_call_names_no_stranger() {
    let takes_pid = |row: &&Row| row.args.iter().any(|arg| arg.kind == Kind::Pid);
    let direct = ROWS.iter().filter(takes_pid).filter(|row| row.route_for(&[1; 6]) == Route::Direct);
    assert_eq!(
        std::collections::BTreeSet::from_iter(direct.map(|row| row.name)),
        ["setpgid", "wait4"].into()
    );
}

#[test]
fn an_int_is_judged_by_its_low_half_and_a_pointer_by_both() {
    assert_eq!(route("ioctl", &[0, 1 << 32 | libc::TCGETS]), Route::Direct);
    assert_eq!(route("setrlimit", &[1 << 32 | u64::from(libc::RLIMIT_CORE)]), Route::Emulate);
    assert_eq!(route("sendto", &[3, 0, 0, 0, 0]), Route::Direct);
    assert_eq!(route("sendto", &[3, 0, 0, 0, 1 << 32]), Route::Emulate);
    let sendfile = [0, 8, 1 << 32].map(|offset| route("sendfile", &[3, 4, offset]));
    assert_eq!(sendfile, [Route::Trace, Route::Direct, Route::Direct]);
}

#[test]
fn commands_that_reach_outside_are_not_direct() {
    for request in [libc::TIOCSTI, libc::TIOCSETD, libc::TIOCLINUX, libc::TIOCGPTPEER, libc::FS_IOC_SETFLAGS]
    {
        assert_eq!(route("ioctl", &[0, request]), Route::Emulate);
    }
    for command in [libc::F_SETOWN, libc::F_SETLEASE, libc::F_NOTIFY] {
        assert_eq!(route("fcntl", &[0, command as u64]), Route::Emulate);
    }
    assert_eq!(route("prctl", &[libc::PR_SET_DUMPABLE as u64]), Route::Emulate);
    assert_eq!(route("clock_gettime", &[-14i64 as u64]), Route::Emulate);
    assert_eq!(route("futex", &[0, (libc::FUTEX_LOCK_PI | libc::FUTEX_PRIVATE_FLAG) as u64]), Route::Emulate);
    assert_eq!(route("madvise", &[0, 0, libc::MADV_HWPOISON as u64]), Route::Emulate);
}

#[test]
fn no_direct_call_moves_memory_out_of_the_limits_sight() {
    let mmap = |flags: i32| route("mmap", &[0, 0, 0, flags as u64]);
    assert_eq!(mmap(!libc::MAP_HUGETLB), Route::Direct);
    assert_eq!(mmap(libc::MAP_HUGETLB), Route::Deny);
    assert_eq!(mmap(libc::MAP_HUGETLB | libc::MAP_HUGE_1GB | libc::MAP_NORESERVE), Route::Deny);
    assert_eq!(route("madvise", &[0, 0, libc::MADV_PAGEOUT as u64]), Route::Emulate);
}
