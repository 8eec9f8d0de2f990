//! `sendto` and `recvfrom`, which are trapped only when they are given an address.

use libc::SO_RCVTIMEO;

use crate::kernel::abi::{Addr, Errno, OpenFlags, Ptr, SysResult};
use crate::kernel::net::{self, Kind};
use crate::kernel::syscalls::{Call, Reply};

fn may_wait(call: &Call, fd: i32, flags: i32) -> SysResult<bool> {
    Ok(flags & libc::MSG_DONTWAIT == 0 && !call.status_flags(fd)?.contains(OpenFlags::NONBLOCK))
}

pub fn sendto(
    call: &Call,
    fd: i32,
    bytes: Addr,
    count: usize,
    flags: i32,
    address: Addr,
    length: u32,
) -> SysResult<Reply> {
    let (id, shape) = call.socket(fd)?;
    if shape.kind != Kind::Datagram {
        return Err(call.sockets().addressed_send_error(id)?.into());
    }
    let place = call.place(call.parse_address(shape, &call.raw_address(address, length)?)?)?;
    if count > net::LONGEST_DATAGRAM {
        return Err(Errno::EMSGSIZE.into());
    }
    let bytes = bytes.read_bytes(call.memory, count)?;
    let may_wait = may_wait(call, fd, flags)?;
    call.reach(id, may_wait, Reply::count(count), |attempt| {
        call.sockets().send_to(id, &place, &bytes, attempt)
    })
}

/// The caller reads the datagram itself, and is then told who sent it. For other sockets the call is let
/// through, which is harmless whatever the descriptor has become.
pub fn recvfrom(
    call: &Call,
    fd: i32,
    buffer: u64,
    size: u64,
    flags: i32,
    address: Addr,
    length: Ptr<i32>,
) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let mut wait = call.wait(id, SO_RCVTIMEO)?;
    match std::mem::take(&mut wait.received).get() {
        Some(&count @ 0..) => {
            let sender = call.sockets().sender(id, flags & libc::MSG_PEEK != 0);
            return call
                .write_address(&sender.unwrap_or_default(), address, length)
                .map(|()| Reply::Value(count));
        }
        Some(&error) if error != -(Errno::EAGAIN as i64) => return Err(Errno::from_raw(-error as i32).into()),
        // Another thread was quicker, or nothing has been read yet.
        _ => {}
    }
    let waker = call.new_waker();
    let has_datagram = call.sockets().has_datagram(id, &waker);
    match has_datagram {
        None => Ok(Reply::LetBlock),
        Some(true) => Ok(wait.inject_read(fd, Some((buffer, size)), flags)),
        Some(false) if wait.is_over() || !may_wait(call, fd, flags)? => Err(Errno::EAGAIN.into()),
        Some(false) => Ok(wait.sleep(waker)),
    }
}
