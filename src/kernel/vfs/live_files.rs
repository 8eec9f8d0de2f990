//! Files of `/proc` whose text is renewed while they are open, for programs that rewind them to read again.
//!
//! `read` and `lseek` are not trapped, and trapping them would slow every file. So the text is rewritten in
//! place at intervals, unless the reader is in the middle of it.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::open_files::Generated;
use super::{Caller, FileId};
use crate::host::{clock, files};
use crate::kernel::abi::{Errno, OpenFlags, Pid, SysResult};
use crate::kernel::sync::Mutex;

/// Any more keep the text that they were opened with.
const MAX_FILES: usize = 1024;
const INTERVAL: Duration = Duration::from_millis(50);
/// The pause after a round is at least this many times its cost, which the guest chooses.
const REST: u32 = 20;

pub type Generate = Arc<dyn Fn(&Caller) -> SysResult<Vec<u8>> + Send + Sync>;

#[derive(Default)]
pub struct LiveFiles(Mutex<State>);

#[derive(Default)]
struct State {
    files: Vec<LiveFile>,
    is_renewing: bool,
    rests_until: Option<Instant>,
}

struct LiveFile {
    file: Weak<Generated>,
    generate: Generate,
    not_before: Instant,
    /// A descriptor of the guest's, by which to see the offset.
    holder: Option<(Pid, RawFd)>,
    /// The reader's offset at the last renewal, which is no longer the end if the text has grown.
    finished_at: u64,
}

impl LiveFiles {
    /// The file keeps its first text for at least `delay`.
    pub fn add(&self, file: &Arc<Generated>, generate: &Generate, delay: Duration) {
        let (file, generate) = (Arc::downgrade(file), Arc::clone(generate));
        let not_before = Instant::now() + delay.max(INTERVAL);
        self.0.lock().add(LiveFile { file, generate, not_before, holder: None, finished_at: 0 });
    }

    /// Whether a round is due. If so, none is due again until `renew` has been called.
    pub fn begin_round(&self) -> bool {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let is_due = !state.is_renewing
            && state.rests_until.is_none_or(|time| time <= now)
            && state.files.iter().any(|file| file.not_before <= now);
        state.is_renewing |= is_due;
        is_due
    }

    pub fn renew(&self, caller: &Caller) {
        let (started, now) = (clock::thread_time(), Instant::now());
        let mut files = std::mem::take(&mut self.0.lock().files);
        find_holders(caller, files.iter_mut().filter(|file| file.not_before <= now));
        files.retain_mut(|file| now < file.not_before || file.renew(caller).unwrap_or(true));
        let cost = clock::thread_time().saturating_sub(started);
        let mut state = self.0.lock();
        std::mem::replace(&mut state.files, files).into_iter().for_each(|newer| state.add(newer));
        state.rests_until = Some(Instant::now() + INTERVAL.max(cost * REST));
        state.is_renewing = false;
    }
}

impl State {
    fn add(&mut self, file: LiveFile) {
        if self.files.len() == MAX_FILES {
            self.files.retain(|live| live.file.strong_count() > 0);
        }
        if self.files.len() < MAX_FILES {
            self.files.push(file);
        }
    }
}

impl LiveFile {
    /// Returns whether there may be more to do for the file.
    fn renew(&mut self, caller: &Caller) -> SysResult<bool> {
        let (proc, Some(file)) = (&caller.vfs.proc, self.file.upgrade()) else { return Ok(false) };
        // The descriptor may be on its way to the guest, or to another number.
        let Some((pid, fd)) = self.holder else { return Ok(file.is_open()) };
        let text = match (self.generate)(caller) {
            // Its process has gone.
            Err(fail) if matches!(fail.errno, Errno::ENOENT | Errno::ESRCH) => Vec::new(),
            text => text?,
        };
        let writer = File::from(proc.reopen(file.probe.as_fd(), OpenFlags::WRONLY)?);
        let (size, offset) = (files::stat(&writer)?.size as u64, proc.descriptor_info(pid, fd)?.offset);
        if (1..size).contains(&offset) && offset != self.finished_at {
            return Ok(true);
        }
        self.finished_at = offset;
        writer.write_all_at(&text, 0)?;
        writer.set_len(text.len() as u64)?;
        Ok(!text.is_empty())
    }
}

/// Looks through the guest's descriptors once at most. No thread is pinned: whoever has an id by now, only a
/// descriptor of the file itself can match.
fn find_holders<'a>(caller: &Caller, files: impl Iterator<Item = &'a mut LiveFile>) {
    let proc = &caller.vfs.proc;
    let id_of = |(pid, fd)| proc.stat_descriptor(pid, fd).ok().map(|stat| FileId::of(&stat));
    let mut wanted = HashMap::new();
    for live in files {
        let Some(file) = live.file.upgrade() else { continue };
        live.holder = live.holder.filter(|&holder| id_of(holder) == Some(file.id));
        if live.holder.is_none() && file.is_open() {
            wanted.insert(file.id, live);
        }
    }
    let descriptors = |pid| proc.descriptors(pid).into_iter().flatten().map(move |fd| (pid, fd));
    let mut holders = caller.guests.descriptor_holders().into_iter().flat_map(descriptors);
    while !wanted.is_empty()
        && let Some(holder) = holders.next()
    {
        if let Some(live) = id_of(holder).and_then(|id| wanted.remove(&id)) {
            live.holder = Some(holder);
        }
    }
}
