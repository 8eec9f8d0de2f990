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
mod victims;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use self::cgroup::Cgroup;
use self::disk::FsizeThrottle;
use self::memory::{Files, Resident, Sampler};
use self::pace::Slack;
use self::usage::Tally;
use self::victims::Victims;
use super::confine::Confined;
use super::engine::{Engine, Request};
use super::work_queue::queue_work;
use crate::host::{clock, processors};
use crate::kernel::abi::{Errno, page_size};
use crate::kernel::arch::ERESTARTNOINTR;
use crate::kernel::sync::{Condvar, Mutex, rank};
use crate::kernel::vfs::{Caller, Measured, Quota};
use crate::protocol::{JobId, Limits, MemoryFiles, Stop};

/// Room in the cgroup for files that pass a disk limit which is only measured.
const DISK_OVERSHOOT: u64 = 128 << 20;
/// The least by which a cgroup's limit is raised for commands that run side by side.
const OVERLAP_MARGIN: u64 = 64 << 20;

pub struct Monitor {
    cgroup: Option<Cgroup>,
    pub quota: Quota,
    store_is_in_memory: bool,
    throttle: Mutex<FsizeThrottle, { rank::THROTTLE }>,
    has_throttled: AtomicBool,
    /// The disk is not known to be full, but a process may have the throttle's limit.
    restarts_writes: AtomicBool,
    jobs: Mutex<HashMap<JobId, Tally>>,
    job_begun: Condvar,
    /// The CPU time of the jobs that have ended.
    spent: Mutex<Duration>,
    /// The latest measurement.
    disk_used: AtomicU64,
    /// Jobs have run side by side, so a measurement may include one that has just ended.
    has_overlapped: AtomicBool,
}

impl Monitor {
    pub fn new(limits: &Limits, cgroup: Option<MemoryFiles>, confined: &Confined) -> io::Result<Self> {
        Ok(Self {
            quota: Quota {
                limit: limits.disk.max(1).checked_next_multiple_of(page_size()).unwrap_or(u64::MAX),
                store_is_sized: confined.store_is_sized,
                counts_memfds: cgroup.is_none(),
            },
            cgroup: cgroup.map(Cgroup::new),
            store_is_in_memory: fstatfs(&confined.store)?.filesystem_type() == TMPFS_MAGIC,
            throttle: Mutex::default(),
            has_throttled: AtomicBool::new(false),
            restarts_writes: AtomicBool::new(false),
            jobs: Mutex::default(),
            job_begun: Condvar::new(),
            spent: Mutex::default(),
            disk_used: 0.into(),
            has_overlapped: false.into(),
        })
    }

    /// Whether the kernel is to blame for a SIGKILL, because the guest ran out of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::has_killed)
    }

    /// If a SIGXFSZ may be the monitor's doing, what the write should return instead.
    pub fn throttled_result(&self) -> Option<i64> {
        let if_full = || self.has_throttled.load(Relaxed).then_some(-(Errno::ENOSPC as i64));
        self.restarts_writes.load(Relaxed).then_some(ERESTARTNOINTR).or_else(if_full)
    }

    /// How much of the guest's shared memory may really be files.
    fn stored_in_memory(&self, files: &Measured) -> u64 {
        if self.store_is_in_memory { files.store + files.unconfirmed } else { 0 }
    }
}

/// Call before answering a guest's call, with no lock held: the answer may give it a way to write to a file.
pub fn before_reply(engine: &Engine) {
    let (monitor, ledger) = (&engine.monitor, &engine.kernel.vfs.store.ledger);
    if let Some(cgroup) =
        monitor.cgroup.as_ref().filter(|_| monitor.store_is_in_memory && ledger.has_writers())
    {
        // The kernel's own records of a file's pages come to less than a sixty-fourth of them.
        let files = monitor.quota.limit.saturating_add(monitor.quota.limit / 64);
        let overshoot = if monitor.quota.store_is_sized { 0 } else { DISK_OVERSHOOT };
        cgroup.widen(engine.kernel.limits.memory.saturating_add(files).saturating_add(overshoot));
    }
    // The guest may just have made room.
    if monitor.throttled_result().is_some() && ledger.take_new_writer() && monitor.throttle.lock().is_on() {
        check_disk(engine);
    }
}

/// The body of the monitor's thread.
pub fn watch(engine: &Arc<Engine>) -> io::Result<()> {
    let (monitor, kernel) = (&engine.monitor, &engine.kernel);
    let runners = processors::count() as u32;
    let (mut sampler, mut victims) = (Sampler::default(), Victims::new(kernel.limits.memory));
    let (mut last_used, mut last_active) = (Duration::ZERO, Instant::now());
    let bytes = kernel.limits.memory.min(monitor.quota.limit);
    let cpu_time = kernel.limits.cpu_time.unwrap_or(Duration::MAX);
    let mut slack = Slack { bytes, cpu_time, runners, idle: Duration::ZERO, cost: Duration::ZERO };
    loop {
        std::thread::sleep(pace::pause(&slack));
        monitor.jobs.lock().wait_while(&monitor.job_begun, |jobs| jobs.is_empty());
        let started = clock::thread_time();
        let used;
        (used, slack.cpu_time) = check_cpu(engine, &mut victims);
        let is_unsettled = !victims.is_settled();
        if victims.forget_ended(|job| monitor.jobs.lock().contains_key(&job)) {
            sampler.forget_walk();
        }
        // A guest that has not run has taken nothing more, so one more look is enough.
        if used != last_used || slack.idle.is_zero() || is_unsettled || monitor.throttled_result().is_some() {
            // Anonymous memory comes first: it can be judged without the files, which can be slow to measure.
            let in_cgroup = monitor.cgroup.as_ref().map(|cgroup| cgroup.resident(u64::MAX));
            enforce_memory(engine, &mut victims, in_cgroup.unwrap_or_else(|| sampler.read_anonymous(kernel)));
            let (files, disk_room) = check_disk(engine);
            slack.bytes = check_memory(engine, &mut sampler, &mut victims, &files).min(disk_room);
        }
        if std::mem::replace(&mut last_used, used) != used {
            last_active = Instant::now();
            slack.idle = Duration::ZERO;
        } else {
            slack.idle = last_active.elapsed();
        }
        if kernel.vfs.live_files.begin_round() {
            queue_work(engine, renew_live_files)?;
        }
        slack.cost = clock::thread_time().saturating_sub(started);
    }
}

fn renew_live_files(engine: &Engine) {
    let vfs = &engine.kernel.vfs;
    vfs.live_files.renew(&Caller { guests: &engine.kernel.tasks, ..vfs.as_supervisor() });
}

/// Returns the time that all jobs have used, and what is left to them.
fn check_cpu(engine: &Engine, victims: &mut Victims) -> (Duration, Duration) {
    // Read first, so that a job which ends meanwhile is not counted twice.
    let spent = *engine.monitor.spent.lock();
    let times = engine.monitor.cpu_times(&engine.kernel);
    let used = spent + times.values().sum::<Duration>();
    let limit = engine.kernel.limits.cpu_time.unwrap_or(Duration::MAX);
    if used >= limit {
        times.keys().for_each(|&job| engine.request(Request::Kill(Some(job), Some(Stop::Cpu))));
    }
    // The kernel would kill the biggest process, which may be all of a small job. So the monitor must come first.
    if let Some(cgroup) = engine.monitor.cgroup.as_ref().filter(|_| times.len() > 1) {
        let memory = engine.kernel.limits.memory;
        cgroup.widen(memory.saturating_add((memory / 4).max(OVERLAP_MARGIN)));
    }
    victims.note_cpu_times(times);
    (used, limit.saturating_sub(used))
}

/// Also returns how much can be written before it matters.
fn check_disk(engine: &Engine) -> (Measured, u64) {
    let (monitor, kernel) = (&engine.monitor, &engine.kernel);
    let mut throttle = monitor.throttle.lock();
    let files = kernel.vfs.measure(&kernel.tasks);
    let (used, limit) = (files.store.saturating_add(files.host), monitor.quota.limit);
    let at_most = used.saturating_add(files.unconfirmed);
    monitor.disk_used.store(used, Relaxed);
    if used > limit {
        monitor.has_throttled.store(true, Relaxed);
        kernel.vfs.store.ledger.note_full();
    }
    let is_throttled = at_most > limit || !matches!(*throttle, FsizeThrottle::Off);
    monitor.restarts_writes.store(is_throttled && used <= limit, Relaxed);
    if !throttle.adjust(&kernel.tasks, used..=at_most, limit) {
        engine.request(Request::Kill(None, Some(Stop::Disk)));
    }
    // Much unconfirmed growth shortens the next pause, so that it is soon measured.
    (files, limit.saturating_sub(at_most.saturating_add(files.unconfirmed.saturating_mul(3))))
}

/// Returns how much can be allocated before it matters.
fn check_memory(engine: &Engine, sampler: &mut Sampler, victims: &mut Victims, files: &Measured) -> u64 {
    let (monitor, kernel) = (&engine.monitor, &engine.kernel);
    let (limit, stored) = (kernel.limits.memory, monitor.stored_in_memory(files));
    let memfds = files.memfds + kernel.ipc.segments.measure();
    let Resident { mut at_least, at_most } =
        match monitor.cgroup.as_ref().map(|cgroup| cgroup.resident(stored)) {
            Some(bytes) => Resident { at_least: bytes, at_most: bytes },
            None => sampler.sample(kernel, &Files { stored, memfds }),
        };
    if at_least > limit && monitor.store_is_in_memory {
        // Files that were written meanwhile look like shared memory.
        let stored_now = monitor.stored_in_memory(&kernel.vfs.measure(&kernel.tasks));
        at_least = at_least.saturating_sub(stored_now.saturating_sub(stored));
    }
    kernel.note_memory_use(at_least);
    if at_least <= limit {
        victims.note_within_limit();
    }
    enforce_memory(engine, victims, at_least);
    limit.saturating_sub(at_most)
}

fn enforce_memory(engine: &Engine, victims: &mut Victims, used: u64) {
    let mut jobs = engine.monitor.jobs.lock();
    jobs.values_mut().for_each(|tally| tally.peak_memory = tally.peak_memory.max(used));
    if used <= engine.kernel.limits.memory {
        return;
    }
    // A lone job is killed without the delay of measuring it.
    let lone =
        (!engine.monitor.has_overlapped.load(Relaxed)).then(|| jobs.keys().map(|&job| (job, used)).collect());
    drop(jobs);
    let sizes = lone.unwrap_or_else(|| memory::sizes_of_jobs(&engine.kernel));
    for job in victims.choose(used, sizes, Instant::now()) {
        engine.request(Request::Kill(Some(job), Some(Stop::Memory)));
    }
}
