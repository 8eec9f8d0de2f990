//! Sockets. These copy addresses and options in and out; `net` knows what they mean.

mod connections;
mod messages;
mod options;
mod receive;
mod send;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use libc::{SO_SNDTIMEO, SOCK_CLOEXEC, SOCK_NONBLOCK};

pub use self::{connections::*, options::*, receive::*, send::*};
use super::{Call, Reply};
use crate::host::files;
use crate::host::wait_queue::Waker;
use crate::kernel::abi::{Addr, AtFlags, Errno, GuestMemory, OpenFlags, Permission, Ptr, SysResult};
use crate::kernel::net::{self, Address, Attempt, Identity, Place, Progress, Shape, SocketId};
use crate::kernel::task::{Continuation, InjectedSyscall, Restart, Sleep, SocketWait};
use crate::kernel::vfs::{FileType, NewInode};

impl Call<'_> {
    pub(super) fn socket(&self, fd: i32) -> SysResult<(SocketId, Shape)> {
        let stat = self.kernel.proc.stat_descriptor(self.task.tid, fd)?;
        if stat.mode & libc::S_IFMT != libc::S_IFSOCK {
            return self.check_open(fd).and(Err(Errno::ENOTSOCK.into()));
        }
        Ok((SocketId(stat.ino), self.sockets().shape(SocketId(stat.ino))?))
    }

    fn status_flags(&self, fd: i32) -> SysResult<OpenFlags> {
        Ok(self.kernel.proc.descriptor_info(self.task.tid, fd)?.flags)
    }

    fn identity(&self) -> Identity {
        let credentials = &self.caller.credentials;
        let (uid, gid) = (credentials.user.effective, credentials.group.effective);
        Identity { pid: self.task.pid(), job: self.task.process.job, uid, gid }
    }

    fn raw_address(&self, address: Addr, length: u32) -> SysResult<Vec<u8>> {
        if length as usize > net::LONGEST_ADDRESS {
            return Err(Errno::EINVAL.into());
        }
        address.read_bytes(self.memory, length as usize)
    }

    fn parse_address(&self, shape: Shape, raw: &[u8]) -> SysResult<Address> {
        let address = Address::parse(shape.family, raw)?;
        self.notes.borrow_mut().address = address.text();
        Ok(address)
    }

    /// Finds the socket file, if the address is a path.
    fn place(&self, address: Address) -> SysResult<Place> {
        let Address::Path(path) = &address else { return Ok(address.into()) };
        let file = self.find_as(&self.caller, libc::AT_FDCWD, path, AtFlags::empty())?.dentry;
        if file.kind() != FileType::Socket {
            return Err(Errno::ECONNREFUSED.into());
        }
        file.check_permission(&self.caller.credentials, Permission::WRITE)?;
        Ok(Place { address, file: Some(file) })
    }

    fn write_address(&self, address: &[u8], out: Addr, length: Ptr<i32>) -> SysResult<()> {
        write_address(self.memory, address, out, length)
    }

    /// `option` is the timeout that applies, counted from the first attempt.
    fn wait(&self, id: SocketId, option: i32) -> SysResult<SocketWait> {
        if let Continuation::Socket(wait) = self.continuation.take() {
            return Ok(wait);
        }
        let timeout = *self.sockets().timeout(id, option)?;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Ok(SocketWait { deadline, ..SocketWait::default() })
    }

    /// Makes an attempt to reach an address, and sleeps if it has to wait.
    fn reach(
        &self,
        id: SocketId,
        may_wait: bool,
        done: Reply,
        act: impl FnOnce(&mut Attempt) -> SysResult<Progress>,
    ) -> SysResult<Reply> {
        let wait = self.wait(id, SO_SNDTIMEO)?;
        let waker = (may_wait && !wait.is_over()).then(|| self.new_waker());
        let notes = &mut *self.notes.borrow_mut();
        let mut attempt =
            Attempt { by: self.identity(), waker, destination: notes.address.take(), rule: None };
        let progress = act(&mut attempt);
        (notes.address, notes.rule) = (attempt.destination, attempt.rule);
        Ok(match (progress?, attempt.waker) {
            (Progress::Waiting, Some(waker)) => wait.sleep(waker),
            _ => done,
        })
    }
}

impl SocketWait {
    fn sleep(self, waker: Arc<Waker>) -> Reply {
        let sleep = Sleep { waker, deadline: self.deadline };
        Reply::Restart(Restart::AfterSleep(sleep), Continuation::Socket(self))
    }

    /// Has one byte read and thrown away.
    fn inject_read(self, fd: i32) -> Reply {
        let args = [fd as u64, 0, 1, libc::MSG_DONTWAIT as u64, 0, 0];
        let read = InjectedSyscall::new(libc::SYS_recvfrom, args).with_spare_byte(1);
        Reply::Restart(Restart::AfterSyscall(read), Continuation::Socket(self))
    }

    fn is_over(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

/// Writes as much of `value` as there is room for, and returns how much that was.
fn write_within(memory: &dyn GuestMemory, value: &[u8], out: Addr, room: Ptr<i32>) -> SysResult<usize> {
    let room = usize::try_from(room.read(memory)?).map_err(|_| Errno::EINVAL)?;
    let fitting = &value[..room.min(value.len())];
    memory.write(out.0, fitting).map(|()| fitting.len())
}

fn write_address(memory: &dyn GuestMemory, address: &[u8], out: Addr, length: Ptr<i32>) -> SysResult<()> {
    write_within(memory, address, out, length)?;
    length.write(memory, &(address.len() as i32))
}

fn set_mode(end: impl AsFd, flags: i32) -> SysResult<()> {
    if flags & SOCK_NONBLOCK != 0 {
        files::set_status_flags(end, OpenFlags::NONBLOCK)?;
    }
    Ok(())
}

pub fn socket(call: &Call, family: i32, kind: i32, protocol: i32) -> SysResult<Reply> {
    let (_, fd) = call.sockets().create(Shape::parse(family, kind, protocol)?, call.identity())?;
    set_mode(&fd, kind)?;
    Ok(Reply::OnlyCopy { fd, cloexec: kind & SOCK_CLOEXEC != 0 })
}

pub fn socketpair(
    call: &Call,
    family: i32,
    kind: i32,
    protocol: i32,
    out: Ptr<[i32; 2]>,
) -> SysResult<Reply> {
    let shape = Shape::parse(family, kind, protocol)?;
    let [first, second] = call.sockets().create_pair(shape, call.identity())?;
    out.write(call.memory, &[-1; 2])?;
    let install = |end: OwnedFd| {
        set_mode(&end, kind)?;
        SysResult::Ok((call.install_fd)(end.as_fd(), None, kind & SOCK_CLOEXEC != 0)?)
    };
    out.write(call.memory, &[install(first)?, install(second)?]).map(Reply::done)
}

pub fn bind(call: &Call, fd: i32, address: Addr, length: u32) -> SysResult<Reply> {
    let (id, shape) = call.socket(fd)?;
    let mut place = Place::from(call.parse_address(shape, &call.raw_address(address, length)?)?);
    if let Address::Path(path) = &place.address {
        if call.sockets().is_bound(id)? {
            return Err(Errno::EINVAL.into());
        }
        match call.parent(libc::AT_FDCWD, path)?.create(&call.caller, NewInode::Socket, 0o777) {
            Err(fail) if fail.errno == Errno::EEXIST => return Err(Errno::EADDRINUSE.into()),
            made => place.file = Some(made?.0),
        }
    }
    call.sockets().bind(id, place).map(Reply::done)
}

/// Letting it through is harmless whatever the descriptor has become.
pub fn shutdown(call: &Call, fd: i32, how: i32) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let is_for_kernel = call.sockets().shut_down(id, how)?;
    Ok(if is_for_kernel { Reply::LetThrough } else { Reply::DONE })
}

pub fn getsockname(call: &Call, fd: i32, out: Addr, length: Ptr<i32>) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let address = call.sockets().local_address(id)?;
    call.write_address(&address, out, length).map(Reply::done)
}

pub fn getpeername(call: &Call, fd: i32, out: Addr, length: Ptr<i32>) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let address = call.sockets().peer_address(id)?;
    call.write_address(&address, out, length).map(Reply::done)
}
