//! What a policy allows and an audited run never used.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use super::usage::{Usage, allows_program, includes};
use crate::Result;
use crate::audit::{Level, LogReader};
use crate::kernel::table::{self, Row};
use crate::policy::{Fallback, Policy, Syscalls};

#[derive(Default, Serialize)]
pub struct Unused {
    /// Rules or names, by group.
    pub syscalls: BTreeMap<&'static str, Vec<String>>,
    pub programs: Vec<String>,
    pub mounts: Vec<String>,
    /// Writable mounts that were only read.
    pub unwritten: Vec<String>,
    pub destinations: Vec<String>,
    /// What the log cannot tell.
    pub caveats: Vec<&'static str>,
}

pub fn find(policy: &Policy, log: &Path) -> Result<Unused> {
    let mut reader = LogReader::open(log)?;
    let mut usage = Usage::of(policy);
    for event in reader.by_ref() {
        usage.add(&event?);
    }
    let mut unused = Unused::default();
    let (level, trapped_all) = (reader.header().level, reader.header().policy["trap"] == "all");
    if usage.incomplete || reader.result().is_none() || reader.runs().cut_short > 0 {
        unused.caveats.push("the log is incomplete, so the run may have used more");
    }
    if level >= Level::Access {
        unused.add_resources(&usage)?;
    }
    if level >= Level::Calls {
        unused.add_calls(&usage, |row| trapped_all || !row.may_be_direct());
    }
    if level < Level::Calls || !trapped_all {
        unused
            .caveats
            .push("the log lacks calls; to judge every rule, record it with --trap all --audit-level calls");
    }
    Ok(unused)
}

impl Unused {
    fn add_calls(&mut self, usage: &Usage, is_logged: impl Fn(&Row) -> bool) {
        let rules = &usage.policy.syscalls;
        let idle: Vec<(&Row, String)> = if rules.default == Fallback::Allow {
            let rows = table::ROWS.iter().filter(|row| !usage.calls.contains_key(&row.number));
            rows.map(|row| (row, row.name.into())).collect()
        } else {
            let rules = usage.allowances.iter().filter(|(_, used)| !used);
            rules.filter_map(|(rule, _)| Some((rule.rows().next()?, rule.to_string()))).collect()
        };
        for (row, rule) in idle {
            if is_logged(row) && rules.may_allow(row) && !Syscalls::is_implied(row) {
                self.syscalls.entry(row.group).or_default().push(rule);
            }
        }
    }

    fn add_resources(&mut self, usage: &Usage) -> Result<()> {
        for pattern in &usage.policy.allow_exec {
            let rules = Policy::new().allow_exec(pattern).to_rules()?;
            if !usage.programs.keys().any(|path| allows_program(&rules, path)) {
                self.programs.push(pattern.clone());
            }
        }
        for mount in &usage.policy.mounts {
            if !usage.needs_mount(mount) {
                self.mounts.push(mount.to_string());
            } else if usage.never_wrote(mount) {
                self.unwritten.push(mount.to_string());
            }
        }
        let idle = |rule: &&_| !usage.destinations.iter().any(|used| includes(rule, used));
        self.destinations = usage.policy.network.allow.iter().filter(idle).map(ToString::to_string).collect();
        let idle = usage.policy.network.allow_http.iter().filter(|rule| !usage.requests.was_used(rule));
        self.destinations.extend(idle.map(ToString::to_string));
        Ok(())
    }

    /// Each kind of thing that went unused, with its members.
    pub fn lists(&self) -> Vec<(String, &[String])> {
        let resources = [
            ("mounts", &self.mounts),
            ("writing to", &self.unwritten),
            ("programs", &self.programs),
            ("destinations", &self.destinations),
        ];
        let calls = self.syscalls.iter().map(|(group, rules)| (format!("@{group}"), &rules[..]));
        let resources = resources.into_iter().map(|(what, items)| (what.into(), &items[..]));
        resources.chain(calls).filter(|(_, items)| !items.is_empty()).collect()
    }
}
