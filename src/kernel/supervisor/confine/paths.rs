//! The host paths that the supervisor may use.
//!
//! A descriptor keeps the rights of whoever opened it, so these also cover what the guest does with the
//! descriptors that it is handed.

use std::os::fd::BorrowedFd;

use crate::host::landlock::{Landlock, Rights};
use crate::policy::Access;
use crate::protocol::View;

const READ: Rights = Rights::READ_FILE.union(Rights::READ_DIR);
const DEVICE: Rights = READ.union(Rights::WRITE_FILE).union(Rights::TRUNCATE).union(Rights::IOCTL_DEV);
const NEVER: Rights =
    Rights::EXECUTE.union(Rights::MAKE_CHAR).union(Rights::MAKE_BLOCK).union(Rights::IOCTL_DEV);
const WRITE: Rights = Rights::all().difference(NEVER);

pub fn restrict(
    landlock: Landlock,
    view: &View,
    store: BorrowedFd<'_>,
    proc: BorrowedFd<'_>,
) -> nix::Result<()> {
    let rules = landlock.deny_all()?;
    for layer in &view.layers {
        rules.allow(&layer.source.0, if layer.access == Access::ReadWrite { WRITE } else { READ })?;
    }
    let devices = &view.devices;
    let ptys = devices.ptys.iter().flat_map(|(ptmx, pts)| [ptmx, pts]);
    for device in [&devices.null, &devices.zero, &devices.full, &devices.urandom].into_iter().chain(ptys) {
        rules.allow(&device.0, DEVICE)?;
    }
    rules.allow(store, WRITE)?;
    rules.allow(proc, READ)?;
    rules.allow(&view.host_proc.0, READ)?;
    rules.enforce()
}
