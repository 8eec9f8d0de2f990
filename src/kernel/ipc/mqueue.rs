//! POSIX message queues: their names, descriptors and notifications.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use super::LIMIT;
use super::queue::Queue;
use super::readiness::Readiness;
use crate::host::proxy;
use crate::kernel::abi::{Errno, Fail, MqAttributes, OpenFlags, Pid, Stat, SysResult};
use crate::kernel::counter::Counter;
use crate::kernel::sync::{Mutex, rank};
use crate::kernel::vfs::{self, Caller, Dentry, FileId, Inode};

// Linux's defaults. Root may ask for the larger sizes.
pub const QUEUES_MAX: usize = 256;
pub const MSG_MAX: i64 = 10;
pub const MSGSIZE_MAX: i64 = 8192;
const HARD_MSG_MAX: i64 = 65_536;
const HARD_MSGSIZE_MAX: i64 = 16 << 20;

const NAME_MAX: usize = 255;
/// What Linux adds to each message's size for `RLIMIT_MSGQUEUE`.
const MESSAGE_OVERHEAD: i64 = 96;
/// The size that Linux shows for every queue.
const FILE_SIZE: i64 = 80;

pub struct PosixQueues {
    all: Mutex<Vec<Named>, { rank::IPC }>,
    budget: Arc<Counter>,
}

/// A queue that has lost its name stays until all its descriptors are closed.
type Named = (Option<Vec<u8>>, Arc<PosixQueue>);

pub struct PosixQueue {
    pub messages: Arc<Queue>,
    pub message_size: usize,
    readiness: Arc<Readiness>,
    /// Has the owner and the mode.
    dentry: Arc<Dentry>,
    /// The real user whose `RLIMIT_MSGQUEUE` it counts against, and with how much.
    reserved: (u32, u64),
}

/// A process's request to hear of the next message that finds the queue empty and nobody waiting.
#[derive(Clone, PartialEq, Eq)]
pub struct Registration {
    pub pid: Pid,
    /// Closing this ends the registration.
    pub fd: RawFd,
    pub method: Method,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Method {
    Nothing,
    Signal {
        signal: i32,
        value: u64,
    },
    /// For `SIGEV_THREAD`: the C library waits for these bytes on the netlink socket with this inode number.
    Cookie {
        socket: u64,
        cookie: [u8; 32],
    },
}

impl PosixQueues {
    pub(super) fn new(budget: &Arc<Counter>) -> Self {
        Self { all: Mutex::default(), budget: Arc::clone(budget) }
    }

    pub fn open(
        &self,
        caller: &Caller,
        name: &[u8],
        flags: OpenFlags,
        (mode, attributes): (u32, Option<MqAttributes>),
    ) -> SysResult<(Arc<PosixQueue>, OwnedFd)> {
        check_name(name)?;
        let mut all = self.all.lock();
        let found = all.iter().find(|(known, _)| known.as_deref() == Some(name));
        let queue = match found {
            Some(_) if flags.contains(OpenFlags::CREAT | OpenFlags::EXCL) => return Err(Errno::EEXIST.into()),
            None if !flags.contains(OpenFlags::CREAT) => return Err(Errno::ENOENT.into()),
            _ if flags.contains(OpenFlags::ACCESS_MODE) => return Err(Errno::EINVAL.into()),
            Some((_, queue)) => {
                let wanted = (flags & OpenFlags::ACCESS_MODE).permission();
                queue.dentry.check_permission(&caller.credentials, wanted).map(|()| Arc::clone(queue))?
            }
            None => {
                all.retain(|(name, queue)| name.is_some() || queue.readiness.is_open());
                if all.len() >= QUEUES_MAX {
                    return Err(Fail::denied(Errno::ENOSPC, LIMIT));
                }
                let size = Size::of(caller, attributes)?;
                size.check_limit(caller, all.iter().map(|(_, queue)| queue.reserved))?;
                let queue = Arc::new(PosixQueue::new(caller, name, mode, size, &self.budget)?);
                all.push((Some(name.to_vec()), Arc::clone(&queue)));
                queue
            }
        };
        let file = queue.readiness.open(&caller.vfs.proc, flags)?;
        Ok((queue, file))
    }

    pub fn unlink(&self, caller: &Caller, name: &[u8]) -> SysResult<()> {
        check_name(name)?;
        let mut all = self.all.lock();
        let (name, queue) = all.iter_mut().find(|it| it.0.as_deref() == Some(name)).ok_or(Errno::ENOENT)?;
        if !caller.credentials.owns(queue.dentry.inode.stat().uid) {
            return Err(Errno::EPERM.into());
        }
        (*name, queue.dentry.inode.attributes.lock().stat.nlink) = (None, 0);
        all.retain(|(name, queue)| name.is_some() || queue.readiness.is_open());
        Ok(())
    }

    /// The queue behind one of the caller's descriptors, and that descriptor's flags.
    pub fn of_descriptor(&self, caller: &Caller, fd: RawFd) -> SysResult<(Arc<PosixQueue>, OpenFlags)> {
        let id = FileId::of(&caller.vfs.proc.stat_descriptor(caller.tid, fd)?);
        let info = caller.vfs.proc.descriptor_info(caller.tid, fd)?;
        // Another thread may have swapped the descriptor between the two looks.
        let all = self.all.lock();
        let found = all.iter().find(|(_, queue)| queue.readiness.id == id && info.ino == id.ino);
        Ok((Arc::clone(&found.ok_or(Errno::EBADF)?.1), info.flags))
    }
}

fn check_name(name: &[u8]) -> Result<(), Errno> {
    match name {
        [] => Err(Errno::ENOENT),
        _ if name == b"." || name == b".." || name.contains(&b'/') => Err(Errno::EACCES),
        _ if name.len() > NAME_MAX => Err(Errno::ENAMETOOLONG),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Size {
    messages: i64,
    each: i64,
}

impl Size {
    fn of(caller: &Caller, attributes: Option<MqAttributes>) -> Result<Self, Errno> {
        let (messages, each) =
            attributes.map_or((MSG_MAX, MSGSIZE_MAX), |it| (it.max_messages, it.message_size));
        let is_root = caller.credentials.user.effective == 0;
        let (most, longest) = if is_root { (HARD_MSG_MAX, HARD_MSGSIZE_MAX) } else { (MSG_MAX, MSGSIZE_MAX) };
        let is_valid = (1..=most).contains(&messages) && (1..=longest).contains(&each);
        if is_valid { Ok(Self { messages, each }) } else { Err(Errno::EINVAL) }
    }

    fn reserved(self) -> u64 {
        (self.messages * (self.each + MESSAGE_OVERHEAD)) as u64
    }

    fn check_limit(self, caller: &Caller, others: impl Iterator<Item = (u32, u64)>) -> Result<(), Errno> {
        let own = others.filter(|&(user, _)| user == caller.credentials.user.real).map(|(_, bytes)| bytes);
        let limit = proxy::resource_limit(caller.tid, libc::RLIMIT_MSGQUEUE, None)?.soft;
        if own.sum::<u64>() + self.reserved() <= limit { Ok(()) } else { Err(Errno::EMFILE) }
    }
}

impl PosixQueue {
    fn new(caller: &Caller, name: &[u8], mode: u32, size: Size, budget: &Arc<Counter>) -> SysResult<Self> {
        let (credentials, readiness) = (&caller.credentials, Arc::new(Readiness::new(&caller.vfs.proc)?));
        let messages =
            Queue::new((size.messages as usize, usize::MAX), Some(Arc::clone(&readiness)), budget)?;
        let mode = libc::S_IFREG | mode & 0o7777 & !caller.umask;
        let owner = (credentials.user.file, credentials.group.file);
        // Far above the numbers of the sandbox's own inodes.
        let stat = Stat { size: FILE_SIZE, ..Inode::initial_stat(1 << 45 | readiness.id.ino, mode, owner) };
        let dentry = vfs::add_unopenable(caller.vfs, readiness.id, name, stat);
        dentry.inode.attributes.lock().stat.nlink = 1;
        let reserved = (credentials.user.real, size.reserved());
        Ok(Self { messages, message_size: size.each as usize, readiness, dentry, reserved })
    }

    /// All but the flags, which are a descriptor's.
    pub fn attributes(&self) -> MqAttributes {
        let state = self.messages.lock();
        let [max_messages, message_size, messages] =
            [state.max_messages, self.message_size, state.len()].map(|count| count as i64);
        MqAttributes { max_messages, message_size, messages, ..MqAttributes::default() }
    }

    pub fn register(&self, registration: Registration) -> SysResult<()> {
        let mut state = self.messages.lock();
        if state.registration.is_some() {
            return Err(Errno::EBUSY.into());
        }
        state.registration = Some(registration);
        Ok(())
    }

    /// Ends the registration if it `is_over`, which is asked with no lock held.
    pub fn unregister_if(&self, is_over: impl FnOnce(&Registration) -> bool) -> Option<Registration> {
        let seen = self.messages.lock().registration.clone();
        let seen = seen.filter(is_over)?;
        self.messages.lock().registration.take_if(|registration| *registration == seen)
    }

    /// Whether the process still has the descriptor that it registered with. `close` is not trapped, so this
    /// is asked before a registration matters, and before an open could give that number to the queue again.
    pub fn is_still_open(&self, caller: &Caller, &Registration { pid, fd, .. }: &Registration) -> bool {
        let has_it = |tid| {
            let mut found = None;
            caller.guests.inspect(tid, &mut |_| found = caller.vfs.proc.stat_descriptor(tid, fd).ok())
                && found.is_some_and(|stat| FileId::of(&stat) == self.readiness.id)
        };
        has_it(pid) || caller.guests.threads(pid).into_iter().any(has_it)
    }
}
