//! `/sys/devices/system/cpu`. Each of the sandbox's processors appears as a whole core of one package.

use std::sync::Arc;

use super::transient_inode;
use crate::host::processors;
use crate::kernel::abi::SysResult;
use crate::kernel::fs::generated;
use crate::kernel::vfs::{Caller, Dentry, DirEntry, FileType, Found, InodeOps, Lookup};

#[derive(Clone, Copy)]
pub enum Directory {
    All,
    /// Processors keep the host's numbers, as in an affinity mask.
    Processor(usize),
    Topology(usize),
}

enum Entry {
    File(String),
    Directory(Directory),
}

impl Directory {
    fn entries(self) -> Vec<(String, Entry)> {
        let ours: Vec<_> = processors::numbers().collect();
        let possible = Vec::from_iter(0..=ours.last().copied().unwrap_or(0));
        let file = |name: &str, text: String| (name.to_owned(), Entry::File(text + "\n"));
        let set = |name: &str, numbers: &[usize]| {
            [file(name, mask(numbers, possible.len())), file(&format!("{name}_list"), list(numbers))]
        };
        match self {
            Self::All => {
                [file("online", list(&ours)), file("kernel_max", (libc::CPU_SETSIZE - 1).to_string())]
                    .into_iter()
                    .chain(["possible", "present"].map(|name| file(name, list(&possible))))
                    .chain(ours.iter().map(|&it| (format!("cpu{it}"), Entry::Directory(Self::Processor(it)))))
                    .collect()
            }
            Self::Processor(number) => {
                vec![
                    file("online", "1".into()),
                    ("topology".into(), Entry::Directory(Self::Topology(number))),
                ]
            }
            Self::Topology(number) => {
                [file("core_id", number.to_string()), file("physical_package_id", "0".into())]
                    .into_iter()
                    .chain(["core_cpus", "thread_siblings"].iter().flat_map(|name| set(name, &[number])))
                    .chain(["package_cpus", "core_siblings"].iter().flat_map(|name| set(name, &ours)))
                    .collect()
            }
        }
    }
}

impl InodeOps for Directory {
    fn lookup(&self, at: &Lookup) -> Found {
        match self.entries().into_iter().find(|(name, _)| name.as_bytes() == at.name) {
            Some((_, Entry::File(text))) => {
                let file = generated::File(move |_: &Caller| Ok(text.clone().into()));
                transient_inode(at, libc::S_IFREG | 0o444, (0, 0), file)
            }
            Some((_, Entry::Directory(inner))) => transient_inode(at, libc::S_IFDIR | 0o755, (0, 0), inner),
            None => Ok(None),
        }
    }

    fn list(&self, _: &Caller, _: &Arc<Dentry>) -> SysResult<Vec<DirEntry>> {
        let kind = |entry: &Entry| match entry {
            Entry::File(_) => FileType::Regular,
            Entry::Directory(_) => FileType::Directory,
        };
        Ok(self.entries().iter().map(|(name, entry)| DirEntry::unnumbered(name, kind(entry))).collect())
    }
}

/// As the kernel writes one: `0-3,8`.
fn list(numbers: &[usize]) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        only => only.iter().map(usize::to_string).collect(),
    };
    numbers.chunk_by(|one, next| one + 1 == *next).map(range).collect::<Vec<_>>().join(",")
}

/// As the kernel writes one of `bits` bits: `1,0000010f`.
fn mask(numbers: &[usize], bits: usize) -> String {
    let word = |index: usize| {
        let value: u32 = numbers.iter().filter(|&it| it / 32 == index).map(|it| 1 << (it % 32)).sum();
        format!("{value:0digits$x}", digits = (bits - 32 * index).min(32).div_ceil(4))
    };
    (0..bits.div_ceil(32)).rev().map(word).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_are_written_as_the_kernel_does() {
        let numbers = [0, 1, 2, 3, 8, 32];
        assert_eq!([list(&numbers), mask(&numbers, 33)], ["0-3,8,32", "1,0000010f"]);
        assert_eq!([list(&[1]), mask(&[1], 8)], ["1", "02"]);
    }
}
