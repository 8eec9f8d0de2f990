//! Hands connections to the threads that carry them, and starts those as they are needed.
//!
//! Each thread has a table of descriptors of its own. So a crowd of clients takes no descriptor from the program
//! that holds the sandbox, and that program's soft limit, often 1,024, does not have to be raised.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::Shutdown;
use parking_lot::Mutex;

use super::carrier::{self, Id};
use super::connection::Connection;
use super::pump::Carried;
use super::traffic::Traffic;
use crate::host::files::errno_of;
use crate::host::{rights, sockets, threads};

/// The descriptors that a thread needs for itself.
const RESERVED: u64 = 8;

pub struct Carriers {
    traffic: Arc<Traffic>,
    bell: EventFd,
    report: mpsc::Sender<(Id, Carried)>,
    state: Mutex<State>,
}

struct State {
    threads: Vec<Thread>,
    /// With the index of its thread.
    carried: HashMap<Id, (Connection, usize)>,
    ended: mpsc::Receiver<(Id, Carried)>,
    next_id: Id,
    is_stopped: bool,
}

struct Thread {
    handover: UnixStream,
    /// For how many more connections.
    room: u64,
    handle: Option<JoinHandle<()>>,
}

impl Carriers {
    pub fn new(traffic: &Arc<Traffic>) -> io::Result<Self> {
        let (bell, (report, ended)) =
            (EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?, mpsc::channel());
        let state =
            State { threads: Vec::new(), carried: HashMap::new(), ended, next_id: 0, is_stopped: false };
        Ok(Self { traffic: Arc::clone(traffic), bell, report, state: Mutex::new(state) })
    }

    /// Readable once a connection has ended.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// `sockets` are the guest's far end and the outside's. Hands the connection back if it cannot be carried.
    pub fn carry(&self, connection: Connection, sockets: [OwnedFd; 2]) -> Option<(Connection, Errno)> {
        let state = &mut *self.state.lock();
        match self.hand_over(state, &sockets) {
            Ok(index) => {
                state.carried.insert(state.next_id, (connection, index));
                state.next_id += 1;
                None
            }
            Err(error) => Some((connection, errno_of(&error))),
        }
    }

    fn hand_over(&self, state: &mut State, sockets: &[OwnedFd; 2]) -> io::Result<usize> {
        if state.is_stopped {
            return Err(Errno::ECANCELED.into());
        }
        let index = state.threads.iter().position(|thread| thread.room > 0).unwrap_or(state.threads.len());
        if index == state.threads.len() {
            state.threads.push(self.spawn()?);
        }
        let (thread, numbers) = (&mut state.threads[index], sockets.each_ref().map(AsRawFd::as_raw_fd));
        rights::send_all(thread.handover.as_fd(), &state.next_id.to_ne_bytes(), &numbers)?;
        thread.room -= 1;
        Ok(index)
    }

    fn spawn(&self) -> io::Result<Thread> {
        let room = (getrlimit(Resource::RLIMIT_NOFILE)?.0.saturating_sub(RESERVED) / 2).max(1);
        let ((handover, far_end), bell) = (UnixStream::pair()?, self.bell().try_clone_to_owned()?);
        // Neither of these holds a descriptor.
        let (traffic, report) = (Arc::clone(&self.traffic), self.report.clone());
        let handle = threads::spawn_with_own_descriptors(
            "carrier",
            [far_end.into(), bell],
            move |[handover, bell]| {
                carrier::run(&handover, &traffic, |id, carried| {
                    _ = report.send((id, carried));
                    _ = nix::unistd::write(&bell, &1_u64.to_ne_bytes());
                });
            },
        )?;
        Ok(Thread { handover, room, handle: Some(handle) })
    }

    pub fn take_ended(&self) -> Vec<(Connection, Carried)> {
        _ = self.bell.read();
        let State { threads, carried, ended, .. } = &mut *self.state.lock();
        let find = |(id, result)| {
            let (connection, index) = carried.remove(&id)?;
            threads[index].room += 1;
            Some((connection, result))
        };
        ended.try_iter().filter_map(find).collect()
    }

    pub fn close(&self, is_meant: impl Fn(&Connection) -> bool) {
        let State { threads, carried, .. } = &*self.state.lock();
        for (id, (_, index)) in carried.iter().filter(|(_, (connection, _))| is_meant(connection)) {
            // It fails only if the thread has ended, and its connections with it.
            _ = rights::send_all(threads[*index].handover.as_fd(), &id.to_ne_bytes(), &[]);
        }
    }

    /// Ends every connection.
    pub fn stop(&self) {
        let state = &mut *self.state.lock();
        state.is_stopped = true;
        state.threads.iter().for_each(|thread| sockets::shut_down(&thread.handover, Shutdown::Write));
        state
            .threads
            .iter_mut()
            .filter_map(|thread| thread.handle.take())
            .for_each(|handle| _ = handle.join());
    }
}
