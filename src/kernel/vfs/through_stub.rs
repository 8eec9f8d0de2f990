//! What is special about a call that has not trapped. The guest runs on as soon as it has the answer, so the
//! poller can then free files, or prepare for the next call, without holding it up.
//!
//! Whether that has been done yet must not change an answer, beyond what the caches of host files already allow.

use std::cell::{Cell, LazyCell, OnceCell};
use std::os::fd::RawFd;
use std::sync::Arc;

use super::{Caller, Dentry, Vfs};
use crate::kernel::abi::OpenFlags;

#[derive(Clone, Copy)]
pub struct ThroughStub<'a> {
    /// The first argument, and the offset that the stub reports for it.
    pub descriptor: (RawFd, u64),
    /// Called, perhaps more than once, when an open has got so far that it will probably succeed.
    pub expect_descriptor: &'a dyn Fn(),
    pub follow_up: &'a FollowUp,
}

/// What a call leaves to be done after its answer.
#[derive(Default)]
pub struct FollowUp {
    pub(super) prediction: Cell<Option<Prediction>>,
    /// Set once the call has had something to free.
    may_free_later: OnceCell<bool>,
}

/// What the caller is likely to ask for next.
pub(super) enum Prediction {
    /// The name that follows this one in its directory's listing.
    NameAfter(Arc<Dentry>),
    /// The listing of this one if it is a directory, and otherwise an open of the name that follows.
    AfterOpening(Arc<Dentry>),
    /// Another new file, with the same flags.
    NewFile(OpenFlags),
}

impl FollowUp {
    /// Precondition: no lock is held.
    pub fn run<'a>(self, caller: impl FnOnce() -> Caller<'a>) {
        let caller = LazyCell::new(caller);
        match self.prediction.into_inner() {
            Some(Prediction::NameAfter(dentry)) => _ = dentry.look_ahead(&caller, false),
            Some(Prediction::AfterOpening(dentry)) if dentry.is_directory() => {
                dentry.list_ahead(&caller);
                // The guest is still taking its descriptor.
                caller.vfs.open_files.test_one_removed();
            }
            Some(Prediction::AfterOpening(dentry)) => _ = dentry.look_ahead(&caller, true),
            Some(Prediction::NewFile(flags)) => caller.vfs.spare_file.renew(&caller.vfs.store, flags),
            None => {}
        }
        if self.may_free_later.get() == Some(&true) {
            caller.vfs.open_files.release_retained();
        }
    }
}

impl Caller<'_> {
    pub(super) fn predict(&self, prediction: impl FnOnce() -> Prediction) {
        self.through_stub.inspect(|stub| stub.follow_up.prediction.set(Some(prediction())));
    }

    /// Whether files may be freed some time after the answer, since the guest could not tell. If so, they will be.
    pub fn may_free_later(&self) -> bool {
        let Vfs { inotify, budget, store, .. } = self.vfs;
        let may = || !inotify.is_watching() && budget.free() > budget.limit / 2 && store.has_ample_room();
        self.through_stub.is_some_and(|stub| *stub.follow_up.may_free_later.get_or_init(may))
    }
}
