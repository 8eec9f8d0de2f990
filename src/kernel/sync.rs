//! Locks with ranks. A thread may wait for a lock only if it ranks after every lock that the thread holds.
//!
//! Debug builds check this on every acquisition, so a test finds a wrong order without having to deadlock.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

pub use parking_lot::Condvar;

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Order { $($name,)* }
        $($(#[$doc])* pub const $name: u8 = Order::$name as u8;)*
    };
}

/// Every rank, outermost first.
pub mod rank {
    ranks! {
        /// One call buffer, while its request is being served.
        CALL_BUFFER,
        /// One file on its way from the poller to the guest.
        DELIVERY,
        /// One capture for a snapshot.
        CAPTURE,
        /// The file size throttle, held during a measurement of the disk.
        THROTTLE,
        /// One superblock's names, and the freeing of closed files.
        NAMES,
        /// One directory's names.
        DIRECTORY,
        /// One copy-up in progress.
        COPY_UP,
        /// One superblock's renames.
        RENAME,
        /// All IPC objects of one kind.
        IPC,
        /// One message queue.
        MESSAGES,
        /// All sockets.
        NETWORK,
        /// One FIFO.
        FIFO,
        /// All inotify watches.
        INOTIFY,
        /// The directory streams.
        STREAMS,
        /// The queues of retained files, and the ledger's memfds.
        RETAINED,
        /// One part of the table of open files.
        OPEN_FILES,
        /// One dentry's children.
        CHILDREN,
        /// One inode's attributes.
        ATTRIBUTES,
        /// The default. No other lock is taken under it, so nothing that holds a dentry may be dropped under it.
        LEAF,
    }
}

thread_local! {
    /// A bit for each rank that this thread holds.
    static HELD: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct Mutex<T, const RANK: u8 = { rank::LEAF }>(parking_lot::Mutex<T>);

#[derive(Default)]
pub struct RwLock<T, const RANK: u8 = { rank::LEAF }>(parking_lot::RwLock<T>);

pub struct Guard<G> {
    inner: G,
    _held: Held,
}

pub type MutexGuard<'a, T> = Guard<parking_lot::MutexGuard<'a, T>>;

/// The bit that an acquisition has set in `HELD`.
struct Held(u64);

impl Held {
    #[track_caller]
    fn waiting_for(rank: u8) -> Self {
        debug_assert!(HELD.get() >> rank == 0, "lock order: rank {rank} under ranks {:#b}", HELD.get());
        Self::without_waiting(rank)
    }

    fn without_waiting(rank: u8) -> Self {
        Self(if cfg!(debug_assertions) { 1 << rank & !HELD.replace(HELD.get() | 1 << rank) } else { 0 })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD.set(HELD.get() & !self.0);
        }
    }
}

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        Guard { _held: Held::waiting_for(RANK), inner: self.0.lock() }
    }

    /// Never waits, so any order will do.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().map(|inner| Guard { _held: Held::without_waiting(RANK), inner })
    }

    /// For a lock that another processor holds for microseconds, which is less than it takes to be woken.
    #[track_caller]
    pub fn lock_spinning(&self) -> MutexGuard<'_, T> {
        const PAUSES: usize = 2048;
        (0..PAUSES).take_while(|_| self.0.is_locked()).for_each(|_| std::hint::spin_loop());
        self.lock()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

impl<T, const RANK: u8> RwLock<T, RANK> {
    #[track_caller]
    pub fn read(&self) -> Guard<parking_lot::RwLockReadGuard<'_, T>> {
        Guard { _held: Held::waiting_for(RANK), inner: self.0.read() }
    }

    #[track_caller]
    pub fn write(&self) -> Guard<parking_lot::RwLockWriteGuard<'_, T>> {
        Guard { _held: Held::waiting_for(RANK), inner: self.0.write() }
    }
}

impl<T> MutexGuard<'_, T> {
    /// Unlocks while it waits. Precondition: the thread holds no other lock.
    #[track_caller]
    pub fn wait_while(&mut self, condvar: &Condvar, condition: impl FnMut(&mut T) -> bool) {
        debug_assert!(HELD.get().is_power_of_two(), "lock order: waiting under ranks {:#b}", HELD.get());
        condvar.wait_while(&mut self.inner, condition);
    }

    /// Hands the lock to a waiter, if there is one.
    pub fn unlock_fair(self) {
        parking_lot::MutexGuard::unlock_fair(self.inner);
    }
}

impl<G: Deref> Deref for Guard<G> {
    type Target = G::Target;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl<G: DerefMut> DerefMut for Guard<G> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::rank::{LEAF, NAMES};
    use super::*;

    #[test]
    fn a_released_lock_no_longer_counts() {
        let (outer, inner) = (Mutex::<u8, NAMES>::new(1), RwLock::<u8, LEAF>::default());
        drop(inner.write());
        let (outer, inner) = (outer.lock(), inner.read());
        assert_eq!((*outer, *inner, HELD.get()), (1, 0, 1 << NAMES | 1 << LEAF));
    }

    #[test]
    #[should_panic = "lock order"]
    fn an_outer_lock_is_refused_under_an_inner_one() {
        let (outer, inner) = (Mutex::<(), NAMES>::default(), Mutex::<(), LEAF>::default());
        let _both = (inner.lock(), outer.lock());
    }
}
