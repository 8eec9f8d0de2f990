//! Makes a version 2 cgroup that was delegated to the front usable.
//!
//! A cgroup that holds a process cannot limit the memory of its children. So a front that is alone in its cgroup,
//! as under `systemd-run --scope -p Delegate=yes`, moves into a child of it while it has sandboxes.

use std::fs;
use std::io;
use std::path::Path;

use parking_lot::Mutex;

use super::parents::PARENTS;
use super::{Claim, lists};

/// The child that the front is in, and how many sandboxes need it there.
static ASIDE: Mutex<Option<(Claim, usize)>> = Mutex::new(None);

/// Keeps the front out of its cgroup.
pub struct Vacated(&'static Path);

impl Vacated {
    /// Must come before the supervisor starts, since that is one more process in the cgroup.
    pub fn if_alone() -> Option<Self> {
        // Spares hosts with version 1 the wait for the list of mounts.
        if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
            return None;
        }
        let home = &PARENTS.iter().find(|parent| parent.is_unified())?.path;
        match &mut *ASIDE.lock() {
            Some((_, users)) => *users += 1,
            aside => *aside = Some((step_aside(home).ok()?, 1)),
        }
        Some(Self(home))
    }
}

impl Drop for Vacated {
    fn drop(&mut self) {
        let mut aside = ASIDE.lock();
        let last = aside.take_if(|(_, users)| {
            *users -= 1;
            *users == 0
        });
        if let Some((room, _)) = last {
            step_back(self.0, &room);
        }
    }
}

fn step_aside(home: &Path) -> io::Result<Claim> {
    let offered = fs::read_to_string(home.join("cgroup.controllers"))?;
    let alone = |members: String| members.trim() == std::process::id().to_string();
    if !lists(&offered, "memory") || !alone(fs::read_to_string(home.join("cgroup.procs"))?) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let room = Claim::create(home)?;
    let wanted = if lists(&offered, "pids") { "+memory +pids" } else { "+memory" };
    fs::write(room.path.join("cgroup.procs"), "0")
        .and_then(|()| fs::write(home.join("cgroup.subtree_control"), wanted))
        .inspect_err(|_| step_back(home, &room))?;
    Ok(room)
}

/// Whatever fails here is left to the next start's sweep, or to whoever removes the delegated cgroup.
fn step_back(home: &Path, room: &Claim) {
    _ = fs::write(home.join("cgroup.subtree_control"), "-memory -pids");
    _ = fs::write(home.join("cgroup.procs"), "0");
    _ = fs::remove_dir(&room.path);
}
