//! A value that the guest sets by writing to a file of `/proc`.
//!
//! Writes are not trapped. The guest gets a file of the store to append to, and what it has added is collected
//! when the value is next needed. So a write cannot fail for a bad value, which is ignored.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::sys::uio::pread;

use super::{Dentry, STATUS_FLAGS, Stored, Vfs};
use crate::kernel::abi::{OpenFlags, Permission, SysResult};
use crate::kernel::sync::Mutex;

/// Of a longer write, only the end is read.
const LONGEST_WRITE: u64 = 4096;

/// Turns what was written into the file's new text, if it is valid.
pub type Parse = fn(&[u8]) -> Option<Vec<u8>>;

#[derive(Default)]
pub struct Setting(Mutex<State>);

#[derive(Default)]
struct State {
    value: Option<Value>,
    /// Of the latest open for writing.
    input: Option<Input>,
}

#[derive(Clone)]
struct Value {
    text: Vec<u8>,
    replaces: Vec<u8>,
}

struct Input {
    file: Arc<Stored>,
    collected: u64,
    parse: Parse,
    replaces: Vec<u8>,
}

impl Setting {
    /// The file's text, if a write has set it. `original` gives the text that it would have had. A write counts
    /// only while that stays the same, since a direct call may change it unseen.
    pub fn get(&self, original: impl FnOnce() -> SysResult<Vec<u8>>) -> Option<Vec<u8>> {
        self.collect();
        let Value { text, replaces } = self.0.lock().value.clone()?;
        (original().ok()? == replaces).then_some(text)
    }

    /// A copy for a child. It lacks any write since the last `collect`.
    pub fn inherited(&self) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { value: self.0.lock().value.clone(), input: None })))
    }

    pub fn collect(&self) {
        let mut state = self.0.lock();
        let State { value, input: Some(input) } = &mut *state else { return };
        // Asked first, so that no write can follow the last read.
        let is_closed = input.file.is_open() == Some(false);
        let Ok(written) = input.read() else { return };
        if let Some(text) = written.and_then(|written| (input.parse)(&written)) {
            *value = Some(Value { text, replaces: input.replaces.clone() });
        }
        let closed = state.input.take_if(|_| is_closed);
        drop((state, closed));
    }

    /// Gives a descriptor to write to. If it can also read, it starts with the present text.
    pub fn open(
        &self,
        vfs: &Vfs,
        dentry: &Arc<Dentry>,
        flags: OpenFlags,
        original: Vec<u8>,
        parse: Parse,
    ) -> SysResult<OwnedFd> {
        let mut text = self.get(|| Ok(original.clone())).unwrap_or_else(|| original.clone());
        if !flags.permission().contains(Permission::READ) {
            text.clear();
        }
        let (file, handed) =
            vfs.open_files.open_input(vfs, dentry, flags & STATUS_FLAGS | OpenFlags::APPEND)?;
        let handed = File::from(handed);
        // This leaves the offset at the start.
        handed.write_all_at(&text, 0)?;
        let input = Input { file, collected: text.len() as u64, parse, replaces: original };
        let _earlier = self.0.lock().input.replace(input);
        Ok(handed.into())
    }
}

impl Input {
    /// What has been added since the last time, if anything.
    fn read(&mut self) -> SysResult<Option<Vec<u8>>> {
        let size = self.file.stat()?.size as u64;
        let start = self.collected.max(size.saturating_sub(LONGEST_WRITE)).min(size);
        let mut written = vec![0; (size - start) as usize];
        let length = pread(self.file.open(OpenFlags::RDONLY)?, &mut written, start as i64)?;
        written.truncate(length);
        self.collected = size;
        Ok((length > 0).then_some(written))
    }
}
