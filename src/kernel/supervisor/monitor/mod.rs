//! Enforces the limits that the kernel does not, by measuring on a thread of its own.
//!
//! A tmpfs charges its pages to the memory cgroup of whoever writes them, but files count as disk. So when the
//! guest first writes to a store that is in memory, the cgroup's limit is widened by the disk limit, and from then
//! on measuring holds the guest to the narrower one.

mod cgroup;
mod disk;
mod memory;
mod pace;
mod usage;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::time::{ClockId, clock_gettime};
use parking_lot::{Condvar, Mutex};

use self::cgroup::Cgroup;
use self::disk::Valve;
use self::memory::{Files, Resident, Sampler};
use self::pace::Slack;
use self::usage::Tally;
use super::confine::Confined;
use super::engine::{Engine, Request};
use crate::host::{launch, processors};
use crate::kernel::vfs::{Measured, Terms};
use crate::policy::Limits;
use crate::protocol::{JobId, MemoryFiles, Stop};

const PAGE: u64 = 4096;
/// Room in the cgroup for files that pass a disk limit which is only measured.
const DISK_OVERSHOOT: u64 = 128 << 20;

pub struct Monitor {
    cgroup: Option<Cgroup>,
    /// In whole pages, as a tmpfs has it.
    disk_limit: u64,
    store_is_sized: bool,
    store_is_in_memory: bool,
    valve: Mutex<Valve>,
    has_shut_valve: AtomicBool,
    jobs: Mutex<HashMap<JobId, Tally>>,
    job_begun: Condvar,
    /// The CPU time of the jobs that have ended.
    spent: Mutex<Duration>,
}

impl Monitor {
    pub fn new(limits: &Limits, cgroup: Option<MemoryFiles>, confined: &Confined) -> io::Result<Self> {
        Ok(Self {
            cgroup: cgroup.map(Cgroup::new),
            disk_limit: limits.disk.max(1).checked_next_multiple_of(PAGE).unwrap_or(u64::MAX),
            store_is_sized: confined.disk_is_exact(),
            store_is_in_memory: fstatfs(&confined.store)?.filesystem_type() == TMPFS_MAGIC,
            valve: Mutex::default(),
            has_shut_valve: AtomicBool::new(false),
            jobs: Mutex::default(),
            job_begun: Condvar::new(),
            spent: Mutex::default(),
        })
    }

    /// Whether the kernel is to blame for a SIGKILL, because the guest ran out of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::has_killed)
    }

    /// Whether a SIGXFSZ may be the monitor's doing, and stands for a full disk.
    pub fn limits_file_sizes(&self) -> bool {
        self.has_shut_valve.load(Relaxed)
    }

    /// How much of the guest's shared memory may really be files.
    fn stored_in_memory(&self, files: &Measured) -> u64 {
        match (self.store_is_in_memory, files.is_partial) {
            (false, _) => 0,
            (true, false) => files.store,
            (true, true) => files.store.max(self.disk_limit),
        }
    }

    fn memory_is_exact(&self) -> bool {
        self.cgroup.as_ref().is_some_and(|cgroup| !cgroup.is_widened())
    }
}

/// Call before the first job starts.
pub fn open_ledger(engine: &Arc<Engine>) -> io::Result<()> {
    // The ledger's leases last an instant, but one that is broken sends this.
    launch::ignore_signal(nix::sys::signal::SIGIO, true)?;
    let (monitor, weak) = (&engine.monitor, Arc::downgrade(engine));
    engine.kernel.vfs.ledger().begin(Terms {
        limit: monitor.disk_limit,
        store_is_sized: monitor.store_is_sized,
        counts_memfds: monitor.cgroup.is_none(),
        before_write: Box::new(move || weak.upgrade().iter().for_each(|engine| before_write(engine))),
    });
    Ok(())
}

fn before_write(engine: &Engine) {
    let monitor = &engine.monitor;
    if let Some(cgroup) = monitor.cgroup.as_ref().filter(|_| monitor.store_is_in_memory) {
        // The kernel's own records of a file's pages come to less than a sixty-fourth of them.
        let files = monitor.disk_limit.saturating_add(monitor.disk_limit / 64);
        let overshoot = if monitor.store_is_sized { 0 } else { DISK_OVERSHOOT };
        cgroup.widen(engine.kernel.limits.memory.saturating_add(files).saturating_add(overshoot));
    }
    // The guest may just have made room.
    if monitor.limits_file_sizes() && monitor.valve.lock().is_shut() {
        check_disk(engine);
    }
}

/// The body of the monitor's thread.
pub fn watch(engine: &Arc<Engine>) -> io::Result<()> {
    let (monitor, kernel) = (&engine.monitor, &engine.kernel);
    let runners = processors::count() as u32;
    let own_time = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
    let mut sampler = Sampler::default();
    let (mut last_used, mut last_active) = (Duration::ZERO, Instant::now());
    let bytes = kernel.limits.memory.min(monitor.disk_limit);
    let cpu_time = kernel.limits.cpu_time.unwrap_or(Duration::MAX);
    let mut slack = Slack { bytes, cpu_time, runners, idle: Duration::ZERO, cost: Duration::ZERO };
    loop {
        std::thread::sleep(pace::pause(&slack));
        monitor.job_begun.wait_while(&mut monitor.jobs.lock(), |jobs| jobs.is_empty());
        let started = own_time()?;
        let used;
        (used, slack.cpu_time) = check_cpu(engine);
        // A guest that has not run has taken nothing more, so one more look is enough.
        if used != last_used || slack.idle.is_zero() || monitor.limits_file_sizes() {
            let (files, disk_room) = check_disk(engine);
            slack.bytes = check_memory(engine, &mut sampler, &files).min(disk_room);
        }
        if std::mem::replace(&mut last_used, used) != used {
            last_active = Instant::now();
            slack.idle = Duration::ZERO;
        } else {
            slack.idle = last_active.elapsed();
        }
        slack.cost = own_time()?.saturating_sub(started);
    }
}

/// Returns the time that all jobs have used, and what is left to them.
fn check_cpu(engine: &Engine) -> (Duration, Duration) {
    // Read first, so that a job which ends meanwhile is not counted twice.
    let spent = *engine.monitor.spent.lock();
    let times = engine.monitor.cpu_times(&engine.kernel);
    let used = spent + times.values().sum::<Duration>();
    let limit = engine.kernel.limits.cpu_time.unwrap_or(Duration::MAX);
    if used >= limit {
        times.keys().for_each(|&job| engine.request(Request::Kill(Some(job), Some(Stop::Cpu))));
    }
    (used, limit.saturating_sub(used))
}

/// Also returns how much can be written before it matters.
fn check_disk(engine: &Engine) -> (Measured, u64) {
    let (monitor, kernel) = (&engine.monitor, &engine.kernel);
    let mut valve = monitor.valve.lock();
    let files = kernel.vfs.measure(&kernel.tasks);
    let used = files.store.saturating_add(files.host);
    if used > monitor.disk_limit {
        monitor.has_shut_valve.store(true, Relaxed);
        kernel.vfs.ledger().note_full();
    }
    if !valve.adjust(&kernel.tasks, used, monitor.disk_limit) || files.has_lost_track {
        engine.request(Request::Kill(None, Some(Stop::Disk)));
    }
    (files, if files.is_partial { 0 } else { monitor.disk_limit.saturating_sub(used) })
}

/// Returns how much can be allocated before it matters.
fn check_memory(engine: &Engine, sampler: &mut Sampler, files: &Measured) -> u64 {
    let (monitor, kernel) = (&engine.monitor, &engine.kernel);
    let (limit, stored) = (kernel.limits.memory, monitor.stored_in_memory(files));
    let Resident { mut at_least, at_most } = match &monitor.cgroup {
        Some(cgroup) => cgroup.resident(stored),
        None => sampler.sample(kernel, &Files { stored, memfds: files.memfds }),
    };
    if at_least > limit && monitor.store_is_in_memory {
        // Files that were written meanwhile look like shared memory.
        let stored_now = monitor.stored_in_memory(&kernel.vfs.measure(&kernel.tasks));
        at_least = at_least.saturating_sub(stored_now.saturating_sub(stored));
    }
    if at_least > limit {
        engine.request(Request::Kill(None, Some(Stop::Memory)));
    }
    monitor.jobs.lock().values_mut().for_each(|tally| tally.peak_memory = tally.peak_memory.max(at_least));
    limit.saturating_sub(at_most)
}
