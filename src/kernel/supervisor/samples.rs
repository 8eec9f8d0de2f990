//! Hands the front a copy of each file that was written in this run and is about to be run.
//!
//! The copy is made before the program starts, so the program cannot be quicker in wiping itself.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::host::{clock, files};
use crate::kernel::sync::Mutex;
use crate::protocol::{Channel, Event, Passed, SampleEnds};

/// The largest file that is copied.
const MAX_FILE: u64 = 64 << 20;
const CHUNK: usize = 256 << 10;
/// How many files are offered, whether or not there is room for them.
const MAX_FILES: usize = 10_000;

/// A file's device, its inode, and when it last changed.
type Version = (u64, u64, (i64, i64));

pub struct Samples {
    front: Channel,
    /// By the clock that stamps files.
    started: (i64, i64),
    /// The room that is left, and what has been offered.
    state: Mutex<(u64, HashSet<Version>)>,
}

impl Samples {
    pub fn new(SampleEnds { channel, max_bytes }: SampleEnds) -> Self {
        let (front, state) = (Channel::new(channel.0.into()), Mutex::new((max_bytes, HashSet::new())));
        Self { front, started: clock::file_time(), state }
    }

    /// Does nothing for a file that is older than the sandbox, or that has been offered as it is now.
    pub fn offer(&self, file: &File, event: impl FnOnce() -> Event) {
        let Ok(stat) = file.metadata() else { return };
        // Unlike the time of modification, the guest cannot set it.
        let (changed, size) = ((stat.ctime(), stat.ctime_nsec()), stat.len());
        let has_room = {
            let (room, offered) = &mut *self.state.lock();
            if changed < self.started
                || offered.len() >= MAX_FILES
                || !offered.insert((stat.dev(), stat.ino(), changed))
            {
                return;
            }
            room.checked_sub(size).filter(|_| size <= MAX_FILE).map(|left| *room = left).is_some()
        };
        let copy = has_room.then(|| copy(file, size)).flatten();
        // It fails only if the front has gone.
        _ = self.front.send(&(Event { size: Some(size), ..event() }, copy));
    }
}

fn copy(file: &File, size: u64) -> Option<Passed> {
    let (mut copy, mut buffer) = (File::from(files::memory_file("sample", b"").ok()?), vec![0; CHUNK]);
    for offset in (0..size).step_by(CHUNK) {
        let length = file.read_at(&mut buffer[..CHUNK.min((size - offset) as usize)], offset).ok()?;
        copy.write_all(&buffer[..length]).ok()?;
    }
    Some(Passed(copy.into()))
}
