//! `fumehood batch`: JSON Lines of jobs in, results out.

mod lines;
mod overrides;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::{Mutex, RwLock};

use self::lines::{Line, Lines, Task};
use self::overrides::Allowed;
use super::job_format::Ending;
use super::options::Options;
use super::termination::Termination;
use crate::error::Context;
use crate::front::console::duplicate;
use crate::front::remote::JobRemote;
use crate::front::site::Series;
use crate::{Command, Error, Output, Policy, Result, Sandbox};

/// Output is held in memory until its job ends.
const DEFAULT_MAX_OUTPUT: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// One job a line, such as {"id": 1, "command": ["python3", "-c", "print(42)"]} [default: standard input]
    file: Option<PathBuf>,
    /// How many jobs run at once [default: the number of CPUs]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    #[command(flatten)]
    allowed: Allowed,
    #[command(flatten)]
    options: Options,
}

struct Batch {
    policy: Policy,
    allowed: Allowed,
    lines: Mutex<Lines>,
    progress: ProgressBar,
    failed: AtomicU64,
    stopping: AtomicBool,
    /// By line number.
    running: Mutex<HashMap<u64, JobRemote>>,
    /// Read-locked from a job's start until its result is out.
    busy: RwLock<()>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let mut policy = args.options.policy()?;
    check_shareable(&policy)?;
    args.allowed.prepare()?;
    policy.limits.max_output.get_or_insert(DEFAULT_MAX_OUTPUT);
    let input = open_input(args.file)?;
    let progress = progress_bar(&input)?;
    let termination = Termination::defer()?;
    let jobs = args.jobs.map_or_else(|| thread::available_parallelism().map_or(1, NonZero::get), usize::from);
    let series = Series::begin(jobs);
    // A mistake in the options is one error, not one for each job.
    Sandbox::new(&policy)?.close()?;
    let batch = Arc::new(Batch {
        policy,
        allowed: args.allowed,
        lines: Mutex::new(Lines::new(input)),
        progress,
        failed: 0.into(),
        stopping: false.into(),
        running: Mutex::default(),
        busy: RwLock::default(),
    });
    let (interrupted, spares) = (batch.clone(), Arc::downgrade(&series));
    termination.on_signal(move || {
        interrupted.stop();
        // Waits for the results of the killed jobs, and lets no other job start.
        std::mem::forget(interrupted.busy.write());
        spares.upgrade().inspect(|series| series.remove_spares());
        Ok(())
    })?;
    batch.work_with(jobs)?;
    batch.progress.finish();
    Ok(ExitCode::SUCCESS)
}

/// Refuses options that name a place which only one sandbox can have.
fn check_shareable(policy: &Policy) -> Result<()> {
    let single = [
        ("out", policy.out.is_some()),
        ("changes", policy.changes.is_some()),
        ("snapshot", policy.base.snapshot.is_some()),
        ("audit", policy.account.log.is_some()),
        ("name", policy.lifetime.name.is_some()),
        ("publish", !policy.network.publish.is_empty()),
    ];
    match single.iter().find(|(_, given)| *given) {
        Some((name, _)) => Err(Error::new(format_args!("the jobs of a batch cannot share --{name}"))
            .mend("use run for each job")),
        None => Ok(()),
    }
}

fn open_input(path: Option<PathBuf>) -> Result<File> {
    match path.filter(|path| path != "-") {
        Some(path) => File::open(&path).context(format_args!("cannot read {}", path.display())),
        None => Ok(duplicate(io::stdin())?),
    }
}

/// A file's jobs are counted first. A pipe's cannot be.
fn progress_bar(mut input: &File) -> Result<ProgressBar> {
    if !io::stderr().is_terminal() {
        return Ok(ProgressBar::hidden());
    }
    let (bar, template) = if input.metadata()?.is_file() {
        let start = input.stream_position()?;
        let mut lines = Lines::new(input.try_clone()?);
        let total = std::iter::from_fn(|| lines.next().ok()?).count();
        input.seek(SeekFrom::Start(start))?;
        (ProgressBar::new(total as u64), "{wide_bar} {pos}/{len} done{msg}, {eta} left")
    } else {
        (ProgressBar::no_length(), "{pos} done{msg}, in {elapsed}")
    };
    Ok(bar.with_style(ProgressStyle::with_template(template).map_err(Error::new)?))
}

impl Batch {
    fn work_with(&self, workers: usize) -> Result<()> {
        // Each sandbox takes some dozens of descriptors while it starts.
        if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(workers as u64 * 128).min(hard), hard);
        }
        let worked = thread::scope(|scope| {
            let work = || self.work().inspect_err(|_| self.stop());
            let threads: Vec<_> =
                (1..workers).map_while(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
            let own = work();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|_| Err(Error::new("a worker panicked"))))
                .fold(own, Result::and)
        });
        if worked.is_ok() && self.stopping.load(Relaxed) {
            // The thread that caught the signal sets the exit status.
            loop {
                thread::park();
            }
        }
        worked
    }

    fn work(&self) -> Result<()> {
        while !self.stopping.load(Relaxed) {
            let Some(line) = self.lines.lock().next().context("cannot read the jobs")? else { break };
            let _busy = self.busy.read();
            let Line { number, id, task } = line;
            let ending = task.and_then(|task| self.carry_out(number, task));
            let failure = !ending.as_ref().is_ok_and(|output| output.status.success());
            self.report(number, id.as_deref().unwrap_or("null"), &Ending::of(ending), failure)?;
        }
        Ok(())
    }

    fn carry_out(&self, number: u64, Task { mut job, overrides, files }: Task) -> Result<Output> {
        if job.timeout.as_ref().zip(self.policy.limits.timeout).is_some_and(|(own, limit)| own.0 > limit) {
            return Err(Error::new("the job's timeout is longer than --timeout"));
        }
        let policy = overrides.apply(self.policy.clone(), &self.allowed)?;
        if !job.has_command() && !policy.base.is_set() {
            return Err(Error::new("bad job: missing field `command`"));
        }
        job.is_main = true;
        if files.is_empty() {
            return self.follow(number, &job.into_command(|name| Command::with_policy(name, policy))?);
        }
        let sandbox = Sandbox::new(&policy)?;
        files.iter().try_for_each(|(path, content)| sandbox.write(path, &content.0))?;
        let mut output = self.follow(number, &job.into_command(|name| sandbox.command(name))?)?;
        output.status.notices = sandbox.close()?;
        Ok(output)
    }

    fn follow(&self, number: u64, command: &Command) -> Result<Output> {
        let output = command.output_steered(|job| {
            self.running.lock().insert(number, job.clone());
            if self.stopping.load(Relaxed) {
                job.kill();
            }
        });
        self.running.lock().remove(&number);
        output
    }

    fn report(&self, line: u64, id: &str, ending: &Ending, failure: bool) -> Result<()> {
        let mut text = serde_json::to_string(ending).map_err(Error::new)?;
        text.insert_str("{".len(), &format!(r#""line":{line},"id":{id},"#));
        text.push('\n');
        let write = || io::stdout().write_all(text.as_bytes()).context("cannot write the results");
        if io::stdout().is_terminal() { self.progress.suspend(write) } else { write() }?;
        if failure {
            self.progress.set_message(format!(", {} failed", self.failed.fetch_add(1, Relaxed) + 1));
        }
        self.progress.inc(1);
        Ok(())
    }

    /// Kills the jobs that are running, and starts no more.
    fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.running.lock().values().for_each(JobRemote::kill);
    }
}
