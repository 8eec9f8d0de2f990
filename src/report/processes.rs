//! The process tree.

use std::collections::HashMap;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::audit::{Event, EventKind, Text};

const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Processes {
    /// In order of birth, so that a parent comes before its children.
    list: Vec<Process>,
    /// Pids are reused: this is each one's latest holder.
    by_pid: HashMap<i32, usize>,
    bytes: usize,
    pub omitted: u64,
}

#[derive(Default, Serialize)]
pub struct Process {
    pub pid: i32,
    parent: Option<i32>,
    start_ns: u64,
    end_ns: Option<u64>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// What it executed, in order. Empty if it went on running its parent's program.
    pub programs: Vec<Program>,
    #[serde(skip)]
    children: Vec<usize>,
    /// How many ancestors it has.
    pub depth: usize,
}

#[derive(Serialize)]
pub struct Program {
    path: Option<Text>,
    pub argv: Vec<Text>,
}

impl Processes {
    pub fn add(&mut self, event: &Event) {
        match event.kind {
            EventKind::Spawn => self.spawn(event),
            EventKind::Exit => {
                if let Some(process) = self.living(event.pid) {
                    (process.exit_code, process.signal) = (event.exit_code, event.signal);
                    process.end_ns = Some(event.time_ns);
                }
            }
            EventKind::Call if !event.argv.is_empty() && event.succeeded() => self.execute(event),
            _ => {}
        }
    }

    fn living(&mut self, pid: i32) -> Option<&mut Process> {
        self.by_pid.get(&pid).map(|&index| &mut self.list[index]).filter(|process| process.end_ns.is_none())
    }

    fn spawn(&mut self, event: &Event) {
        if self.bytes >= MAX_BYTES {
            self.omitted += 1;
            return;
        }
        self.bytes += size_of::<Process>();
        let (index, mut depth) = (self.list.len(), 0);
        if let Some(&parent) = event.parent.and_then(|pid| self.by_pid.get(&pid)) {
            self.list[parent].children.push(index);
            depth = self.list[parent].depth + 1;
        }
        let (pid, parent, start_ns) = (event.pid, event.parent, event.time_ns);
        self.list.push(Process { pid, parent, start_ns, depth, ..Process::default() });
        self.by_pid.insert(pid, index);
    }

    fn execute(&mut self, event: &Event) {
        if self.bytes >= MAX_BYTES {
            return;
        }
        if self.living(event.pid).is_none() {
            self.spawn(event);
        }
        let texts = event.argv.iter().chain(&event.path);
        self.bytes += texts.map(|text| size_of::<Text>() + text.as_str().len()).sum::<usize>();
        if let Some(process) = self.living(event.pid) {
            process.programs.push(Program { path: event.path.clone(), argv: event.argv.clone() });
        }
    }

    /// False only if no process of the run can have had this pid.
    pub fn may_include(&self, pid: i32) -> bool {
        self.omitted > 0 || self.by_pid.contains_key(&pid)
    }

    /// Every process, each followed by its descendants.
    pub fn in_tree_order(&self) -> Vec<&Process> {
        let mut ordered = Vec::with_capacity(self.list.len());
        let mut pending: Vec<&Process> =
            self.list.iter().rev().filter(|process| process.depth == 0).collect();
        while let Some(process) = pending.pop() {
            ordered.push(process);
            pending.extend(process.children.iter().rev().map(|&child| &self.list[child]));
        }
        ordered
    }
}

impl Serialize for Processes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut processes = serializer.serialize_struct("Processes", 2)?;
        processes.serialize_field("items", &self.in_tree_order())?;
        processes.serialize_field("omitted", &self.omitted)?;
        processes.end()
    }
}
