//! Makes writes fail while the guest's files are over the limit, where the kernel does not.
//!
//! Writes are not trapped. So every guest process gets a file size limit of 0, and the tracer turns the signal
//! and the error that follow into `ENOSPC`.

use std::time::{Duration, Instant};

use crate::host::proxy;
use crate::kernel::abi::Rlimit;
use crate::kernel::task::Tasks;
use crate::kernel::vfs::Guests;

/// Writes that are under way when the disk is found full may add this much.
const SLACK: u64 = 32 << 20;
/// A process that was being forked when the others were freed is not found at once.
const THAWING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub enum Valve {
    #[default]
    Open,
    /// With the least that has been in use since.
    Shut(u64),
    Opening(Instant),
}

impl Valve {
    /// Returns false if the files still grow, as they can through a mapping or a raised limit.
    pub fn adjust(&mut self, tasks: &Tasks, used: u64, limit: u64) -> bool {
        *self = match *self {
            Self::Shut(least) if used > least.saturating_add(SLACK) => return false,
            Self::Shut(least) if used > limit => Self::Shut(least.min(used)),
            _ if used > limit => Self::Shut(used),
            Self::Shut(_) => Self::Opening(Instant::now()),
            Self::Opening(since) if since.elapsed() < THAWING => Self::Opening(since),
            _ => Self::Open,
        };
        match self {
            Self::Shut(_) => change_file_size_limits(tasks, |_| 0),
            Self::Opening(_) => {
                change_file_size_limits(tasks, |old| if old.soft == 0 { old.hard } else { old.soft })
            }
            Self::Open => {}
        }
        true
    }

    pub fn is_shut(&self) -> bool {
        matches!(self, Self::Shut(_))
    }
}

fn change_file_size_limits(tasks: &Tasks, soft: impl Fn(&Rlimit) -> u64) {
    for pid in tasks.processes() {
        tasks.with(pid, |_| {
            let old = proxy::resource_limit(pid, libc::RLIMIT_FSIZE, None)?;
            proxy::resource_limit(pid, libc::RLIMIT_FSIZE, Some(&Rlimit { soft: soft(&old), hard: old.hard }))
        });
    }
}
