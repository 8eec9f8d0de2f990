//! Gives up root, but for the rights over files that the mounts need.

use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::{getgroups, setgroups, setresgid, setresuid};

use crate::host::capabilities::Capabilities;
use crate::protocol::{Access, View};

pub fn assume(uid: Option<u32>, view: &View) -> nix::Result<()> {
    let held = Capabilities::held()?;
    let mounts = view.layers.iter().filter(|layer| !layer.public_only).map(|layer| layer.access);
    let accesses = mounts.chain(view.base.layers.first().map(|_| Access::ReadOnly));
    let kept = accesses.map(|access| needed(access, held)).collect::<Capabilities>() & held;
    if let Some(id) = uid {
        match setgroups(&[]) {
            // A user namespace may forbid the call, which is harmless when there is nothing to drop.
            Err(Errno::EPERM) if getgroups()?.is_empty() => {}
            done => done?,
        }
        setresgid(id.into(), id.into(), id.into())?;
        prctl::set_keepcaps(true)?;
        setresuid(id.into(), id.into(), id.into())?;
        prctl::set_keepcaps(false)?;
    }
    kept.keep_only()
}

/// An explicit mount grants what the invoking user can do there, and what is made in it belongs to them.
fn needed(access: Access, held: Capabilities) -> Capabilities {
    match access {
        Access::ReadWrite => Capabilities::DAC_OVERRIDE | Capabilities::CHOWN | Capabilities::FOWNER,
        _ if held.contains(Capabilities::DAC_READ_SEARCH) => Capabilities::DAC_READ_SEARCH,
        // A container's root has only the wider one.
        _ => Capabilities::DAC_OVERRIDE,
    }
}
