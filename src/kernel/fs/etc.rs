//! The files of `/etc` that are made up, so that the host's users and names stay unknown.

use std::net::Ipv4Addr;

use crate::protocol::{NetworkPolicy, User};

pub const HOSTNAME: &str = "fumehood";
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
pub const HOME: &str = "/home/user";

/// What describes the sandbox's network, and so replaces even an image's own files.
pub fn network_files(network: &NetworkPolicy) -> Vec<(&'static str, String)> {
    // For resolvers that only speak UDP, whose answers come with no sender's address.
    let allowed: String =
        network.made_up_hosts().iter().map(|(ip, name)| format!("{ip}\t{name}\n")).collect();
    vec![
        ("/etc/hostname", format!("{HOSTNAME}\n")),
        (
            "/etc/hosts",
            format!("127.0.0.1\tlocalhost {HOSTNAME}\n::1\tlocalhost ip6-localhost ip6-loopback\n{allowed}"),
        ),
        ("/etc/resolv.conf", format!("nameserver {NAME_SERVER}\noptions use-vc\n")),
    ]
}

/// What an image brings itself.
pub fn system_files(User { uid, gid, .. }: User) -> Vec<(&'static str, String)> {
    let mut passwd = format!("root:x:0:0:root:{HOME}:/bin/sh\n");
    if uid != 0 {
        passwd += &format!("user:x:{uid}:{gid}::{HOME}:/bin/sh\n");
    }
    let group = if gid == 0 { String::new() } else { format!("user:x:{gid}:\n") };
    vec![
        ("/etc/passwd", passwd + "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"),
        ("/etc/group", format!("root:x:0:\n{group}nogroup:x:65534:\n")),
        ("/etc/host.conf", "multi on\n".into()),
        (
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\nservices: files\n".into(),
        ),
    ]
}
