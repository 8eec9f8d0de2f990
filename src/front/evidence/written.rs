//! The files that the guest has written, by the names that they have now.

use crate::audit::{Event, FileAccess, PathMap};
use crate::protocol::JobId;

#[derive(Default)]
pub struct Written(PathMap<(i32, JobId)>);

impl Written {
    pub fn add(&mut self, event: &Event) {
        self.0.follow(event);
        let is_opened =
            matches!(event.access, Some(FileAccess::Write | FileAccess::ReadWrite)) && event.succeeded();
        let is_device = |path: &str| {
            path.starts_with("/proc/") || path.starts_with("/dev/") && !path.starts_with("/dev/shm/")
        };
        if let Some(path) = event.path.as_ref().filter(|path| is_opened && !is_device(path.as_str())) {
            self.0.insert(path, (event.pid, event.job));
        }
    }

    /// With the number of those for which there was no room.
    pub fn into_events(self) -> (Vec<Event>, u64) {
        let event = |(path, (pid, job))| Event { pid, job, path: Some(path), ..Event::default() };
        let omitted = self.0.omitted;
        (self.0.into_entries().map(event).collect(), omitted)
    }
}
