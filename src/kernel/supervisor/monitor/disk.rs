//! Makes writes fail while the guest's files are over the limit, where the kernel does not.
//!
//! Writes are not trapped. So every guest process gets a file size limit of 0, and the tracer turns the signal
//! and the error that follow into `ENOSPC`. Unless the disk is known to be full, it restarts the write.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::host::proxy;
use crate::kernel::abi::Rlimit;
use crate::kernel::task::Tasks;
use crate::kernel::vfs::Guests;

/// Writes that are under way when the disk is found full may add this much.
const SLACK: u64 = 32 << 20;
/// Limits are restored again and again for this long, to reach a process that was being forked at first.
const RELEASE_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub enum FsizeThrottle {
    #[default]
    Off,
    /// Writes fail. Growth is measured from `lowest`, the smallest usage since the throttle went on.
    On {
        lowest: u64,
    },
    Releasing {
        since: Instant,
    },
}

impl FsizeThrottle {
    /// Returns false if the files still grow, as they can through a mapping or a raised limit.
    pub fn adjust(&mut self, tasks: &Tasks, used: RangeInclusive<u64>, limit: u64) -> bool {
        let (at_least, used) = used.into_inner();
        *self = match *self {
            Self::On { lowest } if at_least > lowest.saturating_add(SLACK) => return false,
            Self::On { lowest } if used > limit => Self::On { lowest: lowest.min(used) },
            _ if used > limit => Self::On { lowest: used },
            Self::On { .. } => Self::Releasing { since: Instant::now() },
            Self::Releasing { since } if since.elapsed() < RELEASE_TIME => Self::Releasing { since },
            _ => Self::Off,
        };
        match self {
            Self::On { .. } => change_file_size_limits(tasks, |_| 0),
            Self::Releasing { .. } => {
                change_file_size_limits(tasks, |old| if old.soft == 0 { old.hard } else { old.soft })
            }
            Self::Off => {}
        }
        true
    }

    pub fn is_on(&self) -> bool {
        matches!(self, Self::On { .. })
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
