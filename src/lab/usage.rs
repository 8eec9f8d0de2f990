//! What runs made use of, and so which parts of a policy they needed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::requests::Requests;
use crate::audit::{Event, EventKind, FileAccess, Text, Verdict};
use crate::kernel::rules::Rules;
use crate::kernel::table::{self, Row};
use crate::policy::{Access, CallRule, Destination, HostPattern, Mount, Policy};
use crate::protocol::is_public;

/// A guest can invent names without end, so only so many of each kind are kept.
const MOST_NAMES: usize = 10_000;

const ALWAYS_THERE: &[&str] = &["/", "/dev", "/etc", "/home", "/home/user", "/tmp", "/usr", "/var", "/work"];

/// Gathers events, as they concern one policy.
pub struct Usage {
    pub policy: Policy,
    /// The `allow` rules, one call each, with whether any call matched.
    pub allowances: Vec<(CallRule, bool)>,
    /// By number. For a call that has a `selector`, the values that it had.
    pub calls: BTreeMap<u64, BTreeSet<u64>>,
    /// Each with whether it was only ever the command itself, which `allow-exec` need not name.
    pub programs: BTreeMap<Vec<u8>, bool>,
    /// By guest path, with whether anything was written there.
    pub mounts: BTreeMap<PathBuf, bool>,
    /// Directories that were touched, and that exist for the sake of a mount inside them.
    ancestors: BTreeSet<PathBuf>,
    /// The `allow-net` rules that were needed, each narrowed to one name or address.
    pub destinations: Vec<Destination>,
    pub requests: Requests,
    pub threaded: bool,
    /// Some process was killed, as those are that outlive the command, and might have done more.
    pub cut_off: bool,
    /// Events were lost, or there were too many names to keep.
    pub incomplete: bool,
    started: bool,
}

/// The argument that picks what a many-purpose call does.
pub fn selector(row: &Row) -> Option<usize> {
    match row.name {
        "socket" | "prctl" => Some(0),
        "ioctl" => Some(1),
        _ => None,
    }
}

impl Usage {
    pub fn of(policy: &Policy) -> Self {
        let mut usage = Self {
            policy: policy.clone(),
            allowances: policy
                .syscalls
                .allow
                .iter()
                .flat_map(CallRule::split)
                .map(|rule| (rule, false))
                .collect(),
            calls: BTreeMap::new(),
            programs: BTreeMap::new(),
            mounts: BTreeMap::new(),
            ancestors: BTreeSet::new(),
            destinations: Vec::new(),
            requests: Requests::default(),
            threaded: false,
            cut_off: false,
            incomplete: false,
            started: false,
        };
        usage.touch(policy.cwd.as_deref().unwrap_or(Path::new("/work")), FileAccess::Inspect);
        usage
    }

    /// The next `execve` will again be the start of a command, which needs no rule.
    pub fn next_run(&mut self) {
        self.started = false;
    }

    pub fn add(&mut self, event: &Event) {
        self.incomplete |= event.kind == EventKind::Dropped;
        self.threaded |= event.tid.is_some();
        self.cut_off |= event.kind == EventKind::Exit && event.signal == Some(libc::SIGKILL);
        let is_start = !self.started && event.access == Some(FileAccess::Execute);
        self.started |= is_start && event.succeeded();
        if !is_start && let Some(row) = event.syscall.as_deref().and_then(table::named) {
            self.add_call(row, &event.args);
        }
        if event.access == Some(FileAccess::Execute) && event.succeeded() {
            self.add_programs(event, is_start);
        }
        let access = event.access.filter(|_| event.verdict == Verdict::Allow).unwrap_or(FileAccess::Inspect);
        event.path.iter().chain(&event.new_path).for_each(|path| self.touch(&path.to_path_buf(), access));
        event.interpreters.iter().for_each(|path| self.touch(&path.to_path_buf(), FileAccess::Execute));
        if event.verdict == Verdict::Allow {
            self.add_destinations(event);
            self.requests.add(event, &self.policy.network);
        }
    }

    fn add_call(&mut self, row: &Row, args: &[u64]) {
        let registers = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        let known = !args.is_empty();
        if known && self.policy.syscalls.decide(row, &registers).is_some() {
            return;
        }
        for (rule, used) in &mut self.allowances {
            *used |= if known { rule.matches(row, &registers) } else { rule.conditions(row).is_some() };
        }
        let values = self.calls.entry(row.number).or_default();
        if let Some(arg) = selector(row).filter(|_| known && values.len() < MOST_NAMES) {
            values.insert(registers[arg] & row.args[arg].kind.significant_bits());
        }
    }

    fn add_programs(&mut self, event: &Event, is_start: bool) {
        // The dynamic linker needs no rule, and one for it would let the guest run anything through it.
        let is_linker =
            |path: &&Text| path.as_str().rsplit('/').next().is_some_and(|name| name.starts_with("ld-"));
        let programs = event.path.iter().chain(event.interpreters.iter().filter(|path| !is_linker(path)));
        self.incomplete |= self.programs.len() >= MOST_NAMES;
        if self.programs.len() < MOST_NAMES {
            programs.for_each(|path| {
                *self.programs.entry(path.to_bytes().into_owned()).or_insert(true) &= is_start
            });
        }
    }

    fn touch(&mut self, path: &Path, access: FileAccess) {
        let holder = self.policy.mounts.iter().filter(|mount| path.starts_with(&mount.guest));
        if let Some(mount) = holder.max_by_key(|mount| mount.guest.as_os_str().len()) {
            *self.mounts.entry(mount.guest.clone()).or_default() |= access.writes();
        }
        let leads_to_mount = self.policy.mounts.iter().any(|mount| mount.guest.starts_with(path));
        if leads_to_mount && !ALWAYS_THERE.iter().any(|directory| path == Path::new(directory)) {
            self.ancestors.insert(path.into());
        }
    }

    fn add_destinations(&mut self, event: &Event) {
        let host = event.host.as_ref().map(Text::as_str);
        let address = event.address.as_ref().and_then(|address| address.as_str().parse::<SocketAddr>().ok());
        for rule in self.policy.network.allow.clone() {
            // A lookup has no port, and tells which one is needed only if the rule has just one.
            let named = host.and_then(|host| match host.rsplit_once(':') {
                Some((name, port)) => {
                    Some((name, port.parse().ok().filter(|port| rule.matches_port(*port))?))
                }
                None => Some((host, rule.port?)),
            });
            let by_name = named
                .filter(|(name, _)| rule.matches_name(name))
                .map(|(name, port)| format!("{name}:{port}"));
            let by_address =
                address.filter(|address| rule.matches_address(*address)).map(|at| at.to_string());
            if let Some(Ok(narrowed)) = by_name.or(by_address).map(|text| text.parse()) {
                self.add_destination(narrowed);
            }
        }
    }

    pub fn add_destination(&mut self, destination: Destination) {
        self.incomplete |= self.destinations.len() >= MOST_NAMES;
        if self.destinations.len() < MOST_NAMES && !self.destinations.contains(&destination) {
            self.destinations.push(destination);
        }
    }

    /// A mount that only shows in a listing is not needed: Python lists a script's directory before every import.
    pub fn needs_mount(&self, mount: &Mount) -> bool {
        let would_vanish = |directory: &PathBuf| {
            mount.guest.starts_with(directory) && !self.mounts.keys().any(|kept| kept.starts_with(directory))
        };
        self.mounts.contains_key(&mount.guest) || self.ancestors.iter().any(would_vanish)
    }

    /// Whether a writable mount could have been read-only.
    pub fn never_wrote(&self, mount: &Mount) -> bool {
        mount.access != Access::ReadOnly && self.mounts.get(&mount.guest) != Some(&true)
    }
}

/// Whether `rules` let a program run. The sandbox is gone by now, so the host's symlinks stand in for its own.
pub fn allows_program(rules: &Rules, path: &[u8]) -> bool {
    let resolve = |stem: &[u8]| {
        Some(Path::new(OsStr::from_bytes(stem)).canonicalize().ok()?.into_os_string().into_vec())
    };
    rules.may_exec_resolving(path, resolve)
}

/// Whether `rule` allows all that `narrow` does.
pub fn includes(rule: &Destination, narrow: &Destination) -> bool {
    rule.port.is_none_or(|port| narrow.port == Some(port))
        && match (&rule.host, &narrow.host) {
            (_, HostPattern::Name(name)) => rule.matches_name(name),
            (HostPattern::Block(wide), HostPattern::Block(block)) => wide.contains(block),
            (HostPattern::Any, HostPattern::Block(block)) => {
                block.prefix_len() == block.max_prefix_len() && is_public(block.addr())
            }
            (wide, host) => wide == host,
        }
}

/// Whether taking a mount away would uncover part of another.
pub fn is_nested(mount: &Mount, mounts: &[Mount]) -> bool {
    mounts.iter().any(|outer| outer.guest != mount.guest && mount.guest.starts_with(&outer.guest))
}

/// Whether a mount's changes are saved or resumed.
pub fn is_saved(mount: &Mount, policy: &Policy) -> bool {
    mount.access == Access::CopyOnWrite
        && [&policy.changes, &policy.resume, &policy.base.snapshot].iter().any(|it| it.is_some())
}
