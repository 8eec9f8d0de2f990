//! Sockets. These copy addresses and options in and out; `net` knows what they mean.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use libc::{SO_RCVTIMEO, SO_SNDTIMEO, SOCK_CLOEXEC, SOCK_NONBLOCK, SOL_SOCKET};

use super::{Call, Reply, Sleep};
use crate::abi::{Addr, Errno, OpenFlags, Permission, Ptr, SysResult, Timeval};
use crate::host::files;
use crate::net::{
    self, Accepted, Address, Attempt, Identity, Kind, Place, Progress, Shape, SocketId, interfaces,
};
use crate::vfs::{self, NewNode};

/// A signal can keep a thread from reading a listener's token, and a bad stack can do so for ever.
const MAX_TOKEN_READS: u32 = 8;

/// What a call keeps while it sleeps.
struct Wait {
    deadline: Option<Instant>,
    token_reads: u32,
}

impl Call<'_> {
    fn socket(&self, fd: i32) -> SysResult<(SocketId, Shape)> {
        let stat = self.kernel.proc.stat_descriptor(self.task.tid, fd)?;
        if stat.mode & libc::S_IFMT != libc::S_IFSOCK {
            return Err(Errno::ENOTSOCK.into());
        }
        Ok((SocketId(stat.ino), self.kernel.network.lock().shape(SocketId(stat.ino))?))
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
        self.note_destination(address.text(), None);
        Ok(address)
    }

    /// Finds the socket file, if the address is a path.
    fn place(&self, address: Address) -> SysResult<Place> {
        let Address::Path(path) = &address else { return Ok(address.into()) };
        let file = self.find_as(&self.caller, libc::AT_FDCWD, path, crate::abi::AtFlags::empty())?.node;
        if file.kind != vfs::Kind::Socket {
            return Err(Errno::ECONNREFUSED.into());
        }
        file.check_permission(&self.caller.credentials, Permission::WRITE)?;
        Ok(Place { address, file: Some(file) })
    }

    /// Writes as much of `value` as there is room for, and returns how much that was.
    fn write_within(&self, value: &[u8], out: Addr, room: Ptr<i32>) -> SysResult<usize> {
        let room = usize::try_from(room.read(self.memory)?).map_err(|_| Errno::EINVAL)?;
        let fitting = &value[..room.min(value.len())];
        self.memory.write(out.0, fitting).map(|()| fitting.len())
    }

    fn write_address(&self, address: &[u8], out: Addr, length: Ptr<i32>) -> SysResult<()> {
        self.write_within(address, out, length)?;
        length.write(self.memory, &(address.len() as i32))
    }

    /// `option` is the timeout that applies, counted from the first attempt.
    fn wait(&self, id: SocketId, option: i32) -> SysResult<Wait> {
        if let Some(wait) = self.resumed() {
            return Ok(wait);
        }
        let timeout = *self.kernel.network.lock().timeout(id, option)?;
        Ok(Wait { deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)), token_reads: 0 })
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
        let mut attempt =
            Attempt { by: self.identity(), waker, destination: self.take_destination(), rule: None };
        let progress = act(&mut attempt);
        self.note_destination(attempt.destination, attempt.rule);
        Ok(match (progress?, attempt.waker) {
            (Progress::Waiting, Some(waker)) => Reply::Sleep(Sleep::until(waker, wait.deadline, wait)),
            _ => done,
        })
    }
}

impl Wait {
    fn is_over(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

fn set_mode(end: impl AsFd, flags: i32) -> SysResult<()> {
    if flags & SOCK_NONBLOCK != 0 {
        files::set_status_flags(end, OpenFlags::NONBLOCK)?;
    }
    Ok(())
}

pub fn socket(call: &Call, family: i32, kind: i32, protocol: i32) -> SysResult<Reply> {
    let (_, fd) =
        call.kernel.network.lock().create(Shape::parse(family, kind, protocol)?, call.identity())?;
    set_mode(&fd, kind)?;
    Ok(Reply::Descriptor { fd, cloexec: kind & SOCK_CLOEXEC != 0 })
}

pub fn socketpair(
    call: &Call,
    family: i32,
    kind: i32,
    protocol: i32,
    out: Ptr<[i32; 2]>,
) -> SysResult<Reply> {
    let shape = Shape::parse(family, kind, protocol)?;
    let [first, second] = call.kernel.network.lock().create_pair(shape, call.identity())?;
    out.write(call.memory, &[-1; 2])?;
    let install = |end: std::os::fd::OwnedFd| {
        set_mode(&end, kind)?;
        call.descriptors.install(end.as_fd(), None, kind & SOCK_CLOEXEC != 0)
    };
    out.write(call.memory, &[install(first)?, install(second)?]).map(Reply::done)
}

pub fn bind(call: &Call, fd: i32, address: Addr, length: u32) -> SysResult<Reply> {
    let (id, shape) = call.socket(fd)?;
    let mut place = Place::from(call.parse_address(shape, &call.raw_address(address, length)?)?);
    if let Address::Path(path) = &place.address {
        if call.kernel.network.lock().is_bound(id)? {
            return Err(Errno::EINVAL.into());
        }
        let made = call.vfs.create(&call.caller, &call.parent(libc::AT_FDCWD, path)?, NewNode::Socket, 0o777);
        place.file = Some(
            made.map_err(|fail| if fail.errno == Errno::EEXIST { Errno::EADDRINUSE.into() } else { fail })?.0,
        );
    }
    call.kernel.network.lock().bind(id, place).map(Reply::done)
}

pub fn listen(call: &Call, fd: i32, backlog: i32) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    call.kernel.network.lock().listen(id, backlog, call.identity()).map(Reply::done)
}

pub fn accept(call: &Call, fd: i32, address: Addr, length: Ptr<i32>) -> SysResult<Reply> {
    accept4(call, fd, address, length, 0)
}

pub fn accept4(call: &Call, fd: i32, address: Addr, length: Ptr<i32>, flags: i32) -> SysResult<Reply> {
    if flags & !(SOCK_CLOEXEC | SOCK_NONBLOCK) != 0 {
        return Err(Errno::EINVAL.into());
    }
    let (id, _) = call.socket(fd)?;
    let (wait, waker) = (call.wait(id, SO_RCVTIMEO)?, call.new_waker());
    let accepted = call.kernel.network.lock().accept(id, &waker, wait.token_reads < MAX_TOKEN_READS)?;
    match accepted {
        Accepted::Connection { end, peer } => {
            set_mode(&end, flags)?;
            if !address.is_null() {
                call.write_address(&peer, address, length)?;
            }
            Ok(Reply::Descriptor { fd: end, cloexec: flags & SOCK_CLOEXEC != 0 })
        }
        Accepted::TokenFirst => {
            let wait = Wait { token_reads: wait.token_reads + 1, ..wait };
            Ok(Reply::Sleep(Sleep { token: Some(fd), ..Sleep::until(waker, None, wait) }))
        }
        Accepted::Nothing if wait.is_over() || call.status_flags(fd)?.contains(OpenFlags::NONBLOCK) => {
            Err(Errno::EAGAIN.into())
        }
        Accepted::Nothing => {
            Ok(Reply::Sleep(Sleep::until(waker, wait.deadline, Wait { token_reads: 0, ..wait })))
        }
    }
}

pub fn connect(call: &Call, fd: i32, address: Addr, length: u32) -> SysResult<Reply> {
    let (mut id, shape) = call.socket(fd)?;
    let raw = call.raw_address(address, length)?;
    if net::is_unspecified(&raw) {
        return call.kernel.network.lock().set_aim(id, None).map(Reply::done);
    }
    let place = call.place(call.parse_address(shape, &raw)?)?;
    let flags = call.status_flags(fd)?;
    let renewed = call.kernel.network.lock().renew_if_spent(id)?;
    if let Some((fresh, end)) = renewed {
        files::set_status_flags(&end, flags & OpenFlags::NONBLOCK)?;
        call.descriptors.install(end.as_fd(), Some(fd), flags.contains(OpenFlags::CLOEXEC))?;
        id = fresh;
    }
    let may_wait = !flags.contains(OpenFlags::NONBLOCK);
    call.reach(id, may_wait, Reply::DONE, |attempt| call.kernel.network.lock().connect(id, place, attempt))
}

/// Without an address, it is direct.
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
        return Err(call.kernel.network.lock().misdirected(id)?.into());
    }
    let place = call.place(call.parse_address(shape, &call.raw_address(address, length)?)?)?;
    if count > net::LONGEST_DATAGRAM {
        return Err(Errno::EMSGSIZE.into());
    }
    let bytes = bytes.read_bytes(call.memory, count)?;
    let may_wait = flags & libc::MSG_DONTWAIT == 0 && !call.status_flags(fd)?.contains(OpenFlags::NONBLOCK);
    call.reach(id, may_wait, Reply::count(count), |attempt| {
        call.kernel.network.lock().send_to(id, &place, &bytes, attempt)
    })
}

/// Letting it through is harmless whatever the descriptor has become.
pub fn shutdown(call: &Call, fd: i32, how: i32) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let is_for_kernel = call.kernel.network.lock().shut_down(id, how)?;
    Ok(if is_for_kernel { Reply::LetThrough } else { Reply::DONE })
}

pub fn getsockname(call: &Call, fd: i32, out: Addr, length: Ptr<i32>) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let address = call.kernel.network.lock().local_address(id)?;
    call.write_address(&address, out, length).map(Reply::done)
}

pub fn getpeername(call: &Call, fd: i32, out: Addr, length: Ptr<i32>) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let address = call.kernel.network.lock().peer_address(id)?;
    call.write_address(&address, out, length).map(Reply::done)
}

/// Only `SO_ERROR` is let through, which is harmless whatever the descriptor has become.
pub fn getsockopt(
    call: &Call,
    fd: i32,
    level: i32,
    name: i32,
    out: Addr,
    length: Ptr<i32>,
) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let Some(value) = call.kernel.network.lock().option(id, level, name)? else {
        return Ok(Reply::LetThrough);
    };
    let written = call.write_within(&value, out, length)?;
    length.write(call.memory, &(written as i32)).map(Reply::done)
}

/// Only the timeouts are let through, which is harmless whatever their value or the descriptor has become.
pub fn setsockopt(call: &Call, fd: i32, level: i32, name: i32, value: Addr, length: i32) -> SysResult<Reply> {
    let (id, _) = call.socket(fd)?;
    let length = usize::try_from(length).map_err(|_| Errno::EINVAL)?;
    if let (SOL_SOCKET, SO_RCVTIMEO | SO_SNDTIMEO) = (level, name) {
        if length >= size_of::<Timeval>()
            && let Timeval { seconds, microseconds: micros @ 0..1_000_000 } =
                Ptr::new(value.0).read(call.memory)?
        {
            let timeout = Duration::new(seconds.max(0) as u64, micros as u32 * 1000);
            *call.kernel.network.lock().timeout(id, name)? = ((seconds, micros) != (0, 0)).then_some(timeout);
        }
        return Ok(Reply::LetThrough);
    }
    let value = value.read_bytes(call.memory, length.min(net::LONGEST_OPTION))?;
    call.kernel.network.lock().set_option(id, level, name, &value).map(Reply::done)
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
        request
            .write(call.memory, &interfaces::describe(command, &request.read(call.memory)?)?)
            .map(Reply::done)
    })
}

/// `argument` points at an `ifconf`: the size of a buffer as an int, and its address.
fn list_interfaces(call: &Call, argument: u64) -> SysResult<Reply> {
    let [room, buffer] = Ptr::<[u64; 2]>::new(argument).read(call.memory)?;
    let mut list = call.kernel.network.lock().configuration();
    if buffer != 0 {
        list.truncate((room as i32).max(0) as usize / size_of::<interfaces::Request>());
        call.memory.write(buffer, list.as_flattened())?;
    }
    Ptr::new(argument).write(call.memory, &(list.as_flattened().len() as i32)).map(Reply::done)
}
