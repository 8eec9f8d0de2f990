//! Checks that each filesystem has the blocks and inodes for a plan, at the point where it needs most.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::fcntl::AT_FDCWD;
use nix::sys::statvfs::{Statvfs, fstatvfs};

use super::disk::{self, Draft, shown};
use super::format::State;
use super::plan::Plan;

/// A shorter symlink fits in its inode.
const LONG_TARGET: usize = 60;
/// What a directory entry takes beside its name, with a margin for its draft's.
const ENTRY_OVERHEAD: u64 = 48;

/// Bytes or inodes, relative to the start.
#[derive(Default)]
struct Usage {
    now: i128,
    peak: i128,
}

struct Filesystem<'a> {
    /// A directory on it.
    path: &'a Path,
    space: Statvfs,
    /// They take none on tmpfs, for instance.
    directories_take_blocks: bool,
    bytes: Usage,
    inodes: Usage,
}

#[derive(Default)]
struct Filesystems<'a> {
    by_device: BTreeMap<u64, Filesystem<'a>>,
    devices: HashMap<&'a Path, Option<u64>>,
}

/// Follows the steps in the order of `apply`, and gives a line for each thing that would run out.
pub fn shortages(plan: &Plan) -> Vec<String> {
    let mut filesystems = Filesystems::default();
    for (path, step) in plan.steps.iter().filter(|(_, step)| step.removes()) {
        filesystems.release(path, step.found.as_ref());
    }
    for batch in plan.batches() {
        for &(path, step) in &batch {
            // A killed `apply` may have left the draft, which is removed first.
            let draft = path.with_file_name(Draft::name_for(path.file_name().unwrap_or_default()));
            filesystems.release(path, disk::metadata(AT_FDCWD, &draft).unwrap_or(None).as_ref());
            let Some(filesystem) = filesystems.holding(path) else { continue };
            let in_directories = |bytes| if filesystem.directories_take_blocks { bytes } else { 0 };
            let data = match &step.change.after {
                Some(State::Directory { .. }) => in_directories(1),
                Some(State::Symlink { target }) => u64::from(target.as_os_str().len() >= LONG_TARGET),
                other => other.as_ref().map_or(0, |file| plan.saved.data_size(file)),
            };
            let name = path.file_name().filter(|_| step.found.is_none());
            let entry = in_directories(name.map_or(0, |name| name.len() as u64 + ENTRY_OVERHEAD));
            let block = filesystem.space.fragment_size().max(1);
            filesystem.bytes.add(i128::from(data.div_ceil(block)) * i128::from(block) + i128::from(entry));
            filesystem.inodes.add(1);
        }
        batch.iter().for_each(|(path, step)| filesystems.release(path, step.replaces()));
    }
    filesystems.by_device.values().flat_map(Filesystem::shortages).collect()
}

impl Usage {
    fn add(&mut self, amount: i128) {
        self.now += amount;
        self.peak = self.peak.max(self.now);
    }
}

impl Filesystem<'_> {
    fn shortages(&self) -> impl Iterator<Item = String> {
        let space = &self.space;
        let free_bytes = space.blocks_available().saturating_mul(space.fragment_size());
        [
            ("bytes", self.bytes.peak, free_bytes, space.blocks()),
            ("inodes", self.inodes.peak, space.files_available(), space.files()),
        ]
        .into_iter()
        // A filesystem with no fixed limit reports a total of 0.
        .filter(|&(_, needed, free, total)| total > 0 && needed > free.into())
        .map(|(unit, needed, free, _)| {
            format!("{}: the changes need {needed} {unit}, and there is room for {free}", shown(self.path))
        })
    }
}

impl<'a> Filesystems<'a> {
    /// Gives back the room of a file that is removed from `path`, unless it has another name.
    fn release(&mut self, path: &'a Path, file: Option<&Metadata>) {
        if let Some(file) = file.filter(|file| file.is_dir() || file.nlink() == 1)
            && let Some(filesystem) = self.holding(path)
        {
            filesystem.bytes.add(-512 * i128::from(file.blocks()));
            filesystem.inodes.add(-1);
        }
    }

    /// The filesystem of the nearest directory above `path` that exists.
    fn holding(&mut self, path: &'a Path) -> Option<&mut Filesystem<'a>> {
        let device = path.ancestors().skip(1).find_map(|above| self.device_of(above))?;
        self.by_device.get_mut(&device)
    }

    fn device_of(&mut self, path: &'a Path) -> Option<u64> {
        *self.devices.entry(path).or_insert_with(|| {
            let directory = disk::open_directory(AT_FDCWD, path).ok()?;
            let (metadata, space) = (directory.metadata().ok()?, fstatvfs(&directory).ok()?);
            let (bytes, inodes) = Default::default();
            let directories_take_blocks = metadata.blocks() > 0;
            let filesystem = Filesystem { path, space, directories_take_blocks, bytes, inodes };
            self.by_device.entry(metadata.dev()).or_insert(filesystem);
            Some(metadata.dev())
        })
    }
}
