//! What each job has used, and which limits it has run into.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Monitor;
use crate::host::clock;
use crate::kernel::syscalls::Kernel;
use crate::kernel::vfs::Guests;
use crate::protocol::{Consumption, JobId, Usage};

#[derive(Default)]
pub struct Tally {
    /// Of the processes that have ended.
    cpu_time: Duration,
    pub peak_memory: u64,
    refusals_before: [u64; 2],
}

/// By the limits on disk and on pids.
fn refusals(kernel: &Kernel) -> [u64; 2] {
    [kernel.vfs.times_full(), kernel.tasks.slots.refusals()]
}

impl Monitor {
    pub fn begin_job(&self, kernel: &Kernel, job: JobId) {
        let tally = Tally { refusals_before: refusals(kernel), ..Tally::default() };
        let mut jobs = self.jobs.lock();
        self.has_overlapped.fetch_or(!jobs.is_empty(), Relaxed);
        jobs.insert(job, tally);
        self.job_begun.notify_one();
    }

    /// Call after the thread has left the table of tasks, so that its time is never counted twice.
    pub fn count_ended(&self, job: JobId, cpu_time: Duration, peak_memory: u64) {
        if let Some(tally) = self.jobs.lock().get_mut(&job) {
            tally.cpu_time += cpu_time;
            tally.peak_memory = tally.peak_memory.max(peak_memory);
        }
    }

    pub fn end_job(&self, kernel: &Kernel, job: JobId) -> Usage {
        let tally = self.jobs.lock().remove(&job).unwrap_or_default();
        *self.spent.lock() += tally.cpu_time;
        // A job can pass the limit and end between two of the monitor's measurements.
        let files = kernel.vfs.measure(&kernel.tasks);
        let disk_used = files.store.saturating_add(files.host);
        self.disk_used.store(disk_used, Relaxed);
        if disk_used > self.quota.limit {
            kernel.vfs.store.ledger.note_full();
        }
        let hit = refusals(kernel).into_iter().zip(tally.refusals_before).map(|(now, before)| now > before);
        let exact = [
            ("memory", self.cgroup.as_ref().is_some_and(|cgroup| !cgroup.is_widened())),
            ("disk", self.quota.store_is_sized && !kernel.vfs.store.ledger.has_host_files()),
            ("pids", true),
        ];
        Usage {
            cpu_ms: tally.cpu_time.as_millis() as u64,
            peak_memory_bytes: tally.peak_memory,
            limits_hit: named(["disk", "pids"].into_iter().zip(hit)),
            exact_limits: named(exact),
        }
    }

    pub fn consumption(&self, kernel: &Kernel) -> Consumption {
        let spent = *self.spent.lock();
        let (processes, memory) = (kernel.tasks.processes().len() as u64, kernel.tasks.memory());
        Consumption {
            processes,
            cpu_ms: (spent + self.cpu_times(kernel).values().sum::<Duration>()).as_millis() as u64,
            // Nothing is sampled while no job runs.
            memory_bytes: if processes == 0 { 0 } else { memory.limit - memory.free },
            disk_bytes: self.disk_used.load(Relaxed),
        }
    }

    /// What each running job has used so far.
    pub(super) fn cpu_times(&self, kernel: &Kernel) -> HashMap<JobId, Duration> {
        let mut times: HashMap<_, _> =
            self.jobs.lock().iter().map(|(&job, tally)| (job, tally.cpu_time)).collect();
        for pid in kernel.tasks.processes() {
            kernel.tasks.with(pid, |task| {
                times.entry(task.process.job).and_modify(|time| *time += clock::cpu_time(pid));
            });
        }
        times
    }
}

fn named(flags: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<String> {
    flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.into()).collect()
}
