//! System V message queues.

use libc::{IPC_INFO, IPC_NOWAIT, IPC_RMID, IPC_SET, MSG_COPY, MSG_EXCEPT, MSG_INFO, MSG_NOERROR};

use super::{lookup, reply};
use crate::kernel::abi::{Addr, Errno, Permission, Ptr, SysResult};
use crate::kernel::ipc::msg::MSGMAX;
use crate::kernel::ipc::{Message, Receiver, Selector, Wait};
use crate::kernel::syscalls::{Call, Reply};

const MSG_STAT: i32 = 11;
const MSG_STAT_ANY: i32 = 13;

pub fn msgget(call: &Call, key: i32, flags: i32) -> SysResult<Reply> {
    Ok(Reply::Value(call.kernel.ipc.queues.get(&call.caller.credentials, key, flags)?.into()))
}

/// `message` points at a type, which the text follows.
pub fn msgsnd(call: &Call, id: i32, message: Ptr<i64>, size: usize, flags: i32) -> SysResult<Reply> {
    let (ipc, tag) = (&call.kernel.ipc, message.read(call.memory)?);
    if size > MSGMAX || id < 0 || tag < 1 {
        return Err(Errno::EINVAL.into());
    }
    let text = Addr::new(message.0.wrapping_add(size_of::<i64>() as u64));
    let message = Message::read(call.memory, (text, size), tag, call.task.pid(), &ipc.budget)?;
    let queue = ipc.queues.access(&call.caller.credentials, id, Permission::WRITE)?;
    reply(queue.send(message, || wait(call, flags, Errno::EAGAIN))?, |_| Ok(Reply::DONE))
}

pub fn msgrcv(call: &Call, id: i32, out: Addr, size: usize, tag: i64, flags: i32) -> SysResult<Reply> {
    let has = |flag| flags & flag != 0;
    if isize::try_from(size).is_err() || has(MSG_COPY) && (has(MSG_EXCEPT) || !has(IPC_NOWAIT)) {
        return Err(Errno::EINVAL.into());
    }
    let queue = || call.kernel.ipc.queues.access(&call.caller.credentials, id, Permission::READ);
    let deliver = |tag: i64, text: &[u8]| {
        let text = &text[..text.len().min(size)];
        call.memory.write(out.0, &[&tag.to_ne_bytes(), text].concat()).map(|()| Reply::count(text.len()))
    };
    if has(MSG_COPY) {
        return match queue()?.copy(tag as usize).ok_or(Errno::ENOMSG)? {
            (tag, text) if text.len() <= size => deliver(tag, &text),
            _ => Err(if has(MSG_NOERROR) { Errno::EINVAL } else { Errno::E2BIG }.into()),
        };
    }
    let selector = match tag {
        0 => Selector::First,
        ..0 => Selector::Lowest(tag.saturating_neg()),
        _ if has(MSG_EXCEPT) => Selector::NotTagged(tag),
        _ => Selector::Tagged(tag),
    };
    let longest = if has(MSG_NOERROR) { usize::MAX } else { size };
    let receiver = Receiver { pid: call.task.pid(), selector, longest };
    let progress = call.receive(|| queue()?.receive(receiver, || wait(call, flags, Errno::ENOMSG)))?;
    reply(progress, |message| deliver(message.tag, &message.bytes))
}

fn wait(call: &Call, flags: i32, if_not: Errno) -> SysResult<Wait> {
    if flags & IPC_NOWAIT == 0 { call.new_wait(None, false) } else { Err(if_not.into()) }
}

pub fn msgctl(call: &Call, id: i32, command: i32, buffer: u64) -> SysResult<Reply> {
    let (queues, credentials) = (&call.kernel.ipc.queues, &call.caller.credentials);
    match command {
        _ if id < 0 => Err(Errno::EINVAL.into()),
        IPC_INFO | MSG_INFO => call.report(buffer, queues.info(command == MSG_INFO)),
        IPC_SET => queues.set(credentials, id, &Ptr::new(buffer).read(call.memory)?).map(Reply::done),
        IPC_RMID => queues.remove(credentials, id).map(Reply::done),
        _ => {
            let lookup = lookup(id, command, [MSG_STAT, MSG_STAT_ANY]).ok_or(Errno::EINVAL)?;
            call.report_status(buffer, lookup, queues.status(credentials, lookup)?)
        }
    }
}
