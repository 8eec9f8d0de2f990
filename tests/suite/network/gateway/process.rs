//! The gateway as a process of the host's.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{FDTarget, Process};

use super::Site;
use crate::lifecycle::descendants;
use crate::support::{Host, Running, eventually, is_root};

const CREDENTIAL: &str = "--credential=TOKEN=localhost:$S";

pub fn gateway_of(front: &Running) -> Option<Process> {
    let is_gateway = |it: &Process| it.cmdline().is_ok_and(|words| words == ["fumehood-gateway"]);
    descendants(front.pid().cast_signed()).into_iter().find(is_gateway)
}

#[test]
fn the_gateway_starts_when_it_is_needed_is_confined_and_dies_with_the_front() {
    let site = Site::new();
    for host in Host::all() {
        let script = "echo ready; read line; fetch https://localhost:$S/page; read line";
        let mut front = site.sh(&[CREDENTIAL], script).on(host).spawn();
        front.wait_for("ready");
        assert!(gateway_of(&front).is_none());
        front.send("\n");
        front.wait_for("hello");
        let gateway = gateway_of(&front).unwrap();
        let status = gateway.status().unwrap();
        assert_eq!(
            (status.capprm, status.nonewprivs, status.seccomp, status.threads),
            (0, Some(1), Some(2), 1)
        );
        assert_ne!(status.euid, 0, "on {host:?}");
        if host == Host::BAREST {
            let environment = format!("/proc/{}/environ", gateway.pid);
            site.scratch
                .native("cat")
                .arg(environment)
                .on(host)
                .output()
                .exits(1)
                .complains("Permission denied");
        }
        if is_root() {
            let unix_sockets = fs::read_to_string("/proc/net/unix").unwrap();
            for descriptor in gateway.fd().unwrap().flatten() {
                match descriptor.target {
                    FDTarget::Path(path) => assert_eq!(path.to_str(), Some("/dev/null")),
                    // One that has just been closed is in no table.
                    FDTarget::Socket(inode) if !unix_sockets.contains(&format!(" {inode}")) => {
                        assert!(
                            gateway.fd_from_fd(descriptor.fd).is_err(),
                            "it holds a socket of another family"
                        );
                    }
                    _ => {}
                }
            }
        }
        front.signal(Signal::SIGKILL);
        eventually("the gateway has ended", || gateway.stat().map_or(true, |stat| stat.state == 'Z'));
    }
}

#[test]
fn a_gateway_that_dies_is_recorded_and_replaced() {
    let site = Site::new();
    let script = "fetch https://localhost:$S/page; read line; fetch https://localhost:$S/page";
    let mut front = site.sh(&[CREDENTIAL], script).spawn();
    front.wait_for("hello");
    let gateway = gateway_of(&front).unwrap();
    kill(Pid::from_raw(gateway.pid), Signal::SIGKILL).unwrap();
    eventually("the gateway has been reaped", || gateway.stat().is_err());
    front.send("\n");
    assert_eq!(front.wait().success(), "hello\nhello\n");
    assert!(site.requests(&["failure"]).to_string().contains("the gateway ended with signal: 9"));
}

#[test]
fn each_sandbox_has_an_authority_of_its_own_beside_the_usual_ones() {
    let site = Site::new();
    let script = "cat /etc/fumehood-ca.pem; grep -c BEGIN /etc/ssl/certs/ca-certificates.crt \"$(printenv SSL_CERT_FILE)\"";
    let [first, second] = [(); 2].map(|()| site.sh(&[CREDENTIAL], script).output().success().to_owned());
    let count =
        fs::read_to_string("/etc/ssl/certs/ca-certificates.crt").unwrap().matches("BEGIN").count() + 1;
    assert!(
        first != second && first.matches(&format!(":{count}\n")).count() == 2 && !first.contains("KEY-"),
        "{first}"
    );
    assert_eq!(
        site.sh(&[], "ls /etc | grep fumehood || printenv SSL_CERT_FILE || echo none").output().success(),
        "none\n"
    );
}
