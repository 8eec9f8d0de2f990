//! Measures resident and swapped memory through `/proc`, where there is no cgroup to ask.
//!
//! The counters in `status` are quick to read, but count a shared page once for each process. `smaps_rollup` counts
//! it once, but takes the guest's mmap lock and walks its page tables. The guest chooses how long that takes, so
//! another thread does it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use crate::host::clock;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Pid;
use crate::kernel::syscalls::Kernel;
use crate::kernel::vfs::Guests;
use crate::protocol::JobId;

/// After waiting this long for the walk of one address space, the monitor applies the limit to the sum from `status`.
const WALK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a walk may hold up the monitor while the guest runs.
const WALK_WAIT: Duration = Duration::from_millis(2);

/// The guest's files that are in memory.
pub struct Files {
    /// Mapped or not, these count as disk.
    pub stored: u64,
    /// With the System V segments.
    pub memfds: u64,
}

/// Two bounds on what the guest holds. They differ where processes may share pages.
#[derive(Clone, Copy)]
pub struct Resident {
    pub at_least: u64,
    pub at_most: u64,
}

#[derive(Default)]
pub struct Sampler {
    /// The largest sum from `status` for which a walk has been started.
    examined: u64,
    /// What `read_anonymous` last found, and returned.
    spaces: Vec<Space>,
    anonymous: u64,
    growth: Growth,
    walker: Option<Walker>,
    walk: Option<Walk>,
}

/// A lower bound that needs no walk. Anonymous pages are shared only by `fork`, so those that one address space
/// has gained since it was first seen are none of those that another has gained.
#[derive(Default)]
struct Growth {
    /// The least that each address space has had.
    floors: HashMap<Pid, u64>,
    last: u64,
}

/// The thread that reads `smaps_rollup`.
struct Walker {
    requests: Sender<Vec<Space>>,
    /// `None` after each address space, and then the sum.
    answers: Receiver<Option<Pages>>,
}

/// A request that the walker has yet to answer.
#[derive(Clone, Copy)]
struct Walk {
    /// For the present address space. A clock would also count the time that the supervisor was frozen.
    waited: Duration,
    /// [`Files::stored`] at its start.
    stored: u64,
}

#[derive(Clone, Copy, Default)]
struct Pages {
    private: u64,
    /// Shared mappings, memfds, and files on a tmpfs.
    shared: u64,
}

impl Pages {
    fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, pages| Self {
            private: sum.private + pages.private,
            shared: sum.shared + pages.shared,
        })
    }

    fn total(self, files: &Files) -> u64 {
        self.private + files.memfds.max(self.shared.saturating_sub(files.stored))
    }
}

/// The number after `name` on the line that starts with it. Works on bytes, since a guest chooses its own name.
pub fn field(text: &[u8], name: &str) -> Option<u64> {
    let line = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))?;
    str::from_utf8(line).ok()?.split_whitespace().next()?.parse().ok()
}

fn kibibytes(text: &[u8], name: &str) -> Option<u64> {
    field(text, name).map(|count| count << 10)
}

/// One address space.
#[derive(Clone)]
struct Space {
    tid: Pid,
    page_tables: u64,
    resident: Pages,
}

impl Space {
    /// A thread that has exited shows no memory, though the other threads still have it. The lowest id that shows some
    /// stands for the space from one sample to the next.
    fn read(proc: &ProcDir, mut threads: Vec<Pid>) -> Option<Self> {
        threads.sort_unstable();
        threads.iter().find_map(|&tid| Self::parse(tid, &proc.read(&format!("{tid}/status")).ok()?))
    }

    fn parse(tid: Pid, status: &[u8]) -> Option<Self> {
        let page_tables = kibibytes(status, "VmPTE:")?;
        let private = kibibytes(status, "RssAnon:")? + kibibytes(status, "VmSwap:")? + page_tables;
        Some(Self { tid, page_tables, resident: Pages { private, shared: kibibytes(status, "RssShmem:")? } })
    }

    fn anonymous(&self) -> u64 {
        self.resident.private - self.page_tables
    }

    /// Splits each page among those who map it.
    fn share(&self, proc: &ProcDir) -> Option<Pages> {
        let rollup = proc.read(&format!("{}/smaps_rollup", self.tid)).ok()?;
        let private = kibibytes(&rollup, "Pss_Anon:")? + kibibytes(&rollup, "SwapPss:")? + self.page_tables;
        Some(Pages { private, shared: kibibytes(&rollup, "Pss_Shmem:")? })
    }
}

impl Growth {
    fn measure(&mut self, spaces: &[Space]) -> u64 {
        let floor = |space: &Space| space.anonymous().min(*self.floors.get(&space.tid).unwrap_or(&u64::MAX));
        self.floors = spaces.iter().map(|space| (space.tid, floor(space))).collect();
        let gained = spaces.iter().map(|space| space.anonymous() - self.floors[&space.tid]).sum();
        // One sample can count memory twice, if one process frees it and another takes it meanwhile.
        std::mem::replace(&mut self.last, gained).min(gained)
    }
}

impl Walker {
    fn spawn(proc: Arc<ProcDir>, limit: u64) -> Option<Self> {
        let ((requests, asked), (answer, answers)) = (channel::<Vec<Space>>(), channel());
        let run = move || {
            for spaces in asked {
                let started = clock::thread_time();
                let shares =
                    || spaces.iter().map(|space| space.share(&proc)).inspect(|_| _ = answer.send(None));
                let walk = || Pages::sum(shares().flatten());
                let mut pages = walk();
                // A process that ends during one pass hands its share to others, and is counted twice.
                if pages.private + pages.shared > limit {
                    pages = std::cmp::min_by_key(pages, walk(), |pages| pages.private + pages.shared);
                }
                _ = answer.send(Some(pages));
                // So that walks do not fill a processor. The next request waits for this too.
                std::thread::sleep(clock::thread_time().saturating_sub(started).min(WALK_TIMEOUT / 4));
            }
        };
        std::thread::Builder::new().name("memory".into()).spawn(run).ok().map(|_| Self { requests, answers })
    }
}

/// What each job's processes hold. A page counts once for each process that maps it.
pub fn sizes_of_jobs(kernel: &Kernel) -> HashMap<JobId, u64> {
    let mut sizes = HashMap::new();
    for threads in kernel.tasks.address_spaces() {
        let job = threads.iter().find_map(|&tid| kernel.tasks.with(tid, |task| task.process.job));
        let pages = Space::read(&kernel.proc, threads).map(|space| space.resident).unwrap_or_default();
        job.into_iter().for_each(|job| *sizes.entry(job).or_default() += pages.private + pages.shared);
    }
    sizes
}

impl Sampler {
    /// Drops a walk that is under way, since it counts memory that has been freed.
    pub fn forget_walk(&mut self) {
        if self.walk.take().is_some() {
            self.walker = None;
        }
    }

    /// Reads every address space. Returns a lower bound on the memory that no file accounts for.
    pub fn read_anonymous(&mut self, kernel: &Kernel) -> u64 {
        let groups = kernel.tasks.address_spaces().into_iter();
        self.spaces = groups.filter_map(|threads| Space::read(&kernel.proc, threads)).collect();
        let largest = self.spaces.iter().map(Space::anonymous).max().unwrap_or(0);
        // Page tables are never shared.
        let page_tables: u64 = self.spaces.iter().map(|space| space.page_tables).sum();
        self.anonymous = largest.max(self.growth.measure(&self.spaces)) + page_tables;
        self.anonymous
    }

    /// Adds the files to what `read_anonymous` has found.
    pub fn sample(&mut self, kernel: &Kernel, files: &Files) -> Resident {
        let (tasks, limit) = (&kernel.tasks, kernel.limits.memory);
        if self.anonymous + files.memfds > limit {
            // The guest may have freed memory while its files were measured.
            self.read_anonymous(kernel);
        }
        let at_most = Pages::sum(self.spaces.iter().map(|space| space.resident)).total(files);
        let at_least = self.anonymous + files.memfds;
        // Look closer if the limit is in question, or to keep the reported peak near the truth.
        let is_uncertain = at_most > at_least + at_least / 16 && at_most > self.examined + self.examined / 8;
        if self.walk.is_none() && at_least <= limit && (at_most > limit || is_uncertain) {
            self.examined = self.examined.max(at_most);
            self.walker = self.walker.take().or_else(|| Walker::spawn(Arc::clone(&kernel.proc), limit));
            self.walker.iter().for_each(|walker| _ = walker.requests.send(self.spaces.clone()));
            self.walk = Some(Walk { waited: Duration::ZERO, stored: files.stored });
        }
        let cpu_time = || tasks.processes().into_iter().map(clock::cpu_time).sum();
        let if_late = if at_most > limit { at_most } else { 0 };
        Resident { at_least: at_least.max(self.finish_walk(files, if_late, cpu_time)), at_most }
    }

    /// What the walk has found, if there is one and it has ended. Waits for it only while the guest's `cpu_time`
    /// stands still: such a guest takes nothing more, and is not sampled again.
    fn finish_walk(&mut self, files: &Files, if_late: u64, cpu_time: impl Fn() -> Duration) -> u64 {
        let Some(mut walk) = self.walk.take() else { return 0 };
        let Some(walker) = &self.walker else { return if_late };
        let used = cpu_time();
        loop {
            let first = walker.answers.recv_timeout(WALK_WAIT).ok();
            walk.waited = if first.is_some() { Duration::ZERO } else { walk.waited + WALK_WAIT };
            if let Some(pages) = first.into_iter().chain(walker.answers.try_iter()).flatten().next() {
                return pages.total(&Files { stored: files.stored.max(walk.stored), ..*files });
            }
            let is_late = walk.waited >= WALK_TIMEOUT;
            if is_late || cpu_time() != used {
                self.walk = Some(walk);
                return if is_late { if_late } else { 0 };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_FILES: Files = Files { stored: 0, memfds: 0 };

    #[test]
    fn a_process_name_cannot_hide_or_forge_a_figure() {
        assert_eq!(kibibytes(b"Name:\t\xffRssAnon: 1\nRssAnon:\t  2048 kB\n", "RssAnon:"), Some(2 << 20));
        assert_eq!(field(b"oom_kill_disable 0\noom_kill 3\n", "oom_kill "), Some(3));
    }

    #[test]
    fn swapped_pages_count() {
        let status = b"RssAnon:\t1 kB\nRssShmem:\t2 kB\nVmPTE:\t4 kB\nVmSwap:\t8 kB\n";
        assert_eq!(Space::parse(1, status).unwrap().resident.total(&NO_FILES), 15 << 10);
    }

    #[test]
    fn growth_counts_what_processes_gain_and_not_what_they_inherit() {
        let mut growth = Growth::default();
        let space = |(private, tid)| Space { tid, page_tables: 0, resident: Pages { private, shared: 0 } };
        let mut measure =
            |sizes: &[u64]| growth.measure(&sizes.iter().copied().zip(1..).map(space).collect::<Vec<_>>());
        let samples: [&[u64]; 6] = [&[1], &[51], &[51, 51, 51], &[51, 61, 1], &[51, 61, 21], &[51, 61, 21]];
        assert_eq!(samples.map(&mut measure), [0, 0, 50, 50, 60, 80]);
    }

    #[test]
    fn a_stalled_walk_neither_holds_up_the_monitor_nor_suspends_the_limit() {
        let (answer, answers) = channel();
        let walker = Some(Walker { requests: channel().0, answers });
        let nearly_late = Some(Walk { waited: WALK_TIMEOUT - 3 * WALK_WAIT, stored: 0 });
        let mut sampler = Sampler { walker, walk: nearly_late, ..Sampler::default() };
        let started = std::time::Instant::now();
        let (running, idle) = (|| started.elapsed(), || Duration::ZERO);
        assert_eq!(sampler.finish_walk(&NO_FILES, 99, running), 0);
        assert_eq!(sampler.finish_walk(&NO_FILES, 99, idle), 99);

        // A walk that moves on is not late, however long it has taken.
        answer.send(None).unwrap();
        assert_eq!(sampler.finish_walk(&NO_FILES, 99, running), 0);
        answer.send(Some(Pages { private: 5, shared: 2 })).unwrap();
        assert_eq!(sampler.finish_walk(&NO_FILES, 99, idle), 7);
        assert!(sampler.walk.is_none());
    }
}
