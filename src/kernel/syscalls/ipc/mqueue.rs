//! POSIX message queues.

use std::sync::Arc;
use std::time::Instant;

use super::{duration, reply};
use crate::host::{clock, proxy};
use crate::kernel::abi::plan::MQ_GETSETATTR;
use crate::kernel::abi::{Addr, Errno, MqAttributes, OpenFlags, PathPtr, Ptr, SigEvent, SigInfo};
use crate::kernel::abi::{LAST_SIGNAL, SysResult, Timespec};
use crate::kernel::ipc::mqueue::{Method, PosixQueue, Registration};
use crate::kernel::ipc::{Message, Receiver, Selector, Wait};
use crate::kernel::net::{Family, SocketId};
use crate::kernel::syscalls::{Call, Reply};

const MQ_PRIO_MAX: u32 = 32_768;
/// The last byte of a cookie says why it comes.
const NOTIFY_WOKENUP: u8 = 1;
const NOTIFY_REMOVED: u8 = 2;

pub fn mq_open(
    call: &Call,
    name: PathPtr,
    flags: i32,
    mode: u32,
    wanted: Ptr<MqAttributes>,
) -> SysResult<Reply> {
    let (wanted, name) = (wanted.read_unless_null(call.memory)?, name.read(call.memory)?);
    let flags = OpenFlags::from_bits_truncate(flags);
    let (queue, file) = call.kernel.ipc.posix_queues.open(&call.caller, &name, flags, (mode, wanted))?;
    end_closed_registration(call, &queue);
    Ok(Reply::OnlyCopy { fd: file, cloexec: true })
}

pub fn mq_unlink(call: &Call, name: PathPtr) -> SysResult<Reply> {
    call.kernel.ipc.posix_queues.unlink(&call.caller, &name.read(call.memory)?).map(Reply::done)
}

pub fn mq_timedsend(
    call: &Call,
    fd: i32,
    text: Addr,
    size: usize,
    priority: u32,
    timeout: Ptr<Timespec>,
) -> SysResult<Reply> {
    let deadline = deadline(call, timeout)?;
    if priority >= MQ_PRIO_MAX {
        return Err(Errno::EINVAL.into());
    }
    let (queue, flags) = open_for(call, fd, OpenFlags::writes)?;
    if size > queue.message_size {
        return Err(Errno::EMSGSIZE.into());
    }
    let (pid, budget) = (call.task.pid(), &call.kernel.ipc.budget);
    let message = Message::read(call.memory, (text, size), priority.into(), pid, budget)?;
    reply(queue.messages.send(message, || wait(call, flags, deadline))?, |set_off| {
        set_off.inspect(|it| notify(call, it, queue.is_still_open(&call.caller, it)));
        Ok(Reply::DONE)
    })
}

pub fn mq_timedreceive(
    call: &Call,
    fd: i32,
    out: Addr,
    size: usize,
    priority: Ptr<u32>,
    timeout: Ptr<Timespec>,
) -> SysResult<Reply> {
    let progress = call.receive(|| {
        let (deadline, (queue, flags)) = (deadline(call, timeout)?, open_for(call, fd, OpenFlags::reads)?);
        if size < queue.message_size {
            return Err(Errno::EMSGSIZE.into());
        }
        let receiver = Receiver { pid: call.task.pid(), selector: Selector::First, longest: size };
        queue.messages.receive(receiver, || wait(call, flags, deadline))
    })?;
    reply(progress, |message| {
        if !priority.is_null() {
            priority.write(call.memory, &(message.tag as u32))?;
        }
        call.memory.write(out.0, &message.bytes).map(|()| Reply::count(message.bytes.len()))
    })
}

fn open_for(call: &Call, fd: i32, allows: fn(OpenFlags) -> bool) -> SysResult<(Arc<PosixQueue>, OpenFlags)> {
    let (queue, flags) = call.kernel.ipc.posix_queues.of_descriptor(&call.caller, fd)?;
    if allows(flags) { Ok((queue, flags)) } else { Err(Errno::EBADF.into()) }
}

/// The timeout is a time of day.
fn deadline(call: &Call, timeout: Ptr<Timespec>) -> SysResult<Option<Instant>> {
    let Some(timeout) = timeout.read_unless_null(call.memory)? else { return Ok(None) };
    let left = duration(timeout)?.saturating_sub(duration(clock::wall_time())?);
    Ok(Instant::now().checked_add(left))
}

fn wait(call: &Call, flags: OpenFlags, deadline: Option<Instant>) -> SysResult<Wait> {
    if flags.contains(OpenFlags::NONBLOCK) {
        return Err(Errno::EAGAIN.into());
    }
    call.new_wait(deadline.zip(Some(Errno::ETIMEDOUT)), true)
}

pub fn mq_getsetattr(
    call: &Call,
    fd: i32,
    new: Ptr<MqAttributes>,
    old: Ptr<MqAttributes>,
) -> SysResult<Reply> {
    let new_flags = new.read_unless_null(call.memory)?.map(|new| new.flags);
    if new_flags.is_some_and(|flags| flags & !i64::from(libc::O_NONBLOCK) != 0) {
        return Err(Errno::EINVAL.into());
    }
    let (queue, flags) = open_for(call, fd, |_| true)?;
    let flags = (flags & OpenFlags::NONBLOCK).bits().into();
    if !old.is_null() {
        old.write(call.memory, &MqAttributes { flags, ..queue.attributes() })?;
    }
    let Some(new_flags) = new_flags.filter(|&new| new != flags) else { return Ok(Reply::DONE) };
    // The flag belongs to a description that only the guest holds.
    call.finish_in_loader(MQ_GETSETATTR, [0, new_flags as u64])
}

pub fn mq_notify(call: &Call, fd: i32, event: Ptr<SigEvent>) -> SysResult<Reply> {
    let method = event.read_unless_null(call.memory)?.map(|event| method(call, event)).transpose()?;
    let ((queue, _), pid) = (open_for(call, fd, |_| true)?, call.task.pid());
    end_closed_registration(call, &queue);
    match method {
        Some(method) => queue.register(Registration { pid, fd, method })?,
        None => _ = queue.unregister_if(|it| it.pid == pid).inspect(|it| notify(call, it, false)),
    }
    Ok(Reply::DONE)
}

fn method(call: &Call, SigEvent { value, signal, method, .. }: SigEvent) -> SysResult<Method> {
    match method {
        libc::SIGEV_NONE => Ok(Method::Nothing),
        libc::SIGEV_SIGNAL if (0..=LAST_SIGNAL).contains(&signal) => Ok(Method::Signal { signal, value }),
        // The value then points at the cookie, and the signal is a descriptor.
        libc::SIGEV_THREAD => match (Ptr::new(value).read(call.memory)?, call.socket(signal)?) {
            (cookie, (SocketId(socket), shape)) if shape.family == Family::Netlink => {
                Ok(Method::Cookie { socket, cookie })
            }
            _ => Err(Errno::EINVAL.into()),
        },
        _ => Err(Errno::EINVAL.into()),
    }
}

fn end_closed_registration(call: &Call, queue: &PosixQueue) {
    queue.unregister_if(|it| !queue.is_still_open(&call.caller, it)).inspect(|it| notify(call, it, false));
}

/// Tells of the end of a registration: that the caller has sent a message, or else that it was cancelled.
fn notify(call: &Call, registration: &Registration, has_message: bool) {
    match registration.method {
        Method::Signal { signal, value } if has_message => {
            let (pid, uid) = (call.task.pid(), call.caller.credentials.user.real);
            let info = SigInfo { signal, code: libc::SI_MESGQ, pid, uid, value, ..SigInfo::default() };
            call.kernel.tasks.with(registration.pid, |task| proxy::queue_signal(task.pid(), None, &info));
        }
        Method::Cookie { socket, cookie: [head @ .., _] } => {
            let cookie = [&head[..], &[if has_message { NOTIFY_WOKENUP } else { NOTIFY_REMOVED }]].concat();
            call.sockets().send_from_kernel(SocketId(socket), &cookie);
        }
        _ => {}
    }
}
