//! `fumehood inspect`.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, IsTerminal, PipeReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use super::interrupt::Interrupts;
use super::options::Options;
use super::report::Wishes;
use super::say;
use crate::audit::printable;
use crate::error::Context;
use crate::front::keep_from_guest;
use crate::{Command, Error, Net, Policy, Result, Stdio, Wait};

const TIMEOUT: Duration = Duration::from_secs(60);
/// A longer line of the guest's is shown in parts.
const MAX_LINE: u64 = 4 << 10;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The program, looked up on the guest's PATH, and its arguments; its output goes to standard error
    #[arg(required_unless_present_any = ["policy", "image", "from"], trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    wishes: Wishes,
}

pub fn execute(Args { command, options, wishes }: Args) -> Result<ExitCode> {
    let mut policy = options.policy_with_defaults(|policy| {
        if policy.network.mode == Net::default() {
            policy.network.mode = Net::Decoy;
        }
        policy.limits.timeout.get_or_insert(TIMEOUT);
        (policy.triage.decoy_secrets, policy.lifetime.wait, policy.account.hints) = (true, Wait::All, true);
    })?;
    let words = policy.command_or(&command)?;
    let (log, made) = place_evidence(&mut policy)?;
    if wishes.has_baseline_at(&log) {
        return Err(Error::new("--audit would overwrite the baseline").mend("give it another name"));
    }
    let baseline = wishes.prepare(&log)?;
    for (option, file) in wishes.outputs() {
        keep_from_guest(file, &mut policy.clone()).context(format_args!("{option} {}", file.display()))?;
    }

    let interrupts = Interrupts::catch(policy.lifetime.is_service)?;
    let (output, guests) = io::pipe()?;
    let relay = std::thread::Builder::new().spawn(move || show(output))?;
    let mut command = Command::with_policy("", policy).into_main(&words);
    command.stdin(if io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() });
    let status = interrupts
        .spawn(command.stdout(guests.try_clone()?).stderr(guests))
        .and_then(|mut child| child.wait());
    drop(command);
    _ = relay.join();
    status?.notices.iter().for_each(say);

    let kept = made.map(tempfile::TempDir::keep);
    let verdict = wishes.carry_out(&log, baseline, true);
    kept.iter().for_each(|directory| say(format_args!("the evidence is in {}", directory.display())));
    verdict
}

/// Puts the log and the captures in a new directory, unless the policy has a place for them. Returns the log's path.
fn place_evidence(policy: &mut Policy) -> Result<(PathBuf, Option<tempfile::TempDir>)> {
    if let (Some(log), Some(_)) = (&policy.account.log, &policy.triage.capture) {
        return Ok((log.clone(), None));
    }
    let directory = tempfile::Builder::new()
        .prefix("inspected-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("cannot make a directory for the evidence")?;
    policy.triage.capture.get_or_insert(directory.path().join("captures"));
    Ok((policy.account.log.get_or_insert(directory.path().join("audit.jsonl")).clone(), Some(directory)))
}

/// As text, and marked, so that the guest can neither hide the report that follows nor forge one.
fn show(output: PipeReader) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while let Ok(1..) = output.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
        let parts: Vec<_> = line.trim_ascii_end().split(|byte| *byte == b'\t').map(printable).collect();
        _ = io::stderr().write_all(format!("| {}\n", parts.join("\t")).as_bytes());
        line.clear();
    }
}
