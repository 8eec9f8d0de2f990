//! Runaway guests end within their limits, both where the kernel enforces them and where the supervisor measures.
//!
//! `tests/guests/runaway.c` has a cap of its own, so a limit that fails cannot hurt the machine.

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{DEFAULTS, Host, Output, Scratch, eventually, not_tested, with_enough_time};

/// With all that this machine offers, with namespaces but no cgroup, with the reverse, and with neither.
const SITES: [(Host, &str); 4] =
    [(Host::AsIs, "auto"), (Host::User, "auto"), (Host::AsIs, "none"), (Host::BAREST, "none")];
const MIB: u64 = 1 << 20;

struct Run {
    output: Output,
    result: Value,
}

impl Run {
    fn lists(&self, field: &str, limit: &str) -> bool {
        self.result[field].as_array().unwrap().contains(&limit.into())
    }

    #[track_caller]
    fn ended_by(&self, outcome: &str, limit: &str, status: i32) {
        self.output.exits(status);
        assert!(self.result["outcome"] == outcome && self.lists("limits_hit", limit), "{}", self.result);
    }

    /// How far the runaway got before `errno` stopped it.
    #[track_caller]
    fn stopped_by(&self, errno: &str, limit: &str) -> u64 {
        let count = self.output.success().strip_suffix(&format!(" {errno}\n"));
        assert!(count.is_some() && self.lists("limits_hit", limit), "{} from {:?}", self.result, self.output);
        count.unwrap().parse().unwrap()
    }

    fn number(&self, field: &str) -> u64 {
        self.result[field].as_u64().unwrap()
    }
}

/// Runs a shell script that has `runaway` on its path.
fn on(sites: &[(Host, &str)], options: &str, script: &str, check: impl Fn(Run)) {
    for &(host, walls) in sites {
        let scratch = Scratch::new();
        scratch.guest("runaway");
        scratch.mkdir("host");
        let fixed = ["--walls", walls, "--result", "result", "--ro", "runaway:/guest/runaway"];
        let options =
            fixed.into_iter().chain(["--env", "PATH=/guest:/usr/bin:/bin"]).chain(options.split_whitespace());
        let output = scratch.sh(options, script).on(host).output();
        check(Run { output, result: scratch.json("result") });
    }
}

fn everywhere(options: &str, script: &str, check: impl Fn(Run)) {
    on(&SITES, options, script, check);
}

/// For what needs nothing of the host.
fn once(options: &str, script: &str, check: impl Fn(Run)) {
    on(&[(Host::BAREST, "none")], options, script, check);
}

#[test]
fn every_kind_of_memory_counts() {
    for kind in ["private_memory", "shared_memory", "memfd", "segments", "swapped_private", "swapped_shared"]
    {
        everywhere("--memory 32M", &format!("runaway {kind} 256 keep"), |run| {
            run.ended_by("memory", "memory", 137)
        });
    }
}

#[test]
fn a_removed_segment_stops_counting_once_it_is_unmapped() {
    everywhere("--memory 32M", "runaway removed_segments 128", |run| {
        assert_eq!(run.output.success(), "128 done\n")
    });
}

#[test]
fn each_kind_of_ipc_object_has_a_limit() {
    // Sets and messages share 4 MiB at this memory limit.
    for (kind, ending) in [
        ("semaphore_sets", "16 ENOMEM\n"),
        ("semaphore_waiters", "16 ENOMEM\n"),
        ("messages", "399 ENOMEM\n"),
        ("unlinked_queues", "256 ENOSPC\n"),
        ("closed_queues", "500 done\n"),
    ] {
        once("--memory 64M", &format!("runaway {kind} 500"), |run| {
            assert_eq!(run.output.success(), ending, "{kind}")
        });
    }
    once("", "runaway empty_segments 5000", |run| {
        // The second is for a host that allows the supervisor few descriptors.
        let ending = run.output.success();
        assert!(ending == "4096 ENOSPC\n" || ending.ends_with(" ENFILE\n"), "{ending}");
    });
}

#[test]
fn huge_pages_fail_as_on_a_host_that_has_none() {
    once("--on-deny kill", "runaway huge_pages 4", |run| assert_eq!(run.output.success(), "0 ENOMEM\n"));
}

#[test]
fn a_guest_is_killed_at_its_limit_where_the_hosts_cgroup_disables_that() {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let parent = own.lines().find_map(|line| Some(line.split_once(":memory:")?.1));
    let made = parent.and_then(|parent| tempfile::tempdir_in(format!("/sys/fs/cgroup/memory{parent}")).ok());
    let Some(cgroup) = made.map(tempfile::TempDir::keep) else {
        return not_tested("oom_kill_disable, which needs a writable version 1 memory cgroup");
    };
    fs::write(cgroup.join("memory.oom_control"), "1").unwrap();
    let scratch = Scratch::new();
    scratch.guest("runaway");
    let enter = ["sh", "-c", r#"echo 0 > "$0/cgroup.procs" && exec "$@""#, cgroup.to_str().unwrap()];
    let options = ["--memory", "32M", "--timeout", "20s", "--ro", "runaway"];
    let output = scratch.run(options, ["./runaway", "private_memory", "256"]).under(&enter).output();
    eventually("the cgroup is empty", || fs::remove_dir(&cgroup).is_ok());
    output.exits(137);
}

#[test]
fn memory_is_summed_over_processes_and_still_counts_once_files_are_written() {
    let script = "echo > file; for i in 1 2 3 4; do runaway private_memory 16 keep & done; wait";
    everywhere("--memory 40M", script, |run| run.ended_by("memory", "memory", 137));
}

#[test]
fn pages_copied_on_write_count() {
    let script = "python3 -Ic 'import os, time; held = bytearray(b\"x\") * (30 << 20); os.fork(); os.fork(); time.sleep(0.3)
held[::4096] = bytes(30 << 8); time.sleep(30)'";
    everywhere("--memory 100M", script, |run| run.ended_by("memory", "memory", 137));
}

#[test]
fn pages_that_processes_share_count_once() {
    let script =
        "python3 -Ic 'import os, time; held = b\"x\" * (40 << 20); os.fork(); os.fork(); time.sleep(0.3)'";
    everywhere("--memory 100M", script, |run| {
        run.output.success();
        assert!((40 * MIB..100 * MIB).contains(&run.number("peak_memory_bytes")), "{}", run.result);
    });
}

#[test]
fn files_count_as_disk_and_not_as_memory() {
    everywhere(
        "--memory 32M --disk 128M",
        "runaway many_files 64; rm file-*; runaway sparse_file 64; sleep 0.1",
        |run| {
            assert_eq!(run.output.success(), "64 done\n64 done\n");
            assert_eq!(run.result["limits_hit"], Value::Array(Vec::new()));
        },
    );
}

#[test]
fn a_full_disk_fails_writes_however_the_files_are_held() {
    for kind in ["one_file", "many_files", "unlinked_file", "mapped_files"] {
        // A full disk is only seen by measuring, so the files must last for a moment.
        let script = format!("(runaway {kind} 1024 keep &) | (head -n 1; sleep 0.5)");
        everywhere("--disk 8M", &script, |run| {
            let written = run.stopped_by("ENOSPC", "disk");
            assert!(
                written >= 8 && (written == 8 || !run.lists("exact_limits", "disk")),
                "{kind}: {written}"
            );
        });
    }
}

#[test]
fn removing_files_makes_room_again() {
    everywhere("--disk 8M", "runaway one_file 1024 >/dev/null; rm file-0; runaway many_files 4", |run| {
        assert_eq!(run.output.success(), "4 done\n");
        assert!(run.lists("limits_hit", "disk"));
    });
}

#[test]
fn a_mapping_cannot_pass_the_disk_limit() {
    everywhere("--disk 8M", "exec runaway sparse_file 1024 keep", |run| {
        match run.lists("exact_limits", "disk") {
            true => run.ended_by("signaled", "disk", 128 + libc::SIGBUS),
            false => run.ended_by("disk", "disk", 137),
        }
    });
}

#[test]
fn what_is_added_to_a_writable_mount_counts_as_disk() {
    let options = "--disk 8M --rw host:/work";
    everywhere(options, "runaway many_files 1024", |run| {
        assert!(run.stopped_by("ENOSPC", "disk") >= 7 && !run.lists("exact_limits", "disk"));
    });
    let churn = "for i in 1 2 3 4 5 6; do runaway one_file 3; sleep 0.02; : > file-0; runaway one_file 3; rm file-0; done";
    once(options, churn, |run| assert_eq!(run.output.success(), "3 done\n".repeat(12)));
}

#[test]
fn empty_files_and_deep_directories_count_as_disk() {
    for kind in ["empty_files", "deep_directories"] {
        once("--disk 8M", &format!("runaway {kind} 50000"), |run| {
            assert!(run.stopped_by("ENOSPC", "disk") <= 4096)
        });
    }
}

#[test]
fn processes_threads_and_zombies_count_as_pids() {
    for kind in ["processes", "threads", "zombies"] {
        everywhere("--pids 20", &format!("exec runaway {kind} 200"), |run| {
            assert_eq!(run.stopped_by("EAGAIN", "pids"), 19)
        });
    }
}

#[test]
fn a_socket_closed_after_many_refusals_makes_room() {
    let script = "
import os, socket, time
held = []
def take():
    try: held.append(socket.socket())
    except OSError: return False
    return True
while take(): pass
assert not any(take() for _ in range(100))
held.pop().close()
# Before Linux 6.2 the supervisor cannot see that at once.
if os.uname().release.startswith('6.1.'): time.sleep(5)
print(take(), take())";
    let scratch = Scratch::new();
    let run = scratch.run(DEFAULTS, ["python3", "-c", script]).under(&["prlimit", "--nofile=1024"]);
    assert_eq!(run.output().success(), "True False\n");
}

#[test]
fn a_fork_bomb_is_held_and_killed() {
    for site in SITES {
        with_enough_time(|timeout| {
            let was_held = Cell::new(false);
            on(&[site], &format!("--pids 32 {timeout}"), "exec runaway bomb 9 keep", |run| {
                run.ended_by("timeout", "timeout", 124);
                was_held.set(run.lists("limits_hit", "pids"));
            });
            was_held.get()
        });
    }
}

#[test]
fn cpu_time_is_summed_over_living_and_ended_processes() {
    let spin = "while :; do :; done";
    for script in [format!("{spin} & {spin}"), "while :; do /bin/true; done".into()] {
        once("--cpu-time 300ms", &script, |run| {
            run.ended_by("cpu", "cpu-time", 124);
            assert!(run.number("cpu_ms") >= 300, "{}", run.result);
        });
    }
    once("--cpu-time 300ms", "sleep 0.5", |run| _ = run.output.success());
}

#[test]
fn a_guest_cannot_widen_its_processors() {
    let script =
        "python3 -Ic 'import os; os.sched_setaffinity(0, range(1024)); print(len(os.sched_getaffinity(0)))'";
    everywhere("--cpus 1", script, |run| assert_eq!(run.output.success(), "1\n"));
}

#[test]
fn a_flood_of_output_is_cut_off() {
    once("--max-output 1M", "runaway output 200", |run| {
        run.ended_by("output", "max-output", 137);
        assert_eq!(run.output.stdout_bytes.len() as u64, MIB);
    });
}

#[test]
fn floods_neither_swell_the_supervisor_nor_put_off_the_timeout() {
    for (kind, count) in [("trapped_calls", "16"), ("blocked_opens", "400"), ("sockets", "100000")] {
        let scratch = Scratch::new();
        scratch.guest("runaway");
        with_enough_time(|timeout| {
            let command = scratch.run([timeout, "--ro", "runaway"], ["./runaway", kind, count, "keep"]);
            let (started, mut running) = (Instant::now(), command.on(Host::BAREST).spawn());
            let has_begun = running.prints("\n");
            let supervisor = crate::lifecycle::descendants(running.pid().cast_signed()).into_iter().next();
            let mut peak = 0;
            while let Some(kibibytes) = supervisor.as_ref().and_then(|it| it.status().ok()?.vmhwm) {
                peak = kibibytes << 10;
                std::thread::sleep(Duration::from_millis(20));
            }
            running.wait().exits(124);
            // Both bounds are far from what is measured. The guest would go on for 100 s.
            assert!(peak < 64 * MIB && started.elapsed() < Duration::from_secs(60), "{kind}: {peak} bytes");
            has_begun && peak > 0
        });
    }
}

#[test]
fn runtimes_see_the_limits_and_not_the_hosts() {
    let script = "cat /sys/fs/cgroup/memory.max; grep MemTotal /proc/meminfo | tr -dc '0-9\n'
                  echo $(($(getconf _PHYS_PAGES) * 4)); nproc; getconf _NPROCESSORS_ONLN";
    once("--memory 256M --cpus 1", script, |run| {
        assert_eq!(run.output.success(), "268435456\n262144\n262144\n1\n1\n")
    });
    let node = "command -v node >/dev/null && node -p '[os.totalmem(), v8.getHeapStatistics().heap_size_limit < 3e8].join()'";
    on(&SITES[..1], "--memory 256M", node, |run| match run.output.code {
        Some(127) => not_tested("Node's view of the memory limit, since /usr has no node"),
        _ => assert_eq!(run.output.success(), "268435456,true\n"),
    });
}

#[test]
fn memory_in_use_is_not_shown_as_free() {
    let script = "python3 -c 'held = b\"x\" * (100 << 20)
while int(open(\"/proc/meminfo\").read().split()[4]) > 156 << 10: pass
print(int(open(\"/sys/fs/cgroup/memory.current\").read()) >> 26)'";
    everywhere("--memory 256M", script, |run| assert_eq!(run.output.success(), "1\n"));
}

#[test]
fn doctor_says_what_a_run_gets() {
    for host in Host::all() {
        let report = Scratch::new().fumehood(["doctor", "--json"]).on(host).output();
        let report: Value = serde_json::from_str(report.success()).unwrap();
        assert_eq!(report["ready"], true);
        on(&[(host, "auto")], "", "true", |run| {
            assert_eq!(
                (&report["walls"], &report["exact_limits"]),
                (&run.result["walls"], &run.result["exact_limits"])
            );
        });
    }
}
