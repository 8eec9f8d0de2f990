//! Tells the commands and options that only the sandbox lacks from those that Linux would refuse as well.
//!
//! Handlers ask once they have found no use for a value. The guest gets the same errno either way.

use std::ops::RangeInclusive;

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, IPPROTO_UDP, SOL_NETLINK, SOL_SOCKET};

use crate::kernel::abi::{Errno, Fail};
use crate::kernel::net::{Family, Kind, Shape};
use crate::kernel::table::{self, Names};
use crate::kernel::vfs::{FileType, Handle};

/// The major numbers of `/dev/tty`, of `/dev/ptmx` and of a pty's slave.
const TERMINALS: [u32; 2] = [5, 136];

/// For a command that `constants.toml` names if Linux has it.
pub fn command(names: &Names, value: i32) -> Fail {
    Fail::unimplemented_if(names.name(value as u32).is_some(), Errno::EINVAL)
}

/// Linux takes most requests on one kind of file only.
pub fn ioctl(file: &Handle, request: u32) -> Fail {
    let (kind, name) = (file.dentry.kind(), table::IOCTL.name(request).unwrap_or_default());
    let linux_takes_it = match (kind, (request >> 8) as u8) {
        _ if name == "FIGETBSZ" => true,
        // The requests of the random devices, of epoll and of pidfds.
        (_, b'R' | 0x8a | 0xff) => true,
        (FileType::Regular | FileType::Directory, _) => name.starts_with("FS_IOC_") || name == "FIOQSIZE",
        (FileType::Socket, kind) => kind == 0x89,
        (FileType::Character, b'T') => {
            name.starts_with("TIOC") && TERMINALS.contains(&libc::major(file.inode().stat().rdev))
        }
        _ => false,
    };
    Fail::unimplemented_if(linux_takes_it, Errno::ENOTTY)
}

/// Adds the cause to a failure of `getsockopt` or `setsockopt`.
pub fn socket_option(fail: Fail, shape: Shape, (level, name): (i32, i32), is_set: bool) -> Fail {
    use libc::{SO_ACCEPTCONN, SO_DOMAIN, SO_ERROR, SO_PEERCRED, SO_PROTOCOL, SO_SNDLOWAT, SO_TYPE};
    let known: &[RangeInclusive<i32>] = match (level, name) {
        (SOL_SOCKET, SO_TYPE | SO_ERROR | SO_PEERCRED | SO_SNDLOWAT | SO_ACCEPTCONN) if is_set => &[],
        (SOL_SOCKET, SO_PROTOCOL | SO_DOMAIN) | (IPPROTO_TCP, libc::TCP_INFO) if is_set => &[],
        // Linux has no answer either, unless a security module labels the peer.
        (SOL_SOCKET, libc::SO_PEERSEC) => &[],
        (SOL_SOCKET, _) => &[1..=21, 25..=84],
        (IPPROTO_IP, _) if shape.family.is_ip() => &[1..=26, 32..=52],
        (IPPROTO_IPV6, _) if shape.family == Family::V6 => &[1..=11, 16..=36, 42..=62, 66..=67, 70..=78],
        (IPPROTO_TCP, _) if shape.is_tcp() => &[1..=14, 16..=46],
        (IPPROTO_UDP, _) if shape.family.is_ip() && shape.kind == Kind::Datagram => &[1..=1, 100..=104],
        (SOL_NETLINK, _) if shape.family == Family::Netlink => &[1..=5, 8..=12],
        _ => &[],
    };
    let is_unimplemented =
        fail.errno == Errno::ENOPROTOOPT && known.iter().any(|names| names.contains(&name));
    if is_unimplemented { Fail::unimplemented(fail.errno) } else { fail }
}
