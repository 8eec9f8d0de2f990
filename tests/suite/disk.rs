//! The disk limit and the copy of a `--cow` file, against guests that hold many files or large ones.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::support::{Host, Scratch, is_root, not_tested};

const MIB: u64 = 1 << 20;
/// With a sized tmpfs, and with a store that is only measured.
const SITES: [(Host, &str); 2] = [(Host::AsIs, "auto"), (Host::BAREST, "none")];

/// Runs Python with as many descriptors as it may have. `None` if that is less than `descriptors`.
fn python(
    scratch: &Scratch,
    site: (Host, &str),
    options: &str,
    descriptors: u64,
    code: &str,
) -> Option<String> {
    let (_, most) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    if most < descriptors + 100 {
        not_tested("thousands of open files, which need a higher descriptor limit");
        return None;
    }
    let code = format!(
        "import os, resource, time\nresource.setrlimit(resource.RLIMIT_NOFILE, ({most}, {most}))\n{code}"
    );
    let options = ["--walls", site.1].into_iter().chain(options.split_whitespace());
    Some(scratch.run(options, ["python3", "-Ic", &code]).on(site.0).output().success().to_owned())
}

#[test]
fn thousands_of_unlinked_files_fit_if_their_bytes_do() {
    let code = "for n in range(8300):\n fd = os.open('f', os.O_RDWR | os.O_CREAT); os.unlink('f'); os.write(fd, b'x')\n\
                time.sleep(0.2); print(os.fstat(fd).st_size, os.readlink(f'/proc/self/fd/{fd - 8000}'))";
    for site in SITES {
        python(&Scratch::new(), site, "--disk 64M", 8300, code)
            .inspect(|said| assert_eq!(said, "1 /work/f (deleted)\n"));
    }
}

#[test]
fn what_is_written_to_proc_counts_as_disk() {
    let code = "fd = os.open('/proc/self/comm', os.O_WRONLY)\n\
                try:\n for n in range(400): os.write(fd, bytes(1 << 20)); time.sleep(0.05)\n\
                except OSError as error: print(error.errno)";
    for site in SITES {
        python(&Scratch::new(), site, "--disk 4M", 0, code).inspect(|said| assert_eq!(said, "28\n"));
    }
}

#[test]
fn only_so_many_files_of_proc_are_renewed() {
    let code = "fds = [os.open('/proc/uptime', os.O_RDONLY) for n in range(1100)]\n\
                read = lambda: [os.pread(fd, 99, 0) for fd in fds]\n\
                before = read()\n\
                while sum(old != new for old, new in zip(before, read())) < 1024: time.sleep(0.05)\n\
                last = read()[0]\nwhile read()[0] == last: time.sleep(0.05)\n\
                print(sum(old != new for old, new in zip(before, read())))";
    python(&Scratch::new(), SITES[0], "", 4000, code).inspect(|said| assert_eq!(said, "1024\n"));
}

#[test]
fn thousands_of_open_files_are_held_to_the_limit() {
    // It pauses so that the test does not depend on how soon a busy machine runs the monitor.
    let code = "fds = [os.open(str(n), os.O_WRONLY | os.O_CREAT) for n in range(5000)]\n\
                try:\n for n, fd in enumerate(reversed(fds)):\n  os.write(fd, bytes(32768)); n % 200 or time.sleep(0.2)\n\
                except OSError as error: print(error.errno, n * 32768 >> 20)";
    for (site, mount) in SITES.into_iter().map(|site| (site, "")).chain([(SITES[1], "--rw host:/work")]) {
        let scratch = Scratch::new();
        scratch.mkdir("host");
        let Some(said) = python(&scratch, site, &format!("--disk 40M {mount}"), 5000, code) else { return };
        let written = said.trim().strip_prefix("28 ").and_then(|mebibytes| mebibytes.parse().ok());
        assert!(written.is_some_and(|written: u64| (28..70).contains(&written)), "{said} {mount}");
    }
}

#[test]
fn a_neighbours_files_never_fill_the_disk() {
    let code = "import os, select\nfds = [os.open(str(n), os.O_WRONLY | os.O_CREAT) for n in range(900)]\n\
                if os.fork() and os.fork(): print('ready', flush=True)\n\
                else: fds = [os.open(f'{os.getpid()}-{n}', os.O_WRONLY | os.O_CREAT) for n in range(100)]\n\
                while not select.select([0], [], [], 0.001)[0]: os.pwrite(fds[0], b'x', 0)";
    let (scratch, (host, walls)) = (Scratch::new(), SITES[1]);
    let mut guest =
        scratch.run(["--walls", walls, "--disk", "20M"], ["python3", "-Ic", code]).on(host).spawn();
    guest.wait_for("ready");
    let fill = "for n in 1 2 3; do head -c 40M /dev/zero > $n; sleep 0.2; done";
    scratch.sh(["--walls", walls], fill).on(host).output().success();
    guest.send("end\n");
    let output = guest.wait();
    assert_eq!((output.success(), output.stderr.as_str()), ("ready\n", ""));
}

#[test]
fn closing_an_unlinked_file_makes_room_for_the_next() {
    let code = "for n in range(10):\n fd = os.open('.', os.O_TMPFILE | os.O_RDWR); print(os.write(fd, bytes(6 << 20)) >> 20); os.close(fd)";
    for site in SITES {
        assert_eq!(python(&Scratch::new(), site, "--disk 8M", 1, code).unwrap(), "6\n".repeat(10));
    }
}

/// A file of `length` with `data` of that at its start and one byte at its end.
fn big_file(scratch: &Scratch, data: u64, length: u64) {
    let file = File::options().write(true).open(scratch.write("src/big", vec![1; data as usize])).unwrap();
    file.write_all_at(b"!", length - 1).unwrap();
}

#[test]
fn holes_are_kept_by_a_copy_a_save_and_a_resume() {
    for (host, walls) in SITES {
        let scratch = Scratch::new();
        big_file(&scratch, 5 * MIB, 900 * MIB);
        let options = ["--walls", walls, "--cow", "src:/work", "--disk", "20M", "--changes", "saved"];
        scratch.sh(options, "echo x >> big").on(host).output().success();
        let resumed = options.into_iter().chain(["--resume", "saved"]);
        assert_eq!(
            scratch.sh(resumed, "tail -c 3 big; head -c 1 big").on(host).output().success(),
            "!x\n\u{1}"
        );
        scratch.fumehood(["apply", "saved"]).on(host).output().success();
        let applied = scratch.join("src/big").metadata().unwrap();
        assert_eq!((applied.len(), applied.blocks() * 512 < 6 * MIB), (900 * MIB + 2, true));
    }
}

#[test]
fn a_copy_that_cannot_fit_is_refused_and_leaves_the_room() {
    for (host, walls) in SITES {
        let scratch = Scratch::new();
        big_file(&scratch, 12 * MIB, 13 * MIB);
        let script = "head -c 6M /dev/zero > first; sleep 0.3; (echo >> big) 2>&1; head -c 9M /dev/zero > second; echo $?";
        let output =
            scratch.sh(["--walls", walls, "--cow", "src:/work", "--disk", "16M"], script).on(host).output();
        assert!(output.success().ends_with("No space left on device\n0\n"), "{output:?}");
    }
}

#[test]
fn signals_neither_fail_a_copy_nor_keep_it_from_ending() {
    let scratch = Scratch::new();
    big_file(&scratch, 40 * MIB, 41 * MIB);
    // Unlike Python's own, the C library's `open` does not try again after EINTR.
    let code = "import ctypes, signal\nsignal.signal(signal.SIGALRM, lambda *_: os.stat('.'))\n\
                signal.setitimer(signal.ITIMER_REAL, 0.001, 0.002)\nfd = ctypes.CDLL(None).open(b'big', os.O_RDWR)\n\
                signal.setitimer(signal.ITIMER_REAL, 0)\nprint(os.pread(fd, 2, (40 << 20) - 1), os.pread(fd, 2, (41 << 20) - 1))";
    assert_eq!(python(&scratch, SITES[0], "--cow src:/work", 1, code).unwrap(), "b'\\x01\\x00' b'!'\n");
}

#[test]
fn a_copy_on_write_mount_is_writable_whoever_owns_it() {
    if !is_root() {
        return not_tested("another user's checkout, which needs root");
    }
    let scratch = Scratch::new();
    let file = scratch.write("src/d/file", "theirs\n");
    for (path, mode) in [(scratch.join("src"), 0o755), (scratch.join("src/d"), 0o755), (file.clone(), 0o644)]
    {
        std::os::unix::fs::chown(&path, Some(4242), Some(4242)).unwrap();
        scratch.chmod(path, mode);
    }
    let script = "echo mine >> d/file; touch new; chmod 600 d/file; mv d e; cat e/file; stat -c %u . e/file";
    for host in [Host::AsIs, Host::User] {
        let output = scratch.sh(["--cow", "src:/work"], script).on(host).output();
        assert_eq!(output.success(), "theirs\nmine\n1000\n1000\n");
    }
    assert_eq!(std::fs::read_to_string(file).unwrap(), "theirs\n");
}
