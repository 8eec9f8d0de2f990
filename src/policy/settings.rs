//! The settings that are both flags of `run` and keys of a policy file, under the same names.

use std::path::{Path, PathBuf, absolute};

use clap::Args;
use serde::Deserialize;

use super::text::Parsed;
use super::values::{Allowance, Choice, Count, HidePattern, ProgramPattern, Variable};
use super::{
    Access, CallRule, Destination, Fallback, Fault, Mount, Net, OnDeny, Policy, Publish, Size, Time, Trap,
    User, Walls, mount,
};
use crate::audit::Level;
use crate::{Error, Result};

const FILES: &str = "Files";
const GUEST: &str = "The guest";
const LIMITS: &str = "Limits";
const NETWORK: &str = "Network";
const SYSCALLS: &str = "Syscalls";
const AUDIT: &str = "Audit";

#[derive(Args, Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Show a file or folder, read-only; a relative HOST appears under /work
    #[arg(long, value_name = "HOST[:GUEST]", help_heading = FILES)]
    ro: Vec<PathBuf>,
    /// Show a file or folder; writes stay in the sandbox
    #[arg(long, value_name = "HOST[:GUEST]", help_heading = FILES)]
    cow: Vec<PathBuf>,
    /// Show a file or folder; writes reach the host
    #[arg(long, value_name = "HOST[:GUEST]", help_heading = FILES)]
    rw: Vec<PathBuf>,
    /// Show a program from outside the default view with what it needs, and put it on PATH
    #[arg(long, value_name = "PROGRAM", help_heading = FILES)]
    tool: Vec<PathBuf>,
    /// Copy what the guest leaves in /out to DIR
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    out: Option<PathBuf>,
    /// Matching guest paths do not exist; a bare name matches at any depth
    #[arg(long, value_name = "GLOB", help_heading = FILES)]
    hide: Vec<Parsed<HidePattern>>,
    /// Use an unpacked image, copy-on-write, instead of the default view
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    rootfs: Option<PathBuf>,
    /// Save what was written to --cow mounts
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    changes: Option<PathBuf>,
    /// Start from saved changes
    #[arg(long, value_name = "DIR", help_heading = FILES)]
    resume: Option<PathBuf>,

    /// The working directory [default: /work]
    #[arg(long, value_name = "PATH", help_heading = GUEST)]
    cwd: Option<PathBuf>,
    /// Set a variable, or pass on the host's
    #[arg(long, value_name = "NAME[=VALUE]", help_heading = GUEST)]
    env: Vec<Parsed<Variable>>,
    /// Pass on a variable whose value never shows in a log, report or policy
    #[arg(long, value_name = "NAME", help_heading = GUEST)]
    secret: Vec<String>,
    /// The virtual user; 0 is a virtual root [default: 1000:1000]
    #[arg(long, value_name = "UID[:GID]", help_heading = GUEST)]
    user: Option<Parsed<User>>,

    /// End the run after this long, such as 500ms, 30s or 2m
    #[arg(long, value_name = "TIME", help_heading = LIMITS)]
    timeout: Option<Time>,
    /// End the run after this much processor time
    #[arg(long, value_name = "TIME", help_heading = LIMITS)]
    cpu_time: Option<Time>,
    /// End the run after this much output, both streams together
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    max_output: Option<Size>,
    /// How many processors the guest runs on
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    cpus: Option<Parsed<Count>>,
    /// Resident memory, such as 256M or 1.5G [default: 2G]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory: Option<Size>,
    /// Space for the files that the guest writes [default: 1G]
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    disk: Option<Size>,
    /// Processes and threads at one time [default: 512]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    pids: Option<Parsed<Count>>,

    /// A private loopback interface, or no IP sockets at all [default: loopback]
    #[arg(long, value_name = "none|loopback", help_heading = NETWORK)]
    net: Option<Parsed<Choice<Net>>>,
    /// Allow TCP to a name, *.name, address or CIDR block
    #[arg(long, value_name = "HOST:PORT", help_heading = NETWORK)]
    allow_net: Vec<Destination>,
    /// Let the host reach a listener of the guest's
    #[arg(long, value_name = "[ADDR:]PORT:GUESTPORT", help_heading = NETWORK)]
    publish: Vec<Publish>,
    /// Bytes a second
    #[arg(long, value_name = "SIZE", help_heading = NETWORK)]
    net_rate: Option<Size>,
    /// Bytes in all
    #[arg(long, value_name = "SIZE", help_heading = NETWORK)]
    net_bytes: Option<Size>,
    /// Connections in all
    #[arg(long, value_name = "N", help_heading = NETWORK)]
    net_connections: Option<Parsed<u64>>,

    /// Execute only the command itself and programs whose resolved path matches
    #[arg(long, value_name = "GLOB", help_heading = SYSCALLS)]
    allow_exec: Vec<Parsed<ProgramPattern>>,
    /// Refuse syscalls or @groups, with EPERM unless given; `if CONDITION` may follow
    #[arg(long, value_name = "SYSCALL[,...][=ERRNO]", help_heading = SYSCALLS)]
    deny: Vec<CallRule>,
    /// What becomes of a syscall that no rule names [default: allow]
    #[arg(long, value_name = "allow|deny[=ERRNO]", help_heading = SYSCALLS)]
    default: Option<Fallback>,
    /// Exempt syscalls or @groups from --default deny
    #[arg(long, value_name = "SYSCALL[,...]", help_heading = SYSCALLS)]
    allow: Vec<Parsed<Allowance>>,
    /// Make calls fail: SYSCALL=ERRNO[,nth=N][,rate=P][,path=GLOB]
    #[arg(long, value_name = "FAULT", help_heading = SYSCALLS)]
    fault: Vec<Fault>,
    /// Fixes which calls a fault's rate picks [default: 0]
    #[arg(long, value_name = "N", help_heading = SYSCALLS)]
    seed: Option<Parsed<u64>>,
    /// Whether a denial fails the call or ends the run [default: errno]
    #[arg(long, value_name = "errno|kill", help_heading = SYSCALLS)]
    on_deny: Option<Parsed<Choice<OnDeny>>>,
    /// `all` sends the direct calls through the supervisor too [default: named]
    #[arg(long, value_name = "named|all", help_heading = SYSCALLS)]
    trap: Option<Parsed<Choice<Trap>>>,
    /// The outer walls, namespaces and Landlock [default: auto]
    #[arg(long, value_name = "auto|none|required", help_heading = SYSCALLS)]
    walls: Option<Parsed<Choice<Walls>>>,

    /// Log what the guest does and tries to FILE, as JSON Lines
    #[arg(long, value_name = "FILE", help_heading = AUDIT)]
    audit: Option<PathBuf>,
    /// How much is logged: denials, failures, access, calls or trace [default: access; with --trap all, calls]
    #[arg(long, value_name = "LEVEL", help_heading = AUDIT)]
    audit_level: Option<Parsed<Choice<Level>>>,
    /// Cap the log; events that do not fit are counted [default: 256M]
    #[arg(long, value_name = "SIZE", help_heading = AUDIT)]
    audit_max: Option<Size>,
}

impl Settings {
    /// Extends the policy's lists and overrides its values. Relative host paths start from `base`.
    ///
    /// The result may still contradict itself: see `Policy::validate`.
    pub fn apply(mut self, policy: &mut Policy, base: &Path) -> Result<()> {
        self.apply_files(policy, base)?;
        self.apply_limits(policy)?;

        policy.cwd = self.cwd.as_deref().map(mount::guest_path).or(policy.cwd.take());
        for Parsed(Variable(name, value)) in self.env {
            policy.set_variable(name, value);
        }
        policy.secrets.extend(self.secret);
        set(&mut policy.user, self.user.map(|user| user.0));

        set(&mut policy.network.mode, self.net.map(|net| net.0.0));
        policy.network.allow.extend(self.allow_net);
        policy.network.publish.extend(self.publish);

        policy.allow_exec.extend(self.allow_exec.into_iter().map(|pattern| pattern.0.0));
        policy.syscalls.deny.extend(self.deny);
        policy.syscalls.allow.extend(self.allow.into_iter().map(|rule| rule.0.0));
        set(&mut policy.syscalls.default, self.default);
        policy.faults.extend(self.fault);
        set(&mut policy.seed, self.seed.map(|seed| seed.0));
        set(&mut policy.on_deny, self.on_deny.map(|choice| choice.0.0));
        set(&mut policy.trap, self.trap.map(|choice| choice.0.0));
        set(&mut policy.walls, self.walls.map(|choice| choice.0.0));

        set(&mut policy.account.log, self.audit.map(|file| base.join(file)));
        set(&mut policy.account.level, self.audit_level.map(|choice| choice.0.0));
        set(&mut policy.account.max_bytes, self.audit_max.map(|size| size.0));
        Ok(())
    }

    fn apply_files(&mut self, policy: &mut Policy, base: &Path) -> Result<()> {
        let earlier = policy.mounts.clone();
        let lists =
            [(&self.ro, Access::ReadOnly), (&self.cow, Access::CopyOnWrite), (&self.rw, Access::ReadWrite)];
        for (spec, access) in
            lists.iter().flat_map(|(specs, access)| specs.iter().map(|spec| (spec, *access)))
        {
            let mount = Mount::parse(spec, access, base)?;
            let repeats = |other: &Mount| {
                (&other.guest, other.access) == (&mount.guest, access)
                    && absolute(&other.host).ok() == absolute(&mount.host).ok()
            };
            if !earlier.iter().any(repeats) {
                policy.mounts.push(mount);
            }
        }
        // A bare name is looked up on the PATH.
        let is_path = |tool: &PathBuf| tool.components().count() > 1;
        policy
            .tools
            .extend(self.tool.drain(..).map(|tool| if is_path(&tool) { base.join(tool) } else { tool }));
        policy.hide.extend(self.hide.drain(..).map(|pattern| pattern.0.0));
        for (folder, given) in [
            (&mut policy.out, &self.out),
            (&mut policy.rootfs, &self.rootfs),
            (&mut policy.changes, &self.changes),
            (&mut policy.resume, &self.resume),
        ] {
            set(folder, given.as_ref().map(|given| base.join(given)));
        }
        Ok(())
    }

    fn apply_limits(&mut self, policy: &mut Policy) -> Result<()> {
        if [self.memory, self.net_rate].contains(&Some(Size(0))) {
            return Err(Error::new("`memory` and `net-rate` must be more than 0"));
        }
        let Policy { limits, network, .. } = policy;
        set(&mut limits.timeout, self.timeout.map(|time| time.0));
        set(&mut limits.cpu_time, self.cpu_time.map(|time| time.0));
        set(&mut limits.max_output, self.max_output.map(|size| size.0));
        set(&mut limits.cpus, self.cpus.take().map(|count| count.0.0));
        set(&mut limits.memory, self.memory.map(|size| size.0));
        set(&mut limits.disk, self.disk.map(|size| size.0));
        set(&mut limits.pids, self.pids.take().map(|count| count.0.0));
        set(&mut network.rate, self.net_rate.map(|size| size.0));
        set(&mut network.bytes, self.net_bytes.map(|size| size.0));
        set(&mut network.connections, self.net_connections.take().map(|count| count.0));
        Ok(())
    }
}

fn set<T>(setting: &mut T, given: Option<impl Into<T>>) {
    if let Some(value) = given {
        *setting = value.into();
    }
}
