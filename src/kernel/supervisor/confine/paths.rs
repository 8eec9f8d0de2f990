//! The host paths that the supervisor may use.
//!
//! A descriptor keeps the rights of whoever opened it, so these also cover what the guest does with the
//! descriptors that it is handed.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use crate::host::landlock::AccessFs::{
    Execute, IoctlDev, MakeBlock, MakeChar, ReadDir, ReadFile, Truncate, WriteFile,
};
use crate::host::landlock::{Landlock, all_rights};
use crate::protocol::{Access, View};

pub fn restrict(
    landlock: Landlock,
    view: &View,
    store: BorrowedFd<'_>,
    proc: BorrowedFd<'_>,
) -> io::Result<()> {
    let read = ReadFile | ReadDir;
    let write = all_rights() & !(Execute | MakeChar | MakeBlock | IoctlDev);
    let layers = view
        .layers
        .iter()
        .map(|layer| (layer.source.0.as_fd(), if layer.access == Access::ReadWrite { write } else { read }));
    let data = view.base.layers.iter().flat_map(|layer| &layer.data).map(|it| (it.directory.as_fd(), read));
    let devices = &view.devices;
    let ptys = devices.ptys.iter().flat_map(|(ptmx, pts)| [ptmx, pts]);
    let devices = [&devices.null, &devices.zero, &devices.full, &devices.urandom].into_iter().chain(ptys);
    let devices = devices.map(|device| (device.0.as_fd(), read | WriteFile | Truncate | IoctlDev));
    let own = [(store, write), (proc, read), (view.host_proc.0.as_fd(), read)];
    landlock.allow_only(layers.chain(data).chain(devices).chain(own))
}
