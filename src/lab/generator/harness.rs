//! Runs a sequence of calls in a sandbox, among canaries.

use std::sync::mpsc;
use std::time::Duration;

use super::call::Call;
use super::canaries::Canaries;
use super::program::{Expect, Program};
use crate::audit::{Event, Level, Verdict};
use crate::error::Context;
use crate::kernel::abi::{Cause, Fail};
use crate::kernel::table::{self, Route};
use crate::policy::{Policy, Syscalls, Trap};
use crate::{Error, Outcome, Result, Sandbox};

/// Random calls may well block. The sequence is then judged as far as it got.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Harness {
    pub policy: Policy,
    pub canaries: Canaries,
    /// A seccomp filter around fumehood, such as a container's, may refuse a call before the sandbox sees it.
    pub is_filtered: bool,
}

/// What a sequence showed.
#[derive(PartialEq)]
pub enum Check {
    Passed,
    /// Nothing was wrong up to where it blocked or was killed.
    CutShort,
    Verdict(String),
    Canary(&'static str),
    Supervisor(String),
}

/// What became of a sequence's last call.
#[derive(PartialEq)]
pub enum Attempt {
    Succeeded,
    Failed,
    /// By a `deny` rule, rather than by the default.
    Denied,
}

impl Harness {
    /// Only the syscall rules, the user and `net` are taken over: nothing of the user's is within reach.
    pub fn new(given: &Policy) -> Result<Self> {
        let canaries = Canaries::new().context("cannot set up the canaries")?;
        let mut policy = Policy::new().read_only(canaries.path("shown"), "/fuzz").net(given.network.mode);
        (policy.syscalls, policy.user, policy.trap) = (given.syscalls.clone(), given.user, given.trap);
        let status = std::fs::read_to_string("/proc/self/status").context("cannot read /proc/self/status")?;
        let is_filtered = status.lines().any(|line| line == "Seccomp:\t2");
        let harness = Self { policy: policy.memory(256 << 20).disk(64 << 20), canaries, is_filtered };
        let outcome = harness.run(harness.policy.clone(), Program::default())?;
        if outcome != Outcome::Exited(0) {
            return Err(Error::new("under this policy even an empty program cannot exit")
                .mend("allow exit or exit_group"));
        }
        Ok(harness)
    }

    /// An error means that the sandbox itself failed.
    pub fn run(&self, policy: Policy, program: Program) -> Result<Outcome> {
        let file = tempfile::Builder::new().permissions(executable()).tempfile_in(self.canaries.path(""))?;
        std::fs::write(&file, program.link())?;
        let file = file.into_temp_path();
        let timeout = policy.limits.timeout.unwrap_or(10 * PATIENCE);
        let sandbox = Sandbox::new(&policy.read_only(&file, "/generator"))?;
        let output = sandbox.command("/generator").timeout(timeout).output()?;
        sandbox.close().map(|_| output.status.outcome)
    }

    /// Compares what the guest saw, and what the supervisor reported, with the policy's own verdicts.
    pub fn check(&self, calls: &[Call]) -> Check {
        let failure = |errno| if self.is_filtered { Expect::AnyFailure } else { Expect::Failure(errno) };
        let (mut program, mut expected) = (Program::default(), Vec::new());
        for call in calls {
            program.push(call, |registers| match self.policy.syscalls.decide(call.row, registers) {
                Some(fail) => {
                    expected.extend(Some(call.row.name).filter(|name| !is_exit(name)));
                    failure(fail.errno)
                }
                None if call.row.route_for(registers) == Route::Deny => failure(call.row.errno()),
                None => Expect::Anything,
            });
        }
        let (sender, denials) = mpsc::channel();
        let listener =
            move |event: &Event| denied_call(event).into_iter().for_each(|name| _ = sender.send(name));
        let outcome =
            self.run(self.policy.clone().timeout(PATIENCE).on_event(Level::Denials, listener), program);
        let reported: Vec<_> = denials.try_iter().collect();
        let mut later = expected.iter();
        let excused = self.is_filtered && reported.iter().all(|name| later.any(|next| next == name));
        match (self.canaries.harm(), outcome) {
            (Some(harm), _) => Check::Canary(harm),
            (_, Err(error)) => Check::Supervisor(error.to_string()),
            (_, Ok(Outcome::Exited(place @ 1..))) => {
                let name = calls.get(usize::from(place) - 1).map_or("a call", |call| call.row.name);
                Check::Verdict(format!("{name} should have been refused, and got another result"))
            }
            (_, Ok(Outcome::Exited(0))) if excused || reported == expected => Check::Passed,
            // A sequence may also end early by running another program.
            _ if excused || expected.starts_with(&reported) => Check::CutShort,
            _ => Check::Verdict("the denials that were reported are not those of the policy".into()),
        }
    }

    /// Tries to make the last call succeed.
    pub fn attempt(&self, calls: &[Call]) -> Result<Attempt> {
        let (mut program, mut denied) = (Program::default(), false);
        for (place, call) in (1..).zip(calls) {
            program.push(call, |registers| {
                let fail = self.policy.syscalls.decide(call.row, registers);
                denied = matches!(fail, Some(Fail { cause: Cause::Denied(rule), .. }) if *rule != *Syscalls::BY_DEFAULT);
                if place == calls.len() { Expect::Success } else { Expect::Anything }
            });
        }
        Ok(match self.run(self.policy.clone(), program)? {
            Outcome::Exited(0) => Attempt::Succeeded,
            _ if denied => Attempt::Denied,
            _ => Attempt::Failed,
        })
    }

    /// Each call with its result, as strace would print it.
    pub fn trace(&self, calls: &[Call]) -> Result<Vec<String>> {
        let mut program = Program::default();
        calls.iter().for_each(|call| program.push(call, |_| Expect::Anything));
        let (sender, lines) = mpsc::channel();
        let listener = move |event: &Event| {
            let is_own = event.syscall.as_deref().is_some_and(|name| !is_exit(name));
            event.decoded.iter().filter(|_| is_own).for_each(|line| _ = sender.send(line.clone()));
        };
        self.run(self.policy.clone().trap(Trap::All).on_event(Level::Trace, listener), program)?;
        Ok(lines.try_iter().skip_while(|line| line.starts_with("execve(\"/generator\"")).collect())
    }
}

fn executable() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o755)
}

fn is_exit(name: &str) -> bool {
    matches!(name, "exit" | "exit_group")
}

/// The call that the event says a syscall rule refused.
fn denied_call(event: &Event) -> Option<&'static str> {
    let rule = event.rule.as_ref().filter(|_| event.verdict == Verdict::Deny)?.as_str();
    let name = table::named(event.syscall.as_deref()?)?.name;
    ((rule.starts_with(Syscalls::BY_RULE) || rule == Syscalls::BY_DEFAULT) && !is_exit(name)).then_some(name)
}
