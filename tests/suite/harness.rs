//! The other tests mean little unless the imitated hosts are what they claim to be.

use std::time::Duration;

use crate::support::{Host, Scratch, is_root};

#[test]
fn imitated_hosts_lack_what_they_should() {
    let scratch = Scratch::new();
    let probe = scratch.guest("host_probe");
    for host in Host::all() {
        let output = scratch.native(&probe).on(host).output();
        let says = |line| output.success().lines().any(|printed| printed == line);
        match host {
            Host::AsIs => assert_eq!(says("root"), is_root()),
            Host::User => assert!(!says("root"), "{output:?}"),
            Host::Container { root, landlock } => {
                assert_eq!(says("root"), root, "{output:?}");
                assert!(says("no namespaces") && says("no clone3") && says("no kcmp"), "{output:?}");
                assert!(says("no CAP_SYS_PTRACE"), "{output:?}");
                assert!(landlock || says("no landlock"), "{output:?}");
            }
        }
    }
}

#[test]
fn every_host_can_write_in_the_scratch_directory() {
    let scratch = Scratch::new();
    scratch.write("log", "");
    for host in Host::all() {
        scratch.native("sh").args(["-c", "cat >> log"]).stdin("x").on(host).output().success();
    }
    assert_eq!(scratch.read("log").len(), Host::all().len());
}

#[test]
#[should_panic(expected = "ran out of time")]
fn a_command_that_hangs_fails_its_test() {
    Scratch::new().native("sleep").arg("60").limit(Duration::from_millis(50)).output().success();
}
