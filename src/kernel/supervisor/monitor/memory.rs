//! Measures resident and swapped memory through `/proc`, where there is no cgroup to ask.
//!
//! The counters in `status` are quick to read, but count a shared page once for each process. `smaps_rollup` counts
//! it once, but takes the guest's mmap lock and walks its page tables. The guest chooses how long that takes, so
//! another thread does it.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::host::clock;
use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Pid;
use crate::kernel::syscalls::Kernel;
use crate::kernel::vfs::Guests;

/// When a walk has taken this long, the guest is held to the quick sum.
const WALK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a walk may hold up the monitor while the guest runs.
const WALK_WAIT: Duration = Duration::from_millis(2);

/// The guest's files that are in memory.
pub struct Files {
    /// Mapped or not, these count as disk.
    pub stored: u64,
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
    /// The largest quick sum that has been looked into.
    examined: u64,
    walker: Option<Walker>,
    walk: Option<Walk>,
}

/// The thread that reads `smaps_rollup`.
struct Walker {
    requests: Sender<Vec<Space>>,
    answers: Receiver<Pages>,
}

/// A request that the walker has yet to answer.
#[derive(Clone, Copy)]
struct Walk {
    deadline: Instant,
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
    /// A thread that has exited shows no memory, though its fellows have it still.
    fn read(proc: &ProcDir, threads: &[Pid]) -> Option<Self> {
        threads.iter().find_map(|&tid| Self::parse(tid, &proc.read(&format!("{tid}/status")).ok()?))
    }

    fn parse(tid: Pid, status: &[u8]) -> Option<Self> {
        let page_tables = kibibytes(status, "VmPTE:")?;
        let private = kibibytes(status, "RssAnon:")? + kibibytes(status, "VmSwap:")? + page_tables;
        Some(Self { tid, page_tables, resident: Pages { private, shared: kibibytes(status, "RssShmem:")? } })
    }

    /// Splits each page among those who map it.
    fn share(&self, proc: &ProcDir) -> Option<Pages> {
        let rollup = proc.read(&format!("{}/smaps_rollup", self.tid)).ok()?;
        let private = kibibytes(&rollup, "Pss_Anon:")? + kibibytes(&rollup, "SwapPss:")? + self.page_tables;
        Some(Pages { private, shared: kibibytes(&rollup, "Pss_Shmem:")? })
    }
}

impl Walker {
    fn spawn(proc: Arc<ProcDir>, limit: u64) -> Option<Self> {
        let ((requests, asked), (answer, answers)) = (channel::<Vec<Space>>(), channel());
        let own_time = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Into::into);
        let run = move || {
            for spaces in asked {
                let started = own_time();
                let walk = || Pages::sum(spaces.iter().filter_map(|space| space.share(&proc)));
                let mut pages = walk();
                // A process that ends during one pass hands its share to others, and is counted twice.
                if pages.private + pages.shared > limit {
                    pages = std::cmp::min_by_key(pages, walk(), |pages| pages.private + pages.shared);
                }
                _ = answer.send(pages);
                // Walks take at most half of a processor.
                std::thread::sleep(own_time().saturating_sub(started));
            }
        };
        std::thread::Builder::new().name("memory".into()).spawn(run).ok().map(|_| Self { requests, answers })
    }
}

impl Sampler {
    pub fn sample(&mut self, kernel: &Kernel, files: &Files) -> Resident {
        let (tasks, limit) = (&kernel.tasks, kernel.limits.memory);
        let spaces: Vec<_> =
            tasks.address_spaces().iter().filter_map(|threads| Space::read(&kernel.proc, threads)).collect();
        let at_most = Pages::sum(spaces.iter().map(|space| space.resident)).total(files);
        let largest =
            spaces.iter().map(|space| space.resident.private - space.page_tables).max().unwrap_or(0);
        // Page tables are never shared.
        let at_least = largest + spaces.iter().map(|space| space.page_tables).sum::<u64>() + files.memfds;
        // Look closer if the limit is in question, or to keep the reported peak near the truth.
        let is_uncertain = at_most > at_least + at_least / 16 && at_most > self.examined + self.examined / 8;
        if self.walk.is_none() && at_least <= limit && (at_most > limit || is_uncertain) {
            self.examined = self.examined.max(at_most);
            self.walker = self.walker.take().or_else(|| Walker::spawn(Arc::clone(&kernel.proc), limit));
            self.walker.iter().for_each(|walker| _ = walker.requests.send(spaces.clone()));
            self.walk = Some(Walk { deadline: Instant::now() + WALK_TIMEOUT, stored: files.stored });
        }
        let cpu_time = || tasks.processes().into_iter().map(clock::cpu_time).sum();
        let if_late = if at_most > limit { at_most } else { 0 };
        Resident { at_least: at_least.max(self.finish_walk(files, if_late, cpu_time)), at_most }
    }

    /// What the walk has found, if there is one and it has ended. Waits for it only while the guest's `cpu_time`
    /// stands still: such a guest takes nothing more, and is not sampled again.
    fn finish_walk(&mut self, files: &Files, if_late: u64, cpu_time: impl Fn() -> Duration) -> u64 {
        let Some(walk) = self.walk.take() else { return 0 };
        let Some(walker) = &self.walker else { return if_late };
        let used = cpu_time();
        loop {
            if let Ok(pages) = walker.answers.recv_timeout(WALK_WAIT) {
                return pages.total(&Files { stored: files.stored.max(walk.stored), ..*files });
            }
            let is_late = Instant::now() >= walk.deadline;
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
    fn a_stalled_walk_neither_holds_up_the_monitor_nor_suspends_the_limit() {
        let (answer, answers) = channel();
        let walk = |left| Some(Walk { deadline: Instant::now() + left, stored: 0 });
        let walker = Some(Walker { requests: channel().0, answers });
        let mut sampler = Sampler { examined: 0, walker, walk: walk(Duration::from_secs(3600)) };
        let started = Instant::now();
        assert_eq!(sampler.finish_walk(&NO_FILES, 99, || started.elapsed()), 0);
        assert!(sampler.walk.is_some());

        sampler.walk = walk(Duration::from_millis(10));
        assert_eq!(sampler.finish_walk(&NO_FILES, 99, || Duration::ZERO), 99);

        answer.send(Pages { private: 5, shared: 2 }).unwrap();
        assert_eq!(sampler.finish_walk(&NO_FILES, 99, || Duration::ZERO), 7);
        assert!(sampler.walk.is_none());
    }
}
