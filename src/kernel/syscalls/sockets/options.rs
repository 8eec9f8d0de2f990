//! Socket options, and the requests that ask about interfaces.

use std::time::Duration;

use libc::{SO_LINGER, SO_RCVTIMEO, SO_SNDBUF, SO_SNDTIMEO, SOL_SOCKET};

use crate::kernel::abi::{Addr, Errno, Ptr, SysResult, Timeval};
use crate::kernel::net::{self, Family, Shape, interfaces};
use crate::kernel::syscalls::{Call, Reply, unimplemented};

/// TCP's `SO_SNDBUF` is only kept: a smaller buffer could be filled by its sentinel alone.
fn is_real_buffer(shape: Shape, level: i32, name: i32) -> bool {
    (level, name) == (SOL_SOCKET, SO_SNDBUF) && !shape.is_tcp()
}

/// Only `SO_ERROR` and `SO_SNDBUF` are let through, which is harmless whatever the descriptor has become.
pub fn getsockopt(
    call: &Call,
    fd: i32,
    level: i32,
    name: i32,
    out: Addr,
    length: Ptr<i32>,
) -> SysResult<Reply> {
    let (id, shape) = call.socket(fd)?;
    if is_real_buffer(shape, level, name) {
        return Ok(Reply::LetThrough);
    }
    let value = call.sockets().option(id, level, name);
    let Some(value) =
        value.map_err(|fail| unimplemented::socket_option(fail, shape, (level, name), false))?
    else {
        return Ok(Reply::LetThrough);
    };
    let written = super::write_within(call.memory, &value, out, length)?;
    length.write(call.memory, &(written as i32)).map(Reply::done)
}

/// Only the timeouts, `SO_LINGER`, `SO_SNDBUF` and `SO_PASSCRED` are let through, which is harmless whatever their
/// value or the descriptor has become.
pub fn setsockopt(call: &Call, fd: i32, level: i32, name: i32, value: Addr, length: i32) -> SysResult<Reply> {
    let (id, shape) = call.socket(fd)?;
    let length = usize::try_from(length).map_err(|_| Errno::EINVAL)?;
    if let (SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO) = (level, name) {
        if length >= size_of::<Timeval>()
            && let Timeval { seconds, microseconds: micros @ 0..1_000_000 } =
                Ptr::new(value.0).read(call.memory)?
        {
            let timeout = Duration::new(seconds.max(0) as u64, micros as u32 * 1000);
            *call.sockets().timeout(id, name)? = ((seconds, micros) != (0, 0)).then_some(timeout);
        }
        return Ok(Reply::LetThrough);
    }
    if (level, name) == (SOL_SOCKET, SO_LINGER) {
        if length >= size_of::<libc::linger>() {
            let [is_on, seconds] = Ptr::<[i32; 2]>::new(value.0).read(call.memory)?;
            call.sockets().set_aborts_on_close(id, is_on != 0 && seconds == 0)?;
        }
        return Ok(Reply::LetThrough);
    }
    if is_real_buffer(shape, level, name) {
        return Ok(Reply::LetThrough);
    }
    let value = value.read_bytes(call.memory, length.min(net::LONGEST_OPTION))?;
    let set = call.sockets().set_option(id, level, name, &value);
    set.map_err(|fail| unimplemented::socket_option(fail, shape, (level, name), true))?;
    // Only the host kernel knows which process makes a plain `write`.
    let is_for_kernel = (level, name, shape.family) == (SOL_SOCKET, libc::SO_PASSCRED, Family::Unix)
        && !call.sockets().has_mailbox(id);
    Ok(if is_for_kernel { Reply::LetThrough } else { Reply::DONE })
}

/// `TIOCOUTQ`. What a TCP socket has written counts as sent, and its sentinel must not show. For other
/// descriptors the call is let through, which is harmless whatever they have become.
pub fn unsent_bytes(call: &Call, fd: i32, out: Ptr<i32>) -> SysResult<Reply> {
    match call.socket(fd) {
        Ok((_, shape)) if shape.is_tcp() => out.write(call.memory, &0).map(Reply::done),
        _ => Ok(Reply::LetThrough),
    }
}

/// The `ioctl` requests that ask about interfaces. `None` for any other.
pub fn interface_request(
    call: &Call,
    fd: i32,
    command: libc::Ioctl,
    argument: u64,
) -> Option<SysResult<Reply>> {
    let is_query = command == libc::SIOCGIFCONF || interfaces::is_query(command);
    (is_query && call.socket(fd).is_ok()).then(|| {
        if command == libc::SIOCGIFCONF {
            return list_interfaces(call, argument);
        }
        let request = Ptr::<interfaces::Request>::new(argument);
        let answer = interfaces::describe(command, &request.read(call.memory)?)?;
        request.write(call.memory, &answer).map(Reply::done)
    })
}

/// `argument` points at an `ifconf`: the size of a buffer as an int, and its address.
fn list_interfaces(call: &Call, argument: u64) -> SysResult<Reply> {
    let [room, buffer] = Ptr::<[u64; 2]>::new(argument).read(call.memory)?;
    let mut list = call.sockets().configuration();
    if buffer != 0 {
        list.truncate((room as i32).max(0) as usize / size_of::<interfaces::Request>());
        call.memory.write(buffer, list.as_flattened())?;
    }
    Ptr::new(argument).write(call.memory, &(list.as_flattened().len() as i32)).map(Reply::done)
}
