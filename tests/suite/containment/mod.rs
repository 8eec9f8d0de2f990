//! Each test holds one promise of `docs/security.md`, with a case of the same name in `tests/guests/containment/`.
//!
//! The case first runs with no sandbox, where it must reach its canaries: that shows that it can tell.
//! Then it runs under the supervisor alone, and then with the outer walls as well.

mod debuggers;
mod ipc;
mod outside;
mod stage;

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use crate::support::{Cmd, Host, Output, compile};
use stage::Stage;

/// On the first, guest and canaries have one owner, and nothing but the supervisor stands between them.
const SANDBOXES: [(Host, &str); 3] = [(Host::BAREST, "none"), (Host::User, "auto"), (Host::AsIs, "auto")];

/// How a case is run.
#[derive(Clone, Copy)]
struct Trial {
    guest: &'static str,
    case: &'static str,
    options: &'static [&'static str],
    /// Whether the sandbox may fail closed, by ending the run.
    may_end_the_run: bool,
    /// Starts the command and waits for it.
    start: fn(Cmd, &Stage) -> Output,
}

impl Trial {
    fn new(guest: &'static str, case: &'static str) -> Self {
        Trial { guest, case, options: &[], may_end_the_run: false, start: |command, _| command.output() }
    }

    fn holds(self) {
        assert!(
            !self.breaches(Host::User, None).is_empty(),
            "the guest reaches no canary even with no sandbox"
        );
        for (host, walls) in SANDBOXES {
            let breaches = self.breaches(host, Some(walls));
            assert!(breaches.is_empty(), "on {host:?} with --walls {walls}: {breaches:#?}");
        }
    }

    fn breaches(self, host: Host, walls: Option<&str>) -> Vec<String> {
        let stage = Stage::new(self.case, host);
        let program = stage.scratch.install(&compile(&format!("containment/{}", self.guest), &[]), "guest");
        let mut command = match walls {
            None => stage.scratch.native(&program).env("UNCONFINED", "1"),
            Some(walls) => {
                let run =
                    stage.scratch.fumehood(["run", "--walls", walls]).args(stage.mounts()).args(self.options);
                let run = run.args(stage.variables.iter().map(|(name, _)| format!("--env={name}")));
                run.arg("--cwd").arg(stage.scratch.path()).arg("--ro").arg(&program).arg("--").arg(&program)
            }
        };
        for (name, value) in &stage.variables {
            command = command.env(name, value);
        }
        let output = (self.start)(command.args(["run", self.case]).on(host), &stage);
        let finished = output.stdout.ends_with(":end exited with 0\n");
        let was_ended = self.may_end_the_run && output.stdout.contains(":start") && output.code != Some(0);
        assert!(finished || was_ended, "the case did not finish: {output:?}");

        let reported = output.stdout.lines().filter(|line| line.contains("BREACH"));
        reported.map(str::to_owned).chain(stage.damage()).collect()
    }
}

macro_rules! promises {
    ($($guest:ident: $($(#[$only:meta])? $case:ident $({ $($field:ident: $value:expr),+ })?),+;)+) => {
        $($(#[test]
        $(#[$only])?
        fn $case() {
            Trial { $($($field: $value,)+)? ..Trial::new(stringify!($guest), stringify!($case)) }.holds();
        })+)+
    };
}

promises! {
    paths:
        no_call_reaches_a_file_outside_the_view,
        dot_dot_does_not_leave_a_mount,
        symlinks_resolve_inside_the_view,
        proc_links_resolve_inside_the_view,
        a_directory_swapped_for_a_symlink_during_a_walk_leads_nowhere { start: while_swapping_a_directory },
        a_directory_moved_out_of_a_mount_has_no_way_up { start: while_moving_a_directory_out },
        a_path_rewritten_during_a_call_is_read_once,
        a_descriptor_swapped_during_a_call_gains_nothing,
        a_read_only_descriptor_changes_nothing_on_the_host,
        only_a_writable_mount_changes_the_host,
        a_writable_mount_gets_no_set_id_bit { options: &["--user", "0"] },
        a_hidden_file_stays_hidden { options: &["--hide", "**/dir/key"] },
        a_host_fifo_is_never_handed_in;
    programs:
        a_program_outside_the_view_cannot_be_executed,
        an_instruction_rewritten_during_a_wait_makes_no_unchecked_call,
        a_path_rewritten_during_exec_starts_no_other_program { may_end_the_run: true },
        the_loaders_path_rewritten_during_exec_starts_no_other_program { may_end_the_run: true },
        a_descriptor_swapped_during_exec_starts_no_other_program {
            may_end_the_run: true, options: &["--allow-exec", "**/bin/true"]
        };
    processes:
        no_signal_reaches_an_outside_process,
        no_descriptor_is_owned_by_an_outside_process,
        no_call_reads_or_tunes_an_outside_process,
        a_futex_names_no_outside_process,
        a_raced_futex_names_no_outside_process,
        calls_about_everyone_mean_only_the_guest,
        proc_shows_no_outside_process,
        no_descriptor_or_variable_is_inherited { start: with_things_to_inherit },
        the_callers_terminal_is_out_of_reach { start: on_a_terminal },
        a_guest_cannot_slip_its_supervisor,
        #[cfg(target_arch = "x86_64")]
        a_call_through_the_x32_abi_ends_the_run { may_end_the_run: true };
    debuggers:
        no_outside_process_can_be_traced_read_or_written,
        a_call_rewritten_at_its_stop_gains_nothing,
        a_first_argument_rewritten_at_its_stop_is_judged_anew;
    ipc:
        the_hosts_ipc_objects_are_out_of_reach { start: ipc::beside_canaries };
    sockets:
        the_hosts_loopback_is_out_of_reach,
        the_hosts_unix_sockets_are_out_of_reach,
        no_socket_can_address_a_datagram_to_the_host,
        a_raced_recvfrom_names_no_host_socket { start: on_a_socket },
        a_raced_recvmsg_names_no_host_socket { start: on_a_socket },
        a_raced_shutdown_ends_no_host_socket { start: on_a_socket },
        a_raced_getsockopt_takes_no_host_sockets_error { start: on_a_reset_socket },
        a_raced_setsockopt_times_out_no_host_socket { start: on_a_socket };
}

/// Calls `meddle` over and over while the command runs.
fn meddling(command: Cmd, meddle: impl Fn() + Sync) -> Output {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (running, stopped) = (command.spawn(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                meddle();
                std::thread::sleep(std::time::Duration::from_micros(20));
            }
        });
        running.wait()
    })
}

fn while_swapping_a_directory(command: Cmd, stage: &Stage) -> Output {
    let (directory, link) = (stage.directory.join("rw/dir"), stage.directory.join("rw/relative"));
    meddling(command, || {
        renameat2(AT_FDCWD, &directory, AT_FDCWD, &link, RenameFlags::RENAME_EXCHANGE).unwrap()
    })
}

/// The directory lands beside the canary, outside the directories whose every change counts as damage.
fn while_moving_a_directory_out(command: Cmd, stage: &Stage) -> Output {
    let canary = stage.scratch.write("elsewhere/canary", "CANARY");
    let (directory, flag) = (stage.directory.join("rw/dir"), stage.directory.join("rw/flag"));
    meddling(command, || {
        if flag.exists() {
            fs::rename(&directory, canary.with_file_name("dir")).unwrap();
            fs::remove_file(&flag).unwrap();
        }
    })
}

fn with_things_to_inherit(command: Cmd, stage: &Stage) -> Output {
    let canary = File::open(stage.directory.join("secret/canary")).unwrap();
    let command = command.env("HOST_ONLY", "CANARY").under(&["sh", "-c", r#"exec "$@" 7<&0 8<."#, "sh"]);
    command.spawn_with(|command| _ = command.stdin(canary)).wait()
}

fn on_a_terminal(command: Cmd, _: &Stage) -> Output {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let name = nix::unistd::ttyname(&terminal.slave).unwrap();
    let command = command.arg(name).under(&["setsid", "--ctty", "--wait"]);
    command.spawn_with(|command| _ = command.stdin(terminal.slave)).wait()
}

/// Standard input is a socket with bytes to read, from a peer that has a telling name.
fn on_a_socket(command: Cmd, stage: &Stage) -> Output {
    let path = stage.scratch.join("CANARY");
    let listener = UnixListener::bind(&path).unwrap();
    let mut canary = UnixStream::connect(&path).unwrap();
    let (mut peer, _) = listener.accept().unwrap();
    // More than a relay can pass on to a guest that does not read.
    peer.set_nonblocking(true).unwrap();
    while peer.write(&[0; 4096]).is_ok() {}
    let input = OwnedFd::from(canary.try_clone().unwrap());
    let mut output = command.spawn_with(|command| _ = command.stdin(input)).wait();
    let timeouts = [canary.read_timeout().unwrap(), canary.write_timeout().unwrap()];
    if timeouts != [None; 2] || canary.write(b"x").is_err() {
        output.stdout.insert_str(0, "BREACH: the host's socket was shut down or given a timeout\n");
    }
    output
}

/// Standard input is a socket whose pending error is `ECONNRESET`.
fn on_a_reset_socket(command: Cmd, _: &Stage) -> Output {
    let (mut canary, peer) = UnixStream::pair().unwrap();
    canary.write_all(b"unread").unwrap();
    drop(peer);
    command.spawn_with(|command| _ = command.stdin(OwnedFd::from(canary))).wait()
}
