//! An empty file of the store that is made ahead of time, for a process that is creating one file after another.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use super::through_stub::Prediction;
use super::{Caller, Store, Stored};
use crate::kernel::abi::{Errno, OpenFlags};
use crate::kernel::sync::Mutex;

#[derive(Default)]
pub(super) struct SpareFile(Mutex<Option<Spare>>);

/// No guest has ever held it.
struct Spare {
    stored: Stored,
    file: OwnedFd,
    flags: OpenFlags,
}

impl SpareFile {
    pub fn renew(&self, store: &Arc<Store>, flags: OpenFlags) {
        let spare = store.create_unshared_file(flags).map(|(stored, file)| Spare { stored, file, flags });
        let _unused = std::mem::replace(&mut *self.0.lock(), spare.ok());
    }
}

impl Caller<'_> {
    /// Like `Store::create_file`, and quicker for all but the first of a run of calls through the stub.
    pub fn create_stored_file(&self, flags: OpenFlags) -> Result<(Arc<Stored>, OwnedFd), Errno> {
        // A watch would report what is done to the spare as the guest's doing.
        let spare = (self.through_stub.is_some() && !self.vfs.inotify.is_watching()).then(|| {
            self.predict(|| Prediction::NewFile(flags));
            self.vfs.spare_file.0.lock().take()
        });
        let Some(Spare { mut stored, file, flags: own }) = spare.flatten() else {
            return self.vfs.store.create_file(flags);
        };
        let file = if own == flags { file } else { stored.open(flags)? };
        stored.note_opened(flags);
        stored.renew_times(file.as_fd())?;
        Ok((Arc::new(stored), file))
    }
}
