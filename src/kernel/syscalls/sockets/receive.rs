//! `recvfrom` with an address or for one byte, `recvmsg` and `recvmmsg`.
//!
//! Only the guest holds the end that can read. So the thread reads by an injected call, whose epilogue adds
//! what the host kernel does not know.

use libc::{MSG_DONTWAIT, SCM_CREDENTIALS, SO_RCVTIMEO, SOL_SOCKET};
use zerocopy::IntoBytes;

use super::messages::{LONGEST_ANCILLARY, Messages, inject_plainly, may_wait};
use super::write_address;
use crate::kernel::abi::ancillary::{self, HEADER_SIZE, Item};
use crate::kernel::abi::{Addr, Errno, GuestMemory, MSG_DIRECT, MessageHeader, Pid, Ptr, SysResult, Ucred};
use crate::kernel::net::{Arrivals, Claim, Kind, Report, Shape, SocketId};
use crate::kernel::syscalls::{Call, Reply};
use crate::kernel::task::{Continuation, Epilogue, InjectedSyscall, Restart, Tasks};

const WOULD_BLOCK: i64 = -(Errno::EAGAIN as i64);

/// For a socket that is not for datagrams the call is let through, which is harmless whatever the descriptor has become.
pub fn recvfrom(
    call: &Call,
    fd: i32,
    buffer: u64,
    size: u64,
    flags: i32,
    address: Addr,
    length: Ptr<i32>,
) -> SysResult<Reply> {
    let socket @ (id, _) = call.socket(fd)?;
    // Python's `ssl` reads a byte of a socket that has no peer, and fails unless that is refused.
    if call.sockets().is_unconnected_tcp(id)? {
        return Err(Errno::ENOTCONN.into());
    }
    if address.is_null() {
        let args = [fd as u64, buffer, size, (flags | MSG_DIRECT) as u64, 0, 0];
        return Ok(if call.is_result_recorded {
            inject_plainly(libc::SYS_recvfrom, args)
        } else {
            Reply::LetBlock
        });
    }
    let reply = read_datagrams(call, socket, (fd, flags), 1, false, |mut reports, claim, continuation| {
        let sender = reports.swap_remove(0).sender;
        let report = move |memory: &dyn GuestMemory, _| write_address(memory, &sender, address, length);
        let args = [fd as u64, buffer, size, (flags | MSG_DONTWAIT) as u64, 0, 0];
        let read = InjectedSyscall::with_epilogue(libc::SYS_recvfrom, args, after_read(claim, report));
        Reply::Restart(Restart::AfterSyscall(read), continuation)
    })?;
    Ok(reply.unwrap_or(Reply::LetBlock))
}

pub fn recvmsg(call: &Call, fd: i32, header: u64, flags: i32) -> SysResult<Reply> {
    receive(call, Messages::one(libc::SYS_recvmsg, fd, header, flags))
}

pub fn recvmmsg(
    call: &Call,
    fd: i32,
    headers: u64,
    count: u32,
    flags: i32,
    timeout: u64,
) -> SysResult<Reply> {
    let messages = Messages::many(libc::SYS_recvmmsg, fd, headers, count, flags, timeout);
    if count == 0 { Ok(messages.leave_to_kernel(call)) } else { receive(call, messages) }
}

fn receive(call: &Call, messages: Messages) -> SysResult<Reply> {
    let (Messages { fd, flags, timeout, .. }, wanted) = (messages, messages.headers().len());
    let socket @ (id, _) = call.socket(fd)?;
    if flags & libc::MSG_ERRQUEUE == 0 && call.sockets().is_unconnected_tcp(id)? {
        return Err(Errno::ENOTCONN.into());
    }
    let wants_all = wanted > 1 && flags & (libc::MSG_WAITFORONE | libc::MSG_PEEK) == 0 && timeout == 0;
    let reply =
        read_datagrams(call, socket, (fd, flags), wanted, wants_all, |reports, claim, continuation| {
            let mut messages = messages.at_most(if flags & libc::MSG_PEEK == 0 { reports.len() } else { 1 });
            messages.flags |= MSG_DONTWAIT;
            let headers = messages.read_headers(call.memory);
            let report = move |memory: &dyn GuestMemory, result| {
                let mut read = headers.iter().zip(&reports).take(messages.moved(result));
                read.try_for_each(|((at, before), report)| add_report(memory, *at, before, report))
            };
            messages.inject(after_read(claim, report), continuation)
        })?;
    if let Some(reply) = reply {
        return Ok(reply);
    }
    let Some(peer) = call.sockets().peer_if_credentials_are_passed(id) else {
        return Ok(messages.leave_to_kernel(call));
    };
    let epilogue: Epilogue = Box::new(move |tasks, memory, result| {
        for at in messages.headers().take(messages.moved(result?)) {
            _ = replace_credentials(tasks, memory, at, peer);
        }
        result
    });
    Ok(messages.inject(epilogue, Continuation::None))
}

/// Waits until there are datagrams, and then calls `read`. `None` if the host kernel does all the reading.
fn read_datagrams(
    call: &Call,
    (id, shape): (SocketId, Shape),
    (fd, flags): (i32, i32),
    wanted: usize,
    wants_all: bool,
    read: impl FnOnce(Vec<Report>, Claim, Continuation) -> Reply,
) -> SysResult<Option<Reply>> {
    // No error is ever queued, and a Unix socket would give its data instead.
    if shape.family.is_ip() && flags & libc::MSG_ERRQUEUE != 0 {
        return Err(Errno::EAGAIN.into());
    }
    if shape.kind != Kind::Datagram {
        return Ok(None);
    }
    let (wait, waker) = (call.wait(id, SO_RCVTIMEO)?, call.new_waker());
    let can_wait = || SysResult::Ok(!wait.is_over() && may_wait(call, fd, flags)?);
    let wants_all = wants_all && can_wait()?;
    let arrivals = call.sockets().arrivals(id, wanted, wants_all, &waker)?;
    Ok(match arrivals {
        Arrivals::Waiting(reports, claim) => Some(read(reports, claim, Continuation::Socket(wait))),
        Arrivals::Claimed => Some(Reply::Restart(Restart::Now, Continuation::Socket(wait))),
        Arrivals::TooFew if wants_all || can_wait()? => Some(wait.sleep(waker)),
        Arrivals::TooFew => return Err(Errno::EAGAIN.into()),
        Arrivals::Unsupervised => None,
    })
}

/// If a plain `read` of another thread was quicker, the call starts again.
fn after_read(
    claim: Claim,
    report: impl FnOnce(&dyn GuestMemory, i64) -> SysResult<()> + Send + 'static,
) -> Epilogue {
    Box::new(move |_, memory, result| {
        drop(claim);
        let result = result.filter(|result| *result != WOULD_BLOCK)?;
        let reported = if result < 0 { Ok(()) } else { report(memory, result) };
        Some(reported.map_or_else(|fail| -(fail.errno as i64), |()| result))
    })
}

/// `before` is the header as the guest wrote it. The host kernel has since added any descriptors, which come last.
fn add_report(
    memory: &dyn GuestMemory,
    at: Ptr<MessageHeader>,
    before: &MessageHeader,
    report: &Report,
) -> SysResult<()> {
    let mut header = at.read(memory)?;
    if before.name != 0 {
        memory.write(before.name, &report.sender[..report.sender.len().min(before.name_length as usize)])?;
        header.name_length = report.sender.len() as u32;
    }
    if !report.ancillary.is_empty() {
        let room = if before.control == 0 { 0 } else { before.control_length.min(LONGEST_ANCILLARY) };
        let descriptors =
            Addr::new(before.control).read_bytes(memory, header.control_length.min(room) as usize)?;
        let mut room = room as usize - descriptors.len();
        if !descriptors.is_empty() {
            room -= room % size_of::<u64>();
        }
        let (mut control, is_cut) = ancillary::pack(&report.ancillary, room);
        control.extend(descriptors);
        memory.write(before.control, &control)?;
        header.control_length = control.len() as u64;
        header.flags |= if is_cut { libc::MSG_CTRUNC } else { 0 };
    }
    at.write(memory, &header)
}

/// The host kernel names the process that wrote, with the host's ids. If that has ended, or wrote before the
/// option was set, `peer` is the best guess.
fn replace_credentials(
    tasks: &Tasks,
    memory: &dyn GuestMemory,
    at: Ptr<MessageHeader>,
    peer: Ucred,
) -> SysResult<()> {
    let MessageHeader { control, control_length, .. } = at.read(memory)?;
    let length = (control_length as usize).min(HEADER_SIZE + size_of::<Ucred>());
    let raw = Addr::new(control).read_bytes(memory, length)?;
    let Some(Ok(Item { level: SOL_SOCKET, kind: SCM_CREDENTIALS, value, .. })) =
        ancillary::items(&raw).next()
    else {
        return Ok(());
    };
    let sender = match value.first_chunk().copied().map(Pid::from_ne_bytes) {
        None | Some(0) => peer,
        Some(pid) => tasks.with(pid, |task| task.ucred()).unwrap_or(Ucred { pid, ..peer }),
    };
    memory.write(control.wrapping_add(HEADER_SIZE as u64), &sender.as_bytes()[..value.len()])
}
