//! Measures resident memory through `/proc`, where there is no cgroup to ask.

use crate::host::proc_dir::ProcDir;
use crate::kernel::abi::Pid;
use crate::kernel::syscalls::Kernel;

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
}

#[derive(Clone, Copy, Default)]
struct Pages {
    private: u64,
    /// Shared mappings, memfds, and files on a tmpfs.
    shared: u64,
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
struct Space {
    tid: Pid,
    page_tables: u64,
    resident: Pages,
}

impl Space {
    /// A thread that has exited shows no memory, though its fellows have it still.
    fn read(proc: &ProcDir, threads: &[Pid]) -> Option<Self> {
        threads.iter().find_map(|&tid| {
            let status = proc.read(&format!("{tid}/status")).ok()?;
            let page_tables = kibibytes(&status, "VmPTE:")?;
            let private = kibibytes(&status, "RssAnon:")? + page_tables;
            Some(Self {
                tid,
                page_tables,
                resident: Pages { private, shared: kibibytes(&status, "RssShmem:")? },
            })
        })
    }

    /// Splits each page among those who map it. This walks the page tables, so it is slow.
    fn share(&self, proc: &ProcDir) -> Option<Pages> {
        let rollup = proc.read(&format!("{}/smaps_rollup", self.tid)).ok()?;
        let private = kibibytes(&rollup, "Pss_Anon:")? + self.page_tables;
        Some(Pages { private, shared: kibibytes(&rollup, "Pss_Shmem:")? })
    }
}

fn total(pages: impl Iterator<Item = Pages>, files: &Files) -> u64 {
    let (private, shared) = pages.fold((0, 0), |sum, pages| (sum.0 + pages.private, sum.1 + pages.shared));
    private + files.memfds.max(shared.saturating_sub(files.stored))
}

impl Sampler {
    pub fn sample(&mut self, kernel: &Kernel, files: &Files) -> Resident {
        let (tasks, proc, limit) = (&kernel.tasks, &*kernel.proc, kernel.limits.memory);
        let spaces: Vec<_> =
            tasks.address_spaces().iter().filter_map(|threads| Space::read(proc, threads)).collect();
        let at_most = total(spaces.iter().map(|space| space.resident), files);
        let largest = spaces.iter().map(|space| space.resident.private).max().unwrap_or(0);
        let mut at_least = largest + files.memfds;
        // Look closer if the limit is in question, or to keep the reported peak near the truth.
        let is_uncertain = at_most > at_least + at_least / 16 && at_most > self.examined + self.examined / 8;
        if at_least <= limit && (at_most > limit || is_uncertain) {
            self.examined = self.examined.max(at_most);
            let shares = || total(spaces.iter().filter_map(|space| space.share(proc)), files);
            // A process that ends during one pass hands its share to others, and is counted twice.
            let first = shares();
            at_least = at_least.max(if first > limit { first.min(shares()) } else { first });
        }
        Resident { at_least, at_most }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_cannot_hide_or_forge_a_figure() {
        assert_eq!(kibibytes(b"Name:\t\xffRssAnon: 1\nRssAnon:\t  2048 kB\n", "RssAnon:"), Some(2 << 20));
        assert_eq!(field(b"oom_kill_disable 0\noom_kill 3\n", "oom_kill "), Some(3));
    }
}
