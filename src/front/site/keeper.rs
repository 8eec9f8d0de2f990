//! The thread that is a supervisor's parent.
//!
//! The kernel ties a child's death to the thread that started it, not to the process. A thread of its own lets
//! a sandbox outlive the thread that asked for it, and still die with the front however that ends.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use parking_lot::Mutex;

use super::Series;
use crate::error::Context;
use crate::host::child::Child;
use crate::host::nursery::Nursery;
use crate::host::processors;
use crate::host::reexec::{self, Launch, LaunchError};
use crate::host::threads::spawn_without_signals;
use crate::kernel::logging;
use crate::policy::Walls;
use crate::{Error, Result};

/// A handle on the supervisor process.
#[derive(Clone, Default)]
pub struct Supervisor(Arc<Life>);

#[derive(Default)]
struct Life {
    start: OnceLock<Result<Started>>,
    /// If there is no parent thread, whoever waits for the supervisor takes this.
    watch: Mutex<Option<Watch>>,
    end: OnceLock<Option<ExitStatus>>,
}

/// What is needed to wait for a supervisor.
struct Watch {
    errors: Option<PipeReader>,
    nursery: Option<Nursery>,
}

struct Started {
    child: Child,
    namespaces: Result<(), Errno>,
}

impl Supervisor {
    pub(super) fn spawn(channel: UnixStream, walls: Walls, namespaces: CloneFlags) -> Result<Self> {
        if reexec::is_set_id() {
            return Err(
                Error::new("a set-id program cannot start a sandbox").mend("run the fumehood command")
            );
        }
        if !reexec::is_in_program() {
            return Err(Error::new("a shared library cannot start a sandbox")
                .mend("link fumehood into the program, or run the fumehood command"));
        }
        let supervisor = Self::default();
        let life = Arc::clone(&supervisor.0);
        // A nursery may bring namespaces with it.
        let series = Series::current().filter(|_| walls != Walls::None);
        // A nursery is the parent itself, so it needs no thread, unless there is a log to read from the pipe.
        if series.is_some() && std::env::var_os(logging::VARIABLE).is_none() {
            *life.watch.lock() = Some(life.begin(channel, walls, namespaces, series));
            return Ok(supervisor);
        }
        let keep = move || {
            let watch = life.begin(channel, walls, namespaces, series);
            if watch.nursery.is_none() {
                super::sweep();
            }
            life.see_out(watch);
        };
        spawn_without_signals("fumehood-keeper", keep).context("cannot start a thread")?;
        processors::make_way();
        Ok(supervisor)
    }

    /// Waits for the start. The inner error is why the supervisor has no namespaces.
    pub(super) fn started(&self) -> Result<Result<(), Errno>> {
        self.0.start.wait().as_ref().map(|started| started.namespaces).map_err(Error::clone)
    }

    /// Kills the supervisor, and with it every guest process. Does nothing once it has ended.
    pub fn kill(&self) {
        if let Ok(started) = self.0.start.wait() {
            started.child.kill();
        }
    }

    /// Waits for the supervisor's end. There is no status if it never started, or another part of the program
    /// reaped it.
    pub fn wait(&self) -> Option<ExitStatus> {
        let watch = self.0.watch.lock().take();
        watch.into_iter().for_each(|watch| self.0.see_out(watch));
        *self.0.end.wait()
    }
}

impl Life {
    fn begin(
        &self,
        channel: UnixStream,
        walls: Walls,
        namespaces: CloneFlags,
        series: Option<Arc<Series>>,
    ) -> Watch {
        let mut nursery = series.as_ref().and_then(|series| series.take_nursery());
        let launch = |launch: &Launch<'_>| match &mut nursery {
            Some(nursery) => nursery.launch(launch),
            none if series.is_some() => none.insert(Nursery::start(launch)?).launch(launch),
            None => reexec::launch(launch),
        };
        let (start, errors) = match start(channel, walls, namespaces, launch) {
            Ok((started, errors)) => (Ok(started), Some(errors)),
            Err(error) => (Err(error), None),
        };
        self.start.get_or_init(|| start);
        Watch { errors, nursery }
    }

    fn see_out(&self, Watch { errors, nursery }: Watch) {
        if let Some(mut errors) = errors {
            // Only the log and the supervisor's fatal errors. It never holds the caller's terminal itself.
            _ = io::copy(&mut errors, &mut io::LineWriter::new(Unlocked));
        }
        let (status, spare) = match (self.start.wait(), nursery) {
            (Ok(_), Some(nursery)) => nursery.wait(),
            (Ok(started), None) => (started.child.wait(), None),
            (Err(_), _) => (None, None),
        };
        if let Some((series, spare)) = Series::current().zip(spare) {
            series.keep_nursery(spare);
        }
        _ = self.end.set(status);
    }
}

/// Standard error without its lock, which the thread that waits for us may hold.
struct Unlocked;

impl io::Write for Unlocked {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(nix::unistd::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start(
    channel: UnixStream,
    walls: Walls,
    namespaces: CloneFlags,
    mut launch: impl FnMut(&Launch<'_>) -> Result<Child, LaunchError>,
) -> Result<(Started, PipeReader)> {
    let null = File::options().read(true).write(true).open("/dev/null").context("cannot open /dev/null")?;
    let (errors, errors_far) = io::pipe().context("cannot make a pipe")?;
    let variable = std::env::var(logging::VARIABLE)
        .ok()
        .and_then(|value| CString::new(format!("{}={value}", logging::VARIABLE)).ok());
    let descriptors = [null.as_fd(), null.as_fd(), errors_far.as_fd(), channel.as_fd()];
    let mut launch = |namespaces| launch(&Launch { namespaces, descriptors, variable: variable.as_deref() });

    let walled = match walls {
        Walls::None => Err(LaunchError::Namespaces(Errno::ECANCELED)),
        Walls::Auto | Walls::Required => launch(namespaces),
    };
    let started = match walled {
        Err(LaunchError::Namespaces(why)) if walls != Walls::Required => {
            launch(CloneFlags::empty()).map(|child| Started { child, namespaces: Err(why) })
        }
        other => other.map(|child| Started { child, namespaces: Ok(()) }),
    };
    Ok((started.map_err(explain)?, errors))
}

fn explain(failure: LaunchError) -> Error {
    let why = match failure {
        LaunchError::Namespaces(why) => return super::required(&super::survey::no_namespaces(why)),
        LaunchError::Process(why) => why,
    };
    Error::new(format_args!("cannot start the supervisor: {}", why.desc())).mend(match why {
        Errno::ENOENT => "mount /proc",
        Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE => {
            "raise the limits on processes, memory and open files"
        }
        _ => "fumehood needs Linux 6.1 or later, and the right to execute its own program",
    })
}
