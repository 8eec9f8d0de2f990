//! Where each file that the guest wrote came from, so that running it can be judged.

use super::places;
use super::processes::{Process, Processes};
use super::tools::Role;
use crate::audit::{Event, FileAccess, PathMap, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Compiled,
    /// By a package manager, from an archive, or as a step of a build.
    Installed,
    Dropped,
}

#[derive(Clone, Copy)]
pub struct Writing {
    pub origin: Origin,
    pub pid: i32,
    pub time_ns: u64,
}

#[derive(Default)]
pub struct Origins {
    pub files: PathMap<Writing>,
    /// Something other than a package manager has been outside, so an archive may have come from there.
    has_downloaded: bool,
}

impl Origins {
    pub fn add(&mut self, event: &Event, processes: &mut Processes) {
        self.files.follow(event);
        let Some(process) = processes.living(event.pid) else { return };
        let is_outside = event.destination().is_some() && event.rule.is_some();
        let is_fetcher = process.role() == Some(Role::PackageManager) || process.facts.names[0] == "git";
        self.has_downloaded |= is_outside && !is_fetcher;
        let Some(path) = event.path.as_ref().filter(|_| event.succeeded()) else { return };
        match event.access {
            Some(FileAccess::Read) => process.facts.last_read = self.files.get(path).map(|it| it.origin),
            Some(FileAccess::Write | FileAccess::ReadWrite) => {
                let origin = self.origin(process, path.as_str());
                self.files.insert(path, Writing { origin, pid: event.pid, time_ns: event.time_ns });
            }
            _ => {}
        }
    }

    fn origin(&self, writer: &Process, path: &str) -> Origin {
        match (writer.role(), writer.facts.last_read) {
            (Some(Role::Compiler), _) => Origin::Compiled,
            (Some(Role::Copier), Some(origin)) => origin,
            (Some(Role::PackageManager), _) => Origin::Installed,
            (Some(Role::Archiver), _) if !self.has_downloaded => Origin::Installed,
            _ if writer.facts.is_in_build && !self.has_downloaded && !places::is_out_of_the_way(path) => {
                Origin::Installed
            }
            _ => Origin::Dropped,
        }
    }

    /// The file of an exec that was written in this run: the script if there is one, or else the program.
    pub fn of_exec<'a>(&self, exec: &'a Event) -> Option<(&'a Text, Writing)> {
        let files = exec.script.iter().chain(&exec.path).filter(|_| exec.access == Some(FileAccess::Execute));
        let written = files.filter_map(|path| match self.files.get(path) {
            Some(writing) => Some((path, *writing)),
            // No open is recorded for these, and the process that runs one is taken to have filled it.
            None if places::is_nameless(path.as_str()) => {
                let time_ns = exec.time_ns.saturating_sub(1);
                Some((path, Writing { origin: Origin::Dropped, pid: exec.pid, time_ns }))
            }
            None => None,
        });
        written.min_by_key(|(_, writing)| writing.origin != Origin::Dropped)
    }
}
