//! The files of `/etc`, `/proc` and `/sys` that have a fixed text, and the usual symlinks.
//!
//! They are made up, so that the host's users and names stay unknown and sizes are the sandbox's limits.

use crate::policy::Policy;
use crate::protocol::{CGROUP_MOUNT, NAME_SERVER, User, View};

pub const HOME: &str = "/home/user";

const NETWORK_DEVICES: &str = "\
Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo:       0       0    0    0    0     0          0         0        0       0    0    0    0     0       0          0
";

const FIXED: [(&str, &str); 11] = [
    ("/proc/cmdline", "\n"),
    ("/proc/diskstats", ""),
    ("/proc/partitions", "major minor  #blocks  name\n\n"),
    ("/proc/swaps", "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"),
    ("/proc/vmstat", "pgpgin 0\npgpgout 0\npswpin 0\npswpout 0\npgfault 0\npgmajfault 0\noom_kill 0\n"),
    ("/proc/loadavg", "0.00 0.00 0.00 1/1 1\n"),
    ("/proc/filesystems", "nodev\ttmpfs\nnodev\tproc\nnodev\tdevpts\nnodev\toverlay\nnodev\tcgroup2\n"),
    ("/proc/net/dev", NETWORK_DEVICES),
    ("/proc/net/if_inet6", "00000000000000000000000000000001 01 80 10 80       lo\n"),
    (
        "/proc/net/route",
        "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n",
    ),
    ("/sys/class/net/lo/address", "00:00:00:00:00:00\n"),
];

const SYMLINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/proc/mounts", "self/mounts"),
];

/// Call once the view has its layers.
pub fn add_to(view: &mut View, policy: &Policy) {
    let mut texts = Vec::from(FIXED.map(|(at, text)| (at, text.to_owned())));
    let mut symlinks = Vec::from(SYMLINKS);
    // An image brings these itself.
    if !view.has_own_root() {
        texts.extend(accounts(policy.user));
        symlinks.push(("/etc/mtab", "/proc/self/mounts"));
    }
    texts.extend(network(policy));
    texts.push(("/proc/sys/kernel/threads-max", format!("{}\n", policy.limits.pids)));
    view.texts.extend(texts.into_iter().map(|(at, text)| (at.to_owned(), text)).chain(cgroup(policy)));
    view.links.extend(symlinks.into_iter().map(|(at, target)| (at.into(), target.into())));
    view.scratch.extend([super::WORK, HOME].map(Into::into).into_iter().filter(|_| !view.base.has_root()));
}

/// What describes the sandbox's network, and so replaces even an image's own files.
fn network(policy: &Policy) -> [(&'static str, String); 4] {
    // For resolvers that only speak UDP, whose answers come with no sender's address.
    let allowed: String =
        policy.to_network().made_up_hosts().iter().map(|(ip, name)| format!("{ip}\t{name}\n")).collect();
    let hostname = policy.guest_hostname();
    // On a line of its own, a name is its own full name.
    let before_name = if policy.hostname.is_some() { "\n127.0.0.1\t" } else { " " };
    [
        ("/etc/hostname", format!("{hostname}\n")),
        ("/proc/sys/kernel/hostname", format!("{hostname}\n")),
        (
            "/etc/hosts",
            format!(
                "127.0.0.1\tlocalhost{before_name}{hostname}\n::1\tlocalhost ip6-localhost ip6-loopback\n{allowed}"
            ),
        ),
        ("/etc/resolv.conf", format!("nameserver {NAME_SERVER}\noptions use-vc\n")),
    ]
}

fn accounts(User { uid, gid }: User) -> [(&'static str, String); 4] {
    let mut passwd = format!("root:x:0:0:root:{HOME}:/bin/sh\n");
    if uid != 0 {
        passwd += &format!("user:x:{uid}:{gid}::{HOME}:/bin/sh\n");
    }
    let group = if gid == 0 { String::new() } else { format!("user:x:{gid}:\n") };
    [
        ("/etc/passwd", passwd + "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"),
        ("/etc/group", format!("root:x:0:\n{group}nogroup:x:65534:\n")),
        ("/etc/host.conf", "multi on\n".into()),
        (
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\nservices: files\n".into(),
        ),
    ]
}

fn cgroup(policy: &Policy) -> [(String, String); 5] {
    let limits = &policy.limits;
    let files = [
        ("cgroup.controllers", "cpu memory pids".to_owned()),
        ("cpu.max", limits.cpus.map_or("max 100000".into(), |count| format!("{count}00000 100000"))),
        ("memory.max", limits.memory.to_string()),
        ("memory.high", "max".into()),
        ("pids.max", limits.pids.to_string()),
    ];
    files.map(|(name, value)| (format!("{CGROUP_MOUNT}/{name}"), value + "\n"))
}
