//! Sockets. Each is one end of an unnamed Unix pair, so it can address nothing.

use std::os::fd::{AsFd, OwnedFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockType};

use super::{Call, Reply};
use crate::abi::{Addr, Errno, Fail, Ptr, SysResult};

fn pair(kind: i32) -> SysResult<(OwnedFd, OwnedFd)> {
    let flags = SockFlag::from_bits_truncate(kind) | SockFlag::SOCK_CLOEXEC;
    let kind = match kind & !SockFlag::all().bits() {
        libc::SOCK_STREAM => SockType::Stream,
        libc::SOCK_DGRAM | libc::SOCK_SEQPACKET => SockType::SeqPacket,
        _ => return Err(Errno::ESOCKTNOSUPPORT.into()),
    };
    Ok(nix::sys::socket::socketpair(AddressFamily::Unix, kind, None, flags)?)
}

pub fn socket(_: &Call, family: i32, kind: i32, _protocol: i32) -> SysResult<Reply> {
    if !matches!(family, libc::AF_UNIX | libc::AF_INET | libc::AF_INET6) {
        return Err(Errno::EAFNOSUPPORT.into());
    }
    Ok(Reply::Descriptor { fd: pair(kind)?.0, cloexec: kind & libc::SOCK_CLOEXEC != 0 })
}

pub fn socketpair(
    call: &Call,
    family: i32,
    kind: i32,
    _protocol: i32,
    out: Ptr<[i32; 2]>,
) -> SysResult<Reply> {
    if family != libc::AF_UNIX {
        return Err(Errno::EOPNOTSUPP.into());
    }
    out.write(call.memory, &[-1; 2])?;
    let (first, second) = pair(kind)?;
    let install = |end: OwnedFd| call.descriptors.install(end.as_fd(), None, kind & libc::SOCK_CLOEXEC != 0);
    out.write(call.memory, &[install(first)?, install(second)?]).map(Reply::done)
}

pub fn connect(call: &Call, _fd: i32, address: Addr, _length: u32) -> SysResult<Reply> {
    let [low, high, port @ .., a, b, c, d] = Ptr::<[u8; 8]>::new(address.0).read(call.memory)?;
    if i32::from(u16::from_ne_bytes([low, high])) == libc::AF_UNIX {
        return Err(Errno::ENOENT.into());
    }
    call.note_address(format!("{a}.{b}.{c}.{d}:{}", u16::from_be_bytes(port)));
    Err(Fail::denied(Errno::ENETUNREACH, "no network"))
}

pub fn sendto(call: &Call, fd: i32, _: u64, _: u64, _: u64, address: Addr, length: u32) -> SysResult<Reply> {
    connect(call, fd, address, length)
}

macro_rules! unsupported {
    ($($name:ident($($kind:ty),*))*) => {$(
        pub fn $name(_: &Call, $(_: $kind),*) -> SysResult<Reply> {
            Err(Errno::EOPNOTSUPP.into())
        }
    )*};
}

unsupported! {
    bind(i32, Addr, u32) listen(i32, i32) accept(i32, Addr, Addr) accept4(i32, Addr, Addr, i32)
    getsockname(i32, Addr, Addr) getpeername(i32, Addr, Addr)
    getsockopt(i32, i32, i32, Addr, Addr) setsockopt(i32, i32, i32, Addr, u32)
}
