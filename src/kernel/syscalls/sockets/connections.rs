//! Making and taking connections.

use std::os::fd::AsFd;

use libc::{SO_RCVTIMEO, SOCK_CLOEXEC, SOCK_NONBLOCK};

use super::{SocketWait, set_mode};
use crate::host::files;
use crate::kernel::abi::{Addr, Errno, OpenFlags, Ptr, SysResult};
use crate::kernel::net::{self, Accepted};
use crate::kernel::syscalls::{Call, Reply};

/// A signal can keep a thread from reading a listener's token, and a bad stack can do so for ever.
const MAX_TOKEN_READS: u32 = 8;

pub fn listen(call: &Call, fd: i32, backlog: i32) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    call.sockets().listen(id, backlog, call.identity()).map(Reply::done)
}

pub fn accept4(call: &Call, fd: i32, address: Addr, length: Ptr<i32>, flags: i32) -> SysResult<Reply> {
    if flags & !(SOCK_CLOEXEC | SOCK_NONBLOCK) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let (id, _) = call.socket(fd)?;
    let (wait, waker) = (call.wait(id, SO_RCVTIMEO)?, call.new_waker());
    let accepted = call.sockets().accept(id, &waker, wait.token_reads < MAX_TOKEN_READS)?;
    match accepted {
        Accepted::Connection { id: accepted, end, peer } => {
            set_mode(&end, flags)?;
            if !address.is_null() {
                call.write_address(&peer, address, length)?;
            }
            // A server that has run out of descriptors finds the connection again once it has closed one.
            let installed = (call.install_fd)(end.as_fd(), None, flags & SOCK_CLOEXEC != 0);
            if installed.is_err() {
                files::set_status_flags(&end, OpenFlags::empty())?;
                call.sockets().put_back(id, accepted, end);
            }
            Ok(Reply::Value(installed?.into()))
        }
        Accepted::TokenFirst => Ok(SocketWait { token_reads: wait.token_reads + 1, ..wait }.inject_read(fd)),
        Accepted::Nothing if wait.is_over() || call.status_flags(fd)?.contains(OpenFlags::NONBLOCK) => {
            Err(Errno::EAGAIN.into())
        }
        Accepted::Nothing => Ok(SocketWait { token_reads: 0, ..wait }.sleep(waker)),
    }
}

pub fn connect(call: &Call, fd: i32, address: Addr, length: u32) -> SysResult<Reply> {
    let (mut id, shape) = call.socket(fd)?;
    let raw = call.raw_address(address, length)?;
    if net::is_unspecified(&raw) {
        return call.sockets().set_peer(id, None).map(Reply::done);
    }
    let place = call.place(call.parse_address(shape, &raw)?)?;
    let flags = call.status_flags(fd)?;
    let renewed = call.sockets().renew_if_spent(id)?;
    if let Some((fresh, end)) = renewed {
        files::set_status_flags(&end, flags & OpenFlags::NONBLOCK)?;
        (call.install_fd)(end.as_fd(), Some(fd), flags.contains(OpenFlags::CLOEXEC))?;
        id = fresh;
    }
    let may_wait = !flags.contains(OpenFlags::NONBLOCK);
    call.reach(id, may_wait, Reply::DONE, |attempt| call.sockets().connect(id, place, attempt))
}
