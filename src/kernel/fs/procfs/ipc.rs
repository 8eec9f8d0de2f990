//! What `/proc` says of the sandbox's System V objects and POSIX queues.

use std::sync::Arc;

use crate::kernel::abi::{IpcPerm, MsgStatus, SemStatus, ShmStatus, SysResult};
use crate::kernel::fs::boot::Builder;
use crate::kernel::fs::generated;
use crate::kernel::ipc::Ipc;
use crate::kernel::ipc::mqueue::{MSG_MAX, MSGSIZE_MAX, QUEUES_MAX};
use crate::kernel::ipc::msg::{MSGMAX, MSGMNB, MSGMNI};
use crate::kernel::ipc::sem::{SEMMNI, SEMMNS, SEMMSL, SEMOPM};
use crate::kernel::ipc::shm::{Listed, SHMALL, SHMMAX, SHMMNI};
use crate::kernel::vfs::Caller;

const SETTINGS: [(&str, &[u64]); 13] = [
    ("/proc/sys/kernel/shmmax", &[SHMMAX]),
    ("/proc/sys/kernel/shmall", &[SHMALL]),
    ("/proc/sys/kernel/shmmni", &[SHMMNI as u64]),
    ("/proc/sys/kernel/shm_rmid_forced", &[0]),
    ("/proc/sys/kernel/sem", &[SEMMSL as u64, SEMMNS as u64, SEMOPM as u64, SEMMNI as u64]),
    ("/proc/sys/kernel/msgmax", &[MSGMAX as u64]),
    ("/proc/sys/kernel/msgmnb", &[MSGMNB as u64]),
    ("/proc/sys/kernel/msgmni", &[MSGMNI as u64]),
    ("/proc/sys/fs/mqueue/queues_max", &[QUEUES_MAX as u64]),
    ("/proc/sys/fs/mqueue/msg_max", &[MSG_MAX as u64]),
    ("/proc/sys/fs/mqueue/msg_default", &[MSG_MAX as u64]),
    ("/proc/sys/fs/mqueue/msgsize_max", &[MSGSIZE_MAX as u64]),
    ("/proc/sys/fs/mqueue/msgsize_default", &[MSGSIZE_MAX as u64]),
];

type List = fn(&Ipc, &Caller) -> String;

const LISTS: [(&str, List); 3] =
    [("/proc/sysvipc/shm", segments), ("/proc/sysvipc/sem", sets), ("/proc/sysvipc/msg", queues)];

pub fn add_to(tree: &mut Builder, ipc: &Arc<Ipc>) -> SysResult<()> {
    for (at, numbers) in SETTINGS {
        let line = || numbers.iter().map(u64::to_string).collect::<Vec<_>>().join("\t") + "\n";
        tree.add_generated(at, move || Ok(line().into()))?;
    }
    for (at, list) in LISTS {
        let ipc = Arc::clone(ipc);
        let file = generated::File(move |caller: &Caller| Ok(list(&ipc, caller).into()));
        tree.add(at.as_bytes(), |superblock| superblock.new_inode(libc::S_IFREG | 0o444, (0, 0), file))?;
    }
    Ok(())
}

/// The columns that start a line, and those with the owners.
fn common(id: i32, perm: IpcPerm) -> (String, String) {
    let IpcPerm { key, uid, gid, creator_uid, creator_gid, mode, .. } = perm;
    (format!("{key:10} {id:10}  {mode:4o}"), format!("{uid:5} {gid:5} {creator_uid:5} {creator_gid:5}"))
}

fn segments(ipc: &Ipc, caller: &Caller) -> String {
    let heading = "       key      shmid perms                  size  cpid  lpid nattch   uid   gid  cuid  cgid      \
                   atime      dtime      ctime                   rss                  swap\n";
    let line = |Listed { id, status, resident_bytes }| {
        let ShmStatus { size, creator, last_user, attachments, .. } = status;
        let (start, owners) = common(id, status.perm);
        let times = format!("{:10} {:10} {:10}", status.attach_time, status.detach_time, status.change_time);
        let users = format!("{creator:5} {last_user:5}  {attachments:5}");
        format!("{start} {size:21} {users} {owners} {times} {resident_bytes:21} {:21}\n", 0)
    };
    heading.to_owned() + &ipc.segments.list(caller).into_iter().map(line).collect::<String>()
}

fn sets(ipc: &Ipc, _: &Caller) -> String {
    let heading = "       key      semid perms      nsems   uid   gid  cuid  cgid      otime      ctime\n";
    let line = |(id, SemStatus { perm, count, operation_time, change_time, .. })| {
        let (start, owners) = common(id, perm);
        format!("{start} {count:10} {owners} {operation_time:10} {change_time:10}\n")
    };
    heading.to_owned() + &ipc.semaphores.list().into_iter().map(line).collect::<String>()
}

fn queues(ipc: &Ipc, _: &Caller) -> String {
    let heading = "       key      msqid perms      cbytes       qnum lspid lrpid   uid   gid  cuid  cgid      \
                   stime      rtime      ctime\n";
    let line = |(id, status): (i32, MsgStatus)| {
        let MsgStatus { bytes, messages, last_sender, last_receiver, .. } = status;
        let (start, owners) = common(id, status.perm);
        let times = format!("{:10} {:10} {:10}", status.send_time, status.receive_time, status.change_time);
        format!("{start}  {bytes:10} {messages:10} {last_sender:5} {last_receiver:5} {owners} {times}\n")
    };
    heading.to_owned() + &ipc.queues.list().into_iter().map(line).collect::<String>()
}
