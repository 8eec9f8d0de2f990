//! Gives up root, but for the rights over files that the mounts need.

use crate::host::capabilities::Capabilities;
use crate::protocol::{Access, View};

pub fn assume(uid: Option<u32>, view: &View) -> nix::Result<()> {
    let held = Capabilities::held()?;
    let mounts = view.layers.iter().filter(|layer| !layer.public_only).map(|layer| layer.access);
    let accesses = mounts.chain(view.base.layers.first().map(|_| Access::ReadOnly));
    let kept = accesses.map(|access| needed(access, held)).collect::<Capabilities>() & held;
    kept.keep_as(uid)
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
