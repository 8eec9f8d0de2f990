//! What `/proc` and `/sys` say of the machine.

use std::sync::Arc;
use std::time::Duration;

use super::topology;
use crate::host::proc_dir::ProcDir;
use crate::host::{clock, processors};
use crate::kernel::abi::SysResult;
use crate::kernel::fs::boot::Builder;
use crate::kernel::fs::generated::LiveFile;
use crate::kernel::fs::tmpfs;
use crate::kernel::vfs::{Generate, MemoryUse, Superblock, Vfs};
use crate::protocol::CGROUP_MOUNT;

/// The lines of `meminfo` that are always zero, since the sandbox's memory is not told apart by use.
const UNCOUNTED: &str = "Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Dirty Writeback Mapped Shmem \
                         Slab SReclaimable SUnreclaim";

pub fn add_to(tree: &mut Builder, host: Arc<ProcDir>) -> SysResult<()> {
    let for_version = Arc::clone(&host);
    tree.add_generated("/proc/version", move || Ok(for_version.read("version")?))?;
    tree.add(b"/sys/devices/system/cpu", |superblock| {
        superblock.new_inode(libc::S_IFDIR | 0o755, (0, 0), topology::Directory::All)
    })?;
    // Programs that look for a battery expect the directory.
    let empty =
        |superblock: &Arc<Superblock>| superblock.new_inode(libc::S_IFDIR | 0o755, (0, 0), tmpfs::Directory);
    tree.add(b"/sys/class/power_supply", empty)?;
    let for_cpuinfo = Arc::clone(&host);
    tree.add_generated("/proc/cpuinfo", move || processor_facts(&for_cpuinfo))?;
    let mut add_live = |at: &str, generate: Generate| {
        let file = LiveFile(generate, Duration::ZERO);
        tree.add(at.as_bytes(), |superblock| superblock.new_inode(libc::S_IFREG | 0o444, (0, 0), file))
    };
    add_live("/proc/stat", Arc::new(move |_| processor_times(&host)))?;
    add_live(
        "/proc/uptime",
        Arc::new(|_| Ok(format!("{:.2} 0.00\n", clock::uptime().as_secs_f64()).into())),
    )?;
    add_live("/proc/meminfo", Arc::new(|caller| Ok(memory_info(caller.guests.memory()).into())))?;
    let used = |MemoryUse { limit, free }| format!("{}\n", limit - free).into();
    add_live(
        &format!("{CGROUP_MOUNT}/memory.current"),
        Arc::new(move |caller| Ok(used(caller.guests.memory()))),
    )
}

fn memory_info(MemoryUse { limit, free }: MemoryUse) -> String {
    let counted = [("MemTotal", limit), ("MemFree", free), ("MemAvailable", free)];
    let lines = counted.into_iter().chain(UNCOUNTED.split(' ').map(|name| (name, 0)));
    lines.map(|(name, bytes)| format!("{:<16}{:>8} kB\n", format!("{name}:"), bytes / 1024)).collect()
}

/// The processors that the sandbox may run on. They keep the host's numbers, as in an affinity mask.
fn our_processors() -> Vec<usize> {
    processors::numbers().collect()
}

/// Whether `text` is about no one processor, or about one of `ours`: the number that follows `label`.
fn concerns(text: &str, label: &str, ours: &[usize]) -> bool {
    let number = text.strip_prefix(label).and_then(|rest| rest.split([' ', '\n']).next()?.parse().ok());
    number.is_none_or(|number| ours.contains(&number))
}

fn processor_facts(host: &ProcDir) -> SysResult<Vec<u8>> {
    let (real, ours) = (host.read("cpuinfo")?, our_processors());
    let is_shown = |facts: &&str| concerns(facts, "processor\t: ", &ours);
    Ok(String::from_utf8_lossy(&real).split_inclusive("\n\n").filter(is_shown).collect::<String>().into())
}

/// Leaves out the counts of interrupts and processes, which tell what else the host does.
fn processor_times(host: &ProcDir) -> SysResult<Vec<u8>> {
    let (real, ours) = (host.read("stat")?, our_processors());
    let is_shown =
        |line: &&str| line.starts_with("cpu") && concerns(line, "cpu", &ours) || line.starts_with("btime");
    let shown: String = String::from_utf8_lossy(&real).split_inclusive('\n').filter(is_shown).collect();
    Ok((shown + "intr 0\nctxt 0\nprocesses 1\nprocs_running 1\nprocs_blocked 0\nsoftirq 0\n").into())
}

struct MountLine {
    id: u32,
    at: String,
    filesystem: &'static str,
    options: &'static str,
}

fn mount_lines(vfs: &Vfs) -> impl Iterator<Item = MountLine> {
    // An image takes the place of the skeleton.
    let is_shown = |it: &&Arc<Superblock>| *it.at != *b"/" || Arc::ptr_eq(it, vfs.root().superblock());
    let escape = |it| if " \t\n\\".contains(it) { format!("\\{:03o}", it as u32) } else { String::from(it) };
    let lines = vfs.mounts.superblocks().iter().filter(is_shown).map(move |superblock| MountLine {
        id: libc::minor(superblock.dev),
        at: String::from_utf8_lossy(&superblock.at).chars().map(escape).collect(),
        filesystem: superblock.fs_type.name,
        options: if superblock.fs_type.is_read_only { "ro,nosuid" } else { "rw,nosuid" },
    });
    lines.chain([MountLine { id: 99, at: CGROUP_MOUNT.into(), filesystem: "cgroup2", options: "ro,nosuid" }])
}

pub fn mounts(vfs: &Vfs) -> Vec<u8> {
    let line =
        |MountLine { at, filesystem, options, .. }| format!("{filesystem} {at} {filesystem} {options} 0 0\n");
    mount_lines(vfs).map(line).collect::<String>().into()
}

pub fn mount_info(vfs: &Vfs) -> Vec<u8> {
    let root = libc::minor(vfs.root().superblock().dev);
    let line = |MountLine { id, at, filesystem, options }| {
        format!("{id} {root} 0:{id} / {at} {options} - {filesystem} {filesystem} {}\n", &options[..2])
    };
    mount_lines(vfs).map(line).collect::<String>().into()
}
