//! `sendto` with an address, `sendmsg` and `sendmmsg`.
//!
//! A datagram is copied in and delivered. Anything else the host kernel sends.

use std::mem::offset_of;

use libc::{SCM_CREDENTIALS, SOL_SOCKET};
use zerocopy::{FromBytes, IntoBytes};

use super::messages::{LONGEST_ANCILLARY, Messages, inject_plainly, may_wait};
use crate::kernel::abi::ancillary::{self, Item};
use crate::kernel::abi::{Addr, ControlHeader, Errno, MessageHeader, Ptr, SysResult, Ucred};
use crate::kernel::net::{self, Claim, Datagram, Extras, Family, Kind, Place, Shape, SocketId};
use crate::kernel::syscalls::{Call, Reply};
use crate::kernel::task::{Continuation, Epilogue, Restart};
use crate::kernel::vfs::Ids;

const MAX_SEGMENTS: u64 = libc::UIO_MAXIOV as u64;

type Socket = (SocketId, Shape);

pub fn sendto(
    call: &Call,
    fd: i32,
    bytes: u64,
    count: u64,
    flags: i32,
    address: Addr,
    length: u32,
) -> SysResult<Reply> {
    let socket @ (id, shape) = call.socket(fd)?;
    let name = call.raw_address(address, length)?;
    if is_delivered_here(call, socket, !name.is_empty()) {
        let to = destination(call, shape, &name)?;
        return send_datagram(call, id, (fd, flags), to, &[[bytes, count]], Extras::default());
    }
    if !name.is_empty() {
        call.sockets().check_addressed_send(id)?;
    }
    Ok(inject_plainly(libc::SYS_sendto, [fd as u64, bytes, count, flags as u64, 0, 0]))
}

pub fn sendmsg(call: &Call, fd: i32, header: u64, flags: i32) -> SysResult<Reply> {
    send(call, Messages::one(libc::SYS_sendmsg, fd, header, flags))
}

pub fn sendmmsg(call: &Call, fd: i32, headers: u64, count: u32, flags: i32) -> SysResult<Reply> {
    send(call, Messages::many(libc::SYS_sendmmsg, fd, headers, count, flags, 0))
}

fn send(call: &Call, messages: Messages) -> SysResult<Reply> {
    let socket @ (_, shape) = call.socket(messages.fd)?;
    if shape.kind != Kind::Datagram {
        return send_by_kernel(call, socket, messages, None);
    }
    for (sent, at) in messages.headers().enumerate() {
        match send_message(call, socket, messages, at, sent == 0) {
            Ok(Reply::Value(length)) if messages.is_many() => {
                let after_header = at.0.wrapping_add(size_of::<MessageHeader>() as u64);
                Ptr::new(after_header).write(call.memory, &(length as u32))?;
            }
            outcome if sent == 0 => return outcome,
            // The guest meets this outcome when it asks for the rest.
            _ => {
                call.take_notes();
                return Ok(Reply::count(sent));
            }
        }
    }
    Ok(Reply::count(messages.headers().len()))
}

/// Only the first message of a call can be left to the host kernel.
fn send_message(
    call: &Call,
    socket @ (id, shape): Socket,
    messages: Messages,
    at: Ptr<MessageHeader>,
    is_first: bool,
) -> SysResult<Reply> {
    let (header, Messages { fd, flags, .. }) = (at.read(call.memory)?, messages);
    let by_kernel = |messages, claim| {
        if is_first { send_by_kernel(call, socket, messages, claim) } else { Err(Errno::EAGAIN.into()) }
    };
    if !is_delivered_here(call, socket, header.has_name()) {
        return by_kernel(messages, None);
    }
    if header.segment_count > MAX_SEGMENTS {
        return Err(Errno::EMSGSIZE.into());
    }
    if header.control_length > LONGEST_ANCILLARY {
        return Err(Errno::ENOBUFS.into());
    }
    let control = Addr::new(header.control).read_bytes(call.memory, header.control_length as usize)?;
    let extras = Extras::parse(shape.family, &control)?;
    extras.credentials.iter().try_for_each(|claimed| check_credentials(call, claimed))?;
    let name_length = if header.has_name() { header.name_length.min(net::LONGEST_ADDRESS as u32) } else { 0 };
    let to = destination(call, shape, &call.raw_address(Addr::new(header.name), name_length)?)?;
    if !extras.has_descriptors {
        let mut segments = vec![[0; 2]; header.segment_count as usize];
        call.memory.read(header.segments, segments.as_mut_bytes())?;
        return send_datagram(call, id, (fd, flags), to, &segments, extras);
    }
    let (sender, mut claim) = (extras.credentials.unwrap_or(call.task.ucred()), None);
    let again = Reply::Restart(Restart::Now, Continuation::None);
    let reply = call.reach(id, may_wait(call, fd, flags)?, again, |attempt| {
        call.sockets().announce_descriptors(id, (to, sender), &mut claim, attempt)
    })?;
    if claim.is_some() { by_kernel(messages.at_most(1), claim) } else { Ok(reply) }
}

/// The ends of a `socketpair` reach each other without help.
fn is_delivered_here(call: &Call, (id, shape): Socket, has_name: bool) -> bool {
    shape.kind == Kind::Datagram && (has_name || call.sockets().has_mailbox(id))
}

fn destination(call: &Call, shape: Shape, name: &[u8]) -> SysResult<Option<Place>> {
    // An IPv6 socket takes an IPv4 address as it is.
    let is_v4 = shape.family == Family::V6 && name.starts_with((Family::V4 as u16).as_bytes());
    let shape = if is_v4 { Shape { family: Family::V4, ..shape } } else { shape };
    (!name.is_empty()).then(|| call.place(call.parse_address(shape, name)?)).transpose()
}

/// Each segment is an address and a length.
fn send_datagram(
    call: &Call,
    id: SocketId,
    (fd, flags): (i32, i32),
    to: Option<Place>,
    segments: &[[u64; 2]],
    extras: Extras,
) -> SysResult<Reply> {
    if flags & libc::MSG_OOB != 0 {
        return Err(Errno::EOPNOTSUPP.into());
    }
    let mut bytes = Vec::new();
    for &[address, length] in segments {
        if length > (net::LONGEST_DATAGRAM - bytes.len()) as u64 {
            return Err(Errno::EMSGSIZE.into());
        }
        bytes.extend(Addr::new(address).read_bytes(call.memory, length as usize)?);
    }
    let sender = extras.credentials.unwrap_or(call.task.ucred());
    let datagram = Datagram { bytes: &bytes, descriptors: &[], extras, sender };
    call.reach(id, may_wait(call, fd, flags)?, Reply::count(bytes.len()), |attempt| {
        call.sockets().send_to(id, to, &datagram, attempt)
    })
}

/// The host kernel would refuse two things that Linux takes: an address on what seems to be a TCP socket, and
/// credentials with the guest's ids. The int that announces each is zeroed while the call lasts.
fn send_by_kernel(
    call: &Call,
    (id, shape): Socket,
    messages: Messages,
    claim: Option<Claim>,
) -> SysResult<Reply> {
    let mut hidden = Vec::new();
    for (at, header) in messages.read_headers(call.memory) {
        if header.has_name() && shape.kind != Kind::Datagram {
            call.sockets().check_addressed_send(id)?;
            hidden
                .push((at.0.wrapping_add(offset_of!(MessageHeader, name_length) as u64), header.name_length));
        }
        hidden.extend(find_credentials(call, &header)?.map(|level| (level, SOL_SOCKET as u32)));
    }
    if hidden.is_empty() && claim.is_none() {
        return Ok(messages.leave_to_kernel(call));
    }
    // What cannot be written is left for the host kernel to refuse.
    hidden.retain(|(at, _)| Ptr::new(*at).write(call.memory, &0_u32).is_ok());
    let epilogue: Epilogue = Box::new(move |_, memory, result| {
        hidden.iter().for_each(|(at, value)| _ = Ptr::new(*at).write(memory, value));
        drop(claim);
        result
    });
    Ok(messages.inject(epilogue, Continuation::None))
}

/// Checks a message's `SCM_CREDENTIALS`, and returns the address of its level.
fn find_credentials(call: &Call, header: &MessageHeader) -> SysResult<Option<u64>> {
    if !(1..=LONGEST_ANCILLARY).contains(&header.control_length) {
        return Ok(None);
    }
    let control = Addr::new(header.control).read_bytes(call.memory, header.control_length as usize)?;
    let mut items = ancillary::items(&control).flatten();
    let Some(Item { at, value, .. }) =
        items.find(|item| (item.level, item.kind) == (SOL_SOCKET, SCM_CREDENTIALS))
    else {
        return Ok(None);
    };
    check_credentials(call, &Ucred::read_from_bytes(value).map_err(|_| Errno::EINVAL)?)?;
    Ok(Some(header.control.wrapping_add((at + offset_of!(ControlHeader, level)) as u64)))
}

/// Only root may speak for another process or user.
fn check_credentials(call: &Call, &Ucred { pid, uid, gid }: &Ucred) -> SysResult<()> {
    let own = &call.caller.credentials;
    let has = |ids: Ids, id| [ids.real, ids.effective, ids.saved].contains(&id);
    if uid == u32::MAX || gid == u32::MAX {
        Err(Errno::EINVAL.into())
    } else if pid == call.task.pid() && has(own.user, uid) && has(own.group, gid) {
        Ok(())
    } else if own.user.effective == 0 {
        call.kernel.tasks.with(pid, |_| ()).ok_or(Errno::ESRCH.into())
    } else {
        Err(Errno::EPERM.into())
    }
}
