//! The process tree.

use std::collections::HashMap;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::origins::Origin;
use super::tools::{self, Role};
use crate::audit::{Event, EventKind, FileAccess, Text, shell_word};

const MAX_BYTES: usize = 8 << 20;
/// How many ancestors are named, or looked at.
const MAX_ANCESTORS: usize = 16;
const MAX_COMMAND: usize = 200;

#[derive(Default)]
pub struct Processes {
    /// In order of birth, so that a parent comes before its children.
    list: Vec<Process>,
    /// Pids are reused: these are each one's holders, in order.
    by_pid: HashMap<i32, Vec<usize>>,
    bytes: usize,
    pub omitted: u64,
}

#[derive(Default, Serialize)]
pub struct Process {
    pub pid: i32,
    parent: Option<i32>,
    pub start_ns: u64,
    pub end_ns: Option<u64>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// What it executed, in order. Empty if it went on running its parent's program.
    pub programs: Vec<Program>,
    /// The last program that it failed to execute, unless it then executed another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_exec: Option<FailedExec>,
    /// How many ancestors it has.
    pub depth: usize,
    #[serde(skip)]
    pub facts: Facts,
}

/// What findings need to know of a process.
#[derive(Default)]
pub struct Facts {
    parent: Option<usize>,
    pub children: Vec<usize>,
    /// As [`tools::names_of`] gives them. Empty if the name cannot be believed.
    pub names: [String; 2],
    /// It or an ancestor has run a build tool.
    pub is_in_build: bool,
    /// Where the file that it read last came from.
    pub last_read: Option<Origin>,
    /// When it was last seen to do anything.
    pub last_ns: u64,
    /// The event of its end, and the processor time in that.
    pub exit: Option<(u64, Option<u64>)>,
    /// Another process has sent it SIGKILL.
    pub was_killed: bool,
}

#[derive(Serialize)]
pub struct Program {
    path: Option<Text>,
    pub argv: Vec<Text>,
    #[serde(skip)]
    start_ns: u64,
}

#[derive(Serialize)]
pub struct FailedExec {
    pub path: Text,
    pub errno: String,
}

/// A process as findings name it.
#[derive(Clone, Serialize)]
pub struct Named {
    pub pid: i32,
    pub command: String,
}

/// A process, and then its parent, and so on.
#[derive(Clone, Serialize)]
pub struct Lineage {
    #[serde(flatten)]
    pub own: Named,
    pub ancestry: Vec<Named>,
}

impl Process {
    pub fn role(&self) -> Option<Role> {
        tools::role_of(&self.facts.names[0])
    }
}

impl Processes {
    /// For an exec, `origin` is where the program came from if it was written in this run.
    pub fn add(&mut self, event: &Event, origin: Option<Origin>) {
        match event.kind {
            EventKind::Spawn => self.spawn(event),
            EventKind::Exit => {
                if let Some(process) = self.living(event.pid) {
                    (process.exit_code, process.signal) = (event.exit_code, event.signal);
                    (process.end_ns, process.facts.exit) =
                        (Some(event.time_ns), Some((event.seq, event.cpu_ms)));
                }
                return;
            }
            EventKind::Call if !event.argv.is_empty() && event.succeeded() => self.execute(event, origin),
            EventKind::Call if event.access == Some(FileAccess::Execute) => self.fail_to_execute(event),
            EventKind::Call if event.signal == Some(libc::SIGKILL) && event.succeeded() => {
                // A group is taken to be its leader.
                let target = event.target.and_then(i32::checked_abs).and_then(|pid| self.latest(pid));
                target.into_iter().for_each(|process| process.facts.was_killed = true);
            }
            _ => {}
        }
        if let Some(process) = self.living(event.pid).filter(|_| event.kind != EventKind::Connection) {
            process.facts.last_ns = process.facts.last_ns.max(event.time_ns);
        }
    }

    fn latest(&mut self, pid: i32) -> Option<&mut Process> {
        Some(&mut self.list[*self.by_pid.get(&pid)?.last()?])
    }

    pub fn living(&mut self, pid: i32) -> Option<&mut Process> {
        self.latest(pid).filter(|process| process.end_ns.is_none())
    }

    /// The one that had `pid` at that time, or last before it.
    pub fn at(&self, pid: i32, time_ns: u64) -> Option<&Process> {
        let holders = self.by_pid.get(&pid)?;
        let count = holders.partition_point(|&index| self.list[index].start_ns <= time_ns);
        Some(&self.list[holders[count.saturating_sub(1)]])
    }

    fn spawn(&mut self, event: &Event) {
        if self.bytes >= MAX_BYTES {
            self.omitted += 1;
            return;
        }
        self.bytes += size_of::<Process>();
        let (index, pid, start_ns) = (self.list.len(), event.pid, event.time_ns);
        let mut process = Process { pid, parent: event.parent, start_ns, ..Process::default() };
        if let Some(&at) = event.parent.and_then(|pid| self.by_pid.get(&pid)?.last()) {
            let parent = &mut self.list[at];
            parent.facts.children.push(index);
            let Facts { names, is_in_build, .. } = &parent.facts;
            process.facts = Facts {
                parent: Some(at),
                names: names.clone(),
                is_in_build: *is_in_build,
                ..Facts::default()
            };
            process.depth = parent.depth + 1;
        }
        self.list.push(process);
        self.by_pid.entry(pid).or_default().push(index);
    }

    fn execute(&mut self, event: &Event, origin: Option<Origin>) {
        if self.bytes >= MAX_BYTES {
            // It must not keep the role of the program before.
            return self
                .living(event.pid)
                .into_iter()
                .for_each(|process| process.facts.names = Default::default());
        }
        if self.living(event.pid).is_none() {
            self.spawn(event);
        }
        let texts = event.argv.iter().chain(&event.path);
        self.bytes += texts.map(|text| size_of::<Text>() + text.as_str().len()).sum::<usize>();
        let Some(process) = self.living(event.pid) else { return };
        process.programs.push(Program {
            path: event.path.clone(),
            argv: event.argv.clone(),
            start_ns: event.time_ns,
        });
        process.failed_exec = None;
        let mut names = tools::names_of(event);
        // It runs pip through `python -c`.
        if process.facts.names[0] == "ensurepip" && names[0] == "python" {
            names[0] = "pip".into();
        }
        // A package may bring a compiler, and a virtualenv has its pip. Nothing else that was just written is a tool.
        let is_expected = names[0] == "pip" || tools::role_of(&names[0]) != Some(Role::PackageManager);
        if origin.is_some_and(|origin| origin == Origin::Dropped || !is_expected) {
            names = Default::default();
        }
        process.facts.names = names;
        process.facts.is_in_build |= process.role() == Some(Role::Build);
    }

    fn fail_to_execute(&mut self, event: &Event) {
        let (Some(path), Some(errno), true) = (&event.path, &event.errno, self.bytes < MAX_BYTES) else {
            return;
        };
        let Some(process) = self.living(event.pid) else { return };
        let failure = FailedExec {
            path: format!("{:.MAX_COMMAND$}", path.as_str()).as_str().into(),
            errno: format!("{errno:.20}"),
        };
        if process.failed_exec.replace(failure).is_none() {
            self.bytes += MAX_COMMAND;
        }
    }

    /// False only if no process of the run can have had this pid.
    pub fn may_include(&self, pid: i32) -> bool {
        self.omitted > 0 || self.by_pid.contains_key(&pid)
    }

    /// The process, its parent, and so on for a while.
    pub fn upwards<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        std::iter::successors(Some(process), |it| Some(&self.list[it.facts.parent?])).take(MAX_ANCESTORS + 1)
    }

    pub fn children<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        process.facts.children.iter().map(|&child| &self.list[child])
    }

    /// Each with the program that it ran at that time. A copy of its parent runs the parent's.
    pub fn lineage(&self, pid: i32, time_ns: u64) -> Option<Lineage> {
        let mut named = Vec::new();
        let upwards: Vec<_> = self.upwards(self.at(pid, time_ns)?).collect();
        for (index, process) in upwards.iter().enumerate() {
            let until = index.checked_sub(1).map_or(time_ns, |child| upwards[child].start_ns);
            let program = upwards[index..]
                .iter()
                .find_map(|it| it.programs.iter().rfind(|program| program.start_ns <= until));
            let command = program
                .or(process.programs.first())
                .map(|program| in_brief(&program.argv))
                .unwrap_or_default();
            named.push(Named { pid: process.pid, command });
        }
        Some(Lineage { own: named.remove(0), ancestry: named })
    }

    /// Every process, each followed by its descendants.
    pub fn in_tree_order(&self) -> Vec<&Process> {
        let mut ordered = Vec::with_capacity(self.list.len());
        let mut pending: Vec<&Process> =
            self.list.iter().rev().filter(|process| process.depth == 0).collect();
        while let Some(process) = pending.pop() {
            ordered.push(process);
            pending.extend(process.facts.children.iter().rev().map(|&child| &self.list[child]));
        }
        ordered
    }
}

/// As a shell would read it, and safe for a terminal.
pub fn command_line(argv: &[Text]) -> String {
    argv.iter().map(|word| shell_word(&word.to_bytes())).collect::<Vec<_>>().join(" ")
}

/// The same, without the program's directory, and with only the start of what is long.
pub fn in_brief(argv: &[Text]) -> String {
    const MAX_WORD: usize = 80;
    let word = |(index, word): (usize, &Text)| {
        let whole =
            if index == 0 { word.as_str().rsplit('/').next().unwrap_or_default() } else { word.as_str() };
        let start = format!("{:.MAX_WORD$}", whole.trim_start().lines().next().unwrap_or_default());
        Text::from(if start == whole { start } else { start + "…" }.as_str())
    };
    format!(
        "{:.MAX_COMMAND$}",
        command_line(&Vec::from_iter(argv.iter().take(MAX_COMMAND).enumerate().map(word)))
    )
}

impl Serialize for Processes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut processes = serializer.serialize_struct("Processes", 2)?;
        processes.serialize_field("items", &self.in_tree_order())?;
        processes.serialize_field("omitted", &self.omitted)?;
        processes.end()
    }
}
