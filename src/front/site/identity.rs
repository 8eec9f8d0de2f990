//! Who the supervisor and its guest are on the host.

use std::ops::Range;

use nix::sched::CloneFlags;
use nix::unistd::{getegid, geteuid};

use super::claim::random;
use crate::Result;
use crate::error::Context;
use crate::host::capabilities::Capabilities;

/// Ids that neither distributions, systemd nor container managers hand out. The second range is for
/// containers that have only 65,536.
const UNUSED_IDS: [Range<u32>; 2] = [0x7000_0000..0x7f00_0000, 60_706..61_184];

/// What a user namespace shows as the owner of everybody else's files.
const OVERFLOW_ID: u32 = 65_534;

/// What it takes to become another user, hand them a store, kill them and clear up after them.
const TO_CHANGE_USER: Capabilities = Capabilities::SETUID
    .union(Capabilities::SETGID)
    .union(Capabilities::CHOWN)
    .union(Capabilities::KILL)
    .union(Capabilities::DAC_OVERRIDE);

pub struct Identity {
    caller: (u32, u32),
    pub sandbox_uid: Option<u32>,
}

impl Identity {
    pub fn choose() -> Result<Self> {
        let caller = (geteuid().as_raw(), getegid().as_raw());
        let may_change = caller.0 == 0
            && Capabilities::held().context("cannot read capabilities")?.contains(TO_CHANGE_USER);
        Ok(Self { caller, sandbox_uid: may_change.then(unused_id).flatten() })
    }

    pub fn is_root(&self) -> bool {
        self.caller.0 == 0
    }

    /// Root needs no user namespace, and inside one would lose its rights over the mounts.
    pub fn namespaces(&self) -> CloneFlags {
        let mut flags = CloneFlags::CLONE_NEWPID
            | CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWIPC
            | CloneFlags::CLONE_NEWUTS;
        flags.set(CloneFlags::CLONE_NEWUSER, !self.is_root());
        flags
    }

    /// The ids that the user namespace maps, if there is one.
    pub fn to_map(&self) -> Option<(u32, u32)> {
        (!self.is_root()).then_some(self.caller)
    }

    /// Inside a user namespace, `nobody` takes another number, or every file would look like its own.
    pub fn owner(&self, in_namespaces: bool) -> (u32, u32) {
        let inside = |id| if in_namespaces && !self.is_root() && id == OVERFLOW_ID { id - 1 } else { id };
        (inside(self.caller.0), inside(self.caller.1))
    }
}

/// A random id, so that sandboxes share none of the kernel's per-user quotas.
fn unused_id() -> Option<u32> {
    let maps = ["/proc/self/uid_map", "/proc/self/gid_map"].map(|path| std::fs::read_to_string(path).ok());
    let draw = random() as u32;
    UNUSED_IDS
        .iter()
        .map(|ids| ids.start + draw % (ids.end - ids.start))
        // A kernel without user namespaces has no maps, and every id.
        .find(|&id| maps.iter().flatten().all(|map| is_mapped(map, id)))
}

fn is_mapped(map: &str, id: u32) -> bool {
    map.lines().any(|line| {
        let fields: Vec<u64> = line.split_whitespace().filter_map(|field| field.parse().ok()).collect();
        matches!(fields[..], [first, _, count] if (first..first + count).contains(&id.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ids_inside_the_map_count() {
        let rootless = "         0       1000          1\n         1     100000      65536\n";
        assert!(is_mapped(rootless, 60_706));
        assert!(!is_mapped(rootless, 65_537));
        assert!(is_mapped("0 0 4294967295\n", 0x7000_0000));
        assert!(!is_mapped("0 1000 1\n", 60_706));
    }

    #[test]
    fn nobody_is_told_apart_from_unmapped_owners() {
        let nobody = Identity { caller: (OVERFLOW_ID, 100), sandbox_uid: None };
        assert_eq!(nobody.owner(true), (65_533, 100));
        assert_eq!(nobody.owner(false), (65_534, 100));
    }
}
