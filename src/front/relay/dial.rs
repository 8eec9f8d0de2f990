//! Reaches a destination that the rules allow.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, sockopt};

use crate::front::watch::Watch;
use crate::host::files::errno_of;
use crate::protocol::is_localhost;

/// How long an address may stay silent while there is another to try.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);

/// Asks the host's resolver, but not about the names that RFC 6761 has settled.
pub fn resolve(name: &str) -> Vec<IpAddr> {
    let name = name.to_ascii_lowercase();
    if is_localhost(&name) {
        return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    }
    if name.ends_with(".invalid") {
        return Vec::new();
    }
    (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

/// Tries the addresses in turn, and gives up if the other end of any of `cancels` is closed.
pub fn connect(addresses: &[SocketAddr], cancels: [BorrowedFd; 2]) -> Result<(TcpStream, SocketAddr), Errno> {
    let mut failure = Errno::EHOSTUNREACH;
    for (index, &address) in addresses.iter().enumerate() {
        let deadline = (index + 1 < addresses.len()).then(|| Instant::now() + ATTEMPT_TIMEOUT);
        match attempt(address, deadline, cancels) {
            Ok(stream) => return Ok((stream, address)),
            Err(Errno::ECANCELED) => return Err(Errno::ECANCELED),
            // A host without IPv6 says less about the destination than an earlier answer did.
            Err(Errno::ENETUNREACH | Errno::EAFNOSUPPORT | Errno::EADDRNOTAVAIL) if index > 0 => {}
            Err(errno) => failure = errno,
        }
    }
    Err(failure)
}

fn attempt(
    address: SocketAddr,
    deadline: Option<Instant>,
    cancels: [BorrowedFd; 2],
) -> Result<TcpStream, Errno> {
    let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let stream =
        socket::socket(family, SockType::Stream, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
    match socket::connect(stream.as_raw_fd(), &SockaddrStorage::from(address)) {
        Ok(()) | Err(Errno::EINPROGRESS) => {}
        Err(errno) => return Err(errno),
    }
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        let mut watch = Watch::default();
        watch.writable(stream.as_fd());
        cancels.iter().for_each(|cancel| watch.broken(*cancel));
        watch.until(deadline);
        let ready = watch.wait().map_err(|error| errno_of(&error))?;
        if ready.has(&stream) {
            return match socket::getsockopt(&stream, sockopt::SocketError)? {
                0 => Ok(stream.into()),
                errno => Err(Errno::from_raw(errno)),
            };
        }
        if cancels.iter().any(|cancel| ready.has(cancel)) {
            return Err(Errno::ECANCELED);
        }
    }
    Err(Errno::ETIMEDOUT)
}
